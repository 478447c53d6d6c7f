"""Small filters on the periodic grid."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..backend import bare_kernel, barrier, columns
from ..core.arrays import Booleans, Floats, Integers, Shape

Taps = Mapping[tuple[int, ...], float]


class Stencil(NamedTuple):
    """Weights at (dz, dy, dx) offsets of at most one pixel."""

    offsets: Integers
    weights: Floats

    @classmethod
    def of(cls, taps: Taps) -> "Stencil":
        offsets = np.array(list(taps), np.int64).reshape(-1, 3)
        return cls(offsets, np.array(list(taps.values()), np.float32))


def angular_frequencies(shape: Shape) -> list[Floats]:
    """Radians per pixel along each axis, broadcastable to the real FFT of ``shape``."""
    cycles = [*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1])]
    return list(np.meshgrid(*(2 * np.pi * c for c in cycles), indexing="ij", sparse=True))


@bare_kernel
def add_shifted(out: Floats, row: Floats, shift: int, weight: np.float32) -> None:
    """Add a periodic ``row``, read ``shift`` pixels further on, which is -1, 0 or 1."""
    width = len(out)
    if shift == 0:
        for x in columns(width):
            out[x] += weight * row[x]
    elif shift > 0:
        for x in columns(width - 1):
            out[x] += weight * row[x + 1]
        for _ in columns(1):
            out[width - 1] += weight * row[0]
    else:
        for x in columns(width - 1):
            out[x + 1] += weight * row[x]
        for _ in columns(1):
            out[0] += weight * row[width - 1]
    barrier()


def face_links(coupling: Floats) -> Booleans:
    """The structure of pixels that share a face; within the plane if planes are separate images."""
    links = ndimage.generate_binary_structure(3, 1)
    links[[0, 2]] &= coupling[0] > 0
    return links


def ball_volume(radius: float, steps: Floats) -> float:
    """The number of voxels in a disc or a ball, if they have these sides."""
    half = len(steps) / 2
    return float(math.pi**half / math.gamma(half + 1) * np.prod(radius / steps))


def reaching(regions: Integers, where: Booleans) -> Booleans:
    """For each label, whether its region has a voxel in ``where``. Label 0 has none."""
    reached = np.zeros(regions.max() + 1, bool)
    reached[regions[where]] = True
    reached[0] = False
    return reached


def extents_of(regions: Integers) -> Integers:
    """The sides of each region's bounding box, in voxels."""
    boxes = ndimage.find_objects(regions)
    sides = [[side.stop - side.start for side in box] for box in boxes]
    return np.array(sides, int).reshape(-1, regions.ndim)
