"""Pores sized by the material that is missing from them.

A segmentation favours smooth borders, so it shrinks small pores and drops the smallest. Blur moves
grey about but loses none, so the darkness summed round a pore gives its size, whatever the blur.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from ...core.arrays import Booleans, Floats, Integers
from ...core.statistics import median_sd
from ..distances import distance_to
from .intensity_model import Deficit, Scan, find_deficit, smoothed

# The levels, the blur and the pores depend on each other, so they are fitted in turn until the
# pores' volume and the blur change by less than these shares.
SETTLED_VOLUME, SETTLED_BLUR, MAX_ROUNDS = 0.006, 0.05, 8
# Pores may differ from the air by this share of the contrast. Cupping may darken them too, by
# about this share of its own depth.
PORE_LEVEL_SD, CUPPING_IN_PORES = 0.02, 0.4
# An error in the blur's shape passes for about this much darkness in the middle of a pore.
BLUR_SHAPE_SD = 0.025
# The sum is whole up to the first of these distances from a pore, in blur widths, and fades out by
# the second. A wider window would gather more noise, and a narrower one depend more on the blur.
WINDOW = (1.0, 3.0)
# Voxels join or leave a pore in the order of their darkness, smoothed over this many blur widths.
WALL_SMOOTHING = 0.8
# Missed pores are sought at these multiples of the blur's width.
SEARCH_SCALES = (0.7, 1.5)
# The highest of n normal values is near sqrt(2 ln n). This margin leaves about one sound scan in
# a hundred with a false pore.
FALSE_ALARM_MARGIN = 0.6
# A pore that is already drawn stays while its dip reaches this share of what a new one needs.
KEPT_DIP = 0.8
# A fainter dip, as a share of the contrast, is more likely texture than void, however significant.
FAINTEST_DIP = 0.15
# Nearer the surface than where the blurred part falls to this, a dip may be the surface's own.
CLEAR_OF_SURFACE = 0.9
# Until the walls are about in place, their error would pass for a difference in level. So the
# pores' level is fitted from this round on, counted from 0.
FIRST_LEVEL_ROUND = 2


@dataclass(frozen=True)
class PoreFit:
    """The redrawn ``classes`` of one image, and what their error is worked out from.

    ``window`` weighs the sum round the pores, and ``dip_limit`` is the least dip, at the first of
    the search scales, that is told from noise. ``contrast_sd`` is the relative error of the pores'
    contrast, and ``last_change`` the change of their volume in the last round.
    """

    scan: Scan
    classes: Integers
    pores: Booleans
    window: Floats
    deficit: Deficit
    dip_limit: float
    contrast_sd: float
    last_change: int


def blur_widths(sigmas: Floats) -> Floats:
    """The blur with the voxel's own width, below which no wall can be placed."""
    return np.hypot(sigmas, 0.5)


def _window(pores: Booleans, sigmas: Floats) -> Floats:
    whole, end = WINDOW
    return np.clip((end - distance_to(pores, 1 / blur_widths(sigmas))) / (end - whole), 0, 1)


def _search(
    scan: Scan, pores: Booleans, deficit: Deficit, window: Floats
) -> tuple[Booleans, Booleans, float]:
    """The pores that are more than noise, the cores of missed ones, and the least dip of those."""
    clear = scan.part & deficit.known & (window < 1)
    clear &= scan.blurred(scan.part, deficit.sigmas) > CLEAR_OF_SURFACE
    searched = scan.overview.voxels if scan.overview else np.count_nonzero(clear)
    threshold = np.sqrt(2 * np.log(searched + 2)) + FALSE_ALARM_MARGIN
    holes = scan.blurred(pores, deficit.sigmas) * deficit.contrast
    cores, upheld, limits = np.zeros_like(clear), ~deficit.known, []
    for scale in SEARCH_SCALES:
        widths = scale * blur_widths(deficit.sigmas)
        dip = smoothed(deficit.values * deficit.contrast, widths)
        noise = threshold * median_sd(dip[clear])
        limits.append(max(noise, FAINTEST_DIP))
        cores |= clear & (dip > limits[-1]) & (dip == ndimage.maximum_filter(dip, 3))
        upheld |= dip + smoothed(holes, widths) >= KEPT_DIP * noise
    regions = ndimage.label(pores)[0]
    return np.isin(regions, regions[pores & upheld]), cores, limits[0]


