"""The noise level, read from an image's finest detail."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import Booleans, Floats

# Differences beyond this many standard deviations are edges or outliers, not noise.
CLIP = 3.0
# The standard deviation of a unit normal variable that is cut there.
CLIPPED_SD = 0.98658
# More samples than this change the estimate by under 0.2%.
MAX_SAMPLES = 500_000
# The median absolute deviation of a normal distribution.
MAD_PER_SD = 0.6745


def sample(values: NDArray[Any]) -> NDArray[Any]:
    """At most `MAX_SAMPLES` evenly spread entries of a 1-D array."""
    return values[:: 1 + values.size // MAX_SAMPLES]


def pixels_averaged(sigmas: Floats) -> float:
    """The factor by which a Gaussian filter lowers the variance of white noise."""
    return np.prod(np.maximum(2 * np.sqrt(np.pi) * sigmas, 1))


def finest_detail(values: Floats) -> Floats:
    """Second differences along both axes of each plane, with the variance of white noise kept."""
    for axis in (1, 2):
        if values.shape[axis] >= 3:
            values = np.diff(values, 2, axis) / np.float32(np.sqrt(6))
    return values


def detail_squares(values: Floats) -> Floats:
    """The squared `finest_detail` at every pixel."""
    squares = finest_detail(values) ** 2
    lost = np.subtract(values.shape, squares.shape) // 2
    return np.pad(squares, np.column_stack([lost, lost]), "edge")


def clipped_sd(samples: Floats) -> float:
    """The standard deviation of the normal core of zero-mean ``samples``; 0 without any.

    A median would do for real numbers, but it moves in coarse steps on 8-bit data.
    """
    sizes = np.abs(sample(samples[np.isfinite(samples)]), dtype=np.float64)
    if sizes.size == 0:
        return 0.0
    sd = float(np.quantile(sizes, 0.6827))
    for _ in range(5):
        sd = float(np.sqrt(np.mean(sizes[sizes <= CLIP * sd] ** 2))) / CLIPPED_SD
    return sd


def white_noise_sd(values: Floats, usable: Booleans) -> float:
    """The standard deviation of white noise among the ``usable`` pixels."""
    return clipped_sd(finest_detail(np.where(usable, values, np.float32(np.nan))))


def weighted_quantile(values: ArrayLike, shares: Sequence[float]) -> Floats:
    """Quantiles of positive values, each of which weighs as much as it is large."""
    values = np.asarray(values, float)
    return np.quantile(values, shares, weights=values, method="inverted_cdf")


def median_sd(samples: Floats) -> float:
    """The standard deviation of zero-mean ``samples``, by their median size; 0 without any."""
    return float(np.median(np.abs(sample(samples)))) / MAD_PER_SD if samples.size else 0.0
