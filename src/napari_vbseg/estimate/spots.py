"""Spots on a background, which a prior made for edges would flatten or shrink to spikes."""

import numpy as np
from scipy import ndimage

from ..core.arrays import Booleans, Floats
from ..inference.restoration import Restoration
from ..models.gradient_prior import PRIORS
from ..models.observation import Observation
from ..models.problem import Problem

# Enough iterations to sharpen the rims of small cells, which then no longer look like spots.
PILOT_ITERATIONS = 12
# The widths, in pixels, at which detail is judged. Small cells look like spots at the coarser one,
# and spots on larger objects at the finer; both are better left to the prior for edges.
DETAIL_SIGMAS = (0.6, 1.8)
# The lesser skew is 0.6 to 0.9 for spots, and under 0.5 for photographs and cells.
SPOTTED = 0.56


def _skew(image: Floats, observed: Booleans, sigma: float) -> float:
    """How far detail is bright rather than dark, from −1 to 1. An edge has as much of each."""
    fine, coarse = (ndimage.gaussian_filter(image, (0, s, s)) for s in (sigma, 2 * sigma))
    cubes = (fine - coarse)[observed].astype(float) ** 3
    return float(cubes.sum() / (np.abs(cubes).sum() + 1e-30))


def is_spotted(crops: Observation, psf: Floats) -> bool:
    """Whether a short restoration of some crops shows mostly spots."""
    state = Restoration(Problem.of(crops, psf), PRIORS["edges"])
    for _ in range(PILOT_ITERATIONS):
        state.advance()
    image = state.solver.image[state.problem.grid.interior]
    return min(_skew(image, crops.observed, sigma) for sigma in DETAIL_SIGMAS) > SPOTTED
