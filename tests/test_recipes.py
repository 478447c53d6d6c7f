"""Recipes, and images with time points and channels."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.workflow.recipe_file import recipe_to_json
from napari_vbseg.workflow.replay import recipe_steps

PSF = vb.gaussian_psf(1.2)
SCENE = phantoms.simulate(phantoms.blobs((64, 72), seed=1), PSF, 0.06)
FIRST_VERSION = Path(__file__).parent / "recipes" / "version-1.json"
QUICK = vb.DeconvolveOptions(max_iterations=3)


@pytest.mark.parametrize(
    "solve",
    [
        partial(
            vb.segment, psf=np.pad(PSF, 1), psf_spacing=(0.3, 0.2), potts=4.123456789, names=["é"]
        ),
        partial(vb.deconvolve, psf=PSF, floor=False),
        partial(vb.deconvolve_myopic, max_iterations=5),
        partial(vb.denoise_poisson, gain=2.0),
    ],
    ids=["segment", "deconvolve", "myopic", "denoise"],
)
def test_a_saved_recipe_replays_the_result(solve, tmp_path):
    image = np.round(40 + 60 * SCENE.image)
    result = solve(image, spacing=(0.3, 0.2))
    vb.save_recipe(vb.recipe_of(result), tmp_path / "recipe.json")
    recipe = vb.load_recipe(tmp_path / "recipe.json")
    replayed = vb.run_recipe(recipe, image)
    np.testing.assert_array_equal(replayed.image, result.image)
    np.testing.assert_array_equal(replayed.variance, result.variance)
    assert recipe.options == result.options
    assert recipe.versions["napari-vbseg"] == vb.__version__
    assert recipe.estimates[0]["converged"] == result.converged
    with pytest.raises(vb.InputError, match="already exists"):
        vb.save_recipe(recipe, tmp_path / "recipe.json")


def test_a_recipe_of_the_first_version_opens_whole():
    recipe = vb.load_recipe(FIRST_VERSION)
    stored, again = json.loads(FIRST_VERSION.read_bytes()), recipe_to_json(recipe)
    for key, value in stored.pop("options").items():
        assert again["options"][key] == value
    assert {key: again[key] for key in stored} == stored
    np.testing.assert_allclose(recipe.channels[0].psf, PSF, 1e-12)
    (result,) = vb.run_recipe(recipe, SCENE.image).frames.values()
    assert result.class_names == ("pore", "metal")
    assert np.mean(result.labels != SCENE.labels) < 0.01


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"n_classes"', '"n_clases"', "'n_clases' under options. Did you mean 'n_classes'"),
        ('"by_plane"', '"byplane"', "'byplane' in the recipe. Did you mean 'by_plane'"),
        ('"solver"', '"Solver"', "Did you mean 'solver'"),
        ('"psf_spacing"', '"psf_spacin"', "'psf_spacin' under channels"),
        ('"shading": true', '"shading": "false"', "'shading' under options must be true or false"),
        ('"shading": true', '"shading": true, "shading": false', "'shading' is given twice"),
        ('"n_classes": 2', '"n_classes": "2"', "n_classes must be a whole number"),
        ('"n_classes": 2,', '"n_classes": 2', "line 7"),
        ('"format_version": 1', '"format_version": 99', "Upgrade napari-vbseg"),
        ('"axes": "YX"', '"axes": "YQ"', "axes 'YQ'"),
        ('"float64_base64": "', '"float64_base64": "AAAA', "psf is damaged"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(old, new, message, tmp_path):
    text = FIRST_VERSION.read_text(encoding="utf-8")
    assert old in text
    (tmp_path / "edited.json").write_text(text.replace(old, new), encoding="utf-8")
    with pytest.raises(vb.InputError, match=message):
        vb.load_recipe(tmp_path / "edited.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_as_notepad_saves_it(encoding, tmp_path):
    text = FIRST_VERSION.read_text(encoding="utf-8")
    (tmp_path / "edited.json").write_text(text, encoding=encoding, newline="\r\n")
    assert vb.load_recipe(tmp_path / "edited.json").options == vb.load_recipe(FIRST_VERSION).options


@given(axes=st.permutations("TCZYX"), lacking=st.sets(st.sampled_from("TCZ")))
def test_every_frame_is_solved_alone_whatever_the_order_of_the_axes(axes, lacking):
    sizes = {"T": 2, "C": 2, "Z": 3, "Y": 12, "X": 14}
    usual = [role for role in sizes if role not in lacking]
    axes = "".join(role for role in axes if role in usual)
    data = np.random.default_rng(0).random([sizes[role] for role in usual])
    psf = vb.gaussian_psf(0.8, ndim=2 + ("Z" in usual))
    order = [usual.index(role) for role in axes]
    series = vb.run_recipe(vb.Recipe(QUICK, [vb.Channel(psf)], axes), data.transpose(order))
    last = (-1,) * (len(usual) - psf.ndim)
    expected = vb.deconvolve(data[last], psf, max_iterations=3).image
    np.testing.assert_array_equal(series.image.transpose(np.argsort(order))[last], expected)


def test_each_channel_has_its_own_psf_and_a_learnt_recipe_holds_them():
    truth, sigmas = phantoms.blobs((100, 100)) - 1.0, (1.0, 2.0)
    psfs = [vb.gaussian_psf(sigma) for sigma in sigmas]
    image = np.array([phantoms.photograph(truth, np.pad(p, (15 - len(p)) // 2))[0] for p in psfs])
    image += np.random.default_rng(0).normal(0, 0.02, image.shape)
    series = vb.run_recipe(vb.Recipe(vb.MyopicOptions(), axes="CYX"), image)
    learnt = vb.recipe_of(series, learnt=True)
    assert learnt.solver == "deconvolve"
    for channel, psf in zip(learnt.channels, psfs, strict=True):
        assert vb.psf_fwhm(channel.psf) == pytest.approx(vb.psf_fwhm(psf), rel=0.1)
    assert np.abs(vb.run_recipe(learnt, image).image - series.image).mean() < 0.003
    with pytest.raises(vb.InputError, match="2 channels, not for 3"):
        vb.run_recipe(learnt, image[[0, 1, 1]])


def test_class_numbers_hold_while_materials_come_go_and_bleach():
    present, exposures = [(1,), (1, 3), (1, 2, 3), (2, 3), (1, 2, 3)], (1, 1, 1, 1, 0.45)
    frames, truths = [], []
    for time, (own, exposure) in enumerate(zip(present, exposures, strict=True)):
        labels = np.array(own)[phantoms.mosaic((68, 68), len(own), seed=time) - 1]
        blurred, seen = phantoms.photograph(50.0 * exposure * (labels - 1), PSF)
        frames.append(blurred + np.random.default_rng(time).normal(10, 2, blurred.shape))
        truths.append(labels[seen])
    series = vb.run_recipe(
        vb.Recipe(vb.SegmentOptions(), [vb.Channel(PSF)], "TYX"), np.array(frames)
    )
    assert np.mean(series.labels != truths, axis=(1, 2)).max() < 0.02
    assert any(note.startswith("At time 0") and "Class 3 is empty" in note for note in series.notes)


def test_colour_shares_its_labels_unless_told_not_to():
    materials = phantoms.mosaic((60, 60), 3, 6)
    colours = np.array([(40, 40, 40), (200, 60, 40), (200, 200, 60)])
    noisy = colours[materials - 1] + np.random.default_rng(0).normal(0, 12, (60, 60, 3))
    picture = vb.Picture(np.clip(noisy, 0, 255).astype(np.uint8), "YXC", rgb=True)
    recipe = vb.Recipe(vb.SegmentOptions(3), [vb.Channel(np.ones((1, 1)))])
    series = vb.run_recipe(recipe, picture)
    assert np.mean(series.labels != materials) < 0.002
    assert np.abs(series.image - colours[materials - 1]).mean() < 2
    assert vb.run_recipe(replace(recipe, share_labels=False), picture).labels.shape == (60, 60, 3)


@pytest.mark.parametrize("shape", [(2, 5, 20, 20), (3, 20, 20), (40, 40, 3)])
def test_unknown_axes_are_asked_for(shape):
    with pytest.raises(vb.InputError, match="Give the axes"):
        vb.run_recipe(vb.Recipe(QUICK, [vb.Channel(PSF)]), np.zeros(shape))


def test_a_files_voxel_size_beats_the_recipes_unless_that_corrects_it():
    picture = vb.Picture(SCENE.image, "YX", (1, 200, 200), "nanometer")
    channel = vb.Channel(vb.gaussian_psf(2.4), (0.1, 0.1))
    recipe = vb.Recipe(vb.DeconvolveOptions(), [channel], spacing=(1, 0.1, 0.1), unit="micrometer")
    widths = [
        vb.psf_fwhm(vb.run_recipe(replace(recipe, override_spacing=wins), picture).psf().data)[0]
        for wins in (False, True)
    ]
    assert widths == pytest.approx([1.2 * 2.355, 2.4 * 2.355], rel=0.06)


def test_a_correction_of_the_axes_leaves_the_next_images_voxel_size_alone():
    first, second = (
        vb.Picture(np.array([SCENE.image] * 2), "ZYX", (1, size, size), "micrometer")
        for size in (0.5, 2)
    )
    recipe = vb.Recipe(QUICK, [vb.Channel(PSF)]).corrected(first, "TYX", None, None)
    series = vb.run_recipe(vb.recipe_of(vb.run_recipe(recipe, first)), second)
    assert (series.picture.axes, series.picture.spacing) == ("TYX", (1, 2, 2))
    assert "not the image's own ZYX" in series.notes[0]


def test_a_psf_learnt_without_a_unit_keeps_its_size_in_pixels():
    result = vb.deconvolve(SCENE.image, PSF, spacing=0.5, psf_spacing=0.5, max_iterations=3)
    picture = vb.Picture(SCENE.image, "YX", (1, 500, 500), "nanometer")
    np.testing.assert_allclose(
        vb.run_recipe(vb.recipe_of(result), picture).psf().data, PSF, atol=1e-6
    )


def test_a_stopped_run_is_finished_by_the_next():
    picture, recipe = (
        vb.Picture(SCENE.image, "YX"),
        vb.Recipe(vb.SegmentOptions(2), [vb.Channel(PSF)]),
    )
    stopped = next(
        step for step in recipe_steps(picture, recipe) if step.stage == "Refining"
    ).estimate()
    *_, last = recipe_steps(picture, recipe, previous=stopped)
    np.testing.assert_array_equal(last.estimate().image, vb.run_recipe(recipe, picture).image)


def test_a_stroke_at_any_time_point_teaches_them_all():
    image, _, dim = (own[:80, :120] for own in phantoms.unequal_bodies())
    strokes = np.zeros((3, *image.shape), int)
    strokes[0, :6, :30] = 1
    strokes[1][ndimage.binary_erosion(dim, iterations=5)] = 2
    recipe = vb.Recipe(vb.SegmentOptions(2), [vb.Channel(PSF)], "TYX")
    labels = vb.run_recipe(recipe, np.array([image] * 3), scribbles=strokes).labels
    assert np.mean(labels[:, dim] == 2, axis=1).min() > 0.85


def test_a_mask_on_one_time_point_holds_for_all_and_a_missing_frame_is_skipped():
    movie, mask = np.array([SCENE.image] * 3), np.zeros((3, *SCENE.image.shape), int)
    movie[2], mask[1, :30] = np.nan, 1
    series = vb.run_recipe(
        vb.Recipe(vb.SegmentOptions(2), [vb.Channel(PSF)], "TYX"), movie, mask=mask
    )
    np.testing.assert_array_equal(series.labels > 0, [mask[1], mask[1], mask[0]])
    assert series.converged and "all masked or missing" in series.notes[0]


def test_a_recipe_from_a_part_of_one_material_finds_the_pores_of_the_next():
    sound, porous = (phantoms.ct_scene((90, 90), share, 0.5) for share in (0, 0.04))
    recipe = vb.recipe_of(vb.segment(sound.image, sound.psf), learnt=True)
    assert np.mean(vb.run_recipe(recipe, porous.image).labels != porous.labels) < 0.01


def test_a_flat_psf_keeps_planes_apart_in_measurements_and_in_a_learnt_recipe():
    psf = vb.gaussian_psf(1.3)
    plane = phantoms.simulate(phantoms.blobs((48, 48), size=5), psf, 0.05).image
    stack = np.array([plane, plane, plane[::-1]])
    assert "area" in vb.measure_objects(vb.segment(stack, psf, n_classes=2)).table
    first = vb.deconvolve_myopic(stack, psf)
    again = vb.run_recipe(vb.recipe_of(first, learnt=True), stack)
    np.testing.assert_allclose(again.image, first.image, atol=0.01)


def test_a_given_gain_still_holds_one_offset_over_time():
    counts = np.random.default_rng(0).poisson([phantoms.photon_scene(48)[1]] * 3)
    series = vb.run_recipe(vb.Recipe(vb.PoissonOptions(gain=4), axes="TYX"), 100 + 4 * counts)
    assert len({own.offset for own in series.frames.values()}) == 1


def test_a_tile_shape_may_be_an_array(tmp_path):
    vb.save_recipe(vb.Recipe(vb.PoissonOptions(), tile_shape=np.array([32, 40])), tmp_path / "r")
    assert vb.load_recipe(tmp_path / "r").tile_shape == (32, 40)
