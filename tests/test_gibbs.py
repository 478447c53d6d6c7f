"""The sampler, against exact enumeration."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from dense import Likelihood, coupling_tensor, with_awkward_noise
from scipy import special, stats

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.estimate.empirical_bayes import first_fit
from napari_vbseg.estimate.initial_labels import Start
from napari_vbseg.estimate.preprocessing import observe
from napari_vbseg.inference.gibbs import Chain, sample
from napari_vbseg.models.mixture import LabelConstraints
from napari_vbseg.models.problem import Problem
from napari_vbseg.operators.convolution import Convolution
from napari_vbseg.operators.grid import Grid

GRID = (1, 1, 11)


def enumerated(chain):
    """Each pixel's probability of class 1, mean and variance, with f integrated out for every z."""
    mixture, problem, size = chain.mixture, chain.mixture.problem, GRID[2]
    likelihood = Likelihood(problem)
    blur, data = likelihood.blur, likelihood.data
    nothing, pixel = np.zeros((2, 2, size, size)), np.arange(size)
    potts = coupling_tensor(mixture.potts, GRID) if mixture.potts else nothing
    markov = coupling_tensor(mixture.markov, GRID) if mixture.markov else nothing
    labellings, logs, images, spreads = np.array(list(product((0, 1), repeat=size))), [], [], []
    if mixture.constraints:
        (painted,), allowed = mixture.constraints
        labellings = labellings[allowed[labellings[:, painted], 0]]
    for z in labellings:
        pairs = (z[:, None], z, pixel[:, None], pixel)
        levels, variances = chain.levels[z, 0, 0, pixel], chain.variances[z]
        curvature = (np.eye(size) - markov[pairs]) / variances + chain.precision * blur.T @ blur
        residual = data - blur @ levels
        slope = chain.precision * blur.T @ residual
        offsets = np.linalg.solve(curvature, slope)
        gaussian = slope @ offsets - chain.precision * residual @ residual
        gaussian -= np.linalg.slogdet(curvature)[1] + np.log(variances).sum()
        logs.append(gaussian / 2 + potts[pairs].sum() / 2 + chain.bias[z].sum())
        images.append(levels + offsets)
        spreads.append(np.linalg.inv(curvature).diagonal())
    weights, images = special.softmax(logs), np.array(images)
    mean = weights @ images
    return weights @ labellings, mean, weights @ ((images - mean) ** 2 + spreads)


def tiny_fit(model, awkward=False):
    """An ``awkward`` one has such noise and a stroke, and a margin for the whitened PSF."""
    psf, image = np.array([[[0.15, 0.6, 0.25]]]), np.array([[0.1, -0.1, 0.3, 0.7, 1.1, 0.8, 0.4]])
    observation = observe(image[:, 1:-1] if awkward else image, psf)
    problem = Problem(observation, Convolution(Grid(GRID, observation.values.shape), psf))
    options = vb.SegmentOptions(2, model, potts=1.2, shading=False)
    start, stroke = Start(problem.data, np.array([-0.3, 0.4]), 0.0), None
    if awkward:
        problem = with_awkward_noise(problem, 0.1**2, along_y=0.0)
        stroke = LabelConstraints(np.array([2]), np.array([[False], [True]]))
    return first_fit(problem, options, start, 0.25, stroke)


@pytest.mark.parametrize(
    ("model", "awkward"), [*product(["msg", "msgm", "mgp", "mgmp"], [False]), ("mgp", True)]
)
def test_pixel_draws_match_exact_enumeration(model, awkward):
    chain = Chain(tiny_fit(model, awkward), seed=1)
    chain.variances, chain.bias = np.array([0.01, 0.03]), np.array([0.2, 0.0])
    if awkward:
        chain.variances = np.array([0.01, 0.3])
        chain.levels += np.linspace(-0.1, 0.1, GRID[2], dtype=np.float32)
    draws = []
    for _ in range(8_000):
        chain.draw_pixels()
        draws.append([chain.labels.flatten(), chain.probability[1].flatten(), chain.image.ravel()])
    labels, probabilities, images = np.swapaxes(draws, 0, 1)
    exact_share, exact_image, exact_variance = enumerated(chain)
    assert np.ptp(exact_share) > 0.5
    np.testing.assert_allclose(labels.mean(axis=0), exact_share, atol=0.04)
    np.testing.assert_allclose(probabilities.mean(axis=0), exact_share, atol=0.04)
    np.testing.assert_allclose(images.mean(axis=0), exact_image, atol=0.04)
    np.testing.assert_allclose(images.var(axis=0), exact_variance, rtol=0.12)


