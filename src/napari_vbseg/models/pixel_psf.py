"""A free-form PSF with a weight for each pixel, for supports too large for a dense covariance."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.arrays import Floats
from .psf_likelihood import PsfLikelihood

# Each update starts from the last, so this many accelerated gradient steps are enough.
GRADIENT_STEPS = 40
# Weights share their precision over this many pixels. A faint path is then kept, and a speck of
# the same height is not.
POOLING = 1.0


@dataclass(frozen=True)
class PixelPsf:
    """A flat (1, Y, X) ``psf``, and the prior precision of each of its pixels (ARD)."""

    psf: Floats
    relevance: Floats | float = 0.0

    def improved(self, evidence: PsfLikelihood, noise_variance: float) -> "PixelPsf":
        """The next non-negative weights, and from them the next precisions (equation 37)."""
        ridge = noise_variance * self.relevance
        bound = evidence.largest_curvature + ridge
        psf = ahead = self.psf
        for step in range(GRADIENT_STEPS):
            slope = evidence.times(ahead) + ridge * ahead - evidence.target
            psf, last = np.maximum(ahead - slope / bound, 0), psf
            ahead = psf + step / (step + 3) * (psf - last)
        if not psf.sum() > 0:
            return self
        psf = psf / psf.sum()
        variance = noise_variance / (evidence.correlation.max() + ridge)
        pooled = ndimage.gaussian_filter(psf, (0, POOLING, POOLING))
        return PixelPsf(psf, 1 / (pooled**2 + variance))
