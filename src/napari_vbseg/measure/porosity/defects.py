"""Each defect's volume to a fraction of a voxel, its kind, and a crack's length and opening."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy import ndimage

from ...core.arrays import Floats, Integers
from ...core.steps import Work
from ..joining import Numbered
from ..label_volume import LabelVolume
from ..objects.table import equivalent_diameter
from ..passes import Patch, Tiling
from .outlines import FRINGE, SHARE_STEPS, zones_round

ROUND_PORE, IRREGULAR_PORE, CRACK, INCLUSION = "round pore", "irregular pore", "crack", "inclusion"
# A pore is round from this sphericity on.
ROUND = 0.9
# A crack is this many times as long as it is open, and that many times as its outline is thick.
CRACK_OVER_OPENING, CRACK_OVER_OUTLINE = 8.0, 4.0
# In 3-D, this share of its walls' slope is along one direction. A tube's has a half.
FLAT = 0.6
# The walls' slopes are read at this scale, in the longest voxel sides.
SLOPE_SIGMA = 0.8
HALO = FRINGE + 4


def zones_of(volume: LabelVolume, numbered: Integers) -> Integers:
    """The pores' numbers, spread over the voxels that hold the rest of their void."""
    return zones_round(numbered, np.arange(numbered.ndim) >= numbered.ndim - volume.ndim)


def _void_sums(patch: Patch) -> tuple[Integers, Floats]:
    """The rows of a core's pores, with their void and, in 3-D, their structure tensors."""
    outline, void = patch.outline, patch.arrays["void"] / np.float32(SHARE_STEPS)
    zones = zones_of(outline, patch.arrays["objects"])
    near = (zones > 0) & patch.in_core
    numbers, owners = np.unique(zones[near], return_inverse=True)
    fields = [void[near]]
    if not outline.flat:
        soft = ndimage.gaussian_filter(void, SLOPE_SIGMA * outline.aspect.max() / outline.aspect)
        slopes = [
            ndimage.correlate1d(soft, [-1, 0, 1], axis)[near] / side
            for axis, side in enumerate(outline.aspect)
        ]
        fields += [one * other for one, other in combinations_with_replacement(slopes, 2)]
    return numbers - 1, np.array([np.bincount(owners, own, len(numbers)) for own in fields])


def void_sums(tiling: Tiling, pores: Numbered) -> Work[Floats]:
    """Each pore's void in voxels, above the six entries of its structure tensor in 3-D."""
    sums = np.zeros((1 if tiling.outline.flat else 7, len(pores.last_tiles)))

    def take(_: int, own: tuple[Integers, Floats]) -> None:
        sums[:, own[0]] += own[1]

    arrays = {"void": tiling.arrays["void"], "objects": pores.labels}
    yield from tiling.run("Sizing pores", _void_sums, arrays, HALO, take=take)
    return sums


def _flatness(tensors: Floats) -> Floats:
    matrices = tensors.T[:, [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
    values = np.linalg.eigvalsh(matrices)
    return values[:, -1] / np.maximum(values.sum(axis=1), 1e-30)


def _face(surface: Floats, drawn: Floats, is_flat: bool) -> Floats:
    """One face of a disc or a strip that has the ``surface`` and the volume ``drawn``."""
    face = surface / 2
    for _ in range(4):
        rim = drawn / face if is_flat else drawn * np.sqrt(np.pi / face)
        face = np.maximum(surface / 2 - rim, surface / 6)
    return face


def described(volume: LabelVolume, table: pd.DataFrame, sums: Floats) -> pd.DataFrame:
    """The table of the pores' outlines, with the sizes of their void and their kinds."""
    size, area = ("area", "perimeter") if volume.flat else ("volume", "surface_area")
    drawn, length = table[size].to_numpy(), table["largest_diameter"].to_numpy()
    void, face = sums[0] * volume.voxel_size, _face(table[area].to_numpy(), drawn, volume.flat)
    is_crack = length >= np.maximum(CRACK_OVER_OPENING * void, CRACK_OVER_OUTLINE * drawn) / face
    if not volume.flat:
        is_crack &= _flatness(sums[1:]) >= FLAT
    diameter, surface = equivalent_diameter(void, volume.ndim), table[area].to_numpy()
    sheet = np.minimum(np.pi * diameter ** (volume.ndim - 1) / surface, 1)
    kinds = np.select([is_crack, table["sphericity"] >= ROUND], [CRACK, ROUND_PORE], IRREGULAR_PORE)
    return table.assign(
        **{size: void},
        equivalent_diameter=diameter,
        sphericity=np.where(is_crack, sheet, table["sphericity"]),
        kind=kinds,
        length=length,
        opening=np.where(is_crack, void / face, np.nan),
    )
