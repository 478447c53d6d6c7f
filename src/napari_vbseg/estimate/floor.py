"""The level that a restoration may not fall below."""

import numpy as np
from scipy import ndimage

from ..core.statistics import pixels_averaged
from ..models.observation import Observation

SMOOTHING = 2.0
# The lowest of some thousands of independent averages lies this many deviations below their mean.
EXTREME_SDS = 4.0
# A dark level is a background if at least this share of the image lies at it.
BACKGROUND_SHARE = 0.15


def darkest_level(observation: Observation) -> float | None:
    """The background, if there is a flat one and nothing is darker; else 0, if nothing is negative.

    Light only adds to a background, so anything below it would be a halo.
    """
    sigmas = SMOOTHING * observation.coupling
    smooth = ndimage.gaussian_filter(observation.values, sigmas)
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
    if dark.size >= BACKGROUND_SHARE * smooth.size:
        level = float(np.quantile(dark, 0.1))
        return max(level, zero) if observation.extremes[0] >= 0 else level
    return zero if lowest > zero - EXTREME_SDS * sd else None
