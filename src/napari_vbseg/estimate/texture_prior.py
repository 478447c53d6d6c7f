"""A prior that is learnt from the noisy image itself: a Gaussian mixture on its patches."""

import math
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Booleans, Floats, Integers, Shape
from ..models.patch_mixture import PatchMixture
from ..operators.patches import Patches

# The mixture is learnt on at most so many patches, and has a class for so many of them.
MAX_PATCHES, PATCHES_PER_CLASS = 48_000, 1100
# Overlapping patches share their noise, so a class also needs the area of this many.
AREAS_PER_CLASS = 15
# Their labels come from k-means on the coarsest coefficients of a pilot estimate. Rounds of EM on
# the noisy patches would sort them by their noise too, and gain nothing.
CLUSTERED_COEFFICIENTS, K_MEANS_ROUNDS = 21, 6
# A class is to share a pattern, more than a level or a contrast. So the level counts less, and
# detail is divided by this power of its energy, unless that is faint.
LEVEL_WEIGHT, COMPRESSION, FAINT_ENERGY = 0.2, 0.25, 4.0
# Patches are estimated in batches of this many pixels, which stay in the processor's cache.
BATCH_PIXELS = 2**20
# A patch weighs the inverse root of its posterior's trace plus this, so that sure ones count more.
LEAST_TRACE = 0.5


def _features(patches: Floats) -> Floats:
    level, detail = patches[:, :1], patches[:, 1:CLUSTERED_COEFFICIENTS]
    contrast = 1 + np.sum(detail**2, axis=1, keepdims=True) / FAINT_ENERGY
    return np.hstack([LEVEL_WEIGHT * (level - level.mean()), detail / contrast**COMPRESSION])


def _clusters(features: Floats, count: int) -> Integers:
    """k-means, from the first rows."""
    centres = features[:count]
    for _ in range(K_MEANS_ROUNDS):
        labels = np.argmax(features @ centres.T - np.sum(centres**2, axis=1) / 2, axis=1)
        members = (labels == np.arange(count)[:, None]).astype(np.float32)
        centres = members @ features / np.maximum(members.sum(axis=1), 1)[:, None]
    return labels


@dataclass(frozen=True)
class TexturePrior:
    """A ``mixture`` on the patches of one ``size``, for images with white noise of variance 1."""

    size: Shape
    mixture: PatchMixture

    @classmethod
    def learnt(cls, noisy: Floats, pilot: Floats, seen: Booleans, size: Shape) -> "TexturePrior":
        """From the pixels that were ``seen`` of a float32 image, and a first estimate of it."""
        patches = Patches(size, noisy.shape)
        corners = patches.around(seen)
        # A fixed seed: the same image gives the same result.
        chosen = np.random.default_rng(0).choice(corners, min(MAX_PATCHES, len(corners)), False)
        rows, guides = (patches.coefficients(own.ravel(), chosen) for own in (noisy, pilot))
        areas = len(corners) / math.prod(size)
        count = min(len(rows) / PATCHES_PER_CLASS, areas / AREAS_PER_CLASS)
        labels = _clusters(_features(guides), math.ceil(count))
        # A large patch has a coefficient for several pixels, so its neighbours tell little more.
        redundancy = len(rows) / areas / rows.shape[1]
        return cls(size, PatchMixture.fitted(rows, labels, max(redundancy, 1)))

    def posterior(self, noisy: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of each pixel, averaged over its patches."""
        # The last tile of an image may be thinner than a patch.
        lacking = np.maximum(np.subtract(self.size, noisy.shape), 0)
        padded = np.pad(noisy, [(0, more) for more in lacking], "symmetric")
        patches, pixels = Patches(self.size, padded.shape), math.prod(self.size)
        corners, sums = patches.covering(), np.zeros((padded.size, 3), np.float32)
        for batch in np.array_split(corners, math.ceil(len(corners) * pixels / BATCH_PIXELS)):
            means, traces = self.mixture.posterior(patches.coefficients(padded.ravel(), batch))
            patches.add(sums, batch, means, (traces + LEAST_TRACE) ** -0.5, traces / pixels)
        weight, mean, variance = sums.T.reshape(3, *padded.shape)[:, *map(slice, noisy.shape)]
        return mean / weight, variance / weight
