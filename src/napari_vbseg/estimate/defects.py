"""Pixels that do not follow the imaging model: hot pixels and lines, padding and saturation."""

from itertools import product

import numpy as np
from scipy import ndimage

from ..core.arrays import Booleans, Floats

# A spike stands this many noise deviations clear of its neighbours: once in 1e9 by chance.
SPIKE_SDS = 6.0
# A PSF that leaves less than this share of its peak in the next pixel makes a true point look
# like a hot pixel. Then only values far outside the image's range are taken for defects.
SHARP_PSF = 0.2
# Assumed while the PSF is unknown: a Gaussian of 0.7 pixels, the sharpest that is well sampled.
UNKNOWN_PSF_SPREAD = 0.36
# Any more spikes than this share of the pixels are the image's own grain.
MAX_SPIKES = 0.03
# A hot or dead line is at most this wide, and spans an image of at least this length.
LINE_WIDTH, LINE_LENGTH = 3, 32
# It rises by this share of its height within one pixel, on this share of its length. A PSF of 0.7
# pixels would allow 0.64.
ABRUPT, WHOLE_LINE = 0.75, 0.9

_PLANE = np.ones((1, 3, 3), bool)


def _shifted(values: Floats, reach: int) -> list[Floats]:
    """The neighbours within ``reach`` in each plane, as views."""
    _, height, width = values.shape
    padded = np.pad(values, [(0, 0), (reach, reach), (reach, reach)], "reflect")
    return [
        padded[:, y : y + height, x : x + width]
        for y, x in product(range(2 * reach + 1), repeat=2)
        if (y, x) != (reach, reach)
    ]


def flat_areas(values: Floats) -> Booleans:
    """Pixels of any 3 x 3 square that holds exactly one value, and so no noise."""
    core = np.ones(values.shape, bool)
    for neighbour in _shifted(values, 1):
        core &= neighbour == values
    return ndimage.binary_dilation(core, _PLANE) if core.any() else core


def flooded(patches: Booleans, alike: Booleans) -> Booleans:
    """Flat ``patches`` with the thin ends, too narrow for a square, that are ``alike`` in value."""
    seeds = patches & alike
    return ndimage.binary_propagation(seeds, _PLANE, alike) if seeds.any() else seeds


def spread_to_neighbour(psf: Floats | None) -> float:
    """The share of a point's peak that its second brightest neighbour in the plane receives."""
    if psf is None:
        return UNKNOWN_PSF_SPREAD
    padded = np.pad(psf, 1)
    z, y, x = np.unravel_index(np.argmax(padded), padded.shape)
    return float(np.sort(padded[z, y - 1 : y + 2, x - 1 : x + 2], axis=None)[-3] / psf.max())


def _bright_spikes(values: Floats, noise_sd: float, spread: float) -> Booleans:
    # Comparing with the second brightest neighbour finds touching pairs as well.
    brightest, second = np.full((2, *values.shape), -np.inf, values.dtype)
    for neighbour in _shifted(values, 1):
        np.maximum(second, np.minimum(brightest, neighbour), out=second)
        np.maximum(brightest, neighbour, out=brightest)
    spikes = values - second > SPIKE_SDS * noise_sd
    if not spikes.any():
        return spikes
    darkest = np.min([neighbour[spikes] for neighbour in _shifted(values, 2)], axis=0)
    if spread < SHARP_PSF:
        low, high = values.min(), values[~spikes].max()
        spikes[spikes] = values[spikes] > high + (high - low) / 2
    else:
        # A true point would lift its neighbours by `spread` of its height; ask for twice the jump.
        steepest = max(2 * (1 - spread) / spread, 1)
        spikes[spikes] = (values - second)[spikes] > steepest * (second[spikes] - darkest)
    return spikes


def _bad_rows(plane: Floats, noise_sd: float, only_stuck: bool) -> Booleans:
    bad = np.zeros(len(plane), bool)
    points = plane[:, :: plane.shape[1] // LINE_LENGTH]
    # A median of differences follows only what runs along most of a row.
    profile = np.cumsum(np.median(np.diff(points, axis=0, prepend=points[:1]), axis=1))
    heights = profile - ndimage.median_filter(profile, 4 * LINE_WIDTH + 1, mode="mirror")
    runs = ndimage.find_objects(ndimage.label(np.abs(heights) > SPIKE_SDS * noise_sd)[0])
    for (run,) in runs:
        height = heights[run][np.abs(heights[run]).argmax()]
        sides = [(run.start, run.start - 1), (run.stop - 1, run.stop)]
        steps = [(plane[a] - plane[b]) / height for a, b in sides if 0 <= b < len(plane)]
        is_stuck = not np.ptp(plane[run]) and all(np.ptp(step) > 0 for step in steps)
        # Beside a blurred line the profile goes on falling.
        flanks = profile[max(run.start - 2, 0) : run.start], profile[run.stop : run.stop + 2]
        is_level = all(np.ptp(own) < (1 - ABRUPT) * abs(height) for own in flanks if own.size)
        is_abrupt = is_level and all(
            np.median(step) > ABRUPT and np.mean(step > ABRUPT / 2) > WHOLE_LINE for step in steps
        )
        is_thin = run.stop - run.start <= LINE_WIDTH
        bad[run] = is_thin and (is_stuck or (is_abrupt and not only_stuck))
    return bad


def lines(values: Floats, noise_sd: float, psf: Floats | None) -> Booleans:
    """Hot and dead rows and columns: stuck at one value, or sharper than the PSF allows."""
    found, only_stuck = np.zeros(values.shape, bool), spread_to_neighbour(psf) < SHARP_PSF
    if min(values.shape[1:]) >= LINE_LENGTH:
        for plane, marks in zip(values, found, strict=True):
            marks[_bad_rows(plane, noise_sd, only_stuck)] = True
            marks[:, _bad_rows(plane.T, noise_sd, only_stuck)] = True
    return found


def spikes(values: Floats, noise_sd: float, psf: Floats | None) -> Booleans:
    """Hot and dead pixels and `lines`, which are sharper than the PSF lets any object be."""
    none = np.zeros(values.shape, bool)
    if min(values.shape[1:]) < 3:
        return none
    spread = spread_to_neighbour(psf)
    found = _bright_spikes(values, noise_sd, spread) | _bright_spikes(-values, noise_sd, spread)
    return (found if found.mean() <= MAX_SPIKES else none) | lines(values, noise_sd, psf)
