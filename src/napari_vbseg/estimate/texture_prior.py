"""A prior that is learnt from the noisy image itself: a Gaussian mixture on its patches."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from ..backend import CPU, device_of, mapped
from ..core.arrays import Booleans, Floats, Integers, Shape
from ..models.patch_mixture import PatchMixture
from ..operators.patches import Patches
from ..operators.smoothing import local_mean

# The mixture has at most so many classes, each learnt on about so many patches.
NOISY_CLASSES = (44, 1100)
# Overlapping patches share their noise, so a class also needs the area of this many.
AREAS_PER_CLASS = 15
# Their labels come from k-means on the coarsest coefficients of a pilot estimate. Rounds of EM on
# the noisy patches would sort them by their noise too, and gain nothing.
CLUSTERED_COEFFICIENTS, K_MEANS_ROUNDS = 21, 10
# A class is to share a pattern, more than a level or a contrast. So the level counts less, and
# detail is divided by this power of its energy, unless that is faint.
LEVEL_WEIGHT, COMPRESSION, FAINT_ENERGY = 0.2, 0.25, 4.0
# A thread takes on about this many batches of patches at a time.
BATCHES_PER_PART = 16
# A patch weighs the inverse root of its posterior's trace plus this, so that sure ones count more.
LEAST_TRACE = 0.5
# The weight of a pixel's own value, which counts only where no patch lies.
UNCOVERED = 1e-12
# A rare bright object may belong to no class. Where a mixture's mean squared residual, in a square
# of this side, passes this many noise variances, it gives way to the pilot.
MISFIT_SPAN, WORST_MISFIT = 5, 4.0


def _features(patches: Floats) -> Floats:
    level, detail = patches[:, :1], patches[:, 1:CLUSTERED_COEFFICIENTS]
    contrast = 1 + np.sum(detail**2, axis=1, keepdims=True) / FAINT_ENERGY
    return np.hstack([LEVEL_WEIGHT * (level - level.mean()), detail / contrast**COMPRESSION])


def _clusters(features: Floats, count: int) -> Integers:
    """k-means, from the first rows."""
    # A last column of ones carries each centre's own term, and counts its members.
    extended = np.pad(features, [(0, 0), (0, 1)], constant_values=1)
    centres, columns = extended[:count].copy(), np.arange(len(features) + 1)
    for _ in range(K_MEANS_ROUNDS):
        centres[:, -1] = -np.sum(centres[:, :-1] ** 2, axis=1) / 2
        parts = np.array_split(extended, 1 + len(extended) * count // CPU.batch_size // 4)
        labels = np.concatenate([np.argmax(part @ centres.T, axis=1) for part in parts])
        members = sparse.csc_array((extended[:, -1], labels, columns), (count, len(labels)))
        centres = members @ extended
        centres /= np.maximum(centres[:, -1:], 1)
    return labels


def where_it_fits(mean: Floats, noisy: Floats, pilot: Floats) -> Floats:
    """A mixture's ``mean``, or the ``pilot`` where that leaves far more than noise."""
    misfit = local_mean((noisy - mean) ** 2, (1, MISFIT_SPAN, MISFIT_SPAN))
    return pilot + (mean - pilot) * (WORST_MISFIT / np.maximum(misfit, WORST_MISFIT)) ** 2


@dataclass(frozen=True)
class TexturePrior:
    """A ``mixture`` on the patches of one ``size``, for images with white noise of variance 1."""

    size: Shape
    mixture: PatchMixture

    @classmethod
    def learnt(
        cls,
        noisy: Floats,
        pilot: Floats,
        seen: Booleans,
        size: Shape,
        classes: tuple[int, int] = NOISY_CLASSES,
    ) -> "TexturePrior":
        """From the pixels that were ``seen`` of a float32 image, and a first estimate of it."""
        patches, (most, per_class) = Patches(size, noisy.shape), classes
        corners = patches.around(seen)
        # A fixed seed: the same image gives the same result.
        chosen = np.random.default_rng(0).choice(
            corners, min(most * per_class, len(corners)), False
        )
        rows, guides = (patches.coefficients(own.ravel(), chosen) for own in (noisy, pilot))
        areas = len(corners) / math.prod(size)
        count = min(len(rows) / per_class, areas / AREAS_PER_CLASS)
        labels = _clusters(_features(guides), math.ceil(count))
        # A large patch has a coefficient for several pixels, so its neighbours tell little more.
        redundancy = len(rows) / areas / rows.shape[1]
        return cls(size, PatchMixture.fitted(rows, labels, max(redundancy, 1)))

    def posterior(
        self, noisy: Floats, stagger: tuple[int, int] | None = None
    ) -> tuple[Floats, Floats]:
        """The mean and variance of each pixel, averaged over its patches.

        With a period and a phase as the ``stagger``, those of `Patches.staggered` are used, and
        the pixels in the image's corners may be left as they are.
        """
        # The last tile of an image may be thinner than a patch.
        lacking = np.maximum(np.subtract(self.size, noisy.shape), 0).tolist()
        padded = np.pad(noisy, [(0, more) for more in lacking], "symmetric")
        patches, flat = Patches(self.size, padded.shape), padded.ravel()
        corners = patches.staggered(*stagger) if stagger else patches.covering()
        sums = np.zeros_like(flat, np.float32, shape=(flat.size, 3))
        sums[:, 0], sums[:, 1] = UNCOVERED, UNCOVERED * flat
        batches = 1 + len(corners) * math.prod(self.size) // device_of(noisy).batch_size
        # The parts do not depend on the number of threads, so neither does the sum's rounding.
        parts = min(1 + batches // BATCHES_PER_PART, math.ceil(flat.size / patches.span / 2))
        work = partial(self._sums, patches, flat, 1 + batches // parts)
        for start, part in mapped(work, np.array_split(corners, parts)):
            sums[start : start + len(part)] += part
        weight, mean, variance = sums.T.reshape(3, *padded.shape)[:, *map(slice, noisy.shape)]
        return mean / weight, variance / weight

    def _sums(
        self, patches: Patches, flat: Floats, batches: int, corners: Integers
    ) -> tuple[int, Floats]:
        """The first pixel of some patches, and from there on the sums of `Patches.add`."""
        start, pixels = int(corners.min(initial=flat.size)), math.prod(self.size)
        flat = flat[start : int(corners.max(initial=0)) + patches.span]
        sums = np.zeros_like(flat, np.float32, shape=(flat.size, 3))
        for batch in np.array_split(corners - start, batches):
            means, traces = self.mixture.posterior(patches.coefficients(flat, batch))
            patches.add(sums, batch, means, (traces + LEAST_TRACE) ** -0.5, traces / pixels)
        return start, sums
