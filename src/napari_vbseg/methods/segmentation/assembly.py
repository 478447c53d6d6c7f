"""From the materials of a fit to the numbered classes of a result."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...backend import on_host
from ...core.arrays import Booleans, Floats, Integers, which_largest
from ...core.notes import Note
from ...core.steps import StopReason
from ...estimate.flux import flux_gain
from ...estimate.thin_structures import ThinStructures
from ...inference.summary import Summary
from ...models.observation import Observation
from ...models.options import SegmentOptions
from ...operators.stencil import SQUARE, dilated, eroded
from .result import AnyCheckpoint, Checkpoint, Run, Segmentation

# The share of a pixel's light that is observed, below which nothing is known of it.
UNREACHED = 4e-4
EMPTY_CLASS = "empty-class"


def contours_of(labels: Integers, coupling: Floats) -> Booleans:
    """The papers' c(r). The edge of the mask is no contour."""
    contours = np.zeros(labels.shape, bool)
    for axis in np.flatnonzero(coupling):
        along, marked = np.moveaxis(labels, axis, 0), np.moveaxis(contours, axis, 0)
        change = (along[1:] != along[:-1]) & (along[1:] > 0) & (along[:-1] > 0)
        marked[1:] |= change
        marked[:-1] |= change
    return contours


Channels = Sequence[tuple[Summary, Run]]


def classes_of(means: Floats, run: Run) -> Integers:
    """The label, from 0, of each material with these ``means``.

    Where more were asked for, a spare label goes below them for dark padding. So does one below a
    lone material, which then reads as a solid without pores. The others go on top.
    """
    if run.classes is not None:
        return run.classes
    if run.outliers:
        return np.argsort(np.argsort(means)) + int(run.outliers[0].sign < 0)
    observation = run.inputs.observation
    low = np.any(observation.source[observation.blank] < observation.offset)
    spare = (run.options.n_classes or 0) > len(means) and (low or len(means) == 1)
    return np.argsort(np.argsort(means)) + int(spare)


def _class_count(classes: Integers, run: Run) -> int:
    painted = 0 if run.strokes is None else int(run.strokes.max())
    known = len(run.inputs.setup.levels or ())
    last = max([int(classes.max()), *(own.label for own in run.outliers)])
    return max(run.options.n_classes or 0, last + 1, painted, known)


def _pooled(
    means: Floats, variances: Floats, sizes: Floats, classes: Integers, count: int
) -> tuple[Floats, Floats]:
    """The moments of each class, from those of its parts; NaN for a class without any."""
    pooled = np.full((2, count), np.nan)
    for k in np.unique(classes):
        own = classes == k
        shares = (sizes[own] + 1e-9) / np.sum(sizes[own] + 1e-9)
        mean = shares @ means[own]
        pooled[:, k] = mean, shares @ (variances[own] + (means[own] - mean) ** 2)
    return pooled[0], pooled[1]


def _class_moments(summary: Summary, run: Run, classes: Integers) -> tuple[Floats, Floats]:
    """In the input's units. A class that the image lacks is put at an end of the image's range."""
    observation, known = run.inputs.observation, run.inputs.setup.levels or ()
    found = summary.class_means * observation.scale + observation.offset
    spreads = summary.class_variances * observation.scale**2
    sizes = summary.probability.sum(axis=(1, 2, 3), dtype=float)
    means, variances = _pooled(found, spreads, sizes, classes, _class_count(classes, run))
    lacking, present = np.flatnonzero(np.isnan(means)), np.unique(classes)
    if lacking.size:
        low, high = observation.extremes
        ends = min(low, *found), max(high, *found)
        means[lacking] = np.interp(lacking, present, means[present], *ends)
        for k in lacking[lacking < len(known)]:
            means[k] = np.mean(known[k] or means[k])
        for own in run.outliers:
            means[own.label] = own.level * observation.scale + observation.offset
        variances[lacking] = spreads.min()
    return means, variances


def _summed(probabilities: Sequence[Floats], classes: Integers, count: int) -> Floats:
    sums = np.zeros((count, *probabilities[0].shape), np.float32)
    for k, probability in zip(classes, probabilities, strict=True):
        sums[k] += probability
    return sums


