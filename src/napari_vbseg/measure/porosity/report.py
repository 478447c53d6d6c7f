"""The porosity report: one HTML page that needs no other file, and runs no script."""

from importlib import resources
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from ...core.arrays import loaded
from . import charts

if TYPE_CHECKING:
    from .result import Porosity

DEFAULT_TITLE = "Porosity report"
LISTED_PORES = 15
PORE_COLUMNS = {
    "label": "Pore",
    "area": "Area",
    "volume": "Volume",
    "equivalent_diameter": "Equivalent diameter",
    "largest_diameter": "Largest diameter",
    "sphericity": "Sphericity",
    "centroid_z": "z",
    "centroid_y": "y",
    "centroid_x": "x",
    "distance_to_surface": "To the surface",
    "confidence": "Confidence",
    "open": "Open",
    "touches_border": "Cut by the edge",
}


def _plain(value: Any) -> str:
    """A value as a reader would write it: three figures, and all of those before the point."""
    if isinstance(value, tuple):
        return ", ".join(map(_plain, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if np.isnan(value):
            return "–"
        return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"
    return "automatic" if value is None else str(value)


def _percent(share: float) -> str:
    return f"{_plain(100.0 * share)}%"


def _charts(porosity: "Porosity") -> list[charts.Chart]:
    pores, unit = porosity.pores, porosity.pores.unit
    diameters = pores.table["equivalent_diameter"].to_numpy()
    depths = pores.table["distance_to_surface"].to_numpy()
    shares = porosity.profile["total"].to_numpy()
    drawn = (
        charts.profile(f"Position along the first axis, {unit}", pores.spacing[0], shares),
        charts.histogram("Pore sizes", f"Equivalent diameter, {unit}", diameters),
        charts.histogram("Pore depths", f"Distance to the surface, {unit}", depths),
    )
    return [chart for chart in drawn if chart]


def _section(porosity: "Porosity") -> dict[str, Any]:
    """Pictures of the slice that holds the most pore, or else the most part."""
    pores, part = porosity.pores, porosity.part
    index = None
    if part.ndim == 3:
        sizes, shares = porosity.profile["part_size"], porosity.profile["total"]
        index = int((sizes * shares if len(pores.table) else sizes).idxmax())
    # Thinned before it is read, as a lazy 2-D image may not fit in memory.
    thinned = (slice(None, None, -(-max(part.shape[-2:]) // charts.LARGEST_PICTURE)),) * 2
    at = thinned if index is None else (index, *thinned)
    labels, inside, picture = loaded(pores.labels[at]), loaded(part[at]), porosity.picture
    grey = (inside & (labels == 0)) * 1.0 if picture is None else loaded(picture[at])
    opened = np.append(False, pores.table["open"])[labels]
    height, width = np.multiply(part.shape[-2:], pores.spacing[-2:]).tolist()
    pictures = charts.slice_pictures(grey, inside, labels > 0, opened)
    return {"index": index, "width": width, "height": height, "pictures": pictures}


def render_report(porosity: "Porosity", title: str) -> str:
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters |= {"plain": _plain, "percent": _percent}
    template = (resources.files(__package__) / "report.html").read_text(encoding="utf-8")
    pores = porosity.pores
    columns = {name: heading for name, heading in PORE_COLUMNS.items() if name in pores.table}
    largest = pores.table.nlargest(LISTED_PORES, pores.size_column)
    return pages.from_string(template).render(
        title=title,
        result=porosity,
        pores=pores,
        part_size=float(porosity.profile["part_size"].sum()),
        charts=_charts(porosity),
        section=_section(porosity),
        colours={
            "Closed pore": charts.CLOSED_COLOUR,
            "Open pore": charts.OPEN_COLOUR,
            "Outside the part": charts.AIR_COLOUR,
        },
        columns=columns,
        largest=largest[list(columns)].to_dict("records"),
        versions=porosity.versions | {name: version(name) for name in ("scikit-image", "pandas")},
    )
