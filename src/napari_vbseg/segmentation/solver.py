"""Joint restoration and segmentation, from the image to the result."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..imaging.crops import informative_crops
from ..imaging.inputs import read_inputs
from ..imaging.psf import Widths
from ..imaging.steps import Step, finish
from .adaptation import ITERATIONS
from .gibbs import BURN_IN, Tally, sample
from .options import Method, Model, SegmentOptions
from .result import Run, Segmentation, segmentation_of
from .summary import Summary
from .survey import survey
from .trials import Bench
from .variational import Fit, climb

# Peak memory on the padded grid, measured by benchmarks/speed.py.
BYTES_PER_PIXEL, BYTES_PER_CLASS = 150, 90
USUAL_CLASSES = 3
# The free energy's gain is judged over this many iterations, since momentum makes it uneven.
PATIENCE = 3


def segment_steps(
    image: ArrayLike, psf: ArrayLike | None, options: SegmentOptions, **geometry: Any
) -> Iterator[Step[Segmentation]]:
    """`segment`, step by step. ``geometry`` is its spacing, mask, psf_spacing and by_plane."""
    memory = BYTES_PER_PIXEL + BYTES_PER_CLASS * (options.n_classes or USUAL_CLASSES)
    inputs = read_inputs(image, psf, memory, **geometry)
    crops = informative_crops(inputs.observation)
    found = yield from survey(crops, None if psf is None else inputs.psf, options)
    inputs = replace(inputs, psf=found.psf, notes=inputs.notes + found.notes)
    run, fit = Run(inputs, options, found.scores), found.trial.fit

    if psf is None or crops is not inputs.observation:
        bench = Bench(inputs.observation, inputs.psf, options)
        yield from bench.prepare("Sharpening", fit.mixture.problem.grain > 0)
        levels = np.sort(fit.class_moments[0])
        for done, trial in enumerate(bench.trials(len(levels), levels), start=1):
            fit = trial.fit
            yield Step(
                "Learning the materials", done / ITERATIONS, partial(_variational_result, fit, run)
            )
    yield from (_refine if options.method == "vb" else _sample)(fit, run)


def _variational_result(fit: Fit, run: Run, *progress: Any) -> Segmentation:
    return segmentation_of(Summary.of(fit), run, *progress)


def _sampled_result(tally: Tally, start: Fit, run: Run, converged: bool) -> Segmentation:
    return segmentation_of(tally.summary(start), run, (), converged)


def _sample(fit: Fit, run: Run) -> Iterator[Step[Segmentation]]:
    sweeps, midway = run.options.sweeps, None
    for done, tally in enumerate(sample(fit, sweeps, run.options.seed), start=1):
        if done == round((1 + BURN_IN) / 2 * sweeps):
            midway = tally
        converged = done == sweeps and midway is not None and tally.agrees_with(midway)
        yield Step("Sampling", done / sweeps, partial(_sampled_result, tally, fit, run, converged))


def _refine(fit: Fit, run: Run) -> Iterator[Step[Segmentation]]:
    """Raise the free energy of a fixed model until it settles."""
    enough = PATIENCE * run.options.tolerance * fit.mixture.problem.count
    fits, energies = climb(fit), [fit.free_energy]
    while True:
        converged = len(energies) > PATIENCE and energies[-1] - energies[-1 - PATIENCE] <= enough
        estimate = partial(_variational_result, fit, run, tuple(energies), converged)
        yield Step("Refining", len(energies) / run.options.max_iterations, estimate)
        if converged or len(energies) >= run.options.max_iterations:
            return
        fit = next(fits, fit)
        energies.append(fit.free_energy)


def segment(
    image: ArrayLike,
    psf: ArrayLike | None = None,
    *,
    n_classes: int | None = SegmentOptions.n_classes,
    model: Model = SegmentOptions.model,
    method: Method = SegmentOptions.method,
    spacing: Widths | None = None,
    mask: ArrayLike | None = None,
    psf_spacing: Widths | None = None,
    by_plane: bool = False,
    potts: float | None = SegmentOptions.potts,
    shading: bool = SegmentOptions.shading,
    max_iterations: int = SegmentOptions.max_iterations,
    tolerance: float = SegmentOptions.tolerance,
    sweeps: int = SegmentOptions.sweeps,
    seed: int = SegmentOptions.seed,
) -> Segmentation:
    """Restore a blurred, noisy image and split it into materials, in one estimate.

    Parameters
    ----------
    image
        2-D or 3-D, of any real type, in any units. NaN pixels are filled in.
    psf
        The blur, with its centre at ``shape // 2``. None estimates it.
    n_classes
        The number of materials, background included. None chooses it. Materials that the
        image does not have are left empty.
    model
        "mgp" (Potts labels), "mgmp" (also Gauss-Markov pixels within a class), or their
        counterparts with independent labels, "msg" and "msgm".
    method
        "vb", variational Bayes, or "gibbs", a much slower sampler of the same model.
    spacing, psf_spacing
        The voxel size of the image and, if it differs, of the PSF.
    mask
        Only pixels where this is true are used and labelled.
    by_plane
        Treat the planes of a stack as separate images. A 2-D PSF implies it.
    potts
        The energy of a pixel whose neighbours are all of another class. None fits it.
    shading
        Let each class's level drift smoothly, as far as the image shows that it does.
    max_iterations, tolerance
        Stop when an iteration gains less free energy than ``tolerance`` nats a pixel.
    sweeps, seed
        The length and the random seed of a Gibbs run.

    Returns
    -------
    Segmentation

    Raises
    ------
    InputError
        With a sentence that names what is wrong with the input.

    References
    ----------
    Ayasso and Mohammad-Djafari, "Variational Bayes with Gauss-Markov-Potts prior models for joint
    image restoration and segmentation", VISAPP 2008.
    """
    options = SegmentOptions(
        n_classes, model, method, potts, shading, max_iterations, tolerance, sweeps, seed
    )
    geometry = {"spacing": spacing, "mask": mask, "psf_spacing": psf_spacing, "by_plane": by_plane}
    return finish(segment_steps(image, psf, options, **geometry))
