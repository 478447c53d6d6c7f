"""The first labels and levels. The mean field keeps to where it starts, so this decides much."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import ndimage

from ..imaging.arrays import Booleans, Floats
from ..imaging.noise import MOST_SAMPLES
from ..imaging.problem import Problem
from ..imaging.splitting import Differences, Splitting

# The total-variation weight, in noise variances over the contrast. Results hardly change from 1
# to 4.
TV_WEIGHT = 2.5
TV_STEPS = 20
# Gradients below this share of the range count as flat. It starts high, or edges would be locked
# at the width that the blur gave them.
FLAT_GRADIENT = (0.1, 0.002)
# A gradient that is typical of the ones that matter, as a share of the range.
TYPICAL_GRADIENT = 0.07
BINS = 256
# No class starts less likely than this.
LEAST_PROBABILITY = 0.02


def contrast(problem: Problem) -> float:
    """The range of the image without its noise, as far as a small average tells."""
    smooth = ndimage.uniform_filter(problem.data[problem.blur.interior], (1, 3, 3)).ravel()
    low, high = np.quantile(smooth[:: 1 + smooth.size // MOST_SAMPLES], (0.001, 0.999))
    return max(float(high - low), problem.noise_sd)


def sharpened(problem: Problem) -> Iterator[Floats]:
    """Successive estimates of a total-variation deconvolution."""
    solver = Splitting(problem.blur, Differences(problem.coupling), problem.data)
    weight = np.float32(TV_WEIGHT * problem.noise_sd**2 / contrast(problem))
    flats = np.maximum(FLAT_GRADIENT[0] * 0.6 ** np.arange(TV_STEPS), FLAT_GRADIENT[1])
    for flat in flats.astype(np.float32):
        smoothing = weight / np.sqrt(solver.energy + flat**2)
        solver.step(problem.data, problem.weight, smoothing, float(weight) / TYPICAL_GRADIENT)
        yield solver.image


def flat_histogram(image: Floats, observed: Booleans) -> tuple[Floats, Floats]:
    """Grey values, and how many pixels have them. Pixels on edges count for little."""
    squares = (np.gradient(image, axis=axis) ** 2 for axis in range(3) if image.shape[axis] > 1)
    slope, values = np.sqrt(sum(squares, np.zeros_like(image)))[observed], image[observed]
    gentle = 2 * np.median(slope[:: 1 + slope.size // MOST_SAMPLES]) + 0.01 * np.ptp(values) + 1e-9
    span = (float(values.min()) - 1e-3, float(values.max()) + 1e-3)
    counts, edges = np.histogram(values, BINS, span, weights=1 / (1 + (slope / gentle) ** 2))
    return (edges[1:] + edges[:-1]) / 2, counts.astype(float)


def _best_cuts(grey: Floats, mass: Floats, classes: int) -> list[int]:
    """Exact one-dimensional k-means, by dynamic programming."""
    total, moment = (np.concatenate([[0], np.cumsum(mass * grey**power)]) for power in (0, 1))
    width = total - total[:, None]
    score = np.full(width.shape, -np.inf)
    np.divide((moment - moment[:, None]) ** 2, width, out=score, where=width > 0)
    best, choices = score[0], []
    for _ in range(classes - 1):
        joined = best[:, None] + score
        best = joined.max(axis=0)
        choices.append(joined.argmax(axis=0))
    cuts = [len(grey)]
    for choice in reversed(choices):
        cuts.append(int(choice[cuts[-1]]))
    return [0, *reversed(cuts)]


def class_levels(grey: Floats, counts: Floats, classes: int) -> Floats:
    """Ascending levels. The square root of the histogram lets a rare phase claim a class."""
    found = min(classes, int(np.count_nonzero(counts)))
    cuts = _best_cuts(grey, np.sqrt(counts), found)
    levels = [np.average(grey[a:b], weights=counts[a:b]) for a, b in pairwise(cuts)]
    # An image with too few grey values leaves the other classes out of its reach.
    return np.concatenate([levels, levels[-1] + 1 + np.arange(classes - found)])


def first_logits(image: Floats, levels: Floats) -> Floats:
    """Share each pixel between the two classes whose levels enclose its value."""
    ranks = np.arange(len(levels), dtype=np.float32)
    position = np.interp(image, levels, ranks).astype(np.float32)
    share = np.maximum(1 - np.abs(position - ranks[:, None, None, None]), LEAST_PROBABILITY)
    return np.log(share / share.max(axis=0))
