"""Line integrals through each plane of a volume, by Joseph's method.

A ray is followed from row to row, and takes from each the value between its two nearest pixels.
A ray that runs more across than down is followed through the transposed plane. No matrix is kept.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..backend import bare_kernel, kernel, launch
from ..core.arrays import Booleans, Floats, Integers
from .grid import Grid

# Zeros before and after each row, into which the rays that miss it are clamped.
_MARGINS = (1, 2)


@bare_kernel
def _project(
    first: int,
    last: int,
    planes: Floats,
    starts: Floats,
    slopes: Floats,
    spans: Integers,
    out: Floats,
) -> None:
    _, height, width = planes.shape
    end = np.float32(width - 2)
    for row in range(first, last):
        z, view = divmod(row, len(spans))
        a, b = spans[view, 0], spans[view, 1]
        start, slope, sums = starts[view][a:b], slopes[view][a:b], out[z, view][a:b]
        for y in range(height):
            line = planes[z, y]
            for ray in range(len(sums)):
                x = min(max(start[ray] + slope[ray] * np.float32(y), np.float32(0)), end)
                left = np.uint32(np.int32(x))
                low, high = line[left], line[left + np.uint32(1)]
                sums[ray] += low + (x - np.floor(x)) * (high - low)


@kernel
def _back_project(
    first: int,
    last: int,
    data: Floats,
    starts: Floats,
    slopes: Floats,
    spans: Integers,
    squared: bool,
    out: Floats,
) -> None:
    _, height, width = out.shape
    end, count = np.float32(width - 2), data.shape[2]
    lefts, shares = np.empty(count, np.uint32), np.empty(count, np.complex64)
    # Each ray adds to one pair. Neighbouring rays then seldom wait for each other's sums.
    pairs = np.empty(width, np.complex64)
    for row in range(first, last):
        z, y = divmod(row, height)
        pairs[:] = 0
        for view in range(len(spans)):
            a, b = spans[view, 0], spans[view, 1]
            start, slope, values = starts[view][a:b], slopes[view][a:b], data[z, view][a:b]
            for ray in range(len(values)):
                x = min(max(start[ray] + slope[ray] * np.float32(y), np.float32(0)), end)
                high = x - np.floor(x)
                low = np.float32(1) - high
                lefts[ray] = np.int32(x)
                if squared:
                    low, high = low * low, high * high
                shares[ray] = complex(values[ray] * low, values[ray] * high)
            for ray in range(len(values)):
                pairs[lefts[ray]] += shares[ray]
        for x in range(1, width):
            out[z, y, x] = pairs[x].real + pairs[x - 1].imag


class _Sweep(NamedTuple):
    """Where rays cross row 0, how far they move a row, and which of each view go this way."""

    starts: Floats
    slopes: Floats
    spans: Integers

    @classmethod
    def of(cls, points: Floats, directions: Floats, chosen: Booleans) -> "_Sweep":
        slopes = directions[1] / np.where(chosen, directions[0], 1)
        starts, first = points[1] - slopes * points[0] + _MARGINS[0], chosen.argmax(axis=1)
        spans = np.column_stack([first, first + chosen.sum(axis=1)])
        return cls(starts.astype(np.float32), slopes.astype(np.float32), spans)


class Projector:
    """From a (Z, Y, X) field to (Z, views, columns) integrals, with lengths in pixels.

    Each ray has a point and a direction, as (2, views, columns) arrays of (y, x) on the grid.
    The rays of a view must turn steadily, and by less than a right angle in all.
    """

    def __init__(self, domain: Grid, points: Floats, directions: Floats) -> None:
        self.domain = domain
        shape = (domain.shape[0], *points.shape[1:])
        self.codomain = Grid(shape, (domain.image_shape[0], *shape[1:]))
        down, across = np.abs(directions)
        self._lengths = (np.hypot(down, across) / np.maximum(down, across)).astype(np.float32)
        self._sweeps = (
            _Sweep.of(points, directions, down >= across),
            _Sweep.of(points[::-1], directions[::-1], down < across),
        )

    def forward(self, field: Floats) -> Floats:
        out = np.zeros(self.codomain.shape, np.float32)
        for planes, sweep in zip((field, field.swapaxes(1, 2)), self._sweeps, strict=True):
            padded = np.zeros((*planes.shape[:2], planes.shape[2] + sum(_MARGINS)), np.float32)
            padded[..., _MARGINS[0] : -_MARGINS[1]] = planes
            launch(_project, (*out.shape[:2], planes[0].size), padded, *sweep, out)
        return out * self._lengths

    def adjoint(self, data: Floats) -> Floats:
        return self._spread(data * self._lengths, squared=False)

    def _spread(self, data: Floats, squared: bool) -> Floats:
        field, data = (
            np.zeros(self.domain.shape, np.float32),
            np.ascontiguousarray(data, np.float32),
        )
        for planes, sweep in zip((field, field.swapaxes(1, 2)), self._sweeps, strict=True):
            padded = np.zeros((*planes.shape[:2], planes.shape[2] + sum(_MARGINS)), np.float32)
            launch(_back_project, (*planes.shape[:2], data[0].size), data, *sweep, squared, padded)
            planes += padded[..., _MARGINS[0] : -_MARGINS[1]]
        return field

    def gram(self, weight: Floats) -> "RayGram":
        return RayGram(self, weight, self._spread(weight * self._lengths**2, squared=True))


@dataclass(frozen=True)
class RayGram:
    """HᵀWH of a `Projector`. No entry of it is negative, so its bound is exact."""

    projector: Projector
    weight: Floats
    diagonal: Floats

    @cached_property
    def majorant(self) -> Floats:
        return self.bound(np.ones_like(self.diagonal))

    @cached_property
    def coverage(self) -> Floats:
        return self.projector.adjoint(self.weight)

    @property
    def support(self) -> Booleans:
        return self.diagonal > 0

    def bound(self, field: Floats) -> Floats:
        return self.projector.adjoint(self.weight * self.projector.forward(field))
