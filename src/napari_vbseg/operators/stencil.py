"""The neighbours of a pixel, and the frequencies of a grid."""

import math

import numpy as np
from scipy import ndimage

from ..core.arrays import Booleans, Floats, Integers, Shape


def angular_frequencies(shape: Shape) -> list[Floats]:
    """Radians per pixel along each axis, broadcastable to the real FFT of ``shape``."""
    cycles = [*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1])]
    return list(np.meshgrid(*(2 * np.pi * c for c in cycles), indexing="ij", sparse=True))


# Pixels that touch within a plane.
SQUARE = np.pad(np.ones((1, 3, 3), bool), [(1, 1), (0, 0), (0, 0)])


def face_links(coupling: Floats) -> Booleans:
    """The structure of pixels that share a face; within the plane if planes are separate images."""
    links = ndimage.generate_binary_structure(3, 1)
    links[[0, 2]] &= coupling[0] > 0
    return links


def dilated(region: Booleans, links: Booleans, steps: int = 1) -> Booleans:
    """By symmetric ``links``, three a side. Shifted slices are twenty times as fast as SciPy."""
    parts = {0: slice(None, -1), 1: slice(None), 2: slice(1, None)}
    for _ in range(steps):
        before, region = region, np.zeros_like(region)
        for place in np.argwhere(links).tolist():
            region[*(parts[at] for at in place)] |= before[*(parts[2 - at] for at in place)]
    return region


def eroded(region: Booleans, links: Booleans, steps: int = 1, beyond: bool = False) -> Booleans:
    """The same, where all that lies ``beyond`` the image belongs to the region, or does not."""
    outside = np.pad(~region, 1, constant_values=not beyond)
    return ~dilated(outside, links, steps)[1:-1, 1:-1, 1:-1]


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
