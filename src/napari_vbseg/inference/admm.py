"""The one solver of weighted least squares, by the alternating direction method of multipliers.

It minimises, for weights W and u that may change between steps,

    ½ Σ W (g − H f)² + ½ Σ u Σ_j (D_j f)²,   optionally with f ≥ floor.

Splitting off H f, the differences and the floor leaves a system without the weights. For a blur
it is circulant, and is solved by FFTs; any other operator takes conjugate gradients. Each split
keeps one array, the point before its proximal map.
"""

import numpy as np

from ..backend import Scratch, bare_kernel, barrier, beside, columns, empty_like, launch, on_host
from ..core.arrays import Floats, Integers, Spectrum
from ..operators.convolution import Circulant
from ..operators.differences import Differences
from ..operators.linear import LinearOperator
from ..operators.stencil import add_shifted
from ..operators.varying_blur import VaryingBlur

# Over-relaxation; 1.5 to 1.8 is the usual range, and it saves about a third of the steps.
RELAXATION = np.float32(1.6)
# The penalty on the data split, for weights near 1. From 0.1 to 0.5 converges equally fast.
DATA_PENALTY = np.float32(0.3)
# The penalty on the other splits, relative to a typical prior weight; 0.3 to 1 does as well.
PRIOR_PENALTY = 0.5
# Conjugate gradients start from the last image, so a few of their steps are enough.
MAX_INNER_STEPS, INNER_TOLERANCE = 10, 1e-5
ONE, ZERO = np.float32(1), np.float32(0)


@bare_kernel
def _advance_differences(
    first: int,
    last: int,
    image: Floats,
    offsets: Integers,
    weights: Floats,
    bounds: Integers,
    smoothing: Floats,
    penalty: np.float32,
    dual_scale: np.float32,
    relaxation: np.float32,
    scratch: Floats,
    points: Floats,
    kept: Floats,
    energy: Floats,
) -> None:
    """Move each difference's point, and record the share that the prior keeps of it."""
    (depth, height, width), difference = image.shape, scratch[0]
    for row in range(first, last):
        z, y = divmod(row, height)
        before, total = kept[z, y], energy[z, y]
        for x in columns(width):
            total[x] = ZERO
        for j in range(len(points)):
            for x in columns(width):
                difference[x] = ZERO
            barrier()
            for tap in range(bounds[j], bounds[j + 1]):
                near = image[
                    _wrapped(z + offsets[tap, 0], depth), _wrapped(y + offsets[tap, 1], height)
                ]
                add_shifted(difference, near, offsets[tap, 2], weights[tap])
            point = points[j, z, y]
            for x in columns(width):
                split = before[x] * point[x]
                dual = dual_scale * (point[x] - split)
                point[x] = split + relaxation * (difference[x] - split) + dual
                total[x] += difference[x] * difference[x]
        for x in columns(width):
            before[x] = penalty / (penalty + smoothing[z, y, x])


@bare_kernel
def _wrapped(index: int, size: int) -> int:
    return size - 1 if index < 0 else 0 if index >= size else index


@bare_kernel
def _gather_differences(
    first: int,
    last: int,
    points: Floats,
    kept: Floats,
    offsets: Integers,
    weights: Floats,
    bounds: Integers,
    penalty: np.float32,
    scratch: Floats,
    out: Floats,
) -> None:
    """Add Dᵀ of the reflected points: the prior's share of the right-hand side."""
    (depth, height, width), reflected = out.shape, scratch[0]
    for row in range(first, last):
        z, y = divmod(row, height)
        for j in range(len(points)):
            done = -1, -1
            for tap in range(bounds[j], bounds[j + 1]):
                zz, yy = _wrapped(z - offsets[tap, 0], depth), _wrapped(y - offsets[tap, 1], height)
                if (zz, yy) != done:
                    share, point, done = kept[zz, yy], points[j, zz, yy], (zz, yy)
                    for x in columns(width):
                        reflected[x] = penalty * (share[x] + share[x] - ONE) * point[x]
                    barrier()
                add_shifted(out[z, y], reflected, -offsets[tap, 2], weights[tap])


