"""Operators that are the same at every pixel of a periodic grid: the blur, and whitening."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import cached_property
from ..core.arrays import Booleans, Floats, Shape, Spectrum
from .grid import Grid
from .pointwise import product
from .separable import correlated, profiles_of


@dataclass(frozen=True, eq=False)
class Circulant:
    """A `LinearOperator` that multiplies the spectrum of a field by its ``transfer`` function."""

    domain: Grid

    @property
    def codomain(self) -> Grid:
        return self.domain

    @property
    def is_direct(self) -> bool:
        """Whether it is applied without FFTs, and faster than they are."""
        return False

    @cached_property
    def transfer(self) -> NDArray[Any]:
        raise NotImplementedError

    @cached_property
    def conjugate(self) -> Spectrum:
        return self.transfer.conj()

    @cached_property
    def power(self) -> Floats:
        return np.abs(self.transfer) ** 2

    @property
    def peak_power(self) -> np.float32:
        return self.power.max()

    @property
    def taps(self) -> Floats:
        """The response to a point at the grid's origin."""
        return self.domain.to_field(self.transfer.astype(np.complex64))

    def forward(self, field: Floats) -> Floats:
        return self.domain.filtered(field, self.transfer)

    def adjoint(self, data: Floats) -> Floats:
        return self.domain.filtered(data, self.conjugate)

    def gram(self, weight: Floats) -> "CirculantGram":
        return CirculantGram(self, weight)

    def squared_adjoint(self, weight: Floats) -> Floats:
        """The adjoint of the operator whose taps are the squares of this one's."""
        squares = self.domain.to_spectrum(self.taps**2)
        return np.maximum(self.domain.filtered(weight, squares.conj()), 0)

    @cached_property
    def _overlap(self) -> Floats:
        autocorrelation = self.domain.to_field(self.power.astype(np.complex64))
        return self.domain.to_spectrum(np.abs(autocorrelation)).real.copy()

    def overlap(self, field: Floats) -> Floats:
        """|HᵀH| field: how much of ``field`` shares its data with each pixel."""
        return self.domain.filtered(field, self._overlap)

    def mean_weight(self, weight: Floats) -> Floats:
        """The weight of the data round each pixel."""
        return weight


@dataclass(frozen=True, eq=False)
class CirculantGram:
    """The `Gram` of a circulant operator, which takes the weights to be locally even."""

    operator: Circulant
    weight: Floats

    @cached_property
    def diagonal(self) -> Floats:
        return self.operator.squared_adjoint(self.weight)

    @cached_property
    def majorant(self) -> Floats:
        return self.root_coverage**2 * self.operator.peak_power

    @cached_property
    def root_coverage(self) -> Floats:
        return np.sqrt(np.maximum(self.operator.mean_weight(self.weight), 0))

    @property
    def support(self) -> Booleans:
        return self.weight > 0

    def bound(self, field: Floats) -> Floats:
        return product(
            self.operator.overlap(product(field, self.root_coverage)), self.root_coverage
        )


@dataclass(frozen=True, eq=False)
class Convolution(Circulant):
    """The blur by an odd-sized (Z, Y, X) ``psf``. A separable one is applied without FFTs."""

    psf: Floats

    @classmethod
    def of(cls, psf: Floats, image_shape: Shape) -> "Convolution":
        """On the smallest grid that suits an image."""
        return cls(Grid.around(image_shape, psf.shape), psf)

    @cached_property
    def transfer(self) -> Spectrum:
        return self.domain.transfer_of(self.psf)

    @cached_property
    def _profiles(self) -> list[Floats] | None:
        return profiles_of(self.psf)

    @property
    def is_direct(self) -> bool:
        return self._profiles is not None

    @property
    def peak_power(self) -> np.float32:
        return np.float32(self.psf.sum() ** 2) if self.psf.min() >= 0 else super().peak_power

    def forward(self, field: Floats) -> Floats:
        if self._profiles:
            return correlated(field, [own[::-1] for own in self._profiles])
        return super().forward(field)

    def adjoint(self, data: Floats) -> Floats:
        return correlated(data, self._profiles) if self._profiles else super().adjoint(data)

    def squared_adjoint(self, weight: Floats) -> Floats:
        if self._profiles:
            return correlated(weight, [own**2 for own in self._profiles])
        return super().squared_adjoint(weight)

    def overlap(self, field: Floats) -> Floats:
        if self._profiles:
            return correlated(field, [abs(np.correlate(p, p, "full")) for p in self._profiles])
        return super().overlap(field)

    def mean_weight(self, weight: Floats) -> Floats:
        return self.adjoint(weight)


@dataclass(frozen=True, eq=False)
class Whitening(Circulant):
    """The filter that makes correlated noise white, by its real ``response`` to each frequency."""

    response: Floats

    @cached_property
    def transfer(self) -> Floats:
        return self.response


@dataclass(frozen=True, eq=False)
class Whitened(Circulant):
    """A ``blur`` followed by a ``whitening``."""

    blur: Circulant
    whitening: Whitening

    @cached_property
    def transfer(self) -> Spectrum:
        return self.blur.transfer * self.whitening.transfer

    def mean_weight(self, weight: Floats) -> Floats:
        return self.blur.mean_weight(weight)
