"""Indications: places in a radiograph that are darker than its background, by any amount.

A ray crosses sound metal as well as the defect, so a defect has no grey level of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from ..core.arrays import Booleans, Floats, Integers, Region
from ..core.statistics import clipped_sd, quantiles, sample
from ..models.observation import Observation
from ..operators.smoothing import gaussian, local_max
from ..operators.stencil import SQUARE, eroded
from .linear_indications import bridges
from .matched_filters import GRAIN_SIGMA, ORIENTATIONS, REACH, SURE, Clutter, dark_features
from .preprocessing import filled
from .weld_profile import WeldProfile

# In pixels: the least side of an image with a background, and the scale of its grain's strength.
MIN_SIDE, GAIN_SIGMA = 32, 20
# A bead is rougher than the plate, so this many ranges of height have their own grain.
ZONES = 4
# Clipped pixels show no grain, so it is nowhere taken to be under this share of the usual.
WEAKEST = 0.6
# In deviations of the filtered grain: a valley or a place that is hidden from the background's
# fit, and an indication.
VALLEY_SDS, SUSPECT_SDS, FOUND_SDS = 2.5, 4.5, 5.5
# A weld's flank lies within this range of pixels from where the spline has it. The steepest
# pixels, from this quantile on, show how far.
FLANK_ERRORS, STEEP = (0.5, 2.0), 0.85
# An indication is brighter on two opposite sides, which a misfit of the background is not: by this
# share of its depth, this many deviations of the grain, and this many standard errors.
RISE, RISE_SDS, RISE_ERRORS = 0.25, 1.0, 3.0
# One that is this many deviations deep needs no such test, so it may lie in a corner.
DEEP_SDS = 3.0
# A crack goes on between two of its pieces if it stays this many deviations deep.
FAINT_SDS = 1.5


def _grain_strength(values: Floats, known: Booleans) -> Floats:
    """The finest detail's local size over its usual one. Dense film is grainier."""
    detail = np.abs(values - gaussian(values[None], 1)[0])
    detail = np.minimum(detail, 4 * clipped_sd(detail[known])) * known
    sums, weights = (ndimage.uniform_filter(own, 3 * GAIN_SIGMA) for own in (detail, known * 1.0))
    return sums / np.maximum(weights * detail[known].mean(), 1e-12)


def _lies_between_brighter(
    values: Floats, sound: Booleans, body: Integers, angle: float, least: float
) -> bool:
    """Whether, along some direction, both sides of a ``body`` of pixels rise by ``least``."""
    for turn in angle + np.arange(ORIENTATIONS) * np.pi / ORIENTATIONS:
        direction = np.array([np.sin(turn), np.cos(turn)])
        strips = np.rint(body @ (direction[1], -direction[0])).astype(int)
        chords = np.bincount(strips - strips.min())[strips - strips.min()]
        rises = []
        for sign in (-1, 1):
            side = np.rint(body + sign * np.outer(chords + GRAIN_SIGMA, direction)).astype(int)
            seen = np.all((side >= 0) & (side < values.shape), axis=1)
            seen[seen] = sound[tuple(side[seen].T)]
            rise = values[tuple(side[seen].T)] - values[tuple(body[seen].T)]
            rises.append(rise.mean() if 4 * len(rise) > len(body) else -np.inf)
        if min(rises) > least:
            return True
    return False


