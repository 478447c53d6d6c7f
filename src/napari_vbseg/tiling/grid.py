"""Cutting an image into tiles, and choosing their size."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ..core.arrays import Region, Shape
from ..core.validation import InputError, check_whole

# The most pixels in a tile with its overlap. Larger ones are no faster, and with a limit that any
# usual machine reaches, the result does not depend on the machine.
MAX_TILE_PIXELS = 2_500_000
# Any halo would outweigh a narrower tile.
MIN_SIDE = 8
# Under a wide PSF, small tiles would be nearly all overlap. While memory allows, a side is cut only
# if it is this many halos long.
ROOMY_HALOS = 4


def cores(shape: Shape, tile_shape: Shape) -> list[Region]:
    """Regions that cover an image once."""
    starts = (range(0, size, side) for size, side in zip(shape, tile_shape, strict=True))
    return [
        tuple(
            slice(c, min(c + side, size))
            for c, side, size in zip(corner, tile_shape, shape, strict=True)
        )
        for corner in product(*starts)
    ]


@dataclass(frozen=True)
class Tile:
    """The ``core`` that a tile answers for, and the ``padded`` region that it is solved on."""

    core: Region
    padded: Region

    @classmethod
    def round(cls, core: Region, halo: Sequence[int], shape: Shape) -> "Tile":
        sides = zip(core, halo, shape, strict=True)
        return cls(core, tuple(slice(max(s.start - h, 0), min(s.stop + h, n)) for s, h, n in sides))

    def with_even_sides(self, shape: Shape) -> "Tile":
        """A pixel wider where that helps. Fast FFTs are far apart among the odd lengths."""
        padded = []
        for part, size in zip(self.padded, shape, strict=True):
            lacking = (part.stop - part.start) % 2
            stop = min(part.stop + lacking, size)
            padded.append(slice(max(part.start - lacking + stop - part.stop, 0), stop))
        return Tile(self.core, tuple(padded))

    @property
    def inner(self) -> Region:
        """The core within the padded region."""
        pairs = zip(self.core, self.padded, strict=True)
        return tuple(slice(core.start - pad.start, core.stop - pad.start) for core, pad in pairs)

    @property
    def shape(self) -> Shape:
        """That of the padded region."""
        return tuple(part.stop - part.start for part in self.padded)

    @property
    def origin(self) -> Shape:
        """Where the padded region starts."""
        return tuple(part.start for part in self.padded)


def checked_tile_shape(tile_shape: Any, shape: Shape) -> Shape:
    if np.ndim(tile_shape) != 1 or len(tile_shape) != len(shape):
        raise InputError(
            f"tile_shape needs a length for each of {len(shape)} axes: not {tile_shape}."
        )
    for axis, (side, size) in enumerate(zip(tile_shape, shape, strict=True)):
        least = 1 if axis < len(shape) - 2 else min(MIN_SIDE, size)
        check_whole("Each length of tile_shape", side, least, 2**62)
    return tuple(min(int(side), size) for side, size in zip(tile_shape, shape, strict=True))


def chosen_tile_shape(
    shape: Shape, halo: Sequence[int], affordable: float, channels: int = 1
) -> Shape:
    """Even tiles of at most the ``affordable`` pixels, cut where that adds the least overlap."""
    sizes, halos, counts = np.array(shape), np.array(halo), np.ones(len(shape), int)
    while True:
        sides = -(-sizes // counts)
        pixels = np.prod(np.minimum(sides + np.minimum(counts - 1, 2) * halos, sizes), dtype=float)
        roominess = (sides - 1) / (halos + 0.01)
        is_small = pixels <= min(MAX_TILE_PIXELS / channels, affordable)
        if is_small or roominess.max() < (ROOMY_HALOS if pixels <= affordable else 1):
            return tuple(sides.tolist())
        counts[roominess.argmax()] += 1
