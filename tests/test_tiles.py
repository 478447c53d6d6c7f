"""Tiled runs, against the same image solved whole."""

import gc
import os
import pickle
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from typer.testing import CliRunner

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.api import solver_steps
from napari_vbseg.cli import app
from napari_vbseg.core.steps import outcome
from napari_vbseg.methods.registry import solver_for
from napari_vbseg.methods.solver import Data
from napari_vbseg.tiling import driver, sampling
from napari_vbseg.tiling.cache import cache_folder
from napari_vbseg.tiling.grid import Tile, chosen_tile_shape, cores
from napari_vbseg.tiling.stores import Destination

PSF = vb.gaussian_psf(1.3)
TILE = (64, 80)


@cache
def scene():
    return phantoms.simulate(phantoms.pores((138, 170), 0.06, 0.02, (2.5, 6), seed=1), PSF, 0.06)


@cache
def tiled():
    return vb.segment(scene().image, PSF, n_classes=3, tile_shape=TILE)


@given(st.integers(1, 40), st.integers(1, 20), st.integers(0, 5))
def test_even_sides_keep_a_tile_s_overlap_and_stay_in_the_image(size, side, halo):
    for core in cores((size,), (side,)):
        tile = Tile.round(core, [halo], (size,))
        (old,), (new,) = tile.padded, tile.with_even_sides((size,)).padded
        assert 0 <= new.start <= old.start < old.stop <= new.stop <= size
        assert new.stop - new.start == min(tile.shape[0] + tile.shape[0] % 2, size)


def test_a_tiled_result_is_revised_in_the_same_tiles():
    strokes = np.zeros(scene().image.shape, np.uint8)
    strokes[60:70, 75:85] = 3
    revised = vb.revise(tiled(), strokes, names=["void"])
    anew = vb.segment(scene().image, PSF, n_classes=3, tile_shape=TILE, scribbles=strokes)
    assert np.mean(tiled().labels[strokes > 0] == 3) < 0.5
    assert np.all(revised.labels[strokes > 0] == 3)
    assert (revised.setup.tile_shape, revised.class_names[0]) == (TILE, "void")
    np.testing.assert_array_equal(revised.labels, anew.labels)
    with pytest.raises(vb.InputError, match="stopped before its last tile"):
        vb.revise(replace(tiled(), complete=False), strokes)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_vbseg.tiling.stores.cache_folder", lambda: tmp_path)


def tiled_steps(destination=None):
    data = Data([scene().image], [vb.Channel(PSF)])
    return solver_steps(solver_for(vb.SegmentOptions(3)), data, TILE, destination)


def dice(one, other):
    return 2 * np.sum(one & other) / (one.sum() + other.sum())


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@given(
    shape=st.lists(st.integers(1, 3000), min_size=2, max_size=3),
    halo=st.integers(0, 30),
)
def test_chosen_tiles_cover_an_image_once_and_are_small_enough(shape, halo):
    halos = [halo] * len(shape)
    tiles = [
        Tile.round(core, halos, shape)
        for core in cores(shape, chosen_tile_shape(shape, halos, 1e8))
    ]
    sizes = [np.prod([part.stop - part.start for part in tile.core]) for tile in tiles]
    assert sum(sizes) == np.prod(shape)
    assert len({str(tile.core) for tile in tiles}) == len(tiles)
    assert max(np.prod(tile.shape) for tile in tiles) <= max(
        2_500_000, (6 * halo + 2) ** len(shape)
    )


def test_a_rare_phase_in_one_corner_of_a_large_image_agrees_with_the_whole():
    labels = phantoms.pores((470, 470), 0.02, radii=(2.5, 5), seed=2)
    labels[:60, -60:][np.hypot(*(np.indices((60, 60)) - 30)) < 7] = 3
    large = phantoms.simulate(labels, PSF, 0.06)
    whole, parts = (
        vb.segment(large.image, PSF, n_classes=3, tile_shape=own) for own in (None, (160, 160))
    )
    assert parts.sample.image.size < large.image.size
    for label in (1, 3):
        assert dice(parts.labels == label, whole.labels == label) >= 0.99
        counts = [ndimage.label(own.labels == label)[1] for own in (parts, whole)]
        assert counts[0] == pytest.approx(counts[1], rel=0.01)
    np.testing.assert_allclose(
        parts.class_fractions, np.bincount(parts.labels.ravel())[1:] / 460**2
    )


