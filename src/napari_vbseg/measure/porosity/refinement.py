"""A segmentation's pores, checked against its grey values within one image or tile."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage, special

from ...core.arrays import Booleans, Floats, Integers
from ...core.steps import Work
from ...operators.psf import effective_sigmas
from ..cells import Enlarged
from ..distances import distance_to
from ..label_volume import Arrays, LabelVolume
from ..packed import Mosaic, Packed
from ..passes import Patch, Tiling
from .intensity_model import FADED, MIN_BLUR, Overview, Scan, overview_of, smoothed
from .pore_volume import WINDOW, blur_widths, fit_pores
from .result import Part
from .uncertainty import RANDOM_OVER_TILES, Errors, Refined, summed_errors, volume_errors

# Refining moves a wall by less than this many voxels, so what it adds further off is another pore.
WALL_REACH = 3.0
# Air darkens a masked part to this many blur widths below its surface.
RIM_DEPTH = 2.0

# Besides its window, a pore of up to this diameter in voxels is measured whole by each tile that it
# meets. A larger one is measured by what a tile sees of it, and its walls are well drawn anyway.
WHOLE_PORE = 8


def _with_surroundings(scan: Scan, fitted: Integers) -> Integers:
    """Give what lay outside the segmentation's mask the nearest class, as its light blurs in."""
    outside = (fitted == 0) & scan.observed
    if not outside.any():
        return fitted
    support = np.maximum(smoothed(outside.astype(np.float32), 1), 1e-6)
    grey = smoothed(np.where(outside, scan.grey, 0), 1) / support
    nearest = 1 + np.digitize(grey, (scan.levels[1:-1] + scan.levels[2:]) / 2)
    return np.where(outside, nearest, fitted).astype(fitted.dtype)


def _false_rim(scan: Scan, fitted: Integers, sigmas: Floats) -> Booleans:
    """Void that only lines a given mask: the blurred surface, or a misfit between the two."""
    void, steps = np.isin(fitted, scan.void_classes), 1 / blur_widths(sigmas)
    rim = void & scan.part & (distance_to(void & ~scan.part, steps) <= RIM_DEPTH)
    return rim & (distance_to(void & scan.part & ~rim, steps) > RIM_DEPTH)


def _with_edits(
    pore_fit: Integers, given: Integers, edited: Booleans, void_classes: tuple[int, ...]
) -> Integers:
    """Edits overrule the grey values, and an erased pore takes with it what it had grown by."""
    void, steps = np.isin(given, void_classes), np.ones(given.ndim)
    to_erased = distance_to(edited & ~void, steps)
    orphaned = (to_erased <= WALL_REACH) & (to_erased < distance_to(void, steps))
    return np.where(edited | orphaned, given, pore_fit)


def _psf(volume: LabelVolume) -> Floats:
    psf = volume.run.psf
    return psf.sum(axis=0) if psf.ndim > volume.ndim else psf


def first_sigmas(volume: LabelVolume) -> Floats:
    """The blur that refining starts from, in voxels."""
    return np.maximum(effective_sigmas(_psf(volume)), MIN_BLUR)


def _scan(volume: LabelVolume, part: Booleans, overview: Overview | None) -> tuple[Scan, Integers]:
    """The one image that a volume holds, and its fitted classes."""
    run = volume.run
    psf = None if run.setup.psf is None else _psf(volume)
    # A class that exists only in the edits has no grey level.
    void_classes = tuple(k for k in volume.void_classes if k < len(volume.levels))
    arrays = run.source, volume.observed, part, run.labels
    (grey,), (observed,), (inside,), (fitted,) = map(volume.images, arrays)
    return Scan(grey, observed, inside, volume.levels, void_classes, psf, overview), fitted


def faded_reach(sigmas: Floats) -> Integers:
    """How many voxels from a border the other side's light has faded."""
    return np.ceil(special.ndtri(1 - FADED) * sigmas).astype(int)


def plain_misfits(volume: LabelVolume, part: Booleans) -> list[Floats | Booleans]:
    """What `overview_of` needs summed: the misfit away from borders, and where that is."""
    scan, fitted = _scan(volume, part, None)
    fitted = _with_surroundings(scan, fitted)
    void, window = np.isin(fitted, scan.void_classes), 2 * faded_reach(first_sigmas(volume)) + 1
    fields = []
    for region in (~void & (fitted > 0), void & ~scan.part):
        plain = ndimage.minimum_filter(region, window) & scan.observed
        fields += [np.where(plain, scan.grey - scan.levels[fitted], 0), plain]
    return fields


