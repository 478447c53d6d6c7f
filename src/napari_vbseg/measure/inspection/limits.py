"""What a part must meet: limits for all of it, and for regions of it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

import numpy as np
from skimage.draw import polygon2mask
from skimage.measure import points_in_poly

from ...core.arrays import Booleans, Floats, Region
from ...core.validation import InputError, check_choice, check_number, unbox_scalars
from ...files.units import LENGTHS, PIXEL_UNIT, UNNAMED_UNIT, converted, length_unit

WHOLE_PART = "Whole part"
# The words for each limit. One whose name starts with "max" bounds its figure from above.
CRITERIA = {
    "max_porosity": "Porosity",
    "max_window_porosity": "Porosity in the worst window",
    "max_defect": "Largest defect",
    "min_distance": "Distance to the surface",
    "min_spacing": "Spacing between defects",
    "min_wall": "Least wall",
}
# All other numbers are lengths.
SHARES = ("max_porosity", "max_window_porosity")
# Positions in voxels are rounded to this many decimals, so that ties fall alike in any unit.
DECIMALS = 6


@dataclass(frozen=True, kw_only=True)
class Criteria:
    """The limits for one place. None sets no limit.

    Attributes
    ----------
    max_porosity
        As a fraction: 0.02 is 2%.
    max_window_porosity, window
        The same in the worst cube, or in 2-D the worst square, whose side is ``window``.
    max_defect
        The length of the longest pore, crack or inclusion.
    min_distance, min_spacing
        The material between a defect and the surface, and between two defects.
    ignore_below
        Defects that are shorter do not count for those two.
    min_wall
        The thickness of the thinnest wall.
    """

    max_porosity: float | None = None
    max_window_porosity: float | None = None
    window: float | None = None
    max_defect: float | None = None
    min_distance: float | None = None
    min_spacing: float | None = None
    ignore_below: float | None = None
    min_wall: float | None = None

    def __post_init__(self) -> None:
        unbox_scalars(self)
        for name, value in self.numbers.items():
            check_number(name, value, positive=name not in SHARES)
            if name in SHARES and value >= 1:
                raise InputError(f"{name} must be a fraction below 1 (100%), not {value}.")
        if (self.window is None) != (self.max_window_porosity is None):
            raise InputError("A limit for the worst window needs both its porosity and its side.")

    @property
    def numbers(self) -> dict[str, Any]:
        """Those that are set."""
        values = ((name, getattr(self, name)) for name in NUMBERS)
        return {name: value for name, value in values if value is not None}

    @property
    def criteria(self) -> list[str]:
        return [name for name in self.numbers if name in CRITERIA]

    def _lengths_in(self, unit: str, to: str) -> dict[str, Any]:
        lengths = (item for item in self.numbers.items() if item[0] not in SHARES)
        return {name: converted(value, unit, to) for name, value in lengths}


NUMBERS = tuple(own.name for own in fields(Criteria))


def _points(values: Any, name: str, least: int) -> Any:
    """Pairs of finite numbers, as tuples."""
    try:
        points = np.array(values, float)
    except (TypeError, ValueError):
        points = np.zeros(0)
    if points.shape[1:] != (2,) or len(points) < least or not np.isfinite(points).all():
        raise InputError(f"{name}, not {values!r:.60}.")
    return tuple(map(tuple, points.tolist()))


@dataclass(frozen=True)
class RegionLimits(Criteria):
    """A region of a part, and the limits that hold in it besides those for the whole part.

    Positions are lengths from the centre of the first voxel, as the centroids of defects are.

    Attributes
    ----------
    outline
        The corners of a polygon, as (y, x).
    axis, depth
        In a volume, the polygon is drawn out along ``axis``, from one ``depth`` to another or all
        the way. Its corners are then given along the other two axes.
    """

    name: str
    outline: Sequence[Sequence[float]]
    _: KW_ONLY
    axis: str = "z"
    depth: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError(f"A region needs a name, not {self.name!r}.")
        try:
            super().__post_init__()
            self._check_geometry()
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        if not self.criteria:
            raise InputError(f"The region '{self.name}' has no limit. Set one, or remove it.")

    def _check_geometry(self) -> None:
        check_choice("axis", self.axis, tuple("zyx"))
        outline = _points(self.outline, "The outline must be three or more pairs of numbers", 3)
        object.__setattr__(self, "outline", outline)
        if self.depth is not None:
            (depth,) = _points([self.depth], "The depth must be two numbers", 1)
            object.__setattr__(self, "depth", tuple(sorted(depth)))

    def converted(self, unit: str, to: str) -> "RegionLimits":
        convert = np.vectorize(lambda length: converted(length, unit, to))
        depth = self.depth and convert(self.depth)
        return replace(
            self, outline=convert(self.outline), depth=depth, **self._lengths_in(unit, to)
        )

    def holds(self, points: Floats) -> Booleans:
        """Which of some positions, as (z,) y and x, lie in the region."""
        if points.shape[1] == 2:
            return points_in_poly(points, self.outline)
        along, (first, last) = "zyx".index(self.axis), self.depth or (-np.inf, np.inf)
        is_deep = (points[:, along] >= first) & (points[:, along] <= last)
        return points_in_poly(np.delete(points, along, 1), self.outline) & is_deep

    def mask(self, block: Region, spacing: Sequence[float]) -> Booleans:
        """Which voxels of a block have their centres in the region."""
        if len(block) == 2:
            if self.axis != "z":
                raise InputError(f"The region '{self.name}' needs a volume, but the image is 2-D.")
            return replace(self, depth=None).mask((slice(0, 1), *block), (1, *spacing))[0]
        along = "zyx".index(self.axis)
        starts, shape = np.array([(own.start, own.stop - own.start) for own in block]).T
        corners = np.round(np.array(self.outline) / np.delete(spacing, along), DECIMALS)
        face = polygon2mask(np.delete(shape, along), corners - np.delete(starts, along))
        first, last = np.round(np.divide(self.depth or (-np.inf, np.inf), spacing[along]), DECIMALS)
        planes = np.ogrid[block][along]
        return np.expand_dims(face, along) & (planes >= first) & (planes <= last)


@dataclass(frozen=True, kw_only=True)
class Limits(Criteria):
    """The limits for a whole part, which are those of `Criteria`, and any for its ``regions``.

    ``unit`` is that of all lengths, such as "mm", or "px". By default it is the measurement's.
    """

    regions: Sequence[RegionLimits] = ()
    unit: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        regions = self.regions
        if not isinstance(regions, list | tuple) or not all(
            isinstance(own, RegionLimits) for own in regions
        ):
            raise InputError("regions must be a list of vb.RegionLimits.")
        object.__setattr__(self, "regions", tuple(regions))
        if not (self.criteria or regions):
            raise InputError("No limit is set, so there is nothing to judge.")
        if len(self.places) <= len(regions):
            raise InputError("Each region needs a name of its own.")
        if self.unit not in (None, PIXEL_UNIT, UNNAMED_UNIT):
            if (length := length_unit(self.unit)) is None:
                raise InputError(f"The limits' unit must be a length or px, not {self.unit!r}.")
            object.__setattr__(self, "unit", LENGTHS[length][1])

    @property
    def places(self) -> dict[str, Criteria]:
        """The whole part and each region, by name."""
        return {WHOLE_PART: self} | {own.name: own for own in self.regions}

    @property
    def needs_thickness(self) -> bool:
        return any(own.min_wall for own in self.places.values())

    def in_unit(self, unit: str) -> "Limits":
        """For a measurement in this unit. Lengths that cannot be converted to it are refused."""
        has_lengths = self.regions or set(self.numbers) - set(SHARES)
        if self.unit in (None, unit) or not has_lengths:
            return self
        own, to = length_unit(self.unit), length_unit(unit)
        if own is None or to is None:
            raise InputError(
                f"The limits are in {self.unit}, but the image is measured in {unit}. Give its "
                f"voxel size with a unit, or limits in {unit}."
            )
        regions = [region.converted(own, to) for region in self.regions]
        return replace(self, regions=regions, unit=unit, **self._lengths_in(own, to))
