"""A microscope's PSF from its optics, by vectorial diffraction (equation 38)."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, get_args

import numpy as np
import scipy  # its slow submodules load on first use
from scipy import special

from ..core.arrays import Floats, Spectrum
from ..core.validation import InputError, check_choice, check_number, checked_spacing
from .psf import Widths, centred_axes, half_widths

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
# The focus is sought at this many steps in a depth of focus, and this many depths past its bounds.
FOCUS_SAMPLES, FOCUS_MARGIN = 10, 2
# Further into a sample of another index, in wavelengths, no focus is left to compute.
MAX_DEPTH = 1000
# No sample that can be imaged refracts more than this.
MAX_INDEX = 2.5


@dataclass(frozen=True)
class Optics:
    """An objective and a sample, with all lengths in one unit.

    Attributes
    ----------
    index, sample_index
        The refractive indices of the immersion medium and of the sample.
    depth
        How far the point lies in the sample.
    pinhole
        Its diameter in Airy units; None for a widefield microscope.
    aberration
        Further primary spherical aberration, in radians at the pupil's rim.
    """

    na: float
    wavelength: float
    index: float
    sample_index: float
    depth: float = 0.0
    pinhole: float | None = None
    aberration: float = 0.0

    @property
    def airy_radius(self) -> float:
        return 0.61 * self.wavelength / self.na

    @property
    def depth_of_focus(self) -> float:
        return float(self.wavelength / (self.index - np.sqrt(self.index**2 - self.na**2)))

    def _rays(self, count: int) -> tuple[Floats, Floats]:
        """The angles in the immersion medium and their weights, split at the critical angle."""
        nodes, weights = special.roots_legendre(count)
        sines = np.unique([0, min(self.sample_index, self.na), self.na]) / self.index
        parts = list(pairwise(np.arcsin(sines)))
        return (
            np.concatenate([a + (b - a) * (nodes + 1) / 2 for a, b in parts]),
            np.concatenate([(b - a) * weights for a, b in parts]),
        )

    def intensity(self, radii: Floats, foci: Floats) -> Floats:
        """At (focus, radius), for a dye that turns freely. Foci count from the cover glass."""
        k, n, m = 2 * np.pi / self.wavelength, self.index, self.sample_index
        depth = self.depth * (m != n)
        turns = k * (self.na * radii.max() + n * np.abs(foci).max() + m * depth)
        angles, weights = self._rays(int(32 + turns / 2))
        sine, cosine = n * np.sin(angles), np.cos(angles)
        # Past the critical angle this is imaginary, and the light dies away with depth.
        inner = np.sqrt(1 - (sine / m) ** 2 + 0j)
        across = 2 * n * cosine / (n * cosine + m * inner)
        along = 2 * n * cosine / (m * cosine + n * inner)
        # The defocus that balances the aberration keeps the focus in its place.
        drop = (1 - cosine) * n * self.depth_of_focus / self.wavelength
        phase = k * (depth * m * inner - np.outer(foci, n * cosine))
        phase += self.aberration * drop * (drop - 1)
        pupil = np.exp(1j * phase) * weights * sine * np.sqrt(cosine)
        x = k * np.outer(sine, radii)
        j0, j1 = special.j0(x), special.j1(x)
        j2 = np.divide(2 * j1, x, out=np.ones_like(x), where=x > 0) - j0

        def power(polarisation: Spectrum, bessel: Floats) -> Floats:
            return np.abs((pupil * polarisation) @ bessel) ** 2

        return (
            power(across + along * inner, j0)
            + 2 * power(along * sine / m, j1)
            + power(across - along * inner, j2)
        )

    @cached_property
    def focus(self) -> tuple[float, float]:
        """Where the point is brightest, and the depth of focus that its length there amounts to."""
        own = self.depth_of_focus
        if self.sample_index == self.index:
            return 0.0, own
        # Rays near the axis meet at the first distance, and steeper ones ever further from it.
        paraxial = self.depth * self.index / self.sample_index
        ends = np.array([0, paraxial] if self.sample_index > self.index else [paraxial] * 2)
        margin = FOCUS_MARGIN * own + abs(paraxial - self.depth)
        step = own / FOCUS_SAMPLES
        foci = np.arange(ends[0] - margin, ends[1] + margin, step)
        parts = np.array_split(foci, 1 + len(foci) // 1000)
        axis = np.concatenate([self.intensity(np.zeros(1), part)[:, 0] for part in parts])
        peak = 1 + axis[1:-1].argmax()
        before, top, after = axis[peak - 1 : peak + 2]
        place = foci[peak] + step * (after - before) / (2 * (2 * top - before - after))
        return float(place), max(own, step * float(half_widths(axis, np.array([peak]))[0]))

    def psf(self, voxel: Floats, radii: Floats) -> Floats:
        """The (Z, Y, X) PSF within these ``radii`` in voxels, averaged over each pixel."""
        airy = self.airy_radius
        fine = int(np.clip(np.ceil(5 * voxel[1:].max() / airy), 1, MAX_SUBPIXELS)) // 2 * 2 + 1
        planes, rows, columns = centred_axes(radii * [1, fine, fine] + [0, fine // 2, fine // 2])
        distance = np.hypot(rows[:, None] * voxel[1], columns * voxel[2]) / fine
        profile = np.arange(0, distance.max() + airy, airy / PROFILE_SAMPLES)
        foci = self.focus[0] + planes * voxel[0]

        def lit(optics: Optics) -> Floats:
            table = optics.intensity(profile, foci)
            return np.array([np.interp(distance, profile, row) for row in table])

        psf = lit(self)
        if self.pinhole is not None:
            opening = np.clip((self.pinhole * airy - distance) * fine / voxel[2] + 0.5, 0, 1)[None]
            excitation = replace(self, wavelength=STOKES_RATIO * self.wavelength)
            psf = np.maximum(scipy.signal.fftconvolve(psf, opening, "same"), 0) * lit(excitation)
        psf = psf.reshape(len(planes), len(rows) // fine, fine, -1, fine).sum(axis=(2, 4))
        return psf / psf.sum()


def optical_psf(
    na: float,
    wavelength: float,
    spacing: Widths,
    *,
    refractive_index: float = OIL_INDEX,
    microscope: Microscope = "widefield",
    pinhole: float = USUAL_PINHOLE,
    sample_index: float | None = None,
    depth: float = 0.0,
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
    sample_index
        The sample's refractive index: about 1.33 for buffer and 1.38 for cells. By default it is
        that of the immersion medium.
    depth
        How far behind the cover glass the objects lie, in the units of ``spacing``. If the two
        indices differ, this gives spherical aberration. The PSF is centred on its brightest plane,
        and later planes are deeper in the sample; for a stack in the other order, use ``[::-1]``.
    shape
        The PSF's size, made odd. By default it holds all the light that matters.
    """
    for name, value in ("NA", na), ("The wavelength", wavelength), ("The index", refractive_index):
        check_number(name, value, positive=True)
    sample_index = refractive_index if sample_index is None else sample_index
    check_number("The sample's index", sample_index)
    check_number("The pinhole", pinhole)
    check_number("The depth", depth)
    check_choice("microscope", microscope, get_args(Microscope))
    if na >= refractive_index:
        raise InputError(
            f"An NA of {na} needs a refractive index above it, not {refractive_index}."
        )
    ndim = 3 if np.size(spacing) == 3 else 2
    voxel = np.concatenate([[1.0], checked_spacing(spacing, ndim)])[-3:]
    opening = pinhole if microscope == "confocal" else None
    optics = Optics(na, wavelength, refractive_index, sample_index, depth, opening)
    airy = optics.airy_radius
    if not 0.05 < airy / voxel[-1] < 100:
        raise InputError(
            f"The Airy radius would be {airy / voxel[-1]:.3g} pixels. Give the wavelength and the "
            "voxel size in the same unit."
        )
    if depth > MAX_DEPTH * wavelength:
        raise InputError(
            f"The depth would be {depth / wavelength:.3g} wavelengths. Give it in the unit of the "
            "voxel size."
        )
    if not 1 <= sample_index <= MAX_INDEX:
        raise InputError(f"The sample's index must be from 1 to {MAX_INDEX}, not {sample_index}.")
    if shape is None:
        across, along = REACH[microscope]
        across = across if ndim == 3 else min(across, FLAT_REACH)
        reach = [along * optics.focus[1] * (ndim == 3), across * airy, across * airy]
        radii = np.ceil(reach / voxel)
    elif len(shape) == ndim:
        radii = np.array((1, *shape)[-3:]) // 2
    else:
        raise InputError(f"The shape {shape} needs as many axes as the spacing, {ndim}.")
    psf = optics.psf(voxel, radii)
    return psf.reshape(psf.shape[-ndim:])
