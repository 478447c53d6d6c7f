"""A PSF measured from an image of beads."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage, spatial, special

from ..core.arrays import Booleans, Floats, Integers
from ..core.statistics import clipped_sd
from ..core.validation import InputError, check_number
from ..operators.psf import Widths, compact, half_widths, in_pixels, psf_fwhm
from ..operators.stencil import angular_frequencies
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


def _peaks(smooth: Floats) -> Integers:
    """Local maxima that could be beads, brightest first."""
    is_peak = (smooth == ndimage.maximum_filter(smooth, 5)) & (
        smooth > DETECTION_SDS * clipped_sd(smooth)
    )
    peaks = np.argwhere(is_peak & (smooth > 0))
    if len(peaks) == 0:
        raise InputError("No bead was found: nothing stands out from the background.")
    heights = smooth[tuple(peaks.T)]
    typical = np.median(heights[heights > FAINTEST * heights.max()])
    order = np.argsort(-heights, kind="stable")
    return peaks[order][heights[order] > FAINTEST * typical]


def _box(values: Floats, centre: Integers, reach: Integers) -> Floats:
    """The values round ``centre``; NaN past the border."""
    starts, stops = centre - reach, centre + reach + 1
    inside = values[tuple(slice(max(a, 0), b) for a, b in zip(starts, stops, strict=True))]
    missing = zip(np.maximum(-starts, 0), np.maximum(stops - values.shape, 0), strict=True)
    return np.pad(inside, list(missing), constant_values=np.nan)


def _lone(peaks: Integers, widths: Floats) -> Integers:
    """The peaks with no other bead in their box. A lesser peak within one width is their own."""
    kept = np.ones(len(peaks), bool)
    for _, dimmer in spatial.KDTree(peaks / widths).query_pairs(1.0, np.inf):
        kept[dimmer] = False
    peaks = peaks[kept]
    distance = spatial.KDTree(peaks / widths).query(peaks / widths, [2], p=np.inf)[0][:, 0]
    return peaks[distance >= min(REACH + 1, distance.max())][:MAX_BEADS]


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
    check_number("The beads' diameter", diameter)
    observation = observe(image, None)
    diameters = np.append(0, in_pixels(diameter, spacing, len(observation.shape)))[-3:]
    saturated = _clipped(observation.source)
    values = observation.values.astype(float)
    smooth = ndimage.gaussian_filter(values, 1.0)
    peaks = _peaks(smooth)
    whole = np.array(values.shape) // 2
    sized = (np.nan_to_num(_box(values, peak, np.minimum(whole, 32))) for peak in peaks[:15])
    widths = np.maximum(
        np.median([half_widths(box, np.array(box.shape) // 2) for box in sized], 0), 1
    )
    reach = np.minimum(np.ceil(REACH * widths).astype(int), whole)

    beads = []
    unclipped = np.where(saturated, np.nan, values)
    for peak in _lone(peaks, widths):
        core = _box(
            unclipped,
            peak,
            np.minimum(np.ceil(widths).astype(int), whole),
        )
        if np.isfinite(core).all():
            box, offset = _box(values, peak, reach), core_offset(core)
            known = (
                ndimage.shift(np.isfinite(box).astype(float), -offset, order=1, mode="nearest")
                > 0.99
            )
            aligned = ndimage.shift(np.nan_to_num(box), -offset, mode="nearest")
            beads.append((aligned * known, known, half_widths(aligned, reach).prod(), core.sum()))
    if not beads:
        raise InputError("Every bead is saturated or cut by the border of the image.")
    boxes, known_parts, sizes, fluxes = map(np.array, zip(*beads, strict=True))
    single = fluxes <= CLUMP_FLUX * np.median(fluxes)
    single &= sizes <= CLUMP_WIDTH * np.median(sizes[single])
    # Where a box sticks out of the image, the other beads stand in for it.
    light = np.tensordot(fluxes[single], known_parts[single], 1)
    mean = boxes[single].sum(axis=0) / np.where(light > 0, light, np.inf)
    cleaned = without_background(mean)
    psf = np.maximum(mean, 0) if cleaned is None else cleaned
    psf = compact(_without_bead(psf, diameters) if diameter else psf)
    return psf.reshape(psf.shape[-len(observation.shape) :])