def test_the_sample_holds_a_rare_phase_between_two_common_ones():
    image = np.where(np.arange(1500) < 700, 0.0, 1.0) + np.random.default_rng(0).normal(
        0, 0.03, (1300, 1500)
    )
    image[1100:1112, 200:212] += 0.5
    image[40, 40] = 1000
    sample = outcome(sampling.sample_of([image], None, None, False))
    grey = np.abs(sample.images[0] - 0.5) < 0.15
    assert np.count_nonzero(grey & sample.mask) >= 144
    assert sample.images[0].size < image.size / 8


@pytest.mark.parametrize(
    "solve",
    [
        partial(vb.segment, psf=PSF, n_classes=3),
        partial(vb.deconvolve, psf=PSF),
        vb.deconvolve_myopic,
        vb.denoise_poisson,
        partial(vb.denoise_poisson, prior="icar"),
    ],
    ids=["segment", "deconvolve", "myopic", "poisson", "icar"],
)
def test_tiles_show_no_seam(solve):
    image = np.random.default_rng(0).poisson(8 + 30 * ndimage.gaussian_filter(scene().truth, 1.3))
    whole, parts = solve(image), solve(image, tile_shape=TILE)
    difference, sd = parts.image - whole.image, np.sqrt(whole.variance.mean())
    across = [np.diff(difference, axis=0)[TILE[0] - 1], np.diff(difference, axis=1)[:, TILE[1] - 1]]
    assert rms(difference) < 0.25 * sd
    assert rms(np.concatenate(across)) < 0.25 * sd
    assert parts.variance.mean() == pytest.approx(whole.variance.mean(), rel=0.1)
    assert parts.image.mean() == pytest.approx(whole.image.mean(), rel=0.003)


@pytest.mark.parametrize("is_stored", [False, True])
def test_channels_share_their_labels_in_tiles(is_stored, tmp_path):
    materials, psfs = phantoms.mosaic((138, 170), 3), [np.pad(PSF, 1), vb.gaussian_psf(1.8)]
    rng, levels = np.random.default_rng(0), np.array([(0, 2, 3, 3), (0, 2, 2, 3)], float)
    images = [
        ndimage.convolve(own[materials], psf) + rng.normal(0, 0.1, materials.shape)
        for own, psf in zip(levels, psfs, strict=True)
    ]
    images[0][:80, :100] = np.nan
    whole = vb.segment_channels(images, psfs, n_classes=3)
    store = tmp_path / "store" if is_stored else None
    parts = vb.segment_channels(images, psfs, n_classes=3, tile_shape=TILE, store=store)
    seen = np.isfinite(images[0])
    labels = np.asarray(parts[0].labels)
    np.testing.assert_array_equal(labels, parts[1].labels)
    assert np.mean((labels != whole[0].labels)[seen]) < 0.01
    assert np.mean((labels != materials)[seen]) < 0.03
    # The first tile has only the second channel, which still shows the third material.
    assert np.mean((labels == 3)[~seen] != (materials == 3)[~seen]) < 0.03
    for own, one, image in zip(parts, whole, images, strict=True):
        assert rms(np.asarray(own.image - one.image)[seen]) < 0.05
        np.testing.assert_allclose(own.source, image, rtol=1e-6)
    assert "8,000" in " ".join(parts[0].notes) and "8,000" not in " ".join(parts[1].notes)


def test_a_volume_with_padding_gaps_a_mask_and_strokes():
    volume = phantoms.ct_scene((20, 60, 60), 0.05, 0.5)
    image, mask, strokes = (
        volume.image + 2,
        np.ones((20, 60, 60), bool),
        np.zeros((20, 60, 60), int),
    )
    image[:, :26, :26], image[:, 50, 50], mask[:, 34:, :26] = 0, np.nan, False
    strokes[10, 40:44, 40:44] = 1
    result = vb.segment(
        image, volume.psf, n_classes=2, mask=mask, scribbles=strokes, tile_shape=(20, 15, 15)
    )
    assert (result.labels[:, :24, :24] == 1).all() and (result.image[:, :24, :24] == 0).all()
    np.testing.assert_array_equal(result.labels > 0, mask)
    np.testing.assert_allclose(result.probabilities.sum(axis=0), mask, atol=1e-5)
    assert (result.labels[strokes > 0] == 1).all()
    assert np.isfinite(result.image).all() and (result.variance > 0).all()
    assert np.mean((result.labels != volume.labels)[..., 28:]) < 0.015
    assert "were not used: 13,540." in " ".join(result.notes)


