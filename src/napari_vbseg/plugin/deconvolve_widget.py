"""The Deconvolve widget."""

from typing import Any

from napari.components import ViewerModel
from napari.layers import Image

from ..deconvolution.options import DeconvolveOptions
from ..deconvolution.result import Deconvolution
from .controls import ESTIMATE, BlurControls, Choice, tick
from .deconvolve_task import deconvolve_task
from .solver_widget import SolverWidget
from .task import Task

PRIORS = [
    ("Edges and spots", "edges"),
    ("Smooth", "first-differences"),
    ("Very smooth", "second-differences"),
]
METHODS = [("Variational Bayes", "vb"), ("EM", "em"), ("Joint maximum", "jmap")]


class DeconvolveWidget(SolverWidget):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        defaults = DeconvolveOptions()
        self.blur = BlurControls(napari_viewer)
        self.refine = tick("This is only a guess", "Estimate the blur, starting from this one.")
        self.prior = Choice("Objects", "What the image is like.", PRIORS, value=defaults.prior)
        tooltip = "How the noise and the smoothing are learnt."
        self.method = Choice("Method", tooltip, METHODS, value=defaults.method)
        self.switches = {
            "uncertainty": tick("Uncertainty", "A layer with each value's standard deviation."),
            "residual": tick("Residual", "What the model leaves unexplained; ideally only noise."),
            "floor": tick("No dark halos", "Stay above the background.", defaults.floor),
            "adaptive_noise": tick(
                "Uneven noise",
                "Allow for noise that grows with the signal, is correlated, or has outliers.",
                defaults.adaptive_noise,
            ),
        }
        self.blur.mode.changed.connect(self._show_relevant)
        self.arrange(
            [*self.blur.widgets, self.refine], [*self.switches.values(), self.prior, self.method]
        )
        self._show_relevant()

    def _show_relevant(self) -> None:
        self.blur.show_relevant()
        self.refine.visible = self.blur.mode.value != ESTIMATE

    def image_changed(self, layer: Image) -> None:
        self.blur.fill(layer)

    def read_layers(self) -> list[Any]:
        return [self.blur.chosen_layer]

    def task(self) -> Task[Deconvolution]:
        geometry = self.geometry()
        return deconvolve_task(
            self.image.required(),
            self.blur.psf(geometry["spacing"], geometry["by_plane"]),
            myopic=self.refine.value,
            prior=self.prior.value,
            method=self.method.value,
            **{name: box.value for name, box in self.switches.items()},
            **geometry,
        )
