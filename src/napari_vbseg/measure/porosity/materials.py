"""A segmentation's classes as one void and the solids that are plainly denser than it."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Floats, Integers
from ..label_volume import LabelVolume

# Solids that differ by less than this share of their contrast with the void are one material,
# such as a metal and the bright rim that beam hardening gives it.
ALIKE = 0.2
# A material with this share of the solid is part of the matrix, as fibres are.
COMMON = 0.2


@dataclass(frozen=True)
class Materials:
    """For each label its material's number, from 1 for the void, and the materials' ``means``.

    ``sign`` is -1 if the void is bright, and the means are multiplied by it. ``matrix`` is the
    number of the densest solid that is common.
    """

    numbers: Integers
    means: Floats
    sign: int
    matrix: int

    @classmethod
    def of(cls, volume: LabelVolume) -> "Materials | None":
        """None without a grey level for both the void and a solid."""
        run = volume.run
        is_void = np.isin(np.arange(len(run.class_means)) + 1, volume.void_classes)
        if is_void.all() or not is_void.any():
            return None
        weights = run.class_fractions + 1e-9
        void = np.average(run.class_means[is_void], weights=weights[is_void])
        commonest = np.argmax(weights * ~is_void)
        sign = 1 if run.class_means[commonest] >= void else -1
        heights = sign * (run.class_means - void)
        if heights[commonest] <= 0:
            return None
        numbers, count, last = np.ones(len(heights), int), 1, 0.0
        for k in np.argsort(heights):
            if not is_void[k]:
                count += bool(heights[k] - last > ALIKE * heights[k] > 0)
                numbers[k], last = count, max(heights[k], 0)
        shares = np.bincount(numbers, weights)[1:]
        means = np.bincount(numbers, weights * heights)[1:] / shares
        common = np.flatnonzero(shares >= COMMON * shares[1:].sum()) + 1
        matrix = int(common.max(initial=numbers[commonest]))
        return cls(np.append(0, numbers), sign * void + means, sign, matrix)
