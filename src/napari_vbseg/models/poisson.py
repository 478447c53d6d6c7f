"""Photon counts, and the latent Gauss-Markov field behind them (equations 21 and 22)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ..core.arrays import Booleans, Floats, Shape
from ..operators.grid_matrix import GridMatrix

# The variances need fill out to this many correlation lengths in a plane; the limits bound the
# error below and the cost above. A volume needs less, and each step of reach costs far more.
FLAT_REACH, DEEP_REACH = (2.5, 4, 20), (1.4, 2, 4)
# A stationary field's variance is a mean over about so many frequencies, and is tabulated at these
# ratios of the prior's precision to the data's.
QUADRATURE, LOG_RATIOS = 8100, np.arange(-8, 12, 0.25)
# The data's precision is averaged over this many pixels, and stays above this share in a gap.
COVERAGE_SIGMA, LEAST_COVERAGE = 2.0, 1e-3


@dataclass(frozen=True)
class Counts:
    """Flattened counts, with 0 where they are not ``seen``, on a (Z, Y, X) grid.

    ``gain_uncertainty`` is the relative error of the gain that they were counted with. If they
    are a tile, ``whole_mean`` is the mean of its image. Patches are denoised on the named device.
    """

    values: Floats
    seen: Booleans
    shape: Shape
    coupling: Floats
    gain_uncertainty: float = 0.0
    whole_mean: float | None = None
    device_name: str = "cpu"

    @cached_property
    def axes(self) -> list[int]:
        return [a for a in range(3) if self.coupling[a] > 0 and self.shape[a] > 1]

    @cached_property
    def strides(self) -> tuple[int, ...]:
        return tuple(int(np.prod(self.shape[axis + 1 :])) for axis in self.axes)

    @cached_property
    def mean(self) -> float:
        return self.whole_mean or float(self.values.sum() / self.seen.sum())

    def rough_field(self) -> Floats:
        """A positive start for Newton's method."""
        values = np.where(self.seen, self.values, self.mean).reshape(self.shape)
        return np.sqrt(
            ndimage.gaussian_filter(values, 1.5 * self.coupling) + 0.1 * self.mean
        ).ravel()

    def even_links(self) -> Floats:
        """The paper's weights: 1 between neighbours, and less along an axis of long voxels."""
        links = np.zeros((len(self.axes), *self.shape))
        for link, axis in zip(links, self.axes, strict=True):
            np.moveaxis(link, axis, 0)[:-1] = self.coupling[axis] ** 2
        return links.reshape(len(self.axes), self.values.size)

    @cached_property
    def eigenvalues(self) -> Floats:
        """Those of the Laplacian of `even_links`."""
        angles = np.ix_(*(np.pi * np.arange(size) / size for size in self.shape))
        z, y, x = (c**2 * (2 - 2 * np.cos(w)) for c, w in zip(self.coupling, angles, strict=True))
        return z + y + x


@dataclass(frozen=True)
class Field:
    """The prior of η: its ``links``, ``mean``, precision τ = 1/σ², and d, which makes it proper."""

    counts: Counts
    links: Floats
    mean: Floats | float
    precision: float
    properness: float

    @cached_property
    def matrix(self) -> GridMatrix:
        diagonal = np.full(self.counts.values.size, self.precision * self.properness)
        return GridMatrix(self.counts.strides, self.precision * self.links, diagonal)

    def local_variance(self) -> Floats:
        """The posterior variance of η, taking each pixel's surroundings to be like itself."""
        counts = self.counts
        even = counts.coupling[counts.axes] ** 2
        angles = np.pi * (np.arange(steps := int(QUADRATURE ** (1 / max(len(even), 2)))) + 0.5)
        spectrum = np.ravel(sum(np.ix_(*np.outer(even, 2 - 2 * np.cos(angles / steps)))))
        table = np.mean(1 / (1 + np.outer(np.exp(LOG_RATIOS), spectrum)), axis=1)
        links = self.links.sum(axis=0, dtype=np.float32).reshape(counts.shape)
        # A pixel has links behind it as well as ahead.
        box = 1 + (counts.coupling > 0)
        links = ndimage.uniform_filter(links, box).ravel() / max(even.sum(), 1)
        curvature: Floats | float = 4.0
        if not counts.seen.all():
            seen = counts.seen.reshape(counts.shape).astype(np.float32)
            share = ndimage.gaussian_filter(seen, COVERAGE_SIGMA * counts.coupling).ravel()
            curvature = 4 * np.maximum(share, LEAST_COVERAGE)
        ratio = np.log(np.maximum(self.precision * links / curvature, 1e-9))
        return np.interp(ratio, LOG_RATIOS, table) / curvature

    def reach(self) -> int:
        """How much fill the variances need."""
        lengths, least, most = DEEP_REACH if len(self.counts.axes) == 3 else FLAT_REACH
        typical = np.median(self.links.max(axis=0, initial=0)[::13])
        # One count's curvature is 4 on average, whatever the rate.
        return int(np.clip(np.ceil(lengths * np.sqrt(self.precision * typical / 4)), least, most))
