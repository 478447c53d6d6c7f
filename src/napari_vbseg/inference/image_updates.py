"""The linear system of an ADMM step, (ρ HᵀH + P) f = Hᵀ v + s, for each kind of operator H.

P is circulant. The data's split gives v, and the other splits give s.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import linalg

from ..backend import bare_kernel, beside, columns, launch, on_host
from ..core.arrays import Floats
from ..operators.convolution import Circulant
from ..operators.linear import LinearOperator
from ..operators.varying_blur import VaryingBlur
from .admm_kernels import DATA_PENALTY, ONE

# Conjugate gradients start from the last image, so a few of their steps are enough.
MAX_INNER_STEPS, INNER_TOLERANCE = 10, 1e-5


class Regulariser(NamedTuple):
    """P, whose spectrum is ``penalty * power + constant``."""

    power: Floats
    penalty: np.float32
    constant: np.float32

    def spectrum(self, like: Floats) -> Floats:
        return self.penalty * beside(self.power, like) + self.constant


class ImageUpdate:
    """By conjugate gradients, which suit any operator.

    ``image`` and ``predicted`` are f and H f. They are replaced, and never written into.
    """

    operator: LinearOperator

    def __init__(self, operator: LinearOperator, image: Floats) -> None:
        self.image = image
        self.set_operator(operator)

    def set_operator(self, operator: Any) -> None:
        self.operator, self.predicted = operator, operator.forward(self.image)

    def pulled(self, from_data: Floats) -> Floats | None:
        """Hᵀ v as a new array; None if `solve` adds that itself."""
        return self.operator.adjoint(from_data)

    def solve(self, regulariser: Regulariser, side: Floats, from_data: Floats) -> None:
        """``side`` is s, and what was `pulled`. Both fields are used up."""
        operator, spectrum = self.operator, regulariser.spectrum(side)

        def times(flat: Floats) -> Floats:
            field = flat.reshape(side.shape)
            seen = operator.adjoint(operator.forward(field))
            return DATA_PENALTY * seen + operator.domain.filtered(field, spectrum)

        system = linalg.LinearOperator((side.size,) * 2, times, dtype=np.float32)
        limits = {"rtol": INNER_TOLERANCE, "maxiter": MAX_INNER_STEPS}
        flat, _ = linalg.cg(system, side.ravel(), self.image.ravel(), **limits)
        self.image = flat.reshape(side.shape)
        self.predicted = operator.forward(self.image)


@bare_kernel
def _divide(
    first: int,
    last: int,
    blur_power: Floats,
    regulariser: tuple[Floats, np.float32, np.float32],
    transfer: Floats,
    from_data: Floats,
    spectrum: Floats,
) -> None:
    """Solve for the ``spectrum``. Unless ``from_data`` is empty, it is v, and becomes H f.

    Spectra have their real and imaginary parts in turn.
    """
    (_, height, width), (prior_power, penalty, constant) = blur_power.shape, regulariser
    for row in range(first, last):
        z, y = divmod(row, height)
        data, prior, f = blur_power[z, y], prior_power[z, y], spectrum[z, y]
        if not from_data.size:
            for x in columns(width):
                factor = ONE / (DATA_PENALTY * data[x] + penalty * prior[x] + constant)
                f[2 * x] *= factor
                f[2 * x + 1] *= factor
            continue
        h, v = transfer[z, y], from_data[z, y]
        for x in columns(width):
            factor = ONE / (DATA_PENALTY * data[x] + penalty * prior[x] + constant)
            re, im = 2 * x, 2 * x + 1
            real = factor * (f[re] + h[re] * v[re] + h[im] * v[im])
            imaginary = factor * (f[im] + h[re] * v[im] - h[im] * v[re])
            v[re], v[im] = h[re] * real - h[im] * imaginary, h[re] * imaginary + h[im] * real
            f[re], f[im] = real, imaginary


_NOTHING = np.empty((0, 0, 0), np.float32)


class CirculantUpdate(ImageUpdate):
    """Exactly, by FFTs."""

    operator: Circulant

    def set_operator(self, operator: Circulant) -> None:
        super().set_operator(operator)
        self._transfer = _NOTHING
        if not operator.is_direct:
            self._transfer = operator.transfer.astype(np.complex64, copy=False).view(np.float32)

    def pulled(self, from_data: Floats) -> Floats | None:
        return super().pulled(from_data) if self.operator.is_direct else None

    def solve(self, regulariser: Regulariser, side: Floats, from_data: Floats) -> None:
        blur, grid = self.operator, self.operator.domain
        spectrum = grid.to_spectrum(side)
        seen = None if blur.is_direct else grid.to_spectrum(from_data)
        parts = _NOTHING if seen is None else seen.view(np.float32), spectrum.view(np.float32)
        launch(_divide, side.shape, blur.power, tuple(regulariser), self._transfer, *parts)
        self.image = grid.to_field(spectrum)
        self.predicted = blur.forward(self.image) if seen is None else grid.to_field(seen)


class VaryingUpdate(ImageUpdate):
    """One step, preconditioned as if the blur were the same everywhere (equation 46)."""

    operator: VaryingBlur

    def set_operator(self, operator: VaryingBlur) -> None:
        super().set_operator(operator)
        self._spectrum = operator.domain.to_spectrum(self.image)

    def pulled(self, from_data: Floats) -> None:
        return None

    def solve(self, regulariser: Regulariser, side: Floats, from_data: Floats) -> None:
        blur, system = self.operator, regulariser.spectrum(side)
        grid, even = blur.domain, system + DATA_PENALTY * beside(blur.power, system)
        from_data -= DATA_PENALTY * self.predicted
        direction = blur.split_adjoint(from_data, side)
        direction += grid.to_spectrum(side)
        direction -= system * self._spectrum
        direction *= np.reciprocal(even)
        change = grid.to_field(direction.copy())
        seen, power = blur.forward(change, direction), np.abs(direction) ** 2
        slope, curvature = (
            grid.spectral_mean(on_host((own * power).sum(axis=(0, 1), keepdims=True)))
            for own in (even, system)
        )
        length = np.float32(slope / (curvature + DATA_PENALTY * _inner(seen, seen) + 1e-30))
        for step, old in (change, self.image), (seen, self.predicted), (direction, self._spectrum):
            step *= length
            step += old
        self.image, self.predicted, self._spectrum = change, seen, direction


def _inner(one: Floats, other: Floats) -> float:
    return float(np.vdot(one, other))


def update_for(operator: LinearOperator) -> type[ImageUpdate]:
    """The quickest that suits an operator."""
    if isinstance(operator, Circulant):
        return CirculantUpdate
    return VaryingUpdate if isinstance(operator, VaryingBlur) else ImageUpdate
