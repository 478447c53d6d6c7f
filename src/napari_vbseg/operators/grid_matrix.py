"""Linear algebra with a grid's precision matrix, in time linear in its size.

The matrix is a weighted graph Laplacian plus a positive diagonal. On the flattened grid its
entries lie on fixed diagonals, and so, nearly, do those of its LDLᵀ factor. One incomplete
factorisation therefore gives the preconditioner, the log determinant and every variance.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from ..backend import kernel
from ..core.arrays import Floats, Integers

# The share of the dropped fill that a preconditioner puts back on its diagonal. It keeps the row
# sums, which matters most for smooth fields; all of it could make a pivot vanish.
COMPENSATION = 0.95
MAX_STEPS = 500


@cache
def _pattern(strides: tuple[int, ...], reach: int) -> tuple[Integers, Integers]:
    """The diagonals that are kept, and for each pair a < b the one at b − a, or −1."""
    kept, inner = set(strides), strides[1:]
    for step in product(range(-reach, reach + 1), repeat=len(inner)):
        fill = int(np.dot(step, inner))
        if np.dot(step, step) <= reach**2 + reach * (len(inner) > 1) and 0 < fill < strides[0]:
            kept |= {fill, strides[0] - fill}
    offsets = sorted(kept)
    index = {offset: position for position, offset in enumerate(offsets)}
    return np.array(offsets), np.array([[index.get(b - a, -1) for b in offsets] for a in offsets])


@kernel
def _factorise(
    lower: Floats, pivots: Floats, size: int, offsets: Integers, between: Integers, share: float
) -> None:
    row = np.empty(len(offsets))
    for i in range(size):
        for a in range(len(offsets)):
            row[a] = lower[i, a]
        for a in range(len(offsets)):
            factor, j = row[a] / pivots[i], i + offsets[a]
            lower[i, a] = factor
            pivots[j] -= factor * row[a]
            for b in range(a + 1, len(offsets)):
                if between[a, b] >= 0:
                    lower[j, between[a, b]] -= factor * row[b]
                elif share:
                    pivots[j] -= share * factor * row[b]
                    pivots[i + offsets[b]] -= share * factor * row[b]


@kernel
def _invert(
    lower: Floats, pivots: Floats, size: int, offsets: Integers, between: Integers
) -> Floats:
    """Takahashi's recursion. It overwrites the factor with the covariances on the same pattern."""
    variance = np.zeros(len(pivots))
    covariance = np.empty(len(offsets))
    for i in range(size - 1, -1, -1):
        covariance[:] = 0
        for a in range(len(offsets)):
            j, factor = i + offsets[a], lower[i, a]
            total = factor * variance[j]
            for b in range(a + 1, len(offsets)):
                if between[a, b] >= 0:
                    shared = lower[j, between[a, b]]
                    total += lower[i, b] * shared
                    covariance[b] -= factor * shared
            covariance[a] -= total
        variance[i] = 1 / pivots[i]
        for a in range(len(offsets)):
            variance[i] -= lower[i, a] * covariance[a]
            lower[i, a] = covariance[a]
    return variance[:size]


@kernel
def _substitute(lower: Floats, pivots: Floats, offsets: Integers, side: Floats) -> Floats:
    """The first offset is always 1. That chain is kept in a register, as it sets the pace."""
    size, x, carried = len(side), np.zeros(len(pivots)), 0.0
    for i in range(size):
        value = (x[i] + side[i]) - carried
        x[i], carried = value / pivots[i], lower[i, 0] * value
        for a in range(1, len(offsets)):
            x[i + offsets[a]] -= lower[i, a] * value
    x[size:], carried = 0, 0.0
    for i in range(size - 1, -1, -1):
        total = x[i]
        for a in range(1, len(offsets)):
            total -= lower[i, a] * x[i + offsets[a]]
        x[i] = carried = total - lower[i, 0] * carried
    return x[:size]


@kernel
def _add_scaled(out: Floats, other: Floats, weight: float) -> None:
    for i in range(len(out)):
        out[i] += weight * other[i]


@kernel
def _multiply(links: Floats, diagonal: Floats, strides: Integers, x: Floats) -> Floats:
    out = diagonal * x
    for axis, stride in enumerate(strides):
        link, ahead, pushed = links[axis], x[stride:], out[stride:]
        for i in range(len(ahead)):
            out[i] += link[i] * (x[i] - ahead[i])
        for i in range(len(ahead)):
            pushed[i] += link[i] * (ahead[i] - x[i])
    return out


@kernel
def dot(a: Floats, b: Floats) -> float:
    """Unlike BLAS's, this sum does not depend on a number of threads."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@dataclass(frozen=True)
class GridMatrix:
    """Σ link (x_i − x_j)² + Σ diagonal x_i², as a matrix.

    ``links[axis, i]`` joins pixel i to the one ``strides[axis]`` ahead, and is 0 at a border.
    """

    strides: tuple[int, ...]
    links: Floats
    diagonal: Floats

    def __matmul__(self, x: Floats) -> Floats:
        return _multiply(self.links, self.diagonal, np.array(self.strides, np.int64), x)

    def _factor(self, reach: int, share: float) -> tuple[Floats, Floats, Integers, Integers]:
        offsets, between = _pattern(self.strides or (1,), reach)
        size = len(self.diagonal)
        # Spare rows at the end stand in for all border tests.
        lower, pivots = np.zeros((size + offsets[-1], len(offsets))), np.ones(size + offsets[-1])
        pivots[:size] = self.diagonal
        for link, stride in zip(self.links, self.strides, strict=True):
            lower[:size, np.searchsorted(offsets, stride)] = -link
            pivots[:size] += link
            pivots[stride : size + stride] += link
        _factorise(lower, pivots, size, offsets, between, share)
        return lower, pivots, offsets, between

    def variances(self, reach: int) -> tuple[Floats, float]:
        """The diagonal of the inverse, and the log determinant, keeping fill within ``reach``."""
        lower, pivots, offsets, between = self._factor(reach, 0.0)
        size = len(self.diagonal)
        return _invert(lower, pivots, size, offsets, between), float(np.log(pivots[:size]).sum())

    def solve(self, side: Floats, tolerance: float) -> Floats:
        """Preconditioned conjugate gradients, to a relative ``tolerance``."""
        lower, pivots, offsets, _ = self._factor(0, COMPENSATION)
        x, residual = np.zeros_like(side), side.copy()
        direction = _substitute(lower, pivots, offsets, residual)
        energy = dot(residual, direction)
        enough = tolerance**2 * energy
        for _ in range(MAX_STEPS):
            if energy <= enough:
                break
            pushed = self @ direction
            length = energy / dot(direction, pushed)
            _add_scaled(x, direction, length)
            _add_scaled(residual, pushed, -length)
            smoothed = _substitute(lower, pivots, offsets, residual)
            energy, before = dot(residual, smoothed), energy
            _add_scaled(smoothed, direction, energy / before)
            direction = smoothed
        return x
