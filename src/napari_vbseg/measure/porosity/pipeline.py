"""The porosity of a part: find the part, refine its pores, and count them."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.arrays import Booleans, Integers
from ...core.steps import Work
from ...core.validation import InputError, selected
from ...files.lazy import as_dask
from ..joining import Numbered
from ..label_volume import class_map
from ..packed import Mosaic, Packed
from ..passes import Patch, Tiling
from .envelope import Envelope, envelope_of
from .haze import without_haze
from .pores import pores_of
from .refinement import refinement_of
from .result import Counts, Part, Porosity, PorosityOptions, summarised

# A mask that leaves out more than this share of the solid is a region of a part, not its outline.
MAX_LEFT_OUT = 0.1


def _trimmed(patch: Patch) -> tuple[Packed, Counts]:
    """A tile's labelled voxels within any ``mask`` and any ``body``."""
    volume = patch.volume
    body = selected(patch.arrays.get("body", True))
    part = (volume.solid | volume.void) & selected(patch.arrays.get("mask", True)) & body
    air = ~volume.solid & ~(body if "body" in patch.arrays else part)
    regions = part, volume.void & part, air, volume.edited, volume.solid & ~part
    return Packed(part), Counts(*(int(np.count_nonzero(region)) for region in regions))


def _sized(tiling: Tiling) -> Work[tuple[Mosaic, Counts]]:
    arrays = tiling.only("labels", "mask", "body")
    trimmed = yield from tiling.run("Sizing the part", _trimmed, arrays)
    tiles, counts = zip(*trimmed, strict=True)
    total = Counts(*np.sum(counts, axis=0).tolist())
    if not total.part:
        raise InputError("The mask is empty, or no labelled voxel of the part lies inside it.")
    return tiling.mosaic(tiles, bool), total


def _with_part(
    tiling: Tiling, has_blank: bool, largest_pore: float | None
) -> Work[tuple[Tiling, Counts, Envelope | None]]:
    """Add the ``part`` to be measured and, unless that was outlined, the whole ``body``."""
    if has_blank or "mask" in tiling.arrays:
        inside, counts = yield from _sized(tiling)
        solid = counts.part - counts.pores + counts.left_out
        if has_blank or counts.left_out <= MAX_LEFT_OUT * solid:
            return tiling.having(part=inside), counts, None
    body, envelope = yield from envelope_of(tiling, largest_pore)
    tiling = tiling.having(body=body)
    inside, counts = yield from _sized(tiling)
    return tiling.having(part=inside), counts, envelope


def _count_tile(patch: Patch) -> tuple[Integers, dict[int, int]]:
    part, states = patch.arrays["part"], patch.arrays["states"]
    slices = [own.reshape(len(own), -1).sum(axis=1) for own in (part, states > 0, states > 1)]
    kinds, counts = np.unique(patch.volume.classes[part], return_counts=True)
    return np.array(slices), dict(zip(kinds.tolist(), counts.tolist(), strict=True))


def _counted(
    tiling: Tiling, pores: Numbered, opened: Booleans
) -> Work[tuple[Integers, Counter[int]]]:
    """Each slice's voxels of part, pore and open pore, and the part's voxels of each class."""
    slices, classes = np.zeros((3, tiling.shape[0]), np.int64), Counter[int]()

    def take(number: int, counts: tuple[Integers, dict[int, int]]) -> None:
        slices[:, tiling.cores[number][0]] += counts[0]
        classes.update(counts[1])

    arrays = tiling.only("part", "refined")
    # 0 for no pore, 1 for a closed one and 2 for an open one.
    arrays["states"] = pores.labels.looked_up(np.append(0, 1 + opened).astype(np.uint8))
    yield from tiling.run("Adding up", _count_tile, arrays, take=take)
    return slices, classes


def _measured_classes(tiling: Tiling) -> Any:
    if "refined" in tiling.arrays:
        return tiling.array(tiling.arrays["refined"])
    given = tiling.arrays["classes"]
    return class_map(given).copy() if tiling.at_once is None else as_dask(given)


def porosity_of(tiling: Tiling, options: PorosityOptions) -> Work[Porosity]:
    present, has_unseen = yield from tiling.census()
    voids = options.void_classes(tiling.outline, present)
    outline = replace(tiling.outline, void_classes=voids)
    tiling = replace(tiling, outline=outline)
    # Voxels with no class are outside the part, so they draw it as a mask does.
    has_blank = has_unseen if outline.segmentation else 0 in present and 0 not in voids
    is_given = "mask" in tiling.arrays or has_blank
    if not is_given and set(present) <= {0, *voids}:
        raise InputError(
            "Every voxel is in a pore class, so there is no part to measure. Check pore_classes."
        )

    cleared = None if has_unseen else (yield from without_haze(tiling))
    tiling = cleared or tiling
    tiling, counts, envelope = yield from _with_part(tiling, has_blank, options.largest_pore)
    inside, refined = tiling.array(tiling.arrays["part"]), None
    part = Part(inside, counts, envelope, had_haze=cleared is not None)
    if outline.segmentation:
        classes, refined = yield from refinement_of(tiling, part)
        if options.refine:
            tiling = tiling.having(refined=classes)
    numbered, pores = yield from pores_of(tiling)
    slices, phases = yield from _counted(tiling, numbered, pores.table["open"].to_numpy())
    volume = replace(outline, classes=_measured_classes(tiling), raw=tiling.arrays.get("raw"))
    return summarised(volume, options, part, refined, pores, slices, phases)
