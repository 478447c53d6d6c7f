"""Each class's share of each voxel (equation 30).

A voxel on a border holds two materials, and the labels can give it only one. Blur moves grey about
but loses none, so what the labels leave unexplained tells how much of the other one it holds.
"""

import numpy as np
from scipy import ndimage

from ..core.arrays import Booleans, Floats, Integers
from ..core.statistics import clipped_sd
from ..operators.convolution import Convolution
from ..operators.pyramid import smoothed

# The standard deviation, in voxels, of the smoothing that turns stairs into a sloping border.
BORDER_SIGMA = 0.6
# The prior standard deviation of a fraction about that first guess.
FRACTION_SD = 0.4
# The levels are local means over about twice this many voxels.
LEVEL_PITCH = 6.0
# A residual of this many deviations shows a pore or a gap too thin to have a label of its own.
THIN_SDS = 5.0
ITERATIONS = 12


def _local_levels(image: Floats, pure: Booleans, means: Floats, coupling: Floats) -> Floats:
    pairs = zip(pure, means.tolist(), strict=True)
    return np.array(
        [mean + smoothed(image - mean, own, coupling, LEVEL_PITCH, 0.0) for own, mean in pairs]
    )


def _thin_features(residual: Floats, classes: Booleans, coupling: Floats) -> Floats:
    """-1 or 1 round the places where the residual is neither noise nor texture, and otherwise 0."""
    smooth, window = ndimage.gaussian_filter(residual, coupling), np.where(coupling > 0, 3, 1)
    limit = np.select(
        list(classes), [THIN_SDS * clipped_sd(smooth[own]) for own in classes], np.inf
    )
    darker, brighter = (ndimage.maximum_filter(sign * smooth > limit, window) for sign in (-1, 1))
    return brighter.astype(np.float32) - darker


def class_fractions(
    source: Floats,
    image: Floats,
    labels: Integers,
    probabilities: Floats,
    known: Booleans,
    means: Floats,
    psf: Floats,
    coupling: Floats,
) -> Floats:
    """(K, Z, Y, X), from the ``source`` where it is ``known``, and its restored ``image``."""
    numbers, window = np.arange(1, len(means) + 1), np.where(coupling > 0, 3, 1)
    present = np.isin(numbers, labels)
    fractions = (labels == numbers.reshape(-1, 1, 1, 1)).astype(np.float32)
    if present.sum() < 2 or not known.any():
        return fractions
    # In units of the contrast, since float32 would lose it on a large pedestal.
    offset, unit, inside = means[present].min(), np.ptp(means[present]) or 1.0, labels > 0
    source, image = (
        np.nan_to_num((own - offset) / unit).astype(np.float32) for own in (source, image)
    )
    means, first = (means[present] - offset) / unit, fractions[present]
    near = ndimage.maximum_filter(first > 0, (1, *window))
    pure = (first > 0) & (near.sum(axis=0) == 1)
    levels = _local_levels(image, pure, means, coupling)
    outside, members = source * ~inside, (first > 0) & known
    first = (
        ndimage.gaussian_filter(probabilities[present], (0, *BORDER_SIGMA * coupling), radius=1)
        * near
    )
    first *= inside / np.maximum(first.sum(axis=0), np.float32(1e-6))
    blur = Convolution.of(psf, labels.shape)
    grid = blur.domain

    def residual(shares: Floats) -> Floats:
        expected = blur.forward(grid.extend(np.einsum("kzyx,kzyx->zyx", shares, levels) + outside))
        return known * (source - expected[grid.interior])

    misfit, ranks = residual(first), np.argsort(np.argsort(means))
    thin = _thin_features(misfit, members, coupling)
    if thin.any():
        levels = _local_levels(image, pure & (thin == 0), means, coupling)
    other = ranks[np.argmax(first, axis=0)] + thin
    mixed = (near | (other == ranks.reshape(-1, 1, 1, 1))) & known
    slopes = mixed * (
        levels - np.sum(mixed * levels, axis=0) / np.maximum(mixed.sum(axis=0, dtype=np.float32), 1)
    )
    ridge = np.float32((clipped_sd(misfit[known]) / FRACTION_SD) ** 2 + 1e-6)
    steps, shares = 1 / (np.sum(slopes**2, axis=0) + ridge), first
    for _ in range(ITERATIONS):
        pull = blur.adjoint(grid.pad(residual(shares)))[grid.interior]
        shares = np.maximum(shares + steps * (slopes * pull - ridge * (shares - first)), 0)
        shares *= inside / np.maximum(shares.sum(axis=0), np.float32(1e-6))
    fractions[present] = shares
    return fractions
