"""Filters that are a product of one profile for each axis, applied directly on a periodic grid."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..backend import bare_kernel, kernel, launch
from ..core.arrays import Floats, Integers

# With more taps than this along all axes together, a pair of FFTs is faster.
MAX_TAPS = 160

Taps = tuple[Floats, Floats, Floats]


def profiles_of(psf: Floats) -> list[Floats] | None:
    """The factors of an odd-sized (Z, Y, X) PSF, if it is their product and small enough."""
    if sum(psf.shape) > MAX_TAPS / 2 or psf.sum() <= 0:
        return None
    profiles = [psf.sum(axis=tuple({0, 1, 2} - {axis})) / psf.sum() for axis in range(3)]
    profiles[2] = profiles[2] * psf.sum()
    is_product = np.abs(reduce(np.multiply.outer, profiles) - psf).max() <= 1e-6 * psf.max()
    return profiles if is_product else None


@bare_kernel
def _weighted_sum(out: Floats, values: Floats, starts: Integers, weights: Floats) -> None:
    """The sum of the runs of ``values`` from these ``starts``, four at a time to save stores."""
    whole = len(weights) // 4 * 4
    for x in range(len(out)):
        out[x] = 0
    for n in range(0, whole, 4):
        a, b = values[starts[n] :], values[starts[n + 1] :]
        c, d = values[starts[n + 2] :], values[starts[n + 3] :]
        wa, wb, wc, wd = weights[n], weights[n + 1], weights[n + 2], weights[n + 3]
        for x in range(len(out)):
            out[x] += wa * a[x] + wb * b[x] + wc * c[x] + wd * d[x]
    for n in range(whole, len(weights)):
        a, wa = values[starts[n] :], weights[n]
        for x in range(len(out)):
            out[x] += wa * a[x]


@bare_kernel
def filter_row(
    out: Floats,
    field: Floats,
    shape: tuple[int, int, int],
    site: tuple[int, int, bool],
    taps: Taps,
    scratch: tuple[Floats, Floats, Integers],
) -> None:
    """One row of a flattened ``field``, correlated with a profile along each axis.

    ``site`` is the row's z and y, and whether it is not the next after the last call's. The first
    of ``scratch`` keeps the last few rows filtered along z, so that each is filtered only once.
    """
    (depth, height, width), (z, y, afresh), (across, down, along) = shape, site, taps
    recent, line, starts = scratch
    span, reach = len(down), len(along) // 2
    newest = y + span // 2
    for ahead in range(y - span // 2 if afresh else newest, newest + 1):
        for n in range(len(across)):
            starts[n] = ((z + n - len(across) // 2) % depth * height + ahead % height) * width
        slot = ahead % span * width
        _weighted_sum(recent[slot : slot + width], field, starts, across)
    for n in range(span):
        starts[n] = (y + n - span // 2) % span * width
    middle = line[reach : reach + width]
    _weighted_sum(middle, recent, starts, down)
    for x in range(reach):
        line[x], line[reach + width + x] = middle[(x - reach) % width], middle[x % width]
    for n in range(len(along)):
        starts[n] = n
    _weighted_sum(out, line, starts, along)


@kernel
def _correlate(first: int, last: int, field: Floats, taps: Taps, out: Floats) -> None:
    _, height, width = field.shape
    recent, line = (
        np.empty(len(taps[1]) * width, np.float32),
        np.empty(width + MAX_TAPS, np.float32),
    )
    flat, scratch = field.ravel(), (recent, line, np.empty(MAX_TAPS, np.int64))
    for row in range(first, last):
        z, y = divmod(row, height)
        filter_row(out[z, y], flat, field.shape, (z, y, row == first or y == 0), taps, scratch)


def correlated(field: Floats, profiles: Sequence[Floats]) -> Floats:
    field = np.ascontiguousarray(field, np.float32)
    out, taps = np.empty_like(field), tuple(np.array(own, np.float32) for own in profiles)
    launch(_correlate, field.shape, field, taps, out)
    return out
