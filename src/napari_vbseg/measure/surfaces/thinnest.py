"""The thinnest places among the readings of a wall, and how sure they are."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtri

from ...core.arrays import Floats, Integers
from ...core.statistics import median_sd
from .balls import Balls

# Readings within this many voxels share their noise, and are averaged.
GAUGE = 1.5
NEIGHBOURS = 12
# The standard deviation, in voxels, of what noise does not explain: the error of the grey levels
# and of the blur, or the stairs of labels that come without grey values.
MODEL_SD, LABEL_SD = 0.12, 0.35
# A thinner wall than this many voxels has no voxel of pure material, and may be thinner still.
RESOLVED = 2.0
MAX_PLACES = 10
# Listed places are at least this many voxels apart.
SEPARATION = 10.0


def gauged(walls: Balls, steps: Floats) -> tuple[Floats, float]:
    """Each reading as a mean with its neighbours, and the standard deviation of their noise."""
    voxels = walls.centres / steps
    tree = KDTree(voxels)
    distances, near = tree.query(voxels, NEIGHBOURS, distance_upper_bound=GAUGE)
    readings = np.append(walls.diameters, 0)[near].sum(axis=1) / np.isfinite(distances).sum(axis=1)
    # Readings two gauges apart have noise of their own, and much the same wall.
    some = slice(None, None, 1 + len(voxels) // 20_000)
    _, others = tree.query(voxels[some], [min(4 * NEIGHBOURS, len(voxels))])
    return readings, median_sd(readings[some] - readings[others[:, 0]]) / np.sqrt(2)


def thinnest_places(walls: Balls, readings: Floats, steps: Floats) -> Integers:
    """The numbers of the thinnest readings that lie apart, the thinnest first."""
    left, places = np.argsort(readings, kind="stable"), list[int]()
    while len(left) and len(places) < MAX_PLACES:
        places.append(left[0])
        distances = np.linalg.norm(walls.centres[left] - walls.centres[left[0]], axis=1)
        left = left[distances > max(SEPARATION * steps.min(), 2 * readings[left[0]])]
    return np.array(places, int)


def bounds(
    readings: Floats, places: Integers, voxel: Floats, noise: float, model: float, level: float
) -> tuple[Floats, Floats]:
    """Bounds on the thickness at some ``places``, where the voxel's size across is ``voxel``.

    The least of many readings of an even wall is low by chance, so the upper bound allows for
    the number of readings that noise could have brought down to it.
    """
    own, tail = readings[places], (1 - level) / 2
    rivals = np.searchsorted(np.sort(readings), own + 4 * noise, "right") / NEIGHBOURS
    spread = -ndtri(tail) * np.hypot(noise, model * voxel)
    chance = -ndtri(0.5 / np.maximum(rivals, 1)) * noise
    return np.where(own < RESOLVED * voxel, 0, np.maximum(own - spread, 0)), own + chance + spread
