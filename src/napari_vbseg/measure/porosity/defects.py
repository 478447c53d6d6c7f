"""Each defect's volume to a fraction of a voxel, its kind, and a crack's length and opening."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy import ndimage

from ...core.arrays import Floats, Integers
from ...core.steps import Work
from ...estimate.linear_indications import LINEAR
from ..joining import Numbered
from ..label_volume import LabelVolume
from ..objects.table import equivalent_diameter
from ..passes import Patch, Tiling
from .outlines import FRINGE, SHARE_STEPS, zones_round

ROUND_PORE, IRREGULAR_PORE, CRACK, INCLUSION = "round pore", "irregular pore", "crack", "inclusion"
# A round pore is no longer than this many diameters and a voxel, and has at least this sphericity.
# A ball of a few voxels has little more.
ROUND_LENGTH, ROUND_SPHERICITY = 1.1, 0.7
# A crack is this many times as long as it is open, and that many times as its outline is thick.
CRACK_OVER_OPENING, CRACK_OVER_OUTLINE = 8.0, 4.0
# In 3-D, this share of its walls' slope is along one direction. A tube's has a half.
FLAT = 0.6
# An outline is thin where under this share of the voxels round it is void. A thin part that spans
# this many voxels makes any defect a crack.
THIN, THIN_SPAN = 0.2, 10
# With more face than this many sheets of its own length, a defect is a network of pores.
NETWORK = 4.0
# The walls' slopes are read at this scale, in the longest voxel sides.
SLOPE_SIGMA = 0.8
HALO = FRINGE + 4


def zones_of(volume: LabelVolume, numbered: Integers) -> Integers:
    """The pores' numbers, spread over the voxels that hold the rest of their void."""
    return zones_round(numbered, np.arange(numbered.ndim) >= numbered.ndim - volume.ndim)


def _void_sums(patch: Patch) -> tuple[Integers, Floats]:
    """The rows of a core's pores, with their `void_sums`."""
    outline, void = patch.outline, patch.arrays["void"] / np.float32(SHARE_STEPS)
    zones = zones_of(outline, patch.arrays["objects"])
    near = (zones > 0) & patch.in_core
    numbers, owners = np.unique(zones[near], return_inverse=True)
    links = np.where(np.arange(void.ndim) >= void.ndim - outline.ndim, 3, 1)
    thin = (patch.arrays["objects"] > 0) & (ndimage.uniform_filter(void, links) < THIN)
    fields = [void[near], thin[near]]
    if not outline.flat:
        soft = ndimage.gaussian_filter(void, SLOPE_SIGMA * outline.aspect.max() / outline.aspect)
        slopes = [
            ndimage.correlate1d(soft, [-1, 0, 1], axis)[near] / side
            for axis, side in enumerate(outline.aspect)
        ]
        fields += [one * other for one, other in combinations_with_replacement(slopes, 2)]
    return numbers - 1, np.array([np.bincount(owners, own, len(numbers)) for own in fields])


def void_sums(tiling: Tiling, pores: Numbered) -> Work[Floats]:
    """Each pore's void and thin voxels, above the six entries of its structure tensor in 3-D."""
    sums = np.zeros((2 if tiling.outline.flat else 8, len(pores.last_tiles)))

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
    if volume.is_radiograph:
        # Its outline is as wide as the picture's unsharpness, however narrow the crack.
        is_crack = length >= np.maximum(LINEAR * drawn / length, THIN_SPAN * volume.steps.max())
    if not volume.flat:
        is_crack &= _flatness(sums[2:]) >= FLAT
    # A crack that runs into a pore is no less a crack.
    is_crack |= sums[1] >= THIN_SPAN ** (volume.ndim - 1)
    is_crack &= face <= NETWORK * length ** (volume.ndim - 1)
    diameter, surface = equivalent_diameter(void, volume.ndim), table[area].to_numpy()
    sheet = np.minimum(np.pi * diameter ** (volume.ndim - 1) / surface, 1)
    is_round = length <= ROUND_LENGTH * diameter + volume.steps.max()
    is_round &= table["sphericity"].to_numpy() >= ROUND_SPHERICITY
    kinds = np.select([is_crack, is_round], [CRACK, ROUND_PORE], IRREGULAR_PORE)
    return table.assign(
        **{size: void},
        equivalent_diameter=diameter,
        sphericity=np.where(is_crack, sheet, table["sphericity"]),
        kind=kinds,
        length=length,
        opening=np.where(is_crack, void / face, np.nan),
    )
