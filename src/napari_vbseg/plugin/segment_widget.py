"""The Restore and segment widget."""

from typing import Any

from napari.components import ViewerModel
from napari.layers import Image

from ..segmentation.options import MOST_CLASSES, SegmentOptions
from ..segmentation.result import Segmentation
from .controls import BlurControls, Choice, NumberEdit, tick
from .plot import Plot
from .segment_task import segment_task
from .solver_widget import SolverWidget
from .task import Task

MODELS = [
    ("Regions (MGP)", "mgp"),
    ("Textured regions (MGMP)", "mgmp"),
    ("Loose pixels (MSG)", "msg"),
    ("Textured pixels (MSGM)", "msgm"),
]
METHODS = [("Variational (fast)", "vb"), ("Gibbs sampler (slow)", "gibbs")]


class SegmentWidget(SolverWidget):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        defaults = SegmentOptions()
        self.blur = BlurControls(napari_viewer)
        self.materials = Choice(
            "Materials",
            "How many materials there are, counting the background or the pores.",
            [("Choose for me", 0), *((str(count), count) for count in range(1, MOST_CLASSES + 1))],
            value=defaults.n_classes or 0,
        )
        self.extras = {
            "probabilities": tick("Probabilities", "A layer with each material's probability."),
            "uncertainty": tick("Uncertainty", "Layers with each label's and each value's doubt."),
            "background": tick("Background", "The shading, cupping or haze that was found."),
            "residual": tick("Residual", "What the model leaves unexplained; ideally only noise."),
            "paths": tick("Outlines as paths", "Sub-pixel outlines in a Shapes layer (2-D)."),
        }
        tooltip = "Whether materials form regions, and whether their grain is smooth."
        self.model = Choice("Model", tooltip, MODELS, value=defaults.model)
        self.method = Choice("Method", "How the model is solved.", METHODS, value=defaults.method)
        self.potts = NumberEdit(
            "Smoothness", "How strongly neighbours share a label; 3 to 8 is usual.", blank="fitted"
        )
        self.shading = tick(
            "Brightness may drift", "Follow shading, cupping and unequal objects.", defaults.shading
        )
        self.comparison = Plot()
        advanced = [*self.extras.values(), self.model, self.method, self.potts, self.shading]
        self.arrange([*self.blur.widgets, self.materials], advanced, self.comparison)
        self.blur.show_relevant()

    def image_changed(self, layer: Image) -> None:
        self.blur.fill(layer)
        self.extras["paths"].enabled = layer.ndim == 2

    def read_layers(self) -> list[Any]:
        return [self.blur.chosen_layer]

    def task(self) -> Task[Segmentation]:
        geometry = self.geometry()
        return segment_task(
            self.image.required(),
            self.blur.psf(geometry["spacing"], geometry["by_plane"]),
            n_classes=self.materials.value or None,
            model=self.model.value,
            method=self.method.value,
            potts=self.potts.optional_number(),
            shading=self.shading.value,
            **{name: box.value and box.enabled for name, box in self.extras.items()},
            **geometry,
        )

    def draw(self, result: Segmentation) -> None:
        super().draw(result)
        if result.options.n_classes is None:
            counts, scores = zip(*result.class_scores.items(), strict=True)
            self.comparison.show(
                counts, scores, ("Materials", "Free energy"), len(result.class_means)
            )
