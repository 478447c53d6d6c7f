"""The Restore and segment widget."""

from dataclasses import replace
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from ...files.picture import Picture
from ...methods.segmentation.result import Segmentation
from ...models.options import MAX_CLASSES, SegmentOptions
from ...workflow.recipe import Recipe
from ...workflow.series import Series
from ..controls.blur import BlurControls
from ..controls.class_table import ClassTable
from ..controls.fields import Choice, NumberEdit, tick
from ..controls.plot import Plot
from ..sources import Source
from .corrections import Corrections
from .with_solver import SolverWidget

# The read-out under the cursor names at most this many classes, and none less likely than this.
MAX_NAMED, MIN_NAMED = 4, 0.005
MODELS = [
    ("Regions (MGP)", "mgp"),
    ("Textured regions (MGMP)", "mgmp"),
    ("Loose pixels (MSG)", "msg"),
    ("Textured pixels (MSGM)", "msgm"),
    ("Compare all four", "auto"),
]
METHODS = [("Variational (fast)", "vb"), ("Gibbs sampler (slow)", "gibbs")]


class SegmentWidget(SolverWidget):
    solvers = ("segment",)
    next_step = "Check the outlines, and press Paint to mend any that are wrong."

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        defaults = SegmentOptions()
        self.blur = BlurControls(napari_viewer)
        self.materials = Choice(
            "Materials",
            "How many materials there are, counting the background or the pores.",
            [("Choose for me", 0), *((str(count), count) for count in range(1, MAX_CLASSES + 1))],
            value=defaults.n_classes or 0,
        )
        self.extras = {
            "probabilities": tick("Probabilities", "Add a layer with each class's probability."),
            "uncertainty": tick(
                "Uncertainty",
                "Add layers with the uncertainty of the labels and of the grey values.",
            ),
            "background": tick(
                "Background", "Add a layer with the estimated shading, cupping or haze."
            ),
            "residual": tick(
                "Residual",
                "Add a layer with what the model leaves unexplained. It should be noise.",
            ),
            "paths": tick("Outlines as paths", "Add sub-pixel outlines as a Shapes layer (2-D)."),
        }
        tooltip = "Whether materials form connected regions, and whether they have texture."
        self.model = Choice("Model", tooltip, MODELS, value=defaults.model)
        self.method = Choice("Method", "How the model is fitted.", METHODS, value=defaults.method)
        self.potts = NumberEdit(
            "Smoothness",
            "How strongly neighbouring pixels tend to share a label. Typical values are 3 to 8.",
            blank="fitted",
        )
        self.shading = tick(
            "Brightness may drift",
            "Allow for shading, cupping and objects of unequal brightness.",
            defaults.shading,
        )
        self.share_labels = tick(
            "Channels share the labels", "For colour or dual-energy images of the same materials."
        )
        self.classes = ClassTable(self._relabel)
        self.corrections = Corrections(self)
        self.comparison, self.model_comparison = Plot(), Plot()
        self.blur.mode.changed.connect(self.show_relevant)
        self.materials.changed.connect(self._forget_merging)
        self.lay_out(
            [*self.blur.widgets, self.materials, self.share_labels],
            [*self.extras.values(), self.model, self.method, self.potts, self.shading],
            [self.corrections, self.classes],
            [self.comparison, self.model_comparison, self.plot],
        )

    def show_relevant(self) -> None:
        super().show_relevant()
        self.blur.show_relevant(self.calibration.has("Z"))
        self.extras["paths"].enabled = not self.calibration.has("Z")
        self.share_labels.visible = self.calibration.has("C")

    def calibration_changed(self, picture: Picture) -> None:
        self.blur.follow(picture)

    def input_changed(self, picture: Picture) -> None:
        super().input_changed(picture)
        self.corrections.follow_image()
        self.share_labels.value = picture.rgb
        if self.loaded is None:
            self._forget_merging()
        elif self.loaded.share_labels is not None:
            self.share_labels.value = self.loaded.share_labels

    def read_layers(self) -> list[Any]:
        return [self.blur.chosen_layer, self.corrections.strokes.layer]

    def chosen_options(self) -> SegmentOptions:
        count = self.materials.value or None
        return self.options_from(
            SegmentOptions,
            n_classes=count,
            model=self.model.value,
            method=self.method.value,
            potts=self.potts.optional_number(),
            shading=self.shading.value,
            names=self.classes.names,
            merge=self.classes.merge,
        )

    def completed(self, recipe: Recipe) -> Recipe:
        shared = self.share_labels.value if self.calibration.has("C") else None
        return self.blur.applied_to(replace(recipe, share_labels=shared), self.input.required())

    def task_arguments(self, source: Source, layer: Layer) -> dict[str, Any]:
        self.corrections.take_hand_edits()
        return {"scribbles": source.annotation(self.corrections.strokes.layer, layer, "scribbles")}

    def show_recipe(self, recipe: Recipe) -> None:
        options, shared = recipe.options, recipe.share_labels
        assert isinstance(options, SegmentOptions)
        self.blur.show_recipe(recipe)
        self.materials.value, self.shading.value = options.n_classes or 0, options.shading
        self.model.value, self.method.value = options.model, options.method
        self.potts.show_number(options.potts)
        self.classes.names, self.classes.merge = options.names, options.merge
        self.share_labels.value = self.read_input()[1].rgb if shared is None else shared

    def _forget_merging(self) -> None:
        """Reset the merging, because the class numbers may now mean something else."""
        self.classes.merge = ()

    def _relabel(self) -> None:
        if not self.corrections.rerun():
            self.status.value = "Press Run to apply this."

    def show_result(self, result: Series) -> None:
        super().show_result(result)
        self.corrections.follow_result()

    def draw(self, result: Segmentation) -> None:
        for plot in (self.plot, self.comparison, self.model_comparison):
            plot.native.hide()
        super().draw(result)
        self.classes.show(result)
        if result.options.n_classes is None and result.class_scores:
            counts, scores = zip(*result.class_scores.items(), strict=True)
            self.comparison.show(
                counts, scores, ("Materials", "Free energy"), len(result.class_means)
            )
        if result.model_scores:
            named = {model.upper(): score for model, score in result.model_scores.items()}
            self.model_comparison.show_named(named, ("Model", "Free energy"), result.model.upper())
            self.diagnostics.expand(animate=False)

    def describe_pixel(self, result: Segmentation, index: tuple[int, ...]) -> str:
        shares = np.asarray(np.moveaxis(result.probabilities, 0, -1)[index])
        likeliest = [k for k in np.argsort(-shares)[:MAX_NAMED] if shares[k] >= MIN_NAMED]
        classes = ", ".join(f"{result.class_names[k]} {shares[k]:.0%}" for k in likeliest)
        return f"{super().describe_pixel(result, index)}; {classes or 'outside the mask'}"