def redraw_pores(
    volume: LabelVolume,
    part: Booleans,
    core: Booleans,
    dents: float | None,
    overview: Overview | None,
) -> tuple[Integers, Errors]:
    """The classes of one image with their pores refined, and the errors in its ``core``.

    ``dents`` is the volume of the envelope's dents over the part's; None if the part was given.
    """
    scan, fitted = _scan(volume, part, overview)
    (given,), (edited,), (core,) = map(volume.images, (volume.classes, volume.edited, core))
    size = int(np.count_nonzero(scan.part & core))
    has_solid = np.any(scan.part & ~np.isin(fitted, (0, *scan.void_classes)))
    if not (size and has_solid and scan.void_classes):
        return given, {}
    fitted, sigmas = _with_surroundings(scan, fitted), first_sigmas(volume)
    unlikely = _false_rim(scan, fitted, sigmas) if dents is None else np.zeros_like(core)
    pore_fit = fit_pores(scan, fitted, sigmas, unlikely)
    redrawn = _with_edits(pore_fit.classes, given, edited, volume.void_classes)
    return np.where(scan.part, redrawn, given), volume_errors(pore_fit, (dents or 0) * size, core)


def _misfits(patch: Patch) -> list[Floats | Booleans]:
    return plain_misfits(patch.volume, patch.arrays["part"])


def _step(outline: LabelVolume) -> float:
    """From the level of the void to that of the commonest solid; 1 if they do not differ."""
    run = outline.run
    void = np.isin(np.arange(len(run.class_means)) + 1, outline.void_classes)
    if void.all() or not void.any():
        return 1.0
    solid = run.class_means[~void][run.class_fractions[~void].argmax()]
    return float(solid - run.class_means[void].mean()) or 1.0


def _overview(tiling: Tiling, arrays: Arrays, image: range) -> Work[tuple[Overview, Enlarged]]:
    """What no tile can tell of its image. The shading goes apart, so that each gets its own."""
    reach = faded_reach(first_sigmas(tiling.outline))
    sums = yield from tiling.binned("Reading grey levels", _misfits, arrays, image, reach)
    overview = overview_of(sums, _step(tiling.outline))
    return replace(overview, shading=np.zeros(0)), Enlarged(tiling.cells, overview.shading)


def _refine_tile(
    patch: Patch, dents: float | None, overview: Overview | None
) -> tuple[Packed, int, Errors]:
    """A core's refined classes, its number of pore voxels, and the errors of that."""
    volume, part = patch.volume, patch.arrays["part"]
    if overview:
        overview = replace(overview, shading=patch.image(patch.arrays["shading"]))
    classes, errors = redraw_pores(volume, part, patch.in_core, dents, overview)
    classes = patch.core(classes)
    pores = np.isin(classes, volume.void_classes) & patch.core(part)
    return Packed(classes), int(np.count_nonzero(pores)), errors


def refinement_of(tiling: Tiling, part: Part) -> Work[tuple[Mosaic, Refined]]:
    """The refined classes, and the porosity that they give."""
    arrays = tiling.only("labels", "source", "residual", "part")
    dents = part.envelope.dents / part.counts.part if part.envelope else None
    halo = WINDOW[1] * blur_widths(first_sigmas(tiling.outline)) + WHOLE_PORE
    tiles, pores, errors = list[Packed](), 0, list[Errors]()
    for image in tiling.images:
        own, overview = dict(arrays), None
        if tiling.is_cut:
            overview, own["shading"] = yield from _overview(tiling, arrays, image)
        refine = partial(_refine_tile, dents=dents, overview=overview)
        pore_fit = yield from tiling.run("Gauging pores", refine, own, halo, image)
        classes, volumes, tile_errors = zip(*pore_fit, strict=True)
        tiles += classes
        pores += sum(volumes)
        errors.append(summed_errors(tile_errors, RANDOM_OVER_TILES))
    return tiling.mosaic(tiles, tiling.class_type), Refined.of(pores, errors, part.counts.part)
