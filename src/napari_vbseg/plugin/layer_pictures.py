"""A layer as a picture: the roles of its axes and its voxel size, from the layer or its file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer

from ..core.notes import Note
from ..core.validation import InputError
from ..files.colours import as_shown, without_alpha
from ..files.formats import file_images
from ..files.picture import ROLE_OF_LABEL, UNKNOWN, Picture, StatedOptics, as_voxel
from ..files.units import MICROMETRE, Measure, calibrated, length_unit
from .layers import finest_data, geometry_of, layer_shape, own_record, to_world, voxel_size

NAPARIS_READER = "napari"
OPEN_WITH_US = "Open it with the VBSeg reader to see"


def _roles_in_file(layer: Image | Labels, file: Picture) -> str | None:
    """The file's role for each of the layer's axes, if the two have the same shape."""
    shape = layer_shape(layer)
    if shape == file.data.shape:
        return file.axes
    stored = [(a, size) for a, size in zip(file.axes, file.data.shape, strict=True) if size > 1]
    # Colours are no axis of an RGB layer.
    without_colours = [(a, size) for a, size in stored if not (file.rgb and a == "C")]
    for axes in (stored, without_colours):
        if [size for _, size in axes] == [size for size in shape if size > 1]:
            roles = (role for role, _ in axes)
            return "".join(next(roles) if size > 1 else UNKNOWN for size in shape)
    return None


def _roles(layer: Image | Labels, in_file: str | None) -> str:
    roles = [UNKNOWN] * layer.ndim + ["C"] * getattr(layer, "rgb", False)

    def assign(role: str, candidates: list[int]) -> None:
        free = [axis for axis in candidates if roles[axis] == UNKNOWN]
        if len(free) == 1 and role not in roles:
            roles[free[0]] = role

    labelled = [ROLE_OF_LABEL.get(label.strip().lower()) for label in layer.axis_labels]
    named = [ROLE_OF_LABEL.get(str(name).lower()) for name in getattr(layer.data, "dims", ())]
    for stated in (labelled, named[: layer.ndim], in_file or ""):
        for role in "XYZCT":
            assign(role, [axis for axis, own in enumerate(stated) if own == role])
    for role in "XY":
        assign(role, [axis for axis, own in enumerate(roles) if own == UNKNOWN][-1:])
    for role, kind in (("T", "second"), ("Z", MICROMETRE)):
        assign(role, [axis for axis, own in enumerate(layer.units) if own.is_compatible_with(kind)])
    return "".join(roles)


def _measures(layer: Image | Labels, axes: str) -> dict[str, Measure]:
    """The layer's step along each axis for which it has one."""
    units = layer.units
    own = units[axes.index("X")]
    unit = (length_unit(str(own)) or MICROMETRE) if own.is_compatible_with(MICROMETRE) else None
    sizes = voxel_size(layer, unit or own).tolist()
    measures: dict[str, Measure] = {role: (sizes[axes.index(role)], unit) for role in "YX"}
    # If an unknown axis turns out to be Z, it is most likely the innermost.
    depth = axes.index("Z") if "Z" in axes else axes.rfind(UNKNOWN)
    # A z without a unit is not known if it is napari's default, or the pixel width as a guess.
    is_default = np.isclose(sizes[depth], (1, measures["X"][0]), atol=0).any()
    if depth >= 0 and (not unit or not is_default or units[depth].is_compatible_with(unit)):
        measures["Z"] = (sizes[depth], unit)
    if "T" in axes and units[time := axes.index("T")].is_compatible_with("second"):
        measures["T"] = ((sizes[time] * units[time]).to("second").magnitude, "s")
    # The sizes are differences of world coordinates, with the rounding errors of those.
    return {role: (float(f"{size:.12g}"), name) for role, (size, name) in measures.items()}


def _completed(picture: Picture, file: Picture) -> Picture:
    """The picture with whatever its layer lacks and its file has."""
    if "T" in picture.axes and picture.interval is None:
        picture = replace(picture, interval=file.interval)
    if "C" in picture.axes and picture.size("C") == file.size("C"):
        picture = replace(picture, channel_names=file.channel_names, rgb=picture.rgb or file.rgb)
    if picture.spacing is None and file.spacing is not None:
        picture = picture.with_spacing(file.stated_spacing, file.unit)
        return replace(picture, origin=picture.origin or file.origin)
    return picture


def _same_pixels(one: Picture, other: Picture) -> bool:
    if one.spacing is None or other.spacing is None:
        return False
    return np.allclose(one.spacing[1:], other.spacing[1:], atol=0)


def _with_file(picture: Picture, file: Picture) -> Picture:
    """Some readers take the file's pixel size, but leave out its unit or make up a z."""
    if not (picture.spacing and _same_pixels(picture, file)):
        return picture
    z, y, x = picture.stated_spacing or picture.spacing
    is_made_up = file.depth_assumed and z == 1
    return picture.with_spacing((None if is_made_up else z, y, x), picture.unit or file.unit)


