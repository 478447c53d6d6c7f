"""Which part of a layer the viewer shows, and moving it to another."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from numpy.typing import ArrayLike

from ..core.arrays import Region
from ..core.validation import InputError
from ..files.picture import Picture
from ..workflow.frames import Frame
from ..workflow.measurements import measured_steps
from .layers import layer_shape, voxel_size

# A preview of a slice takes this many planes on either side, whose light falls into it.
SLAB_REACH = 4
# After a jump the view is about this many pixels wide at most, in a canvas of this many.
CLOSE_UP, USUAL_CANVAS = 120, 600
# After a jump to an object, the view is at least this many times as wide as the object.
SURROUNDINGS = 3


def current_index(viewer: ViewerModel, layer: Layer) -> tuple[int, ...]:
    """The element of a layer that the sliders are nearest to."""
    point = np.round(layer.world_to_data(viewer.dims.point))
    last = np.array(layer_shape(layer)) - 1
    return tuple(np.clip(point, 0, last).astype(int).tolist())


def frame_at(index: tuple[int, ...], axes: str) -> Frame:
    place = dict(zip(axes, index, strict=False))
    return Frame(place.get("T", 0), place.get("C", 0))


def visible_region(viewer: ViewerModel, layer: Layer, axes: str, by_plane: bool) -> Region:
    """What is in view, with all channels and, unless planes are separate, a few more of them."""
    shape, index = layer_shape(layer), current_index(viewer, layer)
    shown = [axis - viewer.dims.ndim + layer.ndim for axis in viewer.dims.displayed]
    factors = layer.downsample_factors[layer.data_level] if layer.multiscale else 1
    low, high = np.round((layer.corner_pixels + np.array([[0], [1]])) * factors).astype(int)
    region = []
    for axis, (role, size) in enumerate(zip(axes, shape, strict=False)):
        reach = 0 if role == "T" or (by_plane and role == "Z") else SLAB_REACH
        if role == "C" or (viewer.dims.ndisplay == 3 and role in "YX"):
            region.append(slice(0, size))
        elif axis in shown and viewer.dims.ndisplay == 2:
            region.append(slice(low[axis], min(high[axis], size)))
        else:
            region.append(slice(max(index[axis] - reach, 0), min(index[axis] + reach + 1, size)))
    if any(region[axes.index(role)].stop - region[axes.index(role)].start < 2 for role in "YX"):
        raise InputError("The image is out of view.")
    return tuple(region)


def fit_visible(viewer: ViewerModel) -> None:
    viewer.fit_to_view(layers=[own for own in viewer.layers if own.visible] or None)


def shows_all(viewer: ViewerModel) -> bool:
    """Whether the view is zoomed just as `fit_visible` would leave it."""
    camera = viewer.scene.camera
    centre, zoom = camera.center, camera.zoom
    fit_visible(viewer)
    fitted, camera.center, camera.zoom = camera.zoom, centre, zoom
    return bool(np.isclose(zoom, fitted, rtol=0.05))


def jump_to(viewer: ViewerModel, layer: Layer, index: ArrayLike, width: float = CLOSE_UP) -> None:
    """Centre the view and the sliders on an element of a layer, and show ``width`` pixels or so."""
    place = np.array(viewer.dims.point, float)
    place[-layer.ndim :] = layer.data_to_world(np.asarray(index, float))
    for axis in viewer.dims.not_displayed:
        viewer.dims.set_point(axis, place[axis])
    viewer.scene.camera.center = tuple(place[list(viewer.dims.displayed)])
    viewer.scene.camera.zoom = USUAL_CANVAS / (max(width, CLOSE_UP) * voxel_size(layer)[-1])


def jump_to_row(
    viewer: ViewerModel, layer: Layer, picture: Picture, row: Mapping[str, Any]
) -> None:
    """Go to what a row of a table has measured in a layer's ``picture``, if it has a centroid."""
    index = current_index(viewer, layer)
    where = dict(zip(picture.axes, index, strict=False))
    where |= {role: row[name] for role, name in (("T", "time"), ("C", "channel")) if name in row}
    steps = measured_steps(picture)
    for role, step in steps.items():
        name = f"centroid_{role.lower()}"
        where[role] = row[name] / step if name in row else row["plane"]
    if not np.isnan(where["X"]):
        width = SURROUNDINGS * row.get("length", row.get("largest_diameter")) / steps["X"]
        jump_to(viewer, layer, [where[role] for role in picture.axes], width)
