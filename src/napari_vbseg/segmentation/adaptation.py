"""From the start to a model that suits the image.

The Potts field, the shading's amplitudes and the discount have no conjugate law. They are fitted
here, alongside the first updates of q, and then held, so that the free energy has one meaning.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..imaging.arrays import Floats
from ..imaging.problem import Problem
from ..imaging.pyramid import pyramid
from .laws import Dirichlet, Gamma, Laws, Normal
from .neighbours import Neighbourhood, ring
from .options import SegmentOptions
from .potts import contacts, potts_field
from .shading import Shading
from .start import first_logits
from .variational import Fit, Mixture, Posterior

ITERATIONS = 26
# The start puts a layer of every intermediate class into each border. Contacts are counted only
# once the false layers have had time to close.
COUNT_CONTACTS_AT = (10, 14, 18, 22)
# Amplitudes are held until the levels have caught up with the image.
LEARN_SHADING_FROM = 4
# Pixels between the finest knots of the shading.
FINEST_SHADING = 4
# The first amplitude of the shading, as a share of the smallest gap between levels. It starts
# generous: from a small one, the labels break up to imitate texture before it can grow.
FIRST_SHADING = 0.15
# The prior spread of a pixel about its level, in the same unit.
FIRST_TEXTURE = 0.02
# ρ. The papers' value, 1, leaves the level of a region undetermined.
CORRELATION = 0.98
MARKOV_SIGMA = 0.85
# Each hyperprior weighs as much as this many pixels.
PRIOR_PIXELS = 2.0
# The most evidence, τ gap², that one pixel may have about itself. Independent pixels overstate
# the cost of doubt, and beyond this they freeze where they start and are sure of their mistakes.
MOST_SELF_EVIDENCE = 15.0


def _gap(levels: Floats) -> float:
    return max(float(np.diff(np.sort(levels)).min(initial=1.0)), 1e-4)


def _discount(problem: Problem, laws: Laws) -> float:
    evidence = float(laws.noise.mean * problem.sensitivity.max()) * _gap(laws.means.mean) ** 2
    return min(1.0, MOST_SELF_EVIDENCE / evidence)


def first_fit(problem: Problem, options: SegmentOptions, image: Floats, levels: Floats) -> Fit:
    """q from a first restored ``image`` and its class ``levels``."""
    classes, gap, coupling = len(levels), _gap(levels), problem.coupling
    # Values are in units of the image's range about its median, so these follow the data's scale.
    prior = Laws(
        noise=Gamma.about(problem.noise_sd**2, PRIOR_PIXELS),
        means=Normal(np.zeros(classes), np.ones(classes)),
        texture=Gamma.about((FIRST_TEXTURE * gap) ** 2, np.full(classes, PRIOR_PIXELS)),
        weights=Dirichlet(np.ones(classes)),
    )
    laws = prior._replace(means=Normal(levels, 1 / (prior.texture.mean * problem.count)))
    markov = Neighbourhood(ring(coupling, MARKOV_SIGMA)[None], CORRELATION * np.eye(classes)[None])
    mixture = Mixture(
        problem,
        prior,
        potts_field(coupling, classes, strength=options.potts) if options.labels_interact else None,
        markov if options.pixels_interact else None,
        _discount(problem, laws),
    )
    rungs = pyramid(problem.blur.shape, coupling, FINEST_SHADING) if options.shading else []
    shading = Shading.flat(rungs, classes, problem.blur.psf, (FIRST_SHADING * gap) ** 2)
    logits = first_logits(image, levels)
    return Fit(mixture, Posterior(logits, np.zeros_like(logits), shading, laws))


def adapt(fit: Fit, options: SegmentOptions) -> Iterator[Fit]:
    """Yield `ITERATIONS` fits, each under a model that was refitted to the one before."""
    velocity = None
    for iteration in range(ITERATIONS):
        mixture, problem = fit.mixture, fit.mixture.problem
        posterior, velocity = fit.advanced(velocity, learn_shading=iteration >= LEARN_SHADING_FROM)
        mixture = replace(mixture, discount=_discount(problem, posterior.laws))
        if mixture.potts and iteration in COUNT_CONTACTS_AT:
            classes = len(fit.counts)
            table = contacts(fit.labels, problem.weight > 0, problem.coupling, classes)
            potts = potts_field(problem.coupling, classes, table, options.potts)
            mixture = replace(mixture, potts=potts)
        fit = Fit(mixture, posterior)
        yield fit
