"""Colour images that vary along one axis, such as the amount of a stain.

Their objects are found in that one sum of the channels, as in a grey image. Each channel is
restored on its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...core.arrays import Floats, Integers
from ...core.notes import Note
from ...core.steps import Step, Work, relayed
from ...core.validation import NothingObserved, as_volume
from ...estimate.object_levels import ObjectLevels
from ...estimate.preprocessing import observe
from ...estimate.stains import ColourAxis
from ...models.observation import Observation
from ...models.options import SegmentOptions
from ...operators.varying_psf import sharpest_psf
from ..inputs import IGNORED, Inputs
from ..solver import Results
from .assembly import EMPTY_CLASS
from .calibration import SegmentationCalibration
from .fitting import first_trial
from .result import ColourCheckpoint, ObjectCheckpoint, Run
from .revision import Steps, revision_steps
from .uneven import (
    OWN_LEVELS,
    classified_results,
    is_uneven,
    is_usual,
    restored_values,
    uneven_steps,
    with_restoration,
)

STAINED = Note(
    "stained",
    "The image was taken for a stained specimen: class 1 is the stained objects, and class 2 the "
    "background. To tell several stains apart, ask for more classes.",
)
ON_BRIGHT = Note(STAINED.code, "The brightest class was taken for the background of a stain.")


def _summed(axis: ColourAxis, channels: Sequence[Observation | float]) -> Floats:
    """NaN where a channel has a hot or missing pixel. A number stands for a whole channel."""
    colours = [
        np.where(own.observed | own.blank, own.source, np.nan).reshape(own.shape)
        if isinstance(own, Observation)
        else own
        for own in channels
    ]
    return axis.along(np.stack(np.broadcast_arrays(*colours), axis=-1))


def _classes(axis: ColourAxis) -> Integers:
    """The label, from 0, of the background and of the objects."""
    return np.array([1, 0] if axis.is_stain else [0, 1])


def _swapped(axis: ColourAxis, strokes: Integers | None) -> Integers | None:
    """Strokes with the labels of the sum for those of the colours, or the other way round."""
    return None if strokes is None else np.append(0, 1 + _classes(axis)).astype(np.uint8)[strokes]


def may_be_two_classes(
    options: SegmentOptions, channels: Sequence[Inputs], strokes: Integers | None
) -> bool:
    known = channels[0].setup.levels or ((), ())
    has_room = options.n_classes in (None, 2) and (strokes is None or strokes.max() <= 2)
    return is_usual(options) and has_room and len(known) == 2 and max(map(len, known)) <= 1


def colour_objects(
    channels: Sequence[Inputs], axis: ColourAxis, options: SegmentOptions
) -> Work[ColourCheckpoint | None]:
    """None if the sum along the ``axis`` shows even materials, or no objects."""
    lead = channels[int(np.argmax(np.abs(axis.weights) * [c.observation.scale for c in channels]))]
    setup, seen = replace(lead.setup, levels=None), lead.observation
    observation = observe(
        _summed(axis, [own.observation for own in channels]),
        None if setup.psf is None else sharpest_psf(lead.psf),
        spacing=setup.spacing,
        mask=seen.shaped(seen.inside),
        by_plane=setup.by_plane,
    )
    observation = replace(observation, places=seen.places)
    plain = replace(options, names=(), merge=())
    run, trial = yield from first_trial(Inputs(observation, lead.psf, (), setup), plain)
    if not is_uneven(run, trial):
        return None
    if axis.is_stain:
        run = yield from with_restoration(run.noted(OWN_LEVELS))
        # In tissue, nuclei may fill most of the image.
        objects = ObjectLevels.of(*restored_values(run), packed=True)
    else:
        run, objects = yield from uneven_steps(run, trial)
    if objects is None or run.outliers:
        return None
    runs = []
    for inputs in channels:
        inputs = replace(inputs, psf=run.inputs.psf) if inputs.setup.psf is None else inputs
        own = Run(inputs, options, run.model, {}, {}, _classes(axis), is_stained=axis.is_stain)
        runs.append((yield from with_restoration(own.noted(*[STAINED] * axis.is_stain))))
    return ColourCheckpoint(runs, axis, ObjectCheckpoint(run, objects))


def _in_colour(
    runs: Sequence[Run], checkpoint: ColourCheckpoint | None, summed: Results
) -> Results:
    (result,) = summed
    notes = [note for note in result.notes if note.code not in (IGNORED, EMPTY_CLASS)]
    probability = np.array([as_volume(own) for own in result.probabilities])
    return classified_results([own.noted(*notes) for own in runs], probability, checkpoint)


@dataclass(frozen=True)
class ColourCalibration(SegmentationCalibration):
    """With the calibration of the channels' sum along the ``axis``."""

    axis: ColourAxis = field(kw_only=True)
    summed: SegmentationCalibration = field(kw_only=True)

    @property
    def halo(self) -> Floats:
        return np.maximum(super().halo, self.summed.halo)

    def solve(self, inputs: Mapping[int, Inputs], strokes: Integers | None) -> Results:
        runs = self.runs(inputs, _classes(self.axis), strokes)
        channels = [
            inputs[own].observation if own in inputs else reading.normalization.offset
            for own, reading in enumerate(self.readings)
        ]
        seen = runs[0].inputs.observation
        try:
            tile = self.summed.readings[0].read(
                _summed(self.axis, channels), seen.shaped(seen.inside), seen.places
            )
        except NothingObserved:
            return classified_results(runs, np.array([seen.inside, ~seen.inside], np.float32))
        return _in_colour(runs, None, self.summed.solve({0: tile}, _swapped(self.axis, strokes)))


def colour_steps(
    checkpoint: ColourCheckpoint, options: SegmentOptions, strokes: Integers | None
) -> Steps:
    """The results with these ``strokes``, which hold two classes at most."""
    runs = [replace(own, options=options, strokes=strokes) for own in checkpoint.runs]
    summed, painted = checkpoint.summed, _swapped(checkpoint.axis, strokes)

    def in_colour(step: Step[Results]) -> Step[Results]:
        return step.then(lambda results: _in_colour(runs, checkpoint, results))

    calibration = yield from relayed(revision_steps(summed, summed.run.options, painted), in_colour)
    own = vars(SegmentationCalibration.of(runs))
    return ColourCalibration(**own, axis=checkpoint.axis, summed=calibration)
