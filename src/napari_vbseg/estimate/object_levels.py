"""Bright objects on a background, each with a level of its own (equation 28).

In fluorescence one object can be ten times as bright as the next, so no single level describes
the class. Both levels are therefore local means, over a distance that follows the objects' size.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from ..core.arrays import Booleans, Floats, Integers
from ..core.statistics import median, median_sd, sample
from ..operators.distances import distance_to
from ..operators.pyramid import smoothed
from ..operators.smoothing import gaussian
from ..operators.stencil import ball_volume, dilated, eroded, face_links
from .initial_labels import FLAT, flatness, without_background
from .preprocessing import filled
from .scribble_classes import scribble_materials

# Distances, in radii of a typical object: the smoothing under which classes are decided, and the
# pitches of the local levels and of the background. Half or twice as much does nearly as well.
SMOOTHING, LEVEL_PITCH, BACKGROUND_PITCH = 0.1, 1.2, 5.0
# In pixels: the smoothing before the radius is known, and the least after.
FIRST_SIGMA, MIN_SIGMA = 1.5, 0.7
SIZING_ROUNDS, LEVEL_ROUNDS = 2, 3
# An outline lies at this share of its object's contrast: under a half, as a body thins at its rim.
OUTLINE = 0.4
# Objects are sought down to this share of the threshold that parts typical ones from the
# background, but not below this many deviations of the background.
DIMMEST, DETECTION_SDS = 0.45, 3.0
# Haze and debris seldom have the size of an object. A piece within these multiples of a typical
# one's size may therefore be fainter still.
TYPICAL_SIZES, FAINTEST, FAINT_SDS = (0.5, 2.5), 0.2, 4.0
# That holds above this radius, in pixels. Smaller objects have the size of blurs out of focus.
WELL_RESOLVED = 12
# A height is at a level if it differs from that by less than this share.
NEAR = 0.2
# No background is taken to be more even than this share of the image's range.
MIN_SPREAD = 1e-3
# A speck has less light than a typical object has within this many pixels, or half its radius.
SPECK = 2
# A piece is a phase, not an object, if it holds these shares of the bright pixels and of the image.
CONNECTED, LARGE = 0.5, 0.1
# The brighter half of mere noise stands less than this many deviations above the other.
BODY_SDS = 3.5
# Pores and small spots are not smoothed: detail of this many deviations and this share of the
# height. The second is needed because a restoration's noise has heavy tails.
DETAIL_SDS, DETAIL_SHARE = 5.0, 0.25


def _radius(inside: Booleans, coupling: Floats) -> float:
    """The greatest depth of the piece that a typical pixel lies in."""
    spacing = 1 / np.maximum(coupling, 1 / max(inside.shape))
    depth = distance_to(~inside, spacing)[inside]
    pieces = ndimage.label(inside, face_links(coupling))[0][inside] - 1
    radii = np.zeros(pieces.max() + 1, depth.dtype)
    np.maximum.at(radii, pieces, depth)
    return median(radii[pieces])


def _largest_share(inside: Booleans, coupling: Floats) -> float:
    sizes = np.bincount(ndimage.label(inside, face_links(coupling))[0][inside], minlength=1)
    return float(sizes.max() / max(sizes.sum(), 1))


def _are_separate(inside: Booleans, known: Booleans, coupling: Floats) -> bool:
    share = _largest_share(inside, coupling)
    return share > 0 and (share < CONNECTED or share * inside.sum() < LARGE * known.sum())


def separation(values: Floats) -> float:
    """How far apart Otsu's two classes lie, in deviations of the darker."""
    values = sample(values)
    bright = values > threshold_otsu(values)
    return (median(values[bright]) - median(values[~bright])) / (values[~bright].std() + 1e-9)


