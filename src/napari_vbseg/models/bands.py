"""The channels of one scene, to be unmixed, and their noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ..core.arrays import Booleans, Floats, Shape
from .noise import NoiseCurve
from .observation import Observation

# Before the sources are known, the noise follows the brightness within this many pixels.
PILOT_SIGMA = 1.5


@dataclass(frozen=True)
class Bands:
    """``values`` in the image's own units and where they were ``observed``, as (channels, pixels).

    ``like`` is a channel's observation, for the geometry that all share.
    """

    values: Floats
    observed: Booleans
    like: Observation

    @property
    def shape(self) -> Shape:
        return self.like.values.shape

    def smoothed(self, rows: Floats, sigma: float) -> Floats:
        """Images with these pixels along their last axis, under a Gaussian filter."""
        images, sigmas = rows.reshape(-1, *self.shape), (0, *sigma * self.like.coupling)
        return ndimage.gaussian_filter(images, sigmas).reshape(rows.shape)

    @cached_property
    def local(self) -> Floats:
        """A first estimate of each channel's brightness."""
        return self.smoothed(self.values, PILOT_SIGMA)

    @property
    def varied(self) -> Booleans:
        """The channels that are not constant."""
        return np.ptp(self.values, axis=1) > 0


@dataclass(frozen=True)
class BandNoise:
    """The ``curves`` of the channels' variances, and the ``ceilings`` at which they saturate.

    ``are_counts`` if the values count photons.
    """

    curves: Sequence[NoiseCurve]
    are_counts: bool = False
    ceilings: Floats | float = np.inf

    @property
    def cameras(self) -> Floats:
        """Columns of the gains, and of the values at which the variances would be 0."""
        lines = [(own.gain, own.zero - own.variances[0] / own.gain) for own in self.curves]
        return np.transpose(lines)[..., None]

    def precision(self, brightness: Floats) -> Floats:
        """For a ``brightness`` whose first axis is the channels."""
        return np.array([own.precision(x) for own, x in zip(self.curves, brightness, strict=True)])
