"""Clumps, cut into a basin for each peak of their height, and the passes between the basins.

A voxel's height is its depth in the clump, lowered where the grey values sag.
"""

import numpy as np
from scipy import ndimage

from ...backend import kernel, launch
from ...core.arrays import Floats, Integers
from ...core.validation import as_volume
from ...operators.distances import distance_to

# Heights and grey values are smoothed over these shares of a typical object's radius, which hides
# ragged outlines and texture.
HEIGHT_SMOOTHING, GREY_SMOOTHING = 0.12, 0.25
# A sag of one part in this many of the brightness lowers the height by a factor of e.
SAG_WEIGHT = 2.0
# Below this many voxels, smoothing would leave the ripple that the grid puts into depths.
MIN_SMOOTHING = 0.7
# Brightness is taken as at least this share of the objects' mean, to keep its ratios finite.
MIN_BRIGHTNESS = 0.1


def depths(clumps: Integers, spacing: Floats) -> Floats:
    """The distance from the background, or from a clump of another class."""
    outside = clumps == 0
    for axis in range(clumps.ndim):
        along, marked = np.moveaxis(clumps, axis, 0), np.moveaxis(outside, axis, 0)
        marked[1:] |= (along[1:] != along[:-1]) & (along[:-1] > 0)
    return np.maximum(distance_to(outside, spacing), (clumps > 0) * np.float32(spacing.min() / 2))


@kernel
def _lower_by_sag(
    first: int, last: int, heights: Floats, grey: Floats, sigmas: Floats, weight: float
) -> None:
    """The sag is the sharpest upward curvature, as a share of the brightness.

    It marks the seam between two objects, and the foot of a bright one against a dim one.
    """
    planes, rows, columns = heights.shape
    sz, sy, sx = sigmas[0], sigmas[1], sigmas[2]
    ndim = 3 if sz > 0 else 2
    for row in range(first, last):
        z, y = divmod(row, rows)
        z0, z1, y0, y1 = max(z - 1, 0), min(z + 1, planes - 1), max(y - 1, 0), min(y + 1, rows - 1)
        for x in range(columns):
            if heights[z, y, x] == 0:
                continue
            x0, x1, own = max(x - 1, 0), min(x + 1, columns - 1), grey[z, y, x]
            zz = (grey[z0, y, x] + grey[z1, y, x] - 2 * own) * sz * sz
            yy = (grey[z, y0, x] + grey[z, y1, x] - 2 * own) * sy * sy
            xx = (grey[z, y, x0] + grey[z, y, x1] - 2 * own) * sx * sx
            zy = (grey[z0, y0, x] + grey[z1, y1, x] - grey[z0, y1, x] - grey[z1, y0, x]) * sz * sy
            zx = (grey[z0, y, x0] + grey[z1, y, x1] - grey[z0, y, x1] - grey[z1, y, x0]) * sz * sx
            yx = (grey[z, y0, x0] + grey[z, y1, x1] - grey[z, y0, x1] - grey[z, y1, x0]) * sy * sx
            mean = (zz + yy + xx) / ndim
            squares = zz * zz + yy * yy + xx * xx + (zy * zy + zx * zx + yx * yx) / 8
            # The Hessian's largest eigenvalue: exact in 2-D, and in 3-D across a flat seam.
            largest = mean + np.sqrt(max(squares - ndim * mean * mean, 0) * (1 - 1 / ndim))
            heights[z, y, x] *= np.exp(-weight * max(largest, 0) / max(own, MIN_BRIGHTNESS))


def heights_of(
    clumps: Integers, spacing: Floats, relief: Floats | None, radius: float
) -> tuple[Floats, Floats | None]:
    """The heights, and the smoothed ``relief``: 0 in the background, and about 1 in objects."""
    heights = depths(clumps, spacing)
    if relief is not None:
        sigmas = np.maximum(GREY_SMOOTHING * radius / spacing, MIN_SMOOTHING)
        relief, volume = ndimage.gaussian_filter(relief, sigmas, truncate=3), as_volume(heights)
        widths = np.append(0.0, sigmas)[-3:]
        launch(_lower_by_sag, volume.shape, volume, as_volume(relief), widths, SAG_WEIGHT)
    sigmas = np.maximum(HEIGHT_SMOOTHING * radius / spacing, MIN_SMOOTHING)
    return ndimage.gaussian_filter(heights, sigmas, truncate=3), relief


@kernel
def _point_uphill(
    first: int, last: int, heights: Floats, clumps: Integers, lengths: Floats, uphill: Integers
) -> None:
    """The flat index of each voxel's steepest neighbour in its clump; its own at a peak."""
    planes, rows, columns = heights.shape
    for row in range(first, last):
        z, y = divmod(row, rows)
        for x in range(columns):
            clump, best, steepest = clumps[z, y, x], row * columns + x, 0.0
            if clump == 0:
                continue
            for k in range(max(z - 1, 0), min(z + 2, planes)):
                for j in range(max(y - 1, 0), min(y + 2, rows)):
                    for i in range(max(x - 1, 0), min(x + 2, columns)):
                        rise = heights[k, j, i] - heights[z, y, x]
                        slope = rise / lengths[k - z + 1, j - y + 1, i - x + 1]
                        # On a plateau the last neighbour wins, so that it has few peaks.
                        if clumps[k, j, i] == clump and slope >= steepest:
                            best, steepest = (k * rows + j) * columns + i, slope
            uphill[row * columns + x] = best


@kernel
def _numbered_by_peak(uphill: Integers, clumps: Integers) -> Integers:
    basins, count = np.zeros(len(uphill), np.int32), 0
    for start in range(len(uphill)):
        if clumps[start] == 0:
            continue
        at = start
        while basins[at] == 0 and uphill[at] != at:
            at = uphill[at]
        if basins[at] == 0:
            count += 1
            basins[at] = count
        number, at = basins[at], start
        while basins[at] == 0:
            basins[at], at = number, uphill[at]
    return basins


def basins_of(heights: Floats, clumps: Integers, spacing: Floats) -> Integers:
    """1..N, by the peak that the steepest ascent from each voxel leads to."""
    volume, uphill = as_volume(heights), np.empty(heights.size, np.int64)
    offsets = (np.indices((3, 3, 3)).T - 1) * np.append(1.0, spacing)[-3:]
    lengths = np.maximum(np.linalg.norm(offsets, axis=-1).T, spacing.min())
    launch(_point_uphill, volume.shape, volume, as_volume(clumps), lengths, uphill)
    return _numbered_by_peak(uphill, clumps.ravel()).reshape(clumps.shape)


def passes(basins: Integers, clumps: Integers, heights: Floats) -> tuple[Integers, Floats]:
    """(2, N), the pairs of basins that meet at a face within a clump; and the heights there."""
    pairs, levels = [], []
    for axis in range(basins.ndim):
        basin, clump, height = (np.moveaxis(x, axis, 0) for x in (basins, clumps, heights))
        meet = np.nonzero((basin[1:] != basin[:-1]) & (clump[1:] == clump[:-1]))
        pairs.append([basin[1:][meet], basin[:-1][meet]])
        levels.append(np.minimum(height[1:][meet], height[:-1][meet]))
    return np.hstack(pairs).astype(np.int64), np.concatenate(levels)
