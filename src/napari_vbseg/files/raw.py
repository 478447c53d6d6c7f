"""Volumes that are bare numbers, as CT scanners export them."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.validation import InputError, check_choice, check_whole
from .picture import Picture

RAW_ENDINGS = (".raw", ".vol")
RAW_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
BYTE_ORDERS = ("little", "big")
LARGEST_COUNT = 2**62
# More spare bytes than this are more likely to be voxels than a header.
LONGEST_LIKELY_HEADER = 2**16


@dataclass(frozen=True)
class RawLayout:
    """How the bytes of a raw file make a volume.

    Attributes
    ----------
    shape
        Slices, height and width (z, y, x), or height and width. x varies fastest in the file.
    dtype
        One of `RAW_TYPES`.
    byte_order
        "little" or "big".
    header
        The number of bytes before the first voxel.
    """

    shape: tuple[int, ...]
    dtype: DTypeLike
    byte_order: str = "little"
    header: int = 0

    def __post_init__(self) -> None:
        if len(self.shape) not in (2, 3):
            raise InputError(f"The shape must be (z, y, x) or (y, x), not {self.shape}.")
        for size in self.shape:
            check_whole("Each length of the shape", size, 1, LARGEST_COUNT)
        check_whole("The header", self.header, 0, LARGEST_COUNT)
        check_choice("The byte order", self.byte_order, BYTE_ORDERS)
        if not isinstance(self.dtype, str) and not np.dtype(self.dtype).isnative:
            raise InputError("Give the byte order as byte_order, not within the type.")
        name = self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name
        check_choice("The type", name, RAW_TYPES)
        # Plain values serialise, and do not overflow.
        object.__setattr__(self, "dtype", name)
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        object.__setattr__(self, "header", int(self.header))

    @property
    def stored_type(self) -> np.dtype[Any]:
        return np.dtype(self.dtype).newbyteorder("<" if self.byte_order == "little" else ">")

    @property
    def file_size(self) -> int:
        return self.header + math.prod(self.shape) * self.stored_type.itemsize


def _what_would_fit(layout: RawLayout, size: int) -> list[str]:
    """The changes to one field of the layout that would account for every byte."""
    body, voxels = size - layout.header, math.prod(layout.shape)
    fits = []
    if types := [name for name in RAW_TYPES if np.dtype(name).itemsize * voxels == body]:
        fits.append(f"the type {' or '.join(types)}")
    slices, rest = divmod(body, math.prod(layout.shape[-2:]) * layout.stored_type.itemsize)
    if slices > 0 and not rest:
        fits.append(f"{slices} {'slice' if slices == 1 else 'slices'}")
    if 0 <= (header := size - layout.file_size + layout.header) <= LONGEST_LIKELY_HEADER:
        fits.append(f"a header of {header} bytes")
    return fits


def _wrong_size(path: Path, layout: RawLayout, size: int) -> InputError:
    header = f" after a header of {layout.header:,} bytes" if layout.header else ""
    if fits := _what_would_fit(layout, size):
        advice = f"The size would fit {', or '.join(fits)}."
    else:
        advice = "Check the width and height against the scanner's log."
    if size < layout.file_size:
        advice += " The file may also be cut short."
    return InputError(
        f"{path.name} has {size:,} bytes, but {' x '.join(map(str, layout.shape))} voxels of "
        f"{layout.dtype}{header} need {layout.file_size:,}. {advice}"
    )


def read_raw(path: Path, layout: RawLayout | None) -> Picture:
    """A read-only memory map of the file."""
    size = path.stat().st_size
    if layout is None:
        raise InputError(
            f"{path.name} is a raw volume of {size:,} bytes, which does not say how it is laid "
            "out. Give its shape (z, y, x) and type, and its byte order and header if it has one, "
            "or put its .vgi, .mhd or .nhdr file beside it."
        )
    if size != layout.file_size:
        raise _wrong_size(path, layout, size)
    data = np.memmap(path, layout.stored_type, "r", layout.header, layout.shape)
    return Picture(data, "ZYX"[-data.ndim :])
