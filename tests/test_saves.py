"""Saved results: they come back whole, go on as the originals do, and harm nothing."""

import json
import shutil
import subprocess
import sys
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import yaozarrs
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from test_colour import stained
from test_uneven import nuclei

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.files.saves import MAIN, Save, new_save
from napari_vbseg.workflow.encoding import Decoder, Encoder

SCENE = phantoms.box_blur_scene(48)
FIXTURE = Path(__file__).parent / "saves" / "result-version-1.ome.zarr"


def assert_same(one, other, where="result"):
    """To the last bit and the last field, the solver's state included."""
    assert type(one) is type(other), where
    if is_dataclass(one):
        one, other = ({own.name: getattr(x, own.name) for own in fields(x)} for x in (one, other))
    if isinstance(one, list | tuple):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if isinstance(one, dict):
        assert list(one) == list(other), where
        for key in one:
            assert_same(one[key], other[key], f"{where}.{key}")
    else:
        np.testing.assert_array_equal(one, other, where, strict=True)
        assert getattr(one, "code", None) == getattr(other, "code", None), where


@cache
def segmented():
    mask = np.arange(48) > np.full((48, 1), 3)
    return vb.segment(SCENE.image, SCENE.psf, mask=mask, names=["pore", "métal"], spacing=(2, 3))


def reopened(result, folder):
    vb.save_result(folder / "work.ome.zarr", result, overwrite=True)
    return vb.load_result(folder / "work.ome.zarr")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    vb.save_result(path := tmp_path_factory.mktemp("saved") / "work.ome.zarr", segmented())
    return path


def strokes_on(result):
    strokes = np.zeros_like(result.labels)
    strokes[20:23, 10:30] = 2
    return strokes


@pytest.mark.parametrize(
    ("solve", "state"),
    [
        (segmented, "Checkpoint"),
        (lambda: vb.segment(nuclei()[0][:96, :96], vb.gaussian_psf(1.5)), "ObjectCheckpoint"),
        (
            lambda: vb.segment(stained()[0][:72, :72], vb.gaussian_psf(1.5), channel_axis=-1),
            "ColourCheckpoint",
        ),
    ],
    ids=["materials", "objects", "colour"],
)
def test_revising_a_loaded_result_is_revising_the_original(solve, state, tmp_path):
    result = solve()
    assert type(result.checkpoint).__name__ == state
    assert_same(loaded := reopened(result, tmp_path), result)
    revised = vb.revise(loaded, strokes_on(result))
    assert np.any(revised.labels != result.labels)
    assert_same(revised, vb.revise(result, strokes_on(result)))
    assert_same(vb.revise(reopened(revised, tmp_path)).labels, result.labels)
    yaozarrs.validate_zarr_store(tmp_path / "work.ome.zarr")


@pytest.mark.parametrize(
    "solve",
    [
        partial(vb.deconvolve, np.array([SCENE.image] * 2), SCENE.psf, max_iterations=2),
        partial(vb.denoise_poisson, phantoms.photon_scene(40)[0], prior="icar"),
    ],
)
def test_the_other_solvers_results_come_back(solve, tmp_path):
    assert_same(reopened(result := solve(), tmp_path), result)


def test_a_series_comes_back_with_its_axes(tmp_path):
    recipe = vb.Recipe(vb.DeconvolveOptions(max_iterations=2), [vb.Channel(SCENE.psf)], "YXT")
    series = vb.run_recipe(recipe, np.dstack([SCENE.image, 2 * SCENE.image]))
    loaded = reopened(series, tmp_path)
    assert_same((loaded.frames, loaded.picture), (series.frames, series.picture))
    assert zarr.open(tmp_path / "work.ome.zarr")["0"].shape == (2, 48, 48)


def test_other_programs_see_the_image_and_its_labels(saved, model):
    result, (image, labels) = segmented(), model.open(saved, plugin="napari-ome-zarr")
    assert tuple(image.scale) == tuple(labels.scale) == (2, 3)
    assert np.array_equal(np.asarray(image.data), result.image)
    assert np.array_equal(np.asarray(labels.data), result.labels)
    assert np.array_equal(vb.read_picture(saved / "variance").data.compute(), result.variance)


def test_a_lazy_result_outlives_its_store_and_a_save_over_itself(tmp_path):
    tiled = vb.segment(SCENE.image, SCENE.psf, n_classes=2, store=tmp_path / "tiles")
    probabilities = np.asarray(tiled.probabilities)
    loaded = reopened(tiled, tmp_path)
    shutil.rmtree(tmp_path / "tiles")
    again = reopened(loaded, tmp_path)
    for own in (loaded, again):
        assert np.array_equal(own.probabilities.compute(), probabilities)
    reopened(segmented(), tmp_path)
    with pytest.raises(vb.InputError, match="moved or replaced"):
        loaded.image.compute()


