"""Measurements in tiles, against those of the whole image and against closed forms."""

import tracemalloc
from dataclasses import replace
from functools import cache

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.cli import app
from napari_vbseg.measure import cells, measurements
from napari_vbseg.tiling import driver
from napari_vbseg.workflow.findings import Findings
from napari_vbseg.workflow.frames import Frame

PSF = vb.gaussian_psf(1.2)
FIELDS = ("labels", "image", "source", "residual", "probabilities")


def ball(shape, centre, radius):
    return sum((x - c) ** 2 for x, c in zip(np.indices(shape), centre, strict=True)) < radius**2


@cache
def disc():
    """A porous disc in air, some of whose pores are open."""
    shape = (168, 168)
    solid = ball(shape, (84, 84), 70) & (phantoms.pores(shape, 0.06, radii=(2.5, 5), seed=3) == 2)
    return phantoms.simulate(1 + solid, PSF, 0.08)


@cache
def segmented():
    return vb.segment(disc().image, PSF, n_classes=2)


def lazy(result):
    return replace(result, **{name: da.from_array(getattr(result, name), 50) for name in FIELDS})


def assert_same(parts, whole):
    assert isinstance(parts.labels, da.Array)
    np.testing.assert_array_equal(parts.labels.compute(), whole.labels, strict=True)
    pd.testing.assert_frame_equal(parts.table, whole.table, rtol=1e-6)


@given(
    tile_shape=st.tuples(st.integers(4, 12), st.integers(8, 20), st.integers(8, 22)),
    seed=st.integers(0, 100),
    join_classes=st.booleans(),
    by_plane=st.booleans(),
)
def test_every_column_is_the_same_in_any_tiles(tile_shape, seed, join_classes, by_plane):
    classes = phantoms.mosaic((2 if by_plane else 12, 20, 22), 3, 1.2, seed)
    image = np.random.default_rng(seed).normal(size=classes.shape)
    image[image > 2] = np.nan
    asked = {"image": image, "spacing": (1.7, 0.5, 0.6), "min_size": 1.5}
    asked |= {"join_classes": join_classes, "by_plane": by_plane}
    parts = vb.measure_objects(classes, tile_shape=tile_shape, **asked)
    assert_same(parts, vb.measure_objects(classes, **asked))


def test_a_ball_over_eight_tiles_and_the_body_round_it():
    classes = 1 + ball((40, 40, 40), (20, 19, 21), 15)
    table = vb.measure_objects(classes, [1, 2], tile_shape=(20, 20, 20), spacing=2).table
    body, inner = table.to_dict("records")
    assert inner["surface_area"] == pytest.approx(4 * np.pi * 30**2, rel=0.01)
    assert inner["largest_diameter"] == pytest.approx(60, abs=2)
    assert [inner[f"centroid_{axis}"] for axis in "zyx"] == pytest.approx([40, 38, 42])
    assert body["volume"] + inner["volume"] == 80**3
    assert body["largest_diameter"] == pytest.approx(80 * np.sqrt(3), rel=0.02)
    assert (body["touches_border"], inner["touches_border"]) == (True, False)


def test_a_lazy_segmentation_with_a_mask_and_edits():
    fitted = segmented().labels * (np.arange(160) < 120).astype(np.uint8)
    result, edited = replace(segmented(), labels=fitted), fitted.copy()
    edited[60:70, 40:60] = 1
    asked = {"classes": [1, 2], "labels": edited, "properties": ["euler_number"]}
    whole = vb.measure_objects(result, **asked)
    assert_same(vb.measure_objects(lazy(result), tile_shape=(64, 48), **asked), whole)
    pd.testing.assert_frame_equal(vb.measure_objects(lazy(result), **asked).table, whole.table)


@pytest.mark.parametrize("tile_shape", [(60, 60), (37, 45)])
def test_objects_are_split_across_faces_as_they_are_whole(tile_shape):
    image, truth, _ = phantoms.unequal_bodies()
    whole, parts = (
        vb.measure_objects(truth > 0, image=image, split=True, tile_shape=own)
        for own in (None, tile_shape)
    )
    assert len(parts.table) == len(whole.table) > len(vb.measure_objects(truth > 0).table)
    np.testing.assert_allclose(parts.table["area"], whole.table["area"], rtol=0.02)


@pytest.mark.parametrize("kind", ["dask", "zarr", "memmap", "numpy"])
def test_large_labels_are_tiled_unasked(kind, tmp_path, monkeypatch):
    classes = disc().labels.astype(">u2")
    whole = vb.measure_objects(classes, 1)
    limit = "MAX_WHOLE_BYTES" if kind == "numpy" else "MAX_WHOLE_PIXELS"
    monkeypatch.setattr(measurements, limit, 1000)
    np.save(tmp_path / "labels.npy", classes)
    large = {
        "dask": lambda: da.from_array(classes, 50),
        "zarr": lambda: zarr.create_array(tmp_path / "labels.zarr", data=classes, chunks=(50, 50)),
        "memmap": lambda: np.load(tmp_path / "labels.npy", mmap_mode="r"),
        "numpy": lambda: classes,
    }[kind]()
    assert_same(vb.measure_objects(large, 1), whole)
    found = vb.measure_porosity(large)
    assert found.total == vb.measure_porosity(classes.tolist()).total > 0
    np.testing.assert_array_equal(found.labels.compute(), classes)


