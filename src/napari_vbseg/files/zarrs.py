"""Reading OME-Zarr.

The few fields that are needed are read as they stand, because many files in use would fail a
check against the whole schema.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.validation import InputError
from .lazy import lazy_array
from .picture import UNKNOWN, Picture
from .stored import (
    RECORD_KEY,
    Record,
    StoredImage,
    as_recorded,
    as_written,
    in_series,
    stored_picture,
)
from .units import calibrated

ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
ROLE_OF_TYPE = {"time": "T", "channel": "C"}
KNOWN_VERSION = re.compile(r"0\.[1-6](?![0-9])")


def is_zarr(path: Path) -> bool:
    marked = any((path / mark).is_file() for mark in ZARR_MARKS)
    return marked or (path.suffix.lower() == ".zarr" and path.is_dir())


def _open(path: Path) -> Any:
    import zarr

    if not any((path / mark).is_file() for mark in ZARR_MARKS):
        raise InputError(f"{path.name} is not a whole Zarr folder: it has no zarr.json or .zgroup.")
    return zarr.open(path, mode="r")


def _ome(node: Any) -> Any:
    """Version 0.5 keeps under "ome" what 0.4 has at the top."""
    return node.attrs.get("ome", node.attrs)


def _role(axis: dict[str, Any]) -> str:
    name = str(axis["name"]).upper()
    return ROLE_OF_TYPE.get(axis.get("type", ""), name if len(name) == 1 else UNKNOWN)


def _axes_and_steps(multiscale: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """The axes of the finest level, and its transformations in the order in which they apply."""
    steps = multiscale["datasets"][0].get("coordinateTransformations", [])
    further = multiscale.get("coordinateTransformations", [])
    if "coordinateSystems" not in multiscale:
        # Before version 0.4 an axis was a bare name, and before 0.3 there were always these five.
        axes = multiscale.get("axes", "tczyx")
        return [{"name": a} if isinstance(a, str) else a for a in axes], [*steps, *further]
    # From version 0.6 the further ones lead to other coordinate systems than the image's own.
    output = steps[0].get("output") if steps else None
    name = output.get("name") if isinstance(output, dict) else output
    systems = multiscale["coordinateSystems"]
    own = next((system for system in systems if system["name"] == name), systems[0])
    return own["axes"], steps


def _scale_and_shift(path: Path, steps: list[Any], scale: Any, shift: Any) -> tuple[Any, Any]:
    for step in steps:
        if step["type"] == "sequence":
            scale, shift = _scale_and_shift(path, step["transformations"], scale, shift)
        elif step["type"] == "scale":
            scale, shift = scale * step["scale"], shift * step["scale"]
        elif step["type"] == "translation":
            shift = shift + step["translation"]
        elif step["type"] != "identity":
            raise InputError(
                f"{path.name} places its voxels by a transformation of the type '{step['type']}', "
                "from which their size cannot be read. Export it with a scale and a translation."
            )
    return scale, shift


def _read_image(path: Path, group: Any, multiscale: dict[str, Any], reorder: bool) -> Picture:
    record = group.attrs.get(RECORD_KEY, {})
    array = group[multiscale["datasets"][0]["path"]]
    axes, steps = _axes_and_steps(multiscale)
    roles = "".join(map(_role, axes))
    data = lazy_array(array, path, array.chunks)
    picture = stored_picture(path, *as_written(data, roles, record, reorder))

    channels = _ome(group).get("omero", {}).get("channels", [])
    names = tuple(str(channel.get("label", "")) for channel in channels)
    if any(names) and len(names) == picture.size("C"):
        picture = replace(picture, channel_names=names)
    scale, shift = _scale_and_shift(path, steps, np.ones(len(axes)), np.zeros(len(axes)))
    measures = {
        role: (abs(float(step)), axis.get("unit"))
        for role, step, axis in zip(roles, scale, axes, strict=True)
    }
    # Every axis must have a scale, so 1 with no unit among axes that have one means "not known".
    if measures.get("Z") == (1, None) and measures["X"][1]:
        del measures["Z"]
    picture = calibrated(picture, measures)
    if shift.any() and (scale > 0).all():
        voxels = dict(zip(roles, shift / scale, strict=True))
        sizes = zip("ZYX", picture.spacing or (1, 1, 1), strict=True)
        z, y, x = (float(f"{voxels.get(role, 0) * size:.15g}") for role, size in sizes)
        picture = replace(picture, origin=(z, y, x))
    return as_recorded(picture, record)


def _absent(path: Path, name: str, pixels: bool) -> Picture:
    raise InputError(f"{path.name} lists {name}, but that folder is missing.")


def _images_in(path: Path, group: Any) -> Iterator[StoredImage]:
    """Those of an image, a plate, a well, or the collection that bioformats2raw writes."""
    ome = _ome(group)
    version = str(group.attrs.get("ome", {}).get("version", "0.5"))
    if not KNOWN_VERSION.match(version):
        raise InputError(f"{path.name} is OME-Zarr {version}, and versions up to 0.6 are read.")
    # Further pyramids of one array are the same image.
    pyramids = {own["datasets"][0]["path"]: own for own in reversed(ome.get("multiscales", []))}
    for multiscale in (own for own in ome.get("multiscales", []) if own in pyramids.values()):
        read = partial(_read_image, path, group, multiscale)
        is_in_plate = "/" in group.path
        yield StoredImage((path,), read, group.path if is_in_plate else multiscale.get("name", ""))
    members = ome.get("plate", {}).get("wells") or ome.get("well", {}).get("images") or []
    names = [member["path"] for member in members]
    if "bioformats2raw.layout" in ome and not (names or pyramids):
        names = sorted((name for name in group.group_keys() if name.isdecimal()), key=int)
    for name in names:
        if name in group:
            yield from _images_in(path, group[name])
        else:
            yield StoredImage((path,), partial(_absent, path, name), name)


def zarr_record(path: Path) -> Record:
    return _open(path).attrs.get(RECORD_KEY, {})


def zarr_images(path: Path) -> list[StoredImage]:
    """The finest level of each OME-Zarr image, or a bare Zarr array. They are always lazy."""
    node = _open(path)
    if hasattr(node, "shape"):
        bare = stored_picture(path, lazy_array(node, path, node.chunks))
        return [StoredImage((path,), lambda pixels: bare)]
    if images := in_series(list(_images_in(path, node))):
        return images
    raise InputError(
        f"{path.name} is not an OME-Zarr image, plate or well. If it is a collection, give the "
        "folder of one image inside it."
    )
