"""The envelope of a part: where its pores end and the air around it begins.

Air is void that is both wider and longer than any pore. A ball rolled through it marks the surface,
and of the pockets that the ball cannot enter, those that are mostly walled in are open pores.
Nothing is assumed of the part's shape, and the edge of the image is not a surface.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import product

import numpy as np
from scipy import ndimage
from skimage.morphology import local_maxima, reconstruction

from ...core.arrays import Booleans, Floats, Integers, Shape
from ...core.steps import Work
from ...operators.distances import distance_to, in_finest
from ...operators.smoothing import local_max, local_min
from ...operators.stencil import extents_of, reaching
from ..cells import Cells, Enlarged
from ..objects.shapes import surface_areas
from ..packed import Mosaic, Packed
from ..passes import Patch, Tiling
from .channels import channels_in

# The ball is this much wider than nine pores in ten, so that it enters next to none.
BALL_OVER_PORE, PORE_QUANTILE = 1.25, 0.9
# Its radius is at least this share of the part's size: a sound part has no pores to go by.
MIN_BALL = 0.05
# It is also at least this many of the coarser voxel side, or it would enter every gap.
MIN_BALL_VOXELS = 1.5
# Pore sizes are only needed roughly, so they are read from at most this many voxels.
SAMPLED_VOXELS = 500_000
# Air runs for twice the ball's diameter and across nearly half the image, or right through it.
AIR_RADII, AIR_SHARE = 4.0, 0.45
# A round part that fills the image leaves only the corners to the air, which may be this short.
CORNER_RADII, CORNER_SHARE = 3.0, 0.15
# Wide voids that are less than this share of all void are the largest pores of a loose packing,
# unless they cover a whole side of the image.
MIN_AIR = 0.15
# A solid smaller than the ball and than this share of the largest is a speck of noise.
SPECK = 0.01
# A second, larger ball sags less into the mouths of pores.
LARGE_BALL = 3.0
# A pocket's mouth over its wall is 0.79 in a right-angled inner corner, but down to 0.5 on a coarse
# grid. In 3-D an inner corner is long, so a short pocket may be as shallow as a third of a ball.
WIDEST_MOUTH, WIDEST_ROUND_MOUTH = 0.45, 0.68
# Where the image's edge cuts a pocket, this share of the cut counts as mouth: it may be one.
CUT_AS_MOUTH = 0.5
# A pocket between up to this many bodies is a gap between parts; more are grains of one packing.
# Bodies under this share of the largest are loose grains, and are not counted.
MAX_NEIGHBOURS, LOOSE_GRAIN = 6, 0.05
# In 2-D a bore is a hole like any other, but central, of this share of the section or more, and
# with this many times the area of the next.
BORE_SHARE, BORE_OVER_PORE = 0.03, 3.0

# The ball that is rolled in a tile has at most this radius, in voxels, which bounds the halo. Its
# large twin sags a third of a voxel into the mouth of a pore half as wide as itself.
LARGEST_FINE_BALL = 8.0
# Its radius falls this far short of a whole number of voxels. One of a whole number would just
# reach the outermost layer of every pore in a flat face.
JUST_SHORT = 0.03


@dataclass(frozen=True)
class Envelope:
    """How a part was found: the diameter above which an opening counted as its shape.

    Left out of the part are ``dents`` voxels that may be shallow pores, some 2-D ``bores``,
    and ``channels`` voxels of narrow drilled holes.
    """

    largest_pore: float
    dents: int = 0
    bores: int = 0
    channels: int = 0


def _edge(shape: Shape) -> Booleans:
    """The outermost voxels, along the axes that are long enough to have inner ones."""
    edge = np.ones(shape, bool)
    edge[tuple(slice(1, -1) if size > 2 else slice(None) for size in shape)] = False
    return edge


def _bores(solid: Booleans) -> Booleans:
    """The bores of the tubes in a cross-section."""
    bores = np.zeros_like(solid)
    sections = ndimage.label(ndimage.binary_fill_holes(solid))[0]
    for index, box in enumerate(ndimage.find_objects(sections), 1):
        section = sections[box] == index
        holes = ndimage.label(section & ~solid[box])[0]
        central = holes[tuple(round(c) for c in ndimage.center_of_mass(section))]
        if central:
            areas = np.bincount(holes.ravel())
            area, areas[[0, central]] = areas[central], 0
            if area >= max(BORE_SHARE * section.sum(), BORE_OVER_PORE * areas.max()):
                bores[box] |= holes == central
    return bores


def _ball_radius(solid: Booleans, spacing: Floats) -> float:
    """A radius above that of the pores, which are the peaks of the distance from the solid."""
    stride = math.ceil((solid.size / SAMPLED_VOXELS) ** (1 / solid.ndim))
    width = distance_to(solid, spacing)[(slice(None, None, stride),) * solid.ndim] / spacing.min()
    # Peaks lower than a voxel are levelled, so that a bore is one ridge that runs out of the image.
    levelled = reconstruction(np.maximum(width - stride, 0), width)
    peaks, count = ndimage.label(local_maxima(levelled), np.ones((3,) * solid.ndim))
    radii = np.zeros(count + 1)
    np.maximum.at(radii, peaks[peaks > 0], width[peaks > 0] * spacing.min())
    radii = radii[1:][~reaching(peaks, _edge(peaks.shape))[1:]]
    pore = np.quantile(radii, PORE_QUANTILE) if radii.size else 0
    (box,) = ndimage.find_objects(solid.view(np.uint8))
    sides = np.sort([side.stop - side.start for side in box] * spacing)
    return float(max(BALL_OVER_PORE * pore, MIN_BALL * sides[-2], MIN_BALL_VOXELS * spacing.max()))


def _bodies(solid: Booleans, spacing: Floats, radius: float) -> Integers:
    """The connected solids, less the specks that noise leaves in the air."""
    bodies = ndimage.label(solid)[0]
    sizes = np.bincount(bodies.ravel())[1:] * np.prod(spacing)
    kept = np.append(False, sizes >= min(radius**solid.ndim, SPECK * sizes.max()))
    return np.where(kept[bodies], bodies, 0)


def swept(solid: Booleans, spacing: Floats, radius: float, air: Booleans | None = None) -> Booleans:
    """What a ball covers without cutting the solid, which is taken to go on beyond the image.

    With ``air``, the ball must be able to roll there from it.
    """
    margins = np.minimum(np.ceil(radius / spacing).astype(int), solid.shape)
    rim = [(margin, margin) for margin in margins]
    centres = distance_to(np.pad(solid, rim, "edge"), spacing) > radius
    if air is not None:
        regions = ndimage.label(centres)[0]
        centres = reaching(regions, np.pad(air, rim, "edge"))[regions]
    inner = tuple(slice(margin, -margin) for margin in margins)
    return (distance_to(centres, spacing)[inner] <= radius) & ~solid


def _open_air(solid: Booleans, spacing: Floats, radius: float) -> Booleans:
    """The wide voids that reach the edge of the image, and are too long to be pores cut by it."""
    regions = ndimage.label(swept(solid, spacing, radius))[0]
    extents = extents_of(regions)
    length, side = (extents * spacing).max(axis=1), np.sort(solid.shape * spacing)[-2]
    through = (extents == solid.shape).any(axis=1)
    long = length >= max(AIR_RADII * radius, AIR_SHARE * side)
    corners = np.unique([regions[corner] for corner in product((0, -1), repeat=solid.ndim)])
    corners = corners[corners > 0] - 1
    corners = corners[length[corners] >= max(CORNER_RADII * radius, CORNER_SHARE * side)]
    long[corners] |= len(corners) > 1
    air = (np.append(False, through | long) & reaching(regions, _edge(solid.shape)))[regions]
    covers = any(air.take(end, axis).all() for axis, end in product(range(air.ndim), (0, -1)))
    return air & (covers or air.sum() >= MIN_AIR * np.sum(~solid))


def _neighbour_counts(pockets: Integers, count: int, bodies: Integers) -> Integers:
    """How many bodies each pocket touches."""
    span, pairs, sizes = int(bodies.max()) + 1, [], np.bincount(bodies.ravel())[1:]
    counted = np.append(False, sizes >= LOOSE_GRAIN * sizes.max())
    for axis in range(pockets.ndim):
        own, other = np.moveaxis(pockets, axis, 0), np.moveaxis(bodies, axis, 0)
        for pocket, body in ((own[1:], other[:-1]), (own[:-1], other[1:])):
            touching = (pocket > 0) & counted[body]
            pairs.append(pocket[touching].astype(np.int64) * span + body[touching])
    return np.bincount(np.unique(np.concatenate(pairs)) // span, minlength=count + 1)[1:]


def _cut_areas(pockets: Integers, count: int, spacing: Floats) -> Floats:
    """Each pocket's area on the edge of the image. What runs right through is not counted."""
    areas = np.zeros(count + 1)
    for axis, step in enumerate(spacing):
        first, last = (
            np.bincount(pockets.take(end, axis).ravel(), None, count + 1) for end in (0, -1)
        )
        areas += np.abs(first - last) * np.prod(spacing) / step
    return areas[1:]


