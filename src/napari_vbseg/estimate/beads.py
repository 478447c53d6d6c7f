"""A PSF measured from an image of beads."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage, spatial, special

from ..core.arrays import Booleans, Floats, Integers, Region
from ..core.statistics import clipped_sd
from ..core.validation import InputError, check_number, check_whole
from ..operators.psf import Widths, compact, half_widths, in_pixels, psf_fwhm
from ..operators.stencil import angular_frequencies
from ..operators.varying_psf import MAX_PSFS, VaryingPsf
from .measured_psf import core_offset, without_background
from .preprocessing import observe

# A bead stands this many deviations above the smoothed background, and has at least this share
# of the typical bright bead's height. The rings round a bright bead are dimmer than that.
DETECTION_SDS, FAINTEST = 8.0, 0.25
# The box round a bead reaches this many of its widths from the centre.
REACH = 4.0
# Beads this many times wider or brighter than the median one are clumps.
CLUMP_WIDTH, CLUMP_FLUX = 1.3, 1.7
MAX_BEADS = 200
# A frequency is restored in full only if a bead passes this share of it, and if the power round it
# is well over this many times the median, which is that of the noise.
FAINTEST_TRANSFER, NOISE_POWERS = 0.25, 30.0


class _NoBeadError(InputError):
    """No bead can be measured."""


def _maxima(values: Floats) -> tuple[Integers, Floats]:
    """Local maxima that could be beads, brightest first, and their heights."""
    smooth = ndimage.gaussian_filter(values, 1.0)
    is_peak = (smooth == ndimage.maximum_filter(smooth, 5)) & (
        smooth > DETECTION_SDS * clipped_sd(smooth)
    )
    peaks = np.argwhere(is_peak & (smooth > 0))
    heights = smooth[tuple(peaks.T)]
    order = np.argsort(-heights, kind="stable")
    return peaks[order], heights[order]


def _within(peaks: Integers, region: Region) -> Booleans:
    starts, stops = np.transpose([(part.start, part.stop) for part in region])
    return np.all((peaks >= starts) & (peaks < stops), axis=1)


def _box(values: Floats, centre: Integers, reach: Integers) -> Floats:
    """The values round ``centre``; NaN past the border."""
    starts, stops = centre - reach, centre + reach + 1
    inside = values[tuple(slice(max(a, 0), b) for a, b in zip(starts, stops, strict=True))]
    missing = zip(np.maximum(-starts, 0), np.maximum(stops - values.shape, 0), strict=True)
    return np.pad(inside, list(missing), constant_values=np.nan)


def _lone(peaks: Integers, widths: Floats, region: Region) -> Integers:
    """The peaks with no other bead in their box. A lesser peak within one width is their own."""
    kept = np.ones(len(peaks), bool)
    for _, dimmer in spatial.KDTree(peaks / widths).query_pairs(1.0, np.inf):
        kept[dimmer] = False
    peaks = peaks[kept]
    distance = spatial.KDTree(peaks / widths).query(peaks / widths, [2], p=np.inf)[0][:, 0]
    inside = _within(peaks, region)
    return peaks[inside & (distance >= min(REACH + 1, distance[inside].max(initial=0)))][:MAX_BEADS]


def _clipped(source: Floats) -> Booleans:
    """Where a camera's highest value fills several touching pixels."""
    top = np.nanmax(source)
    at_top = (source == top) & (top == np.round(top))
    return at_top & (
        ndimage.convolve(at_top.astype(int), np.ones((3, 3, 3), int), mode="constant") >= 3
    )


def _without_bead(measured: Floats, diameters: Floats) -> Floats:
    """Divide the spectrum by that of an evenly filled ball of these ``diameters`` in pixels."""
    if np.any(diameters > psf_fwhm(measured)):
        raise InputError(
            "The beads' diameter is more than the width of their images. Give it in the unit of "
            "the voxel size, or use smaller beads."
        )
    shape = tuple(np.add(measured.shape, 2 * np.ceil(diameters).astype(int)).tolist())
    phases = (w * d / 2 for w, d in zip(angular_frequencies(shape), diameters, strict=True))
    x = np.sqrt(sum(phase**2 for phase in phases) + 1e-12)
    ball = 3 * special.spherical_jn(1, x) / x
    inverse = ball / np.maximum(ball**2, FAINTEST_TRANSFER**2)
    spectrum = fft.rfftn(measured, shape, (0, 1, 2))
    power = ndimage.uniform_filter(np.abs(spectrum) ** 2, 3, mode=("wrap", "wrap", "mirror")).clip(
        1e-300
    )
    trust = power / (power + NOISE_POWERS * np.median(power))
    psf = fft.irfftn(spectrum * (1 + trust * (inverse - 1)), shape, (0, 1, 2))
    return np.maximum(psf[tuple(map(slice, measured.shape))], 0) * (measured > 0)


