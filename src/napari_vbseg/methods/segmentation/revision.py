"""A rerun with strokes, from the state that a run without strokes left."""

from collections.abc import Generator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Floats, Integers, Shape, which_largest
from ...core.notes import Note
from ...core.steps import Step, relayed
from ...core.validation import InputError, as_volume, checked_labels
from ...estimate.empirical_bayes import RERUN_SCHEDULE, adapt, first_fit
from ...estimate.indications import Indications
from ...estimate.initial_labels import FLAT, Start, flatness
from ...estimate.region_growing import spread
from ...estimate.scribble_classes import constraints_of, scribble_materials
from ...estimate.stroke_kinds import are_examples, needs_texture, with_examples
from ...estimate.texture_classes import TextureClasses, texture_features
from ...inference.elbo import VariationalState
from ...inference.mean_field import Fit
from ...models.options import MAX_CLASSES, SegmentOptions, with_loose_tolerance
from ..solver import Results
from .assembly import classes_of
from .calibration import ChannelCalibration, SegmentationCalibration
from .fitting import first_trial, fitted_to_one_channel, mixture_steps
from .radiographs import INDICATIONS, indication_probabilities, indication_results
from .refine import refined, sampled, variational_results
from .result import Checkpoint, ObjectCheckpoint, Run
from .uneven import (
    OUTLIERS,
    OWN_LEVELS,
    POOR_FIT,
    THIN,
    class_probabilities,
    classified_results,
    restored_values,
    with_potts,
    with_restoration,
)

TAUGHT = Note("strokes-taught", "Your strokes changed the classes throughout the image.")
BY_TEXTURE = Note("strokes-texture", "The classes were learnt from the texture under your strokes.")
UNTAUGHT = Note(
    "strokes-local",
    "Only labels near your strokes changed. The painted pixels are too close in brightness to an "
    "existing class. Classes are numbered from dark to bright.",
)

Steps = Generator[Step[Results], None, SegmentationCalibration]


def checked_strokes(scribbles: ArrayLike | None, shape: Shape, most: int | None) -> Integers | None:
    """A (Z, Y, X) copy of the strokes; None if nothing is painted."""
    if scribbles is None:
        return None
    strokes = checked_labels(scribbles, shape, "scribbles")
    if strokes.max() > (most or MAX_CLASSES):
        raise InputError(
            f"The scribbles hold label {strokes.max()}, but there can be only "
            f"{most or MAX_CLASSES} classes. Paint with a class's number, or ask for more classes."
        )
    return as_volume(strokes.astype(np.uint8)) if strokes.any() else None


def _spread_strokes(fit: Fit, strokes: Integers, classes: Integers, image: Floats) -> Integers:
    problem, posterior, means = fit.mixture.problem, fit.posterior, fit.class_moments[0]
    broad = posterior.shading.broad().levels(posterior.hyper.means.mean, image.shape)
    contrast = image - np.take_along_axis(broad, fit.labels[None], 0)[0]
    levels = np.full(MAX_CLASSES + 1, np.nan)
    levels[classes + 1] = means
    interior, observation = problem.grid.interior, problem.observation
    found = (classes + 1).astype(np.uint8)[fit.labels[interior]] * observation.inside
    return spread(strokes, found, contrast[interior], levels, observation.coupling)


