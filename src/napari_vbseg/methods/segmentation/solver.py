"""Joint restoration and segmentation, from the image to the result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...backend import with_one_blas_thread
from ...core.arrays import Integers, Shape, loaded
from ...core.notes import without
from ...core.steps import Step, Work, relayed
from ...core.validation import InputError, selected
from ...estimate.candidates import CandidateFit
from ...estimate.indications import Indications
from ...estimate.known_classes import checked_levels
from ...estimate.object_levels import ObjectLevels
from ...estimate.stains import colour_axis
from ...models.options import SegmentOptions, with_loose_tolerance
from ...operators.varying_psf import VaryingPsf
from ..inputs import Inputs
from ..result import Channel
from ..solver import Data, Fields, Layout, Results, Solver, Tally
from .assembly import EMPTY_CLASS, empty_notes
from .calibration import ChannelCalibration, SegmentationCalibration
from .colours import ON_BRIGHT, STAINED, colour_objects, colour_steps, may_be_two_classes
from .fitting import first_trial, fitted_to_channels, fitted_to_one_channel, mixture_steps
from .radiographs import INDICATIONS, indication_steps
from .refine import refined
from .result import AnyCheckpoint, ColourCheckpoint, ObjectCheckpoint, Run, Segmentation
from .revision import Steps, checked_strokes, revision_steps
from .uneven import is_uneven, overlooked_objects, uneven_steps, with_outliers, with_restoration

# Peak memory on the padded grid, measured by benchmarks/speed.py.
BYTES_PER_PIXEL, BYTES_PER_CLASS = 170, 25
USUAL_CLASSES = 3


def _chosen_model(
    inputs: Inputs, options: SegmentOptions
) -> Work[tuple[Run, CandidateFit, ObjectLevels | Indications | None]]:
    run, trial = yield from first_trial(inputs, options)
    if found := (yield from indication_steps(run, trial)):
        return (yield from with_restoration(run.noted(INDICATIONS))), trial, found
    asked = options.n_classes or len(inputs.setup.levels or ())
    # One of the classes that were asked for may be outliers, which no material would describe.
    if trial.classes > 2 and asked and is_uneven(run, trial):
        unknown = replace(inputs, setup=replace(inputs.setup, levels=None))
        free, fewer = yield from first_trial(unknown, replace(options, n_classes=None, merge=()))
        free = replace(free, options=options)
        if fewer.classes < asked == fewer.classes + len(with_outliers(free, fewer).outliers):
            run, trial = free, fewer
    run, objects = yield from uneven_steps(run, trial)
    return run, trial, objects


def _one_channel(inputs: Inputs, options: SegmentOptions, strokes: Integers | None) -> Steps:
    """Strokes revise the result without them, so that `revise` gives the same."""
    run, candidate, objects = yield from _chosen_model(inputs, options)
    if not objects:
        fitted, candidate = yield from fitted_to_one_channel(run, candidate)
        run, objects = yield from overlooked_objects(run, candidate)
    if objects:
        del candidate
        return (yield from revision_steps(ObjectCheckpoint(run, objects), options, strokes))
    steps = mixture_steps(fitted, candidate, samples=strokes is None)
    del candidate
    state, checkpoint = yield from steps
    if strokes is not None:
        return (yield from revision_steps(checkpoint, options, strokes))
    channel = ChannelCalibration.of(state.fits[0], checkpoint.run, checkpoint.sharpening)
    return SegmentationCalibration.of([checkpoint.run], [channel])


def _several_channels(
    channels: Sequence[Inputs], options: SegmentOptions, strokes: Integers | None
) -> Steps:
    axis = colour_axis([own.observation for own in channels])
    may_be_objects = axis and may_be_two_classes(options, channels, strokes)
    if axis and may_be_objects and (found := (yield from colour_objects(channels, axis, options))):
        return (yield from colour_steps(found, options, strokes))
    runs, state, sharpenings = yield from fitted_to_channels(channels, options, strokes)
    if axis and axis.is_stain:
        runs = [replace(run.noted(ON_BRIGHT), is_stained=True) for run in runs]
    steps = refined(state, runs, None, options.tolerance)
    del state
    state, _ = yield from steps
    return SegmentationCalibration.of(
        runs, list(map(ChannelCalibration.of, state.fits, runs, sharpenings))
    )


def _runs_of(checkpoint: AnyCheckpoint) -> Sequence[Run]:
    return checkpoint.runs if isinstance(checkpoint, ColourCheckpoint) else [checkpoint.run]


def rerun_steps(checkpoint: AnyCheckpoint, options: SegmentOptions, scribbles: Any) -> Steps:
    """`revise`, step by step."""
    return with_one_blas_thread(_rerun_steps(checkpoint, options, scribbles))


def _rerun_steps(checkpoint: AnyCheckpoint, options: SegmentOptions, scribbles: Any) -> Steps:
    if not isinstance(checkpoint, ColourCheckpoint):
        return revision_steps(checkpoint, options, scribbles)
    channels = [
        replace(run.inputs, notes=without(run.inputs.notes, STAINED.code))
        for run in checkpoint.runs
    ]
    strokes = checked_strokes(scribbles, channels[0].observation.shape, options.n_classes)
    if may_be_two_classes(options, channels, strokes):
        return colour_steps(checkpoint, options, strokes)

    def undoable(step: Step[Results]) -> Step[Results]:
        return step.then(lambda own: tuple(replace(x, checkpoint=checkpoint) for x in own))

    return relayed(_several_channels(channels, options, strokes), undoable)


class SegmentationSolver(Solver[SegmentOptions, SegmentationCalibration]):
    name, options_type, has_labels = "segment", SegmentOptions, True
    fields = ("image", "variance", "residual", "background")
    outputs = ("restored", "labels")
    extras = ("probabilities", "uncertainty", "background", "residual", "paths")

    @property
    def bytes_per_pixel(self) -> float:
        return BYTES_PER_PIXEL + BYTES_PER_CLASS * (self.options.n_classes or USUAL_CLASSES)

    def steps(self, data: Data) -> Steps:
        options, channels = self.options, []
        if len(data.images) > 1 and (options.method != "vb" or options.model == "auto"):
            raise InputError(
                "Channels that share their labels need the variational method and a set model."
            )
        if options.method == "gibbs" and any(isinstance(c.psf, VaryingPsf) for c in data.channels):
            raise InputError("A PSF that varies needs the variational method, not the sampler.")
        for inputs, own in zip(data.inputs(self.bytes_per_pixel), data.channels, strict=True):
            levels = own.levels and checked_levels(own.levels, options.n_classes)
            channels.append(replace(inputs, setup=replace(inputs.setup, levels=levels)))
        strokes = checked_strokes(data.scribbles, data.shape, options.n_classes)
        if len(channels) == 1:
            return (yield from _one_channel(channels[0], options, strokes))
        return (yield from _several_channels(channels, options, strokes))

    def calibrate(self, sample: Data) -> Work[tuple[Results, SegmentationCalibration]]:
        hasty = SegmentationSolver(with_loose_tolerance(self.options))
        results, calibration = yield from Solver.calibrate(hasty, sample)
        means = [own.class_means for own in results]
        results = tuple(replace(own, options=self.options) for own in results)
        return results, replace(calibration, class_means=means)

    def solve(
        self, calibration: SegmentationCalibration, inputs: Mapping[int, Inputs], scribbles: Any
    ) -> Results:
        shape, count = (
            next(iter(inputs.values())).observation.shape,
            len(calibration.class_means[0]),
        )
        return calibration.solve(inputs, checked_strokes(scribbles, shape, count))

    def layout(
        self, shape: Shape, channels: int = 1, calibration: SegmentationCalibration | None = None
    ) -> Layout:
        guess = self.options.n_classes or USUAL_CLASSES
        classes = len(calibration.class_means[0]) if calibration else guess
        return {
            **super().layout(shape, channels),
            "labels": (shape, np.uint8),
            "contours": (shape, bool),
            "probabilities": ((classes, *shape), np.float32),
        }

    def shared_fields(
        self, calibration: SegmentationCalibration, channels: Sequence[Fields], tile: Data
    ) -> Fields:
        count = len(calibration.class_means[0])
        if solved := next((own for own in channels if "labels" in own), None):
            lacking = [(0, count - len(solved["probabilities"]))] + [(0, 0)] * len(tile.shape)
            shared = {name: solved[name] for name in ("labels", "contours")}
            return shared | {"probabilities": np.pad(solved["probabilities"], lacking)}
        strokes = checked_strokes(tile.scribbles, tile.shape, count)
        labels = calibration.nearest_labels([own["image"] for own in channels], tile.mask, strokes)
        probabilities = np.array([labels == k + 1 for k in range(count)])
        return {"labels": labels, "contours": labels < 0, "probabilities": probabilities}

    def tally(self, fields: Fields) -> Tally:
        counts = np.bincount(fields["labels"].ravel(), minlength=len(fields["probabilities"]) + 1)
        return {"counts": counts[1:].tolist()}

    def totals(self, result: Segmentation, tallies: Sequence[Tally], image: Any) -> Segmentation:
        counts = np.sum([tally["counts"] for tally in tallies], axis=0)
        return replace(
            result,
            source=image.astype(np.float32),
            class_fractions=counts / max(counts.sum(), 1),
            notes=without(result.notes, EMPTY_CLASS) + empty_notes(counts, self.options),
        )

    def estimates_psf(self, channels: Sequence[Channel]) -> bool:
        return any(channel.psf is None for channel in channels)

    def holding(self, result: Segmentation) -> SegmentOptions:
        return replace(self.options, model=result.model)

    def can_continue(self, result: Segmentation) -> bool:
        return result.checkpoint is not None and result.checkpoint.is_final

    def continued(self, result: Segmentation, data: Data) -> Iterator[Step[Results]] | None:
        assert result.checkpoint is not None
        inside = True if data.mask is None else selected(loaded(data.mask))
        runs = _runs_of(result.checkpoint)
        is_same = len(runs) == len(data.images) and result.options.device == self.options.device
        for run, image in zip(runs, data.images, strict=False):
            seen = run.inputs.observation
            is_same &= np.array_equal(seen.shaped(seen.source), loaded(image), equal_nan=True)
            is_same = is_same and bool(np.all(seen.shaped(seen.inside) == inside))
        return rerun_steps(result.checkpoint, self.options, data.scribbles) if is_same else None

    def decisive_options(self) -> SegmentOptions:
        return replace(self.options, names=(), merge=())

    def is_conclusive(self, result: Segmentation) -> bool:
        found = sum(map(bool, result.class_levels))
        return bool(result.setup.levels) or found == self.options.n_classes
