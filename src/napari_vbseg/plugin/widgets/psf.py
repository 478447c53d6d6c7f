"""The Make PSF widget."""

from collections.abc import Callable
from functools import partial

import numpy as np
from magicgui.widgets import Widget
from napari.components import ViewerModel
from napari.layers import Image
from numpy.typing import ArrayLike

from ...core.validation import InputError
from ...estimate.beads import psf_from_beads, varying_psf_from_beads
from ...estimate.measured_psf import prepare_psf
from ...files.picture import Picture
from ...files.units import MICROMETRE, converted
from ...operators.depth_optics import depth_varying_psf
from ...operators.optics import OIL_INDEX, USUAL_PINHOLE, optical_psf
from ...operators.psf import FWHM_PER_SIGMA, box_psf, disc_psf, gaussian_psf
from ...operators.varying_psf import Psf, VaryingPsf, mean_psf
from ...workflow.frames import Frame, frame_spacing, frame_view, spatial_axes
from ...workflow.series import psf_picture
from ..controls.blur import WidthEdits, steps_of
from ..controls.fields import Choice, LayerChoice, NumberEdit
from ..layers import LayerData
from ..sources import Source
from ..task import Task, one_step
from ..view import current_index, frame_at
from .with_layer import LayerWidget

WIDEFIELD, CONFOCAL = "Widefield optics", "Confocal optics"
BEADS, MEASURED = "This bead image", "This PSF, cleaned"
GAUSSIAN, DISC, BOX = "Gaussian", "Disc", "Box"
SAME, DEEPER, SHALLOWER = "No", "Deepest last", "Deepest first"

USUAL_EMISSION = 520

Maker = Callable[[], Psf]


def _calibration(picture: Picture) -> tuple[tuple[float, ...], str]:
    """The voxel size and its unit."""
    if (spacing := frame_spacing(picture)) is None:
        raise InputError("The image is not calibrated. Enter its voxel size in micrometres.")
    if picture.depth_assumed:
        raise InputError("The distance between the planes is not known. Enter it as Voxel z.")
    return spacing, picture.unit or MICROMETRE


