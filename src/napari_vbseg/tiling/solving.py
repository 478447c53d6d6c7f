"""The task that solves one tile, and the results that the tiles add up to."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.arrays import Region, is_lazy
from ..core.notes import Note, without
from ..core.steps import StopReason
from ..core.validation import NothingObserved, checked_image, selected
from ..files.lazy import as_dask
from ..methods.inputs import IGNORED, Reading, ignored_count, ignored_pixels
from ..methods.result import Channel
from ..methods.solver import Calibration, Data, Fields, Results, Solver, Tally
from .stores import Store


def _unsolved(reading: Reading, image: Any) -> Fields:
    """A tile that is all masked, missing or padding keeps its values, as such pixels do."""
    values = checked_image(image.reshape(1, -1)).reshape(image.shape)
    values = np.where(np.isfinite(values), values, reading.normalization.offset)
    variance = np.full(image.shape, reading.normalization.scale**2, np.float32)
    return {"image": values, "variance": variance}


def solve_tile(
    solver: Solver[Any, Any], calibration: Calibration, inner: Region, *arrays: Any
) -> tuple[Fields, Tally]:
    """The fields of a tile's ``inner`` region, from its places, mask, scribbles and images."""
    places, mask, scribbles, *images = arrays
    tile, inputs = Data(images, [Channel()] * len(images), mask=mask, scribbles=scribbles), {}
    for own, (reading, image) in enumerate(zip(calibration.readings, images, strict=True)):
        with suppress(NothingObserved):
            inputs[own] = reading.read(image, mask, places)
    solved = solver.solve(calibration, inputs, scribbles) if inputs else ()
    results, zeros = dict(zip(inputs, solved, strict=True)), np.zeros(tile.shape, np.float32)
    channels = [
        vars(results[own]) if own in results else _unsolved(reading, images[own])
        for own, reading in enumerate(calibration.readings)
    ]
    fields: dict[str, Any] = dict(solver.shared_fields(calibration, channels, tile))
    for name in solver.fields:
        each = [own.get(name, zeros) for own in channels]
        fields[name] = each[0] if len(each) == 1 else np.array(each)
    layout = solver.layout(tile.shape, len(images), calibration)
    kept = {name: fields[name][(..., *inner)].astype(dtype) for name, (_, dtype) in layout.items()}

    inside = np.ones(tile.shape, bool) if mask is None else selected(mask)
    ignored = [
        ignored_count(inputs[own].observation, (slice(None), *inner)[-3:])
        if own in inputs
        else int(np.count_nonzero(inside[inner]))
        for own in range(len(images))
    ]
    reason = StopReason.worst([own.stop_reason for own in solved])
    return kept, {"stop_reason": reason, "ignored": ignored, **solver.tally(kept)}


def tiled_results(
    solver: Solver[Any, Any], samples: Results, store: Store, images: Sequence[Any], count: int
) -> Results:
    """Each channel's result, as far as its ``count`` tiles are in the ``store``."""
    tallies, results = list(store.tallies.values()), []
    lacking = count - len(tallies)
    arrays, notes = store.arrays(finished=not lacking), store.notes
    # A store of the first release says only whether each tile converged.
    reasons = [StopReason(t.get("stop_reason") or StopReason.of(t["converged"])) for t in tallies]
    if lacking:
        reasons.append(StopReason.INTERRUPTED)
        text = f"Of {count} tiles, {lacking} were not reached, and are 0."
        notes = (Note("unreached-tiles", text), *notes)
    for channel, (sample, image) in enumerate(zip(samples, images, strict=True)):
        own = {name: arrays[name][channel] for name in solver.fields if len(samples) > 1}
        ignored = ignored_pixels(sum(tally["ignored"][channel] for tally in tallies))
        result = replace(
            sample,
            **arrays | own,
            stop_reason=StopReason.worst([sample.stop_reason, *reasons]),
            notes=without(sample.notes, IGNORED) + ignored,
            sample=sample,
            complete=not lacking,
        )
        result = solver.totals(
            result, tallies, as_dask(image) if is_lazy(image) else np.asarray(image)
        )
        results.append(replace(result, notes=result.notes + notes))
    return tuple(results)
