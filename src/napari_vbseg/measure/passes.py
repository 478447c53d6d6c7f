"""Passes over the tiles of something that is measured."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..core.arrays import Booleans, Floats, Region, Shape
from ..core.steps import Step, Work
from ..tiling.executor import computed, piece
from ..tiling.grid import Tile, cores
from .cells import Cells
from .label_volume import Arrays, LabelVolume
from .packed import Mosaic, Packed


@dataclass(frozen=True)
class Patch:
    """What a task is given: a tile, and some ``arrays`` on its padded region."""

    outline: LabelVolume
    tile: Tile
    arrays: Arrays

    @cached_property
    def volume(self) -> LabelVolume:
        return self.outline.holding(self.arrays)

    @property
    def in_core(self) -> Booleans:
        inside = np.zeros(self.tile.shape, bool)
        inside[self.tile.inner] = True
        return inside

    def core(self, values: NDArray[Any]) -> NDArray[Any]:
        """The core of values on the padded region, with the volume's axes."""
        return values.reshape(self.tile.shape)[self.tile.inner]

    def image(self, values: NDArray[Any]) -> NDArray[Any]:
        """Without the first axis, if the tile is part of one plane of a stack."""
        return self.outline.images(values)[0]


def _on_patch(
    task: Callable[[Patch], Any], outline: LabelVolume, tile: Tile, arrays: Arrays
) -> Any:
    return task(Patch(outline, tile, arrays))


@dataclass(frozen=True)
class Tiling:
    """A volume's ``outline``, its unread ``arrays``, and the tiles in which they are read.

    A tile of a stack of unrelated planes lies in one plane. ``at_once`` tiles go to dask at a
    time; if it is None, the volume is measured in this process and its results are NumPy arrays.
    """

    outline: LabelVolume
    arrays: Arrays
    tile_shape: Shape
    at_once: int | None

    @property
    def shape(self) -> Shape:
        return tuple(self.arrays["classes"].shape)

    @property
    def class_type(self) -> DTypeLike:
        """That of the classes, as native whole numbers."""
        return np.promote_types(self.arrays["classes"].dtype, np.uint8)

    @cached_property
    def cores(self) -> list[Region]:
        return cores(self.shape, self.tile_shape)

    @property
    def images(self) -> list[range]:
        """The numbers of the tiles of each unrelated image."""
        count = self.shape[0] if len(self.shape) > self.outline.ndim else 1
        each = len(self.cores) // count
        return [range(first, first + each) for first in range(0, len(self.cores), each)]

    @property
    def is_cut(self) -> bool:
        """Whether an image has several tiles, so that none of them sees all of it."""
        return self.tile_shape[-self.outline.ndim :] != self.shape[-self.outline.ndim :]

    @property
    def cells(self) -> Cells:
        """The coarse copy of an image. One that is not cut is its own copy."""
        shape = self.shape[-self.outline.ndim :]
        if self.is_cut:
            return Cells.over(shape, self.outline.aspect)
        return Cells(shape, (1,) * len(shape))

    def only(self, *names: str) -> Arrays:
        """The classes, and those of the named arrays that the volume has."""
        return {name: own for name, own in self.arrays.items() if name in ("classes", *names)}

    def having(self, **arrays: Any) -> "Tiling":
        return replace(self, arrays=self.arrays | arrays)

    def mosaic(self, tiles: Sequence[Packed], dtype: DTypeLike) -> Mosaic:
        return Mosaic(tiles, self.shape, self.tile_shape, dtype)

    def array(self, mosaic: Mosaic) -> Any:
        """A mosaic as the caller gets it: in memory, or as a dask array."""
        if self.at_once is None:
            return mosaic[tuple(slice(0, size) for size in self.shape)]
        return mosaic.lazy()

    def run(
        self,
        stage: str,
        task: Callable[[Patch], Any],
        arrays: Mapping[str, Any],
        halo: ArrayLike = 0,
        among: range | None = None,
        take: Callable[[int, Any], Any] = lambda _, result: result,
    ) -> Work[list[Any]]:
        """Call ``task`` on each padded tile of ``arrays``, and list what ``take`` keeps.

        ``take`` gets the tiles' numbers and results in order, in this process.
        """
        widths = np.zeros(len(self.shape), int)
        widths[-self.outline.ndim :] = np.ceil(np.asarray(halo))

        def arguments(number: int) -> tuple[Tile, Arrays]:
            tile = Tile.round(self.cores[number], widths.tolist(), self.shape)
            regions = {"probabilities": (slice(None), *tile.padded)}
            return tile, {
                name: piece(own, regions.get(name, tile.padded)) for name, own in arrays.items()
            }

        kept, count = [], len(self.cores)
        function = partial(_on_patch, task, self.outline)
        for number, result in computed(function, among or range(count), arguments, self.at_once):
            kept.append(take(number, result))
            place = f", tile {number + 1} of {count}" if self.is_cut else ""
            yield Step(stage + place, (number + 1) / count)
        return kept

    def binned(
        self,
        stage: str,
        task: Callable[[Patch], Sequence[NDArray[Any]]],
        arrays: Mapping[str, Any],
        image: range,
        halo: ArrayLike = 0,
    ) -> Work[list[Floats]]:
        """The sums, in each of one image's `cells`, of the fields that ``task`` gives."""
        cells, totals = self.cells, list[Floats]()

        def take(number: int, sums: list[Floats]) -> None:
            if not totals:
                totals.extend(np.zeros(cells.grid, np.float32) for _ in sums)
            for total, own in zip(totals, sums, strict=True):
                total[cells.covering(self.cores[number])] += own

        yield from self.run(stage, partial(_cell_sums, task, cells), arrays, halo, image, take)
        return totals

    def census(self) -> Work[tuple[list[int], bool]]:
        """The classes that are present, and whether a segmentation's mask left voxels unseen."""
        found = yield from self.run("Reading the classes", _census, self.only("labels"))
        present, unseen = zip(*found, strict=True)
        return sorted(set().union(*present)), any(unseen)


def _cell_sums(
    task: Callable[[Patch], Sequence[NDArray[Any]]], cells: Cells, patch: Patch
) -> list[Floats]:
    return [cells.sums(patch.core(field), patch.tile.core) for field in task(patch)]


def _census(patch: Patch) -> tuple[list[int], bool]:
    return np.unique(patch.volume.classes).tolist(), patch.volume.unseen is not None
