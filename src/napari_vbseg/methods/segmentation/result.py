"""What a segmentation returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...backend import CPU, on_host
from ...core.arrays import Booleans, Floats, Integers
from ...core.notes import Note, without
from ...core.steps import StopReason
from ...estimate.indications import Indications
from ...estimate.initial_labels import Sharpening
from ...estimate.object_levels import ObjectLevels
from ...estimate.outlier_bodies import OutlierBodies
from ...estimate.stains import ColourAxis
from ...estimate.thin_structures import ThinStructures
from ...inference.mean_field import Posterior
from ...models.mixture import Mixture
from ...models.options import Model, SegmentOptions
from ..deconvolution.known import DeconvolutionCalibration
from ..deconvolution.result import Deconvolution
from ..inputs import Inputs
from ..result import DeblurredResult
from .fractions import fractions_of

Outliers = OutlierBodies | ThinStructures


@dataclass(frozen=True)
class Restored:
    """An image that was restored without its classes, and the model with which it was."""

    result: Deconvolution
    calibration: DeconvolutionCalibration


@dataclass(frozen=True)
class Run:
    """What a result needs besides the fit.

    Attributes
    ----------
    classes
        The label, from 0, of each of the fit's materials. None numbers them from dark to bright.
    strokes
        The user's (Z, Y, X) scribbles, if there are any.
    restored
        The restoration of an image whose materials are uneven. It takes the place of the fit's.
    outliers
        The classes of rare bodies that lie beyond all of the fit's materials.
    is_stained
        Whether the objects absorb light, so that the background is the brightest class.
    """

    inputs: Inputs
    options: SegmentOptions
    model: Model
    scores: dict[int, float]
    model_scores: dict[Model, float]
    classes: Integers | None = None
    strokes: Integers | None = None
    restored: Restored | None = None
    outliers: Sequence[Outliers] = ()
    is_stained: bool = False

    def noted(self, *notes: Note, replacing: Sequence[Note] = ()) -> Self:
        kept = without(self.inputs.notes, *(note.code for note in replacing))
        return replace(self, inputs=replace(self.inputs, notes=kept + notes))


@dataclass(frozen=True)
class Checkpoint:
    """A run without strokes, and the restored image that it started from: where reruns begin.

    Like a `Calibration`, it holds only arrays and numbers.
    """

    run: Run
    sharpened: Floats
    sharpening: Sharpening
    mixture: Mixture
    posterior: Posterior
    free_energy: tuple[float, ...] = ()
    stop_reason: StopReason = StopReason.INTERRUPTED

    def on_host(self) -> Self:
        """Off the GPU, so that it can be saved, and revised on any machine."""
        if self.mixture.problem.device is CPU:
            return self
        old, mixture = self.posterior, replace(self.mixture, problem=self.mixture.problem.on("cpu"))
        posterior = replace(old, logits=on_host(old.logits), offsets=on_host(old.offsets))
        return replace(self, mixture=mixture, posterior=posterior)

    @property
    def is_final(self) -> bool:
        """False if the run was stopped on its way."""
        return self.stop_reason != StopReason.INTERRUPTED or self.run.options.method == "gibbs"


@dataclass(frozen=True)
class ObjectCheckpoint:
    """The same, of an image whose ``objects`` or indications were outlined at their own levels."""

    run: Run
    objects: ObjectLevels | Indications
    is_final: bool = True


@dataclass(frozen=True)
class ColourCheckpoint:
    """The same, of channels whose objects were found in their sum along one ``axis``."""

    runs: Sequence[Run]
    axis: ColourAxis
    summed: ObjectCheckpoint
    is_final: bool = True


AnyCheckpoint = Checkpoint | ObjectCheckpoint | ColourCheckpoint


@dataclass(frozen=True, kw_only=True)
class Segmentation(DeblurredResult):
    """A restored and segmented image, with the fields of `Result` and `DeblurredResult`.

    Attributes
    ----------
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
    object_classes
        The labels that objects are made of: all but the background, which is the darkest class, or
        the brightest in a stained image. Voids, and walls beside the objects, are left out too.
    background
        The bias field (shading, cupping and haze): how far the local level is from its class's.
    score
        The free energy a pixel with all its constants, by which runs on one image can be compared.
    class_scores
        The score of each number of classes that was tried, on the crops that they were tried on.
    model, model_scores
        The model that was used and, for ``model="auto"``, the score of each of the four.
    checkpoint
        The solver's state, which `revise` starts from. A tiled run has none.
    shares_labels
        Whether the labels were found from several channels.
    """

    options: SegmentOptions
    source: Floats
    labels: Integers
    probabilities: Floats
    contours: Booleans
    class_names: tuple[str, ...]
    class_levels: tuple[tuple[float, ...], ...]
    class_means: Floats
    class_variances: Floats
    class_fractions: Floats
    object_classes: tuple[int, ...]
    background: Floats
    score: float
    class_scores: dict[int, float]
    model: Model
    model_scores: dict[Model, float]
    checkpoint: AnyCheckpoint | None = field(default=None, repr=False)
    shares_labels: bool = False

    @cached_property
    def fractions(self) -> Floats:
        """(K, ...), each class's share of each voxel, for volumes finer than the labels give.

        They are computed when first asked for, and sum to 1 inside the mask.
        """
        own = self.in_grey()
        fields = own.source, own.labels, own.residual
        return fractions_of(fields, own.class_means, own.psf, own.setup)

    @property
    def materials(self) -> tuple[tuple[float, ...], ...]:
        return self.class_levels

    def estimates(self) -> dict[str, Any]:
        classes = ("class_means", "class_fractions")
        return super().estimates() | {name: getattr(self, name).tolist() for name in classes}

    def findings(self) -> tuple[str, ...]:
        count = len(self.class_means) - len(self.empty_classes)
        found = "One material was" if count == 1 else f"{count} materials were"
        model = f" The best model is {self.model.upper()}." * bool(self.model_scores)
        return (f"{found} found.{model}", *super().findings())

    def in_grey(self) -> "Segmentation":
        """The result for the mean of the channels, if there are several."""
        return self

    def without_state(self) -> Self:
        return replace(self, checkpoint=None)

    @property
    def empty_classes(self) -> tuple[int, ...]:
        """The labels that no pixel has."""
        return tuple(int(k) + 1 for k in np.flatnonzero(self.class_fractions == 0))
