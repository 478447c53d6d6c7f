"""The noise model of every solver: its spectrum, and how its variance changes with brightness."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import fft

from ..backend import pixelwise
from ..core.arrays import Floats, Shape
from ..operators.psf import gaussian_psf
from ..operators.stencil import angular_frequencies

HIGHEST = (np.pi, np.pi, np.pi)
# No frequency is trusted more than this many times the lowest: the model is not that exact.
MAX_WHITENING = 200.0
# A spectrum that varies by less than this factor is taken as white, and a noise variance that
# varies by less as even. Either costs under 1% more label errors.
UNIFORM_RATIO = 1.5


def cosine_frequencies(shape: Shape) -> list[Floats]:
    """Radians per pixel along each axis of a discrete cosine transform."""
    return [np.pi * np.arange(size) / size for size in shape]


def cosines(count: int, frequencies: Any) -> Floats:
    """(lags, frequencies): what each of ``count`` lags, with its mirror image, adds to a power."""
    waves = 2 * np.cos(np.outer(np.arange(count), frequencies))
    waves[0] = 1
    return waves


@lru_cache
def smoothed_lags(width: float) -> Floats:
    """The autocovariance of unit white noise that is smoothed by a Gaussian."""
    taps = gaussian_psf([width]).astype(float)
    return np.convolve(taps, taps)[len(taps) - 1 :]


@dataclass(frozen=True)
class NoiseSpectrum:
    """Stationary noise, by its ``autocovariance`` at the lags 0, 1, ... along z, y and x.

    It is the same at the mirror image of each lag along any axis.
    """

    autocovariance: Floats

    @classmethod
    def of_smoothed(cls, terms: Mapping[tuple[float, ...], float]) -> "NoiseSpectrum":
        """A sum of white noises, each of a variance and smoothed by Gaussians of three widths."""
        parts = []
        for widths, variance in terms.items():
            parts.append(variance * np.einsum("z,y,x->zyx", *map(smoothed_lags, widths)))
        total = np.zeros(np.max([(1, 1, 1), *(part.shape for part in parts)], axis=0))
        for part in parts:
            total[tuple(map(slice, part.shape))] += part
        return cls(total)

    @classmethod
    def of_power(cls, power: Floats) -> "NoiseSpectrum":
        """From its ``power`` within a plane, at even steps from 0 to π along y and x.

        A first axis may give the cross-power with the planes at each distance.
        """
        lags = fft.idctn(power.reshape(-1, *power.shape[-2:]), type=1, axes=(1, 2))
        # The longest lag is its own mirror image in the transform.
        lags[:, -1] /= 2
        lags[:, :, -1] /= 2
        return cls(lags)

    def in_planes(self, steps: int) -> Floats:
        """What `of_power` takes, at so many ``steps`` from 0 to π."""
        along = np.linspace(0, np.pi, steps)
        planes = (NoiseSpectrum(lags[None]) for lags in self.autocovariance)
        return np.concatenate([plane.power([[0], along, along]) for plane in planes])

    def power(self, frequencies: Sequence[Any]) -> Floats:
        """On the grid that some ``frequencies`` along z, y and x span."""
        power = self.autocovariance
        for along in frequencies:
            power = np.moveaxis(power, 0, -1) @ cosines(len(power), along)
        return power

    def at(self, frequency: Sequence[float]) -> float:
        return float(self.power(frequency).item())

    @cached_property
    def level(self) -> float:
        """The power at zero frequency: the variance of white noise that hides as much."""
        return self.at((0, 0, 0))

    @property
    def shortfall(self) -> float:
        """The white noise to add so that no frequency is trusted too much."""
        return max(self.level / MAX_WHITENING - self.at(HIGHEST), 0.0)

    def plus_white(self, variance: float) -> "NoiseSpectrum":
        autocovariance = self.autocovariance.copy()
        autocovariance[0, 0, 0] += variance
        return NoiseSpectrum(autocovariance)

    def amplitude(self, frequencies: Sequence[Any]) -> Floats:
        """The response of the filter of unit gain that makes this noise of white noise."""
        relative = self.power(frequencies).astype(np.float32) / np.float32(self.level)
        return np.sqrt(np.maximum(relative, 1 / MAX_WHITENING))

    def whitening(self, shape: Shape) -> Floats | None:
        """The inverse of that filter, on a real-FFT grid; None if the noise is white."""
        if self.level <= UNIFORM_RATIO * self.at(HIGHEST):
            return None
        return 1 / self.amplitude(angular_frequencies(shape))


@dataclass(frozen=True)
class NoiseCurve:
    """The noise's ``variances`` at some ``brightnesses``; beyond the last it rises by ``gain``.

    A camera's curve has a single point, its `zero`, where the variance is 0. ``uncertainty`` is the
    relative error of the gain. Solvers that learn the noise's level use only the curve's shape.
    """

    brightnesses: Floats
    variances: Floats
    gain: float = 0.0
    uncertainty: float = 0.0

    @classmethod
    def of_camera(cls, gain: float, zero: float, uncertainty: float) -> "NoiseCurve":
        return cls(np.array([zero], float), np.zeros(1), gain, uncertainty)

    @property
    def zero(self) -> float:
        """The brightness from which a camera counts photons."""
        return float(self.brightnesses[0])

    def precision(self, brightness: Floats) -> Floats:
        return pixelwise(self._precision, brightness)

    def _precision(self, brightness: Floats) -> Floats:
        """A ramp for each piece of the curve takes a fifth of the time of `np.interp`."""
        knots = self.brightnesses.tolist()
        variance = float(self.gain) * np.maximum(brightness - knots[-1], 0) + float(
            self.variances[0]
        )
        for (low, high), rise in zip(
            pairwise(knots), np.diff(self.variances).tolist(), strict=True
        ):
            variance += rise * np.clip((brightness - low) / max(high - low, 1e-20), 0, 1)
        return (1 / variance).astype(np.float32, copy=False)


@dataclass(frozen=True)
class NoiseModel:
    """What is known of an image's noise besides its level, on any grid.

    Attributes
    ----------
    spectrum
        Its correlation, with the model error included. None if it is white.
    curve
        How it changes with brightness. None if it does not.
    model_error_variance
        δ², the variance of white noise that is added to the real noise, so that the solver does
        not fit detail that the model cannot represent.
    grain
        The least model error. It stands for grain that is correlated over several pixels, as on
        film: whitening that would trust fine detail which such images do not have.
    """

    spectrum: NoiseSpectrum | None = None
    curve: NoiseCurve | None = None
    model_error_variance: float = 0.0
    grain: float = 0.0

    def filtered(self, values: Floats, exponent: int) -> Floats:
        """An image with mirrored borders, whitened (``exponent`` −1) or with that undone (1)."""
        if self.spectrum is None:
            return values
        response = self.spectrum.amplitude(cosine_frequencies(values.shape)) ** exponent
        return fft.idctn(fft.dctn(values) * response)
