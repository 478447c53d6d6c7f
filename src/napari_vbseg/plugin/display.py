"""Whether this machine can open a viewer."""

import os
import subprocess
import sys

_PROBE = """
from qtpy.QtGui import QOpenGLContext
from qtpy.QtWidgets import QApplication
app = QApplication([])
if app.platformName() in ("offscreen", "minimal") or not QOpenGLContext().create():
    raise SystemExit("OpenGL is not available")
"""


def why_no_viewer() -> str | None:
    """The reason that napari cannot open here, or None if it can."""
    has_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform == "linux" and not has_screen:
        return "there is no display"
    # Qt aborts the process when it lacks a system library, so it is tried in another one.
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True)
    if probe.returncode == 0:
        return None
    lines = probe.stderr.strip().splitlines() or ["no message"]
    return f"Qt cannot start ({next((line for line in lines if 'qt.qpa' in line), lines[-1])})"