def _any(masks: Iterable[Booleans]) -> Booleans:
    return reduce(np.logical_or, masks)


def _assign(probabilities: Floats, where: Booleans, classes: Integers) -> None:
    probabilities[:, where] = classes == np.arange(len(probabilities))[:, None]


def _nearest_classes(channels: Channels, classes: Integers, where: Booleans) -> Integers:
    distances: Any = 0
    for summary, run in channels:
        observation, (means, _) = run.inputs.observation, _class_moments(summary, run, classes)
        gaps = (observation.source[where] - means[:, None]) / observation.scale
        distances += np.where(np.isfinite(gaps), gaps, 0) ** 2
    return np.argmin(distances, axis=0)


def _probabilities(channels: Channels, classes: Integers, count: int) -> Floats:
    (summary, run), observations = channels[0], [run.inputs.observation for _, run in channels]
    interior, observed = summary.problem.grid.interior, _any(o.observed for o in observations)
    probabilities = _summed([q[interior] for q in summary.probability], classes, count)
    # Beyond the reach of all data the mean field is as sure as ever, of whatever it started with.
    reached = _any(on_host(own.problem.gram.coverage[interior] >= UNREACHED) for own, _ in channels)
    unreached = observations[0].inside & ~observed & ~reached
    if unreached.any():
        shares = probabilities[:, observed].mean(axis=1)
        probabilities[:, dilated(eroded(unreached, SQUARE), SQUARE)] = shares[:, None]
    # Padding and saturation go to the class whose level is nearest.
    blank = _any(own.blank for own in observations) & ~observed
    if blank.any():
        _assign(probabilities, blank, _nearest_classes(channels, classes, blank))
    for bodies in run.outliers:
        _assign(probabilities, bodies.region(observations[0]), np.array([bodies.label]))
    if run.strokes is not None:
        _assign(probabilities, run.strokes > 0, run.strokes[run.strokes > 0] - 1)
    return probabilities


def merged_classes(groups: Sequence[Sequence[int]], count: int) -> Integers:
    """The label, from 0, that each class goes by: the lowest of those that it is merged with."""
    targets = np.arange(count)
    for group in groups:
        joined = np.isin(targets, [targets[label - 1] for label in group if label <= count])
        targets[joined] = targets[joined].min(initial=count)
    return targets


def empty_notes(sizes: Floats | Integers, options: SegmentOptions) -> tuple[Note, ...]:
    kept = merged_classes(options.merge, len(sizes)) == np.arange(len(sizes))
    return tuple(
        Note(EMPTY_CLASS, f"Class {k + 1} is empty.") for k in np.flatnonzero(kept & (sizes == 0))
    )


def _likeliest(probabilities: Floats, observation: Observation) -> tuple[Integers, Integers]:
    """The labels, and how many pixels have each."""
    labels = (1 + which_largest(probabilities)).view(np.uint8) * observation.inside
    return labels, np.array([np.count_nonzero(labels == k + 1) for k in range(len(probabilities))])


def _with_all_light(summary: Summary) -> Floats:
    """The image, with what stands above the darkest material scaled to the light that was seen.

    Under photon noise bright pixels weigh little, and a spot that is no plateau would lose some.
    """
    problem, darkest = summary.problem, summary.class_means.argmin()
    if problem.precision is None:
        return summary.image
    floor, observed = np.float32(summary.class_means[darkest]), problem.observation.observed
    above = (summary.image - floor) * (1 - summary.probability[darkest])
    light = problem.predicted(above)[observed].sum(dtype=float)
    missing = problem.residual(summary.image)[observed].sum(dtype=float)
    gain = flux_gain(missing, light, problem.count / summary.precision)
    return summary.image + above * np.float32(gain)


def _restoration(summary: Summary, run: Run) -> dict[str, Any]:
    if run.restored:
        names = "image", "variance", "residual", "noise_sd"
        return {name: getattr(run.restored.result, name) for name in names}
    observation, problem, image = run.inputs.observation, summary.problem, _with_all_light(summary)
    return {
        "image": observation.restored(image[problem.grid.interior]),
        "variance": observation.variance(summary.variance[problem.grid.interior]),
        "residual": problem.residual_in_units(image),
        "noise_sd": observation.scale * problem.noise_sd(summary.precision),
    }