def _restarted(fit: Fit, run: Run, strokes: Integers, image: Floats) -> tuple[Fit, Run, bool]:
    """The first fit with the strokes, its run, and whether they changed the materials."""
    problem, means = fit.mixture.problem, fit.class_moments[0]
    painted, observed = problem.grid.pad(strokes).astype(np.uint8), problem.support
    flat, classes = observed & (flatness(image, observed) > FLAT), classes_of(means, run)
    # A textured material has few flat pixels, and its new class must still get a level.
    flat |= observed & ~np.isin(painted, [0, *(classes + 1)])
    materials = scribble_materials(image[flat], fit.labels[flat], painted[flat], means, classes)
    order, notes, is_new = np.argsort(means), [], False
    if materials:
        start = Start(image, np.array([material.level for material in materials]))
        nearest = np.abs(start.levels[:, None] - means).argmin(axis=1)
        is_new = not np.array_equal(nearest, order)
        classes, notes = np.array([material.label for material in materials]), [TAUGHT]
        classes = classes if is_new else classes[np.argsort(order)]
    if is_new:
        noise_sd = float(fit.posterior.hyper.noise.mean) ** -0.5
        options, constraints = (
            replace(run.options, model=run.model),
            constraints_of(painted, classes, start),
        )
        fit = first_fit(problem, options, start, noise_sd, constraints)
    else:
        wrong = classes[fit.labels[painted > 0]] + 1 != painted[painted > 0]
        notes = notes or [UNTAUGHT] * bool(2 * wrong.sum() > wrong.size)
        strokes = _spread_strokes(fit, strokes, classes, image)
        constraints = constraints_of(problem.grid.pad(strokes), classes, Start(image, means))
        logits = fit.posterior.logits.copy()
        constraints.hold(logits)
        fit = Fit(
            replace(fit.mixture, constraints=constraints), replace(fit.posterior, logits=logits)
        )
    return fit, replace(run.noted(*notes), classes=classes, strokes=strokes), is_new


def _by_texture(
    checkpoint: Checkpoint | ObjectCheckpoint,
    run: Run,
    strokes: Integers,
    labels: Integers,
) -> Generator[Step[Results], None, SegmentationCalibration | None]:
    """Classes of texture in place of the ``labels``; None if the strokes do not show any."""
    run = yield from with_restoration(run)
    yield Step("Learning from the strokes", 0.0)
    restored, known, coupling = restored_values(run)
    features = texture_features(restored, coupling)
    classifier = TextureClasses.of(features, with_examples(strokes, labels, known), known.ravel())
    is_new_class = not np.isin(strokes[strokes > 0], labels).all()
    if not is_new_class and not are_examples(features, strokes, labels, known.ravel()):
        return None
    logits = classifier.scores(features).reshape(-1, *known.shape)
    run = run.noted(BY_TEXTURE, replacing=(OWN_LEVELS, OUTLIERS, POOR_FIT, THIN))
    run = replace(run, classes=classifier.classes, strokes=strokes, outliers=())
    yield Step("Done", 1.0, partial(classified_results, [run], with_potts(run, logits), checkpoint))
    return SegmentationCalibration.of([run], classifier=classifier)


def _by_mixture(checkpoint: ObjectCheckpoint, run: Run, strokes: Integers) -> Steps:
    """A further class of grey values needs the model that has a level for each."""
    inputs = run.noted(replacing=[INDICATIONS, OWN_LEVELS, THIN]).inputs
    fitted, trial = yield from first_trial(inputs, run.options)
    fitted = replace(
        fitted, inputs=replace(fitted.inputs, notes=inputs.notes), restored=run.restored
    )

    def undoable(step: Step[Results]) -> Step[Results]:
        return step.then(lambda results: (replace(results[0], checkpoint=checkpoint),))

    fitted, trial = yield from relayed(fitted_to_one_channel(fitted, trial), undoable)
    _, mixture = yield from relayed(mixture_steps(fitted, trial, samples=False), undoable)
    shaped = inputs.observation.shaped(strokes)
    return (yield from relayed(revision_steps(mixture, run.options, shaped), undoable))


def _revised_indications(
    checkpoint: ObjectCheckpoint, found: Indications, run: Run, strokes: Integers | None
) -> Steps:
    run = replace(run, classes=np.arange(2))
    if strokes is not None:
        if strokes.max() > 2:
            return (yield from _by_mixture(checkpoint, run, strokes))
        image, _, coupling = restored_values(run)
        labels, image = 1 + which_largest(indication_probabilities(run, found)), image - found.drift
        sound = np.median(image)
        levels = np.array(
            [np.nan, np.median(image[strokes == 1] if 1 in strokes else image.min()), sound]
        )
        grown = spread(strokes, labels, image - levels[labels], levels, coupling)
        run = replace(run, strokes=np.where(strokes, strokes, grown))
    yield Step("Done", 1.0, partial(indication_results, run, found, checkpoint))
    return replace(SegmentationCalibration.of([run]), is_radiograph=True)


