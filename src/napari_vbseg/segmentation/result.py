"""What a segmentation returns."""

from dataclasses import dataclass, field

import numpy as np

from ..imaging.arrays import Booleans, Floats, Integers
from ..imaging.inputs import Inputs, Setup
from .options import Model, SegmentOptions
from .variational import Mixture, Posterior

# Okabe and Ito's palette, which colour-blind readers can tell apart, then eight more.
CLASS_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999"),
    *("#332288", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77", "#cc6677", "#882255"),
)


@dataclass(frozen=True)
class Run:
    """What a result needs besides the fit.

    Attributes
    ----------
    classes
        The label, from 0, of each of the fit's materials. None numbers them from dark to bright.
    strokes
        The user's (Z, Y, X) scribbles, if there are any.
    """

    inputs: Inputs
    options: SegmentOptions
    model: Model
    scores: dict[int, float]
    model_scores: dict[Model, float]
    classes: Integers | None = None
    strokes: Integers | None = None


@dataclass(frozen=True)
class Unaided:
    """A run without strokes, and the restored image that it started from: where reruns begin."""

    run: Run
    sharpened: Floats
    mixture: Mixture
    posterior: Posterior
    free_energy: tuple[float, ...] = ()
    converged: bool = False

    @property
    def is_final(self) -> bool:
        """False if the run was stopped on its way."""
        options = self.run.options
        return (
            self.converged
            or options.method == "gibbs"
            or len(self.free_energy) >= options.max_iterations
        )


@dataclass(frozen=True)
class Segmentation:
    """A restored and segmented image. Values are in the input's units.

    Attributes
    ----------
    image, variance
        The posterior mean and variance: float32, the input's shape.
    source
        The input, as float32.
    labels
        1..K from dark to bright, and 0 outside the mask.
    probabilities
        (K, ...), each class's probability at each pixel; 0 outside the mask.
    contours
        True where a pixel shares a face with another class.
    class_names, class_means, class_variances, class_fractions
        Each class's name, its level, the variance of the restored image about it, and its share
        of the labelled pixels.
    class_levels
        The levels of the materials in each class, before merging: ``levels`` for the next image.
    background
        Shading, cupping and haze: how far the local level is from the mean of its class.
    residual
        The input less the blurred restoration; 0 where nothing was observed.
    psf
        The PSF that was given or estimated.
    noise_sd
        The noise's standard deviation.
    free_energy
        One value an iteration, in nats; higher is better. Empty for the Gibbs sampler.
    score
        The free energy a pixel with all its constants, by which runs on one image can be compared.
    class_scores
        The score of each number of classes that was tried, on the crops that they were tried on.
    model, model_scores
        The model that was used and, for ``model="auto"``, the score of each of the four.
    converged
        Whether the free energy, or the sampled labels, settled.
    options, setup
        What the run was given, and the versions that it ran with.
    notes
        Sentences on anything that was changed, left out or found missing.
    unaided
        The solver's state, which `revise` starts from. A tiled run has none.
    sample
        Of a tiled run: the result for the crops that its model was learnt on.
    complete
        False if a tiled run was stopped, so that part of the image has no result.
    """

    image: Floats
    variance: Floats
    source: Floats
    labels: Integers
    probabilities: Floats
    contours: Booleans
    class_names: tuple[str, ...]
    class_levels: tuple[tuple[float, ...], ...]
    class_means: Floats
    class_variances: Floats
    class_fractions: Floats
    background: Floats
    residual: Floats
    psf: Floats
    noise_sd: float
    free_energy: Floats
    score: float
    class_scores: dict[int, float]
    model: Model
    model_scores: dict[Model, float]
    converged: bool
    options: SegmentOptions
    setup: Setup
    notes: tuple[str, ...]
    unaided: Unaided | None = field(default=None, repr=False)
    sample: "Segmentation | None" = field(default=None, repr=False)
    complete: bool = True

    @property
    def empty_classes(self) -> tuple[int, ...]:
        """The labels that no pixel has."""
        return tuple(int(k) + 1 for k in np.flatnonzero(self.class_fractions == 0))
