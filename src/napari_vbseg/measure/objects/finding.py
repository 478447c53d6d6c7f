"""Objects, found and measured tile by tile."""

from functools import partial

import numpy as np
from skimage.measure import label

from ...core.arrays import Floats, Integers
from ...core.steps import Work
from ..joining import Joiner, Numbered, Pieces, pieces_of
from ..passes import Patch, Tiling
from .shapes import slope_reach
from .splitting import (
    clump_radii,
    relief_sign,
    relief_sums,
    split_touching,
    typical_radius,
)
from .sums import Sums, Totals, sum_objects
from .table import Objects, Selection, objects_from

# Whether an object is cut from its neighbour depends on the neighbour's middle, three radii from
# its far side, and on the depth there.
SPLIT_HALO_RADII = 4.0
# By the number of axes: the widest halo, in voxels, that leaves a tile within about a gigabyte.
MAX_SPLIT_HALO = {2: 256, 3: 48}
# Small objects are smoothed by more than their share, and need this halo at least.
MIN_SPLIT_HALO = 12


def _clumps(patch: Patch, selection: Selection) -> Integers:
    return label(selection.kinds(patch.volume.classes), connectivity=1)


def _find_pieces(patch: Patch, selection: Selection) -> Pieces:
    clumps = _clumps(patch, selection)
    return pieces_of(patch.tile, clumps, clumps)


def _sizes(patch: Patch, selection: Selection) -> tuple[Floats, Floats]:
    """The radii of the clumps that are deepest in this core, and the sums for the relief."""
    clumps, grey = _clumps(patch, selection), patch.volume.grey
    radii = clump_radii(patch.image(clumps), patch.outline.aspect, patch.image(patch.in_core))
    return radii, relief_sums(None if grey is None else patch.core(grey), patch.core(clumps) > 0)


def _split_pieces(patch: Patch, selection: Selection, radius: float, sign: int) -> Pieces:
    found = clumps = _clumps(patch, selection)
    if patch.core(clumps).any():
        grey = patch.volume.grey
        relief = patch.image(grey) * np.float32(sign) if sign and grey is not None else None
        found = split_touching(patch.image(clumps), patch.outline.aspect, relief, radius)
    return pieces_of(patch.tile, found.reshape(clumps.shape), clumps)


def _split(tiling: Tiling, selection: Selection, joiner: Joiner) -> Work[None]:
    """All tiles of an image split by one typical radius, so that they cut in the same places."""
    outline, widest = tiling.outline, MAX_SPLIT_HALO[tiling.outline.ndim]
    arrays = tiling.only("image" if outline.segmentation else "raw")
    sizes = partial(_sizes, selection=selection)
    sized = yield from tiling.run("Sizing the objects", sizes, arrays, widest / 2)
    sign = relief_sign(np.sum([sums for _, sums in sized], axis=0))
    for image in tiling.images:
        radii = np.concatenate([sized[number][0] for number in image])
        radius = typical_radius(radii) if radii.size else widest
        halo = np.clip(SPLIT_HALO_RADII * radius / outline.aspect, MIN_SPLIT_HALO, widest)
        split = partial(_split_pieces, selection=selection, radius=radius, sign=sign)
        yield from tiling.run("Splitting objects", split, arrays, halo, image, joiner.add)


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
    return objects_from(outline, tiling.array(numbered.labels), totals)


def objects_of(tiling: Tiling, selection: Selection, on_zero: bool) -> Work[Objects]:
    outline, joiner = tiling.outline, Joiner(tiling)
    present, _ = yield from tiling.census()
    selection = selection.among(outline, present, on_zero)
    if selection.split:
        yield from _split(tiling, selection, joiner)
    else:
        find = partial(_find_pieces, selection=selection)
        yield from tiling.run("Finding objects", find, tiling.only(), 1, take=joiner.add)
    numbered = joiner.numbered(partial(selection.keeps, voxel_size=outline.voxel_size))
    return (yield from tabulated(tiling, numbered))
