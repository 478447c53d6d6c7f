"""The noise level, read from an image's finest detail."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import Booleans, Floats

# Differences beyond this many standard deviations are edges or outliers, not noise.
CLIP = 3.0
# The standard deviation of a unit normal variable that is cut there.
CLIPPED_SD = 0.98658
# More samples than this change the estimate by under 0.3%.
MAX_SAMPLES = 300_000
# The median absolute deviation of a normal distribution.
MAD_PER_SD = 0.6745


def sample(values: NDArray[Any], where: Booleans | None = None) -> NDArray[Any]:
    """At most `MAX_SAMPLES` entries, evenly spread over an array or over the part ``where``."""
    if where is not None and not where.all():
        values = values[where]
    # A step that shares no factor with the width reaches every column.
    steps, width = itertools.count(1 + values.size // MAX_SAMPLES), max(values.shape[-1], 1)
    step = next(own for own in steps if values.ndim == 1 or math.gcd(own, width) == 1)
    return values.reshape(-1)[::step]


def quantiles(values: NDArray[Any], shares: ArrayLike) -> Floats:
    """Those of a `sample` of finite values. Sorting is several times as fast as `np.quantile`."""
    ranked = np.sort(sample(values))
    between, below = np.modf(np.multiply(shares, len(ranked) - 1.0))
    low, high = (ranked.take(below.astype(int) + n, mode="clip").astype(float) for n in (0, 1))
    return low + between * (high - low)


def median(values: NDArray[Any]) -> float:
    """That of a `sample`; 0 without any."""
    return float(quantiles(values, 0.5)) if values.size else 0.0


def total(values: Floats, where: Booleans) -> float:
    """The sum of some finite values. NumPy adds in pairs, so float32 is exact enough."""
    return float((values * where).sum())


def extremes_of(values: Floats, where: Booleans) -> tuple[float, float]:
    values = values if where.all() else values[where]
    return float(values.min()), float(values.max())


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
    sizes = np.sort(np.abs(sample(samples, np.isfinite(samples))))
    if sizes.size == 0:
        return 0.0
    sd, sums = (
        float(sizes[round(0.6827 * (sizes.size - 1))]),
        np.cumsum(np.square(sizes, dtype=float)),
    )
    for _ in range(5):
        count = np.searchsorted(sizes, sizes.dtype.type(CLIP * sd), "right")
        sd = float(np.sqrt(sums[count - 1] / count)) / CLIPPED_SD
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
    return median(np.abs(sample(samples))) / MAD_PER_SD
