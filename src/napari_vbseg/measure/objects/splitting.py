"""Touching objects, cut apart at their necks and along dark seams.

Each voxel gets a height: its depth in the object, lowered where the grey values sag. A watershed
gives a piece to each peak, and pieces are joined again unless the pass between them is well below
the lower peak. Only ratios are compared, so neither the size of objects nor their units matter.
"""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import label
from skimage.morphology import local_maxima
from skimage.segmentation import watershed

from ...backend import kernel
from ...core.arrays import Booleans, Floats, Integers
from ..distances import distance_to

# Two pieces stay apart if the pass between them is below this share of the lower peak.
HIGHEST_PASS = 0.85
# Heights and grey values are smoothed over these shares of a typical object's radius, which hides
# ragged outlines and texture.
HEIGHT_SMOOTHING, GREY_SMOOTHING = 0.15, 0.3
# A sag of one part in this many of the brightness lowers the height by a factor of e.
SAG_WEIGHT = 3.0
# Below this many voxels, smoothing would leave the ripple that the grid puts into depths.
MIN_SMOOTHING = 0.7
# Brightness is taken as at least this share of the objects' median, to keep its ratios finite.
MIN_BRIGHTNESS = 0.1


def _depth(clumps: Integers, spacing: Floats) -> Floats:
    """The distance from the background, or from a clump of another class."""
    outside = clumps == 0
    for axis in range(clumps.ndim):
        along, marked = np.moveaxis(clumps, axis, 0), np.moveaxis(outside, axis, 0)
        marked[1:] |= (along[1:] != along[:-1]) & (along[:-1] > 0)
    return np.maximum(distance_to(outside, spacing), (clumps > 0) * np.float32(spacing.min() / 2))


def clump_radii(clumps: Integers, spacing: Floats, core: Booleans) -> Floats:
    """The depths of the clumps of a padded tile that are deepest in its ``core``."""
    depth = _depth(clumps, spacing)
    radii = np.zeros(clumps.max() + 1)
    np.maximum.at(radii, clumps[clumps > 0], depth[clumps > 0])
    own = np.unique(clumps[core & (clumps > 0) & (depth == radii[clumps])])
    return radii[own][np.isfinite(radii[own])]


def typical_radius(radii: Floats) -> float:
    """The median of the clumps' depths, weighted by themselves so that specks hardly count."""
    return float(np.quantile(radii, 0.5, weights=radii, method="inverted_cdf"))


def relief_sums(grey: NDArray[Any] | None, chosen: Booleans) -> Floats:
    """The sums of the grey values in and round the objects, above their numbers. NaN if unknown."""
    if grey is None or not np.isfinite(grey).all():
        return np.full((2, 2), np.nan)
    return np.transpose([(grey[at].sum(dtype=float), at.sum()) for at in (chosen, ~chosen)])


def relief_sign(sums: Floats) -> int:
    """The sign that makes the objects the bright ones; 0 if the grey values cannot tell."""
    if not np.all(sums[1] > 0):
        return 0
    inside, outside = sums[0] / sums[1]
    return 1 if inside > outside else -1


def _sag(grey: NDArray[Any], inside: Booleans, sigmas: Floats) -> Floats:
    """The sharpest upward curvature of the grey values, as a share of their brightness.

    It marks the seam between two objects, and the foot of a bright one that lies against a dim one.
    """
    above = (grey - np.median(grey[~inside])).astype(np.float32)
    brightness = ndimage.gaussian_filter(above, sigmas)
    typical, ndim = np.median(brightness[inside]), grey.ndim
    trace, squares = np.zeros_like(above), np.zeros_like(above)
    if typical <= 0:
        return trace
    scale = np.maximum(brightness, MIN_BRIGHTNESS * typical)
    for first, second in combinations_with_replacement(range(ndim), 2):
        if first == second:
            bend = ndimage.correlate1d(brightness, [1, -2, 1], first)
        else:
            slope = ndimage.correlate1d(brightness, [-0.5, 0, 0.5], first)
            bend = ndimage.correlate1d(slope, [-0.5, 0, 0.5], second)
        bend *= sigmas[first] * sigmas[second] / scale
        trace += bend * (first == second)
        squares += bend**2 * (1 + (first != second))
    # The Hessian's largest eigenvalue: exact in 2-D, and in 3-D across a flat seam.
    largest = trace / ndim + np.sqrt(np.maximum(squares - trace**2 / ndim, 0) * (1 - 1 / ndim))
    return np.maximum(largest, 0)


def _heights(clumps: Integers, spacing: Floats, grey: NDArray[Any] | None, radius: float) -> Floats:
    """In radii of a typical object."""
    inside, heights = clumps > 0, _depth(clumps, spacing)
    if grey is not None and not inside.all():
        sigmas = np.maximum(GREY_SMOOTHING * radius / spacing, MIN_SMOOTHING)
        heights *= np.exp(-SAG_WEIGHT * _sag(grey, inside, sigmas))
    sigmas = np.maximum(HEIGHT_SMOOTHING * radius / spacing, MIN_SMOOTHING)
    return ndimage.gaussian_filter(heights / radius, sigmas) * inside


def _passes(pieces: Integers, clumps: Integers, heights: Floats) -> tuple[Integers, Floats]:
    """The pairs of pieces that meet at a face within a clump, and its height, highest first."""
    pairs, levels = [], []
    for axis in range(pieces.ndim):
        piece, clump, height = (np.moveaxis(x, axis, 0) for x in (pieces, clumps, heights))
        meet = (piece[1:] != piece[:-1]) & (clump[1:] == clump[:-1])
        pairs.append(np.stack([piece[1:][meet], piece[:-1][meet]], axis=1))
        levels.append(np.minimum(height[1:][meet], height[:-1][meet]))
    order = np.argsort(-np.concatenate(levels), kind="stable")
    return np.concatenate(pairs)[order], np.concatenate(levels)[order]


@kernel
def _root(parents: Integers, piece: int) -> int:
    while parents[piece] != piece:
        parents[piece] = parents[parents[piece]]
        piece = parents[piece]
    return piece


@kernel
def _joined(pairs: Integers, levels: Floats, peaks: Floats, highest_pass: float) -> Integers:
    """The piece that each one ends up in."""
    parents = np.arange(len(peaks))
    for index in range(len(levels)):
        low, high = _root(parents, pairs[index, 0]), _root(parents, pairs[index, 1])
        if peaks[low] > peaks[high]:
            low, high = high, low
        if levels[index] >= highest_pass * peaks[low]:
            parents[low] = high
    return np.array([_root(parents, piece) for piece in range(len(peaks))])


def split_touching(
    clumps: Integers, spacing: Floats, grey: NDArray[Any] | None, radius: float
) -> Integers:
    """Number the objects in ``clumps``. In ``grey``, if it is known, objects are bright.

    ``radius`` is the `typical_radius` of the whole image.
    """
    inside = clumps > 0
    if clumps.min() == clumps.max():
        return clumps
    heights = _heights(clumps, spacing, grey, radius)
    seeds = label(local_maxima(heights, connectivity=1), connectivity=1)
    pieces = watershed(-heights, seeds, mask=inside).astype(np.int64)
    # A flood may cross into a clump of another class.
    pieces = label(pieces * (clumps.max() + 1) + clumps, connectivity=1)
    peaks = np.zeros(pieces.max() + 1, heights.dtype)
    np.maximum.at(peaks, pieces[inside], heights[inside])
    joined = _joined(*_passes(pieces, clumps, heights), peaks, HIGHEST_PASS)
    return label(joined[pieces], connectivity=1)
