"""Simple point spread functions, and the form in which solvers hold any PSF."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ..core.arrays import Floats, Integers, Shape
from ..core.validation import InputError, check_memory, checked_spacing

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))
# A Gaussian cut here keeps 99.95% of its mass along each axis.
GAUSSIAN_REACH = 3.5
# Borders that hold less than this share of a PSF's mass are cut: they only cost time.
NEGLIGIBLE_MASS = 1e-5
# The working arrays of a PSF that is being built.
BYTES_PER_TAP = 64
DISC_SUBPIXELS = 16

Widths = float | Sequence[float]


def in_pixels(widths: Widths, spacing: Widths | None, ndim: int | None) -> Floats:
    """Physical ``widths`` in pixels. ``ndim`` defaults to the length of either, else to 2."""
    ndim = ndim or next((v.size for v in map(np.asarray, (widths, spacing)) if v.ndim), 2)
    values = np.asarray(widths, float)
    if values.shape not in ((), (ndim,)) or not np.all(np.isfinite(values) & (values >= 0)):
        raise InputError(f"A PSF's width must be 0 or more, once or for {ndim} axes: not {widths}.")
    return values / checked_spacing(spacing, ndim)


def centred_axes(radii: Floats) -> list[Floats]:
    """Pixel offsets from the centre of a PSF, along each axis."""
    check_memory(tuple(2 * radii + 1), BYTES_PER_TAP)
    return [np.arange(-int(radius), int(radius) + 1, dtype=float) for radius in radii]


def _separable(profiles: Sequence[Floats]) -> Floats:
    psf = reduce(np.multiply.outer, profiles)
    return psf / psf.sum()


def gaussian_psf(
    sigma: Widths, *, spacing: Widths | None = None, ndim: int | None = None
) -> Floats:
    """A Gaussian PSF that sums to 1.

    Parameters
    ----------
    sigma
        The standard deviation in the units of ``spacing``: one value, or one for each axis.
    spacing
        The voxel size; 1 by default.
    ndim
        2 or 3. Needed only for a 3-D PSF when ``sigma`` and ``spacing`` are both single values.
    """
    sigmas = in_pixels(sigma, spacing, ndim)
    axes = centred_axes(np.round(GAUSSIAN_REACH * sigmas))
    return _separable(
        [np.exp(-0.5 * (x / max(s, 1e-6)) ** 2) for x, s in zip(axes, sigmas, strict=True)]
    )


def box_psf(width: Widths, *, spacing: Widths | None = None, ndim: int | None = None) -> Floats:
    """A box of the given full ``width`` that sums to 1. Arguments as for `gaussian_psf`."""
    halves = np.maximum(in_pixels(width, spacing, ndim), 1) / 2
    axes = centred_axes(np.ceil(halves - 0.5))
    return _separable(
        [np.minimum(half + 0.5 - np.abs(x), 1) for x, half in zip(axes, halves, strict=True)]
    )


def disc_psf(diameter: float, *, spacing: Widths | None = None) -> Floats:
    """The 2-D blur of a lens out of focus, or of an X-ray tube's round spot. It sums to 1."""
    halves = np.maximum(in_pixels(diameter, spacing, 2), 1) / 2
    within = (np.arange(DISC_SUBPIXELS) + 0.5) / DISC_SUBPIXELS - 0.5
    axes = centred_axes(np.ceil(halves - 0.5))
    y, x = ((axis[:, None] + within) / half for axis, half in zip(axes, halves, strict=True))
    psf = np.array([np.sum(row[:, None, None] ** 2 + x**2 <= 1, axis=(0, 2)) for row in y], float)
    return psf / psf.sum()


def half_widths(psf: Floats, peak: Integers) -> Floats:
    """The full width at half the value at ``peak``, along each axis through it, in pixels."""
    widths = np.zeros(psf.ndim)
    for axis in range(psf.ndim):
        line = np.pad(psf[(*peak[:axis], slice(None), *peak[axis + 1 :])], 1)
        half = line[peak[axis] + 1] / 2
        for side in (line[peak[axis] + 1 :], line[peak[axis] + 1 :: -1]):
            first = int(np.argmax(side <= half))
            if first:
                widths[axis] += first - (half - side[first]) / (side[first - 1] - side[first])
    return widths


def psf_fwhm(psf: ArrayLike, spacing: Widths | None = None) -> Floats:
    """A PSF's full width at half maximum along each axis, in the units of ``spacing``."""
    values = np.asarray(psf, float)
    # The middle of the bright core, since a flat top has no single peak.
    middle = ndimage.center_of_mass(np.maximum(values - 0.9 * values.max(), 0))
    peak = np.round(middle).astype(int)
    if values[tuple(peak)] < values.max() / 2:
        peak = np.array(np.unravel_index(np.argmax(values), values.shape))
    return half_widths(values, peak) * checked_spacing(spacing, values.ndim)


def effective_sigmas(psf: Floats) -> Floats:
    """Along each axis, the deviation of an equally concentrated Gaussian; tails hardly count."""
    axes = range(psf.ndim)
    profiles = (psf.sum(axis=tuple(a for a in axes if a != axis)) for axis in axes)
    return np.array([p.sum() ** 2 / (p @ p) for p in profiles]) / (2 * np.sqrt(np.pi))


def radius_of(psf: Floats, beyond: float, axis: int = 0) -> int:
    """The least distance from an odd-sized PSF's centre that only this share lies ``beyond``."""
    size = psf.shape[axis]
    mass = np.moveaxis(np.abs(psf), axis, 0).reshape(size, -1).sum(axis=1)
    within = np.cumsum(np.bincount(np.abs(np.arange(size) - size // 2), mass))
    return int(np.searchsorted(within, (1 - beyond) * within[-1]))


def compact(psf: Floats, image_shape: Shape | None = None) -> Floats:
    """The same PSF, odd-sized about its centre, without empty borders, and summing to 1.

    Offsets that are longer than the image cannot link two of its pixels, and are cut too.
    """
    psf = np.pad(psf, [(0, 1 - size % 2) for size in psf.shape])
    for axis, size in enumerate(psf.shape):
        centre, radius = size // 2, radius_of(psf, NEGLIGIBLE_MASS, axis)
        if image_shape is not None:
            radius = min(radius, image_shape[axis] - 1)
        psf = psf.take(range(centre - radius, centre + radius + 1), axis)
    if psf.sum() <= 0:
        raise InputError("The PSF's weight lies further from its centre than the image is wide.")
    return psf / psf.sum()


def on_support(psf: Floats, support: Shape) -> Floats:
    """A PSF on an odd ``support``, cut if it is larger."""
    psf = compact(psf, tuple(size // 2 + 1 for size in support))
    return np.pad(psf, [((a - b) // 2,) * 2 for a, b in zip(support, psf.shape, strict=True)])
