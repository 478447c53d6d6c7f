"""The channels of one scene, to be unmixed, and their noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Booleans, Floats, Shape
from .noise import NoiseCurve
from .observation import Observation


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

    @property
    def varied(self) -> Booleans:
        """The channels that are not constant."""
        return np.ptp(self.values, axis=1) > 0


@dataclass(frozen=True)
class BandNoise:
    """The ``curves`` of the channels' variances. ``are_counts`` if the values count photons."""

    curves: Sequence[NoiseCurve]
    are_counts: bool = False

    @property
    def cameras(self) -> Floats:
        """Columns of the gains, and of the values at which the variances would be 0."""
        lines = [(own.gain, own.zero - own.variances[0] / own.gain) for own in self.curves]
        return np.transpose(lines)[..., None]

    def precision(self, brightness: Floats) -> Floats:
        """For a ``brightness`` whose first axis is the channels."""
        return np.array([own.precision(x) for own, x in zip(self.curves, brightness, strict=True)])
