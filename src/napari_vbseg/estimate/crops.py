"""A few informative crops, side by side: estimating on them costs the same for any image size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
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
# Blocks of this many pixels a side are averaged, so that noise does not choose the crops.
BLOCK = 2


def _block_means(values: Floats, block: Shape) -> Floats:
    counts = [size // side for size, side in zip(values.shape, block, strict=True)]
    whole = values[tuple(slice(n * side) for n, side in zip(counts, block, strict=True))]
    for axis, side in enumerate(block):
        parts = (whole[(slice(None),) * axis + (slice(i, None, side),)] for i in range(side))
        whole = np.mean(list(parts), axis=0)
    return whole


def busyness(values: Floats, seen: NDArray[Any], window: Sequence[int]) -> Floats:
    """How many edges the ``window`` round each pixel holds."""
    edges = sum(np.abs(np.gradient(values, axis=a)) for a in range(3) if window[a] > 1) * seen
    return ndimage.uniform_filter(edges + np.float32(1e-6) * seen, window, mode="constant")


def _least_masked(inside: Booleans, corner: Integers, size: Shape) -> int:
    """The nearest x for a crop, within half its width, at which least of it is masked."""
    z, y, x = corner
    first, width = max(x - size[2] // 2, 0), size[2]
    strip = inside[z : z + size[0], y : y + size[1], first : x + width + width // 2]
    areas = np.convolve(np.count_nonzero(strip, axis=(0, 1)), np.ones(width, int), "valid")
    best = first + np.flatnonzero(areas == areas.max())
    return int(best[np.abs(best - x).argmin()])


def _regions(observation: Observation, count: int, size: Shape) -> list[Region]:
    """Crops round the darkest and the brightest spot, where rare phases are, then the busiest."""
    block = tuple(min(BLOCK, side) for side in size)
    smoothing = [3 if side > 1 else 1 for side in size]
    values = ndimage.uniform_filter(_block_means(observation.values, block), smoothing)
    seen = _block_means(observation.observed.astype(np.float32), block)
    window = [side // b for side, b in zip(size, block, strict=True)]
    busy = busyness(values, seen, window)
    free, regions = seen > 0, []
    for index in range(count):
        score = (busy, -values, values)[index] if index < 3 else busy
        centre = np.unravel_index(np.argmax(np.where(free, score, -np.inf)), free.shape)
        corner = np.multiply(centre, block) - np.array(size) // 2
        corner = np.clip(corner, 0, np.subtract(observation.values.shape, size))
        corner[2] = _least_masked(observation.inside, corner, size)
        regions.append(tuple(slice(c, c + side) for c, side in zip(corner, size, strict=True)))
        near = zip(corner // block, window, strict=True)
        free[tuple(slice(max(c - side // 3, 0), c + side + side // 3) for c, side in near)] = False
        if not free.any():
            break
    return regions


def fitted_crop(size: Shape, shape: Shape) -> Shape:
    """A crop within an image. A thin one makes up in width for what it lacks in depth."""
    side = round(size[-1] * math.sqrt(size[0] / min(size[0], shape[0])))
    return tuple(map(min, (size[0], side, side), shape))


def side_by_side(crops: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Crops along x, with gaps of 0 between."""
    spaced = [np.pad(crop, [(0, 0)] * (crop.ndim - 1) + [(0, GAP)]) for crop in crops]
    return np.concatenate(spaced, axis=-1)[..., :-GAP]


def informative_crops(observation: Observation) -> Observation:
    """A small observation made of crops; the same object if the image is small already."""
    shape = observation.values.shape
    count, size = DEEP_CROPS if observation.coupling[0] > 0 else FLAT_CROPS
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
    )
