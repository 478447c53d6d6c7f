"""Writing OME-TIFF and OME-Zarr."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from ..core.arrays import Shape
from ..core.saving import PathLike, new_file
from ..core.validation import InputError
from .lazy import lazy_array, slabs
from .picture import ROLES, Picture
from .stored import RECORD_KEY, Record, rearranged, stand_in_roles
from .units import LENGTHS, MICROMETRE, in_unit

OME_TIFF_ENDINGS = (".ome.tif", ".ome.tiff")
OME_ZARR_ENDING = ".ome.zarr"
# A classic TIFF ends at 4 GB, and noise can grow a little when it is compressed.
BIGTIFF_BYTES = 3.5e9
# Readers of OME-TIFF take other units for micrometres, without converting.
TIFF_UNITS = ("nanometer", MICROMETRE, "millimeter", "centimeter", "meter")
ZARR_CHUNKS = {"T": 1, "C": 1, "Z": 16, "Y": 256, "X": 256}
CHANNEL_COLOURS = ("FF0000", "00FF00", "0000FF", "FF00FF", "00FFFF", "FFFF00")


def _value_range(data: Any) -> tuple[Any, Any]:
    """The least and the greatest finite value, with 0 among them."""
    finite = (values[np.isfinite(values)] for _, values in slabs(data))
    ranges = [(values.min(initial=0).item(), values.max(initial=0).item()) for values in finite]
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _stored_type(data: Any, narrow: bool) -> np.dtype[Any]:
    """A type that holds the same values; with ``narrow``, not a 64-bit integer, which OME lacks."""
    dtype = np.dtype(data.dtype).newbyteorder("=")
    if dtype.name in ("bool", "float16"):
        return np.dtype(np.uint8 if dtype.kind == "b" else np.float32)
    if not narrow or dtype.name not in ("int64", "uint64"):
        return dtype
    low, high = _value_range(data)
    for narrower in (np.int32, np.uint32):
        if np.iinfo(narrower).min <= low and high <= np.iinfo(narrower).max:
            return np.dtype(narrower)
    raise InputError("OME-TIFF cannot hold whole numbers beyond 32 bits. Save as .ome.zarr.")


def _ome_fields(picture: Picture, plane_shape: Shape) -> dict[str, Any]:
    """``plane_shape`` has the lengths of the axes along which the file's pages run."""
    fields: dict[str, Any] = {}
    if picture.spacing is not None:
        own = picture.unit
        unit = own if own is None or own in TIFF_UNITS else MICROMETRE
        symbol, planes = LENGTHS[unit][1] if unit else "pixel", dict[str, Any]()
        sizes, places = (in_unit(x, own, unit) for x in (picture.stated_spacing, picture.origin))
        for axis, role in enumerate("ZYX"):
            if role in picture.axes and sizes[axis] is not None:
                fields |= {f"PhysicalSize{role}": sizes[axis], f"PhysicalSize{role}Unit": symbol}
                if places:
                    steps = np.indices(plane_shape)[picture.axes.index("Z")] if role == "Z" else 0
                    along = np.broadcast_to(places[axis] + sizes[axis] * steps, plane_shape)
                    planes[f"Position{role}"] = along.ravel().tolist()
                    planes[f"Position{role}Unit"] = [symbol] * along.size
        fields |= {"Plane": planes} if planes else {}
    if picture.interval is not None:
        fields |= {"TimeIncrement": picture.interval, "TimeIncrementUnit": "s"}
    if picture.channel_names:
        # XML cannot hold control characters.
        names = ["".join(filter(str.isprintable, name)) for name in picture.channel_names]
        fields["Channel"] = {"Name": names}
    return fields


def _write_tiff(path: Path, picture: Picture, record: Record) -> None:
    dtype = _stored_type(picture.data, narrow=True)
    # Viewers show colour rightly only in 8 bits; deeper colour is three channels.
    is_colour = picture.rgb and dtype == np.uint8 and not picture.channel_names
    axes, data = picture.axes, picture.data
    plane_shape = tuple(1 if is_colour and a == "C" else picture.size(a) for a in axes[:-2])
    if is_colour:
        axes = axes.replace("C", "") + "S"
        data = rearranged(data, picture.axes, axes.replace("S", "C"))

    def pages() -> Iterator[NDArray[Any]]:
        for _, values in slabs(data):
            yield from values.astype(dtype, order="C").reshape(-1, *data.shape[-2:])

    def colour_pages() -> Iterator[NDArray[Any]]:
        return (np.ascontiguousarray(data[place]) for place in np.ndindex(data.shape[:-3]))

    annotation = {"Namespace": "napari-vbseg", RECORD_KEY: json.dumps(record)}
    tifffile.imwrite(
        path,
        colour_pages() if is_colour else pages(),
        shape=data.shape,
        dtype=dtype,
        ome=True,
        bigtiff=data.size * dtype.itemsize > BIGTIFF_BYTES,
        photometric="rgb" if is_colour else "minisblack",
        compression="zlib",
        metadata={"axes": axes, **_ome_fields(picture, plane_shape), "MapAnnotation": annotation},
    )


