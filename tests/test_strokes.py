"""Strokes, merged and named classes, classes from another image, and channels that share labels."""

from functools import cache, partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import napari_vbseg as vb
from napari_vbseg import phantoms

PSF = vb.gaussian_psf(1.2)
SHAPE = (128, 128)


def imaged(materials, greys, noise=0.05, psf=PSF, seed=0):
    blurred, seen = phantoms.photograph(np.array(greys, float)[materials - 1], psf)
    return blurred + np.random.default_rng(seed).normal(0, noise, blurred.shape), materials[seen]


def bodies():
    """Discs of materials 2 and 3 on a background of 1."""
    numbered, count = ndimage.label(phantoms.pores(SHAPE, 0.25, radii=(6, 9), seed=3) == 1)
    return np.append(1, 2 + np.arange(count) % 2)[numbered]


def dab(strokes, region, label):
    y, x = np.unravel_index(
        ndimage.distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1].argmax(), region.shape
    )
    strokes[y - 2 : y + 3, x - 2 : x + 3] = label
    return strokes


@cache
def two_classes():
    scene = phantoms.box_blur_scene(72)
    return scene, vb.segment(scene.image, scene.psf, n_classes=2)


@pytest.mark.parametrize(("grey", "label"), [(0.2, 2), (0.7, 1)], ids=["dim objects", "debris"])
def test_one_dab_mends_a_wrong_class_everywhere(grey, label):
    image, materials = imaged(bodies(), (0, grey, 1))
    truth = np.array([1, label, 2])[materials - 1]
    first = vb.segment(image, PSF, n_classes=2, shading=False)
    strokes = dab(np.zeros_like(truth), materials == 2, label)
    revised = vb.revise(first, strokes)
    assert np.mean(first.labels != truth) > 0.05
    assert np.mean(revised.labels != truth) < 0.02
    assert sorted(map(len, revised.class_levels)) == [1, 2]
    cold = vb.segment(image, PSF, n_classes=2, shading=False, scribbles=strokes)
    np.testing.assert_array_equal(cold.image, revised.image)
    np.testing.assert_array_equal(vb.revise(revised, 0 * strokes).labels, first.labels)


def test_strokes_add_a_class_that_was_not_counted():
    image, truth = imaged(phantoms.mosaic(SHAPE, 3, 9), (0, 0.12, 1), 0.12)
    first = vb.segment(image, PSF)
    strokes = dab(dab(np.zeros_like(truth), truth == 2, 2), truth == 3, 3)
    assert len(first.class_means) == 2
    assert np.mean(vb.revise(first, strokes).labels != truth) < 0.15


def test_a_stroke_against_the_data_changes_its_own_pixels_and_no_others():
    scene, first = two_classes()
    strokes = dab(dab(np.zeros_like(scene.labels), scene.labels == 2, 1), scene.labels == 1, 2)
    revised = vb.revise(first, strokes)
    np.testing.assert_array_equal(revised.labels[strokes > 0], strokes[strokes > 0])
    assert np.mean((revised.labels != first.labels)[strokes == 0]) < 0.002
    assert revised.noise_sd == pytest.approx(first.noise_sd, rel=0.01)


def test_a_dab_fills_one_missed_object_in_haze():
    rows, columns = np.indices((110, 110))
    discs = {(25, 25): 1.0, (25, 80): 0.8, (80, 25): 1.2, (80, 80): 0.12}
    truth = sum(grey * (np.hypot(rows - y, columns - x) < 10) for (y, x), grey in discs.items())
    image = ndimage.gaussian_filter(truth, 1.2) + 0.7 * ndimage.gaussian_filter(truth, 10)
    first = vb.segment(
        image + np.random.default_rng(0).normal(0, 0.03, image.shape), PSF, n_classes=2
    )
    dim = truth == 0.12
    revised = vb.revise(first, dab(np.zeros(image.shape, int), dim, 2))
    assert np.mean(first.labels[dim] == 2) < 0.3
    assert np.mean(revised.labels[dim] == 2) > 0.85
    assert np.mean(revised.labels[~ndimage.binary_dilation(truth, iterations=3)] == 2) < 0.005


@given(seed=st.integers(0, 999), share=st.floats(0.0005, 0.5))
def test_any_strokes_are_kept_and_leave_a_consistent_result(seed, share):
    scene, first = two_classes()
    rng = np.random.default_rng(seed)
    strokes = phantoms.mosaic(scene.labels.shape, 2, seed=seed) * (
        phantoms.smooth_noise(scene.labels.shape, 1.5, rng) > 3 - 6 * share
    )
    revised = vb.revise(first, strokes)
    np.testing.assert_array_equal(revised.labels[strokes > 0], strokes[strokes > 0])
    np.testing.assert_allclose(revised.probabilities.sum(axis=0), 1, atol=1e-5)
    assert np.isfinite(revised.image).all() and (revised.variance > 0).all()


def test_the_sampler_keeps_strokes_in_its_image_too():
    scene, _ = two_classes()
    border = ndimage.binary_dilation(scene.labels == 2) & (scene.labels == 1)
    sampled = (
        vb.segment(scene.image, scene.psf, n_classes=2, method="gibbs", sweeps=8, scribbles=strokes)
        for strokes in (None, 2 * border)
    )
    free, pinned = (result.image[border].mean() for result in sampled)
    assert pinned > free + 0.2