def _pockets(bodies: Integers, air: Booleans, spacing: Floats) -> tuple[Integers, Floats]:
    """The voids beside the ``air``, and each one's mouth over its wall: infinite if no pore."""
    solid = bodies > 0
    pockets, count = ndimage.label(~solid & ~air)
    mouth, wall = (surface_areas(pockets, count, spacing, facing) for facing in (air, solid))
    openness = (mouth + CUT_AS_MOUTH * _cut_areas(pockets, count, spacing)) / (wall + 1e-30)
    # The ball misses single voxels between the stairs of a curved surface, and along the edge.
    deep = reaching(pockets, ~ndimage.binary_dilation(air) & ~_edge(air.shape))[1:]
    neighbours = _neighbour_counts(pockets, count, bodies)
    between = (neighbours > 1) & (neighbours <= MAX_NEIGHBOURS)
    return pockets, np.select([mouth == 0, deep & ~between], [0, openness], np.inf)


def enclosed(
    bodies: Integers, air: Booleans, spacing: Floats, radius: float, bores: Booleans
) -> tuple[Booleans, Booleans]:
    """The bodies with their pores, and the dents, given the ``air`` that a ball has swept."""
    pockets, openness = _pockets(bodies, air, spacing)
    part = (bodies > 0) | np.append(False, openness < WIDEST_MOUTH)[pockets]

    far_air = swept(bodies > 0, spacing, LARGE_BALL * radius, air) & air
    pockets, openness = _pockets(bodies, far_air, spacing)
    # What only the large ball stays out of may be a bore or a slot, unless it is pore-sized.
    extents = extents_of(pockets)
    small = (extents * spacing).max(axis=1) < AIR_RADII * radius
    small &= ~reaching(pockets, bores)[1:] & np.all(extents < air.shape, axis=1)
    is_pore = small & (openness < (WIDEST_ROUND_MOUTH if air.ndim == 3 else WIDEST_MOUTH))
    part |= np.append(False, is_pore)[pockets]
    dents = np.append(False, small & np.isfinite(openness))[pockets] & ~part
    return part, dents


