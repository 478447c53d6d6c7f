"""Which objects to measure, and what else to measure of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Booleans, Integers
from ...core.validation import InputError, check_number, unbox_scalars
from ..label_volume import Classes, LabelVolume, checked_classes, class_labels

Splitting = bool | Literal["more", "less"] | None

# What each way of splitting adds to the log odds of a cut.
SPLIT_BIAS = {True: 0.0, "more": 2.0, "less": -2.0}


@dataclass(frozen=True)
class Selection:
    """See `measure_objects`. None leaves a choice to the image."""

    classes: Classes | None = None
    split: Splitting = None
    diameter: float | None = None
    fill_holes: bool | None = None
    join_classes: bool | None = None
    min_size: float | None = None
    max_size: float | None = None
    exclude_border: bool = False
    ring: float | None = None
    subtract_background: bool = False
    properties: Sequence[str] = ()
    instances: bool | None = None

    def __post_init__(self) -> None:
        unbox_scalars(self)
        if self.classes is not None and np.size(self.classes):
            object.__setattr__(self, "classes", class_labels("classes", self.classes))
        names = [self.properties] if isinstance(self.properties, str) else self.properties
        if not isinstance(names, list | tuple) or not all(isinstance(own, str) for own in names):
            raise InputError(f"properties must be a list of names, not {self.properties!r}.")
        object.__setattr__(self, "properties", tuple(names))
        if self.split not in (None, False, *SPLIT_BIAS):
            raise InputError(f"split must be true, false, 'more' or 'less', not {self.split!r}.")
        if self.split in (False, True):
            object.__setattr__(self, "split", bool(self.split))
        for name in ("min_size", "max_size", "diameter", "ring"):
            if (value := getattr(self, name)) is not None:
                check_number(name, value, positive=name in ("diameter", "ring"))
        low, high = self.min_size, self.max_size
        if low is not None and high is not None and low > high:
            raise InputError(f"min_size, {low}, is larger than max_size, {high}.")

    def among(self, volume: LabelVolume, present: Sequence[int], on_zero: bool) -> "Selection":
        """With its classes checked against those ``present``, or else chosen from them.

        The lowest label of an array is its background, unless its classes lie ``on_zero``.
        """
        if self.classes is not None:
            classes = checked_classes("classes", self.classes, volume, present)
            return replace(self, classes=classes, join_classes=bool(self.join_classes))
        labelled = [k for k in present if k > 0]
        # A segmentation that found one material shows an empty field, whatever that one's label is.
        if run := volume.segmentation:
            others = [k for k in labelled if k in run.object_classes or k > len(run.class_means)]
            return replace(self, classes=others * (len(labelled) > 1))
        return replace(self, classes=labelled if on_zero else labelled[1:] or labelled)

    def kinds(self, classes: Integers) -> Integers:
        """0 for the background, and a number for each kind of voxel that may form one object."""
        chosen = np.isin(classes, np.asarray(self.classes))
        if self.join_classes:
            return chosen.view(np.uint8)
        # One is added because class 0 of an array may be chosen.
        return (classes.astype(np.min_scalar_type(int(classes.max()) + 1)) + 1) * chosen

    def keeps(self, voxels: NDArray[Any], voxel_size: float) -> Booleans:
        # Rounding must not drop an object that is exactly as large as a limit.
        sizes, slack = voxels * voxel_size, 1e-6 * voxel_size
        high = np.inf if self.max_size is None else self.max_size
        return (sizes >= (self.min_size or 0) - slack) & (sizes <= high + slack)
