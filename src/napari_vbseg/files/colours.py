"""Colour images: alpha, palettes, and grey that is stored as colour."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.notes import Note
from .lazy import slabs
from .picture import Picture


def _channels(picture: Picture, which: int | slice) -> Any:
    return picture.data[(slice(None),) * picture.axes.index("C") + (which,)]


def _first_channel(picture: Picture, note: Note) -> Picture:
    data, axes = _channels(picture, 0), picture.axes.replace("C", "")
    notes = (*picture.notes, note)
    return replace(picture, data=data, axes=axes, rgb=False, channel_names=(), notes=notes)


def without_alpha(picture: Picture) -> Picture:
    """The picture without its last channel, which is transparency."""
    note = Note("alpha-dropped", "The transparency (alpha) channel is left out.")
    picture = replace(picture, alpha=_channels(picture, -1))
    if picture.size("C") == 2:
        return _first_channel(picture, note)
    data, names = _channels(picture, slice(-1)), picture.channel_names[:-1]
    return replace(picture, data=data, channel_names=names, notes=(*picture.notes, note))


def is_grey(picture: Picture) -> bool:
    """Whether the three colours are equal everywhere."""
    colours = [slabs(_channels(picture, channel)) for channel in range(3)]
    return all(
        np.array_equal(red, green, equal_nan=True) and np.array_equal(red, blue, equal_nan=True)
        for (_, red), (_, green), (_, blue) in zip(*colours, strict=True)
    )


def as_grey(picture: Picture) -> Picture:
    return _first_channel(
        picture,
        Note("grey-as-colour", "Red, green and blue are equal: it is read as one grey channel."),
    )


def is_grey_ramp(palette: NDArray[Any]) -> bool:
    """Whether an 8-bit palette runs evenly from black to white, or from white to black."""
    ramp = np.linspace(0, 255, len(palette))[:, None]
    return any(np.abs(palette - grey).max() <= 1 for grey in (ramp, ramp[::-1]))


def with_palette(picture: Picture, palette: NDArray[Any]) -> Picture:
    return picture if is_grey_ramp(palette) else replace(picture, palette=palette)


def in_colours(picture: Picture) -> Picture:
    """A picture of a palette's indices as one of the red, green and blue that they stand for."""
    indices, palette = picture.data, picture.palette
    if palette is None:
        return picture
    if isinstance(indices, np.ndarray):
        data = palette.take(indices, axis=0)
    else:
        layout = {"new_axis": indices.ndim, "chunks": (*indices.chunks, (3,))}
        data = indices.map_blocks(palette.take, axis=0, dtype=palette.dtype, **layout)
    notes = (*picture.notes, Note("palette-expanded", "The palette is expanded to its colours."))
    return replace(picture, data=data, axes=f"{picture.axes}C", rgb=True, notes=notes, palette=None)


def as_shown(picture: Picture) -> Picture:
    """With any palette applied, and as one channel if it is grey."""
    picture = in_colours(picture)
    return as_grey(picture) if picture.rgb and is_grey(picture) else picture
