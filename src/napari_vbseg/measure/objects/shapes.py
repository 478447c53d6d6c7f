"""Surface area and largest diameter of all the objects in a label image at once."""

import numpy as np
from scipy.spatial import ConvexHull

from ...backend import kernel
from ...core.arrays import Booleans, Floats, Integers
from ...core.validation import as_volume
from ...operators.distances import in_finest

# A slope is read over this many of the coarser voxel side each way: enough to span a few stairs,
# and short enough to follow a ball of radius three.
SLOPE_REACH = 2.5
# With fewer corners than this, finding their convex hull costs more than it saves.
MANY_CORNERS = 300


def slope_reach(spacing: Floats) -> Floats:
    """Along each axis, how many voxels away a face's area may depend on, with its last step."""
    return SLOPE_REACH * spacing.max() / spacing + 3


def _padded(labels: Integers, spacing: Floats) -> tuple[Integers, Integers]:
    """The labels, flattened inside a rim of background, and the stride of each measured axis."""
    rim = [(0, 0)] * (3 - len(spacing)) + [(1, 1)] * len(spacing)
    padded = np.ascontiguousarray(np.pad(as_volume(labels), rim), np.int32)
    strides = np.array([padded[0].size, padded.shape[2], 1])
    return padded.ravel(), strides[-len(spacing) :]


@kernel
def _follow(
    labels: Integers, voxel: int, out: int, along: int, rise: float, run: float
) -> tuple[float, float]:
    """How far an outline rises and runs from the face of ``voxel`` that looks along ``out``.

    The walk stops where the outline turns back, and at a corner. In a digital straight line one of
    the two kinds of step always comes singly, so two of each in a row make a corner.
    """
    own, facing, heading = labels[voxel], out, along
    up, forward, straight = 0.0, run / 2, 1
    behind = voxel - along
    if labels[behind] == own and labels[behind + out] != own:
        straight = 2
    while abs(up) + forward < SLOPE_REACH * max(rise, run):
        if labels[voxel + heading] != own:
            facing, heading, turned = heading, -facing, True
        elif labels[voxel + heading + facing] == own:
            voxel += heading + facing
            facing, heading, turned = -heading, facing, True
        else:
            voxel, turned = voxel + heading, False
        goes_on = labels[voxel + heading] == own and labels[voxel + heading + facing] != own
        if heading == -along or (turned and straight > 1 and goes_on):
            break
        straight = 1 if turned else straight + 1
        if heading == along:
            forward += run
        else:
            up += rise if heading == out else -rise
    return up, forward


@kernel
def _surfaces(
    labels: Integers,
    strides: Integers,
    spacing: Floats,
    beyond: Booleans,
    counted: Booleans,
    areas: Floats,
) -> None:
    voxel_size = np.prod(spacing)
    for voxel in range(len(labels)):
        own = 0 if len(counted) and not counted[voxel] else labels[voxel]
        for axis in range(len(strides) if own else 0):
            for out in (-strides[axis], strides[axis]):
                if labels[voxel + out] == own or (len(beyond) and not beyond[voxel + out]):
                    continue
                secant_squared, rise = 1.0, spacing[axis]
                for other in range(len(strides)):
                    if other != axis:
                        along, run = strides[other], spacing[other]
                        up, forward = _follow(labels, voxel, out, along, rise, run)
                        down, back = _follow(labels, voxel, out, -along, rise, run)
                        secant_squared += ((up - down) / (forward + back)) ** 2
                areas[own] += voxel_size / rise / np.sqrt(secant_squared)


