"""The optics behind a first guess at a PSF, read back from its values.

A guess reaches the solvers as an array, from a file, a layer or a recipe. Only ratios of lengths
shape it, so the optics are recovered in units of a pixel, and in a medium of index 1.
"""

import numpy as np
from scipy.optimize import least_squares

from ..core.arrays import Floats
from ..models.microscope_psf import MAX_ABERRATION, MicroscopePsf
from ..operators.optics import Optics
from ..operators.psf import on_support, psf_fwhm
from ..operators.separable import profiles_of

# The core that is fitted reaches this many of its widths, and at most this many voxels.
CORE_WIDTHS, MAX_REACH = 4.0, 12
# The sine of the widest ray, and a confocal pinhole in Airy units: the least, first and most.
SINES, PINHOLES = (0.1, 0.85, 0.99), (0.1, 1.0, 10.0)
# The widths at half maximum, in Airy radii and in depths of focus.
WIDTH, LENGTH = 0.9, 0.89
# The wavelength and the voxel's sides stay within this factor of what those widths suggest.
LEEWAY, MAX_STEPS = 3.0, 12
# A guess that the model reproduces to this relative error was made from optics. Measured PSFs are
# further off, and know things that the model does not.
OPTICAL_ERROR = 0.1


def nominal_optics(guess: Floats) -> MicroscopePsf | None:
    """The model of the core of a 3-D ``guess``, if that is the PSF of a microscope's optics."""
    widths = psf_fwhm(guess)
    if min(guess.shape) == 1 or widths.min() <= 0 or profiles_of(guess):
        return None
    reach = np.minimum(np.ceil(CORE_WIDTHS * widths), MAX_REACH).astype(int)
    support = tuple(np.minimum(2 * reach + 1, guess.shape).tolist())
    core = on_support(guess, support)
    unit = Optics(SINES[1], 1, 1, 1)
    wavelength = widths[2] / (WIDTH * unit.airy_radius)
    depth, height = LENGTH * wavelength * unit.depth_of_focus / widths[0], widths[2] / widths[1]

    def model(values: Floats) -> MicroscopePsf:
        colour, z, y = np.exp(values[:3]) * (wavelength, depth, height)
        optics = Optics(values[3], colour, 1, 1, pinhole=values[5] if len(values) > 5 else None)
        return MicroscopePsf(support, np.array([0, values[4]]), optics, np.array([z, y, 1]))

    def misfit(values: Floats) -> Floats:
        return (model(values).psf - core).ravel() / np.linalg.norm(core)

    signs = np.array([-1, 0, 1])
    widefield = [*[np.log(LEEWAY) * signs] * 3, SINES, MAX_ABERRATION * signs]
    fits = []
    for ranges in (widefield, [*widefield, PINHOLES]):
        low, first, high = np.transpose(ranges)
        fits.append(least_squares(misfit, first, bounds=(low, high), max_nfev=MAX_STEPS))
    best = min(fits, key=lambda fit: fit.cost)
    return model(best.x) if np.linalg.norm(best.fun) < OPTICAL_ERROR else None
