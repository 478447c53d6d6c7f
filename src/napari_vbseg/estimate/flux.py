"""Giving back the light that a prior takes from bright spots."""

from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..models.observation import NOISE_FLOOR
from ..models.problem import Problem
from ..operators.psf import effective_sigmas
from ..operators.smoothing import local_mean

# Flux is kept within this many widths of the PSF, in this many passes, and then over the image.
FLUX_REACH, FLUX_PASSES = 3.0, 2


def flux_gain(missing: Any, light: Any, noise_variance: Any = 1e-60) -> Any:
    """The share by which to raise ``light`` so that none is ``missing``, unless it is noise."""
    return missing * light / (light**2 + noise_variance)


def with_local_flux(problem: Problem, image: Floats, floor: float) -> Floats:
    """Rescale what stands above the ``floor`` so that it gives the light that was seen round it."""
    observation = problem.observation
    # A box, unlike a bell, counts a spot's light whether or not it has the right width.
    reach = np.ceil(FLUX_REACH * (effective_sigmas(problem.blur.psf) + 1)) * (
        observation.coupling > 0
    )
    box = 2 * reach.astype(int) + 1
    nearby = partial(local_mean, sides=box)
    residual = problem.residual(image) * observation.observed
    noise = (nearby(residual**2) + NOISE_FLOOR**2) / np.float32(box.prod())
    above = (observation.values - floor) * observation.observed
    for total, seen in [(nearby, nearby(above))] * FLUX_PASSES + [(np.sum, above.sum())]:
        missing = total(residual)
        factor = np.clip(1 + flux_gain(missing, seen - missing, noise), 0.5, 2)
        image = floor + (image - floor) * problem.grid.extend(factor)
        residual = problem.residual(image) * observation.observed
    return image
