"""The noise of an image of spots. The spots must not be taken for it, however bright or many."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ...core.arrays import Booleans, Floats
from ...core.statistics import (
    detail_squares,
    finest_detail,
    median,
    pixels_averaged,
    quantiles,
    sample,
)
from ...estimate.noise import TYPICAL_SDS, fit_curve, passband_noise_sd
from ...models.observation import NOISE_FLOOR, Observation

# In pixels, the side of the squares whose median noise is taken.
BLOCK = 12
# Rounding to whole grey values is noise of this many of them.
ROUNDING = 0.3
# The noise of the response is no less than this share of what the finest detail foretells.
LEAST_NOISE = 0.9
# With a quantile skewness above this, spots fill the image, and its spread is theirs. The noise is
# then taken for at most this many times that of the noise model.
CROWDED, MOST_NOISE = 0.2, 3.0


def with_spots_observed(observation: Observation) -> Observation:
    """With saturated spots as data, and with the noise between the spots, where it may be dark."""
    source = ((observation.source - observation.offset) / observation.scale).astype(np.float32)
    # Padding lies far below all other values, unlike a background that is clipped or has no noise.
    darkest = observation.values.min() - observation.noise_sd - observation.grey_step
    is_data = observation.blank & (source >= darkest)
    observed, values = observation.observed | is_data, np.where(is_data, source, observation.values)
    squares = ndimage.uniform_filter(detail_squares(values), (1, BLOCK, BLOCK))
    usual = np.sqrt(max(median(sample(squares, observed)), 0))
    least = max(ROUNDING * observation.grey_step, NOISE_FLOOR)
    noise_sd = max(min(observation.noise_sd, float(usual)), least)
    return replace(observation, values=values, observed=observed, noise_sd=noise_sd)


def pixel_noise(observation: Observation, background: Floats) -> Floats:
    """Each pixel's deviation, by its brightness and its plane."""
    observed, squares = observation.observed, detail_squares(observation.values)
    # The middle of a bright spot is detail too.
    squares = np.minimum(squares, (TYPICAL_SDS**2 * observation.noise_sd) ** 2)
    curve = fit_curve(squares, background, observed)
    shape = np.ones_like(background) if curve is None else 1 / curve.precision(background)
    planes = np.reshape([*map(median, squares / shape)], (-1, 1, 1))
    if np.median(planes) > 0:
        shape *= np.maximum(planes / np.median(planes), 1)
    return observation.noise_sd * np.sqrt(shape / median(sample(shape, observed)))


def most_excess(observation: Observation, scores: Floats) -> float:
    """By how much the noise of a response with these ``scores`` may exceed the pixels' own."""
    low, middle, high = quantiles(scores, (0.1, 0.5, 0.9)) if scores.size else (0, 0, 0)
    if high + low - 2 * middle <= CROWDED * (high - low):
        return np.inf
    return MOST_NOISE * passband_noise_sd(observation) / observation.noise_sd


def response_noise(response: Floats, brightness: Floats, usable: Booleans, first: Floats) -> Floats:
    """The deviation of the ``response`` below 0, which spots do not change, by brightness.

    It is read off the response itself, so it includes correlated noise and fine texture.
    """
    darker, noise = usable & (response < 0), first
    for _ in range(2 * bool(darker.any())):
        squares = np.minimum(response**2, (TYPICAL_SDS * noise) ** 2)
        curve = fit_curve(squares, brightness, darker)
        shape = 1 if curve is None else curve.precision(brightness)
        noise = np.maximum(np.sqrt(squares[darker].mean() / shape), first * LEAST_NOISE)
    return noise


def skewness(observation: Observation, usable: Booleans, sigmas: Floats) -> float:
    """That of the smoothed noise. With few photons, high peaks are far commoner than if normal."""
    detail = sample(finest_detail(np.where(usable, observation.values, np.nan)).ravel())
    detail = detail[np.isfinite(detail)].astype(float)
    if not detail.any():
        return 0.0
    # Second differences along two axes keep a sixth of a pixel's skewness.
    own = np.clip(6 * np.mean(detail * detail**2) / np.mean(detail**2) ** 1.5, 0, 10)
    kept = (2 / np.sqrt(3)) ** np.count_nonzero(sigmas) / np.sqrt(pixels_averaged(sigmas))
    return float(own * kept)


def as_normal(scores: Floats, skewness: float) -> Floats:
    """Wilson and Hilferty's transformation."""
    if skewness < 1e-3:
        return scores
    return 6 / skewness * (np.cbrt(1 + skewness * scores / 2) - 1)
