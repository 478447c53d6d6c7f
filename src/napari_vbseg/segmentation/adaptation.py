"""From a start to a model that suits the image.

The noise's colour, the Potts field, the shading's amplitudes and an unknown PSF have no conjugate
law. They are fitted here, alongside the first updates of q, and then held, so that the free energy
has one meaning.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..deconvolution.evidence import PsfEvidence
from ..deconvolution.parametric import ParametricPsf
from ..imaging.arrays import Floats
from ..imaging.problem import Problem
from ..imaging.pyramid import pyramid
from .laws import Dirichlet, Gamma, Laws, Normal
from .neighbours import Neighbourhood, ring
from .options import SegmentOptions
from .potts import contacts, neutral_singletons, potts_field
from .shading import Shading
from .start import Start
from .unevenness import unevenness
from .variational import SHORTEST_STRIDE, Fit, Mixture, Posterior

ITERATIONS = 24
# The labels wait this long for the levels to catch up with the image.
LABELS_FROM = 1
# Until then, fine structure that the start has lost would pass for unevenness.
UNEVEN_FROM = 3
LEARN_SHADING_FROM = 5
REFIT_NOISE_AT = (0, 3, 7, 12, 18)
REFIT_PSF_AT = range(1, ITERATIONS - 1, 2)
# The start puts a layer of every intermediate class into each border. Contacts are counted only
# once the false layers have had time to close.
COUNT_CONTACTS_AT = (10, 14, 18)
BALANCE_AT = (4, 7, 10, 12, 14, 16, 18, 21)
# Until then, a class that proves uneven has its fine shading opened again.
REOPEN_SHADING_UNTIL = 7

# Pixels between the finest knots of the shading.
FINEST_SHADING = 4
# The first amplitude of its coarse rungs, as a share of the smallest gap between levels.
FIRST_SHADING = 0.15
# The prior spread of a pixel about its level, in the same unit. With little blur it cannot be told
# from noise, and may take at most this share of that.
FIRST_TEXTURE, TEXTURE_IN_NOISE = 0.02, 0.2
# For that reason, without blur its prior outweighs the image this many times.
FIRM_TEXTURE = 10.0
# A step that raises the misfit by this factor has overshot, and later ones are halved.
OVERSHOOT = 1.5
# ρ. The papers' value, 1, leaves the level of a region undetermined.
CORRELATION = 0.98
MARKOV_SIGMA = 0.85
# Each hyperprior weighs as much as this many pixels.
PRIOR_PIXELS = 2.0
# The most evidence, τ gap², that one pixel may have about itself. Independent pixels overstate
# the cost of doubt, and beyond this they freeze where they start and are sure of their mistakes.
MOST_SELF_EVIDENCE = 15.0
# With a smaller discount, doubt is so cheap that fractions of a label fit the noise. A cleaner
# image than that is given a discrepancy instead.
LEAST_DISCOUNT = 0.1
# The most amplitude that a fine rung of the shading may have, in units of its class's unevenness.
SHADING_ROOM = 1.2
# Neighbours along a border err together, so the labels' doubt says more about the PSF than their
# variances add up to. Without this factor PSFs come out 10 to 40% too narrow in heavy noise.
# It grows with the share of labels in doubt, which is large in fine structure.
PSF_DOUBT, DOUBTFUL_SHARE = (1.5, 2.4), (0.0, 0.08)
PSF_BOLDNESS = 2.0
# Noise that takes this much gain to whiten is correlated over most of a pixel or more.
STREAKY = 4.0


def smallest_gap(levels: Floats) -> float:
    return max(float(np.diff(np.sort(levels)).min(initial=1.0)), 1e-4)


def _discount(problem: Problem, laws: Laws) -> float:
    evidence = float(laws.noise.mean * problem.sensitivity.max())
    return min(1.0, MOST_SELF_EVIDENCE / (evidence * smallest_gap(laws.means.mean) ** 2))


def first_fit(problem: Problem, options: SegmentOptions, start: Start, noise_sd: float) -> Fit:
    classes, gap = len(start.levels), smallest_gap(start.levels)
    coupling = problem.observation.coupling
    texture = min(
        FIRST_TEXTURE * gap, TEXTURE_IN_NOISE * noise_sd / np.sqrt(problem.sensitivity.max())
    )
    firmness = 0 if options.pixels_interact else FIRM_TEXTURE * problem.sensitivity.max() ** 2
    # Values are in units of the image's range about its median, so these follow the data's scale.
    prior = Laws(
        noise=Gamma.about(problem.observation.noise_sd**2, PRIOR_PIXELS),
        means=Normal(np.zeros(classes), np.ones(classes)),
        texture=Gamma.about(
            float(texture) ** 2, np.full(classes, PRIOR_PIXELS + firmness * problem.count)
        ),
        weights=Dirichlet(np.ones(classes)),
    )
    laws = prior._replace(
        noise=Gamma.about(noise_sd**2, problem.count),
        means=Normal(start.levels, 1 / (prior.texture.mean * problem.count)),
    )
    markov = Neighbourhood(ring(coupling, MARKOV_SIGMA)[None], CORRELATION * np.eye(classes)[None])
    mixture = Mixture(
        problem,
        prior,
        potts_field(coupling, classes, strength=options.potts) if options.labels_interact else None,
        markov if options.pixels_interact else None,
        _discount(problem, laws),
        np.zeros(classes),
    )
    rungs = pyramid(problem.blur.shape, coupling, FINEST_SHADING) if options.shading else []
    amplitude = max(FIRST_SHADING * gap, 1e-3) ** 2
    shading = Shading.flat(rungs, classes, problem.blur.psf, amplitude)
    logits = start.logits()
    return Fit(mixture, Posterior(logits, np.zeros_like(logits), shading, laws))


def _psf_evidence(fit: Fit) -> PsfEvidence:
    problem = fit.mixture.problem
    optics, whitening = problem.optics, 1.0 if problem.whitening is None else problem.whitening
    image = optics.to_spectrum(fit.mean) * whitening
    pull = image.conj() * optics.to_spectrum(fit.weighted_residual)
    power = np.abs(optics.to_spectrum(optics.to_field(image) * problem.root_coverage)) ** 2
    doubt = float(np.sum(fit.variance * problem.root_coverage**2, dtype=float))
    doubtful = 1 - fit.probability.max(axis=0)[problem.weight > 0].mean()
    spread = (
        float(np.interp(doubtful, DOUBTFUL_SHARE, PSF_DOUBT))
        * fit.mixture.discount
        * doubt
        * whitening**2
    )
    return PsfEvidence.of(optics, power, spread, pull, PSF_BOLDNESS)


def under(fit: Fit, problem: Problem) -> Fit:
    """The same q with another noise model, and the noise level that suits it."""
    laws = fit.posterior.laws
    moved = Fit(replace(fit.mixture, problem=problem), fit.posterior)
    laws = laws._replace(noise=moved.next_laws.noise)
    return Fit(
        replace(moved.mixture, discount=_discount(problem, laws)), replace(fit.posterior, laws=laws)
    )


def _with_noise_refitted(fit: Fit, iteration: int) -> Fit:
    uneven = unevenness(fit) * (iteration >= UNEVEN_FROM)
    shading = fit.posterior.shading.limited(
        SHADING_ROOM * uneven, iteration <= REOPEN_SHADING_UNTIL
    )
    # Materials that are uneven between knots are about as uneven within them.
    sharpest = float(np.sum(fit.mixture.problem.optics.psf**2))
    least = (
        LEAST_DISCOUNT
        * sharpest
        * smallest_gap(fit.posterior.laws.means.mean) ** 2
        / MOST_SELF_EVIDENCE
    )
    discrepancy = max(float(uneven.max()) ** 2, least)
    problem, variance = fit.mixture.problem.with_noise_of(fit.mean, discrepancy)
    laws = fit.posterior.laws._replace(noise=Gamma.about(variance, problem.count))
    mixture = replace(fit.mixture, problem=problem, discount=_discount(problem, laws))
    return Fit(mixture, replace(fit.posterior, laws=laws, shading=shading))


def _with_potts_refitted(fit: Fit, options: SegmentOptions, count_contacts: bool) -> Mixture:
    problem, potts, context = fit.mixture.problem, fit.mixture.potts, fit.label_context
    observed, coupling, classes = problem.weight > 0, problem.observation.coupling, len(fit.counts)
    if count_contacts:
        table = contacts(fit.labels, observed, coupling, classes)
        streaky = problem.whitening is not None and problem.whitening.max() > STREAKY
        potts = potts_field(coupling, classes, table, options.potts, streaky)
        context, _ = potts.around(fit.probability)
    singletons = neutral_singletons(fit.probability, context, observed)
    return replace(fit.mixture, potts=potts, singletons=singletons)


def adapt(
    fit: Fit, options: SegmentOptions, optics: ParametricPsf | None = None
) -> Iterator[tuple[Fit, ParametricPsf | None]]:
    """Yield `ITERATIONS` fits, each under a model that was refitted to the one before.

    Given ``optics``, the PSF is refitted too.
    """
    velocity, stride = None, 1.0
    for iteration in range(ITERATIONS):
        mixture, problem = fit.mixture, fit.mixture.problem
        posterior, velocity = fit.advanced(velocity, stride, iteration >= LEARN_SHADING_FROM)
        if iteration < LABELS_FROM:
            posterior, velocity = replace(posterior, logits=fit.posterior.logits), None
        if optics and iteration in REFIT_PSF_AT:
            evidence = _psf_evidence(fit)
            optics = optics.improved(evidence).improved(evidence)
            problem = replace(problem, optics=problem.optics.with_psf(optics.psf))
        if mixture.potts and iteration in BALANCE_AT:
            mixture = _with_potts_refitted(fit, options, iteration in COUNT_CONTACTS_AT)
        mixture = replace(mixture, problem=problem, discount=_discount(problem, posterior.laws))
        before, fit = fit, Fit(mixture, posterior)
        if fit.misfit > OVERSHOOT * (before.misfit + problem.imagined_misfit):
            velocity, stride = None, max(stride / 2, SHORTEST_STRIDE)
        if iteration in REFIT_NOISE_AT:
            fit = _with_noise_refitted(fit, iteration)
        yield fit, optics
