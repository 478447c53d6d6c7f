"""The thickness of a material's walls, as a map, a histogram and a list of the thinnest places."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...core.arrays import Booleans, Floats, Integers
from ...core.notes import Note
from ...core.steps import Step, Work
from ..cells import Enlarged
from ..label_volume import Classes, LabelVolume
from ..packed import Packed
from ..passes import Patch, Tiling
from .balls import UNSURE, Balls, inscribed_balls, painted
from .level_set import LEVEL, with_level_set
from .thinnest import LABEL_SD, MODEL_SD, RESOLVED, bounds, gauged, thinnest_places

# A tile measures walls of up to this many voxels, or cells of the coarse copy times the next
# number. Thicker ones are measured on that copy.
MIN_REACH, REACH_CELLS = 16, 4
# What lies more radii than this from a ball, past its cube's corners, is no part of its wall.
BEYOND_BALL = 1.75
# The map is kept in whole numbers, this many to the voxel's shortest side.
RESOLUTION = 200
BINS = 40
NO_WALL = Note("no-wall", "No wall has both of its sides in view, so the least is not known.")
UNRESOLVED = Note(
    "wall-unresolved",
    f"The thinnest wall is under {RESOLVED:g} voxels, which this image does not resolve.",
)

Accepts = Callable[[Floats], Booleans]


@dataclass(frozen=True)
class Thickness:
    """The wall thickness of some classes, in physical units.

    Attributes
    ----------
    map
        At each voxel of the material, the diameter of the ball that spans its wall; elsewhere 0.
        Measured in tiles, it is lazy.
    least, interval, level
        The thinnest wall, and bounds that hold it with probability ``level``. If no wall has both
        of its sides in view, it is NaN, from 0 to infinity.
    thinnest
        The thinnest places that lie apart: thickness, its bounds low and high, and the middle of
        the wall as z, y and x.
    histogram
        One row a bin: its edges low and high, and the share of the material in it.
    classes, unit, notes
        What was measured, the unit of length, and sentences on what could not be.
    thinnest_where
        Gives the table ``thinnest`` for the walls whose middles a function of (N, axes) accepts.
    """

    map: Floats
    least: float
    interval: tuple[float, float]
    level: float
    thinnest: pd.DataFrame
    histogram: pd.DataFrame
    classes: tuple[int, ...]
    unit: str
    notes: tuple[Note, ...]
    thinnest_where: Callable[[Accepts], pd.DataFrame] = field(repr=False)


def _level_set(patch: Patch) -> list[Floats]:
    return [patch.arrays["level_set"], np.ones(patch.tile.shape, np.float32)]


def _thick_walls(tiling: Tiling, image: range, reach: float) -> Work[tuple[Balls, dict[str, Any]]]:
    """The balls that are too large for a tile, and their map, from the image's coarse copy."""
    arrays, cells = {"level_set": tiling.arrays["level_set"]}, tiling.cells
    sums, counts = yield from tiling.binned("Finding thick walls", _level_set, arrays, image)
    aspect = tiling.outline.aspect
    steps = aspect * cells.factors
    balls, _ = inscribed_balls(sums / counts, steps)
    # The two ranges overlap, so that no wall falls between them.
    balls = balls.only(balls.diameters > reach - steps.max())
    diameters, distances = painted(balls, cells.grid, steps)
    fields = {"diameters": Enlarged(cells, diameters), "distances": Enlarged(cells, distances)}
    return balls._replace(centres=balls.centres + (steps - aspect) / 2), fields


def _of_tile(reach: float, patch: Patch) -> tuple[Packed, Balls, Counter[int]]:
    """A tile's map, the walls in its core, and how often each value of the map occurs."""
    steps, field = patch.outline.aspect, patch.image(patch.arrays["level_set"])
    unseen = patch.volume.unseen
    balls, depth = inscribed_balls(field, steps, None if unseen is None else patch.image(unseen))
    balls = balls.only(balls.diameters <= reach)
    diameters, distances = painted(balls, field.shape, steps)
    if "distances" in patch.arrays:
        is_thick = patch.image(patch.arrays["distances"]) < distances
        diameters = np.where(is_thick, patch.image(patch.arrays["diameters"]), diameters)
        distances = np.minimum(distances, patch.image(patch.arrays["distances"]))
    diameters *= distances <= BEYOND_BALL
    # Where the other side is out of view, the wall is at least as thick as what is in it.
    depth = np.minimum(depth, np.linalg.norm(field.shape * steps))
    diameters = np.maximum(diameters, np.where(diameters > 0, depth - steps.max(), depth))
    values = patch.core(np.ceil(RESOLUTION * diameters * (field > LEVEL)).astype(np.uint32))
    walls = balls.only(balls.is_wall & patch.image(patch.in_core)[tuple(balls.voxels(steps).T)])
    origin = patch.tile.origin[-field.ndim :] * steps
    found, counts = np.unique(values[values > 0], return_counts=True)
    tally = Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))
    return Packed(values), walls._replace(centres=walls.centres + origin), tally


