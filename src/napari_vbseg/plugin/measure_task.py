"""What is measured on a layer of classes, and the task that measures its objects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd
from napari.layers import Labels
from napari.utils import CyclicLabelColormap

from ..core.steps import Step
from ..core.validation import InputError
from ..files.picture import DEPTH_ASSUMED, Picture
from ..measure.inspection.wording import counted, kinds_of, percent, plain
from ..measure.label_volume import STOPPED
from ..measure.objects.edits import Edit
from ..measure.objects.table import Objects
from ..measure.porosity.defects import INCLUSION
from ..measure.porosity.result import Porosity
from ..measure.report.provenance import Provenance
from ..measure.spots.finding import Spots
from ..workflow.counting import ObjectOptions
from ..workflow.frames import Frame
from ..workflow.inspection import Inspection
from ..workflow.measurements import joined_objects, joined_spots, objects_by_frame
from ..workflow.series import Series
from .layers import METADATA_KEY, ON_TOP, SERIES_KEY, LayerData, own_record
from .sources import Source
from .task import Task

AS_EDITED = (
    "They stay as you drew them, whatever the classes. Run finds them afresh in a new layer."
)
# Bright enough for a thin line. Magenta marks spots and doubt, and light blue a kept run.
OBJECT_COLOURS = ("#ffe600", "#ff5c33", "#3d8bff", "#ff9f1a", "#a86bff", "#b4ff3d", "#ff7fa8")
# A spot is marked by a circle this many times as wide as it is.
SPOT_COLOUR, SPOT_SIZE = "#ff00ff", 3.0


def _features(table: pd.DataFrame) -> pd.DataFrame:
    # napari finds a label's row by a column of this name.
    return table.rename(columns={"label": "index"})


@dataclass(frozen=True)
class Measured:
    """The objects, or the defects, of all frames; and what was ``inspected`` in each."""

    classes: Picture
    objects: Objects | None
    inspected: Mapping[Frame, Inspection] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    spots: Spots | None = None
    provenance: Mapping[Frame, Provenance] = field(default_factory=dict)

    @property
    def features(self) -> pd.DataFrame | None:
        """For the layer of the objects, or of the pores."""
        if self.objects is None:
            return None
        table = self.objects.table
        return _features(table[table["kind"] != INCLUSION] if self.inspected else table)

    @property
    def porosity(self) -> dict[Frame, Porosity]:
        return {frame: own.porosity for frame, own in self.inspected.items() if own.porosity}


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


def object_layer(source: Source, role: str, objects: Objects) -> LayerData:
    picture = replace(source.picture, data=objects.labels)
    colours = CyclicLabelColormap(colors=["transparent", *OBJECT_COLOURS])
    style: dict[str, Any] = {"colormap": colours, "blending": ON_TOP}
    return source.output(role, picture, "labels", {}, features=_features(objects.table), **style)


def describe(kind: str, measured: Measured) -> Sequence[str]:
    if (objects := measured.objects) is None:
        return measured.notes
    sizes = objects.table[objects.size_column]
    detail = f", of median {sizes.name} {plain(sizes.median())} {objects.units[sizes.name]}"
    if measured.inspected:
        detail = f": {kinds_of(objects.table)}"
    count = f"{counted(len(sizes), kind)}{detail * bool(len(sizes))}."
    totals = [f"Porosity {percent(own.total)}." for own in measured.porosity.values()]
    return [*totals * (len(totals) == 1), count, *measured.notes]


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
        found = yield from objects_by_frame(classes, series, options, images, numbered, edits)
        objects = joined_objects(found.objects, classes, series)
        spots = joined_spots(found, classes, series) if found.spots else None
        said = (*notes, *objects.notes, *[AS_EDITED] * is_painted)
        if spots:
            inside = int((spots.table["parent"] > 0).sum())
            said = (f"Spots: {len(spots.table):,}, of which {inside:,} lie in an object.", *said)
        yield Step("Done", 1.0, lambda: Measured(classes, objects, notes=said, spots=spots))

    def layers(measured: Measured) -> list[LayerData]:
        if is_painted or measured.objects is None:
            return []
        spots = [_spot_layer(source, measured.spots)] if measured.spots else []
        return [object_layer(source, "objects", measured.objects), *spots]

    return Task(steps(), None, layers, partial(describe, "edited " * is_painted + "object"))
