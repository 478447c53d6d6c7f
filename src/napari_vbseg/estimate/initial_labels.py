"""The first labels and levels. The mean field keeps to where it starts, so this decides much."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from ..backend import CPU, Device, cached_property, kernel, mapped, pixelwise, recycling
from ..core.arrays import Booleans, Floats, Integers
from ..core.statistics import extremes_of, median, quantiles, sample
from ..inference.admm import ADMM
from ..models.problem import Problem
from ..operators.differences import Differences
from ..operators.pyramid import smoothed
from ..operators.smoothing import gaussian, local_mean

# The total-variation weight, in noise variances over the contrast. Results hardly change from 1
# to 4.
TV_WEIGHT = 1.5
# In noise deviations. In heavy noise, more would flatten small objects altogether.
MAX_TV_WEIGHT = 0.25
# Grain has to be flattened outright, or it starts as a class of its own.
GRAIN_TV_WEIGHT = 1.5
TV_STEPS = 16
# Gradients below this share of the range count as flat. It starts high, or edges would be locked
# at the width that the blur gave them.
FLAT_GRADIENT = (0.1, 0.002)
# A gradient that is typical of the ones that matter, as a share of the range.
TYPICAL_GRADIENT = 0.035
# A pixel whose `flatness` is above this shows the level of a material.
FLAT = 0.5
BINS = 256
# Clustering this power of the histogram, instead of the counts, lets a rare phase claim a class.
RARE_POWER = 0.33
# What one more class does to the tightness, in nats a pixel, if it only cuts a peak in two: -0.2
# for a normal peak, 0 for a flat one. It is positive where there is a valley.
CUTS_A_PEAK = -0.03
# What a class with a peak of its own does. A halo or a few bright objects add up to 0.14 on real
# nuclei, and a material 0.3 or more on the tuning scenes.
CLEAR_VALLEY = 0.2
# The same before deconvolution, where cupping adds up to 0.25 and a material 0.9 or more. Borders
# are wide there, so only the flattest pixels count.
PLATEAU_VALLEY, PLATEAU_POWER = 0.5, 4
MAX_PEAKS = 8
# Levels that span less than this share of a rare phase's contrast may only divide haze. Or else
# that phase is a speck of dust: whichever start explains more of the image is taken.
FAINT = 0.25
# The background that one kind of start takes off first has this many knots across the image.
BACKGROUND_KNOTS = 3
BACKGROUND_PASSES = 4
# It is taken off if the classes then part more clearly by the first of these, or if it alone
# explains the second: half the scatter.
CLEARER, MOSTLY_BACKGROUND = 0.05, 0.7
# No class starts less likely than this.
MIN_PROBABILITY = 0.02


def contrast_of(problem: Problem) -> float:
    """The range of the image without its noise, as far as a small average tells."""
    smooth = local_mean(problem.observation.values, (1, 3, 3))
    return float(np.ptp(quantiles(smooth, (0.001, 0.999))))


def _tv_weights(weight: np.float32, flat: np.float32, energy: Floats) -> Floats:
    return weight / np.sqrt(energy + flat**2)


def sharpened(problem: Problem, noise_sd: float, contrast: float) -> Iterator[Floats]:
    """Successive estimates of a total-variation deconvolution, on the problem's device."""
    start, _recycler = problem.device.put(problem.data), recycling()
    solver = ADMM(problem.operator, Differences(problem.observation.coupling), start)
    share = min(TV_WEIGHT * noise_sd / max(contrast, noise_sd), MAX_TV_WEIGHT)
    weight = np.float32((GRAIN_TV_WEIGHT if problem.noise.grain else share) * noise_sd)
    flats = np.maximum(FLAT_GRADIENT[0] * 0.6 ** np.arange(TV_STEPS), FLAT_GRADIENT[1])
    for flat in flats.astype(np.float32):
        smoothing = pixelwise(partial(_tv_weights, weight, flat), solver.energy)
        solver.step(problem.data, problem.weight, smoothing, float(weight) / TYPICAL_GRADIENT)
        yield solver.image


def flatness(image: Floats, observed: Booleans) -> Floats:
    """Near 1 inside a material, and near 0 on edges, whose pixels lie between the levels."""
    squares = (np.gradient(image, axis=a) ** 2 for a in range(3) if image.shape[a] > 1)
    total, (low, high) = sum(squares, np.zeros_like(image)), extremes_of(image, observed)
    gentle = 2 * median(sample(total, observed)) ** 0.5 + 0.01 * (high - low) + 1e-9
    return pixelwise(lambda own: 1 / (1 + own / gentle**2), total)


