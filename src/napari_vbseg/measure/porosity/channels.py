"""Drilled holes and channels: round voids of constant width, which are a part's shape."""

import numpy as np
from scipy import ndimage
from skimage.graph import MCP_Geometric

from ...core.arrays import Booleans, Floats
from ...operators.distances import distance_to

# A narrower hole, in voxels, cannot be told from a wormhole.
LEAST_RADIUS = 1.8
# A channel is at least this many times as long as it is wide.
LEAST_ASPECT = 2.0
# This share of its sections, each that many voxels long, are within the third share of their
# median area. Those of an ellipsoid are for under a third of its length.
REGULAR, SECTION, TOLERANCE = 0.7, 2.0, 0.2
# A section has at most this many times the area of the circle that fits into it.
ROUNDNESS = 1.7
# A blind hole with a section of this many times the usual area is the mouth of a cavity.
CAVITY = 1.6
# What lies this many voxels outside a channel's wall is a pore that touches it.
WALL = 1.0
# A void of over this share of the image is no narrow hole.
NETWORK = 0.05


def _channel(body: Booleans, ends: Booleans, steps: Floats) -> Booleans:
    """The voxels of a void that belong to a channel from its ``ends``; none if it is no channel."""
    mouths, count = ndimage.label(ends & body, np.ones((3, 3, 3)))
    along = MCP_Geometric(np.where(body, 1.0, -1), sampling=tuple(steps)).find_costs(
        np.argwhere(mouths == np.bincount(mouths.ravel())[1:].argmax() + 1).tolist()
    )[0][body]
    length, places = SECTION * steps.max(), np.argwhere(body) * steps
    sections = (along / length).astype(int)
    areas = np.bincount(sections) * steps.prod() / length
    area = np.median(areas)
    radius, is_regular = np.sqrt(area / np.pi), np.abs(areas / area - 1) <= TOLERANCE
    widths = ndimage.maximum(distance_to(~body, steps)[body], sections, np.arange(len(areas)))
    channel = np.zeros_like(body)
    if (
        radius >= LEAST_RADIUS * np.median(steps)
        and along.max() >= LEAST_ASPECT * 2 * radius
        and is_regular.mean() >= REGULAR
        and area <= ROUNDNESS * np.pi * np.median(widths) ** 2
        and (count > 1 or areas.max() <= CAVITY * area)
    ):
        regular = np.flatnonzero(is_regular)
        centres = (ndimage.mean(own, sections, regular) for own in places.T)
        axis = np.transpose([np.interp(along / length - 0.5, regular, own) for own in centres])
        reach = np.hypot(radius + WALL * steps.max(), length)
        channel[body] = np.linalg.norm(places - axis, axis=1) <= reach
    return channel


def channels_in(voids: Booleans, outside: Booleans, steps: Floats) -> Booleans:
    """The channels among the ``voids`` of a volume. They reach the ``outside`` or its edge."""
    bodies, found = ndimage.label(voids)[0], np.zeros_like(voids)
    ends = ndimage.binary_dilation(outside, border_value=1) & voids
    boxes, shortest = ndimage.find_objects(bodies), 2 * LEAST_RADIUS * LEAST_ASPECT
    for number in np.unique(bodies[ends]):
        box = tuple(slice(max(s.start - 1, 0), s.stop + 1) for s in boxes[number - 1])
        body = bodies[box] == number
        # A network of pores fills the image, and would take long to follow.
        if max(body.shape) > shortest and body.sum() < NETWORK * voids.size:
            found[box] |= _channel(body, ends[box], steps)
    return found
