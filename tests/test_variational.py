"""The variational updates and free energy, against dense algebra on tiny images."""

from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import pytest
from dense import Likelihood, coupling_tensor, knot_matrices, noise_covariance, with_awkward_noise
from scipy import optimize, special, stats

from napari_vbseg import SegmentOptions
from napari_vbseg.estimate.empirical_bayes import first_fit
from napari_vbseg.estimate.initial_labels import Start
from napari_vbseg.estimate.preprocessing import observe
from napari_vbseg.inference.elbo import VariationalState, maximize_elbo
from napari_vbseg.inference.evidence import score
from napari_vbseg.inference.mean_field import Fit
from napari_vbseg.models.distributions import Gamma
from napari_vbseg.models.problem import Problem
from napari_vbseg.operators.convolution import Convolution
from napari_vbseg.operators.grid import Grid

MODELS = ["msg", "msgm", "mgp", "mgmp"]


def tiny_problem(rng, volume=False, periodic=False):
    """A ``periodic`` one has no margin and no gap, so that its weights are even."""
    shape = (3, 4, 4) if volume else (1, 7, 8)
    psf = rng.uniform(0.1, 1, (3 if volume else 1, 3, 3))
    image = (np.indices(shape)[2] > shape[2] // 2 - 1) + 0.25 * rng.standard_normal(shape)
    if periodic:
        return Problem(observe(image, psf), Convolution(Grid(shape, shape), psf / psf.sum()))
    image[0, 2, 1] = np.nan
    return Problem.of(observe(image, psf, spacing=(2, 1, 1)), psf / psf.sum())


def drifting(shading, rng):
    """With every rung open, each class at an amplitude of its own, and no knot at zero."""
    amplitudes = [rng.uniform(5e-4, 2e-3, a.shape).astype("f4") for a in shading.amplitudes]
    knots = [rng.normal(0, 0.03, own.shape).astype("f4") for own in shading.knots]
    return replace(shading, knots=knots, amplitudes=amplitudes, ceiling=shading.ceiling + 1)


def tiny_fit(
    model, volume=False, shading=False, variance_weight=1.0, awkward=False, periodic=False, seed=4
):
    rng = np.random.default_rng(seed)
    problem = tiny_problem(rng, volume, periodic)
    start = Start(problem.data, np.array([-0.25, 0.25]), 0.0)
    problem = with_awkward_noise(problem, 0.05**2) if awkward else problem
    fit = first_fit(problem, SegmentOptions(2, model, potts=2.0, shading=shading), start, 0.15)
    # Class variances as large as the noise's, so that every term of the model matters.
    texture = Gamma.about(np.array([0.004, 0.009]), np.full(2, 60.0))
    mixture = replace(
        fit.mixture,
        prior=fit.mixture.prior._replace(texture=texture),
        variance_weight=variance_weight,
        unary_potentials=np.array([0.1, -0.05]),
    )
    offsets = 0.03 * rng.standard_normal(fit.probability.shape).astype(np.float32)
    hyper = fit.posterior.hyper._replace(texture=texture)
    field = drifting(fit.posterior.shading, rng)
    return Fit(mixture, replace(fit.posterior, offsets=offsets, hyper=hyper, shading=field))


def channels(model, count, **common):
    """Each has its own data, PSF and κ, and all have the first one's labels."""
    fits = [
        tiny_fit(model, variance_weight=1 - 0.3 * c, seed=4 + c, **common) for c in range(count)
    ]
    logits = fits[0].posterior.logits
    return VariationalState(
        [Fit(own.mixture, replace(own.posterior, logits=logits)) for own in fits]
    )


def ascent(fit):
    return (state.fits[0] for state in maximize_elbo(VariationalState([fit])))


def gamma_of(law):
    return stats.gamma(law.shape, scale=1 / law.rate)


class DenseModel:
    """E[ln p] + entropy, written from the model's definition in float64."""

    def __init__(self, fit):
        mixture, self.hyper = fit.mixture, fit.posterior.hyper
        problem, shape = mixture.problem, mixture.problem.grid.shape
        self.mixture, self.prior = mixture, mixture.prior
        self.likelihood = Likelihood(problem)
        self.blur, self.data = self.likelihood.blur, self.likelihood.data
        nothing = np.zeros((2, 2, fit.mean.size, fit.mean.size))
        self.potts = coupling_tensor(mixture.potts, shape) if mixture.potts else nothing
        self.markov = coupling_tensor(mixture.markov, shape) if mixture.markov else nothing
        self.q = special.softmax(fit.posterior.logits.reshape(2, -1).astype(float), axis=0)
        shading = fit.posterior.shading
        self.bases = knot_matrices(shading.scales)
        self.knots = [own.reshape(3, -1).astype(float) for own in shading.knots]
        self.amplitudes = [own.reshape(3, 1).astype(float) for own in shading.amplitudes]
        self.drift = sum((c[:2] + c[2]) @ B.T for B, c in zip(self.bases, self.knots, strict=True))
        self.levels = self.hyper.means.mean[:, None] + self.drift
        self.mu = self.levels + fit.posterior.offsets.reshape(2, -1)
        self.tau = mixture.variance_weight * self.hyper.noise.mean * np.sum(self.blur**2, axis=0)
        self.s = 1 / (self.hyper.texture.mean[:, None] + self.tau)
        self.mean = np.sum(self.q * self.mu, axis=0)
        self.variance = np.sum(self.q * (self.mu**2 + self.s), axis=0) - self.mean**2

    def noise_squares(self):
        spread = np.trace(self.blur @ np.diag(self.variance) @ self.blur.T)
        return self.likelihood.misfit(self.mean) + self.mixture.variance_weight * spread

    def texture_squares(self):
        away = self.mu - self.levels
        own = np.sum(self.q * (away**2 + self.s + self.hyper.means.variance[:, None]), axis=1)
        return own - np.einsum("kn,kknm,km->k", self.q * away, self.markov, self.q * away)

    def channel_terms(self):
        hyper, prior, q, log_2pi = self.hyper, self.prior, self.q, np.log(2 * np.pi)
        total = self.likelihood.log_jacobian
        total -= sum(np.sum(c**2 / a) for c, a in zip(self.knots, self.amplitudes, strict=True)) / 2
        precisions = [
            (hyper.noise, prior.noise, len(self.data), self.noise_squares()),
            (hyper.texture, prior.texture, q.sum(axis=1), self.texture_squares()),
        ]
        for law, before, count, squares in precisions:
            mean, log = gamma_of(law).mean(), special.digamma(law.shape) - np.log(law.rate)
            total += np.sum(count * (log - log_2pi) - mean * squares) / 2
            total += np.sum(before.shape * np.log(before.rate) - special.gammaln(before.shape))
            total += np.sum((before.shape - 1) * log - before.rate * mean + gamma_of(law).entropy())
        means = stats.norm(hyper.means.mean, np.sqrt(hyper.means.variance))
        total += np.sum(
            stats.norm(prior.means.mean, np.sqrt(prior.means.variance)).logpdf(means.mean())
        )
        total += np.sum(means.entropy() - means.var() / (2 * prior.means.variance))
        return total + np.sum(q * (log_2pi + 1 + np.log(self.s)) / 2)

    def label_terms(self):
        hyper, q, total = self.hyper, self.q, np.sum(special.entr(self.q))
        if self.mixture.potts:
            pairs = np.einsum("kn,klnm,lm->", q, self.potts, q) / 2
            return total + pairs + q.sum(axis=1) @ self.mixture.unary_potentials
        counts = hyper.weights.counts
        log_weights = special.digamma(counts) - special.digamma(counts.sum())
        # The prior of two weights is uniform, so it adds nothing.
        return total + q.sum(axis=1) @ log_weights + stats.dirichlet(counts).entropy()

    def free_energy(self):
        return self.channel_terms() + self.label_terms()

    def linked(self):
        return np.einsum("kknm,km->kn", self.markov, self.q * (self.mu - self.levels))

    def linear_term(self, noise_precision, tau):
        """With all other pixels held, the likelihood of one is this times f, less ½ τ f²."""
        return noise_precision * (self.data - self.blur @ self.mean) @ self.blur + tau * self.mean

    def optimal_pixels(self):
        """The mean of q(f|z) of each pixel given all the others, and its evidence for each z."""
        hyper, m, linked = self.hyper, self.levels, self.linked()
        precision = hyper.texture.mean[:, None]
        mu = self.s * (self.linear_term(hyper.noise.mean, self.tau) + precision * (m + linked))
        logit = mu**2 / (2 * self.s) + np.log(self.s) / 2 + hyper.texture.mean_log[:, None] / 2
        return mu, logit - precision * (m**2 + 2 * m * linked + hyper.means.variance[:, None]) / 2

    def label_prior(self):
        if self.mixture.potts:
            pairs = np.einsum("klnm,lm->kn", self.potts, self.q)
            return pairs + self.mixture.unary_potentials[:, None]
        return special.digamma(self.hyper.weights.counts)[:, None]

    def knot_curvatures(self, noise_precision):
        """⟨θ⟩ Bᵀ (q HᵀW1) of equation 10, for each class and then for the background."""
        covered = self.q * (self.likelihood.weight @ self.likelihood.instrument)
        return [noise_precision * np.vstack([covered, covered.sum(0)]) @ B for B in self.bases]


def dense_free_energy(state):
    models = list(map(DenseModel, state.fits))
    return models[0].label_terms() + sum(own.channel_terms() for own in models)


def settled(state, steps, step_size=0.6):
    for _ in range(steps):
        state = state.followed_by(state.advanced(None, step_size))
    return state


def assert_is_the_dense_fixed_point(state):
    models = list(map(DenseModel, state.fits))
    evidence = sum(own.optimal_pixels()[1] for own in models)
    q = special.softmax(evidence + models[0].label_prior(), axis=0)
    counts = q.sum(axis=1)
    assert np.any((q[0] > 0.05) & (q[0] < 0.95))
    for dense in models:
        hyper, prior, mu = dense.hyper, dense.prior, dense.optimal_pixels()[0]
        np.testing.assert_allclose(dense.q, q, atol=2e-3)
        np.testing.assert_allclose(dense.mu, mu, atol=1e-3)
        np.testing.assert_allclose(hyper.noise.shape, prior.noise.shape + len(dense.data) / 2)
        rate = prior.noise.rate + dense.noise_squares() / 2
        np.testing.assert_allclose(hyper.noise.rate, rate, 2e-3)
        np.testing.assert_allclose(hyper.texture.shape, prior.texture.shape + counts / 2, 2e-3)
        rate = prior.texture.rate + dense.texture_squares() / 2
        np.testing.assert_allclose(hyper.texture.rate, rate, 2e-3)
        spread = 1 / (1 + hyper.texture.mean * counts)
        np.testing.assert_allclose(hyper.means.variance, spread, 2e-3)
        # The conjugate updates of the levels, which the code reaches by another route.
        pull = hyper.texture.mean[:, None] * q * (mu - dense.levels - dense.linked())
        np.testing.assert_allclose(hyper.means.mean, pull.sum(axis=1), atol=0.02)
        for basis, knots, amplitude in zip(dense.bases, dense.knots, dense.amplitudes, strict=True):
            wanted = amplitude * np.vstack([pull, pull.sum(axis=0)]) @ basis
            np.testing.assert_allclose(knots, wanted, atol=1e-4)
        if not dense.mixture.potts:
            np.testing.assert_allclose(hyper.weights.counts, 1 + counts, 2e-3)


def test_whitening_and_weights_give_the_density_of_correlated_uneven_noise():
    white = tiny_problem(np.random.default_rng(4), periodic=True)
    problem, image = with_awkward_noise(white, 0.0), white.data
    predicted = Likelihood(white).instrument @ image.ravel()
    powers, modes = np.linalg.eigh(noise_covariance(problem.noise.spectrum, image.shape))
    colour = modes * np.sqrt(powers) @ modes.T
    covariance = colour * np.interp(predicted, (-0.3, 0.3), (0.5, 2)) @ colour
    misfit = np.sum(problem.weight * (problem.data - problem.operator.forward(image)) ** 2)
    found = problem.log_jacobian - (misfit + problem.count * np.log(2 * np.pi)) / 2
    exact = stats.multivariate_normal(predicted, covariance).logpdf(image.ravel())
    assert found == pytest.approx(exact, abs=1e-3)
    assert problem.noise_sd(1.0) ** 2 == pytest.approx(covariance.diagonal().mean(), rel=1e-4)


@pytest.mark.parametrize("volume", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_free_energy_is_the_dense_bound(model, volume):
    first = tiny_fit(model, volume)
    for fit in (first, *islice(ascent(first), 1, 6, 2)):
        assert fit.free_energy == pytest.approx(DenseModel(fit).free_energy(), abs=2e-3)


@pytest.mark.parametrize(
    ("model", "count", "volume"),
    [("mgp", 1, False), ("mgp", 1, True), ("msgm", 2, False), ("mgmp", 3, False)],
)
def test_free_energy_is_the_dense_one_with_whitening_shading_and_channels(model, count, volume):
    first = channels(model, count, volume=volume, shading=True, awkward=True)
    for state in (first, settled(first, 4)):
        assert state.free_energy == pytest.approx(dense_free_energy(state), abs=2e-3)


@pytest.mark.parametrize("variance_weight", [1.0, 0.4])
@pytest.mark.parametrize("model", MODELS)
def test_updates_end_at_the_dense_fixed_point(model, variance_weight):
    state = VariationalState([tiny_fit(model, variance_weight=variance_weight)])
    assert_is_the_dense_fixed_point(settled(state, 2500))


@pytest.mark.parametrize(("model", "count"), [("mgp", 1), ("msg", 2), ("mgmp", 3)])
def test_the_fixed_point_is_the_dense_one_with_whitening_shading_and_channels(model, count):
    state = channels(model, count, shading=True, awkward=True)
    assert_is_the_dense_fixed_point(settled(state, 1200, 1.0))


@pytest.mark.parametrize("count", [1, 2])
def test_one_step_of_the_pixels_is_damped_by_the_dense_bound(count):
    # A fixed point does not depend on the length of the steps (9) that lead to it.
    state = channels("mgmp", count, shading=True, periodic=True)
    posteriors = state.advanced(None)
    # The pixels move under the new precisions, and round the old levels.
    models = [
        DenseModel(Fit(fit.mixture, replace(fit.posterior, hyper=fit.next_hyper)))
        for fit in state.fits
    ]
    excess, target = 0, models[0].label_prior()
    for dense, fit in zip(models, state.fits, strict=True):
        sd, gram = np.sqrt(DenseModel(fit).variance), dense.blur.T @ dense.blur
        bound = fit.mixture.problem.gram.bound(sd.astype("f4").reshape(fit.mean.shape)).ravel()
        np.testing.assert_allclose(bound, abs(gram) @ sd, rtol=0.2)
        excess = excess + dense.hyper.noise.mean * sd * bound - dense.tau * sd**2
    assert excess.min() > 0.1
    for dense, new in zip(models, posteriors, strict=True):
        best, evidence = dense.optimal_pixels()
        mu = dense.mu + (best - dense.mu) / (1 + excess)
        np.testing.assert_allclose(new.offsets.reshape(2, -1), mu - dense.levels, atol=1e-5)
        # The other channels' messages are sent before their offsets move.
        sent = mu if dense is models[0] else dense.mu
        target = target + evidence - (sent - best) ** 2 / (2 * dense.s)

    q = models[0].q
    step = target - np.log(q)
    step = (step - np.sum(q * step, axis=0)) / (1 + excess)
    # No class may gain more than 2 at once.
    assert count > 1 or step.max(axis=0).min() < 2 < step.max()
    odds = np.diff(step / np.maximum(step.max(axis=0) / 2, 1), axis=0)
    velocity = posteriors[0].logits - state.logits
    np.testing.assert_allclose(np.diff(velocity.reshape(2, -1), axis=0), odds, atol=1e-3)
    faster = state.advanced(state.logits - velocity)[0].logits - state.logits
    np.testing.assert_allclose(np.diff(faster.reshape(2, -1), axis=0), 1.7 * odds, atol=2e-3)


def test_one_step_of_the_levels_goes_from_coarse_to_fine():
    fit = tiny_fit("mgmp", shading=True, awkward=True, variance_weight=0.7)
    dense, new = DenseModel(fit), fit.advanced(None)
    theta, means = new.hyper.noise.mean, dense.hyper.means.mean[:, None]
    tau = dense.tau * theta / dense.hyper.noise.mean
    slope, curvatures = (
        dense.q * (dense.linear_term(theta, tau) - tau * dense.mu),
        dense.knot_curvatures(theta),
    )
    shift = (slope.sum(1, keepdims=True) - means) / (curvatures[0][:2].sum(1, keepdims=True) + 1)
    np.testing.assert_allclose(new.hyper.means.mean, (means + shift).ravel(), atol=1e-5)
    assert len(dense.bases) > 2
    for j, basis in reversed(list(enumerate(dense.bases))):
        knots, a, bound = dense.knots[j].copy(), dense.amplitudes[j], curvatures[j]
        # What has moved already lowers the slope at each knot; the background moves first.
        moved = (shift + np.zeros_like(slope)) @ np.linalg.pinv(basis).T
        left = slope @ basis - bound[:2] * moved
        common = (left.sum(axis=0) - knots[2] / a[2]) / (bound[2] + 1 / a[2])
        own = (left - bound[:2] * common - knots[:2] / a[:2]) / (bound[:2] + 1 / a[:2])
        knots += np.vstack([own, common])
        np.testing.assert_allclose(new.shading.knots[j].reshape(3, -1), knots, atol=1e-5)
        shift = shift + (own + common) @ basis.T


def test_learning_keeps_the_fine_rungs_under_their_cap():
    fit = tiny_fit("mgp", shading=True)
    shading = fit.posterior.shading.limited(np.array([0.01, 0.02]), reopen=False)
    knots = [10 * own for own in shading.knots]
    fit = Fit(fit.mixture, replace(fit.posterior, shading=replace(shading, knots=knots)))
    finest = fit.advanced(None, learn_shading=True).shading.amplitudes[0].ravel()
    assert np.max(finest / np.array([0.01, 0.02, 0.01]) ** 2) == pytest.approx(1, rel=1e-4)


def test_the_score_takes_off_the_normalisers_of_both_markov_fields():
    fit = tiny_fit("mgmp")
    potts = replace(fit.mixture.potts, links=2 * fit.mixture.potts.links)
    dense = DenseModel(fit := Fit(replace(fit.mixture, potts=potts), fit.posterior))
    pairs = dense.potts[:, :, 0].sum(axis=-1)

    def cost(share):
        p = np.array([share, 1 - share])
        return -(special.entr(p).sum() + p @ pairs @ p / 2 + p @ fit.mixture.unary_potentials)

    # Each class fills its share of the grid, in the mean field's ordered phase.
    phases = [-optimize.minimize_scalar(cost, bounds=own).fun for own in ((0.7, 1), (0, 0.3))]
    log_z = dense.q.sum(axis=1) @ phases
    log_z -= np.linalg.slogdet(np.eye(fit.mean.size) - dense.markov[0, 0])[1] / 2
    assert score(fit) == pytest.approx((dense.free_energy() - log_z) / len(dense.data), abs=1e-4)


def test_amplitudes_variances_and_score_follow_from_the_knots_curvature():
    state = settled(channels("msg", 1, shading=True), 1000, 1.0)
    (fit,), (learnt,) = state.fits, state.advanced(None, learn_shading=True)
    dense, shading = DenseModel(fit), fit.posterior.shading
    curvatures = dense.knot_curvatures(dense.hyper.noise.mean)
    occam, spread = 0, 1 / (1 + curvatures[0][:2].sum(axis=1, keepdims=True))
    for j, (basis, a) in enumerate(zip(dense.bases, dense.amplitudes, strict=True)):
        gain = a * shading.visibility[j] * curvatures[j]
        # Equation 11, with one imagined knot that shows no drift.
        determined = np.sum(gain / (1 + gain), axis=1) * (1 + 1 / gain.shape[1])
        wanted = np.sum(dense.knots[j] ** 2, axis=1) / determined
        wanted = np.clip(wanted, a.ravel() / 4, a.ravel() * 4)
        np.testing.assert_allclose(learnt.shading.amplitudes[j].ravel(), wanted, 0.01)
        # Half of what the data say about a knot is taken to be absorbed elsewhere.
        occam += np.log1p(2 * gain).sum() / 2
        variances = a / (1 + gain) / 2
        spread = spread + (variances[:2] + variances[2]) @ basis.T
    np.testing.assert_allclose(fit.level_variance().ravel(), np.sum(dense.q * spread, 0), 1e-3)
    assert score(fit) == pytest.approx((dense.free_energy() - occam) / len(dense.data), abs=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_the_dense_free_energy_never_falls(model):
    energies = [DenseModel(fit).free_energy() for fit in islice(ascent(tiny_fit(model)), 25)]
    assert energies[-1] > energies[0] + 1
    assert all(later > earlier - 1e-3 for earlier, later in pairwise(energies))


def test_shading_steps_raise_the_free_energy_without_being_rejected():
    fit = tiny_fit("mgp", shading=True)
    shading = fit.posterior.shading.limited(np.full(2, 0.1), reopen=True)
    shading = replace(shading, knots=list(map(np.zeros_like, shading.knots)))
    fit = Fit(fit.mixture, replace(fit.posterior, shading=shading))
    for _ in range(10):
        before, fit = fit, Fit(fit.mixture, fit.advanced(None, step_size=0.5))
        assert fit.free_energy > before.free_energy
    assert np.ptp(fit.levels[0]) > 0.01
