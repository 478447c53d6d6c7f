"""From a start to a model that suits the image.

The noise spectrum, the Potts field, the bias field's amplitudes and an unknown PSF have no
conjugate prior. They are fitted here, alongside the first updates of q, and then held, so that the
free energy has one meaning.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..backend import recycling, zeros_like
from ..core.arrays import Floats
from ..inference.elbo import MIN_STEP_SIZE, VariationalState
from ..inference.evidence import score
from ..inference.mean_field import Fit, Posterior
from ..models.bias_field import BiasField
from ..models.distributions import Dirichlet, Gamma, HyperPosterior, Normal
from ..models.markov_field import MarkovField, ring
from ..models.mixture import LabelConstraints, Mixture
from ..models.options import SegmentOptions
from ..models.parametric_psf import ParametricPsf
from ..models.problem import Problem
from ..models.psf_likelihood import PsfLikelihood
from ..operators.pyramid import pyramid
from .initial_labels import Start
from .noise import refitted_noise
from .potts import contacts, fitted_unary_potentials, potts_field
from .within_class_sd import within_class_sd


@dataclass(frozen=True)
class Schedule:
    """At which iterations each part of the model is refitted."""

    iterations: int = 24
    # The labels wait this long for the levels to catch up with the image.
    labels_from: int = 1
    # Until then, fine structure that the start has lost would pass for unevenness.
    uneven_from: int = 3
    learn_shading_from: int = 5
    refit_noise_at: tuple[int, ...] = (0, 3, 7, 12, 18)
    # The start puts a layer of every intermediate class into each border. Contacts are counted
    # only once the false layers have had time to close.
    count_contacts_at: tuple[int, ...] = (10, 14, 18)
    balance_at: tuple[int, ...] = (4, 7, 10, 12, 14, 16, 18, 21)
    # Until then, a class that proves uneven has its fine shading opened again.
    reopen_shading_until: int = 7


FULL_SCHEDULE = Schedule()
# For the search among class counts under an unknown PSF, whose winner is fitted again.
SEARCH_SCHEDULE = Schedule(16, 1, 3, 4, (0, 3, 9), (8, 12), (4, 6, 8, 10, 12, 14), 5)
# For a rerun, whose noise is known already and whose user is waiting.
RERUN_SCHEDULE = Schedule(9, 1, 0, 3, (0, 4), (6,), (6,), 4)
# For an image of even materials, whose model is nearly that of the trial that it follows.
WARM_SCHEDULE = Schedule(10, 1, 0, 2, (5,), (), (), 5)

# Pixels between the finest knots of the shading.
FINEST_SHADING = 4
# The first amplitude of its coarse levels, as a share of the smallest gap between levels.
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
# The most evidence, τ gap², that one pixel may have about itself. The mean field overstates the
# cost of a pixel's variance. Beyond this, labels freeze where they start and are overconfident.
MAX_SELF_EVIDENCE = 15.0
# With a smaller variance weight, fractional labels would fit the noise. A cleaner image than that
# is given a model-error variance instead.
MIN_VARIANCE_WEIGHT = 0.1
# The most amplitude that a fine level of the shading may have, in units of its class's unevenness.
SHADING_ROOM = 1.2
# Neighbours along a border err together, so the labels' uncertainty says more about the PSF than
# their variances add up to.
# Without this factor PSFs come out 10 to 40% too narrow in heavy noise.
# It grows with the share of uncertain labels, which is large in fine structure.
PSF_VARIANCE_FACTOR, UNCERTAIN_SHARE = (1.5, 2.4), (0.0, 0.08)
PSF_STEP_SIZE = 2.0
# Noise that takes this much gain to whiten is correlated over most of a pixel or more.
STREAKY = 4.0


def smallest_gap(levels: Floats) -> float:
    return max(float(np.diff(np.sort(levels)).min(initial=1.0)), 1e-4)


def is_streaky(problem: Problem) -> bool:
    return problem.whitening is not None and bool(problem.whitening.response.max() > STREAKY)


def _gap(mixture: Mixture, hyper: HyperPosterior) -> float:
    return mixture.gap or smallest_gap(hyper.means.mean)


def _suited(mixture: Mixture, problem: Problem, hyper: HyperPosterior) -> Mixture:
    """The model with this noise, and the variance weight that it calls for."""
    evidence = float(hyper.noise.mean) * problem.most_evidence
    variance_weight = min(1.0, MAX_SELF_EVIDENCE / (evidence * _gap(mixture, hyper) ** 2))
    return replace(mixture, problem=problem, variance_weight=variance_weight)


def first_state(
    problem: Problem,
    options: SegmentOptions,
    start: Start,
    noise_sd: float,
    constraints: LabelConstraints | None = None,
) -> tuple[Mixture, Posterior]:
    classes, gap = len(start.levels), start.gap or smallest_gap(start.levels)
    coupling = problem.observation.coupling
    texture = min(FIRST_TEXTURE * gap, TEXTURE_IN_NOISE * noise_sd / np.sqrt(problem.most_evidence))
    prior_strength = 0 if options.pixels_interact else FIRM_TEXTURE * problem.most_evidence**2
    # Values are in units of the image's range about its median, so these follow the data's scale.
    prior = HyperPosterior(
        noise=Gamma.about(problem.observation.noise_sd**2, PRIOR_PIXELS),
        means=Normal(np.zeros(classes), np.ones(classes)),
        texture=Gamma.about(
            float(texture) ** 2, np.full(classes, PRIOR_PIXELS + prior_strength * problem.count)
        ),
        weights=Dirichlet(np.ones(classes)),
    )
    hyper = prior._replace(
        noise=Gamma.about(noise_sd**2, problem.count),
        means=Normal(start.levels, 1 / (prior.texture.mean * problem.count)),
    )
    markov = MarkovField(ring(coupling, MARKOV_SIGMA)[None], CORRELATION * np.eye(classes)[None])
    mixture = Mixture(
        problem,
        prior,
        potts_field(coupling, classes, strength=options.potts) if options.labels_interact else None,
        markov if options.pixels_interact else None,
        1.0,
        np.zeros(classes),
        constraints,
        start.gap,
    )
    scales = pyramid(problem.grid.shape, coupling, FINEST_SHADING) if options.shading else []
    amplitude = max(FIRST_SHADING * gap, 1e-3) ** 2
    shading = BiasField.flat(scales, classes, problem.blur.psf, amplitude)
    logits = start.logits(problem.device)
    if constraints:
        constraints.hold(logits)
    posterior = Posterior(logits, zeros_like(logits), shading, hyper)
    return _suited(mixture, problem, hyper), posterior


def first_fit(
    problem: Problem,
    options: SegmentOptions,
    start: Start,
    noise_sd: float,
    constraints: LabelConstraints | None = None,
) -> Fit:
    return Fit(*first_state(problem, options, start, noise_sd, constraints))


def warm_started(mixture: Mixture, posterior: Posterior, image: Floats, example: Fit) -> Fit:
    """A first fit to an ``image``, with the noise, texture and Potts field of an ``example``."""
    learnt, model = example.posterior.hyper, example.mixture
    problem = mixture.problem.under(model.problem.noise, image)
    hyper = posterior.hyper._replace(noise=learnt.noise, texture=learnt.texture)
    own = replace(mixture, potts=model.potts, unary_potentials=model.unary_potentials)
    return Fit(_suited(own, problem, hyper), replace(posterior, hyper=hyper))


def _psf_likelihood(fit: Fit) -> PsfLikelihood:
    problem = fit.mixture.problem
    grid, coverage = problem.grid, problem.gram.coverage
    whitening = 1.0 if problem.whitening is None else problem.whitening.response
    image = grid.to_spectrum(fit.mean) * whitening
    gradient = image.conj() * grid.to_spectrum(fit.weighted_residual)
    power = np.abs(grid.to_spectrum(grid.to_field(image) * np.sqrt(coverage))) ** 2
    variance = float(np.sum(fit.variance * coverage, dtype=float))
    uncertain = 1 - fit.probability.max(axis=0)[problem.support].mean()
    factor = float(np.interp(uncertain, UNCERTAIN_SHARE, PSF_VARIANCE_FACTOR))
    spread = factor * fit.mixture.variance_weight * variance * whitening**2
    return PsfLikelihood.of(problem.blur, power, spread, gradient, PSF_STEP_SIZE)


def under(fit: Fit, problem: Problem) -> Fit:
    """The same q with another noise model, and the noise level that suits it."""
    hyper = fit.posterior.hyper
    moved = Fit(replace(fit.mixture, problem=problem), fit.posterior)
    hyper = hyper._replace(noise=moved.next_hyper.noise)
    return Fit(_suited(fit.mixture, problem, hyper), replace(fit.posterior, hyper=hyper))


def _with_noise_refitted(fit: Fit, iteration: int, schedule: Schedule) -> Fit:
    is_due = iteration >= schedule.uneven_from
    uneven = within_class_sd(fit) if is_due else np.zeros_like(fit.counts)
    shading = fit.posterior.shading.limited(
        SHADING_ROOM * uneven, iteration <= schedule.reopen_shading_until
    )
    # Materials that are uneven between knots are about as uneven within them.
    sharpest = float(np.sum(fit.mixture.problem.blur.psf**2))
    gap = _gap(fit.mixture, fit.posterior.hyper)
    least = MIN_VARIANCE_WEIGHT * sharpest * gap**2 / MAX_SELF_EVIDENCE
    model_error_variance = max(float(uneven.max()) ** 2, least)
    image = fit.mean
    fit.release()
    problem, variance = refitted_noise(fit.mixture.problem, image, model_error_variance)
    hyper = fit.posterior.hyper._replace(noise=Gamma.about(variance, problem.count))
    posterior = replace(fit.posterior, hyper=hyper, shading=shading)
    return Fit(_suited(fit.mixture, problem, hyper), posterior)


def _with_potts_refitted(fit: Fit, options: SegmentOptions, count_contacts: bool) -> Mixture:
    problem, potts, context = fit.mixture.problem, fit.mixture.potts, fit.label_context
    observed, coupling, classes = problem.support, problem.observation.coupling, len(fit.counts)
    if count_contacts:
        table = contacts(fit.labels, observed, coupling, classes)
        potts = potts_field(coupling, classes, table, options.potts, is_streaky(problem))
        context, _ = potts.around(fit.probability)
    unary_potentials = fitted_unary_potentials(fit.probability, context, observed)
    return replace(fit.mixture, potts=potts, unary_potentials=unary_potentials)


def _next_mixtures(
    state: VariationalState, options: SegmentOptions, iteration: int, schedule: Schedule
) -> list[Mixture]:
    """Each channel's model for the next update. The first fits the Potts field for all."""
    first = state.fits[0].mixture
    if first.potts and iteration in schedule.balance_at:
        first = _with_potts_refitted(
            state.fits[0], options, iteration in schedule.count_contacts_at
        )
    shared: dict[str, Any] = {"potts": first.potts, "unary_potentials": first.unary_potentials}
    return [replace(fit.mixture, **shared) for fit in state.fits]


