"""Poisson denoising of a layer."""

from typing import Any

from napari.layers import Image, Layer
from numpy.typing import ArrayLike

from ..imaging.psf import Widths
from ..imaging.validation import check_probability
from ..poisson.options import PoissonOptions
from ..poisson.result import USUAL_LEVEL, PoissonDenoising
from ..poisson.solver import poisson_steps
from .sources import LayerData, Source
from .task import Task


def denoise_task(
    layer: Image,
    *,
    mask: Layer | ArrayLike | None = None,
    spacing: Widths | None = None,
    by_plane: bool = False,
    deviation: bool = False,
    bounds: bool = False,
    level: float = USUAL_LEVEL,
    **options: Any,
) -> Task[PoissonDenoising]:
    source = Source.of(layer, spacing)
    check_probability("The level", level)
    steps = poisson_steps(
        source.data, PoissonOptions(**options), **source.arguments(mask, by_plane)
    )

    def preview(result: PoissonDenoising) -> list[LayerData]:
        # Added first and hidden, so that it does not cover the image.
        style = {"colormap": "magma", "visible": False}
        return [
            source.output("variance", result.variance, "image", result, **style),
            source.output("denoised", result.image, "image", result),
        ]

    def full(result: PoissonDenoising) -> list[LayerData]:
        layers = preview(result)
        if deviation:
            layers.append(source.deviation_output(result))
        if bounds:
            for role, bound in zip(
                ("lower bound", "upper bound"), result.interval(level), strict=True
            ):
                layers.append(source.output(role, bound, "image", result))
        return layers

    def describe(result: PoissonDenoising) -> str:
        camera = f"Gain {result.gain:.3g}, offset {result.offset:.4g}."
        if (result.gain, result.offset) == (1, 0):
            camera = "The values are photon counts."
        return f"{camera} Click a pixel to see its posterior."

    return Task(steps, preview, full, describe)
