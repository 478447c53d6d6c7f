"""The PSF that a search starts from, read off the image's strongest edges.

Somewhat too wide is the safe side: from a narrow start, blurred borders are taken for layers of
another material. Far too wide, it makes a clean image ring, which hides its materials.
"""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from ..backend import mapped
from ..models.observation import Observation
from ..models.parametric_psf import ParametricPsf, search_support
from ..operators.stencil import SQUARE, eroded

# The widest first deviation, in pixels. Volumes are sampled more coarsely, and their small objects
# give way to a wide PSF more readily.
FLAT_SIGMA, DEEP_SIGMA = 2.1, 1.5
# Over this many pixels, the squared steps of an edge add up to 1 times its squared rise if it is
# sharp, and to under 0.35 if it is blurred by a pixel or more.
EDGE_SPAN, CLEAR_EDGE_SDS, SHARP_EDGE, SHARP_SIGMA = 5, 8.0, 0.7, 0.35
# An edge's width follows from how much of its slope is left under a second smoothing.
SMOOTHINGS = (1.0, 2.0)
# That needs slopes of this many noise deviations a pixel, and counts those near the steepest.
CLEAR_SLOPE, STEEP = 2.0, 0.8
# Thin structure reads too narrow, so the width is taken this much larger.
MARGIN = 1.1


def _looks_sharp(crops: Observation) -> bool:
    """Whether the strongest edges rise within one pixel."""
    concentrations = []
    for values in (crops.values, crops.values.swapaxes(1, 2)):
        if values.shape[2] > EDGE_SPAN:
            steps = sliding_window_view(np.diff(values), EDGE_SPAN, axis=2)
            rise = np.abs(steps.sum(axis=3))
            strong = rise > max(rise.max() / 2, CLEAR_EDGE_SDS * crops.noise_sd)
            squares = np.sum(steps[strong] ** 2, axis=1) - 2 * EDGE_SPAN * crops.noise_sd**2
            concentrations += list(squares / rise[strong] ** 2)
    return bool(concentrations and np.median(concentrations) > SHARP_EDGE)


def _edge_sigma(crops: Observation, noise_sd: float) -> float:
    """The blur of the steepest edges within the planes; infinite if noise hides it."""
    slopes = partial(ndimage.gaussian_gradient_magnitude, crops.values, axes=(1, 2))
    fine, coarse = mapped(slopes, SMOOTHINGS)
    seen = eroded(crops.observed, SQUARE, 3, beyond=True)
    steepest = float(coarse.max(where=seen, initial=0))
    steep = seen & (coarse > STEEP * steepest)
    if not steep.any() or np.median(fine[steep]) < CLEAR_SLOPE * noise_sd:
        return np.inf
    kept = float(np.median(coarse[steep] / fine[steep])) ** 2
    near, far = np.square(SMOOTHINGS)
    return float(np.sqrt(max((kept * far - near) / max(1 - kept, 1e-6), SHARP_SIGMA**2)))


def first_psf(crops: Observation, noise_sd: float) -> ParametricPsf:
    sigmas = np.full(3, DEEP_SIGMA if crops.coupling[0] > 0 else FLAT_SIGMA)
    if _looks_sharp(crops):
        sigmas[:] = SHARP_SIGMA
    else:
        sigmas[1:] = min(sigmas[1], MARGIN * _edge_sigma(crops, noise_sd))
    return ParametricPsf.gaussian(search_support(crops), sigmas)
