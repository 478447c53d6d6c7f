"""The Restore and segment widget."""

from typing import Any

from magicgui.widgets import ComboBox, SpinBox
from napari.components import ViewerModel
from napari.layers import Image

from ..segmentation.options import MOST_CLASSES, SegmentOptions
from ..segmentation.result import Segmentation
from .controls import FROM_LAYER, GAUSSIAN, NO_BLUR, BlurControls, NumberEdit, tick
from .segment_task import segment_task
from .solver_widget import SolverWidget
from .task import Task

MODELS = [
    ("Regions (MGP)", "mgp"),
    ("Textured regions (MGMP)", "mgmp"),
    ("Loose pixels (MSG)", "msg"),
    ("Textured pixels (MSGM)", "msgm"),
]


class SegmentWidget(SolverWidget):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        defaults = SegmentOptions()
        self.blur = BlurControls(napari_viewer, [GAUSSIAN, FROM_LAYER, NO_BLUR])
        self.materials = SpinBox(
            label="Materials",
            value=defaults.n_classes,
            min=1,
            max=MOST_CLASSES,
            tooltip="How many materials there are, counting the background or the pores.",
        )
        self.extras = {
            "probabilities": tick("Probabilities", "A layer with each material's probability."),
            "uncertainty": tick("Uncertainty", "Layers with each label's and each value's doubt."),
            "residual": tick("Residual", "What the model leaves unexplained; ideally only noise."),
            "paths": tick("Outlines as paths", "Sub-pixel outlines in a Shapes layer (2-D)."),
        }
        self.model = ComboBox(
            label="Model",
            choices=MODELS,
            value=defaults.model,
            tooltip="Whether materials form regions, and whether their grain is smooth.",
        )
        self.potts = NumberEdit(
            "Smoothness", "How strongly neighbours share a label; 3 to 8 is usual.", blank="fitted"
        )
        self.shading = tick(
            "Brightness may drift", "Follow shading, cupping and unequal objects.", defaults.shading
        )
        advanced = [*self.extras.values(), self.model, self.potts, self.shading]
        self.arrange([*self.blur.widgets, self.materials], advanced)
        self.blur.show_relevant()

    def image_changed(self, layer: Image) -> None:
        super().image_changed(layer)
        self.blur.fill(layer)
        self.extras["paths"].enabled = layer.ndim == 2

    def read_layers(self) -> list[Any]:
        psf = self.blur.layer.layer if self.blur.mode.value == FROM_LAYER else None
        return [*super().read_layers(), psf]

    def task(self) -> Task[Segmentation]:
        geometry = self.geometry()
        return segment_task(
            self.image.required(),
            self.blur.psf(geometry["spacing"], geometry["by_plane"]),
            n_classes=self.materials.value,
            model=self.model.value,
            potts=self.potts.optional_number(),
            shading=self.shading.value,
            **{name: box.value and box.enabled for name, box in self.extras.items()},
            **geometry,
        )

    def describe(self, result: Segmentation) -> str:
        classes = zip(result.class_means, result.class_fractions, strict=True)
        levels = ", ".join(f"{mean:.4g} ({share:.1%})" for mean, share in classes)
        return f"Levels: {levels}. Noise: {result.noise_sd:.3g}."
