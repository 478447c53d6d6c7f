"""Objects or porosity, measured on a layer of classes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels
from scipy import ndimage

from ..core.arrays import Integers
from ..core.steps import Step, Work
from ..core.validation import InputError
from ..files.picture import DEPTH_ASSUMED, Picture
from ..measure.label_volume import STOPPED
from ..measure.measurements import porosity_work
from ..measure.objects.edits import Edit
from ..measure.objects.table import Objects
from ..measure.porosity.result import Porosity
from ..measure.spots.finding import Spots
from ..methods.segmentation.result import Segmentation
from ..workflow.annotations import annotation_frame
from ..workflow.counting import ObjectOptions
from ..workflow.frames import Frame, frame_view, stacked
from ..workflow.measurements import joined_objects, joined_spots, measured_frames, objects_by_frame
from ..workflow.series import Series
from .layers import METADATA_KEY, SERIES_KEY, LayerData, own_record
from .sources import Source
from .task import Task

AS_EDITED = (
    "They stay as you drew them, whatever the classes. Run finds them afresh in a new layer."
)
# A spot is marked by a circle this many times as wide as it is.
SPOT_COLOUR, SPOT_SIZE = "#ff00ff", 3.0
PART_COLOURS = {None: "transparent", 0: "transparent", 1: "#56b4e9"}


@dataclass(frozen=True)
class Measured:
    """The objects, or the pores, of all frames; and each frame's ``porosity`` if that was asked."""

    classes: Picture
    objects: Objects
    porosity: Mapping[Frame, Porosity] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    spots: Spots | None = None


def series_behind(layer: Labels, picture: Picture) -> Series | None:
    """The segmentation that a layer shows, unless its axes have changed since."""
    series = layer.metadata.get(SERIES_KEY)
    if not isinstance(series, Series):
        return None
    if (channel := layer.metadata[METADATA_KEY].get("channel")) is not None:
        frames = {Frame(t, 0): own for (t, c), own in series.frames.items() if c == channel}
        series = replace(series, picture=picture, frames=frames)
    roles = [role for role in series.picture.axes if role != "C" or "C" in picture.axes]
    shape = tuple(map(series.picture.size, roles))
    return series if ("".join(roles), shape) == (picture.axes, picture.data.shape) else None


def _object_layer(source: Source, role: str, objects: Objects) -> LayerData:
    # napari finds a label's row by a column of this name.
    features = objects.table.rename(columns={"label": "index"})
    picture = replace(source.picture, data=objects.labels)
    return source.output(role, picture, "labels", {}, features=features)


def _describe(kind: str, measured: Measured) -> str:
    objects = measured.objects
    sizes = objects.table[objects.size_column]
    median = f", of median {objects.size_column} {sizes.median():.4g} {objects.units[sizes.name]}"
    count = f"{len(sizes):,} {kind}{'s' * (len(sizes) != 1)}{median * bool(len(sizes))}."
    return " ".join([count, *measured.notes])


def describe_porosity(found: Porosity) -> str:
    bounds = ""
    if found.interval:
        low, high = found.interval
        bounds = f" ({found.level:.0%} interval {100 * low:.3g} to {100 * high:.3g}%)"
    parts = f"closed {100 * found.closed:.3g}%, open {100 * found.open:.3g}%"
    phases = ", ".join(
        f"{found.class_names[k]} {100 * share:.3g}%" for k, share in found.phase_fractions.items()
    )
    return f"Porosity {100 * found.total:.3g}%{bounds}: {parts}.\nThe part: {phases}."


def cautions(layer: Labels, picture: Picture) -> tuple[str, ...]:
    """What a measurement of this layer leaves out or assumes. A half-solved image is refused."""
    record = own_record(layer)
    if record.get("unreached_tiles"):
        raise InputError(STOPPED)
    sentences = {
        "These labels are a preview, which covers only what was in view.": record.get("preview"),
        "The segmentation was stopped, and the time points or channels that it had not reached "
        "are missing.": record.get("unreached_frames"),
        "The segmentation is unfinished: it was stopped, or ran out of iterations.": (
            not record.get("converged", True)
        ),
        DEPTH_ASSUMED: DEPTH_ASSUMED in picture.notes,
    }
    return tuple(sentence for sentence, holds in sentences.items() if holds)


