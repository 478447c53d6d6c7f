"""Objects that come with their numbers, from another tool or from the user's brush."""

from dataclasses import replace

import numpy as np

from ...core.arrays import Integers
from ...core.steps import Work
from ..joining import Numbered
from ..label_volume import class_map
from ..packed import Packed
from ..passes import Patch, Tiling
from .finding import tabulated
from .table import Objects, Selection


def _ranked(patch: Patch) -> tuple[Packed, Integers, Integers]:
    """A tile as the ranks of its numbers; those numbers, from 0; and their voxel counts."""
    given = class_map(patch.arrays["numbered"])
    numbers = np.union1d(np.zeros(1, given.dtype), given)
    ranks = np.searchsorted(numbers, given)
    return Packed(ranks), numbers, np.bincount(ranks.ravel(), minlength=len(numbers))


def instances_of(tiling: Tiling, selection: Selection) -> Work[Objects]:
    """One row for each number of the array ``numbered``, however many pieces it is in."""
    ranked = yield from tiling.run("Reading the objects", _ranked, tiling.only("numbered"))
    tiles, numbers, last_tiles = [], list[Integers](), list[Integers]()
    for image in tiling.images:
        packed, found, sizes = zip(*(ranked[tile] for tile in image), strict=True)
        distinct, owners = np.unique(np.concatenate(found), return_inverse=True)
        voxels = np.bincount(owners, np.concatenate(sizes))
        kept = (distinct > 0) & selection.keeps(voxels, tiling.outline.voxel_size)
        if selection.classes is not None:
            kept &= np.isin(distinct, np.asarray(selection.classes))
        rows = ((sum(map(len, numbers)) + np.cumsum(kept)) * kept).astype(np.int32)
        by_tile = np.split(rows[owners], np.cumsum([len(own) for own in found])[:-1])
        tiles += [own.looked_up(table) for own, table in zip(packed, by_tile, strict=True)]
        last = np.zeros(len(distinct), int)
        np.maximum.at(last, owners, np.repeat(image, [len(own) for own in found]))
        numbers.append(distinct[kept])
        last_tiles.append(last[kept])

    ranks, given = tiling.mosaic(tiles, np.int32), np.concatenate(numbers)
    given = given.astype(np.int32) if given.max(initial=0) <= np.iinfo(np.int32).max else given
    has_classes = tiling.arrays["classes"] is not tiling.arrays["numbered"]
    measured = tiling if has_classes else tiling.having(classes=ranks)
    objects = yield from tabulated(measured, Numbered(ranks, np.concatenate(last_tiles)))
    table = objects.table.assign(label=given)
    return replace(
        objects,
        keeps_numbers=True,
        labels=tiling.array(ranks.looked_up(np.insert(given, 0, 0))),
        table=table if has_classes else table.drop(columns=["class", "class_name"]),
    )
