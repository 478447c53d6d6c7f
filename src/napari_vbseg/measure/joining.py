"""Objects that are found tile by tile, joined across the tiles' faces and numbered as a whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..core.arrays import Booleans, Floats, Integers, Region
from ..tiling.grid import Tile
from .packed import Mosaic, Packed
from .passes import Tiling


@dataclass(frozen=True)
class Face:
    """A core's outermost layer: the pieces that go on beyond it, or 0, and their clumps."""

    pieces: Integers
    clumps: Integers


@dataclass(frozen=True)
class Pieces:
    """The parts of objects that lie in one core, numbered from 1.

    ``firsts`` has the indices in the image of each one's first voxel. ``faces`` has those that
    meet another tile, by their axis and their direction, -1 or 1. ``certainty`` is the probability
    that a piece was rightly split.
    """

    labels: Packed
    sizes: Integers
    firsts: tuple[Integers, ...]
    faces: dict[tuple[int, int], Face]
    certainty: Floats


def _layer(inner: Region, axis: int, index: int) -> tuple[Any, ...]:
    return (*inner[:axis], index, *inner[axis + 1 :])


def pieces_of(
    tile: Tile, found: Integers, clumps: Integers, certainty: Floats | None = None
) -> Pieces:
    """``found`` numbers the objects of the padded tile, and ``clumps`` those before splitting."""
    core = found[tile.inner]
    voxels = np.flatnonzero(core)
    numbers, first, sizes = np.unique(core.flat[voxels], return_index=True, return_counts=True)
    within = np.unravel_index(voxels[first], core.shape)
    place = tuple(own + part.start for own, part in zip(within, tile.core, strict=True))
    renumbered = np.zeros(found.max() + 1, np.int32)
    renumbered[numbers] = np.arange(1, len(numbers) + 1)
    faces = {}
    for axis, part in enumerate(tile.inner):
        for last, direction in ((part.start, -1), (part.stop - 1, 1)):
            if 0 <= last + direction < found.shape[axis]:
                own, beyond = (_layer(tile.inner, axis, at) for at in (last, last + direction))
                going_on = renumbered[found[own]] * (found[own] == found[beyond])
                faces[axis, direction] = Face(going_on, clumps[own].astype(np.int32))
    certainty = np.ones(len(numbers)) if certainty is None else certainty[numbers]
    return Pieces(Packed(renumbered[core]), sizes, place, faces, certainty)


def _alike(first: Integers, second: Integers) -> Integers:
    """For each pair of values, how often it occurs."""
    pairs = first.astype(np.int64) * (int(second.max(initial=0)) + 1) + second
    _, inverse, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    return counts[inverse]


def _agreed_pairs(before: Face, after: Face) -> Integers:
    """The pieces either side of a face that are one object.

    Two tiles may draw the seam between split objects a voxel apart, so touching is not enough: a
    pair must be most of what each piece has in common with the other's clump. Unsplit, it is all.
    """
    claimed = (before.pieces > 0) | (after.pieces > 0)
    one, other = before.pieces[claimed], after.pieces[claimed]
    contact = np.maximum(_alike(one, after.clumps[claimed]), _alike(other, before.clumps[claimed]))
    agreed = (one > 0) & (other > 0) & (2 * _alike(one, other) > contact)
    return np.unique(np.stack([one[agreed], other[agreed]]).astype(np.int64), axis=1)


@dataclass(frozen=True)
class Numbered:
    """Objects 1..N in the order of their first voxels, and the last tile that each one meets."""

    labels: Mosaic
    last_tiles: Integers
    certainty: Floats | float = 1.0


class Joiner:
    """Takes the tiles' pieces in order. A face is held only until its neighbour has come."""

    def __init__(self, tiling: Tiling) -> None:
        self._tiling, self._starts = tiling, [0]
        self._labels = list[Packed]()
        self._pairs: list[Integers] = [np.zeros((2, 0), np.int64)]
        self._sizes, self._firsts = list[Integers](), list[Integers]()
        self._certainty = list[Floats]()
        self._waiting: dict[tuple[int, ...], tuple[int, Face]] = {}

    def add(self, number: int, pieces: Pieces) -> None:
        core, start = self._tiling.cores[number], self._starts[-1]
        for (axis, direction), face in pieces.faces.items():
            corner = [part.start for part in core]
            if direction > 0:
                corner[axis] = core[axis].stop
                self._waiting[axis, *corner] = start, face
            else:
                earlier, before = self._waiting.pop((axis, *corner))
                self._pairs.append(_agreed_pairs(before, face) - 1 + np.array([[earlier], [start]]))
        self._starts.append(start + len(pieces.sizes))
        self._labels.append(pieces.labels)
        self._sizes.append(pieces.sizes)
        self._certainty.append(pieces.certainty)
        self._firsts.append(np.ravel_multi_index(pieces.firsts, self._tiling.shape))

    def numbered(self, keeps: Callable[[Any], Booleans] = lambda sizes: sizes > 0) -> Numbered:
        """The joined objects that ``keeps`` accepts by their numbers of voxels."""
        pairs, total = np.hstack(self._pairs), self._starts[-1]
        graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (total, total))
        count, owners = connected_components(graph, directed=False)
        firsts, last_tiles = np.full(count, np.iinfo(np.int64).max), np.zeros(count, int)
        np.minimum.at(firsts, owners, np.concatenate(self._firsts))
        tiles = np.repeat(np.arange(len(self._labels)), np.diff(self._starts))
        np.maximum.at(last_tiles, owners, tiles)
        certainty = np.ones(count)
        np.minimum.at(certainty, owners, np.concatenate(self._certainty))
        order = np.argsort(firsts)
        order = order[keeps(np.bincount(owners, np.concatenate(self._sizes), count))[order]]
        numbers = np.zeros(count, np.int32)
        numbers[order] = np.arange(1, len(order) + 1)
        by_tile = zip(self._labels, np.split(numbers[owners], self._starts[1:-1]), strict=True)
        labels = [packed.looked_up(np.insert(own, 0, 0)) for packed, own in by_tile]
        return Numbered(self._tiling.mosaic(labels, np.int32), last_tiles[order], certainty[order])