def _zarr_channels(picture: Picture) -> dict[str, Any] | None:
    """Names go with display settings, of which a colour and a range are required."""
    if not picture.channel_names:
        return None
    channels = []
    for index, name in enumerate(picture.channel_names):
        place = tuple(index if role == "C" else slice(None) for role in picture.axes)
        low, high = _value_range(picture.data[place])
        high = high if high > low else 1
        colour = CHANNEL_COLOURS[index % len(CHANNEL_COLOURS)]
        window = {"min": low, "start": low, "max": high, "end": high}
        alone = picture.size("C") == 1
        channels.append({"label": name, "color": "FFFFFF" if alone else colour, "window": window})
    return {"channels": channels}


def empty_zarr(path: Path, picture: Picture, record: Record, chunks: Mapping[str, int]) -> Any:
    """Make an OME-Zarr for a picture, and return its array, which is yet to be filled."""
    from yaozarrs import DimSpec, v05
    from yaozarrs.write.v05 import prepare_image

    unit = picture.unit if picture.spacing else None
    steps = {
        role: {"scale": size, "unit": unit}
        for role, size in zip("ZYX", picture.spacing or (1, 1, 1), strict=True)
    }
    if picture.depth_assumed:
        steps["Z"] = {"scale": 1, "unit": None}
    for role, place in zip("ZYX", picture.origin or (), strict=False):
        steps[role]["translation"] = 0 if role == "Z" and picture.depth_assumed else place
    if picture.interval is not None:
        steps["T"] = {"scale": picture.interval, "unit": "second"}
    dims = [DimSpec.model_validate({"name": a.lower(), **steps.get(a, {})}) for a in picture.axes]
    # Labels too are a plain image. Given a label image that stands alone, napari-ome-zarr looks
    # for its parent two folders up, and writes a file there.
    image = v05.Image.model_validate(
        {"multiscales": [v05.Multiscale.from_dims(dims)], "omero": _zarr_channels(picture)}
    )
    dtype = _stored_type(picture.data, narrow=False)
    _, arrays = prepare_image(
        path,
        image,
        (picture.data.shape, dtype),
        extra_attributes={RECORD_KEY: record},
        chunks=tuple(chunks[role] for role in picture.axes),
        writer="zarr",
    )
    (array,) = arrays.values()
    return array


def write_zarr(path: Path, picture: Picture, record: Record) -> Any:
    array = empty_zarr(path, picture, record, ZARR_CHUNKS)
    for index, values in slabs(picture.data, ZARR_CHUNKS["Z"] if "Z" in picture.axes else 1):
        array[index] = values.astype(array.dtype, copy=False)
    return array


def _check(picture: Picture, labels: bool) -> None:
    dtype, channels = np.dtype(picture.data.dtype), picture.size("C")
    if dtype.kind not in ("bui" if labels else "buif"):
        wanted = "Labels must be whole numbers" if labels else "An image must hold real numbers"
        raise InputError(f"{wanted}, not {dtype.name} values.")
    if 0 in picture.data.shape:
        raise InputError(f"The image is empty: its shape is {picture.data.shape}.")
    if picture.unit is not None and picture.unit not in LENGTHS:
        raise InputError(f"The unit must be one of {', '.join(LENGTHS)}, not {picture.unit!r}.")
    if len(picture.channel_names) not in (0, channels):
        raise InputError(f"There are {len(picture.channel_names)} names for {channels} channels.")
    if picture.rgb and channels != 3:
        raise InputError(f"A colour image must have 3 channels, not {channels}.")


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise InputError(f"The metadata must be JSON, which cannot hold a {type(value).__name__}.")


def as_stored(
    picture: Picture, path: Path, labels: bool, metadata: Any = None, layer: Any = None
) -> tuple[Picture, Record]:
    """A picture with its axes in OME's order, and the record of what OME has no place for."""
    _check(picture, labels)
    own: dict[str, Any]
    own = {"axes": picture.axes, "unit": picture.unit, "rgb": picture.rgb, "labels": labels}
    own |= {"depth_assumed": picture.depth_assumed, "origin": picture.origin, "layer": layer}
    record = json.loads(json.dumps({**own, "metadata": metadata}, default=_plain))
    data = picture.data
    if not hasattr(data, "transpose"):
        data = lazy_array(data, path, getattr(data, "chunks", data.shape))
    roles = stand_in_roles(picture.axes)
    axes = "".join(role for role in ROLES if role in roles)
    return replace(picture, data=rearranged(data, roles, axes), axes=axes), record


def write_picture(
    path: PathLike,
    picture: Picture,
    *,
    labels: bool = False,
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    layer: Mapping[str, Any] | None = None,
) -> None:
    """Write a picture whole or not at all, a few planes at a time, with lossless compression.

    Parameters
    ----------
    path
        Its ending, .ome.tif or .ome.zarr, chooses the format.
    picture
        Its axes are stored in the order TCZYX, with unknown ones as Z, T and C where those are
        free. `read_picture` gives them back as they were.
    labels
        Whether the values name classes or objects, and so must be whole numbers.
    metadata
        JSON to keep in the file, for `read_metadata`.
    overwrite
        Whether to replace what is at ``path``, rather than raise `InputError`.
    layer
        JSON with which the napari plugin opens the file as the layer that it was saved from.
    """
    name = Path(path).name.lower()
    if not name.endswith((*OME_TIFF_ENDINGS, OME_ZARR_ENDING)):
        raise InputError(f"The name {Path(path).name} must end in .ome.tif or .ome.zarr.")
    stored, record = as_stored(picture, Path(path), labels, metadata, layer)
    with new_file(path, overwrite) as temporary:
        (write_zarr if name.endswith(OME_ZARR_ENDING) else _write_tiff)(temporary, stored, record)