@bare_kernel
def _advance_data(
    first: int,
    last: int,
    blurred: Floats,
    data: Floats,
    weight: Floats,
    point: Floats,
    split: Floats,
    out: Floats,
) -> None:
    _, height, width = data.shape
    for row in range(first, last):
        z, y = divmod(row, height)
        for x in columns(width):
            moved = point[z, y, x] + RELAXATION * (blurred[z, y, x] - split[z, y, x])
            w = weight[z, y, x]
            pulled = (w * data[z, y, x] + DATA_PENALTY * moved) / (w + DATA_PENALTY)
            point[z, y, x], split[z, y, x] = moved, pulled
            out[z, y, x] = DATA_PENALTY * (pulled + pulled - moved)


@bare_kernel
def _advance_floor(
    first: int,
    last: int,
    image: Floats,
    point: Floats,
    scalars: tuple[np.float32, ...],
    moved: Floats,
    out: Floats,
) -> None:
    """Move the floor's point, and add its reflection to the right-hand side."""
    (floor, dual_scale, penalty), (_, height, width) = scalars, image.shape
    for row in range(first, last):
        z, y = divmod(row, height)
        for x in columns(width):
            split = max(point[z, y, x], floor)
            dual = dual_scale * (point[z, y, x] - split)
            moved[z, y, x] = split + RELAXATION * (image[z, y, x] - split) + dual
            out[z, y, x] += penalty * (floor + abs(moved[z, y, x] - floor))


@bare_kernel
def _divide(
    first: int,
    last: int,
    blur_power: Floats,
    prior_power: Floats,
    penalty: np.float32,
    constant: np.float32,
    spectrum: Floats,
) -> None:
    """Solve the circulant system. The ``spectrum`` has its real and imaginary parts in turn."""
    _, height, width = prior_power.shape
    for row in range(first, last):
        z, y = divmod(row, height)
        data, prior, parts = blur_power[z, y], prior_power[z, y], spectrum[z, y]
        for x in columns(width):
            factor = ONE / (DATA_PENALTY * data[x] + penalty * prior[x] + constant)
            parts[2 * x] *= factor
            parts[2 * x + 1] *= factor