@pytest.mark.parametrize("kind", ["dask", "zarr", "memmap"])
def test_a_large_lazy_image_goes_to_ome_zarr(kind, tmp_path, monkeypatch):
    for module in ("tiling.driver", "methods.solver"):
        monkeypatch.setattr(f"napari_vbseg.{module}.MAX_WHOLE_PIXELS", 1000)
    monkeypatch.setattr(driver, "chosen_tile_shape", lambda *_: TILE)
    np.save(tmp_path / "image.npy", scene().image.astype(">f4"))
    image = {
        "dask": lambda: da.from_array(scene().image, 50),
        "zarr": lambda: zarr.create_array(
            tmp_path / "image.zarr", data=scene().image, chunks=(50, 50)
        ),
        "memmap": lambda: np.load(tmp_path / "image.npy", mmap_mode="r"),
    }[kind]()
    result = vb.segment(image, PSF, n_classes=3, spacing=(2, 2))
    for name in ("image", "labels", "probabilities", "contours", "source"):
        assert isinstance(getattr(result, name), da.Array)
        np.testing.assert_array_equal(getattr(result, name), getattr(tiled(), name), strict=True)
    (path,) = tmp_path.glob("napari-vbseg-*/labels.ome.zarr")
    assert vb.read_picture(path).spacing[1:] == (2, 2) and "temporary" in result.notes[-1]

    part, copy = result.labels[:5] + 0, pickle.dumps(result.labels)
    del result
    gc.collect()
    np.testing.assert_array_equal(part, tiled().labels[:5])
    del part
    gc.collect()
    assert not list(tmp_path.glob("napari-vbseg-*"))
    with pytest.raises(vb.InputError, match="have gone"):
        np.asarray(pickle.loads(copy))


def test_only_old_leftovers_are_cleared_from_the_cache(tmp_path):
    ages = {
        "napari-vbseg-unfinished-old": 8,
        "napari-vbseg-unfinished-recent": 6,
        "napari-vbseg-in-use-99999999-killed": 2,
        f"napari-vbseg-in-use-{os.getpid()}-open": 30,
        "something else": 30,
    }
    for name, days in ages.items():
        (tmp_path / name).mkdir()
        os.utime(tmp_path / name, (time.time() - days * 86400,) * 2)
    Destination().check_room(0)
    gone = set(ages) - {path.name for path in tmp_path.iterdir()}
    assert gone == {"napari-vbseg-unfinished-old", "napari-vbseg-in-use-99999999-killed"}


def test_a_cache_that_cannot_be_made_gives_way_to_the_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "a file"))
    assert cache_folder() == Path(tempfile.gettempdir())


def test_a_stopped_run_is_not_measured():
    steps = tiled_steps()
    stopped = next(step for step in steps if step.estimate).estimate()[0]
    for measure in (vb.measure_objects, vb.measure_porosity):
        with pytest.raises(vb.InputError, match="was stopped"):
            measure(stopped)


def test_a_stopped_run_resumes_and_no_other_run_uses_its_folder(tmp_path, monkeypatch):
    store = tmp_path / "store"
    steps = tiled_steps(Destination(store, always=True))
    assert "GB of memory" in next(steps).notice
    stopped = next(step for step in steps if step.estimate).estimate()[0]
    assert not stopped.converged and "3 were not reached" in stopped.notes[-2]
    assert not list(store.glob("*.zarr"))

    solved, solve = [], driver.solve_tile
    monkeypatch.setattr(driver, "solve_tile", lambda *given: solved.append(1) or solve(*given))
    resumed = vb.segment(scene().image, PSF, n_classes=3, tile_shape=TILE, store=store)
    assert len(solved) == 3
    np.testing.assert_array_equal(resumed.image, tiled().image)
    changed = scene().image.copy()
    changed[100, 100] += 0.01
    with pytest.raises(vb.InputError, match="another image or other settings"):
        vb.segment(changed, PSF, n_classes=3, tile_shape=TILE, store=store)
    with pytest.raises(vb.InputError, match="is in use"):
        vb.deconvolve(scene().image, PSF, store=tmp_path)