class PsfWidget(LayerWidget):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        tooltip = "The image that the PSF is for, or the image to measure the PSF from."
        super().__init__(napari_viewer, LayerChoice(napari_viewer, Image, "Image", tooltip))
        kinds = [WIDEFIELD, CONFOCAL, BEADS, MEASURED, GAUSSIAN, DISC, BOX]
        self.kind = Choice("From", "How to make the PSF.", kinds)
        self.na = NumberEdit("NA", "The objective's numerical aperture.", 1.4)
        self.wavelength = NumberEdit(
            "Emission (nm)",
            "The emission wavelength. For several channels, separate the values with spaces.",
            USUAL_EMISSION,
        )
        self.medium = NumberEdit(
            "Immersion index", "The refractive index: air 1, water 1.33, oil 1.515.", OIL_INDEX
        )
        self.pinhole = NumberEdit(
            "Pinhole (AU)", "The pinhole's diameter in Airy units.", USUAL_PINHOLE
        )
        self.sample = NumberEdit(
            "Sample index",
            "The sample's refractive index: buffer 1.33, cells 1.38, glycerol 1.47.",
            blank="as immersion",
        )
        self.depth = NumberEdit(
            "Depth (µm)",
            "How far behind the cover glass the objects lie. It matters if the indices differ.",
            0,
        )
        self.by_depth = Choice(
            "Changes with depth",
            "To follow the blur through a deep stack, say which end of it is deepest. "
            "Depth is then that of the shallowest plane.",
            [SAME, DEEPER, SHALLOWER],
        )
        self.regions = NumberEdit(
            "Regions",
            "To follow a blur that varies: how many parts to measure along (z,) y and x, "
            "such as 4 1 1.",
            blank="one PSF",
        )
        self.bead = NumberEdit(
            "Bead size (nm)",
            "The beads' diameter. If it is given, their own size is taken out of the PSF.",
            blank="a point",
        )
        self.widths = WidthEdits()
        optics, shapes = [WIDEFIELD, CONFOCAL], [GAUSSIAN, DISC, BOX]
        self._used_by: list[tuple[Widget, list[str]]] = [
            *((edit, optics) for edit in (self.na, self.wavelength, self.medium)),
            *((edit, optics) for edit in (self.sample, self.depth, self.by_depth)),
            (self.pinhole, [CONFOCAL]),
            (self.bead, [BEADS]),
            (self.regions, [BEADS]),
            (self.widths.width, shapes),
            (self.widths.depth, [GAUSSIAN, BOX]),
        ]
        self.kind.changed.connect(self.show_relevant)
        edits = [edit for edit, _ in self._used_by]
        self.arrange([self.kind, *edits, *self.calibration.voxel_widgets], [self.plot.native])

    def show_relevant(self) -> None:
        for edit, kinds in self._used_by:
            edit.visible = self.kind.value in kinds
        if not self.calibration.has("Z"):
            self.widths.depth.visible = self.by_depth.visible = False

    def input_changed(self, picture: Picture) -> None:
        """Fill in what the image's file says of its microscope."""
        if (optics := picture.optics) is None:
            return
        if self.kind.value in (WIDEFIELD, CONFOCAL):
            self.kind.value = CONFOCAL if optics.is_confocal else WIDEFIELD
        stated = [(self.na, optics.na), (self.medium, optics.refractive_index)]
        stated += [(self.pinhole, optics.pinhole)] * optics.is_confocal
        for edit, number in stated:
            if number is not None:
                edit.show_number(number)
        lacking = [edit.label for edit, number in stated if number is None]
        self.wavelength.value = " ".join(
            f"{own or USUAL_EMISSION:.4g}" for own in optics.emission or [None]
        )
        lacking += [self.wavelength.label] * (not optics.emission or None in optics.emission)
        check = f" It does not give all of these, so check them: {', '.join(lacking)}." * bool(
            lacking
        )
        self.say(f"The optics are filled in from the image's file.{check}")

    def calibration_changed(self, picture: Picture) -> None:
        self.widths.follow(picture)

    def _from_optics(self, picture: Picture) -> list[Maker]:
        spacing, unit = _calibration(picture)
        psf_of: Callable[..., Psf] = optical_psf
        if self.by_depth.value != SAME and "Z" in picture.axes:
            deepest_first = self.by_depth.value == SHALLOWER
            psf_of = partial(
                depth_varying_psf, planes=picture.size("Z"), deepest_first=deepest_first
            )
        make = partial(
            psf_of,
            self.na.number(),
            spacing=spacing,
            refractive_index=self.medium.number(),
            microscope="confocal" if self.kind.value == CONFOCAL else "widefield",
            pinhole=self.pinhole.number(),
            sample_index=self.sample.optional_number(),
            depth=converted(self.depth.number(), MICROMETRE, unit),
        )
        return [
            partial(make, converted(own, "nanometer", unit)) for own in self.wavelength.numbers()
        ]

    def _from_beads(self, picture: Picture) -> Callable[[ArrayLike], Psf]:
        measure: Callable[..., Psf] = psf_from_beads
        if self.regions.value.strip():
            measure = partial(varying_psf_from_beads, regions=[*map(round, self.regions.numbers())])
        if not (diameter := self.bead.optional_number()):
            return measure
        spacing, unit = _calibration(picture)
        diameter = converted(diameter, "nanometer", unit)
        return partial(measure, diameter=diameter, spacing=spacing)

    def _makers(self, picture: Picture, time: int) -> list[Maker]:
        kind, ndim = self.kind.value, len(spatial_axes(picture.axes))
        spacing = steps_of(picture.stated_spacing)[-ndim:]
        if kind in (WIDEFIELD, CONFOCAL):
            return self._from_optics(picture)
        if kind in (BEADS, MEASURED):
            frames = (Frame(time, channel) for channel in range(picture.size("C")))
            images = (frame_view(picture.data, picture.axes, frame) for frame in frames)
            measure = self._from_beads(picture) if kind == BEADS else prepare_psf
            return [partial(measure, own) for own in images]
        if kind == DISC:
            return [
                partial(disc_psf, own[0], spacing=spacing[-2:]) for own in self.widths.widths(2)
            ]
        widths = np.divide(self.widths.widths(ndim), FWHM_PER_SIGMA if kind == GAUSSIAN else 1)
        shape = gaussian_psf if kind == GAUSSIAN else box_psf
        return [partial(shape, own, spacing=spacing) for own in widths.tolist()]

    def launch(self) -> None:
        layer, picture = self.read_input()
        source, kind = Source.of(layer, picture, self.calibrated_recipe(picture)), self.kind.value
        time = frame_at(current_index(self.viewer, layer), source.picture.axes).time
        makers = self._makers(source.picture, time)

        def layers(psfs: list[Psf]) -> list[LayerData]:
            positions = [own.positions.tolist() for own in psfs if isinstance(own, VaryingPsf)]
            record = {"from": kind} | ({"positions": positions} if positions else {})
            return [source.psf_output(psf_picture(psfs, source.picture), record, gamma=0.5)]

        steps = one_step("Making the PSF", lambda: [make() for make in makers])
        task = Task(steps, None, layers, lambda psfs: " ".join(map(source.describe_psf, psfs)))
        self.start_for(layer.unique_id, task, [layer])

    def show_result(self, result: list[Psf]) -> None:
        psf = mean_psf(result[0])
        profile = psf[tuple(size // 2 for size in psf.shape[:-1])]
        offsets = np.arange(len(profile), dtype=float) - len(profile) // 2
        self.plot.show(
            offsets, profile / max(profile.max(), 1e-30), ("Pixels along x", "Intensity"), None
        )