@dataclass(frozen=True)
class Radiograph:
    """A ``box`` of a 2-D image as a background, grain, and indications with these log odds."""

    profile: WeldProfile
    cells: Floats
    logits: Floats
    box: Region = ()

    @classmethod
    def of(cls, values: Floats, known: Booleans, box: Region = ()) -> "Radiograph":
        """With a first background, and no indications yet."""
        profile = WeldProfile(values, known)
        return cls(profile, profile.fitted(known), np.full_like(values, -SURE), box)

    @cached_property
    def background(self) -> Floats:
        return self.profile.enlarged(self.cells)

    @cached_property
    def zones(self) -> Integers:
        """Numbers from the plate to the crest of the bead. A toe goes with the flank above it."""
        heights = self.profile.enlarged(self.profile.levelled(self.cells))
        plate, crest = quantiles(heights[self.profile.known], (0.02, 0.98))
        steps = np.linspace(plate, crest, ZONES + 1)
        return local_max(np.digitize(heights, steps[1:-1]).astype(np.uint8), REACH + 1)

    @cached_property
    def loss(self) -> Floats:
        return (self.background - self.profile.values) * self.profile.known

    def smooth_loss(self, sigma: float) -> Floats:
        return gaussian(self.loss[None], sigma)[0]

    def grain(self, sigma: float) -> float:
        """Its standard deviation under a Gaussian filter."""
        sound = self.profile.known & (self.logits < 0)
        return max(clipped_sd(sample(self.smooth_loss(sigma), sound)), 1e-6)

    @property
    def unevenness(self) -> float:
        """The grain's strength where it is strong, over that where it is weak."""
        known = self.profile.known
        weak, strong = quantiles(_grain_strength(self.profile.values, known)[known], (0.02, 0.98))
        return float(strong / max(weak, 1e-6))

    def _valleys(self, grain: float) -> Booleans:
        depth = self.profile.enlarged(self.profile.valleys(self.cells)) / (VALLEY_SDS * grain)
        valleys = ndimage.binary_propagation(depth > 1, mask=depth > 1 / 3)
        return local_max(valleys, 2 * self.profile.cell + 1)

    def _flank_error(self, sound: Booleans) -> Floats:
        """The background's error where it slopes, since a bead's edge is not straight."""
        slopes = np.hypot(*np.gradient(self.background))
        steep = sound & (slopes >= quantiles(slopes[sound], STEEP))
        # An indication can only darken, so the bright side shows the misfit alone.
        gains = -self.smooth_loss(GRAIN_SIGMA)[steep]
        excess = max(clipped_sd(gains[gains > 0]) ** 2 - self.grain(GRAIN_SIGMA) ** 2, 0)
        shift = np.clip(np.sqrt(excess) / (slopes[steep].mean() + 1e-9), *FLANK_ERRORS)
        return slopes * float(shift)

    def _confirmed(
        self, logits: Floats, darkened: Booleans, first: Floats, flanks: Floats
    ) -> Booleans:
        """``first`` is the loss under a background from which nothing was hidden."""
        profile, loss = self.profile, self.loss
        grain, deep = self.grain(GRAIN_SIGMA), DEEP_SDS * self.grain(GRAIN_SIGMA / 2)
        pieces, count = ndimage.label(darkened)
        kept, sound = np.zeros(count + 1, bool), profile.known & (logits <= 0)
        for number, body in ndimage.value_indices(pieces * (logits > 0), ignore_value=0).items():
            error = GRAIN_SIGMA * np.sqrt(4 * np.pi / len(body[0]))
            least = max(RISE * loss[body].mean(), grain * np.hypot(RISE_SDS, RISE_ERRORS * error))
            wander = RISE_ERRORS * flanks[body].mean()
            kept[number] = first[body].mean() > deep + wander or _lies_between_brighter(
                profile.values, sound, np.transpose(body), profile.angle, max(least, wander)
            )
        return kept[pieces]

    def searched(self) -> "Radiograph":
        """With its indications, and the background of the rest."""
        profile, known, grain = self.profile, self.profile.known, self.grain(GRAIN_SIGMA)
        found, hidden = self, self._valleys(grain)
        strength = np.maximum(_grain_strength(profile.values, known), WEAKEST)
        for least in (SUSPECT_SDS, FOUND_SDS):
            sound = known & ~hidden if 4 * np.sum(known & ~hidden) > known.sum() else known
            found = replace(found, cells=profile.fitted(sound) if hidden.any() else self.cells)
            flanks = found._flank_error(sound)
            clutter = Clutter(sound, self.zones, flanks)
            logits, darkened = dark_features(found.loss / strength, known, clutter, least)
            darkened = found._confirmed(logits, darkened, self.loss, flanks)
            found = replace(found, logits=np.where(darkened, logits, np.float32(-SURE)))
            hidden = local_max(darkened, 5)
        dark = found.smooth_loss(GRAIN_SIGMA) > FAINT_SDS * found.grain(GRAIN_SIGMA)
        joins = known & bridges(found.logits > 0, dark)
        return replace(found, logits=np.where(joins, np.float32(SURE), found.logits))


def radiographs_in(observation: Observation) -> list[Radiograph]:
    """Each separate part of a 2-D image: a sample of crops has several."""
    pieces, _ = ndimage.label(observation.inside[0])
    found = []
    for number, box in enumerate(ndimage.find_objects(pieces), start=1):
        known = observation.observed[0][box] & (pieces[box] == number)
        is_wide = min(known.shape) >= MIN_SIDE
        if is_wide and eroded(known[None], SQUARE, 4, beyond=True).sum() >= MIN_SIDE**2:
            found.append(Radiograph.of(observation.values[0][box], known, box))
    return found


@dataclass(frozen=True)
class Indications:
    """An image's log odds of an indication, and its background less the mean, as (1, Y, X)."""

    logits: Floats
    drift: Floats

    @classmethod
    def of(cls, observation: Observation, parts: Sequence[Radiograph] = ()) -> "Indications":
        """From its ``parts``, if those have been searched already."""
        parts = parts or [own.searched() for own in radiographs_in(observation)]
        logits, drift = np.full_like(observation.values, -SURE), np.zeros_like(observation.values)
        level = observation.values[observation.observed].mean()
        for own in parts:
            box = own.box
            # Hot and dead pixels go with their neighbours.
            logits[0][box] = np.maximum(logits[0][box], filled(own.logits, own.profile.known))
            drift[0][box] = own.background - level
        return cls(logits, drift)
