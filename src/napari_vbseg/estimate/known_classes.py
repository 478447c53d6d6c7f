"""Classes that were learnt on another image, so that their numbers mean the same in this one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from ..core.arrays import Booleans, Floats, Integers
from ..core.validation import InputError, check_number
from ..models.observation import Observation
from ..models.options import MAX_CLASSES
from .initial_labels import FLAT, Start, flatness

Levels = Sequence[float | Sequence[float]]

# An image's own levels are the known ones if their contrast differs by less than this factor, as
# after bleaching, and those in between by less than this share of it.
MAX_FADING, MAX_SHIFT = 10.0, 0.15
# A material is present if this many pixels are nearest to its level.
MIN_PIXELS = 4


def checked_levels(levels: Any, n_classes: int | None) -> tuple[tuple[float, ...], ...]:
    """For each class, the levels of its materials."""
    if not isinstance(levels, list | tuple | np.ndarray):
        raise InputError(f"levels must list a grey value for each class, not be {levels!r}.")
    groups = [own if isinstance(own, list | tuple | np.ndarray) else [own] for own in levels]
    values = [value for group in groups for value in group]
    for value in values:
        check_number("A level", value, signed=True)
    if not values or max(len(groups), len(values)) > MAX_CLASSES:
        raise InputError(f"levels must hold from 1 to {MAX_CLASSES} grey values.")
    if n_classes not in (None, len(groups)):
        raise InputError(
            f"{n_classes} classes were asked for, but the learnt levels are for {len(groups)}. "
            "Leave either out."
        )
    return tuple(tuple(map(float, group)) for group in groups)


def _resemble(found: Floats, known: Floats) -> bool:
    own, known = found - found[0], known - known[0]
    return bool(
        1 / MAX_FADING < own[-1] / known[-1] < MAX_FADING
        and np.abs(own / own[-1] - known / known[-1]).max() < MAX_SHIFT
    )


@dataclass(frozen=True)
class KnownClasses:
    """Materials' ascending ``levels`` in the solver's units, and the class of each, from 0."""

    levels: Floats
    classes: Integers

    @classmethod
    def of(cls, groups: Sequence[Sequence[float]], observation: Observation) -> "KnownClasses":
        levels, first = np.unique(np.concatenate(groups), return_index=True)
        classes = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        return cls((levels - observation.offset) / observation.scale, classes[first])

    def matching(self, found: Floats) -> Integers | None:
        """The materials that an image's own ascending levels are, up to a change of exposure.

        None if there are no such, or if the known levels serve as they are.
        """
        count, nearest = len(self.levels), self.nearest(found)
        if len(found) == 1 or (len(found) < count and len(set(nearest)) == len(found)):
            return None
        subsets = map(np.array, combinations(range(count), len(found)))
        alike = (subset for subset in subsets if _resemble(found, self.levels[subset]))
        return min(alike, key=lambda own: np.abs(self.levels[own] - found).sum(), default=None)

    def nearest(self, values: Floats) -> Integers:
        """The material whose level is nearest to each grey value."""
        return np.digitize(values, (self.levels[1:] + self.levels[:-1]) / 2)

    def start(self, image: Floats, observed: Booleans) -> Start:
        """From the levels that a restored ``image`` has."""
        nearest, count = self.nearest(image), len(self.levels)
        anywhere = np.bincount(nearest[observed], minlength=count)
        sizes = np.bincount(nearest[observed & (flatness(image, observed) > FLAT)], minlength=count)
        # Every border passes through the levels between its sides, but no border goes beyond them.
        ends = np.flatnonzero(anywhere >= min(MIN_PIXELS, anywhere.max()))[[0, -1]]
        sizes[ends] = MIN_PIXELS
        return Start(image, self.levels[sizes >= MIN_PIXELS])
