"""The image behind a sinogram, under a prior of flat regions with sharp borders (equation 42)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.arrays import Floats
from ..core.statistics import clipped_sd
from ..operators.convolution import Circulant
from ..operators.differences import Differences
from ..operators.projection import Projector
from ..operators.psf import gaussian_psf
from ..operators.ramp import NORM_MARGIN, RampFiltered
from ..operators.separable import correlated
from .admm import ADMM
from .admm_kernels import DATA_PENALTY
from .image_updates import ImageUpdate, Regulariser
from .restoration import SEAM_WEIGHT
from .traces import Traces

# Images are in units of a typical material's attenuation. The cost is scaled so that the prior has
# the first weight; with these penalties a hundred steps then do the work of two hundred or more.
PRIOR_WEIGHT, TYPICAL_SMOOTHING, FLOOR_PENALTY = np.float32(0.1), 3.0, 0.067
# Noise pulls on a disc as its radius to the power 1.5, and total variation holds it as its radius.
# λ is therefore these factors times the root of the structure's radius, over a pixel's noise. They
# were chosen on the tuning scans of benchmarks/tomography.py, where 0.7 to 1.4 times does as well.
STRENGTH, STRENGTH_IN_3D = 0.7, 0.3
# Fine structure passes for noise in a sinogram, so a smaller residual lowers λ, within these
# limits. A larger one does not raise it: that would flatten the structure that it came from.
MISFITS = (0.4, 1.0)
# At least this share of the rays is taken to be left over for telling the noise.
LEAST_FREE = 0.1
# Slopes below this count as flat.
FLAT = np.float32(0.003)
# The weights follow the slopes by this share of the way in a step, or they would never settle.
PACE = np.float32(0.25)
# The prior's weight halves where the slope, pooled over this many pixels, reaches the first figure.
# Without pooling, borders would turn into stairs, and lose their partly filled pixels. With
# a smaller first figure, cracks would close.
GENTLE, POOLING = np.float32(0.1), 1.5
# The pooled slope on a border of full contrast, where the weight stays that of total variation.
BORDER = np.float32(0.2)
# The square of a change that float32 makes by itself.
ROUNDING = 1e-12


class _Linearised(ImageUpdate):
    """AᵀA is replaced by a ``bound`` times the identity, so a step applies A and Aᵀ only once."""

    bound = np.float32(1)

    def pulled(self, from_data: Floats) -> Floats:
        return self.operator.adjoint(from_data - DATA_PENALTY * self.predicted)

    def solve(self, regulariser: Regulariser, side: Floats, from_data: Floats) -> None:
        operator, damping = self.operator, DATA_PENALTY * self.bound
        system = regulariser.spectrum(side) + damping
        image = operator.domain.filtered(side + damping * self.image, 1 / system)
        predicted = operator.forward(image)
        # Under too low a bound the steps would grow, along the very direction that shows it.
        seen, moved = (
            np.vdot(own, own) for own in (predicted - self.predicted, image - self.image)
        )
        if seen > self.bound * moved > ROUNDING * image.size:
            self.bound = NORM_MARGIN * seen / moved
        self.image, self.predicted = image, predicted


@dataclass(frozen=True, eq=False)
class _Response(Circulant):
    """A projector as a blur: HᵀWH at the grid's middle has this ``spectrum``."""

    spectrum: Floats

    @cached_property
    def transfer(self) -> Floats:
        return np.sqrt(self.spectrum / self.spectrum.flat[0])


class _Covariance:
    """The posterior's, taking each pixel's surroundings to be like itself."""

    def __init__(self, projector: Projector, precisions: Floats, differences: Differences) -> None:
        grid = projector.domain
        point = np.zeros(grid.shape, np.float32)
        point[tuple(np.floor_divide(point.shape, 2))] = 1
        # Missing rays, or the noise, may make that one pixel's rays unlike the others.
        usual = np.full_like(precisions, precisions[projector.codomain.interior].mean())
        spectrum = np.abs(grid.to_spectrum(projector.adjoint(usual * projector.forward(point))))
        self._traces = Traces.of(_Response(grid, spectrum), differences.power(grid.shape))
        self._coverage = np.full_like(point, spectrum.flat[0])

    def variance(self, smoothing: Floats) -> Floats:
        return self._traces.at(self._traces.variance, smoothing, self._coverage) / self._coverage

    def determined(self, smoothing: Floats) -> Floats:
        return self._traces.at(self._traces.determined, smoothing, self._coverage)


