"""The Euclidean distance transform, in a tenth of the memory that SciPy's takes."""

import numpy as np

from ..backend import kernel, launch
from ..core.arrays import Booleans, Floats

# A squared distance that stands for infinity, which compiled arithmetic may not hold.
_FAR = 1e30


@kernel
def _lower_envelopes(first: int, last: int, lines: Floats, values: Floats, step: float) -> None:
    """Felzenszwalb and Huttenlocher's pass, in place along the middle axis.

    Any ``values`` are carried along from the nearest voxel.
    """
    length = lines.shape[1]
    apex, height, start = np.empty(length), np.empty(length), np.empty(length)
    carried = np.empty(length)
    for line in range(first, last):
        i, j = divmod(line, lines.shape[2])
        count = 0
        for k in range(length):
            if lines[i, k, j] > _FAR / 2:
                continue
            x, crossing = k * step, -_FAR
            own = lines[i, k, j] + x * x
            while count:
                crossing = (own - height[count - 1]) / (2 * (x - apex[count - 1]))
                if crossing > start[count - 1]:
                    break
                count -= 1
            apex[count], height[count], start[count] = x, own, crossing
            if values.size:
                carried[count] = values[i, k, j]
            count += 1
        lowest = 0
        for k in range(length if count else 0):
            x = k * step
            while lowest + 1 < count and start[lowest + 1] < x:
                lowest += 1
            lines[i, k, j] = height[lowest] + x * (x - 2 * apex[lowest])
            if values.size:
                values[i, k, j] = carried[lowest]


def _spread(squares: Floats, values: Floats, spacing: Floats) -> None:
    for axis, step in enumerate(spacing):
        lines = squares.reshape(int(np.prod(squares.shape[:axis])), squares.shape[axis], -1)
        work = len(lines) * lines.shape[2], lines.shape[1]
        if work[1] > 1:
            launch(_lower_envelopes, work, lines, values.reshape(*lines.shape[:2], -1), float(step))


def in_finest(lengths: Floats, spacing: Floats) -> Floats:
    """Lengths in the voxel's shortest side, rounded so that ties fall alike in any unit."""
    return np.round(lengths / spacing.min(), 9)


def distance_to(target: Booleans, spacing: Floats) -> Floats:
    """The distance from each voxel's centre to the nearest in ``target``; infinite with none."""
    if not target.any():
        return np.full(target.shape, np.inf, np.float32)
    squares = np.ascontiguousarray(np.where(target, np.float32(0), np.float32(_FAR)))
    finest = float(spacing.min())
    _spread(squares, np.zeros(0, np.float32), spacing / finest)
    np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
    squares *= finest
    return squares


def nearest_values(values: Floats, handicaps: Floats, spacing: Floats) -> tuple[Floats, Floats]:
    """The nonzero value whose squared distance plus handicap is least, and that sum."""
    squares = np.ascontiguousarray(np.where(values != 0, handicaps, _FAR), np.float32)
    values = np.array(values, np.float32, order="C")
    _spread(squares, values, spacing)
    return values, squares