def _leading(zones: Integers, scores: Floats, among: Booleans, counts: Floats) -> Booleans:
    """The voxels ``among`` some that score highest in each zone, up to that zone's count."""
    voxels = np.flatnonzero(among)
    voxels = voxels[np.lexsort((-scores.flat[voxels], zones.flat[voxels]))]
    own = zones.flat[voxels]
    rank = np.arange(len(own)) - np.searchsorted(own, own)
    chosen = np.zeros(zones.shape, bool)
    chosen.flat[voxels[rank + 0.5 < counts[own]]] = True
    return chosen


def _resized(scan: Scan, pores: Booleans, cores: Booleans, deficit: Deficit) -> Booleans:
    """Grow or shrink each pore by the void that is unexplained round it."""
    window = _window(pores | cores, deficit.sigmas)
    zones = watershed(-window, ndimage.label(pores | cores)[0], mask=window > 0)
    change = np.bincount(zones.ravel(), (window * deficit.values).ravel()).astype(float)
    change[0] = 0
    likeness = ndimage.gaussian_filter(
        pores + deficit.values, WALL_SMOOTHING * blur_widths(deficit.sigmas)
    )
    # The part's outermost voxels stay, so that growing opens no pore to the air.
    room = ndimage.binary_erosion(scan.part, border_value=1) & (zones > 0) & ~pores
    grown = _leading(zones, likeness, room & deficit.known, change)
    return (pores | grown) & ~_leading(zones, -likeness, pores & deficit.known, -change)


def _surrounding_solid(classes: Integers, solid: Booleans) -> Integers:
    """The class of the solid nearest to each voxel."""
    kinds, steps = np.unique(classes[solid]), np.ones(classes.ndim)
    return kinds[np.argmin([distance_to(classes == kind, steps) for kind in kinds], axis=0)]


def _darkening(scan: Scan, pores: Booleans, deficit: Deficit, last: float) -> tuple[float, float]:
    """How much darker than the air the pores are, and its error, as shares of the contrast.

    Only pores wider than the blur can tell a darker middle from a wider wall.
    """
    holes = scan.blurred(pores, deficit.sigmas)
    near = deficit.known & (holes > 0.01)
    middle = holes[near].astype(float)
    wall = middle * (1 - middle)
    middle -= wall * (middle @ wall) / (wall @ wall or 1)
    prior = PORE_LEVEL_SD**2 + (CUPPING_IN_PORES * deficit.cupping) ** 2
    if middle @ middle < 1:
        return 0.0, float(np.sqrt(prior))
    seen = last + (1 + last) * (middle @ deficit.values[near]) / (middle @ middle)
    noise = deficit.power / (middle @ middle) + BLUR_SHAPE_SD**2
    usual = prior if seen > 0 else PORE_LEVEL_SD**2
    darkening = seen * usual / (usual + noise)
    # If the prior held back more than noise explains, it may be the prior that is wrong.
    variance = prior * noise / (prior + noise) + max((seen - darkening) ** 2 - noise, 0) / 2
    return float(darkening), float(np.sqrt(variance))


def fit_pores(scan: Scan, classes: Integers, sigmas: Floats, unlikely: Booleans) -> PoreFit:
    """Redraw the pores of one image, which must hold some solid, to agree with its grey values.

    The search starts from the pores of ``classes``, less those that are ``unlikely``.
    """
    void = np.isin(classes, scan.void_classes)
    pores, darkening = void & scan.part, 0.0
    filled = np.where(pores, _surrounding_solid(classes, ~void & (classes > 0)), classes)
    emptied = np.where(void, classes, scan.void_classes[0]).astype(classes.dtype)
    pores &= ~unlikely
    for round_ in range(MAX_ROUNDS):
        window = _window(pores, sigmas)
        deficit = find_deficit(scan, np.where(pores, emptied, filled), window, sigmas, darkening)
        kept, cores, limit = _search(scan, pores, deficit, window)
        darker, contrast_sd = _darkening(scan, pores, deficit, darkening)
        volume, pores = np.count_nonzero(pores), _resized(scan, kept, cores, deficit)
        change = abs(int(np.count_nonzero(pores) - volume))
        settled = change <= SETTLED_VOLUME * volume
        settled &= np.allclose(deficit.sigmas, sigmas, rtol=SETTLED_BLUR)
        sigmas, darkening = deficit.sigmas, darker if round_ >= FIRST_LEVEL_ROUND else 0.0
        if settled and (round_ > FIRST_LEVEL_ROUND or not volume):
            break
    classes = np.where(pores, emptied, filled)
    return PoreFit(
        scan, classes, pores, _window(pores, sigmas), deficit, limit, contrast_sd, change
    )