def _of_image(tiling: Tiling, image: range) -> Work[tuple[list[Packed], Balls, Counter[int]]]:
    aspect, arrays = tiling.outline.aspect, tiling.only("labels", "level_set")
    reach, halo, walls = np.inf, np.zeros(len(aspect)), []
    if tiling.is_cut:
        reach = max(MIN_REACH, REACH_CELLS * (aspect * tiling.cells.factors).max())
        thick, fields = yield from _thick_walls(tiling, image, reach)
        arrays, halo = arrays | fields, reach / aspect + 2 * UNSURE
        walls.append(thick.only(thick.is_wall & (thick.diameters > reach)))
    found = yield from tiling.run("Measuring walls", partial(_of_tile, reach), arrays, halo, image)
    tiles, own, tallies = zip(*found, strict=True)
    return list(tiles), Balls.joined([*walls, *own]), sum(tallies, Counter())


def _places(volume: LabelVolume, walls: Balls, level: float) -> pd.DataFrame:
    """The thinnest places of one image."""
    aspect, columns = volume.aspect, ["thickness", "low", "high", *"zyx"[-volume.ndim :]]
    if not len(walls.diameters):
        return pd.DataFrame(columns=columns, dtype=float)
    readings, noise = gauged(walls, aspect)
    places = thinnest_places(walls, readings, aspect)
    voxel = np.linalg.norm(walls.across[places] * aspect, axis=1)
    model = MODEL_SD if volume.segmentation else LABEL_SD
    low, high = bounds(readings, places, voxel, noise, model, level)
    rows = np.column_stack([readings[places], low, high, walls.centres[places]])
    return pd.DataFrame(rows * volume.steps.min(), columns=columns)


def _thinnest(
    volume: LabelVolume, walls: list[Balls], level: float, accepts: Accepts | None = None
) -> pd.DataFrame:
    """The thinnest places of all the unrelated images, each of which has its ``walls``."""
    tables, is_stack = [], len(volume.spacing) > volume.ndim
    for plane, own in enumerate(walls):
        middles, depth = own.centres * volume.steps.min(), plane * volume.spacing[0]
        if accepts:
            own = own.only(accepts(np.insert(middles, 0, depth, 1) if is_stack else middles))
        tables.append(_places(volume, own, level))
        if is_stack:
            tables[-1].insert(3, "z", depth)
    return pd.concat(tables).sort_values("thickness", kind="stable", ignore_index=True)


def _histogram(tally: Counter[int], unit: float) -> pd.DataFrame:
    values: Integers = np.array(list(tally), int)
    top = values.max(initial=1) * unit
    counts, edges = np.histogram(values * unit, BINS, (0, top), weights=list(tally.values()))
    shares = counts / max(counts.sum(), 1)
    return pd.DataFrame({"low": edges[:-1], "high": edges[1:], "share": shares})


def thickness_of(tiling: Tiling, classes: Classes | None, level: float) -> Work[Thickness]:
    tiling, chosen = yield from with_level_set(tiling, classes)
    volume, tiles, walls, tally = tiling.outline, [], [], Counter[int]()
    for image in tiling.images:
        own, balls, counts = yield from _of_image(tiling, image)
        tiles += own
        tally += counts
        walls.append(balls)
    yield Step("Finding the thinnest places", 1.0)
    table = _thinnest(volume, walls, level)
    least, low, high, notes = np.nan, 0.0, np.inf, [NO_WALL]
    if len(table):
        least, low, high = table["thickness"][0], table["low"].min(), table["high"][0]
        notes = [UNRESOLVED] if low == 0 else []
    unit = float(volume.steps.min()) / RESOLUTION
    return Thickness(
        map=tiling.array(tiling.mosaic(tiles, np.float32)) * np.float32(unit),
        least=float(least),
        interval=(float(low), float(high)),
        level=float(level),
        thinnest=table,
        histogram=_histogram(tally, unit),
        classes=chosen,
        unit=volume.unit,
        notes=tuple(notes),
        thinnest_where=partial(_thinnest, volume, walls, level),
    )
