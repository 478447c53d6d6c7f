"""Where the tiles' results go: into memory, or into OME-Zarr, from which a run can resume."""

import json
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Region, Shape
from ..core.notes import Note
from ..core.records import write_record
from ..core.saving import make_folder, new_file
from ..core.validation import InputError
from ..files.lazy import lazy_array, placeholder
from ..files.picture import Picture
from ..files.writing import ZARR_CHUNKS, empty_zarr
from ..methods.solver import Fields, Layout, Tally
from .cache import Lease, cache_folder, prune, unfinished_folder

PLAN, TALLIES = "run.json", "tiles"
STORED_IN = "stored-in"


class Store(ABC):
    """The fields of a result, and the ``tallies`` of the tiles that are in, by their numbers."""

    tile_shape: Shape
    tallies: dict[int, Tally]
    notes: tuple[Note, ...] = ()
    _arrays: dict[str, Any]

    def put(self, number: int, core: Region, fields: Fields, tally: Tally) -> None:
        for name, array in self._arrays.items():
            array[(..., *core)] = fields[name]
        self.tallies[number] = tally

    @abstractmethod
    def arrays(self, finished: bool) -> dict[str, Any]:
        """The fields as they stand, by their names."""

    def close(self) -> None:  # noqa: B027
        """Called when all tiles are in."""


class MemoryStore(Store):
    def __init__(self, layout: Layout, tile_shape: Shape) -> None:
        self.tile_shape, self.tallies = tile_shape, {}
        self._arrays = {name: np.zeros(*own) for name, own in layout.items()}

    def arrays(self, finished: bool) -> dict[str, Any]:
        """Those of a run that goes on are copies, since later tiles are written into the store."""
        return {name: array if finished else array.copy() for name, array in self._arrays.items()}


@dataclass(frozen=True)
class Destination:
    """Where results go if they do not stay in memory.

    Attributes
    ----------
    folder, within
        The run's own folder, or else the one in which it gets a folder named after its input and
        settings. That is the user's cache by default.
    always
        Whether even a small image's results go there.
    unit, depth_assumed
        As in `Picture`, for the spacing.
    """

    folder: Path | None = None
    always: bool = False
    within: Path | None = None
    unit: str | None = None
    depth_assumed: bool = False

    @property
    def is_cache(self) -> bool:
        return not (self.folder or self.within)

    @property
    def _root(self) -> Path:
        return self.folder or self.within or cache_folder()

    def folder_for(self, signature: str) -> Path:
        if self.is_cache:
            return unfinished_folder(self._root, signature[:16])
        return self.folder or self._root / signature[:16]

    def check_room(self, needed: float, frames: int = 1) -> None:
        """What earlier runs wrote there counts as room, since these frames may be them resumed."""
        root = self._root
        if self.is_cache:
            prune(root)
        usage = shutil.disk_usage(next(own for own in (root, *root.parents) if own.exists()))
        if needed <= usage.free:
            return
        runs = [plan.parent for pattern in (PLAN, f"*/{PLAN}") for plan in root.glob(pattern)]
        written = (sum(own.stat().st_size for own in run.rglob("*")) for run in runs)
        if needed > usage.free + sum(sorted(written)[-frames:]):
            raise InputError(
                f"The results need about {needed / 1e9:.1f} GB of disk space, and {root} has "
                f"{usage.free / 1e9:.1f} GB free. Choose another folder, or crop or bin the image."
            )


def _claim(folder: Path, signature: str, tile_shape: Shape) -> Shape:
    """Take a new or empty folder, or the same run's, and give the tile shape that it began with."""
    if not (folder / PLAN).exists():
        if folder.is_file() or any(not own.name.startswith(".") for own in folder.glob("*")):
            raise InputError(f"{folder} is in use. Choose a new or empty folder for the results.")
        make_folder(folder)
        write_record(folder / PLAN, {"signature": signature, "tile_shape": tile_shape})
    plan = json.loads((folder / PLAN).read_bytes())
    if plan["signature"] != signature:
        raise InputError(f"{folder} holds the results of another image or other settings.")
    return tuple(plan["tile_shape"])


def _dividing(side: int, most: int) -> int:
    """A chunk's length near ``most``; if it can be, one with which tiles share no chunk."""
    longest = min(side, most)
    return next((n for n in range(longest, most // 4, -1) if side % n == 0), longest)


class _Field:
    """A stored field. Zarr itself would give zeros once the folder has gone."""

    def __init__(self, path: Path, lease: Lease | None) -> None:
        import zarr

        self._path, self._lease, self._array = path, lease, zarr.open_array(path, mode="r")
        self.shape, self.dtype, self.chunks = (
            self._array.shape,
            self._array.dtype,
            self._array.chunks,
        )

    def __getitem__(self, index: Any) -> Any:
        values = self._array[index]
        if not self._path.exists():
            raise InputError(f"The results in {self._path.parents[1]} have gone. Run it again.")
        return values


class ZarrStore(Store):
    """Each field is ``<name>.unfinished`` until all tiles are in, then ``<name>.ome.zarr``."""

    def __init__(
        self, to: Destination, signature: str, layout: Layout, tile_shape: Shape, like: Picture
    ) -> None:
        import zarr

        self._folder = folder = to.folder_for(signature)
        self._layout, self._is_cache = layout, to.is_cache
        self._lease: Lease | None = None
        self.tile_shape = _claim(folder, signature, tile_shape)
        place = "a temporary folder. Save what you want to keep" if to.is_cache else folder
        self.notes = (Note(STORED_IN, f"The results are in {place}."),)
        (folder / TALLIES).mkdir(exist_ok=True)
        saved = (folder / TALLIES).glob("*.json")
        self.tallies = {int(path.stem): json.loads(path.read_bytes()) for path in saved}
        if self.tallies and not all(self._path(name).exists() for name in layout):
            raise InputError(f"Some results have gone from {folder}. Delete it, or choose another.")
        for name in layout:
            if not self._path(name).exists():
                self._create(name, like)
        self._arrays = {name: zarr.open_array(self._path(name) / "0", mode="r+") for name in layout}

    def _path(self, name: str) -> Path:
        finished = self._folder / f"{name}.ome.zarr"
        return finished if finished.exists() else self._folder / f"{name}.unfinished"

    def _create(self, name: str, like: Picture) -> None:
        shape, dtype = self._layout[name]
        sides = zip(like.axes, self.tile_shape, strict=True)
        chunks = {"C": 1} | {role: _dividing(side, ZARR_CHUNKS[role]) for role, side in sides}
        zeros = placeholder(shape, np.uint8 if dtype is bool else dtype)
        axes = "C" * (len(shape) - len(like.axes)) + like.axes
        with new_file(self._path(name)) as temporary:
            empty_zarr(temporary, replace(like, data=zeros, axes=axes), {}, chunks)

    def put(self, number: int, core: Region, fields: Fields, tally: Tally) -> None:
        super().put(number, core, fields, tally)
        write_record(self._folder / TALLIES / f"{number}.json", tally)

    def arrays(self, finished: bool) -> dict[str, Any]:
        arrays = {}
        for name, (_, dtype) in self._layout.items():
            stored = _Field(self._path(name) / "0", self._lease)
            arrays[name] = lazy_array(stored, self._path(name), stored.chunks).astype(dtype)
        return arrays

    def close(self) -> None:
        for name in self._layout:
            self._path(name).rename(self._folder / f"{name}.ome.zarr")
        if self._is_cache:
            self._lease = Lease(self._folder)
            self._folder = self._lease.folder
