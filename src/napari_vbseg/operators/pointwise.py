"""Sums and products of whole fields, in one pass and on all threads."""

import numpy as np

from ..backend import bare_kernel, columns, launch, row_sums, store_sum, totals
from ..core.arrays import Floats

ZERO = np.float32(0)


@bare_kernel
def _scale(first: int, last: int, factor: Floats, field: Floats) -> None:
    _, height, width = field.shape
    for row in range(first, last):
        z, y = divmod(row, height)
        for x in columns(width):
            field[z, y, x] *= factor[z, y, x]


def scaled(field: Floats, factor: Floats) -> Floats:
    """The ``field`` itself, multiplied in place."""
    launch(_scale, field.shape, factor, field)
    return field


@bare_kernel
def _weigh(
    first: int,
    last: int,
    data: Floats,
    weight: Floats,
    predicted: Floats,
    overwrite: bool,
    sums: Floats,
) -> None:
    _, height, width = data.shape
    for row in range(first, last):
        z, y = divmod(row, height)
        g, w, f, total = data[z, y], weight[z, y], predicted[z, y], ZERO
        for x in columns(width):
            total += w[x] * (g[x] - f[x]) * (g[x] - f[x])
        store_sum(sums, row, total)
        if overwrite:
            for x in columns(width):
                f[x] = w[x] * (g[x] - f[x])


def misfit_of(data: Floats, weight: Floats, predicted: Floats, overwrite: bool = False) -> float:
    """Σ W (g − H f)². With ``overwrite``, the ``predicted`` H f becomes W (g − H f)."""
    sums = row_sums(predicted, predicted.shape)
    launch(_weigh, data.shape, data, weight, predicted, overwrite, sums)
    return float(totals(sums))


def weighted_residual(data: Floats, weight: Floats, predicted: Floats) -> tuple[Floats, float]:
    """W (g − H f), which takes the place of the ``predicted`` H f, and its `misfit_of`."""
    return predicted, misfit_of(data, weight, predicted, overwrite=True)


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
    sums = row_sums(field, field.shape, 3)
    launch(_compare, field.shape, field, before, within, sums)
    change, mean, squares = totals(sums) / count
    return float(np.sqrt(change)), float(np.sqrt(max(squares - mean**2, 0)))
