"""Deconvolution of a layer."""

from typing import Any

from napari.layers import Image, Layer
from numpy.typing import ArrayLike

from ..deconvolution.known import deconvolve_steps
from ..deconvolution.myopic import myopic_steps
from ..deconvolution.options import DeconvolveOptions, MyopicOptions
from ..deconvolution.result import Deconvolution
from ..imaging.psf import Widths
from .sources import LayerData, Source
from .task import Task


def deconvolve_task(
    layer: Image,
    psf: Image | ArrayLike | None = None,
    *,
    myopic: bool = False,
    mask: Layer | ArrayLike | None = None,
    spacing: Widths | None = None,
    by_plane: bool = False,
    uncertainty: bool = False,
    residual: bool = False,
    **options: Any,
) -> Task[Deconvolution]:
    source, estimates = Source.of(layer, spacing), myopic or psf is None
    arguments = source.arguments(mask, by_plane) | source.psf_arguments(psf)
    if estimates:
        steps = myopic_steps(source.data, options=MyopicOptions(**options), **arguments)
    else:
        steps = deconvolve_steps(source.data, options=DeconvolveOptions(**options), **arguments)

    def preview(result: Deconvolution) -> list[LayerData]:
        return [source.output("deconvolved", result.image, "image", result)]

    def full(result: Deconvolution) -> list[LayerData]:
        layers = preview(result)
        if estimates:
            layers.append(source.estimated_psf_output(result, by_plane))
        if uncertainty:
            layers.append(source.deviation_output(result))
        if residual:
            layers.append(source.residual_output(result))
        return layers

    def describe(result: Deconvolution) -> str:
        return f"Noise: {result.noise_sd:.3g}. {source.describe_psf(result.psf)}"

    return Task(steps, preview, full, describe)
