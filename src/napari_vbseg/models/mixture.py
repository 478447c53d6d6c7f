"""The Gauss-Markov-Potts mixture model (equations 2 to 4)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..backend import beside
from ..core.arrays import Booleans, Floats, Integers
from .distributions import HyperPosterior
from .markov_field import MarkovField
from .problem import Problem

# No class gets less than exp(-14), 1e-6, of the likeliest one's probability, so that a label can
# still change within a few iterations.
LOGIT_FLOOR = np.float32(-14)


class LabelConstraints(NamedTuple):
    """Flat indices of pixels on the grid, and the (K, N) classes that each may have."""

    pixels: Integers
    allowed: Booleans

    def hold(self, logits: Floats) -> None:
        flat = logits.reshape(len(logits), -1)
        pixels, allowed = (beside(own, logits) for own in self)
        held = np.where(allowed, flat[:, pixels], np.float32(-np.inf))
        flat[:, pixels] = np.maximum(held - held.max(axis=0), LOGIT_FLOOR)


@dataclass(frozen=True)
class Mixture:
    """What stays fixed while the free energy is raised.

    Attributes
    ----------
    potts
        What a label gains from its neighbours. None for independent labels, which have Dirichlet
        weights instead.
    markov
        What a pixel's offset from its level inherits from its neighbours' offsets. None for
        independent pixels.
    variance_weight
        κ, the share of the pixels' variance that is charged to the likelihood; 1 is plain VB.
    unary_potentials
        What each class gains at every pixel in a Potts field.
    constraints
        The pixels whose class the user has given.
    gap
        The smallest step between levels that counts, where some classes share a level. None if
        every step does.
    """

    problem: Problem
    prior: HyperPosterior
    potts: MarkovField | None
    markov: MarkovField | None
    variance_weight: float
    unary_potentials: Floats
    constraints: LabelConstraints | None = None
    gap: float | None = None
