"""The Reconstruct CT scan widget."""

from typing import Any

import numpy as np
from magicgui.widgets import LineEdit, Widget
from napari.components import ViewerModel
from napari.layers import Image

from ...core.validation import InputError
from ...files.angles import HOW, angles_as_text, angles_from
from ...files.picture import Picture
from ...models.geometry import FanBeam, ParallelBeam
from ...models.options import MAX_CLASSES, Options, ReconstructOptions
from ...workflow.frames import settled, view_count
from ...workflow.recipe import Recipe
from ...workflow.series import Series
from ..controls.fields import Choice, LayerChoice, NumberEdit, tick
from ..job import Report
from ..layers import finest_data
from ..view import fit_visible, jump_to
from .with_solver import SolverWidget

BEAMS = [("Parallel", False), ("Fan", True)]
VALUES = [("Line integrals", False), ("Raw counts", True)]
MATERIALS = [("Found", 0), *((str(count), count) for count in range(2, MAX_CLASSES + 1))]


class ReconstructWidget(SolverWidget):
    solvers = ("reconstruct",)
    next_step = "Press U to see its uncertainty. Measure takes these labels as they are."

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.input.label = "Sinogram"
        self.input.tooltip = "Its axes are the views, the detector's rows if any, and its columns."
        self.angles = LineEdit(value="180", label="Angles (°)", tooltip=f"Give {HOW}.")
        self.is_fan = Choice("Beam", "Each row of the detector gives one slice.", BEAMS)
        self.distances = {
            "source_to_axis": NumberEdit("Source to axis", "From the source to the rotation axis."),
            "source_to_detector": NumberEdit("… to detector", "From the source to the detector."),
        }
        tooltip = "The distance from one of the detector's columns to the next."
        self.pitch = NumberEdit("Detector pitch", tooltip, blank="not known")
        self.calibration.unit.tooltip = "The unit of all lengths here."
        self.are_counts = Choice("Values", "Raw counts are brightest in the air.", VALUES)
        tooltip = "Images of the open beam, with no object."
        self.flats = LayerChoice(napari_viewer, Image, "Flats", tooltip, nothing="One value")
        self.open_beam = NumberEdit("Open beam", "The count where the beam meets only air.")
        tooltip = "Images with the beam off."
        self.darks = LayerChoice(napari_viewer, Image, "Darks", tooltip, nothing="None")
        self.materials = Choice("Materials", "How many there are, air included.", MATERIALS)

        tooltip = "The detector's column, from 0, on which the rotation axis falls."
        self.axis = NumberEdit("Axis column", tooltip, blank="found")
        tooltip = "The voxel size of the result: one number, or z y x."
        self.voxel = NumberEdit("Voxel size", tooltip, blank="as the rays")
        self.sides = NumberEdit("Slice size", "In pixels, as y x.", blank="as the detector")
        defaults = ReconstructOptions()
        self.rings = tick("Remove rings", "Fit the gain of each detector pixel.", defaults.rings)
        tooltip = "Fit the curve that makes each material even."
        self.hardening = tick("Undo beam hardening", tooltip, defaults.hardening)
        self.extras = {
            "probabilities": tick("Probabilities", "Add a layer for each material."),
            "uncertainty": tick("Uncertainty", "Add the doubt of each label, and the deviation."),
            "residual": tick("Residual", "Add what the views show and the image lacks."),
        }
        lengths: list[Widget] = [*self.distances.values(), self.pitch, self.calibration.unit]
        counts: list[Widget] = [self.are_counts, self.flats, self.open_beam, self.darks]
        advanced: list[Widget] = [self.axis, self.voxel, self.sides, self.rings, self.hardening]
        # The layer's own pixel size is the detector's, and no part of the result.
        self.calibration.voxel_widgets = []
        self.buttons.remove(self.preview_button)
        self.lay_out(
            [self.angles, self.is_fan, *lengths, *counts, self.materials],
            [*advanced, *self.extras.values()],
        )
        for control in (self.mask, self.tile_shape, self.folder, self.device):
            control.visible = False
        for control in (self.is_fan, self.are_counts, self.flats):
            control.changed.connect(self.show_relevant)

    def show_relevant(self) -> None:
        super().show_relevant()
        for edit in self.distances.values():
            edit.visible = self.is_fan.value
        self.flats.visible = self.darks.visible = self.are_counts.value
        self.open_beam.visible = self.are_counts.value and self.flats.layer is None

    def calibrated_recipe(
        self, picture: Picture, options: Options | None = None, **settings: Any
    ) -> Recipe:
        sizes = self.voxel.numbers() if self.voxel.value.strip() else None
        return Recipe(
            options or ReconstructOptions(),
            axes=self.calibration.axes.value,
            override_axes=self.calibration.axes.value != picture.axes,
            spacing=sizes and (*sizes[-1:] * (3 - len(sizes)), *sizes),  # type: ignore[arg-type]
            unit=self.calibration.unit.value or None,
            **settings,
        )

    def _frames(self) -> dict[str, Any]:
        """From the layers, or else from the open beam's value, or else from a loaded recipe."""
        if not self.are_counts.value:
            return {"flats": None, "darks": None}
        layers = {"flats": self.flats.layer, "darks": self.darks.layer}
        frames = {name: finest_data(own) for name, own in layers.items() if own is not None}
        if "flats" not in frames and self.open_beam.value.strip():
            frames["flats"] = self.open_beam.number()
        if "flats" not in frames and not (self.loaded and vars(self.loaded.options)["flats"]):
            raise InputError("Raw counts need flats. Choose their layer, or type the open beam.")
        return frames

    def chosen_options(self) -> ReconstructOptions:
        _, picture = self.read_input()
        views = view_count(settled(picture, self.calibrated_recipe(picture)))
        angles, axis = angles_from(self.angles.value, views), self.axis.optional_number()
        geometry: Any = ParallelBeam(angles, axis=axis, detector_pitch=self.pitch.optional_number())
        if self.is_fan.value:
            if not all(edit.value.strip() for edit in (*self.distances.values(), self.pitch)):
                raise InputError("A fan beam needs its two distances and the detector's pitch.")
            distances = {name: edit.number() for name, edit in self.distances.items()}
            geometry = FanBeam(angles, axis=axis, detector_pitch=self.pitch.number(), **distances)
        sides = [*map(round, self.sides.numbers())] if self.sides.value.strip() else None
        return self.options_from(
            ReconstructOptions,
            geometry=geometry,
            slice_shape=sides * 2 if sides and len(sides) == 1 else sides,
            n_classes=self.materials.value or None,
            rings=self.rings.value,
            hardening=self.hardening.value,
            **self._frames(),
        )

    def read_layers(self) -> list[Any]:
        return [self.flats.layer, self.darks.layer]

    def show_recipe(self, recipe: Recipe) -> None:
        options = recipe.options
        assert isinstance(options, ReconstructOptions)
        beam = options.beam
        self.angles.value, self.is_fan.value = angles_as_text(beam.angles), type(beam) is FanBeam
        edits = self.distances | {"detector_pitch": self.pitch, "axis": self.axis}
        for name, edit in edits.items():
            edit.show_number(getattr(beam, name, None))
        self.voxel.value = " ".join(repr(own) for own in recipe.spacing or () if own)
        self.sides.value = " ".join(map(str, options.slice_shape or ()))
        self.materials.value, self.are_counts.value = options.n_classes or 0, bool(options.flats)
        self.rings.value, self.hardening.value = options.rings, options.hardening
        self.flats.value = self.darks.value = self.open_beam.value = ""
        self.open_beam.native.setPlaceholderText("as in the recipe" * bool(options.flats))

    def advance(self, report: Report) -> None:
        self.outputs.show(self._target, report.layers, complete=False)
        self._make_room()

    def _make_room(self) -> None:
        """The sinogram does not lie under its reconstruction, so it would only be in the way."""
        shown = [own for own in (self.input.layer, *self.read_layers()) if own and own.visible]
        for layer in shown:
            layer.visible = False
        if shown and (image := self.outputs.layer(self._target, "restored")):
            jump_to(self.viewer, image, np.floor_divide(image.data.shape, 2))
            fit_visible(self.viewer)

    def show_result(self, result: Series) -> None:
        assert self._started is not None
        self._started = self._started[0].showing(result), self._started[1]
        self._make_room()
        super().show_result(result)

    @property
    def source_layer(self) -> Any:
        """Here the reconstruction, on whose grid the cursor is read."""
        return next(iter(self.own_layers(("restored",))), None)

    def draw(self, result: Any) -> None:
        """There is no plot."""

    def describe_pixel(self, result: Any, index: tuple[int, ...]) -> str:
        label = int(result.labels[index])
        name = f"{result.class_names[label - 1]}, " if label else ""
        return name + super().describe_pixel(result, index)
