"""The base of widgets that work on a layer. It manages calibration and output layers."""

import contextlib
from collections.abc import Hashable, Sequence
from typing import Any

from magicgui.widgets import Widget
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from qtpy.QtWidgets import QWidget

from ...core.validation import InputError
from ...files.picture import Picture
from ...models.options import Options, SegmentOptions
from ...workflow.frames import settled
from ...workflow.recipe import Recipe
from ..controls.calibration import CalibrationControls
from ..controls.fields import LayerChoice, form
from ..controls.plot import Plot
from ..job import Report
from ..layer_pictures import picture_of
from ..layers import is_psf, own_record
from ..outputs import Outputs
from ..sources import layer_recipe
from ..task import Task
from .with_job import JobWidget


def _preference(layer: Layer) -> tuple[bool, ...]:
    is_input = "output" not in own_record(layer) or isinstance(layer, Labels)
    return not is_psf(layer), is_input, layer.visible


class LayerWidget(JobWidget):
    """A subclass's `launch` calls `start_for`, and it defines `show_result`."""

    def __init__(self, viewer: ViewerModel, choice: LayerChoice) -> None:
        super().__init__(viewer)
        self.input = choice
        # Choose the selected layer, or else the topmost. Prefer inputs to outputs, which napari
        # selects as they are added, and visible layers to hidden ones, which are often PSFs.
        layers = [
            own for own in (*viewer.layers, viewer.layers.selection.active) if own is not None
        ]
        for layer in sorted(layers, key=_preference):
            choice.choose(layer)
        self.calibration = CalibrationControls()
        self.plot = Plot()
        self.outputs = Outputs(viewer)
        self._target: Hashable = None
        self._picture: Picture | None = None

    def show_result(self, result: Any) -> None:
        """Called once the layers of a run that has ended are shown."""
        raise NotImplementedError

    def show_relevant(self) -> None:
        """Hide the controls that do not apply."""

    def input_changed(self, picture: Picture) -> None:
        """Called when the layer or its metadata change."""

    def calibration_changed(self, picture: Picture) -> None:
        """Called when the layer, its axes or its voxel size change."""

    def arrange(self, main: Sequence[Widget], below: Sequence[QWidget] = ()) -> None:
        self.head = form([self.input, self.calibration.axes])
        self.append(self.head)
        super().arrange(main, below)
        self.calibration.axes.visible = False
        self.input.changed.connect(self._input_changed)
        for control in (self.calibration.axes, *self.calibration.voxel_widgets):
            control.changed.connect(self._calibration_edited)
        self._input_changed()

    def _input_changed(self) -> None:
        with self.reporting():
            if self.input.layer is not None:
                self.read_input()
        self.show_relevant()

    def _calibration_edited(self) -> None:
        self.show_relevant()
        # Ignore half-typed values. Run reports them if they are still invalid.
        with contextlib.suppress(InputError):
            if (picture := self._picture) is not None:
                self.calibration_changed(settled(picture, self.calibrated_recipe(picture)))

    def read_input(self) -> tuple[Layer, Picture]:
        """Read the chosen layer, and update the controls if its calibration has changed."""
        layer = self.input.required()
        self._picture = picture_of(layer)
        if self.calibration.fill(layer.unique_id, self._picture):
            self.input_changed(self._picture)
            self._calibration_edited()
        return layer, self._picture

    def calibrated_recipe(
        self, picture: Picture, options: Options | None = None, **settings: Any
    ) -> Recipe:
        """A recipe with the axes and voxel size that the controls show."""
        return layer_recipe(
            picture, options or SegmentOptions(), **self.calibration.arguments, **settings
        )

    def start_for(self, target: Hashable, task: Task[Any], read: Sequence[Layer | None]) -> None:
        """Start a task. ``read`` lists its input layers, and its outputs belong to ``target``."""
        self._target = target
        self.outputs.release([layer.unique_id for layer in read if layer is not None])
        self.start(task)

    def advance(self, report: Report) -> None:
        self.outputs.show(self._target, report.layers, complete=False)

    def finish(self, report: Report) -> None:
        self.outputs.show(self._target, report.layers, complete=True)
        self.show_result(report.result)
