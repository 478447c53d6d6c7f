"""The patch mixture and its blend with the field, against dense algebra and known rates."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from scipy import ndimage, stats

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.estimate.blend import KEPT, Blend, Estimates, risk, thinned
from napari_vbseg.models.patch_mixture import PatchMixture
from napari_vbseg.models.poisson import Counts
from napari_vbseg.operators.patches import Patches


def error(image, truth):
    return np.mean((image - truth) ** 2)


def two_classes(count):
    """Noisy patches, their labels, and each class's covariance, which has rank 2."""
    rng = np.random.default_rng(0)
    factors, labels = rng.normal(size=(2, 2, 12)), rng.integers(2, size=count)
    clean = np.einsum("nr,nrd->nd", rng.normal(size=(count, 2)), factors[labels]) + labels[:, None]
    return clean + rng.normal(size=clean.shape), labels, factors.mT @ factors


def covariances(mixture):
    parts = map(slice, mixture.bounds[:-1], mixture.bounds[1:])
    vectors = mixture.directions * np.sqrt(mixture.variances)
    return np.array([vectors[:, own] @ vectors[:, own].T for own in parts])


def test_a_mixture_learns_the_signals_covariance_without_the_noise():
    patches, labels, truth = two_classes(20_000)
    mixture = PatchMixture.fitted(patches, labels)
    np.testing.assert_allclose(covariances(mixture), truth, atol=0.2)
    assert len(mixture.variances) <= 5


def test_a_mixtures_posterior_is_the_dense_one():
    patches, labels, _ = two_classes(300)
    mixture = PatchMixture.fitted(patches, labels)
    priors = covariances(mixture)
    densities = [
        stats.multivariate_normal(mean, prior + np.eye(12)).logpdf(patches) + np.log(share)
        for mean, prior, share in zip(mixture.means, priors, np.bincount(labels), strict=True)
    ]
    best = np.argmax(densities, axis=0)
    gains, centres = (priors @ np.linalg.inv(priors + np.eye(12)))[best], mixture.means[best]
    means, traces = mixture.posterior(patches)
    np.testing.assert_allclose(means, centres + np.einsum("nij,nj->ni", gains, patches - centres))
    np.testing.assert_allclose(traces, np.trace(gains, axis1=1, axis2=2), 1e-5)


@pytest.mark.parametrize(("size", "shape"), [((1, 7, 8), (2, 20, 23)), ((3, 4, 5), (8, 9, 14))])
def test_patches_put_an_image_together_again(size, shape):
    image, patches = (
        np.random.default_rng(0).random(shape, np.float32).ravel(),
        Patches(size, shape),
    )
    corners, sums = patches.covering(), np.zeros((image.size, 3), np.float32)
    weights = np.linspace(1, 2, len(corners), dtype=np.float32)
    patches.add(sums, corners, patches.coefficients(image, corners), weights, weights)
    np.testing.assert_allclose(sums[:, 1] / sums[:, 0], image, atol=1e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(strategies.tuples(*[strategies.integers(3, 9)] * 3), strategies.integers(1, 4))
def test_the_phases_of_a_stagger_share_out_all_patches(shape, period):
    patches = Patches((2, 3, 3), shape)
    phases = [patches.staggered(period, phase) for phase in range(period)]
    np.testing.assert_array_equal(
        np.sort(np.concatenate(phases)), patches.around(np.ones(shape, bool))
    )
    for phase, corners in enumerate(phases):
        assert np.all(np.sum(np.unravel_index(corners, shape), axis=0) % period == phase)


def test_thinning_finds_the_best_blend_and_its_error():
    shape, rng = (1, 400, 400), np.random.default_rng(0)
    truth = np.exp(1.5 + 0.4 * phantoms.smooth_noise(shape, 1.5, rng)).ravel()
    seen, coupling = np.ones(truth.size, bool), np.array([0.0, 1, 1])
    counts = Counts(rng.poisson(truth).astype(float), seen, shape, coupling)

    def smoothed(own):
        rates = [ndimage.gaussian_filter(own.values.reshape(shape), s * coupling) for s in (3, 0.4)]
        return Estimates(own, np.reshape(rates, (2, -1)), np.zeros(truth.size))

    part = thinned(counts)
    assert np.var(part.values - KEPT * truth) == pytest.approx(KEPT * truth.mean(), rel=0.02)
    whole, trial = smoothed(counts), smoothed(part)
    blend, (wide, narrow) = Blend.of_least_risk(trial, counts), whole.rates
    best = min(error(wide + share * (narrow - wide), truth) for share in np.linspace(0, 1, 41))
    assert error(blend(whole), truth) < 1.03 * best
    estimated = KEPT * risk(counts, blend(whole), part, blend(trial))
    assert estimated == pytest.approx(error(blend(trial), KEPT * truth), rel=0.1)


@pytest.mark.parametrize("shape", [(100, 100), (24, 32, 32)])
def test_a_weave_is_learnt_from_its_own_noisy_picture(shape):
    along = np.indices(shape)
    truth = 8 + 4 * np.sin(np.where(along[-1] < shape[-1] / 2, along[0], along.sum(axis=0)))
    counts = np.random.default_rng(0).poisson(truth).astype(float)
    counts[..., 5:9, 5:9] = np.nan
    default, field = (
        vb.denoise_poisson(counts, gain=1, offset=0, prior=prior) for prior in ("edges", "icar")
    )
    assert error(default.image, truth) < 0.4 * error(field.image, truth)
    assert default.variance[..., 6:8, 6:8].mean() > 2 * np.median(default.variance)


def moving_spot():
    t, y, x = np.indices((10, 40, 40))
    truth = 2 + 6.0 * (np.hypot(y - 20, x - 14 - t / 2) < 8) + np.sin(y)
    return np.random.default_rng(0).poisson(truth).astype(np.uint16), truth


@pytest.mark.parametrize(("axes", "tile_shape"), [("TYX", None), ("TZYX", (1, 24, 40))])
def test_neighbouring_frames_help_when_asked(axes, tile_shape):
    counts, truth = (own[:, None] if "Z" in axes else own for own in moving_spot())
    alone, together = (
        vb.run_recipe(
            vb.Recipe(vb.PoissonOptions(), axes=axes, tile_shape=tile_shape, across_time=wanted),
            counts[: 10 if wanted else 2],
        )
        for wanted in (False, True)
    )
    assert together.variance.shape == counts.shape
    assert error(np.asarray(together.image), truth) < 0.7 * error(
        np.asarray(alone.image), truth[:2]
    )


def test_only_flat_frames_are_denoised_across_time():
    with pytest.raises(vb.InputError, match="denoises"):
        vb.Recipe(vb.SegmentOptions(), across_time=True)
    recipe = vb.Recipe(vb.PoissonOptions(), axes="TZYX", across_time=True)
    with pytest.raises(vb.InputError, match="2-D images"):
        vb.run_recipe(recipe, moving_spot()[0].reshape(2, 5, 40, 40))
