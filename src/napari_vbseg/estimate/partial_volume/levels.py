"""The local grey level of each class: shading, the bright rim of beam hardening, and drift."""

import numpy as np

from ...core.arrays import Booleans, Floats, Integers
from ...core.statistics import median_sd, pixels_averaged, sample
from ...operators.distances import distance_to
from ...operators.pyramid import smoothed
from .scan import Scan, reaching_the_sides, smooth

# In voxels, the pitches of the local means, from the shading of the part to drift near one pore.
PITCHES = (48.0, 24.0, 12.0, 6.0)
# The scale at which the noise's power is read, in voxels.
NOISE_SCALE = 2.0
# The rim is followed to this depth below the surface, in voxels.
RIM_DEPTH = 12
# A depth with under this share of the usual number of voxels is read from its neighbours.
FEW = 0.1
# A local mean of pitch p averages as many values as a box of this many times p a side.
BOX_PER_PITCH = 1.5


def noise_power(scan: Scan, values: Floats, usable: Booleans) -> float:
    """The variance of a sum over many ``values``, for each of them. It allows for correlation."""
    sigmas = NOISE_SCALE * (scan.coupling > 0)
    support = smooth(usable, sigmas / np.sqrt(2))
    chosen = usable & (support >= np.median(sample(support[usable])))
    noise = smooth(values * usable, sigmas)[chosen] / np.sqrt(support[chosen])
    return median_sd(noise) ** 2 * float(pixels_averaged(sigmas))


def depths(scan: Scan, air: Booleans) -> Integers | None:
    """In voxels, the depth below the air round the part. A hole through it has no rim."""
    outside = reaching_the_sides(air, scan.coupling)
    if not outside.any():
        return None
    steps = 1 / np.where(scan.coupling > 0, scan.coupling, 1 / (2 * RIM_DEPTH))
    return np.round(np.minimum(distance_to(outside, steps), RIM_DEPTH)).astype(np.intp)


def rim_profile(values: Floats, usable: Booleans, depth: Integers, power: float) -> Floats:
    """The mean at each depth, as far as it stands above the noise."""
    bins = int(depth.max()) + 1
    counts = np.bincount(depth[usable], minlength=bins)
    means = np.bincount(depth[usable], values[usable], bins) / np.maximum(counts, 1)
    means *= means**2 / (means**2 + power / np.maximum(counts, 1) + 1e-30)
    seen = np.flatnonzero(counts > FEW * np.median(counts[counts > 0]))
    return np.interp(np.arange(bins), seen, means[seen]).astype(np.float32)[depth]


def _drift(scan: Scan, values: Floats, weights: Floats, pitch: float, power: float) -> Floats:
    """A Wiener estimate: the local mean, shrunk by how far such means stand above the noise."""
    sides = np.minimum(np.maximum(BOX_PER_PITCH * pitch * scan.coupling, 1), values.shape)
    local = smoothed(values, weights, scan.coupling, pitch)
    counts = smoothed(weights, np.ones_like(weights), scan.coupling, pitch) * np.prod(sides)
    noise = (power / np.maximum(counts, 1e-3)).astype(np.float32)
    excess = max(float(np.average(local**2 - noise, weights=weights * counts + 1e-20)), 0)
    return local * (excess / (excess + noise + np.float32(1e-20)))


def local_level(
    scan: Scan, values: Floats, weights: Floats, depth: Integers | None, power: float
) -> Floats:
    """A smooth field through ``values``, which may also depend on the ``depth`` in the part."""
    level = np.full_like(values, np.average(values, weights=weights))
    plain = weights == 1
    depth = depth if plain.any() else None
    if depth is not None:
        level += rim_profile(values - level, plain, depth, power)
    for pitch in PITCHES:
        level += _drift(scan, values - level, weights, pitch, power)
        if depth is not None and pitch == PITCHES[1]:
            level += rim_profile(values - level, plain, depth, power)
    return level
