"""Controls that several widgets share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, ComboBox, Container, LineEdit, Widget
from napari.components import ViewerModel
from napari.layers import Image, Layer

from ..imaging.arrays import Floats
from ..imaging.psf import FWHM_PER_SIGMA, gaussian_psf
from ..imaging.validation import InputError
from .sources import unit_name, voxel_size

# The full width at half maximum of a well-sampled microscope, in pixels.
USUAL_FWHM = 2.5


def tick(text: str, tooltip: str, value: bool = False) -> CheckBox:
    return CheckBox(text=text, tooltip=tooltip, value=value)


def column(widgets: Sequence[Widget], **options: Any) -> Container[Widget]:
    container = Container(widgets=widgets, **options)
    container.margins = (0, 0, 0, 0)
    return container


class NumberEdit(LineEdit):
    """A number of any size. A spin box would round 1e-7 to 0."""

    def __init__(
        self, label: str, tooltip: str, number: float | None = None, blank: str = ""
    ) -> None:
        super().__init__(label=label, tooltip=tooltip)
        self.native.setPlaceholderText(blank)
        self.native.setMinimumWidth(40)
        self.show_number(number)

    def show_number(self, number: float | None) -> None:
        self.value = "" if number is None else f"{number:.6g}"

    def number(self) -> float:
        try:
            return float(self.value)
        except ValueError:
            message = f"{self.label} must be a number such as 1.5, not '{self.value}'."
            raise InputError(message) from None

    def optional_number(self) -> float | None:
        return self.number() if self.value.strip() else None


class Choice(ComboBox):
    """A combo box that a long entry cannot widen beyond the dock."""

    def __init__(self, label: str, tooltip: str, choices: Any, **options: Any) -> None:
        super().__init__(label=label, tooltip=tooltip, choices=choices, **options)
        self.native.setMinimumContentsLength(10)
        policy = self.native.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        self.native.setSizeAdjustPolicy(policy)


class LayerChoice(Choice):
    """The viewer's layers of one kind; ``nothing`` names the choice of none."""

    def __init__(
        self, viewer: ViewerModel, kind: type[Layer], label: str, tooltip: str, nothing: str = ""
    ) -> None:
        def choices(_: object) -> list[tuple[str, Any]]:
            layers = [(x.name, x.unique_id) for x in viewer.layers if isinstance(x, kind)]
            return [(nothing, ""), *layers] if nothing else layers

        super().__init__(label, tooltip, choices)
        self._viewer = viewer
        events = viewer.layers.events
        for event in (events.inserted, events.removed, events.renamed):
            event.connect(self._refresh)

    def _refresh(self, event: object = None) -> None:
        self.reset_choices()

    @property
    def layer(self) -> Any:
        return next((x for x in self._viewer.layers if x.unique_id == self.value), None)

    def choose(self, layer: Layer | None) -> None:
        if layer is not None and layer.unique_id in self.choices:
            self.value = layer.unique_id

    def required(self) -> Any:
        if self.layer is None:
            raise InputError(f"Choose a layer for '{self.label}'. Open one first if there is none.")
        return self.layer


class VoxelSize:
    """The voxel size along z, y and x: filled from a layer, and editable."""

    def __init__(self) -> None:
        tooltip = "Read from the layer. Correct it if the file's reader has lost it."
        self.edits = [NumberEdit(f"Voxel size {axis}", tooltip, 1) for axis in "zyx"]
        self._ndim = 3
        self._shown: object = None

    def fill(self, layer: Layer) -> bool:
        """Show the layer's voxel size, if it is not the one last shown; say whether it was new."""
        sizes = voxel_size(layer)[-3:]
        state = (layer.unique_id, tuple(sizes), unit_name(layer))
        if state == self._shown:
            return False
        self._shown, self._ndim = state, len(sizes)
        self.edits[0].visible = self._ndim == 3
        for edit, axis, size in zip(self.edits[::-1], "xyz", sizes[::-1], strict=False):
            edit.label = f"Voxel {axis} ({unit_name(layer)})"
            edit.show_number(size)
        return True

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(edit.number() for edit in self.edits[-self._ndim :])


ESTIMATE, FROM_LAYER, GAUSSIAN, NO_BLUR = "Estimate it", "From a layer", "Gaussian", "None"


class BlurControls:
    """Where the PSF comes from."""

    def __init__(self, viewer: ViewerModel) -> None:
        modes = [ESTIMATE, FROM_LAYER, GAUSSIAN, NO_BLUR]
        self.mode = Choice("Blur", "The blur (point spread function) to undo.", modes)
        self.layer = LayerChoice(
            viewer, Image, "PSF", "An image of a point. It is centred, cleaned and resampled."
        )
        tooltip = "The full width at half maximum of a point's image, {}."
        self.width = NumberEdit("Width", tooltip.format("within a plane"), USUAL_FWHM)
        self.depth = NumberEdit("Depth", tooltip.format("across planes"), USUAL_FWHM)
        self.widgets = [self.mode, self.layer, self.width, self.depth]
        self._is_stack = False
        self.mode.changed.connect(self.show_relevant)

    def fill(self, layer: Layer) -> None:
        sizes, self._is_stack = voxel_size(layer), layer.ndim > 2
        self.width.label = f"Width ({unit_name(layer)})"
        self.depth.label = f"Depth ({unit_name(layer)})"
        self.width.show_number(USUAL_FWHM * sizes[-1])
        self.depth.show_number(USUAL_FWHM * sizes[-3:][0])
        self.show_relevant()

    def show_relevant(self) -> None:
        self.layer.visible = self.mode.value == FROM_LAYER
        self.width.visible = self.mode.value == GAUSSIAN
        self.depth.visible = self.mode.value == GAUSSIAN and self._is_stack

    @property
    def chosen_layer(self) -> Image | None:
        return self.layer.layer if self.mode.value == FROM_LAYER else None

    def psf(self, spacing: Sequence[float], by_plane: bool) -> Image | Floats | None:
        spacing = spacing[-2:] if by_plane else spacing
        if self.mode.value == FROM_LAYER:
            return self.layer.required()
        if self.mode.value == GAUSSIAN:
            edits = [self.depth, self.width, self.width][-len(spacing) :]
            return gaussian_psf([e.number() / FWHM_PER_SIGMA for e in edits], spacing=spacing)
        return None if self.mode.value == ESTIMATE else np.ones((1,) * len(spacing))
