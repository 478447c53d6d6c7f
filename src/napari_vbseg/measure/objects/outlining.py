"""From classes to objects, in one tile: holes are filled, clumps are split and specks dropped."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...core.arrays import Booleans, Floats, Integers
from ...operators.stencil import ball_volume
from ..joining import Pieces, pieces_of
from ..passes import Patch
from .basins import depths
from .selection import SPLIT_BIAS, Selection
from .splitting import split_touching

# The image's edge may leave little of a whole object, so the limit for specks is lower there.
CUT_SPECK = 0.4


def connected(kinds: Integers) -> Integers:
    """Numbers for the groups of voxels of one kind that are connected through their faces."""
    present = np.flatnonzero(np.bincount(kinds.ravel())[1:]) + 1
    clumps, count = np.zeros(kinds.shape, np.int32), 0
    for kind in present:
        own, more = ndimage.label(kinds == kind)
        np.add(own, count, out=clumps, where=own > 0)
        count += more
    return clumps


def _faces(values: Integers) -> list[Integers]:
    """The numbers on the first and the last face along each axis."""
    return [np.unique(values.take(end, axis)) for axis in range(values.ndim) for end in (0, -1)]


def _filled(kinds: Integers, largest: float, kept: Booleans) -> Integers:
    """With the holes of up to ``largest`` voxels filled, unless they have a ``kept`` voxel."""
    holes = ndimage.label(kinds == 0)[0]
    sizes = np.bincount(holes.ravel())
    is_hole = sizes <= largest
    is_hole[np.concatenate([[0], *_faces(holes), holes[kept]])] = False
    if not is_hole.any():
        return kinds
    voxels = np.flatnonzero(is_hole[holes])
    owners, fillings = holes.flat[voxels], np.zeros(len(sizes), kinds.dtype)
    # A hole takes the kind that lies before it in its rows.
    np.maximum.at(fillings, owners, kinds.flat[voxels - 1])
    filled = kinds.copy()
    filled.flat[voxels] = fillings[owners]
    return filled


class Sizes(NamedTuple):
    """What one tile tells of the objects, before they are split.

    ``radii`` are the depths of the clumps that are deepest in its core. ``greys`` has the sums of
    the grey values in and round them, above their numbers. ``spanning`` counts the voxels of the
    clumps that run from one side of the tile to the other.
    """

    radii: Floats
    greys: Floats
    spanning: int


def sizes_in(patch: Patch, selection: Selection) -> Sizes:
    volume, core = patch.volume, patch.image(patch.in_core)
    kinds = patch.image(selection.kinds(volume.classes))
    inside, greys = kinds > 0, np.zeros((2, 2))
    for column, where in enumerate((inside & core, ~inside & core)):
        values = np.zeros(0) if volume.grey is None else patch.image(volume.grey)[where]
        greys[:, column] = values.sum(dtype=float), np.count_nonzero(where)
    if selection.fill_holes:
        kinds = _filled(kinds, np.inf, np.zeros_like(inside))
    clumps = connected(kinds)
    faces, inside = _faces(clumps), clumps > 0
    spanning = np.concatenate(list(map(np.intersect1d, faces[::2], faces[1::2])))
    owners, depth = clumps[inside], depths(clumps, patch.outline.aspect)[inside]
    radii = np.zeros(clumps.max() + 1, depth.dtype)
    np.maximum.at(radii, owners, depth)
    radii = radii[np.unique(owners[core[inside] & (depth == radii[owners])])]
    voxels = np.count_nonzero(np.isin(owners[core[inside]], spanning))
    return Sizes(radii[np.isfinite(radii)].astype(float), greys, int(voxels))


@dataclass(frozen=True)
class Scale:
    """What all tiles of an image share, so that they cut in the same places.

    ``radius`` is that of a typical object, in the voxel's shortest side. ``greys`` are the mean
    grey values of the objects and of the background, if they differ.
    """

    radius: float
    greys: tuple[float, float] | None


class Outlined(NamedTuple):
    """The ``pieces`` of a tile, and what became of them.

    ``shapes`` has a row for each object whose centre is in the core: its voxels, its compactness
    and its elongation. It is empty if nothing was split.
    """

    pieces: Pieces
    shapes: Floats
    holes: int
    specks: int


def outlined(patch: Patch, selection: Selection, scale: Scale, speck: float) -> Outlined:
    volume, aspect = patch.volume, patch.outline.aspect
    given, edited = patch.image(selection.kinds(volume.classes)), patch.image(volume.edited)
    typical = ball_volume(scale.radius, aspect)
    kinds, holes = given, 0
    if selection.fill_holes:
        unseen = volume.unseen
        kinds = _filled(given, typical, edited if unseen is None else edited | patch.image(unseen))
        holes = (
            0 if kinds is given else ndimage.label((kinds != given) & patch.image(patch.in_core))[1]
        )
    found = clumps = connected(kinds)
    shapes, certainty, specks = np.zeros((0, 3)), None, 0
    if selection.split and patch.core(clumps).any() and clumps.min() < clumps.max():
        relief = None
        if scale.greys and volume.grey is not None:
            inner, outer = scale.greys
            relief = ((patch.image(volume.grey) - outer) / (inner - outer)).astype(np.float32)
        split = split_touching(clumps, aspect, relief, scale.radius, SPLIT_BIAS[selection.split])
        found, bodies, certainty = split.labels, split.bodies, np.append(1, split.certainty)
        is_own = patch.image(patch.in_core)[tuple(np.round(bodies.centres / aspect).astype(int).T)]
        shapes = np.column_stack([bodies.voxels, bodies.compactness, bodies.elongation])[is_own]
    if speck:
        sizes = np.bincount(found.ravel())
        least = np.full(len(sizes), speck * typical)
        least[np.concatenate(_faces(found))] *= CUT_SPECK
        is_speck = sizes < least
        is_speck[np.append(0, found[edited])] = False
        dropped = is_speck[found]
        # A speck that two tiles share counts in each by its voxels there.
        specks = round(np.sum(1 / sizes[found[dropped & patch.image(patch.in_core)]]))
        found = found * ~dropped
    found, clumps = (own.reshape(patch.tile.shape) for own in (found, clumps))
    return Outlined(pieces_of(patch.tile, found, clumps, certainty), shapes, holes, specks)
