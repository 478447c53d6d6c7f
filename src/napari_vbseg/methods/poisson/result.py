"""What Poisson denoising returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ...core.arrays import Floats
from ...core.validation import check_probability
from ...models.options import PoissonOptions
from ..result import Channel, Result

USUAL_LEVEL = 0.95


@dataclass(frozen=True)
class Hyperparameters:
    """The posterior of the field's σ² and d. The edge-preserving field holds d fixed.

    Attributes
    ----------
    sigma2, d
        The mode.
    log_covariance
        That of (ln σ², ln d) in the Gaussian approximation at the mode.
    points, weights
        The (σ², d) that were integrated over, and their posterior weights.
    """

    sigma2: float
    d: float
    log_covariance: Floats
    points: Floats
    weights: Floats


@dataclass(frozen=True, kw_only=True)
class PoissonDenoising(Result):
    """A denoised image, with the fields of `Result`.

    Attributes
    ----------
    gain, offset
        The input is ``gain`` times a count plus ``offset``. Read noise counts as extra photons,
        so this offset is the camera's less the read noise's variance over the gain.
    hyperparameters
        None in a preview.
    """

    options: PoissonOptions
    gain: float
    offset: float
    hyperparameters: Hyperparameters | None

    def estimates(self) -> dict[str, Any]:
        return super().estimates() | {"gain": float(self.gain), "offset": float(self.offset)}

    def findings(self) -> tuple[str, ...]:
        if (self.gain, self.offset) == (1, 0):
            return ("The values are photon counts.",)
        return (f"The camera has a gain of {self.gain:.3g} and an offset of {self.offset:.4g}.",)

    def learnt(self) -> Channel:
        return Channel(camera=(float(self.gain), float(self.offset)))

    def _root_law(self, where: Any = ...) -> tuple[Floats, Floats]:
        """The normal distribution of √rate that has the rate's mean and variance."""
        rate = np.maximum(self.image[where].astype(float) - self.offset, 0) / self.gain
        half = self.variance[where].astype(float) / (2 * self.gain**2)
        squared = np.sqrt(np.maximum(rate**2 - half, 0))
        return np.sqrt(squared), np.sqrt(half / np.maximum(rate + squared, np.sqrt(half)))

    def interval(self, level: float = USUAL_LEVEL) -> tuple[Floats, Floats]:
        """The lower and upper bounds that hold each pixel's true value with this probability."""
        check_probability("The level", level)
        centre, sd = self._root_law()
        reach = special.ndtri((1 + level) / 2) * sd
        roots = np.maximum(centre - reach, 0), centre + reach
        low, high = ((self.offset + self.gain * root**2).astype(np.float32) for root in roots)
        return np.minimum(low, self.image) if level > 0.5 else low, high

    def density(self, index: tuple[int, ...]) -> tuple[Floats, Floats]:
        """Values round one pixel's estimate, and the posterior density at each."""
        centre, sd = map(float, self._root_law(index))
        roots = np.linspace(max(centre - 4 * sd, sd / 10), centre + 4 * sd, 200)
        folded = sum(np.exp(-0.5 * ((roots + side) / sd) ** 2) for side in (-centre, centre))
        return self.offset + self.gain * roots**2, folded / (
            np.sqrt(8 * np.pi) * sd * roots * self.gain
        )
