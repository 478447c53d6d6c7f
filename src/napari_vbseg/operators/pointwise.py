"""Sums and products of whole fields, in one pass and on all threads."""

import numpy as np

from ..backend import bare_kernel, columns, empty_like, launch, row_sums, store_sum, totals
from ..core.arrays import Floats

ZERO = np.float32(0)


@bare_kernel
def _multiply(first: int, last: int, one: Floats, other: Floats, out: Floats) -> None:
    _, height, width = out.shape
    for row in range(first, last):
        z, y = divmod(row, height)
        for x in columns(width):
            out[z, y, x] = one[z, y, x] * other[z, y, x]


def product(field: Floats, factor: Floats) -> Floats:
    out = empty_like(field)
    launch(_multiply, field.shape, field, factor, out)
    return out


@bare_kernel
def _weigh(
    first: int,
    last: int,
    data: Floats,
    weight: Floats,
    predicted: Floats,
    out: Floats,
    sums: Floats,
) -> None:
    _, height, width = data.shape
    for row in range(first, last):
        z, y = divmod(row, height)
        g, w, f, weighted, total = data[z, y], weight[z, y], predicted[z, y], out[z, y], ZERO
        for x in columns(width):
            residual = g[x] - f[x]
            weighted[x] = w[x] * residual
            total += weighted[x] * residual
        store_sum(sums, row, total)


def weighted_residual(data: Floats, weight: Floats, predicted: Floats) -> tuple[Floats, float]:
    """W (g − H f), and the misfit Σ W (g − H f)²."""
    out, sums = empty_like(predicted), row_sums(predicted)
    launch(_weigh, data.shape, data, weight, predicted, out, sums)
    return out, float(totals(sums))


@bare_kernel
def _compare(
    first: int, last: int, one: Floats, other: Floats, within: Floats, sums: Floats
) -> None:
    _, height, width = one.shape
    for row in range(first, last):
        z, y = divmod(row, height)
        change = total = squares = ZERO
        for x in columns(width):
            value, step = within[z, y, x] * one[z, y, x], one[z, y, x] - other[z, y, x]
            change += within[z, y, x] * step * step
            total += value
            squares += value * value
        for column, own in enumerate((change, total, squares)):
            store_sum(sums[row], column, own)


def change_and_spread(
    field: Floats, before: Floats, within: Floats, count: int
) -> tuple[float, float]:
    """The RMS of a field's change, and its deviation, over the ``count`` pixels ``within``."""
    sums = row_sums(field, 3)
    launch(_compare, field.shape, field, before, within, sums)
    change, mean, squares = totals(sums) / count
    return float(np.sqrt(change)), float(np.sqrt(max(squares - mean**2, 0)))
