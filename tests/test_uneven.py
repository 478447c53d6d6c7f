"""What real images have and phantoms lack: texture, unequal objects and artefacts."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats
from scipy.spatial import KDTree
from test_solvers import rebuilt

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.estimate import defects, texture_classes

PSF = vb.gaussian_psf(1.2)


@cache
def nuclei(radius=8, seed=0, dimmest=0.15, texture=0.25):
    """Textured discs on a grid under photon noise; and their numbers, from dim to bright."""
    rng, pitch = np.random.default_rng(seed), 4 * radius
    y, x = np.indices((4 * pitch, 4 * pitch))
    inside = np.hypot(y % pitch - pitch / 2, x % pitch - pitch / 2) < radius
    numbers = inside * (1 + rng.permutation(16))[4 * (y // pitch) + x // pitch]
    heights = np.append(0, 400 * np.geomspace(dimmest, 1, 16))[numbers]
    grain = np.exp(texture * phantoms.smooth_noise(inside.shape, radius / 6, rng))
    return rng.poisson(20 + ndimage.convolve(heights * grain, PSF)), numbers, 20 + heights * grain


@cache
def segmented():
    return vb.segment(nuclei()[0], PSF)


def dice(labels, truth):
    return 2 * np.sum((labels > 1) & (truth > 0)) / (np.sum(labels > 1) + np.sum(truth > 0))


def codes(result):
    return {note.code for note in result.notes}


@pytest.mark.parametrize(("radius", "psf"), [(5, PSF), (8, None), (24, PSF)])
def test_objects_are_found_whatever_their_size_and_brightness(radius, psf):
    image, numbers, _ = nuclei(radius, seed=radius)
    result = vb.segment(image, psf)
    assert dice(result.labels, numbers) > 0.92 and "local-levels" in codes(result)
    assert len(vb.measure_objects(result).table) == 16
    np.testing.assert_allclose(result.probabilities.sum(axis=0), 1, atol=1e-5)


def test_one_level_for_all_objects_is_still_offered_and_does_worse():
    image, numbers, truth = nuclei()
    plain = vb.segment(image, PSF, n_classes=2, shading=False)
    assert "local-levels" not in codes(plain) and dice(plain.labels, numbers) < 0.85
    errors = [np.std(own - truth) for own in (segmented().image, image, plain.image)]
    assert errors[0] < 0.8 * min(errors[1:])


def test_the_least_certain_labels_are_the_wrong_ones():
    wrong, doubt = (segmented().labels > 1) != (nuclei()[1] > 0), segmented().probabilities.min(0)
    assert doubt[wrong].mean() > 10 * doubt[~wrong].mean()


def test_tiles_and_later_frames_agree():
    image, numbers, _ = nuclei()
    assert dice(vb.segment(image, PSF, tile_shape=(64, 64)).labels, segmented().labels - 1) > 0.98
    levels = segmented().class_levels
    assert dice(vb.segment(image // 2, PSF, levels=levels).labels, numbers) > 0.92
    empty = np.random.default_rng(0).poisson(20, image.shape)
    assert np.all(vb.segment(empty, PSF, levels=levels).labels == 1)


def test_a_stroke_on_one_missed_object_finds_those_like_it():
    image, numbers, _ = nuclei(dimmest=0.03)
    first, strokes = vb.segment(image, PSF), 2 * ndimage.binary_erosion(numbers == 1, iterations=5)
    assert np.mean(first.labels[numbers == 2] == 2) < 0.3
    revised = vb.revise(first, strokes)
    assert np.mean(revised.labels[numbers == 2] == 2) > 0.7 and dice(revised.labels, numbers) > 0.9
    np.testing.assert_array_equal(revised.labels, vb.segment(image, PSF, scribbles=strokes).labels)
    np.testing.assert_array_equal(vb.revise(revised, 0 * strokes).labels, first.labels)


def test_a_stroke_on_dim_debris_removes_all_of_it():
    (bright, numbers, _), rng = nuclei(dimmest=0.7, texture=0.2), np.random.default_rng(1)
    debris = np.roll(numbers, (16, 16), (0, 1)) % 3 == 1
    first = vb.segment(bright + rng.poisson(90 * ndimage.convolve(debris * 1.0, PSF)), PSF)
    strokes = 1 * ndimage.binary_erosion(np.roll(numbers, (16, 16), (0, 1)) == 4, iterations=3)
    assert "local-levels" in codes(first) and np.mean(first.labels[debris] == 2) > 0.7
    revised = vb.revise(first, strokes)
    assert np.mean(revised.labels[debris] == 2) < 0.05 and dice(revised.labels, numbers) > 0.92


def test_the_checkpoint_of_objects_is_plain_data():
    assert rebuilt(segmented().checkpoint).objects == segmented().checkpoint.objects


def test_pores_in_a_textured_solid_keep_the_dark_class():
    rng, pores = np.random.default_rng(0), phantoms.pores((128, 128), 0.05, radii=(3, 6)) == 1
    solid = ~pores * (1 + 0.15 * phantoms.smooth_noise(pores.shape, 2, rng))
    result = vb.segment(ndimage.convolve(solid, PSF) + rng.normal(0, 0.03, pores.shape), PSF)
    assert dice(1 + (result.labels == 1), pores) > 0.9 and "local-levels" not in codes(result)


def imaged(truth):
    return np.random.default_rng(0).poisson(20 + ndimage.convolve(truth * 1.0, PSF))


def grain(shape, strength):
    return 1 + strength * phantoms.smooth_noise(shape, 2, np.random.default_rng(1))


def test_small_pores_in_large_particles_stay_open():
    numbers = nuclei(20)[1][:160, :160]
    y, x = np.indices(numbers.shape)
    pores = (np.hypot(y % 16 - 8, x % 16 - 8) < 2.5) & ndimage.binary_erosion(numbers, iterations=4)
    heights = np.append(0, np.linspace(300, 900, 16))[numbers]
    result = vb.segment(imaged(heights * ~pores * grain(y.shape, 0.1)), PSF, n_classes=2)
    assert "local-levels" in codes(result) and np.mean(result.labels[pores] == 1) > 0.5


def test_two_kinds_of_particles_stay_two_classes():
    kinds = (nuclei()[1] > 0) * (1 + nuclei()[1] % 2)
    labels = vb.segment(imaged(200 * kinds * grain(kinds.shape, 0.1)), PSF).labels
    assert np.mean(labels == 1 + kinds) > 0.95


def test_a_third_class_can_be_painted_on_objects():
    image, numbers, _ = nuclei(texture=0.2)
    first = vb.segment(image, PSF)
    assert "local-levels" in codes(first)
    strokes = 3 * ndimage.binary_erosion(numbers == 16, iterations=4)
    revised = vb.revise(first, strokes)
    assert (
        np.mean(revised.labels[numbers == 15] == 3)
        > 0.5
        > np.mean(revised.labels[numbers < 9] == 3)
    )
    np.testing.assert_array_equal(vb.revise(revised).labels, first.labels)


@pytest.mark.parametrize("change", ["ramp", "one very bright"])
def test_objects_are_not_hidden_by_what_is_brighter(change):
    _, numbers, truth = nuclei(dimmest=0.3)
    more = np.linspace(0, 300, 128) if change == "ramp" else 8 * truth * (numbers == 16)
    assert dice(vb.segment(imaged(truth + more), PSF).labels, numbers) > 0.9


@cache
def textures():
    """Three bands with one mean, which are smooth, grainy and striped; and strokes on each."""
    rng, truth = np.random.default_rng(0), 1 + np.indices((144, 192))[1] // 64
    grains = [0, *(phantoms.smooth_noise(truth.shape, size, rng) for size in (1, (6, 1)))]
    image = ndimage.convolve(np.choose(truth - 1, grains), PSF) + rng.normal(0, 0.1, truth.shape)
    strokes = np.zeros_like(truth)
    for row in (20, 70, 120):
        strokes[row : row + 3] = truth[0] * (np.abs(np.arange(192) % 64 - 32) < 14)
    return image, truth, strokes


@pytest.mark.parametrize("tile_shape", [None, (144, 96)])
def test_strokes_teach_classes_that_differ_only_in_texture(tile_shape):
    image, truth, strokes = textures()
    result = vb.segment(image, PSF, scribbles=strokes, tile_shape=tile_shape)
    assert np.mean(result.labels == truth) > 0.85 and "strokes-texture" in codes(result)


def test_corrections_of_two_classes_are_not_taken_for_textures():
    strokes, labels = np.zeros(nuclei()[1].shape, int), segmented().labels
    for y, x in [(16, 16), (48, 80), (112, 48)]:
        strokes[y - 1 : y + 2, x + 5 : x + 11], strokes[y + 6 : y + 12, x - 1 : x + 2] = 1, 2
    assert np.mean((vb.revise(segmented(), strokes).labels != labels)[strokes == 0]) < 0.01


def test_texture_scores_are_students_densities():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4, 4)) @ rng.normal(size=(4, 300))
    strokes = np.repeat([1, 2, 0], 100)
    model = texture_classes.TextureClasses.of(features, strokes, strokes >= 0)
    own = np.array([np.cov(features[:, strokes == k], bias=True) for k in (1, 2)])
    for k, scores in enumerate(model.scores(features)):
        shape = 0.7 * own[k] + 0.3 * own.mean(0) + np.diag(0.05 * features.var(axis=1))
        law = stats.multivariate_t(features[:, strokes == k + 1].mean(axis=1), shape, df=10)
        assert np.ptp(2 * scores - law.logpdf(features.T)) < 1e-3


def spoilt(image, kind):
    image = image.astype(float)
    if kind == "dead row":
        image[0] = -2000
    elif kind == "hot columns":
        image[:, 50:52] += 4000
    elif kind == "scale bar":
        image[-6:-2, 10:60] = 4000
    return np.minimum(image, 150) if kind == "clipped" else image


@pytest.mark.parametrize("kind", ["dead row", "hot columns", "scale bar", "clipped", "padding"])
@pytest.mark.parametrize("even", [False, True])
def test_an_artefact_takes_no_class_and_hides_none(kind, even):
    image, numbers, _ = nuclei(dimmest=1, texture=0) if even else nuclei()
    pad = 40 * (kind == "padding")
    labels = vb.segment(np.pad(spoilt(image, kind), pad), PSF).labels
    kept = labels[pad : pad + 120, pad : pad + 128]
    assert dice(kept, numbers[:120]) > (0.85 if kind == "clipped" else 0.92)


@settings(max_examples=40)
@given(row=st.integers(0, 37), width=st.integers(1, 3), height=st.sampled_from([-30, 15, 1e3]))
def test_a_hot_line_is_found_and_a_blurred_one_is_kept(row, width, height):
    noise, line = np.random.default_rng(row).normal(size=(1, 40, 48)), np.zeros((1, 40, 48))
    line[:, row : row + width] = height
    np.testing.assert_array_equal(defects.lines(noise + line, 1, None), line != 0)
    blurred = ndimage.gaussian_filter(line, (0, 0.6, 0.6))
    assert not defects.lines(noise + blurred, 1, None).any()


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("rounded", [False, True])
def test_an_image_without_noise_gets_no_class_for_its_ringing(seed, rounded):
    truth = nuclei(6, seed)[1] > 0
    image = 50 + 125 * ndimage.gaussian_filter(truth * 1.0, 1.3)
    assert dice(vb.segment(image.round() if rounded else image).labels, truth) > 0.95


def test_two_grey_values_are_two_classes():
    truth = np.pad(np.ones((24, 24), int), 12)
    labels = vb.segment(100 + 200 * truth, np.ones((1, 1)), n_classes=3).labels
    np.testing.assert_array_equal(labels, 1 + truth)


@pytest.mark.parametrize("tile_shape", [None, (64, 128)])
def test_a_bright_wall_gets_a_class_of_its_own_and_hides_no_object(tile_shape):
    _, numbers, truth = nuclei(dimmest=0.5)
    wall = np.abs(np.indices(truth.shape)[0] - 32) < 2
    result = vb.segment(imaged(truth + 5000 * wall), PSF, tile_shape=tile_shape)
    assert dice(2 * (result.labels == 2), numbers) > 0.9 and np.mean(result.labels[wall] == 3) > 0.9
    assert len(vb.measure_objects(result).table) == 16


@cache
def composite(sign):
    """Fine fibres in resin, with two bodies far beyond both."""
    fibres = phantoms.blobs((170, 170), 2, 1.6, seed=3) == 2
    y, x = np.indices(fibres.shape)
    bodies = (np.hypot(y - 40, (x - 60) / 2) < 5) | (np.hypot(y - 130, x - 120) < 8)
    truth = np.where(bodies, 0.5 + sign * (1.3 + 0.002 * y), fibres)
    noise = 0.08 * phantoms.smooth_noise(truth.shape, 0.7, np.random.default_rng(0))
    return ndimage.convolve(truth, PSF) + noise, bodies


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("given", [{}, {"n_classes": 3}, {"tile_shape": (85, 170)}])
def test_voids_and_inclusions_get_a_class_of_their_own(sign, given):
    image, bodies = composite(sign)
    result = vb.segment(image, **given)
    assert len(result.class_means) == 3 and dice(2 * (result.labels == 2 + sign), bodies) > 0.85
    assert np.all(np.diff(result.class_means) > 0)


def test_the_black_round_a_circular_scan_takes_no_class():
    scene = phantoms.simulate(phantoms.blobs((170, 170), seed=2), PSF, 0.1)
    inside = np.hypot(*np.indices(scene.image.shape) - 80) < 55
    result = vb.segment((scene.image + 3) * inside)
    assert len(result.class_means) == 2 and np.mean((result.labels == scene.labels)[inside]) > 0.95
    assert not result.image[~inside].any()


@pytest.mark.parametrize(("classes", "size", "blur", "seed"), [(3, 6, 1.0, 19), (4, 6, 1.2, 18)])
def test_clean_nested_layers_are_not_taken_for_a_wide_blur(classes, size, blur, seed):
    labels = phantoms.blobs((130, 130), classes, size, seed)
    scene = phantoms.simulate(labels, vb.gaussian_psf(blur), 0.02, seed=seed)
    assert len(vb.segment(scene.image).class_means) == classes


def test_one_material_is_not_counted_three_times():
    labels = phantoms.pores((160, 160), 0.04, 0.015, seed=16)
    scene = phantoms.simulate(labels, vb.gaussian_psf(0.75), 0.053, seed=16)
    assert len(vb.segment(scene.image).class_means) == 3


def test_densely_packed_fibres_are_not_taken_for_grain():
    rng, (rows, columns) = np.random.default_rng(0), np.indices((24, 21))
    centres = np.column_stack([6.2 * rows.ravel(), 7.2 * (columns + rows % 2 / 2).ravel()])
    centres = (centres + rng.normal(0, 0.5, centres.shape))[rng.random(len(centres)) < 0.93]
    truth = KDTree(centres).query(np.indices((140, 140)).T)[0].T < 3.2
    noise = 0.15 * phantoms.smooth_noise(truth.shape, 0.6, rng)
    result = vb.segment(ndimage.gaussian_filter(1.0 * truth, 1.1) + noise)
    assert len(result.class_means) == 2 and np.mean((result.labels == 2) == truth) > 0.75


def discs(*bodies):
    y, x = np.indices((128, 128))
    return np.any([np.hypot(y - a, x - b) <= radius for a, b, radius in bodies], axis=0)


def scanned(truth, noise):
    blurred = ndimage.gaussian_filter(truth, 1) + np.random.default_rng(0).normal(
        0, noise, truth.shape
    )
    return vb.segment(blurred, vb.gaussian_psf(1))


def test_one_darker_pore_does_not_make_the_others_solid():
    part, pores = discs((64, 64, 56)), discs((40, 40, 6), (80, 70, 4), (50, 90, 7), (90, 40, 5))
    result = scanned(100.0 * (part & ~pores) - 55 * discs((50, 90, 3.5)), 8)
    assert vb.measure_porosity(result).total == pytest.approx(pores.sum() / part.sum(), rel=0.1)


@pytest.mark.parametrize("chips", [[], [(115, 115, 7)]])
def test_a_clean_part_with_rare_inclusions_has_three_classes(chips):
    result = scanned(100.0 * discs((55, 55, 45), *chips) + 150 * discs((40, 40, 5), (70, 60, 6)), 4)
    assert result.class_means == pytest.approx([0, 100, 250], abs=5)


def test_two_brightnesses_in_the_crops_do_not_hide_a_continuum():
    y, x = np.indices((400, 400))
    numbers = (np.hypot(y % 100 - 50, x % 100 - 50) < 22) * (1 + 4 * (y // 100) + x // 100)
    heights = np.array([0, 400, 400, 150, 150, *np.geomspace(25, 110, 12)])[numbers]
    grain = np.exp(0.08 * phantoms.smooth_noise(y.shape, 3, np.random.default_rng(0)))
    result = vb.segment(imaged(20 + heights * grain), PSF)
    assert "local-levels" in codes(result) and len(vb.measure_objects(result).table) == 16


def test_faint_objects_of_the_usual_size_are_found():
    image, numbers, _ = nuclei(radius=16, dimmest=0.04)
    assert np.mean(vb.segment(image, PSF).labels[(numbers == 2) | (numbers == 3)] == 2) > 0.6


@pytest.mark.parametrize("seed", [2, 4])
def test_dim_objects_are_found_although_photon_noise_makes_the_crops_look_even(seed):
    rng, (y, x) = np.random.default_rng(seed), np.indices((420, 420))
    levels = rng.permutation(np.geomspace(1.5, 25, 16)).reshape(4, 4)
    truth = levels[y // 105, x // 105] * (np.hypot(y % 105 - 52, x % 105 - 52) < 20)
    result = vb.segment(rng.poisson(ndimage.gaussian_filter(truth, 1.2) + 0.3))
    assert np.mean(result.labels != 1 + (truth > 0)) < 0.01
