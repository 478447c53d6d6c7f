"""A microscope's PSF from its optics, by scalar diffraction with no aberration."""

from typing import Literal, get_args

import numpy as np
from scipy import signal, special

from ..core.arrays import Floats
from ..core.validation import InputError, check_choice, check_number, checked_spacing
from .psf import Widths, centred_axes

Microscope = Literal["widefield", "confocal"]

# How far the PSF reaches by default, in Airy radii across and in depths of focus along z. A
# widefield PSF puts the same light in every plane, so it needs many more.
REACH = {"widefield": (30.0, 12.0), "confocal": (3.5, 2.5)}
FLAT_REACH = 8.0
# Samples of the radial profile in one Airy radius, and the most sub-pixels along an axis.
PROFILE_SAMPLES, MAX_SUBPIXELS = 24, 9
# The excitation's wavelength relative to the emission's, for common dyes.
STOKES_RATIO = 0.93
OIL_INDEX, USUAL_PINHOLE = 1.515, 1.0


def _intensity(radii: Floats, depths: Floats, na: float, wavelength: float, index: float) -> Floats:
    """|amplitude|² at (depth, radius): the Debye integral over a uniformly lit pupil."""
    k = 2 * np.pi / wavelength
    phase = k * (na * radii.max() + index * np.abs(depths).max())
    nodes, weights = special.roots_legendre(int(32 + phase))
    sine = na * (nodes + 1) / 2
    defocus = np.exp(1j * k * np.outer(depths, np.sqrt(index**2 - sine**2)))
    amplitude = (defocus * weights * sine) @ special.j0(k * np.outer(sine, radii))
    return np.abs(amplitude) ** 2


def optical_psf(
    na: float,
    wavelength: float,
    spacing: Widths,
    *,
    refractive_index: float = OIL_INDEX,
    microscope: Microscope = "widefield",
    pinhole: float = USUAL_PINHOLE,
    shape: tuple[int, ...] | None = None,
) -> Floats:
    """The PSF of a fluorescence microscope, averaged over each pixel. It sums to 1.

    Parameters
    ----------
    na
        The objective's numerical aperture.
    wavelength
        That of the emitted light, in the units of ``spacing``.
    spacing
        The voxel size: (z, y, x) for a stack, or (y, x) or one value for the plane of focus.
    refractive_index
        That of the immersion medium: 1 for air, 1.33 for water, 1.515 for oil.
    microscope
        "widefield" or "confocal".
    pinhole
        A confocal pinhole's diameter, in Airy units.
    shape
        The PSF's size, made odd. By default it holds all the light that matters.
    """
    for name, value in ("NA", na), ("The wavelength", wavelength), ("The index", refractive_index):
        check_number(name, value, positive=True)
    check_number("The pinhole", pinhole)
    check_choice("microscope", microscope, get_args(Microscope))
    if na >= refractive_index:
        raise InputError(
            f"An NA of {na} needs a refractive index above it, not {refractive_index}."
        )
    ndim = 3 if np.size(spacing) == 3 else 2
    voxel = np.concatenate([[1.0], checked_spacing(spacing, ndim)])[-3:]
    airy = 0.61 * wavelength / na
    if not 0.05 < airy / voxel[-1] < 100:
        raise InputError(
            f"The Airy radius would be {airy / voxel[-1]:.3g} pixels. Give the wavelength and the "
            "voxel size in the same unit."
        )
    if shape is None:
        across, along = REACH[microscope]
        across = across if ndim == 3 else min(across, FLAT_REACH)
        depth = wavelength / (refractive_index - np.sqrt(refractive_index**2 - na**2))
        radii = np.ceil(
            np.array([along * depth * (ndim == 3), across * airy, across * airy]) / voxel
        )
    elif len(shape) == ndim:
        radii = np.array((1, *shape)[-3:]) // 2
    else:
        raise InputError(f"The shape {shape} needs as many axes as the spacing, {ndim}.")

    fine = int(np.clip(np.ceil(5 * voxel[1:].max() / airy), 1, MAX_SUBPIXELS)) // 2 * 2 + 1
    planes, rows, columns = centred_axes(radii * [1, fine, fine] + [0, fine // 2, fine // 2])
    distance = np.hypot(rows[:, None] * voxel[1], columns * voxel[2]) / fine
    profile = np.arange(0, distance.max() + airy, airy / PROFILE_SAMPLES)

    def lit(colour: float) -> Floats:
        table = _intensity(profile, planes * voxel[0], na, colour, refractive_index)
        return np.array([np.interp(distance, profile, row) for row in table])

    psf = lit(wavelength)
    if microscope == "confocal":
        opening = (distance <= pinhole * airy)[None].astype(float)
        psf = np.maximum(signal.fftconvolve(psf, opening, "same"), 0) * lit(
            STOKES_RATIO * wavelength
        )
    psf = psf.reshape(len(planes), len(rows) // fine, fine, -1, fine).sum(axis=(2, 4))
    return (psf / psf.sum()).reshape(psf.shape[-ndim:])
