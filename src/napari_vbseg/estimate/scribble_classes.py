"""What strokes teach: which grey levels are materials, and which class each belongs to.

A stroke that contradicts the automatic labels teaches only if its grey value sets it apart from the
class that it lies in. One on a speck of dust that looks like any object changes nothing elsewhere.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats, Integers
from ..core.statistics import median_sd
from ..models.mixture import LabelConstraints
from .initial_labels import Start

# Fewer flat pixels than this, or than this share of their kind, are a slip of the brush.
MIN_PIXELS, MIN_SHARE = 4, 0.05
# A material's values reach this many deviations from its level; typical ones this many.
REACH, TYPICAL = 2.5, 1.0
# Two materials have a valley between them if the histogram falls to this share of the lower one.
VALLEY = 0.4
# No material is taken to be more even than this share of the image's range.
MIN_SPREAD = 0.01
# A stroke enters the model only where the grey value gives its class this much weight. Elsewhere
# it just sets the label: the misfit would otherwise distort the noise level and the neighbours.
PLAUSIBLE = 0.2


class Material(NamedTuple):
    """Grey values about a ``level``, of the class ``label``, counted from 0."""

    level: float
    spread: float
    label: int

    @classmethod
    def of(cls, label: int, values: Floats) -> "Material":
        level = float(np.median(values))
        spread = median_sd(values - level)
        return cls(level, max(spread, MIN_SPREAD), label)

    def is_near(self, other: "Material") -> bool:
        return abs(self.level - other.level) <= TYPICAL * (self.spread + other.spread)

    def is_in_order_with(self, other: "Material") -> bool:
        return (self.level - other.level) * (self.label - other.label) > 0


@dataclass(frozen=True)
class _Host:
    """An automatic material, its flat pixels' ``values``, and what the strokes in it show."""

    material: Material
    values: Floats
    confirmed: Material | None
    lessons: list[Material]

    def without(self, lessons: list[Material]) -> Material | None:
        """What is left of it if these are materials of their own."""
        if self.confirmed and not any(self.confirmed.is_near(lesson) for lesson in lessons):
            return self.confirmed
        others = self.values
        for lesson in lessons:
            others = others[np.abs(others - lesson.level) > REACH * lesson.spread]
        enough = len(others) >= MIN_SHARE * len(self.values) + MIN_PIXELS
        return Material.of(self.material.label, others) if enough else None

    def has_apart(self, lesson: Material) -> bool:
        """Whether a valley in the histogram parts a ``lesson`` from the rest.

        Without one, its grey is also that of haze and halos, which it would claim.
        """
        rest = self.without([lesson])
        if rest is None or rest.is_near(lesson):
            return False
        # Six bins run from one level to the other, with a level in the middle of each end bin.
        low, high = sorted((rest.level, lesson.level))
        counts, _ = np.histogram(
            self.values, 6, (low - (high - low) / 10, high + (high - low) / 10)
        )
        return bool(counts.min() + MIN_PIXELS < VALLEY * min(counts[0], counts[-1]))


def _host(label: int, level: float, values: Floats, strokes: Integers, totals: Integers) -> _Host:
    enough = np.bincount(strokes, minlength=len(totals)) >= np.maximum(
        MIN_PIXELS, MIN_SHARE * totals
    )
    shown = {
        int(k): Material.of(int(k), values[strokes == k + 1]) for k in np.flatnonzero(enough[1:])
    }
    material = Material.of(label, values if values.size else np.array([level]))
    return _Host(material, values, shown.pop(label, None), list(shown.values()))


def _successor(host: _Host, elsewhere: list[Material]) -> Material | None:
    """A lesson that shows all of the host to be of another class, if its own is ``elsewhere``."""
    for lesson in host.lessons:
        is_whole = lesson.is_near(host.material) and not host.has_apart(lesson)
        own = (other for other in elsewhere if other.label == host.material.label)
        if is_whole and not host.confirmed and any(map(lesson.is_in_order_with, own)):
            return lesson
    return None


def scribble_materials(
    values: Floats, found: Integers, strokes: Integers, levels: Floats, classes: Integers
) -> list[Material] | None:
    """The materials that the strokes call for, in ascending order; None if they teach nothing.

    The first three arguments give, for each flat pixel, its restored value, its automatic material
    and its stroke (0 for none). The last two give each automatic material's level and class.
    """
    totals = np.bincount(strokes, minlength=1)
    hosts = [
        _host(int(label), level, values[found == index], strokes[found == index], totals)
        for index, (label, level) in enumerate(zip(classes, levels, strict=True))
    ]
    successors = [
        _successor(
            host,
            [m for other in hosts if other is not host for m in (other.material, *other.lessons)],
        )
        for host in hosts
    ]
    held = {(new or host.material).label for host, new in zip(hosts, successors, strict=True)}
    materials = []
    for host, successor in zip(hosts, successors, strict=True):
        # A class that has no other material takes what it is shown, valley or not.
        apart = [
            lesson
            for lesson in host.lessons
            if lesson is not successor and (lesson.label not in held or host.has_apart(lesson))
        ]
        rest = successor or (host.without(apart) if apart else None)
        materials += [*apart, rest] if rest else [host.material]
    lost = set(classes.tolist()) - {material.label for material in materials}
    if lost or materials == [host.material for host in hosts]:
        return None
    # A stroke across a border that the first run drew shows one material twice.
    distinct: list[Material] = []
    for material in sorted(materials):
        if (
            not distinct
            or material.label != distinct[-1].label
            or not material.is_near(distinct[-1])
        ):
            distinct.append(material)
    return distinct


def constraints_of(painted: Integers | Floats, classes: Integers, start: Start) -> LabelConstraints:
    """The plausible ones among strokes that are ``painted`` on the grid."""
    pixels = np.flatnonzero(painted)
    allowed = classes[:, None] + 1 == painted.ravel()[pixels]
    plausible = np.sum(start.shares(pixels) * allowed, axis=0) > PLAUSIBLE
    return LabelConstraints(pixels[plausible], allowed[:, plausible])
