"""The surface and the wall thickness of an image of any size."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from ...core.steps import Work, outcome
from ...core.validation import check_probability
from ...methods.segmentation.result import Segmentation
from ..label_volume import Classes, outline_volume
from ..measurements import LABEL_BYTES, REFINING_BYTES, tiling_for
from ..passes import Tiling
from .mesh import Surface, surface_of
from .thickness import Thickness, thickness_of

DEFAULT_LEVEL = 0.95


def _tiling(
    segmentation: Segmentation | ArrayLike,
    labels: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    by_plane: bool | None = None,
    tile_shape: Sequence[int] | None = None,
) -> Tiling:
    outline, arrays = outline_volume(segmentation, labels, spacing, unit, None, by_plane)
    arrays.pop("raw", None)
    cost = REFINING_BYTES if outline.segmentation else LABEL_BYTES
    return tiling_for(outline, arrays, tile_shape, cost)


def surface_work(
    segmentation: Segmentation | ArrayLike, classes: Classes | None = None, **volume: Any
) -> Work[Surface]:
    """`surface`, with its progress."""
    return (yield from surface_of(_tiling(segmentation, by_plane=False, **volume), classes))


def thickness_work(
    segmentation: Segmentation | ArrayLike,
    classes: Classes | None = None,
    *,
    level: float = DEFAULT_LEVEL,
    **volume: Any,
) -> Work[Thickness]:
    """`measure_thickness`, with its progress."""
    check_probability("level", level)
    return (yield from thickness_of(_tiling(segmentation, **volume), classes, level))


def surface(
    segmentation: Segmentation | ArrayLike,
    classes: Classes | None = None,
    *,
    labels: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    tile_shape: Sequence[int] | None = None,
) -> Surface:
    """A closed mesh round some classes of a volume, placed more finely than the voxels.

    A segmentation's surface is fitted to the grey values, with the levels on its two sides taken
    locally. It closes on the image's faces where the material reaches them.

    Parameters
    ----------
    segmentation
        A 3-D result of `segment`, or an integer array of class labels.
    classes
        The classes to enclose; by default all but the darkest.
    labels, spacing, unit, tile_shape
        As for `measure_objects`.

    Examples
    --------
    >>> import numpy as np
    >>> surface(np.ones((4, 4, 4), int), spacing=2).vertices.max(axis=0).round().tolist()
    [7.0, 7.0, 7.0]
    """
    volume = {"labels": labels, "spacing": spacing, "unit": unit, "tile_shape": tile_shape}
    return outcome(surface_work(segmentation, classes, **volume))


def measure_thickness(
    segmentation: Segmentation | ArrayLike,
    classes: Classes | None = None,
    *,
    labels: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    level: float = DEFAULT_LEVEL,
    by_plane: bool | None = None,
    tile_shape: Sequence[int] | None = None,
) -> Thickness:
    """Measure how thick the walls of some classes are, and find the thinnest.

    A wall is material between two faces that are within 30° of parallel, and its thickness is the
    diameter of the ball that touches both. A pore's face counts, and the image's edge does not.

    Parameters
    ----------
    segmentation
        A result of `segment`, or a 2-D or 3-D integer array of class labels.
    classes
        The classes that are material; by default all but the darkest.
    level
        The probability that the interval holds the thinnest wall.
    labels, spacing, unit, by_plane, tile_shape
        As for `measure_objects`.

    Examples
    --------
    >>> import numpy as np
    >>> plate = np.pad(np.ones((6, 40), int), 8)
    >>> round(measure_thickness(plate, spacing=0.5).least, 1)
    3.0
    """
    volume = {"labels": labels, "spacing": spacing, "unit": unit, "tile_shape": tile_shape}
    return outcome(thickness_work(segmentation, classes, level=level, by_plane=by_plane, **volume))
