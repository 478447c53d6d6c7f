"""A scan's blur, from the edge-spread function of the part's outer wall.

That wall is long and smooth, so noise hardly moves it. A pore's wall is drawn from the same few
noisy voxels that would have to show its blur.
"""

from dataclasses import replace

import numpy as np
import scipy  # its slow submodules load on first use
from scipy import special

from ...core.arrays import Booleans, Floats
from ...operators.smoothing import gaussian
from .scan import MIN_BLUR, Scan

# In voxels: the smoothing of the labelled wall, and how far to either side the grey is read.
SMOOTHING, REACH = 2.0, 4.5
# At a corner, or where another wall is near, the depth's slope is further than this from 1.
BENT = 0.12
# A wall needs this many voxels beside it, and this many tell all that there is to know.
FEWEST, ENOUGH = 1000, 20_000
# A wall that is more blurred than this share of the reach does not level off within it.
WIDEST = 0.5
# The variance that a voxel's own width adds to an edge.
VOXEL = 1 / 12
# The relative error of the variance that is found, as a wall may be rough or have a bright rim.
OUTER_SD = 0.12


def _beside_the_wall(scan: Scan, air: Booleans) -> tuple[Floats, Floats, Floats]:
    """The grey, the depth and the squared normal of voxels beside an even stretch of the wall."""
    linked = (scan.coupling > 0) & (np.array(air.shape) > 1)
    soft = gaussian(~air, SMOOTHING * linked, border="edge")
    depth = np.float32(SMOOTHING) * special.ndtri(np.clip(soft, 1e-4, 1 - 1e-4))
    near = scan.known & (np.abs(depth) < REACH)
    commonest = np.bincount(scan.labels[near & ~air], minlength=1).argmax()
    near &= ~scan.grown(scan.pores | ~air & (scan.labels != commonest), 2 * scan.widths)
    squares = np.zeros((3, np.count_nonzero(near)))
    squares[linked] = [np.gradient(depth, axis=k)[near] ** 2 for k in np.flatnonzero(linked)]
    is_even = np.abs(np.sqrt(squares.sum(axis=0)) - 1) < BENT
    chosen = np.flatnonzero(is_even)[:: 1 + np.count_nonzero(is_even) // ENOUGH]
    return scan.grey[near][chosen], depth[near][chosen].astype(float), squares[:, chosen]


def with_outer_blur(scan: Scan) -> Scan:
    """With its blur scaled to fit the outer wall, if enough of that is in view."""
    air = (scan.labels == 1) & ~scan.pores
    if scan.is_psf_given or not air.any():
        return scan
    grey, depth, normals = _beside_the_wall(scan, air)
    if min(np.count_nonzero(side * depth > REACH / 2) for side in (-4, 4)) < FEWEST / 2:
        return scan
    variances = scan.sigmas**2 + VOXEL
    widths = np.sqrt(variances @ normals / normals.sum(axis=0))

    def misfit(edge: Floats) -> Floats:
        """Cupping may make either side slope."""
        solid = special.ndtr((depth - edge[0]) / (np.exp(edge[1]) * widths))
        terms = np.column_stack([np.ones_like(solid), solid, depth, solid * depth])
        return grey - terms @ np.linalg.lstsq(terms, grey)[0]

    factor = np.exp(scipy.optimize.least_squares(misfit, [0.0, 0.0], bounds=(-2, 2)).x[1])
    if factor * widths.mean() > WIDEST * REACH:
        return scan
    sigmas = np.sqrt(np.maximum(factor**2 * variances - VOXEL, MIN_BLUR**2))
    return replace(scan.with_sigmas(sigmas), blur_sd=OUTER_SD)
