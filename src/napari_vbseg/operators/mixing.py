"""The operator that adds up sources in each channel. Their planes lie one after another along z."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.arrays import Booleans, Floats, Shape
from .grid import Grid


@dataclass(frozen=True, eq=False)
class Mixing:
    """A `LinearOperator` by (sources, channels) ``spectra``, on images of a (Z, Y, X) ``shape``."""

    spectra: Floats
    shape: Shape

    def _grid(self, count: int) -> Grid:
        shape = (count * self.shape[0], *self.shape[1:])
        return Grid(shape, shape)

    @property
    def domain(self) -> Grid:
        return self._grid(self.spectra.shape[0])

    @property
    def codomain(self) -> Grid:
        return self._grid(self.spectra.shape[1])

    def forward(self, field: Floats) -> Floats:
        return combined(self.spectra.T, field).reshape(self.codomain.shape)

    def adjoint(self, data: Floats) -> Floats:
        return combined(self.spectra, data).reshape(self.domain.shape)

    def gram(self, weight: Floats) -> "MixingGram":
        return MixingGram(self, weight)


def combined(matrix: Floats, images: Floats) -> Floats:
    """A row of pixels for each row of a ``matrix`` that has a column for each of the ``images``."""
    return matrix.astype(images.dtype) @ images.reshape(matrix.shape[1], -1)


@dataclass(frozen=True, eq=False)
class MixingGram:
    """The `Gram` of a mixing. It links only the sources of one pixel, so it is known exactly."""

    operator: Mixing
    weight: Floats

    @cached_property
    def blocks(self) -> Floats:
        """(sources, sources, pixels). It is in float64, as like spectra make it ill-conditioned."""
        spectra = self.operator.spectra
        pairs = (spectra[:, None] * spectra).reshape(-1, spectra.shape[1])
        return combined(pairs, self.weight.astype(float)).reshape(len(spectra), len(spectra), -1)

    def _field(self, values: Floats) -> Floats:
        return values.astype(np.float32).reshape(self.operator.domain.shape)

    @property
    def diagonal(self) -> Floats:
        return self._field(self.blocks.diagonal().T)

    @property
    def majorant(self) -> Floats:
        return self._field(np.abs(self.blocks).sum(axis=1))

    @property
    def coverage(self) -> Floats:
        return self._field(combined(np.abs(self.operator.spectra), self.weight))

    @property
    def support(self) -> Booleans:
        return self.diagonal > 0

    def bound(self, field: Floats) -> Floats:
        return self._field(times(np.abs(self.blocks), field.reshape(len(self.blocks), -1)))


def times(blocks: Floats, rows: Floats) -> Floats:
    """Each pixel's matrix times its column of ``rows``."""
    return np.einsum("jkn,kn->jn", blocks, rows)


def inverses(blocks: Floats, diagonal: Floats) -> Floats:
    """Of each pixel's matrix plus a ``diagonal``, which must make it positive definite.

    Gauss-Jordan elimination of all pixels at once is ten times as fast as LAPACK on each.
    """
    result, sources = blocks.copy(), np.arange(len(blocks))
    result[sources, sources] += diagonal
    for k in sources:
        pivot, column = 1 / result[k, k], result[:, k].copy()
        result[:, k], result[k, k], column[k] = 0, 1, 0
        result[k] *= pivot
        result -= column[:, None] * result[k]
    return result
