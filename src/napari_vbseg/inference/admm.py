"""The one solver of weighted least squares, by the alternating direction method of multipliers.

It minimises, for weights W and u that may change between steps,

    ½ Σ W (g − H f)² + ½ Σ u Σ_j (D_j f)²,   optionally with f ≥ floor.

ADMM off H f, the differences and the floor leaves a system without the weights. For a blur
it is circulant, so a step costs two FFT pairs; any other operator takes conjugate gradients. Each
split keeps one array, the point before its proximal map.
"""

import numpy as np
from scipy.sparse import linalg

from ..backend import columns, kernel, launch, rows
from ..core.arrays import Floats, Integers
from ..operators.convolution import Circulant
from ..operators.differences import Differences
from ..operators.linear import LinearOperator
from ..operators.stencil import add_filtered_row
from ..operators.varying_blur import VaryingBlur

# Over-relaxation; 1.5 to 1.8 is the usual range, and it saves about a third of the steps.
RELAXATION = np.float32(1.6)
# The penalty on the data split, for weights near 1. From 0.1 to 0.5 converges equally fast.
DATA_PENALTY = np.float32(0.3)
# The penalty on the other splits, relative to a typical prior weight; 0.3 to 1 does as well.
PRIOR_PENALTY = 0.5
# Conjugate gradients start from the last image, so a few of their steps are enough.
MAX_INNER_STEPS = 10


@kernel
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
    points: Floats,
    kept: Floats,
    energy: Floats,
) -> None:
    """Move each difference's point, and record the share that the prior keeps of it."""
    _, height, width = image.shape
    difference, shrink = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(first, last):
        z, y = divmod(row, height)
        before, total = kept[z, y], energy[z, y]
        for x in range(width):
            shrink[x] = penalty / (penalty + smoothing[z, y, x])
            total[x] = 0
        for j in range(len(points)):
            difference[:] = 0
            taps = slice(bounds[j], bounds[j + 1])
            add_filtered_row(difference, image, z, y, offsets[taps], weights[taps])
            point = points[j, z, y]
            for x in range(width):
                split = before[x] * point[x]
                dual = dual_scale * (point[x] - split)
                point[x] = split + relaxation * (difference[x] - split) + dual
                total[x] += difference[x] * difference[x]
        for x in range(width):
            before[x] = shrink[x]


@kernel
def _gather_differences(
    first: int,
    last: int,
    points: Floats,
    kept: Floats,
    offsets: Integers,
    weights: Floats,
    bounds: Integers,
    penalty: np.float32,
    out: Floats,
) -> None:
    """Dᵀ of the reflected points: the prior's share of the right-hand side."""
    depth, height, width = out.shape
    reflected = np.empty((1, 1, width), np.float32)
    along_row = np.zeros((1, 3), np.int64)
    for row in range(first, last):
        z, y = divmod(row, height)
        out[z, y] = 0
        for j in range(len(points)):
            for tap in range(bounds[j], bounds[j + 1]):
                zz, yy = (z - offsets[tap, 0]) % depth, (y - offsets[tap, 1]) % height
                share, point = kept[zz, yy], points[j, zz, yy]
                for x in range(width):
                    reflected[0, 0, x] = penalty * (share[x] + share[x] - np.float32(1)) * point[x]
                along_row[0, 2] = -offsets[tap, 2]
                add_filtered_row(out[z, y], reflected, 0, 0, along_row, weights[tap : tap + 1])


@kernel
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
    for row in rows(first, last):
        z, y = divmod(row, height)
        for x in columns(width):
            moved = point[z, y, x] + RELAXATION * (blurred[z, y, x] - split[z, y, x])
            w = weight[z, y, x]
            pulled = (w * data[z, y, x] + DATA_PENALTY * moved) / (w + DATA_PENALTY)
            point[z, y, x], split[z, y, x] = moved, pulled
            out[z, y, x] = DATA_PENALTY * (pulled + pulled - moved)


