"""What the plugin reads from any layer."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Layer, Shapes, Surface

from ..core.arrays import Floats, Shape, unwrapped

LayerData = tuple[Any, dict[str, Any], str]
GEOMETRY = ("scale", "translate", "rotate", "shear", "units", "axis_labels")
# The blending of what must show in the 3-D view although it lies within another layer.
ON_TOP = "translucent_no_depth"
# The entry in `layer.metadata` that says what an output is and how it was made.
METADATA_KEY = "vbseg"
# The entry of a layer of classes that holds the `Series` which it shows, for measurements.
SERIES_KEY = "vbseg series"
# The entry of an image that names the file or folder from which it was imported.
PATH_KEY = "vbseg path"
# The entry of a layer of classes that holds the `Origin` of the image that was segmented.
ORIGIN_KEY = "vbseg origin"


class Origin(NamedTuple):
    """The ``name`` of a layer's file or folder, with its ``path``; or else the layer's own name."""

    name: str
    path: Path | None

    @classmethod
    def of(cls, layer: Layer) -> "Origin":
        path = layer.source.path or layer.metadata.get(PATH_KEY)
        return cls(Path(path).name, Path(path).absolute()) if path else cls(layer.name, None)


def finest_data(layer: Layer) -> Any:
    """The full-resolution array, still lazy if the layer's is."""
    return unwrapped(layer.data[0] if layer.multiscale else layer.data)


def layer_shape(layer: Layer) -> Shape:
    """Without the colours of an RGB layer."""
    return tuple(finest_data(layer).shape[: layer.ndim])


def own_record(layer: Layer) -> dict[str, Any]:
    """What the plugin noted on one of its outputs; nothing for any other layer."""
    return layer.metadata.get(METADATA_KEY) or {}


def role_of(layer: Layer) -> str:
    """The first word of what an output is, such as "labels" for "labels red"."""
    return own_record(layer).get("output", "").partition(" ")[0]


def is_psf(layer: Layer) -> bool:
    return own_record(layer).get("output") == "PSF"


def to_world(layer: Layer, units: Sequence[Any]) -> Floats:
    """The homogeneous matrix from a layer's indices to the world, in ``units`` where they apply."""
    corners = np.array([layer.data_to_world(p) for p in np.eye(layer.ndim + 1, layer.ndim, -1)])
    corners *= [
        (1 * own).to(unit).magnitude if own.is_compatible_with(unit) else 1
        for own, unit in zip(layer.units, units, strict=True)
    ]
    matrix = np.eye(layer.ndim + 1)
    matrix[:-1] = np.column_stack([(corners[1:] - corners[0]).T, corners[0]])
    return matrix


def voxel_size(layer: Layer, unit: Any = None) -> Floats:
    """A voxel's extent along each axis in the world, in ``unit`` or else that of the last axis."""
    matrix = to_world(layer, [layer.units[-1] if unit is None else unit] * layer.ndim)
    return np.linalg.norm(matrix[:-1, :-1], axis=0)


def is_on_grid(layer: Layer, other: Layer) -> bool:
    """Whether each element of a layer lies over the same element of the other."""
    return layer_shape(layer) == layer_shape(other) and np.allclose(
        to_world(layer, other.units), to_world(other, other.units)
    )


def geometry_of(layer: Layer) -> dict[str, Any]:
    """The keywords that put a new layer exactly over this one."""
    geometry = {name: getattr(layer, name) for name in GEOMETRY}
    return geometry | {"affine": np.array(layer.affine.affine_matrix)}


def fingerprint(layer: Layer) -> int:
    """Changes with any edit of the data: brush, fill, undo or an assignment in the console."""
    checksum = 0
    for part in layer.data if isinstance(layer, Shapes | Surface) else [finest_data(layer)]:
        is_lazy = not isinstance(part, np.ndarray)
        checksum = zlib.crc32(
            str(id(part)).encode() if is_lazy else np.ascontiguousarray(part).data, checksum
        )
    return checksum
