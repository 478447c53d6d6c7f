"""Deconvolution, against dense algebra and known pictures."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from dense import Likelihood, convolution_matrix, difference_matrices, with_awkward_noise
from scipy import fft, ndimage, optimize, signal
from skimage import data, restoration

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.estimate.image_prior import suited_prior
from napari_vbseg.estimate.nominal_optics import nominal_optics
from napari_vbseg.estimate.preprocessing import observe
from napari_vbseg.estimate.psf_evidence import psf_evidence
from napari_vbseg.inference.admm import ADMM
from napari_vbseg.inference.restoration import Restoration
from napari_vbseg.models.free_form_psf import FreeFormPsf
from napari_vbseg.models.gradient_prior import PRIORS, SPOTS
from napari_vbseg.models.pixel_psf import PixelPsf
from napari_vbseg.models.problem import Problem
from napari_vbseg.operators.convolution import Convolution
from napari_vbseg.operators.differences import Differences
from napari_vbseg.operators.grid import Grid


def decibels(image, truth):
    return -10 * np.log10(np.mean((image - truth) ** 2))


def degraded(truth, psf, snr):
    blurred, seen = phantoms.photograph(truth, psf)
    sd = blurred.std() * 10 ** (-snr / 20)
    return blurred + sd * np.random.default_rng(0).standard_normal(blurred.shape), truth[seen], sd


def coins(side=110):
    return data.coins()[100 : 100 + side, 100 : 100 + side] / 255


# JMAP with second differences has no fixed point short of a flat image.
@pytest.mark.parametrize(
    ("prior", "method"),
    [
        ("first-differences", "jmap"),
        *product(["first-differences", "second-differences"], ["em", "vb"]),
    ],
)
def test_gauss_markov_fixed_points_are_the_dense_ones(prior, method):
    psf = np.array([[[1, 2, 1], [2, 4, 3], [1, 2, 1]]]) / 17
    image, _, _ = degraded(coins(60)[::2, ::2], psf[0], 14)
    problem = Problem.of(observe(image, psf), psf)
    state = Restoration(problem, PRIORS[prior], method)
    for _ in range(400):
        state.advance()

    shape, seen = problem.grid.shape, problem.weight.ravel() > 0
    blur, g = convolution_matrix(psf, shape)[seen], problem.data.ravel()[seen]
    roughness = convolution_matrix(np.array([[[0, -1, 0], [-1, 4, -1], [0, -1, 0]]]), shape)
    roughness = roughness if prior == "first-differences" else roughness @ roughness
    noise, smoothness = state.noise_variance, state.typical / state.noise_variance
    covariance = np.linalg.inv(blur.T @ blur / noise + smoothness * roughness)
    mean = covariance @ blur.T @ g / noise
    np.testing.assert_allclose(state.solver.image.ravel()[seen], mean[seen], atol=1e-3)

    # The paper's equations 36 and 37, with their traces. The solver's are locally stationary.
    misfit, energy = np.sum((g - blur @ mean) ** 2), mean @ roughness @ mean
    if method == "jmap":
        assert noise == pytest.approx(misfit / len(g), rel=0.01)
        assert smoothness == pytest.approx(len(g) / energy, rel=0.01)
    else:
        misfit += np.sum((blur @ covariance) * blur)
        energy += np.sum(roughness * covariance)
        assert noise == pytest.approx(misfit / len(g), rel=0.05)
        assert smoothness == pytest.approx((len(mean) - 1) / energy, rel=0.05)
    ratio = state.variance().ravel()[seen] / covariance.diagonal()[seen]
    assert np.median(ratio) == pytest.approx(1, abs=0.03)
    assert 0.6 < ratio.min() < ratio.max() < 1.6


def roughness_matrix(differences, weights):
    return sum(own.T * weights @ own for own in differences)


@pytest.mark.parametrize(("method", "awkward"), [("em", False), ("vb", False), ("vb", True)])
def test_the_default_priors_fixed_point_is_the_dense_one(method, awkward):
    psf = np.array([[[1, 2, 1], [2, 6, 3], [1, 2, 1]]]) / 19
    image, _, _ = degraded(coins(48)[::3, ::3], psf[0], 20)
    image[5, 6] = np.nan
    problem = Problem.of(observe(image, psf), psf)
    problem = with_awkward_noise(problem, 0.01**2) if awkward else problem
    state = Restoration(problem, PRIORS[vb.DeconvolveOptions().prior], method)
    for _ in range(1500):
        state.advance()

    dense, shape = Likelihood(problem), problem.grid.shape
    differences = difference_matrices(shape, (0, 1, 1), 1, 0.35)
    u, noise, count = state.smoothing.ravel().astype(float), state.noise_variance, len(dense.data)
    gram = dense.blur.T @ dense.blur
    inverse = np.linalg.inv(gram + roughness_matrix(differences, u))
    mean = inverse @ dense.blur.T @ dense.data
    np.testing.assert_allclose(state.solver.image.ravel(), mean, atol=1e-3)

    # Each pixel's traces are those of a stationary field with its own weights. The eigenvalues
    # of a circulant matrix are the spectrum of its first column; the mean's is left out.
    whitened, t = dense.whitening @ dense.instrument, np.sum((differences @ mean) ** 2, axis=0)
    passed, rough = (
        np.fft.fftn(matrix[:, 0].reshape(shape)).real.ravel()[1:]
        for matrix in (whitened.T @ whitened, roughness_matrix(differences, 1))
    )
    gain = np.outer(dense.weight @ dense.instrument / u, passed / rough)
    share = np.sum(gain / (1 + gain), axis=1) / len(u)
    assert share.sum() + 1 == pytest.approx(np.sum(gram * inverse), rel=0.2)
    assert state.determined == pytest.approx(share.sum(), rel=0.01)

    # Equations 16 and 17. VB's hyperpriors are worth two pixels.
    weights = (t + 0.55 * noise * (1 - share) / u + 1e-4 * state.roughness) ** (0.35 / 2 - 1)
    misfit, extra = dense.misfit(mean), 2 * (method == "vb")
    energy = weights @ t + extra * state.roughness ** (0.35 / 2)
    assert u.max() > 10 * u.min()
    np.testing.assert_allclose(u, weights * noise * (1.5 * share.sum() + extra) / energy, 0.01)
    squares = misfit + extra * problem.observation.noise_sd**2
    assert noise == pytest.approx(squares / (count - share.sum() - 1 + extra), rel=2e-3)

    volume = np.log1p(gain).sum() / len(u) + count * np.log(2 * np.pi * noise)
    evidence = dense.log_jacobian - ((misfit + u @ t) / noise + volume) / 2
    assert state.free_energy == pytest.approx(evidence, abs=0.3)
    ratio = (state.variance().ravel() / (noise * inverse.diagonal()))[dense.seen]
    assert np.median(ratio) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("floor", [None, 0.4])
@pytest.mark.parametrize(("shape", "coupling"), [((1, 8, 9), (0, 1, 1)), ((4, 4, 5), (0.6, 1, 1))])
def test_admm_finds_the_dense_minimum_and_stays_there_under_another_penalty(shape, coupling, floor):
    rng = np.random.default_rng(0)
    psf = rng.random((min(shape[0], 3), 3, 3))
    psf /= psf.sum()
    data, weight, smoothing = rng.random((3, *shape), np.float32)
    weight[0, :2], smoothing = 0, 0.01 + 0.05 * smoothing
    blur, differences = (
        Convolution(Grid(shape, shape), psf),
        Differences(np.array(coupling), 1, 0.35),
    )
    solver = ADMM(blur, differences, data, floor)
    solver.psf_variance, solver.floor_penalty = np.float32(0.02), 3.0

    blocks = [np.sqrt(weight.reshape(-1, 1)) * convolution_matrix(psf, shape)]
    blocks += [*np.sqrt(smoothing.reshape(-1, 1)) * difference_matrices(shape, coupling, 1, 0.35)]
    design = np.vstack([*blocks, np.sqrt(0.02) * np.eye(data.size)])
    target = np.pad((np.sqrt(weight) * data).ravel(), (0, len(design) - data.size))
    exact = optimize.lsq_linear(design, target, (floor or -np.inf, np.inf), "bvls")
    assert exact.active_mask.any() == bool(floor)
    for steps, typical in ((100, 0.03), (1, 0.1)):
        for _ in range(steps):
            solver.step(data, weight, smoothing, typical)
        for image in (solver.image, solver.feasible):
            np.testing.assert_allclose(image.ravel(), exact.x, atol=1e-4)


def dense_psf_cost(method):
    """A restoration, its PSF, and the exact curvature and slope of equation 19 there."""
    psf = np.outer([1, 3, 6, 4, 1], [1, 2, 6, 3, 2])[None] / 210
    image, _, _ = degraded(coins(72)[::3, ::3], psf[0], 25)
    image[5, 6] = np.nan
    state = Restoration(Problem.of(observe(image, psf), psf), PRIORS["first-differences"], method)
    for _ in range(20):
        state.advance()
    problem, shape = state.problem, state.problem.grid.shape
    shifts = np.array([convolution_matrix(tap.reshape(psf.shape), shape) for tap in np.eye(25)])
    blur, moved = convolution_matrix(psf, shape), shifts @ state.solver.image.ravel()
    roughness = roughness_matrix(difference_matrices(shape, (0, 1, 1), 1, 0), state.typical)
    covariance = state.noise_variance * np.linalg.inv(blur.T @ blur + roughness)
    traces = shifts.reshape(25, -1) @ (shifts @ covariance).reshape(25, -1).T
    spread = (method != "jmap") * traces * problem.count / len(blur)
    # A is that of a periodic image. The slope at the present PSF counts only what was observed.
    curvature = moved @ moved.T + spread
    residual = problem.weight.ravel() * (problem.data.ravel() - psf.ravel() @ moved)
    slope = moved @ residual - spread @ psf.ravel()
    return state, psf, curvature, slope


@pytest.mark.parametrize(("method", "step_size"), [("vb", 1), ("jmap", 3)])
def test_the_psfs_likelihood_is_the_dense_one(method, step_size):
    state, psf, curvature, slope = dense_psf_cost(method)
    evidence = psf_evidence(state, 1.0, step_size)
    found = evidence.times(np.eye(25).reshape(25, *psf.shape)).reshape(25, 25)
    np.testing.assert_allclose(found, curvature, atol=1e-5 * curvature.max())
    found = (evidence.target - evidence.times(psf)).ravel()
    np.testing.assert_allclose(found, step_size * slope, atol=0.01 * np.abs(slope).max())


def test_the_pixel_update_is_the_dense_one(monkeypatch):
    monkeypatch.setattr("napari_vbseg.models.pixel_psf.GRADIENT_STEPS", 1000)
    state, psf, curvature, slope = dense_psf_cost("vb")
    noise, rng = state.noise_variance, np.random.default_rng(0)
    ridge = curvature.max() * 10 ** rng.uniform(-1, 1, 25)
    model = PixelPsf(psf, ridge.reshape(psf.shape) / noise)
    found = model.improved(psf_evidence(state, 1.0), noise)

    # Equation 37.
    precision = curvature + np.diag(ridge)
    root = np.linalg.cholesky(precision)
    weights = optimize.nnls(root.T, np.linalg.solve(root, slope + curvature @ psf.ravel()))[0]
    weights /= weights.sum()
    np.testing.assert_allclose(found.psf.ravel(), weights, atol=0.02 * weights.max())
    pooled = ndimage.gaussian_filter(weights.reshape(5, 5), 1).ravel()
    expected = 1 / (pooled**2 + noise / precision.diagonal())
    np.testing.assert_allclose(found.relevance.ravel(), expected, rtol=0.05)


@pytest.mark.parametrize("signed", [True, False])
def test_the_free_form_update_is_the_dense_one(signed):
    state, psf, curvature, slope = dense_psf_cost("vb")
    rng, noise = np.random.default_rng(0), state.noise_variance
    model = replace(FreeFormPsf.near(psf, signed), relevance=10 ** rng.uniform(0, 5, 25))
    found, basis = model.improved(psf_evidence(state, 1.0), noise), model.basis.reshape(25, 25)

    # Equation 20, with the penalties that hold the sum at 1 and the centroid at the centre.
    precision = basis @ curvature @ basis.T / noise
    strongest, centroids = precision.max(), basis @ (np.argwhere(psf[0]) - 2)
    precision += strongest * (10 + 0.1 * centroids @ centroids.T + 1e-6 * np.eye(25))
    precision += np.diag(model.relevance)
    side = basis @ (slope + curvature @ psf.ravel()) / noise + 10 * strongest
    covariance, root = np.linalg.inv(precision), np.linalg.cholesky(precision)
    bounds = (-np.inf if signed else 0, np.inf)
    weights = optimize.lsq_linear(root.T, np.linalg.solve(root, side), bounds, "bvls").x
    assert weights.min() < 1e-9
    np.testing.assert_allclose(found.weights, weights / weights.sum(), atol=2e-4)
    np.testing.assert_allclose(found.covariance, covariance, atol=1e-3 * covariance.max())
    np.testing.assert_allclose(found.relevance, 1 / (weights**2 + covariance.diagonal()), 0.02)

    lags = np.argwhere(psf[0])[:, None] - np.argwhere(psf[0]) + 4
    summed = np.zeros((9, 9))
    np.add.at(summed, (lags[..., 0], lags[..., 1]), basis.T @ covariance @ basis)
    np.testing.assert_allclose(found.autocovariance[0], summed, atol=1e-3 * summed.max())


@pytest.mark.parametrize(("psf", "snr"), [(vb.gaussian_psf(1.5), 25), (vb.disc_psf(7), 40)])
def test_beats_richardson_lucy_at_its_best_and_finds_the_noise(psf, snr):
    image, truth, sd = degraded(coins(), psf, snr)
    padded = np.pad(image, 30, "edge")
    peers = (restoration.richardson_lucy(padded, psf, n)[30:-30, 30:-30] for n in (5, 15, 40, 120))
    result = vb.deconvolve(image, psf)
    assert result.converged
    assert decibels(result.image, truth) > 1 + max(decibels(peer, truth) for peer in peers)
    assert result.noise_sd == pytest.approx(sd, rel=0.15)
    assert 0.4 < np.mean((result.image - truth) ** 2) / result.variance.mean() < 2.5


def test_hot_pixels_cost_little():
    psf = vb.gaussian_psf(1.5)
    image, truth, _ = degraded(coins(), psf, 30)
    rng = np.random.default_rng(1)
    hot = image + (rng.random(image.shape) < 0.005) * rng.uniform(0.05, 2, image.shape)
    clean, spoilt = (decibels(vb.deconvolve(version, psf).image, truth) for version in (image, hot))
    assert spoilt > clean - 0.5


def test_outliers_too_mild_to_be_hot_pixels_are_discounted():
    psf, rng = vb.gaussian_psf(1.5), np.random.default_rng(1)
    image, truth, sd = degraded(coins(70), psf, 35)
    outliers = (rng.random(image.shape) < 0.02) * rng.choice([-20, 20], image.shape) * sd
    clean, spoilt = (
        decibels(vb.deconvolve(image + own, psf).image, truth) for own in (0, outliers)
    )
    assert spoilt > clean - 0.7


def test_before_convergence_the_floor_adds_less_light_than_clipping():
    point = np.pad(np.ones((1, 1, 1), np.float32), [(0, 0), (12, 11), (12, 11)])
    blur = Convolution(Grid(point.shape, point.shape), vb.gaussian_psf(1.2)[None])
    data = blur.forward(point)
    solver = ADMM(blur, Differences(np.array([0.0, 1, 1])), data, floor=0.0)
    for _ in range(3):
        solver.step(data, np.ones_like(data), np.full_like(data, 1e-3), 1e-3)
    assert solver.feasible.min() >= 0
    assert solver.feasible.sum() < np.maximum(solver.image, 0).sum() - 0.02


def test_fluorescence_keeps_its_flux_and_has_no_halo():
    truth, psf = np.zeros((24, 48, 80)), vb.gaussian_psf((2, 1.3, 1.3))
    truth[10:14, 21:27, 17:23], truth[10:14, 21:27, 57:63] = 200, 1000
    image = np.random.default_rng(0).poisson(10 + ndimage.convolve(truth, psf)) + 100
    restored = vb.deconvolve(image, psf).image - 110
    for spot in (np.s_[4:20, 14:34, 10:30], np.s_[4:20, 14:34, 50:70]):
        assert restored[spot].sum() == pytest.approx(truth[spot].sum(), rel=0.03)
    assert restored.sum() == pytest.approx((image - 110).sum(), abs=0.01 * (image - 100).sum())
    assert restored.min() > -1


def test_a_hazy_background_gets_no_moat_from_a_psf_that_is_too_wide():
    radius = np.hypot(*(np.indices((96, 96)) - 48))
    cell = ndimage.gaussian_filter(10_000.0 * (radius < 20), 2)
    image = 2000 + cell + 3000 * np.exp(-radius / 25)
    image += np.random.default_rng(0).normal(0, 10, image.shape)
    assert vb.deconvolve(image, vb.gaussian_psf(3)).image.min() > 1900


@pytest.mark.parametrize("solve", [vb.deconvolve, vb.deconvolve_myopic])
def test_noise_on_a_steep_slope_is_not_amplified(solve):
    y, x = np.indices((96, 96)) / 96
    truth = 5 + 20 * x + 3 * y**2
    image = truth + np.random.default_rng(0).normal(0, 0.05, truth.shape)
    error = solve(image, vb.gaussian_psf(1.5)).image - truth
    assert error.std() < 0.025
    assert np.abs(error).max() < 0.25


@pytest.mark.parametrize("psf", [vb.disc_psf(7), vb.disc_psf(11), np.ones((1, 9)) / 9])
def test_a_ramp_from_zero_stays_straight_up_to_its_borders(psf):
    truth = np.tile(np.arange(80.0), (70, 1))
    image = truth + np.random.default_rng(0).normal(0, 0.05, truth.shape)
    assert np.abs(vb.deconvolve(image, psf).image - truth).max() < 0.1


@pytest.mark.parametrize(("shape", "sigma"), [((110, 110), 1.5), ((26, 40, 40), (1, 1, 1))])
def test_repeated_structure_is_learnt_beside_a_mask(shape, sigma):
    waves = np.indices(shape) + 2 * phantoms.smooth_noise(shape, 12, np.random.default_rng(0))
    cells = ndimage.gaussian_filter(1.0 * (np.sin(0.55 * waves).sum(axis=0) > 0.3), 0.7)
    psf = vb.gaussian_psf(sigma)
    image, truth, _ = degraded(cells, psf, 25)
    image[..., :6, :9] = np.nan
    *_, first, final = (
        step.estimate for step in vb.deconvolve_steps(image, psf, vb.DeconvolveOptions())
    )
    seen = np.isfinite(image)
    before, after = (decibels(own().image[seen], truth[seen]) for own in (first, final))
    assert after > before + 1
    assert (first().stop_reason, final().stop_reason) == ("interrupted", "converged")


def test_a_rare_bright_spot_survives_the_learnt_texture():
    truth, psf = coins(), vb.gaussian_psf(1.5)
    truth[50:52, 60:62] += 3
    image, truth, _ = degraded(truth, psf, 35)
    *_, first, final = vb.deconvolve_steps(image, psf, vb.DeconvolveOptions())
    spot = ndimage.binary_dilation(truth > 2, iterations=2)
    before, after = (decibels(own.estimate().image[spot], truth[spot]) for own in (first, final))
    assert after > before - 1


def test_noisy_objects_in_a_volume_are_not_taken_for_slopes():
    psf = vb.gaussian_psf((2, 1.3, 1.3))
    image, _, _ = degraded(phantoms.blobs((30, 48, 48), seed=0) - 1.0, psf, 5)
    assert suited_prior(observe(image, psf), psf) == PRIORS["edges"]


@pytest.mark.parametrize("are_balls", [True, False])
@pytest.mark.parametrize(
    ("shape", "sigma", "haze"), [((40, 52, 52), (2, 1.3, 1.3), 15), ((140, 140), 1.5, 30)]
)
def test_dim_balls_are_told_from_spots(shape, sigma, haze, are_balls):
    rng, psf = np.random.default_rng(0), vb.gaussian_psf(sigma)
    balls = phantoms.pores(shape, 0.04, radii=(2, 4), seed=1) == 1
    points = ndimage.gaussian_filter(1.0 * (rng.random(shape) < 0.003), 0.8)
    hazy = 500 * points / points.max() + haze * (4 + phantoms.smooth_noise(shape, 6, rng))
    rates, _ = phantoms.photograph(40.0 * balls if are_balls else hazy, psf)
    psf = np.array(psf, ndmin=3)
    prior = suited_prior(observe(rng.poisson(10 + rates), psf), psf)
    assert prior == (PRIORS["edges"] if are_balls else SPOTS)


def test_dark_objects_are_not_cut_off_by_the_floor():
    scene = phantoms.simulate(
        phantoms.pores((200, 200), 0.001, radii=(3, 4)), vb.gaussian_psf(1.5), 0.03
    )
    restored = vb.deconvolve(scene.image + 5, scene.psf).image - 5
    assert restored[scene.labels == 1].mean() < 0.2


def test_correlated_noise_is_not_sharpened():
    scene = phantoms.ct_scene((150, 150), 0.1, 0.7)
    result = vb.deconvolve(scene.image, scene.psf)
    assert decibels(result.image, scene.truth) > decibels(scene.image, scene.truth) + 2


def test_dense_fibres_under_the_noise_of_a_ct_slice_are_kept():
    rng, psf = np.random.default_rng(0), vb.gaussian_psf(1.15)
    y, x = np.indices((150, 150)) + 3 * phantoms.smooth_noise((2, 150, 150), 30, rng)
    fibres = np.hypot(y % 9 - 4.5, (x + y // 9 * 4.5) % 9 - 4.5) < 3.4
    blurred, seen = phantoms.photograph(fibres * 1.0, psf)
    # Back-projection gives a ramp in power, which its window cuts off.
    radius = np.hypot.outer(*(np.pi * np.arange(size) / size for size in blurred.shape))
    response = np.sqrt(radius * np.exp(-((radius / 1.55) ** 3)) + 0.002)
    noise = fft.idctn(response * rng.standard_normal(blurred.shape), norm="ortho")
    image, truth = blurred + 0.15 * noise / noise.std(), fibres[seen]
    result = vb.deconvolve(image, psf)
    assert result.noise_sd == pytest.approx(0.15, rel=0.25)
    restored, raw = (own[truth].mean() - own[~truth].mean() for own in (result.image, image))
    assert restored > 0.8 * raw


def psf_error(found, true):
    shape = np.maximum(found.shape, true.shape)
    found, true = (np.pad(h, [(gap // 2,) * 2 for gap in shape - h.shape]) for h in (found, true))
    return np.linalg.norm(found - true) / np.linalg.norm(true)


@pytest.mark.parametrize(
    "psf", [vb.gaussian_psf(2), vb.gaussian_psf((2.4, 1.3)), vb.disc_psf(7), np.ones((1, 9)) / 9]
)
def test_myopic_finds_the_blur_from_nothing(psf):
    image, truth, _ = degraded(phantoms.mosaic((130, 130), 4, seed=7) / 4, psf, 30)
    result = vb.deconvolve_myopic(image)
    assert result.psf_identified
    assert psf_error(result.psf, psf) < 0.15
    assert result.psf.min() >= 0
    assert result.psf.sum() == pytest.approx(1)
    assert ndimage.center_of_mass(result.psf) == pytest.approx(
        np.array(result.psf.shape) // 2, abs=0.1
    )
    assert decibels(result.image, truth) > decibels(vb.deconvolve(image, psf).image, truth) - 1


def test_camera_shake_is_traced_but_not_called_identified():
    t, psf = np.linspace(0, 1, 400), np.zeros((17, 17))
    path = np.round([2 + 12 * t**2, 4 + 8 * np.sin(3.5 * t) ** 2]).astype(int)
    np.add.at(psf, tuple(path), 1 / len(t))
    psf = ndimage.gaussian_filter(psf, 0.5)
    scene = ndimage.gaussian_filter(phantoms.mosaic((150, 150), 4, seed=7) / 4, 0.6)
    image, truth, _ = degraded(scene, psf, 35)
    result = vb.deconvolve_myopic(image)
    assert (result.notes[-1].code, result.psf_identified) == ("psf-traced", False)
    likeness = signal.correlate(result.psf, psf).max()
    assert likeness > 0.85 * np.linalg.norm(psf) * np.linalg.norm(result.psf)
    # The image moves with the PSF's centre, which nothing determines.
    shift = ndimage.center_of_mass(psf) - np.array(psf.shape) // 2
    restored, inner = ndimage.shift(result.image, -shift), (slice(10, -10),) * 2
    assert decibels(restored[inner], truth[inner]) > decibels(image[inner], truth[inner]) + 8


@pytest.mark.parametrize("microscope", ["widefield", "confocal"])
def test_the_optics_are_read_back_from_their_psf(microscope):
    psf = vb.optical_psf(1.2, 0.5, (0.25, 0.1, 0.08), microscope=microscope, shape=(11, 15, 15))
    model = nominal_optics(psf)
    assert (model.nominal.pinhole is None) == (microscope == "widefield")
    assert model.nominal.airy_radius == pytest.approx(0.61 * 0.5 / 1.2 / 0.08, rel=0.03)
    assert model.voxel[1] == pytest.approx(0.1 / 0.08, rel=0.02)


def test_a_tilted_psf_is_not_taken_for_optics():
    tilted = ndimage.rotate(np.pad(vb.gaussian_psf((2, 0.8, 0.8)), 2), 30, (0, 2), False, order=1)
    assert nominal_optics(tilted / tilted.sum()) is None


def test_a_guess_from_the_optics_is_refitted_to_the_aperture_in_use():
    psf, guess = (
        vb.optical_psf(na, 0.52, (0.3, 0.12, 0.12), shape=(11, 17, 17)) for na in (1.05, 1.3)
    )
    image, _, _ = degraded(phantoms.pores((26, 42, 42), 0.1, radii=(2, 6)) == 1, psf, 30)
    assert psf_error(guess, psf) > 0.3
    assert psf_error(vb.deconvolve_myopic(image, guess).psf, psf) < 0.15


def test_myopic_in_a_volume():
    psf = vb.gaussian_psf((2, 1.2, 1.2))
    image, _, _ = degraded(phantoms.blobs((40, 44, 44), seed=3) - 1.0, psf, 30)
    result = vb.deconvolve_myopic(image)
    assert psf_error(result.psf, psf) < 0.12
    assert result.identified_axes == (True, True, True)


@pytest.mark.parametrize("zoom", [1, 1.5])
def test_in_a_volume_a_guess_is_narrowed_but_never_widened(zoom):
    psf, guess = (vb.gaussian_psf(np.multiply((2, 1, 1), own)) for own in (1, zoom))
    scene = phantoms.simulate(phantoms.blobs((22, 36, 36), size=4, seed=1), psf, 0.03)
    assert psf_error(vb.deconvolve_myopic(scene.image, guess).psf, psf) < 0.2


def test_a_refined_guess_keeps_its_centre():
    psf, guess = (ndimage.shift(np.pad(vb.gaussian_psf(s), 1), (0.5, 0), order=1) for s in (2, 1))
    image, _, _ = degraded(phantoms.mosaic((90, 90), 4, seed=7) / 4, psf, 30)
    assert psf_error(vb.deconvolve_myopic(image, guess).psf, psf) < 0.12


def spots(size):
    rng = np.random.default_rng(5)
    points = (rng.random((130, 130)) < 0.004) * rng.uniform(0.3, 1, (130, 130))
    return ndimage.gaussian_filter(points, size)


def test_on_spots_it_beats_richardson_lucy_and_needs_no_psf():
    psf = vb.gaussian_psf(1.5)
    image, truth, _ = degraded(spots(0.8), psf, 25)
    padded = np.pad(np.maximum(image, 0), 30)
    peers = (restoration.richardson_lucy(padded, psf, n)[30:-30, 30:-30] for n in (10, 25, 60))
    best = max(decibels(peer, truth) for peer in peers)
    assert decibels(vb.deconvolve(image, psf).image, truth) > best + 1
    assert psf_error(vb.deconvolve_myopic(image).psf, psf) < 0.1


def test_defocused_points_are_not_taken_for_sharp_discs():
    image, _, _ = degraded(spots(0.01), vb.disc_psf(7), 40)
    assert psf_error(vb.deconvolve_myopic(image).psf, vb.disc_psf(7)) < 0.05


def test_stripes_determine_the_blur_only_across_them():
    levels = np.repeat(np.random.default_rng(0).random(20), np.tile([5, 9, 4, 7, 6], 4))
    image, truth, _ = degraded(np.tile(levels, (90, 1)), vb.gaussian_psf(1.5), 30)
    result = vb.deconvolve_myopic(image)
    assert (result.identified_axes, result.psf_identified) == ((False, True), False)
    assert "along y." in result.notes[-1]
    assert decibels(result.image, truth) > decibels(image, truth) + 2


def test_a_weave_does_not_tell_its_blur():
    y, x = np.indices((130, 130)) + phantoms.smooth_noise((130, 130), 12, np.random.default_rng(0))
    image, truth, _ = degraded(np.sin(0.7 * x) * np.sin(0.55 * y), vb.gaussian_psf(1.5), 30)
    result = vb.deconvolve_myopic(image)
    assert not result.psf_identified
    assert decibels(result.image, truth) > decibels(image, truth)


def test_the_free_form_mends_a_guess_of_the_wrong_shape():
    cross = np.zeros((11, 11))
    cross[5, 2:9] = cross[2:9, 5] = 1 / 13
    psf, guess = (ndimage.gaussian_filter(cross, sigma) for sigma in (0.5, 0.8))
    image, _, _ = degraded(phantoms.mosaic((120, 120), 4, seed=8) / 4, psf, 35)
    assert psf_error(vb.deconvolve_myopic(image, guess).psf, psf) < 0.85 * psf_error(guess, psf)


@pytest.mark.parametrize("guess", [None, vb.gaussian_psf(1.2)])
def test_a_smooth_image_is_not_over_sharpened(guess):
    smooth = phantoms.smooth_noise((120, 120), 3, np.random.default_rng(1))
    image, truth, _ = degraded(smooth, vb.gaussian_psf(1.5), 35)
    result = vb.deconvolve_myopic(image, guess)
    assert not result.psf_identified
    assert ("mild" if guess is None else "guess") in result.notes[-1]
    assert decibels(result.image, truth) > decibels(image, truth)


def test_a_sharp_image_is_only_denoised():
    image, truth, _ = degraded(coins(), np.ones((1, 1)), 20)
    result = vb.deconvolve_myopic(image)
    assert result.psf.shape == (1, 1)
    assert decibels(result.image, truth) > decibels(image, truth)


def test_the_papers_preset_moves_a_guess_towards_the_truth():
    psf, guess = vb.gaussian_psf(2), vb.gaussian_psf(1.2)
    image, _, _ = degraded(coins(), psf, 30)
    result = vb.deconvolve_myopic(image, guess, preset="paper", prior="first-differences")
    assert result.psf.sum() == pytest.approx(1)
    assert psf_error(result.psf, psf) < 0.8 * psf_error(guess, psf)


@pytest.mark.parametrize(("background", "tolerance"), [(0.02, 0.2), (0.1, 0.03), (0.5, 0.03)])
def test_spots_of_few_photons_keep_their_flux(background, tolerance):
    truth, psf = np.zeros((128, 128)), vb.gaussian_psf(1.5)
    truth[20::44, 20::44] = 200, 1000, 5000
    counts = np.random.default_rng(0).poisson(ndimage.convolve(truth, psf) + background)
    restored = vb.deconvolve(counts, psf).image
    assert restored.sum() == pytest.approx(counts.sum(), rel=0.01)
    for column in (20, 64, 108):
        near = np.s_[:, column - 12 : column + 13]
        assert restored[near].sum() == pytest.approx(counts[near].sum(), rel=tolerance)


def test_a_mildly_blurred_volume_settles_without_swinging():
    rng, shape, psf = np.random.default_rng(0), (24, 40, 40), vb.gaussian_psf(0.5, ndim=3)
    truth = ndimage.gaussian_filter(1.0 * phantoms.blobs(shape, 2, 5), 1)
    truth += 0.1 * phantoms.smooth_noise(shape, 1.5, rng)
    result = vb.deconvolve(ndimage.convolve(truth, psf) + rng.normal(0, 0.08, shape), psf)
    assert result.converged and len(result.free_energy) < 20
    assert np.std(result.image - truth) < 0.04


def test_outliers_are_held_after_the_last_fit_of_the_noise(monkeypatch):
    weights, advance = [], Restoration.advance

    def watched(state, *given):
        weights.append(state.weight)
        advance(state, *given)

    monkeypatch.setattr(Restoration, "advance", watched)
    psf = vb.gaussian_psf(1.5)
    image, _, sd = degraded(coins(), psf, 25)
    image[::17, ::19] += 5 * sd
    vb.deconvolve(image, psf, prior="first-differences", tolerance=0, max_iterations=42)
    assert len(weights) == 42
    assert np.any(weights[30] != weights[32])
    assert np.any((weights[-1] > 0) & (weights[-1] < 0.9))
    np.testing.assert_array_equal(weights[36], weights[-1])
