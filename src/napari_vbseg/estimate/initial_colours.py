"""The first labels of channels that share them: clusters of the restored pixels' colours."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from ..backend import CPU, Device
from ..core.arrays import Floats, Integers
from ..core.validation import InputError
from ..models.problem import Problem
from .candidates import CandidateFitter
from .initial_labels import FLAT, MAX_PEAKS, Start, flatness
from .known_classes import MIN_PIXELS

# Colours are counted in cells, this many across the widest channel.
CELLS = 48
# Clustering this power of the counts lets a rare phase claim a class.
RARE_POWER = 0.5
LLOYD_STEPS = 12
# Two clusters are materials of their own if they are this many deviations apart. The halves of a
# normal peak are 2.7 apart, and those of an even continuum 3.5.
APART = 4.5
# A channel tells two classes apart if their step is this share of its largest.
REAL_STEP = 0.25
# A pixel's first shares fall off over this part of the distance between the nearest two classes.
SOFTNESS = 0.4


@dataclass(frozen=True)
class JointStart(Start):
    """One channel's levels, in any order, and the (K, N) ``weights`` that all channels share."""

    weights: Floats = field(kw_only=True)

    def shares(self, pixels: Integers | slice, device: Device = CPU) -> Floats:
        return device.put(self.weights)[:, pixels]


class _Palette:
    """The colours of flat pixels, binned."""

    def __init__(self, colours: Floats) -> None:
        self.cell = max(float(np.ptp(colours, axis=0).max()), 1e-6) / CELLS
        cells, self.counts = np.unique(np.round(colours / self.cell), axis=0, return_counts=True)
        self.colours, self.weights = cells * self.cell, self.counts**RARE_POWER

    def members(self, centres: Floats) -> list[Integers]:
        nearest = cdist(self.colours, centres).argmin(axis=1)
        return [np.flatnonzero(nearest == k) for k in range(len(centres))]

    def settled(self, centres: Floats, weights: Floats, held: int = 0) -> Floats:
        """Lloyd's iteration, which leaves the first ``held`` centres where they are."""
        centres = centres.copy()
        for _ in range(LLOYD_STEPS):
            for k, own in enumerate(self.members(centres)):
                if own.size and k >= held:
                    centres[k] = np.average(self.colours[own], axis=0, weights=weights[own])
        return centres

    def scatter(self, centres: Floats) -> float:
        return float(self.weights @ cdist(self.colours, centres, "sqeuclidean").min(axis=1))

    def with_one_more(self, centres: Floats, held: int) -> Floats | None:
        """The best of the clusterings that add the worst-served colour of one cluster."""
        cost = self.weights * cdist(self.colours, centres, "sqeuclidean").min(axis=1)
        seeds = [own[cost[own].argmax()] for own in self.members(centres) if own.size > 1]
        rivals = (np.vstack([centres, self.colours[seed]]) for seed in seeds)
        settled = [self.settled(rival, self.weights, held) for rival in rivals]
        return min(settled, key=self.scatter, default=None)

    def are_apart(self, centres: Floats, only_first: bool = False) -> bool:
        """Whether every two centres, or else the first and each other, are separate materials."""
        members = self.members(centres)
        if any(self.counts[own].sum() < MIN_PIXELS for own in members):
            return False
        for pair in combinations(range(len(centres)), 2):
            if only_first and pair[0]:
                break
            line = np.subtract(*centres[list(pair)])
            along = [self.colours[members[k]] @ line / np.linalg.norm(line) for k in pair]
            counts = [self.counts[members[k]] for k in pair]
            means = [np.average(x, weights=n) for x, n in zip(along, counts, strict=True)]
            squares = [
                np.average((x - mean) ** 2, weights=n)
                for x, mean, n in zip(along, means, counts, strict=True)
            ]
            if abs(means[0] - means[1]) < APART * np.sqrt(np.mean(squares) + self.cell**2 / 12):
                return False
        return True

    def clusters(self, shown: Floats, given: int | None, fewest: int) -> Floats:
        """Centres that begin with the ``shown`` ones: ``given`` many, or as many as lie apart."""
        centres = shown if len(shown) else np.average(self.colours, 0, self.weights)[None]
        best = centres
        while len(centres) < (given or MAX_PEAKS):
            more = self.with_one_more(centres, len(shown))
            if more is None:
                break
            centres = more
            if len(centres) <= fewest or (given and fewest > 1) or self.are_apart(centres):
                best = centres
        return self.settled(best, self.counts.astype(float), len(shown))


def _step_that_counts(levels: Floats, noise_sd: float) -> float:
    steps = np.diff(np.sort(levels))
    real = steps[steps >= REAL_STEP * steps.max(initial=0)]
    return max(float(real.min(initial=np.inf if real.size else 1.0)), noise_sd)


