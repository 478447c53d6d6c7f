"""The model of a sample, held fixed for each tile of its image. Only the bias field is its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from ...backend import on_host
from ...core.arrays import Floats, Integers, Shape
from ...core.steps import finish, last
from ...core.validation import selected
from ...estimate.empirical_bayes import Schedule, adapt, first_state
from ...estimate.indications import Indications
from ...estimate.initial_colours import starts_at
from ...estimate.initial_labels import Sharpening, Start, sharpened, without_background
from ...estimate.scribble_classes import constraints_of
from ...inference.elbo import VariationalState
from ...inference.mean_field import Fit
from ...models.distributions import Gamma, HyperPosterior, Normal
from ...models.markov_field import MarkovField
from ...models.noise import NoiseModel
from ...models.options import DeconvolveOptions, Model, SegmentOptions
from ...models.problem import Problem
from ...operators.varying_blur import common_extent
from ...operators.varying_psf import widest_sigmas
from ..deconvolution.known import DeconvolutionCalibration
from ..inputs import Inputs, Reading
from ..solver import Results
from .assembly import classes_of, merged_classes
from .radiographs import indication_results
from .refine import refined, sampled
from .result import Outliers, Restored, Run
from .uneven import Classifier, class_probabilities, classified_results

# With nothing to refit, borders are where they will stay after this many iterations.
TILE_SCHEDULE = Schedule(iterations=11, learn_shading_from=3, refit_noise_at=(), balance_at=())
# No histogram is read from a tile's start, so it needs fewer steps than a whole image's.
TV_STEPS = 10
# The held distributions weigh as much as this many tiles, so that no tile moves them.
PRIOR_STRENGTH = 1e3
# A tile's edge disturbs the labels over this many deviations of the PSF, and this many pixels more.
PSF_REACH, POTTS_REACH = 2.5, 3.5
# A classifier adds at most this many pixels to that, or a tile of a volume would be mostly halo.
MAX_REACH = 48
# Colours closer than this many noise deviations are one, as they can be if a tile lacks a channel.
SAME_COLOUR = 0.1


def _firm(distribution: Gamma, count: int) -> Gamma:
    return Gamma.about(
        1 / distribution.mean, np.full(np.shape(distribution.mean), PRIOR_STRENGTH * count)
    )


@dataclass(frozen=True)
class ChannelCalibration:
    """The materials' ``hyper``, with their whole levels as means, and the class of each, from 0."""

    reading: Reading
    options: SegmentOptions
    model: Model
    sharpening: Sharpening
    noise: NoiseModel
    hyper: HyperPosterior
    potts: MarkovField | None
    unary_potentials: Floats
    within_class_sd: Floats
    classes: Integers

    @classmethod
    def of(cls, fit: Fit, run: Run, sharpening: Sharpening) -> "ChannelCalibration":
        means, mixture, hyper = fit.class_moments[0], fit.mixture, fit.posterior.hyper
        return cls(
            Reading.of(run.inputs),
            run.options,
            run.model,
            sharpening,
            mixture.problem.noise,
            hyper._replace(means=Normal(means, hyper.means.variance)),
            mixture.potts,
            mixture.unary_potentials,
            np.sqrt(fit.posterior.shading.ceiling.ravel()[:-1]),
            classes_of(means, run),
        )

    def restored(self, inputs: Inputs, extent: Shape) -> tuple[Problem, Floats]:
        """A tile's problem, and the image that its labels start from."""
        problem = Problem.of(inputs.observation, inputs.psf, self.noise.grain, extent)
        problem = problem.on(self.options.device)
        noise_sd, contrast, mean = self.sharpening
        image = on_host(last(islice(sharpened(problem, noise_sd, contrast), TV_STEPS)))
        problem = problem.under(self.noise, image)
        if mean is not None:
            observed = problem.support
            image = without_background(image, observed, inputs.observation.coupling)
            image += mean - image[observed].mean()
        return problem, image

    def first_fit(self, problem: Problem, start: Start, strokes: Integers | None) -> Fit:
        constraints = (
            None
            if strokes is None
            else constraints_of(problem.grid.pad(strokes), self.classes, start)
        )
        noise_sd = float(self.hyper.noise.mean) ** -0.5
        options = replace(self.options, model=self.model)
        mixture, posterior = first_state(problem, options, start, noise_sd, constraints)
        count = problem.weight.size
        hyper = self.hyper._replace(
            noise=_firm(self.hyper.noise, count),
            means=Normal(start.levels, 1 / (PRIOR_STRENGTH * count * self.hyper.texture.mean)),
            texture=_firm(self.hyper.texture, count),
        )
        mixture = replace(
            mixture, prior=hyper, potts=self.potts, unary_potentials=self.unary_potentials
        )
        shading = posterior.shading.limited(self.within_class_sd, reopen=True)
        return Fit(mixture, replace(posterior, hyper=hyper, shading=shading))


