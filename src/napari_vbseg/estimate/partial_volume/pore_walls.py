"""The grey level within pores, and the blur of their walls, fitted together.

Beam hardening makes a pore lighter than the air. Only pores wider than the blur can show that, as
a narrower one with more contrast looks the same.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...backend import mapped
from ...core.arrays import Booleans, Floats, Integers
from ...core.statistics import CLIP
from ...operators.stencil import reaching
from .scan import MIN_BLUR, Scan
from .shares import slope

# A pore is wide enough if, blurred, its middle is this empty.
WIDE = 0.6
# Hardening lifts a pore by this share of the depth of the cupping, give or take the second share.
# Cupping of other causes does not, and pores may differ from the air by the third in any scan.
LIFT, LIFT_SD, LEVEL_SD = 0.4, 0.6, 0.02
# A pore whose level is this far from most pores', beyond the noise, says nothing about theirs.
ODD_LEVEL = 0.1
# With no air to go by, the pores' level is known to this share from that of their class.
CLASS_SD = 0.06
# An error in the blur's shape passes for about this much contrast in the middle of a pore.
BLUR_SHAPE_SD = 0.012
# The fitted walls are smoother and noisier than the true ones, and both make a pore seem lighter.
# This is the mean effect on the tuning scans, which further rounds do not lessen.
LEVEL_BIAS = 0.012
# Walls that were fitted to noise seem sharp. That adds this relative error to the variance of the
# blur that they show, for each unit of the noise's variance.
NOISE_SD = 6.0
# The variance of the blur may change by this factor a round.
BLUR_STEP = 2.0
# Until the walls are in place, their error passes for a lift. So that moves by this much at most.
LIFT_STEP = 0.15


class PoreWalls(NamedTuple):
    """How much lighter than the air the pores are, with its error, and the blur in voxels."""

    lift: float
    lift_sd: float
    sigmas: Floats


def _curvatures(scan: Scan, field: Floats) -> list[Floats]:
    """How a blurred field changes with the variance of its blur: along z, and within the plane."""
    z, y, x = mapped(partial(ndimage.correlate1d, field, [0.5, -1, 0.5], mode="nearest"), range(3))
    return [z, y + x] if scan.coupling[0] > 0 else [y + x]


def _usual(zones: Integers, column: Floats, deficit: Floats, noise: float) -> Booleans:
    """The voxels of the pores whose own level is near that of most pores."""
    weights = np.bincount(zones, column**2) + 1e-12
    levels = np.bincount(zones, column * deficit) / weights
    typical = np.quantile(levels[np.unique(zones)], 0.5, method="nearest")
    return (np.abs(levels - typical) <= ODD_LEVEL + CLIP * np.sqrt(noise / weights))[zones]


def _columns(
    scan: Scan, void: Floats, deficit: Floats, usable: Booleans, noise: float
) -> tuple[Floats, Floats] | None:
    """How the level and the blur would change the grey round the wide pores, and their deficit."""
    bodies = ndimage.label(void > 0.5, scan.links)[0]
    bodies *= reaching(bodies, usable & (scan.blurred(void) > WIDE))[bodies]
    if not bodies.any():
        return None
    fill = scan.blurred(scan.grown(bodies > 0) * void)
    near = usable & (fill > 0.02)
    zones = scan.grown(bodies, np.ceil(2.5 * scan.sigmas))[near]
    columns = np.array([own[near] for own in (-fill, *_curvatures(scan, fill), deficit)], float)
    # Each pore's wall may lie a little further in or out, so that is projected away.
    wall = slope(scan, fill)[near]
    norms = np.bincount(zones, wall**2) + 1e-12
    columns -= [wall * (np.bincount(zones, wall * column) / norms)[zones] for column in columns]
    usual = _usual(zones, columns[0], columns[-1], noise)
    return columns[:-1, usual], columns[-1, usual]


def fitted_walls(
    scan: Scan,
    void: Floats,
    deficit: Floats,
    usable: Booleans,
    noise: float,
    cupping: float | None,
    last: float,
    first_sigmas: Floats,
) -> PoreWalls:
    """One Gauss-Newton step from the ``last`` lift. Greys are in units of the pores' contrast.

    ``deficit`` is the void that the share ``void`` leaves unexplained, with the variance ``noise``.
    ``cupping`` is None with no air in view: the lift is then from the level of the pores' class.
    """
    prior = LIFT * (cupping or 0)
    prior_variance = CLASS_SD**2 if cupping is None else LEVEL_SD**2 + (LIFT_SD * cupping) ** 2
    if (columns := _columns(scan, void, deficit, usable, noise)) is None:
        return PoreWalls(prior, float(np.sqrt(prior_variance)), scan.sigmas)
    (design, target), now = columns, scan.sigmas**2
    axes, noise = [0, 2] if len(design) == 3 else [2], max(noise, 1e-6)
    first = first_sigmas[axes] ** 2
    normal, pull = design @ design.T / noise, design @ target / noise
    # At any one blur, the level has a best value. With that taken, what is left shows the blur.
    follows = -normal[0, 1:] / normal[0, 0]
    shown, force = normal[1:, 1:] + np.outer(follows, normal[0, 1:]), pull[1:] + follows * pull[0]
    trust = np.linalg.inv(np.eye(len(axes)) + shown * (NOISE_SD * noise * first) ** 2)
    precision = (scan.blur_sd * first + 0.05) ** -2
    covariance = np.linalg.inv(trust @ shown + np.diag(precision))
    step = covariance @ (trust @ force + precision * (first - now[axes]))
    rise = (1 - last) * (pull[0] / normal[0, 0] + follows @ step) - LEVEL_BIAS
    seen = last + np.clip(rise, -LIFT_STEP, LIFT_STEP)
    error = 1 / normal[0, 0] + follows @ covariance @ follows + BLUR_SHAPE_SD**2
    # Pores that contradict the prior show that it is not hardening that shades this scan.
    prior_variance = max(prior_variance, (seen - prior) ** 2 - error)
    lift = prior + (seen - prior) * prior_variance / (prior_variance + error)
    # The blur follows the level that was taken, not the one that the pores alone would give.
    step += covariance @ follows / error * (lift - seen)
    variance = 1 / (1 / prior_variance + 1 / error) + (last + rise - seen) ** 2
    variances = np.clip(now + step[[0, -1, -1]], now / BLUR_STEP, now * BLUR_STEP)
    sigmas = np.maximum(np.sqrt(variances), MIN_BLUR)
    return PoreWalls(float(lift), float(np.sqrt(variance)), sigmas)
