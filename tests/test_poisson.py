"""INLA, against exact inverses and MCMC; and the default on known rates."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, ndimage, signal, special, stats
from skimage import data

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.estimate.edge_links import EdgeFinder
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


def test_one_newton_step_and_the_mean_are_the_dense_ones_with_gaps_and_uneven_links():
    rng, shape = np.random.default_rng(0), (1, 9, 10)
    seen = rng.random(90) > 0.1
    y = rng.poisson(np.linspace(1, 8, 90)) * seen * 1.0
    counts = Counts(y, seen, shape, np.array([0.0, 1, 1]))
    links = counts.even_links() * rng.uniform(0.05, 1, (2, 90))
    field = Field(counts, links, 1.7, 3.0, 0.05)
    steps = [np.eye(90, k=stride) - np.eye(90) for stride in (10, 1)]
    prior = 3 * (sum(D.T * w @ D for D, w in zip(steps, links, strict=True)) + 0.05 * np.eye(90))

    def newton(eta):
        inverse = np.linalg.inv(prior + np.diag(2 * y / eta**2 + 2 * seen))
        return inverse @ (2 * y / eta - 2 * seen * eta - prior @ (eta - 1.7)), inverse

    start = counts.rough_field()
    step, taken = newton(start)[0], Laplace(field, start, 10, np.inf).mode - start
    assert np.linalg.norm(taken - step) < 0.05 * np.linalg.norm(step)

    # From so far off, a pixel with counts loses no more than four fifths in a step.
    np.testing.assert_allclose(Laplace(field, 30 * start, 10, np.inf).mode[y > 0], 6 * start[y > 0])
    fit = Laplace(field, 30 * start, 10, 1e-12)
    step, inverse = newton(fit.mode)
    assert np.abs(step).max() < 1e-5
    np.testing.assert_allclose(fit.variance, inverse.diagonal(), 0.01)
    shift = inverse @ (4 * y / fit.mode**3 * inverse.diagonal()) / 2
    np.testing.assert_allclose(fit.shift, shift, atol=0.01 * shift.max())


def smoothing_matrix(shape, sigma):
    """A Gaussian filter with mirrored borders."""
    return np.kron(*(ndimage.gaussian_filter1d(np.eye(size), sigma, axis=0) for size in shape))


def step_matrices(shape):
    """The difference to the next pixel along y and along x, which is 0 at the last."""
    y, x = (np.diff(np.eye(size), axis=0, append=np.eye(size)[-1:]) for size in shape)
    return np.array([np.kron(y, np.eye(shape[1])), np.kron(np.eye(shape[0]), x)])


def test_edge_links_are_the_dense_ones():
    shape, truth = (30, 34), np.where(np.indices((30, 34)).sum(axis=0) > 30, 40, 10)
    y = counts_of(truth).ravel() * 1.0
    counts = Counts(y, np.ones(y.size, bool), (1, *shape), np.array([0.0, 1, 1]))
    fit = Laplace(Field(counts, counts.even_links(), 5.0, 3.0, 1e-7), counts.rough_field(), 8, 1e-9)
    finder, eta, length = EdgeFinder.of(fit), fit.mode, np.sqrt(3 / 4)
    steps = step_matrices(shape) @ smoothing_matrix(shape, 0.85 * length**0.7)
    linked = np.abs(steps).sum(axis=2) > 0

    # Noise moves the mode by A⁻¹ C^½ ε. The finder measures that with one draw of ε.
    curvature = 2 * y / eta**2 + 2
    inverse = np.linalg.inv(3 * laplacian((1, *shape), (0, 1, 1)) + np.diag(curvature))
    noise = np.sum((steps @ inverse) ** 2 * curvature, axis=(1, 2)) / linked.sum(axis=1)
    np.testing.assert_allclose(finder.noise, noise, 0.2)

    squares = (steps @ eta) ** 2 / (9 * finder.noise[:, None])
    links = (1 + 0.8 * squares + 0.2 * squares.mean(axis=0)) ** -1.5 * linked
    assert links[linked].min() < 0.1
    np.testing.assert_allclose(finder.links(eta, counts), links, 1e-3)


@pytest.mark.parametrize(
    ("shape", "coupling"), [((1, 40, 40), (0, 1, 1)), ((11, 11, 11), (0.7, 1, 1))]
)
def test_the_local_variance_of_an_even_field_is_the_dense_one(shape, coupling):
    size = np.prod(shape)
    counts = Counts(np.ones(size), np.ones(size, bool), shape, np.array(coupling, float))
    exact = np.linalg.inv(9 * laplacian(shape, coupling) + 4 * np.eye(size)).diagonal()
    local = Field(counts, counts.even_links(), 1.0, 9.0, 0.0).local_variance()
    middle = np.ravel_multi_index(np.array(shape) // 2, shape)
    assert local[middle] == pytest.approx(exact[middle], rel=0.01)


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


def dense_laplace(y, roughness, theta):
    """ln p(ln τ, ln d | y) up to a constant, and the rate's mean and variance (23, 24)."""
    prior = np.exp(theta[0]) * (roughness + np.exp(theta[1]) * np.eye(y.size))
    centre, eta = np.sqrt(y.mean()), np.sqrt(y + 0.5)
    for _ in range(8):
        inverse = np.linalg.inv(prior + np.diag(2 * y / eta**2 + 2))
        eta = eta + inverse @ (2 * y / eta - 2 * eta - prior @ (eta - centre))
    joint = np.sum(2 * y * np.log(eta) - eta**2) - (eta - centre) @ prior @ (eta - centre) / 2
    height = joint + np.linalg.slogdet(prior @ inverse)[1] / 2 - theta[0] + theta[1]
    v = inverse.diagonal()
    root = stats.ncx2(1, (eta + inverse @ (2 * y / eta**3 * v)) ** 2 / v, scale=v)
    return height, *root.stats()


