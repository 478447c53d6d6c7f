"""The figures that limits are set on, each with its interval and its place."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ...core.arrays import Floats, Integers
from ...core.steps import Work
from ..porosity.result import Porosity
from ..surfaces.thickness import Thickness
from .gaps import gaps_between
from .limits import Criteria, RegionLimits
from .survey import Contents, defect_key
from .windows import worst_window

WINDOW, WALL = "window", "wall"


class Readings(NamedTuple):
    """One row for each thing that a limit applies to, and any ``doubt`` that forbids a pass.

    The columns are ``value``, ``low`` and ``high``. What has a place also has a ``kind``, a
    centroid and a ``length``, and a defect has its ``label``.
    """

    table: pd.DataFrame
    doubt: str = ""


def unknown(reason: str) -> Readings:
    return Readings(pd.DataFrame({"value": [np.nan], "low": np.nan, "high": np.nan}), reason)


def centroid_columns(porosity: Porosity) -> list[str]:
    return [f"centroid_{axis}" for axis in "zyx"[-porosity.part.ndim :]]


def _bounded(places: pd.DataFrame, values: Any, margins: Any) -> pd.DataFrame:
    return places.assign(value=values, low=np.maximum(values - margins, 0), high=values + margins)


@dataclass(frozen=True)
class Gauge:
    """Takes the readings of a part, given its `surveyed` ``skins``."""

    porosity: Porosity
    skins: Integers
    thickness: Thickness | None

    @cached_property
    def _defects(self) -> pd.DataFrame:
        """By key, with the half-widths of the intervals of the length and of a wall's position."""
        defects, z = self.porosity.defects, special.ndtri((1 + self.porosity.level) / 2)
        table = defects[["kind", "label", *centroid_columns(self.porosity), "length"]]
        return table.assign(
            length_margin=z * defects["length_sd"].fillna(0),
            wall_margin=z * defects["diameter_sd"].fillna(0) / 2,
            depth=defects["distance_to_surface"],
        ).set_index(defect_key(defects).to_numpy(int))

    @property
    def _is_flat(self) -> bool:
        return self.porosity.pores.size_column == "area"

    @property
    def _voxel(self) -> float:
        """Distances run between two walls, each of which was rounded by up to half of this."""
        return max(self.porosity.pores.spacing[-2 if self._is_flat else 0 :])

    def _share(self, void: float, part: float) -> dict[str, float]:
        low, high = self.porosity.interval_of(void, part) or (void / part,) * 2
        return {"value": void / part, "low": low, "high": high}

    def total(self, contents: Contents | None) -> Readings:
        """The porosity of a region, or else of the whole part."""
        if contents:
            return Readings(pd.DataFrame([self._share(contents.void, contents.part)]))
        low, high = self.porosity.interval or (self.porosity.total,) * 2
        return Readings(pd.DataFrame([{"value": self.porosity.total, "low": low, "high": high}]))

    def window(self, place: Criteria) -> Work[Readings]:
        assert place.window is not None
        found = yield from worst_window(self.porosity, place, place.window)
        assert found is not None
        centre: Floats = found.centre * self.porosity.pores.spacing
        row: Mapping[str, Any] = dict(zip(centroid_columns(self.porosity), centre, strict=True))
        row = {"kind": WINDOW, **row, "length": place.window}
        return Readings(pd.DataFrame([row | self._share(found.void, found.part)]))

    def lengths(self, place: Criteria, contents: Contents) -> Readings:
        own = self._defects[self._defects.index.isin(contents.keys)]
        table, least = (
            _bounded(own, own["length"], own["length_margin"]),
            self.porosity.detection_limit,
        )
        if least is None or least <= (place.max_defect or 0):
            return Readings(table)
        unit = self.porosity.pores.unit
        return Readings(table, f"Defects under {least:.3g} {unit} can be missed in this scan.")

    def _counted(self, place: Criteria) -> pd.DataFrame:
        """The defects that may be long enough to count, and which of them ``surely`` are."""
        own, least = self._defects, place.ignore_below or 0
        own = own[own["length"] + own["length_margin"] >= least]
        return own.assign(surely=np.maximum(own["length"] - own["length_margin"], 0) >= least)

    def depths(self, place: Criteria, contents: Contents) -> Readings:
        if not self.porosity.has_surface:
            return unknown("No surface of the part is in view.")
        own = self._counted(place)
        own = own[own.index.isin(contents.keys)]
        table = _bounded(own, own["depth"], self._voxel + own["wall_margin"])
        return Readings(table.assign(high=table["high"].where(own["surely"], np.inf)))

    def gaps(self, place: Criteria, contents: Contents) -> Readings:
        """From each defect of the place to the nearest other one, wherever that lies."""
        counted, spacing = self._counted(place), np.array(self.porosity.pores.spacing)
        counted = counted[~counted.index.duplicated()]
        skins = self.skins[np.isin(self.skins[:, 0], counted.index)]
        gaps = gaps_between(skins, spacing, self._is_flat)
        gaps = gaps[gaps.index.isin(contents.keys)]
        own, other = counted.loc[gaps.index], counted.loc[gaps["neighbour"]].set_index(gaps.index)
        margins = self._voxel + np.hypot(own["wall_margin"], other["wall_margin"])
        table = _bounded(own, gaps["gap"], margins)
        is_sure = own["surely"] & other["surely"]
        return Readings(table.assign(high=table["high"].where(is_sure, np.inf)))

    def walls(self, place: Criteria) -> Readings:
        assert self.thickness is not None
        thinnest = self.thickness.thinnest
        if isinstance(place, RegionLimits):
            thinnest = self.thickness.thinnest_where(place.holds)
        if thinnest.empty:
            return unknown("No wall has both of its sides in view.")
        table = thinnest.rename(columns={axis: f"centroid_{axis}" for axis in "zyx"})
        return Readings(
            table.assign(kind=WALL, value=table["thickness"], length=table["thickness"])
        )
