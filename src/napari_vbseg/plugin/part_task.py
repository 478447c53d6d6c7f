"""The inspection of a part on a layer of classes, and the layers that show it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Layer
from napari.utils import Colormap
from napari.utils.colormaps import ensure_colormap
from scipy import ndimage

from ..core.arrays import Integers
from ..core.steps import Step, Work
from ..files.folders import files_within
from ..measure.measurements import porosity_work
from ..measure.objects.table import Objects
from ..measure.porosity.result import Porosity
from ..measure.report.provenance import Provenance, file_checksum
from ..measure.surfaces.mesh import Surface
from ..measure.surfaces.thickness import Thickness
from ..methods.segmentation.result import Segmentation
from ..workflow.annotations import annotation_frame
from ..workflow.frames import Frame, frame_view, stacked
from ..workflow.inspecting import InspectionOptions
from ..workflow.inspection import Inspection, inspected_frames, joined_defects
from ..workflow.measurements import measured_frames, measured_steps
from ..workflow.series import Series
from .layers import ORIGIN_KEY, LayerData, Origin
from .measure_task import AS_EDITED, Measured, cautions, describe, object_layer, series_behind
from .sources import Source
from .task import Task

PART_COLOURS = {None: "transparent", 0: "transparent", 1: "#56b4e9"}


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
    arguments["refine"] = False
    found = yield from porosity_work(segmentation, **arguments)
    pores, table = found.pores, found.pores.table
    numbers = ndimage.maximum(painted, pores.labels, table["label"]) if len(table) else []
    lookup = np.append(0, numbers).astype(np.int32)
    pores = replace(pores, table=table.assign(label=lookup[1:]), labels=lookup[pores.labels])
    return replace(found, pores=pores)


def _surface_layer(source: Source, surfaces: Mapping[Frame, Surface]) -> LayerData:
    """Its vertices are indices, so that it takes the geometry of the measured layer."""
    axes, steps = source.picture.axes, measured_steps(source.picture)
    vertices, faces = list[Any](), []
    for frame, own in surfaces.items():
        indices = own.vertices / list(steps.values())
        along = dict(zip([*steps, *"TC"], (*indices.T, *frame), strict=True))
        faces.append(own.faces + sum(map(len, vertices)))
        vertices.append(np.column_stack(np.broadcast_arrays(*(along[role] for role in axes))))
    _, keywords, kind = source.output("surface", source.picture, "surface", {}, shading="smooth")
    return (np.vstack(vertices), np.vstack(faces)), keywords, kind


def _thickness_layer(source: Source, walls: Mapping[Frame, Thickness]) -> LayerData:
    """Thin walls are bright, and what is no material is clear."""
    colours = ensure_colormap("viridis").colors[::-1]
    style: dict[str, Any] = {
        "colormap": Colormap(colours, name="thickness", low_color=(0, 0, 0, 0)),
        "contrast_limits": (0, max(own.histogram["high"].max() for own in walls.values())),
    }
    maps = stacked({frame: own.map for frame, own in walls.items()}, source.picture)
    return source.output("thickness", maps, "image", {}, **style)


@dataclass(frozen=True)
class Inspector:
    """All that an inspection needs, read at once, so that it can be judged again later.

    ``mask`` is the part, if it was drawn. ``origin`` is where the image came from, and ``notes``
    are the `cautions` about its labels.
    """

    source: Source
    series: Series | None
    mask: Any
    origin: Origin
    notes: Sequence[str]

    @classmethod
    def of(cls, layer: Labels, source: Source, mask: Layer | None) -> "Inspector":
        picture, origin = source.picture, layer.metadata.get(ORIGIN_KEY, source.origin)
        drawn = source.annotation(mask, layer, "mask")
        return cls(source, series_behind(layer, picture), drawn, origin, cautions(layer, picture))

    def _painted(
        self, options: InspectionOptions, painted: Any, before: Measured
    ) -> Work[dict[Frame, Inspection]]:
        classes = self.source.picture

        def own_arguments(frame: Frame) -> dict[str, Any]:
            return {
                "mask": annotation_frame(self.mask, classes, frame),
                "painted": frame_view(painted, classes.axes, frame),
                "before": before.porosity[frame],
            }

        measure = partial(_as_painted, **options.for_porosity)
        found = yield from measured_frames(classes, self.series, measure, own_arguments)
        return {frame: Inspection(own) for frame, own in found.items()}

    def _provenance(self, found: Mapping[Frame, Inspection]) -> dict[Frame, Provenance]:
        parts = {frame: own.porosity for frame, own in found.items() if own.porosity}
        name, path = self.origin
        files = file_checksum(files_within(path)) if parts and path and path.exists() else None
        return {frame: Provenance.of(own, name, files) for frame, own in parts.items()}

    def _defects(self, found: Mapping[Frame, Inspection], kind: str) -> Objects | None:
        if not all(own.porosity for own in found.values()):
            return None
        return joined_defects(found, kind, self.source.picture, self.series)

    def _measured(
        self, found: Mapping[Frame, Inspection], provenance: Mapping[Frame, Provenance]
    ) -> Measured:
        pores, dense = self._defects(found, "pores"), self._defects(found, "inclusions")
        if pores and dense and len(dense.table):
            pores = replace(pores, table=pd.concat([pores.table, dense.table], ignore_index=True))
        runs = self.series.frames.values() if self.series else ()
        inherited = {note for run in runs for note in run.notes}
        new = (note for own in found.values() for note in own.notes if note not in inherited)
        notes = (*self.notes, *dict.fromkeys(new))
        return Measured(self.source.picture, pores, found, notes, provenance=provenance)

    def _layers(self, with_pores: bool, measured: Measured) -> list[LayerData]:
        source, found, layers = self.source, measured.inspected, []
        if walls := {frame: own.thickness for frame, own in found.items() if own.thickness}:
            layers.append(_thickness_layer(source, walls))
        if surfaces := {frame: own.surface for frame, own in found.items() if own.surface}:
            layers.append(_surface_layer(source, surfaces))
        if not with_pores:
            return layers
        if parts := {frame: own.part.view(np.uint8) for frame, own in measured.porosity.items()}:
            style: dict[str, Any] = {"opacity": 0.2, "colormap": PART_COLOURS}
            layers.append(
                source.output("part", stacked(parts, source.picture), "labels", {}, **style)
            )
        for kind in ("inclusions", "pores"):
            if (own := self._defects(found, kind)) and (len(own.table) or kind == "pores"):
                layers.append(object_layer(source, kind, own))
        return layers

    def task(
        self, options: InspectionOptions, before: Measured | None = None, painted: Any = None
    ) -> Task[Measured]:
        """What was measured ``before`` is kept, unless the user has ``painted`` other pores.

        Either way, the layers of the pores are left as they are.
        """
        is_edit = painted is not None

        def steps() -> Iterator[Step[Measured]]:
            known = before.inspected if before else None
            if before and is_edit:
                known = yield from self._painted(options, painted, before)
            classes = self.source.picture
            found = yield from inspected_frames(classes, self.series, options, self.mask, known)
            yield Step("Taking the checksum", 1.0)
            measured = self._measured(
                found, before.provenance if before else self._provenance(found)
            )
            if is_edit:
                measured = replace(measured, notes=(*self.notes, AS_EDITED))
            yield Step("Done", 1.0, lambda: measured)

        described = partial(describe, "edited " * is_edit + "defect")
        return Task(steps(), None, partial(self._layers, before is None), described)
