"""Finite differences, whose squares the priors on an image's gradient add up."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from ..backend import cached_property
from ..core.arrays import Floats, Integers, Shape
from .stencil import angular_frequencies

# Weights at (dz, dy, dx) shifts of at most one pixel.
Taps = Mapping[tuple[int, ...], float]
# The kernels add up so many terms at once. Spare ones have the weight 0.
TERMS = 4


class Differences:
    """First and second differences, scaled so that their squares add up to an isotropic energy."""

    def __init__(self, coupling: Floats, first: float = 1.0, second: float = 0.0) -> None:
        self.coupling, self.first, self.second = coupling, first, second
        self._taps = self._components()

    def __len__(self) -> int:
        return len(self._taps)

    @cached_property
    def by_difference(self) -> tuple[Integers, Integers, Floats]:
        """D: the (dz, dy) of each row that is read, each tap's row and dx + 1, and its weight."""
        rows = sorted({shift[:2] for taps in self._taps for shift in taps})
        places = np.zeros((len(self), TERMS, 2), np.uint32)
        weights = np.zeros((len(self), TERMS), np.float32)
        for j, taps in enumerate(self._taps):
            for n, (shift, weight) in enumerate(taps.items()):
                places[j, n], weights[j, n] = (rows.index(shift[:2]), shift[2] + 1), weight
        return np.array(rows, np.int64), places, weights

    @cached_property
    def by_shift(self) -> tuple[Integers, Integers, Floats]:
        """Dᵀ: some shifts, the differences that have a tap at each, and its weights."""
        groups = []
        for shift in sorted({shift for taps in self._taps for shift in taps}):
            terms = [(j, taps[shift]) for j, taps in enumerate(self._taps) if shift in taps]
            terms += [(terms[-1][0], 0.0)] * (-len(terms) % TERMS)
            groups += [(shift, *own.T) for own in np.reshape(terms, (-1, TERMS, 2))]
        shifts, owners, weights = zip(*groups, strict=True)
        return np.array(shifts, np.int64), np.array(owners, np.uint32), np.array(weights, "f4")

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
