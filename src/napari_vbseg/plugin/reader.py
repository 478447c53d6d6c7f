"""Opening OME-TIFF and OME-Zarr in napari: every image of a file, at its size and in its place."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import loaded
from ..core.validation import InputError
from ..files.picture import Picture
from ..files.reading import picture_from, read_record, stored_images
from ..files.stored import StoredImage
from .layers import LayerData
from .picture_layers import geometry_for, metadata_for
from .result_layers import label_style

# Lazy labels cannot be painted on, so they are loaded up to this size.
MAX_LOADED_BYTES = 2**29


def _with_colours_last(picture: Picture) -> Picture:
    data = np.moveaxis(picture.data, picture.axes.index("C"), -1)
    return replace(picture, data=data, axes=picture.axes.replace("C", "") + "C")


def image_layer(image: StoredImage) -> LayerData:
    name = re.sub(r"(\.ome|\.nii)?\.\w+$", "", image.files[0].name, flags=re.IGNORECASE)
    name += f" {image.name or image.number}" * (image.number is not None)
    picture, record = picture_from(image), read_record(image.files[0])
    picture = _with_colours_last(picture) if picture.rgb else picture
    saved, metadata = record.get("layer") or {}, record.get("metadata") or {}
    ndim = len(picture.axes) - picture.rgb
    geometry = geometry_for(picture, ndim) | saved.get("geometry", {})
    state: dict[str, Any] = {"name": saved.get("name", name), **geometry}
    state["metadata"] = metadata_for(picture, geometry, metadata)
    if not record.get("labels"):
        return picture.data, state | {"rgb": picture.rgb}, "image"
    data = picture.data.astype(saved.get("dtype", picture.data.dtype))
    data = np.array(loaded(data)) if data.nbytes <= MAX_LOADED_BYTES else data
    return data, state | label_style(metadata.get("output", ""), metadata), "labels"


def read_layers(paths: str | Sequence[str]) -> list[LayerData]:
    """A layer for each image in the files. What was saved from Labels opens as Labels."""
    paths = [paths] if isinstance(paths, str) else paths
    images = {own.identity: own for path in paths for own in stored_images(path)}
    return [image_layer(image) for image in images.values()]


def get_reader(path: str | Sequence[str]) -> Callable[..., list[LayerData]] | None:
    """napari offers every folder, of which only those that hold an image are taken."""
    first = Path(path if isinstance(path, str) else path[0])
    try:
        return read_layers if first.is_file() or stored_images(first) else None
    except InputError:
        return read_layers if first.suffix.lower() == ".zarr" else None
