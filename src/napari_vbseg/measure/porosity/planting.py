"""What could have been missed: pores are planted in the scan, and sought as any others are."""

from itertools import product

import numpy as np
from scipy import ndimage

from ...core.arrays import Booleans, Floats
from ...estimate.partial_volume.fit import PartialVolume
from ...estimate.partial_volume.thin_features import strength

# The share of the pores that must be found, and how many are planted in a tile to tell.
FOUND, SITES = 0.9, 400
# In the shortest voxel sides. A pore that is missed at the last is given twice that.
DIAMETERS = np.geomspace(0.8, 24, 40)
# A ball is drawn on a grid this many times finer, and its centre is this far from a voxel's.
FINE, OFF_CENTRE = 4, 0.29


def _ball(diameter: float, coupling: Floats, margin: Floats) -> Floats:
    """Each voxel's share of a ball, with a ``margin`` round it."""
    radii = np.ceil(diameter / 2 * coupling + margin).astype(int) * (coupling > 0)
    fine = np.where((coupling > 0) & (diameter < 2 * FINE), FINE, 1)
    squares = [
        ((np.arange((2 * radius + 1) * n) + 0.5) / n - 0.5 - radius - OFF_CENTRE) ** 2
        / (link**2 or np.inf)
        for radius, n, link in zip(radii, fine, coupling, strict=True)
    ]
    inside = sum(np.ix_(*squares)) < diameter**2 / 4
    cells = np.reshape(inside, np.column_stack([2 * radii + 1, fine]).ravel())
    return cells.mean(axis=(1, 3, 5), dtype=np.float32)


def least_found(fit: PartialVolume, room: Booleans) -> Floats:
    """For each of some random sites in the ``room``, the least diameter that is found there.

    The search is linear, so a pore's own response is added to the scan's at each site.
    """
    scan, detector = fit.scan, fit.detector
    free = np.flatnonzero(room & fit.searched & (scan.labels > 1))
    chosen = np.random.default_rng(0).choice(free, min(SITES, len(free)), replace=False)
    sites = np.transpose(np.unravel_index(chosen, room.shape))
    offsets = np.array(list(product(*((-1, 0, 1) if link else (0,) for link in scan.coupling))))
    at = tuple(np.clip(sites[:, None] + offsets, 0, np.subtract(room.shape, 1)).T)
    dips = [response[at] for response in detector.responses(-fit.residual())]
    noise, contrast = [own[at] for own in detector.noise], fit.contrast[at]
    least = np.full(len(sites), 2 * DIAMETERS[-1])
    for diameter in DIAMETERS:
        if np.all(least < diameter):
            break
        ball = _ball(diameter, scan.coupling, 2 * scan.widths + 2)
        near = tuple((np.array(ball.shape) // 2 + offsets).T)
        pore = detector.responses(ndimage.gaussian_filter(ball, scan.sigmas, mode="constant"))
        planted = [dip + contrast * own[near][:, None] for dip, own in zip(dips, pore, strict=True)]
        found = strength(planted, noise, contrast).max(axis=0) >= 1
        least[found] = np.minimum(least[found], diameter)
    return least


def detection_limit(least: Floats) -> float | None:
    """The diameter that is found nine times in ten."""
    return float(np.quantile(least, FOUND, method="higher")) if least.size else None
