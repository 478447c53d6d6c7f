"""The table of numbered objects, summed tile by tile."""

import numpy as np

from ...core.arrays import Integers
from ...core.steps import Work
from ..joining import Numbered
from ..passes import Patch, Tiling
from .shapes import slope_reach
from .sums import Sums, Totals, sum_objects
from .table import Objects, objects_from


def own_objects(patch: Patch) -> tuple[Integers, Integers]:
    """The rows of the objects that meet the core, and the padded tile with those as 1..N."""
    numbered = patch.arrays["objects"]
    present = np.zeros(numbered.max() + 1, bool)
    present[patch.core(numbered)] = True
    present[0] = False
    return np.flatnonzero(present) - 1, (np.cumsum(present, dtype=np.int32) * present)[numbered]


def _sum_tile(patch: Patch) -> tuple[Integers, Sums]:
    rows, found = own_objects(patch)
    return rows, sum_objects(patch.volume, found, patch.in_core, patch.tile.origin)


def tabulated(tiling: Tiling, numbered: Numbered) -> Work[Objects]:
    outline, totals = tiling.outline, Totals(tiling.outline, len(numbered.last_tiles))

    def take(number: int, result: tuple[Integers, Sums]) -> None:
        totals.add(*result, complete=numbered.last_tiles <= number)

    arrays = tiling.only("raw", "labels", "image", "probabilities", "refined")
    arrays["objects"] = numbered.labels
    yield from tiling.run("Measuring", _sum_tile, arrays, slope_reach(outline.steps), take=take)
    objects = objects_from(outline, tiling.array(numbered.labels), totals)
    if "confidence" in objects.table:
        objects.table["confidence"] *= numbered.certainty
    return objects