@pytest.mark.parametrize(
    ("strokes", "message"),
    [
        (np.full((72, 72), 3), "hold label 3, but there can be only 2"),
        (np.ones((72, 70), int), r"shape \(72, 70\)"),
        (np.full((72, 72), 1.5), "must be class numbers"),
        (np.full((72, 72), -1), "must be class numbers"),
    ],
)
def test_bad_strokes_are_refused(strokes, message):
    with pytest.raises(vb.InputError, match=message):
        vb.segment(two_classes()[0].image, n_classes=2, scribbles=strokes)


def test_merging_adds_probabilities_and_keeps_the_other_numbers():
    image, _ = imaged(phantoms.mosaic((90, 90), 3), (0, 0.5, 1))
    apart = vb.segment(image, PSF, n_classes=3, names=["air", "", "=steel"])
    merged = vb.revise(apart, merge=[(2, 1)])
    assert merged.class_names == ("air", "Class 2", "=steel")
    np.testing.assert_allclose(merged.probabilities[0], apart.probabilities[:2].sum(axis=0), 1e-6)
    assert set(np.unique(merged.labels)) == {1, 3}
    assert merged.class_means[0] == pytest.approx(apart.image[merged.labels == 1].mean(), abs=0.02)
    assert merged.contours.sum() < apart.contours.sum() and not merged.notes
    np.testing.assert_array_equal(vb.revise(merged, merge=()).labels, apart.labels)


@pytest.mark.parametrize("present", [(1, 3), (2, 3), (2,), (1, 2, 3)], ids=str)
def test_known_levels_keep_class_numbers_in_an_image_that_lacks_some(present):
    materials = np.array(present)[phantoms.mosaic((80, 80), len(present), seed=1) - 1]
    image, truth = imaged(materials, (10, 60, 110), 5)
    result = vb.segment(image, PSF, levels=[10, 60, 110])
    assert np.mean(result.labels != truth) < 0.01
    np.testing.assert_allclose(result.class_means, [10, 60, 110], atol=2)


def test_levels_from_a_sound_part_do_not_hide_the_pores_of_the_next():
    sound, porous = (phantoms.ct_scene((110, 110), share, 0.5) for share in (0, 0.04))
    levels = vb.segment(sound.image, sound.psf, n_classes=2).class_levels
    found = vb.segment(porous.image, porous.psf, levels=levels).class_fractions[0]
    assert found == pytest.approx(np.mean(porous.labels == 1), rel=0.15)


@pytest.mark.parametrize("n_classes", [None, 3])
def test_two_channels_together_separate_three_materials(n_classes):
    materials, wide = phantoms.mosaic((104, 104), 3), vb.gaussian_psf(1.8)
    first, truth = imaged(materials, (0, 1, 1), 0.1, np.pad(PSF, 2))
    second, _ = imaged(materials, (500, 500, 900), 40, wide, seed=1)
    psfs = [PSF, wide] if n_classes else None
    results = vb.segment_channels([first, second], psfs, n_classes=n_classes)
    assert np.mean(results[0].labels != truth) < 0.025
    np.testing.assert_array_equal(results[0].labels, results[1].labels)
    np.testing.assert_allclose(results[0].class_means, (0, 1, 1), atol=0.03)
    np.testing.assert_allclose(results[1].class_means, (500, 500, 900), atol=12)
    assert [own.noise_sd for own in results] == pytest.approx([0.1, 40], rel=0.1)
    assert vb.psf_fwhm(results[1].psf).mean() > 1.25 * vb.psf_fwhm(results[0].psf).mean()
    assert (np.diff(results[0].free_energy) >= 0).all()


def test_the_evidence_of_channels_adds_up():
    materials = phantoms.blobs((120, 120), size=4)
    channels = [imaged(materials, (0, 1), 0.5, seed=seed) for seed in range(4)]
    images, truth = [image for image, _ in channels], channels[0][1]
    joint = vb.segment_channels(images, [PSF] * 4, n_classes=2)[0]
    errors = [
        np.mean(result.labels != truth)
        for result in (
            joint,
            *(vb.segment(x, PSF, n_classes=2) for x in (np.mean(images, 0), images[0])),
        )
    ]
    assert errors[0] < 1.15 * errors[1] < 0.8 * errors[2]


def test_channels_are_revised_together_or_not_at_all():
    image = two_classes()[1].source[:64, :64]
    images, strokes = [image, image[::-1] / 50], np.zeros(image.shape, np.uint8)
    strokes[3, 3:9] = 3
    with pytest.raises(vb.InputError, match="without the other channels"):
        vb.revise(vb.segment_channels(images, [PSF, PSF], n_classes=3)[0], strokes)
    run = partial(vb.segment, np.array(images), PSF, n_classes=3, channel_axis=0)
    np.testing.assert_array_equal(vb.revise(run(), strokes).labels, run(scribbles=strokes).labels)


def test_a_saturated_or_missing_channel_leaves_the_labels_to_the_others():
    materials, rng = phantoms.mosaic((104, 104), 3), np.random.default_rng(0)
    levels = np.array([(0, 20, 300, 330), (0, 20, 60, 180)], float)
    red, green = (
        ndimage.convolve(own[materials], PSF) + rng.normal(0, 6, (104, 104)) for own in levels
    )
    red = np.minimum(red, 255)
    red[:40, :40] = np.nan
    labels = vb.segment_channels([red, green], [PSF] * 2, n_classes=3)[0].labels
    assert np.mean(labels != materials) < 0.05