@pytest.mark.parametrize("integration", ["ccd", "grid"])
def test_inla_weighs_its_points_by_the_dense_posterior(integration):
    counts = counts_of(rates(10, 5, 40))
    result = vb.denoise_poisson(counts, prior="icar", integration=integration, **COUNTS)
    found, roughness = result.hyperparameters, laplacian((1, 10, 10), (0, 1, 1))

    def at(logs):
        return dense_laplace(counts.ravel(), roughness, logs * [-1, 1])

    logs, mode = np.log(found.points), np.log([found.sigma2, found.d])
    heights, means, variances = map(np.array, zip(*map(at, logs), strict=True))
    weights = special.softmax(heights + np.log(design(integration, 2)[1]))
    np.testing.assert_allclose(found.weights, weights, atol=2e-3)
    mean = weights @ means
    np.testing.assert_allclose(result.image.ravel(), mean, 2e-3)
    variance = weights @ (variances + (means - mean) ** 2)
    np.testing.assert_allclose(result.variance.ravel(), variance, 5e-3)

    # The points lie round the mode, at the distances that its curvature sets.
    root = np.linalg.cholesky(found.log_covariance)
    standard = np.linalg.solve(root, (logs - mode).T)
    radii = np.linalg.norm(design(integration, 2)[0], axis=1)
    np.testing.assert_allclose(np.linalg.norm(standard, axis=0), radii, atol=1e-6)
    for step in 0.1 * np.array([[1, 0], [0, 1], [0.6, 0.8]]) @ root.T:
        below, here, above = (at(mode + side * step)[0] for side in (-1, 0, 1))
        assert abs(above - below) / 0.2 < 0.05
        assert (2 * here - above - below) / 0.1**2 == pytest.approx(1, abs=0.1)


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
    # The default is scaled to the total count, so only the flux of a part can be wrong.
    for part in product([np.s_[:53], np.s_[53:]], repeat=2):
        assert result.image[part].sum() == pytest.approx(counts[part].sum(), rel=0.02)
    dark = ndimage.maximum_filter(truth, 5) < 2
    assert result.image[dark].mean() == pytest.approx(counts[dark].mean(), abs=0.03)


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


