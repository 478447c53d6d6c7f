"""What is measured: a class map with its scale, and whatever else is known of it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from ..core.arrays import Booleans, Floats, Integers, Shape, loaded, unwrapped
from ..core.validation import InputError, checked_spacing, without_spare_axes
from ..files.units import PIXEL_UNIT, UNNAMED_UNIT
from ..methods.segmentation.radiographs import INDICATIONS
from ..methods.segmentation.result import Segmentation
from ..operators.distances import in_finest

Classes = int | Sequence[int]
# A volume's arrays, in memory or not: "classes", any "raw", and a segmentation's by their names.
Arrays = dict[str, Any]

SEGMENTATION_ARRAYS = ("labels", "image", "probabilities", "source", "residual")
STOPPED = (
    "The segmentation was stopped before it reached all of the image, so a measurement would miss "
    "the rest. Run it to its end first."
)


@dataclass(frozen=True)
class LabelVolume:
    """``flat`` is true of a 2-D image, and of a stack whose planes are unrelated.

    ``edited`` is true where the user gave another class than the segmentation's. ``void_classes``
    are those of pores and air, if porosity is measured.
    """

    classes: Integers
    edited: Booleans
    segmentation: Segmentation | None
    raw: NDArray[Any] | None
    spacing: Floats
    unit: str
    flat: bool
    void_classes: tuple[int, ...] = ()

    @property
    def ndim(self) -> int:
        """The number of axes along which an object extends."""
        return 2 if self.flat else 3

    @property
    def steps(self) -> Floats:
        """The voxel's size along those axes."""
        return self.spacing[-self.ndim :]

    @property
    def aspect(self) -> Floats:
        """Those sizes over the least of them, for decisions that must not depend on the unit."""
        return in_finest(self.steps, self.steps)

    @property
    def voxel_size(self) -> float:
        return float(np.prod(self.steps))

    @property
    def run(self) -> Segmentation:
        """The segmentation, where there must be one."""
        assert self.segmentation is not None
        return self.segmentation

    @property
    def is_radiograph(self) -> bool:
        notes = self.segmentation.notes if self.segmentation else ()
        return any(note.code == INDICATIONS.code for note in notes)

    @property
    def levels(self) -> Floats:
        """The grey level of each of the segmentation's labels. 0 has the darkest."""
        return np.append(self.run.class_means[0], self.run.class_means).astype(np.float32)

    @property
    def observed(self) -> Booleans:
        """Where the input holds a measurement. The fit leaves no residual at a voxel it ignored."""
        run = self.run
        return np.isfinite(run.source) & ((run.residual != 0) | (run.labels == 0))

    @property
    def void(self) -> Booleans:
        return np.isin(self.classes, self.void_classes)

    @property
    def solid(self) -> Booleans:
        return (self.classes > 0) & ~self.void

    @property
    def unseen(self) -> Booleans | None:
        """What lay outside the segmentation's mask, if it had one."""
        if self.segmentation is None or self.segmentation.labels.all():
            return None
        return (self.segmentation.labels == 0) & (self.classes == 0)

    @property
    def grey(self) -> NDArray[Any] | None:
        """The clearest grey values that are known."""
        return self.segmentation.image if self.segmentation else self.raw

    def holding(self, arrays: Arrays) -> "LabelVolume":
        """An outline with its voxels read. Any ``refined`` classes do not count as edits."""
        classes, run = class_map(arrays["classes"]), self.segmentation
        edited = np.zeros(classes.shape, bool)
        if run:
            read: Arrays = {
                key: loaded(arrays[key]) for key in SEGMENTATION_ARRAYS if key in arrays
            }
            run, edited = replace(run, **read), classes != read.get("labels", classes)
        raw = np.asarray(loaded(arrays["raw"])) if "raw" in arrays else None
        classes = arrays.get("refined", classes)
        return replace(self, classes=classes, edited=edited, segmentation=run, raw=raw)

    def beside(self, region: Booleans) -> Booleans:
        """A region with the voxels that share a face with it."""
        grown = [ndimage.binary_dilation(image) for image in self.images(region)]
        return np.reshape(grown, region.shape)

    def images(self, array: NDArray[Any]) -> NDArray[Any]:
        """A view of ``array`` whose first axis runs over the unrelated images in it."""
        return array.reshape(-1, *array.shape[-self.ndim :])

    def class_name(self, label: int) -> str:
        names = self.segmentation.class_names if self.segmentation else ()
        return names[label - 1] if 0 < label <= len(names) else f"Class {label}"