def test_a_save_of_the_first_format_opens_and_can_be_revised():
    """It holds `segmented`, with a solver's state that was emptied and marked as foreign."""
    old, now = vb.load_result(FIXTURE), segmented()
    assert old.class_names == now.class_names and old.setup.spacing == (2, 3)
    assert np.mean(old.labels[:, 4:] != SCENE.labels[:, 4:]) < 0.05
    assert [note.code for note in old.notes] == ["saved-by-other-release"]
    assert (
        np.mean(vb.revise(old, strokes_on(old)).labels != vb.revise(now, strokes_on(old)).labels)
        < 0.005
    )


PLAIN = st.none() | st.booleans() | st.integers(-9, 9) | st.floats() | st.sampled_from(["$", "é"])
TYPES = arrays.boolean_dtypes() | arrays.floating_dtypes() | arrays.complex_number_dtypes()
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0) | st.sampled_from(
    [(2, 3, 200), (1100,)]
)


@given(
    st.recursive(
        PLAIN | arrays.arrays(TYPES | arrays.integer_dtypes(), SHAPES),
        lambda own: (
            st.lists(own) | st.tuples(own, own) | st.dictionaries(st.sampled_from("$ab"), own)
        ),
        max_leaves=8,
    )
)
def test_any_tree_of_arrays_comes_back(tmp_path_factory, tree):
    with new_save(path := tmp_path_factory.mktemp("tree") / "save", "tree", False) as save:
        save.add_image(MAIN, vb.Picture(np.zeros((2, 2)), "YX"))
        save.close("tree", Encoder(save, {}).content(tree))
    assert_same(Decoder(Save(path, "tree"), {}).content(), tree)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_nothing_but_a_save_is_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    vb.write_picture(tmp_path / "image.ome.zarr", vb.Picture(SCENE.image, "YX"))
    for name in ("kept", "added to"):
        shutil.copytree(FIXTURE, tmp_path / name)
    (tmp_path / "added to" / "labels" / "mine.txt").write_text("mine")
    before = contents(tmp_path)
    for name in ("notes.txt", "image.ome.zarr", "added to", ".", "missing/work"):
        with pytest.raises(vb.InputError):
            vb.save_result(tmp_path / name, segmented(), overwrite=True)
    with pytest.raises(vb.InputError, match="already exists"):
        vb.save_result(tmp_path / "kept", segmented())
    with pytest.raises(vb.InputError, match="takes a path, and then the result"):
        vb.save_result(tmp_path / "new", SCENE.image)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("step", ["write_text", "replace"])
def test_a_failed_save_leaves_the_last_one(step, tmp_path, monkeypatch):
    def full_disk(*arguments, **keywords):
        raise OSError(28, "No space left on device")

    shutil.copytree(FIXTURE, tmp_path / "work")
    before, original = contents(tmp_path), getattr(Path, step)
    # Zarr replaces files too; only the last move is to fail.
    monkeypatch.setattr(
        Path, step, lambda own, *x: (original if own.suffix == ".partial" else full_disk)(own, *x)
    )
    with pytest.raises(vb.InputError, match="No space left"):
        vb.save_result(tmp_path / "work", segmented(), overwrite=True)
    assert contents(tmp_path) == before


def test_a_crash_between_the_old_save_and_the_new_leaves_the_old(tmp_path):
    shutil.copytree(FIXTURE, path := tmp_path / "work")
    before = contents(path)
    code = """if True:
        import os, pathlib, sys, napari_vbseg as vb
        move = pathlib.Path.rename
        pathlib.Path.rename = lambda *paths: (move(*paths), os._exit(9))
        vb.save_result(sys.argv[1], vb.load_result(sys.argv[1]), overwrite=True)
    """
    assert subprocess.run([sys.executable, "-c", code, path], check=False).returncode == 9
    assert vb.load_result(path).class_names == ("pore", "métal")
    assert contents(path) == before


def rewritten(path, old, new):
    path.write_text(json.dumps(json.loads(path.read_bytes())).replace(old, new))


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: shutil.rmtree(path), "does not exist"),
        (lambda path: shutil.rmtree(path / "variance/0/c"), "Files are missing"),
        (lambda path: (path / "0/c/0/0").write_bytes(b"cut"), "damaged"),
        (lambda path: (path / "content.json").write_text("{"), "damaged"),
        (lambda path: (path / "zarr.json").unlink(), "not a saved result"),
        (lambda path: rewritten(path / "zarr.json", '"version": 1', '"version": 9'), "Upgrade"),
        (lambda path: rewritten(path / "content.json", '"Setup"', '"Path"'), "does not know"),
        (
            lambda path: rewritten(path / "content.json", "models.problem:Problem", "core.x:Path"),
            "no part of a solver's state",
        ),
    ],
)
def test_a_damaged_save_is_refused(harm, cause, saved, tmp_path):
    shutil.copytree(saved, tmp_path / "work")
    harm(tmp_path / "work")
    with pytest.raises(vb.InputError, match=cause):
        vb.load_result(tmp_path / "work")
