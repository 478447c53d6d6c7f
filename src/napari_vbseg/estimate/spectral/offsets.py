"""What each channel shows where there is no source: a detector's offset, or stray light."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from ...core.arrays import Floats
from ...models.bands import PILOT_SIGMA, BandNoise, Bands

# The darkest place is this share of the pixels, and those that only noise sets apart from them.
DARKEST_SHARE = 0.02
# Spectra are known to this share, and an error counts from this many deviations.
SPECTRUM_ERROR, SIGNIFICANT_SDS = 0.03, 3.0
# A background's dimmest channel has this share of its brightest, and an offset's this share.
# A photon counter has no offset, so only even stray light is taken for its background.
BROAD, FLAT = 0.2, 0.85
# No part of a channel is darker than this share of its background, noise aside.
UNDERCUT = 0.85


def from_neighbours(bands: Bands, rows: Floats, sigma: float) -> tuple[Floats, float]:
    """A local mean without a pixel's own noise, and the share of variance that it keeps."""
    point = np.zeros(rows.shape[1], np.float32)
    point[np.ravel_multi_index(tuple(np.array(bands.shape) // 2), bands.shape)] = 1
    taps = bands.smoothed(point, sigma)
    own = min(float(taps.max()), 0.99)
    kept = (float(taps @ taps) - own**2) / (1 - own) ** 2
    return (bands.smoothed(rows, sigma) - own * rows) / (1 - own), kept


@dataclass(frozen=True)
class Darkest:
    """The ``spectrum`` of an image's darkest place, with its ``errors``.

    ``is_background`` if all else is added to it. A dark material, such as water, has a colour,
    and in some channel another material is darker.
    """

    spectrum: Floats
    errors: Floats
    is_background: bool
    are_counts: bool

    @classmethod
    def of(cls, bands: Bands, noise: BandNoise) -> "Darkest":
        seen = bands.like.observed.ravel()
        around, kept = from_neighbours(bands, bands.values, 2 * PILOT_SIGMA)
        around, values = around[:, seen], bands.values[:, seen]
        total = around.sum(axis=0)
        low = np.quantile(total, DARKEST_SHARE)
        variance = 1 / noise.precision(values[:, total <= low].mean(axis=1, dtype=float))
        chosen = total <= low + np.sqrt(kept * variance.sum())
        spectrum = values[:, chosen].mean(axis=1, dtype=float)
        lowest = np.quantile(around, DARKEST_SHARE, axis=1)
        is_least = np.all(lowest + SIGNIFICANT_SDS * np.sqrt(kept * variance) > UNDERCUT * spectrum)
        live, evenness = spectrum[bands.varied], FLAT if noise.are_counts else BROAD
        is_background = live.size and (
            live.max() < 0 or (is_least and live.min() > evenness * live.max())
        )
        errors = np.sqrt(variance / chosen.sum())
        return cls(spectrum, errors, bool(is_background), noise.are_counts)

    @property
    def background(self) -> Floats:
        return np.where(self.is_background, self.spectrum, 0.0)

    def _amounts(self, spectra: Floats) -> Floats | None:
        """Those that give this spectrum; None if none do."""
        allowed = SIGNIFICANT_SDS * self.errors + SPECTRUM_ERROR * abs(self.spectrum.mean())
        amounts, misfit = nnls((spectra / allowed).T, self.spectrum / allowed)
        return amounts if misfit**2 <= max(len(allowed) - len(spectra), 1) / 2 else None

    def offsets(self, spectra: Floats) -> Floats:
        """The part of it that is not light from sources with these ``spectra``."""
        if not self.is_background or self.spectrum.max() <= 0:
            return self.background
        if self._amounts(spectra) is not None:
            is_flat = self.spectrum.min() > FLAT * self.spectrum.max()
            return self.spectrum * (is_flat and not self.are_counts)
        ones = np.ones_like(self.spectrum)
        amounts = self._amounts(np.vstack([spectra, ones]))
        return self.spectrum if amounts is None else amounts[-1] * ones
