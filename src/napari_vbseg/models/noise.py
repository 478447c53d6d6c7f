"""The noise model: its spectrum, and how its variance changes with brightness."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..core.arrays import Floats, Shape
from ..operators.psf import gaussian_psf
from ..operators.stencil import angular_frequencies

WHITE, HIGHEST = (0.0, 0.0, 0.0), (np.pi, np.pi, np.pi)
# No frequency is trusted more than this many times the lowest: the model is not that exact.
MAX_WHITENING = 200.0
# A spectrum that varies by less than this factor is taken as white, and a noise variance that
# varies by less as even. Either costs under 1% more label errors.
UNIFORM_RATIO = 1.5


@cache
def _taps(width: float) -> Floats:
    return gaussian_psf([width])


def _smoothing_power(width: float, frequencies: Floats) -> Floats:
    taps = _taps(width)
    lags = np.arange(len(taps)) - len(taps) // 2
    return (np.cos(frequencies[..., None] * lags) @ taps) ** 2


def _term(widths: Sequence[float], frequencies: Sequence[Floats]) -> Floats:
    pairs = zip(widths, frequencies, strict=True)
    z, y, x = (_smoothing_power(width, along).astype(np.float32) for width, along in pairs)
    return z * y * x


@dataclass(frozen=True)
class NoiseSpectrum:
    """The power of each term, by its widths along z, y and x."""

    terms: dict[tuple[float, ...], float]

    @property
    def level(self) -> float:
        """The power at zero frequency: the variance of white noise that hides as much."""
        return sum(self.terms.values())

    @property
    def shortfall(self) -> float:
        """The white noise to add so that no frequency is trusted too much."""
        return max(self.level / MAX_WHITENING - self.at(HIGHEST), 0.0)

    def at(self, frequency: Sequence[float]) -> float:
        along = [np.array(component) for component in frequency]
        return float(sum(power * _term(widths, along) for widths, power in self.terms.items()))

    def plus_white(self, variance: float) -> "NoiseSpectrum":
        return NoiseSpectrum({**self.terms, WHITE: self.terms.get(WHITE, 0) + variance})

    def whitening(self, shape: Shape) -> Floats | None:
        """The filter of unit gain that whitens this noise, on a real-FFT grid; None if white."""
        if self.level <= UNIFORM_RATIO * self.at(HIGHEST):
            return None
        frequencies = angular_frequencies(shape)
        relative = sum(p / self.level * _term(w, frequencies) for w, p in self.terms.items())
        return np.asarray(relative**-0.5, np.float32)


@dataclass(frozen=True)
class NoiseCurve:
    """The noise's ``variances``, relative to its mean square, at some ``brightnesses``."""

    brightnesses: Floats
    variances: Floats

    def precision(self, brightness: Floats) -> Floats:
        return (1 / np.interp(brightness, self.brightnesses, self.variances)).astype(np.float32)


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
