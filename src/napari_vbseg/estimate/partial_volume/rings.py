"""Ring artefacts: arcs about a CT scan's axis, left by detector pixels of uneven gain."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from ...core.arrays import Booleans, Floats, Shape

# A scan over half a turn leaves half rings, so a ring is the median of just under half of the
# sectors. A crack has to follow the circle through a quarter turn to be taken for one.
SECTORS, SPAN = 12, 5
# Radial bins to a voxel.
BINS = 1.5
# The axis is sought in this many planes, from the rings within this many voxels of it.
PLANES, REACH = 6, 32
# With rings, sectors that do not touch correlate by more than this many standard errors.
SIGNIFICANT = 6.0

Axis = tuple[float, float]


def _polar(shape: Shape, axis: Axis) -> tuple[Floats, Floats]:
    y, x = np.ix_(*(np.arange(size) - at for size, at in zip(shape, axis, strict=True)))
    return np.hypot(y, x), np.arctan2(y, x)


def _sector_means(residual: Floats, usable: Booleans, bins: Floats) -> tuple[Floats, Booleans]:
    """(Z, radius, sector) means, and where they have any voxel."""
    size = (bins.max() // SECTORS + 1) * SECTORS
    sums, counts = (
        np.array([np.bincount(bins.ravel(), plane.ravel(), size) for plane in own])
        for own in (residual * usable, usable)
    )
    shape = len(residual), -1, SECTORS
    return (sums / np.maximum(counts, 1)).reshape(shape), counts.reshape(shape) > 0


def _bins(shape: Shape, axis: Axis) -> Floats:
    radius, angle = _polar(shape, axis)
    sector = np.floor(angle * SECTORS / (2 * np.pi)).astype(int) % SECTORS
    return np.round(BINS * radius).astype(int) * SECTORS + sector


def _evidence(residual: Floats, usable: Booleans, axis: Axis) -> float:
    """In standard errors, how alike the sectors of one circle are in sign."""
    box = tuple(slice(max(int(at) - REACH, 0), max(int(at) + REACH, 0)) for at in axis)
    residual, usable = residual[:, *box], usable[:, *box]
    if not usable.any():
        return 0.0
    within = axis[0] - box[0].start, axis[1] - box[1].start
    means = _sector_means(residual, usable, _bins(residual.shape[1:], within))[0]
    # Differences between radii leave out the shading, which sectors share too.
    signs = np.sign(np.diff(means, axis=1) * (means[:, 1:] != 0) * (means[:, :-1] != 0))
    products = signs * np.roll(signs, 2, axis=2)
    return float(products.sum() / np.sqrt(np.count_nonzero(products) + 1))


def find_axis(residual: Floats, usable: Booleans, middle: Axis) -> Axis | None:
    """The rings' centre: the image's ``middle`` or, in a crop, where they are strongest."""
    energy = ndimage.uniform_filter(np.median(np.abs(residual * usable), axis=0), 3)
    strongest = np.unravel_index(energy.argmax(), energy.shape)
    planes = slice(None, None, -(-len(residual) // PLANES))
    offsets = list(product((-0.5, 0, 0.5), repeat=2))
    evidence = {
        (y + dy, x + dx): _evidence(residual[planes], usable[planes], (y + dy, x + dx))
        for (y, x), (dy, dx) in product((middle, tuple(map(float, strongest))), offsets)
    }
    axis = max(evidence, key=evidence.__getitem__)
    return axis if evidence[axis] > SIGNIFICANT else None


@dataclass(frozen=True)
class Rings:
    """The rings' ``pattern``, and each voxel's ``radius`` from their axis."""

    pattern: Floats
    radius: Floats

    @classmethod
    def about(cls, axis: Axis, residual: Floats, usable: Booleans) -> "Rings":
        bins = _bins(residual.shape[1:], axis)
        means = _sector_means(residual, usable, bins)[0]
        arcs = ndimage.median_filter(means, (1, 1, SPAN), mode="wrap").astype(np.float32)
        return cls(arcs.reshape(len(arcs), -1)[:, bins], _polar(bins.shape, axis)[0])
