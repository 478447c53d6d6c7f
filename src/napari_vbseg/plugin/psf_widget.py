"""The Make PSF widget."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from magicgui.widgets import Widget
from napari.components import ViewerModel
from napari.layers import Image

from ..imaging.arrays import Floats
from ..imaging.beads import psf_from_beads
from ..imaging.measured import prepare_psf
from ..imaging.optics import optical_psf
from ..imaging.psf import FWHM_PER_SIGMA, box_psf, disc_psf, gaussian_psf
from ..imaging.steps import Step
from ..imaging.validation import InputError
from .controls import USUAL_FWHM, Choice, NumberEdit
from .solver_widget import SolverWidget
from .sources import LayerData, Source, unit_name, voxel_size
from .task import Task

WIDEFIELD, CONFOCAL = "Widefield optics", "Confocal optics"
BEADS, MEASURED = "This bead image", "This PSF, cleaned"
GAUSSIAN, DISC, BOX = "Gaussian", "Disc", "Box"
MICROMETRE = "micrometer"


@dataclass(frozen=True)
class MadePsf:
    psf: Floats
    converged: bool = True
    notes: tuple[str, ...] = ()


class PsfWidget(SolverWidget):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.image.tooltip = "The image that the PSF is for, or that it is to be measured from."
        kinds = [WIDEFIELD, CONFOCAL, BEADS, MEASURED, GAUSSIAN, DISC, BOX]
        self.kind = Choice("From", "What is known of the blur.", kinds)
        self.na = NumberEdit("NA", "The objective's numerical aperture.", 1.4)
        self.wavelength = NumberEdit("Emission (nm)", "The wavelength of the emitted light.", 520)
        self.medium = NumberEdit("Immersion index", "Air 1, water 1.33, oil 1.515.", 1.515)
        self.pinhole = NumberEdit("Pinhole (AU)", "The pinhole's diameter in Airy units.", 1)
        self.width_edit = NumberEdit("Width", "The full width at half maximum in a plane.")
        self.depth_edit = NumberEdit("Depth", "The full width at half maximum across planes.")
        optics, shapes = [WIDEFIELD, CONFOCAL], [GAUSSIAN, DISC, BOX]
        self._used_by: list[tuple[Widget, list[str]]] = [
            *((edit, optics) for edit in (self.na, self.wavelength, self.medium)),
            (self.pinhole, [CONFOCAL]),
            (self.width_edit, shapes),
            (self.depth_edit, [GAUSSIAN, BOX]),
        ]
        self.kind.changed.connect(self._show_relevant)
        self.arrange([self.kind, *(edit for edit, _ in self._used_by), *self.voxel.edits], None)
        self._show_relevant()

    def _show_relevant(self) -> None:
        layer = self.image.layer
        for edit, kinds in self._used_by:
            edit.visible = self.kind.value in kinds
        if layer is None or layer.ndim == 2:
            self.depth_edit.visible = False

    def image_changed(self, layer: Image) -> None:
        sizes, unit = voxel_size(layer)[-3:], unit_name(layer)
        for edit, name, size in (
            (self.width_edit, "Width", sizes[-1]),
            (self.depth_edit, "Depth", sizes[0]),
        ):
            edit.label = f"{name} ({unit})"
            edit.show_number(USUAL_FWHM * size)
        self._show_relevant()

    def _from_optics(self, source: Source) -> Callable[[], Floats]:
        is_length = source.unit.is_compatible_with(MICROMETRE)
        if not is_length and np.allclose(source.spacing, 1):
            raise InputError("The image is not calibrated. Enter its voxel size in micrometres.")
        micrometres = (1 * source.unit).to(MICROMETRE).magnitude if is_length else 1
        return partial(
            optical_psf,
            self.na.number(),
            self.wavelength.number() / 1000 / micrometres,
            source.spacing,
            refractive_index=self.medium.number(),
            microscope="confocal" if self.kind.value == CONFOCAL else "widefield",
            pinhole=self.pinhole.number(),
        )

    def _maker(self, source: Source) -> Callable[[], Floats]:
        kind, spacing = self.kind.value, source.spacing
        if kind in (WIDEFIELD, CONFOCAL):
            return self._from_optics(source)
        if kind in (BEADS, MEASURED):
            return partial(psf_from_beads if kind == BEADS else prepare_psf, source.data)
        if kind == DISC:
            return partial(disc_psf, self.width_edit.number(), spacing=spacing[-2:])
        edits = [self.depth_edit, self.width_edit, self.width_edit][-len(spacing) :]
        per_argument = FWHM_PER_SIGMA if kind == GAUSSIAN else 1
        widths = [edit.number() / per_argument for edit in edits]
        return partial(gaussian_psf if kind == GAUSSIAN else box_psf, widths, spacing=spacing)

    def task(self) -> Task[MadePsf]:
        source, kind = Source.of(self.image.required(), self.voxel.spacing), self.kind.value
        make = self._maker(source)

        def steps() -> Iterator[Step[MadePsf]]:
            made = MadePsf(make().astype(np.float32))
            yield Step("Making the PSF", 1.0, lambda: made)

        def layers(made: MadePsf) -> list[LayerData]:
            return [
                source.psf_output(
                    made.psf, {"from": kind, "fwhm": source.fwhm(made.psf)}, gamma=0.5
                )
            ]

        return Task(steps(), layers, layers, lambda made: source.describe_psf(made.psf))

    def draw(self, result: MadePsf) -> None:
        profile = result.psf[tuple(size // 2 for size in result.psf.shape[:-1])]
        offsets = np.arange(len(profile), dtype=float) - len(profile) // 2
        self.plot.show(
            offsets, profile / max(profile.max(), 1e-30), ("Pixels along x", "Light"), None
        )
