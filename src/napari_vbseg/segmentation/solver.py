"""Joint restoration and segmentation, from the image to the result."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from ..imaging.inputs import read_inputs
from ..imaging.problem import Problem
from ..imaging.psf import Widths
from ..imaging.steps import Step, finish
from . import adaptation, start
from .options import Method, Model, SegmentOptions
from .result import Segmentation, segmentation_of
from .variational import climb

# Peak memory on the padded grid, measured by benchmarks/speed.py.
BYTES_PER_PIXEL, BYTES_PER_CLASS = 130, 70
# The free energy's gain is judged over this many iterations, since momentum makes it uneven.
PATIENCE = 3


def segment_steps(
    image: ArrayLike, psf: ArrayLike | None, options: SegmentOptions, **geometry: Any
) -> Iterator[Step[Segmentation]]:
    """`segment`, step by step. ``geometry`` is its spacing, mask, psf_spacing and by_plane."""
    memory = BYTES_PER_PIXEL + BYTES_PER_CLASS * options.n_classes
    inputs = read_inputs(image, psf, memory, **geometry)
    problem = Problem.of(inputs.observation, inputs.psf)

    sharp = problem.data
    for done, sharp in enumerate(start.sharpened(problem), start=1):  # noqa: B007
        yield Step("Sharpening", done / start.TV_STEPS)
    histogram = start.flat_histogram(sharp[problem.blur.interior], inputs.observation.observed)
    levels = start.class_levels(*histogram, options.n_classes)

    fits = adaptation.adapt(adaptation.first_fit(problem, options, sharp, levels), options)
    for done, fit in enumerate(fits, start=1):
        estimate = partial(segmentation_of, fit, inputs, options)
        yield Step("Learning the materials", done / adaptation.ITERATIONS, estimate)

    energies, converged = [fit.free_energy], False
    fits = climb(fit)
    while not converged and len(energies) < options.max_iterations:
        fit = next(fits, fit)
        energies.append(fit.free_energy)
        recent = energies[-1 - PATIENCE :]
        enough = PATIENCE * options.tolerance * problem.count
        converged = len(recent) > PATIENCE and recent[-1] - recent[0] <= enough
        estimate = partial(segmentation_of, fit, inputs, options, tuple(energies), converged)
        yield Step("Refining", len(energies) / options.max_iterations, estimate)
    yield Step("Done", 1.0, partial(segmentation_of, fit, inputs, options, energies, converged))


def segment(
    image: ArrayLike,
    psf: ArrayLike | None = None,
    *,
    n_classes: int = SegmentOptions.n_classes,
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
) -> Segmentation:
    """Restore a blurred, noisy image and split it into materials, in one estimate.

    Parameters
    ----------
    image
        2-D or 3-D, of any real type, in any units. NaN pixels are filled in.
    psf
        The blur, with its centre at ``shape // 2``. None means no blur.
    n_classes
        The number of materials, background included.
    model
        "mgp" (Potts labels), "mgmp" (also Gauss-Markov pixels within a class), or their
        counterparts with independent labels, "msg" and "msgm".
    method
        "vb", variational Bayes.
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
    options = SegmentOptions(n_classes, model, method, potts, shading, max_iterations, tolerance)
    geometry = {"spacing": spacing, "mask": mask, "psf_spacing": psf_spacing, "by_plane": by_plane}
    return finish(segment_steps(image, psf, options, **geometry))
