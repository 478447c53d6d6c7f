"""A dab on an object that was missed, or on a gap that was closed, fills it."""

import numpy as np
from scipy import ndimage

from ..core.arrays import Floats, Integers
from ..operators.stencil import face_links

# A stroke spreads at most this many pixels. What is not enclosed within that is haze, not a body.
FARTHEST = 32
# The edge of the filled patch lies at the first of these shares of its contrast that encloses it.
EDGES = (0.5, 0.7, 0.85)
# Less contrast than this share of the step between the two classes is their own unevenness.
MIN_CONTRAST = 0.15
MIN_PIXELS = 4


def spread(
    strokes: Integers, found: Integers, contrast: Floats, levels: Floats, coupling: Floats
) -> Integers:
    """``strokes``, with those that contradict the ``found`` labels grown over like pixels.

    ``contrast`` is each pixel's value less the local level of its found class, and ``levels`` has
    the mean of each class by its label.
    """
    grown, reach = strokes.copy(), np.round(FARTHEST * coupling).astype(int)
    links = face_links(coupling)
    for label in np.unique(strokes[(strokes > 0) & (strokes != found)]):
        dabs, _ = ndimage.label((strokes == label) & (found != label), links)
        for number, box in enumerate(ndimage.find_objects(dabs), start=1):
            if np.count_nonzero(dabs[box] == number) < MIN_PIXELS:
                continue
            sides = zip(box, reach, strict=True)
            window = tuple(slice(max(s.start - r, 0), s.stop + r) for s, r in sides)
            dab = dabs[window] == number
            host = np.bincount(found[window][dab]).argmax()
            height = np.median(contrast[window][dab])
            if not height / (levels[label] - levels[host]) > MIN_CONTRAST:
                continue
            # The image's own border may cut a body; the window's may not.
            rim = np.ones(dab.shape, bool)
            ends = zip(window, strokes.shape, reach, strict=True)
            rim[
                tuple(
                    slice(int(r and s.start > 0), -1 if r and s.stop < n else None)
                    for s, n, r in ends
                )
            ] = False
            free = (found[window] == host) & (strokes[window] == 0)
            for edge in EDGES:
                alike = free & (np.abs(contrast[window] / height - 1) < 1 - edge)
                patch = ndimage.binary_propagation(dab, links, alike | dab)
                if not (patch & rim).any():
                    grown[window][ndimage.binary_fill_holes(patch, links) & free] = label
                    break
    return grown
