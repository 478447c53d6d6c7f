"""A run in tiles: sample the image, learn the model there, and solve each tile with that held."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import Shape, is_lazy
from ..core.memory import MAX_WHOLE_PIXELS, affordable_pixels
from ..core.records import digest
from ..core.steps import Step
from ..core.validation import InputError, check_memory, without_spare_axes
from ..estimate.crops import places_of
from ..files.lazy import sliceable
from ..files.picture import Picture, as_voxel
from ..methods.solver import Data, Layout, Results, Solver
from ..models.options import without_device
from ..operators.grid import grid_shape
from ..operators.varying_psf import VaryingPsf
from .executor import computed, piece, workers
from .grid import Tile, checked_tile_shape, chosen_tile_shape, cores
from .sampling import sample_of
from .solving import solve_tile, tiled_results
from .stores import Destination, MemoryStore, Store, ZarrStore

# A pixel's time on two cores, with its share of overlap, until the first tiles tell better.
USUAL_SECONDS = 3e-6
# Results that take more than this share of a tile's memory go to disk.
RESULTS_OVER_TILE = 0.5


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _listed(psf: Any) -> Any:
    is_varying = isinstance(psf, VaryingPsf)
    return [psf.psfs.tolist(), psf.positions.tolist()] if is_varying else np.asarray(psf).tolist()


def _checked_annotation(given: Any, shape: Shape, name: str) -> Any:
    if given is None:
        return None
    given = without_spare_axes(sliceable(given), shape)
    if tuple(given.shape) != shape:
        raise InputError(f"The {name} has shape {given.shape}, but the image has shape {shape}.")
    return given


class TiledRun:
    """Iterate over it for its steps. Without a ``tile_shape``, one is chosen."""

    def __init__(
        self, solver: Solver[Any, Any], data: Data, tile_shape: Any, destination: Destination
    ) -> None:
        self.solver, self.shape, self.destination = solver, data.shape, destination
        self.asked_shape = (
            None if tile_shape is None else checked_tile_shape(tile_shape, self.shape)
        )
        self.data = replace(
            data,
            images=[own if hasattr(own, "shape") else np.asarray(own) for own in data.images],
            mask=_checked_annotation(data.mask, self.shape, "mask"),
            scribbles=_checked_annotation(data.scribbles, self.shape, "layer of scribbles"),
        )
        self.channels = len(data.images)
        self.cost = data.memory(solver.bytes_per_pixel)
        self.affordable = solver.affordable_pixels * solver.bytes_per_pixel / self.cost
        self.by_plane = data.by_plane or any(np.ndim(own.psf) == 2 for own in data.channels)
        self.bytes = solver.result_bytes(self.shape, self.channels)
        is_large = self.channels * math.prod(self.shape) > MAX_WHOLE_PIXELS
        fits = self.bytes <= RESULTS_OVER_TILE * affordable_pixels(1)
        self.on_disk = destination.always or (is_large and is_lazy(data.images[0])) or not fits
        self.pixels = math.prod(self._tile_shape([0] * len(self.shape)))
        self.at_once = workers(self.affordable / self.pixels)

    def _tile_shape(self, halo: Sequence[int]) -> Shape:
        return self.asked_shape or chosen_tile_shape(
            self.shape, halo, self.affordable, self.channels
        )

    def _forecast(self) -> str:
        memory = self.cost * self.pixels * self.at_once + (0 if self.on_disk else self.bytes)
        duration = _duration(USUAL_SECONDS * self.channels * math.prod(self.shape) / self.at_once)
        disk = f", and up to {self.bytes / 1e9:.1f} GB on disk" if self.on_disk else ""
        return f"In tiles: roughly {duration} and {max(memory / 1e9, 0.1):.1f} GB of memory{disk}."

    def _store(self, samples: Results, checksum: int, layout: Layout, tile_shape: Shape) -> Store:
        if not self.on_disk:
            return MemoryStore(layout, tile_shape)
        setups = [vars(own.setup) | {"psf": _listed(own.setup.psf)} for own in samples]
        options = type(self.solver.options).__name__, without_device(self.solver.options)
        signature = digest(checksum, self.shape, options, setups, self.asked_shape)
        axes, voxel = "ZYX"[-len(self.shape) :], as_voxel(samples[0].setup.spacing)
        to = self.destination
        like = Picture(self.data.images[0], axes, voxel, to.unit, depth_assumed=to.depth_assumed)
        return ZarrStore(to, signature, layout, tile_shape, like)

    def __iter__(self) -> Iterator[Step[Results]]:
        solver, data = self.solver, self.data
        if self.on_disk:
            self.destination.check_room(self.bytes)
        yield Step("Starting", 0.0, notice=self._forecast())
        crops = yield from sample_of(data.images, data.mask, data.scribbles, self.by_plane)
        sample = replace(data, images=crops.images, mask=crops.mask, scribbles=crops.strokes)
        sample = replace(sample, places=places_of(crops.regions, data.places))
        samples, calibration = yield from solver.calibrate(sample)
        reach = calibration.halo * [not self.by_plane, 1, 1]
        halo = [math.ceil(own) for own in reach[-len(self.shape) :]]
        tile_shape = self._tile_shape(halo)
        widest = np.minimum(np.add(tile_shape, np.multiply(halo, 2)), self.shape).tolist()
        check_memory(grid_shape((1, *widest)[-3:], calibration.readings[0].psf.shape), self.cost)
        layout = solver.layout(self.shape, self.channels, calibration)
        store = self._store(samples, crops.checksum, layout, tile_shape)
        tiles = [Tile.round(core, halo, self.shape) for core in cores(self.shape, store.tile_shape)]
        tiles = [tile.with_even_sides(self.shape) for tile in tiles]
        samples = tuple(
            replace(own, setup=replace(own.setup, tile_shape=self.asked_shape)) for own in samples
        )
        estimate = partial(tiled_results, solver, samples, store, data.images, len(tiles))
        yield from self._solve(partial(solve_tile, solver, calibration), tiles, store, estimate)

    def _solve(
        self,
        solve: Callable[..., Any],
        tiles: Sequence[Tile],
        store: Store,
        estimate: Callable[[], Any],
    ) -> Iterator[Step[Any]]:
        def arguments(number: int) -> list[Any]:
            arrays = self.data.mask, self.data.scribbles, *self.data.images
            inner, padded = tiles[number].inner, tiles[number].padded
            places = places_of([(slice(0, 1), *padded)[-3:]], self.data.places)
            return [inner, places, *(piece(own, padded) for own in arrays)]

        pending = [number for number in range(len(tiles)) if number not in store.tallies]
        started = time.monotonic()
        yield Step(f"Solving {len(pending)} of {len(tiles)} tiles", 1 - len(pending) / len(tiles))
        solved = computed(solve, pending, arguments, self.at_once)
        for done, (number, (fields, tally)) in enumerate(solved, start=1):
            store.put(number, tiles[number].core, fields, tally)
            # The loop would hold them while the next tile needs the room.
            fields.clear()
            left = (time.monotonic() - started) / done * (len(pending) - done)
            stage = f"Tile {len(store.tallies)} of {len(tiles)}, about {_duration(left)} left"
            if done < len(pending):
                yield Step(stage, len(store.tallies) / len(tiles), estimate)
        store.close()
        yield Step("Done", 1.0, estimate)
