"""Materials that are not even. Their texture is signal, so the image is restored without classes.

The labels can then be read from that restoration, by local levels or by texture.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ...core.arrays import Booleans, Floats
from ...core.notes import Note
from ...core.steps import StopReason, Work, as_substep
from ...estimate.candidates import CandidateFit
from ...estimate.initial_labels import FAINT
from ...estimate.known_classes import MAX_FADING
from ...estimate.model_selection import BLUR_UNCLEAR, mild_psf
from ...estimate.object_levels import ObjectLevels
from ...estimate.outlier_bodies import outlier_bodies
from ...estimate.potts import potts_field
from ...estimate.preprocessing import filled
from ...estimate.texture_classes import TextureClasses
from ...estimate.thin_structures import ThinStructures
from ...inference.summary import Summary
from ...models.observation import Observation
from ...models.options import MAX_CLASSES, DeconvolveOptions, SegmentOptions
from ...models.problem import Problem
from ...operators.varying_psf import widest_sigmas
from ..deconvolution.known import restore
from ..deconvolution.result import Deconvolution
from ..inputs import NO_BLUR
from ..solver import Results
from .assembly import segmentations_of
from .result import AnyCheckpoint, Restored, Run, Segmentation

Classifier = ObjectLevels | TextureClasses

# Materials are uneven if, beyond the noise, they vary by this share of it or of their contrast.
# Even phantoms give 0.
UNEVEN_OVER_NOISE, UNEVEN_OVER_CONTRAST = 0.5, 0.02
# Objects whose brightness varies by less than this share of it are fitted better with one level.
VARIED = 0.15
# Where no second class was found, objects must stand this many deviations above the background.
# The brighter half of mere noise or grain stands under 3.
PLAIN_HEIGHT = 6.0
# A dark class with a smaller share of the pixels is voids in a material, not a background.
MIN_BACKGROUND = 0.25
# Classes that vary by this share of the step between them overlap.
OVERLAPPING = 0.3
# Materials are distinct if this share of the objects' insides lies at one of their levels.
AT_LEVELS = 0.7
OWN_LEVELS = Note(
    "local-levels", "The objects differ in brightness, so each was outlined at its own level."
)
OUTLIERS = Note(
    "outlier-bodies",
    "A few bodies are far darker or brighter than the materials, and have a class of their own.",
)
THIN = Note(
    "thin-structures", "A bright, thin structure lies beside the objects, and has the class 3."
)
POOR_FIT = Note(
    "poor-fit",
    "Brightness varies strongly within the classes, so check the labels. If they are wrong, paint "
    "a few strokes on each class.",
)


def with_restoration(run: Run) -> Work[Run]:
    """The run, with its image restored as `deconvolve` would."""
    if run.restored:
        return run
    limit = min(run.options.max_iterations, DeconvolveOptions.max_iterations)
    steps = restore(run.inputs, DeconvolveOptions(max_iterations=limit, device=run.options.device))
    (result,), calibration = yield from as_substep(steps)
    return replace(run, restored=Restored(result, calibration))


def _clipped(observation: Observation) -> Booleans:
    """The blank patches that are overexposed: light rises towards them, unlike at a scale bar."""
    bright = observation.blank & (observation.source > observation.offset)
    if not bright.any():
        return bright
    patches, count = ndimage.label(bright)
    around = ndimage.grey_dilation(patches, (1, 3, 3)) * observation.observed
    top = (observation.source[bright].max() - observation.offset) / observation.scale
    rises = np.bincount(around.ravel(), (observation.values - top / 2).ravel(), count + 1)
    return bright & (rises > 0)[patches]


def restored_values(run: Run) -> tuple[Floats, Booleans, Floats]:
    """What a `Classifier` takes: the restoration, where it is known, and the coupling."""
    assert run.restored is not None
    observation = run.inputs.observation
    image = run.restored.result.image.reshape(observation.values.shape)
    image = ((image - observation.offset) / observation.scale).astype(np.float32)
    known = observation.observed | _clipped(observation)
    for own in run.outliers:
        if isinstance(own, ThinStructures) and (rest := known & ~own.lit(observation)).any():
            known = rest
    return filled(image, known), known, observation.coupling


def classes_overlap(trial: CandidateFit) -> bool:
    return bool(trial.misfit > OVERLAPPING * trial.gaps.min(initial=np.inf))


def _may_be_objects(run: Run, trial: CandidateFit) -> bool:
    """Whether the user, the known levels and the trial's classes leave room for that model."""
    options, given = run.options, run.inputs.setup.levels or ()
    if options.n_classes not in (None, 2) or len(given) > 2 or sum(map(len, given)) > len(given):
        return False
    means, _, sizes = trial.fit.class_moments
    darker = sizes[means < means[sizes.argmax()] - FAINT * trial.contrast].sum() / sizes.sum()
    return not darker or (darker >= MIN_BACKGROUND and trial.classes == 2)


def _objects_in(run: Run, trial: CandidateFit) -> ObjectLevels | None:
    image, known, coupling = restored_values(run)
    objects, observation = ObjectLevels.of(image, known, coupling), run.inputs.observation
    if objects is None or (trial.classes == 1 and objects.height < PLAIN_HEIGHT * objects.spread):
        return None
    # A few crops can show two brightnesses of a continuum, so the whole image has to agree.
    means = np.sort(trial.fit.class_moments[0])
    is_distinct = trial.classes > 2 and not classes_overlap(trial)
    if is_distinct and objects.share_at(means[1:] - means[0], image, known, coupling) > AT_LEVELS:
        return None
    levels = [level for group in run.inputs.setup.levels or () for level in group]
    if len(levels) == 2:
        ratio = (levels[1] - levels[0]) / (objects.height * observation.scale)
        if not 1 / MAX_FADING < ratio < MAX_FADING:
            return None
    is_overexposed = np.any(known & ~observation.observed)
    return objects if objects.variation > VARIED or is_overexposed else None


