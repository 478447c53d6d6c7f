"""A few informative crops, side by side: estimating on them costs the same for any image size."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..core.arrays import Booleans, Floats, Integers, Region, Shape
from ..models.observation import Observation
from .preprocessing import filled

# The number and size of crops of one plane, and of a volume.
FLAT_CROPS = (4, (1, 112, 112))
DEEP_CROPS = (3, (36, 44, 44))
# Unobserved pixels between crops, wider than any PSF that is estimated.
GAP = 20
# The places that one block offers are at least this share of a crop apart.
APART = 5 / 6

Place = tuple[int, ...]
# A grey value or an amount of edges, and where it was found.
Find = tuple[float, Place]


def _ranked(fields: list[Floats]) -> list[Floats]:
    """Each pixel's values in order, by odd-even transposition. `np.sort` is slow on so few."""
    for turn in range(len(fields)):
        for at in range(turn % 2, len(fields) - 1, 2):
            pair = fields[at : at + 2]
            fields[at : at + 2] = np.minimum(*pair), np.maximum(*pair)
    return fields


class Cells:
    """A block at ``corner``, in cells of two voxels a side whose medians no hot pixel moves."""

    def __init__(self, values: Floats, deep: bool, corner: Place = (0, 0, 0)) -> None:
        self.corner = corner
        self.sides = [2 if values.shape[axis] > 1 and (axis or deep) else 1 for axis in range(3)]
        self.window = [2 * side - 1 for side in self.sides]
        ranked = _ranked(self.members(values))
        self.is_usable = np.isfinite(ranked[0]) & np.isfinite(ranked[-1])
        self.is_even = self.is_usable & (ranked[0] == ranked[-1])
        median = ranked[(len(ranked) - 1) // 2] / 2 + ranked[len(ranked) // 2] / 2
        self.median = np.where(self.is_usable, median, 0)
        self.smooth = ndimage.uniform_filter(self.median, self.window)
        size = fitted_crop((DEEP_CROPS if deep else FLAT_CROPS)[1], values.shape)
        self._crop = np.clip(np.floor_divide(size, self.sides), 1, self.smooth.shape)

    def members(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """The first voxel of each cell, the second, and so on."""
        ends = np.subtract(values.shape, np.mod(values.shape, self.sides))
        return [values[tuple(map(slice, at, ends, self.sides))] for at in np.ndindex(*self.sides)]

    def edges(self, seen: NDArray[Any], size: Shape | None = None) -> Floats:
        """How many edges a crop round each cell holds, if it has this or the usual ``size``."""
        crop = self._crop if size is None else np.maximum(np.floor_divide(size, self.sides), 1)
        slopes = (np.abs(np.gradient(self.smooth, axis=a)) for a in range(3) if self._crop[a] > 1)
        edges = (sum(slopes) + np.float32(1e-6)) * seen
        return ndimage.uniform_filter(edges, crop.tolist(), mode="constant")

    def highest(self, score: Floats, among: Booleans, reported: Floats) -> Find:
        index = np.unravel_index(np.argmax(np.where(among, score, -np.inf)), among.shape)
        place = np.multiply(index, self.sides) + self.corner
        return float(reported[index]), tuple(place.tolist())

    def spaced(self, scores: Iterable[Floats], among: Booleans) -> Iterator[Find]:
        """Where each score is highest, away from the places that were found before."""
        free, apart = among.copy(), (APART * self._crop).astype(int)
        for score in takewhile(lambda _: free.any(), scores):
            yield (find := self.highest(score, free, score))
            cell = np.subtract(find[1], self.corner) // self.sides
            free[tuple(map(slice, np.maximum(cell - apart, 0), cell + apart + 1))] = False


def crops_at(places: Iterable[Place], size: Shape, shape: Shape) -> list[Region]:
    """A crop round each place, within the image, unless it would repeat an earlier one."""
    corners: list[NDArray[Any]] = []
    for place in places:
        corner = np.clip(np.subtract(place, np.array(size) // 2), 0, np.subtract(shape, size))
        if not any(np.all(np.abs(corner - other) <= np.array(size) // 16) for other in corners):
            corners.append(corner)
    return [tuple(slice(c, c + side) for c, side in zip(own, size, strict=True)) for own in corners]


def _least_masked(inside: Booleans, crop: Region) -> Region:
    """The crop, moved along x by up to half its width so that least of it is masked."""
    x, width = crop[2].start, crop[2].stop - crop[2].start
    first = max(x - width // 2, 0)
    strip = inside[crop[0], crop[1], first : x + width + width // 2]
    areas = np.convolve(np.count_nonzero(strip, axis=(0, 1)), np.ones(width, int), "valid")
    best = first + np.flatnonzero(areas == areas.max())
    x = best[np.abs(best - x).argmin()]
    return *crop[:2], slice(x, x + width)


def _regions(observation: Observation, count: int, size: Shape) -> list[Region]:
    """The busiest crop, those round the darkest and the brightest spot, and the next busiest."""
    cells = Cells(observation.values, deep=size[0] > 1)
    seen = np.array(cells.members(observation.observed), np.float32).mean(axis=0)
    edges = cells.edges(seen)
    finds = cells.spaced(
        [edges, -cells.smooth, cells.smooth, edges][:count], seen >= seen.max() / 2
    )
    crops = crops_at((place for _, place in finds), size, observation.values.shape)
    return [_least_masked(observation.inside, crop) for crop in crops]


def graded_regions(values: Floats, seen: Booleans, count: int, size: Shape) -> list[Region]:
    """Crops at even ranks from the quietest to the busiest, which together are like the image."""
    cells = Cells(values, deep=size[0] > 1)
    across = np.floor_divide(values.shape, size)
    places = np.argwhere(np.ones(across)) * size + np.floor_divide(size, 2)
    regions = [crops_at([place], size, values.shape)[0] for place in places]
    shares = np.array([seen[region].mean() for region in regions])
    edges = cells.edges(np.min(cells.members(seen), axis=0), size)[tuple((places // cells.sides).T)]
    order = [i for i in np.argsort(edges, kind="stable") if shares[i] >= shares.max() / 2]
    ranks = np.unique(np.linspace(0, len(order) - 1, count).round().astype(int))
    return [regions[order[rank]] for rank in ranks]


def fitted_crop(size: Shape, shape: Shape) -> Shape:
    """A crop within an image. A thin one makes up in width for what it lacks in depth."""
    side = round(size[-1] * math.sqrt(size[0] / min(size[0], shape[0])))
    return tuple(map(min, (size[0], side, side), shape))


def side_by_side(crops: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Crops along x, with gaps of 0 between."""
    spaced = [np.pad(crop, [(0, 0)] * (crop.ndim - 1) + [(0, GAP)]) for crop in crops]
    return np.concatenate(spaced, axis=-1)[..., :-GAP]


def places_of(regions: Iterable[Region], places: Integers | None = None) -> Integers:
    """The `Observation.places` of regions that lie `side_by_side`, cut from an image with these."""
    parts = []
    for z, y, x in regions:
        columns = np.arange(x.start, x.stop)
        own = np.outer([0, 0, 1], columns) if places is None else places[:, columns]
        own += np.array([[z.start], [y.start], [0]])
        parts.append(np.pad(own, [(0, 0), (GAP // 2,) * 2], "edge"))
    return np.concatenate(parts, axis=1)[:, GAP // 2 : -GAP // 2]


def informative_crops(
    observation: Observation, plan: tuple[int, Shape] | None = None
) -> Observation:
    """A small observation made of crops; the same object if the image is small already.

    ``plan`` is the number and the size of the crops, if not the usual ones.
    """
    shape = observation.values.shape
    count, size = plan or (DEEP_CROPS if observation.coupling[0] > 0 else FLAT_CROPS)
    budget = count * math.prod(size) * (1 + GAP / size[-1])
    if math.prod(shape) <= 1.2 * budget:
        return observation
    regions = _regions(observation, count, fitted_crop(size, shape))

    def joined(volume: NDArray[Any]) -> NDArray[Any]:
        return side_by_side(volume[region] for region in regions)

    observed = joined(observation.observed)
    return replace(
        observation,
        values=filled(joined(observation.values), observed),
        source=joined(observation.source),
        inside=joined(observation.inside),
        blank=joined(observation.blank),
        observed=observed,
        noisy=joined(observation.noisy),
        shape=observed.shape,
        places=places_of(regions, observation.places),
    )
