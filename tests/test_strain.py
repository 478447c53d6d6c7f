"""The viewer under strain, and in a small window. pytest-qt fails a test on any error in a slot."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import napari_vbseg as vb
from napari_vbseg import phantoms

SCENE = phantoms.box_blur_scene(80)
SOLVERS = ["Restore and segment", "Deconvolve", "Denoise (Poisson)"]
NO_HURRY = 120_000


@pytest.fixture
def ready(viewer, dock):
    """Opens a widget on an image, with the blur given so that runs are short."""

    def open_on(name, image=SCENE.image):
        if "scan" not in viewer.layers:
            viewer.add_image(np.round(50 + 100 * image), name="scan")
        if name == "Measure":
            viewer.add_labels((image > 0.5).astype(np.uint8), name="classes")
        widget = dock(name)
        widget.input.choose(viewer.layers["scan"])
        if hasattr(widget, "blur"):
            widget.blur.mode.value, widget.blur.width.value = "Gaussian", "4.7"
        if hasattr(widget, "materials"):
            widget.materials.value = 2
        if name == "Make PSF":
            widget.kind.value = "Gaussian"
        return widget

    return open_on


@pytest.fixture
def ended(viewer, qtbot):
    def wait(*widgets):
        qtbot.waitUntil(lambda: not any(own.running for own in widgets), timeout=NO_HURRY)
        return " ".join(own.status.value for own in widgets)

    return wait


@pytest.fixture
def sampling(viewer, ready, qtbot):
    """A segmentation that has shown its first layers, and goes on until it is stopped."""
    widget = ready("Restore and segment")
    widget.loaded = vb.Recipe(vb.SegmentOptions(sweeps=100_000))
    widget.method.value = "gibbs"
    widget.run()
    qtbot.waitUntil(lambda: "scan labels" in viewer.layers, timeout=NO_HURRY)
    yield widget
    widget.stop()


@pytest.mark.parametrize("name", [*SOLVERS, "Make PSF", "Measure"])
def test_run_twice_and_delete_every_layer_at_once(viewer, ready, ended, name):
    widget = ready(name)
    widget.run_button.native.click()
    widget.run_button.native.click()
    widget.run()
    viewer.layers.clear()
    assert ended(widget).startswith("Done")
    names = [layer.name for layer in viewer.layers]
    assert names and not any("[1]" in name for name in names)
    viewer.cursor.position = (10, 10)


def test_outputs_that_are_deleted_mid_run_come_back_once(viewer, sampling, ended):
    for name in ("scan labels", "scan restored", "scan"):
        viewer.layers.remove(name)
    sampling.stop_button.native.click()
    assert ended(sampling).startswith("Stopped early")
    assert {layer.name for layer in viewer.layers} == {
        f"scan {role}" for role in ("restored", "labels", "contours")
    }
    assert np.mean(viewer.layers["scan labels"].data != SCENE.labels) < 0.06


def test_what_is_painted_or_adjusted_mid_run_is_kept(viewer, sampling, ended):
    labels, restored = viewer.layers["scan labels"], viewer.layers["scan restored"]
    labels.paint((20, 20), 9)
    painted, restored.contrast_limits = labels.data.copy(), (70, 90)
    sampling.stop()
    ended(sampling)
    np.testing.assert_array_equal(labels.data, painted)
    assert viewer.layers["scan labels [1]"].data.max() == 2
    assert restored.data is sampling.result.image and restored.contrast_limits == [70, 90]


def test_three_widgets_at_once_give_what_each_gives_alone(viewer, ready, ended, run):
    widgets = [ready(name, np.tile(SCENE.image, (3, 4))) for name in SOLVERS]
    for widget in widgets:
        widget.run()
    assert ended(*widgets).count("Done") == 3
    for widget in widgets:
        together, widget.series = widget.result.image, None
        run(widget)
        np.testing.assert_array_equal(widget.result.image, together)


@pytest.mark.parametrize("depth", [(), (6,)], ids=["plane", "stack"])
def test_the_whole_workflow_in_3d_view(viewer, ready, dock, ended, run, settle, depth):
    noise = np.random.default_rng(0).normal(0, 0.05, (*depth, 40, 40))
    widget = ready("Restore and segment", SCENE.truth[:40, :40] + noise)
    widget.blur.mode.value = "None"
    for box in widget.extras.values():
        box.value = True
    widget.run()
    viewer.dims.ndisplay = 3
    assert ended(widget).startswith("Done")
    viewer.cursor.position = (2, 10, 10)[-2 - len(depth) :]
    widget.corrections.uncertain_button.native.click()
    widget.corrections.paint_button.native.click()
    assert widget.status.value.startswith("Paint with")
    strokes, corner = viewer.layers["scan strokes"], ([0],) * noise.ndim
    settle(widget, lambda: strokes.data_setitem(tuple(map(np.array, corner)), 2))
    assert viewer.layers["scan labels"].data.flat[0] == 2
    widget.preview()
    assert ended(widget).startswith("Done")
    measure = dock("Measure")
    assert run(measure).startswith("Done")
    measure.listing.table.native.selectRow(0)
    assert viewer.layers["scan preview labels objects"].selected_label == 1
    viewer.dims.ndisplay = 2


def close_dock(widget, qtbot):
    """As its close button does. Python may hold the widget for long after Qt has deleted it."""
    widget.native.parent().destroyOnClose()
    qtbot.wait(50)


def test_closing_the_dock_stops_the_run(viewer, sampling, ended, qtbot):
    close_dock(sampling, qtbot)
    assert ended(sampling).startswith("Stopped early")
    assert np.mean(viewer.layers["scan labels"].data != SCENE.labels) < 0.06


@pytest.mark.parametrize("name", [*SOLVERS, "Measure"])
def test_a_closed_dock_no_longer_acts_and_is_freed(viewer, ready, run, qtbot, name):
    widget = ready(name, np.array([SCENE.image[:30, :30]] * 5))
    run(widget)
    if name == "Restore and segment":
        widget.corrections.paint()
    close_dock(widget, qtbot)
    for layer in viewer.layers:
        if hasattr(layer, "paint"):
            layer.paint((2, 5, 5), 2)
    before = [(layer.name, layer.data.copy()) for layer in viewer.layers]
    viewer.dims.set_point(0, 1)
    viewer.cursor.position = (1, 4, 4)
    qtbot.wait(500)
    for layer, (name, data) in zip(viewer.layers, before, strict=True):
        assert layer.name == name and np.array_equal(layer.data, data)
    viewer.layers.clear()
    held, widget = weakref.ref(widget), None
    # napari reads the variables of its callers, and Python keeps that copy until it is read again.
    locals()
    qtbot.waitUntil(lambda: gc.collect() is not None and held() is None)


@pytest.mark.parametrize("name", ["Restore and segment", "Measure"])
def test_fifty_runs_do_not_grow_memory(viewer, ready, run, qtbot, name):
    widget = ready(name, SCENE.image[:40, :40])
    run(widget)
    results, children = [], []
    for _ in range(50):
        run(widget)
        results.append(weakref.ref(widget.result))
        children.append(len(widget.native.children()))
    qtbot.wait(50)
    gc.collect()
    assert sum(result() is not None for result in results) == 1
    assert max(children) <= children[0] + 1


@pytest.mark.parametrize(
    "name", [*SOLVERS, "Make PSF", "Measure", "Import CT volume", "Reconstruct CT scan"]
)
def test_run_is_in_view_and_no_text_is_clipped_in_a_small_window(viewer, dock, qtbot, name):
    from qtpy.QtWidgets import QAbstractButton, QLabel

    geometry = {"axis_labels": tuple("czyx"), "units": ("pixel", "um", "um", "um")}
    viewer.add_image(np.zeros((2, 5, 9, 9)), **geometry)
    viewer.add_labels(np.zeros((2, 5, 9, 9), int), **geometry)
    widget = dock(name)
    if hasattr(widget, "blur"):
        widget.blur.mode.value = "Gaussian"
    if hasattr(widget, "advanced"):
        widget.advanced.expand(animate=False)
    window = widget.native.window()
    window.resize(1366, 768)
    window.show()
    qtbot.wait(100)
    assert (window.width(), window.height()) == (1366, 768)
    button = widget.run_button.native
    assert button.visibleRegion().boundingRect() == button.rect()
    for kind in (QLabel, QAbstractButton):
        for part in widget.native.findChildren(kind):
            if part.isVisible() and part.text() and part is not widget.status.native:
                assert part.fontMetrics().horizontalAdvance(part.text()) <= part.width(), (
                    part.text()
                )
    window.hide()


CLOSE_MID_RUN = """
import time
import napari
from qtpy.QtCore import QThreadPool
from qtpy.QtWidgets import QApplication

viewer = napari.Viewer()
viewer.open_sample("napari-vbseg", "box_blur")
widget = viewer.window.add_plugin_dock_widget("napari-vbseg", "Restore and segment")[1]
widget.method.value, widget.materials.value, widget.blur.mode.value = "gibbs", 2, "Gaussian"
widget.run()
while widget.running and "two classes labels" not in viewer.layers:
    QApplication.processEvents()
    time.sleep(0.01)
assert widget.running
viewer.close()
for _ in range(100):
    QApplication.processEvents()
    time.sleep(0.01)
assert QThreadPool.globalInstance().waitForDone(60_000)
"""


def test_closing_the_viewer_mid_run_is_safe(viewer):
    done = subprocess.run(
        [sys.executable, "-c", CLOSE_MID_RUN], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
