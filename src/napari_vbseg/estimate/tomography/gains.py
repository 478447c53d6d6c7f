"""The gain of each detector pixel. A wrong one adds the same to every view, and draws a ring."""

import numpy as np
from scipy import ndimage

from ...core.arrays import Floats
from ...core.statistics import clipped_sd

# What is even over this many columns belongs to the object.
SPAN = 15
# A pixel that is off by this many deviations is faulty, whatever the spread of the others.
FAULTY = 4.0
# The wall of a round part that sits on the axis is in the same place in every view, as a ring is.
# It bends the mean view by more than this many pixels of material, and is left alone.
WALL = 0.6


def offsets_left(residual: Floats, predicted: Floats, precisions: Floats) -> Floats:
    """(Z, 1, columns): the posterior means, under a normal prior whose spread is learnt.

    The image hides part of each ring at first, so it takes several rounds to find all of it.
    """
    totals = np.maximum(precisions.sum(axis=1, keepdims=True), np.float32(1e-12))
    means = np.sum(residual * precisions, axis=1, keepdims=True) / totals
    # The scatter between views tells how much of a mean is chance.
    chance = np.sum(((residual - means) * precisions) ** 2, axis=1, keepdims=True) / totals**2
    chance = ndimage.uniform_filter1d(chance, 3) + np.float32(1e-12)
    means -= ndimage.median_filter(means, (1, 1, SPAN))
    spread = max(clipped_sd((means / np.sqrt(chance)).ravel()) ** 2 - 1, 0) * np.median(chance)
    outline = ndimage.median_filter(predicted.mean(axis=1, keepdims=True), (1, 1, 5))
    bends = ndimage.maximum_filter1d(np.abs(ndimage.gaussian_filter1d(outline, 1, order=2)), 5)
    chance += np.maximum(bends - WALL, 0) ** 2
    faulty = 1 - FAULTY**2 * chance / np.maximum(means**2, chance)
    return means * np.maximum(spread / (spread + chance), faulty).astype(np.float32)
