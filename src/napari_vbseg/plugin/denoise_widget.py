"""The Denoise (Poisson) widget."""

import weakref
from typing import Any

import numpy as np
from napari.components import ViewerModel

from ..poisson.options import PoissonOptions
from ..poisson.result import USUAL_LEVEL, PoissonDenoising
from .controls import Choice, NumberEdit, tick
from .denoise_task import denoise_task
from .solver_widget import SolverWidget
from .sources import finest_data
from .task import Task

PRIORS = [("Keep edges", "edges"), ("Even (ICAR)", "icar")]
INTEGRATIONS = [("Most probable", "mode"), ("Nine points (CCD)", "ccd"), ("Grid", "grid")]


class DenoiseWidget(SolverWidget):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        defaults = PoissonOptions()
        self.camera = {
            "gain": NumberEdit("Gain", "Grey values for one photon.", blank="estimated"),
            "offset": NumberEdit("Offset", "The grey value with no light.", blank="estimated"),
            "read_noise": NumberEdit(
                "Read noise", "In grey values, with no light.", blank="estimated"
            ),
        }
        self.extras = {
            "deviation": tick("Standard deviation", "A layer with the variance's square root."),
            "bounds": tick("Interval bounds", "Two layers that enclose the true image."),
        }
        self.level = NumberEdit("Interval (%)", "How sure the bounds are.", 100 * USUAL_LEVEL)
        self.prior = Choice("Smoothing", "What the image is like.", PRIORS, value=defaults.prior)
        tooltip = "Which strengths of smoothing are averaged over."
        self.integration = Choice("Strength", tooltip, INTEGRATIONS, value=defaults.integration)
        advanced = [*self.camera.values(), self.level, self.prior, self.integration]
        self.arrange(list(self.extras.values()), advanced)
        self._listen_for_clicks()

    def _listen_for_clicks(self) -> None:
        widget, callbacks = weakref.ref(self), self.viewer.mouse_drag_callbacks

        def clicked(_: object, event: Any) -> None:
            if (listener := widget()) is not None:
                listener.inspect(event.position)

        callbacks.append(clicked)
        self.native.destroyed.connect(lambda: clicked in callbacks and callbacks.remove(clicked))

    def task(self) -> Task[PoissonDenoising]:
        camera: dict[str, Any] = {
            name: edit.optional_number() for name, edit in self.camera.items()
        }
        return denoise_task(
            self.image.required(),
            level=self.level.number() / 100,
            prior=self.prior.value,
            integration=self.integration.value,
            **camera,
            **{name: box.value for name, box in self.extras.items()},
            **self.geometry(),
        )

    def draw(self, result: PoissonDenoising) -> None:
        """The plot waits for a click."""

    def inspect(self, position: tuple[float, ...]) -> None:
        """Plot the posterior of the pixel at a world ``position``, and mark its observed value."""
        layer = self.result_source
        if layer is None or self.running or self.viewer.dims.ndisplay == 3:
            return
        data, shape = finest_data(layer), self.result.image.shape
        index = tuple(int(i) for i in np.round(layer.world_to_data(position)))
        if tuple(data.shape) != shape or not all(
            0 <= i < n for i, n in zip(index, shape, strict=True)
        ):
            return
        observed, sd = float(data[index]), np.sqrt(self.result.variance[index])
        mark = observed if np.isfinite(observed) else None
        values, density = self.result.density(index)
        self.plot.show(values, density, ("Value (line: observed)", "Posterior"), mark)
        estimate = f"{self.result.image[index]:.4g} ± {sd:.2g}"
        self.status.value = f"Pixel {index}: observed {observed:.4g}, estimated {estimate}."
