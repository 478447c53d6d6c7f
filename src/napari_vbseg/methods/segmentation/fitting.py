"""From the inputs to an adapted model. Grey values and colours start in ways of their own."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Integers
from ...core.steps import Step, Work
from ...estimate.candidates import CandidateFit, CandidateFitter
from ...estimate.crops import informative_crops
from ...estimate.empirical_bayes import FULL_SCHEDULE, WARM_SCHEDULE, adapt, first_fit
from ...estimate.initial_colours import joint_starts
from ...estimate.initial_labels import Sharpening, grouped
from ...estimate.known_classes import KnownClasses
from ...estimate.model_selection import ModelChoice, compare_models, is_exemplary, select_model
from ...estimate.scribble_classes import constraints_of
from ...inference.elbo import VariationalState
from ...models.options import MAX_CLASSES, SegmentOptions
from ...operators.varying_blur import common_extent
from ..inputs import Inputs
from ..solver import Results
from .refine import refined, sampled, variational_results
from .result import Checkpoint, Run
from .uneven import is_uneven, with_restoration


def _selected_on_crops(
    inputs: Inputs, options: SegmentOptions
) -> Generator[Step[Any], None, tuple[Run, ModelChoice]]:
    """Settle the PSF, the class count and the model on a few crops."""
    crops = informative_crops(inputs.observation)
    found = yield from select_model(
        crops, None if inputs.setup.psf is None else inputs.psf, options
    )
    model, scores = options.model, {}
    if model == "auto":
        scores = yield from compare_models(crops, found, options)
        model = max(scores, key=scores.__getitem__)
    inputs = replace(inputs, psf=found.psf, notes=inputs.notes + found.notes)
    return Run(inputs, options, model, found.scores, scores), found


def first_trial(inputs: Inputs, options: SegmentOptions) -> Work[tuple[Run, CandidateFit]]:
    """The best fit to the crops of one channel, with as many classes as any known levels have."""
    given, counted = inputs.setup.levels or (), options
    if len(given) > 1:
        known = KnownClasses.of(given, inputs.observation)
        count = len(known.levels) + sum(not group for group in given)
        counted = replace(options, n_classes=min(count, MAX_CLASSES), merge=())
    run, found = yield from _selected_on_crops(inputs, counted)
    return replace(run, options=options), found.trial


def fitted_to_one_channel(
    run: Run, trial: CandidateFit
) -> Generator[Step[Results], None, tuple[Run, CandidateFit]]:
    """A model of the whole image, from the `first_trial`."""
    inputs, options = run.inputs, run.options
    observation, given = inputs.observation, inputs.setup.levels
    known = KnownClasses.of(given, observation) if given else None
    levels = np.sort(trial.fit.class_moments[0])
    # An earlier image that lacked a class, as a sound part lacks pores, must not hide it here.
    if given and known and (len(given) == 1 or not all(given)) and len(levels) > len(known.levels):
        known = None
    matching = known.matching(levels) if known else None
    is_foreign = known is not None and matching is None
    problem = trial.fit.mixture.problem
    is_final = problem.observation is observation and inputs.setup.psf is not None

    def numbered(trial: CandidateFit) -> Run:
        most = options.n_classes or (len(given) if given and len(given) > 1 else MAX_CLASSES)
        if not known and trial.classes <= most:
            return run
        means, _, sizes = trial.fit.class_moments
        if not known:
            return replace(run, classes=grouped(means, sizes, most))
        ranks = np.argsort(np.argsort(means))
        materials = known.nearest(means) if matching is None else matching[ranks]
        return replace(run, classes=known.classes[materials])

    if is_foreign or not is_final or options.model == "auto":
        fitter = CandidateFitter(observation, run.inputs.psf, replace(options, model=run.model))
        fitter.problem = fitter.problem.on(options.device)
        is_alike = options.model != "auto" and not is_foreign and is_exemplary(trial)
        example = trial.fit if is_alike else None
        iterations = (FULL_SCHEDULE if example is None else WARM_SCHEDULE).iterations
        yield from fitter.prepare("Sharpening", problem.noise.grain > 0)
        if known and is_foreign:
            trials = fitter.adapted(known.start(fitter.starts.image, fitter.problem.support))
        else:
            trials = fitter.trials(len(levels), levels, example)
        for done, trial in enumerate(trials, start=1):
            estimate = partial(
                variational_results, VariationalState([trial.fit]), [numbered(trial)]
            )
            yield Step("Learning the materials", done / iterations, estimate)
        # Under the final PSF, a class that only made up for the first one becomes a copy.
        while not known and trial.classes > 2 and not trial.gaps.all():
            trial = yield from fitter.trial(trial.classes - 1)
    return numbered(trial), trial


def mixture_steps(
    run: Run, trial: CandidateFit, samples: bool
) -> Generator[Step[Results], None, tuple[VariationalState, Checkpoint]]:
    """From `fitted_to_one_channel` to the end. A Gibbs run ``samples`` unless strokes follow."""
    state, fit = VariationalState([trial.fit]), trial.fit
    checkpoint: Any = Checkpoint(
        run, trial.start.image, trial.sharpening, fit.mixture, fit.posterior
    )
    del trial, fit
    if run.options.method == "vb":
        steps = refined(state, [run], checkpoint, run.options.tolerance)
        # With no name left for them, their memory is freed after one step.
        del state, checkpoint
        state, checkpoint = yield from steps
    elif samples:
        yield from sampled(state.fits[0], run, checkpoint)
    return state, checkpoint


def _prepared(
    channels: Sequence[Inputs], options: SegmentOptions
) -> Generator[Step[Any], None, tuple[list[Run], list[CandidateFitter], int]]:
    """Each channel's PSF and restored start on one grid, and the most classes that one shows."""
    runs, counts, alone = [], [], replace(options, n_classes=None, merge=())
    for inputs in channels:
        run, found = yield from _selected_on_crops(inputs, alone)
        runs.append(replace(run, options=options, scores={}))
        counts.append(found.trial.classes)
    extent, fitters = common_extent(run.inputs.psf for run in runs), []
    for run in runs:
        inputs = run.inputs
        fitters.append(CandidateFitter(inputs.observation, inputs.psf, options, extent=extent))
        fitters[-1].problem = fitters[-1].problem.on(options.device)
        yield from fitters[-1].prepare("Sharpening", grainy=False)
    return runs, fitters, max(counts)