class _BeadImage:
    def __init__(self, image: ArrayLike, diameter: float, spacing: Widths | None) -> None:
        check_number("The beads' diameter", diameter)
        observation = observe(image, None)
        self.ndim, self.values = len(observation.shape), observation.values.astype(float)
        self.diameters = np.append(0, in_pixels(diameter, spacing, self.ndim))[-3:]
        self.unclipped = np.where(_clipped(observation.source), np.nan, self.values)
        self.peaks, self.heights = _maxima(self.values)

    def measured(self, region: Region) -> tuple[Floats, Floats]:
        """The PSF of the beads in a (Z, Y, X) ``region``, and their mean position."""
        values, heights = self.values, self.heights[_within(self.peaks, region)]
        if len(heights) == 0:
            raise _NoBeadError("No bead was found: nothing stands out from the background.")
        typical = np.median(heights[heights > FAINTEST * heights.max()])
        peaks, whole = self.peaks[self.heights > FAINTEST * typical], np.array(values.shape) // 2
        brightest = peaks[_within(peaks, region)][:15]
        sized = (np.nan_to_num(_box(values, peak, np.minimum(whole, 32))) for peak in brightest)
        widths = np.maximum(
            np.median([half_widths(box, np.array(box.shape) // 2) for box in sized], 0), 1
        )
        reach = np.minimum(np.ceil(REACH * widths).astype(int), whole)

        near = np.all(np.abs(self.peaks - brightest[0]) <= reach, axis=1)
        if heights[0] < FAINTEST * self.heights[near].max():
            raise _NoBeadError("The region holds only the rings of a bead that lies beside it.")

        beads = []
        for peak in _lone(peaks, widths, region):
            core = _box(self.unclipped, peak, np.minimum(np.ceil(widths).astype(int), whole))
            if np.isfinite(core).all():
                box, offset = _box(values, peak, reach), core_offset(core)
                known = (
                    ndimage.shift(np.isfinite(box).astype(float), -offset, order=1, mode="nearest")
                    > 0.99
                )
                aligned = ndimage.shift(np.nan_to_num(box), -offset, mode="nearest")
                size = half_widths(aligned, reach).prod()
                beads.append((aligned * known, known, size, core.sum(), peak))
        if not beads:
            raise _NoBeadError("Every bead is saturated or cut by the border of the image.")
        boxes, known_parts, sizes, fluxes, places = map(np.array, zip(*beads, strict=True))
        single = fluxes <= CLUMP_FLUX * np.median(fluxes)
        single &= sizes <= CLUMP_WIDTH * np.median(sizes[single])
        # Where a box sticks out of the image, the other beads stand in for it.
        light = np.tensordot(fluxes[single], known_parts[single], 1)
        mean = boxes[single].sum(axis=0) / np.where(light > 0, light, np.inf)
        cleaned = without_background(mean)
        psf = np.maximum(mean, 0) if cleaned is None else cleaned
        psf = compact(_without_bead(psf, self.diameters) if self.diameters.any() else psf)
        place = np.average(places[single], axis=0, weights=fluxes[single])
        return psf.reshape(psf.shape[-self.ndim :]), place


def psf_from_beads(
    image: ArrayLike, *, diameter: float = 0.0, spacing: Widths | None = None
) -> Floats:
    """Find lone beads, take off the background, align them and average. The result sums to 1.

    Parameters
    ----------
    diameter
        That of the beads, in the units of ``spacing``. If it is given, their own size is taken out
        of the PSF. They must be filled with dye, and no wider than the resolution.
    spacing
        The voxel size; 1 by default.
    """
    beads = _BeadImage(image, diameter, spacing)
    return beads.measured(tuple(slice(0, size) for size in beads.values.shape))[0]


def varying_psf_from_beads(
    image: ArrayLike,
    regions: Sequence[int],
    *,
    diameter: float = 0.0,
    spacing: Widths | None = None,
) -> VaryingPsf:
    """Measure a PSF in each part of an image of beads. It holds where that part's beads lie.

    Parameters
    ----------
    regions
        How many parts there are along each axis: (4, 1, 1) for four depths of a stack, or (3, 3)
        across a 2-D field. Parts without a lone bead are left out.
    diameter, spacing
        As for `psf_from_beads`.
    """
    beads = _BeadImage(image, diameter, spacing)
    if np.shape(regions) != (beads.ndim,):
        raise InputError(f"Give a number of regions for each of {beads.ndim} axes, not {regions}.")
    counts = (1, *regions)[-3:]
    for count in counts:
        check_whole("Each number of regions", count, 1, MAX_PSFS)
    check_whole("The number of regions in all", int(np.prod(counts)), 2, MAX_PSFS)
    cuts = (np.linspace(0, size, n + 1) for size, n in zip(beads.values.shape, counts, strict=True))
    found: list[Any] = []
    for region in product(*([slice(*ends) for ends in pairwise(own)] for own in cuts)):
        with suppress(_NoBeadError):
            found.append((*beads.measured(region), [part.start for part in region]))
    if len(found) < 2:
        raise InputError(
            "Fewer than two of the regions hold a lone bead that is neither saturated nor cut by "
            "the border. Use an image with beads in more places, or measure one PSF."
        )
    psfs, places, corners = zip(*found, strict=True)
    # Along an axis that was not divided, the positions differ only by chance.
    return VaryingPsf(psfs, np.array(places) * (np.ptp(corners, axis=0) > 0))
