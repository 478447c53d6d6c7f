"""The one loop behind every deconvolution: a step on the image, then on the prior and the noise.

JMAP, EM and VB differ only in how they count the degrees of freedom. Equation numbers are those
of docs/model.md.
"""

from copy import copy
from typing import Self

import numpy as np

from ..backend import Scratch, empty_like, launch, on_host, row_sums, totals
from ..core.arrays import Floats
from ..core.statistics import sample
from ..models.gradient_prior import ImagePrior
from ..models.options import DeconvolutionMethod, DeconvolveOptions
from ..models.problem import Problem
from ..operators.convolution import Circulant
from ..operators.differences import Differences
from ..operators.pointwise import misfit_of
from ..operators.psf import gaussian_psf
from ..operators.separable import correlated, opened
from . import traces
from .admm import ADMM
from .traces import Traces

# The weight of VB's Gamma hyperpriors, in pixels.
PRIOR_PIXELS = 2.0
# Differences below this share of the image's typical one all count as flat.
FLAT = 0.01
# The prior's weight stays within this range, relative to the data's.
SMOOTHING_RANGE = (1e-7, 1e5)
# The noise stays above this share of what the finest detail shows. With little blur, a rough
# image and no noise would explain the data too.
MIN_NOISE = 0.6
# The most that it changes in a step; the image has to be able to follow.
LARGEST_CHANGE = 3.0
# A spot is what rises above a flat square of this many pixels a side; 5 to 11 does as well.
SPOT_SPAN = 9
# Its differences are pooled over this many pixels, or noise would give it a ragged outline.
SPOT_POOLING = 0.7
# Spots are few, so the steps are fitted to their weights and not to the background's. They are
# taken this many times shorter, and at the floor this many times again; longer ones ring.
SPOT_PENALTY, SPOT_FLOOR_PENALTY = 1.4, 30.0
# Their weights are read from about this many pixels.
VOTERS = 200_000
# The relative weight of a difference across the seam of the periodic grid: as good as none.
SEAM_WEIGHT = 1e-9


