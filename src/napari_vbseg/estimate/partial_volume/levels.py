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
# Cupping is fitted to a class with at least this many plain voxels.
BOWL_VOXELS = 3000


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
    inner = scan.known & ~scan.grown(scan.labels == 1, 2 * scan.widths)

    def below(coupling: Floats) -> Integers:
        steps = 1 / np.where(coupling > 0, coupling, 1 / (2 * RIM_DEPTH))
        return np.round(np.minimum(distance_to(outside, steps), RIM_DEPTH)).astype(np.intp)

    # Rays run within the planes, so a part's top and bottom have no rim unless it was resliced.
    if not (scan.coupling[0] and inner.any()):
        return below(scan.coupling)
    excess = scan.grey - scan.means[scan.labels - 1]
    return max(
        (below(scan.coupling), below(scan.coupling * (0, 1, 1))),
        key=lambda depth: rim_profile(excess, inner, depth, 0)[inner].var(),
    )


def rim_profile(values: Floats, usable: Booleans, depth: Integers, power: float) -> Floats:
    """The mean at each depth, as far as it stands above the noise."""
    bins = int(depth.max()) + 1
    counts = np.bincount(depth[usable], minlength=bins)
    means = np.bincount(depth[usable], values[usable], bins) / np.maximum(counts, 1)
    means *= means**2 / (means**2 + power / np.maximum(counts, 1) + 1e-30)
    seen = np.flatnonzero(counts > FEW * np.median(counts[counts > 0]))
    return np.interp(np.arange(bins), seen, means[seen]).astype(np.float32)[depth]


def _bowl(values: Floats, plain: Booleans) -> Floats:
    """The best parabola along each axis. Cupping is near one, and local means flatten it."""
    at = np.unravel_index(sample(np.flatnonzero(plain)), plain.shape)
    if len(at[0]) < BOWL_VOXELS:
        return np.zeros_like(values)
    # Beyond the voxels that show it, the bowl is level.
    axes = [
        np.interp(np.arange(size), (own.min() - 1, own.max() + 1), (-1, 1)).astype(np.float32)
        for size, own in zip(plain.shape, at, strict=True)
    ]
    terms = [axis**power for axis in np.ix_(*axes) for power in (1, 2)] + [np.float32(1)]
    design = np.array([np.broadcast_to(own, plain.shape)[at] for own in terms], float)
    factors = np.linalg.lstsq(design @ design.T, design @ values[at], rcond=1e-6)[0]
    return 0 * values + sum(np.float32(k) * own for k, own in zip(factors, terms, strict=True))


def _drift(scan: Scan, values: Floats, weights: Floats, pitch: float, power: float) -> Floats:
    """A Wiener estimate: the local mean, shrunk by how far such means stand above the noise."""
    sides = np.minimum(np.maximum(BOX_PER_PITCH * pitch * scan.coupling, 1), values.shape)
    local = smoothed(values, weights, scan.coupling, pitch)
    counts = smoothed(weights, np.ones_like(weights), scan.coupling, pitch) * float(np.prod(sides))
    noise = (power / np.maximum(counts, 1e-3)).astype(np.float32)
    votes = weights * counts + np.float32(1e-20)
    excess = max(float(np.sum((local**2 - noise) * votes) / votes.sum()), 0)
    return local * (excess / (excess + noise + np.float32(1e-20)))


def local_level(
    scan: Scan, values: Floats, weights: Floats, depth: Integers | None, power: float
) -> Floats:
    """A smooth field through ``values``, which may also depend on the ``depth`` in the part."""
    level = np.full_like(values, np.average(values, weights=weights))
    plain = weights == 1
    depth = depth if plain.any() else None
    if depth is not None:
        level += _bowl(values - level, plain)
        level += rim_profile(values - level, plain, depth, power)
        level += _bowl(values - level, plain)
    for pitch in PITCHES:
        level += _drift(scan, values - level, weights, pitch, power)
        if depth is not None and pitch == PITCHES[1]:
            level += rim_profile(values - level, plain, depth, power)
    return level