def without_background(image: Floats, observed: Booleans, coupling: Floats) -> Floats:
    """The image with its local mean made even."""
    pitch, drift = max(min(image.shape[1:]) / BACKGROUND_KNOTS, 8), np.zeros_like(image)
    # A local mean lags at borders and in bends; further passes over the rest make that up.
    for _ in range(BACKGROUND_PASSES):
        drift += smoothed(image - drift, observed, coupling, pitch)
    return image - drift + np.mean(drift[observed])


@kernel
def _best_cuts(grey: Floats, mass: Floats, classes: int) -> Integers:
    """Exact one-dimensional k-means, by dynamic programming. Row k holds k + 1 classes' cuts."""
    count = len(grey)
    total, moment = np.zeros(count + 1), np.zeros(count + 1)
    for i in range(count):
        total[i + 1], moment[i + 1] = total[i] + mass[i], moment[i] + mass[i] * grey[i]
    # The best score of the values before each end, in one more class each round; -1 if none.
    best, choices = np.full(count + 1, -1.0), np.zeros((classes, count + 1), np.int64)
    best[0] = 0
    for k in range(classes):
        for end in range(count, -1, -1):
            best[end] = -1
            for start in range(end):
                if best[start] >= 0 and total[end] > total[start]:
                    own = (moment[end] - moment[start]) ** 2 / (total[end] - total[start])
                    if best[start] + own > best[end]:
                        best[end], choices[k, end] = best[start] + own, start
    cuts = np.full((classes, classes + 1), count)
    for last in range(classes):
        for k in range(last, -1, -1):
            cuts[last, k] = choices[k, cuts[last, k + 1]]
    return cuts


def grouped(levels: Floats, sizes: Floats, classes: int) -> Integers:
    """The class, from 0, of each of more materials than there are classes."""
    order = np.argsort(levels)
    cuts = _best_cuts(levels[order], (sizes[order] + 1) ** RARE_POWER, classes)[-1]
    return np.repeat(np.arange(classes), np.diff(cuts))[np.argsort(order)]


class Sharpening(NamedTuple):
    """The arguments of `sharpened` that gave a start, and its ``mean`` if it was flattened."""

    noise_sd: float
    contrast: float
    mean: float | None


@dataclass(frozen=True)
class Start:
    """A restored ``image`` on the grid, and its classes' ``levels``.

    ``gap`` is that of `Mixture`.
    """

    image: Floats
    levels: Floats
    tightness: float = 0.0
    gap: float | None = None

    def shares(self, pixels: Integers | slice, device: Device = CPU) -> Floats:
        """(K, N): share each of some flat indices between the levels that enclose its value."""
        values = device.put(self.image).ravel()[pixels]
        levels, ranks = np.sort(self.levels), np.argsort(np.argsort(self.levels)).astype(np.float32)
        position = np.zeros_like(values, np.float32)
        for low, high in pairwise(levels.tolist()):
            position += np.clip((values - low) / max(high - low, 1e-20), 0, 1)
        return np.maximum(1 - np.abs(position - device.put(ranks[:, None])), 0)

    def logits(self, device: Device = CPU) -> Floats:
        share = np.maximum(self.shares(slice(None), device), MIN_PROBABILITY)
        share /= share.max(axis=0)
        return np.log(share, out=share).reshape(-1, *self.image.shape)


class _Histogram:
    def __init__(self, image: Floats, observed: Booleans, weights: Floats) -> None:
        values = image[observed]
        span = (float(values.min()) - 1e-3, float(values.max()) + 1e-3)
        counts, edges = np.histogram(values, BINS, span, weights=weights)
        self.image, self.counts = image, counts.astype(float) / counts.sum(dtype=float)
        self._tightness, self._cuts = dict[int, float](), dict[float, Integers]()
        self.grey = (edges[1:] + edges[:-1]).astype(float) / 2

    def clustered(self, classes: int, power: float) -> Start:
        found = min(classes, int(np.count_nonzero(self.counts)))
        if len(self._cuts.get(power, ())) < found:
            self._cuts[power] = _best_cuts(self.grey, self.counts**power, max(found, MAX_PEAKS))
        cuts = self._cuts[power][found - 1, : found + 1]
        parts = [(self.grey[a:b], self.counts[a:b]) for a, b in pairwise(cuts)]
        levels = [np.average(grey, weights=counts) for grey, counts in parts]
        # The log likelihood of a Laplace mixture: a few very bright objects cannot sway it.
        scatter = sum(
            counts @ np.abs(grey - level)
            for (grey, counts), level in zip(parts, levels, strict=True)
        )
        entropy = entr([counts.sum() for _, counts in parts]).sum()
        tightness = -np.log(scatter + (self.grey[1] - self.grey[0]) / 4) - entropy
        # An image with too few grey values leaves the other classes out of its reach.
        unused = levels[-1] + 1 + np.arange(classes - found)
        return Start(self.image, np.concatenate([levels, unused]), float(tightness))

    def tightness(self, classes: int) -> float:
        if classes not in self._tightness:
            starts = (self.clustered(classes, power) for power in (1.0, RARE_POWER))
            self._tightness[classes] = max(start.tightness for start in starts)
        return self._tightness[classes]

    def gain(self, classes: int) -> float:
        return self.tightness(classes) - self.tightness(max(classes - 1, 1))