def demosaiced(image):
    """The green channel of a Bayer sensor."""
    green = np.indices(image.shape).sum(axis=0) % 2
    return ndimage.convolve(image * green, [[0, 1, 0], [1, 4, 1], [0, 1, 0]], mode="mirror") / 4


FILTERS = {
    "demosaiced": demosaiced,
    "shifted": lambda image: ndimage.shift(image, (0.5, 0.4), order=1, mode="mirror"),
    "scanned": lambda image: signal.lfilter([0.4], [1, -0.6], image, zi=0.6 * image[:, :1])[0],
    "enlarged": lambda image: ndimage.zoom(image[:80, :80], 2, mode="grid-mirror", grid_mode=True),
}


def filtered_frame(name):
    truth = rates(160)
    image, truth = (FILTERS[name](4.0 * photons + 100) for photons in (counts_of(truth), truth))
    return np.round(image), truth


@pytest.mark.parametrize("name", FILTERS)
def test_correlated_noise_is_removed(name):
    image, truth = filtered_frame(name)
    result = vb.denoise_poisson(image)
    peers = (ndimage.gaussian_filter(image, sigma) for sigma in 1.2 ** np.arange(-3, 9))
    assert decibels(result.image, truth) > max(decibels(peer, truth) for peer in peers)
    assert [note.code for note in result.notes] == ["correlated-noise"]
    assert result.image.mean() == pytest.approx(image.mean(), rel=1e-3)


def test_tiles_are_whitened_as_the_whole_image_is():
    image, truth = filtered_frame("shifted")
    whole, tiled = (vb.denoise_poisson(image, tile_shape=own) for own in (None, (80, 80)))
    assert decibels(np.asarray(tiled.image), truth) > decibels(whole.image, truth) - 0.1
    assert "correlated-noise" in [note.code for note in tiled.notes]


def test_coarse_grain_is_noise_where_it_is_even():
    white = np.random.default_rng(0).standard_normal((2, 256, 256))
    noise = 20 * ndimage.gaussian_filter(white[0], 0.7) + 30 * ndimage.gaussian_filter(white[1], 2)
    result = vb.denoise_poisson(100 + noise)
    assert result.gain * (100 - result.offset) == pytest.approx(20**2 + 30**2, rel=0.25)
    assert result.image.std() < 0.1 * noise.std()


@pytest.mark.parametrize("picture", [data.gravel, data.grass])
def test_fine_texture_is_not_taken_for_correlated_noise(picture):
    image = 4 * counts_of(20 + 2.0 * picture()[:160, :160]) + 100
    assert not vb.denoise_poisson(image).notes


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


@pytest.mark.parametrize(("seed", "top"), [(2, 2), (1, 1)])
def test_lone_photons_are_not_hot_pixels(seed, top):
    counts = np.random.default_rng(seed).poisson(0.01, (128, 128))
    result = vb.denoise_poisson(counts)
    assert counts.max() == top
    assert not result.notes
    assert result.gain == pytest.approx(1, rel=0.1)
    np.testing.assert_allclose(result.image, 0.01, atol=0.005)


def test_bright_edges_do_not_pass_for_gain():
    truth = 1e4 * (50 + 100 * (np.hypot(*(np.indices((128, 128)) - 63.0)) < 30))
    assert vb.denoise_poisson(counts_of(truth)).gain == 1


@pytest.mark.parametrize("offset", [10, 500, 30_000])
def test_the_gain_is_found_whatever_the_offset(offset):
    rng, rate = np.random.default_rng(0), phantoms.photon_scene(128)[1]
    image = np.round(4 * rng.poisson(rate) + offset + rng.normal(0, 2, rate.shape))
    assert vb.denoise_poisson(image).gain == pytest.approx(4, rel=0.1)
