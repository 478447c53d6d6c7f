"""A picture as frames: the 2-D images or 3-D stacks of each time point and channel."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import is_dask, loaded
from ..core.notes import Note
from ..core.saving import PathLike
from ..core.validation import InputError
from ..files.lazy import as_dask, sliceable
from ..files.picture import UNKNOWN, Picture, as_voxel, axes_agree
from ..files.spectra import read_spectra
from ..files.units import in_unit
from ..methods.result import Channel
from ..operators.varying_psf import Psf, VaryingPsf
from .recipe import Recipe

# An image's only unnamed axis may be channels if it is this short; otherwise it is depth.
MAX_CHANNELS = 4
TAKEN_AS_STACK = Note("axis-taken-for-z", "An axis that the image does not name was taken for Z.")


class Frame(NamedTuple):
    time: int
    channel: int


def assumed_axes(picture: Picture) -> str:
    """The picture's axes, with a role for each unnamed one that can hardly have another."""
    axes, shape = list(picture.axes), picture.data.shape
    open_axes = [a for a, role in enumerate(axes) if role not in "YX" and shape[a] > 1]
    may_be_colour = 1 < shape[-1] <= MAX_CHANNELS
    if len(open_axes) == 1 and picture.axes.endswith("YX") and "Z" not in axes:
        (axis,) = open_axes
        if axes[axis] == UNKNOWN and shape[axis] > MAX_CHANNELS and not may_be_colour:
            axes[axis] = "Z"
    if all(size == 1 for role, size in zip(axes, shape, strict=True) if role == UNKNOWN):
        spare = [role for role in "ZCT" if role not in axes]
        for axis in reversed(range(len(axes))):
            if axes[axis] == UNKNOWN and spare:
                axes[axis] = spare.pop(0)
    return "".join(axes)


def spectral_axes(picture: Picture) -> str:
    """The axes for unmixing. A spectrum is often saved as a stack, so a lone further one is C."""
    axes, shape = picture.axes, picture.data.shape
    further = [a for a, role in enumerate(axes) if role not in "YX" and shape[a] > 1]
    further = [a for a in further if axes[a] == UNKNOWN or len(further) == 1]
    if picture.size("C") > 1 or len(further) != 1:
        return axes
    axes = axes.replace("C", UNKNOWN)
    return axes[: further[0]] + "C" + axes[further[0] + 1 :]


def _with_axes(picture: Picture, recipe: Recipe) -> Picture:
    axes = recipe.axes
    picture = replace(picture, data=sliceable(picture.data)).suited_to(axes)
    if recipe.method.mixes_channels and not (recipe.override_axes and axes):
        picture = picture.with_axes(spectral_axes(picture))
    if axes and (recipe.override_axes or axes_agree(picture.axes, axes)):
        if not axes_agree(picture.axes, axes):
            note = Note(
                "axes-replaced",
                f"The axes were taken to be {axes}, not the image's own {picture.axes}.",
            )
            picture = replace(picture, notes=(*picture.notes, note))
        if axes.find("C") != picture.axes.find("C"):
            picture = replace(picture, rgb=False, channel_names=())
        picture = picture.with_axes(axes)
    elif UNKNOWN not in (assumed := assumed_axes(picture)):
        is_guess = "Z" not in picture.axes and replace(picture, axes=assumed).size("Z") > 1
        notes = picture.notes + (TAKEN_AS_STACK,) * is_guess
        picture = replace(picture, notes=notes).with_axes(assumed)
    if UNKNOWN in picture.axes:
        raise InputError(
            f"The image has shape {tuple(picture.data.shape)} and axes {picture.axes}. Give the "
            "axes, with T (time), C (channel) or Z (depth) in place of each '?'."
        )
    return picture


def _as_sinogram(picture: Picture, recipe: Recipe) -> Picture:
    """Its views are a stack, whatever its file calls them. Its own pixels are not the result's."""
    is_stack = picture.axes[1:] == "YX" and (recipe.axes or "Z").startswith("Z")
    return picture.with_axes("ZYX" if is_stack else picture.axes).with_spacing(None, recipe.unit)


def view_count(sinogram: Picture) -> int:
    return sinogram.size(spatial_axes(sinogram.axes)[0])


def reconstructed(sinogram: Picture, results: Mapping[Frame, Any]) -> Picture:
    """What stands for the input once it has been reconstructed: the results' ``source``."""
    first = next(iter(results.values()))
    sizes = dict(zip("XYZ", first.source.shape[::-1], strict=False))
    shape = [sizes.get(role, sinogram.size(role)) for role in sinogram.axes]
    like = replace(sinogram, data=np.broadcast_to(0, shape), origin=None)
    if like.spacing is None:
        like = like.with_spacing(as_voxel(first.setup.spacing), first.setup.spacing and like.unit)
    return stacked({frame: own.source for frame, own in results.items()}, like)


def settled(picture: Picture, recipe: Recipe) -> Picture:
    """The picture with the axes and voxel size that a run uses: its own, or else the recipe's."""
    if recipe.method.projects:
        picture = _as_sinogram(picture, recipe)
    picture = _with_axes(picture, recipe)
    if recipe.spacing is None or (picture.spacing is not None and not recipe.override_spacing):
        return picture
    own, (z, y, x) = in_unit(picture.stated_spacing, picture.unit, recipe.unit), recipe.spacing
    # A recipe for flat images says nothing of the distance between planes.
    if "Z" in picture.axes and (z is None or "Z" not in (recipe.axes or "Z")):
        z = own[0] if own and bool(picture.unit) == bool(recipe.unit) else None
    is_replaced = own and (own[1:] != (y, x) or own[0] not in (None, z))
    if is_replaced or picture.unit not in (None, recipe.unit):
        note = Note(
            "voxel-size-replaced", "The image's own voxel size was replaced by the one given."
        )
        picture = replace(picture, notes=(*picture.notes, note))
    return picture.with_spacing((z, y, x), recipe.unit)


