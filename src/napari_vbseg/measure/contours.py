"""Outlines at sub-pixel precision."""

import numpy as np
from skimage.measure import find_contours

from ..core.arrays import Floats
from ..core.validation import InputError
from ..methods.segmentation.result import Segmentation


def contour_paths(segmentation: Segmentation) -> dict[int, list[Floats]]:
    """The outlines of each class above the darkest, as (N, 2) arrays of (row, column).

    An outline runs where its class is as probable as the likeliest other one. The darkest class
    has none of its own, because each of its borders belongs to a brighter class too.
    """
    probabilities = segmentation.probabilities
    if segmentation.labels.ndim != 2 or min(segmentation.labels.shape) < 2:
        raise InputError("Outline paths need a 2-D image. Use the contours of a stack instead.")
    paths = {}
    for k in range(1, len(probabilities)):
        lead = probabilities[k] - np.delete(probabilities, k, axis=0).max(axis=0)
        paths[k + 1] = find_contours(lead, 0, mask=segmentation.labels > 0)
    return paths