def test_channels_that_share_lazy_labels_each_get_their_means():
    first = lazy(segmented())
    frames = {Frame(0, 0): first, Frame(0, 1): replace(first, source=3 * first.source + 1)}
    recipe = vb.Recipe(vb.SegmentOptions(2), share_labels=True)
    series = vb.Series(vb.Picture(np.zeros((2, 160, 160)), "CYX"), recipe, frames, {0: 0, 1: 0})
    series = replace(series, recipe=replace(series.recipe, objects=vb.ObjectOptions(classes=1)))
    findings = Findings(None, series)
    table = findings.joined(findings.objects).table
    expected = 3 * table["intensity_raw"] + 1
    np.testing.assert_allclose(table["intensity_raw_channel_1"], expected, rtol=1e-5)


def test_memory_does_not_grow_with_the_image(monkeypatch):
    # With several tiles at once, the peak would depend on how they happen to overlap.
    monkeypatch.setattr("napari_vbseg.tiling.executor.most_threads", lambda: 1)
    cell, peaks = 1 + ball((128, 128), (0, 0), 50).astype(np.uint8), []
    for count in (1, 4, 8):
        large = da.tile(da.from_array(cell), (count, count))
        tracemalloc.start()
        table = vb.measure_objects(large, tile_shape=(256, 256)).table
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(table) == count**2
    # The first run may compile. Even one byte a pixel would be more than this.
    assert peaks[2] - peaks[1] < large.size * 3 / 4


def test_a_channel_is_open_through_all_its_tiles_and_a_wall_is_measured_across_them(monkeypatch):
    monkeypatch.setattr(cells, "MAX_CELLS", 20_000)
    shape = (40, 80, 80)
    part = np.zeros(shape, bool)
    part[:, 10:70, 10:70] = True
    channel, closed = np.zeros(shape, bool), ball(shape, (20, 40, 42), 4)
    channel[5:7, 39:41, 10:65] = True
    classes = 1 + (part & ~channel & ~closed)
    found = vb.measure_porosity(classes, tile_shape=(20, 40, 40))
    assert found.closed == pytest.approx(closed.sum() / part.sum())
    assert found.open == pytest.approx(channel.sum() / part.sum())
    np.testing.assert_array_equal(found.part.compute(), part)
    pores = found.pores.table.set_index("open")
    assert pores.loc[False, "distance_to_surface"] == pytest.approx(69 - 45, abs=0.1)
    assert found.profile["open"].to_numpy().nonzero()[0].tolist() == [5, 6]


def test_a_wide_open_pore_is_lidded_by_the_coarse_copy(monkeypatch):
    monkeypatch.setattr(cells, "MAX_CELLS", 10_000)
    shape = (400, 400)
    classes = 1 + (ball(shape, (200, 200), 160) & ~ball(shape, (200, 335), 30))
    whole, parts = (
        vb.measure_porosity(classes, largest_pore=80, tile_shape=own) for own in (None, (100, 100))
    )
    assert whole.open > 0.02
    # The mouth is 50 pixels wide, and its lid is right to a cell and a half, of 4 pixels.
    assert abs(parts.open - whole.open) * whole.part.sum() < 50 * 6


@pytest.mark.parametrize("asked", [{}, {"mask": ball((3, 160, 160), (1, 80, 80), 50)}])
def test_unrelated_planes_have_their_own_parts(asked):
    stack = np.array([disc().labels, disc().labels.T, np.full((160, 160), 2)])
    whole, parts = (
        vb.measure_porosity(stack, by_plane=True, tile_shape=own, **asked)
        for own in (None, (2, 80, 90))
    )
    assert_same(parts.pores, whole.pores)
    pd.testing.assert_frame_equal(parts.profile, whole.profile)
    assert (parts.phase_fractions, parts.notes) == (whole.phase_fractions, whole.notes)


def test_refined_porosity_agrees_well_within_its_interval(monkeypatch):
    monkeypatch.setattr(cells, "MAX_CELLS", 7000)
    whole = vb.measure_porosity(segmented())
    parts = vb.measure_porosity(lazy(segmented()), tile_shape=(80, 80))
    width = np.ptp(whole.interval)
    for name in ("total", "closed", "open"):
        assert abs(getattr(parts, name) - getattr(whole, name)) < width / 6
    assert np.ptp(parts.interval) == pytest.approx(width, rel=0.3)
    assert sum(~parts.pores.table["open"]) == sum(~whole.pores.table["open"])
    part, labels, pores = da.compute(parts.part, parts.labels, parts.pores.labels)
    np.testing.assert_array_equal(pores > 0, part & (labels == 1))
    assert parts.total == pytest.approx(np.mean(labels[part] == 1), rel=0.02)
    assert parts.html().count("data:image/png") >= 2