class Restoration:
    """The running estimate, on the problem's device.

    `advance` replaces its arrays, and never writes into them.

    Attributes
    ----------
    noise_variance
        σ², where the weight is 1.
    smoothing
        u, the prior's precision at each pixel times σ².
    scale
        The factor on the prior's weights (equation 16).
    """

    def __init__(
        self,
        problem: Problem,
        prior: ImagePrior,
        method: DeconvolutionMethod = DeconvolveOptions.method,
        floor: float | None = None,
        roughness: float | None = None,
    ) -> None:
        observation = problem.observation
        self.prior, self.method = prior, method
        differences = Differences(observation.coupling, prior.first, prior.second)
        # The slope of a spot that the border cuts does not go on.
        extended = problem.grid.extend if prior.peaks else problem.grid.continued
        start = (problem.grid.extrapolated if prior.is_smooth else extended)(observation.values)
        start = problem.device.put(start)
        self.solver = ADMM(problem.operator, differences, start, floor)
        self.solver.floor_penalty = SPOT_FLOOR_PENALTY if prior.peaks else 1.0
        self.seen = problem.device.put(problem.grid.pad(observation.observed))
        self._seen_count = int(np.count_nonzero(observation.observed))
        self._traced: Circulant | None = None
        self.set_problem(problem, observation.noise_sd**2)
        energies = sample(self._energy()[self.seen > 0])
        self.roughness = roughness or max(
            float(energies.mean(dtype=float)), self.noise_variance / 100
        )
        self.typical = self.noise_variance / (4 * self.roughness)
        self.smoothing = self._unlinked(np.full_like(start, self.typical))
        self.determined = self.free_energy = self.scale = 0.0
        self._change = 1.0

    def set_problem(self, problem: Problem, noise_variance: float) -> None:
        """Change the blur or the noise model."""
        self.problem, self.noise_variance = problem, noise_variance
        self.weight = problem.device.put(problem.weight)
        self.solver.set_operator(problem.operator)
        if problem.whitened_blur is not self._traced:
            self._traced = problem.whitened_blur
            self.traces = Traces.of(problem.whitened_blur, self.solver.prior_power)
        self.coverage = problem.gram.coverage

    def snapshot(self) -> Self:
        """The estimate as it stands, whatever steps follow. It cannot be advanced itself."""
        frozen = copy(self)
        frozen.solver = self.solver.snapshot()
        return frozen

    @property
    def residual(self) -> Floats:
        return self.problem.device.put(self.problem.data) - self.solver.predicted

    def advance(
        self, steps: int = 1, noise_variance: float | None = None, scale: float | None = None
    ) -> None:
        """Update the image, then the weights.

        A given ``noise_variance`` is held, and with it the ``scale``. That is the same by default,
        for p = 0, which has no scale to learn.
        """
        pacing = SPOT_PENALTY * self._weight_at_spots() if self.prior.peaks else self.typical
        for _ in range(steps):
            self.solver.step(self.problem.data, self.weight, self.smoothing, pacing)
        shape, sums = self._reweighed()
        misfit = misfit_of(self.problem.data, self.weight, self.solver.predicted)
        misfit += self.problem.model_error_misfit
        count = self.problem.count
        self.determined = float(sums[traces.DETERMINED]) * count / self._seen_count
        energy = (misfit + sums[traces.PRIOR_ENERGY]) / self.noise_variance
        volume = sums[traces.LOG_DETERMINANT] * (self.method != "jmap")
        constant = count * np.log(2 * np.pi * self.noise_variance) - 2 * self.problem.log_jacobian
        self.free_energy = -float(energy + volume + constant) / 2

        if noise_variance is None:
            self.noise_variance, self.scale = self._hyperparameters(misfit, sums)
        else:
            self.noise_variance, self.scale = noise_variance, scale or noise_variance
        middle = float(np.exp(sums[traces.LOG_SHAPE] / self._seen_count))
        change = np.clip(self.scale * middle / self.typical, 1 / LARGEST_CHANGE, LARGEST_CHANGE)
        # A weight that turns back has overshot, and in full steps would swing for ever.
        pace = self.prior.pace / (2 if (change - 1) * (self._change - 1) < 0 else 1)
        self.typical = float(np.clip(self.typical * change**pace, *SMOOTHING_RANGE))
        self._change = change
        shape *= np.float32(self.typical / middle)
        self.smoothing = self._unlinked(shape)

    def _unlinked(self, smoothing: Floats) -> Floats:
        """Free the jump where a smooth image's opposite margins meet. It would bend the slopes."""
        if self.prior.is_smooth:
            for axis in np.flatnonzero(self.problem.observation.coupling).tolist():
                along = np.moveaxis(smoothing, axis, 0)
                along[0] = along[-1] = SEAM_WEIGHT * self.typical
        return smoothing

    def _weight_at_spots(self) -> float:
        """A middle value of u among the pixels that the data determine."""
        smoothing, coverage, seen = (
            field.ravel()[:: 1 + field.size // VOTERS].reshape(1, 1, -1).copy()
            for field in (self.smoothing, self.coverage, self.seen)
        )
        votes = (
            self.traces.at(self.traces.determined, smoothing, coverage) ** 2 * seen + traces.TINY
        )
        return float(np.exp((np.log(smoothing) * votes).sum() / votes.sum()))

    def _energy(self) -> Floats:
        """t (equation 15)."""
        if not self.prior.peaks:
            return self.solver.energy
        image, coupling = self.solver.feasible, self.problem.observation.coupling
        heights = image - opened(image, SPOT_SPAN)
        pooled = correlated(
            self.solver.energy, [gaussian_psf([SPOT_POOLING * c]) for c in coupling]
        )
        return pooled + np.float32(self.prior.peaks) * heights**2

    def _reweighed(self) -> tuple[Floats, Floats]:
        prior, grid = self.prior, self.problem.grid.shape
        shape, sums = empty_like(self.smoothing), row_sums(self.smoothing, grid, 5)
        variance_weight = prior.variance_weight * self.noise_variance * (self.method != "jmap")
        scalars = prior.exponent / 2 - 1, variance_weight, FLAT**2 * self.roughness
        launch(
            traces.reweigh,
            grid,
            *(self._energy(), self.smoothing, self.coverage, self.seen),
            *(self.traces.determined, self.traces.log_determinant),
            tuple(map(np.float32, scalars)),
            *(Scratch(2, grid[2]), shape, sums),
        )
        sums = totals(sums)
        if prior.is_smooth:
            sums[traces.SHAPED_ENERGY] = float(np.sum(shape * self.solver.energy * self.seen))
        return shape, sums

    def _hyperparameters(self, misfit: float, sums: Floats) -> tuple[float, float]:
        """σ², and the factor on the prior's weights (equation 16)."""
        count, first_guess = self.problem.count, self.problem.observation.noise_sd**2
        energy = float(sums[traces.SHAPED_ENERGY])
        if self.method == "jmap":
            in_noise, in_image = float(count), float(count)
        else:
            in_image = self.prior.prior_factor * float(sums[traces.DETERMINED])
            in_noise = max(count - self.determined - 1, 0.02 * count)
        if self.method == "vb":
            misfit, in_noise = misfit + PRIOR_PIXELS * first_guess, in_noise + PRIOR_PIXELS
            energy += PRIOR_PIXELS * self.roughness ** (self.prior.exponent / 2)
            in_image += PRIOR_PIXELS
        variance = max(misfit / in_noise, first_guess * MIN_NOISE**2)
        return variance, variance * in_image / max(energy, 1e-30)

    def variance(self) -> Floats:
        """The posterior variance of each pixel, on the host."""
        coverage = np.maximum(self.coverage, np.float32(1e-3))

        def trace(blur: Circulant) -> Floats:
            is_usual = blur is self.problem.whitened_blur
            own = self.traces if is_usual else Traces.of(blur, self.solver.prior_power)
            return own.at(own.variance, self.smoothing, coverage)

        return on_host(self.noise_variance / coverage * self.problem.locally(trace))
