"""The material between each defect and its nearest neighbour."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from ...core.arrays import Floats, Integers


def _nearest_of_another(points: Floats, owners: Integers, reach: float) -> Integers:
    """For each point, the nearest within ``reach`` that has another owner; -1 if there is none.

    Two owners' numbers differ in some bit, so one search across each bit meets every pair.
    """
    distances, nearest = np.full(len(points), np.inf), np.full(len(points), -1)
    for bit in range(int(owners.max(initial=0)).bit_length()):
        halves = [np.flatnonzero((owners >> bit) & 1 == value) for value in (0, 1)]
        for own, others in (halves, halves[::-1]):
            found, at = KDTree(points[others]).query(points[own], distance_upper_bound=reach)
            is_nearer = found < distances[own]
            distances[own[is_nearer]] = found[is_nearer]
            nearest[own[is_nearer]] = others[at[is_nearer]]
    return nearest


def gaps_between(skins: Integers, spacing: Floats, flat: bool) -> pd.DataFrame:
    """By key, the ``gap`` and the ``neighbour``'s key of each defect that has a neighbour.

    ``skins`` has rows of a key and a voxel's indices. In a ``flat`` stack, planes are unrelated.
    """
    keys, points = skins[:, 0], skins[:, 1:] * spacing
    reach = float(np.linalg.norm(points.max(axis=0, initial=0) + spacing))
    if flat and len(spacing) == 3:
        points[:, 0] = 2 * reach * skins[:, 1]
    nearest = _nearest_of_another(points, np.unique(keys, return_inverse=True)[1], reach)
    own = np.flatnonzero(nearest >= 0)
    offsets = points[nearest[own]] - points[own]
    distances = np.linalg.norm(offsets, axis=1)
    # Each wall lies half a voxel from its voxel's centre, in the direction of the other.
    walls = np.linalg.norm(offsets * spacing, axis=1) / np.maximum(distances, spacing.min())
    gaps = {"gap": np.maximum(distances - walls, 0), "neighbour": keys[nearest[own]]}
    table = pd.DataFrame(gaps, index=keys[own]).sort_values(["gap", "neighbour"])
    return table[~table.index.duplicated()]
