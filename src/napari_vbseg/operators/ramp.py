"""A projector whose views are weighted and ramp-filtered, so that few steps invert it."""

from copy import copy

import numpy as np
from scipy import fft

from ..core.arrays import Floats
from .projection import Projector

# The power method approaches the norm from below; these steps mostly bring it within this factor.
POWER_STEPS, NORM_MARGIN = 6, 1.15


class RampFiltered:
    """R C √W H, with C the cosine transform along the detector. Its norm is about 1.

    All views share the low frequencies, which therefore outweigh the others in HᵀWH. The ``ramp``
    R evens that out. Least squares are unchanged if each filtered datum is given the weight 1/R².
    """

    def __init__(self, projector: Projector, weight: Floats) -> None:
        self.projector, self.domain, self.codomain = projector, projector.domain, projector.codomain
        self._root_weight, (_, views, columns) = np.sqrt(weight), weight.shape
        frequency = np.arange(1, columns + 1, dtype=np.float32) / (2 * columns)
        # A view alone holds each frequency with the length of its rays.
        self.ramp = (columns + views / (np.pi * frequency)) ** -0.5
        field = self.adjoint(np.random.default_rng(0).standard_normal(weight.shape, np.float32))
        field += field.std()
        for _ in range(POWER_STEPS):
            field = self.adjoint(self.forward(field / np.linalg.norm(field)))
        self.ramp /= np.sqrt(NORM_MARGIN * np.linalg.norm(field))

    def through(self, projector: Projector) -> "RampFiltered":
        """With rays that have moved too little to change the norm."""
        moved = copy(self)
        moved.projector = projector
        return moved

    def filtered(self, views: Floats) -> Floats:
        return fft.dct(views * self._root_weight, norm="ortho") * self.ramp

    def forward(self, field: Floats) -> Floats:
        return self.filtered(self.projector.forward(field))

    def adjoint(self, data: Floats) -> Floats:
        return self.projector.adjoint(fft.idct(data * self.ramp, norm="ortho") * self._root_weight)
