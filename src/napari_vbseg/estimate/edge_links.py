"""Link weights that keep edges, and the sample of tiles on which their precision is learnt."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Floats, Integers
from ..inference.laplace import Laplace
from ..models.poisson import Counts, Field
from ..operators.smoothing import gaussian
from .crops import graded_regions

# The estimate is smoothed by this many pixels, times its correlation length to this power,
# before edges are read from it. Unsmoothed, the weights lock on to noise.
PILOT_SIGMA, PILOT_GROWTH = 0.85, 0.7
SHORTEST_LENGTH = 0.6
# A difference of this many noise deviations is where a link starts to give way.
EDGE_SDS = 3.0
# Any stronger, and a few very bright spots would loosen the whole field.
WEAKEST_LINK = 1e-5
# Each link heeds this share of the other axes' differences, which keeps oblique edges whole.
SHARED = 0.2
FLAT_TILES, DEEP_TILES = (32, (1, 48, 48)), (12, (16, 24, 24))


@dataclass(frozen=True)
class Tiles:
    """The pixels ``index`` of an image, as a small one whose ``links`` stop at the seams.

    It consists of so many ``pieces`` along z.
    """

    index: Integers | slice
    counts: Counts
    links: Floats
    pieces: int = 1

    @classmethod
    def of(cls, counts: Counts) -> "Tiles":
        """Tiles from the quietest to the busiest, so that a few bright spots are not missed."""
        number, largest = DEEP_TILES if 0 in counts.axes else FLAT_TILES
        if counts.values.size <= 1.5 * number * math.prod(largest):
            return cls(slice(None), counts, counts.even_links())
        size = tuple(map(min, largest, counts.shape))
        pixels = np.arange(counts.values.size).reshape(counts.shape)
        # The noise of a count's square root is the same at any brightness.
        regions = graded_regions(np.sqrt(counts.values[pixels]), counts.seen[pixels], number, size)
        stack = np.concatenate([pixels[region] for region in regions])
        index, shape = stack.ravel(), stack.shape
        tiled = replace(counts, values=counts.values[index], seen=counts.seen[index], shape=shape)
        links = tiled.even_links()
        if 0 in tiled.axes:
            links[0].reshape(shape)[size[0] - 1 :: size[0]] = 0
        return cls(index, tiled, links, len(regions) if 0 in counts.axes else 1)

    def part_of(self, field: Field) -> Field:
        """``field`` on the tiles."""
        return replace(
            field, counts=self.counts, links=field.links[:, self.index] * (self.links > 0)
        )


def _differences(field: Floats, counts: Counts) -> Floats:
    ahead = [np.diff(field, axis=axis, append=field.take([-1], axis)) for axis in counts.axes]
    return np.reshape(ahead, (len(counts.axes), field.size))


def _squared_steps(eta: Floats, counts: Counts, sigmas: Floats) -> Floats:
    smooth = gaussian(eta.reshape(counts.shape).astype(np.float32), sigmas)
    return _differences(smooth, counts) ** 2


@dataclass(frozen=True)
class EdgeFinder:
    """Tells edges from noise.

    An estimate with this correlation ``length`` is smoothed by ``sigmas``. In pure noise its
    squared differences along each axis then have the mean ``noise``.
    """

    length: float
    sigmas: Floats
    noise: Floats

    @classmethod
    def of(cls, even: Laplace) -> "EdgeFinder":
        """By the noise that an ``even`` field leaves in its estimate."""
        counts = even.field.counts
        length = max(float(np.sqrt(even.field.precision / 4)), SHORTEST_LENGTH)
        sigmas = PILOT_SIGMA * length**PILOT_GROWTH * counts.coupling
        # A fixed seed: the same image gives the same result.
        draws = np.random.default_rng(0).standard_normal(counts.values.size)
        noise = even.hessian().solve(np.sqrt(even.curvature()) * draws, 1e-2)
        linked = (even.field.links > 0) & counts.seen
        total = np.sum(_squared_steps(noise, counts, sigmas) * linked, axis=1)
        return cls(length, sigmas, total / np.maximum(linked.sum(axis=1), 1) + 1e-12)

    def links(self, eta: Floats, counts: Counts) -> Floats:
        """Equation 25."""
        steps = _squared_steps(eta, counts, self.sigmas) / (EDGE_SDS**2 * self.noise[:, None])
        steps = 1 + (1 - SHARED) * steps + SHARED * steps.sum(axis=0) / max(len(steps), 1)
        return np.maximum(1 / (steps * np.sqrt(steps)), WEAKEST_LINK) * counts.even_links()