class ADMM:
    """The state of one minimisation, on the device of its ``start``.

    Attributes
    ----------
    image, predicted
        The current f and H f. Each step replaces them, and never writes into them.
    energy
        Σ_j (D_j f)² at each pixel, from which an edge-preserving prior sets its next weights.
    floor_penalty
        The penalty on the floor's split, relative to that on the differences'.
    psf_variance
        The power spectrum of an uncertain PSF's error, which penalises the image's own.
    """

    def __init__(
        self,
        operator: LinearOperator,
        differences: Differences,
        start: Floats,
        floor: float | None = None,
    ) -> None:
        self.differences, self.floor = differences, floor
        self.image = start
        self.psf_variance: Floats | None = None
        self.floor_penalty = 1.0
        self.energy = np.zeros_like(start)
        self.prior_power = differences.power(start.shape)
        self.set_operator(operator)
        self._points = np.zeros_like(start, shape=(len(differences.bounds) - 1, *start.shape))
        self._kept = np.ones_like(start)
        self._data_point, self._data_split = self.predicted.copy(), self.predicted.copy()
        self._floor_point = start
        self._penalty = np.float32(0)
        self._shrink(np.zeros_like(start), np.float32(1), np.float32(0), np.float32(1))

    def set_operator(self, operator: LinearOperator) -> None:
        self.operator, self.predicted = operator, operator.forward(self.image)
        # The image's, which only a varying blur keeps.
        self._spectrum: Spectrum | None = None

    @property
    def feasible(self) -> Floats:
        """The image, on or above the floor even before the steps have converged."""
        if self.floor is None:
            return self.image
        # Merely cutting off the troughs of ripples would leave their crests as false light.
        floor = np.float32(self.floor)
        return np.maximum(self.image + np.minimum(self._floor_point - floor, 0), floor)

    def step(self, data: Floats, weight: Floats, smoothing: Floats, typical: float) -> None:
        """One step with data weights W and prior weights u, of which ``typical`` is a middle."""
        differences, penalty = self.differences, np.float32(PRIOR_PENALTY * typical)
        dual_scale, self._penalty = self._penalty / penalty, penalty
        self._shrink(smoothing, penalty, dual_scale, RELAXATION)
        from_data = empty_like(self.predicted)
        splits = self._data_point, self._data_split
        launch(_advance_data, data.shape, self.predicted, data, weight, *splits, from_data)
        operator = self.operator
        in_spectrum = isinstance(operator, Circulant) and not operator.is_direct
        in_spectrum |= isinstance(operator, VaryingBlur)
        side = np.zeros_like(self.image) if in_spectrum else self._pulled(from_data)
        taps = differences.offsets, differences.weights, differences.bounds
        splits, scratch = (self._points, self._kept), Scratch(1, side.shape[2])
        launch(_gather_differences, side.shape, *splits, *taps, penalty, scratch, side)
        firm = np.float32(0 if self.floor is None else penalty * self.floor_penalty)
        if self.floor is not None:
            scalars, moved = (np.float32(self.floor), dual_scale, firm), empty_like(side)
            launch(_advance_floor, side.shape, self.image, self._floor_point, scalars, moved, side)
            self._floor_point = moved
        if isinstance(operator, VaryingBlur):
            self._descend(
                operator, penalty * beside(self.prior_power, side) + firm, side, from_data
            )
            return
        if not isinstance(operator, Circulant):
            self._solve_iteratively(penalty * self.prior_power + firm, side)
            return
        grid = operator.domain
        spectrum = grid.to_spectrum(side)
        if in_spectrum:
            part = grid.to_spectrum(from_data)
            part *= beside(operator.conjugate, part)
            spectrum += part
        power = operator.power
        if self.psf_variance is not None:
            power = power + self.psf_variance / DATA_PENALTY
        parts = spectrum.view(spectrum.real.dtype)
        launch(_divide, spectrum.shape, power, self.prior_power, penalty, firm, parts)
        if in_spectrum:
            self.predicted = grid.to_field(
                np.multiply(spectrum, beside(operator.transfer, part), out=part)
            )
        self.image = grid.to_field(spectrum)
        if not in_spectrum:
            self.predicted = operator.forward(self.image)

    def _descend(self, blur: VaryingBlur, system: Floats, side: Floats, from_data: Floats) -> None:
        """One step, preconditioned as if the blur were the same everywhere (equation 46)."""
        grid, even = blur.domain, system + DATA_PENALTY * beside(blur.power, system)
        if self._spectrum is None:
            self._spectrum = grid.to_spectrum(self.image)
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

    def _pulled(self, from_data: Floats) -> Floats:
        """The data's share of the right-hand side."""
        return self.operator.adjoint(from_data)

    def _solve_iteratively(self, system: Floats, side: Floats) -> None:
        """By conjugate gradients. ``system`` is the spectrum of all that is not from the data."""
        operator, image = self.operator, self.image

        def times(field: Floats, predicted: Floats) -> Floats:
            return DATA_PENALTY * operator.adjoint(predicted) + operator.domain.filtered(
                field, system
            )

        direction = residual = side - times(image, self.predicted)
        size, enough = _inner(residual, residual), INNER_TOLERANCE**2 * _inner(side, side)
        for _ in range(MAX_INNER_STEPS):
            if size <= enough:
                break
            bent = times(direction, operator.forward(direction))
            length = size / _inner(direction, bent)
            image, residual = image + length * direction, residual - length * bent
            size, before = _inner(residual, residual), size
            direction = residual + size / before * direction
        self.image, self.predicted = image, operator.forward(image)

    def _shrink(self, smoothing: Floats, *scalars: np.float32) -> None:
        taps = self.differences.offsets, self.differences.weights, self.differences.bounds
        shape, outputs = self.image.shape, (self._points, self._kept, self.energy)
        scratch = Scratch(1, shape[2])
        launch(
            _advance_differences, shape, self.image, *taps, smoothing, *scalars, scratch, *outputs
        )


def _inner(one: Floats, other: Floats) -> float:
    return float(np.vdot(one, other))
