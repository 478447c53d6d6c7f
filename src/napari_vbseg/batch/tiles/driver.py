"""Any solver on an image of any size: whole if it is small enough, and otherwise in tiles."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...files.lazy import as_dask, is_lazy, sliceable
from ...files.picture import Picture, as_voxel
from ...imaging.arrays import Shape, unwrapped
from ...imaging.blur import grid_shape
from ...imaging.inputs import IGNORED, ignored_pixels
from ...imaging.saving import PathLike
from ...imaging.steps import Step
from ...imaging.validation import InputError, check_image_shape, check_memory, without_spare_axes
from ...segmentation.assembly import empty_notes
from ...segmentation.options import SegmentOptions, hastened
from ...segmentation.result import Segmentation
from ..recipe import Options
from ..records import digest
from .grid import (
    MOST_WHOLE_PIXELS,
    Tile,
    affordable_pixels,
    checked_tile_shape,
    chosen_tile_shape,
    cores,
)
from .sampling import sample_of
from .solving import (
    OWN_FIELDS,
    Held,
    bytes_per_pixel,
    channels_of,
    layout_of,
    result_bytes,
    solve_tile,
    whole_steps,
)
from .stores import Destination, Layout, MemoryStore, Store, ZarrStore
from .work import Work, computed, piece, relayed, workers

# A pixel's time on two cores, with its share of overlap, until the first tiles tell better.
USUAL_SECONDS = 3e-6
# Of the memory that a tile may take, an image that is solved whole may take more, as nothing is
# kept beside it. The results of a tiled run may take less, and otherwise go to disk.
WHOLE_OVER_TILE, RESULTS_OVER_TILE = 1.5, 0.5


def _needs_tiles(images: Sequence[Any], options: Options) -> bool:
    pixels = len(images) * math.prod(np.shape(images[0]))
    gains = is_lazy(images[0]) or isinstance(options, SegmentOptions)
    most = WHOLE_OVER_TILE * affordable_pixels(bytes_per_pixel(options))
    return pixels > most or (gains and pixels > MOST_WHOLE_PIXELS)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _learn(steps: Work[Held]) -> Work[tuple[Sequence[Any], Held]]:
    """Each channel's result for a sample, and the model. Its estimates are not the image's."""
    estimate = None

    def reword(step: Step[Any]) -> Step[Any]:
        nonlocal estimate
        estimate = step.estimate
        return Step(f"{step.stage} on a sample", step.progress)

    held = yield from relayed(steps, reword)
    assert estimate is not None
    result = estimate()
    if isinstance(result, Segmentation):
        result = replace(result, unaided=None)
    return result if isinstance(result, tuple) else [result], held


def _as_float32(image: Any) -> Any:
    return as_dask(image).astype(np.float32) if is_lazy(image) else np.array(image, np.float32)


def _results(
    samples: Sequence[Any], store: Store, images: Any, tile_shape: Shape | None, count: int
) -> Any:
    """The result, or one for each of several channels."""
    arrays = store.arrays(len(store.tallies) == count)
    results = []
    for channel, sample in enumerate(samples):
        own = arrays | {"setup": replace(sample.setup, tile_shape=tile_shape)}
        if len(samples) > 1:
            own |= {name: arrays[name][channel] for name in OWN_FIELDS}
        results.append(_result(sample, own, store, images[channel], channel, count))
    return tuple(results) if len(results) > 1 else results[0]


def _result(
    sample: Any, own: dict[str, Any], store: Store, image: Any, channel: int, count: int
) -> Any:
    tallies, finished = list(store.tallies.values()), len(store.tallies) == count
    own["converged"] = finished and sample.converged and all(t["converged"] for t in tallies)
    notes = [note for note in sample.notes if not note.startswith(IGNORED)]
    notes += ignored_pixels(sum(tally["ignored"][channel] for tally in tallies))
    if isinstance(sample, Segmentation):
        counts = np.sum([tally["counts"] for tally in tallies], axis=0)
        own |= {"class_fractions": counts / max(counts.sum(), 1), "source": _as_float32(image)}
        own["complete"] = finished
        stale = empty_notes(sample.class_fractions, sample.options)
        notes = [note for note in notes if note not in stale]
        notes += empty_notes(counts, sample.options)
    if not finished:
        notes.append(f"Of {count} tiles, {count - len(tallies)} were not reached, and are 0.")
    return replace(sample, **own, notes=(*notes, *store.notes), sample=sample)


def _checked_overlay(overlay: Any, shape: Shape, name: str) -> Any:
    if overlay is None:
        return None
    overlay = without_spare_axes(sliceable(overlay), shape)
    if tuple(overlay.shape) != shape:
        raise InputError(f"The {name} has shape {overlay.shape}, but the image has shape {shape}.")
    return overlay


class _TiledRun:
    """The steps of one run: sample the image, learn the model there, and solve each tile."""

    def __init__(
        self,
        images: Sequence[Any],
        psf: Any,
        options: Options,
        tile_shape: Shape | None,
        destination: Destination,
        given: dict[str, Any],
    ) -> None:
        self.images, self.psf, self.options, self.given = images, psf, options, given
        self.shape, self.cost = tuple(images[0].shape), len(images) * bytes_per_pixel(options)
        self.asked_shape, self.destination = tile_shape, destination
        mask, strokes = given.pop("mask", None), given.pop("scribbles", None)
        self.mask = _checked_overlay(mask, self.shape, "mask")
        self.strokes = _checked_overlay(strokes, self.shape, "layer of scribbles")
        psfs = [psf] if len(images) == 1 or psf is None else psf
        self.by_plane = bool(given.get("by_plane")) or any(np.ndim(own) == 2 for own in psfs)
        self.bytes = result_bytes(options, self.shape, len(images))
        is_large = len(images) * math.prod(self.shape) > MOST_WHOLE_PIXELS and is_lazy(images[0])
        fits = self.bytes <= RESULTS_OVER_TILE * affordable_pixels(1)
        self.on_disk = destination.always or is_large or not fits
        likely_shape = self._tile_shape([0] * len(self.shape))
        self.pixels = math.prod(likely_shape)
        self.at_once = workers(affordable_pixels(self.cost) / self.pixels)

    def _tile_shape(self, halo: Sequence[int]) -> Shape:
        return self.asked_shape or chosen_tile_shape(self.shape, halo, self.cost, len(self.images))

    def _forecast(self) -> str:
        memory = self.cost * self.pixels * self.at_once + (0 if self.on_disk else self.bytes)
        duration = _duration(
            USUAL_SECONDS * len(self.images) * math.prod(self.shape) / self.at_once
        )
        disk = f", and up to {self.bytes / 1e9:.1f} GB on disk" if self.on_disk else ""
        return f"In tiles: roughly {duration} and {max(memory / 1e9, 0.1):.1f} GB of memory{disk}."

    def _store(self, samples: Any, checksum: int, layout: Layout, tile_shape: Shape) -> Store:
        if not self.on_disk:
            return MemoryStore(layout, tile_shape)
        setups = [vars(own.setup) | {"psf": np.asarray(own.setup.psf).tolist()} for own in samples]
        options = type(self.options).__name__, asdict(self.options)
        signature = digest(checksum, self.shape, options, setups, self.asked_shape)
        axes, voxel = "ZYX"[-len(self.shape) :], as_voxel(samples[0].setup.spacing)
        to = self.destination
        like = Picture(self.images[0], axes, voxel, to.unit, depth_assumed=to.depth_assumed)
        return ZarrStore(to, signature, layout, tile_shape, like)

    def _halo(self, held: Held) -> list[int]:
        reach = np.max([own.reach for own in channels_of(held)], axis=0) * [not self.by_plane, 1, 1]
        return [math.ceil(own) for own in reach[-len(self.shape) :]]

    def __iter__(self) -> Iterator[Step[Any]]:
        if self.on_disk:
            self.destination.check_room(self.bytes)
        yield Step("Starting", 0.0, notice=self._forecast())
        crops = yield from sample_of(self.images, self.mask, self.strokes, self.by_plane)
        given = self.given | ({} if crops.strokes is None else {"scribbles": crops.strokes})
        options = self.options
        options = hastened(options) if isinstance(options, SegmentOptions) else options
        steps = whole_steps(crops.images, self.psf, options, mask=crops.mask, **given)
        samples, held = yield from _learn(steps)
        samples, halo = [replace(own, options=self.options) for own in samples], self._halo(held)
        tile_shape, psf = self._tile_shape(halo), channels_of(held)[0].reading.psf
        widest = np.minimum(np.add(tile_shape, np.multiply(halo, 2)), self.shape).tolist()
        check_memory(grid_shape((1, *widest)[-3:], psf.shape), self.cost)
        means = [getattr(own, "class_means", ()) for own in samples]
        layout = layout_of(self.options, self.shape, len(means[0]), len(samples))
        store = self._store(samples, crops.checksum, layout, tile_shape)
        tiles = [Tile.round(core, halo, self.shape) for core in cores(self.shape, store.tile_shape)]
        estimate = partial(_results, samples, store, self.images, self.asked_shape, len(tiles))
        yield from self._solve(partial(solve_tile, held, layout, means), tiles, store, estimate)

    def _solve(
        self,
        solve: Callable[..., Any],
        tiles: Sequence[Tile],
        store: Store,
        estimate: Callable[[], Any],
    ) -> Iterator[Step[Any]]:
        def arguments(number: int) -> list[Any]:
            cut = partial(piece, region=tiles[number].padded)
            return [
                tiles[number].inner,
                [*map(cut, self.images)],
                cut(self.mask),
                cut(self.strokes),
            ]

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


def solver_steps(
    images: Sequence[Any],
    psf: Any,
    options: Options,
    tile_shape: Sequence[int] | None = None,
    store: PathLike | Destination | None = None,
    **given: Any,
) -> Iterator[Step[Any]]:
    """`whole_steps`, in tiles if need be. ``given`` has the solver's other arguments."""
    images = [unwrapped(image) for image in images]
    shapes = sorted({np.shape(image) for image in images})
    if len(shapes) != 1:
        raise InputError(f"The channels must have one shape, not {shapes}.")
    (shape,) = shapes
    check_image_shape(shape)
    if not isinstance(store, Destination):
        store = Destination(None if store is None else Path(store).absolute(), store is not None)
    if tile_shape is None and not store.always and not _needs_tiles(images, options):
        return whole_steps(images, psf, options, **given)
    checked = None if tile_shape is None else checked_tile_shape(tile_shape, shape)
    images = [own if hasattr(own, "shape") else np.asarray(own) for own in images]
    return iter(_TiledRun(images, psf, options, checked, store, given))
