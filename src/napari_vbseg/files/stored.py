"""An image in its files, and the way from its axes there to those of a picture and back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

from ..core.validation import SMALLEST_COLOUR_SIDE, InputError
from .picture import ROLES, UNKNOWN, Picture
from .units import LENGTHS, in_unit

# The name under which a written file keeps its record: what OME has no place for.
RECORD_KEY = "vbseg"
Record = Mapping[str, Any]


@dataclass(frozen=True)
class StoredImage:
    """One image of a file, which Bio-Formats calls a series. It may span several files.

    Attributes
    ----------
    files
        Those that hold its planes. The first gives it its name in a batch.
    read
        Gives the picture. With False nothing is decoded: only the data's shape counts, and its
        axes are in the order of the file.
    key
        Tells it from the other images that the same metadata describe.
    number
        Its place among the images that begin in its first file; None if it is the only one.
    is_first
        Whether it is the image that a reader of one image a file gives.
    companion
        The file that holds its metadata, if none of ``files`` does.
    """

    files: tuple[Path, ...]
    read: Callable[[bool], Picture]
    name: str = ""
    size: int = 0
    key: int = 0
    number: int | None = None
    is_first: bool = True
    companion: Path | None = None

    @property
    def identity(self) -> tuple[Path, int | None]:
        """The same, whichever of its files it was found through."""
        return self.files[0], self.number


def in_series(images: Sequence[StoredImage]) -> list[StoredImage]:
    """The images of one file, numbered if there are several."""
    return [
        replace(image, key=n, number=n if len(images) > 1 else None, is_first=n == 0)
        for n, image in enumerate(images)
    ]


def stored_picture(path: Path, data: Any, axes: str | None = None) -> Picture:
    """A picture of an array from a file, without its unknown axes of length 1.

    Without ``axes``, Y and X are the last two axes, or those before what may be colours.
    """
    shape = tuple(data.shape)
    if data.dtype.kind not in "buif":
        raise InputError(f"{path.name} holds {data.dtype.name} values, not real numbers.")
    if len(shape) < 2 or 0 in shape:
        cause = "empty" if 0 in shape else f"{len(shape)}-D"
        raise InputError(f"{path.name} holds no image: it is {cause}, with shape {shape}.")
    if axes is None:
        may_be_colour = shape[-1] in (1, 3, 4) and min(shape[-3:-1]) >= SMALLEST_COLOUR_SIDE
        axes = f"YX{UNKNOWN}" if len(shape) > 2 and may_be_colour else "YX"
        axes = axes.rjust(len(shape), UNKNOWN)
    if not set("YX") <= set(axes):
        raise InputError(f"{path.name} holds no image: it lacks a y or an x axis.")
    axes = "".join(a if a in ROLES and axes.count(a) == 1 else UNKNOWN for a in axes)
    kept = [role != UNKNOWN or size > 1 for role, size in zip(axes, shape, strict=True)]
    data = data[tuple(slice(None) if keep else 0 for keep in kept)]
    dropped = tuple(axis for axis, keep in enumerate(kept) if not keep)
    return Picture(data, "".join(compress(axes, kept)), dropped=dropped)


def stand_in_roles(axes: str) -> str:
    """The axes with a free role for each unknown one, since OME has no unknown axis."""
    if len(axes) > len(ROLES):
        raise InputError(f"An OME file holds at most five axes, and this image has {len(axes)}.")
    free = [role for role in "ZTC" if role not in axes][: axes.count(UNKNOWN)]
    # The innermost becomes Z.
    return "".join(free.pop() if role == UNKNOWN else role for role in axes)


def rearranged(data: Any, axes: str, to: str) -> Any:
    """A view with the axes ``to``; those that ``axes`` lacks have length 1."""
    added = "".join(role for role in to if role not in axes)
    return data[(None,) * len(added)].transpose([(added + axes).index(role) for role in to])


def as_written(data: Any, axes: str, record: Record, reorder: bool) -> tuple[Any, str]:
    """An array and its axes as they were before `write_picture` fitted them to OME."""
    written = record.get("axes", "")
    roles = stand_in_roles(written)
    # Another program may have changed the image and kept the record.
    if not set(axes) <= set(roles):
        return data, axes
    if reorder:
        return rearranged(data, axes, roles), written
    return data, "".join(written[roles.index(role)] for role in axes)


def with_unit(picture: Picture, unit: str | None) -> Picture:
    """With its lengths converted, if both units are known."""
    if picture.spacing is None or picture.unit is None or unit not in LENGTHS:
        return picture
    (distance,) = in_unit([picture.slice_distance], picture.unit, unit)
    z, y, x = in_unit(picture.stated_spacing, picture.unit, unit)
    picture = picture.with_spacing((z if picture.may_have_depth else None, y, x), unit)
    return replace(picture, slice_distance=distance)


def as_recorded(picture: Picture, record: Record) -> Picture:
    """With what `write_picture` kept of it besides its axes."""
    if not record:
        return picture
    picture = with_unit(picture, record["unit"])
    if record.get("depth_assumed") and picture.spacing:
        picture = picture.with_spacing((None, *picture.spacing[1:]), picture.unit)
    origin = record.get("origin")
    rgb = record["rgb"] and picture.size("C") == 3
    return replace(picture, rgb=rgb, origin=tuple(origin) if origin else picture.origin)
