"""INLA, against exact inverses and MCMC; and the default on known rates."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, ndimage
from skimage import data

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.inference.inla import design
from napari_vbseg.inference.laplace import Laplace
from napari_vbseg.models.poisson import Counts, Field

COUNTS = {"gain": 1, "offset": 0}


def rates(side, low=2, high=25):
    picture = data.camera()[60:380, 100:420][:: 320 // side, :: 320 // side][:side, :side]
    return low + (high - low) * ndimage.gaussian_filter(picture / 255, 0.5)


def counts_of(truth):
    return np.random.default_rng(0).poisson(truth)


def decibels(image, truth):
    return -10 * np.log10(np.mean((image - truth) ** 2))


def laplacian(shape, coupling):
    total = 0
    for axis, size in enumerate(shape):
        steps = np.diff(np.eye(size), axis=0)
        factors = [steps.T @ steps if a == axis else np.eye(n) for a, n in enumerate(shape)]
        total = total + coupling[axis] ** 2 * np.kron(np.kron(*factors[:2]), factors[2])
    return total


def fitted(shape, coupling, precision):
    values = counts_of(1.5 + phantoms.blobs(shape, size=2)).astype(float)
    counts = Counts(values.ravel(), np.ones(values.size, bool), shape, np.array(coupling))
    field = Field(counts, counts.even_links(), 1.7, precision, 0.01)
    return Laplace(field, counts.rough_field(), field.reach(), 1e-12)


@pytest.mark.parametrize("precision", [3, 30])
@pytest.mark.parametrize(
    ("shape", "coupling", "tolerance"),
    [((1, 36, 40), (0, 1, 1), 0.005), ((10, 12, 13), (0.7, 1, 1), 0.02)],
)
def test_mode_variances_and_evidence_are_the_exact_ones(shape, coupling, tolerance, precision):
    fit = fitted(shape, coupling, precision)
    y, eta = fit.field.counts.values, fit.mode
    prior = precision * (laplacian(shape, coupling) + 0.01 * np.eye(y.size))
    assert np.abs(2 * y / eta - 2 * eta - prior @ (eta - 1.7)).max() < 1e-3
    hessian = prior + np.diag(2 * y / eta**2 + 2)
    assert np.sqrt(np.mean((fit.variance / np.linalg.inv(hessian).diagonal() - 1) ** 2)) < tolerance
    joint = np.sum(2 * y * np.log(eta) - eta**2) - (eta - 1.7) @ prior @ (eta - 1.7) / 2
    volume = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(hessian)[1]
    assert fit.log_evidence == pytest.approx(joint + volume / 2, abs=0.2)


def test_the_balance_is_the_evidences_slope():
    fit, step = fitted((1, 20, 22), (0, 1, 1), 6), 1e-3
    for name, (gain, loss) in zip(("precision", "properness"), fit.balance(True), strict=True):
        fields = (
            replace(fit.field, **{name: getattr(fit.field, name) * np.exp(s)})
            for s in (step, -step)
        )
        above, below = (Laplace(field, fit.mode, fit.reach, 1e-14).log_evidence for field in fields)
        assert (gain - loss) / 2 == pytest.approx((above - below) / (2 * step), rel=0.01)


@pytest.mark.parametrize("integration", ["ccd", "grid"])
@pytest.mark.parametrize("dimensions", [1, 2])
def test_designs_integrate_a_normal_law(integration, dimensions):
    points, volumes = design(integration, dimensions)
    weights = volumes * np.exp(-np.sum(points**2, axis=1) / 2)
    np.testing.assert_allclose(
        points.T * weights @ points / weights.sum(), np.eye(dimensions), atol=0.01
    )


def sampled_moments(counts, sweeps=5000, chains=8):
    """Checkerboard Metropolis on η, and draws of τ and d, in several chains at once."""
    rng, shape, size = np.random.default_rng(0), (chains, *counts.shape), counts.size
    centre, black = np.sqrt(counts.mean()), np.indices(counts.shape).sum(axis=0) % 2
    cross = np.array([[[0, 1, 0], [1, 0, 1], [0, 1, 0]]])
    degree = ndimage.convolve(np.ones((1, *counts.shape)), cross, mode="constant")
    spectrum = np.add.outer(*(2 - 2 * np.cos(np.pi * np.arange(n) / n) for n in counts.shape))
    grid = np.geomspace(1e-5, 3, 80)
    log_volume = np.log(spectrum.ravel() + grid[:, None]).sum(axis=1) / 2 + np.log(grid)
    eta, tau, d, kept = np.broadcast_to(np.sqrt(counts + 0.5), shape), 2.0, 0.01, []
    for sweep in range(sweeps):
        for colour in (0, 1):
            pull = ndimage.convolve(eta - centre, cross, mode="constant")
            both = np.array([eta, np.abs(eta + rng.normal(0, 0.45, shape))])
            prior = tau * (both - centre) * (pull - (degree + d) * (both - centre) / 2)
            old, new = 2 * counts * np.log(both) - both**2 + prior
            eta = np.where(
                (black == colour) & (np.log(rng.random(shape)) < new - old), both[1], eta
            )
        rough = sum(np.sum(np.diff(eta, axis=a) ** 2, axis=(1, 2), keepdims=True) for a in (1, 2))
        spread = np.sum((eta - centre) ** 2, axis=(1, 2), keepdims=True)
        tau = rng.gamma(size / 2 - 1, 2 / (rough + d * spread))
        heights = log_volume - tau * spread * grid / 2 + rng.gumbel(size=(chains, 1, len(grid)))
        d = grid[heights.argmax(axis=2)][..., None]
        if sweep > 200:
            kept.append((np.mean(eta**2, axis=0), np.mean(eta**4, axis=0), np.mean(-np.log(tau))))
    first, second, log_sigma2 = (np.mean(part, axis=0) for part in zip(*kept, strict=True))
    return first, np.sqrt(second - first**2), log_sigma2


def test_the_papers_model_agrees_with_mcmc():
    counts = counts_of(rates(24))
    mean, sd, log_sigma2 = sampled_moments(counts)
    for integration in ("mode", "ccd", "grid"):
        result = vb.denoise_poisson(counts, prior="icar", integration=integration, **COUNTS)
        assert np.sqrt(np.mean(((result.image - mean) / sd) ** 2)) < 0.03
        assert np.sqrt(np.mean((np.sqrt(result.variance) / sd - 1) ** 2)) < 0.04
        found = result.hyperparameters
        assert found.weights @ np.log(found.points[:, 0]) == pytest.approx(log_sigma2, abs=0.04)


@pytest.mark.parametrize("prior", ["icar", "edges"])
def test_a_dark_picture_keeps_its_bright_parts_and_its_flux(prior):
    truth = rates(106, 0, 1) ** 3 * 40
    counts, bright = counts_of(truth), ndimage.minimum_filter(truth, 5) > 15
    result = vb.denoise_poisson(counts, prior=prior, **COUNTS)
    assert result.converged
    assert result.image[bright].mean() == pytest.approx(truth[bright].mean(), rel=0.02)
    assert result.image.sum() == pytest.approx(counts.sum(), rel=0.005)


@pytest.mark.parametrize("span", [(2, 25), (0.2, 2)])
def test_the_default_beats_a_tuned_gaussian_and_covers_the_truth(span):
    truth = rates(160, *span)
    counts = counts_of(truth)
    result = vb.denoise_poisson(counts)
    assert (result.gain, result.offset) == (1, 0)
    peers = (ndimage.gaussian_filter(counts * 1.0, sigma) for sigma in 1.2 ** np.arange(-3, 9))
    assert decibels(result.image, truth) > 0.7 + max(decibels(peer, truth) for peer in peers)
    low, high = result.interval(0.95)
    assert 0.92 < np.mean((low <= truth) & (truth <= high)) < 0.99


def test_a_large_image_with_a_few_spots_keeps_them():
    truth = np.full((420, 420), 0.3)
    truth[100:106, 300:306], truth[300:306, 50:56] = 200, 1000
    restored = vb.denoise_poisson(counts_of(truth)).image
    assert restored[95:111, 295:311].sum() == pytest.approx(truth[95:111, 295:311].sum(), rel=0.03)
    assert restored[295:311, 45:61].sum() == pytest.approx(truth[295:311, 45:61].sum(), rel=0.02)
    assert restored[150:250, 150:250].std() < 0.08


def test_long_voxels_are_smoothed_less_along_their_length():
    truth = np.broadcast_to(np.array([4.0, 6] * 6)[:, None, None], (12, 30, 30))
    long, cubic = (
        vb.denoise_poisson(counts_of(truth), spacing=(z, 1, 1), **COUNTS) for z in (6, 1)
    )
    assert decibels(long.image, truth) > decibels(cubic.image, truth) + 2


@pytest.mark.parametrize(
    ("gain", "offset", "read_noise"), [(0.3, 10, 0.3), (2.2, 100, 2), (8, 0, 16)]
)
def test_a_camera_is_calibrated_from_the_image(gain, offset, read_noise):
    truth = gain * rates(160) + offset
    noise = np.random.default_rng(1).normal(0, read_noise, truth.shape)
    image = np.round(gain * counts_of(rates(160)) + offset + noise)
    blind = vb.denoise_poisson(image)
    warm_started = vb.denoise_poisson(image, gain=gain, offset=offset, read_noise=read_noise)
    assert blind.gain == pytest.approx(gain, rel=0.15)
    assert decibels(blind.image, truth) > decibels(warm_started.image, truth) - 0.3
    assert blind.image.mean() == pytest.approx(image.mean(), rel=0.002)


def test_values_below_the_offset_are_read_noise():
    truth = rates(106, 0.1, 3)
    image = counts_of(truth) + np.random.default_rng(1).normal(0, 1.5, truth.shape)
    result = vb.denoise_poisson(image, **COUNTS)
    assert result.offset == pytest.approx(-(1.5**2), rel=0.15)
    assert result.image.mean() == pytest.approx(image.mean(), rel=0.005)


@given(level=st.floats(0.55, 0.99), pixel=st.integers(0, 31))
def test_an_interval_holds_its_share_of_the_density(level, pixel):
    result, index = (
        vb.denoise_poisson(3 * counts_of(rates(32)) + 5, gain=3, offset=5),
        (pixel, pixel),
    )
    (values, density), (low, high) = result.density(index), result.interval(level)
    mass = integrate.cumulative_trapezoid(density, values, initial=0)
    assert np.ptp(np.interp([low[index], high[index]], values, mass)) == pytest.approx(
        level, abs=0.01
    )
    assert integrate.trapezoid(values * density, values) == pytest.approx(
        result.image[index], rel=0.01
    )


def test_lone_photons_are_not_hot_pixels():
    counts = np.random.default_rng(1).poisson(0.01, (128, 128))
    assert vb.denoise_poisson(counts).image.sum() == pytest.approx(counts.sum(), rel=0.005)


def test_bright_edges_do_not_pass_for_gain():
    truth = 1e4 * (50 + 100 * (np.hypot(*(np.indices((128, 128)) - 63.0)) < 30))
    assert vb.denoise_poisson(counts_of(truth)).gain == 1


@pytest.mark.parametrize("offset", [10, 500, 30_000])
def test_the_gain_is_found_whatever_the_offset(offset):
    rng, rate = np.random.default_rng(0), phantoms.photon_scene(128)[1]
    image = np.round(4 * rng.poisson(rate) + offset + rng.normal(0, 2, rate.shape))
    assert vb.denoise_poisson(image).gain == pytest.approx(4, rel=0.1)