def _calibration_in(geometry: Mapping[str, Any]) -> dict[str, Any]:
    """What a user changes on a layer to correct its axes or its voxel size."""
    ndim = len(geometry["scale"])
    linear = np.asarray(geometry.get("affine", np.eye(ndim + 1)))[:-1, :-1]
    sizes = np.linalg.norm(linear * np.asarray(geometry["scale"]), axis=0)
    return {
        "labels": list(geometry["axis_labels"]),
        "sizes": [float(f"{size:.9g}") for size in sizes],
        "units": list(map(str, geometry["units"])),
    }


def calibration_record(picture: Picture, geometry: Mapping[str, Any]) -> dict[str, Any]:
    """For a layer that shows a picture with a ``geometry`` that may say less, or something else."""
    kept = {name: getattr(picture, name) for name in ("axes", "unit", "interval", "channel_names")}
    kept |= {"spacing": picture.stated_spacing, "shape": list(np.shape(picture.data))}
    kept |= {"optics": list(picture.optics)} if picture.optics else {}
    return kept | {"layer": _calibration_in(geometry)}


def _as_recorded(layer: Image | Labels, picture: Picture) -> Picture:
    """With its `calibration_record`, as far as the layer has not been corrected since."""
    record = own_record(layer).get("calibration", {})
    if "layer" not in record or record["shape"] != list(picture.data.shape):
        return picture
    if optics := record.get("optics"):
        picture = replace(picture, optics=StatedOptics(*optics))
    now, then, spacing = _calibration_in(geometry_of(layer)), record["layer"], record["spacing"]
    if now["labels"] == then["labels"]:
        picture = replace(picture, channel_names=tuple(record["channel_names"]))
        picture = picture.with_axes(record["axes"])
    if (now["sizes"], now["units"]) == (then["sizes"], then["units"]):
        recorded = replace(picture, axes=record["axes"], interval=record["interval"])
        return recorded.with_spacing(spacing, record["unit"]).with_axes(picture.axes)
    depth = picture.axes.find("Z")
    is_unknown = spacing and spacing[0] is None and now["sizes"][depth] == then["sizes"][depth]
    if picture.spacing and depth >= 0 and is_unknown:
        return picture.with_spacing((None, *picture.spacing[1:]), picture.unit)
    return picture


def _placed(layer: Layer, picture: Picture) -> Picture:
    """With the layer's position, counted in its voxels."""
    corner = to_world(layer, [layer.units[-1]] * layer.ndim)[:-1, -1] / voxel_size(layer)
    axes = picture.axes[: layer.ndim]
    along = [axes.index(role) if role in axes else axes.rfind(UNKNOWN) for role in "ZYX"]
    voxels = np.array([corner[axis] if axis >= 0 else 0 for axis in along])
    if not voxels.any():
        return picture
    places = voxels * (picture.spacing or (1, 1, 1))
    return replace(picture, origin=as_voxel([float(f"{place:.12g}") for place in places]))


def _file_of(layer: Layer) -> tuple[Picture | None, tuple[Note, ...]]:
    """The header of the image that a layer was opened from, and what napari's reader left out."""
    if not layer.source.path or own_record(layer).get("calibration"):
        return None, ()
    try:
        image, *others = file_images(Path(layer.source.path).absolute())
        if layer.source.reader_plugin != NAPARIS_READER:
            return None if others else image.read(False), ()
        if len(image.files) == 1 and not image.is_first:
            shown = "napari's own reader shows the first position of a set, not that of this file."
            return None, (Note("first-position-shown", f"{shown} {OPEN_WITH_US} its own."),)
        note = Note(
            "several-series", f"Its file holds {len(others) + 1} images. {OPEN_WITH_US} them all."
        )
        return image.read(False), (note,) * bool(others)
    except InputError:
        return None, ()


def picture_of(layer: Image | Labels) -> Picture:
    """The layer's finest data, still lazy if it is, with its axes and voxel size.

    The picture's axes are the layer's, in order, and then C for the colours of an RGB layer. As
    in `read_picture`, alpha is left out, and three equal colours are one grey image with no C.
    """
    file, notes = _file_of(layer)
    is_bare = layer.source.reader_plugin == NAPARIS_READER
    in_file = _roles_in_file(layer, file) if file and is_bare else None
    rgb = getattr(layer, "rgb", False)
    picture = Picture(finest_data(layer), _roles(layer, in_file), rgb=rgb, notes=notes)
    picture = calibrated(picture, _measures(layer, picture.axes))
    if file and in_file:
        picture = _completed(picture, file)
    if file:
        picture = _with_file(replace(picture, optics=file.optics), file)
    if rgb and picture.size("C") == 4:
        picture = without_alpha(picture)
    picture = _placed(layer, _as_recorded(layer, picture))
    if file and in_file and file.palette is not None and isinstance(layer, Image) and not rgb:
        # napari's reader shows the numbers of a palette's colours, which are no intensities.
        picture = replace(picture, palette=file.palette)
    return as_shown(picture) if rgb or picture.palette is not None else picture
