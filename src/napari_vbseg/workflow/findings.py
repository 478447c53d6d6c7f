"""What a batch finds in one input, and the rows that this gives in its summary."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.notes import without
from ..core.steps import outcome
from ..files.picture import Picture
from ..files.units import unit_symbol
from ..files.writing import OME_TIFF_ENDINGS, write_picture
from ..measure.inspection.verdict import FAIL, UNDECIDED
from ..measure.inspection.wording import UNKNOWN
from ..measure.objects.table import Objects
from ..measure.porosity.defects import CRACK, INCLUSION
from ..measure.porosity.result import Porosity
from ..measure.report.provenance import file_checksum
from ..tiling.stores import STORED_IN
from .frames import Frame, frame_spacing, spatial_axes
from .inputs import Input
from .inspection import Inspection, inspect_series
from .ledger import Row
from .measurements import (
    Counted,
    frame_columns,
    joined_objects,
    objects_by_frame,
)
from .recipe import estimates_of
from .recipe_file import recipe_to_json
from .series import Series, recipe_of


@dataclass(frozen=True)
class Requests:
    """What to write besides the usual files, and which images are ``left_out``, such as "psf".

    The recipe says what is measured. ``part_number`` and ``operator`` are for the report.
    """

    ending: str = OME_TIFF_ENDINGS[0]
    probabilities: bool = False
    learnt: bool = False
    report: bool = False
    part_number: str = ""
    operator: str = ""
    left_out: Collection[str] = ()


@dataclass(frozen=True)
class Product:
    """How to write a file, and the settings besides the recipe that its content depends on."""

    write: Callable[["Findings", Path], None]
    settings: Any = None


def _porosity_columns(found: Porosity) -> Row:
    columns: Row = {"porosity_total": found.total}
    for kind in ("closed", "open"):
        columns[f"porosity_{kind}"] = getattr(found, kind) if found.has_surface else UNKNOWN
    columns |= zip(
        ("porosity_low", "porosity_high"), map(float, found.interval or ()), strict=False
    )
    lengths = found.defects["length"].to_numpy(float)
    columns |= {"defects": len(lengths), "longest_defect": float(lengths.max(initial=0))}
    kinds = found.defects["kind"]
    columns |= {f"{kind}s": int((kinds == kind).sum()) for kind in (CRACK, INCLUSION)}
    return columns | {"detection_limit": found.detection_limit}


def _part_columns(found: Inspection) -> Row:
    columns: Row = {}
    if verdict := found.verdict:
        columns["verdict"] = verdict.outcome
        columns |= {f"limits_{kind}": "; ".join(verdict.named(kind)) for kind in (FAIL, UNDECIDED)}
    if found.porosity:
        columns |= _porosity_columns(found.porosity)
    if walls := found.thickness:
        names = "least_wall", "least_wall_low", "least_wall_high"
        columns |= zip(names, (walls.least, *walls.interval), strict=True)
    if mesh := found.surface:
        columns |= {"surface_area": mesh.area, "material_volume": mesh.volume}
    return columns


@dataclass(frozen=True)
class Findings:
    """A series, and its measurements as needed. ``annotations`` names any mask and strokes."""

    source: Input
    series: Series
    requests: Requests = field(default_factory=Requests)
    annotations: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def classes(self) -> Picture:
        return self.series.stacked("labels")

    @cached_property
    def counted(self) -> Counted:
        if (options := self.series.recipe.objects) is None:
            return Counted({}, {})
        return outcome(objects_by_frame(self.classes, self.series, options))

    @property
    def objects(self) -> Mapping[Frame, Objects]:
        return self.counted.objects

    @cached_property
    def inspected(self) -> dict[Frame, Inspection]:
        return inspect_series(self.series) if self.series.recipe.inspection else {}

    @cached_property
    def checksum(self) -> str | None:
        return file_checksum(self.source.files)

    def joined(self, found: Mapping[Frame, Objects]) -> Objects:
        return joined_objects(found, self.classes, self.series)

    def rows(self) -> list[Row]:
        picture = self.series.picture
        axes, sizes = spatial_axes(picture.axes).lower(), frame_spacing(picture)
        common: Row = {"axes": picture.axes, "unit": unit_symbol(picture)}
        common |= zip((f"voxel_{axis}" for axis in axes), sizes or (), strict=False)
        if picture.depth_assumed:
            common["voxel_z_assumed"] = True
        rows = []
        for frame, result in sorted(self.series.distinct.items()):
            row: Row = frame_columns(picture, None, frame) | common
            if self.series.recipe.method.mixes_channels:
                del row["channel"]
            row |= estimates_of(result, picture.depth_assumed)
            row |= zip((f"psf_fwhm_{axis}" for axis in axes), row.pop("psf_fwhm", ()), strict=False)
            classes = zip(row.pop("class_means", ()), row.pop("class_fractions", ()), strict=True)
            for label, (mean, fraction) in enumerate(classes, start=1):
                row[f"class_{label}_name"] = result.class_names[label - 1]
                row |= {f"class_{label}_mean": mean, f"class_{label}_fraction": fraction}
            notes: tuple[str, ...] = (*picture.notes, *result.notes)
            for name, counted in vars(self.counted).items():
                if frame in counted:
                    row[name] = len(counted[frame].table)
                    notes += counted[frame].notes
            if found := self.inspected.get(frame):
                row |= _part_columns(found)
                notes += found.notes
            rows.append(row | {"notes": " ".join(without(dict.fromkeys(notes), STORED_IN))})
        return rows


def picture_product(
    output: str, make: Callable[[Findings], Picture], labels: bool = False, settings: Any = None
) -> Product:
    def write(findings: Findings, path: Path) -> None:
        metadata = {"output": output, "recipe": recipe_to_json(recipe_of(findings.series))}
        write_picture(path, make(findings), labels=labels, metadata=metadata)

    return Product(write, settings)
