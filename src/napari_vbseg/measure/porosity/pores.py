"""The table of a part's pores, with their distances to its surface."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from skimage.measure import label

from ...core.arrays import Booleans, Floats, Integers
from ...core.steps import Work
from ...operators.distances import distance_to
from ..cells import Cells
from ..joining import Joiner, Numbered, Pieces, pieces_of
from ..objects.shapes import corner_voxels
from ..objects.table import Objects
from ..objects.tabulating import own_objects, tabulated
from ..passes import Patch, Tiling
from .defects import CRACK, described, void_sums
from .uncertainty import Refined

# Walls thinner than this many voxels are measured exactly, within a tile's halo. Thicker ones are
# measured to one voxel of the surface in each cell, and lying sideways then hardly adds to them.
EXACT_WALL = 16
# The error of a length, in voxels: between a crack's tips, which fade out, and between two walls.
TIP_SD, WALL_SD = 1.5, 0.5
# The longest line through a pore's voxels ends on their stairs, which adds about this many voxels
# for each axis across it.
STAIRS = 0.5
# The blur of the surface hides the mouth of a thin crack, so one that comes this near is open.
HIDDEN_MOUTH = 2.5


class Contacts(NamedTuple):
    """Of the pores in one core: their ``rows`` in the table, and what this tile shows of each.

    ``deep`` has rows of a pore and a corner's indices, for those that lie beyond `EXACT_WALL`.
    """

    rows: Integers
    walls: Floats
    opened: Booleans
    deep: Integers


def _find_pores(patch: Patch) -> Pieces:
    found = label(patch.volume.void & patch.arrays["part"], connectivity=1)
    return pieces_of(patch.tile, found, found)


def _landmarks(patch: Patch, cells: Cells) -> Integers:
    """The indices of one outermost voxel of the part in each cell that has some."""
    outline, part = patch.outline, patch.arrays["body"]
    skin = np.argwhere(part & outline.beside(~part) & patch.in_core) + patch.tile.origin
    own = np.ravel_multi_index(tuple((skin[:, -outline.ndim :] // cells.factors).T), cells.grid)
    return skin[np.unique(own, return_index=True)[1]]


def _contacts(patch: Patch) -> Contacts:
    volume, part = patch.volume, patch.arrays["body"]
    rows, found = own_objects(patch)
    found *= patch.in_core
    inside = found > 0
    owners = found[inside] - 1
    # Measured to the part's outermost voxels, the distance is the thickness of the wall between.
    depth = distance_to(patch.image(volume.beside(~part)), volume.steps).reshape(part.shape)
    walls = np.full(len(rows), np.inf)
    np.minimum.at(walls, owners, depth[inside])
    airy = volume.beside(~volume.solid & ~part)
    opened = np.bincount(owners, airy[inside], len(rows)) > 0
    is_deep = np.append(False, walls > (EXACT_WALL - 1) * volume.steps.min())
    corners = corner_voxels(found * is_deep[found], volume.steps)
    deep = np.column_stack([rows[corners[:, 0]], corners[:, 1:] + patch.tile.origin])
    return Contacts(rows, walls, opened, deep)


def _walls(tiling: Tiling, pores: Numbered) -> Work[tuple[Floats, Booleans]]:
    """Each pore's least distance to the surface, NaN with none in view, and whether it is open."""
    count, steps = len(pores.last_tiles), tiling.outline.steps
    walls, opened = np.full(count, np.inf), np.zeros(count, bool)

    def places(indices: Integers) -> Floats:
        return indices[:, -len(steps) :] * steps

    def take(surface: KDTree | None, _: int, contacts: Contacts) -> None:
        np.minimum.at(walls, contacts.rows, contacts.walls)
        opened[contacts.rows] |= contacts.opened
        if surface is not None:
            np.minimum.at(walls, contacts.deep[:, 0], surface.query(places(contacts.deep))[0])

    mark = partial(_landmarks, cells=tiling.cells)
    # The surface is that of the whole part, of which only a region may be measured.
    part = {"body": tiling.arrays.get("body", tiling.arrays["part"])}
    arrays = tiling.only("refined") | part | {"objects": pores.labels}
    for image in tiling.images:
        surface = None
        if tiling.is_cut:
            landmarks = yield from tiling.run("Marking the surface", mark, part, 1, image)
            surface = KDTree(places(np.vstack(landmarks)))
        keep = partial(take, surface)
        yield from tiling.run("Measuring walls", _contacts, arrays, EXACT_WALL, image, keep)
    return np.where(np.isfinite(walls), walls, np.nan), opened


def with_walls(tiling: Tiling, numbered: Numbered) -> Work[Objects]:
    """The table of some defects, with their distances to the surface."""
    found = yield from tabulated(tiling, numbered)
    walls, opened = yield from _walls(tiling, numbered)
    return replace(found, table=found.table.assign(distance_to_surface=walls, open=opened))


def pores_of(tiling: Tiling, refined: Refined | None) -> Work[tuple[Numbered, Objects]]:
    """The tiling's arrays have the ``part``, its ``void``, and any ``refined`` classes."""
    outline, joiner, arrays = tiling.outline, Joiner(tiling), tiling.only("part", "refined")
    yield from tiling.run("Finding pores", _find_pores, arrays, 1, take=joiner.add)
    numbered = joiner.numbered()
    pores = yield from with_walls(tiling, numbered)
    sums = yield from void_sums(tiling, numbered)
    table, side = described(outline, pores.table, sums), float(outline.steps.max())
    errors = refined.relative_errors(sums[0]) if refined else np.nan
    table = table.assign(
        diameter_sd=table["equivalent_diameter"] * errors / outline.ndim,
        length_sd=np.where(table["kind"] == CRACK, TIP_SD, WALL_SD) * side if refined else np.nan,
    )
    if "refined" in tiling.arrays:
        stairs = STAIRS * (outline.ndim - 1) * outline.steps.min()
        smooth = np.maximum(table["length"] - stairs, table["equivalent_diameter"])
        table["length"] = table["length"].where(table["kind"] == CRACK, smooth)
        is_near = table["distance_to_surface"] <= HIDDEN_MOUTH * side
        table["open"] |= (table["kind"] == CRACK) & is_near
    return numbered, replace(pores, table=table)
