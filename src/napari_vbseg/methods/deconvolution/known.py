"""Deconvolution with a known PSF."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...backend import on_host, pixelwise, recycling
from ...core.arrays import Floats
from ...core.steps import Step, StopReason
from ...core.validation import InputError
from ...estimate.crops import informative_crops
from ...estimate.floor import darkest_level
from ...estimate.flux import with_local_flux
from ...estimate.image_prior import suited_prior
from ...estimate.noise import refitted_noise
from ...estimate.textured_restoration import TextureStage
from ...inference.restoration import Restoration
from ...models.gradient_prior import PRIORS, ImagePrior
from ...models.noise import NoiseModel
from ...models.options import DeconvolveOptions
from ...models.problem import Problem
from ...operators.pointwise import change_and_spread
from ...operators.separable import correlated
from ...operators.smoothing import squared_slopes
from ...operators.varying_psf import widest_sigmas
from ..inputs import Inputs, Reading
from ..solver import Data, Results, Solver, alone
from .result import Deconvolution

# Peak memory on the padded grid, measured by benchmarks/speed.py.
BYTES_PER_PIXEL = 200
# The noise model is refitted at these iterations, once the image leaves mostly noise behind.
REFIT_NOISE_AT = (4, 10, 20, 34)
# By then the image has followed the second fit. One that settles so soon needs no more.
MIN_ITERATIONS = 13
# Each pixel's noise precision is Gamma distributed with this many degrees of freedom. Up to this
# many deviations it is left at 1, which keeps the flux of skewed photon noise.
FREEDOM, ORDINARY_SDS = 4.0, 3.5
FEW_STEPS = 4
# With these factors in equation 26, the 95% intervals cover at least 93% of each tuning picture.
FLAT_VARIANCE, EDGE_UNCERTAINTY = 0.7, 0.8
# The prior for spots flattens a faint background, which varies by this share of the mean variance.
BETWEEN_SPOTS = 0.4
# A tile's edge disturbs the result over this many deviations of the PSF, and this many pixels more.
PSF_REACH, PRIOR_REACH = 6.0, 6.0
ALL_AXES = (True, True, True)

Steps = Generator[Step[Results], None, "DeconvolutionCalibration"]


def _refit_noise(state: Restoration) -> None:
    problem, variance = refitted_noise(state.problem, state.solver.image, free_form=True)
    state.set_problem(problem, max(variance, state.noise_variance / 4))


def _discount_outliers(state: Restoration) -> None:
    """The mean of each pixel's noise precision (equation 18)."""
    problem, variance = state.problem, np.float32(state.noise_variance)
    weight, data = map(problem.device.put, (problem.weight, problem.data))
    squares = pixelwise(lambda g, seen: (g - seen) ** 2, data, state.solver.predicted)
    box = correlated(pixelwise(np.multiply, weight, squares), [np.ones(1), np.ones(3), np.ones(3)])
    least = (FEW_STEPS * problem.observation.grey_step) ** 2

    def discounted(weight: Floats, squares: Floats, box: Floats) -> Floats:
        # An outlier stands alone, unlike a spot that is not yet fitted, and is more than a few
        # photons.
        own = weight * squares
        surprise = own * (squares > least) / np.maximum((box - own) / 8, variance)
        return weight * np.minimum((FREEDOM + ORDINARY_SDS**2) / (FREEDOM + surprise), 1)

    state.weight = pixelwise(discounted, weight, squares, box)


def _variance(state: Restoration, image: Floats, texture: TextureStage | None) -> Floats:
    """Within the image. Weights that were fitted to its edges leave out where those may lie."""
    interior, coupling = state.problem.grid.interior, state.problem.observation.coupling
    variance = state.variance()[interior]
    if state.prior.exponent == 2 or state.prior.is_smooth:
        return variance
    if state.prior.peaks:
        return variance + BETWEEN_SPOTS * (texture.sd**2 if texture else float(variance.mean()))
    slopes = squared_slopes(image[interior], coupling)
    return FLAT_VARIANCE * variance + EDGE_UNCERTAINTY * np.sqrt(variance * slopes)


def _result(
    state: Restoration,
    inputs: Inputs,
    options: DeconvolveOptions,
    free_energy: Sequence[float],
    stop_reason: StopReason,
    identified: Sequence[bool] = ALL_AXES,
    texture: TextureStage | None = None,
    textured: Floats | None = None,
) -> Deconvolution:
    observation, problem = inputs.observation, state.problem
    interior, scale = problem.grid.interior, observation.scale
    image = on_host(state.solver.feasible if textured is None else textured)
    # A prior is free to dim spots, and whatever is bright under photon noise, which weighs little.
    if state.solver.floor is not None and (state.prior.peaks or problem.precision is not None):
        image = with_local_flux(problem, image, state.solver.floor)
    return Deconvolution(
        image=observation.restored(image[interior]),
        variance=observation.variance(_variance(state, image, texture)),
        residual=problem.residual_in_units(image),
        psf=inputs.shaped_psf,
        identified_axes=tuple(identified[-len(observation.shape) :]),
        noise_sd=scale * problem.noise_sd(1 / state.noise_variance),
        # The solver's values are densities of the normalised image.
        free_energy=np.array(free_energy) - problem.count * np.log(scale),
        stop_reason=stop_reason,
        options=options,
        setup=inputs.setup,
        notes=inputs.notes,
    )


