"""One pass over a measured part, a tile at a time: what lies in each region."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from skimage.segmentation import find_boundaries

from ...core.arrays import Booleans, Integers, Region, Shape, loaded
from ...core.steps import Step, Work
from ...tiling.grid import cores
from ..porosity.result import Porosity
from .limits import Criteria, RegionLimits


@dataclass
class Contents:
    """The voxels of ``void`` and of ``part`` in a place, and the keys of its defects."""

    void: float = 0.0
    part: int = 0
    keys: set[int] = field(default_factory=set)


def defect_key(defects: Any) -> Any:
    """For a row or a table: a number that tells a pore from the inclusion with the same label."""
    return 2 * defects["label"] + (defects["kind"] == "inclusion")


def keys_in(porosity: Porosity, block: tuple[slice | int, ...]) -> Integers:
    """The key of each voxel's defect, or 0."""
    pores, dense = (loaded(own.labels[block]) for own in (porosity.pores, porosity.inclusions))
    return np.where(pores > 0, 2 * pores, (2 * dense + 1) * (dense > 0))


def tile_shape_of(porosity: Porosity) -> Shape:
    return getattr(porosity.part, "chunksize", porosity.part.shape)


def part_within(porosity: Porosity, place: Criteria, block: Region) -> Booleans:
    """The voxels of a block that belong both to the part and to a place."""
    part = loaded(porosity.part[block])
    if isinstance(place, RegionLimits):
        return part & place.mask(block, porosity.pores.spacing)
    return part


def _skin(keys: Integers, core: Region) -> Integers:
    """Rows of a key and a voxel's indices. A tile's own faces count as a defect's skin."""
    is_skin = find_boundaries(np.pad(keys, 1), mode="inner")[(slice(1, -1),) * keys.ndim]
    indices = np.argwhere(is_skin) + np.array([own.start for own in core])
    return np.column_stack([keys[is_skin], indices]).astype(np.int32)


def surveyed(
    porosity: Porosity, places: Mapping[str, Criteria]
) -> Work[tuple[dict[str, Contents], Integers]]:
    """The contents of each place and, if a limit needs them, the skins of all defects."""
    contents, shape = {name: Contents() for name in places}, porosity.part.shape
    skins: list[Integers] = [np.zeros((0, 1 + len(shape)), np.int32)]
    tiles = cores(shape, tile_shape_of(porosity))
    for done, core in enumerate(tiles):
        yield Step("Checking the limits", done / len(tiles))
        void, keys = loaded(porosity.void[core]), keys_in(porosity, core)
        for name, own in contents.items():
            inside = part_within(porosity, places[name], core)
            own.void += float(np.sum(void, where=inside, dtype=float))
            own.part += int(np.count_nonzero(inside))
            own.keys.update(np.unique(keys[inside & (keys > 0)]).tolist())
        if any(own.min_spacing for own in places.values()):
            skins.append(_skin(keys, core))
    return contents, np.vstack(skins)
