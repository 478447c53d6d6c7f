"""Gaussian and box filters of (Z, Y, X) images, several times as fast as SciPy's."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Booleans, Floats
from .separable import correlated

# What lies beyond the border, by the names of `numpy.pad`.
Border = Literal["symmetric", "edge", "constant"]


def _filtered(values: Any, profiles: Sequence[Floats], border: Border) -> Floats:
    reaches = [len(own) // 2 for own in profiles]
    padded = np.pad(values.astype(np.float32, copy=False), [(n, n) for n in reaches], border)
    inner = (slice(n, n + size) for n, size in zip(reaches, values.shape, strict=True))
    return correlated(padded, profiles)[*inner].copy()


def gaussian(
    values: Floats | Booleans, sigmas: Any, truncate: float = 4.0, border: Border = "symmetric"
) -> Floats:
    """In float32, with a deviation for each axis."""
    profiles = []
    for sigma, size in zip(np.broadcast_to(sigmas, 3), values.shape, strict=True):
        reach = int(truncate * sigma + 0.5) * (size > 1)
        bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / (sigma or 1)) ** 2)
        profiles.append(bell / bell.sum())
    return _filtered(values, profiles, border)


def local_mean(values: Floats | Booleans, sides: Any, border: Border = "symmetric") -> Floats:
    """Over a box with an odd side for each axis."""
    sides = np.where(np.array(values.shape) > 1, sides, 1).tolist()
    return _filtered(values, [np.full(side, 1 / side) for side in sides], border)


def _running(pick: Any, values: NDArray[Any], sides: Any) -> NDArray[Any]:
    values = values.copy()
    for axis, side in enumerate(np.broadcast_to(sides, values.ndim).tolist()):
        done = 0
        while done < side // 2:
            # A window that reaches so far leaves no gap beside copies of it this far away.
            step = min(done + 1, side // 2 - done)
            after = np.moveaxis(values, axis, 0)
            before = after.copy("K")
            pick(after[step:], before[:-step], out=after[step:])
            pick(after[:-step], before[step:], out=after[:-step])
            done += step
    return values


def local_max(values: NDArray[Any], sides: Any) -> NDArray[Any]:
    """Over what lies within the image of a box with odd ``sides``, for any type and axes."""
    return _running(np.maximum, values, sides)


def local_min(values: NDArray[Any], sides: Any) -> NDArray[Any]:
    return _running(np.minimum, values, sides)


def squared_slopes(values: Floats, coupling: Floats) -> Floats:
    """The squared gradient along the axes that are coupled, averaged over about a pixel."""
    axes = np.flatnonzero((coupling > 0) & (np.array(values.shape) > 1)).tolist()
    squares = sum((np.gradient(values, axis=axis) ** 2 for axis in axes), np.zeros_like(values))
    return gaussian(squares, coupling)
