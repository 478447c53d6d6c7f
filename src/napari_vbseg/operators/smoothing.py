"""Gaussian and box filters of (Z, Y, X) images in float32, several times as fast as SciPy's."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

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
    values: Floats, sigmas: Any, truncate: float = 4.0, border: Border = "symmetric"
) -> Floats:
    """With a deviation for each axis."""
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


def squared_slopes(values: Floats, coupling: Floats) -> Floats:
    """The squared gradient along the axes that are coupled, averaged over about a pixel."""
    axes = np.flatnonzero((coupling > 0) & (np.array(values.shape) > 1)).tolist()
    squares = sum((np.gradient(values, axis=axis) ** 2 for axis in axes), np.zeros_like(values))
    return gaussian(squares, coupling)
