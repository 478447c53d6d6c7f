"""Masks and strokes, from the layers that they were drawn in, as they lie over an image."""

from typing import Any

import numpy as np
from napari.layers import Layer, Shapes
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from skimage.draw import polygon2mask

from ..core.arrays import Booleans, Floats, Shape, is_lazy, loaded
from ..core.validation import InputError, check_memory
from ..files.lazy import sliceable
from ..files.picture import Picture, with_named_axes
from ..workflow.annotations import aligned, axes_by_shape
from .layers import finest_data, layer_shape, to_world

ELLIPSE_CORNERS = 256
# Grids that nowhere lie further apart than this many pixels are the same.
SAME_GRID = 0.01


def _outline(corners: Floats, kind: str, count: int) -> Floats:
    if kind != "ellipse":
        return corners
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)[:, None]
    across, along = (corners[1] - corners[0]) / 2, (corners[3] - corners[0]) / 2
    return corners.mean(axis=0) + np.cos(angles) * across + np.sin(angles) * along


def _to_indices(drawing: Layer, image: Layer, axes: list[int]) -> Floats:
    """The homogeneous matrix from a drawing's last axes to these ``axes`` of an image."""
    spare = drawing.ndim - len(axes)
    units = [*drawing.units[:spare], *(image.units[axis] for axis in axes)]
    kept = [*axes, image.ndim]
    own = to_world(image, image.units)[np.ix_(kept, kept)]
    return np.linalg.solve(own, to_world(drawing, units)[spare:, spare:])


def outline_over(
    shapes: Shapes, number: int, image: Layer, ellipse_corners: int = ELLIPSE_CORNERS
) -> Floats | None:
    """A shape's corners as indices along the last axes of an image; None for a line."""
    count, kind = min(shapes.ndim, image.ndim), shapes.shape_type[number]
    if kind in ("line", "path"):
        return None
    matrix = _to_indices(shapes, image, list(range(image.ndim))[-count:])
    points = shapes.data[number][:, -count:] @ matrix[:-1, :-1].T + matrix[:-1, -1]
    return _outline(points, kind, ellipse_corners)


def _shapes_mask(shapes: Shapes, image: Layer) -> Booleans:
    """Shapes that all lie in one plane hold for every plane; otherwise each holds for its own."""
    shape, planes = layer_shape(image)[-shapes.ndim :], dict[Any, Booleans]()
    for number in range(shapes.nshapes):
        if (points := outline_over(shapes, number, image)) is None:
            continue
        if np.ptp(points[:, :-2], axis=0).max(initial=0) > 0.5:
            raise InputError("Draw the mask's shapes in the plane of the image's last two axes.")
        place = tuple(np.round(points[0, :-2]).astype(int).tolist())
        inside = polygon2mask(shape[-2:], points[:, -2:])
        planes[place] = planes.get(place, False) | inside
    if not planes:
        raise InputError(f"'{shapes.name}' has no rectangle, ellipse or polygon to mask with.")
    if len(planes) == 1:
        return planes[place]
    mask = np.zeros(shape, bool)
    for place, inside in planes.items():
        if all(0 <= i < size for i, size in zip(place, shape, strict=False)):
            mask[place] = inside
    return mask


def _painted_part(drawing: Layer, ndim: int) -> Any:
    """A layer's data without the leading axes that the image lacks: the one plane with paint."""
    data = sliceable(finest_data(drawing))
    if getattr(drawing, "rgb", False):
        data = data[..., :3].max(axis=-1)
    places = list(np.ndindex(data.shape[: max(data.ndim - ndim, 0)]))
    painted = [place for place in places if len(places) > 1 and data[place].any()]
    if len(painted) > 1:
        raise InputError(
            f"'{drawing.name}' has more axes than the image, and is painted at several places "
            "along them. Keep only one."
        )
    return data[(painted or places)[0]]


def _resampled(data: Any, to_image: Floats, shape: Shape) -> NDArray[Any]:
    """The value that is shown over the centre of each of an image's voxels; 0 beyond the edge."""
    check_memory(shape, 2 * data.dtype.itemsize)
    values = loaded(data)
    values = values.view(np.uint8) if values.dtype == bool else values
    return ndimage.affine_transform(
        values, np.linalg.inv(to_image), output_shape=shape, order=0, mode="grid-constant"
    )


def _labels_over(
    drawing: Layer, image: Layer, picture: Picture, name: str
) -> tuple[Any, list[int]]:
    """A layer's values on an image's grid, and the axes of the image that they run along."""
    data, whole = _painted_part(drawing, image.ndim), layer_shape(image)
    axes = list(range(image.ndim))[-data.ndim :]
    # napari pairs the last axes. A drawing that only lacks the channel axis is meant otherwise.
    roles = next(axes_by_shape(data.shape, picture), "")
    if data.ndim == len(roles) < image.ndim and data.shape != whole[-data.ndim :]:
        axes = [picture.axes.index(role) for role in roles]
    matrix, shape = _to_indices(drawing, image, axes), tuple(whole[axis] for axis in axes)
    drift = np.abs(matrix - np.eye(len(matrix))) @ [*shape, 1]
    is_short = any(1 < own < size for own, size in zip(data.shape, shape, strict=True))
    if is_short and drift.max() < SAME_GRID:
        raise InputError(
            f"The {name} layer '{drawing.name}' has shape {data.shape}, but the image has "
            f"shape {shape}. It seems to belong to another image."
        )
    if data.shape == shape and drift.max() < SAME_GRID:
        # A copy, since the user may go on drawing.
        return data if is_lazy(data) else np.array(data), axes
    values = _resampled(data, matrix, shape)
    if not values.any() and data.any():
        raise InputError(f"Nothing that is painted in '{drawing.name}' lies over '{image.name}'.")
    return values, axes


def _only_adds_last_axes(drawing: Layer, image: Layer) -> bool:
    """As in a mask that was saved as (y, x, 1), which napari cannot show over its image."""
    own, theirs = layer_shape(drawing), layer_shape(image)
    return own[: len(theirs)] == theirs and set(own[len(theirs) :]) == {1}


def drawn(given: Layer | ArrayLike | None, image: Layer, picture: Picture, name: str) -> Any:
    """What the viewer shows over an ``image`` layer, `aligned` with the ``picture`` of that."""
    if not isinstance(given, Layer):
        return aligned(with_named_axes(given), picture, name)
    if not isinstance(given, Shapes) and _only_adds_last_axes(given, image):
        return aligned(np.array(finest_data(given)), picture, name)
    if isinstance(given, Shapes):
        values = _shapes_mask(given, image)
        axes = list(range(image.ndim))[-values.ndim :]
    else:
        values, axes = _labels_over(given, image, picture, name)
    return values[tuple(slice(None) if axis in axes else None for axis in range(picture.data.ndim))]
