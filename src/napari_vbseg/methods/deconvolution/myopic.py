"""Deconvolution with a PSF that is estimated from the image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.arrays import Booleans, Floats
from ...core.notes import Note
from ...core.steps import Step
from ...core.validation import InputError
from ...estimate.crops import informative_crops
from ...estimate.image_prior import suited_prior
from ...estimate.irregular_psf import irregular_psf
from ...estimate.measured_psf import centroid_offset, resampled
from ...estimate.psf_search import PAPER_ITERATIONS, SHARP, STAGE, Search
from ...models.gradient_prior import SLOPES, SPOTS
from ...models.options import DeconvolveOptions, MyopicOptions
from ...models.parametric_psf import ParametricPsf
from ...operators.psf import compact, effective_sigmas
from ...operators.varying_psf import VaryingPsf
from ..inputs import NO_BLUR, Inputs
from ..result import Channel
from ..solver import Data
from .known import BYTES_PER_PIXEL, DeconvolutionSolver, Steps, restore

# Undoing this much blur, in pixels, cannot spoil even an image that has none.
MILD_SIGMA = 0.5
# Where the paper's loop starts without a guess.
PAPER_SIGMA = 1.5
SPOTS_NOTE = Note(
    "psf-from-spots",
    "The blur was estimated from spots, which were assumed to be under 2 pixels wide. "
    "If they are larger, give a measured PSF.",
)
TRACED_NOTE = Note(
    "psf-traced",
    "The blur is irregular, like camera shake, and was estimated pixel by pixel. "
    "The estimate was used, but its fine detail is uncertain.",
)
UNIDENTIFIED = "psf-unidentified"


def _uncertain(determined: Booleans) -> tuple[Note, ...]:
    names = [name for name, known in zip("zyx", determined, strict=True) if not known]
    axes = "any axis" if len(names) == 3 else " and ".join(names)
    text = (
        f"The image does not determine the width of the blur along {axes}. "
        "The best estimate was used, but a measured PSF would be more reliable."
    )
    return (Note("psf-uncertain", text),) * bool(axes)


def _myopic_steps(inputs: Inputs, options: MyopicOptions) -> Steps:
    if isinstance(inputs.psf, VaryingPsf):
        raise InputError("A PSF that varies cannot be refined. Deconvolve with it as it is.")
    guess = None if inputs.setup.psf is None else inputs.psf
    search = Search(informative_crops(inputs.observation), guess)
    is_estimated, determined, notes = True, np.ones(3, bool), inputs.notes

    def guess_or_gaussian(sigma: float) -> Floats:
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
        best = yield from search.best()
        traced = None
        if search.shows_shape and search.support[0] == 1:
            traced = yield from irregular_psf(inputs.observation, best.psf)
        found, prior = best.psf, suited_prior(search.crops, best.psf, is_known=False)
        if prior == SPOTS and best.model is not None and search.spectrum.is_ample:
            # The prior for edges would keep part of the blur, as the spots' own rims.
            found = search.spectrum.of_spots(effective_sigmas(found))
        if traced is not None:
            found, determined = traced, np.zeros(3, bool)
            notes += (TRACED_NOTE,)
        elif guess is not None and max(effective_sigmas(h).max() for h in (found, guess)) < SHARP:
            found, is_estimated = guess, False
            notes += (
                Note(
                    UNIDENTIFIED, "The blur is too slight to measure, so the first guess was used."
                ),
            )
        elif effective_sigmas(found).max() < SHARP:
            found, is_estimated = NO_BLUR, False
            notes += (
                Note(UNIDENTIFIED, "No blur could be measured, so the image was only denoised."),
            )
        elif prior == SPOTS:
            notes += (SPOTS_NOTE,)
        elif prior == SLOPES or not (best.has_zeros or (yield from search.can_tell(found))):
            found, is_estimated = guess_or_gaussian(MILD_SIGMA), False
            instead = "a mild one" if guess is None else "the first guess"
            text = f"The image has too few edges to estimate its blur, so {instead} was used."
            notes += (Note(UNIDENTIFIED, text),)
        elif not best.has_zeros:
            determined = yield from search.determined_axes(found)
            notes += _uncertain(determined)
    if is_estimated and guess is not None:
        # No image shows where its PSF is centred, so the guess decides.
        offset = np.round(centroid_offset(found) - centroid_offset(guess), 1)
        found = resampled(found, np.ones(3), offset)
    identified = (determined & is_estimated).tolist()
    inputs = replace(inputs, psf=compact(found), notes=notes)
    return (yield from restore(inputs, options, identified))


class MyopicSolver(DeconvolutionSolver):
    name, options_type = "myopic", MyopicOptions
    options: MyopicOptions

    def steps(self, data: Data) -> Steps:
        (inputs,) = data.inputs(BYTES_PER_PIXEL)
        return (yield from _myopic_steps(inputs, self.options))

    def estimates_psf(self, channels: Sequence[Channel]) -> bool:
        return True

    def holding(self, result: Any) -> DeconvolveOptions:
        """With its PSF held, it is a plain deconvolution."""
        return DeconvolveOptions(**{k: v for k, v in vars(self.options).items() if k != "preset"})
