"""From a camera's values to counts: value = gain × photons + offset + read noise.

Then variance = gain × (mean − zero), where zero = offset − read noise² / gain. Counting from
there gives numbers whose variance equals their mean, and one image tells only gain and zero.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from ..core.arrays import Floats
from ..core.statistics import sample
from ..models.observation import NOISE_FLOOR, Observation
from ..models.options import PoissonOptions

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


@dataclass(frozen=True)
class Camera:
    """``gain`` and ``zero`` in the image's units, and the gain's relative ``uncertainty``."""

    gain: float
    zero: float
    uncertainty: float = GAIN_UNCERTAINTY


def _blocks(observation: Observation) -> tuple[Floats, Floats, Floats]:
    """The mean, and the low and high frequencies' power, of each block that is all usable."""
    source, usable = observation.source, observation.observed
    top = source[usable].max()
    below = source[usable].max(where=source[usable] < top, initial=-np.inf)
    # The top value of a dim count is common too, but rarer than the one below it.
    is_clipped = np.count_nonzero(source == top) > max(np.count_nonzero(source == below) / 2, 2)
    if is_clipped and observation.noisy.any() and top > observation.offset:
        # Clipping takes the noise off the brightest pixels.
        usable = usable & (source < top)
    depth, height, width = source.shape
    rows, columns = min(BLOCK, height), min(BLOCK, width)
    cut = np.where(usable, source, np.nan)[:, : height // rows * rows, : width // columns * columns]
    blocks = cut.reshape(depth, -1, rows, width // columns, columns).swapaxes(2, 3)
    blocks = blocks.reshape(-1, rows, columns)
    blocks = blocks[np.isfinite(blocks).all(axis=(1, 2))]
    order = np.add.outer(np.arange(rows) / rows, np.arange(columns) / columns)
    high = order >= max(order.max() / 2, 1e-9)
    low = (order > 0) & ~high
    if not (len(blocks) and low.any()):
        return np.zeros(0), np.zeros(0), np.zeros(0)
    power = fft.dctn(blocks, axes=(1, 2), norm="ortho") ** 2
    return blocks.mean(axis=(1, 2)), power[:, low].mean(axis=1), power[:, high].mean(axis=1)


def _flat_blocks(observation: Observation) -> tuple[Floats, Floats]:
    """Means and noise variances, from the blocks that hold the least besides noise."""
    means, low, high = _blocks(observation)
    if not high.any():
        noise_variance = (observation.noise_sd * observation.scale) ** 2
        return np.array([observation.source[observation.observed].mean()]), np.array(
            [noise_variance]
        )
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
    return means[flat], high[flat]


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


def _line(means: Floats, variances: Floats, gain: float | None, darkest: float) -> Camera:
    """The weighted fit of variance = gain × (mean − zero), with the zero below ``darkest``."""
    expected = np.full_like(variances, variances.mean())
    for _ in range(6):
        weights = 1 / np.maximum(expected, 0.05 * variances.mean()) ** 2
        centre, level = (float(np.average(part, weights=weights)) for part in (means, variances))
        slope = gain or _slope(means - centre, variances - level, weights, centre, level, darkest)
        zero = min(centre - level / slope, darkest)
        expected = slope * (means - zero)
    return Camera(slope, zero)


def _are_counts(means: Floats, variances: Floats) -> bool:
    """An offset can bring the ratio to 1 by chance, but not in dark and bright parts alike."""
    ratio = variances.sum() / max(means.sum(), 1e-30)
    for part in (means <= means.mean(), means > means.mean()):
        own = variances[part].sum() / max(means[part].sum(), 1e-30)
        if np.count_nonzero(part) >= FEW_BLOCKS and not PART_RATIO[0] < own < PART_RATIO[1]:
            return False
    return bool(COUNT_RATIO[0] < ratio < COUNT_RATIO[1])


def calibrate(observation: Observation, options: PoissonOptions) -> Camera:
    """What ``options`` give, and the rest from how the noise grows with the brightness."""
    gain, offset = options.gain, options.offset
    values = sample(observation.source[observation.observed])
    is_whole = bool(np.all(values == np.round(values)))
    means, variances = _flat_blocks(observation)
    variances = np.maximum(variances, 1e-9 * (NOISE_FLOOR * observation.scale) ** 2)
    may_be_counts = gain in (None, 1) and offset in (None, 0) and not options.read_noise
    may_be_counts &= is_whole and bool(values.min() >= 0)
    if may_be_counts and _are_counts(means, variances):
        return Camera(1.0, 0.0, uncertainty=0.0)

    # Values below the offset can only be read noise; if none is given, it has to be estimated.
    if offset is not None and (options.read_noise is not None or values.min() >= offset):
        rounding = is_whole * (gain != 1 and options.read_noise != 0) / 12
        extra = (options.read_noise or 0) ** 2 + rounding
        if gain is None:
            signal = max(np.sum(means - offset), 1e-30)
            gain = max(
                float(np.sum(variances - extra) / signal), np.sqrt(variances.mean() / MAX_COUNTS)
            )
        return Camera(gain, offset - extra / gain)
    darkest = float(np.quantile(means, 0.02))
    return _line(means, variances, gain, darkest if offset is None else min(darkest, offset))
