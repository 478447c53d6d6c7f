"""Figures and findings as a reader would write them, for the report and the viewer alike."""

from typing import Any

import numpy as np
import pandas as pd

from ..porosity.defects import CRACK, INCLUSION, IRREGULAR_PORE, ROUND_PORE
from ..porosity.result import Porosity
from .limits import CRITERIA, SHARES
from .readings import WALL, WINDOW

UNKNOWN = "unknown"
KINDS = (CRACK, INCLUSION, IRREGULAR_PORE, ROUND_PORE)
PLACE_NAMES = {WINDOW: "Worst window", WALL: "Thin wall"}


def plain(value: Any) -> str:
    """A measured value: three figures, and all of those before the point."""
    if not isinstance(value, float | np.floating):
        return exact(value)
    if np.isnan(value):
        return "–"
    return f"{value:,.0f}" if 100 <= abs(float(value)) < 1e12 else f"{value:.3g}"


def exact(value: Any) -> str:
    """A setting, which is not rounded as a measurement is."""
    if isinstance(value, tuple | list):
        is_nested = any(isinstance(own, tuple | list) for own in value)
        return ("; " if is_nested else ", ").join(map(exact, value)) or "none"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    return "automatic" if value is None else str(value)


def percent(share: float) -> str:
    return f"{plain(100.0 * share)}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def kinds_of(defects: pd.DataFrame) -> str:
    """How many defects there are of each kind, the gravest first."""
    counts = defects["kind"].value_counts()
    return ", ".join(counted(int(counts[kind]), kind) for kind in KINDS if kind in counts)


def with_unknowns(table: pd.DataFrame, porosity: Porosity) -> pd.DataFrame:
    """A table of defects or of slices. With no surface in view, nothing is open or closed."""
    columns = [name for name in ("closed", "open") if name in table and not porosity.has_surface]
    return table.assign(**dict.fromkeys(columns, UNKNOWN))


def _in_words(row: dict[str, Any], unit: str) -> dict[str, str]:
    scale, unit = (100.0, "%") if row["criterion"] in SHARES else (1.0, f" {unit}")
    value, low, high, limit = (scale * row[name] for name in ("value", "low", "high", "limit"))
    found = UNKNOWN if np.isnan(value) else "none" if np.isinf(value) else plain(value) + unit
    bounds = f"{plain(low)} to {plain(high)}{unit}" if high < np.inf else f"over {plain(low)}{unit}"
    kind = "" if pd.isna(row["kind"]) else row["kind"]
    return {
        "what": CRITERIA[row["criterion"]],
        "found": found,
        "bounds": bounds if low < high and np.isfinite(value) else "",
        "allowed": f"{'≤' if row['criterion'].startswith('max') else '≥'} {exact(limit)}{unit}",
        "name": kind and PLACE_NAMES.get(kind, f"{kind.capitalize()} {row['label']}"),
    }


def described(table: pd.DataFrame, unit: str) -> list[dict[str, Any]]:
    """The rows of a verdict's table, with texts for ``what`` was ``found`` and what is ``allowed``.

    ``bounds`` is the interval, and ``name`` is that of the defect.
    """
    return [row | _in_words(row, unit) for row in table.to_dict("records")]
