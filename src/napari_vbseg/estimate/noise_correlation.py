"""The correlation of the noise, read from an image of which there is no estimate yet.

Demosaicing, resampling and a slow detector all smooth the noise, and so make it look like texture.
The difference is that noise is equally strong wherever the brightness is the same, and texture is
not. The spectrum is measured in the quietest blocks, and may have any form.
"""

from itertools import product

import numpy as np
from scipy import fft, ndimage

from ..core.arrays import Floats
from ..models.noise import UNIFORM_RATIO, NoiseSpectrum, cosine_frequencies
from ..models.observation import Observation
from .blocks import LARGE, MEDIUM, SMALL, STRUCTURE_BELOW, Blocks, pooled
from .noise import WIDTHS, smoothed_terms, whittle_fit

# In a smaller image, the quietest part of a texture can be as even as noise.
MIN_PIXELS = 90**2
# Bands of frequencies, in radians a pixel. Objects show in the coarse one, and white noise is as
# strong in the finest as in the fine one.
COARSE, FINE, FINEST = (0.3, STRUCTURE_BELOW), (1.2, 2.4), (3.2, np.inf)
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
# Noise never has this many times the median power round a frequency. A pattern has over half of
# its power in such peaks, and that share is enough. They are sought in a square of this side.
PEAK, PERIODIC, SIDE = 40.0, 0.1, 256


def _noise_in(blocks: Blocks, power: Floats, widest: float) -> NoiseSpectrum:
    """The fine part of a ``power`` spectrum, and the noise's share of a fit to the rest."""
    widths = list(product([0.0], SMOOTHINGS, SMOOTHINGS))
    smoothed = smoothed_terms(widths, cosine_frequencies((1, blocks.side, blocks.side)))[0]
    slopes = np.maximum(blocks.radius, np.pi / blocks.side)[..., None] ** np.array(OBJECT_POWERS)
    fitted = blocks.band(0, FINE[0])
    terms = np.dstack([smoothed, slopes])[fitted]
    amounts = whittle_fit(terms, power[fitted], np.ones(len(terms)))[0][: len(widths)]
    noise = smoothed @ (amounts * (np.sum(widths, axis=1) <= widest))
    # Smoothed noise is no weaker at low frequencies, whatever the fit gave to the objects.
    noise = np.maximum(noise, np.median(power[blocks.band(*FINE)]))
    return NoiseSpectrum.of_power(pooled(np.where(blocks.radius > FINE[0], power, noise)))


def _is_periodic(observation: Observation) -> bool:
    """A weave or a lattice is as even as noise, but its power lies in a few sharp peaks."""
    plane = observation.values[len(observation.values) // 2]
    plane = plane[tuple(slice(max(n - SIDE, 0) // 2, (n + SIDE) // 2) for n in plane.shape)]
    power = np.abs(fft.fft2((plane - plane.mean()) * np.outer(*map(np.hanning, plane.shape)))) ** 2
    is_fine = 2 * np.pi * np.hypot(*np.ix_(*map(fft.fftfreq, plane.shape))) > FINE[0]
    is_peak = power > PEAK * ndimage.median_filter(power, 7, mode="wrap")
    return bool(power[is_fine & is_peak].sum() > PERIODIC * power[is_fine].sum())


def noise_correlation(observation: Observation) -> NoiseSpectrum | None:
    """The noise's spectrum within the planes; None unless it is clearly correlated."""
    blocks = Blocks.of(observation, SMALL)
    if blocks is None or np.count_nonzero(observation.noisy) < MIN_PIXELS:
        return None
    power = blocks.quiet_power()
    ratio = power[blocks.band(*FINE)].mean() / power[blocks.band(*FINEST)].mean()
    if ratio < UNIFORM_RATIO:
        return None
    # If texture caused the excess over white noise, it would make that share of the band uneven.
    if blocks.quiet().unevenness(*FINE, CAUTION) > UNEVEN_FINE * (1 - 1 / ratio):
        return None
    if _is_periodic(observation):
        return None
    medium = Blocks.of(observation, MEDIUM)
    octave_lower = medium.unevenness(*np.divide(COARSE, 2)) if medium else np.inf
    if max(blocks.unevenness(*COARSE), octave_lower) > UNEVEN_COARSE:
        return _noise_in(blocks, power, WIDEST_NOISE)
    # No block is quieter than another, and even coarse grain may be noise.
    blocks = Blocks.of(observation, LARGE) or medium or blocks
    return _noise_in(blocks, blocks.power.mean(axis=0), np.inf)
