"""What an image estimate says about the PSF: a quadratic form in the PSF's values."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft

from ..backend import cached_property, thread_count
from ..core.arrays import Floats, Shape, Spectrum
from ..operators.convolution import Convolution
from ..operators.grid import near_origin


@dataclass(frozen=True)
class PsfLikelihood:
    """The cost hᵀA h − 2 bᵀh of a PSF h, where A is Toeplitz.

    Attributes
    ----------
    correlation
        A's values at each lag, on twice the PSF's support.
    target
        b.
    """

    correlation: Floats
    target: Floats

    @classmethod
    def of(
        cls,
        blur: Convolution,
        power: Floats,
        spread: Floats | float,
        gradient: Spectrum,
        step_size: float,
    ) -> "PsfLikelihood":
        """The form about the present PSF of ``blur``.

        ``power`` is the power spectrum of the image's mean, ``spread`` that of its uncertainty,
        and ``gradient`` the cross spectrum of the mean with the weighted residual. Taking the slope
        from the residual makes borders and weights exact although A ignores them. The minimum
        is put ``step_size`` times as far away, because the image will follow the PSF.
        """
        psf = blur.psf
        wide = tuple(2 * size - 1 for size in psf.shape)
        correlation = near_origin(blur.domain.to_field((power + spread).astype(np.complex64)), wide)
        slope = near_origin(
            blur.domain.to_field((gradient - spread * blur.transfer).astype(np.complex64)),
            psf.shape,
        )
        return cls(correlation, cls(correlation, slope).times(psf) + step_size * slope)

    @cached_property
    def _period(self) -> Shape:
        """The shape of a circulant that holds A. A's own is often prime, and slow to transform."""
        return tuple(fft.next_fast_len(size, real=True) for size in self.correlation.shape)

    @cached_property
    def _spectrum(self) -> Spectrum:
        lags = np.array(self.correlation.shape)
        padded = np.pad(self.correlation, [(0, extra) for extra in self._period - lags])
        return fft.rfftn(np.roll(padded, -(lags // 2), (0, 1, 2)))

    @property
    def largest_curvature(self) -> float:
        """A bound on A's eigenvalues."""
        return float(self._spectrum.real.max())

    def times(self, psfs: Floats) -> Floats:
        """A h, for one PSF or a stack of them."""
        axes = range(-3 if self._period[0] > 1 else -2, 0)
        shape = self._period[axes[0] :]
        workers = thread_count(psfs.size // self.target.size * math.prod(shape))
        spectra = fft.rfftn(psfs, shape, axes, workers=workers)
        spectra *= self._spectrum
        product = fft.irfftn(spectra, shape, axes, workers=workers)
        return product[(..., *map(slice, self.target.shape))]

    def cost(self, psf: Floats) -> float:
        return float(np.sum(psf * (self.times(psf) - 2 * self.target)))
