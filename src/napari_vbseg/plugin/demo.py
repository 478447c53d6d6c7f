"""napari with a real micrograph, the guided dock, and its run under way."""

import napari

from .widgets.guide import Guide


def start_demo(viewer: napari.Viewer) -> Guide:
    _, guide = viewer.window.add_plugin_dock_widget("napari-vbseg", "Start here")
    guide.try_sample()
    guide.solver.run()
    return guide


def show_demo() -> None:
    start_demo(napari.Viewer(title="VBSeg demo"))
    napari.run()
