"""Measurements of every frame of a picture of classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import ndimage

from ..core.arrays import Floats, loaded
from ..core.steps import Step, Work, outcome, relayed
from ..core.validation import InputError
from ..files.picture import Picture
from ..files.units import PIXEL_UNIT, unit_symbol
from ..measure.measurements import object_work
from ..measure.objects.edits import Edit
from ..measure.objects.label_kinds import fullest, kind_of
from ..measure.objects.table import Objects
from ..measure.spots.api import spot_work
from ..measure.spots.finding import Spots
from ..tiling.grid import cores
from .counting import ObjectOptions, channel_names, channel_number
from .frames import Frame, frame_name, frame_spacing, frame_view, frames_of, spatial_axes, stacked
from .series import Series

Measurement = TypeVar("Measurement")
Tabulated = TypeVar("Tabulated", Objects, Spots)


def _among_frames(name: str, done: int, count: int, step: Step[Any]) -> Step[Any]:
    stage = f"At {name}: {step.stage}" if name else step.stage
    return Step(stage, (done + step.progress) / count)


def measuring_scale(classes: Picture) -> dict[str, Any]:
    """The voxel size to measure with. A volume whose depth is unknown is measured in pixels."""
    if classes.spacing and classes.depth_assumed and classes.size("Z") > 1:
        return {"spacing": np.divide(classes.spacing, classes.spacing[-1]), "unit": PIXEL_UNIT}
    return {"spacing": frame_spacing(classes), "unit": unit_symbol(classes)}


def measured_steps(classes: Picture) -> dict[str, float]:
    """That voxel size, by the role of each axis."""
    roles, spacing = spatial_axes(classes.axes), measuring_scale(classes)["spacing"]
    return dict(zip(roles, [1.0] * len(roles) if spacing is None else spacing, strict=True))


@dataclass(frozen=True)
class Counted:
    """The objects of each frame, and its spots if they were asked for."""

    objects: Mapping[Frame, Objects]
    spots: Mapping[Frame, Spots]


def _own_channels(classes: Picture, series: Series | None) -> dict[str, Callable[[Frame], Any]]:
    if series is None:
        return {}
    picture = series.picture

    def view(channel: int, frame: Frame) -> Any:
        return frame_view(picture.data, picture.axes, Frame(frame.time, channel))

    return {name: partial(view, n) for n, name in enumerate(channel_names(picture))}


def objects_by_frame(
    classes: Picture,
    series: Series | None,
    options: ObjectOptions,
    images: Mapping[str, Any] | None = None,
    numbered: Any = None,
    edits: Sequence[tuple[Frame, Edit]] = (),
) -> Work[Counted]:
    """The series' channels are measured in the objects, and so are any further ``images``.

    Those have the axes of ``classes``, as do ``numbered`` objects, which take the place of the
    ones that would be found.
    """
    # Areas within separate planes need no distance between those.
    by_plane = series is not None and all(own.setup.by_plane for own in series.frames.values())
    is_flat = classes.depth_assumed and (by_plane or classes.size("Z") == 1)
    if is_flat and classes.spacing:
        classes = classes.with_spacing((1.0, *classes.spacing[1:]), classes.unit)
    settings, frames = options.selection, measurable_frames(classes, series)
    if series is None and len(frames) > 1:
        views = (frame_view(classes.data, classes.axes, frame) for frame in frames)
        settings["kind"] = kind_of(fullest(views))
    if options.channel is not None and not (series and series.shares_labels):
        number = channel_number(classes, options.channel)
        frames = [frame for frame in frames if frame.channel == number]
    channels = _own_channels(classes, series)
    others = {name: partial(frame_view, own, classes.axes) for name, own in (images or {}).items()}
    spotted: Callable[[Frame], Any] | None = others.get(str(options.spots))
    if options.spots is not None and spotted is None:
        if series is None:
            raise InputError(f"There is no image {options.spots!r} to find spots in.")
        spotted = list(channels.values())[channel_number(series.picture, options.spots)]
    measured = (channels if len(channels) > 1 else {}) | others

    def own_arguments(frame: Frame) -> dict[str, Any]:
        arguments = {
            "intensities": {name: view(frame) for name, view in measured.items()},
            "edits": [edit for place, edit in edits if place == frame],
            "numbered": None if numbered is None else frame_view(numbered, classes.axes, frame),
        }
        if series and series.shares_labels:
            arguments["channels"] = [
                series.frames[Frame(frame.time, n)] for n in range(len(channels))
            ]
        return arguments

    measure = partial(object_work, **settings)
    objects = yield from measured_frames(classes, series, measure, own_arguments, frames)
    spots = {}
    for done, frame in enumerate(frames if spotted else ()):
        assert spotted is not None
        work = spot_work(spotted(frame), within=objects[frame], by_plane=by_plane)
        reword = partial(_among_frames, frame_name(classes, frame), done, len(frames))
        spots[frame] = yield from relayed(work, reword)
        objects[frame] = spots[frame].objects or objects[frame]
    if is_flat:
        objects = {f: _renamed(own, "centroid_z") for f, own in objects.items()}
        spots = {f: _renamed(own, "z") for f, own in spots.items()}
    return Counted(objects, spots)


def _renamed(found: Tabulated, depth: str) -> Tabulated:
    return replace(found, table=found.table.rename(columns={depth: "plane"}))


def measurable_frames(classes: Picture, series: Series | None) -> list[Frame]:
    return [
        frame
        for frame in frames_of(classes)
        if not series or (frame in series.frames and not (series.shares_labels and frame.channel))
    ]


def measured_frames(
    classes: Picture,
    series: Series | None,
    measure: Callable[..., Work[Measurement]],
    own_arguments: Callable[[Frame], Mapping[str, Any]] = lambda _: {},
    frames: Sequence[Frame] | None = None,
) -> Work[dict[Frame, Measurement]]:
    """Call ``measure`` on each frame of ``classes``, which may be a ``series``'s edited labels."""
    frames = measurable_frames(classes, series) if frames is None else frames
    found: dict[Frame, Measurement] = {}
    for frame in frames:
        labels = frame_view(classes.data, classes.axes, frame)
        arguments = {**measuring_scale(classes), **own_arguments(frame)}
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
    columns = {"intensity_restored": _means(series.frames[frame].image, objects)}
    for channel in range(1, series.picture.size("C")):
        result = series.frames[frame._replace(channel=channel)]
        for kind, image in (("raw", result.source), ("restored", result.image)):
            columns[f"intensity_{kind}_channel_{channel}"] = _means(image, objects)
    return columns