def _revised_objects(checkpoint: ObjectCheckpoint, run: Run, strokes: Integers | None) -> Steps:
    objects = checkpoint.objects
    if isinstance(objects, Indications):
        return (yield from _revised_indications(checkpoint, objects, run, strokes))
    run = replace(run, classes=objects.classes)
    probability = class_probabilities(run, objects)
    if strokes is not None:
        (image, known, coupling), labels = restored_values(run), 1 + which_largest(probability)
        if needs_texture(strokes, labels, image) and (
            calibration := (yield from _by_texture(checkpoint, run, strokes, labels))
        ):
            return calibration
        if strokes.max() > 2 + len(run.outliers):
            return (yield from _by_mixture(checkpoint, run, strokes))
        heights = objects.heights(image, known, coupling)
        objects = objects.taught(heights, labels, strokes * (strokes < 3))
        if objects != checkpoint.objects:
            probability = class_probabilities(run, objects)
        labels, levels = 1 + which_largest(probability), np.array([np.nan, 0, objects.height])
        grown = spread(strokes * (strokes < 3), labels, heights - levels[labels], levels, coupling)
        strokes = np.where(strokes, strokes, grown)
        notes = [TAUGHT] * (objects != checkpoint.objects)
        run = replace(run.noted(*notes), strokes=strokes)
    yield Step("Done", 1.0, partial(classified_results, [run], probability, checkpoint))
    return SegmentationCalibration.of([run], classifier=objects)


def revision_steps(
    checkpoint: Checkpoint | ObjectCheckpoint, options: SegmentOptions, scribbles: ArrayLike | None
) -> Steps:
    """`revise`, step by step. ``options`` may differ from the run's in names and merging alone."""
    observation = checkpoint.run.inputs.observation
    strokes = checked_strokes(scribbles, observation.shape, options.n_classes)
    strokes = None if strokes is None else strokes * observation.inside
    run, changed = replace(checkpoint.run, options=options), False
    if isinstance(checkpoint, ObjectCheckpoint):
        return (yield from _revised_objects(checkpoint, run, strokes))
    fit = Fit(checkpoint.mixture, checkpoint.posterior)
    if strokes is not None:
        interior, classes = fit.mixture.problem.grid.interior, classes_of(fit.class_moments[0], run)
        labels, image = 1 + classes[fit.labels[interior]], checkpoint.sharpened[interior]
        for own in run.outliers:
            labels[own.region(observation)] = own.label + 1
        if needs_texture(strokes, labels, image) and (
            calibration := (yield from _by_texture(checkpoint, run, strokes, labels))
        ):
            return calibration
        # Outliers have no level in the mixture, so their strokes have nothing to teach it.
        taught = strokes * ~np.isin(strokes, [own.label + 1 for own in run.outliers])
        if taught.any():
            fit, run, changed = _restarted(fit, run, taught, checkpoint.sharpened)
        grown = 0 if run.strokes is None else run.strokes
        run = replace(run, strokes=np.where(strokes, strokes, grown))
    state = VariationalState([fit])
    del fit
    if changed:
        steps = adapt(state, replace(options, model=run.model), schedule=RERUN_SCHEDULE)
        for done, (state, _) in enumerate(steps, start=1):  # noqa: B007
            yield Step("Learning from the strokes", done / RERUN_SCHEDULE.iterations)
    if options.method == "gibbs":
        yield from sampled(state.fits[0], run, checkpoint)
    elif strokes is not None:
        tolerance = with_loose_tolerance(options).tolerance
        state, _ = yield from refined(state, [run], checkpoint, tolerance)
    else:
        progress = checkpoint.free_energy, checkpoint.stop_reason
        yield Step("Done", 1.0, partial(variational_results, state, [run], checkpoint, *progress))
    channel = ChannelCalibration.of(state.fits[0], run, checkpoint.sharpening)
    return SegmentationCalibration.of([run], [channel])
