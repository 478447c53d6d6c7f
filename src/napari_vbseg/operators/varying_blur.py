"""The blur by a PSF that changes from place to place: a weighted sum of convolutions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ..backend import beside, cached_property
from ..core.arrays import Booleans, Floats, Integers, Shape, Spectrum
from .convolution import Circulant, Convolution, Whitened, Whitening
from .grid import SEAM, Grid, extent_of, near_origin
from .varying_psf import Psf, VaryingPsf

# Principal components are kept until the PSFs are this exact, relative to their own size.
TOLERANCE = 0.02
# A PSF whose share is nowhere above this is left out, as most are in a tile.
NEGLIGIBLE_SHARE = 1e-4
# Each term holds two spectra and its weights, and there are seldom more than six. A share counts
# only if it changes along several axes.
BYTES_OF_TERMS, BYTES_PER_SHARE = 72, 4


def _coordinates(grid: Grid, places: Integers | None) -> list[Floats]:
    """The z, y and x of each pixel of a grid in the whole image. See `Observation.places`."""
    z, y, x = np.ix_(
        *(np.arange(n) - part.start for n, part in zip(grid.shape, grid.interior, strict=True))
    )
    if places is None:
        return [z, y, x]
    column = np.clip(x, 0, places.shape[1] - 1)
    # Unless crops lie side by side, z and y stay small arrays, and so may the shares.
    top, left = (own[column] if np.ptp(own) else own[0] for own in places[:2])
    return [z + top, y + left, places[2][column] + x - column]


@dataclass(frozen=True, eq=False)
class VaryingBlur:
    """A `LinearOperator` that spreads each pixel by its own blend of ``psfs`` (equation 44).

    The ``shares`` of the odd-sized (Z, Y, X) PSFs broadcast to the grid, and sum to 1. Any
    ``whitening`` follows the blur.
    """

    domain: Grid
    psfs: Floats
    shares: Floats
    whitening: Whitening | None = None

    @property
    def codomain(self) -> Grid:
        return self.domain

    def _circulant(self, psf: Floats) -> Circulant:
        blur = Convolution(self.domain, psf)
        return blur if self.whitening is None else Whitened(self.domain, blur, self.whitening)

    @cached_property
    def _usage(self) -> Floats:
        """Each PSF's mean share within the image."""
        parts = zip(self.domain.interior, self.shares.shape[1:], strict=True)
        inner = self.shares[:, *(part if size > 1 else slice(None) for part, size in parts)]
        usage = inner.mean(axis=(1, 2, 3), dtype=float)
        return usage / usage.sum()

    @cached_property
    def mean(self) -> Convolution:
        """The blur by the image's mean PSF, without whitening."""
        return Convolution(self.domain, np.tensordot(self._usage, self.psfs, 1))

    @cached_property
    def terms(self) -> list[tuple[Floats, Circulant]]:
        """The weights and convolutions of equation 45: the mean PSF, then principal components."""
        flat = self.psfs.reshape(len(self.psfs), -1)
        changes = flat - self.mean.psf.ravel()
        # A wide PSF has small values, and must be as exact as a sharp one.
        scaled = changes * (np.sqrt(self._usage) / np.linalg.norm(flat, axis=1))[:, None]
        energies, mixes = np.linalg.eigh(scaled @ scaled.T)
        kept = np.cumsum(energies) > TOLERANCE**2
        components = (mixes[:, kept] / np.sqrt(energies[kept])).T @ scaled
        weights = np.tensordot((components @ changes.T).astype(np.float32), self.shares, 1)
        kernels = self.mean.psf, *components.reshape(-1, *self.psfs.shape[1:])
        return list(
            zip([np.ones(1, np.float32), *weights], map(self._circulant, kernels), strict=True)
        )

    @cached_property
    def power(self) -> Floats:
        """The most that any of the PSFs passes of each frequency."""
        return reduce(np.maximum, (self._circulant(psf).power for psf in self.psfs))

    def forward(self, field: Floats, spectrum: Spectrum | None = None) -> Floats:
        """The field's ``spectrum`` saves an FFT, if it is known."""
        grid, ((_, mean), *others) = self.domain, self.terms
        spectrum = grid.to_spectrum(field) if spectrum is None else spectrum
        total = spectrum * beside(mean.transfer, field)
        for weight, blur in others:
            part = grid.to_spectrum(beside(weight, field) * field)
            total += np.multiply(part, beside(blur.transfer, field), out=part)
        return grid.to_field(total)

    def split_adjoint(self, data: Floats, field: Floats) -> Spectrum:
        """Hᵀ data in two parts: the first term as a spectrum, and the rest added to a ``field``."""
        grid, ((_, mean), *others) = self.domain, self.terms
        spectrum = grid.to_spectrum(data)
        for weight, blur in others:
            part = grid.to_field(spectrum * beside(blur.conjugate, data))
            field += np.multiply(part, beside(weight, data), out=part)
        return np.multiply(spectrum, beside(mean.conjugate, data), out=spectrum)

    def adjoint(self, data: Floats) -> Floats:
        rest = np.zeros_like(data)
        return self.domain.to_field(self.split_adjoint(data, rest)) + rest

    def gram(self, weight: Floats) -> "VaryingGram":
        return VaryingGram(self, weight)

    def blended(self, field_under: Callable[[Circulant], Floats]) -> Floats:
        """At each pixel, the blend of what its PSFs would each give if they held everywhere."""
        fields = (field_under(self._circulant(psf)) for psf in self.psfs)
        pairs = zip(self.shares, fields, strict=True)
        return _total(beside(share, field) * field for share, field in pairs)

    @cached_property
    def magnitude(self) -> "VaryingBlur":
        """|H|. The faint ripples of a whitened PSF are cut at the edge of the margin."""
        sizes = zip(self.psfs.shape[1:], self.domain.shape, strict=True)
        support = tuple(own + 2 * SEAM * (full > 1) for own, full in sizes)
        taps = [np.abs(near_origin(self._circulant(psf).taps, support)) for psf in self.psfs]
        return replace(self, psfs=np.array(taps), whitening=None)