def with_spectra(recipe: Recipe, picture: Picture, path: PathLike) -> Recipe:
    """A recipe that unmixes, with the spectra and the names in a file."""
    spectra, names = read_spectra(path, settled(picture, recipe).size("C"))
    given: dict[str, Any] = {"spectra": spectra, "names": names}
    return replace(recipe, options=replace(recipe.options, **given))


def spatial_axes(axes: str) -> str:
    return "".join(role for role in "ZYX" if role in axes)


def frame_spacing(picture: Picture) -> tuple[float, ...] | None:
    return picture.spacing and picture.spacing[-len(spatial_axes(picture.axes)) :]


def frames_of(picture: Picture) -> list[Frame]:
    return [Frame(*own) for own in product(range(picture.size("T")), range(picture.size("C")))]


def frame_name(picture: Picture, frame: Frame) -> str:
    """Words for a frame, counted from 0 as napari's sliders are; none for the only one."""
    channel = picture.channel_names[frame.channel] if picture.channel_names else frame.channel
    places = [("time", frame.time, "T"), ("channel", channel, "C")]
    return ", ".join(f"{word} {place}" for word, place, role in places if picture.size(role) > 1)


def frame_view(data: Any, axes: str, frame: Frame) -> Any:
    """One frame of an array with these axes, as (Z,) Y, X. It is lazy if the array is."""
    place = {"T": frame.time, "C": frame.channel}
    view = data[tuple(place.get(role, slice(None)) for role in axes)]
    rest = [role for role in axes if role not in place]
    return view.transpose([rest.index(role) for role in spatial_axes(axes)])


def psf_frames(picture: Picture, positions: Any = None) -> list[Psf]:
    """The PSF of each channel of a picture of PSFs, whose unnamed axis can only be depth.

    PSFs that vary lie along T, and each channel has its list of ``positions``.
    """
    axes = "ZYX" if picture.axes == f"{UNKNOWN}YX" else picture.axes
    if UNKNOWN in axes or (picture.size("T") > 1 and not positions):
        advice = " If Make PSF made it, open it with the VBSeg reader." * ("T" in axes)
        raise InputError(f"A PSF has the axes (C)(Z)YX, not {picture.axes}.{advice}")

    def psf(time: int, channel: int) -> NDArray[Any]:
        return loaded(frame_view(picture.data, axes, Frame(time, channel))).copy()

    if not positions:
        return [psf(*frame) for frame in frames_of(picture)]
    if (max(map(len, positions)), len(positions)) != (picture.size("T"), picture.size("C")):
        raise InputError("The varying PSF no longer matches its positions. Make it again.")
    return [
        VaryingPsf([psf(time, channel) for time in range(len(own))], own)
        for channel, own in enumerate(positions)
    ]


def psf_channels(picture: Picture, unit: str | None, positions: Any = None) -> list[Channel]:
    """The PSFs in a picture, with their voxel size in an image's ``unit`` if they have one."""
    sizes = in_unit(picture.stated_spacing, picture.unit, unit)
    return [Channel(psf, sizes and sizes[-psf.ndim :]) for psf in psf_frames(picture, positions)]


def _stacked_lazily(arrays: Mapping[Frame, Any], like: Picture, axes: str) -> Any:
    absent = np.zeros_like(as_dask(next(iter(arrays.values()))))
    channels = range(like.size("C") if "C" in axes else 1)
    data = np.stack(
        [
            np.stack([as_dask(arrays.get(Frame(t, c), absent)) for c in channels])
            for t in range(like.size("T"))
        ]
    )
    present = [role for role in "TC" + spatial_axes(axes) if role in axes]
    data = data[tuple(slice(None) if role in axes else 0 for role in "TC")]
    return data.transpose([present.index(role) for role in axes])


def stacked(arrays: Mapping[Frame, NDArray[Any]], like: Picture, channels: bool = True) -> Picture:
    """Frames put together with a picture's axes, but for C without ``channels``; 0 where absent."""
    axes = like.axes if channels else like.axes.replace("C", "")
    first = next(iter(arrays.values()))
    if axes == spatial_axes(axes):
        data = first
    elif any(map(is_dask, arrays.values())):
        data = _stacked_lazily(arrays, like, axes)
    else:
        data = np.zeros(tuple(map(like.size, axes)), first.dtype)
        for frame, array in arrays.items():
            if channels or frame.channel == 0:
                frame_view(data, axes, frame)[...] = array
    names = like.channel_names if channels else ()
    return replace(like, data=data, axes=axes, channel_names=names, rgb=False, notes=(), dropped=())


def stacked_sources(arrays: Mapping[Frame, Any], like: Picture, names: tuple[str, ...]) -> Picture:
    """Each time point's (sources, ...) array, put together with the sources along C."""
    shape = [len(names) if role == "C" else like.size(role) for role in like.axes]
    like = replace(like, data=np.broadcast_to(0, shape), channel_names=names, optics=None)
    each = {Frame(t, k): own[k] for (t, _), own in arrays.items() for k in range(len(names))}
    return stacked(each, like)