@dataclass(frozen=True)
class ObjectLevels:
    """What the objects of an image have in common. Heights are above the local background.

    Attributes
    ----------
    radius, height
        Those of a typical object.
    background, spread
        The background's typical level and its deviation.
    threshold
        The height that parts typical objects from the background.
    is_shaded
        Whether the background drifts by as much as the objects rise above it.
    floor
        Nothing lower belongs to an object.
    variation
        How much the height varies over the objects' insides, as a share of the typical one.
    debris
        A piece whose inside is lower than this is no object.
    """

    radius: float
    background: float
    threshold: float
    is_shaded: bool
    spread: float = 0.0
    height: float = 0.0
    floor: float = 0.0
    variation: float = 0.0
    debris: float = 0.0

    @classmethod
    def of(
        cls, image: Floats, known: Booleans, coupling: Floats, packed: bool = False
    ) -> "ObjectLevels | None":
        """None if the image's bright part is not made of separate objects, or ``packed`` ones."""
        model = cls._fitted(image, known, coupling)
        if model is None or packed:
            return model
        # A threshold that one piece has set says nothing of the others, so they are sought again.
        found = known & (model.heights(image, known, coupling) > model.threshold)
        if _largest_share(found, coupling) > CONNECTED:
            rest = known & ~dilated(found, face_links(coupling), round(3 * FIRST_SIGMA))
            dimmer = cls._fitted(filled(image, rest), rest, coupling) if rest.any() else None
            if dimmer and dimmer.are_bodies(image, rest, coupling):
                model = dimmer
        # The bright parts of a phase can look separate, until its dim parts are added.
        found = known & (model.logits(image, known, coupling)[1] > 0)
        return model if _are_separate(found, known, coupling) else None

    def are_bodies(self, image: Floats, known: Booleans, coupling: Floats) -> bool:
        """Whether the objects are several, and neither noise nor the glow of a brighter one."""
        if self.height <= BODY_SDS * self.spread or self.radius <= 3 * FIRST_SIGMA:
            return False
        found = known & (self.logits(image, known, coupling)[1] > 0)
        return _largest_share(found, coupling) < CONNECTED

    @classmethod
    def _fitted(cls, image: Floats, known: Booleans, coupling: Floats) -> "ObjectLevels | None":
        heights = gaussian(image, FIRST_SIGMA * coupling)
        flattened = without_background(heights, known, coupling)
        is_shaded = bool(separation(sample(flattened, known)) > separation(sample(heights, known)))
        heights = flattened if is_shaded else heights
        threshold = float(threshold_otsu(sample(heights, known)))
        inside = known & (heights > threshold)
        background = median(sample(heights, known & ~inside))
        model = cls(0.0, background, threshold - background, is_shaded)
        for _ in range(SIZING_ROUNDS):
            if not inside.any() or inside.sum() == known.sum():
                return None
            model = replace(model, radius=_radius(inside, coupling))
            heights = model.heights(image, known, coupling)
            spread = median_sd(sample(heights, known & ~inside))
            spread = max(spread, MIN_SPREAD * float(heights[known].max()))
            # Photon noise and the objects' differences both grow with the height.
            roots = np.sqrt(np.maximum(sample(heights, known), 0) + 2 * spread)
            threshold = float(threshold_otsu(roots)) ** 2 - 2 * spread
            model = replace(model, spread=spread, threshold=threshold)
            inside = known & (heights > threshold)
        if threshold <= 0 or not inside.any():
            return None
        cores = eroded(inside, face_links(coupling), 2)
        height = median(sample(heights, inside))
        return replace(
            model,
            radius=_radius(inside, coupling),
            height=height,
            floor=model._automatic_floor,
            variation=float(heights[cores if cores.any() else inside].std()) / height,
        )

    @property
    def _sigma(self) -> float:
        return max(SMOOTHING * self.radius, MIN_SIGMA)

    @property
    def _automatic_floor(self) -> float:
        """The `floor` before any stroke has lowered it."""
        return min(max(DIMMEST * self.threshold, DETECTION_SDS * self.spread), self.threshold)

    def heights(self, image: Floats, known: Booleans, coupling: Floats) -> Floats:
        """The image at the objects' scale, less its background."""
        smooth = gaussian(image, self._sigma * coupling) - self.background
        heights = without_background(smooth, known, coupling) if self.is_shaded else smooth
        # A large dim object would pass for background, were only typical ones left out.
        for _ in range(3):
            near = dilated(heights > self._automatic_floor, face_links(coupling), 2)
            pitch = BACKGROUND_PITCH * self.radius
            heights = smooth - smoothed(smooth, known & ~near, coupling, pitch, 0.0)
        # Glow and dim objects raise a mean, but not the median.
        return heights - median(sample(heights, known & ~near))

    def share_at(self, levels: Floats, image: Floats, known: Booleans, coupling: Floats) -> float:
        """How much of the objects' insides is about as high as one of these ``levels``."""
        heights = self.heights(image, known, coupling)
        inside = known & (heights > self.floor)
        cores = eroded(inside, face_links(coupling), 3)
        values = sample(heights[cores if cores.any() else inside])
        return float(
            np.mean(np.any(np.abs(values - levels[:, None]) < NEAR * levels[:, None], axis=0))
        )

    def _detail(self, image: Floats, heights: Floats, known: Booleans, coupling: Floats) -> Floats:
        """What the smoothing took away, where it stands out from the texture and the noise."""
        sigmas = MIN_SIGMA, self._sigma
        detail = np.subtract(*(gaussian(image, own * coupling) for own in sigmas))
        inside = heights > self.threshold
        noise = median_sd(sample(detail, known & ~inside))
        texture = median_sd(detail[known & inside] / heights[known & inside])
        usual = np.maximum(noise, texture * heights)
        least = DETAIL_SHARE * np.where(inside, heights, self.height)
        return detail * (np.abs(detail) > np.maximum(DETAIL_SDS * usual, least))

    def _rejected(self, heights: Floats, inside: Booleans, coupling: Floats) -> Booleans:
        """The pieces that are specks of noise, or debris."""
        pieces, count = ndimage.label(inside, face_links(coupling))
        numbers, speck = pieces[inside], np.prod(np.clip(self.radius * coupling / 2, 1, SPECK))
        rejected = np.bincount(numbers, heights[inside], 1) < speck * self.height
        if self.debris and count:
            rejected[1:] |= (
                ndimage.median(heights[inside], numbers, np.arange(1, count + 1)) < self.debris
            )
        return inside & rejected[pieces]

    def logits(self, image: Floats, known: Booleans, coupling: Floats) -> Floats:
        """(2, Z, Y, X), each pixel's log likelihood of being background and of being an object."""
        heights = self.heights(image, known, coupling)
        heights += self._detail(image, heights, known, coupling)
        odds = self._odds(heights, known, coupling)
        faintest = max(FAINTEST * self.threshold, FAINT_SDS * self.spread)
        if faintest < self.floor and self.radius > WELL_RESOLVED:
            faint = replace(self, floor=faintest)._odds(heights, known, coupling)
            odds = np.where(self._are_missed(faint > 0, odds > 0, coupling), faint, odds)
        return np.array([-odds / 2, odds / 2], np.float32)

    def _are_missed(self, faint: Booleans, found: Booleans, coupling: Floats) -> Booleans:
        """The ``faint`` pieces that were not ``found``, and have the size of a typical object."""
        pieces, count = ndimage.label(faint, face_links(coupling))
        sizes, known = (np.bincount(pieces[own], None, count + 1) for own in (faint, faint & found))
        typical = ball_volume(self.radius, 1 / coupling[coupling > 0])
        is_typical = (sizes > TYPICAL_SIZES[0] * typical) & (sizes < TYPICAL_SIZES[1] * typical)
        return (is_typical & (2 * known < sizes))[pieces]

    def _odds(self, heights: Floats, known: Booleans, coupling: Floats) -> Floats:
        pitch = max(LEVEL_PITCH * self.radius, 2)
        inside = heights > self.floor
        for _ in range(LEVEL_ROUNDS):
            low = smoothed(heights, known & ~inside, coupling, pitch, 0.0)
            high = smoothed(heights, known & inside, coupling, pitch, self.height)
            outline = np.maximum(low + OUTLINE * (high - low), self.floor)
            inside = heights > outline
        step = np.maximum(outline - low, self.floor / 2) / OUTLINE
        noise = median_sd((heights / np.maximum(high, self.floor) - 1)[inside])
        odds = (heights - outline) * step / (self.spread**2 + (noise * step) ** 2 / 2)
        odds[self._rejected(heights, inside, coupling)] *= -1
        return odds

    def taught(self, heights: Floats, labels: Integers, strokes: Integers) -> "ObjectLevels":
        """With the floor under objects that the ``labels`` missed, and without dim debris."""
        model, missed = self, median(heights[(strokes == 2) & (labels != 2)])
        if missed > (least := DETECTION_SDS * self.spread):
            model = replace(model, floor=min(self.floor, max(OUTLINE * missed, least)))
        flat = flatness(heights, labels > 0) > FLAT
        levels = np.array([0, self.height])
        materials = scribble_materials(
            heights[flat], labels[flat] - 1, strokes[flat], levels, self.classes
        )
        for lower, upper in pairwise(materials or ()):
            if (lower.label, upper.label) == (0, 1) and lower.level > self.floor:
                return replace(model, debris=(lower.level + upper.level) / 2)
        return model

    @property
    def classes(self) -> Integers:
        return np.arange(2)

    @property
    def reach(self) -> float:
        """How many pixels away an object still changes the outlines."""
        return 2 * LEVEL_PITCH * self.radius
