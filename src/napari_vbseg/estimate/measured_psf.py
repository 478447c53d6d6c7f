"""A PSF as it comes from a microscope: on a camera offset, off-centre, at another voxel size."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.interpolate import PchipInterpolator

from ..core.arrays import Floats
from ..core.notes import Note
from ..core.statistics import clipped_sd, finest_detail
from ..core.validation import InputError, checked_psf, checked_spacing
from ..operators.psf import Widths, centred_axes, compact

# A background is a level that at least this share of the array lies at, to within its noise.
BACKGROUND_SHARE = 0.5
NOISE_SDS = 3.0
# A background that carries less of the PSF's weight than this does no harm.
HARMLESS_WEIGHT = 0.01
# Faint parts of a noisy PSF are replaced by an average over this many pixels.
FAINT_SIGMA = 1.5
# A PSF may be lopsided on purpose. It is off-centre only if the middle of its bright core is
# this many pixels out, and the array's centre is clearly dimmer than the peak.
OFF_CENTRE = 0.9
DIM_CENTRE = 0.95
# Voxel sizes this close to each other are the same.
SAME_SIZE = 0.005


def _rim(psf: Floats) -> Floats:
    inner = tuple(slice(1, -1) if size > 2 else slice(None) for size in psf.shape)
    rim = np.ones(psf.shape, bool)
    rim[inner] = False
    return psf[rim] if rim.any() else np.zeros(1)


def _background_noise(psf: Floats) -> float:
    # A computed PSF can have fine rings too, but unlike noise they are symmetric.
    odd = psf[tuple(slice(1 - size % 2, None) for size in psf.shape)]
    faint = ndimage.uniform_filter(psf, 3) <= np.median(ndimage.uniform_filter(psf, 3))
    roughness = clipped_sd(finest_detail(np.where(faint, psf, np.nan)))
    return min(roughness, clipped_sd((odd - odd[:, ::-1, ::-1]) / np.sqrt(2)))


def without_background(psf: Floats) -> Floats | None:
    """The PSF less its camera offset and the noise round it; None if it shows neither."""
    level, noise = float(np.median(_rim(psf))), _background_noise(psf)
    excess = psf - level
    margin = NOISE_SDS * noise + 0.01 * abs(level)
    harm = max(abs(level), noise / np.sqrt(2 * np.pi)) * psf.size / np.abs(psf).sum()
    is_background = np.mean(np.abs(excess) <= margin) >= BACKGROUND_SHARE
    if harm < HARMLESS_WEIGHT or not is_background or excess.max() <= 3 * margin:
        return None
    smooth = ndimage.gaussian_filter(excess, FAINT_SIGMA)
    averaged = np.prod([2 * np.sqrt(np.pi) * FAINT_SIGMA for size in psf.shape if size > 1])
    patches, _ = ndimage.label(smooth > NOISE_SDS * noise / np.sqrt(averaged))
    support = patches == patches.flat[np.argmax(smooth)]
    # Near the core an average would spread its light; there the measured values are good enough.
    near_core = ndimage.maximum_filter(excess > 3 * margin, 5)
    return np.maximum(np.where(near_core, excess, np.minimum(smooth, margin)), 0) * support


def centroid_offset(psf: Floats) -> Floats:
    """From the array's centre to its centre of mass."""
    return np.array(ndimage.center_of_mass(psf)) - np.array(psf.shape) // 2


def core_offset(psf: Floats) -> Floats:
    """From the array's centre to the middle of the PSF's core: all that is over half its peak."""
    return centroid_offset(np.maximum(psf - psf.max() / 2, 0))


def _is_off_centre(psf: Floats) -> bool:
    offset, centre = core_offset(psf), np.array(psf.shape) // 2
    is_spot = psf[tuple(np.round(centre + offset).astype(int))] > 0.75 * psf.max()
    is_dim = psf[tuple(centre)] < DIM_CENTRE * psf.max()
    return bool(is_spot and is_dim and np.abs(offset).max() > OFF_CENTRE)


def resampled(psf: Floats, zoom: Floats, offset: Floats) -> Floats:
    """Move the point at ``offset`` to the centre and stretch by ``zoom``, keeping all the light."""
    for axis, size in enumerate(psf.shape):
        if size == 1 or (zoom[axis] == 1 and offset[axis] == 0):
            continue
        edges = (np.arange(size + 1) - 0.5 - size // 2 - offset[axis]) * zoom[axis]
        (pixels,) = centred_axes(np.ceil([np.abs(edges).max() - 0.5]))
        new_edges = np.clip(np.append(pixels - 0.5, pixels[-1] + 0.5), edges[0], edges[-1])
        light = np.insert(np.cumsum(psf, axis), 0, 0, axis)
        psf = np.diff(PchipInterpolator(edges, light, axis)(new_edges), axis=axis)
    return psf


def prepared(psf: Floats, zoom: Floats, always_centre: bool = False) -> tuple[Floats, list[Note]]:
    """A (Z, Y, X) PSF ready for use, and a sentence for each thing that had to be done to it."""
    notes = []
    psf = psf / np.abs(psf).max()
    cleaned = without_background(psf)
    if cleaned is not None:
        psf = cleaned
        notes.append(Note("psf-cleaned", "The PSF was cleaned: its background was removed."))
    if psf.sum() <= 0:
        raise InputError("The PSF's values must have a positive sum.")
    offset = np.zeros(3)
    if always_centre or _is_off_centre(psf):
        offset = np.round(core_offset(psf), 2)
    if offset.any():
        text = f"The PSF was centred: it was {np.linalg.norm(offset):.1f} pixels off."
        notes.append(Note("psf-centred", text))
    zoom = np.where(np.abs(zoom - 1) < SAME_SIZE, 1, zoom)
    if np.any(zoom != 1):
        notes.append(Note("psf-resampled", "The PSF was resampled to the image's voxel size."))
    return resampled(psf, zoom, offset), notes


def prepare_psf(
    psf: ArrayLike, *, psf_spacing: Widths | None = None, spacing: Widths | None = None
) -> Floats:
    """Clean and centre a measured PSF, and resample it from ``psf_spacing`` to ``spacing``.

    The solvers do this themselves, but centre only a PSF that is clearly off. It sums to 1.
    """
    ndim = np.ndim(psf)
    values = checked_psf(psf, (0,) * ndim)
    ready = compact(prepared(values, zoom_between(psf_spacing, spacing, ndim), True)[0])
    return ready.reshape(ready.shape[-ndim:])


def zoom_between(psf_spacing: Widths | None, spacing: Widths | None, ndim: int) -> Floats:
    """Image pixels to a pixel of a PSF of ``ndim`` axes, along z, y and x."""
    zoom = np.ones(3)
    if psf_spacing is not None:
        if spacing is None:
            raise InputError("psf_spacing needs the image's spacing too.")
        voxel = checked_spacing(spacing, np.size(spacing) if np.ndim(spacing) else 3)
        zoom[-ndim:] = checked_spacing(psf_spacing, ndim) / np.append(1.0, voxel)[-ndim:]
    return zoom
