"""The PSF of a stack that reaches deep into a sample whose index is not the immersion's."""

from functools import partial
from typing import Any

import numpy as np

from ..core.validation import InputError, check_whole, checked_spacing
from .optics import OIL_INDEX, Optics, optical_psf
from .psf import Widths
from .varying_psf import VaryingPsf

# The PSF is computed at this many depths. It changes most quickly at the cover glass, so they are
# evenly spaced in their square roots.
DEPTHS = 7
# Rounds that find the depth of the last plane. The focus is nearly proportional to the depth.
ROUNDS = 2


def depth_varying_psf(
    na: float,
    wavelength: float,
    spacing: Widths,
    planes: int,
    *,
    sample_index: float,
    depth: float = 0.0,
    deepest_first: bool = False,
    refractive_index: float = OIL_INDEX,
    **optics: Any,
) -> VaryingPsf:
    """The PSF throughout a stack, from the optics. Spherical aberration widens it with depth.

    Parameters
    ----------
    na, wavelength, sample_index, refractive_index
        As for `optical_psf`, whose ``microscope`` and ``pinhole`` may be given too.
    spacing
        The voxel size (z, y, x), where z is the step of the stage.
    planes
        How many planes the stack has.
    depth
        How far behind the cover glass its shallowest plane lies, in the units of ``spacing``.
    deepest_first
        Whether the stack starts at its deepest plane, and moves towards the cover glass.
    """
    if np.size(spacing) != 3:
        raise InputError("A PSF that changes with depth needs a stack's voxel size, as (z, y, x).")
    check_whole("The number of planes", planes, 2, 2**31)
    optics |= {"refractive_index": refractive_index, "sample_index": sample_index}
    psf_at = partial(optical_psf, na, wavelength, spacing, **optics)
    if sample_index in (None, refractive_index):
        raise InputError(
            "The blur changes with depth only if the sample's index is not that of the immersion "
            "medium. Give the sample's index, or use one PSF for the whole stack."
        )

    def focus(depth: float) -> float:
        # A PSF of one voxel costs nothing, and has every argument checked.
        psf_at(depth=depth, shape=(1, 1, 1))
        return Optics(na, wavelength, refractive_index, sample_index, depth).focus[0]

    # The focus moves through the sample at another rate than the stage.
    step, first = checked_spacing(spacing, 3)[0], focus(depth)
    travel = step * (planes - 1)
    thickness = travel * sample_index / refractive_index
    for _ in range(ROUNDS):
        thickness *= travel / max(focus(depth + thickness) - first, travel / 2)
    depths = np.linspace(np.sqrt(depth), np.sqrt(depth + thickness), DEPTHS) ** 2
    positions = np.array([focus(own) - first for own in depths]) / step
    # Cut at different sizes, widefield PSFs would differ in the light that each plane gets.
    deepest = psf_at(depth=depths[-1])
    shape = min(len(deepest), 2 * planes - 1), *deepest.shape[1:]
    psfs = np.array([psf_at(depth=own, shape=shape) for own in depths])
    if deepest_first:
        return VaryingPsf(psfs[::-1, ::-1], planes - 1 - positions[::-1])
    return VaryingPsf(psfs, positions)
