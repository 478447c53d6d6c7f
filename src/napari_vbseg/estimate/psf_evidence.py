"""The link between a running restoration and a PSF that is fitted in turn with it."""

import numpy as np

from ..core.arrays import Floats
from ..inference.restoration import Restoration
from ..models.psf_likelihood import PsfLikelihood


def psf_evidence(
    state: Restoration,
    emphasis: Floats | float,
    step_size: float = 1.0,
    variance_weight: float = 1.0,
) -> PsfLikelihood:
    """Equation 19, with the residual weighted by the spectrum ``emphasis``.

    ``variance_weight`` is the share of the image's posterior covariance that is counted.
    """
    grid, blur, prior_power = state.problem.grid, state.problem.blur, state.solver.prior_power
    image = grid.to_spectrum(state.solver.image)
    levels = np.quantile(state.smoothing[state.seen > 0][::7], (np.arange(8) + 0.5) / 8)
    covariance = np.mean([1 / (blur.power + np.float32(u) * prior_power) for u in levels], axis=0)
    counted = variance_weight * (state.method != "jmap")
    spread = counted * state.problem.count * state.noise_variance * covariance
    gradient = image.conj() * grid.to_spectrum(state.weight * state.residual)
    power = np.abs(image) ** 2
    return PsfLikelihood.of(
        blur, emphasis * power, emphasis * spread, emphasis * gradient, step_size
    )


def set_psf(state: Restoration, psf: Floats) -> None:
    state.set_problem(state.problem.with_psf(psf), state.noise_variance)