def is_usual(options: SegmentOptions) -> bool:
    """Whoever asks for another model or method, or for no shading, gets the papers' model alone."""
    return options.shading and (options.model, options.method) == (SegmentOptions.model, "vb")


def is_uneven(run: Run, trial: CandidateFit) -> bool:
    observation, contrast = run.inputs.observation, trial.contrast or np.inf
    allowed = min(UNEVEN_OVER_NOISE * observation.noise_sd, UNEVEN_OVER_CONTRAST * contrast)
    is_overexposed = trial.classes == 1 and bool(_clipped(observation).any())
    return is_usual(run.options) and (trial.misfit > allowed or is_overexposed)


def with_outliers(run: Run, trial: CandidateFit) -> Run:
    """With a class for each kind of outlier, as far as the user has left room for it."""
    if run.inputs.setup.levels or not is_usual(run.options) or classes_overlap(trial):
        return run
    found = outlier_bodies(trial)[: max((run.options.n_classes or MAX_CLASSES) - trial.classes, 0)]
    return replace(run.noted(OUTLIERS), outliers=found) if found else run


def _beside_thin_structures(run: Run) -> tuple[Run, ObjectLevels] | None:
    """Dim objects, and a class for the walls or filaments that outshine them."""
    asked = run.options.n_classes or len(run.inputs.setup.levels or ())
    if asked not in (0, 3) or not (thin := ThinStructures.of(run.inputs.observation)):
        return None
    run = replace(run.noted(OWN_LEVELS, THIN), outliers=[thin])
    values = restored_values(run)
    objects = ObjectLevels.of(*values)
    is_hidden = objects and objects.height < thin.height / 2 and objects.are_bodies(*values)
    return (run, objects) if objects and is_hidden else None


def uneven_steps(run: Run, trial: CandidateFit) -> Work[tuple[Run, ObjectLevels | None]]:
    """Restore the image if the ``trial``'s materials do not describe it, and find any objects."""
    if is_uneven(run, trial):
        run = yield from with_restoration(run)
        if beside := _beside_thin_structures(run):
            return beside
        if _may_be_objects(run, trial) and (objects := _objects_in(run, trial)):
            return run.noted(OWN_LEVELS), objects
        run = run.noted(POOR_FIT) if classes_overlap(trial) else run
    run = with_outliers(run, trial)
    return (yield from with_restoration(run)) if run.outliers else run, None


def overlooked_objects(run: Run, whole: CandidateFit) -> Work[tuple[Run, ObjectLevels | None]]:
    """Any objects in an image whose crops looked even, if the fit to the ``whole`` of it is not.

    The crops may hold only its brightest objects, whose photon noise hides their texture.
    """
    if run.restored or not (_may_be_objects(run, whole) and is_uneven(run, whole)):
        return run, None
    inputs = run.inputs
    if inputs.setup.psf is None and BLUR_UNCLEAR not in inputs.notes:
        mild = mild_psf(inputs.observation, widest_sigmas(inputs.psf))
        inputs = replace(inputs, psf=mild, notes=(*inputs.notes, BLUR_UNCLEAR))
    restored = yield from with_restoration(replace(run, inputs=inputs))
    objects = _objects_in(restored, whole)
    return restored.noted(OWN_LEVELS) if objects else run, objects


def with_potts(run: Run, logits: Floats) -> Floats:
    """The classes' probabilities, under the same Potts prior as any other labels."""
    coupling = run.inputs.observation.coupling
    return potts_field(coupling, len(logits), strength=run.options.potts).marginals(logits)


def class_probabilities(run: Run, classifier: Classifier) -> Floats:
    return with_potts(run, classifier.logits(*restored_values(run)))


def _summary(run: Run, probability: Floats, drift: Floats | None) -> Summary:
    """The classes' moments in a restored image, whose own fields are those of the restoration."""
    (image, known, _), problem = restored_values(run), Problem.of(run.inputs.observation, NO_BLUR)
    drift = np.zeros_like(image) if drift is None else drift
    levelled, means, variances = image - drift, [], []
    for own in probability:
        weights = (own + np.float32(1e-12)) * known
        weights /= weights.sum()
        means.append(float(np.sum(levelled * weights)))
        variances.append(float(np.sum((levelled - means[-1]) ** 2 * weights)))
    return Summary(
        problem,
        problem.grid.extend(image),
        np.zeros(problem.grid.shape, np.float32),
        np.array([problem.grid.extend(own) for own in probability]),
        problem.grid.extend(drift),
        np.array(means),
        np.array(variances),
        1.0,
        0.0,
    )


def _scored(result: Segmentation, restoration: Deconvolution, count: int) -> Segmentation:
    energies = restoration.free_energy
    score = float(energies[-1]) / count if energies.size else 0.0
    return replace(result, free_energy=energies, score=score)


def classified_results(
    runs: Sequence[Run],
    probability: Floats,
    checkpoint: AnyCheckpoint | None = None,
    drift: Floats | None = None,
) -> Results:
    """The results of restored channels, whose `Run.classes` have this ``probability``."""
    channels = [(_summary(run, probability, drift), run) for run in runs]
    restorations = [run.restored.result for run in runs if run.restored]
    reason = StopReason.worst(own.stop_reason for own in restorations)
    results = segmentations_of(channels, checkpoint, (), reason)
    return tuple(map(_scored, results, restorations, (own.problem.count for own, _ in channels)))