def test_hyperparameters_are_drawn_from_their_dense_conditionals():
    chain = Chain(tiny_fit("msgm", awkward=True), seed=1)
    chain.labels[..., :4] = 1
    chain.offsets += np.linspace(0.1, 0.3, GRID[2], dtype=np.float32)
    dense, prior = Likelihood(chain.mixture.problem), chain.mixture.prior
    members = np.eye(2)[:, chain.labels.ravel()]
    counts, offsets, design = members.sum(axis=1), chain.offsets.ravel(), dense.blur @ members.T
    markov, texture = coupling_tensor(chain.mixture.markov, GRID), members * offsets
    energy = np.sum(texture**2, axis=1) - np.einsum("kn,kknm,km->k", texture, markov, texture)

    # Each draw, put through its own conditional's distribution function, is uniform.
    ranks = []
    for _ in range(1500):
        misfit = dense.misfit(chain.means @ members + offsets)
        chain.draw_hyperparameters()
        curvature = chain.precision * design.T @ design + np.eye(2)
        slope = chain.precision * design.T @ (dense.data - dense.blur @ offsets)
        away = (chain.means - np.linalg.solve(curvature, slope)) @ np.linalg.cholesky(curvature)
        noise = prior.noise.shape + len(dense.data) / 2, prior.noise.rate + misfit / 2
        spread = prior.texture.shape + counts / 2, prior.texture.rate + energy / 2
        ranks.append(
            [
                special.gammainc(noise[0], noise[1] * chain.precision),
                *special.ndtr(away),
                *special.gammainc(spread[0], spread[1] / chain.variances),
                special.betainc(*(1 + counts), np.exp(chain.bias[0])),
            ]
        )
    assert stats.kstest(ranks, "uniform").pvalue.min() > 1e-3
    np.testing.assert_allclose(chain.levels[:, 0, 0, 0], chain.means, atol=1e-4)


def test_the_summary_averages_the_sweeps_after_the_burn_in():
    fit = tiny_fit("mgp")
    chain, draws = Chain(fit, seed=2), []
    for _ in range(20):
        chain.draw_pixels()
        chain.draw_hyperparameters()
        draws.append((chain.image, chain.probability.copy(), chain.precision))
    images, probabilities, precisions = map(np.array, zip(*draws[4:], strict=True))
    *_, tally = sample(fit, 20, seed=2)
    summary = tally.summary(fit)
    np.testing.assert_allclose(summary.image, images.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(summary.variance, images.var(axis=0) + fit.level_variance(), 1e-4)
    np.testing.assert_allclose(summary.probability, probabilities.mean(axis=0), atol=1e-5)
    assert summary.precision == pytest.approx(precisions.mean())


def test_sampler_recovers_a_scene_and_its_laws():
    scene = phantoms.simulate(phantoms.blobs((70, 70), seed=3), vb.gaussian_psf(1.2), 0.15)
    options = {"n_classes": 2, "method": "gibbs", "sweeps": 150}
    sampled = vb.segment(scene.image, scene.psf, **options)
    variational = vb.segment(scene.image, scene.psf, n_classes=2)
    assert replace(sampled.options, method="vb", sweeps=500) == variational.options
    assert np.mean(sampled.labels != scene.labels) < 1.2 * np.mean(
        variational.labels != scene.labels
    )
    np.testing.assert_allclose(sampled.class_means, [0, 1], atol=0.04)
    assert sampled.noise_sd == pytest.approx(0.15, rel=0.06)
    np.testing.assert_allclose(sampled.probabilities.sum(axis=0), 1, atol=1e-5)
    np.testing.assert_array_equal(
        vb.segment(scene.image, scene.psf, **options).image, sampled.image
    )
