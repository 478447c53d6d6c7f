"""Restoration and segmentation of a layer."""

from typing import Any

import numpy as np
from napari.layers import Image, Layer
from numpy.typing import ArrayLike

from ..imaging.psf import Widths
from ..imaging.validation import InputError
from ..measure.contours import contour_paths
from ..segmentation.options import SegmentOptions
from ..segmentation.result import Segmentation
from ..segmentation.solver import segment_steps
from .sources import LayerData, Source
from .task import Task

# Okabe and Ito's palette, which colour-blind readers can tell apart, then eight more.
CLASS_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999"),
    *("#332288", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77", "#cc6677", "#882255"),
)
CONTOUR_COLOUR = "#ffff00"


def _label_colours(colours: tuple[str, ...]) -> dict[int | None, str]:
    return {None: "white", 0: "transparent", **dict(enumerate(colours, start=1))}


def segment_task(
    layer: Image,
    psf: Image | ArrayLike | None = None,
    *,
    mask: Layer | ArrayLike | None = None,
    spacing: Widths | None = None,
    by_plane: bool = False,
    paths: bool = False,
    probabilities: bool = False,
    uncertainty: bool = False,
    background: bool = False,
    residual: bool = False,
    **options: Any,
) -> Task[Segmentation]:
    source = Source.of(layer, spacing)
    if paths and layer.ndim != 2:
        raise InputError("Outline paths need a 2-D image. The contour layer works for stacks.")
    steps = segment_steps(
        source.data,
        options=SegmentOptions(**options),
        **source.arguments(mask, by_plane),
        **source.psf_arguments(psf),
    )

    def preview(result: Segmentation) -> list[LayerData]:
        colours = _label_colours(CLASS_COLOURS)
        return [
            source.output("restored", result.image, "image", result),
            source.output(
                "labels", result.labels, "labels", result, opacity=0.35, colormap=colours
            ),
        ]

    def full(result: Segmentation) -> list[LayerData]:
        marks, colours = result.contours.astype(np.uint8), _label_colours((CONTOUR_COLOUR,))
        layers = preview(result)
        if psf is None:
            layers.append(source.estimated_psf_output(result, by_plane))
        layers.append(source.output("contours", marks, "labels", result, colormap=colours))
        if probabilities:
            layers += _probability_layers(source, result)
        if uncertainty:
            layers += _uncertainty_layers(source, result)
        if background:
            layers.append(source.output("background", result.background, "image", result))
        if residual:
            layers.append(source.residual_output(result))
        if paths:
            layers.append(_path_layer(source, result))
        return layers

    def describe(result: Segmentation) -> str:
        classes = zip(result.class_means, result.class_fractions, strict=True)
        levels = ", ".join(f"{mean:.4g} ({100 * share:.3g}%)" for mean, share in classes)
        blur = f" {source.describe_psf(result.psf)}" if psf is None else ""
        return f"Levels: {levels}. Noise: {result.noise_sd:.3g}. Score: {result.score:.3f}.{blur}"

    return Task(steps, preview, full, describe)


def _probability_layers(source: Source, result: Segmentation) -> list[LayerData]:
    style = {"colormap": "viridis", "contrast_limits": (0, 1)}
    return [
        source.output(f"probability of class {k}", probability, "image", result, **style)
        for k, probability in enumerate(result.probabilities, start=1)
    ]


def _uncertainty_layers(source: Source, result: Segmentation) -> list[LayerData]:
    doubt = (1 - result.probabilities.max(axis=0)) * (result.labels > 0)
    style = {"colormap": "magma", "contrast_limits": (0, 0.5)}
    return [
        source.deviation_output(result),
        source.output("label doubt", doubt, "image", result, **style),
    ]


def _path_layer(source: Source, result: Segmentation) -> LayerData:
    paths = [path for outlines in contour_paths(result).values() for path in outlines]
    style = {"shape_type": "path", "edge_color": CONTOUR_COLOUR, "edge_width": 0.4, "ndim": 2}
    return source.output("outlines", paths, "shapes", result, **style)
