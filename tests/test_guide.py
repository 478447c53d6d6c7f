"""The guided dock, the switches for judging a result, and batches from the dock."""

import multiprocessing
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from test_parts import plate
from test_workflows import click_row

import napari_vbseg as vb
from napari_vbseg.workflow.outliers import unlike_the_rest

NO_HURRY = 120_000


def discs(count, seed=0):
    """Up to nine cells, of radius 5."""
    centres = np.zeros((54, 54), bool)
    centres[9::18, 9::18].flat[:count] = True
    truth = ndimage.distance_transform_edt(~centres) <= 5
    noise = np.random.default_rng(seed).normal(0, 5, truth.shape)
    return (50 + ndimage.gaussian_filter(100.0 * truth, 0.8) + noise).astype(np.float32)


@pytest.fixture
def guide(dock):
    made = dock("Start here")
    for widget in (made.segment, made.deconvolve):
        widget.blur.mode.value, widget.blur.width.value = "Gaussian", "1.88"
    made.segment.materials.value = 2
    return made


@pytest.fixture
def press(guide, qtbot):
    """Presses a button, and waits for all that it sets off."""

    def wait(button=None):
        if button is not None:
            button.native.click()
        qtbot.waitUntil(lambda: not guide.running, timeout=NO_HURRY)

    return wait


def type_key(viewer, key):
    viewer.window._qt_viewer._key_map_handler.press_key(key)


