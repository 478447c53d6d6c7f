"""Reconstruction from projections, from the sinogram to the result."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ...core.arrays import Floats
from ...core.notes import Note
from ...core.statistics import clipped_sd
from ...core.steps import Step, StopReason
from ...core.validation import InputError, check_memory, checked_mask
from ...estimate.known_classes import checked_levels
from ...estimate.preprocessing import coupling_of
from ...estimate.tomography.axis import first_axis, widest_gap
from ...estimate.tomography.scanner import Scanner
from ...estimate.tomography.sinogram import TRUNCATED, Sinogram, read_sinogram
from ...inference.tomography import Estimate, Tomography
from ...models.options import ReconstructOptions, SegmentOptions
from ..inputs import Setup, ignored_pixels
from ..solver import Data, Results, Solver
from .labelling import image_problem, labelled, levels_of
from .layout import Layout, voxel_of
from .result import Reconstruction

# The image takes this many steps in a round. After each of these rounds the scanner is refitted.
STEPS, SCANNER_ROUNDS = 10, range(2, 8)
# Peak memory for a voxel of the grid and for a ray.
BYTES_PER_VOXEL, BYTES_PER_RAY = 330, 100
# A residual beyond this many deviations of the noise, and this share of the rays' own deviation,
# is more than scatter, drift and phase contrast leave in real scans.
POOR_FIT, POOR_SHARE = 4.0, 0.03
# In columns. The first estimate of the axis is better than this.
AXIS_SLACK = 3.0
AXIS_ASSUMED = Note(
    "axis-assumed",
    "These views cannot show the rotation axis, so it was first taken to be in the middle of the "
    "detector. If edges are doubled or smeared, give its column.",
)
# In degrees. Six views that are spread evenly leave gaps of 30°.
WIDEST_GAP = 35.0
LIMITED = Note(
    "angles-limited",
    "Some directions are missing from the scan. Borders that run along them are guessed, and may "
    "be far less sure than the uncertainty says.",
)
MISFIT = Note(
    "views-disagree",
    "No object fits all of the views. Check the angles, their direction, the rotation axis and any "
    "distances. The object may also have moved.",
)


def _check_views(shape: tuple[int, ...], angles: int) -> None:
    if len(shape) not in (2, 3):
        raise InputError(
            f"A sinogram is (views, columns) or (views, rows, columns), but its shape is {shape}."
        )
    if shape[0] != angles:
        advice = " The views must be on its first axis." * (angles in shape)
        raise InputError(
            f"There are {angles} angles, but the sinogram of shape {shape} has {shape[0]} views."
            + advice
        )
    if shape[-1] < 8:
        raise InputError(f"The detector, on the last axis, has only {shape[-1]} columns.")


def _axis_doubt(axis: float, found: float | None) -> tuple[Note, ...]:
    if found is None or abs(found - axis) < AXIS_SLACK:
        return ()
    text = f"The axis was given as column {axis:g}, but the views put it near {found:.0f}."
    return (Note("axis-doubtful", text),)


@dataclass(frozen=True)
class _Scan:
    """What stays fixed during a run. The solver's images are in this ``unit`` for a pixel."""

    sinogram: Sinogram
    options: ReconstructOptions
    setup: Setup
    layout: Layout
    coupling: Floats
    unit: float
    is_flat: bool
    notes: tuple[Note, ...]

    @classmethod
    def of(cls, data: Data, options: ReconstructOptions) -> tuple["_Scan", float]:
        """Also the first guess of the axis."""
        beam, ndim, (views,) = options.beam, len(data.shape), data.images
        _check_views(data.shape, len(beam.angles))
        check_memory(data.shape, BYTES_PER_RAY)
        voxel, step = voxel_of(beam, data.spacing, ndim)
        if data.mask is not None:
            views = np.where(checked_mask(data.mask, data.shape).reshape(data.shape), views, np.nan)
        sinogram = read_sinogram(views, options.flats, options.darks)
        rows, _, columns = sinogram.values.shape
        if beam.axis is not None and beam.axis > columns - 1:
            raise InputError(f"The axis is at column {beam.axis:g}, but there are only {columns}.")
        found = first_axis(sinogram, beam)
        axis = next(own for own in (beam.axis, found, (columns - 1) / 2) if own is not None)
        coupling = coupling_of(voxel, (rows, 2, 2), data.by_plane)
        layout = Layout.of(sinogram, options, axis, (voxel[-1], step), bool(coupling[0]))
        check_memory(layout.grid.shape, BYTES_PER_VOXEL)

        levels = data.channels[0].levels
        is_sized = data.spacing is not None or beam.pitch_at_axis is not None
        spacing = tuple(voxel[-ndim:].tolist()) if is_sized else None
        setup = Setup(
            None, None, spacing, data.by_plane, levels and checked_levels(levels, options.n_classes)
        )
        notes = (
            *ignored_pixels(int(np.count_nonzero(~sinogram.seen))),
            *[TRUNCATED] * sinogram.is_truncated,
            *[AXIS_ASSUMED] * (beam.axis is None and found is None),
            *[LIMITED] * (widest_gap(beam, 180) > WIDEST_GAP),
            *_axis_doubt(axis, found),
        )
        unit = sinogram.attenuation / step
        return cls(sinogram, options, setup, layout, coupling, unit, ndim == 2, notes), axis

    def steps(self, axis: float) -> Iterator[Step[Results]]:
        sinogram, options, projector = self.sinogram, self.options, self.layout.projector(axis)
        values, pad = sinogram.values / np.float32(self.unit), projector.codomain.pad
        precisions = pad(sinogram.seen * (self.unit / sinogram.noise_sd) ** 2)
        solver, scanner = Tomography(projector, precisions, self.coupling), Scanner(values, axis)
        before: Any = 0
        for number, done in enumerate(range(0, options.max_iterations, STEPS), start=1):
            count = min(STEPS, options.max_iterations - done)
            estimate = solver.advance(pad(scanner.data), count)
            change = np.linalg.norm(estimate.image - before) / count
            before, goal = estimate.image, options.tolerance * np.linalg.norm(estimate.image)
            is_settled = number > SCANNER_ROUNDS.stop and change <= goal
            reason = StopReason.of(is_settled, done + count == options.max_iterations)
            progress = max(
                done / options.max_iterations, min(goal / max(change, 1e-30), number / 12, 1)
            )
            yield Step(
                "Reconstructing", float(progress), partial(self.result, estimate, scanner, reason)
            )
            if is_settled:
                return
            if number >= SCANNER_ROUNDS.start:
                solver.reweigh(estimate)
            if number in SCANNER_ROUNDS:
                # Without air round the object, its levels have no fixed zero.
                has_curve = options.hardening and not sinogram.is_truncated
                levels = (
                    levels_of(image_problem(before, self.coupling), None) if has_curve else None
                )
                scanner = scanner.refitted(values, estimate, levels, options)
                solver.set_projector(self.layout.projector(scanner.axis))

    def result(self, estimate: Estimate, scanner: Scanner, reason: StopReason) -> Results:
        scale, sinogram = self.unit / self.layout.pixel, self.sinogram
        choices = SegmentOptions(self.options.n_classes, shading=False)
        inside = np.ones(self.layout.grid.image_shape[self.is_flat :], bool)
        if sinogram.is_truncated:
            inside &= self.layout.field_of_view(scanner.axis)
        found = labelled(estimate, scale, inside, self.setup, choices)
        image, unexplained, deviation = (
            np.float32(scale) * own[self.layout.grid.interior].reshape(found.labels.shape)
            for own in (estimate.image, estimate.unexplained(), np.sqrt(estimate.variance()))
        )
        left = estimate.residual[estimate.projector.codomain.interior][sinogram.seen]
        scaled = left * self.unit / sinogram.noise_sd[sinogram.seen]
        is_poor = scaled.std() > POOR_FIT and left.std() > POOR_SHARE * scanner.data.std()
        offsets = np.float32(self.unit) * scanner.offsets * np.ones_like(sinogram.values[:, :1])
        own: dict[str, Any] = {
            "image": image,
            "variance": deviation**2 + found.variance,
            "source": image + unexplained,
            # Elsewhere in the package, a residual of 0 marks a voxel that was not observed.
            "residual": np.where(unexplained == 0, np.finfo(np.float32).tiny, unexplained),
            "noise_sd": clipped_sd(unexplained.ravel()),
            "options": self.options,
            "stop_reason": reason,
            "notes": (*self.notes, *[MISFIT] * bool(is_poor), *found.notes),
            "axis": scanner.axis,
            "hardening": scanner.hardening.loss(float(sinogram.values.max()) / self.unit),
            "offsets": offsets[0, 0] if self.is_flat else offsets[:, 0],
            "misfit": estimate.misfit(),
        }
        shared = {field.name: getattr(found, field.name) for field in fields(found)}
        return (Reconstruction(**shared | own),)


class ReconstructionSolver(Solver[ReconstructOptions, Any]):
    name, options_type, has_labels, projects = "reconstruct", ReconstructOptions, True, True
    fields = ("image", "variance", "residual")
    outputs = ("restored", "labels")
    extras = ("probabilities", "uncertainty", "residual")

    @property
    def bytes_per_pixel(self) -> float:
        return BYTES_PER_VOXEL

    def steps(self, data: Data) -> Any:
        if len(data.images) > 1 or data.scribbles is not None or data.channels[0].psf is not None:
            raise InputError("A reconstruction takes no strokes, no PSF and no shared channels.")
        scan, axis = _Scan.of(data, self.options)
        return scan.steps(axis)

    def is_whole(self, data: Data) -> bool:
        return True

    def calibrate(self, *_: Any) -> NoReturn:
        raise InputError(
            "A sinogram cannot be cut into tiles, as each ray crosses its whole slice. To save "
            "memory, reconstruct fewer of the detector's rows at a time."
        )

    solve = calibrate  # type: ignore[assignment]
