"""Adapted fits of one image, with any number of classes, from one restored start."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..backend import cached_property, mapped, on_host
from ..core.arrays import Floats, Shape
from ..core.steps import Step, Work
from ..inference.elbo import VariationalState
from ..inference.mean_field import Fit
from ..models.noise import NoiseModel
from ..models.observation import Observation
from ..models.options import SegmentOptions
from ..models.parametric_psf import ParametricPsf
from ..models.problem import Problem
from ..operators.varying_psf import Psf
from .empirical_bayes import (
    FULL_SCHEDULE,
    WARM_SCHEDULE,
    Schedule,
    adapt,
    advantage,
    first_state,
    warm_started,
)
from .initial_labels import TV_STEPS, Sharpening, Start, Starts, contrast_of, sharpened
from .noise import grain_sd, passband_noise_sd
from .packing import is_packing
from .within_class_sd import within_class_sd

# Rival starts run side by side for this many iterations, before the better one goes on alone.
RACE = 10
# Levels closer than this share of the image's range are one.
SAME_LEVEL = 0.005
# Grey steps of more than this share of the range may each be a material, as in a label image.
TERRACE = 0.1
# A step of this many noise deviations is a border between materials without further test.
PLAINLY_APART = 2.2
# A level with under this share of the pixels of either neighbour is a layer between them.
LAYER = 0.02
# The image itself shows at least this share of the step between two real classes.
SEEN = 0.1
# Grain counts when it is this many times as strong as the high frequencies foretell.
GRAINY = 2.0
# A grainy image has one peak, so borders are plain only while this share of it is one class.
GRAINY_BULK = 0.8
# Grain is about this much stronger still below the band in which it is measured.
GRAIN_BELOW_BAND = 1.5


@dataclass(frozen=True)
class CandidateFit:
    """An adapted fit, the ``start`` that it came from, and its PSF if that was estimated."""

    start: Start
    sharpening: Sharpening
    fit: Fit
    optics: ParametricPsf | None

    @property
    def classes(self) -> int:
        return len(self.fit.counts)

    @property
    def gaps(self) -> Floats:
        """The distances between neighbouring levels; 0 if a class is empty or spurious."""
        means, _, sizes = self.fit.class_moments
        gaps = np.diff(np.sort(means))
        observation = self.fit.mixture.problem.observation
        # Under little noise, rounding turns one drifting level into terraces a grey step apart.
        is_terraced = len(gaps) > 1 and observation.noise_sd < observation.grey_step < TERRACE
        least = max(SAME_LEVEL, 1.5 * observation.grey_step * is_terraced)
        # Too wide a PSF rings, and each ring takes a class that the image itself contradicts.
        rings = (
            self.optics
            and sizes.all()
            and np.any(np.diff(self._seen[np.argsort(means)]) < SEEN * gaps)
        )
        return gaps * (sizes.all() and np.all(gaps > least) and not rings)

    @cached_property
    def _seen(self) -> Floats:
        """The mean of the image itself under each class; NaN if it is empty."""
        problem = self.fit.mixture.problem
        observed = problem.observation.observed
        labels = self.fit.labels[problem.grid.interior][observed]
        sums = np.bincount(labels, problem.observation.values[observed], self.classes)
        sizes = np.bincount(labels, minlength=self.classes)
        return sums / np.where(sizes, sizes, np.nan)

    @property
    def contrast(self) -> float:
        """How far apart the classes are in the image itself.

        Their levels would flatter too wide a PSF, which shrinks objects and makes them brighter.
        """
        return float(np.nanmax(self._seen) - np.nanmin(self._seen))

    @cached_property
    def misfit(self) -> float:
        """How far the worst class is from an even material, beyond the noise."""
        return float(within_class_sd(self.fit, borders_too=True).max())

    @property
    def _noise_sd(self) -> float:
        return self.fit.mixture.problem.noise_sd(float(self.fit.posterior.hyper.noise.mean))

    @property
    def distinct_levels(self) -> Floats:
        """With those joined that differ by little more than noise, and without a border's layer."""
        means, _, sizes = self.fit.class_moments
        order = np.argsort(means)
        groups = np.cumsum(
            np.diff(means[order], prepend=means.min()) > PLAINLY_APART * self._noise_sd
        )
        totals, sums = (np.bincount(groups, own[order]) for own in (sizes, sizes * means))
        is_layer = totals < LAYER * np.minimum(np.append(0, totals[:-1]), np.append(totals[1:], 0))
        return (sums / np.maximum(totals, 1))[(totals > 0) & ~is_layer]

    @property
    def is_plain(self) -> bool:
        """Whether every border is a step that noise could not have made."""
        fit, noise_sd = self.fit, self._noise_sd
        if fit.mixture.problem.noise.grain and fit.counts.max() < GRAINY_BULK * fit.counts.sum():
            return False
        order, observed = np.argsort(fit.class_moments[0]), fit.mixture.problem.support
        for darker, brighter in pairwise(order):
            # The bias field can hold two means apart although the classes meet without a step.
            meeting = fit.probability[darker] * fit.probability[brighter] * observed
            step = np.sum(meeting * (fit.levels[brighter] - fit.levels[darker]))
            if step <= PLAINLY_APART * noise_sd * meeting.sum():
                return False
        return bool(self.gaps.all())