@dataclass(frozen=True)
class SegmentationCalibration:
    """The model of each channel, and the ``class_means`` that each had in the sample.

    Uneven materials have ``restorations`` too. A ``classifier`` takes the place of the channels.
    A radiograph needs neither, since each tile has its own background and grain.
    """

    readings: Sequence[Reading]
    options: SegmentOptions
    channels: Sequence[ChannelCalibration] = ()
    restorations: Sequence[DeconvolutionCalibration] = ()
    classifier: Classifier | None = None
    outliers: Sequence[Outliers] = ()
    class_means: Sequence[Floats] = ()
    is_radiograph: bool = False

    @classmethod
    def of(
        cls,
        runs: Sequence[Run],
        channels: Sequence[ChannelCalibration] = (),
        classifier: Classifier | None = None,
    ) -> "SegmentationCalibration":
        readings = [own.reading for own in channels] or [Reading.of(run.inputs) for run in runs]
        restorations = [run.restored.calibration for run in runs if run.restored]
        return cls(readings, runs[0].options, channels, restorations, classifier, runs[0].outliers)

    @property
    def halo(self) -> Floats:
        widest = np.max([widest_sigmas(own.psf) for own in self.readings], axis=0)
        halo = PSF_REACH * widest + POTTS_REACH
        halo = np.max([halo, *(own.halo for own in self.restorations)], axis=0)
        if self.is_radiograph:
            return halo + MAX_REACH
        return halo + (min(self.classifier.reach, MAX_REACH) if self.classifier else 0)

    def _first_state(
        self, inputs: Mapping[int, Inputs], strokes: Integers | None
    ) -> VariationalState:
        present = [self.channels[own] for own in inputs]
        extent = common_extent(own.psf for own in inputs.values())
        restored = (self.channels[own].restored(given, extent) for own, given in inputs.items())
        problems, images = zip(*restored, strict=True)
        levels = [own.hyper.means.mean for own in present]
        starts: Sequence[Start] = [Start(images[0], levels[0])]
        if len(self.channels) > 1:
            noise = np.array([own.sharpening.noise_sd for own in present])
            starts = starts_at(problems, images, np.transpose(levels) / noise, noise, SAME_COLOUR)
        triples = zip(present, problems, starts, strict=True)
        return VariationalState([own.first_fit(p, start, strokes) for own, p, start in triples])

    def runs(
        self, inputs: Mapping[int, Inputs], classes: Integers, strokes: Integers | None
    ) -> list[Run]:
        """Those of a tile's channels, restored if the sample's were."""
        model, runs = self.channels[0].model if self.channels else self.options.model, []
        for own, given in inputs.items():
            run = Run(given, self.options, model, {}, {}, classes, strokes, outliers=self.outliers)
            if self.restorations:
                held, options = (
                    self.restorations[own],
                    DeconvolveOptions(device=self.options.device),
                )
                run = replace(run, restored=Restored(held.solve(given, options), held))
            runs.append(run)
        return runs

    def solve(self, inputs: Mapping[int, Inputs], strokes: Integers | None) -> Results:
        """The channels of a tile that have ``inputs``."""
        options = self.options
        if self.is_radiograph:
            (run,) = self.runs(inputs, np.arange(2), strokes)
            return indication_results(run, Indications.of(run.inputs.observation))
        runs = self.runs(inputs, (self.classifier or self.channels[0]).classes, strokes)
        if self.classifier:
            return classified_results(runs, class_probabilities(runs[0], self.classifier))
        state, _ = last(adapt(self._first_state(inputs, strokes), options, None, TILE_SCHEDULE))
        if options.method == "gibbs":
            return finish(sampled(state.fits[0], runs[0], None))
        steps = refined(state, runs, None, options.tolerance)
        del state
        return finish(steps)

    def nearest_labels(
        self, images: Sequence[Floats], mask: Any, strokes: Integers | None
    ) -> Integers:
        """The labels of a tile in which nothing was observed."""
        if self.is_radiograph:
            return np.zeros(images[0].shape, np.uint8)
        distances = sum(
            ((image[..., None] - levels) / own.normalization.scale) ** 2
            for image, levels, own in zip(images, self.class_means, self.readings, strict=True)
        )
        classes = np.argmin(distances, axis=-1)
        if strokes is not None:
            classes = np.where(strokes > 0, strokes - 1, classes).reshape(classes.shape)
        labels = 1 + merged_classes(self.options.merge, len(self.class_means[0]))[classes]
        return labels if mask is None else labels * selected(mask)
