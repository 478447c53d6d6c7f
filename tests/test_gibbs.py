"""The sampler, against exact enumeration."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from dense import convolution_matrix, coupling_tensor
from scipy import special

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.estimate.empirical_bayes import first_fit
from napari_vbseg.estimate.initial_labels import Start
from napari_vbseg.estimate.preprocessing import observe
from napari_vbseg.inference.gibbs import Chain
from napari_vbseg.models.problem import Problem
from napari_vbseg.operators.convolution import Convolution
from napari_vbseg.operators.grid import Grid

GRID = (1, 1, 11)


def enumerated(chain):
    """Each pixel's probability of class 1 and its mean, with f integrated out for every z."""
    mixture, problem, size = chain.mixture, chain.mixture.problem, GRID[2]
    seen = problem.weight.ravel() > 0
    blur, data = convolution_matrix(problem.blur.psf, GRID)[seen], problem.data.ravel()[seen]
    nothing, pixel = np.zeros((2, 2, size, size)), np.arange(size)
    potts = coupling_tensor(mixture.potts, GRID) if mixture.potts else nothing
    markov = coupling_tensor(mixture.markov, GRID) if mixture.markov else nothing
    labellings, logs, images = np.array(list(product((0, 1), repeat=size))), [], []
    for z in labellings:
        pairs = (z[:, None], z, pixel[:, None], pixel)
        levels, variances = chain.means[z], chain.variances[z]
        curvature = (np.eye(size) - markov[pairs]) / variances + chain.precision * blur.T @ blur
        residual = data - blur @ levels
        slope = chain.precision * blur.T @ residual
        offsets = np.linalg.solve(curvature, slope)
        gaussian = slope @ offsets - chain.precision * residual @ residual
        gaussian -= np.linalg.slogdet(curvature)[1] + np.log(variances).sum()
        logs.append(gaussian / 2 + potts[pairs].sum() / 2 + chain.bias[z].sum())
        images.append(levels + offsets)
    weights = special.softmax(logs)
    return weights @ labellings, weights @ np.array(images)


@pytest.mark.parametrize("model", ["msg", "msgm", "mgp", "mgmp"])
def test_pixel_draws_match_exact_enumeration(model):
    psf = np.array([[[0.15, 0.6, 0.25]]])
    observation = observe(np.array([[0.1, -0.1, 0.3, 0.7, 1.1, 0.8, 0.4]]), psf)
    problem = Problem(observation, Convolution(Grid(GRID, (1, 1, 7)), psf))
    options = vb.SegmentOptions(2, model, potts=1.2, shading=False)
    fit = first_fit(problem, options, Start(problem.data, np.array([-0.3, 0.4]), 0.0), 0.25)
    chain = Chain(fit, seed=1)
    chain.variances, chain.bias = np.array([0.01, 0.03]), np.array([0.2, 0.0])
    share, image, sweeps = 0, 0, 8_000
    for _ in range(sweeps):
        chain.draw_pixels()
        share, image = share + chain.labels.ravel() / sweeps, image + chain.image.ravel() / sweeps
    exact_share, exact_image = enumerated(chain)
    assert np.ptp(exact_share) > 0.5
    np.testing.assert_allclose(share, exact_share, atol=0.04)
    np.testing.assert_allclose(image, exact_image, atol=0.04)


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