class ADMM:
    """The state of one minimisation.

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
        self._points = np.zeros((len(differences.bounds) - 1, *start.shape), np.float32)
        self._kept = np.ones_like(start)
        self._data_point, self._data_split = self.predicted.copy(), self.predicted.copy()
        self._floor_point = start
        self._penalty = np.float32(0)
        self._shrink(np.zeros_like(start), np.float32(1), np.float32(0), np.float32(1))

    def set_operator(self, operator: LinearOperator) -> None:
        self.operator, self.predicted = operator, operator.forward(self.image)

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
        from_prior, from_data = np.empty_like(self.image), np.empty_like(data)
        taps = differences.offsets, differences.weights, differences.bounds
        splits = self._points, self._kept
        launch(_gather_differences, from_prior.shape, *splits, *taps, penalty, from_prior)
        # The spectrum of all of the system that does not come from the data.
        system = penalty * self.prior_power
        if self.psf_variance is not None:
            system += self.psf_variance
        if self.floor is not None:
            firm = penalty * np.float32(self.floor_penalty)
            from_prior += firm * self._reflect_on_floor(np.float32(self.floor), dual_scale)
            system += firm
        splits = self._data_point, self._data_split
        launch(_advance_data, data.shape, self.predicted, data, weight, *splits, from_data)
        if isinstance(self.operator, Circulant):
            self._solve_by_fft(self.operator, system, from_prior, from_data)
        elif isinstance(self.operator, VaryingBlur):
            self._descend(self.operator, system, from_prior, from_data)
        else:
            self._solve_iteratively(system, from_prior + self.operator.adjoint(from_data))

    def _solve_by_fft(
        self, blur: Circulant, system: Floats, from_prior: Floats, from_data: Floats
    ) -> None:
        grid = blur.domain
        spectrum, part = grid.to_spectrum(from_prior), grid.to_spectrum(from_data)
        part *= blur.conjugate
        spectrum += part
        system += DATA_PENALTY * blur.power
        spectrum *= np.reciprocal(system, out=system)
        self.predicted = grid.to_field(np.multiply(spectrum, blur.transfer, out=part))
        self.image = grid.to_field(spectrum)

    def _descend(
        self, blur: VaryingBlur, system: Floats, from_prior: Floats, from_data: Floats
    ) -> None:
        """One step, preconditioned by a blur that is the same everywhere (equation 62)."""
        grid = blur.domain
        from_prior += blur.adjoint(from_data - DATA_PENALTY * self.predicted)
        gradient = grid.to_spectrum(from_prior) - system * grid.to_spectrum(self.image)
        even = system + DATA_PENALTY * blur.power
        spectrum = gradient * np.reciprocal(even)
        power = np.abs(spectrum) ** 2
        change = grid.to_field(spectrum)
        seen = blur.forward(change)
        curvature = grid.spectral_mean(system * power) + DATA_PENALTY * float(np.vdot(seen, seen))
        length = np.float32(grid.spectral_mean(even * power) / (curvature + 1e-30))
        self.image, self.predicted = self.image + length * change, self.predicted + length * seen

    def _solve_iteratively(self, system: Floats, side: Floats) -> None:
        operator = self.operator

        def times(flat: Floats) -> Floats:
            field = flat.reshape(side.shape)
            normal = DATA_PENALTY * operator.adjoint(operator.forward(field))
            return (normal + operator.domain.filtered(field, system)).ravel()

        matrix = linalg.LinearOperator((side.size,) * 2, times, dtype=side.dtype)
        image, _ = linalg.cg(matrix, side.ravel(), self.image.ravel(), maxiter=MAX_INNER_STEPS)
        self.image = image.reshape(side.shape)
        self.predicted = operator.forward(self.image)

    def _shrink(self, smoothing: Floats, *scalars: np.float32) -> None:
        taps = self.differences.offsets, self.differences.weights, self.differences.bounds
        outputs = self._points, self._kept, self.energy
        launch(
            _advance_differences, self.image.shape, self.image, *taps, smoothing, *scalars, *outputs
        )

    def _reflect_on_floor(self, floor: np.float32, dual_scale: np.float32) -> Floats:
        split = np.maximum(self._floor_point, floor)
        dual = dual_scale * (self._floor_point - split)
        self._floor_point = split + RELAXATION * (self.image - split) + dual
        return floor + np.abs(self._floor_point - floor)
