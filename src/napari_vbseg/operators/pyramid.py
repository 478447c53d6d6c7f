"""Ever coarser grids over an image, joined by linear interpolation and its transpose."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..backend import Scratch, bare_kernel, barrier, cached_property, columns, launch, pixelwise
from ..core.arrays import Booleans, Floats, Integers, Shape

# For each fine pixel along an axis: the knot before it, the knot after it, and the latter's weight.
Taps = tuple[Integers, Integers, Floats]
# For each knot along an axis: its first fine pixel, and the weights from that one on.
Tents = tuple[Integers, Floats]
# Fields (N, Z, Y, X) that have their full width, and the taps along z and y that they still need.
Rows = tuple[Floats, Taps, Taps]
# From this many values on, a volume is collected in two stages, which reads it half as often.
STAGED = 2**17
ZERO = np.float32(0)


@lru_cache
def taps_of(size: int, factor: int) -> Taps:
    knots = math.ceil(size / factor)
    # Knots sit symmetrically, so that a flipped image gives the flipped result.
    position = np.clip((np.arange(size) - (size - 1) / 2) / factor + (knots - 1) / 2, 0, knots - 1)
    lower = position.astype(np.uint32)
    return lower, np.minimum(lower + 1, knots - 1), (position - lower).astype(np.float32)


@lru_cache
def _tents_of(size: int, factor: int) -> Tents:
    (lower, upper, weight), knots = taps_of(size, factor), math.ceil(size / factor)
    span, fine = min(2 * factor, size), np.arange(size)
    first = np.minimum(np.searchsorted(lower + (weight > 0), np.arange(knots)), size - span)
    tents = np.zeros((knots, span), np.float32)
    for knot, share in ((lower, 1 - weight), (upper, weight)):
        used = share > 0
        tents[knot[used], (fine - first[knot])[used]] = share[used]
    return first.astype(np.uint32), tents


@bare_kernel
def blend_rows(out: Floats, knots: Floats, z: int, y: int, deep: Taps, down: Taps) -> None:
    """The row (z, y) of a (Z, Y, X) field of ``knots``, interpolated along z and y."""
    front, back, along_z = knots[deep[0][z]], knots[deep[1][z]], deep[2][z]
    top, bottom, along_y = down[0][y], down[1][y], down[2][y]
    a, b, c, d = front[top], front[bottom], back[top], back[bottom]
    for x in columns(knots.shape[2]):
        near, far = a[x] + along_y * (b[x] - a[x]), c[x] + along_y * (d[x] - c[x])
        out[x] = near + along_z * (far - near)


@bare_kernel
def _interpolate(
    first: int, last: int, knots: Floats, taps: tuple[Taps, ...], scratch: Floats, fine: Floats
) -> None:
    (_, depth, height, width), (lower, upper, weight), line = fine.shape, taps[2], scratch[0]
    for row in range(first, last):
        plane, y = divmod(row, height)
        n, z = divmod(plane, depth)
        out = fine[n, z, y]
        if knots.shape[3] == width:
            blend_rows(out, knots[n], z, y, taps[0], taps[1])
            continue
        blend_rows(line, knots[n], z, y, taps[0], taps[1])
        barrier()
        for x in columns(width):
            out[x] = line[lower[x]] + weight[x] * (line[upper[x]] - line[lower[x]])
        barrier()


@bare_kernel
def _collect(
    first: int,
    last: int,
    fine: Floats,
    factor: Floats,
    tents: tuple[Tents, ...],
    scratch: Floats,
    knots: Floats,
) -> None:
    """Each of the ``fine`` fields is multiplied by the ``factor``, unless that is empty."""
    (_, depth, height, count), width, line = knots.shape, fine.shape[3], scratch[0]
    (fronts, deep), (tops, down), (lefts, along) = tents
    for row in range(first, last):
        plane, j = divmod(row, height)
        n, i = divmod(plane, depth)
        for x in columns(width):
            line[x] = ZERO
        for a in range(deep.shape[1]):
            for b in range(down.shape[1]):
                share, z, y = deep[i, a] * down[j, b], fronts[i] + a, tops[j] + b
                if share and factor.size:
                    for x in columns(width):
                        line[x] += share * fine[n, z, y, x] * factor[z, y, x]
                elif share:
                    for x in columns(width):
                        line[x] += share * fine[n, z, y, x]
        if count == width:
            for x in columns(width):
                knots[n, i, j, x] = line[x]
            continue
        barrier()
        for knot in columns(count):
            total, left = ZERO, lefts[knot]
            for c in range(along.shape[1]):
                total += along[knot, c] * line[np.uint64(left + c)]
            knots[n, i, j, knot] = total
        barrier()


@bare_kernel
def _mix(first: int, last: int, rows: Rows, shares: Floats, scratch: Floats, out: Floats) -> None:
    (count, _, height, width), line = shares.shape, scratch[0]
    for row in range(first, last):
        z, y = divmod(row, height)
        for x in columns(width):
            out[z, y, x] = ZERO
        for n in range(count):
            blend_rows(line, rows[0][n], z, y, rows[1], rows[2])
            for x in columns(width):
                out[z, y, x] += shares[n, z, y, x] * line[x]


def mixed(rows: Rows, shares: Floats) -> Floats:
    """The sum of some fields, each times its share at every pixel."""
    out = np.empty_like(shares[0])
    launch(_mix, out.shape, rows, shares, Scratch(1, out.shape[2]), out)
    return out


def _resampled(knots: Floats, taps: tuple[Taps, ...]) -> Floats:
    fine = np.empty_like(knots, np.float32, "C", shape=(len(knots), *(len(t[0]) for t in taps)))
    launch(_interpolate, fine.shape, _plain(knots), taps, Scratch(1, knots.shape[3]), fine)
    return fine


def _plain(fields: Floats) -> Floats:
    return fields.astype(np.float32, "C", copy=False)


_NO_FACTOR = np.empty((0, 0, 0), np.float32)


def _collected(fields: Floats, factor: Floats, factors: Shape) -> Floats:
    count, *fine = fields.shape
    shape = count, *(-(-size // own) for size, own in zip(fine, factors, strict=True))
    knots, tents = np.empty_like(fields, shape=shape), tuple(map(_tents_of, fine, factors))
    work = *shape[:3], fields.size // math.prod(shape[:3]) // 4
    launch(_collect, work, fields, factor, tents, Scratch(1, fine[2]), knots)
    return knots


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """A grid with knots ``pitch`` pixels apart, which is ``factors`` coarser than the next.

    Fields are (N, Z, Y, X).
    """

    fine_shape: Shape
    factors: Shape
    pitch: Integers

    @cached_property
    def shape(self) -> Shape:
        return tuple(map(math.ceil, np.divide(self.fine_shape, self.factors)))

    @cached_property
    def taps(self) -> tuple[Taps, ...]:
        return tuple(map(taps_of, self.fine_shape, self.factors))

    def widened(self, fields: Floats) -> Rows:
        """Interpolated along x alone, which leaves the rest to `blend_rows`."""
        along_x = *(taps_of(n, 1) for n in self.shape[:2]), self.taps[2]
        return _resampled(fields, along_x), self.taps[0], self.taps[1]

    def refine(self, fields: Floats) -> Floats:
        if math.prod(self.factors[:2]) <= 2:
            return _resampled(fields, self.taps)
        # The last axis cannot be vectorised, so it is done while the array is smallest.
        wide, deep, down = self.widened(fields)
        return _resampled(wide, (deep, down, taps_of(self.fine_shape[2], 1)))

    def collect(self, fields: Floats, factor: Floats = _NO_FACTOR) -> Floats:
        """The transpose of `refine`, of the ``fields`` times a ``factor`` that they share."""
        (depth, height, width), factors = self.fine_shape, self.factors
        if factors[0] == 1 or fields.size < STAGED:
            return _collected(_plain(fields), factor, factors)
        # Along z first, where all rows of a plane can be taken as one.
        factor = factor.reshape(len(factor), 1, height * width)
        planes = _plain(fields).reshape(-1, depth, 1, height * width)
        planes = _collected(planes, factor, (factors[0], 1, 1))
        planes = planes.reshape(len(fields), -1, height, width)
        return _collected(planes, _NO_FACTOR, (1, *factors[1:]))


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
    weights = known.astype(np.float32, order="C")
    first, *others = scales or [PyramidLevel(values.shape, (1, 1, 1), np.ones(3, int))]
    sums = np.concatenate([first.collect(values[None], weights), first.collect(weights[None])])
    for scale in others:
        sums = scale.collect(sums)
    if default is not None:
        sums += np.array([default, 1], np.float32).reshape(2, 1, 1, 1)
    for scale in reversed(scales):
        sums = scale.refine(sums)
    return pixelwise(lambda total, weight: total / np.maximum(weight, np.float32(1e-6)), *sums)
