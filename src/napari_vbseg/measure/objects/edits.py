"""Corrections by pointing. They name places and not numbers, so they hold after a rerun too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from ...core.arrays import Booleans, Floats, Integers, Region, Shape, loaded
from ...core.validation import InputError, check_choice
from ...operators.distances import distance_to
from .basins import GREY_SMOOTHING, MIN_SMOOTHING

Action = Literal["merge", "split", "add", "remove"]
POINTS: dict[Action, int] = {"merge": 2, "split": 2, "add": 1, "remove": 1}
# An added object is sought within this many typical radii of the click.
REACH = 2.5


@dataclass(frozen=True)
class Edit:
    """A correction of the objects, at ``points`` that are given as indices into the image.

    "merge" and "split" take two points: in the two objects, or in the middles of the two that are
    wanted. "add" and "remove" take one. An edit that is no longer needed does nothing.
    """

    action: Action
    points: Sequence[Sequence[float]]

    def __post_init__(self) -> None:
        check_choice("An edit's action", self.action, get_args(Action))
        points, count = np.array(self.points, object, ndmin=2), POINTS[self.action]
        if points.ndim != 2 or len(points) != count or not np.isfinite(points.astype(float)).all():
            raise InputError(f"To {self.action}, give {count} point(s), not {self.points!r}.")
        whole = np.round(points.astype(float)).astype(int).tolist()
        object.__setattr__(self, "points", tuple(map(tuple, whole)))


def _window(points: Integers, reach: Integers, shape: Shape) -> Region:
    low, high = np.maximum(points.min(0) - reach, 0), np.minimum(points.max(0) + reach + 1, shape)
    return tuple(map(slice, low.tolist(), high.tolist()))


def _round_objects(labels: Any, points: Integers, reach: Integers) -> Region:
    """A window that holds the whole objects under the ``points``."""
    numbers = [own for own in (int(loaded(labels[tuple(at)])) for at in points) if own]
    while True:
        window = _window(points, reach, labels.shape)
        wider = _window(points, 2 * reach, labels.shape)
        if len({np.isin(loaded(labels[own]), numbers).sum() for own in (window, wider)}) == 1:
            return window
        reach = 2 * reach


def _halves(body: Booleans, points: Integers, steps: Floats) -> Booleans:
    """The second point's part: cut at the neck if there is one, and otherwise midway."""
    seeds = np.zeros(body.shape, int)
    seeds[tuple(points.T)] = 1, 2
    depth = ndimage.gaussian_filter(distance_to(~np.pad(body, 1), steps), MIN_SMOOTHING)
    depth = depth[(slice(1, -1),) * body.ndim]
    # Each point stands for the largest ball about it, so the cut does not hug the shallower one.
    first, second = (
        distance_to(seeds == n + 1, steps) ** 2 - depth[tuple(at)] ** 2
        for n, at in enumerate(points)
    )
    seeds[body & (first < 0) & (second > 0) & (seeds == 0)] = 1
    seeds[body & (second < 0) & (first > 0) & (seeds == 0)] = 2
    return watershed(-depth, seeds, mask=body, compactness=steps.min()) == 2


def _grown(free: Booleans, at: Shape, grey: Floats | None, radii: Floats) -> Booleans:
    """What is at least half as bright as the click; or a typical ball if nothing stands out."""
    offsets = (np.indices(free.shape).T - at) / radii
    distance = np.linalg.norm(offsets, axis=-1).T
    region = distance <= 1
    if grey is not None and np.isfinite(grey).all():
        smooth = ndimage.gaussian_filter(grey.astype(float), GREY_SMOOTHING * radii / 2)
        around, own = np.median(smooth[free]), np.median(smooth[free & (distance <= 0.5)])
        pieces = ndimage.label(free & ((smooth - (own + around) / 2) * (own - around) > 0))[0]
        piece = ndimage.binary_fill_holes(pieces == pieces[at])
        if pieces[at] and distance[piece].max() < REACH and piece.sum() > region.sum() / 10:
            region = piece
    return region & free


def apply_edit(
    labels: Any, edit: Edit, number: int, grey: Any, spacing: Floats, radius: float, ndim: int
) -> list[int]:
    """Change ``labels`` in place, and return the numbers of the objects that changed.

    A new object gets this ``number``. Objects extend along the last ``ndim`` axes.
    """
    points = np.array(edit.points)
    if points.shape[1] != labels.ndim or np.any((points < 0) | (points >= labels.shape)):
        raise InputError(f"The edit at {edit.points} lies outside the shape {labels.shape}.")
    radii = np.maximum(radius / spacing, 1)
    reach = np.ceil(REACH * radii).astype(int) * (np.arange(labels.ndim) >= labels.ndim - ndim)
    window = _round_objects(labels, points, reach)
    part, points = np.array(loaded(labels[window])), points - [own.start for own in window]
    first, last = part[tuple(points.T)][[0, -1]].tolist()
    is_flat = bool(np.ptp(points[:, :-ndim], axis=0).sum() == 0)
    if edit.action == "remove" and first:
        part[part == first], changed = 0, []
    elif edit.action == "merge" and first and last and is_flat:
        part[part == last], changed = first, [first]
    elif edit.action == "split" and first and first == last and np.ptp(points, axis=0).any():
        part[_halves(part == first, points, spacing)], changed = number, [first, number]
    elif edit.action == "add" and not first:
        seen = None if grey is None else np.asarray(loaded(grey[window]))
        part[_grown(part == 0, tuple(points[0]), seen, radii)], changed = number, [number]
    else:
        return []
    labels[window] = part
    return changed
