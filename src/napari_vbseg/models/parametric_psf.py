"""Centred PSFs with few parameters: from heavy tails through Gaussian to disc and box."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from ..backend import cached_property
from ..core.arrays import Floats, Shape
from .observation import Observation
from .psf_family import PsfFamily

# The parameters. Widths, steepness and squareness are logarithms.
DEPTH, HEIGHT, WIDTH, SHEAR, STEEPNESS, SQUARENESS = range(6)
# Narrower than this, in pixels, a PSF is a single pixel.
NARROWEST = 0.25
# The support must reach this many deviations, or the profile is cut off.
MIN_REACH = 2.2
# One pixel past this many deviations, a PSF that is nearly known has room to change.
AMPLE_REACH = 3.5
# The exponent of the radius: 1 is an exponential, 2 a Gaussian, and 24 as good as a disc.
STEEPNESS_RANGE = (1.0, 24.0)
# The exponent of the norm: 2 is round and 16 as good as square.
SQUARENESS_RANGE = (2.0, 16.0)
# How far from its centre an estimated PSF may reach, in pixels: in a plane and in a volume.
FLAT_REACH, DEEP_REACH = (0, 10, 10), (9, 7, 7)


def search_support(observation: Observation) -> Shape:
    """The shape within which the PSF of an image is sought."""
    reach = DEEP_REACH if observation.coupling[0] > 0 else FLAT_REACH
    sizes = zip(reach, observation.values.shape, strict=True)
    return tuple(2 * min(radius, size // 2) + 1 for radius, size in sizes)


def streak(support: Shape, length: float, angle: float) -> Floats:
    """Even motion over ``length`` pixels, through the centre of a flat ``support``."""
    along = np.linspace(-0.5, 0.5, 101) * length
    y, x = (
        np.maximum(1 - np.abs(np.arange(size)[:, None] - size // 2 - along * part), 0)
        for size, part in zip(support[1:], (np.sin(angle), np.cos(angle)), strict=True)
    )
    return (y @ x.T / np.sum(y @ x.T))[None]


@dataclass(frozen=True)
class ParametricPsf(PsfFamily):
    """exp(−radius^steepness) on an odd (Z, Y, X) ``support``, summing to 1."""

    @classmethod
    def gaussian(cls, support: Shape, sigmas: Floats) -> "ParametricPsf":
        widths = np.log(np.maximum(sigmas, NARROWEST))
        return cls(support, np.array([*widths, 0, np.log(2), np.log(2)])).within_bounds()

    @property
    def sigmas(self) -> Floats:
        """Roughly the standard deviations along z, y and x."""
        return np.exp(self.parameters[:3]) * (np.array(self.support) > 1)

    def changed(self, changes: dict[int, float]) -> "ParametricPsf":
        parameters = self.parameters.copy()
        parameters[list(changes)] = list(changes.values())
        return replace(self, parameters=parameters).within_bounds()

    def cropped(self) -> "ParametricPsf":
        """On no more of its support than it could still grow into."""
        sides = 2 * np.ceil(AMPLE_REACH * self.sigmas).astype(int) + 3
        return replace(self, support=tuple(np.minimum(self.support, sides).tolist()))

    def widened(self, factor: float) -> "ParametricPsf":
        return self.changed(dict(enumerate(self.parameters[:3] + np.log(factor))))

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        widest = np.maximum((np.array(self.support) // 2) / MIN_REACH, NARROWEST)
        ends = np.log([STEEPNESS_RANGE, SQUARENESS_RANGE]).T
        low, high = [*np.log([NARROWEST] * 3), -3, *ends[0]], [*np.log(widest), 3, *ends[1]]
        return np.array(low), np.array(high)

    @cached_property
    def psf(self) -> Floats:
        # A hard rim needs sub-pixel samples; in 3-D, where PSFs are soft, they cost too much.
        fine = [3 if size > 1 and self.support[0] == 1 else 1 for size in self.support]
        sizes = zip(self.support, fine, strict=True)
        z, y, x = np.ix_(*((np.arange(n * f) - (n * f - 1) / 2) / f for n, f in sizes))
        depth, height, width, _, steepness, squareness = np.exp(self.parameters)
        # Holding the second moment fixed keeps the widths apart from the steepness.
        ndim = max(sum(size > 1 for size in self.support), 1)
        moment = np.exp(gammaln((ndim + 2) / steepness) - gammaln(ndim / steepness)) / ndim
        sheared = np.abs(x - self.parameters[SHEAR] * y) / width
        in_plane = (np.abs(y / height) ** squareness + sheared**squareness) ** (2 / squareness)
        values = np.exp(
            -np.minimum(((in_plane + (z / depth) ** 2) * moment) ** (steepness / 2), 60)
        )
        blocks = [length for pair in zip(self.support, fine, strict=True) for length in pair]
        psf = values.reshape(blocks).sum(axis=(1, 3, 5))
        return psf / psf.sum()
