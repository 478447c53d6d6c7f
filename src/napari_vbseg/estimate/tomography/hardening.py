"""Beam hardening: the curve that makes the measured values add up along a ray (equation 43)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # its slow submodules load on first use
from numpy.polynomial.polynomial import polyval
from scipy import ndimage

from ...core.arrays import Floats

# The curve must remove this share of what even materials leave unexplained. A material that is
# only denser towards its surface is then left as it is.
LEAST_GAIN = 0.5
# Its powers run from 0 to this. No coefficient but the first is negative, so it bends one way.
DEGREE = 4
# Cupping leaves the middle of a part at this share of its rim's level, or more.
CLOSE = 0.72
# A pixel within this share of the way to the next level is wholly of its own material.
PLATEAU = 0.3
# Rays are averaged over this many columns, which leaves little of the noise and of rough borders.
SPAN = 9


@dataclass(frozen=True)
class Hardening:
    """The ``coefficients`` of a polynomial in the measured value, from the constant up."""

    coefficients: tuple[float, ...] = (0.0, 1.0)

    def undone(self, values: Floats) -> Floats:
        # Below 0 there is only noise, which the curve must not bend.
        curve, slope = np.array(self.coefficients, np.float32), self.coefficients[1]
        return polyval(np.maximum(values, 0), curve) + slope * np.minimum(values, 0)

    def loss(self, value: float) -> float:
        """The share that a ray of this measured ``value`` has lost, against a short one."""
        constant, slope, *_ = self.coefficients
        return 1 - slope * value / (float(self.undone(np.array(value))) - constant)


def _pooled(rays: Floats) -> Floats:
    return ndimage.uniform_filter1d(rays, SPAN)[..., :: SPAN // 2].ravel().astype(float)


def _even_materials(image: Floats, levels: Floats) -> list[Floats]:
    """Each material but the darkest, at its level. Pixels on borders stay partly filled."""
    gaps = np.diff(levels)
    ramps = np.column_stack([levels[:-1] + PLATEAU * gaps, levels[1:] - PLATEAU * gaps]).ravel()
    ranks = np.interp(image, ramps, np.arange(1, len(ramps) + 1) // 2).astype(np.float32)
    return [
        np.float32(level) * np.maximum(1 - np.abs(ranks - k), 0)
        for k, level in enumerate(levels[1:], start=1)
    ]


def fitted_hardening(
    values: Floats, image: Floats, levels: Floats, project: Callable[[Floats], Floats]
) -> Hardening | None:
    """The curve under which the ``values`` best match an ``image`` of even materials, if any."""
    # Cupping itself can pass for one more material, so close levels count as one.
    groups = np.split(levels, 1 + np.flatnonzero(levels[:-1] < CLOSE * levels[1:]))
    levels, top = np.array([own.mean() for own in groups]), values.max()
    if len(levels) < 2:
        return None
    paths = [_pooled(project(own)) for own in _even_materials(image, levels)]
    wanted = np.sum(paths, axis=0)
    # The levels of all but the main material are fitted too, and so is what lies in the darkest
    # class, which may be a faint material as well as air.
    del paths[np.argmax(np.sum(paths, axis=1))]
    paths.append(_pooled(project(image * (image < levels[0] + PLATEAU * (levels[1] - levels[0])))))
    terms = np.column_stack([_pooled((values / top) ** power) for power in range(DEGREE + 1)])

    def fitted(count: int) -> Any:
        lowest = [-np.inf, *[0] * (count - 1), *[-np.inf] * len(paths)]
        design = np.column_stack([terms[:, :count], *paths])
        return scipy.optimize.lsq_linear(design, wanted, (lowest, np.inf), "bvls")

    bent, straight = fitted(DEGREE + 1), fitted(2)
    if not (bent.cost < (1 - LEAST_GAIN) * straight.cost and bent.x[1] > 0):
        return None
    curve = bent.x[: DEGREE + 1]
    # The sum over all rays stays as it was measured.
    scale = top * terms[:, 1].sum() / (terms @ curve).sum()
    return Hardening(tuple((scale * curve / top ** np.arange(DEGREE + 1)).tolist()))
