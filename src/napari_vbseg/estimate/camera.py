"""From a camera's values to counts: value = gain × photons + offset + read noise.

Then variance = gain × (mean − zero), where zero = offset − read noise² / gain. Counting from
there gives numbers whose variance equals their mean, and one image tells only gain and zero.
If the values were filtered, this holds once their noise has been whitened.
"""

import numpy as np
from scipy import fft

from ..core.arrays import Booleans, Floats
from ..core.statistics import sample
from ..models.noise import NoiseCurve, NoiseModel, cosine_frequencies
from ..models.observation import NOISE_FLOOR, Observation
from ..models.options import PoissonOptions
from .noise_correlation import noise_correlation

BLOCK = 8
BRIGHTNESS_BINS = 16
# A block is taken for flat while its low frequencies are within this factor of the noise.
FLAT_ENOUGH = 1.3
# Noise never makes them this many times the high ones, nor those this many times their peers'.
STRUCTURED, OUTLYING = 3.0, 8.0
# Whole numbers whose variance over their mean lies here are photon counts. Fine texture raises
# the ratio by up to 15%, and a counter's dead time lowers it as much.
COUNT_RATIO, PART_RATIO = (0.8, 1.17), (0.7, 1.35)
FEW_BLOCKS = 16
# The relative variance of a block's estimate of the noise, which has some 36 coefficients.
BLOCK_SCATTER = 0.05
# The zero is taken to be near 0, unless the slope denies it by this many standard errors.
DENIAL_SDS = 2.0
# Noise that hardly grows with the signal reads as this many counts, not as infinitely many.
MAX_COUNTS = 1e4
# Gains are estimated, and known, to about this share.
GAIN_UNCERTAINTY = 0.04
# Whitening is accurate at the frequencies where a filter left this share of the noise's amplitude.
PASSBAND = 0.25


def whitened_source(observation: Observation, noise: NoiseModel) -> Floats:
    """The image in its own units, with white noise where it was observed."""
    if noise.spectrum is None:
        return observation.source
    white = noise.filtered(observation.values, -1).astype(float)
    return np.where(
        observation.observed, white * observation.scale + observation.offset, observation.source
    )


def _upper_half(order: Floats) -> Booleans:
    return order >= max(order.max() / 2, 1e-9)


def ceiling(observation: Observation) -> float:
    """The value at which an image was clipped; infinity if it was not."""
    source, usable = observation.source, observation.observed
    top = source[usable].max()
    below = source[usable].max(where=source[usable] < top, initial=-np.inf)
    # The top value of a dim count is common too, but rarer than the one below it.
    is_clipped = np.count_nonzero(source == top) > max(np.count_nonzero(source == below) / 2, 2)
    return (
        float(top)
        if is_clipped and observation.noisy.any() and top > observation.offset
        else np.inf
    )