def _spot_layer(source: Source, spots: Spots) -> LayerData:
    style: dict[str, Any] = {
        "face_color": "transparent",
        "border_color": SPOT_COLOUR,
        "ndim": source.ndim,
    }
    width = SPOT_SIZE * spots.fwhm[-1] / (source.picture.spacing or (1.0,))[-1]
    style |= {
        "features": spots.table,
        "size": width,
        "out_of_slice_display": "Z" in source.picture.axes,
    }
    _, keywords, kind = source.output("spots", source.picture, "points", {}, **style)
    return spots.points, keywords, kind


def objects_task(
    source: Source,
    series: Series | None,
    notes: Sequence[str],
    options: ObjectOptions,
    images: Mapping[str, Any],
    numbered: Any = None,
    edits: Sequence[tuple[Frame, Edit]] = (),
) -> Task[Measured]:
    """Objects that are ``numbered`` by hand are measured as painted, and get no new layer."""
    classes, is_painted = source.picture, numbered is not None

    def steps() -> Iterator[Step[Measured]]:
        counted = yield from objects_by_frame(classes, series, options, images, numbered, edits)
        objects = joined_objects(counted.objects, classes, series)
        spots = joined_spots(counted, classes, series) if counted.spots else None
        said = (*notes, *objects.notes, *[AS_EDITED] * is_painted)
        if spots:
            inside = int((spots.table["parent"] > 0).sum())
            said = (f"Spots: {len(spots.table):,}, of which {inside:,} lie in an object.", *said)
        yield Step("Done", 1.0, lambda: Measured(classes, objects, notes=said, spots=spots))

    def layers(measured: Measured) -> list[LayerData]:
        if is_painted:
            return []
        spots = [_spot_layer(source, measured.spots)] if measured.spots else []
        return [_object_layer(source, "objects", measured.objects), *spots]

    return Task(steps(), None, layers, partial(_describe, "edited " * is_painted + "object"))


def _as_painted(
    segmentation: Any, painted: Integers, before: Porosity, **arguments: Any
) -> Work[Porosity]:
    """The porosity with the ``painted`` pores in place of those ``before``, under their numbers."""
    labels, voids = before.labels.copy(), before.settings["pore_classes"]
    solids = {kind: share for kind, share in before.phase_fractions.items() if kind not in voids}
    labels[(before.pores.labels > 0) & (painted == 0)] = max(solids, key=solids.__getitem__)
    labels[(before.pores.labels == 0) & (painted > 0)] = voids[0]
    if isinstance(segmentation, Segmentation):
        arguments["labels"] = labels
    else:
        segmentation = labels
    found = yield from porosity_work(segmentation, refine=False, **arguments)
    table = found.pores.table
    numbers = ndimage.maximum(painted, found.pores.labels, table["label"]) if len(table) else []
    return replace(found, pores=replace(found.pores, table=table.assign(label=numbers)))


def porosity_task(
    source: Source,
    series: Series | None,
    notes: Sequence[str],
    part: Any,
    edit: tuple[Any, Measured] | None = None,
    **settings: Any,
) -> Task[Measured]:
    """An ``edit`` is the pores as the user has painted them, and the result that they were."""
    classes = source.picture

    def own_arguments(frame: Frame) -> dict[str, Any]:
        arguments: dict[str, Any] = {"mask": annotation_frame(part, classes, frame)}
        if edit:
            painted = frame_view(edit[0], classes.axes, frame)
            arguments |= {"painted": painted, "before": edit[1].porosity[frame]}
        return arguments

    def steps() -> Iterator[Step[Measured]]:
        measure = partial(_as_painted if edit else porosity_work, **settings)
        found = yield from measured_frames(classes, series, measure, own_arguments)
        each = {frame: own.pores for frame, own in found.items()}
        pores = joined_objects(each, classes, series, renumber=not edit)
        inherited = {
            note for result in (series.frames.values() if series else ()) for note in result.notes
        }
        new = dict.fromkeys(
            note for own in found.values() for note in own.notes if note not in inherited
        )
        said = (*notes, *([AS_EDITED] if edit else new))
        yield Step("Done", 1.0, lambda: Measured(classes, pores, found, notes=said))

    def layers(measured: Measured) -> list[LayerData]:
        parts = {frame: own.part.view(np.uint8) for frame, own in measured.porosity.items()}
        style: dict[str, Any] = {"opacity": 0.2, "colormap": PART_COLOURS}
        envelope = source.output("part", stacked(parts, classes), "labels", {}, **style)
        return [envelope, _object_layer(source, "pores", measured.objects)]

    if edit:
        return Task(steps(), None, lambda _: [], partial(_describe, "edited pore"))
    return Task(steps(), None, layers, partial(_describe, "pore"))
