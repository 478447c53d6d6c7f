"""Viewer tests run where Qt can open a window, on a virtual display if there is no real one."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from napari_vbseg.plugin.display import why_no_viewer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("seeded")

# make_napari_viewer resets napari's settings, which must not be the developer's own.
os.environ["NAPARI_CONFIG"] = str(Path(tempfile.mkdtemp()) / "settings.yaml")

if sys.platform == "linux" and not os.environ.get("DISPLAY") and shutil.which("Xvfb"):
    from pyvirtualdisplay import Display

    atexit.register(Display(size=(1600, 1000)).start().stop)

NO_VIEWER = why_no_viewer()
if NO_VIEWER and os.environ.get("VBSEG_REQUIRE_VIEWER"):
    raise pytest.UsageError(f"The viewer tests are required, but {NO_VIEWER}.")
pytest_plugins = [] if NO_VIEWER else ["pytestqt.plugin", "napari.utils._testsupport"]


def pytest_collection_modifyitems(items):
    for item in items:
        if NO_VIEWER and "viewer" in item.fixturenames:
            item.add_marker(pytest.mark.skip(reason=f"needs a viewer, but {NO_VIEWER}"))


@pytest.fixture
def viewer(make_napari_viewer):
    return make_napari_viewer()