def _blocks(observation: Observation, noise: NoiseModel) -> tuple[Floats, Floats, Floats]:
    """The mean, and the low and high frequencies' power, of each block that is all usable."""
    source, usable = observation.source, observation.observed
    # Clipping takes the noise off the brightest pixels.
    usable = usable & (source < ceiling(observation))
    source = whitened_source(observation, noise)
    depth, height, width = source.shape
    rows, columns = min(BLOCK, height), min(BLOCK, width)
    cut = np.where(usable, source, np.nan)[:, : height // rows * rows, : width // columns * columns]
    blocks = cut.reshape(depth, -1, rows, width // columns, columns).swapaxes(2, 3)
    blocks = blocks.reshape(-1, rows, columns)
    blocks = blocks[np.isfinite(blocks).all(axis=(1, 2))]
    order = np.add.outer(np.arange(rows) / rows, np.arange(columns) / columns)
    high = _upper_half(order)
    low = (order > 0) & ~high
    if not (len(blocks) and low.any()):
        return np.zeros(0), np.zeros(0), np.zeros(0)
    power = fft.dctn(blocks, axes=(1, 2), norm="ortho") ** 2
    fine = power[:, high].mean(axis=1)
    if noise.spectrum is not None:
        # The highest frequencies are the freest of objects, but they do not tell the noise's level.
        amplitude = noise.spectrum.amplitude(cosine_frequencies((1, rows, columns)))[0]
        passed = power[:, _upper_half(order * (amplitude > PASSBAND))].mean(axis=1)
        fine *= np.median(passed / (fine + 1e-30))
    return blocks.mean(axis=(1, 2)), power[:, low].mean(axis=1), fine


def _flat_blocks(observation: Observation, noise: NoiseModel) -> tuple[Floats, Floats]:
    """Means and noise variances, from the blocks that hold the least besides noise."""
    means, low, high = _blocks(observation, noise)
    if not high.any():
        mean = observation.source[observation.observed].mean()
        return np.array([mean]), np.array([(observation.noise_sd * observation.scale) ** 2])
    flat = np.zeros(len(means), bool)
    for members in np.array_split(
        np.argsort(means), max(min(BRIGHTNESS_BINS, len(means) // FEW_BLOCKS), 1)
    ):
        # At very low counts a quiet block is one that caught few photons, so only structure that
        # is well above the noise may count against a block.
        typical = np.median(high[members])
        members = members[high[members] <= (OUTLYING * typical or np.inf)]
        limit = max(np.median(low[members]), 2 * FLAT_ENOUGH * np.mean(high[members]))
        flat[members] = low[members] <= limit
    if np.any(noise_like := flat & (low <= STRUCTURED * high)):
        flat = noise_like
    return means[flat], np.maximum(high[flat], 1e-9 * (NOISE_FLOOR * observation.scale) ** 2)


def _slope(
    x: Floats, y: Floats, weights: Floats, centre: float, level: float, darkest: float
) -> float:
    """Of the line through (``centre``, ``level``), round which blocks lie at ``x`` and ``y``."""
    # With little contrast the slope cannot be seen, and the line is drawn through 0.
    through_zero, least = level / centre if centre > 0 else 0.0, (level / MAX_COUNTS) ** 0.5
    leverage = float(np.sum(weights * x**2)) + 1e-30
    excess, uncertainty = (
        float(np.sum(weights * x * y)) / leverage - through_zero,
        BLOCK_SCATTER / leverage,
    )
    room = max(through_zero**2, least**2, excess**2 - DENIAL_SDS**2 * uncertainty)
    slope = through_zero + excess * room / (room + uncertainty)
    return max(min(slope, level / (centre - darkest) if centre > darkest else np.inf), least)


def _line(means: Floats, variances: Floats, gain: float | None, darkest: float) -> NoiseCurve:
    """The weighted fit of variance = gain × (mean − zero), with the zero below ``darkest``."""
    expected = np.full_like(variances, variances.mean())
    for _ in range(6):
        weights = 1 / np.maximum(expected, 0.05 * variances.mean()) ** 2
        centre, level = (float(np.average(part, weights=weights)) for part in (means, variances))
        slope = gain or _slope(means - centre, variances - level, weights, centre, level, darkest)
        zero = min(centre - level / slope, darkest)
        expected = slope * (means - zero)
    return NoiseCurve.of_camera(slope, zero, GAIN_UNCERTAINTY)


def _are_counts(means: Floats, variances: Floats) -> bool:
    """An offset can bring the ratio to 1 by chance, but not in dark and bright parts alike."""
    ratio = variances.sum() / max(means.sum(), 1e-30)
    for part in (means <= means.mean(), means > means.mean()):
        own = variances[part].sum() / max(means[part].sum(), 1e-30)
        if np.count_nonzero(part) >= FEW_BLOCKS and not PART_RATIO[0] < own < PART_RATIO[1]:
            return False
    return bool(COUNT_RATIO[0] < ratio < COUNT_RATIO[1])


def calibrate(observation: Observation, options: PoissonOptions) -> NoiseModel:
    """What ``options`` give, and the rest from the image. The curve is in the image's own units."""
    gain, offset = options.gain, options.offset
    values = sample(observation.source[observation.observed])
    is_whole = bool(np.all(values == np.round(values)))
    means, variances = _flat_blocks(observation, NoiseModel())
    may_be_counts = gain in (None, 1) and offset in (None, 0) and not options.read_noise
    may_be_counts &= is_whole and bool(values.min() >= 0)
    if may_be_counts and _are_counts(means, variances):
        return NoiseModel(curve=NoiseCurve.of_camera(1.0, 0.0, uncertainty=0.0))
    if spectrum := noise_correlation(observation):
        means, variances = _flat_blocks(observation, NoiseModel(spectrum))

    # Values below the offset can only be read noise; if none is given, it has to be estimated.
    if offset is not None and (options.read_noise is not None or values.min() >= offset):
        rounding = is_whole * (gain != 1 and options.read_noise != 0) / 12
        extra = (options.read_noise or 0) ** 2 + rounding
        if gain is None:
            signal = max(np.sum(means - offset), 1e-30)
            gain = max(
                float(np.sum(variances - extra) / signal), np.sqrt(variances.mean() / MAX_COUNTS)
            )
        zero = offset - extra / gain
        return NoiseModel(spectrum, NoiseCurve.of_camera(gain, zero, GAIN_UNCERTAINTY))
    darkest = float(np.quantile(means, 0.02))
    darkest = darkest if offset is None else min(darkest, offset)
    return NoiseModel(spectrum, _line(means, variances, gain, darkest))
