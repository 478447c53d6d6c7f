"""The inspection report: one HTML page that needs no other file, and runs no script."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, datetime
from importlib import resources
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ...core.saving import PathLike, new_file
from ...core.validation import InputError
from ...files.folders import files_within
from ..inspection.verdict import Verdict, check_thickness
from ..inspection.wording import described, exact, kinds_of, percent, plain, with_unknowns
from ..porosity.result import Porosity
from ..surfaces.thickness import Thickness
from . import charts
from .provenance import Provenance, file_checksum
from .sections import Pictures

LISTED_DEFECTS = 15
# More critical defects than this are listed, but have no pictures: each takes about 30 kB.
MAX_PICTURED = 60
# Where nothing is critical, this many of the longest defects are pictured.
LONGEST_PICTURED = 2
DEFECT_COLUMNS = {
    "label": "No.",
    "kind": "Kind",
    "area": "Area",
    "volume": "Volume",
    "length": "Length",
    "opening": "Opening",
    "centroid_z": "z",
    "centroid_y": "y",
    "centroid_x": "x",
    "distance_to_surface": "To the surface",
    "confidence": "Confidence",
    "open": "Open",
    "touches_border": "Cut by the edge",
}


def _charts(porosity: Porosity, thickness: Thickness | None) -> list[charts.Chart]:
    defects, unit = porosity.defects, porosity.pores.unit
    lengths, depths = (defects[name].to_numpy(float) for name in ("length", "distance_to_surface"))
    shares, step = porosity.profile["total"].to_numpy(), porosity.pores.spacing[0]
    drawn = [
        charts.profile(f"Position along the first axis, {unit}", step, shares),
        charts.histogram("Defect sizes", f"Length, {unit}", lengths),
        charts.histogram("Defect depths", f"Distance to the surface, {unit}", depths),
    ]
    if thickness:
        bins = thickness.histogram
        edges, heights = np.append(0, bins["high"]), 100 * bins["share"].to_numpy()
        titles = "Wall thickness", f"Thickness, {unit}", "Material, %"
        drawn.append(charts.steps(*titles, edges, heights))
    return [chart for chart in drawn if chart]


def _critical(verdict: Verdict | None) -> list[dict[str, Any]]:
    """Each critical defect, window or wall once, with the limits that it does not pass."""
    items: dict[Any, dict[str, Any]] = {}
    for row in described(verdict.critical, verdict.unit) if verdict else ():
        place = row["name"], *(value for name, value in row.items() if "centroid" in name)
        items.setdefault(place, row | {"findings": []})["findings"].append(row)
    return list(items.values())


def _limit_settings(verdict: Verdict | None) -> dict[str, Any]:
    """What the table of limits does not show."""
    names = ("window", "ignore_below", "outline", "axis", "depth")
    return {
        f"{place}: {name}": value
        for place, own in (verdict.limits.places if verdict else {}).items()
        for name in names
        if (value := getattr(own, name, None)) is not None
    }


@dataclass(frozen=True)
class Report:
    """The report on one part, for the screen and for A4 paper.

    Attributes
    ----------
    porosity, verdict, thickness
        Results of `measure_porosity`, `judge` and `measure_thickness` for the same image.
    part_number, operator
        Whatever is left blank has a line to be filled in by hand.
    input
        The file or folder that the image was read from, for its name and checksum.
    settings, notes
        Further ones to record, besides those that the results hold.
    date
        By default, when the report was made.
    """

    porosity: Porosity
    verdict: Verdict | None = None
    _: KW_ONLY
    thickness: Thickness | None = None
    title: str | None = None
    part_number: str = ""
    operator: str = ""
    input: PathLike | Provenance | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    date: datetime = field(default_factory=lambda: datetime.now().astimezone())

    def __post_init__(self) -> None:
        if not (isinstance(self.porosity, Porosity) and isinstance(self.verdict, Verdict | None)):
            raise InputError("A report needs a result of measure_porosity, and then one of judge.")
        if self.thickness is not None:
            check_thickness(self.thickness, self.porosity)
        if not isinstance(self.input, str | os.PathLike | Provenance | None):
            raise InputError("input must be the path of the scan's file or folder.")
        if not isinstance(self.date, date):
            raise InputError(f"date must be a datetime, not {self.date!r:.60}.")
        if isinstance(self.notes, str):
            object.__setattr__(self, "notes", (self.notes,))

    def _provenance(self) -> Provenance:
        if isinstance(self.input, Provenance):
            return self.input
        if self.input is None:
            return Provenance.of(self.porosity)
        path = Path(self.input).absolute()
        return Provenance.of(self.porosity, path.name, file_checksum(files_within(path)))

    def _defect_table(self) -> dict[str, Any]:
        longest = self.porosity.defects.nlargest(LISTED_DEFECTS, "length")
        longest = with_unknowns(longest, self.porosity)
        known = longest.dropna(axis=1, how="all")
        columns = {name: heading for name, heading in DEFECT_COLUMNS.items() if name in known}
        return {"columns": columns, "longest": longest.to_dict("records")}

    def html(self) -> str:
        porosity, thickness = self.porosity, self.thickness
        pages = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
        )
        pages.filters |= {"plain": plain, "percent": percent, "exact": exact, "kinds": kinds_of}
        template = (resources.files(__package__) / "report.html").read_text(encoding="utf-8")
        libraries = {name: version(name) for name in ("scikit-image", "pandas")}
        return pages.from_string(template).render(
            report=self,
            title=self.title or ("Inspection report" if self.verdict else "Porosity report"),
            provenance=self._provenance(),
            checks=described(self.verdict.table, self.verdict.unit) if self.verdict else [],
            critical=_critical(self.verdict),
            pictures=Pictures.of(porosity),
            most_pictured=MAX_PICTURED,
            longest_pictured=LONGEST_PICTURED,
            charts=_charts(porosity, thickness),
            notes=dict.fromkeys([*self.notes, *porosity.notes, *getattr(thickness, "notes", ())]),
            settings={"level": porosity.level, **porosity.settings, **self.settings}
            | _limit_settings(self.verdict),
            versions=porosity.versions | libraries,
            **self._defect_table(),
        )

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        with new_file(path, overwrite) as temporary:
            temporary.write_text(self.html(), encoding="utf-8", errors="replace")
