"""Touching objects, cut apart at their necks and along dark seams (equation 31).

Clumps are first cut into too many basins. Neighbours are then joined for as long as they are more
likely one object than two. Only ratios are compared, so neither sizes nor units matter.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from ...backend import kernel
from ...core.arrays import Floats, Integers
from ...operators.stencil import ball_volume
from .basins import MIN_BRIGHTNESS, basins_of, heights_of, passes

# A pass above this share of the lower peak is no neck, and is never cut.
NO_NECK = 0.95
# Nor is a clump that is this compact, and whose log area exceeds a usual one's by less than this.
ELLIPTICAL, USUAL = -0.025, 0.5
# The log odds that two pieces are one object are the sum of `evidence` with these weights. They
# are fitted to outlined nuclei by benchmarks/fit_splitting.py.
WEIGHTS = np.array([3.7, 13.8, -16.9, -1.9, -2.2, -1.1])
# Beyond these limits the evidence grows no further, as the nuclei have few such cases.
MIN_COMPACTNESS, SIZES, MAX_CONTRAST = -0.25, (-2.0, 1.5), 1.0


@dataclass(frozen=True)
class Bodies:
    """Pieces of clumps, from 0 for the background.

    ``moments`` are the sums of the products of (1, z, y, x), ``light`` is the sum of the
    brightness, and ``peaks`` the greatest height.
    """

    moments: Floats
    light: Floats
    peaks: Floats
    spacing: Floats

    @classmethod
    def of(
        cls, pieces: Integers, heights: Floats, relief: Floats | None, spacing: Floats
    ) -> "Bodies":
        where = np.nonzero(pieces)
        owners, places = pieces[where], [np.ones(len(where[0])), *(where * spacing[:, None])]
        moments = np.zeros((pieces.max() + 1, len(places), len(places)))
        for i, j in zip(*np.triu_indices(len(places)), strict=True):
            moments[:, i, j] = moments[:, j, i] = np.bincount(owners, places[i] * places[j])
        moments[0, 0, 0], peaks = 1, np.zeros(len(moments), heights.dtype)
        np.maximum.at(peaks, owners, heights[where])
        light = np.bincount(owners, places[0] if relief is None else relief[where])
        return cls(moments, np.asarray(light, float), peaks, spacing)

    def joined(self, owners: Integers) -> "Bodies":
        """With each piece added to its owner, and emptied unless it is its own."""
        moments, peaks = np.zeros_like(self.moments), np.zeros_like(self.peaks)
        np.add.at(moments, owners, self.moments)
        np.maximum.at(peaks, owners, self.peaks)
        light = np.bincount(owners, self.light, len(owners))
        return Bodies(moments, np.asarray(light, float), peaks, self.spacing)

    def __getitem__(self, which: Integers) -> "Bodies":
        return Bodies(self.moments[which], self.light[which], self.peaks[which], self.spacing)

    def __add__(self, other: "Bodies") -> "Bodies":
        peaks = np.maximum(self.peaks, other.peaks)
        return Bodies(self.moments + other.moments, self.light + other.light, peaks, self.spacing)

    @property
    def voxels(self) -> Floats:
        return self.moments[:, 0, 0]

    @property
    def centres(self) -> Floats:
        return self.moments[:, 0, 1:] / self.voxels[:, None]

    @property
    def covariances(self) -> Floats:
        squares, centres = self.moments[:, 1:, 1:] / self.voxels[:, None, None], self.centres
        return squares - centres[:, None] * centres[..., None] + np.diag(self.spacing**2 / 12)

    def log_area_ratio(self, voxels: float | Floats) -> Floats:
        """Of the bodies to others of so many ``voxels``, on one scale for 2-D and 3-D."""
        return np.log(self.voxels / voxels) * 2 / len(self.spacing)

    @property
    def compactness(self) -> Floats:
        """The log of the share that a body fills of the ellipse with its moments: 0 at most."""
        unit = ball_volume(np.sqrt(len(self.spacing) + 2), self.spacing)
        return self.log_area_ratio(unit * np.sqrt(np.linalg.det(self.covariances)))

    @property
    def elongation(self) -> Floats:
        """The ratio of that ellipse's longest axis to the next."""
        variances = np.linalg.eigvalsh(self.covariances)
        return np.sqrt(variances[:, -1] / variances[:, -2])


def evidence(one: Bodies, other: Bodies, levels: Floats, radius: float) -> Floats:
    """(N, 6): the height of the pass, the compactness together and apart, the size together, the
    contrast in brightness, and 1."""
    both = one + other
    apart = (one.voxels * one.compactness + other.voxels * other.compactness) / both.voxels
    first, second = (np.maximum(own.light / own.voxels, MIN_BRIGHTNESS) for own in (one, other))
    columns = (
        levels / np.minimum(one.peaks, other.peaks),
        np.maximum(both.compactness, MIN_COMPACTNESS),
        np.maximum(apart, MIN_COMPACTNESS),
        np.clip(both.log_area_ratio(ball_volume(radius, one.spacing)), *SIZES),
        np.minimum(np.abs(np.log(first / second)), MAX_CONTRAST),
        np.ones(len(levels)),
    )
    return np.column_stack(columns)