def surface_areas(
    labels: Integers,
    count: int,
    spacing: Floats,
    facing: Booleans | None = None,
    within: Booleans | None = None,
) -> Floats:
    """Each object's surface area, or its perimeter if ``spacing`` has two values.

    A voxel face counts by the cosine between it and the surface, which is exact for a plane at any
    tilt, and keeps the edges of a box. With ``facing``, only faces that look onto it count, and
    with ``within``, only those of its voxels.
    """
    flat, strides = _padded(labels, spacing)
    beyond, counted = (
        np.zeros(0, bool) if where is None else _padded(where.view(np.uint8), spacing)[0] > 0
        for where in (facing, within)
    )
    areas = np.zeros(count + 1)
    _surfaces(flat, strides, in_finest(spacing, spacing), beyond, counted, areas)
    return areas[1:] * spacing.min() ** (len(spacing) - 1)


@kernel
def _span(first: Floats, second: Floats, spacing: Floats) -> float:
    """The largest squared distance between the middles of two voxels' faces."""
    centres, best, second_best, one_axis = 0.0, 0.0, 0.0, 0.0
    for axis in range(len(spacing)):
        gap, step = abs(first[axis] - second[axis]), spacing[axis]
        centres += gap * gap
        one_axis = max(one_axis, step * (2 * gap + step))
        gain = step * (gap + step / 4)
        best, second_best = max(best, gain), max(second_best, min(best, gain))
    return centres + max(one_axis, best + second_best)


@kernel
def _diameters(points: Floats, distances: Floats, ends: Integers, spacing: Floats) -> Floats:
    """Each object's points come in the order of falling ``distances`` from its middle."""
    diameters, margin = np.zeros(len(ends) - 1), spacing.max()
    for index in range(len(diameters)):
        start, end, best = ends[index], ends[index + 1], 0.0
        own, radii = points[start:end], distances[start:end]
        # Two points are no further apart than their radii add up to, which rules most pairs out.
        for i in range(len(own)):
            for j in range(i, len(own)):
                if radii[i] + radii[j] + margin <= best:
                    break
                span = _span(own[i], own[j], spacing)
                if span > best * best:
                    best = np.sqrt(span)
        diameters[index] = best
    return diameters


def outermost(corners: Integers) -> Integers:
    """Rows of an owner and a voxel's indices, sorted by owner, with fewer inside their hull."""
    corners = corners[np.argsort(corners[:, 0], kind="stable")]
    _, starts, counts = np.unique(corners[:, 0], return_index=True, return_counts=True)
    kept, many = np.ones(len(corners), bool), counts > MANY_CORNERS
    for start, count in zip(starts[many], counts[many], strict=True):
        own = corners[start : start + count, 1:]
        kept[start : start + count] = False
        # Joggled, since the voxels may all lie in one plane.
        kept[start + ConvexHull(own - own[0], qhull_options="QJ").vertices] = True
    return corners[kept]


def corner_voxels(labels: Integers, spacing: Floats) -> Integers:
    """Rows of an object's label less one and a voxel's indices, which hold its convex hull."""
    flat, strides = _padded(labels, spacing)
    voxels = np.flatnonzero(flat)
    # A voxel between two others of its object is no corner of the convex hull.
    for stride in strides:
        own = flat[voxels]
        voxels = voxels[(flat[voxels - stride] != own) | (flat[voxels + stride] != own)]
    rims = np.array([0] * (labels.ndim - len(spacing)) + [1] * len(spacing))
    indices = np.transpose(np.unravel_index(voxels, tuple(labels.shape + 2 * rims))) - rims
    return outermost(np.column_stack([flat[voxels] - 1, indices]))


def largest_diameters(corners: Integers, spacing: Floats) -> tuple[Integers, Floats]:
    """The owners of some corners, and their Feret diameters between the middles of faces.

    That is scikit-image's definition.
    """
    corners = outermost(corners)
    owners, starts, counts = np.unique(corners[:, 0], return_index=True, return_counts=True)
    points = corners[:, -len(spacing) :] * spacing
    middles = np.add.reduceat(points, starts) / counts[:, None]
    distances = np.linalg.norm(points - np.repeat(middles, counts, axis=0), axis=1)
    order, ends = np.lexsort((-distances, corners[:, 0])), np.append(starts, len(corners))
    return owners, _diameters(points[order], distances[order], ends, spacing)