def fitted_to_channels(
    channels: Sequence[Inputs], options: SegmentOptions, strokes: Integers | None
) -> Generator[Step[Results], None, tuple[list[Run], VariationalState, list[Sharpening]]]:
    """A model of several channels. Each has its own PSF, noise and levels."""
    runs, fitters, fewest = yield from _prepared(channels, options)
    painted = None if strokes is None else fitters[0].problem.grid.pad(strokes).astype(np.uint8)
    known = [own.setup.levels or () for own in channels] if channels[0].setup.levels else None
    starts, classes = joint_starts(fitters, options.n_classes, fewest, known, painted)
    runs = [replace(run, classes=classes, strokes=strokes) for run in runs]
    constraints = None if painted is None else constraints_of(painted, classes, starts[0])
    pairs = zip(fitters, starts, strict=True)
    fits = (
        first_fit(own.problem, options, start, own.noise_sd, constraints) for own, start in pairs
    )
    for done, (state, _) in enumerate(adapt(VariationalState(list(fits)), options), start=1):
        estimate = partial(variational_results, state, runs)
        yield Step("Learning the materials", done / FULL_SCHEDULE.iterations, estimate)
    sharpenings = [own.sharpening() for own in fitters]
    trials = map(CandidateFit, starts, sharpenings, state.fits, [None] * len(runs))
    if any(map(is_uneven, runs, trials)):
        for number, run in enumerate(runs):
            runs[number] = yield from with_restoration(run)
    return runs, state, sharpenings
