"""The napari plugin: the only package that imports napari, magicgui or Qt.

Each solver is first a plain function from a layer to layer data, in `layer_functions`; the widgets
run the same tasks in the background.
"""
