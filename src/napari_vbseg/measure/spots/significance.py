"""Which candidates are spots: an empirical Bayes mixture of noise peaks and spots (equation 33).

The fainter and the more numerous the spots are, the lower the peaks that are probably spots too.
That takes the place of a threshold.
"""

import numpy as np
import scipy  # its slow submodules load on first use
from scipy import special

from ...core.arrays import Booleans, Floats
from .detection import LOWEST

# The chance of any spot in pure noise, at each of the few heights that are tested.
FALSE_ALARM = 3e-4
# The texture of cells has heavier tails than noise, so that test takes their peaks as this many
# times lower.
TEXTURE_TAIL = 1.25
# The heights that spots may have, in deviations of the noise. Higher peaks count as the last.
HEIGHTS = np.arange(3.5, 9.1, 0.5)
# A height is given up unless more than this many peaks have it, or one of noise would keep it.
FEWEST = 1.0
ROUNDS = 200


def noise_peaks(above: Floats | float, resels: float, ndim: int) -> Floats:
    """The expected number of peaks ``above`` a height in a normal field (Adler's formula)."""
    hermite = special.eval_hermitenorm(ndim - 1, above)
    return resels * hermite * np.exp(-np.square(above) / 2) / (2 * np.pi) ** ((ndim + 1) / 2)


def spot_probabilities(scores: Floats, resels: float, ndim: int, is_textured: bool) -> Floats:
    scores, ranks = np.minimum(scores, HEIGHTS[-1]), scipy.stats.rankdata(-scores, "max")
    expected = noise_peaks(
        np.maximum(scores / (TEXTURE_TAIL if is_textured else 1), 2), resels, ndim
    )
    # Low peaks are not tested, as their number depends on every detail of the noise.
    chances = np.where(expected < 3, scipy.stats.poisson.sf(ranks - 1, 2 * expected), 1)
    if not np.any(chances < FALSE_ALARM):
        return np.zeros(len(scores))
    noise = np.subtract(*noise_peaks(np.array([scores - 0.01, scores]), resels, ndim)) / 0.01
    seen = scipy.stats.norm.sf(LOWEST - HEIGHTS)
    densities = scipy.stats.norm.pdf(scores[:, None] - HEIGHTS) / seen
    counts = np.full(len(HEIGHTS), len(scores) / len(HEIGHTS))
    for number in range(ROUNDS):
        shares = counts * (densities.T @ (1 / (noise + densities @ counts + 1e-300)))
        counts = np.maximum(shares - FEWEST * (number > ROUNDS / 2) * (HEIGHTS < 5.5) / 10, 0)
    spots = densities @ counts
    return np.maximum(spots / (spots + noise + 1e-300), expected < FALSE_ALARM)


def worth_reporting(probabilities: Floats) -> Booleans:
    """The candidates with which the expected share of misses and false finds is least (F1)."""
    ranked = np.sort(probabilities)[::-1]
    expected = 2 * np.cumsum(ranked) / (np.arange(len(ranked)) + 1 + ranked.sum())
    return probabilities > expected.max(initial=0) / 2
