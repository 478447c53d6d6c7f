"""The inspection of a part: each measurement that its options ask for, and the verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..core.steps import Work, outcome
from ..core.validation import InputError
from ..files.picture import Picture
from ..measure.inspection.verdict import Verdict, verdict_work
from ..measure.inspection.wording import with_unknowns
from ..measure.measurements import porosity_work, with_any_void_class
from ..measure.objects.table import Objects
from ..measure.porosity.result import Porosity
from ..measure.report.page import Report
from ..measure.surfaces.api import surface_work, thickness_work
from ..measure.surfaces.mesh import Surface
from ..measure.surfaces.thickness import Thickness
from ..methods.result import Result
from .annotations import annotation_frame
from .frames import Frame
from .inspecting import InspectionOptions
from .measurements import check_segmented, frame_columns, joined_objects, measured_frames
from .recipe import estimates_of
from .series import Series


@dataclass(frozen=True)
class Inspection:
    """What was measured of one part; None for what was not asked for.

    ``settings`` are those that the results do not hold themselves.
    """

    porosity: Porosity | None = None
    verdict: Verdict | None = None
    thickness: Thickness | None = None
    surface: Surface | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note for own in (self.porosity, self.thickness) if own for note in own.notes)

    def report(self, settings: Mapping[str, Any] | None = None, **record: Any) -> Report:
        """It takes the keywords of `Report`, such as ``part_number`` and ``operator``."""
        if self.porosity is None:
            raise InputError("A report needs the porosity. Measure that first.")
        record |= {"thickness": self.thickness, "settings": {**self.settings, **(settings or {})}}
        return Report(self.porosity, self.verdict, **record)


def _solids(porosity: Porosity) -> list[int]:
    """The classes that are not void, the commonest first."""
    shares, voids = porosity.phase_fractions, porosity.settings["pore_classes"]
    return sorted(set(shares) - set(voids), key=shares.__getitem__, reverse=True)


def _without_pores(
    segmentation: Any, porosity: Porosity | None, volume: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments that fill the pores, or the thinnest wall would lie between two of them."""
    if porosity is None or not porosity.labelled:
        return dict(volume)
    labels = volume.get("labels", segmentation)
    is_pore = porosity.part & np.isin(labels, porosity.settings["pore_classes"])
    return {**volume, "labels": np.where(is_pore, labels.dtype.type(_solids(porosity)[0]), labels)}


def _part_work(
    segmentation: Any,
    options: InspectionOptions,
    mask: Any,
    known: Inspection,
    **volume: Any,
) -> Work[Inspection]:
    porosity, thickness, surface = known.porosity, known.thickness, known.surface
    if options.has_porosity and porosity is None:
        arguments = volume | options.for_porosity
        porosity = yield from porosity_work(segmentation, mask=mask, **arguments)
    material = options.material
    if material is None and (options.has_thickness or options.surface):
        # The classes are then those of the porosity, in which a composite's resin is solid.
        is_named = options.pore_classes is not None
        segmentation, labels = with_any_void_class(segmentation, volume.get("labels"), is_named)
        volume |= {} if labels is None else {"labels": labels}
        material = _solids(porosity) if porosity and is_named else None
    settings = {}
    if options.has_thickness and thickness is None:
        filled = _without_pores(segmentation, porosity, volume)
        thickness = yield from thickness_work(segmentation, material, level=options.level, **filled)
    if thickness:
        settings["wall classes"] = thickness.classes
    if options.surface and surface is None:
        surface = yield from surface_work(segmentation, material, **volume)
    verdict = None
    if porosity and options.limits:
        verdict = yield from verdict_work(porosity, options.limits, thickness)
    return Inspection(porosity, verdict, thickness, surface, settings)


def _run_settings(series: Series, run: Result) -> dict[str, Any]:
    widths = estimates_of(run, series.picture.depth_assumed)["psf_fwhm"]
    return {
        "PSF's FWHM": widths,
        "levels": run.setup.levels,
        "axes": series.picture.axes,
        "by_plane": run.setup.by_plane,
        "share_labels": series.shares_labels,
        "tile_shape": run.setup.tile_shape or "no tiles",
    }


def inspected_frames(
    classes: Picture,
    series: Series | None,
    options: InspectionOptions,
    mask: Any = None,
    known: Mapping[Frame, Inspection] | None = None,
) -> Work[dict[Frame, Inspection]]:
    """``mask`` is the part, `aligned` with the classes. What is ``known`` is not measured again."""

    def own_arguments(frame: Frame) -> dict[str, Any]:
        before = known[frame] if known else Inspection()
        return {"mask": annotation_frame(mask, classes, frame), "known": before}

    measure = partial(_part_work, options=options)
    found = yield from measured_frames(classes, series, measure, own_arguments)
    for frame, own in found.items() if series else ():
        assert series is not None
        settings = _run_settings(series, series.frames[frame]) | dict(own.settings)
        found[frame] = replace(own, settings=settings)
    return found


def joined_defects(
    found: Mapping[Frame, Inspection], kind: str, classes: Picture, series: Series | None
) -> Objects:
    """The "pores" or the "inclusions" of all frames. Each frame keeps its own numbers."""
    each = {}
    for frame, own in found.items():
        assert own.porosity is not None
        objects = getattr(own.porosity, kind)
        each[frame] = replace(objects, table=with_unknowns(objects.table, own.porosity))
    return joined_objects(each, classes, series, renumber=False)


def joined_tables(
    tables: Mapping[Frame, pd.DataFrame], classes: Picture, series: Series | None
) -> pd.DataFrame:
    """One table, whose last columns tell the frames apart."""
    columns = partial(frame_columns, classes, series)
    return pd.concat([own.assign(**columns(f)) for f, own in tables.items()], ignore_index=True)


def inspect_series(series: Series) -> dict[Frame, Inspection]:
    """The inspection of each (time, channel), as the series' recipe asks under ``inspection``."""
    check_segmented(series)
    options = series.recipe.inspection or InspectionOptions()
    return outcome(inspected_frames(series.stacked("labels"), series, options))