class CandidateFitter:
    """One observation and its PSF, which is estimated if it is parametric. Call `prepare` first."""

    starts: Starts

    def __init__(
        self,
        observation: Observation,
        psf: Psf | ParametricPsf,
        options: SegmentOptions,
        schedule: Schedule = FULL_SCHEDULE,
        extent: Shape | None = None,
    ) -> None:
        self.schedule = schedule
        self.optics = psf if isinstance(psf, ParametricPsf) else None
        taps = psf.psf if isinstance(psf, ParametricPsf) else psf
        self.problem = Problem.of(observation, taps, extent=extent)
        self.options, self.noise_sd = options, passband_noise_sd(observation)
        self.contrast = contrast_of(self.problem)

    def prepare(self, stage: str, grainy: bool | None = None) -> Iterator[Step[Any]]:
        """Restore the start, and settle whether the image is ``grainy`` unless that is known."""
        observation = self.problem.observation
        if not grainy:
            yield from self._sharpen(stage)
        # Normal texture with a single peak in the histogram is no structure, however coarse. Fibres
        # look the same, but for the regular distance between them.
        if grainy or (grainy is None and self.starts.peaks == 1 and not is_packing(observation)):
            grain = grain_sd(observation)
            if grainy or grain > GRAINY * self.noise_sd:
                self.noise_sd = GRAIN_BELOW_BAND * max(grain, self.noise_sd)
                self.problem = replace(self.problem, noise=NoiseModel(grain=self.noise_sd**2))
                yield from self._sharpen(stage)

    def _sharpen(self, stage: str) -> Iterator[Step[Any]]:
        images = sharpened(self.problem, self.noise_sd, self.contrast)
        for done, image in enumerate(images, start=1):  # noqa: B007
            yield Step(stage, done / TV_STEPS)
        self.starts = Starts(self.problem, on_host(image))

    def sharpening(self, mean: float | None = None) -> Sharpening:
        return Sharpening(self.noise_sd, self.contrast, mean)

    def trials(
        self, classes: int, hint: Floats | None = None, example: Fit | None = None
    ) -> Iterator[CandidateFit]:
        """One trial for each iteration of the adaptation, which an ``example`` shortens."""
        starts = self.starts.candidates(classes, self.options.shading, hint)
        rivals = [self.adapted(candidate, example) for candidate in starts]
        if len(rivals) > 1:
            for _ in range(RACE):
                plain, rare = mapped(next, rivals)
                yield plain
            rivals = rivals[advantage(rare.fit, plain.fit) > 0 :]
        yield from rivals[0]

    def trial(self, classes: int, levels: Floats | None = None) -> Work[CandidateFit]:
        """From these ``levels``, or else from the histogram."""
        trials = (
            self.trials(classes)
            if levels is None
            else self.adapted(Start(self.starts.image, levels))
        )
        stage = f"Trying {classes} material{'s' * (classes > 1)}"
        for done, trial in enumerate(trials, start=1):  # noqa: B007
            yield Step(stage, done / self.schedule.iterations)
        return trial

    def several_trials(self, counts: Sequence[int]) -> Work[dict[int, CandidateFit]]:
        """One for each of these numbers of classes, all at once."""
        # The slowest come first, so that the threads finish together.
        counts = sorted(counts, reverse=True)
        each, stage = list(map(self.trials, counts)), f"Trying up to {counts[0]} materials"
        for done in range(1, self.schedule.iterations + 1):
            trials = mapped(next, each)
            yield Step(stage, done / self.schedule.iterations)
        return dict(zip(counts, trials, strict=True))

    def adapted(self, first: Start, example: Fit | None = None) -> Iterator[CandidateFit]:
        state = first_state(self.problem, self.options, first, self.noise_sd)
        if example is None:
            fit, schedule = Fit(*state), self.schedule
        else:
            fit, schedule = warm_started(*state, first.image, example), WARM_SCHEDULE
        # A single class has no borders to tell the PSF, and grain would be taken for them.
        optics = self.optics if len(first.levels) > 1 and not self.problem.noise.grain else None
        is_flattened = first.image is not self.starts.image
        mean = float(first.image[self.problem.support].mean()) if is_flattened else None
        sharpening = self.sharpening(mean)
        steps = adapt(VariationalState([fit]), self.options, optics, schedule)
        return (CandidateFit(first, sharpening, state.fits[0], psf) for state, psf in steps)
