"""The paper's free-form PSF: h = Φw, with bumps for Φ and a learnt precision for each weight."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, linalg, ndimage
from scipy.optimize import nnls

from ..core.arrays import Floats
from .psf_likelihood import PsfLikelihood

BUMP_SIGMA = 0.5
# Bumps are placed within this many pixels of where the first PSF has this share of its peak.
MARGIN, FAINTEST = 2, 0.03
# Beyond this many, they are spread further apart and made wider.
MAX_BUMPS = 350
# The penalties that hold the sum at 1 and the centroid at the centre, relative to the data's
# strongest term. Neither can be told from the image: it would only rescale or move.
SUM_PENALTY, CENTRE_PENALTY = 10.0, 0.1


@dataclass(frozen=True)
class FreeFormPsf:
    """``basis`` (N, Z, Y, X), the ``weights``' means, and their prior precisions (ARD).

    ``covariance`` is the weights' posterior covariance. If ``signed``, they may be negative.
    """

    basis: Floats
    weights: Floats
    relevance: Floats
    covariance: Floats
    signed: bool = False

    @classmethod
    def near(cls, psf: Floats, signed: bool = False) -> "FreeFormPsf":
        """Bumps round a first ``psf``, with weights that reproduce it."""
        region = ndimage.maximum_filter(psf > FAINTEST * psf.max(), 2 * MARGIN + 1, mode="constant")
        sites, ndim = np.argwhere(region), max(sum(size > 1 for size in psf.shape), 1)
        pitch = int(np.ceil((len(sites) / MAX_BUMPS) ** (1 / ndim)))
        sites = sites[np.all((sites - np.array(psf.shape) // 2) % pitch == 0, axis=1)]
        distance = np.indices(psf.shape) - sites[:, :, None, None, None]
        basis = np.exp(-0.5 * np.sum(distance**2, axis=1) / (BUMP_SIGMA * pitch**1.2) ** 2)
        basis /= basis.sum(axis=(1, 2, 3), keepdims=True)
        weights = nnls(basis.reshape(len(sites), -1).T, psf.ravel(), maxiter=50 * len(sites))[0]
        relevance = np.full(len(sites), 1 / weights.max() ** 2)
        return cls(basis, weights / weights.sum(), relevance, np.zeros((len(sites),) * 2), signed)

    @cached_property
    def psf(self) -> Floats:
        return np.tensordot(self.weights, self.basis, 1)

    @property
    def autocovariance(self) -> Floats:
        """The autocorrelation of the PSF's uncertainty, Φ Σ Φᵀ summed along its diagonals."""
        wide, axes = [2 * size - 1 for size in self.psf.shape], (1, 2, 3)
        modes = np.tensordot(linalg.cholesky(self.covariance), self.basis, 1)
        power = np.sum(np.abs(fft.rfftn(modes, wide, axes)) ** 2, axis=0)
        return fft.fftshift(fft.irfftn(power, wide))

    def improved(self, evidence: PsfLikelihood, noise_variance: float) -> "FreeFormPsf":
        """The next q(w), and from it the next precisions (equation 20)."""
        rows = self.basis.reshape(len(self.basis), -1)
        curvature = rows @ evidence.times(self.basis).reshape(rows.shape).T / noise_variance
        slope = rows @ evidence.target.ravel() / noise_variance
        strongest = curvature.diagonal().max()
        centred = np.indices(self.psf.shape).reshape(3, -1).T - np.array(self.psf.shape) // 2
        centroids = rows @ centred
        curvature += strongest * (SUM_PENALTY + CENTRE_PENALTY * centroids @ centroids.T)
        # The ridge makes up for the rounding of the float32 spectra behind the evidence.
        curvature += np.diag(self.relevance + 1e-6 * strongest)
        slope += strongest * SUM_PENALTY
        root = linalg.cholesky(curvature)
        covariance = linalg.cho_solve((root, False), np.eye(len(root)))
        if self.signed:
            weights = covariance @ slope
        else:
            target = linalg.solve_triangular(root, slope, trans="T")
            weights = nnls(root, target, maxiter=50 * len(root))[0]
        if weights.sum() <= 0:
            return self
        weights /= weights.sum()
        relevance = 1 / (weights**2 + covariance.diagonal())
        return FreeFormPsf(self.basis, weights, relevance, covariance, self.signed)
