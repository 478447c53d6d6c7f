"""Candidate fits on a few crops, which settle the number of classes and an unknown PSF."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..core.notes import Note
from ..core.steps import Step
from ..inference.evidence import score
from ..models.observation import Observation
from ..models.options import MAX_CLASSES, MODELS, Model, SegmentOptions
from ..models.parametric_psf import ParametricPsf, search_support
from ..operators.psf import compact
from ..operators.separable import separable_if_near
from ..operators.smoothing import local_max, local_min
from ..operators.varying_psf import Psf, at_each_position
from .candidates import CandidateFit, CandidateFitter
from .empirical_bayes import FULL_SCHEDULE, SEARCH_SCHEDULE, Schedule, advantage, is_streaky
from .first_psf import first_psf
from .initial_labels import MAX_PEAKS
from .noise import passband_noise_sd

# A further class must gain this many nats a pixel. Beyond the true count, the free energy of the
# tuning scenes creeps by less.
CLEAR_GAIN = 0.025
# A phase that has under this share of the pixels cannot gain as much, and is kept on less.
RARE, SOME_GAIN = 0.05, 0.005
# A third material without a peak of its own must be rare or form bodies, and leave all of them this
# even, as a share of the smallest gap. Otherwise it is only a slice of a continuum.
EVEN_ENOUGH = 0.1
# In bodies, this share of the pixels have a square this wide round them; in layers, under 0.05.
BODY_SHARE, BODY_WIDTH = 0.2, 5
# With a shallower valley than this, no more materials than were asked for are tried.
SOME_VALLEY = 0.05
# If the estimate is further than this factor from the first PSF, the search starts again from it.
FAR_FROM_START = 1.6
# Where materials are uneven by more than this share of their contrast, their own softness cannot
# be told from the blur, and no PSF wider than a well-sampled instrument's is believed.
UNEVEN = 0.042
# A less even trial may have taken fine structure for noise, and must not pass its noise model on.
EXEMPLARY = 0.02
# A volume settles slowly, and may still be so many times as uneven after the search and after the
# full fit. Fine electrodes then reach 1.45, and nuclei and sand at least 2.6.
UNSETTLED = (3.0, 2.0)
# That PSF has a sharp core and, as real ones do, a skirt, which keeps the glow between crowded
# objects from joining them. Chosen on real nuclei, where nearby values do as well.
MILD_SIGMA, SKIRT_SHARE, SKIRT_WIDTH = 0.62, 0.33, 4.5
BLUR_UNCLEAR = Note(
    "psf-unidentified", "The blur cannot be estimated from this image, so a mild one was assumed."
)


@dataclass(frozen=True)
class ModelChoice:
    """The chosen ``trial``, the score of each class count that was tried, and the PSF to use."""

    trial: CandidateFit
    scores: dict[int, float]
    psf: Psf
    notes: tuple[Note, ...] = ()


Search = Generator[Step[Any], None, ModelChoice]


def _count_up(fitter: CandidateFitter) -> Search:
    """Add classes while the free energy gains."""
    peaks = fitter.starts.peaks
    counts = range(max(peaks - 1, 2), MAX_PEAKS + 1)
    trials = yield from fitter.several_trials([1, *(n for n in counts if n <= peaks + 1)])
    best = trials[1]
    scores, richest = {1: score(best.fit)}, None
    for classes in counts:
        trial = trials.get(classes) or (yield from fitter.trial(classes))
        gain = advantage(trial.fit, best.fit)
        if classes <= peaks:
            richest = trial
            # With too few classes the shading imitates the missing ones, and may do so well. What
            # counts against it is the large model error, which only its own noise model has.
            gain = max(gain, score(trial.fit) - score(best.fit))
            # Cupping gives one material two peaks, but neither a gain nor a step between them.
            wanted = gain > 0 or (trial.is_plain and gain + fitter.starts.valley(peaks) > 0)
        elif classes == 2:
            wanted = gain > _needed_gain(trial) or trial.is_plain
        else:
            is_rare = gain > CLEAR_GAIN and _has_rare_phase(trial) and _is_even(trial)
            wanted = is_rare or _adds_a_material(trial, gain)
        scores[classes] = scores[best.classes] + gain
        if wanted and trial.gaps.all():
            best = trial
        elif classes >= peaks:
            break
    # A peak that holds most pixels can be cut into several before a rare phase gets a class.
    richest = richest if richest and richest.classes > best.classes else best
    levels = richest.distinct_levels
    if 1 < len(levels) < richest.classes and len(levels) != best.classes:
        fewer = yield from fitter.trial(len(levels), levels)
        gain = max(-advantage(best.fit, fewer.fit), score(fewer.fit) - score(best.fit))
        if fewer.is_plain and gain > np.sign(fewer.classes - best.classes) * CLEAR_GAIN:
            best, scores[fewer.classes] = fewer, scores[best.classes] + gain
    return ModelChoice(best, scores, fitter.problem.blur.psf)


def _has_rare_phase(trial: CandidateFit) -> bool:
    """A rare class between two others is more likely their blurred border, and does not count."""
    means, _, sizes = trial.fit.class_moments
    is_extreme = np.argmin(sizes) in (np.argmin(means), np.argmax(means))
    return bool(is_extreme and sizes.min() < RARE * sizes.sum())


def _needed_gain(trial: CandidateFit) -> float:
    return SOME_GAIN if _has_rare_phase(trial) else CLEAR_GAIN


def _is_even(trial: CandidateFit) -> bool:
    return bool(trial.misfit < EVEN_ENOUGH * trial.gaps.min())


def is_exemplary(trial: CandidateFit) -> bool:
    """Whether the materials are so even that crops tell the model of their whole image."""
    # Under streaky noise borders move slowly, and a fitted Potts field would keep pores too small.
    if is_streaky(trial.fit.mixture.problem):
        return False
    is_ordered = bool(np.all(np.diff(trial.fit.class_moments[0]) > 0))
    return trial.classes > 1 and is_ordered and trial.misfit <= EXEMPLARY * trial.contrast


def _adds_a_material(trial: CandidateFit, gain: float) -> bool:
    """Whether the last class that was added is plainly there, as bodies rather than as borders."""
    if gain <= CLEAR_GAIN or not trial.is_plain or not _is_even(trial):
        return False
    problem, labels = trial.fit.mixture.problem, trial.fit.labels
    window = np.where(problem.observation.coupling == 1, BODY_WIDTH, 1)
    deep = local_min(labels, window) == local_max(labels, window)
    inner = np.bincount(labels[deep & (problem.support)], minlength=trial.classes)
    return bool(np.all(inner > BODY_SHARE * trial.fit.class_moments[2]))


def _may_be_a_layer(trial: CandidateFit, fitter: CandidateFitter) -> bool:
    """Among even materials, a spare class lives on as a thin layer in their borders."""
    return trial.classes > max(fitter.starts.peaks, 2) and _is_even(trial)


def _count_down(fitter: CandidateFitter, classes: int, may_add: bool = True) -> Search:
    """The given number of classes, less any that the image does not have.

    If it plainly has more, they are all fitted, and grouped afterwards. A material that is left out
    would be imitated by a pattern of the others, and would spoil the PSF.
    """
    best = yield from fitter.trial(classes)
    while (
        may_add
        and 1 < best.classes < MAX_PEAKS
        and fitter.starts.valley(best.classes + 1) > SOME_VALLEY
    ):
        more = yield from fitter.trial(best.classes + 1)
        if not _adds_a_material(more, advantage(more.fit, best.fit)):
            break
        best = more
    if best.classes > classes:
        return ModelChoice(best, {}, fitter.problem.blur.psf)
    scores: dict[int, float] = {}
    while not best.is_plain or _may_be_a_layer(best, fitter):
        fewer = yield from fitter.trial(best.classes - 1)
        gain = advantage(best.fit, fewer.fit)
        scores[fewer.classes] = scores.setdefault(best.classes, score(best.fit)) - gain
        if best.gaps.all() and (best.classes <= fitter.starts.peaks or gain > _needed_gain(best)):
            break
        best = fewer
    return ModelChoice(best, scores, fitter.problem.blur.psf)


def _search(
    crops: Observation, psf: Psf | ParametricPsf, options: SegmentOptions, schedule: Schedule
) -> Search:
    fitter = CandidateFitter(crops, psf, options, schedule)
    yield from fitter.prepare("Sharpening a sample")
    if options.n_classes is None:
        return (yield from _count_up(fitter))
    # An image has no more materials than grey values.
    values = 1 + round(1 / max(crops.grey_step, 1 / MAX_CLASSES))
    return (yield from _count_down(fitter, min(options.n_classes, values)))


def _credible_optics(trial: CandidateFit, slack: float) -> ParametricPsf | None:
    return trial.optics if trial.misfit <= slack * UNEVEN * trial.contrast else None


def _within(crops: Observation, psf: Psf) -> Psf:
    return at_each_position(lambda own: compact(own, crops.values.shape), psf)


def _with_psf(crops: Observation, psf: Psf, options: SegmentOptions, schedule: Schedule) -> Search:
    found = yield from _search(crops, _within(crops, psf), options, schedule)
    return replace(found, psf=psf)


def _fitted_again(
    crops: Observation, optics: ParametricPsf, found: ModelChoice, options: SegmentOptions
) -> Search:
    """The classes that were ``found``, from a start that was restored with their PSF."""
    fitter = CandidateFitter(crops, optics.cropped(), options)
    yield from fitter.prepare("Sharpening a sample")
    again = yield from _count_down(fitter, found.trial.classes, may_add=False)
    return replace(again, scores=found.scores)


def mild_psf(observation: Observation, at_most: Floats) -> Floats:
    """The PSF that is assumed if none can be estimated. Its core is ``at_most`` so wide."""
    support, sigmas = search_support(observation), np.minimum(at_most, MILD_SIGMA)
    core, skirt = (ParametricPsf.gaussian(support, n * sigmas).psf for n in (1, SKIRT_WIDTH))
    return compact((1 - SKIRT_SHARE) * core + SKIRT_SHARE * skirt)


def select_model(crops: Observation, psf: Psf | None, options: SegmentOptions) -> Search:
    """Choose what ``psf`` and ``options`` leave open."""
    if psf is not None:
        return (yield from _with_psf(crops, psf, options, FULL_SCHEDULE))

    first = first_psf(crops, passband_noise_sd(crops))
    found = yield from _search(crops, first, options, SEARCH_SCHEDULE)
    slacks = UNSETTLED if crops.coupling[0] else (1, 1)
    if optics := _credible_optics(found.trial, slacks[0]):
        # A start that was restored with a nearly right PSF leads closer still.
        if np.abs(optics.parameters - first.parameters)[:3].max() > np.log(FAR_FROM_START):
            found = yield from _search(crops, optics.cropped(), options, FULL_SCHEDULE)
        else:
            found = yield from _fitted_again(crops, optics, found, options)
        optics = _credible_optics(found.trial, slacks[1])
    if optics:
        return replace(found, psf=compact(separable_if_near(optics.psf)))
    mild = mild_psf(crops, (found.trial.optics or first).sigmas)
    found = yield from _with_psf(crops, mild, options, SEARCH_SCHEDULE)
    return replace(found, notes=(BLUR_UNCLEAR,))


def compare_models(
    crops: Observation, found: ModelChoice, options: SegmentOptions
) -> Generator[Step[Any], None, dict[Model, float]]:
    """The score of each of the four models, with the classes and the PSF that were ``found``."""
    fitter = CandidateFitter(crops, _within(crops, found.psf), options)
    yield from fitter.prepare(
        "Comparing the models", found.trial.fit.mixture.problem.noise.grain > 0
    )
    fits = {}
    for model in MODELS:
        fitter.options = replace(options, model=model)
        fits[model] = (yield from fitter.trial(found.trial.classes)).fit
    usual = fits[SegmentOptions.model]
    return {model: score(usual) - advantage(usual, fit) for model, fit in fits.items()}