def test_bright_air_is_cleared_on_the_coarse_copy(monkeypatch):
    monkeypatch.setattr(cells, "MAX_CELLS", 3000)
    clear = segmented()
    glow = np.maximum(np.hypot(*(np.indices((160, 160)) - 80)) - 78, 0) / 35
    hazy = replace(clear, source=clear.source + glow, labels=np.where(glow > 0.5, 2, clear.labels))
    found, expected = (vb.measure_porosity(own, tile_shape=(80, 80)) for own in (hazy, clear))
    np.testing.assert_array_equal(found.part, expected.part)
    assert found.total == pytest.approx(expected.total, rel=0.1)


@pytest.mark.parametrize(
    ("classes", "asked", "cause"),
    [
        (np.eye(20, dtype=int) + 1, {"tile_shape": (10,)}, "tile_shape"),
        (np.eye(20, dtype=int) + 1, {"mask": np.ones((20, 21))}, "mask has shape"),
        (np.eye(20, dtype=int) + 1, {"mask": np.zeros((20, 20))}, "is empty"),
        (np.ones((20, 20), int), {}, "no part to measure"),
        (da.from_array(np.eye(20, dtype=int) - 1), {}, "0 or more"),
        (da.ones((20, 20)), {}, "whole numbers"),
    ],
)
def test_bad_input_is_refused_by_its_cause(classes, asked, cause):
    with pytest.raises(vb.InputError, match=cause):
        vb.measure_porosity(classes, **{"tile_shape": (10, 10)} | asked)


def test_nothing_to_measure():
    solid = np.full((20, 20), 2)
    assert_same(
        vb.measure_objects(solid, 1, split=True, tile_shape=(8, 8)), vb.measure_objects(solid, 1)
    )
    found = vb.measure_porosity(solid, tile_shape=(8, 8))
    assert found.total == 0 and "No air" in found.html()


def test_a_cluster_does_the_work_and_gives_the_same():
    from distributed import Client, LocalCluster

    def measure():
        return vb.measure_porosity(lazy(segmented()), tile_shape=(80, 160))

    expected, loopback = measure(), {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, processes=False, protocol="tcp", **loopback) as cluster:
        with Client(cluster):
            found = measure()
            labels = found.pores.labels.compute()
        assert cluster.scheduler.n_tasks > 10
    np.testing.assert_array_equal(labels, expected.pores.labels.compute())
    pd.testing.assert_frame_equal(found.pores.table, expected.pores.table)
    assert found.interval == expected.interval


@pytest.fixture
def all_is_large(tmp_path, monkeypatch):
    """Anything lazy is segmented to disk and measured in tiles; measuring whole is an error."""
    for module in (driver, measurements):
        monkeypatch.setattr(module, "MAX_WHOLE_PIXELS", 1000)
        monkeypatch.setattr(module, "chosen_tile_shape", lambda *_: (80, 160))
    monkeypatch.setattr("napari_vbseg.methods.solver.MAX_WHOLE_PIXELS", 1000)
    monkeypatch.setattr(measurements, "loaded", lambda _: pytest.fail("It was read whole."))
    monkeypatch.setattr("napari_vbseg.tiling.stores.cache_folder", lambda: tmp_path)


def test_the_command_line_measures_a_lazy_result(all_is_large, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("scan.npy", disc().image)
    options = "--classes 2 --fwhm 2.83 --objects --object-classes 1 --report"
    done = CliRunner().invoke(app, f"segment scan.npy -o out {options}")
    assert done.exit_code == 0, done.output
    labels, objects = (vb.read_picture(f"out/scan_{x}.ome.tif").data for x in ("labels", "objects"))
    np.testing.assert_array_equal(np.asarray(objects) > 0, np.asarray(labels) == 1)
    areas = pd.read_csv("out/scan_objects.csv")["area"]
    np.testing.assert_array_equal(areas, np.bincount(np.ravel(objects))[1:])
    truth = vb.measure_porosity(disc().labels, tile_shape=(160, 160)).total
    assert pd.read_csv("out/summary.csv")["porosity_total"][0] == pytest.approx(truth, rel=0.05)
    assert "Porosity of scan" in (tmp_path / "out/scan_report.html").read_text(encoding="utf-8")


def test_the_widget_measures_a_lazy_series(all_is_large, viewer, dock, run, file_dialog, tmp_path):
    classes = disc().labels
    count = len(vb.measure_objects(classes, 1, tile_shape=(160, 160)).table)
    movie = da.from_array(np.array([classes, classes.T]), (1, 50, 50))
    viewer.add_labels(movie, name="scan", axis_labels=tuple("tyx"))
    widget = dock("Measure")
    widget.classes.value = "1"
    assert f"{2 * count} objects" in run(widget)
    objects = viewer.layers["scan objects"].data
    assert isinstance(objects, da.Array) and objects[1].max().compute() == 2 * count
    widget.kind.value = "Porosity"
    assert "defects" in run(widget)
    assert all(isinstance(viewer.layers[f"scan {x}"].data, da.Array) for x in ("part", "pores"))
    file_dialog(tmp_path / "scan.html")
    widget.panels.porosity.report_button.native.click()
    assert "Porosity of scan" in (tmp_path / "scan.html").read_text(encoding="utf-8")