def _own_fields(summary: Summary, run: Run, sizes: Floats, targets: Integers) -> dict[str, Any]:
    """What each channel has for itself. ``targets`` merges classes of these ``sizes``."""
    observation, problem, count = run.inputs.observation, summary.problem, len(sizes)
    interior, scale = problem.grid.interior, observation.scale
    classes = classes_of(summary.class_means, run)
    moments = _class_moments(summary, run, classes)
    kept = targets == np.arange(count)
    if not kept.all():
        moments = tuple(np.where(kept, _pooled(*moments, sizes, targets, count), moments))
    found = summary.class_means * scale + observation.offset
    known = (*(run.inputs.setup.levels or ()), *((),) * count)
    apart = {own.label: (float(moments[0][own.label]),) for own in run.outliers}
    drift = summary.drift[interior] * observation.inside
    # The solver's values are densities of the normalised image.
    log_scale = float(np.log(scale))
    return {
        **_restoration(summary, run),
        "source": observation.shaped(observation.source.astype(np.float32)),
        "class_levels": tuple(
            tuple(found[classes == k].tolist()) or apart.get(k, known[k]) for k in range(count)
        ),
        "class_means": moments[0],
        "class_variances": moments[1],
        "background": observation.shaped(drift * np.float32(scale)),
        "psf": run.inputs.shaped_psf,
        "score": summary.score - log_scale,
        "class_scores": {k: score - log_scale for k, score in sorted(run.scores.items())},
        "model": run.model,
        "model_scores": {model: score - log_scale for model, score in run.model_scores.items()},
        "setup": run.inputs.setup,
    }


def _object_classes(channels: Channels, classes: Integers, targets: Integers) -> tuple[int, ...]:
    run = channels[0][1]
    background = int(any(own.sign < 0 for own in run.outliers))
    if run.is_stained:
        light = sum(own.class_means * x.inputs.observation.scale for own, x in channels)
        background = classes[np.argmax(light)]
    others = [own.label for own in run.outliers if own.sign < 0 or isinstance(own, ThinStructures)]
    return tuple((1 + np.setdiff1d(targets, targets[[background, *others]])).tolist())


def segmentations_of(
    channels: Channels,
    checkpoint: AnyCheckpoint | None,
    free_energy: Sequence[float],
    stop_reason: StopReason,
) -> tuple[Segmentation, ...]:
    """The result for each of the channels that share one field of labels."""
    summary, run = channels[0]
    observation, classes = run.inputs.observation, classes_of(summary.class_means, run)
    count = _class_count(classes, run)
    probabilities = _probabilities(channels, classes, count)
    sizes = probabilities.sum(axis=(1, 2, 3), dtype=float)
    targets = merged_classes(run.options.merge, count)
    if np.any(targets != np.arange(count)):
        probabilities = _summed(list(probabilities), targets, count)
    labels, counts = _likeliest(probabilities, observation)
    probabilities *= observation.inside
    names = (*run.options.names, *("",) * count)
    problems = (own.problem for own, _ in channels)
    units = sum(own.count * np.log(own.observation.scale) for own in problems)
    shared: dict[str, Any] = {
        "object_classes": _object_classes(channels, classes, targets),
        "labels": observation.shaped(labels),
        "probabilities": probabilities.reshape(-1, *observation.shape),
        "contours": observation.shaped(contours_of(labels, observation.coupling)),
        "class_names": tuple(names[k] or f"Class {k + 1}" for k in range(count)),
        "class_fractions": counts / counts.sum(),
        "free_energy": np.array(free_energy, float) - units,
        "stop_reason": stop_reason,
        "options": run.options,
        "shares_labels": len(channels) > 1,
        "checkpoint": checkpoint.on_host() if isinstance(checkpoint, Checkpoint) else checkpoint,
    }
    empty = empty_notes(counts, run.options)
    return tuple(
        Segmentation(
            **shared, **_own_fields(fit, own, sizes, targets), notes=own.inputs.notes + empty
        )
        for fit, own in channels
    )
