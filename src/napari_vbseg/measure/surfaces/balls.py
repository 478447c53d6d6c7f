"""The balls that fit in a material, and which of them span a wall.

Lengths are in the voxel's shortest side. A ball spans a wall if it touches two faces that are
opposite each other, which the small balls in a corner or along an edge do not.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from ...core.arrays import Booleans, Floats, Integers, Shape
from ...operators.distances import distance_to, nearest_values
from .level_set import LEVEL, crossings

# Faces within this angle of parallel are the two sides of a wall.
MAX_TAPER = np.radians(30)
# A ridge of the depth lies within this many voxels of the true middle of a wall.
RIDGE_ERROR = 1.25
# Within this many voxels of what was not seen, the surface's place and direction are unsure.
UNSURE = 2
# A loose piece that is smaller than a cube of this side, in voxels, is a speck and has no wall.
SPECK_SIDE = 5


class Balls(NamedTuple):
    """One row a ball. ``across`` is the direction from one contact to the other."""

    centres: Floats
    diameters: Floats
    across: Floats
    is_wall: Booleans

    def only(self, kept: Booleans | Integers) -> "Balls":
        return Balls(*(own[kept] for own in self))  # type: ignore[arg-type]

    @classmethod
    def joined(cls, parts: list["Balls"]) -> "Balls":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def voxels(self, steps: Floats) -> Integers:
        return np.rint(self.centres / steps).astype(int)


def _ridges(depth: Floats, steps: Floats) -> Booleans:
    """Where the depth has a sharp crest along some axis."""
    ridges = np.zeros(depth.shape, bool)
    for axis, step in enumerate(steps):
        bend = ndimage.correlate1d(depth, [-1, 2, -1], axis, mode="nearest")
        is_crest = depth >= ndimage.maximum_filter1d(depth, 3, axis)
        ridges |= is_crest & (bend > min(step, 1) / 2)
    return ridges & (depth > 0)


def _doubtful(inside: Booleans, unseen: Booleans | None) -> Booleans:
    """The voxels near which a face does not count as the side of a wall."""
    pieces, _ = ndimage.label(inside, np.ones((3,) * inside.ndim))
    sizes = np.bincount(pieces.ravel())
    is_speck = sizes < min(SPECK_SIDE**inside.ndim, sizes[1:].max())
    doubtful = inside & is_speck[pieces]
    if unseen is not None:
        doubtful |= unseen
    doubtful = ndimage.maximum_filter(doubtful, 2 * UNSURE + 1)
    for axis in np.flatnonzero(np.array(inside.shape) > 4 * UNSURE):
        lines = np.moveaxis(doubtful, axis, 0)
        lines[:UNSURE] = lines[-UNSURE:] = True
    return doubtful


def inscribed_balls(
    field: NDArray[Any], steps: Floats, unseen: Booleans | None = None
) -> tuple[Balls, Floats]:
    """The balls of a level set, and the depth of each voxel. The image's edge is no surface."""
    inside, none = field > LEVEL, np.zeros((0, field.ndim))
    depth = distance_to(~inside, steps)
    if inside.all() or not inside.any():
        return Balls(none, np.zeros(0), none, np.zeros(0, bool)), depth
    points, normals = crossings(field, steps)
    tree, voxels = KDTree(points), np.argwhere(_ridges(depth, steps))
    radii, near = tree.query(voxels * steps)
    beyond = RIDGE_ERROR * np.linalg.norm(normals[near] * steps, axis=1, keepdims=True)
    _, far = tree.query(voxels * steps - beyond * normals[near])
    # Half the difference of the normals is as long as the cosine of half the taper.
    across, chords = (normals[far] - normals[near]) / 2, points[far] - points[near]
    squares, spans = np.sum(across**2, axis=1), np.sum(chords * across, axis=1)
    opposed = (squares > np.cos(MAX_TAPER / 2) ** 2) & (spans > 0)
    squares = np.where(opposed, squares, 1)
    contacts = np.rint(points[[near, far]] / steps).astype(int)
    is_sure = ~_doubtful(inside, unseen)[tuple(contacts.T)].any(axis=1)
    balls = Balls(
        np.where(opposed[:, None], points[near] + chords / 2, voxels * steps),
        np.where(opposed, spans / squares, 2 * radii),
        across / np.sqrt(squares)[:, None],
        opposed & is_sure,
    )
    # The largest ball of a triangle, say, touches no two opposite faces.
    at = tuple(voxels.T)
    is_peak = depth[at] > ndimage.maximum_filter(depth, footprint=_shell(field.ndim))[at]
    return balls.only(opposed | is_peak), depth


def _shell(ndim: int) -> Booleans:
    return np.pad(np.zeros((1,) * ndim, bool), 1, constant_values=True)


def painted(balls: Balls, shape: Shape, steps: Floats) -> tuple[Floats, Floats]:
    """At each voxel, the diameter of its ball, and its distance from the centre in radii.

    That is the ball that it is deepest in. A corner, which none reaches, goes to the ball whose
    cube it lies in, and so takes the thickness of its own wall.
    """
    voxels, numbers = np.unique(
        np.ravel_multi_index(tuple(balls.voxels(steps).T), shape, "clip"), return_inverse=True
    )
    diameters = np.zeros(shape, np.float32)
    diameters.flat[voxels] = np.bincount(numbers, balls.diameters) / np.bincount(numbers)
    found = []
    for growth in (1 / 4, len(shape) / 4):
        own, powers = nearest_values(diameters, -growth * diameters**2, steps)
        found.append((own, np.sqrt(np.maximum(powers + growth * own**2, 0)) / (own / 2 + 1)))
    (own, distances), (cubes, further) = found
    is_corner = distances > np.maximum(further, 1)
    return np.where(is_corner, cubes, own), np.where(is_corner, further, distances)
