"""Connected objects, and a table of their measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...core.arrays import Booleans, Integers
from ...core.notes import Note
from ...core.saving import PathLike
from ...core.validation import InputError, check_number
from ..label_volume import Classes, LabelVolume, checked_classes
from ..tables import write_csv
from .sums import Totals

# The power of length in each column that has a physical unit.
POWERS = {
    "area": "²",
    "volume": "³",
    "perimeter": "",
    "surface_area": "²",
    "equivalent_diameter": "",
    "largest_diameter": "",
    "centroid_z": "",
    "centroid_y": "",
    "centroid_x": "",
    "distance_to_surface": "",
}


@dataclass(frozen=True)
class Objects:
    """Numbered objects and their measurements.

    Attributes
    ----------
    labels
        int32, the input's shape: 0 for the background, and 1..N or the numbers of an instance
        map. Measured in tiles, it is lazy.
    table
        One row an object, in the order of their labels. docs/measuring.md lists the columns.
    unit, spacing
        The unit of length, and the voxel size in it.
    notes
        Sentences on what was assumed.
    keeps_numbers
        Whether the objects came with their numbers.
    """

    labels: Integers
    table: pd.DataFrame
    unit: str
    spacing: tuple[float, ...]
    notes: tuple[Note, ...] = ()
    keeps_numbers: bool = False

    @property
    def size_column(self) -> str:
        """``"area"`` or ``"volume"``."""
        return "area" if "area" in self.table else "volume"

    @property
    def units(self) -> dict[str, str]:
        """The unit of each column that has a physical one."""
        return {name: self.unit + POWERS[name] for name in self.table if name in POWERS}

    def to_csv(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the table, with a last column that gives the unit of length."""
        write_csv(self.table.assign(unit=self.unit), path, overwrite)


@dataclass(frozen=True)
class Selection:
    """Which objects to measure, and what else to measure of them: see `measure_objects`."""

    classes: Classes | None = None
    split: bool = False
    min_size: float | None = None
    max_size: float | None = None
    join_classes: bool = False
    properties: Sequence[str] = ()
    instances: bool | None = None

    def __post_init__(self) -> None:
        low, high = self.min_size, self.max_size
        for name, limit in (("min_size", low), ("max_size", high)):
            if limit is not None:
                check_number(name, limit)
        if low is not None and high is not None and low > high:
            raise InputError(f"min_size, {low}, is larger than max_size, {high}.")

    def among(self, volume: LabelVolume, present: Sequence[int], on_zero: bool) -> "Selection":
        """With its classes checked against those ``present``, or else chosen from them.

        The lowest label of an array is its background, unless its classes lie ``on_zero``.
        """
        if self.classes is not None:
            return replace(self, classes=checked_classes("classes", self.classes, volume, present))
        labelled = [k for k in present if k > 0]
        # A segmentation that found one material shows an empty field, whatever that one's label is.
        if volume.segmentation:
            run = volume.segmentation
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


def objects_from(volume: LabelVolume, labels: Integers, totals: Totals) -> Objects:
    classes, means = totals.commonest_classes, totals.means
    kinds, kind_of = np.unique(classes, return_inverse=True)
    size = totals.voxels * volume.voxel_size
    diameter = np.sqrt(4 * size / np.pi) if volume.flat else np.cbrt(6 * size / np.pi)
    for name, step in zip("zyx"[-labels.ndim :], volume.spacing, strict=True):
        means[f"centroid_{name}"] *= step
    columns = {
        "label": np.arange(1, len(classes) + 1),
        "class": classes,
        "class_name": np.array([volume.class_name(k) for k in kinds.tolist()], str)[kind_of],
        "area" if volume.flat else "volume": size,
        "equivalent_diameter": diameter,
        "largest_diameter": totals.diameters,
        "perimeter" if volume.flat else "surface_area": totals.surface,
        # No shape beats the ball, so more than 1 could only be the error of the surface.
        "sphericity": np.minimum(np.pi * diameter ** (volume.ndim - 1) / totals.surface, 1),
        **means,
        "touches_border": means["touches_border"] > 0,
    }
    return Objects(labels, pd.DataFrame(columns), volume.unit, tuple(volume.spacing.tolist()))
