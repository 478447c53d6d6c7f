"""Ever coarser grids over an image, joined by linear interpolation and its transpose."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..backend import bare_kernel, launch
from ..core.arrays import Booleans, Floats, Integers, Shape

Taps = tuple[Integers, Integers, Floats]


class _Axis(NamedTuple):
    """For each fine pixel, the two knots round it and the weight of the upper one."""

    lower: Integers
    upper: Integers
    weight: Floats
    knots: int

    @classmethod
    def of(cls, size: int, factor: int) -> "_Axis":
        knots = math.ceil(size / factor)
        # Knots sit symmetrically, so that a flipped image gives the flipped result.
        position = np.clip((np.arange(size) - (size - 1) / 2) / factor + (knots - 1) / 2, 0, None)
        lower = np.minimum(position.astype(np.int64), knots - 1)
        upper = np.minimum(lower + 1, knots - 1)
        return cls(lower, upper, (position - lower).astype(np.float32), knots)


@bare_kernel
def _interpolate(first: int, last: int, coarse: Floats, taps: Taps, fine: Floats) -> None:
    (lower, upper, weight), inner = taps, coarse.shape[2]
    for o in range(first, last):
        for i in range(len(weight)):
            a, b, w = lower[i], upper[i], weight[i]
            if inner == 1:
                fine[o, i, 0] = coarse[o, a, 0] + w * (coarse[o, b, 0] - coarse[o, a, 0])
            else:
                below, above, out = coarse[o, a], coarse[o, b], fine[o, i]
                for x in range(inner):
                    out[x] = below[x] + w * (above[x] - below[x])


@bare_kernel
def _collect(first: int, last: int, fine: Floats, taps: Taps, coarse: Floats) -> None:
    (lower, upper, weight), inner = taps, fine.shape[2]
    for o in range(first, last):
        for i in range(len(weight)):
            for knot, w in ((lower[i], np.float32(1) - weight[i]), (upper[i], weight[i])):
                if inner == 1:
                    coarse[o, knot, 0] += w * fine[o, i, 0]
                else:
                    out, row = coarse[o, knot], fine[o, i]
                    for x in range(inner):
                        out[x] += w * row[x]


def _along(
    resample: Callable[..., None], fields: Floats, axis: int, taps: _Axis, size: int
) -> Floats:
    """``fields``, resampled to ``size`` along one axis."""
    flat = fields.reshape(math.prod(fields.shape[:axis]), fields.shape[axis], -1)
    out = (np.zeros if resample is _collect else np.empty)(
        (len(flat), size, flat.shape[2]), np.float32
    )
    # Each element takes so little that a thread needs several times as many as elsewhere.
    work = (1, len(flat), max(flat[0].size, out[0].size) // 8)
    launch(resample, work, np.ascontiguousarray(flat, np.float32), taps[:3], out)
    return out.reshape(*fields.shape[:axis], size, *fields.shape[axis + 1 :])


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """A grid with knots ``pitch`` pixels apart, which is ``factors`` coarser than the next.

    Fields are (N, Z, Y, X).
    """

    fine_shape: Shape
    factors: Shape
    pitch: Integers

    @property
    def shape(self) -> Shape:
        return tuple(map(math.ceil, np.divide(self.fine_shape, self.factors)))

    @cached_property
    def _axes(self) -> dict[int, _Axis]:
        pairs = enumerate(zip(self.fine_shape, self.factors, strict=True), start=1)
        return {axis: _Axis.of(n, factor) for axis, (n, factor) in pairs if n > 1 and factor > 1}

    def refine(self, fields: Floats) -> Floats:
        # The last axis cannot be vectorised, so it is done while the array is smallest.
        for axis, taps in reversed(self._axes.items()):
            fields = _along(_interpolate, fields, axis, taps, len(taps.weight))
        return fields

    def collect(self, fields: Floats) -> Floats:
        """The transpose of `refine`."""
        for axis, taps in self._axes.items():
            fields = _along(_collect, fields, axis, taps, taps.knots)
        return fields


def pyramid(shape: Shape, coupling: Floats, finest: float) -> list[PyramidLevel]:
    """Levels whose knots start ``finest`` pixels apart and double in distance, down to one knot.

    Distances are physical: an axis of long voxels is coarsened only once the others catch up.
    """
    scales, pitch, distance = [], np.ones(3, int), finest
    strength = np.where(coupling > 0, coupling, 1 / max(shape))
    while math.prod(shape) > 1:
        factors = np.maximum(np.round(distance * strength / pitch), 1).astype(int)
        distance *= 2
        if any(size > 1 and factor > 1 for size, factor in zip(shape, factors, strict=True)):
            pitch = pitch * factors
            scales.append(PyramidLevel(shape, tuple(factors), pitch))
            shape = scales[-1].shape
    return scales


def smoothed(
    values: Floats,
    known: Booleans | Floats,
    coupling: Floats,
    pitch: float,
    default: float | None = None,
) -> Floats:
    """A local mean of the ``known`` values, over about twice ``pitch`` pixels.

    Far from all of them it is the ``default``.
    """
    scales = pyramid(values.shape, coupling, pitch / 2)[:2]
    sums = np.array([values * known, known], np.float32)
    for scale in scales:
        sums = scale.collect(sums)
    for scale in reversed(scales):
        sums = scale.refine(sums)
    if default is not None:
        sums += np.array([default, 1], np.float32).reshape(2, 1, 1, 1)
    return sums[0] / np.maximum(sums[1], np.float32(1e-6))
