"""The level that a restoration may not fall below."""

import numpy as np

from ..core.statistics import pixels_averaged, quantiles
from ..models.observation import Observation
from ..operators.smoothing import gaussian

SMOOTHING = 2.0
# The lowest of some thousands of independent averages lies this many deviations below their mean.
EXTREME_SDS = 4.0
# A dark level is a background if at least this share of the image lies at it.
BACKGROUND_SHARE = 0.15
# Out-of-focus light makes a background uneven, by up to this share of the image's range.
HAZE = 0.05
# The range is taken up to this quantile, so that a few bright spots do not set it.
BRIGHT = 0.99


def darkest_level(observation: Observation) -> float | None:
    """The background, if there is one and nothing is darker; else 0, if nothing is negative.

    Light only adds to a background, so anything below it would be a halo.
    """
    sigmas = SMOOTHING * observation.coupling
    smooth = gaussian(observation.values, sigmas)
    # Near a border fewer pixels are averaged, and extremes are more extreme.
    inner = tuple(
        slice(2, -2) if s > 0 and n > 8 else slice(None)
        for s, n in zip(sigmas, smooth.shape, strict=True)
    )
    smooth = smooth[inner][(observation.observed | observation.blank)[inner]]
    if smooth.size == 0:
        return None
    sd = observation.noise_sd / np.sqrt(pixels_averaged(sigmas))
    zero, lowest = -observation.offset / observation.scale, float(smooth.min())
    dark = smooth[smooth < lowest + (EXTREME_SDS + 3) * sd]
    upper, bright = quantiles(smooth, (BACKGROUND_SHARE, BRIGHT))
    is_positive = lowest > zero - EXTREME_SDS * sd
    if dark.size >= BACKGROUND_SHARE * smooth.size:
        level = float(quantiles(dark, 0.1))
        return max(level, zero) if observation.extremes[0] >= 0 else level
    if upper - lowest < HAZE * (bright - lowest):
        # Even the darkest place has some haze, taken to be as much as the haze varies.
        level = lowest - float(upper - lowest)
        return max(level, zero) if is_positive else level
    return zero if is_positive else None
