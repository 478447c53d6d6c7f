"""The void in each voxel of a part, from the segmentation's partial-volume fractions."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Booleans, Floats, Integers
from ...core.steps import Work
from ...core.validation import as_volume
from ...estimate.partial_volume.fit import PartialVolume
from ...estimate.partial_volume.outer_wall import with_outer_blur
from ...estimate.partial_volume.scan import Scan, scan_of
from ...operators.distances import distance_to
from ...operators.psf import effective_sigmas
from ..label_volume import LabelVolume
from ..packed import Mosaic, Packed
from ..passes import Patch, Tiling
from .materials import Materials
from .outlines import SHARE_STEPS, Voids, specks_of, voids_of
from .planting import detection_limit, least_found
from .result import Part
from .uncertainty import RANDOM_OVER_TILES, Errors, Refined, summed_errors, volume_errors

# Air darkens a masked part to this many blur widths below its surface.
RIM_DEPTH = 2.0
# In voxels. No axis is taken to be sharper than this until the pores show it.
LEAST_BLUR = 0.7
# A tile sees this many blur widths and this many voxels more beyond its core. A larger pore is
# measured by what the tile sees of it, and its walls are well drawn anyway.
HALO_WIDTHS, HALO = 3, 8


class RefinedTile(NamedTuple):
    """A core's classes, void in `SHARE_STEPS` and dense specks, its errors and planted pores."""

    classes: Packed
    void: Packed
    specks: Packed
    volume: float
    errors: Errors
    planted: Floats


@dataclass(frozen=True)
class Refinement:
    classes: Mosaic
    void: Mosaic
    specks: Mosaic
    refined: Refined


def _psf(volume: LabelVolume) -> Floats:
    psf = volume.run.psf
    return psf.sum(axis=0) if psf.ndim > volume.ndim else psf


def first_sigmas(volume: LabelVolume) -> Floats:
    """The segmentation's blur, in voxels."""
    return effective_sigmas(_psf(volume))


def _false_rim(scan: Scan, part: Booleans) -> Booleans:
    """Void that only lines a given mask: the blurred surface, or a misfit between the two."""
    void, steps = scan.labels == 1, 1 / np.maximum(scan.widths, 0.5)
    rim = void & part & (distance_to(void & ~part, steps) <= RIM_DEPTH)
    return rim & (distance_to(void & part & ~rim, steps) > RIM_DEPTH)


def _scan(patch: Patch, materials: Materials, shape: tuple[int, ...], is_masked: bool) -> Scan:
    volume, run = patch.volume, patch.volume.run
    arrays = run.source, volume.observed, run.labels, patch.arrays["part"]
    grey, observed, labels, part = (as_volume(patch.image(own)) for own in arrays)
    coupling = np.append(np.zeros(3 - volume.ndim), 1 / volume.aspect)
    scan = scan_of(
        materials.sign * grey,
        observed,
        materials.numbers[labels],
        materials.means,
        as_volume(_psf(volume)),
        coupling,
        is_psf_given=run.setup.psf is not None,
    )
    # A CT scan is about as sharp along every axis, and a sound rod shows no blur along its own.
    usual = np.median(scan.sigmas[coupling > 0] / coupling[coupling > 0])
    scan = scan.with_sigmas(np.minimum(scan.sigmas, np.maximum(usual * coupling, LEAST_BLUR)))
    pores = (scan.labels == 1) & part
    y, x = np.floor_divide(shape[-2:], 2) - patch.tile.origin[-2:]
    return replace(
        scan,
        pores=pores & ~_false_rim(scan, part) if is_masked else pores,
        middle=(float(y), float(x)),
        voxels=int(np.prod(shape)),
    )


def _redrawn(classes: Integers, volume: LabelVolume, voids: Voids, part: Booleans) -> Integers:
    """The classes with the pores' new outlines. What is no longer pore joins the nearest solid."""
    void = np.isin(classes, volume.void_classes)
    kinds = np.unique(classes[~void & (classes > 0)])
    distances = [distance_to(classes == kind, np.ones(3)) for kind in kinds]
    filled = np.where(void & part, kinds[np.argmin(distances, axis=0)], classes)
    emptied = np.where(void, classes, volume.void_classes[0])
    return np.where(voids.outlines, emptied, filled).astype(classes.dtype)


def _refine_tile(patch: Patch, shape: tuple[int, ...], dents: float | None) -> RefinedTile:
    """``dents`` is the volume of the envelope's dents over the part's; None if it was given."""
    volume, materials = patch.volume, Materials.of(patch.outline)
    arrays = volume.classes, volume.edited, volume.void, patch.arrays["part"], patch.in_core
    classes, edited, void, part, core = (as_volume(patch.image(own)) for own in arrays)
    voids, errors = Voids(void & part, np.float32(1) * (void & part)), {}
    planted: Floats = np.zeros(0)
    specks = np.zeros_like(part)
    size = int(np.count_nonzero(part & core))
    if size and materials and np.any(part & ~void & ~edited):
        fit = PartialVolume(with_outer_blur(_scan(patch, materials, shape, dents is None)))
        voids = voids_of(fit, part).with_edits(fit.scan, void & part, edited)
        classes = _redrawn(classes, volume, voids, part)
        specks = specks_of(fit) & (fit.scan.labels >= materials.matrix) & ~edited & ~voids.outlines
        planted = least_found(fit, part & core & ~fit.scan.grown(voids.outlines))
        errors = volume_errors(fit, voids, part, core, (dents or 0) * size, planted)
    steps = patch.core(np.round(SHARE_STEPS * voids.shares).astype(np.uint8))
    total = int(steps.sum(dtype=np.int64)) / SHARE_STEPS
    packed = Packed(patch.core(classes)), Packed(steps), Packed(patch.core(specks))
    return RefinedTile(*packed, total, errors, planted)


def refinement_of(tiling: Tiling, part: Part) -> Work[Refinement]:
    outline, arrays = tiling.outline, tiling.only("labels", "source", "residual", "part")
    dents = part.envelope.dents / part.counts.part if part.envelope else None
    halo = HALO_WIDTHS * np.hypot(first_sigmas(outline), 0.5) + HALO
    refine = partial(_refine_tile, shape=tiling.shape[-outline.ndim :], dents=dents)
    tiles, errors = list[RefinedTile](), list[Errors]()
    for image in tiling.images:
        own = yield from tiling.run("Measuring pore volumes", refine, arrays, halo, image)
        errors.append(summed_errors([tile.errors for tile in own], RANDOM_OVER_TILES))
        tiles += own
    limit = detection_limit(np.concatenate([tile.planted for tile in tiles]))
    refined = Refined.of(
        sum(tile.volume for tile in tiles),
        errors,
        part.counts.part,
        None if limit is None else limit * float(outline.steps.min()),
    )
    classes = tiling.mosaic([tile.classes for tile in tiles], tiling.class_type)
    void = tiling.mosaic([tile.void for tile in tiles], np.uint8)
    return Refinement(classes, void, tiling.mosaic([tile.specks for tile in tiles], bool), refined)
