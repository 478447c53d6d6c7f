"""Overlapping patches of a (Z, Y, X) image, each as its coarsest cosine coefficients."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import fft

from ..backend import accumulate, bare_kernel, beside, cached_property, columns, launch
from ..core.arrays import Booleans, Floats, Integers, Shape

# A patch is larger where the image is smoother, so more coefficients than this hold only noise.
MAX_COEFFICIENTS = 64
# So many patches cover a pixel along each axis of a plane, and of a volume.
FLAT_OVERLAP, DEEP_OVERLAP = 5.0, 2.5
# A longer patch than this at every pixel would take most of the time.
LARGEST_DENSE = 5


@bare_kernel
def _gather(
    first: int, last: int, image: Floats, corners: Integers, offsets: Integers, out: Floats
) -> None:
    for i in range(first, last):
        for j in columns(len(offsets)):
            out[i, j] = image[np.uint64(corners[i] + offsets[j])]


@bare_kernel
def _scatter(
    first: int,
    last: int,
    corners: Integers,
    offsets: Integers,
    window: Floats,
    values: Floats,
    weights: Floats,
    marks: Floats,
    sums: Floats,
) -> None:
    for i in range(first, last):
        corner, weight, mark = corners[i], weights[i], marks[i]
        for j in columns(len(offsets)):
            own, share = sums[np.uint64(corner + offsets[j])], weight * window[j]
            accumulate(own, 0, share)
            accumulate(own, 1, share * values[i, j])
            accumulate(own, 2, share * mark)


@dataclass(frozen=True)
class Patches:
    """Those of one ``size`` in an image of some ``shape``, each known by its first pixel."""

    size: Shape
    shape: Shape

    @cached_property
    def basis(self) -> Floats:
        """Orthonormal columns, from the coarsest up."""
        waves = reduce(np.kron, (fft.dct(np.eye(n), norm="ortho", axis=0) for n in self.size))
        order = np.argsort(np.sum(np.indices(self.size) ** 2, axis=0), axis=None, kind="stable")
        return np.ascontiguousarray(waves[order[:MAX_COEFFICIENTS]].T, np.float32)

    @cached_property
    def _offsets(self) -> Integers:
        return self._indices([np.arange(n) for n in self.size])

    @property
    def span(self) -> int:
        """From a patch's first pixel to its last, in the flattened image."""
        return int(self._offsets[-1]) + 1

    @cached_property
    def _window(self) -> Floats:
        """A patch knows its middle best."""
        arches = (np.sin(np.pi * (np.arange(n) + 0.5) / n) for n in self.size)
        return reduce(np.kron, arches).astype(np.float32)

    def _indices(self, along: list[Integers]) -> Integers:
        return np.ravel_multi_index(np.ix_(*along), self.shape).ravel()

    def covering(self) -> Integers:
        """Evenly spaced patches that cover the image."""
        size, overlap = np.array(self.size), DEEP_OVERLAP if min(self.size) > 1 else FLAT_OVERLAP
        strides = np.maximum(np.round(size / overlap), 1 + (size > LARGEST_DENSE)).astype(int)
        starts = [
            np.append(np.arange(0, whole - n, stride), whole - n)
            for n, whole, stride in zip(self.size, self.shape, strides, strict=True)
        ]
        return self._indices(starts)

    def staggered(self, period: int, phase: int) -> Integers:
        """One in ``period`` of the patches, like the squares of one colour on a chessboard."""
        starts = map(np.arange, np.subtract(self.shape, self.size) + 1)
        z, y, x = np.ix_(*starts)
        x = x[..., ::period] + (phase - z - y) % period
        corners = (z * self.shape[1] + y) * self.shape[2] + x
        return corners[x <= self.shape[2] - self.size[2]]

    def around(self, chosen: Booleans) -> Integers:
        """The patches whose middle pixel is ``chosen``, or all if there are none."""
        corners = self._indices(list(map(np.arange, np.subtract(self.shape, self.size) + 1)))
        middle = np.ravel_multi_index(tuple(np.array(self.size) // 2), self.shape)
        centred = corners[chosen.ravel()[corners + middle]]
        return centred if len(centred) else corners

    def coefficients(self, image: Floats, corners: Integers) -> Floats:
        """A row for each patch of a flattened float32 ``image``."""
        values = np.empty_like(image, np.float32, shape=(len(corners), len(self._offsets)))
        launch(_gather, (len(corners), 0), image, corners, self._offsets, values)
        return values @ beside(self.basis, values)

    def add(
        self, sums: Floats, corners: Integers, coefficients: Floats, weights: Floats, marks: Floats
    ) -> None:
        """Add to each pixel's three ``sums`` the weights, and the weighted values and ``marks``."""
        parts = coefficients @ beside(self.basis, sums).T, weights, marks
        launch(_scatter, (len(corners), 0), corners, self._offsets, self._window, *parts, sums)
