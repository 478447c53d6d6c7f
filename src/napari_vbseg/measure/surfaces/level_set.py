"""A field over the voxels that crosses `LEVEL` where a material ends, finer than the voxels."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import ndimage

from ...core.arrays import Floats, Integers
from ...core.steps import Work
from ...core.validation import InputError
from ...operators.psf import effective_sigmas
from ...operators.smoothing import local_max
from ..label_volume import Classes, LabelVolume, checked_classes
from ..packed import Packed
from ..passes import Patch, Tiling
from .edge_fit import CELL, MAX_DEPTH, POOLING, Blur, depth_of, fitted_depth

# The field is kept in bytes. No byte equals the level, and no two lie equally far from it, so
# marching cubes meets no ties.
FULL, LEVEL = 255, 127.49


def material_classes(
    classes: Classes | None, volume: LabelVolume, present: Sequence[int]
) -> tuple[int, ...]:
    """The chosen classes; by default all but the darkest, unless there is only one."""
    if classes is None:
        # A segmentation's darkest class is known even if this image, or an edit, has none of it.
        known = range(1, len(volume.run.class_means) + 1) if volume.segmentation else ()
        named = sorted({*known, *present} - {0})
        chosen = tuple(k for k in named[1:] or named if k in present)
    else:
        chosen = checked_classes("classes", classes, volume, present)
    if not set(chosen) & set(present):
        raise InputError(f"There is no material to measure: the labels hold only {list(present)}.")
    return chosen


def _first_blur(volume: LabelVolume) -> Blur:
    psf = volume.run.psf
    sigmas = effective_sigmas(psf.reshape((1, *psf.shape)[-3:]))[-volume.ndim :]
    return Blur.of(sigmas, volume.run.psf_is_given)


def _depth(patch: Patch, classes: tuple[int, ...]) -> Floats:
    volume = patch.volume
    inside = patch.image(np.isin(volume.classes, classes))
    if volume.segmentation is None:
        return depth_of(inside.astype(np.float32))
    run, blur = volume.run, _first_blur(volume)
    # The grey values say nothing of an edit's outline, or of the mask's.
    drawn = patch.image(volume.edited | (run.labels == 0))
    known = patch.image(volume.observed) & ~local_max(drawn, 2 * blur.reach + 1)
    levels = patch.image(volume.levels.take(volume.classes, mode="clip"))
    return fitted_depth(inside, levels, patch.image(run.source), known, blur)


def _level_set(classes: tuple[int, ...], patch: Patch) -> Packed:
    field = np.clip(0.5 + _depth(patch, classes) / (2 * MAX_DEPTH), 0, 1)
    return Packed(patch.core(np.rint(FULL * field).astype(np.uint8)))


def with_level_set(tiling: Tiling, classes: Classes | None) -> Work[tuple[Tiling, tuple[int, ...]]]:
    """The tiling with the array ``level_set``, and the classes that lie inside it.

    Each voxel's value comes from one tile alone, so that later passes agree along their seams.
    """
    outline = tiling.outline
    present, _ = yield from tiling.census()
    chosen = material_classes(classes, outline, present)
    halo = CELL * (1 + POOLING[outline.ndim]) + (
        _first_blur(outline).reach if outline.segmentation else 0
    )
    task, arrays = partial(_level_set, chosen), tiling.only("labels", "source", "residual")
    tiles = yield from tiling.run("Finding the surface", task, arrays, halo)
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
