"""Classes that differ in texture, learnt from strokes (equation 29).

A few strokes are a few independent samples, however many pixels they cover. So each class is one
heavy-tailed distribution of the features, with its covariance shrunk towards that of all classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from ..core.arrays import Booleans, Floats, Integers
from ..operators.smoothing import gaussian

# The widths, in pixels, at which the image is described. Curvature, pooled edges and direction are
# read at the first few only: beyond, they would blur the borders between classes.
SCALES = (1, 2, 4, 8, 16)
CURVED, POOLED, DIRECTED = 4, 3, 2
# Edges are pooled over these multiples of their own width.
POOLING = (2.5, 8.0)
# The weight of the shared covariance, and the variance that is added to each standardised feature.
SHRINKAGE, RIDGE = 0.3, 0.05
# Student's degrees of freedom. The features overlap, so their evidence counts this many times less.
FREEDOM, REDUNDANCY = 10.0, 2.0
# The shares of the classes are fitted to about this many pixels, and stay above the least.
SAMPLED, MIN_SHARE = 20_000, 0.01
BLOCK = 2**15


def _features(image: Floats, coupling: Floats) -> Iterator[Floats]:
    def blurred(field: Floats, sigma: float) -> Floats:
        return gaussian(field, sigma * coupling, truncate=3)

    def slope(field: Floats, axis: int) -> Floats:
        return ndimage.correlate1d(field, [-0.5, 0, 0.5], axis, mode="nearest")

    smooth = blurred(image, SCALES[0])
    for number, sigma in enumerate(SCALES):
        coarser = blurred(smooth, np.sqrt(3) * sigma)
        y, x = slope(smooth, 1), slope(smooth, 2)
        edges = np.hypot(y, x)
        yield from (smooth, smooth - coarser, np.sqrt(edges))
        if number < CURVED:
            yield np.sqrt(np.hypot(slope(y, 1) - slope(x, 2), 2 * slope(y, 2)))
        if number < POOLED:
            yield from (np.log(blurred(edges, min(n * sigma, SCALES[-1])) + 1e-5) for n in POOLING)
        if number < DIRECTED:
            yy, xx, yx = (blurred(product, 4 * sigma) for product in (y * y, x * x, y * x))
            yield np.hypot(yy - xx, 2 * yx) / (yy + xx + 1e-12)
        smooth = coarser


def texture_features(image: Floats, coupling: Floats) -> Floats:
    """(F, N): brightness, edges, curvature and direction at several scales, for each pixel."""
    return np.array([feature.ravel() for feature in _features(image, coupling)], np.float32)


def typical_pixels(features: Floats, known: Booleans) -> Floats:
    return features[:, np.flatnonzero(known)[:: 1 + np.count_nonzero(known) // SAMPLED]]


@dataclass(frozen=True)
class TextureClasses:
    """The ``classes``, from 0, with their features' means, whitening matrices and log weights."""

    classes: Integers
    means: Floats
    whitening: Floats
    weights: Floats

    @classmethod
    def of(cls, features: Floats, strokes: Integers, known: Booleans) -> "TextureClasses":
        """``strokes`` and ``known`` have an entry for each column of the ``features``."""
        typical = typical_pixels(features, known)
        labels = np.unique(strokes[strokes > 0])
        examples = [features[:, strokes == label].astype(float) for label in labels]
        own = np.array([np.cov(values, bias=True) for values in examples])
        ridge = np.diag(RIDGE * typical.var(axis=1, dtype=float) + 1e-12)
        covariances = (1 - SHRINKAGE) * own + SHRINKAGE * own.mean(axis=0) + ridge
        whitening = np.linalg.inv(np.linalg.cholesky(covariances)).astype(np.float32)
        means = np.array([values.mean(axis=1) for values in examples], np.float32)
        weights = np.log(np.diagonal(whitening, axis1=1, axis2=2)).sum(axis=1) / REDUNDANCY
        evidence = cls(labels - 1, means, whitening, weights).scores(typical)
        # Users paint a rare class as much as a common one, so the shares come from the image (EM).
        shares = np.ones(len(labels))
        for _ in range(10):
            shares = softmax(evidence + np.log(shares)[:, None], axis=0).mean(axis=1) + MIN_SHARE
        return cls(labels - 1, means, whitening, weights + np.log(shares))

    def distances(self, features: Floats) -> Floats:
        """(K, N), the squared Mahalanobis distances."""
        squares = np.empty((len(self.means), features.shape[1]), np.float32)
        for start in range(0, features.shape[1], BLOCK):
            for k, (mean, whitening) in enumerate(zip(self.means, self.whitening, strict=True)):
                white = whitening @ (features[:, start : start + BLOCK] - mean[:, None])
                squares[k, start : start + BLOCK] = np.einsum("fn,fn->n", white, white)
        return squares

    def scores(self, features: Floats) -> Floats:
        """(K, N), the log probabilities up to a constant."""
        power = (FREEDOM + len(features)) / (2 * REDUNDANCY)
        scores = self.weights[:, None] - power * np.log1p(self.distances(features) / FREEDOM)
        return scores.astype(np.float32)

    def logits(self, image: Floats, known: Booleans, coupling: Floats) -> Floats:
        return self.scores(texture_features(image, coupling)).reshape(-1, *image.shape)

    @property
    def reach(self) -> float:
        return 4 * SCALES[-1]
