"""Poisson denoising, from the image to the result."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from ...core.arrays import Floats
from ...core.notes import Note
from ...core.steps import Step, StopReason
from ...estimate.camera import calibrate, whitened_source
from ...estimate.edge_model import EdgeCalibration, edge_model
from ...inference.inla import Model, Preview, covariance_at, integration_points, settled
from ...inference.laplace import FINAL, Laplace, rate_moments
from ...models.noise import NoiseModel
from ...models.observation import Observation
from ...models.options import PoissonOptions
from ...models.poisson import Counts, Field
from ..inputs import Inputs, Reading, Setup, ignored_count, ignored_pixels
from ..result import Channel
from ..solver import Data, Results, Solver, alone
from .result import Hyperparameters, PoissonDenoising

# Peak memory, measured by benchmarks/speed.py; most of it is the factor's fill.
BYTES_PER_PIXEL = 600
FIRST_PROPERNESS = 0.01
# Spikes below this many photon deviations are photons after all.
SPIKE_SDS = 6.0
# A tile's edge disturbs the result over this many correlation lengths. Where that is very far, the
# image is so flat that it does not show.
LENGTHS_REACHED, FARTHEST_REACH = 6.0, 32.0
# Whitening, and undoing it, reach about this many pixels more.
WHITENING_REACH = 8.0
CORRELATED = Note(
    "correlated-noise",
    "The noise is correlated between neighbouring pixels, as after demosaicing or resampling. "
    "This was allowed for, but a raw frame may give a better result.",
)


@dataclass(frozen=True)
class _Run:
    observation: Observation
    noise: NoiseModel
    counts: Counts
    deficit: Floats
    options: PoissonOptions
    setup: Setup

    @classmethod
    def of(
        cls, inputs: Inputs, options: PoissonOptions, noise: NoiseModel, mean: float | None = None
    ) -> "_Run":
        observation, camera = inputs.observation, noise.curve
        assert camera is not None
        photons = (whitened_source(observation, noise) - camera.zero) / camera.gain
        around = (
            observation.values * observation.scale + observation.offset - camera.zero
        ) / camera.gain
        likely = np.abs(photons - around) < SPIKE_SDS * np.sqrt(np.maximum(around, 0) + 2)
        seen = observation.observed | (observation.inside & ~observation.blank & likely)
        photons = np.where(seen, photons, 0)
        # Read noise can take a pixel below 0 counts. What is cut off there is given back nearby.
        deficit = np.maximum(-photons, 0)
        if deficit.any():
            deficit = ndimage.gaussian_filter(deficit, 3 * observation.coupling)
        counts = Counts(
            np.maximum(photons, 0).ravel(),
            seen.ravel(),
            seen.shape,
            observation.coupling,
            camera.uncertainty,
            mean,
            options.device,
        )
        observation = replace(observation, observed=seen)
        return cls(observation, noise, counts, deficit, options, inputs.setup)

    def result(
        self,
        rate: Floats,
        variance: Floats,
        hyperparameters: Hyperparameters | None = None,
        stop_reason: StopReason = StopReason.INTERRUPTED,
    ) -> PoissonDenoising:
        observation, shape, camera = self.observation, self.counts.shape, self.noise.curve
        assert camera is not None
        gain, zero = camera.gain, camera.zero
        image = gain * self.noise.filtered(rate.reshape(shape) - self.deficit, 1) + zero
        correlated = (CORRELATED,) * (self.noise.spectrum is not None)
        return PoissonDenoising(
            image=observation.restored((image - observation.offset) / observation.scale),
            variance=observation.variance(
                variance.reshape(shape) * (gain / observation.scale) ** 2
            ),
            gain=gain,
            offset=zero,
            hyperparameters=hyperparameters,
            stop_reason=stop_reason,
            options=self.options,
            setup=self.setup,
            notes=ignored_pixels(ignored_count(observation)) + correlated,
        )

    def preview(self, fit: Laplace) -> Results:
        """A pilot, with the variance that each pixel has given its neighbours."""
        variance = 1 / (4 + 2 * fit.field.precision * fit.field.links.sum(axis=0))
        return alone(self.result(*rate_moments(fit.mode, variance)))


def _even_moments(fit: Laplace) -> tuple[Floats, Floats]:
    return rate_moments(fit.mode + fit.shift, fit.variance)


@dataclass(frozen=True)
class EvenCalibration:
    """The paper's field. Called with a tile's counts, it gives their rate and its variance."""

    precision: float
    properness: float
    reach: int

    def __call__(self, counts: Counts) -> tuple[Floats, Floats]:
        links, mean = counts.even_links(), np.sqrt(counts.mean)
        field = Field(counts, links, mean, self.precision, self.properness)
        return _even_moments(Laplace(field, counts.rough_field(), self.reach, FINAL))


@dataclass(frozen=True)
class PoissonCalibration:
    """The noise and the model of a sample, whose ``mean`` count and ``precision`` these are."""

    reading: Reading
    options: PoissonOptions
    noise: NoiseModel
    mean: float
    precision: float
    moments: EvenCalibration | EdgeCalibration

    @property
    def readings(self) -> list[Reading]:
        return [self.reading]

    @property
    def halo(self) -> Floats:
        # One count's curvature is 4.
        length = np.sqrt(self.precision / 4)
        whitening = WHITENING_REACH * (self.noise.spectrum is not None) * np.array([0, 1, 1])
        return min(LENGTHS_REACHED * (length + 1), FARTHEST_REACH) + whitening

    def solve(self, inputs: Inputs) -> PoissonDenoising:
        run = _Run.of(inputs, self.options, self.noise, self.mean)
        return run.result(*self.moments(run.counts), stop_reason=StopReason.CONVERGED)


def _even_model(counts: Counts, preview: Preview) -> Generator[Step[Any], None, Model]:
    """The paper's."""
    fit = Laplace.first(counts, counts.even_links(), FIRST_PROPERNESS, counts.rough_field())
    yield Step("Learning the smoothness", 0.0, partial(preview, fit))
    fit, converged = yield from settled(fit, True, 0.01, "Learning the smoothness")
    held = EvenCalibration(fit.field.precision, fit.field.properness, fit.reach)
    return Model(fit, converged, _even_moments, lambda: held)


