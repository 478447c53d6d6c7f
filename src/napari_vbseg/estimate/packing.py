"""Whether a fine texture is a packing of fibres or beads. Its histogram is that of grain."""

import numpy as np
from scipy import fft, ndimage
from scipy.spatial import KDTree

from ..core.arrays import Floats
from ..models.observation import Observation

# In pixels, the periods that are tried. Coarser particles have their own peak in the histogram.
PERIODS = np.geomspace(5, 16, 20)
# In a packing, a particle's third neighbour is under this many times as far as its first. That
# ratio is 1.13 to 1.25 in composites, and over 1.38 for the peaks of noise and of radiographs.
PACKED = 1.31
MIN_PARTICLES = 60
# Particles are sought between these scales, in periods, and must reach this share of a usual peak.
BAND, WEAKEST = (0.18, 0.33), 0.3


def _period(plane: Floats) -> float:
    power = fft.dctn(plane - plane.mean()) ** 2
    cycles = np.hypot(*np.ix_(*(np.arange(size) / (2 * size) for size in plane.shape)))
    rings = (np.abs(cycles * period - 1) < 0.1 for period in PERIODS)
    return float(PERIODS[np.argmax([power[ring].sum() for ring in rings])])


def is_packing(observation: Observation) -> bool:
    """Whether the peaks of the middle plane keep their distance, as those of noise do not."""
    middle = len(observation.values) // 2
    plane = observation.values[middle]
    period = _period(plane)
    band = np.subtract(*(ndimage.gaussian_filter(plane, own * period) for own in BAND))
    is_peak = band == ndimage.maximum_filter(band, 2 * round(0.3 * period) + 1)
    is_peak &= observation.observed[middle] & (band > 0)
    if is_peak.sum() < MIN_PARTICLES or min(plane.shape) < 2 * PERIODS[-1]:
        return False
    centres = np.argwhere(is_peak & (band > WEAKEST * np.median(band[is_peak])))
    _, first, _, third = np.median(KDTree(centres).query(centres, 4)[0], axis=0)
    return bool(third < PACKED * first)
