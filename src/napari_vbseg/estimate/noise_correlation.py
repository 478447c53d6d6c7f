"""The correlation of the noise, read from an image of which there is no estimate yet.

Demosaicing, resampling and a slow detector all smooth the noise, and so make it look like texture.
The difference is that noise is equally strong wherever the brightness is the same, and texture is
not. The spectrum is measured in the quietest blocks, and may have any form.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from ..core.arrays import Booleans, Floats
from ..models.noise import UNIFORM_RATIO, NoiseSpectrum, cosine_frequencies
from ..models.observation import Observation
from .noise import WIDTHS, smoothed_terms, whittle_fit

# The sides of blocks. Small ones fit between objects, and large ones resolve low frequencies.
SMALL, MEDIUM, LARGE = 16, 32, 64
# Blocks start every quarter of their side. Fewer leave the result to chance, and more add little.
OVERLAP, MIN_BLOCKS, MAX_PIXELS = 4, 150, 2**21
# In a smaller image, the quietest part of a texture can be as even as noise.
MIN_PIXELS = 90**2
QUIET_SHARE = 0.25
# Bands of frequencies, in radians a pixel. Objects show in the coarse one, and white noise is as
# strong in the finest as in the fine one.
COARSE, FINE, FINEST = (0.3, 0.8), (1.2, 2.4), (3.2, np.inf)
# In the fine band, the power of a texture varies between blocks by a share of 0.3 (gravel) to 2,
# and that of resampled noise by up to 0.2. In the coarse band, gravel's varies by 0.2.
UNEVEN_FINE, UNEVEN_COARSE = 0.26, 0.15
# Taking texture for noise would erase it, so the fine band must be even by so many standard errors.
CAUTION = 2.0
# The spectra of objects fall with these powers of the frequency. Both objects and noise may also
# be white noise that is smoothed by these widths, in pixels.
OBJECT_POWERS, SMOOTHINGS = (-2, -3, -4), (*WIDTHS, 1.5, 2.2, 3.3)
# Where there are objects, a term is theirs if its widths along y and x add up to more than this.
WIDEST_NOISE = 1.8
# The measured spectrum is averaged over this many of its frequencies, which halves its scatter.
POOLING = 0.6


@dataclass(frozen=True)
class _Blocks:
    """The mean and the cosine ``power`` spectrum of some square blocks of one ``side``."""

    side: int
    means: Floats
    power: Floats

    @classmethod
    def of(cls, observation: Observation, side: int) -> "_Blocks | None":
        """None if too few blocks fit among the pixels that carry noise."""
        step, middle = side // OVERLAP, side // 2
        usable = ndimage.minimum_filter(observation.noisy, (1, side, side), mode="constant")
        corners = np.argwhere(usable[:, middle::step, middle::step]) * (1, step, step)
        if len(corners) < MIN_BLOCKS:
            return None
        corners = corners[:: 1 + len(corners) * side**2 // MAX_PIXELS]
        windows = sliding_window_view(observation.values, (side, side), axis=(1, 2))
        blocks = windows[tuple(corners.T)].astype(float)
        power = fft.dctn(blocks, axes=(1, 2), norm="ortho") ** 2
        return cls(side, blocks.mean(axis=(1, 2)), power + 1e-30)

    @property
    def radius(self) -> Floats:
        return np.hypot.outer(*cosine_frequencies((self.side, self.side)))

    @property
    def halves(self) -> tuple[Booleans, Booleans]:
        """The coefficients that change sign when a block is turned by 180°, and the others.

        In stationary noise the two sets are independent.
        """
        odd = np.indices((self.side, self.side)).sum(axis=0) % 2 == 1
        return odd, ~odd

    def band(self, low: float, high: float) -> Booleans:
        return (self.radius > low) & (self.radius <= high)

    def quiet(self, among: Booleans | bool = True) -> "_Blocks":
        """Those with the least coarse structure ``among`` some coefficients."""
        structure = self.power[:, among & self.band(0, COARSE[1])].sum(axis=1)
        chosen = structure <= np.quantile(structure, QUIET_SHARE)
        return _Blocks(self.side, self.means[chosen], self.power[chosen])

    def quiet_power(self) -> Floats:
        """Each half is measured in blocks chosen by the other, or it would come out too low."""
        odd, even = self.halves
        return np.where(odd, *(self.quiet(half).power.mean(axis=0) for half in (even, odd)))

    def unevenness(self, low: float, high: float, errors: float = 0.0) -> float:
        """How much the power in a band varies, beyond chance and the effect of the brightness.

        So many standard ``errors`` are added to the estimate.
        """
        relative, band = self.power / self.power.mean(axis=0), self.band(low, high)
        logs = np.log([relative[:, band & half].mean(axis=1) for half in self.halves]).T
        trend = np.vander((self.means - self.means.mean()) / (self.means.std() or 1), 3)
        odd, even = (logs - trend @ np.linalg.lstsq(trend, logs, rcond=None)[0]).T
        # Blocks are nearly independent if they are half their side apart.
        error = np.std(odd * even) * (OVERLAP / 2) / np.sqrt(len(odd))
        return float(np.sqrt(max(np.mean(odd * even) + errors * error, 0)))

    def noise_in(self, power: Floats, widest: float) -> NoiseSpectrum:
        """The fine part of a ``power`` spectrum, and the noise's share of a fit to the rest."""
        widths = list(product([0.0], SMOOTHINGS, SMOOTHINGS))
        smoothed = smoothed_terms(widths, cosine_frequencies((1, self.side, self.side)))[0]
        slopes = np.maximum(self.radius, np.pi / self.side)[..., None] ** np.array(OBJECT_POWERS)
        fitted = self.band(0, FINE[0])
        terms = np.dstack([smoothed, slopes])[fitted]
        amounts = whittle_fit(terms, power[fitted], np.ones(len(terms)))[0][: len(widths)]
        noise = smoothed @ (amounts * (np.sum(widths, axis=1) <= widest))
        # Smoothed noise is no weaker at low frequencies, whatever the fit gave to the objects.
        noise = np.maximum(noise, np.median(power[self.band(*FINE)]))
        logs = np.log(np.where(self.radius > FINE[0], power, noise))
        pooled = np.exp(ndimage.gaussian_filter(logs, POOLING, mode="mirror"))
        return NoiseSpectrum.of_power(np.pad(pooled, (0, 1), "edge"))


def noise_correlation(observation: Observation) -> NoiseSpectrum | None:
    """The noise's spectrum within the planes; None unless it is clearly correlated."""
    blocks = _Blocks.of(observation, SMALL)
    if blocks is None or np.count_nonzero(observation.noisy) < MIN_PIXELS:
        return None
    power = blocks.quiet_power()
    ratio = power[blocks.band(*FINE)].mean() / power[blocks.band(*FINEST)].mean()
    if ratio < UNIFORM_RATIO:
        return None
    # If texture caused the excess over white noise, it would make that share of the band uneven.
    if blocks.quiet().unevenness(*FINE, CAUTION) > UNEVEN_FINE * (1 - 1 / ratio):
        return None
    medium = _Blocks.of(observation, MEDIUM)
    octave_lower = medium.unevenness(*np.divide(COARSE, 2)) if medium else np.inf
    if max(blocks.unevenness(*COARSE), octave_lower) > UNEVEN_COARSE:
        return blocks.noise_in(power, WIDEST_NOISE)
    # No block is quieter than another, and even coarse grain may be noise.
    blocks = _Blocks.of(observation, LARGE) or medium or blocks
    return blocks.noise_in(blocks.power.mean(axis=0), np.inf)
