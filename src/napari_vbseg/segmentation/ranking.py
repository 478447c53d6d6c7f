"""Comparing fits of one image, with different classes or starts, by their free energy."""

from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import entr

from .adaptation import under
from .variational import Fit


def _potts_normaliser(fit: Fit) -> float:
    """What the Potts prior gives, at best, to classes of these sizes with no data at all.

    It is ln Z in the same mean-field approximation as the posterior's: each class fills its share
    of the grid, with a trace of the others.
    """
    potts, singletons = fit.mixture.potts, fit.mixture.singletons
    if potts is None:
        return 0.0
    links, states = potts.links.sum(axis=0), np.eye(len(singletons))
    for _ in range(30):
        states = np.exp(states @ links + singletons)
        states /= states.sum(axis=1, keepdims=True)
    energy = np.sum((states @ links / 2 + singletons) * states, axis=1)
    return float((entr(states).sum(axis=1) + energy) @ fit.counts)


def _markov_normaliser(fit: Fit) -> float:
    """ln Z of the Gauss-Markov links, as if one class filled the grid."""
    if fit.mixture.markov is None:
        return 0.0
    (profiles,), optics = fit.mixture.markov.rings, fit.mixture.problem.optics
    ring = reduce(np.multiply.outer, profiles)
    response = (optics.transfer_of(ring).real - 1) / (ring.sum() - 1)
    correlation = fit.mixture.markov.links[0, 0, 0]
    return -fit.mean.size * optics.spectral_mean(np.log1p(-correlation * response)) / 2


def score(fit: Fit) -> float:
    """The free energy a pixel, with the terms that are constant within one model."""
    stiffness = fit.stiffness(float(fit.posterior.laws.noise.mean))
    constants = fit.posterior.shading.occam_cost(stiffness) + _potts_normaliser(fit)
    constants += _markov_normaliser(fit)
    return float((fit.free_energy - constants) / fit.mixture.problem.count)


def advantage(fit: Fit, rival: Fit) -> float:
    """How much higher ``fit`` scores, when both are judged under its model of the noise.

    Chance differences between two noise models would outweigh a rare phase.
    """
    problem = fit.mixture.problem
    shared = replace(problem, optics=rival.mixture.problem.optics)
    return score(under(fit, problem)) - score(under(rival, shared))
