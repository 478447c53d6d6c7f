"""The per-pixel work of an ADMM step: each split's point moves, and is reflected."""

import numpy as np

from ..backend import bare_kernel, barrier, columns
from ..core.arrays import Floats, Integers

# Over-relaxation; 1.5 to 1.8 is the usual range, and it saves about a third of the steps.
RELAXATION = np.float32(1.6)
# The penalty on the data split, for weights near 1. From 0.1 to 0.5 converges equally fast.
DATA_PENALTY = np.float32(0.3)
ONE, ZERO = np.float32(1), np.float32(0)


@bare_kernel
def _wrapped(index: int, size: int) -> int:
    return size - 1 if index < 0 else 0 if index >= size else index


@bare_kernel
def advance_differences(
    first: int,
    last: int,
    image: Floats,
    by_difference: tuple[Integers, Integers, Floats],
    smoothing: Floats,
    scalars: tuple[np.float32, ...],
    lines: Floats,
    points: Floats,
    kept: Floats,
    energy: Floats,
) -> None:
    """Move each difference's point, and record the share that the prior keeps of it.

    Each of the ``lines`` holds a row that is near, and a pixel more at either end.
    """
    (depth, height, width), (shifts, taps, weights) = image.shape, by_difference
    penalty, dual_scale, relaxation = scalars
    for row in range(first, last):
        z, y = divmod(row, height)
        share, total = kept[z, y], energy[z, y]
        for n in range(len(shifts)):
            near = image[_wrapped(z + shifts[n, 0], depth), _wrapped(y + shifts[n, 1], height)]
            line = lines[n, 1:]
            for x in columns(width):
                line[x] = near[x]
            for _ in columns(1):
                lines[n, 0], line[width] = near[width - 1], near[0]
        for x in columns(width):
            total[x] = ZERO
        barrier()
        for j in range(len(points)):
            at, point = taps[j], points[j, z, y]
            a, b = lines[at[0, 0], at[0, 1] :], lines[at[1, 0], at[1, 1] :]
            c, d = lines[at[2, 0], at[2, 1] :], lines[at[3, 0], at[3, 1] :]
            wa, wb, wc, wd = weights[j, 0], weights[j, 1], weights[j, 2], weights[j, 3]
            for x in columns(width):
                difference = wa * a[x] + wb * b[x] + wc * c[x] + wd * d[x]
                split = share[x] * point[x]
                dual = dual_scale * (point[x] - split)
                point[x] = split + relaxation * (difference - split) + dual
                total[x] += difference * difference
        for x in columns(width):
            share[x] = penalty / (penalty + smoothing[z, y, x])
        barrier()


@bare_kernel
def gather_differences(
    first: int,
    last: int,
    points: Floats,
    kept: Floats,
    by_shift: tuple[Integers, Integers, Floats],
    penalty: np.float32,
    is_empty: bool,
    scratch: Floats,
    out: Floats,
) -> None:
    """Add Dᵀ of the reflected points: the prior's share of the right-hand side."""
    (depth, height, width), (shifts, owners, weights), line = out.shape, by_shift, scratch[0]
    for row in range(first, last):
        z, y = divmod(row, height)
        middle, own = line[1:], out[z, y]
        for x in columns(width):
            middle[x] = ZERO if is_empty else own[x]
        for _ in columns(1):
            line[0] = middle[width] = ZERO
        barrier()
        for n in range(len(shifts)):
            zz, yy = _wrapped(z - shifts[n, 0], depth), _wrapped(y - shifts[n, 1], height)
            share, moved = kept[zz, yy], line[1 + shifts[n, 2] :]
            a, b = points[owners[n, 0], zz, yy], points[owners[n, 1], zz, yy]
            c, d = points[owners[n, 2], zz, yy], points[owners[n, 3], zz, yy]
            wa, wb, wc, wd = weights[n, 0], weights[n, 1], weights[n, 2], weights[n, 3]
            for x in columns(width):
                total = wa * a[x] + wb * b[x] + wc * c[x] + wd * d[x]
                moved[x] += penalty * (share[x] + share[x] - ONE) * total
            barrier()
        for _ in columns(1):
            middle[0] += middle[width]
            middle[width - 1] += line[0]
        barrier()
        for x in columns(width):
            own[x] = middle[x]
        barrier()


@bare_kernel
def advance_data(
    first: int,
    last: int,
    blurred: Floats,
    data: Floats,
    weight: Floats,
    point: Floats,
    split: Floats,
    out: Floats,
) -> None:
    _, height, width = data.shape
    for row in range(first, last):
        z, y = divmod(row, height)
        for x in columns(width):
            moved = point[z, y, x] + RELAXATION * (blurred[z, y, x] - split[z, y, x])
            w = weight[z, y, x]
            pulled = (w * data[z, y, x] + DATA_PENALTY * moved) / (w + DATA_PENALTY)
            point[z, y, x], split[z, y, x] = moved, pulled
            out[z, y, x] = DATA_PENALTY * (pulled + pulled - moved)


@bare_kernel
def advance_floor(
    first: int,
    last: int,
    image: Floats,
    point: Floats,
    scalars: tuple[np.float32, ...],
    moved: Floats,
    out: Floats,
) -> None:
    """Move the floor's point, and add its reflection to the right-hand side."""
    (floor, dual_scale, penalty), (_, height, width) = scalars, image.shape
    for row in range(first, last):
        z, y = divmod(row, height)
        for x in columns(width):
            split = max(point[z, y, x], floor)
            dual = dual_scale * (point[z, y, x] - split)
            moved[z, y, x] = split + RELAXATION * (image[z, y, x] - split) + dual
            out[z, y, x] += penalty * (floor + abs(moved[z, y, x] - floor))
