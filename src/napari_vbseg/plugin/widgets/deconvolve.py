"""The Deconvolve widget."""

from typing import Any

from napari.components import ViewerModel

from ...files.picture import Picture
from ...models.options import DeconvolveOptions, MyopicOptions
from ...workflow.recipe import Recipe
from ..controls.blur import ESTIMATE, BlurControls
from ..controls.fields import Choice, tick
from .with_solver import SolverWidget

PRIORS = [
    ("Edges and spots", "edges"),
    ("Smooth", "first-differences"),
    ("Very smooth", "second-differences"),
]
METHODS = [("Variational Bayes", "vb"), ("EM", "em"), ("Joint maximum", "jmap")]


class DeconvolveWidget(SolverWidget):
    solvers = ("deconvolve", "myopic")

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        defaults = DeconvolveOptions()
        self.blur = BlurControls(napari_viewer)
        self.refine = tick("This is only a guess", "Estimate the blur, starting from this one.")
        tooltip = "Whether the true image has sharp edges and spots, or is smooth."
        self.prior = Choice("Objects", tooltip, PRIORS, value=defaults.prior)
        tooltip = "How the noise level and the amount of smoothing are estimated."
        self.method = Choice("Method", tooltip, METHODS, value=defaults.method)
        self.extras = {
            "uncertainty": tick("Uncertainty", "Add a layer with each pixel's standard deviation."),
            "residual": tick(
                "Residual",
                "Add a layer with what the model leaves unexplained. It should be noise.",
            ),
        }
        self.switches = {
            "floor": tick(
                "No dark halos",
                "Keep the result from falling below the background level.",
                defaults.floor,
            ),
            "adaptive_noise": tick(
                "Uneven noise",
                "Allow for noise that grows with the signal, is correlated, or has outliers.",
                defaults.adaptive_noise,
            ),
        }
        self.blur.mode.changed.connect(self.show_relevant)
        advanced = [*self.extras.values(), *self.switches.values(), self.prior, self.method]
        self.lay_out([*self.blur.widgets, self.refine], advanced, diagnostics=[self.plot])

    def show_relevant(self) -> None:
        super().show_relevant()
        self.blur.show_relevant(self.calibration.has("Z"))
        self.refine.visible = self.blur.mode.value != ESTIMATE

    def calibration_changed(self, picture: Picture) -> None:
        self.blur.follow(picture)

    def read_layers(self) -> list[Any]:
        return [self.blur.chosen_layer]

    def _controls(self) -> dict[str, Any]:
        return {"prior": self.prior, "method": self.method, **self.switches}

    def chosen_options(self) -> DeconvolveOptions:
        estimates = self.refine.value or self.blur.mode.value == ESTIMATE
        values = {name: control.value for name, control in self._controls().items()}
        return self.options_from(MyopicOptions if estimates else DeconvolveOptions, **values)

    def completed(self, recipe: Recipe) -> Recipe:
        return self.blur.applied_to(recipe, self.input.required())

    def show_recipe(self, recipe: Recipe) -> None:
        self.blur.show_recipe(recipe)
        self.refine.value = recipe.solver == "myopic" and self.blur.mode.value != ESTIMATE
        for name, control in self._controls().items():
            control.value = getattr(recipe.options, name)