def find_envelope(
    solid: Booleans, spacing: Floats, largest_pore: float | None
) -> tuple[Booleans, Envelope]:
    """The solid of a 2-D or 3-D image, with its closed and open pores."""
    if solid.all() or not solid.any():
        return solid, Envelope(largest_pore or 0.0)
    bores = _bores(solid) if solid.ndim == 2 else np.zeros_like(solid)
    radius = largest_pore / 2 if largest_pore else _ball_radius(solid | bores, spacing)
    bodies = _bodies(solid, spacing, radius)
    air = _open_air(bodies > 0, spacing, radius)
    if not air.any():
        return np.ones_like(solid), Envelope(2 * radius)
    if bores.any():
        air |= bores & swept(bodies > 0, spacing, radius)
    part, dents = enclosed(bodies, air, spacing, radius, bores)
    return part, Envelope(2 * radius, int(dents.sum()), ndimage.label(bores & air)[1])


class Place(IntEnum):
    """Where a cell lies. Only in those beside the coarse surface may the true one run."""

    AIR = 0
    OUTER = 1
    INNER = 2
    # An inner cell that is pore.
    MOUTH = 3
    DEEP = 4


def _solid_and_all(patch: Patch) -> list[Booleans]:
    return [patch.volume.solid, np.ones(patch.tile.shape, bool)]


def _without_channels(patch: Patch) -> Packed:
    return Packed(patch.arrays["body"] & ~(patch.arrays["channels"] & ~patch.volume.solid))


def _coarse_solid(tiling: Tiling, image: range) -> Work[Booleans]:
    arrays = tiling.only()
    solid, voxels = yield from tiling.binned("Finding the part", _solid_and_all, arrays, image)
    shares = solid / voxels
    # Half of the material's own share and not of the cell, or a fine foam would pass for air.
    return shares > np.sum(shares**2) / (np.sum(shares) or 1) / 2


def _places(part: Booleans, solid: Booleans) -> Integers:
    deep, near = local_min(part, 3), local_max(part, 3)
    places = [Place.DEEP, Place.MOUTH, Place.INNER, Place.OUTER]
    return np.select([deep, part & ~solid, part, near], places, Place.AIR).astype(np.uint8)