def _known_centres(
    known: Sequence[Sequence[Sequence[float]]], fitters: Sequence[CandidateFitter]
) -> tuple[Floats, Integers]:
    sizes = {tuple(map(len, groups)) for groups in known}
    if len(sizes) != 1:
        raise InputError("Channels that share their labels need as many levels each.")
    observations, (counts,) = [fitter.problem.observation for fitter in fitters], sizes
    pairs = zip(known, observations, strict=True)
    levels = [(np.concatenate(groups) - own.offset) / own.scale for groups, own in pairs]
    return np.transpose(levels), np.repeat(np.arange(len(counts)), counts)


def starts_at(
    problems: Sequence[Problem],
    images: Sequence[Floats],
    centres: Floats,
    noise: Floats,
    least_gap: float,
) -> list[JointStart]:
    """Each channel's start from the materials' colours, which are in units of its ``noise``."""
    others = ~np.eye(len(centres), dtype=bool)
    nearest = np.min(cdist(centres, centres), where=others, initial=np.inf)
    squares: Any = 0
    for problem, image, sd, own in zip(problems, images, noise, centres.T, strict=True):
        # What was filled in for a missing pixel says nothing about its colour.
        is_present = problem.grid.extend(np.isfinite(problem.observation.source)).ravel()
        squares += is_present * (image.ravel() / sd - own[:, None]) ** 2
    softness = SOFTNESS * max(nearest, least_gap)
    weights = special.softmax(-squares / (2 * softness**2), axis=0).astype(np.float32)
    return [
        JointStart(image, levels, gap=_step_that_counts(levels, sd), weights=weights)
        for image, levels, sd in zip(images, (centres * noise).T, noise, strict=True)
    ]


def _clustered(
    palette: _Palette,
    shown: Floats,
    labels: Integers,
    given: int | None,
    fewest: int,
    noise: Floats,
) -> tuple[Floats, Integers]:
    """Centres and their classes. Those that are not ``shown`` are numbered from dark to bright."""
    centres = palette.clusters(shown, given, max(fewest, int(labels.max(initial=0))))
    # A lone material is a solid without pores, as it is in one channel.
    first = int(len(centres) == 1 and (given or 0) > 1)
    unpainted = np.setdiff1d(np.arange(first, first + len(centres)), labels - 1)
    ranks = np.argsort(np.argsort(centres[len(labels) :] @ noise))
    return centres, np.concatenate([labels - 1, unpainted[ranks]]).astype(int)


def _taught(
    palette: _Palette,
    shown: Floats,
    labels: Integers,
    given: int | None,
    fewest: int,
    noise: Floats,
) -> tuple[Floats, Integers]:
    """Strokes of several classes start those. Those of one class correct the automatic classes."""
    if len(labels) == 1:
        centres, classes = _clustered(palette, shown[:0], labels[:0], given, fewest, noise)
        if labels[0] - 1 in classes:
            more = palette.settled(np.vstack([shown, centres]), palette.weights, held=1)
            is_material = palette.are_apart(more, only_first=True)
            return (more, np.append(labels - 1, classes)) if is_material else (centres, classes)
    return _clustered(palette, shown, labels, given, fewest, noise)


def joint_starts(
    fitters: Sequence[CandidateFitter],
    given: int | None,
    fewest: int,
    known: Sequence[Sequence[Sequence[float]]] | None,
    painted: Integers | None,
) -> tuple[list[JointStart], Integers]:
    """A start for each channel, and the class of each material, from 0.

    There are ``given`` materials, or else at least ``fewest``. They are the ``known`` levels of
    each channel, if any; otherwise they follow from the colours, and from what is ``painted``.
    """
    images = [fitter.starts.image for fitter in fitters]
    noise = np.array([fitter.noise_sd for fitter in fitters])
    colours = np.stack([image.ravel() for image in images], axis=1) / noise.astype(np.float32)
    observed = np.all([fitter.problem.support for fitter in fitters], axis=0)
    if not observed.any():
        raise InputError("No pixel has a usable value in every channel.")
    flat = np.min([flatness(image, observed) for image in images], axis=0)[observed]
    usable = colours[observed.ravel()][flat >= min(FLAT, np.median(flat))]
    palette = _Palette(usable)

    if known:
        centres, classes = _known_centres(known, fitters)
        centres = centres / noise
        present = np.array([palette.counts[own].sum() for own in palette.members(centres)])
        present = present >= min(MIN_PIXELS, present.max())
        centres, classes = centres[present], classes[present]
    else:
        strokes = np.zeros(1, int) if painted is None else painted.ravel()
        labels = np.unique(strokes[strokes > 0])
        shown = np.array([np.median(colours[strokes == label], axis=0) for label in labels])
        centres, classes = _taught(palette, shown, labels, given, fewest, noise)

    problems = [fitter.problem for fitter in fitters]
    return starts_at(problems, images, centres, noise, palette.cell), classes
