"""The periodic grid on which an image and its unobserved margin lie.

The unknown image extends past the data by half a PSF, so no border rule has to be assumed and
nothing wraps round.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ..backend import beside, cached_property, irfft, rfft
from ..core.arrays import Floats, Region, Shape, Spectrum
from .psf import radius_of
from .smoothing import local_mean
from .stencil import angular_frequencies

# Pixels on each side, past the PSF's reach, that keep the prior from linking opposite borders.
SEAM = 2
# This share of a PSF, in its tails, may reach into the seam.
TAILS = 0.02
SLOPE_REACH = 4


def extent_of(psf: Floats) -> Shape:
    """The part of an odd-sized PSF that needs a margin besides the seam."""
    radii = (max(radius_of(psf, TAILS, axis), n // 2 - SEAM) for axis, n in enumerate(psf.shape))
    # An axis along which there is any blur needs its seam.
    return tuple(min(2 * max(own, 1) + 1, n) for own, n in zip(radii, psf.shape, strict=True))


def grid_shape(image_shape: Shape, psf_shape: Shape) -> Shape:
    """The smallest fast grid whose margin is equally wide on both sides of the image."""

    def length(size: int, support: int) -> int:
        if size == support == 1:
            return 1
        fast = fft.next_fast_len(size + support - 1 + 2 * SEAM)
        while (fast - size) % 2:
            fast = fft.next_fast_len(fast + 1)
        return int(fast)

    return tuple(map(length, image_shape, psf_shape))


def _round_origin(shape: Shape, grid: Shape) -> tuple[NDArray[Any], ...]:
    """The indices of an odd ``shape`` centred on the origin of a periodic ``grid``."""
    sizes = zip(shape, grid, strict=True)
    return np.ix_(*((np.arange(n) - n // 2) % full for n, full in sizes))


def near_origin(field: Floats, shape: Shape) -> Floats:
    """The values of a periodic ``field`` on an odd ``shape`` round its origin, in float64."""
    return field[_round_origin(shape, field.shape)].astype(float)


@lru_cache(32)
def _waves(shape: Shape, axis: int, taps: int) -> Spectrum:
    phases = np.outer(angular_frequencies(shape)[axis], np.arange(taps) - taps // 2)
    return np.exp(-1j * phases).astype(np.complex64)


def spectrum_of(taps: Floats, shape: Shape) -> Spectrum:
    """The real FFT, on a grid of this ``shape``, of a filter whose middle is at the origin.

    A filter has few taps, so sums of waves along each axis are quicker than that FFT itself.
    """
    spectrum: Any = taps.astype(np.complex64)
    for axis in (2, 1, 0):
        spectrum = np.tensordot(_waves(shape, axis, taps.shape[axis]), spectrum, (1, -1))
    return spectrum


@dataclass(frozen=True)
class Grid:
    """A (Z, Y, X) grid of this ``shape``, with an image of ``image_shape`` in its middle."""

    shape: Shape
    image_shape: Shape

    @classmethod
    def around(cls, image_shape: Shape, psf_shape: Shape) -> "Grid":
        return cls(grid_shape(image_shape, psf_shape), image_shape)

    @cached_property
    def _padding(self) -> list[tuple[int, int]]:
        margins = np.subtract(self.shape, self.image_shape) // 2
        return [(margin, margin) for margin in margins.tolist()]

    @cached_property
    def interior(self) -> Region:
        pairs = zip(self._padding, self.image_shape, strict=True)
        return tuple(slice(margin, margin + size) for (margin, _), size in pairs)

    def pad(self, image: NDArray[Any]) -> Floats:
        """An image on the grid, with zeros in the margin."""
        return np.pad(image.astype(np.float32, copy=False), self._padding)

    def extend(self, image: Floats) -> Floats:
        """An image on the grid, mirrored into the margin."""
        return np.pad(image.astype(np.float32, copy=False), self._padding, "symmetric")

    def continued(self, image: Floats) -> Floats:
        """An image on the grid, with its slopes carried a little way into the margin.

        A mirror would put a kink at the border, which a restoration is slow to undo.
        """
        trend = local_mean(image, 3, "edge")
        near = [(min(margin, SLOPE_REACH),) * 2 for margin, _ in self._padding]
        rest = [
            (margin - done,) * 2 for (margin, _), (done, _) in zip(self._padding, near, strict=True)
        ]
        field = np.pad(np.pad(trend, near, "reflect", reflect_type="odd"), rest, "edge")
        field[self.interior] = image
        return field

    def extrapolated(self, image: Floats) -> Floats:
        """An image on the grid, with its slopes carried through the whole margin."""
        field = np.pad(image, self._padding, "reflect", reflect_type="odd")
        field = local_mean(field, 3, "edge")
        field[self.interior] = image
        return field

    @cached_property
    def spectral_shares(self) -> Floats:
        """The share of all frequencies that each entry on the real FFT's last axis stands for."""
        width = self.shape[-1]
        index = np.arange(width // 2 + 1)
        return np.where((index == 0) | (2 * index == width), 1.0, 2.0) / math.prod(self.shape)

    def spectral_mean(self, values: Floats) -> float:
        return float(values.sum(axis=(0, 1), dtype=float) @ self.spectral_shares)

    @property
    def _axes(self) -> Shape:
        return (0, 1, 2) if self.shape[0] > 1 else (1, 2)

    def to_spectrum(self, field: Floats) -> Spectrum:
        return rfft(field, self._axes)

    def to_field(self, spectrum: Spectrum) -> Floats:
        """Invert ``to_spectrum``, using up ``spectrum``."""
        return irfft(spectrum, self.shape, self._axes)

    def transfer_of(self, taps: Floats) -> Spectrum:
        """The spectrum of an odd-sized filter centred on the origin."""
        return spectrum_of(taps, self.shape)

    def filtered(self, field: Floats, response: NDArray[Any]) -> Floats:
        spectrum = self.to_spectrum(field)
        spectrum *= beside(response, spectrum)
        return self.to_field(spectrum)
