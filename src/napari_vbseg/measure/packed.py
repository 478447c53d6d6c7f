"""Label images that are kept compressed, tile by tile. They shrink about a hundredfold."""

import copy
import math
import uuid
import zlib
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.arrays import Region, Shape


class Packed:
    """One tile of whole numbers from 0, or of booleans."""

    def __init__(self, values: NDArray[Any]) -> None:
        narrow = np.ascontiguousarray(values, np.min_scalar_type(int(values.max())))
        self.shape, self._type = narrow.shape, narrow.dtype
        self._bytes = zlib.compress(narrow.data, level=1)
        self._lookup: NDArray[Any] | None = None

    def looked_up(self, table: NDArray[Any]) -> "Packed":
        """The tile with ``table[v]`` for each value v. It shares this one's bytes."""
        other = copy.copy(self)
        other._lookup = table if self._lookup is None else table[self._lookup]
        return other

    def read(self, dtype: DTypeLike, region: Region = ()) -> NDArray[Any]:
        values = np.frombuffer(zlib.decompress(self._bytes), self._type).reshape(self.shape)[region]
        return (values if self._lookup is None else self._lookup[values]).astype(dtype)


def _overlaps(part: slice, side: int) -> list[tuple[int, slice, slice]]:
    """The tiles along one axis that ``part`` meets, and where, in the tile and in ``part``."""
    overlaps = []
    for index in range(part.start // side, math.ceil(part.stop / side)):
        low, high = max(part.start, index * side), min(part.stop, (index + 1) * side)
        in_tile = slice(low - index * side, high - index * side)
        overlaps.append((index, in_tile, slice(low - part.start, high - part.start)))
    return overlaps


class Mosaic:
    """An array made of packed ``tiles``, which are in the order of `cores`."""

    def __init__(
        self, tiles: Sequence[Packed], shape: Shape, tile_shape: Shape, dtype: DTypeLike
    ) -> None:
        counts = (math.ceil(size / side) for size, side in zip(shape, tile_shape, strict=True))
        self._tiles = dict(zip(np.ndindex(*counts), tiles, strict=True))
        self.shape, self.dtype, self._tile_shape = shape, np.dtype(dtype), tile_shape

    def __getitem__(self, region: Region) -> NDArray[Any]:
        values = np.empty([part.stop - part.start for part in region], self.dtype)
        for overlap in product(*map(_overlaps, region, self._tile_shape)):
            index, in_tile, in_region = zip(*overlap, strict=True)
            values[in_region] = self._tiles[index].read(self.dtype, in_tile)
        return values

    def looked_up(self, table: NDArray[Any]) -> "Mosaic":
        tiles = [tile.looked_up(table) for tile in self._tiles.values()]
        return Mosaic(tiles, self.shape, self._tile_shape, table.dtype)

    def lazy(self) -> Any:
        """As a dask array. Each task holds its own tile, so a cluster is sent no other."""
        import dask.array as da

        name = f"packed-{uuid.uuid4().hex}"
        graph: Any = {(name, *at): (tile.read, self.dtype) for at, tile in self._tiles.items()}
        chunks = [
            tuple(min(side, size - start) for start in range(0, size, side))
            for size, side in zip(self.shape, self._tile_shape, strict=True)
        ]
        return da.Array(graph, name, tuple(chunks), self.dtype)
