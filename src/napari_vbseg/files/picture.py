"""An array with the meaning of its axes and the size of its voxels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import unwrapped
from ..core.notes import Note
from ..core.validation import InputError, checked_spacing

ROLES = "TCZYX"
# An axis whose role a file or layer does not state.
UNKNOWN = "?"

ROLE_OF_LABEL = {"time": "T", "channel": "C", **{role.lower(): role for role in ROLES}}
DEPTH_ASSUMED = Note(
    "depth-assumed",
    "No distance between planes is given. The pixel width stands in for it, but it is not saved, "
    "and volumes are measured in pixels until you give it.",
)

Voxel = tuple[float, float, float]
# A voxel size as a file or a user states it: None along z if that distance is not known.
StatedVoxel = tuple[float | None, float, float]


def check_axes(axes: str, shape: tuple[int, ...]) -> None:
    """Require one letter of `ROLES`, or `UNKNOWN`, for each axis."""
    named = axes.replace(UNKNOWN, "")
    if len(axes) != len(shape):
        raise InputError(f"The axes '{axes}' do not suit an image of shape {shape}.")
    if not set("YX") <= set(named) <= set(ROLES) or len(set(named)) < len(named):
        raise InputError(
            f"The axes '{axes}' must have Y and X, and may have T, C and Z, each once."
        )


def axes_agree(stated: str, given: str) -> bool:
    pairs = zip(stated, given, strict=False)
    return len(stated) == len(given) and all(own in (UNKNOWN, other) for own, other in pairs)


def as_voxel(spacing: Sequence[float] | None) -> Voxel | None:
    """A 2-D or 3-D image's spacing along z, y and x."""
    if spacing is None:
        return None
    z, y, x = (1.0, *spacing)[-3:]
    return z, y, x


class StatedOptics(NamedTuple):
    """What a file says of its microscope, with None for what it does not say.

    ``emission`` is each channel's wavelength in nanometres, and ``pinhole`` is in Airy units.
    """

    na: float | None
    refractive_index: float | None
    emission: Sequence[float | None]
    is_confocal: bool
    pinhole: float | None = None


@dataclass(frozen=True)
class Picture:
    """An image of any number of axes, in any order.

    Attributes
    ----------
    data
        An array, which may be lazy or memory-mapped.
    axes
        One letter for each axis: T, C, Z, Y or X, or "?" where the role is not known.
    spacing
        The voxel size along z, y and x, in ``unit``; 1 along z if there is no such axis. None if
        the image is not calibrated.
    unit
        The name of a length as OME-Zarr spells it, such as "micrometer". None if it is not known.
    interval
        The seconds between time points, if known.
    channel_names
        One for each channel, or none.
    rgb
        Whether the channels are the red, green and blue of a colour image.
    notes
        Sentences on what was left out or assumed in reading it.
    dropped
        Where its file has further axes, unnamed and of length 1.
    depth_assumed
        Whether the distance between planes is unknown. ``spacing`` then has the pixel width along
        z, which serves the solvers and is never saved or measured with.
    origin
        Where the centre of the first voxel lies along z, y and x, in ``unit``, if that is known.
    slice_distance
        Of an image without a Z axis: the distance between planes that its file states even so.
    palette
        The colours that the values stand for, one row each, until `read_picture` applies them.
    alpha
        The transparency channel that was left out of a file's ``data``.
    optics
        The objective and the wavelengths, if a microscope's file states them.
    """

    data: Any
    axes: str
    spacing: Voxel | None = None
    unit: str | None = None
    interval: float | None = None
    channel_names: tuple[str, ...] = ()
    rgb: bool = False
    notes: tuple[Note, ...] = ()
    dropped: tuple[int, ...] = ()
    depth_assumed: bool = False
    origin: Voxel | None = None
    slice_distance: float | None = None
    palette: Any = None
    alpha: Any = None
    optics: StatedOptics | None = None

    def __post_init__(self) -> None:
        check_axes(self.axes, tuple(self.data.shape))
        if self.spacing is not None:
            object.__setattr__(self, "spacing", tuple(checked_spacing(self.spacing, 3).tolist()))

    def size(self, role: str) -> int:
        """The length of an axis; 1 if there is none."""
        return int(self.data.shape[self.axes.index(role)]) if role in self.axes else 1

    @property
    def may_have_depth(self) -> bool:
        return "Z" in self.axes or UNKNOWN in self.axes

    @property
    def stated_spacing(self) -> StatedVoxel | None:
        return (None, *self.spacing[1:]) if self.spacing and self.depth_assumed else self.spacing

    def with_spacing(self, stated: StatedVoxel | None, unit: str | None) -> "Picture":
        """With another voxel size. The first voxel stays as many voxels from the origin."""
        notes = tuple(note for note in self.notes if note != DEPTH_ASSUMED)
        spacing, assumed, origin = None, False, self.origin
        if stated is not None:
            z, y, x = stated
            assumed = z is None and self.may_have_depth
            spacing = (x if assumed else z or 1.0, y, x)
        if assumed and math.prod(self.data.shape) > math.prod(map(self.size, "TCYX")):
            notes += (DEPTH_ASSUMED,)
        if origin is not None:
            ratios = np.divide(spacing or 1.0, self.spacing or 1.0)
            origin = as_voxel((ratios * np.array(origin)).tolist())
        return replace(
            self, spacing=spacing, unit=unit, depth_assumed=assumed, notes=notes, origin=origin
        )

    def with_axes(self, axes: str, data: Any = None) -> "Picture":
        """With other roles, or other ``data``. A new Z axis has no size unless one was stated."""
        picture = replace(self, axes=axes, data=self.data if data is None else data)
        if self.spacing is None or picture.may_have_depth == self.may_have_depth:
            return picture
        z, y, x = self.spacing
        depth = self.slice_distance or (z if z != 1 else None) if picture.may_have_depth else None
        return picture.with_spacing((depth, y, x), self.unit)

    def suited_to(self, axes: str | None) -> "Picture":
        """With its ``dropped`` axes again, if the given ``axes`` count them."""
        if not self.dropped or len(axes or "") != len(self.axes) + len(self.dropped):
            return self
        roles = list(self.axes)
        for axis in self.dropped:
            roles.insert(axis, UNKNOWN)
        data = np.expand_dims(self.data, self.dropped)
        return replace(self.with_axes("".join(roles), data), dropped=())


def with_named_axes(array: Any) -> Any:
    """An xarray that names its y and x as a `Picture`; anything else as it is."""
    names = getattr(array, "dims", ())
    axes = "".join(ROLE_OF_LABEL.get(str(name).lower(), UNKNOWN) for name in names)
    return Picture(unwrapped(array), axes) if set("YX") <= set(axes) else array