def _with_frame(table: pd.DataFrame, columns: Mapping[str, int]) -> pd.DataFrame:
    return table.assign(**columns)[[table.columns[0], *columns, *table.columns[1:]]]


def _first_labels(found: Mapping[Frame, Objects], renumber: bool = True) -> dict[Frame, int]:
    """What is added to each frame's labels, so that no two objects have the same."""
    lasts = (own.table["label"].to_numpy().max(initial=0) for own in found.values())
    counts = [
        last * (renumber and not own.keeps_numbers)
        for last, own in zip(lasts, found.values(), strict=True)
    ]
    return dict(zip(found, np.cumsum([0, *counts]).tolist(), strict=False))


def joined_objects(
    found: Mapping[Frame, Objects], classes: Picture, series: Series | None, renumber: bool = True
) -> Objects:
    """One table, and one label image with the axes of ``classes``, for all frames' objects."""
    tables, labels = [], {}
    for frame, count in _first_labels(found, renumber).items():
        objects = found[frame]
        table = objects.table.assign(label=objects.table["label"] + count)
        table = _with_frame(table, frame_columns(classes, series, frame))
        labels[frame] = (
            np.where(objects.labels > 0, objects.labels + count, 0) if count else objects.labels
        )
        if series and series.shares_labels:
            table = table.assign(**_other_channels(objects, series, frame))
            labels |= {frame._replace(channel=c): labels[frame] for c in range(classes.size("C"))}
        tables.append(table)
    # Of the sentences with one code, that of the first frame stands for all.
    notes = {note.code: note for own in reversed(list(found.values())) for note in own.notes}
    joined, data = pd.concat(tables, ignore_index=True), stacked(labels, classes).data
    return replace(objects, labels=data, table=joined, notes=tuple(notes.values()))


def joined_spots(counted: Counted, classes: Picture, series: Series | None) -> Spots:
    """One table for all frames' spots. Their points have the axes of ``classes``."""
    tables, points, counts = [], [], _first_labels(counted.objects)
    for frame, spots in counted.spots.items():
        parents = spots.table["parent"]
        table = spots.table.assign(parent=parents + counts[frame] * (parents > 0))
        tables.append(_with_frame(table, frame_columns(classes, series, frame)))
        along = dict(zip(spatial_axes(classes.axes), spots.points.T, strict=True))
        along |= dict(zip("TC", np.outer(frame, np.ones(len(table))), strict=True))
        points.append(np.column_stack([along[role] for role in classes.axes]))
    table = pd.concat(tables, ignore_index=True)
    table["spot"] = np.arange(1, len(table) + 1)
    return replace(spots, table=table, points=np.vstack(points), objects=None)


def check_segmented(series: Series) -> None:
    if not isinstance(series, Series):
        raise InputError(f"Give the result of run_recipe, not a {type(series).__name__}.")
    if not series.recipe.method.has_labels:
        raise InputError("Only a recipe that segments can measure objects or inspect a part.")


def measure_series(series: Series) -> tuple[Objects, Spots | None]:
    """The objects of all frames, and any spots, as the series' recipe asks under ``objects``."""
    check_segmented(series)
    classes, options = series.stacked("labels"), series.recipe.objects or ObjectOptions()
    counted = outcome(objects_by_frame(classes, series, options))
    spots = joined_spots(counted, classes, series) if counted.spots else None
    return joined_objects(counted.objects, classes, series), spots
