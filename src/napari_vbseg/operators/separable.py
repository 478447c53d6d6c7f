"""Filters that are a product of one profile for each axis, applied directly on a periodic grid."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..backend import Scratch, bare_kernel, barrier, columns, empty_like, launch
from ..core.arrays import Floats, Shape
from .psf import radius_of
from .strips import Strips, strip_at, strips_of

# With more taps than this along all axes together, a pair of FFTs is faster.
MAX_TAPS = 160
# About the relative error of a PSF that is estimated from a good image.
NEARLY = 0.05
# About the relative error of a filter in float32.
ROUNDING = 1e-6
# The pixels of a strip. A few such fit in the first-level cache.
STRIP = 2048
ZERO, LEAST = np.float32(0), np.finfo(np.float32).min

Taps = tuple[Floats, Floats, Floats]


def marginal_profiles(taps: Floats) -> list[Floats]:
    """Those along each axis of a (Z, Y, X) filter. Their product has the filter's own sum."""
    profiles = [taps.sum(axis=tuple({0, 1, 2} - {axis})) for axis in range(3)]
    return [profiles[0] / taps.sum(), profiles[1] / taps.sum(), profiles[2]]


def profiles_of(psf: Floats) -> list[Floats] | None:
    """The factors of an odd-sized (Z, Y, X) PSF, if it is their product and small enough."""
    if sum(psf.shape) > MAX_TAPS / 2 or psf.sum() <= 0:
        return None
    profiles = marginal_profiles(psf)
    error = np.abs(reduce(np.multiply.outer, profiles) - psf).max()
    if error > ROUNDING * psf.max():
        return None
    ends = [len(own) // 2 - radius_of(own, ROUNDING) for own in profiles]
    return [own[end : len(own) - end] for own, end in zip(profiles, ends, strict=True)]


def separable_if_near(estimate: Floats) -> Floats:
    """An estimated PSF, as a product of profiles if that differs by less than its own error."""
    product = reduce(np.multiply.outer, marginal_profiles(estimate))
    is_near = np.linalg.norm(product - estimate) <= NEARLY * np.linalg.norm(estimate)
    return product if is_near else estimate


@bare_kernel
def _next(at: int, stride: int, base: int, end: int) -> int:
    return base if at + stride == end else at + stride


@bare_kernel
def _weighted_sum(out: Floats, values: Floats, runs: tuple[Any, ...], weights: Floats) -> None:
    """The sum of some runs of ``values``, four at a time to save stores.

    They start at ``base + n * stride``, where n counts up from ``first`` and wraps at ``period``.
    """
    base, stride, first, period = runs
    at, end, done = base + first % period * stride, base + period * stride, len(weights) % 4
    a, wa = values[at:], weights[0]
    for x in columns(len(out)):
        out[x] = wa * a[x] if done else ZERO
    for n in range(done):
        if n:
            a, wa = values[at:], weights[n]
            for x in columns(len(out)):
                out[x] += wa * a[x]
        at = _next(at, stride, base, end)
    for n in range(done, len(weights), 4):
        second = _next(at, stride, base, end)
        third = _next(second, stride, base, end)
        fourth = _next(third, stride, base, end)
        a, b, c, d = values[at:], values[second:], values[third:], values[fourth:]
        wa, wb, wc, wd = weights[n], weights[n + 1], weights[n + 2], weights[n + 3]
        for x in columns(len(out)):
            out[x] += wa * a[x] + wb * b[x] + wc * c[x] + wd * d[x]
        at = _next(fourth, stride, base, end)


@bare_kernel
def _copy(out: Floats, values: Floats, count: int) -> None:
    for x in columns(count):
        out[x] = values[x]


@bare_kernel
def filter_strip(
    out: Floats,
    field: Floats,
    strips: Strips,
    site: tuple[int, int, bool],
    taps: Taps,
    recent: Floats,
    scratch: Floats,
) -> None:
    """One strip of a flattened ``field``, correlated with a profile along each axis.

    ``site`` is the strip's z and y, and whether it is not the next after the last call's. In a
    volume, ``recent`` keeps the rows round it, filtered along z, so that none is filtered twice.
    """
    (depth, height, width, full), (z, y, afresh), (across, down, along) = strips, site, taps
    rows, halo, reach = len(out) // width, len(down) - 1, len(along) // 2
    top, pitch, padded, filtered = y - halo // 2, width + 2 * reach, scratch[0], scratch[1]
    # For each plain constant, numba would compile `_weighted_sum` once more.
    start, step = np.int64(0), np.int64(1)
    if len(across) == 1 and 0 <= top <= height - rows - halo:
        recent = field[(z * height + top) * width :]
    else:
        done = 0 if afresh or len(across) == 1 else halo
        _copy(recent, recent[full * width :], done * width)
        barrier()
        while done < rows + halo:
            near = (top + done) % height
            count = min(rows + halo - done, height - near)
            runs = near * width, height * width, z - len(across) // 2, depth
            _weighted_sum(recent[done * width : (done + count) * width], field, runs, across)
            done += count
        barrier()
    _weighted_sum(out, recent, (start, width, start, len(down)), down)
    barrier()
    for row in range(rows):
        _copy(padded[row * pitch + reach :], out[row * width :], width)
    for x in columns(reach):
        left, right = (x - reach) % width, x % width
        for row in range(rows):
            padded[row * pitch + x] = out[row * width + left]
            padded[row * pitch + reach + width + x] = out[row * width + right]
    barrier()
    length = rows * pitch - 2 * reach
    _weighted_sum(filtered[:length], padded, (start, step, start, len(along)), along)
    barrier()
    for row in range(rows):
        _copy(out[row * width :], filtered[row * pitch :], width)
    barrier()


def filter_plan(shape: Shape, taps: Shape) -> tuple[Strips, tuple[int, int], int]:
    """The `strips_of` a field for filters of so many ``taps``, and the width of their scratch."""
    halo = taps[1] - 1
    # The halo that one strip hands to the next must not overlap its own copy.
    strips, work = strips_of(shape, STRIP, halo * (taps[0] > 1))
    return strips, work, (strips[3] + halo) * (shape[2] + taps[2])


@bare_kernel
def _correlate(
    first: int, last: int, field: Floats, strips: Strips, taps: Taps, scratch: Floats, out: Floats
) -> None:
    for number in range(first, last):
        z, y, start, stop = strip_at(number, strips)
        site = z, y, number == first or y == 0
        filter_strip(out[start:stop], field, strips, site, taps, scratch[2], scratch)


def correlated(field: Floats, profiles: Sequence[Floats]) -> Floats:
    flat, out = field.astype(np.float32, copy=False).ravel(), empty_like(field)
    taps = across, down, _ = tuple(np.array(own, np.float32) for own in profiles)
    if len(across) == 1:
        down *= across
        across[0] = 1
    strips, work, width = filter_plan(field.shape, tuple(map(len, taps)))
    launch(_correlate, work, flat, strips, taps, Scratch(3, width), out.ravel())
    return out


@bare_kernel
def _extremes(
    first: int, last: int, field: Floats, reach: int, sign: np.float32, scratch: Floats, out: Floats
) -> None:
    _, height, width = field.shape
    line = scratch[0]
    for row in range(first, last):
        z, y = divmod(row, height)
        middle, own = line[reach:], out[z, y]
        for x in columns(width):
            middle[x] = own[x] = LEAST
        for near in range(max(y - reach, 0), min(y + reach + 1, height)):
            for x in columns(width):
                middle[x] = max(middle[x], sign * field[z, near, x])
        for x in columns(reach):
            line[x] = middle[width + x] = LEAST
        barrier()
        for shift in range(2 * reach + 1):
            shifted = line[shift:]
            for x in columns(width):
                own[x] = max(own[x], shifted[x])
        for x in columns(width):
            own[x] *= sign
        barrier()


def opened(field: Floats, side: int) -> Floats:
    """The grey opening of each plane by a square with an odd ``side``."""
    for sign in (-1, 1):
        out, scratch = np.empty_like(field), Scratch(1, field.shape[2] + side)
        launch(_extremes, field.shape, field, side // 2, np.float32(sign), scratch, out)
        field = out
    return field
