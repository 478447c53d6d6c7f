"""Pixels that do not follow the imaging model: hot pixels and lines, padding and saturation."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import ndimage

from ..backend import pixelwise
from ..core.arrays import Booleans, Floats
from ..operators.stencil import SQUARE, dilated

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
# It stands out on this share of its length, and leaks under this share of its height to the next
# line. A blur of only 0.4 pixels leaks 0.04.
WHOLE_LINE, LEAK = 0.9, 0.02
# Any more lines than this are a pattern in the specimen.
MAX_LINES = 4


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
    return dilated(core, SQUARE)


def flooded(patches: Booleans, alike: Booleans) -> Booleans:
    """Flat ``patches`` with the thin ends, too narrow for a square, that are ``alike`` in value."""
    seeds = patches & alike
    return ndimage.binary_propagation(seeds, SQUARE, alike) if seeds.any() else seeds


def spread_to_neighbour(psf: Floats | None) -> float:
    """The share of a point's peak that its second brightest neighbour in the plane receives."""
    if psf is None:
        return UNKNOWN_PSF_SPREAD
    padded = np.pad(psf, 1)
    z, y, x = np.unravel_index(np.argmax(padded), padded.shape)
    return float(np.sort(padded[z, y - 1 : y + 2, x - 1 : x + 2], axis=None)[-3] / psf.max())


def _second_brightest(neighbours: Sequence[Floats]) -> Floats:
    """Comparing with it finds touching pairs of spikes as well."""
    brightest, second = np.maximum(*neighbours[:2]), np.minimum(*neighbours[:2])
    for neighbour in neighbours[2:]:
        np.maximum(second, np.minimum(brightest, neighbour), out=second)
        np.maximum(brightest, neighbour, out=brightest)
    return second


def _bright_spikes(values: Floats, noise_sd: float, spread: float) -> Booleans:
    spikes = pixelwise(
        lambda own, *near: own - _second_brightest(near) > SPIKE_SDS * noise_sd,
        *(values, *_shifted(values, 1)),
    )
    if not spikes.any():
        return spikes
    at = np.unravel_index(np.flatnonzero(spikes), spikes.shape)
    darkest = np.min([neighbour[at] for neighbour in _shifted(values, 2)], axis=0)
    if spread < SHARP_PSF:
        low, high = values.min(), values[~spikes].max()
        spikes[at] = values[at] > high + (high - low) / 2
    else:
        # A true point would lift its neighbours by `spread` of its height; ask for twice the jump.
        steepest = max(2 * (1 - spread) / spread, 1)
        second = _second_brightest([neighbour[at] for neighbour in _shifted(values, 1)])
        spikes[at] = values[at] - second > steepest * (second - darkest)
    return spikes


def _is_defect(plane: Floats, run: slice, height: float, noise_sd: float, only_stuck: bool) -> bool:
    edges = [(run.start, -1), (run.stop - 1, 1)]
    steps = [plane[at] - plane[at + out] for at, out in edges if 0 <= at + out < len(plane)]
    if not np.ptp(plane[run]) and all(np.ptp(step) > 0 for step in steps):
        return True
    leaks = [
        plane[at + out] - plane[at + 2 * out] for at, out in edges if 0 <= at + 2 * out < len(plane)
    ]
    # Three standard errors of a median of differences.
    tolerance = LEAK * abs(height) + 5.3 * noise_sd / np.sqrt(plane.shape[1])
    is_sharp = all(np.sign(height) * np.median(leak) < tolerance for leak in leaks)
    is_whole = all(np.mean(step / height > 1 / 3) > WHOLE_LINE for step in steps)
    return is_sharp and is_whole and not only_stuck


def _bad_rows(plane: Floats, noise_sd: float, only_stuck: bool) -> list[slice]:
    points = plane[:, :: plane.shape[1] // LINE_LENGTH]
    # A median of differences follows only what runs along most of a row.
    profile = np.cumsum(np.median(np.diff(points, axis=0, prepend=points[:1]), axis=1))
    heights = profile - ndimage.median_filter(profile, 4 * LINE_WIDTH + 1, mode="mirror")
    runs = ndimage.find_objects(ndimage.label(np.abs(heights) > SPIKE_SDS * noise_sd)[0])
    thin = [run for (run,) in runs if run.stop - run.start <= LINE_WIDTH]
    # The shoulders of a blurred line are lower than its middle.
    thin = [run for run in thin if 2 * np.abs(heights[run]).min() > np.abs(heights[run]).max()]
    only_stuck |= len(thin) > MAX_LINES
    return [
        run for run in thin if _is_defect(plane, run, heights[run].mean(), noise_sd, only_stuck)
    ]


def lines(values: Floats, noise_sd: float, psf: Floats | None) -> Booleans:
    """Hot and dead rows and columns: stuck at one value, or with no blur at all."""
    found, only_stuck = np.zeros(values.shape, bool), spread_to_neighbour(psf) < SHARP_PSF
    if min(values.shape[1:]) >= LINE_LENGTH:
        for plane, marks in zip(values, found, strict=True):
            for rows, own in ((plane, marks), (plane.T, marks.T)):
                for run in _bad_rows(rows, noise_sd, only_stuck):
                    own[run] = True
    return found


def spikes(values: Floats, noise_sd: float, psf: Floats | None) -> Booleans:
    """Hot and dead pixels and `lines`, which are sharper than the PSF lets any object be."""
    none = np.zeros(values.shape, bool)
    if min(values.shape[1:]) < 3:
        return none
    spread = spread_to_neighbour(psf)
    found = _bright_spikes(values, noise_sd, spread) | _bright_spikes(-values, noise_sd, spread)
    return (found if found.mean() <= MAX_SPIKES else none) | lines(values, noise_sd, psf)