@kernel
def _root(parents: Integers, piece: int) -> int:
    while parents[piece] != piece:
        parents[piece] = parents[parents[piece]]
        piece = parents[piece]
    return piece


@kernel
def _without_necks(pairs: Integers, levels: Floats, peaks: Floats, no_neck: float) -> Integers:
    """The basin that each one is joined to, where ``levels`` descend."""
    parents = np.arange(len(peaks))
    for index in range(len(levels)):
        low, high = _root(parents, pairs[0, index]), _root(parents, pairs[1, index])
        if peaks[low] > peaks[high]:
            low, high = high, low
        if levels[index] >= no_neck * peaks[low]:
            parents[low] = high
    return np.array([_root(parents, piece) for piece in range(len(peaks))])


@dataclass(frozen=True)
class Graph:
    """``bodies``, the ``pairs`` that touch with the ``levels`` of their passes, and the body that
    ``owns`` each basin."""

    bodies: Bodies
    pairs: Integers
    levels: Floats
    owners: Integers

    @classmethod
    def of(
        cls,
        clumps: Integers,
        spacing: Floats,
        relief: Floats | None,
        radius: float,
        no_neck: float = NO_NECK,
    ) -> tuple[Integers, "Graph"]:
        """The basins, and their graph."""
        heights, relief = heights_of(clumps, spacing, relief, radius)
        basins = basins_of(heights, clumps, spacing)
        bodies, (pairs, levels) = (
            Bodies.of(basins, heights, relief, spacing),
            passes(basins, clumps, heights),
        )
        order = np.argsort(-levels, kind="stable")
        graph = cls(bodies, pairs[:, order], levels[order], np.arange(len(bodies.peaks)))
        return basins, graph._under(
            _without_necks(graph.pairs, graph.levels, bodies.peaks, no_neck)
        )

    def _under(self, owners: Integers) -> "Graph":
        low, high = np.sort(owners[self.pairs], axis=0)
        # The first pass between two bodies is their highest.
        kept = np.sort(np.unique(low * len(owners) + high, return_index=True)[1])
        kept = kept[low[kept] != high[kept]]
        pairs = np.array([low[kept], high[kept]])
        return Graph(self.bodies.joined(owners), pairs, self.levels[kept], owners[self.owners])

    def with_single_objects(self, radius: float) -> "Graph":
        """With each clump whole that is an ellipse no larger than usual.

        Cut into three by its texture, no two of its pieces would look like one object.
        """
        count = len(self.owners)
        links = sparse.coo_array((np.ones(len(self.levels)), tuple(self.pairs)), (count, count))
        _, firsts, clumps = np.unique(connected_components(links, directed=False)[1], True, True)
        cut = np.unique(firsts[clumps[self.pairs[0]]])
        wholes, is_single = self.bodies.joined(firsts[clumps])[cut], np.zeros(count, bool)
        is_usual = wholes.log_area_ratio(ball_volume(radius, wholes.spacing)) < USUAL
        is_single[cut] = is_usual & (wholes.compactness > ELLIPTICAL)
        return self._under(np.where(is_single[firsts[clumps]], firsts[clumps], np.arange(count)))

    def evidence(self, radius: float) -> Floats:
        return evidence(self.bodies[self.pairs[0]], self.bodies[self.pairs[1]], self.levels, radius)

    def best_pairs(self, odds: Floats) -> Integers:
        """The pairs in which each body is the other's likeliest partner."""
        ranks, best = np.argsort(np.argsort(odds, kind="stable")), np.zeros(len(self.owners), int)
        np.maximum.at(best, self.pairs.ravel(), np.tile(ranks, 2))
        return np.flatnonzero(np.all(best[self.pairs] == ranks, axis=0))

    def joined(self, chosen: Integers) -> "Graph":
        """With the ``chosen`` pairs joined, which have no body in common."""
        owners = np.arange(len(self.owners))
        owners[self.pairs[1, chosen]] = self.pairs[0, chosen]
        return self._under(owners)


class Split(NamedTuple):
    """Objects 1..N, and for each the probability that its closest call was right."""

    labels: Integers
    bodies: Bodies
    certainty: Floats


def split_touching(
    clumps: Integers, spacing: Floats, relief: Floats | None, radius: float, bias: float
) -> Split:
    """``radius`` is that of a typical object, and a positive ``bias`` favours cuts."""
    basins, graph = Graph.of(clumps, spacing, relief, radius)
    graph = graph.with_single_objects(radius) if bias <= 0 else graph
    margins = np.full(len(graph.owners), np.inf)
    while True:
        odds = graph.evidence(radius) @ WEIGHTS - bias
        chosen = graph.best_pairs(odds)
        if not (chosen := chosen[odds[chosen] > 0]).size:
            break
        pairs = graph.pairs[:, chosen]
        margins[pairs[0]] = np.minimum(margins[pairs].min(axis=0), odds[chosen])
        graph = graph.joined(chosen)
    np.minimum.at(margins, graph.pairs.ravel(), np.tile(-odds, 2))
    kept, numbers = np.unique(graph.owners, return_inverse=True)
    return Split(numbers.astype(np.int32)[basins], graph.bodies[kept[1:]], expit(margins[kept[1:]]))
