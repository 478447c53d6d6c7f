"""Deconvolution with a PSF that is estimated from the image."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..imaging.crops import informative_crops
from ..imaging.inputs import NO_BLUR, read_inputs
from ..imaging.psf import Widths, compact, effective_sigmas
from ..imaging.steps import Step, finish
from .known import BYTES_PER_PIXEL, restore
from .options import Method, MyopicOptions, Preset, Prior
from .parametric import ParametricPsf
from .result import Deconvolution
from .search import PAPER_ITERATIONS, SHARP, STAGE, Search

# Undoing this much blur, in pixels, cannot spoil even an image that has none.
MILD_SIGMA = 0.5
# Where the paper's loop starts without a guess.
PAPER_SIGMA = 1.5


def myopic_steps(
    image: ArrayLike, psf: ArrayLike | None, options: MyopicOptions, **geometry: Any
) -> Iterator[Step[Deconvolution]]:
    """`deconvolve_myopic`, step by step; see `deconvolve_steps`."""
    inputs = read_inputs(image, psf, BYTES_PER_PIXEL, **geometry)
    guess = None if psf is None else inputs.psf
    search = Search(informative_crops(inputs.observation), guess)
    identified, notes = True, inputs.notes

    def guess_or_gaussian(sigma: float) -> Any:
        return (
            ParametricPsf.gaussian(search.support, np.full(3, sigma)).psf
            if guess is None
            else guess
        )

    if options.preset == "paper":
        models = search.as_in_the_paper(guess_or_gaussian(PAPER_SIGMA), options.method)
        for done, model in enumerate(models, start=1):
            found = model.psf
            yield Step(STAGE, done / PAPER_ITERATIONS)
    else:
        found = (yield from search.best()).psf
        if effective_sigmas(found).max() < SHARP:
            found, identified = NO_BLUR, False
            notes += ("No blur could be measured, so the image was only denoised.",)
        elif not (yield from search.can_tell(found)):
            found, identified = guess_or_gaussian(MILD_SIGMA), False
            instead = "a mild one" if guess is None else "the first guess"
            notes += (f"The image has too few edges to tell its blur, so {instead} was used.",)
    yield from restore(replace(inputs, psf=compact(found), notes=notes), options, identified)


def deconvolve_myopic(
    image: ArrayLike,
    psf: ArrayLike | None = None,
    *,
    preset: Preset = MyopicOptions.preset,
    prior: Prior = MyopicOptions.prior,
    method: Method = MyopicOptions.method,
    spacing: Widths | None = None,
    mask: ArrayLike | None = None,
    psf_spacing: Widths | None = None,
    by_plane: bool = False,
    adaptive_noise: bool = MyopicOptions.adaptive_noise,
    floor: bool = MyopicOptions.floor,
    max_iterations: int = MyopicOptions.max_iterations,
    tolerance: float = MyopicOptions.tolerance,
) -> Deconvolution:
    """Estimate the blur from the image, and undo it.

    The result's ``psf`` is non-negative, centred, and sums to 1. If the image cannot tell its
    blur, it is the guess or a mild blur, and ``psf_identified`` is false.

    Parameters
    ----------
    psf
        A first guess, if there is one.
    preset
        How the PSF is sought: "edges", or "paper" for the published model, whose PSF may be
        negative in places and stays on the side of the truth where it started.

    Other arguments are those of `deconvolve`, and apply to the final restoration.
    """
    options = MyopicOptions(prior, method, adaptive_noise, floor, max_iterations, tolerance, preset)
    geometry = {"spacing": spacing, "mask": mask, "psf_spacing": psf_spacing, "by_plane": by_plane}
    return finish(myopic_steps(image, psf, options, **geometry))