@pytest.mark.parametrize("tile_shape", [(64,), (64, 0), (64, 2.5), 64])
def test_a_bad_tile_shape_is_refused(tile_shape):
    with pytest.raises(vb.InputError, match="tile_shape"):
        vb.deconvolve(scene().image, PSF, tile_shape=tile_shape)


def test_a_cluster_gives_the_same_result_even_if_a_worker_is_killed(tmp_path):
    import psutil
    from distributed import Client, LocalCluster

    expected, loopback = tiled(), {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        with Client(cluster) as client:
            victim = min(client.run(lambda: psutil.Process().pid).values())
            solve, marker = driver.solve_tile, tmp_path / "killed"

            def solve_or_die(*given):
                if psutil.Process().pid == victim:
                    marker.touch()
                    psutil.Process().kill()
                return solve(*given)

            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(driver, "solve_tile", solve_or_die)
                result = vb.segment(
                    da.from_array(scene().image, 50), PSF, n_classes=3, tile_shape=TILE
                )
        assert marker.exists()
        np.testing.assert_array_equal(result.image, expected.image)

        np.save(tmp_path / "scan.npy", scene().image)
        vb.save_recipe(vb.recipe_of(expected), tmp_path / "recipe.json")
        arguments = [
            "segment",
            tmp_path / "scan.npy",
            "-o",
            tmp_path,
            "--recipe",
            tmp_path / "recipe.json",
        ]
        finished = cluster.scheduler.n_tasks
        done = CliRunner().invoke(
            app, [*map(str, arguments), "--scheduler", cluster.scheduler_address]
        )
        assert done.exit_code == 0 and "In tiles: roughly" in done.output
        assert cluster.scheduler.n_tasks >= finished + 4
    np.testing.assert_array_equal(
        vb.read_picture(tmp_path / "scan_labels.ome.tif").data, expected.labels
    )


def test_the_widget_shows_lazy_layers_of_a_series(viewer, dock, run, tmp_path, monkeypatch):
    for module in ("tiling.driver", "methods.solver"):
        monkeypatch.setattr(f"napari_vbseg.{module}.MAX_WHOLE_PIXELS", 1000)
    movie = da.from_array(np.array([scene().image[:70, :90]] * 2), (1, 50, 50))
    viewer.add_image(
        [movie, movie[:, ::2, ::2]], multiscale=True, name="scan", axis_labels=tuple("tyx")
    )
    widget = dock("Restore and segment")
    widget.blur.mode.value, widget.materials.value = "Gaussian", 3
    widget.blur.width.value, widget.tile_shape.value = "3.06", "40 50"
    widget.folder.value = str(tmp_path / "results")
    for name in ("probabilities", "uncertainty", "background", "residual"):
        widget.extras[name].value = True
    assert str(tmp_path / "results") in run(widget)
    assert all(
        isinstance(layer.data, da.Array) for layer in viewer.layers[1:] if "PSF" not in layer.name
    )
    assert (
        np.mean(np.asarray(viewer.layers["scan labels"].data) != scene().labels[:70, :90]) < 0.015
    )
    widget.corrections.uncertain_button.native.click()
    viewer.cursor.position = (viewer.dims.point[0], *viewer.scene.camera.center[1:])
    assert widget.under_cursor.value.count("%") >= 2


def test_tiles_with_nothing_to_solve_follow_merges_and_strokes():
    image, strokes = scene().image.copy(), np.zeros(scene().image.shape, int)
    image[:64, :64], image[-64:, -64:], strokes[-12:-8, -12:-8] = 9, np.nan, 1
    given = {"n_classes": 3, "merge": [(2, 3)], "scribbles": strokes, "tile_shape": (32, 32)}
    labels = vb.segment(image, PSF, **given).labels
    assert (labels[:64, :64] == 2).all() and (labels[strokes > 0] == 1).all()


def test_only_depth_may_be_cut_into_single_planes():
    with pytest.raises(vb.InputError, match="tile_shape"):
        vb.denoise_poisson(np.ones((16, 16, 16)), tile_shape=(1, 1, 1))