def _attend_to_noise(
    state: Restoration, iteration: int, refit: Callable[[Restoration], None]
) -> None:
    if iteration in REFIT_NOISE_AT:
        refit(state)
    # After the last refit the outliers are held too, as a few would come and go without end.
    elif REFIT_NOISE_AT[0] < iteration <= REFIT_NOISE_AT[-1] + 1 and iteration % 2:
        _discount_outliers(state)


@dataclass(frozen=True)
class DeconvolutionCalibration:
    """The model of a sample, and the noise variance and prior's scale of each of its iterations."""

    reading: Reading
    prior: ImagePrior
    noise: NoiseModel
    floor: float | None
    roughness: float
    course: list[tuple[float, float]]
    texture: TextureStage | None = None

    @property
    def readings(self) -> list[Reading]:
        return [self.reading]

    @property
    def halo(self) -> Floats:
        return PSF_REACH * widest_sigmas(self.reading.psf) + PRIOR_REACH

    def solve(self, inputs: Inputs, options: DeconvolveOptions) -> Deconvolution:
        def refit(state: Restoration) -> None:
            state.set_problem(
                state.problem.under(self.noise, state.solver.image), state.noise_variance
            )

        problem = Problem.of(inputs.observation, inputs.psf).on(options.device)
        state = Restoration(problem, self.prior, options.method, self.floor, self.roughness)
        for iteration, held in enumerate(self.course, start=1):
            state.advance(1, *held)
            if options.adaptive_noise and iteration < len(self.course):
                _attend_to_noise(state, iteration, refit)
        second_stage = self.texture, self.texture(state) if self.texture else None
        return _result(state, inputs, options, (), StopReason.CONVERGED, ALL_AXES, *second_stage)


def restore(
    inputs: Inputs,
    options: DeconvolveOptions,
    identified: Sequence[bool] = ALL_AXES,
) -> Steps:
    """Restore with a prior on differences, and then with the image's own patches."""
    observation, learns_texture = inputs.observation, options.prior == "edges"
    problem = Problem.of(observation, inputs.psf).on(options.device)
    prior = PRIORS[options.prior]
    if options.prior == "edges":
        prior = suited_prior(informative_crops(observation), inputs.psf)
    # Slopes have no halos, and may go on below the darkest level in the margin.
    floor = darkest_level(observation) if options.floor and not prior.is_smooth else None
    state = Restoration(problem, prior, options.method, floor)
    energies: list[float] = []
    course, recycler = [], recycling()
    inner = problem.grid.pad(np.ones_like(observation.values))
    least_spread = float(observation.values.std(dtype=float))
    for iteration in range(1, options.max_iterations + 1):
        before = state.solver.image
        state.advance()
        energies.append(state.free_energy)
        course.append((state.noise_variance, state.scale))
        change, spread = change_and_spread(
            state.solver.image, before, inner, observation.values.size
        )
        enough = options.tolerance * max(spread, least_spread)
        converged = bool(iteration >= MIN_ITERATIONS and change <= enough + 1e-7)
        reason = StopReason.of(converged, iteration == options.max_iterations)
        snapshot = state.snapshot()
        shown = StopReason.INTERRUPTED if learns_texture else reason
        estimate = partial(_result, snapshot, inputs, options, tuple(energies), shown, identified)
        yield Step("Restoring", iteration / options.max_iterations, estimate).then(alone)
        if reason != StopReason.INTERRUPTED:
            break
        if options.adaptive_noise:
            _attend_to_noise(state, iteration, _refit_noise)
    del recycler
    texture = None
    if learns_texture:
        yield Step("Learning the texture", 0.0, estimate).then(alone)
        texture = TextureStage.learnt(state)
        second_stage = texture, texture(state)
        estimate = partial(
            _result, state, inputs, options, energies, reason, identified, *second_stage
        )
        yield Step("Learning the texture", 1.0, estimate).then(alone)
    learnt = prior, state.problem.noise, floor, state.roughness, course, texture
    return DeconvolutionCalibration(Reading.of(inputs), *learnt)


class DeconvolutionSolver(Solver[DeconvolveOptions, DeconvolutionCalibration]):
    name, options_type = "deconvolve", DeconvolveOptions
    fields = ("image", "variance", "residual")
    outputs, extras = ("deconvolved",), ("uncertainty", "residual")

    @property
    def bytes_per_pixel(self) -> float:
        return BYTES_PER_PIXEL

    def steps(self, data: Data) -> Steps:
        if data.channels[0].psf is None:
            raise InputError("deconvolve needs a PSF. To estimate one, use deconvolve_myopic.")
        (inputs,) = data.inputs(BYTES_PER_PIXEL)
        return (yield from restore(inputs, self.options))

    def solve(
        self, calibration: DeconvolutionCalibration, inputs: Mapping[int, Inputs], scribbles: Any
    ) -> list[Deconvolution]:
        return [calibration.solve(own, self.options) for own in inputs.values()]