def shown(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def test_from_an_empty_window_to_a_table(viewer, guide, press, file_dialog, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", discs(7))
    file_dialog(tmp_path / "a.tif")
    press(guide.open_button)
    press(guide.segment.run_button)
    assert shown(viewer) == ["a", "a labels objects"]
    assert guide.segment.status.value == "Done. 2 materials were found."
    assert "7 objects" in guide.measure.status.value and "Correct" in guide.measure.status.value
    assert "The noise has a standard deviation of" in guide.segment.details.value

    guide.turn_to("Correct")
    guide.measure.pointing.tool.value = "Remove"
    guide.measure.pointing.click((9, 9))
    press()
    guide.turn_to("Export")
    assert guide.measure.pointing.tool.value == "Nothing"
    for name, button in (
        ("cells.csv", guide.measure.listing.csv_button),
        ("labels.ome.tif", guide.labels_button),
        ("recipe.json", guide.save_button),
    ):
        file_dialog(tmp_path / name)
        press(button)
    assert len(pd.read_csv(tmp_path / "cells.csv")) == 6
    assert ndimage.label(tifffile.imread(tmp_path / "labels.ome.tif") == 2)[1] == 7
    assert vb.load_recipe(tmp_path / "recipe.json").objects is not None


def test_the_switches_and_their_keys(viewer, guide, press):
    viewer.bind_key("H", lambda _: None)
    raw = viewer.add_image(discs(5), name="a", contrast_limits=(20, 200))
    press(guide.segment.run_button)
    labels, view = viewer.layers["a labels"], guide.segment.view
    assert labels.contour == 1 and list(labels.colormap.map(np.array([1, 2]))[:, 3]) == [0, 1]
    assert viewer.layers["a restored"].contrast_limits == raw.contrast_limits
    for key, layer in (("W", "a restored"), ("U", "a label doubt")):
        type_key(viewer, key)
        assert layer in shown(viewer) and view.switches[key].value
        type_key(viewer, key)
        assert shown(viewer) == ["a", "a labels objects"]
    doubt = 1 - guide.segment.result.probabilities.max(axis=0)
    np.testing.assert_array_equal(viewer.layers["a label doubt"].data, doubt)
    type_key(viewer, "H")
    assert view.outlines.value, "The user's own binding stays."
    view.outlines.value = False
    assert shown(viewer) == ["a"]
    view.outlines.value = True
    assert shown(viewer) == ["a", "a labels objects"]

    before = labels.data.copy()
    press(view.keep_button)
    raw.data = discs(8)
    press(guide.segment.run_button)
    np.testing.assert_array_equal(viewer.layers["a labels kept"].data, before)
    assert "8 objects" in guide.measure.status.value and "a labels kept" in shown(viewer)
    assert "a label doubt" not in viewer.layers


def test_another_task_keeps_the_image_and_its_voxel_size(viewer, guide, press):
    first, _ = (viewer.add_image(np.round(discs(5)), name=name) for name in "ab")
    guide.segment.input.choose(first)
    guide.segment.calibration.sizes[2].value = "2"
    guide.goal.value = "Denoise"
    press(guide.denoise.run_button)
    assert guide.denoise.series.picture.spacing[-1] == 2
    assert [layer.name for layer in viewer.layers[2:]] == ["a denoised", "a variance"]
    assert not guide.steps.isTabVisible(1)


def test_it_fits_a_small_screen_with_no_nested_scroll_bars(viewer, guide, press, qtbot):
    from qtpy.QtWidgets import QAbstractScrollArea, QScrollArea

    window = guide.native.window()
    window.resize(1366, 768)
    window.show()
    viewer.add_image(plate(8))
    guide.goal.value = "Inspect a part"
    guide.measure.part.limits.numbers["max_porosity"].value = "1"
    press(guide.segment.run_button)
    for section in (guide.segment.advanced, guide.measure.part.section):
        section.expand(animate=False)
    rows = [guide.segment, guide.segment, guide.measure, guide.segment, guide.folder]
    for step, owner in enumerate(rows):
        guide.steps.setCurrentIndex(step)
        qtbot.wait(30)
        assert (window.width(), window.height()) == (1366, 768)
        button = owner.run_button.native
        assert button.visibleRegion().boundingRect() == button.rect()
        for area in guide.native.findChildren(QScrollArea):
            inner = area.findChildren(QAbstractScrollArea)
            assert not any(own.verticalScrollBar().isVisible() for own in inner)
    room = guide.measure.room.native
    assert room.isVisible() and room.width() > 600 and not guide.native.isAncestorOf(room)
    guide.native.parent().destroyOnClose()
    assert room.parent() is None
    window.hide()


def test_a_folder_with_stop_resume_and_an_odd_image(viewer, guide, press, qtbot, tmp_path):
    for number, count in enumerate([8, 9, 8, 9, 8]):
        tifffile.imwrite(tmp_path / f"{number}.tif", discs(count, number) * (1 + 2 * (number == 2)))
    (tmp_path / "5.tif").write_text("Not an image.")
    folder, results = guide.folder, tmp_path / "results"
    folder.images.value = tmp_path
    press(folder.run_button)
    assert "Press Run first" in folder.status.value
    viewer.add_image(discs(3))
    guide.measure.objects.ring.value = "2"
    press(guide.segment.run_button)

    folder.run_button.native.click()
    qtbot.waitUntil((results / "0_recipe.json").exists, timeout=NO_HURRY)
    press(folder.stop_button)
    assert "Press Apply to go on" in folder.status.value and not list(results.glob("4_*"))
    written = (results / "0_objects.csv").stat().st_mtime_ns
    press(folder.run_button)
    assert "5 images done, 1 failed, 1 unlike the rest" in folder.status.value
    assert (results / "0_objects.csv").stat().st_mtime_ns == written
    few = {"0_objects.csv", "0_overlay.png", "0_recipe.json"}
    assert {path.name for path in results.glob("0_*")} == few
    pooled = pd.read_csv(results / "all-objects.csv")
    assert len(pooled) == 42 and pooled.filter(like="ring").shape[1]
    model = folder.panel.table.model
    assert list(model.table["marked"]) == [False, False, True, False, False, True]
    assert model.table["unlike"][2] == "bright, noisy"
    assert model.data(model.index(0, 0), 1).width() == 48

    folder.ticks["Labels and objects"].value = True
    press(folder.run_button)
    assert tifffile.imread(results / "1_objects.ome.tif").max() == 9
    guide.measure.objects.ring.value = ""
    click_row(qtbot, folder.panel.table, 1)
    press()
    assert shown(viewer) == ["1", "1 labels objects"]
    table = guide.measure.result.objects.table
    assert list(table["area"]) == list(pd.read_csv(results / "1_objects.csv")["area"])
    assert guide.measure.objects.ring.value == "2"


def test_a_folder_is_spread_over_the_cores_without_running_the_user_s_script(
    viewer, guide, press, qtbot, tmp_path, monkeypatch
):
    (images := tmp_path / "images").mkdir()
    for number in range(24):
        tifffile.imwrite(images / f"{number}.tif", discs(8, number))
    script = ModuleType("__main__")
    script.__file__ = str(tmp_path / "script.py")
    Path(script.__file__).write_text("raise SystemExit(1)")
    viewer.add_image(discs(3))
    press(guide.segment.run_button)
    monkeypatch.setitem(sys.modules, "__main__", script)
    monkeypatch.setattr("napari_vbseg.workflow.processes.most_threads", lambda: 2)
    # Only another process can still read an image.
    monkeypatch.setattr("napari_vbseg.workflow.runner.picture_from", None)
    folder, others = guide.folder, set(multiprocessing.active_children())
    folder.images.value = images
    folder.run_button.native.click()
    qtbot.waitUntil((images / "results" / "0_recipe.json").exists, timeout=NO_HURRY)
    press(folder.stop_button)
    assert "0 failed" in folder.status.value and "Press Apply to go on" in folder.status.value
    assert set(multiprocessing.active_children()) <= others
    assert not list(images.glob("results/23_*"))


def test_a_folder_of_parts_gets_verdicts_and_reports(viewer, guide, press, tmp_path):
    for name, pore in (("bad", 8), ("good", 4)):
        np.save(tmp_path / f"{name}.npy", plate(pore))
    viewer.add_image(plate(4))
    guide.goal.value = "Inspect a part"
    guide.measure.part.limits.numbers["max_porosity"].value = "2"
    press(guide.segment.run_button)
    assert guide.measure.panels.verdict.banner.value.startswith("PASS")
    guide.folder.images.value = tmp_path
    press(guide.folder.run_button)
    table = guide.folder.panel.table.model.table
    assert table[["verdict", "marked"]].values.tolist() == [["fail", True], ["pass", False]]
    assert "FAIL" in Path(tmp_path, "results", "bad_report.html").read_text(encoding="utf-8")
    guide.measure.part.limits.numbers["max_porosity"].value = "9"
    press(guide.folder.run_button)
    assert "Replace earlier results" in guide.folder.panel.table.model.table["message"][0]


@given(st.integers(4, 40), st.floats(1e-6, 1e6), st.integers(0, 99))
def test_one_noisy_image_stands_out_in_any_unit(count, scale, seed):
    rng = np.random.default_rng(seed)
    noise, odd = scale * rng.uniform(0.9, 1.1, count), rng.integers(count)
    table = pd.DataFrame({"noise_sd": noise, "objects": rng.integers(3, 8, count)})
    assert not any(unlike_the_rest(table))
    table.loc[odd, "noise_sd"] *= 3
    assert unlike_the_rest(table) == ["noisy" * int(row == odd) for row in range(count)]
    other = table.assign(noise_sd=50 * scale, channel=1)
    both = pd.concat([table.assign(channel=0), other], ignore_index=True)
    assert np.flatnonzero(unlike_the_rest(both)).tolist() == [odd]
