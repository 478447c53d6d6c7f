"""The grey values of any image in the objects, in a ring round them, and in their background."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from ...core.arrays import Floats, Integers
from ...core.steps import Work
from ..passes import Patch, Tiling
from .selection import Selection

# The background is read between these distances, in voxels, beyond an object and its ring. The gap
# keeps the object's own blurred light out.
BACKGROUND = (3.0, 8.0)
INSIDE, RING, AROUND = range(3)


def _zones(objects: Integers, steps: Floats, selection: Selection) -> tuple[Integers, Integers]:
    """The object that each voxel is counted for, or 0; and the zone that it lies in."""
    if not (selection.ring or selection.subtract_background) or not objects.any():
        return objects, np.zeros(objects.shape, np.uint8)
    distance, nearest = ndimage.distance_transform_edt(objects == 0, steps, return_indices=True)
    # Rounding must not decide about a voxel that is exactly as far as the ring is wide.
    ring = (selection.ring or 0) * (1 + 1e-9)
    near, far = ring + np.multiply(BACKGROUND, steps.min() * (1 + 1e-9))
    is_around = (distance > near) & (distance <= far) & selection.subtract_background
    zones = np.where(is_around, AROUND, RING * (distance > 0)).astype(np.uint8)
    return objects[tuple(nearest)] * (is_around | (distance <= ring)), zones


def _statistics(owners: Integers, values: Floats, with_median: bool) -> pd.DataFrame:
    groups = pd.Series(values, dtype=float).replace([np.inf, -np.inf], np.nan).groupby(owners)
    table = groups.agg(["count", "sum", "max"] + ["median"] * with_median)
    return table.assign(squares=groups.var(ddof=0) * table["count"])


def _in_tile(patch: Patch, selection: Selection) -> dict[tuple[str, int], pd.DataFrame]:
    objects = patch.image(patch.arrays["objects"])
    owners, zones = map(patch.core, _zones(objects, patch.outline.steps, selection))
    tables = {}
    for zone in (INSIDE, RING, AROUND):
        where = (owners > 0) & (zones == zone)
        for key in patch.arrays.keys() - {"objects"}:
            values = np.ma.filled(patch.core(patch.arrays[key])[where].astype(float), np.nan)
            tables[key, zone] = _statistics(owners[where], values, zone == AROUND)
    return tables


def _pooled(parts: list[pd.DataFrame], labels: Any) -> pd.DataFrame:
    """From those of the tiles. Only the median depends on how an object's surroundings are cut."""
    table = pd.concat(parts).query("count > 0")
    totals = table[["count", "sum"]].groupby(level=0).transform("sum")
    shift = table["sum"] / table["count"] - totals["sum"] / totals["count"]
    table["squares"] += table["count"] * shift**2
    table["median"] = table.get("median", 0) * table["count"] / totals["count"]
    pooled = table.groupby(level=0).agg({name: "max" if name == "max" else "sum" for name in table})
    return pooled.assign(mean=pooled["sum"] / pooled["count"]).reindex(labels)


def intensity_columns(
    tiling: Tiling, objects: Any, labels: Any, images: Mapping[str, Any], selection: Selection
) -> Work[dict[str, Floats]]:
    """The columns of each named image, for the ``objects`` that have these ``labels``."""
    steps, reach = tiling.outline.steps, selection.ring or 0
    reach += BACKGROUND[1] * steps.min() * selection.subtract_background
    arrays = {f"image {name}": image for name, image in images.items()} | {"objects": objects}
    task = partial(_in_tile, selection=selection)
    tiles = yield from tiling.run("Measuring intensities", task, arrays, reach / steps)
    columns: dict[str, Floats] = {}
    for name in images:
        inside, ring, around = (
            _pooled([own[f"image {name}", zone] for own in tiles], labels)
            for zone in (INSIDE, RING, AROUND)
        )
        # An object in a crowd has no background of its own, and takes that of the others.
        background = around["median"].fillna(around["median"].median())
        level = background if selection.subtract_background else 0
        found = {
            "mean": inside["mean"] - level,
            "sum": inside["sum"] - level * inside["count"],
            "max": inside["max"] - level,
            "sd": np.sqrt(inside["squares"] / inside["count"]),
            **({"ring_mean": ring["mean"] - level} if selection.ring else {}),
            **({"background": background} if selection.subtract_background else {}),
        }
        columns |= {f"{name}_{kind}": own.to_numpy(float) for kind, own in found.items()}
    return columns
