"""Masks and strokes, laid over a picture axis by axis."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import is_lazy
from ..core.validation import InputError, selected
from ..files.lazy import sliceable
from ..files.picture import ROLES, UNKNOWN, Picture
from ..files.stored import rearranged
from ..files.units import in_unit
from .frames import Frame, frame_view, spatial_axes

# The axes that an array may lack, because it is the same along them, from most to least likely.
MISSING = ("", "C", "T", "TC", "Z", "CZ", "TZ", "TCZ")
# Origins that are less than this many voxels apart are the same.
SAME_PLACE = 0.5


def axes_by_shape(shape: tuple[int, ...], picture: Picture) -> Iterator[str]:
    """The roles that the axes of a bare array can have, if they are in the picture's order."""
    for missing in MISSING:
        axes = "".join(a for a in picture.axes if a not in missing and picture.size(a) > 1)
        if shape == tuple(map(picture.size, axes)):
            yield axes


def _by_name(shape: tuple[int, ...], named: str, picture: Picture) -> Iterator[str]:
    """The same for named axes. One whose name the picture lacks can be any other of its length."""
    long = [role for role in "ZTCYX" if picture.size(role) > 1]
    free, unsettled = [a for a in long if a not in named], sum(a not in long for a in named)
    for chosen in permutations(free, unsettled):
        others = iter(sorted(chosen, key=ROLES.index))
        axes = "".join(role if role in long else next(others) for role in named)
        if shape == tuple(map(picture.size, axes)) and not set("YX") & (set(long) - set(axes)):
            yield axes


def _check_place(given: Picture, picture: Picture, name: str) -> None:
    if given.origin is None:
        return
    own, theirs = in_unit(given.origin, given.unit, picture.unit), picture.origin or (0, 0, 0)
    apart = np.abs(np.subtract(own, theirs)) / (picture.spacing or (1, 1, 1))
    if any(apart[axis] >= SAME_PLACE for axis, role in enumerate("ZYX") if role in given.axes):
        raise InputError(
            f"The file of the {name} starts at {own} along z, y and x, but the image starts at "
            f"{theirs}. Save the {name} on the image's own grid, or use both as layers in napari."
        )


def aligned(given: Any, picture: Picture, name: str, stored_axes: str | None = None) -> Any:
    """An array or a `Picture` with the axes of ``picture``; of length 1 where it lacks one.

    ``stored_axes`` are those that the picture had before any were assumed or corrected.
    """
    if given is None:
        return None
    named = given.axes if isinstance(given, Picture) else ""
    data = sliceable(given.data if named else given)
    whole = tuple(data.shape)
    pairs = zip(whole, picture.data.shape, picture.axes, strict=False)
    fits = all(own == size or (own == 1 and role not in "YX") for own, size, role in pairs)
    if not named and fits and len(whole) == len(picture.axes):
        return data
    shape = tuple(size for size in whole if size != 1)
    axes = next(axes_by_shape(shape, picture), None)
    if named:
        _check_place(given, picture, name)
    # A file that is laid out like the image's takes on the same corrections.
    if named and not (named == stored_axes and whole == tuple(picture.data.shape)):
        long = "".join(role for role, size in zip(named, whole, strict=True) if size != 1)
        by_order, axes = axes, next(_by_name(shape, long, picture), None)
        if UNKNOWN in long and by_order and axes and by_order[-2:] != axes[-2:]:
            raise InputError(
                f"The file of the {name} does not name its axes, and fits the image as {axes} and "
                f"as {by_order}. Save it with its axes, as OME-TIFF."
            )
        axes = axes or (by_order if UNKNOWN in long else None)
    if axes is None:
        raise InputError(
            f"The shape of the {name} is {whole}{f' ({named})' * bool(named)}, but the image has "
            f"shape {tuple(picture.data.shape)}{f' ({picture.axes})' * bool(named)}."
        )
    squeezed = data[tuple(0 if size == 1 else slice(None) for size in whole)]
    return rearranged(squeezed if axes else np.asarray(squeezed), axes, picture.axes)


def shared_mask(mask: Any, axes: str) -> Any:
    """A mask that is painted at only one time point, or in only one channel, holds for all."""
    if mask is None or is_lazy(mask):
        return mask
    for axis in (axes.index(role) for role in "TC" if role in axes):
        (painted,) = np.nonzero(selected(mask).any(axis=tuple(set(range(len(axes))) - {axis})))
        if len(painted) == 1:
            mask = mask.take(painted, axis)
    return mask


def annotation_frame(annotation: Any, picture: Picture, frame: Frame) -> NDArray[Any] | None:
    """One frame of what `aligned` gave."""
    if annotation is None:
        return None
    sizes = dict(zip(picture.axes, annotation.shape, strict=True))
    own = Frame(*(n if sizes.get(role, 1) > 1 else 0 for role, n in zip("TC", frame, strict=True)))
    view = frame_view(annotation, picture.axes, own)
    return np.broadcast_to(view, tuple(map(picture.size, spatial_axes(picture.axes))))