def adapt(
    state: VariationalState,
    options: SegmentOptions,
    optics: ParametricPsf | None = None,
    schedule: Schedule = FULL_SCHEDULE,
) -> Iterator[tuple[VariationalState, ParametricPsf | None]]:
    """Yield a state for each iteration, under a model that was refitted to the one before.

    Given ``optics``, the first channel's PSF is refitted too.
    """
    earlier, step_size, recycler = None, 1.0, recycling()
    for iteration in range(schedule.iterations):
        mixtures = _next_mixtures(state, options, iteration, schedule)
        if optics and iteration % 2 and iteration < schedule.iterations - 1:
            likelihood = _psf_likelihood(state.fits[0])
            optics = optics.improved(likelihood).improved(likelihood)
            mixtures[0] = replace(mixtures[0], problem=mixtures[0].problem.with_psf(optics.psf))
        learn_shading = iteration >= schedule.learn_shading_from
        posteriors, earlier = state.advanced(earlier, step_size, learn_shading), state.logits
        if iteration < schedule.labels_from:
            posteriors = [replace(own, logits=state.logits) for own in posteriors]
        misfits = [fit.misfit + fit.mixture.problem.model_error_misfit for fit in state.fits]
        pairs = zip(mixtures, posteriors, strict=True)
        state = VariationalState([Fit(_suited(own, own.problem, q.hyper), q) for own, q in pairs])
        for misfit, before in zip([fit.misfit for fit in state.fits], misfits, strict=True):
            if misfit > OVERSHOOT * before:
                earlier, step_size = None, max(step_size / 2, MIN_STEP_SIZE)
        if iteration in schedule.refit_noise_at:
            # A refit needs other arrays than a step does.
            recycler.spare.clear()
            refit = partial(_with_noise_refitted, iteration=iteration, schedule=schedule)
            state = VariationalState(list(map(refit, state.fits)))
            recycler.spare.clear()
        yield state, optics


def advantage(fit: Fit, rival: Fit) -> float:
    """How much higher ``fit`` scores, when both are judged under its model of the noise.

    Chance differences between two noise models would outweigh a rare phase.
    """
    problem = fit.mixture.problem
    shared = rival.mixture.problem.with_noise(problem.noise, problem.precision)
    return score(under(fit, problem)) - score(under(rival, shared))
