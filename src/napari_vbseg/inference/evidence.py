"""The model evidence (equation 13), by which fits of one image are compared."""

from functools import reduce

import numpy as np
from scipy.special import entr

from .mean_field import Fit


def _potts_normaliser(fit: Fit) -> float:
    """What the Potts prior gives, at best, to classes of these sizes with no data at all.

    It is ln Z in the same mean-field approximation as the posterior's: each class fills its share
    of the grid, with a trace of the others.
    """
    potts, unary_potentials = fit.mixture.potts, fit.mixture.unary_potentials
    if potts is None:
        return 0.0
    links, states = potts.links.sum(axis=0), np.eye(len(unary_potentials))
    for _ in range(30):
        states = np.exp(states @ links + unary_potentials)
        states /= states.sum(axis=1, keepdims=True)
    energy = np.sum((states @ links / 2 + unary_potentials) * states, axis=1)
    return float((entr(states).sum(axis=1) + energy) @ fit.counts)


def _markov_normaliser(fit: Fit) -> float:
    """ln Z of the Gauss-Markov links, as if one class filled the grid."""
    if fit.mixture.markov is None:
        return 0.0
    (profiles,), grid = fit.mixture.markov.rings, fit.mixture.problem.grid
    ring = reduce(np.multiply.outer, profiles)
    response = (grid.transfer_of(ring).real - 1) / (ring.sum() - 1)
    correlation = fit.mixture.markov.links[0, 0, 0]
    return -fit.posterior.logits[0].size * grid.spectral_mean(np.log1p(-correlation * response)) / 2


def score(fit: Fit) -> float:
    """The free energy a pixel, with the terms that are constant within one model."""
    curvature_bound = fit.curvature_bound(float(fit.posterior.hyper.noise.mean))
    constants = fit.posterior.shading.occam_factor(curvature_bound) + _potts_normaliser(fit)
    constants += _markov_normaliser(fit)
    return float((fit.free_energy - constants) / fit.mixture.problem.count)