@dataclass(frozen=True)
class Estimate:
    """An ``image`` on the grid, and the ``residual`` of the line integrals that it leaves.

    Attributes
    ----------
    smoothing
        The prior's precision on the differences at each pixel.
    evidence
        The root of the precision that the data would give to a pixel if all others were known.
    radius
        The material's volume over its surface, in pixels: the scale of its structure.
    """

    image: Floats
    residual: Floats
    smoothing: Floats
    evidence: float
    radius: float
    operator: RampFiltered
    precisions: Floats
    coupling: Floats
    covariance: _Covariance

    @property
    def projector(self) -> Projector:
        return self.operator.projector

    def unexplained(self) -> Floats:
        """The filtered back-projection of the residual: noise, and what the prior flattened."""
        operator = self.operator
        direction = operator.adjoint(operator.filtered(self.residual))
        along, seen = (np.vdot(own, own) for own in (direction, operator.forward(direction)))
        return direction * (along / max(seen, np.float32(1e-30)))

    def variance(self) -> Floats:
        return self.covariance.variance(self.smoothing)

    def misfit(self) -> float:
        """The noise that the residual shows, over the stated noise (equation 16)."""
        scaled = (self.residual * np.sqrt(self.precisions))[self.precisions > 0]
        planes = self.projector.domain.interior[0]
        spent = self.covariance.determined(self.smoothing)[planes][self.image[planes] > 0].sum()
        return clipped_sd(scaled) / float(np.sqrt(max(1 - spent / scaled.size, LEAST_FREE)))


class Tomography:
    """The running estimate, from line integrals with these ``precisions``."""

    def __init__(self, projector: Projector, precisions: Floats, coupling: Floats) -> None:
        self._precisions, self._coupling = precisions, coupling
        self._precision = precisions[precisions > 0].mean()
        self._operator = RampFiltered(projector, precisions / self._precision)
        start = np.zeros(projector.domain.shape, np.float32)
        self._solver = ADMM(self._operator, Differences(coupling), start, 0.0, _Linearised)  # type: ignore[arg-type]
        self._solver.floor_penalty = FLOOR_PENALTY
        self._covariance = _Covariance(projector, precisions, self._solver.differences)
        diagonal = projector.gram(precisions).diagonal[projector.domain.interior]
        self._evidence = float(np.sqrt(np.median(diagonal[diagonal > 0])))
        self._slopes = np.full_like(start, BORDER)
        self._stiffness, self._weight = self._unlinked(np.ones_like(start)), self._evidence

    def set_projector(self, projector: Projector) -> None:
        """Go on with rays that have moved a little."""
        self._operator = self._operator.through(projector)
        self._solver.set_operator(self._operator)  # type: ignore[arg-type]

    def advance(self, data: Floats, steps: int) -> Estimate:
        solver, projector = self._solver, self._operator.projector
        filtered, scale = self._operator.filtered(data), np.float32(self._weight) / PRIOR_WEIGHT
        weight = np.full_like(filtered, self._precision / scale) / self._operator.ramp**2
        for _ in range(steps):
            self._slopes += PACE * (np.sqrt(solver.energy + FLAT**2) - self._slopes)
            smoothing = PRIOR_WEIGHT * self._stiffness / self._slopes
            solver.step(filtered, weight, smoothing, TYPICAL_SMOOTHING)
        image, planes = solver.feasible, projector.domain.interior[0]
        surface = np.sqrt(solver.energy[planes]).sum(dtype=float)
        return Estimate(
            image,
            data - projector.forward(image),
            scale * smoothing,
            self._evidence,
            max(float(image[planes].sum(dtype=float) / max(surface, 1e-30)), 1.0),
            self._operator,
            self._precisions,
            self._coupling,
            self._covariance,
        )

    def reweigh(self, latest: Estimate) -> None:
        """Suit λ to the noise and to the structure, and stiffen it within regions."""
        strength = STRENGTH_IN_3D if self._coupling[0] else STRENGTH
        self._weight = (
            strength * np.sqrt(latest.radius) * self._evidence * np.clip(latest.misfit(), *MISFITS)
        )
        profiles = [gaussian_psf([POOLING * own]) for own in self._coupling]
        slopes = np.sqrt(correlated(self._solver.energy, profiles))
        self._stiffness = self._unlinked((GENTLE + BORDER) / (GENTLE + slopes))

    def _unlinked(self, factors: Floats) -> Floats:
        """The planes of the margin would link the top of the periodic grid to its bottom."""
        planes = self._operator.domain.interior[0]
        factors[: planes.start] = factors[planes.stop :] = SEAM_WEIGHT
        return factors