def _unread(values: ArrayLike) -> Any:
    """An array, which stays on disk if it is there."""
    values = unwrapped(values)
    is_array = isinstance(getattr(values, "dtype", None), np.dtype) and hasattr(values, "ndim")
    return values if is_array else np.asarray(values)


def _unread_classes(values: ArrayLike, shape: Shape | None = None) -> Any:
    classes = _unread(values) if shape is None else without_spare_axes(_unread(values), shape)
    if classes.dtype.kind not in "bui":
        raise InputError(
            f"Class labels must be whole numbers, not {classes.dtype.name} values. "
            "Segment the image first."
        )
    if classes.ndim not in (2, 3) or 0 in classes.shape:
        raise InputError(f"Class labels must be 2-D or 3-D, but their shape is {classes.shape}.")
    if shape not in (None, classes.shape):
        raise InputError(f"The labels have shape {classes.shape}, but the image has shape {shape}.")
    return classes


def class_map(values: Any) -> Integers:
    classes = np.asarray(loaded(values))
    if classes.min() < 0:
        raise InputError(f"Class labels must be 0 or more, but one is {classes.min()}.")
    native = np.uint8 if classes.dtype.kind == "b" else classes.dtype.newbyteorder("=")
    return np.ascontiguousarray(classes, native)


def unread_reals(values: ArrayLike, name: str, shape: Shape) -> Any:
    array = without_spare_axes(_unread(values), shape)
    if array.dtype.kind not in "buif":
        raise InputError(f"The {name} must hold real numbers, not {array.dtype.name} values.")
    if array.shape != shape:
        raise InputError(f"The labels have shape {shape}, but the {name} has shape {array.shape}.")
    return array


def _without_voxels(run: Segmentation) -> Segmentation:
    shape = run.labels.shape
    large = (own.name for own in fields(run) if own.name != "psf")
    emptied: Arrays = {
        name: np.zeros(0)
        for name in large
        if getattr(getattr(run, name), "shape", ())[-len(shape) :] == shape
    }
    return replace(run, **emptied, checkpoint=None, sample=None)


def outline_volume(
    source: Segmentation | ArrayLike,
    labels: ArrayLike | None,
    spacing: ArrayLike | None,
    unit: str | None,
    image: ArrayLike | None,
    by_plane: bool | None,
) -> tuple[LabelVolume, Arrays]:
    """A volume that holds no voxels yet, and its arrays. They are checked but not read."""
    run = source.in_grey() if isinstance(source, Segmentation) else None
    if run and not run.complete:
        raise InputError(STOPPED)
    classes = _unread_classes(source.labels if isinstance(source, Segmentation) else source)
    if labels is not None:
        classes = _unread_classes(labels, classes.shape)
    arrays = {"classes": classes}
    if run:
        arrays |= {name: getattr(run, name) for name in SEGMENTATION_ARRAYS}
        image = run.source if image is None else image
        spacing = run.setup.spacing if spacing is None else spacing
        by_plane = run.setup.by_plane if by_plane is None else by_plane
    if not isinstance(unit, str | None):
        raise InputError(f"The unit must be a text such as 'µm', not {unit!r}.")
    sizes = checked_spacing(spacing, classes.ndim)
    if image is not None:
        arrays["raw"] = unread_reals(image, "image", classes.shape)
    outline = LabelVolume(
        np.zeros(0, np.uint8),
        np.zeros(0, bool),
        _without_voxels(run) if run else None,
        None,
        sizes,
        unit or (PIXEL_UNIT if np.all(sizes == 1) else UNNAMED_UNIT),
        flat=classes.ndim == 2 or classes.shape[0] == 1 or bool(by_plane),
    )
    return outline, arrays


def class_labels(name: str, classes: Classes) -> tuple[int, ...]:
    chosen = np.atleast_1d(np.array(classes, object)).tolist()
    if not chosen or not all(
        isinstance(k, Integral) and not isinstance(k, bool) and int(k) >= 0 for k in chosen
    ):
        raise InputError(f"{name} must be one or more class labels, not {classes!r}.")
    return tuple(sorted(set(map(int, chosen))))


def checked_classes(
    name: str, classes: Classes, volume: LabelVolume, present: Sequence[int]
) -> tuple[int, ...]:
    """The chosen labels. A segmentation's must be among its classes, or else be ``present``."""
    chosen = class_labels(name, classes)
    if volume.segmentation:
        last = max(len(volume.segmentation.class_means), *present)
        if chosen[0] < 1 or chosen[-1] > last:
            raise InputError(f"{name} must be from 1 to {last}, not {classes!r}.")
    return chosen
