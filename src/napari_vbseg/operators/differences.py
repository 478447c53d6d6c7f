"""Finite differences, whose squares the priors on an image's gradient add up."""

from itertools import combinations

import numpy as np

from ..core.arrays import Floats, Shape
from .stencil import Stencil, Taps, angular_frequencies


class Differences:
    """First and second differences, scaled so that their squares add up to an isotropic energy."""

    def __init__(self, coupling: Floats, first: float = 1.0, second: float = 0.0) -> None:
        self.coupling, self.first, self.second = coupling, first, second
        components = self._components()
        stencils = [Stencil.of(taps) for taps in components]
        self.offsets = np.concatenate([stencil.offsets for stencil in stencils])
        self.weights = np.concatenate([stencil.weights for stencil in stencils])
        self.bounds = np.cumsum([0, *map(len, components)])

    def _components(self) -> list[Taps]:
        axes = [(np.eye(3, dtype=int)[a], c) for a, c in enumerate(self.coupling) if c > 0]
        here, components = (0, 0, 0), list[Taps]()
        if self.first:
            for step, strength in axes:
                w = np.sqrt(self.first) * strength
                components.append({here: -w, tuple(step): w})
        if self.second:
            for step, strength in axes:
                w = np.sqrt(self.second) * strength**2
                components.append({tuple(-step): w, here: -2 * w, tuple(step): w})
            for (one, a), (other, b) in combinations(axes, 2):
                w = np.sqrt(2 * self.second) * a * b
                components.append({here: w, tuple(one): -w, tuple(other): -w, (*one + other,): w})
        return components

    def power(self, shape: Shape) -> Floats:
        """The eigenvalues of Σ DᵀD on the real-FFT grid of ``shape``."""
        frequencies = angular_frequencies(shape)
        laplacian = sum(
            (c**2 * (2 - 2 * np.cos(w))).astype(np.float32)
            for c, w in zip(self.coupling, frequencies, strict=True)
        )
        return np.asarray(np.float32(self.first) + np.float32(self.second) * laplacian) * laplacian