def _poisson_steps(
    inputs: Inputs, options: PoissonOptions
) -> Generator[Step[Results], None, PoissonCalibration]:
    run = _Run.of(inputs, options, calibrate(inputs.observation, options))
    both = options.prior == "icar"
    model = yield from (_even_model if both else edge_model)(run.counts, run.preview)
    covariance = covariance_at(model.mode, both)
    yield Step("Computing the variance", 0.0)
    points: Iterator[tuple[Laplace, float, float]] = iter([(model.mode, 0.0, 1.0)])
    if options.integration != "mode":
        points = integration_points(model.mode, covariance, options.integration)

    thetas, log_weights, mean, variance = [], [], np.zeros(()), np.zeros(())
    for fit, log_weight, progress in points:
        thetas.append((1 / fit.field.precision, fit.field.properness))
        log_weights.append(log_weight)
        share = np.exp(log_weight - np.logaddexp.reduce(log_weights))
        rate, spread = model.moments(fit)
        variance = (1 - share) * (variance + share * (rate - mean) ** 2) + share * spread
        mean = mean + share * (rate - mean)
        yield Step("Computing the variance", progress)

    # σ² is 1/τ, so its logarithm's covariance with ln d changes sign.
    log_covariance = np.pad(covariance, (0, 1 - both)) * [[1, -1], [-1, 1]]
    weights = np.exp(np.array(log_weights) - np.logaddexp.reduce(log_weights))
    field = model.mode.field
    found = Hyperparameters(
        1 / field.precision, field.properness, log_covariance, np.array(thetas), weights
    )
    reason = StopReason.of(model.converged)
    yield Step("Done", 1.0, partial(run.result, mean, variance, found, reason)).then(alone)
    learnt = run.noise, run.counts.mean, field.precision, model.held()
    return PoissonCalibration(Reading.of(inputs), options, *learnt)


class PoissonSolver(Solver[PoissonOptions, PoissonCalibration]):
    name, options_type = "denoise", PoissonOptions
    fields = ("image", "variance")
    outputs, extras = ("variance", "denoised"), ("deviation", "bounds")
    links_frames = True

    @property
    def bytes_per_pixel(self) -> float:
        return BYTES_PER_PIXEL

    def steps(self, data: Data) -> Generator[Step[Results], None, PoissonCalibration]:
        options, camera = self.options, data.channels[0].camera
        if camera and options.offset is None and options.gain in (None, camera[0]):
            # A learnt offset has the read noise in it already.
            options = replace(options, gain=camera[0], offset=camera[1], read_noise=0.0)
        (inputs,) = replace(data, channels=[Channel()]).inputs(BYTES_PER_PIXEL)
        return (yield from _poisson_steps(inputs, options))

    def solve(
        self, calibration: PoissonCalibration, inputs: Mapping[int, Inputs], scribbles: Any
    ) -> list[PoissonDenoising]:
        return list(map(calibration.solve, inputs.values()))