def _total(parts: Iterator[Any]) -> Any:
    """The sum of new arrays, in the first of them."""
    total = next(parts)
    for part in parts:
        total += part
    return total


@dataclass(frozen=True, eq=False)
class VaryingGram:
    """The `Gram` of a varying blur."""

    operator: VaryingBlur
    weight: Floats

    @cached_property
    def diagonal(self) -> Floats:
        grid, terms = self.operator.domain, self.operator.terms
        taps = [own.taps for _, own in terms]

        def product(i: int, j: int) -> Floats:
            shared = grid.filtered(self.weight, grid.to_spectrum(taps[i] * taps[j]).conj())
            return shared * beside(terms[i][0] * terms[j][0] * (1 if i == j else 2), shared)

        pairs = combinations_with_replacement(range(len(terms)), 2)
        return np.maximum(_total(product(*pair) for pair in pairs), 0)

    @cached_property
    def majorant(self) -> Floats:
        return self.bound(np.ones_like(self.weight))

    @cached_property
    def coverage(self) -> Floats:
        blur = replace(self.operator, whitening=None) if self.operator.whitening else self.operator
        return np.maximum(blur.adjoint(self.weight), 0)

    @property
    def support(self) -> Booleans:
        return self.weight > 0

    def bound(self, field: Floats) -> Floats:
        operator = self.operator if self.operator.whitening is None else self.operator.magnitude
        return np.maximum(operator.adjoint(self.weight * operator.forward(field)), 0)


def extra_bytes(psf: Any) -> float:
    """The memory a pixel that a PSF takes because it varies."""
    if not isinstance(psf, VaryingPsf):
        return 0
    return BYTES_OF_TERMS + BYTES_PER_SHARE * len(psf.psfs) * bool(np.count_nonzero(psf.spans) > 1)


def common_extent(psfs: Iterable[Psf]) -> Shape:
    """The `extent_of` the widest of some PSFs, along each axis."""
    extents = [own.shape if isinstance(own, VaryingPsf) else extent_of(own) for own in psfs]
    return tuple(np.max(extents, axis=0).tolist())


def blur_of(
    psf: Psf, image_shape: Shape, places: Integers | None, extent: Shape | None = None
) -> Convolution | VaryingBlur:
    """For an image whose columns lie at these ``places``.

    Its grid is the smallest that suits the PSF, or the ``extent`` of several.
    """
    grid = Grid.around(image_shape, extent or common_extent([psf]))
    if not isinstance(psf, VaryingPsf):
        return Convolution(grid, psf)
    shares = psf.shares(_coordinates(grid, places))
    used = shares.max(axis=(1, 2, 3)) > NEGLIGIBLE_SHARE
    return VaryingBlur(grid, psf.psfs[used], shares[used])
