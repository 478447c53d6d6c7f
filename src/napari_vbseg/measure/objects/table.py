"""Connected objects, and a table of their measurements."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...core.arrays import Booleans, Floats, Integers
from ...core.notes import Note
from ...core.saving import PathLike
from ..label_volume import LabelVolume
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
    "length": "",
    "opening": "",
    "diameter_sd": "",
    "length_sd": "",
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

    def only(self, kept: Booleans) -> "Objects":
        """The objects of these rows, under the numbers that they have."""
        table = self.table[kept].reset_index(drop=True)
        labels = self.labels * np.isin(self.labels, table["label"].to_numpy())
        return replace(self, labels=labels, table=table)

    def to_csv(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the table, with a last column that gives the unit of length."""
        write_csv(self.table.assign(unit=self.unit), path, overwrite)


def equivalent_diameter(size: Floats, ndim: int) -> Floats:
    """That of the disc or the ball of this area or volume."""
    return np.sqrt(4 * size / np.pi) if ndim == 2 else np.cbrt(6 * size / np.pi)


def objects_from(volume: LabelVolume, labels: Integers, totals: Totals) -> Objects:
    classes, means = totals.commonest_classes, totals.means
    kinds, kind_of = np.unique(classes, return_inverse=True)
    size = totals.voxels * volume.voxel_size
    diameter = equivalent_diameter(size, volume.ndim)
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
