"""Operators that are the same at every pixel of a periodic grid: the blur, and whitening."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import cached_property, pixelwise
from ..core.arrays import Booleans, Floats, Shape, Spectrum
from .grid import Grid, extent_of
from .pointwise import scaled
from .psf import radius_of
from .separable import correlated, marginal_profiles, profiles_of
from .stencil import angular_frequencies

# |HᵀH| only damps steps, so it is made separable, and this share in its tails is moved to the
# middle. That damps the least certain pixels a little more, in a third of the time.
OVERLAP_TAILS = 0.1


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
        return np.maximum(self.domain.filtered(weight, self._squares().conj()), 0)

    def _squares(self) -> Spectrum:
        return self.domain.to_spectrum(self.taps**2)

    @property
    def _overlap_profiles(self) -> list[Floats]:
        """Those of |HᵀH|, with the origin in the middle."""
        overlap = np.abs(self.domain.to_field(self.power.astype(np.complex64)))
        return [np.fft.fftshift(own) for own in marginal_profiles(overlap)]

    @cached_property
    def _overlap(self) -> list[Floats]:
        profiles = []
        for own in self._overlap_profiles:
            middle, reach = len(own) // 2, radius_of(own, OVERLAP_TAILS)
            kept = own.take(range(middle - reach, middle + reach + 1), mode="wrap")
            profiles.append(kept * own.sum() / kept.sum())
        return profiles

    def overlap(self, field: Floats) -> Floats:
        """About |HᵀH| field: how much of ``field`` shares its data with each pixel."""
        return correlated(field, self._overlap)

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
        peak = self.operator.peak_power
        return self.coverage if abs(peak - 1) < 1e-5 else self.coverage * peak

    @cached_property
    def coverage(self) -> Floats:
        return pixelwise(lambda own: np.maximum(own, 0), self.operator.mean_weight(self.weight))

    @property
    def support(self) -> Booleans:
        return self.weight > 0

    def bound(self, field: Floats) -> Floats:
        return scaled(self.operator.overlap(field), self.coverage)


@dataclass(frozen=True, eq=False)
class Convolution(Circulant):
    """The blur by an odd-sized (Z, Y, X) ``psf``. A separable one is applied without FFTs."""

    psf: Floats

    @classmethod
    def of(cls, psf: Floats, image_shape: Shape) -> "Convolution":
        """On the smallest grid that suits an image."""
        return cls(Grid.around(image_shape, extent_of(psf)), psf)

    @cached_property
    def transfer(self) -> Spectrum:
        return self.domain.transfer_of(self.psf)

    @cached_property
    def _profiles(self) -> list[Floats] | None:
        return profiles_of(self.psf)

    @property
    def is_direct(self) -> bool:
        return self._profiles is not None

    @cached_property
    def power(self) -> Floats:
        if self._profiles is None:
            return np.abs(self.transfer) ** 2
        pairs = zip(angular_frequencies(self.domain.shape), self._profiles, strict=True)
        z, y, x = (np.abs(np.polyval(own, np.exp(1j * w))).astype("f4") ** 2 for w, own in pairs)
        return z * y * x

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

    def _squares(self) -> Spectrum:
        return self.domain.transfer_of(self.psf**2)

    @property
    def _overlap_profiles(self) -> list[Floats]:
        return [np.correlate(own, own, "full") for own in marginal_profiles(np.abs(self.psf))]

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
