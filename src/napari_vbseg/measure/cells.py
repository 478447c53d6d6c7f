"""A coarse copy of an image, whose size does not depend on the image's."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Floats, Integers, Region, Shape

# An envelope of 128³ cells takes seconds, and its least ball is still six cells in radius.
MAX_CELLS = 2_200_000


@dataclass(frozen=True)
class Cells:
    """Blocks of ``factors`` voxels over an image of ``shape``. The last ones may be smaller.

    Regions and their values may have one more axis in front, of length 1: a stack's plane.
    """

    shape: Shape
    factors: Shape

    @classmethod
    def over(cls, shape: Shape, steps: Floats) -> "Cells":
        """Few enough cells, as near to cubes as the voxels allow."""
        sizes, factors = np.array(shape), np.ones(len(steps), int)
        while np.prod(np.ceil(sizes / factors)) > MAX_CELLS:
            sides = np.where(factors < sizes, factors * steps, np.inf)
            factors += np.isclose(sides / sides.min(), 1)
        return cls(shape, tuple(factors.tolist()))

    @property
    def grid(self) -> Shape:
        return tuple(math.ceil(n / f) for n, f in zip(self.shape, self.factors, strict=True))

    def indices(self, region: Region) -> list[Integers]:
        """Along each axis, the cell of each voxel."""
        sides = zip(region[-len(self.shape) :], self.factors, strict=True)
        return [np.arange(part.start, part.stop) // factor for part, factor in sides]

    def covering(self, region: Region) -> Region:
        return tuple(slice(own[0], own[-1] + 1) for own in self.indices(region))

    def sums(self, values: NDArray[Any], region: Region) -> Floats:
        """The sum of a region's values in each cell that it meets."""
        values = values.reshape(values.shape[-len(self.shape) :])
        for axis, own in enumerate(self.indices(region)):
            if self.factors[axis] > 1:
                starts = np.flatnonzero(np.diff(own, prepend=-1))
                values = np.add.reduceat(values, starts, axis, np.float32)
        return values


@dataclass(frozen=True)
class Enlarged:
    """``values``, one a cell, as an array that has one a voxel."""

    cells: Cells
    values: NDArray[Any]

    def __getitem__(self, region: Region) -> NDArray[Any]:
        values = self.values
        for axis, own in enumerate(self.cells.indices(region)):
            values = values.take(own, axis)
        return values.reshape([part.stop - part.start for part in region])
