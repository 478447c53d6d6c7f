"""Segmentation of scenes whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.filters import threshold_multiotsu
from skimage.segmentation import find_boundaries

import napari_vbseg as vb
from napari_vbseg import phantoms

PSF = vb.gaussian_psf(1.5)


def error(result, scene):
    return np.mean(result.labels != scene.labels)


def best_threshold_error(scene):
    smoothed = (ndimage.gaussian_filter(scene.image, sigma) for sigma in (0, 0.7, 1, 1.5, 2))
    classes = scene.labels.max()
    found = (1 + np.digitize(image, threshold_multiotsu(image, classes)) for image in smoothed)
    return min(np.mean(labels != scene.labels) for labels in found)


def three_classes(side=110, noise=0.06):
    return phantoms.simulate(phantoms.mosaic((side, side), seed=5), PSF, noise, seed=5)


@pytest.mark.parametrize(("model", "share"), [("mgp", 0.4), ("mgmp", 0.4), ("msg", 1), ("msgm", 1)])
def test_each_model_beats_a_tuned_threshold(model, share):
    scene = three_classes(noise=0.03)
    result = vb.segment(scene.image, PSF, n_classes=3, model=model)
    assert error(result, scene) < share * best_threshold_error(scene)
    np.testing.assert_allclose(result.class_means, [0, 0.5, 1], atol=0.03)
    assert result.noise_sd == pytest.approx(0.03, rel=0.1 if "p" in model else 0.25)
    assert result.free_energy[-1] - result.free_energy[0] > 0.002 * scene.image.size
    # Independent labels are still creeping at the limit.
    assert result.converged or ("p" not in model and result.stop_reason == "iteration limit")


def test_the_score_prefers_regions_to_loose_pixels():
    image = three_classes().image
    assert (
        vb.segment(image, PSF, n_classes=3).score
        > vb.segment(image, PSF, n_classes=3, model="msg").score
    )


def test_the_english_papers_model_names():
    assert [vb.SegmentOptions(model=name).model for name in ("MIG", "mgm")] == ["mgp", "mgmp"]


def test_the_image_alone_gives_the_classes_and_the_blur():
    scene = three_classes(140)
    result = vb.segment(scene.image)
    assert result.converged
    assert max(result.class_scores, key=result.class_scores.get) == len(result.class_means) == 3
    assert vb.psf_fwhm(result.psf) == pytest.approx(vb.psf_fwhm(PSF), rel=0.1)
    assert error(result, scene) < 1.4 * error(vb.segment(scene.image, PSF, n_classes=3), scene)
    doubt = 1 - result.probabilities.max(axis=0).mean()
    assert 0.5 < doubt / error(result, scene) < 2


def test_borders_are_as_good_as_the_middle():
    scene = phantoms.box_blur_scene(128)
    wrong = vb.segment(scene.image, scene.psf, n_classes=2).labels != scene.labels
    rim = np.pad(np.zeros((122, 122), bool), 3, constant_values=True)
    assert wrong.mean() < 0.02
    assert wrong[rim].mean() < 0.05


def test_a_stack_with_long_voxels():
    psf = vb.gaussian_psf(1.5, spacing=(2, 1, 1))
    scene = phantoms.simulate(phantoms.blobs((24, 46, 46), size=(2, 4, 4)), psf, 0.12)
    result = vb.segment(scene.image, psf, n_classes=2, spacing=(2, 1, 1))
    assert error(result, scene) < 0.7 * best_threshold_error(scene)
    np.testing.assert_array_equal(result.contours, find_boundaries(result.labels))


@pytest.mark.parametrize("porosity", [0.001, 0.01])
def test_a_rare_phase_survives(porosity):
    scene = phantoms.simulate(phantoms.pores((360, 360), porosity, radii=(2, 4)), PSF, 0.1)
    result = vb.segment(scene.image, PSF, n_classes=2)
    assert result.class_fractions[0] == pytest.approx(np.mean(scene.labels == 1), rel=0.1)


@pytest.mark.parametrize("width", [1, 2])
def test_a_thin_crack_survives(width):
    labels = np.full((130, 130), 2)
    for row in range(20, 110):
        labels[row, 40 + row // 3 : 40 + row // 3 + width] = 1
    scene = phantoms.simulate(labels, vb.gaussian_psf(1.0), 0.07)
    found, crack = vb.segment(scene.image, scene.psf, n_classes=2).labels == 1, scene.labels == 1
    assert found[crack].mean() > 0.9
    assert not found[~ndimage.binary_dilation(crack, iterations=2)].any()


@pytest.mark.parametrize("n_classes", [None, 2])
def test_a_sound_cupped_part_under_correlated_noise_has_no_pores(n_classes):
    scene = phantoms.ct_scene((150, 150), 0.0, 0.8)
    result = vb.segment(scene.image, n_classes=n_classes)
    assert list(result.class_fractions) == ([1] if n_classes is None else [0, 1])
    assert result.noise_sd == pytest.approx(scene.noise_sd, rel=0.1)
    assert np.corrcoef(result.background.ravel(), scene.truth.ravel())[0, 1] > 0.9


def test_porosity_under_cupping_and_correlated_noise():
    scene = phantoms.ct_scene((200, 200), 0.03, 0.8)
    result = vb.segment(scene.image, n_classes=2)
    assert result.class_fractions[0] == pytest.approx(np.mean(scene.labels == 1), rel=0.1)


def test_objects_of_unequal_brightness_on_haze():
    rng, shape = np.random.default_rng(1), (180, 180)
    bodies, count = ndimage.label(phantoms.pores(shape, 0.18, radii=(6, 9), seed=1) == 1)
    brightness = np.append(0, rng.uniform(70, 200, count))[bodies]
    rate = (
        5 + ndimage.gaussian_filter(brightness, 1) + 0.25 * ndimage.gaussian_filter(brightness, 9)
    )
    result = vb.segment(rng.poisson(rate))
    found, truth = result.labels == 2, bodies > 0
    assert len(result.class_means) == 2
    assert 2 * np.sum(found & truth) / (found.sum() + truth.sum()) > 0.96


def test_classes_that_the_image_lacks_are_reported_empty():
    scene = phantoms.box_blur_scene(96)
    result = vb.segment(scene.image, scene.psf, n_classes=4)
    assert result.empty_classes == (3, 4)
    assert "Class 3 is empty." in result.notes
    assert error(result, scene) < 0.025


def test_zero_corners_do_not_use_up_a_class():
    scene = phantoms.box_blur_scene(128)
    inside = np.hypot(*(np.indices((128, 128)) - 63.5)) < 64
    result = vb.segment((scene.image + 3) * inside, scene.psf, n_classes=2)
    assert np.mean((result.labels != scene.labels)[inside]) < 0.025
    assert (result.labels[~ndimage.binary_dilation(inside, iterations=2)] == 1).all()
    assert (result.class_variances > 0).all()


@given(seed=st.integers(0, 99), classes=st.integers(1, 4), noise=st.floats(0.001, 1))
def test_results_are_consistent(seed, classes, noise):
    image = phantoms.simulate(phantoms.mosaic((44, 50), seed=seed), PSF, noise, seed=seed).image
    mask = phantoms.blobs(image.shape, 4, seed=seed + 1) > 1
    result = vb.segment(image, PSF, n_classes=classes, mask=mask)
    np.testing.assert_allclose(result.probabilities.sum(axis=0), mask, atol=1e-5)
    np.testing.assert_array_equal(result.labels, (result.probabilities.argmax(axis=0) + 1) * mask)
    assert (np.diff(result.class_means) >= 0).all()
    assert result.free_energy[-1] > result.free_energy[0]
    assert result.stop_reason in ("converged", "iteration limit")
    assert (result.variance > 0).all()
    assert not result.contours[~mask].any()


def test_a_step_keeps_its_estimate_while_the_solver_goes_on():
    scene = three_classes(60)
    steps = (s for s in vb.segment_steps(scene.image, None, vb.SegmentOptions(3)) if s.estimate)
    first = next(steps)
    before = first.estimate().image
    *_, last = steps
    np.testing.assert_array_equal(first.estimate().image, before)
    assert not np.array_equal(last.estimate().image, before)


def test_outlines_follow_a_disc_to_a_fraction_of_a_pixel():
    radius = np.hypot(*(np.indices((80, 80)) - 40.0))
    scene = phantoms.simulate(1 + (radius < 20), PSF, 0.05)
    (path,) = vb.contour_paths(vb.segment(scene.image, PSF, n_classes=2))[2]
    distance = np.hypot(*(path - 35).T)
    assert distance.mean() == pytest.approx(20, abs=0.15)
    assert distance.std() < 0.3


def test_the_four_models_are_compared_on_request():
    scene = three_classes(70)
    result = vb.segment(scene.image, PSF, n_classes=3, model="auto")
    assert set(result.model_scores) == {"msg", "msgm", "mgp", "mgmp"}
    assert result.model == max(result.model_scores, key=result.model_scores.get) in ("mgp", "mgmp")
    assert error(result, scene) < 0.03


def test_a_clean_image_with_little_blur_gives_its_three_materials():
    psf = vb.gaussian_psf(1.2)
    materials = phantoms.mosaic((130, 130), 4)
    blurred, _ = phantoms.photograph(np.array([0, 0.4, 1, 1])[materials - 1], psf)
    result = vb.segment(blurred + np.random.default_rng(0).normal(0, 0.03, blurred.shape))
    np.testing.assert_allclose(result.class_means, [0, 0.4, 1], atol=0.03)


def test_crowded_soft_objects_are_not_taken_for_grain():
    rng, shape = np.random.default_rng(0), (200, 200)
    points = np.zeros(shape)
    points[tuple(rng.integers(0, 200, (2, 260)))] = rng.uniform(0.5, 1.5, 260)
    glow = ndimage.gaussian_filter(points, 4)
    result = vb.segment(rng.poisson(20 + 150 * glow / glow.max()), n_classes=2)
    assert 0.15 < result.class_fractions[1] < 0.7


def test_haze_does_not_claim_the_class_of_one_bright_object():
    rng, shape = np.random.default_rng(0), (160, 160)
    body = np.hypot(*(np.indices(shape) - 40)) < 5
    haze = 3 * (phantoms.blobs(shape, 3, 12) == 3)
    image = ndimage.gaussian_filter(haze, 3.0, output=float) + ndimage.gaussian_filter(
        90.0 * body, 2
    )
    found = vb.segment(np.round(image + rng.normal(4, 0.3, shape)), n_classes=2).labels == 2
    assert found[body].mean() > 0.7
    assert found.sum() < 2 * body.sum()


@pytest.mark.parametrize("n_classes", [None, 2])
def test_a_dim_material_is_fitted_whole_even_if_it_was_not_asked_for(n_classes):
    image, _, dim = phantoms.unequal_bodies()
    result = vb.segment(image, n_classes=n_classes)
    assert np.mean(result.labels[dim] == (1 if n_classes else 2)) > 0.85
    assert result.image[dim].std() < 40


def test_cupping_in_a_cylinder_is_no_material():
    scene = phantoms.cylinder_scene((9, 110, 110))
    assert len(vb.segment(scene.image[4]).class_means) == 2


def test_planes_taken_one_by_one_under_noise_that_is_correlated_across_them():
    scene = phantoms.cylinder_scene((5, 64, 64), 0.04)
    result = vb.segment(scene.image, vb.gaussian_psf(1.2), n_classes=2)
    np.testing.assert_allclose(result.class_means, [0, 0.9], atol=0.06)
    assert error(result, scene) < 0.025


def test_pores_keep_their_volume_under_strongly_correlated_noise():
    scene = phantoms.ct_scene((72, 72, 72), 0.005, 1.0, 0)
    labels = vb.segment(scene.image, n_classes=2).labels
    assert np.mean(labels == 1) == pytest.approx(np.mean(scene.labels == 1), rel=0.15)
