"""An image as the solvers see it: in units of its own range, with its gaps marked."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import pixelwise
from ..core.arrays import Booleans, Floats, Integers, Shape
from ..core.statistics import extremes_of

# No image is trusted to better than this share of its range.
NOISE_FLOOR = 1e-4


@dataclass(frozen=True)
class Normalization:
    """What an `Observation` of one part of an image hands on, so that all parts are read alike."""

    offset: float
    scale: float
    noise_sd: float
    grey_step: float
    blank_values: tuple[float, ...]


@dataclass(frozen=True)
class Observation:
    """A (Z, Y, X) image, normalised so that no solver depends on its units.

    Attributes
    ----------
    values
        ``(image - offset) / scale``, with every pixel that is not observed filled from the nearest
        one that is.
    source
        The image in its own units.
    inside
        The user's mask.
    blank
        Padding and saturated patches. They are not observed, and results keep their values.
    observed
        The pixels that enter the likelihood.
    noisy
        Those of them that are not in an exactly flat area, and so tell the noise level; all of
        them if the image has no noise.
    grey_step
        The smallest difference between two values.
    coupling
        How strongly a prior links neighbours along each axis: 1 along the finest, less where
        voxels are longer, and 0 where the planes are to be treated one by one.
    shape
        The shape that the user gave.
    places
        Of a tile, or of crops side by side: the z, y and x that the first pixel of each column has
        in the whole image, as (3, X). A PSF that varies depends on them.
    """

    values: Floats
    source: Floats
    inside: Booleans
    blank: Booleans
    observed: Booleans
    noisy: Booleans
    offset: float
    scale: float
    noise_sd: float
    grey_step: float
    coupling: Floats
    shape: Shape
    places: Integers | None = None

    @property
    def normalization(self) -> Normalization:
        blanks = tuple(np.unique(self.source[self.blank]).tolist())
        return Normalization(self.offset, self.scale, self.noise_sd, self.grey_step, blanks)

    @property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest value, hot pixels aside, in the image's own units."""
        return extremes_of(self.source, self.observed | self.blank)

    def restored(self, values: Floats) -> Floats:
        """A solver's image in the user's units and shape; what it did not see stays as it was."""
        image = pixelwise(
            lambda own: np.float32(np.float64(self.scale) * own + self.offset), values
        )
        kept = (self.blank | ~self.inside) & np.isfinite(self.source)
        image[kept] = self.source[kept]
        return self.shaped(image)

    def variance(self, values: Floats) -> Floats:
        """A solver's variance in the user's units and shape."""
        factor, least = np.float64(self.scale) ** 2, np.finfo(np.float32).tiny
        return self.shaped(
            pixelwise(lambda own: np.maximum(np.float32(factor * own), least), values)
        )

    def shaped(self, volume: NDArray[Any]) -> NDArray[Any]:
        return volume.reshape(self.shape)
