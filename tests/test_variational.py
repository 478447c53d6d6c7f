"""The variational updates and free energy, against dense algebra on tiny images."""

from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import pytest
from dense import convolution_matrix, coupling_tensor
from scipy import special, stats

from napari_vbseg import SegmentOptions
from napari_vbseg.estimate.empirical_bayes import first_fit
from napari_vbseg.estimate.initial_labels import Start
from napari_vbseg.estimate.preprocessing import observe
from napari_vbseg.inference.elbo import VariationalState, maximize_elbo
from napari_vbseg.inference.mean_field import Fit
from napari_vbseg.models.distributions import Gamma
from napari_vbseg.models.problem import Problem

MODELS = ["msg", "msgm", "mgp", "mgmp"]


def tiny_fit(model, volume=False, shading=False, variance_weight=1.0):
    rng = np.random.default_rng(4)
    shape = (3, 4, 4) if volume else (1, 7, 8)
    psf = rng.uniform(0.1, 1, (3 if volume else 1, 3, 3))
    image = (np.indices(shape)[2] > shape[2] // 2 - 1) + 0.25 * rng.standard_normal(shape)
    image[0, 2, 1] = np.nan
    observation = observe(image, psf, spacing=(2, 1, 1))
    problem = Problem.of(observation, psf / psf.sum())
    start = Start(problem.data, np.array([-0.25, 0.25]), 0.0)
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
    return Fit(mixture, replace(fit.posterior, offsets=offsets, hyper=hyper))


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
        seen = problem.weight.ravel() > 0
        self.blur = convolution_matrix(problem.blur.psf, shape)[seen]
        self.data = problem.data.ravel()[seen].astype(float)
        nothing = np.zeros((2, 2, seen.size, seen.size))
        self.potts = coupling_tensor(mixture.potts, shape) if mixture.potts else nothing
        self.markov = coupling_tensor(mixture.markov, shape) if mixture.markov else nothing
        self.q = special.softmax(fit.posterior.logits.reshape(2, -1).astype(float), axis=0)
        self.mu = self.hyper.means.mean[:, None] + fit.posterior.offsets.reshape(2, -1)
        self.tau = mixture.variance_weight * self.hyper.noise.mean * np.sum(self.blur**2, axis=0)
        self.s = 1 / (self.hyper.texture.mean[:, None] + self.tau)

    def noise_squares(self):
        mean = np.sum(self.q * self.mu, axis=0)
        covariance = np.diag(np.sum(self.q * (self.mu**2 + self.s), axis=0) - mean**2)
        spread = self.mixture.variance_weight * np.trace(self.blur @ covariance @ self.blur.T)
        return np.sum((self.data - self.blur @ mean) ** 2) + spread

    def texture_squares(self):
        away = self.mu - self.hyper.means.mean[:, None]
        own = np.sum(self.q * (away**2 + self.s + self.hyper.means.variance[:, None]), axis=1)
        return own - np.einsum("kn,kknm,km->k", self.q * away, self.markov, self.q * away)

    def free_energy(self):
        hyper, prior, q, log_2pi = self.hyper, self.prior, self.q, np.log(2 * np.pi)
        total = 0.0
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
        total += np.sum(special.entr(q) + q * (log_2pi + 1 + np.log(self.s)) / 2)
        if self.mixture.potts:
            pairs = np.einsum("kn,klnm,lm->", q, self.potts, q) / 2
            return total + pairs + q.sum(axis=1) @ self.mixture.unary_potentials
        counts = hyper.weights.counts
        log_weights = special.digamma(counts) - special.digamma(counts.sum())
        # The prior of two weights is uniform, so it adds nothing.
        return total + q.sum(axis=1) @ log_weights + stats.dirichlet(counts).entropy()

    def optimal_pixels(self):
        """q(f|z) and q(z) of each pixel, given all the others."""
        hyper, q = self.hyper, self.q
        mean, m = np.sum(q * self.mu, axis=0), hyper.means.mean[:, None]
        b = hyper.noise.mean * self.blur.T @ (self.data - self.blur @ mean) + self.tau * mean
        linked = np.einsum("kknm,km->kn", self.markov, q * (self.mu - m))
        precision = hyper.texture.mean[:, None]
        mu = self.s * (b + precision * (m + linked))
        logit = mu**2 / (2 * self.s) + np.log(self.s) / 2 + hyper.texture.mean_log[:, None] / 2
        logit -= precision * (m**2 + 2 * m * linked + hyper.means.variance[:, None]) / 2
        logit += np.einsum("klnm,lm->kn", self.potts, q)
        logit += (self.mixture.unary_potentials if self.mixture.potts else hyper.weights.mean_log)[
            :, None
        ]
        return mu, special.softmax(logit, axis=0)


@pytest.mark.parametrize("volume", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_free_energy_is_the_dense_bound(model, volume):
    first = tiny_fit(model, volume)
    for fit in (first, *islice(ascent(first), 1, 6, 2)):
        assert fit.free_energy == pytest.approx(DenseModel(fit).free_energy(), abs=2e-3)


@pytest.mark.parametrize("variance_weight", [1.0, 0.4])
@pytest.mark.parametrize("model", MODELS)
def test_updates_end_at_the_dense_fixed_point(model, variance_weight):
    fit = tiny_fit(model, variance_weight=variance_weight)
    for _ in range(2500):
        fit = Fit(fit.mixture, fit.advanced(None, step_size=0.6)[0])
    dense, hyper, prior = DenseModel(fit), fit.posterior.hyper, fit.mixture.prior
    mu, q = dense.optimal_pixels()
    counts = q.sum(axis=1)
    assert np.any((q[0] > 0.05) & (q[0] < 0.95))
    np.testing.assert_allclose(dense.q, q, atol=2e-3)
    np.testing.assert_allclose(dense.mu, mu, atol=1e-3)
    np.testing.assert_allclose(hyper.noise.shape, prior.noise.shape + len(dense.data) / 2)
    np.testing.assert_allclose(hyper.noise.rate, prior.noise.rate + dense.noise_squares() / 2, 2e-3)
    np.testing.assert_allclose(hyper.texture.shape, prior.texture.shape + counts / 2, 2e-3)
    rate = prior.texture.rate + dense.texture_squares() / 2
    np.testing.assert_allclose(hyper.texture.rate, rate, 2e-3)
    spread = 1 / (1 + hyper.texture.mean * counts)
    np.testing.assert_allclose(hyper.means.variance, spread, 2e-3)
    linked = np.einsum("kknm,km->kn", dense.markov, q * (mu - hyper.means.mean[:, None]))
    centre = spread * hyper.texture.mean * np.sum(q * (mu - linked), axis=1)
    np.testing.assert_allclose(hyper.means.mean, centre, atol=1e-3)
    if model in ("msg", "msgm"):
        np.testing.assert_allclose(hyper.weights.counts, 1 + counts, 2e-3)


@pytest.mark.parametrize("model", MODELS)
def test_the_dense_free_energy_never_falls(model):
    energies = [DenseModel(fit).free_energy() for fit in islice(ascent(tiny_fit(model)), 25)]
    assert energies[-1] > energies[0] + 1
    assert all(later > earlier - 1e-3 for earlier, later in pairwise(energies))


def test_shading_steps_raise_the_free_energy_without_being_rejected():
    fit = tiny_fit("mgp", shading=True)
    shading = fit.posterior.shading.limited(np.full(2, 0.1), reopen=True)
    fit = Fit(fit.mixture, replace(fit.posterior, shading=shading))
    for _ in range(10):
        before, fit = fit, Fit(fit.mixture, fit.advanced(None, step_size=0.5)[0])
        assert fit.free_energy > before.free_energy
    assert np.ptp(fit.levels[0]) > 0.01
