"""The window of a given size that holds the most void."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...core.arrays import Floats, Integers, Region, loaded
from ...core.steps import Step, Work
from ...tiling.grid import MAX_TILE_PIXELS, Tile, cores
from ..cells import Cells
from ..porosity.result import Porosity
from .limits import Criteria
from .survey import part_within, tile_shape_of

# A wide window slides by more than a voxel, in this many steps to its side. That bounds the
# memory, and changes its side by less than 3%.
MAX_STEPS = 32
# A window that only grazes the part would be all pore. It counts if it holds at least this share
# of the part that the fullest window holds.
LEAST_FILL = 0.5


class Window(NamedTuple):
    """Its voxels of ``void`` and of ``part``, and the indices of its ``centre``."""

    void: float
    part: float
    centre: Floats


def _cell_sums(porosity: Porosity, place: Criteria, cells: Cells, block: Region) -> Floats:
    """The void and the part in each cell of a ``block`` of cells, read a tile at a time."""
    starts, stops = np.array([(own.start, own.stop) for own in block]).T
    first, last = starts * cells.factors, np.minimum(stops * cells.factors, cells.shape)
    totals = np.zeros((2, *(stops - starts)))
    for local in cores(tuple(last - first), tile_shape_of(porosity)):
        piece = tuple(slice(s.start + n, s.stop + n) for s, n in zip(local, first, strict=True))
        if (inside := part_within(porosity, place, piece)).any():
            for total, values in zip(
                totals, (inside * loaded(porosity.void[piece]), inside), strict=True
            ):
                total[cells.covering(local)] += cells.sums(values, local)
    return totals


def _front(windows: Floats) -> Floats:
    """Of rows that start with void and part, those that no fuller window beats in porosity."""
    windows = windows[windows[:, 1] >= max(LEAST_FILL * windows[:, 1].max(initial=0), 1)]
    windows = windows[np.lexsort((-windows[:, 0], -windows[:, 1]))]
    best = np.maximum.accumulate(windows[:, 0] / windows[:, 1])
    return windows[np.diff(best, prepend=-1) > 0]


def _windows(sums: Floats, tile: Tile, counts: Integers, grid: Integers) -> Floats:
    """Rows of void, part and first cell, for the windows that start in a tile's core."""
    size, origin = counts.tolist(), (-(counts // 2)).tolist()
    void, part = (
        counts.prod()
        * ndimage.uniform_filter(own, size, mode="constant", origin=origin)[tile.inner]
        for own in sums
    )
    firsts = np.argwhere(part > 0.5) + np.array([own.start for own in tile.core])
    rows = np.column_stack([np.maximum(void[part > 0.5], 0), np.round(part[part > 0.5]), firsts])
    return rows[np.all(firsts + counts <= grid, axis=1)]


def worst_window(porosity: Porosity, place: Criteria, side: float) -> Work[Window | None]:
    """Of the windows within the image, counting only what lies in the part and in the place."""
    shape, spacing = porosity.part.shape, np.array(porosity.pores.spacing)
    sides = np.clip(np.round(side / spacing), 1, shape).astype(int)
    if porosity.pores.size_column == "area":
        sides[:-2] = 1
    factors = -(-sides // MAX_STEPS)
    cells = Cells(shape, tuple(factors.tolist()))
    grid = np.array(cells.grid)
    counts = np.where(sides == shape, grid, np.round(sides / factors)).astype(int)
    blocks = cores(cells.grid, (int(MAX_TILE_PIXELS ** (1 / len(shape))),) * len(shape))
    found = []
    for done, core in enumerate(blocks):
        yield Step("Finding the worst window", done / len(blocks))
        ends = zip(core, counts, grid, strict=True)
        tile = Tile(core, tuple(slice(s.start, min(s.stop + n - 1, end)) for s, n, end in ends))
        sums = _cell_sums(porosity, place, cells, tile.padded)
        found.append(_front(_windows(sums, tile, counts, grid)))
    if not len(front := _front(np.vstack(found))):
        return None
    void, part, *first = front[-1]
    return Window(void, part, (np.array(first) + counts / 2) * factors - 0.5)
