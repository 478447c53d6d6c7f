"""The inverse problem g = H f + noise, laid out on the solver's grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Floats
from .blur import Blur
from .observation import Observation


@dataclass(frozen=True)
class Problem:
    """Data g, their weights W and the blur H.

    Attributes
    ----------
    weight
        Each pixel's noise precision relative to the others; 0 where nothing was observed.
    count
        The number of pixels that carry noise.
    noise_sd
        A first estimate of the noise where the weight is 1.
    coupling
        As in `Observation`.
    """

    blur: Blur
    data: Floats
    weight: Floats
    count: int
    noise_sd: float
    coupling: Floats

    @classmethod
    def of(cls, observation: Observation, psf: Floats) -> "Problem":
        blur = Blur(psf, observation.values.shape)
        return cls(
            blur,
            blur.extend(observation.values),
            blur.pad(observation.observed),
            max(int(observation.noisy.sum()), 1),
            observation.noise_sd,
            observation.coupling,
        )

    @cached_property
    def sensitivity(self) -> Floats:
        """d, the diagonal of HᵀWH."""
        return self.blur.gram_diagonal(self.weight)

    @cached_property
    def coverage(self) -> Floats:
        """HᵀW1: the share of each pixel's light that is observed."""
        return np.maximum(self.blur.adjoint(self.weight), 0)
