"""The porosity of a part: find the part, refine its pores, and count them."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.arrays import Booleans, Floats, Integers
from ...core.steps import Work
from ...core.validation import InputError, selected
from ...files.lazy import as_dask
from ..joining import Numbered
from ..label_volume import class_map
from ..packed import Mosaic, Packed
from ..passes import Patch, Tiling
from .defects import zones_of
from .envelope import Envelope, envelope_of
from .haze import without_haze
from .inclusions import inclusions_of
from .outlines import FRINGE, SHARE_STEPS
from .pores import pores_of
from .refinement import refinement_of
from .result import Counts, Defects, Part, Porosity, PorosityOptions, summarised
from .uncertainty import Refined, as_drawn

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
    if tiling.outline.is_radiograph:
        # Its surfaces lie before and behind the picture, so the edge of a mask is none of them.
        tiling = tiling.having(body=np.broadcast_to(True, tiling.shape))
    if has_blank or "mask" in tiling.arrays:
        inside, counts = yield from _sized(tiling)
        solid = counts.part - counts.pores + counts.left_out
        if has_blank or counts.left_out <= MAX_LEFT_OUT * solid:
            return tiling.having(part=inside), counts, None
    body, envelope = yield from envelope_of(tiling, largest_pore)
    tiling = tiling.having(body=body)
    inside, counts = yield from _sized(tiling)
    return tiling.having(part=inside), counts, envelope


def _void_tile(patch: Patch) -> Packed:
    return Packed(np.uint8(SHARE_STEPS) * (patch.volume.void & patch.arrays["part"]))


def _count_tile(patch: Patch) -> tuple[Integers, dict[int, int]]:
    part, void = patch.core(patch.arrays["part"]), patch.core(patch.arrays["void"])
    is_open = patch.core(zones_of(patch.outline, patch.arrays["states"])) > 1
    fields = part, void, void * is_open
    slices = [own.reshape(len(own), -1).sum(axis=1, dtype=np.int64) for own in fields]
    kinds, counts = np.unique(patch.core(patch.volume.classes)[part], return_counts=True)
    return np.array(slices), dict(zip(kinds.tolist(), counts.tolist(), strict=True))


def _counted(
    tiling: Tiling, pores: Numbered, opened: Booleans
) -> Work[tuple[Floats, Counter[int]]]:
    """Each slice's voxels of part, void and open void, and the part's voxels of each class."""
    slices, classes = np.zeros((3, tiling.shape[0]), np.int64), Counter[int]()

    def take(number: int, counts: tuple[Integers, dict[int, int]]) -> None:
        slices[:, tiling.cores[number][0]] += counts[0]
        classes.update(counts[1])

    arrays = tiling.only("part", "refined", "void")
    # 0 for no pore, 1 for a closed one and 2 for an open one.
    arrays["states"] = pores.labels.looked_up(np.append(0, 1 + opened).astype(np.uint8))
    yield from tiling.run("Adding up", _count_tile, arrays, FRINGE, take=take)
    return slices / np.array([[1], [SHARE_STEPS], [SHARE_STEPS]]), classes


def _with_void(tiling: Tiling, part: Part, refine: bool) -> Work[tuple[Tiling, Refined | None]]:
    """Add the ``void`` in `SHARE_STEPS` and, if it is refined, the ``refined`` classes and dense
    ``specks``.
    """
    # An indication is as dark as it is deep, so its grey values say nothing of its area.
    has_levels = tiling.outline.segmentation and not tiling.outline.is_radiograph
    found = (yield from refinement_of(tiling, part)) if has_levels else None
    if found and refine:
        tiling = tiling.having(refined=found.classes, void=found.void, specks=found.specks)
        return tiling, found.refined
    tiles = yield from tiling.run("Marking pores", _void_tile, tiling.only("part"))
    return tiling.having(void=tiling.mosaic(tiles, np.uint8)), found.refined if found else None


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
    # Every ray of a radiograph crossed the part, so what is dark at the edge is not air either.
    has_blank |= outline.is_radiograph
    is_given = "mask" in tiling.arrays or has_blank
    if not is_given and set(present) <= {0, *voids}:
        raise InputError(
            "Every voxel is in a pore class, so there is no part to measure. Check pore_classes."
        )

    cleared = None if has_unseen or outline.is_radiograph else (yield from without_haze(tiling))
    tiling = cleared or tiling
    tiling, counts, envelope = yield from _with_part(tiling, has_blank, options.largest_pore)
    part = Part(tiling.array(tiling.arrays["part"]), counts, envelope, had_haze=cleared is not None)
    tiling, refined = yield from _with_void(tiling, part, options.refine)
    numbered, pores = yield from pores_of(tiling, refined)
    if outline.is_radiograph:
        pores, refined = as_drawn(pores, counts.part, outline.steps)
    inclusions = yield from inclusions_of(tiling, pores, counts.part)
    slices, phases = yield from _counted(tiling, numbered, pores.table["open"].to_numpy())
    shares = np.linspace(0, 1, SHARE_STEPS + 1, dtype=np.float32)
    defects = Defects(pores, inclusions, tiling.array(tiling.arrays["void"].looked_up(shares)))
    volume = replace(outline, classes=_measured_classes(tiling), raw=tiling.arrays.get("raw"))
    return summarised(volume, options, part, refined, defects, slices, phases)
