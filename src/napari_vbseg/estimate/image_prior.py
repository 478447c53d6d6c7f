"""The form of the default prior that suits an image.

A prior made for edges would flatten spots or shrink them to spikes, and would take a steep slope
for roughness and leave the noise on it.
"""

import numpy as np

from ..backend import mapped
from ..core.arrays import Booleans, Floats
from ..core.statistics import median
from ..inference.restoration import Restoration
from ..models.gradient_prior import PRIORS, SLOPES, SPOTS, ImagePrior
from ..models.observation import Observation
from ..models.problem import Problem
from ..operators.smoothing import gaussian
from ..operators.varying_psf import Psf, mean_psf
from .psf_spectrum import PowerSpectrum

# Enough iterations to sharpen the rims of small cells, which then no longer look like spots.
PILOT_ITERATIONS = 12
# The widths, in pixels, at which detail is judged. Small cells look like spots at the coarser one,
# and spots on larger objects at the finer; both are better left to the prior for edges.
DETAIL_SIGMAS = (0.6, 1.8)
# The lesser skew is 0.6 to 0.9 for spots, and under 0.5 for photographs and cells.
SPOTTED = 0.56
# Dim balls are as skewed, but wider. The two priors do equally well at this standard deviation.
WIDEST_SPOT = 1.05
# Slopes make the typical roughness 190 or more times that of the curvature alone on ramps and
# waves, and up to 45 times on pictures and stacks.
STEEP = 100.0
# Leaving them free must also save parameters: on ramps it needs 0.1 to 0.55 times as many.
FEWER_PARAMETERS = 0.6


def _skew(image: Floats, observed: Booleans, sigma: float) -> float:
    """How far detail is bright rather than dark, from −1 to 1. An edge has as much of each."""
    fine, coarse = (gaussian(image, (0, s, s)) for s in (sigma, 2 * sigma))
    detail = (fine - coarse)[observed].astype(float)
    cubes = detail * detail**2
    return float(cubes.sum() / (np.abs(cubes).sum() + 1e-30))


def _pilot(problem: Problem, prior: ImagePrior) -> Restoration:
    state = Restoration(problem, prior)
    for _ in range(PILOT_ITERATIONS):
        state.advance()
    return state


def _are_wide(crops: Observation, psf: Floats) -> bool:
    spectrum = PowerSpectrum(crops, psf.shape)
    return spectrum.is_ample and spectrum.spot_sigma(psf) > WIDEST_SPOT


def suited_prior(crops: Observation, psf: Psf, is_known: bool = True) -> ImagePrior:
    """That for spots, for slopes or for edges, by short restorations of some crops.

    Only a ``psf`` that ``is_known`` tells the objects' own width from the blur's.
    """
    problem = Problem.of(crops, psf)
    edges, slopes = mapped(lambda prior: _pilot(problem, prior), (PRIORS["edges"], SLOPES))
    image = edges.solver.image[problem.grid.interior]
    skew = min(_skew(image, crops.observed, sigma) for sigma in DETAIL_SIGMAS)
    if skew > SPOTTED and not (is_known and _are_wide(crops, mean_psf(psf))):
        return SPOTS
    is_simpler = slopes.determined < FEWER_PARAMETERS * edges.determined
    both, curvature = (median(own.solver.energy[own.seen > 0]) for own in (edges, slopes))
    return SLOPES if is_simpler and both > STEEP * curvature else edges.prior