def _surface(
    solid: Booleans, places: Integers, steps: Floats, radius: float, cells: Cells
) -> tuple[Booleans, Booleans]:
    """The part and its dents, in a tile that the surface may run through."""
    bodies, deep = ndimage.label(solid)[0], places == Place.DEEP
    # A fin may be too thin for the coarse copy, but it is longer than a speck of noise.
    long = (extents_of(bodies) * steps).max(axis=1) >= LARGE_BALL * radius
    bodies *= (reaching(bodies, places >= Place.INNER) | np.append(False, long))[bodies]
    if not bodies.any():
        return places >= Place.INNER, np.zeros_like(solid)
    air = swept(bodies > 0, steps, radius, places <= Place.OUTER)
    below_lips = np.zeros_like(solid)
    if np.any(entered := air & deep):
        # These pores are wider than the fine ball, so the coarse copy gives them their lids.
        hollows = ndimage.label((places >= Place.MOUTH) & (bodies == 0))[0]
        lidded = reaching(hollows, entered)[hollows]
        air = swept((bodies > 0) | lidded, steps, radius, places <= Place.OUTER)
        # It loses thin lips, so a lid may lie a cell too low. That goes into the interval.
        below_lips = local_max(lidded, 2 * np.array(cells.factors) + 1)
    open_air = (places == Place.AIR) & (bodies == 0)
    part, dents = enclosed(bodies, air | open_air, steps, radius, np.zeros_like(solid))
    part = (part | deep) & ~open_air
    return part, (dents | below_lips) & ~part


def _sharpened(patch: Patch, cells: Cells, radius: float) -> tuple[Packed, int]:
    """A core's part, and the number of voxels in its dents. No ``radius`` keeps the cells."""
    places, solid = patch.arrays["places"], patch.volume.solid
    own = patch.core(places)
    is_plain = np.all(own == Place.DEEP) or (np.all(own == Place.AIR) and not solid.any())
    if is_plain or not radius:
        return Packed(own >= Place.INNER), 0
    steps = patch.outline.aspect
    part, dents = _surface(patch.image(solid), patch.image(places), steps, radius, cells)
    return Packed(patch.core(part)), int(np.count_nonzero(patch.core(dents)))


def _fine_radius(coarse: float, steps: Floats) -> float:
    """In shortest voxel sides. 0 if no coarse ball was rolled: all is solid, or nothing."""
    largest = max(LARGEST_FINE_BALL, MIN_BALL_VOXELS * steps.max())
    return float(max(np.ceil(min(coarse, largest)) - JUST_SHORT, 0))


def envelope_of(tiling: Tiling, largest_pore: float | None) -> Work[tuple[Mosaic, Envelope]]:
    """The part, and how it was found."""
    outline, steps, cells = tiling.outline, tiling.outline.aspect, tiling.cells
    if largest_pore:
        largest_pore = float(in_finest(np.array(largest_pore), outline.steps))
    parts, widest, dents, bores = list[Packed](), 0.0, 0, 0
    channels = np.zeros(cells.grid, bool)
    for image in tiling.images:
        solid = yield from _coarse_solid(tiling, image)
        part, coarse = find_envelope(solid, steps * cells.factors, largest_pore)
        if not (largest_pore or outline.flat):
            channels = channels_in(part & ~solid, ~part, steps * cells.factors)
        widest, bores = max(widest, coarse.largest_pore), bores + coarse.bores
        if max(cells.factors) == 1:
            parts += [Packed(Enlarged(cells, part)[tiling.cores[number]]) for number in image]
            dents += coarse.dents
            continue
        radius = _fine_radius(coarse.largest_pore / 2, steps)
        sharpen = partial(_sharpened, cells=cells, radius=radius)
        arrays = tiling.only() | {"places": Enlarged(cells, _places(part, solid))}
        halo = LARGE_BALL * radius / steps
        tiles = yield from tiling.run("Following the surface", sharpen, arrays, halo, image)
        parts += [own for own, _ in tiles]
        dents += sum(count for _, count in tiles)
    if channels.any():
        # The wall of a channel runs through the cells next to it.
        near = local_max(channels, 3) if tiling.is_cut else channels
        arrays = tiling.only() | {
            "body": tiling.mosaic(parts, bool),
            "channels": Enlarged(cells, near),
        }
        parts = yield from tiling.run("Leaving out channels", _without_channels, arrays)
    found = Envelope(widest * float(outline.steps.min()), dents, bores, int(channels.sum()))
    return tiling.mosaic(parts, bool), found
