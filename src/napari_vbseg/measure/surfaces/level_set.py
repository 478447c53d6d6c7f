"""A field over the voxels that crosses `LEVEL` where a material ends, finer than the voxels."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import ndimage

from ...core.arrays import Floats, Integers
from ...core.steps import Work
from ...core.validation import InputError
from ...estimate.partial_volume import LEVEL_PITCH
from ..label_volume import Classes, LabelVolume, checked_classes
from ..packed import Packed
from ..passes import Patch, Tiling

# The field is kept in bytes. No byte equals the level, and no two lie equally far from it, so
# marching cubes meets no ties.
FULL, LEVEL = 255, 127.49
# The standard deviation, in voxels, of the smoothing that takes the stairs out of the fractions.
SIGMA = 0.8
RADIUS = 3


def material_classes(
    classes: Classes | None, volume: LabelVolume, present: Sequence[int]
) -> tuple[int, ...]:
    """The chosen classes; by default all but the darkest, unless there is only one."""
    if classes is None:
        named = [k for k in present if k > 0]
        chosen = tuple(named[1:] or named)
    else:
        chosen = checked_classes("classes", classes, volume, present)
    if not set(chosen) & set(present):
        raise InputError(f"There is no material to measure: the labels hold only {list(present)}.")
    return chosen


def _share(patch: Patch, classes: tuple[int, ...]) -> Floats:
    """The material's share of each voxel. An edited voxel is all or nothing."""
    volume = patch.volume
    labelled = np.isin(volume.classes, classes).astype(np.float32)
    if volume.segmentation is None:
        return labelled
    fractions = volume.run.fractions
    share = sum(fractions[k - 1] for k in classes if k <= len(fractions))
    return np.where(volume.edited, labelled, share)


def _level_set(classes: tuple[int, ...], patch: Patch) -> Packed:
    smooth = partial(ndimage.gaussian_filter, sigma=SIGMA, radius=RADIUS, mode="nearest")
    once = smooth(patch.image(_share(patch, classes)))
    # Smoothing alone shrinks what is curved. Tukey's twicing puts that back.
    field = np.clip(2 * once - smooth(once), 0, 1)
    return Packed(patch.core(np.rint(FULL * field).astype(np.uint8)))


def with_level_set(tiling: Tiling, classes: Classes | None) -> Work[tuple[Tiling, tuple[int, ...]]]:
    """The tiling with the array ``level_set``, and the classes that lie inside it.

    Each voxel's value comes from one tile alone, so that later passes agree along their seams.
    """
    outline = tiling.outline
    present, _ = yield from tiling.census()
    chosen = material_classes(classes, outline, present)
    halo = np.full(outline.ndim, 2.0 * RADIUS)
    if outline.segmentation:
        halo += 2 * LEVEL_PITCH + np.array((1, *outline.run.psf.shape)[-outline.ndim :]) // 2
    task = partial(_level_set, chosen)
    tiles = yield from tiling.run("Finding the surface", task, tiling.arrays, halo)
    return tiling.having(level_set=tiling.mosaic(tiles, np.uint8)), chosen


def crossings(field: Floats | Integers, steps: Floats) -> tuple[Floats, Floats]:
    """Where the surface passes between two voxels, and its outward normals, in physical units."""
    field = field.astype(np.float32)
    points = []
    for axis, direction in enumerate(np.eye(field.ndim, dtype=int)):
        first = np.argwhere(np.diff(field > LEVEL, axis=axis))
        here, there = field[tuple(first.T)], field[tuple((first + direction).T)]
        points.append(first + np.outer((LEVEL - here) / (there - here), direction))
    places = np.concatenate(points)
    slopes = [
        ndimage.map_coordinates(ndimage.sobel(field, axis), places.T, order=1, mode="nearest")
        for axis in range(field.ndim)
    ]
    normals = -np.column_stack(slopes) / steps
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    return places * steps, normals / np.where(lengths > 0, lengths, 1)
