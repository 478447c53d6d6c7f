"""Haze: air so bright that the segmentation took it for solid.

Cupping can raise the air in a scan's corners above the grey that parts air from solid. The labels
then draw a border where the grey values only slope gently, while a real body ends in a step.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...core.arrays import Booleans, Floats, Integers
from ...core.steps import Work
from ...core.validation import selected
from ...operators.smoothing import local_max
from ..cells import Enlarged
from ..packed import Packed
from ..passes import Patch, Tiling
from .refinement import first_sigmas

# Haze shows under this share of the step that the main body shows, each against its labels' step.
HAZY_STEP = 0.35
# A body under this share of the largest is too small to matter, and its step is mostly noise.
MIN_HAZE = 0.002
# Noise frays the border of haze over about this many voxels or cells.
FRINGE = 2


def _steps(bodies: Integers, grey: Floats, drawn: Floats) -> tuple[Floats, Floats]:
    """Over each body's faces: the sums of seen times drawn steps, and of drawn steps squared."""
    seen, expected = np.zeros((2, bodies.max() + 1))
    for axis in range(bodies.ndim):
        body, values, levels = (np.moveaxis(own, axis, 0) for own in (bodies, grey, drawn))
        faces = (body[1:] != body[:-1]) & np.isfinite(values[1:]) & np.isfinite(values[:-1])
        owners = np.maximum(body[1:][faces], body[:-1][faces])
        rise, drawn_rise = (own[1:][faces] - own[:-1][faces] for own in (values, levels))
        seen += np.bincount(owners, rise.astype(float) * drawn_rise, len(seen))
        expected += np.bincount(owners, drawn_rise.astype(float) ** 2, len(seen))
    return seen, expected


def find_haze(solid: Booleans, grey: Floats, levels: Floats, sigmas: Floats) -> Booleans:
    """The bodies of an image whose borders show no step, with their fringes.

    ``grey`` is NaN where it was not observed. ``levels`` has the grey that each label stands for,
    which the scan would show under a blur of ``sigmas``.
    """
    bodies, count = ndimage.label(solid)
    if count < 2:
        return np.zeros_like(solid)
    seen, expected = _steps(bodies, grey, ndimage.gaussian_filter(levels, sigmas, mode="nearest"))
    sizes, main = np.bincount(bodies[solid]), seen.argmax()
    # The blur may be known only roughly, so the body that shows the most step sets the standard.
    is_stepless = seen * expected[main] < HAZY_STEP * seen[main] * expected
    is_large = sizes >= MIN_HAZE * sizes.max()
    if not np.any(is_large & is_stepless):
        return np.zeros_like(solid)
    haze, real = ((is_large & own)[bodies] for own in (is_stepless, ~is_stepless))
    return haze | local_max(haze, 2 * FRINGE + 1) & ~local_max(real, 3)


def _fields(patch: Patch) -> list[NDArray[Any]]:
    volume, run = patch.volume, patch.volume.run
    solid = (run.labels > 0) & ~np.isin(run.labels, volume.void_classes)
    observed = volume.observed
    # About the darkest level, since sums in float32 would lose a contrast on a large pedestal.
    grey, levels = (own - volume.levels[0] for own in (run.source, volume.levels))
    return [np.ones_like(solid), solid, levels[run.labels], observed, np.where(observed, grey, 0)]


def _cleared(patch: Patch) -> tuple[Packed, Packed, bool]:
    """A tile's classes and fitted labels with air for haze, and whether it had any."""
    volume, given = patch.volume, selected(patch.arrays.get("mask", False))
    haze = patch.arrays["haze"] & volume.solid & ~volume.edited & ~given
    air = volume.void_classes[0]
    classes, labels = (np.where(haze, air, own) for own in (volume.classes, volume.run.labels))
    return Packed(classes), Packed(labels), bool(haze.any())


def without_haze(tiling: Tiling) -> Work[Tiling | None]:
    """The segmentation with its haze as air; None if it has none. Edits and a mask's part stay."""
    outline = tiling.outline
    # Without grey values, and a fitted level for the void, there is no step to expect.
    if not outline.segmentation or outline.void_classes[0] >= len(outline.levels):
        return None
    cells, arrays, hazes = tiling.cells, tiling.only("labels", "source", "residual"), []
    sigmas = first_sigmas(outline) / cells.factors
    for image in tiling.images:
        sums = yield from tiling.binned("Checking the air", _fields, arrays, image)
        voxels, solid, levels, observed, grey = sums
        grey = np.where(observed == voxels, grey / voxels, np.nan)
        hazes.append(Packed(find_haze(2 * solid > voxels, grey, levels / voxels, sigmas)))
    if not any(haze.read(bool).any() for haze in hazes):
        return None
    tiles = []
    for image, haze in zip(tiling.images, hazes, strict=True):
        arrays = tiling.only("labels", "mask") | {"haze": Enlarged(cells, haze.read(bool))}
        tiles += yield from tiling.run("Clearing the air", _cleared, arrays, among=image)
    classes, labels, changed = zip(*tiles, strict=True)
    if not any(changed):
        return None
    return tiling.having(
        classes=tiling.array(tiling.mosaic(classes, tiling.class_type)),
        labels=tiling.array(tiling.mosaic(labels, np.uint8)),
    )
