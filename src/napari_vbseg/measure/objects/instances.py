"""Objects that come with their numbers, from another tool or from the user's brush."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.arrays import Integers
from ...core.notes import Note
from ...core.steps import Work
from ..joining import Numbered
from ..label_volume import class_map
from ..packed import Packed
from ..passes import Patch, Tiling
from .edits import Edit, apply_edit
from .selection import Selection
from .table import Objects
from .tabulating import tabulated

# In voxels: the size of an object that is added where none was found.
UNKNOWN_RADIUS = 8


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


def with_edits(tiling: Tiling, objects: Objects, edits: Sequence[Edit]) -> Work[Objects]:
    """The other objects keep their numbers. An edited one counts as certain."""
    outline, table, labels = tiling.outline, objects.table, objects.labels.copy()
    widths = table["equivalent_diameter"]
    radius = widths.median() / 2 if len(table) else UNKNOWN_RADIUS * outline.steps.min()
    grey, changed = tiling.arrays.get("image", tiling.arrays.get("raw")), list[int]()
    for number, edit in enumerate(edits, start=1 + int(table["label"].to_numpy().max(initial=0))):
        changed += apply_edit(labels, edit, number, grey, outline.spacing, radius, outline.ndim)
    if not outline.segmentation and "class" not in table:
        tiling = tiling.having(classes=labels)
    edited = yield from instances_of(tiling.having(numbered=labels), Selection())
    after = edited.table
    if outline.segmentation:
        before = after["label"].map(table.set_index("label")["confidence"])
        after["confidence"] = before.where(~after["label"].isin(changed), 1.0)
    if "class" in table and len(table):
        # An added object lies on the background, but is one of the objects.
        usual = table.loc[table["class"] == table["class"].mode()[0]].iloc[0]
        for name in ("class", "class_name"):
            after[name] = after[name].where(
                after["class_name"].isin(table["class_name"]), usual[name]
            )
    note = Note("objects-edited", f"Corrections by pointing: {len(edits)}.")
    return replace(objects, labels=edited.labels, table=after, notes=(*objects.notes, note))
