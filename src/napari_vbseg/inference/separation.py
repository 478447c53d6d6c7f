"""Sources with known spectra: a restoration of each, held together by the data that they share.

ADMM splits the data's term off, which links only the sources of one pixel. What is left is the
denoising of each source, with the prior and the updates of deconvolution (equation 49).
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.arrays import Floats
from ..core.statistics import pixels_averaged
from ..models.bands import BandNoise, Bands
from ..models.gradient_prior import SOURCES
from ..models.problem import Problem
from ..operators.mixing import Mixing, combined, inverses, times
from .restoration import Restoration

# A source borrows from its neighbours in the others as far as their priors allow at this
# eigenvalue of the differences.
TYPICAL_POWER = 1.0
# This share of its diagonal keeps the data's term invertible if spectra are alike.
RIDGE = 1e-6
# The data hold a source with at least this share of the weight that it would have alone.
LEAST_SHARE = 0.2
# The start leaves out differences between spectra that are under this share of what they share.
WEAKEST_DIRECTION = 0.03
# Flux is given back within this many pixels, by a gain that is 1 give or take this much.
FLUX_SIGMA, GAIN_SD = 3.0, 0.3
# Noise that is cut off at 0 has a mean of this many deviations, so no haze is thicker. So many of
# Newton's steps find it.
MAX_HAZE, HAZE_STEPS = 0.4, 4
# The variance is summed over this many bands of frequencies.
FREQUENCY_BANDS = 10
# Steps of each restoration between two exchanges.
STEPS = 2


class _Source(Restoration):
    """A restoration in units of its noise, which is known."""

    def _hyperparameters(self, misfit: float, sums: Floats) -> tuple[float, float]:
        variance, scale = super()._hyperparameters(misfit, sums)
        return 1.0, scale / variance


@dataclass(frozen=True)
class Mix:
    """g = spectraᵀ f + offsets + noise (equation 47)."""

    spectra: Floats
    offsets: Floats
    noise: BandNoise


class Separation:
    """The running estimate. ``units`` and ``roughness`` may be those of a sample of the image.

    Attributes
    ----------
    units
        Each source's typical error without a prior. The restorations count in these.
    sources
        Their restorations.
    """

    def __init__(
        self,
        bands: Bands,
        mix: Mix,
        units: Floats | None = None,
        roughness: Sequence[float] | None = None,
    ) -> None:
        self.bands, self.mix, seen = bands, mix, bands.like.observed.ravel()
        brightness = bands.local
        self._data = bands.values - mix.offsets[:, None].astype(np.float32)
        if units is None:
            weights = np.median(mix.noise.precision(brightness[:, seen]), axis=1)
            units = 1 / np.sqrt(mix.spectra**2 @ weights)
        self.units, self.mixing = units, Mixing(mix.spectra * units[:, None], bands.shape)
        self._weigh(brightness)
        # The start keeps the noise of what the data tell well, and smooths the rest.
        unmixing = np.linalg.pinv(self.mixing.spectra.T, WEAKEST_DIRECTION)
        pilot = np.maximum(combined(unmixing, brightness - mix.offsets[:, None]), 0)
        firmness = self._blocks.diagonal().T / 10 + RIDGE
        start = times(inverses(self._blocks, firmness), self._evidence + firmness * pilot)
        self.sources = []
        for k, own in enumerate(start.astype(np.float32)):
            like = replace(bands.like, values=own.reshape(bands.shape), noise_sd=1.0)
            problem = Problem.of(like, np.ones((1, 1, 1)))
            self.sources.append(
                _Source(problem, SOURCES, "vb", 0.0, roughness[k] if roughness else None)
            )
        self._grid = problem.grid
        self._pull = np.zeros_like(start)
        self._share()

    def _rows(self, fields: Sequence[Floats]) -> Floats:
        return np.array([own[self._grid.interior].ravel() for own in fields])

    @property
    def amounts(self) -> Floats:
        """(sources, pixels), in the `units`."""
        return self._rows([own.solver.feasible for own in self.sources])

    def _weigh(self, brightness: Floats) -> None:
        weight = self.mix.noise.precision(brightness) * self.bands.observed
        self._blocks = self.mixing.gram(weight).blocks
        self._evidence = combined(self.mixing.spectra, weight * self._data.astype(float))

    def _prior_weights(self) -> Floats:
        return self._rows([own.smoothing for own in self.sources]).astype(float)

    def _share(self) -> None:
        """How much the data say of each source, once the others have had what they need."""
        ridge = RIDGE * (self._blocks.diagonal().T + 1e-3)
        firmness = TYPICAL_POWER * self._prior_weights()
        left = 1 / inverses(self._blocks, firmness + ridge).diagonal().T - firmness
        # With less, two like sources would each leave the data to the other.
        self._tie = np.maximum(left, LEAST_SHARE * self._blocks.diagonal().T + ridge)
        self._joint = inverses(self._blocks, self._tie)
        for source, own in zip(self.sources, self._tie, strict=True):
            source.weight = source.coverage = self._grid.pad(own.reshape(self.bands.shape))

    def reweigh(self) -> None:
        """Let the noise follow the brightness that the sources now give."""
        predicted = self.mixing.forward(self.amounts).reshape(self._data.shape)
        self._weigh(predicted + self.mix.offsets[:, None].astype(np.float32))
        self._share()

    def advance(self, scales: Sequence[float] | None = None) -> None:
        """One step. Given ``scales`` of the sources' priors are held."""
        before = self._rows([own.solver.image for own in self.sources])
        fitted = times(self._joint, self._evidence + self._tie * before - self._pull)
        targets = (fitted + self._pull / self._tie).astype(np.float32)
        for k, source in enumerate(self.sources):
            like = replace(source.problem.observation, values=targets[k].reshape(self.bands.shape))
            source.problem = replace(source.problem, observation=like)
            source.advance(STEPS, *((1.0, scales[k]) if scales else ()))
        self._pull = self._tie * (targets - self._rows([own.solver.image for own in self.sources]))

    def snapshot(self) -> "Separation":
        """The estimate as it stands, whatever steps follow."""
        frozen = copy(self)
        frozen.sources = [own.snapshot() for own in self.sources]
        return frozen

    @cached_property
    def haze(self) -> Floats:
        """What the bound at 0 has added to each source, in deviations of its noise (equation 50).

        Least squares without the bound is noisy in each pixel, but its totals have no bias.
        """
        whole, spectra = self.bands.observed.all(axis=0), self.mixing.spectra
        roots = np.sqrt(self.mix.noise.precision(self.bands.values.mean(axis=1)))
        light = self._data.sum(axis=1, where=whole, dtype=float)
        totals, _, rank, _ = np.linalg.lstsq((spectra * roots).T, light * roots, WEAKEST_DIRECTION)
        haze = np.zeros(len(spectra))
        for _ in range(HAZE_STEPS if rank == len(spectra) else 0):
            amounts = self.with_local_flux(haze) * whole
            slopes = np.sum((amounts > 0) / np.sqrt(self._tie), axis=1) + 1e-30
            haze = np.clip(haze + (amounts.sum(axis=1) - totals) / slopes, 0, MAX_HAZE)
        return haze

    def with_local_flux(self, haze: Floats) -> Floats:
        """The `amounts` less a `haze`, rescaled to the light round them, which a prior dims."""
        amounts = np.maximum(self.amounts - haze[:, None] / np.sqrt(self._tie), 0)
        coupling = self.bands.like.coupling
        normal = self.bands.smoothed(amounts[:, None] * self._blocks * amounts, FLUX_SIGMA)
        missing = amounts * (self._evidence - times(self._blocks, amounts))
        firmness = np.array(1 / (GAIN_SD**2 * pixels_averaged(FLUX_SIGMA * coupling)))
        gains = times(inverses(normal, firmness), self.bands.smoothed(missing, FLUX_SIGMA))
        return amounts * np.maximum(1 + gains, 0)

    def covariance(self) -> Floats:
        """(sources, sources, pixels), if each pixel's surroundings were like it (equation 51)."""
        power = self.sources[0].solver.prior_power
        shares = np.broadcast_to(self._grid.spectral_shares, power.shape).ravel()
        levels = np.log(np.maximum(power, power[power > 0].min(initial=1) / 4)).ravel()
        edges = np.linspace(levels.min(), levels.max(), FREQUENCY_BANDS + 1)
        weights, sums = (
            np.histogram(levels, edges, weights=w)[0] for w in (shares, shares * levels)
        )
        ridge, priors = RIDGE * (self._blocks.diagonal().T + 1e-3), self._prior_weights()
        total = np.zeros_like(self._blocks)
        for weight, own in zip(weights[weights > 0], sums[weights > 0], strict=True):
            total += weight * inverses(self._blocks, np.exp(own / weight) * priors + ridge)
        return total
