"""Comparing fits of one image, with different classes or starts, by their free energy."""

from dataclasses import replace

import numpy as np
from scipy.special import entr

from .adaptation import under
from .variational import Fit


def _log_normaliser(fit: Fit) -> float:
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


def score(fit: Fit) -> float:
    """The free energy a pixel, with the terms that are constant within one model."""
    stiffness = fit.stiffness(float(fit.posterior.laws.noise.mean))
    constants = fit.posterior.shading.occam_cost(stiffness) + _log_normaliser(fit)
    return float((fit.free_energy - constants) / fit.mixture.problem.count)


def advantage(fit: Fit, rival: Fit) -> float:
    """How much higher ``fit`` scores, when both are judged under its model of the noise.

    Chance differences between two noise models would outweigh a rare phase.
    """
    problem = fit.mixture.problem
    shared = replace(problem, optics=rival.mixture.problem.optics)
    return score(under(fit, problem)) - score(under(rival, shared))
