"""A layer as plain values, and back."""

import inspect
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pint
from napari import layers
from napari.layers import Image, Labels, Layer
from napari.utils.colormaps import Colormap, CyclicLabelColormap, DirectLabelColormap

from ...core.arrays import is_lazy, loaded, unwrapped
from ...measure.inspection.limits import Limits, RegionLimits
from ...measure.objects.edits import Edit
from ...workflow.encoding import Kind, records
from ...workflow.inspecting import InspectionOptions
from ...workflow.saved_results import RESULT_KINDS
from ..layer_pictures import picture_of
from ..layers import GEOMETRY, PATH_KEY, Origin, geometry_of, own_record
from ..picture_layers import metadata_for
from ..reader import MAX_LOADED_BYTES
from ..sources import Source

# The keywords of any kind of layer that are kept, and what can only be set once it exists.
KEYWORDS = (
    *(*GEOMETRY, "affine", "name", "visible", "opacity", "blending", "projection_mode", "ndim"),
    *("rgb", "multiscale", "colormap", "contrast_limits", "gamma", "rendering", "iso_threshold"),
    *("attenuation", "interpolation2d", "interpolation3d", "shading", "out_of_slice_display"),
    *("shape_type", "z_index", "edge_color", "edge_width", "face_color", "border_color"),
    *("border_width", "size", "symbol", "shown", "length", "graph"),
)
ATTRIBUTES = ("features", "feature_defaults", "contour", "selected_label", "brush_size")


def _plain(value: Any) -> Any:
    """Without napari's enumerations, whether alone or in an array."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        value = value.tolist()
    if isinstance(value, list):
        return [*map(_plain, value)]
    if isinstance(value, Mapping):
        return {key: _plain(own) for key, own in value.items()}
    return value.value if isinstance(value, Enum) else value


def _columns(table: pd.DataFrame) -> dict[Any, Any]:
    def values(column: Any) -> Any:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "buif":
            return column.to_numpy()
        return [None if own is pd.NA else own for own in column.tolist()]

    return {name: [str(column.dtype), values(column)] for name, column in table.items()}


def _table(columns: Mapping[Any, Any]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(own, dtype=kind) for name, (kind, own) in columns.items()})


def _colours(kind: type[Any], *names: str) -> dict[str, Kind]:
    def parts(colormap: Any) -> dict[str, Any]:
        return {name: _plain(getattr(colormap, name)) for name in names}

    return {kind.__name__: Kind(kind, parts, lambda own: kind(**own))}


UNITS = pint.get_application_registry()
WORK_KINDS = {
    **RESULT_KINDS,
    **records(Edit, Origin, Source, InspectionOptions, Limits, RegionLimits),
    **_colours(
        Colormap,
        "name",
        "colors",
        "controls",
        "interpolation",
        "nan_color",
        "low_color",
        "high_color",
    ),
    **_colours(CyclicLabelColormap, "colors", "seed", "background_value"),
    **_colours(DirectLabelColormap, "color_dict"),
    "table": Kind(pd.DataFrame, _columns, _table),
    "path": Kind(type(Path()), str, Path),
    "unit": Kind(type(UNITS.pixel), str, UNITS.Unit),
    "slice": Kind(slice, lambda own: [own.start, own.stop], lambda own: slice(*own)),
    "layer": Kind(UUID, str, UUID),
}


def _metadata(layer: Layer) -> dict[str, Any]:
    """With what is known from the layer's file, to which the reopened one has no link."""
    metadata = dict(layer.metadata)
    if path := layer.source.path:
        metadata[PATH_KEY] = str(path)
    if isinstance(layer, Image | Labels) and "calibration" not in own_record(layer):
        metadata |= metadata_for(picture_of(layer), geometry_of(layer), own_record(layer))
    return metadata


def _data(data: Any, is_painted_on: bool) -> Any:
    if not hasattr(data, "dtype") or hasattr(data, "shapes"):
        return [_data(part, is_painted_on) for part in data]
    data = unwrapped(data)
    return np.array(data) if is_painted_on and not is_lazy(data) else data


def layer_record(layer: Layer) -> dict[str, Any]:
    """What the user can edit is copied, so that they may go on while it is written."""
    data, state, kind = layer.as_layer_data_tuple()
    keywords = {name: _plain(state[name]) for name in KEYWORDS if name in state}
    keywords |= {"colormap": layer.colormap} if "colormap" in keywords else {}
    later = {name: getattr(layer, name) for name in ATTRIBUTES if hasattr(layer, name)}
    return {
        "kind": kind,
        "id": layer.unique_id,
        "data": _data(data, not isinstance(layer, Image)),
        "keywords": keywords,
        "attributes": {k: v.copy() if isinstance(v, pd.DataFrame) else v for k, v in later.items()},
        "metadata": _metadata(layer),
    }


def new_layer(record: Mapping[str, Any]) -> Layer:
    """Without its attributes, some of which napari takes only once the layer is in a viewer."""
    data, kind = record["data"], record["kind"]
    known = inspect.signature(getattr(layers, kind.title())).parameters
    keywords = {name: own for name, own in record["keywords"].items() if name in known}
    if kind == "labels" and not isinstance(data, list) and data.nbytes <= MAX_LOADED_BYTES:
        data = np.array(loaded(data))
    if kind in ("points", "shapes") and not len(data):
        keywords = {k: v for k, v in keywords.items() if k in (*GEOMETRY, "affine") or np.size(v)}
    data = tuple(data) if kind == "surface" else data
    return Layer.create(data, keywords | {"metadata": dict(record["metadata"])}, kind)


def finish_layer(layer: Layer, record: Mapping[str, Any]) -> None:
    """Open widgets may have changed its metadata when it was added."""
    layer.metadata = dict(record["metadata"])
    for name, value in record["attributes"].items():
        if name in ATTRIBUTES and not getattr(value, "empty", False):
            setattr(layer, name, value)