class Starts:
    """The starts that one restored image offers, for any number of classes."""

    def __init__(self, problem: Problem, image: Floats) -> None:
        self._problem, self.image = problem, image

    @cached_property
    def _histograms(self) -> list[_Histogram]:
        image, observed = self.image, self._problem.support
        coupling = self._problem.observation.coupling
        weights = flatness(image, observed)[observed]
        level = without_background(image, observed, coupling)
        return mapped(lambda version: _Histogram(version, observed, weights), (image, level))

    @cached_property
    def _unsharpened(self) -> _Histogram:
        observation, observed = self._problem.observation, self._problem.support
        image = gaussian(observation.values, observation.coupling)
        image = self._problem.grid.extend(image)
        return _Histogram(image, observed, flatness(image, observed)[observed] ** PLATEAU_POWER)

    def valley(self, classes: int) -> float:
        """How clearly the histogram asks for this many classes rather than one fewer."""
        plain, flattened = self._histograms
        # Too wide a PSF makes the restored image ring, which hides plateaus that the data show.
        if (seen := self._unsharpened.gain(classes)) > PLATEAU_VALLEY:
            return max(seen, plain.gain(classes))
        # Taking a background off large objects leaves halos that have peaks of their own.
        if any(plain.gain(count) > CLEAR_VALLEY for count in range(2, MAX_PEAKS + 1)):
            return plain.gain(classes)
        return max(plain.gain(classes), flattened.gain(classes))

    @cached_property
    def peaks(self) -> int:
        """How many classes have a clear peak of their own."""
        counts = () if self._problem.noise.grain else range(2, MAX_PEAKS + 1)
        return max((k for k in counts if self.valley(k) > CLEAR_VALLEY), default=1)

    def _explained(self, start: Start) -> float:
        """The observed image's sum of squares that a start's classes account for."""
        observation = self._problem.observation
        image = start.image[self._problem.grid.interior][observation.observed]
        labels = np.digitize(image, (start.levels[1:] + start.levels[:-1]) / 2)
        sums = np.bincount(labels, observation.values[observation.observed])
        return float(np.sum(sums**2 / np.maximum(np.bincount(labels), 1)))

    def candidates(self, classes: int, may_flatten: bool, hint: Floats | None) -> list[Start]:
        """The plain start, and one for a rare phase if the plain one is in doubt.

        Where it is in doubt and a ``hint`` gives the levels, only those are offered.
        """
        histogram, flattened = self._histograms
        if self._problem.noise.grain:
            # The bulk of a grainy image is its grain and its shading; only defects stand out.
            return [(flattened if may_flatten else histogram).clustered(classes, RARE_POWER)]
        if (
            may_flatten
            and histogram.gain(classes) < CLEAR_VALLEY
            and (
                flattened.tightness(1) > histogram.tightness(1) + MOSTLY_BACKGROUND
                or flattened.gain(classes) > max(histogram.gain(classes), 0) + CLEARER
            )
        ):
            histogram = flattened
        plain, rare = (histogram.clustered(classes, power) for power in (1.0, RARE_POWER))
        is_faint = np.ptp(plain.levels) < FAINT * np.ptp(rare.levels)
        if is_faint and self._explained(rare) > self._explained(plain):
            return [rare]
        least = histogram.tightness(max(classes - 1, 1)) + CUTS_A_PEAK
        if plain.tightness > least:
            return [plain]
        if hint is not None:
            return [replace(plain, levels=hint)]
        return [plain, rare] if rare.tightness > least else [plain]
