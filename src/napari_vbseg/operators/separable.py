"""Filters that are a product of one profile for each axis, applied directly on a periodic grid."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..backend import Scratch, bare_kernel, barrier, columns, empty_like, launch
from ..core.arrays import Floats
from .psf import extent_of

# With more taps than this along all axes together, a pair of FFTs is faster.
MAX_TAPS = 160
# About the relative error of a PSF that is estimated from a good image.
NEARLY = 0.05
# About the relative error of a filter in float32.
ROUNDING = 1e-6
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
    ends = [(len(own) - extent_of(own, ROUNDING)[0]) // 2 for own in profiles]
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
def filter_row(
    out: Floats,
    field: Floats,
    shape: tuple[int, int, int],
    site: tuple[int, int, bool],
    taps: Taps,
    recent: Floats,
    line: Floats,
) -> None:
    """One row of a flattened ``field``, correlated with a profile along each axis.

    ``site`` is the row's z and y, and whether it is not the next after the last call's. In a
    volume, ``recent`` keeps the last few rows filtered along z, so that each is filtered only once.
    """
    (depth, height, width), (z, y, afresh), (across, down, along) = shape, site, taps
    span, reach = len(down), len(along) // 2
    middle, oldest, newest = line[reach : reach + width], y - span // 2, y + span // 2
    # For each plain constant, numba would compile `_weighted_sum` once more.
    start, step = np.int64(0), np.int64(1)
    if len(across) == 1:
        _weighted_sum(middle, field, (z * height * width, width, oldest, height), down)
    else:
        for ahead in range(oldest if afresh else newest, newest + 1):
            runs = ahead % height * width, height * width, z - len(across) // 2, depth
            slot = ahead % span * width
            _weighted_sum(recent[slot : slot + width], field, runs, across)
        _weighted_sum(middle, recent, (start, width, oldest, span), down)
    barrier()
    for x in columns(reach):
        line[x], line[reach + width + x] = middle[(x - reach) % width], middle[x % width]
    barrier()
    _weighted_sum(out, line, (start, step, start, len(along)), along)
    barrier()


@bare_kernel
def _correlate(
    first: int, last: int, field: Floats, taps: Taps, scratch: Floats, out: Floats
) -> None:
    for row in range(first, last):
        z, y = divmod(row, out.shape[1])
        site = z, y, row == first or y == 0
        filter_row(out[z, y], field, out.shape, site, taps, scratch[0], scratch[1])


def correlated(field: Floats, profiles: Sequence[Floats]) -> Floats:
    flat, out = field.astype(np.float32, copy=False).ravel(), empty_like(field)
    across, down, along = (np.array(own, np.float32) for own in profiles)
    if len(across) == 1:
        down *= across
        across[0] = 1
    scratch = Scratch(2, len(down) * field.shape[2] + len(along))
    launch(_correlate, field.shape, flat, (across, down, along), scratch, out)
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
