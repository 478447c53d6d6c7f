"""Further columns, from scikit-image's `regionprops`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import ConvexHull
from skimage.measure import regionprops_table

from ...core.arrays import Booleans, Integers, loaded
from ...core.validation import InputError
from ..label_volume import LabelVolume
from .table import Objects

# scikit-image finds no hull round voxels that lie in one plane, and divides by its volume of 0.
FROM_HULL = ("area_convex", "solidity", "feret_diameter_max")
ON_THE_HULL = 1e-9


def hull_voxels(inside: Booleans) -> int:
    """The voxels within the convex hull of the middles of an object's faces, as in scikit-image."""
    voxels, offsets = np.argwhere(inside), np.eye(inside.ndim) / 2
    hull = ConvexHull((voxels[:, None] + np.vstack([offsets, -offsets])).reshape(-1, inside.ndim))
    within = np.argwhere(np.ones_like(inside))
    for *normal, offset in np.unique(hull.equations.round(12), axis=0):
        within = within[within @ normal + offset < ON_THE_HULL]
    return len(within)


def _measured(
    volume: LabelVolume, labels: Integers, grey: Any, names: Sequence[str]
) -> pd.DataFrame:
    # Objects may have any numbers, and scikit-image keeps a place for each up to the largest.
    ranks = np.searchsorted(np.union1d(0, labels), labels)
    from_hull = [name for name in names if name in FROM_HULL and not volume.flat]
    others = ["label", *(name for name in names if name not in from_hull)]
    extra = [hull_voxels] if from_hull else None
    columns = regionprops_table(ranks, grey, others, spacing=volume.steps, extra_properties=extra)
    return pd.DataFrame(columns)


def with_properties(volume: LabelVolume, objects: Objects, names: Sequence[str]) -> Objects:
    """Add columns by their names in `skimage.measure.regionprops`."""
    labels = volume.images(loaded(objects.labels))
    images = [None] * len(labels) if volume.raw is None else volume.images(volume.raw)
    try:
        tables = [_measured(volume, *own, names) for own in zip(labels, images, strict=True)]
    except (AttributeError, KeyError, NotImplementedError, ValueError) as error:
        raise InputError(f"scikit-image cannot measure {', '.join(names)}: {error}") from error
    found, table = pd.concat(tables, ignore_index=True), objects.table
    if "hull_voxels" in found:
        hull = found.pop("hull_voxels") * volume.voxel_size
        columns = hull, table["volume"] / hull, table["largest_diameter"]
        found = found.assign(
            **{k: v for k, v in zip(FROM_HULL, columns, strict=True) if k in names}
        )
    new = [name for name in found if name not in table and name != "area"]
    return replace(objects, table=table.join(found[new].replace([np.inf, -np.inf], np.nan)))
