"""A small picture by which to judge a result at a glance."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor
from skimage.color import gray2rgb

from .frames import frame_view
from .series import Series

TINT, CONTOUR = 0.25, (255, 255, 0)
# A few hot pixels must not make the rest black.
CONTRAST_QUANTILES = (0.001, 0.999)
MAX_ROWS, LONGEST_SIDE = 4, 1500

# Okabe and Ito's palette, which colour-blind readers can tell apart, then eight more.
CLASS_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999"),
    *("#332288", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77", "#cc6677", "#882255"),
)


def _middle_plane(image: NDArray[Any]) -> NDArray[Any]:
    plane = image[len(image) // 2] if image.ndim == 3 else image
    step = math.ceil(max(plane.shape) / LONGEST_SIDE)
    return np.asarray(plane[::step, ::step])


def _row(source: NDArray[Any], result: Any, has_labels: bool) -> NDArray[Any]:
    planes = [np.asarray(_middle_plane(image), float) for image in (source, result.image)]
    low, high = np.quantile(
        np.where(np.isfinite(planes[0]), planes[0], planes[1]), CONTRAST_QUANTILES
    )
    panels = [
        gray2rgb(255 * np.clip(np.nan_to_num((plane - low) / (high - low or 1)), 0, 1))
        for plane in planes
    ]
    if has_labels:
        colours = np.array([(0, 0, 0), *map(ImageColor.getrgb, CLASS_COLOURS)])
        labels = _middle_plane(result.labels)
        tint = TINT * np.isin(labels, result.object_classes)[..., None]
        marked = (1 - tint) * panels[0] + tint * colours[labels]
        # One side of each border in this plane: both sides, or those across planes, hide pores.
        marked[:-1][labels[:-1] != labels[1:]] = CONTOUR
        marked[:, :-1][labels[:, :-1] != labels[:, 1:]] = CONTOUR
        panels.append(marked)
    return np.hstack(panels)


def _sources(series: Series) -> NDArray[Any]:
    """Each source in grey, on its own scale."""
    planes = [np.asarray(_middle_plane(own), float) for own in series.references[0].image]
    tops = (np.quantile(own, CONTRAST_QUANTILES[1]) or own.max() or 1 for own in planes)
    return gray2rgb(
        255 * np.hstack([x / top for x, top in zip(planes, tops, strict=True)]).clip(0, 1)
    )


def overlay(series: Series) -> NDArray[np.uint8]:
    """The middle plane of the input, the restoration and any classes; one row for each channel."""
    if series.recipe.method.mixes_channels:
        return np.round(_sources(series)).astype(np.uint8)
    picture, rows = series.picture, list[NDArray[Any]]()
    for frame, result in sorted(series.frames.items()):
        if frame.time == series.reference[frame.channel] and len(rows) < MAX_ROWS:
            rows.append(
                _row(
                    frame_view(picture.data, picture.axes, frame),
                    result,
                    series.recipe.method.has_labels,
                )
            )
    return np.round(np.vstack(rows)).astype(np.uint8)
