"""Measurements of every frame of a picture of classes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import ndimage

from ..core.arrays import Floats, loaded
from ..core.steps import Step, Work, relayed
from ..files.picture import Picture
from ..files.units import PIXEL_UNIT, unit_symbol
from ..measure.measurements import object_work
from ..measure.objects.label_kinds import fullest, kind_of
from ..measure.objects.table import Objects
from ..tiling.grid import cores
from .frames import Frame, frame_name, frame_spacing, frame_view, frames_of, stacked
from .series import Series

Measurement = TypeVar("Measurement")


def _among_frames(name: str, done: int, count: int, step: Step[Any]) -> Step[Any]:
    stage = f"At {name}: {step.stage}" if name else step.stage
    return Step(stage, (done + step.progress) / count)


def _scale(classes: Picture) -> dict[str, Any]:
    """The voxel size to measure with. A volume whose depth is unknown is measured in pixels."""
    if classes.spacing and classes.depth_assumed and classes.size("Z") > 1:
        return {"spacing": np.divide(classes.spacing, classes.spacing[-1]), "unit": PIXEL_UNIT}
    return {"spacing": frame_spacing(classes), "unit": unit_symbol(classes)}


def objects_by_frame(
    classes: Picture, series: Series | None, /, numbered: Any = None, **settings: Any
) -> Work[dict[Frame, Objects]]:
    """``numbered`` objects, with the axes of ``classes``, take the place of those found there."""
    # Areas within separate planes need no distance between those.
    by_plane = series is not None and all(own.setup.by_plane for own in series.frames.values())
    by_plane = classes.depth_assumed and (by_plane or classes.size("Z") == 1)
    if by_plane and classes.spacing:
        classes = classes.with_spacing((1.0, *classes.spacing[1:]), classes.unit)
    if series is None and len(frames := frames_of(classes)) > 1:
        views = (frame_view(classes.data, classes.axes, frame) for frame in frames)
        settings["kind"] = kind_of(fullest(views))

    def own_arguments(frame: Frame) -> dict[str, Any]:
        return {} if numbered is None else {"numbered": frame_view(numbered, classes.axes, frame)}

    measure = partial(object_work, **settings)
    found = yield from measured_frames(classes, series, measure, own_arguments)
    names = {"centroid_z": "plane"} if by_plane else {}
    return {f: replace(own, table=own.table.rename(columns=names)) for f, own in found.items()}


def measured_frames(
    classes: Picture,
    series: Series | None,
    measure: Callable[..., Work[Measurement]],
    own_arguments: Callable[[Frame], Mapping[str, Any]] = lambda _: {},
) -> Work[dict[Frame, Measurement]]:
    """Call ``measure`` on each frame of ``classes``, which may be a ``series``'s edited labels."""
    frames = [
        frame
        for frame in frames_of(classes)
        if not series or (frame in series.frames and not (series.shares_labels and frame.channel))
    ]
    found: dict[Frame, Measurement] = {}
    for frame in frames:
        labels = frame_view(classes.data, classes.axes, frame)
        arguments = {**_scale(classes), **own_arguments(frame)}
        if series:
            work = measure(series.frames[frame], labels=labels, **arguments)
        else:
            work = measure(labels, **arguments)
        reword = partial(_among_frames, frame_name(classes, frame), len(found), len(frames))
        found[frame] = yield from relayed(work, reword)
    return found


def frame_columns(classes: Picture, series: Series | None, frame: Frame) -> dict[str, int]:
    """The columns that tell frames apart, counted from 0."""
    columns = {"time": frame.time} if classes.size("T") > 1 else {}
    if classes.size("C") > 1 and not (series and series.shares_labels):
        columns["channel"] = frame.channel
    return columns


def _means(image: Any, objects: Objects) -> Floats:
    """An image's mean over each object, read a tile at a time."""
    numbers, shape = objects.table["label"].to_numpy(), objects.labels.shape
    sums = np.zeros((2, len(numbers)))
    if not numbers.size:
        return np.zeros(0)
    for core in cores(shape, getattr(objects.labels, "chunksize", shape)):
        labels, values = loaded(objects.labels[core]), loaded(image[core])
        known = np.isfinite(values)
        parts = np.where(known, values, 0), known
        sums += [ndimage.sum_labels(own, labels, numbers) for own in parts]
    return sums[0] / np.where(sums[1] > 0, sums[1], np.nan)


def _other_channels(objects: Objects, series: Series, frame: Frame) -> dict[str, Any]:
    """Where channels share their labels, each one's mean over every object."""
    columns = {}
    for channel in range(1, series.picture.size("C")):
        result = series.frames[frame._replace(channel=channel)]
        for kind, image in (("raw", result.source), ("restored", result.image)):
            columns[f"intensity_{kind}_channel_{channel}"] = _means(image, objects)
    return columns


def joined_objects(
    found: Mapping[Frame, Objects], classes: Picture, series: Series | None, renumber: bool = True
) -> Objects:
    """One table, and one label image with the axes of ``classes``, for all frames' objects."""
    tables, labels, count = [], {}, 0
    for frame, objects in found.items():
        table = objects.table.assign(label=objects.table["label"] + count)
        for position, column in enumerate(frame_columns(classes, series, frame).items(), start=1):
            table.insert(position, *column)
        labels[frame] = (
            np.where(objects.labels > 0, objects.labels + count, 0) if count else objects.labels
        )
        if series and series.shares_labels:
            table = table.assign(**_other_channels(objects, series, frame))
            labels |= {frame._replace(channel=c): labels[frame] for c in range(classes.size("C"))}
        tables.append(table)
        count += len(table) if renumber and not objects.keeps_numbers else 0
    joined = pd.concat(tables, ignore_index=True)
    return replace(objects, labels=stacked(labels, classes).data, table=joined)
