"""The spectra of an image's small blocks, of which the quietest hold little besides noise."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from ..backend import pixelwise, thread_count
from ..core.arrays import Booleans, Floats
from ..models.noise import cosine_frequencies
from ..models.observation import Observation

# The sides of blocks. Small ones fit between objects, and large ones resolve low frequencies.
SMALL, MEDIUM, LARGE = 16, 32, 64
# Blocks start every quarter of their side. Fewer leave the result to chance, and more add little.
OVERLAP, MIN_BLOCKS, MAX_PIXELS = 4, 150, 2**21
QUIET_SHARE = 0.25
# Objects show best below this frequency, in radians a pixel.
STRUCTURE_BELOW = 0.8
# A measured spectrum is averaged over this many of its frequencies, which halves its scatter.
POOLING = 0.6


def pooled(power: Floats) -> Floats:
    """A block's spectrum with less scatter, at even steps from 0 to π."""
    logs = ndimage.gaussian_filter(np.log(power), POOLING, mode="mirror")
    return np.pad(np.exp(logs), (0, 1), "edge")


@dataclass(frozen=True)
class Blocks:
    """The mean and the cosine ``power`` spectrum of some square blocks of one ``side``."""

    side: int
    means: Floats
    power: Floats

    @classmethod
    def of(cls, observation: Observation, side: int) -> "Blocks | None":
        """None if too few blocks fit among the pixels that carry noise."""
        step, usable = side // OVERLAP, observation.noisy
        if min(usable.shape[1:]) < side:
            return None
        for axis in (1, 2):
            runs = sliding_window_view(usable, side, axis)[:, *[slice(None)] * (axis - 1), ::step]
            usable = np.asarray(runs.all(axis=-1))
        corners = np.argwhere(usable) * (1, step, step)
        if len(corners) < MIN_BLOCKS:
            return None
        corners = corners[:: 1 + len(corners) * side**2 // MAX_PIXELS]
        windows = sliding_window_view(observation.values, (side, side), axis=(1, 2))
        blocks = windows[tuple(corners.T)]
        workers = thread_count(blocks.size)
        cosines = fft.dctn(blocks, axes=(1, 2), norm="ortho", overwrite_x=True, workers=workers)
        return cls(
            side,
            cosines[:, 0, 0].astype(float) / side,
            pixelwise(lambda own: own**2 + 1e-30, cosines),
        )

    @property
    def radius(self) -> Floats:
        return np.hypot.outer(*cosine_frequencies((self.side, self.side)))

    @property
    def halves(self) -> tuple[Booleans, Booleans]:
        """The coefficients that change sign when a block is turned by 180°, and the others.

        In stationary noise the two sets are independent.
        """
        odd = np.indices((self.side, self.side)).sum(axis=0) % 2 == 1
        return odd, ~odd

    def band(self, low: float, high: float) -> Booleans:
        return (self.radius > low) & (self.radius <= high)

    def quiet(self, among: Booleans | bool = True) -> "Blocks":
        """Those with the least coarse structure ``among`` some coefficients."""
        structure = self.power[:, among & self.band(0, STRUCTURE_BELOW)].sum(axis=1)
        chosen = structure <= np.quantile(structure, QUIET_SHARE)
        return Blocks(self.side, self.means[chosen], self.power[chosen])

    def quiet_power(self) -> Floats:
        """Each half is measured in blocks chosen by the other, or it would come out too low."""
        odd, even = self.halves
        return np.where(odd, *(self.quiet(half).power.mean(axis=0) for half in (even, odd)))

    def unevenness(self, low: float, high: float, errors: float = 0.0) -> float:
        """How much the power in a band varies, beyond chance and the effect of the brightness.

        So many standard ``errors`` are added to the estimate.
        """
        relative, band = self.power / self.power.mean(axis=0), self.band(low, high)
        logs = np.log([relative[:, band & half].mean(axis=1) for half in self.halves]).T
        trend = np.vander((self.means - self.means.mean()) / (self.means.std() or 1), 3)
        odd, even = (logs - trend @ np.linalg.lstsq(trend, logs, rcond=None)[0]).T
        # Blocks are nearly independent if they are half their side apart.
        error = np.std(odd * even) * (OVERLAP / 2) / np.sqrt(len(odd))
        return float(np.sqrt(max(np.mean(odd * even) + errors * error, 0)))
