"""The Denoise (Poisson) widget."""

import weakref
from dataclasses import replace
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from ...methods.poisson.result import USUAL_LEVEL, PoissonDenoising
from ...models.options import PoissonOptions
from ...workflow.frames import frame_view
from ...workflow.recipe import Recipe
from ..controls.fields import Choice, NumberEdit, tick
from ..sources import Source
from .with_solver import SolverWidget

PRIORS = [("Keep edges", "edges"), ("Even (ICAR)", "icar")]
INTEGRATIONS = [("Most probable", "mode"), ("Nine points (CCD)", "ccd"), ("Grid", "grid")]


class DenoiseWidget(SolverWidget):
    solvers = ("denoise",)
    next_step = "Press W to compare it with the raw image, or click a pixel for its likely values."

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        defaults = PoissonOptions()
        self.camera = {
            "gain": NumberEdit("Gain", "The increase in grey value per photon.", blank="estimated"),
            "offset": NumberEdit("Offset", "The grey value with no light.", blank="estimated"),
            "read_noise": NumberEdit(
                "Read noise",
                "The standard deviation of the grey values with no light.",
                blank="estimated",
            ),
        }
        self.extras = {
            "deviation": tick(
                "Standard deviation", "Add a layer with each pixel's standard deviation."
            ),
            "bounds": tick(
                "Interval bounds", "Add layers with a lower and an upper bound for each pixel."
            ),
        }
        tooltip = "The probability that a pixel's true value lies between the bounds."
        self.level = NumberEdit("Interval (%)", tooltip, 100 * USUAL_LEVEL)
        tooltip = "Keep the edges and textures that the image shows, or smooth equally everywhere."
        self.prior = Choice("Smoothing", tooltip, PRIORS, value=defaults.prior)
        tooltip = (
            "Use the best smoothing value (fast), or average over several (slower). "
            "This does not set the amount of smoothing."
        )
        self.integration = Choice("Integration", tooltip, INTEGRATIONS, value=defaults.integration)
        advanced = [*self.camera.values(), self.level, self.prior, self.integration]
        self.across_time = tick(
            "Use neighbouring frames",
            "In a 2-D time series, let the frames before and after help. Brief events may fade.",
        )
        self.lay_out([self.across_time, *self.extras.values()], advanced, [self.plot])
        self._listen_for_clicks()

    def _listen_for_clicks(self) -> None:
        widget, callbacks = weakref.ref(self), self.viewer.mouse_drag_callbacks

        def clicked(_: object, event: Any) -> None:
            if (listener := widget()) is not None:
                listener.inspect(event.position)

        callbacks.append(clicked)
        self.native.destroyed.connect(lambda: clicked in callbacks and callbacks.remove(clicked))

    def chosen_options(self) -> PoissonOptions:
        camera = {name: edit.optional_number() for name, edit in self.camera.items()}
        choices = {"prior": self.prior.value, "integration": self.integration.value}
        return self.options_from(PoissonOptions, **camera, **choices)

    def completed(self, recipe: Recipe) -> Recipe:
        return replace(recipe, across_time=self.across_time.value)

    def task_arguments(self, source: Source, layer: Layer) -> dict[str, Any]:
        return {"level": self.level.number() / 100}

    def show_recipe(self, recipe: Recipe) -> None:
        options, self.across_time.value = vars(recipe.options), recipe.across_time
        self.prior.value, self.integration.value = options["prior"], options["integration"]
        for name, edit in self.camera.items():
            edit.show_number(options[name])

    def draw(self, result: PoissonDenoising) -> None:
        """Hide the plot until a pixel is clicked."""
        self.plot.native.hide()

    def inspect(self, position: tuple[float, ...]) -> None:
        """Plot the posterior of the pixel at a world ``position``, and mark its observed value."""
        found = None if self.running else self.locate(position)
        if found is None or self.series is None:
            return
        (frame, index), picture = found, self.series.picture
        result = self.series.frames[frame]
        observed = float(frame_view(picture.data, picture.axes, frame)[index])
        mark = observed if np.isfinite(observed) else None
        values, density = result.density(index)
        self.plot.show(values, density, ("Value (line: observed)", "Posterior"), mark)
        estimate = self.describe_pixel(result, index)
        self.status.value = f"Pixel {index}: observed {observed:.4g}, estimated {estimate}."
