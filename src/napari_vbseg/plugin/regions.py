"""Regions of a part as shapes in the viewer, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Layer, Shapes

from ..core.arrays import Floats
from ..core.validation import InputError
from ..files.picture import Picture
from ..measure.inspection.limits import RegionLimits
from ..workflow.measurements import measured_steps
from .layers import voxel_size
from .masks import outline_over

# With this many, an ellipse is off by 0.2% of its radius, and a recipe stays readable.
ELLIPSE_CORNERS = 48
# Corners are kept to this many decimals of a voxel.
DECIMALS = 3
EDGE_COLOUR = "#ff00ff"


def region_geometry(shapes: Shapes, number: int, layer: Layer, picture: Picture) -> dict[str, Any]:
    """The ``outline`` and ``axis`` of a shape that is drawn over a layer, in any of its planes."""
    points, steps = outline_over(shapes, number, layer, ELLIPSE_CORNERS), measured_steps(picture)
    if points is None:
        raise InputError(f"A line is no region. Remove it from '{shapes.name}'.")
    along = dict(zip(picture.axes[: layer.ndim][-points.shape[1] :], points.T, strict=True))
    spanned = [role for role in steps if role in along and np.ptp(along[role]) > 0.5]
    if len(spanned) != 2:
        raise InputError("Draw each region in one plane of the image, over two of z, y and x.")
    corners = np.column_stack([np.round(along[role], DECIMALS) * steps[role] for role in spanned])
    (axis,) = set("ZYX") - set(spanned)
    return {"outline": corners, "axis": axis.lower()}


def _corners(region: RegionLimits, layer: Layer, picture: Picture) -> Floats:
    """In the world, in the middle of the region's depth."""
    steps, axis = measured_steps(picture), region.axis.upper()
    if not set("ZYX") - {axis} <= set(steps):
        raise InputError(f"The region '{region.name}' needs a volume, but the image is 2-D.")
    spanned = zip("ZYX".replace(axis, ""), np.transpose(region.outline), strict=True)
    indices = {role: lengths / steps[role] for role, lengths in spanned}
    middle = np.mean(region.depth) / steps.get(axis, 1) if region.depth else picture.size(axis) / 2
    indices[axis] = int(middle)
    columns = np.broadcast_arrays(*(indices.get(role, 0) for role in picture.axes[: layer.ndim]))
    return np.array([layer.data_to_world(point) for point in np.column_stack(columns)])


def region_layer(regions: Sequence[RegionLimits], layer: Layer, picture: Picture) -> Shapes:
    """It is 2-D if the regions allow that, so that they show in every plane."""
    is_flat = picture.axes[: layer.ndim].endswith("YX") and all(own.axis == "z" for own in regions)
    ndim = 2 if is_flat else layer.ndim
    scale = voxel_size(layer)[-ndim:]
    return Shapes(
        [_corners(own, layer, picture)[:, -ndim:] / scale for own in regions] or None,
        ndim=ndim,
        shape_type="polygon",
        name="regions",
        scale=scale,
        units=layer.units[-ndim:],
        axis_labels=layer.axis_labels[-ndim:],
        edge_color=EDGE_COLOUR,
        face_color="transparent",
        edge_width=max(picture.size("X") / 200, 0.5),
    )
