"""Viewer tests run where Qt can open a window, on a virtual display if there is no real one."""

import atexit
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
from doors import Given, by_command, by_function, by_widget
from hypothesis import settings
from typer.testing import CliRunner

from napari_vbseg.cli import app
from napari_vbseg.plugin.display import why_no_viewer
from napari_vbseg.plugin.warm_up import warm_up

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("seeded")

# make_napari_viewer resets napari's settings, which must not be the developer's own.
os.environ["NAPARI_CONFIG"] = str(Path(tempfile.mkdtemp()) / "settings.yaml")

if sys.platform == "linux" and not os.environ.get("DISPLAY") and shutil.which("Xvfb"):
    from pyvirtualdisplay import Display

    atexit.register(Display(size=(1600, 1000)).start().stop)

NO_HURRY = 120_000
NO_VIEWER = why_no_viewer()
if NO_VIEWER and os.environ.get("VBSEG_REQUIRE_VIEWER"):
    raise pytest.UsageError(f"The viewer tests are required, but {NO_VIEWER}.")
pytest_plugins = [] if NO_VIEWER else ["pytestqt.plugin", "napari.utils._testsupport"]


def pytest_collection_modifyitems(items):
    for item in items:
        if NO_VIEWER and "viewer" in item.fixturenames:
            item.add_marker(pytest.mark.skip(reason=f"needs a viewer, but {NO_VIEWER}"))


@pytest.fixture(scope="session", autouse=True)
def warmed_up():
    """A solver in the background would disturb the tests that watch or patch one."""
    warm_up().join()


@pytest.fixture
def vbseg(tmp_path, monkeypatch):
    """Runs the command in a new working folder, which has an empty folder "in"."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()

    def invoke(*arguments, status=0):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    return invoke


@pytest.fixture
def model():
    """A viewer without a window, which knows the installed plugins."""
    from napari.components import ViewerModel
    from npe2 import PluginManager

    PluginManager.instance().discover()
    return ViewerModel()


@pytest.fixture
def viewer(make_napari_viewer):
    return make_napari_viewer()


@pytest.fixture
def dock(viewer, qtbot):
    """Opens a widget by its name in the menu, and waits for its runs at the end."""
    from qtpy.QtCore import QThreadPool

    yield lambda name: viewer.window.add_plugin_dock_widget("napari-vbseg", name)[1]
    assert QThreadPool.globalInstance().waitForDone(NO_HURRY)
    qtbot.wait(20)


def press_run(qtbot, widget):
    widget.run_button.native.click()
    qtbot.waitUntil(lambda: not widget.running, timeout=NO_HURRY)
    assert widget.run_button.enabled
    return f"{widget.status.value} {widget.details.value}".strip()


@pytest.fixture
def run(viewer, qtbot):
    return partial(press_run, qtbot)


@pytest.fixture(params=["function", "widget", "command"])
def door(request, tmp_path_factory):
    """Calls a solver with the fields of `Given`. A refusal of any kind raises `InputError`."""
    if request.param == "function":
        return lambda *args, **given: by_function(Given(*args, **given))
    if request.param == "command":
        folder = partial(tmp_path_factory.mktemp, "batch")
        return lambda *args, **given: by_command(Given(*args, **given), folder())
    if NO_VIEWER:
        pytest.skip(f"needs a viewer, but {NO_VIEWER}")
    from napari.components import ViewerModel

    from napari_vbseg.plugin.widgets.deconvolve import DeconvolveWidget
    from napari_vbseg.plugin.widgets.denoise import DenoiseWidget
    from napari_vbseg.plugin.widgets.segment import SegmentWidget

    kinds = {"segment": SegmentWidget, "denoise": DenoiseWidget}
    qtbot = request.getfixturevalue("qtbot")

    # A window for each of the hundreds of calls would take minutes.
    def through_widget(*args, **given):
        viewer, case = ViewerModel(), Given(*args, **given)

        def dock():
            widget = kinds.get(case.solver, DeconvolveWidget)(viewer)
            qtbot.addWidget(widget.native)
            return widget

        return by_widget(case, viewer, dock, partial(press_run, qtbot))

    return through_widget


@pytest.fixture
def settle(viewer, qtbot):
    """Waits for the run that an edit sets off."""

    def wait(widget, edit):
        before = widget.result
        edit()
        qtbot.waitUntil(
            lambda: widget.result is not before and not widget.running, timeout=NO_HURRY
        )

    return wait


@pytest.fixture
def file_dialog(viewer, monkeypatch):
    """Makes the dialogs that open and save files answer with a path."""
    from qtpy.QtWidgets import QFileDialog

    def answer(path):
        for name in ("getOpenFileName", "getSaveFileName"):
            monkeypatch.setattr(QFileDialog, name, lambda *_: (str(path), ""))

    return answer
