"""What objects are measured by, in a form that adds up over the tiles of an image."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Booleans, Floats, Integers, Shape
from ...methods.segmentation.result import Segmentation
from ..label_volume import LabelVolume
from .shapes import corner_voxels, largest_diameters, surface_areas


@dataclass(frozen=True)
class Sums:
    """Sums over the voxels of objects, whose owners count from 0.

    Attributes
    ----------
    voxels, surface
        Each object's number of voxels, and the area of their outer faces.
    means
        By the name of a column: the sums of its finite values, above their numbers.
    classes
        Rows of an owner, a class and its number of voxels.
    corners
        Rows of an owner and a voxel's indices in the whole image.
    """

    voxels: Integers
    surface: Floats
    means: dict[str, Floats]
    classes: Integers
    corners: Integers


def _class_rows(owners: Integers, classes: Integers, counts: Integers | None = None) -> Integers:
    """One row for each pair of an owner and a class, in their order."""
    span = int(classes.max(initial=0)) + 1
    pairs = owners.astype(np.int64) * span + classes.astype(np.int64)
    if counts is None:
        distinct, totals = np.unique(pairs, return_counts=True)
    else:
        distinct, inverse = np.unique(pairs, return_inverse=True)
        totals = np.bincount(inverse, counts).astype(np.int64)
    return np.column_stack([*np.divmod(distinct, span), totals])


def _confidence(volume: LabelVolume, run: Segmentation, where: tuple[Integers, ...]) -> Floats:
    """Voxels that refining gave to a pore have no probability, and are left out."""
    fitted = run.labels[where]
    probability = run.probabilities[(np.maximum(fitted, 1) - 1, *where)]
    probability = np.where(volume.classes[where] == fitted, probability, np.nan)
    return np.where(volume.edited[where], 1, probability)


def _on_border(volume: LabelVolume, where: tuple[Integers, ...]) -> Booleans:
    shape, ndim = volume.classes.shape, volume.ndim
    on_edge = np.zeros(len(where[0]), bool)
    for indices, size in zip(where[-ndim:], shape[-ndim:], strict=True):
        on_edge |= (indices == 0) | (indices == size - 1)
    if (unseen := volume.unseen) is not None:
        on_edge |= volume.beside(unseen)[where]
    return on_edge


def sum_objects(volume: LabelVolume, found: Integers, core: Booleans, origin: Shape) -> Sums:
    """Sum over the ``core`` of objects 1..N, all of which meet it. A tile starts at ``origin``."""
    own = found * core
    where = np.nonzero(own)
    owners = own[where] - 1
    voxels = np.bincount(owners)

    def summed(values: NDArray[Any]) -> Floats:
        known = np.isfinite(values)
        return np.array([np.bincount(owners, x) for x in (np.where(known, values, 0), known)])

    means = {
        f"centroid_{name}": summed(indices + start)
        for name, indices, start in zip("zyx"[-found.ndim :], where, origin, strict=True)
    }
    if volume.raw is not None:
        means["intensity_raw"] = summed(volume.raw[where])
    if run := volume.segmentation:
        means["intensity_restored"] = summed(run.image[where])
        means["confidence"] = summed(_confidence(volume, run, where))
    means["touches_border"] = summed(_on_border(volume, where))
    return Sums(
        voxels,
        surface_areas(found, len(voxels), volume.steps, within=core),
        means,
        _class_rows(owners, volume.classes[where]),
        corner_voxels(own, volume.steps) + np.array([0, *origin]),
    )


class Totals:
    """The sums of ``count`` whole objects."""

    def __init__(self, volume: LabelVolume, count: int) -> None:
        self.voxels, self.surface, self.diameters = np.zeros((3, count))
        self._means = defaultdict[str, Floats](lambda: np.zeros((2, count)))
        self._classes = list[Integers]()
        self._corners = np.zeros((0, 1 + len(volume.spacing)), np.int64)
        self._steps = volume.steps

    def add(self, owners: Integers, sums: Sums, complete: Booleans) -> None:
        """Add the parts of ``owners``. The corners of ``complete`` objects are kept no longer."""
        self.voxels[owners] += sums.voxels
        self.surface[owners] += sums.surface
        for name, own in sums.means.items():
            self._means[name][:, owners] += own
        classes, corners = (
            np.column_stack([owners[rows[:, 0]], rows[:, 1:]])
            for rows in (sums.classes, sums.corners)
        )
        self._classes.append(classes)
        corners = np.vstack([self._corners, corners])
        ready = complete[corners[:, 0]]
        finished, diameters = largest_diameters(corners[ready], self._steps)
        self.diameters[finished], self._corners = diameters, corners[~ready]

    @property
    def means(self) -> dict[str, Floats]:
        """The mean of each object's finite values, or NaN if it has none."""
        return {
            name: np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0)
            for name, (sums, counts) in self._means.items()
        }

    @property
    def commonest_classes(self) -> Integers:
        owners, classes, counts = _class_rows(*np.vstack(self._classes).T).T
        return classes[np.lexsort((counts, owners))][np.cumsum(np.bincount(owners)) - 1]
