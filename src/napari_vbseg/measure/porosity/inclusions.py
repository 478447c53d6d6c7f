"""Inclusions: small bodies that are denser than the part's common materials."""

from dataclasses import replace
from functools import partial

import numpy as np
from skimage.measure import label

from ...core.arrays import Booleans, Integers
from ...core.steps import Work
from ..joining import Joiner, Numbered, Pieces, pieces_of
from ..objects.table import Objects
from ..packed import Packed
from ..passes import Patch, Tiling
from .defects import INCLUSION
from .materials import Materials
from .pores import with_walls

# A body of over this share of the part is one of its components. Smaller ones that together make
# up that share are a phase of the material, as fibres and particles are.
COMPONENT, PHASE = 0.02, 0.05


def _find_dense(patch: Patch, dense: Integers) -> Pieces:
    is_dense = np.isin(patch.volume.classes, dense) | patch.arrays.get("specks", False)
    found = label(is_dense & patch.arrays["part"], connectivity=1)
    return pieces_of(patch.tile, found, found)


def _are_inclusions(sizes: Integers, part_size: int) -> Booleans:
    is_small = sizes <= COMPONENT * part_size
    return is_small & (sizes[is_small].sum() <= PHASE * part_size)


def inclusions_of(tiling: Tiling, pores: Objects, part_size: int) -> Work[Objects]:
    """With the columns of the ``pores``. Labels without grey values have none."""
    materials = Materials.of(tiling.outline) if tiling.outline.segmentation else None
    if not materials or (
        materials.matrix == len(materials.means) and "specks" not in tiling.arrays
    ):
        sides = ([own.stop - own.start for own in core] for core in tiling.cores)
        nothing = tiling.mosaic([Packed(np.zeros(own, bool)) for own in sides], np.int32)
        return replace(pores, labels=tiling.array(nothing), table=pores.table[:0])
    joiner = Joiner(tiling)
    find = partial(_find_dense, dense=np.flatnonzero(materials.numbers > materials.matrix))
    arrays = tiling.only("part", "refined", "specks")
    yield from tiling.run("Finding inclusions", find, arrays, 1, take=joiner.add)
    numbered: Numbered = joiner.numbered(partial(_are_inclusions, part_size=part_size))
    found = yield from with_walls(tiling, numbered)
    table = found.table.assign(kind=INCLUSION, length=found.table["largest_diameter"])
    # Labels place a border to about half a voxel.
    error = float(tiling.outline.steps.max()) / 2
    return replace(found, table=table.assign(opening=np.nan, diameter_sd=error, length_sd=error))
