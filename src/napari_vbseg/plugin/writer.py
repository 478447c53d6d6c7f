"""Saving layers from napari as OME-TIFF and OME-Zarr."""

import gc
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels, Layer

from ..core.validation import InputError
from ..files.lazy import as_dask
from ..files.writing import OME_TIFF_ENDINGS, OME_ZARR_ENDING, write_picture
from .layer_pictures import picture_of
from .layers import LayerData, geometry_of, own_record, to_world

LONGEST_NAME = 60
# napari's own reader opens this type as Labels, and narrower ones as a grey image.
LABEL_TYPE = np.int32


def _stem_and_ending(name: str, usual: str) -> tuple[str, str]:
    for ending in (*OME_TIFF_ENDINGS, OME_ZARR_ENDING):
        if name.lower().endswith(ending):
            return name[: -len(ending)], name[-len(ending) :]
    return re.sub(r"\.(tiff?|zarr|ome)$", "", name, flags=re.IGNORECASE), usual


def _file_names(layer_names: Sequence[str]) -> list[str]:
    """Names that any file system takes, and that differ in more than their case."""
    names: list[str] = []
    for layer_name in layer_names:
        name = plain = re.sub(r"[^\w-]+", "_", layer_name)[:LONGEST_NAME].strip("_") or "layer"
        count = 1
        while name.casefold() in map(str.casefold, names):
            count += 1
            name = f"{plain}_{count}"
        names.append(name)
    return names


def _layers_behind(layers: Sequence[LayerData]) -> list[Layer]:
    """The layers that are being saved, which alone know the files that they came from.

    napari gives a writer only their state, in which the metadata is the layer's very object.
    """
    alive = {id(own.metadata): own for own in gc.get_objects() if _is_layer(own)}
    return [
        own
        if (own := alive.get(id(state.get("metadata")))) is not None and own.data is data
        else Layer.create(data, state, kind)
        for data, state, kind in layers
    ]


def _is_layer(anything: object) -> bool:
    # Not isinstance, which would wake proxies. A layer that failed to start has no metadata.
    return Layer in type(anything).__mro__ and hasattr(anything, "metadata")


def write_layer(path: Path, layer: Layer, overwrite: bool) -> None:
    picture, is_labels = picture_of(layer), isinstance(layer, Labels)
    saved: dict[str, Any] = {"name": layer.name}
    geometry = geometry_of(layer) | {"units": list(map(str, layer.units))}
    # OME has no rotation, flip or shear, and places only z, y and x. Other layers are saved
    # without their geometry, which may lack the calibration of their file.
    matrix = to_world(layer, layer.units)[:-1]
    shifted = {role for role, shift in zip(picture.axes, matrix[:, -1], strict=False) if shift}
    is_moved = shifted - set("ZYX") or not np.array_equal(matrix[:, :-1], np.eye(layer.ndim))
    if is_moved and picture.data.ndim - picture.rgb == layer.ndim:
        saved["geometry"] = geometry
    if is_labels and picture.data.dtype.itemsize < np.dtype(LABEL_TYPE).itemsize:
        saved["dtype"] = picture.data.dtype.name
        picture = replace(picture, data=as_dask(picture.data).astype(LABEL_TYPE))
    metadata = {key: own for key, own in own_record(layer).items() if key != "calibration"}
    write_picture(
        path, picture, labels=is_labels, metadata=metadata or None, overwrite=overwrite, layer=saved
    )


def _write_each(named: Path, layers: Sequence[LayerData], usual_ending: str) -> list[str]:
    stem, ending = _stem_and_ending(named.name, usual_ending)
    tails = [f"_{name}" for name in _file_names([state["name"] for _, state, _ in layers])]
    paths = [named.parent / f"{stem}{tail}{ending}" for tail in (tails if layers[1:] else [""])]
    for path in paths:
        # The save dialog has asked only about the name typed, and it never asks about a folder.
        if os.path.lexists(path) and (path != named or path.is_dir()):
            raise InputError(f"{path} already exists, so nothing was saved. Choose another name.")
    for path, layer in zip(paths, _layers_behind(layers), strict=True):
        write_layer(path, layer, overwrite=path == named)
    return [str(path) for path in paths]


def _write(named: Path, layers: Sequence[LayerData], usual_ending: str) -> list[str]:
    try:
        return _write_each(named, layers, usual_ending)
    except InputError as error:
        # napari takes any ValueError to mean that no plugin could write the layers.
        raise OSError(str(error)) from error


def write_ome_tiff(path: str, layers: Sequence[LayerData]) -> list[str]:
    """Write one layer to ``path``, or several to ``<stem>_<layer name>.ome.tif`` beside it."""
    return _write(Path(path), layers, OME_TIFF_ENDINGS[0])


def write_ome_zarr(path: str, layers: Sequence[LayerData]) -> list[str]:
    """Write one layer to ``path``, or several to ``<stem>_<layer name>.ome.zarr`` beside it."""
    return _write(Path(path), layers, OME_ZARR_ENDING)
