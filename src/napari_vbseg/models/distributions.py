"""The conjugate distributions of the hyperparameters, each with its divergence from a prior."""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from ..core.arrays import Floats


class Gamma(NamedTuple):
    """The distribution of one precision, or of one for each class."""

    shape: Floats
    rate: Floats

    @classmethod
    def about(cls, variance: float | Floats, count: float | Floats) -> "Gamma":
        """The distribution after ``count`` values with this mean square."""
        shape = np.asarray(count, float) / 2
        return cls(shape, shape * variance)

    def given(self, count: float | Floats, squares: float | Floats) -> "Gamma":
        return Gamma(self.shape + count / 2, self.rate + squares / 2)

    @property
    def mean(self) -> Floats:
        return self.shape / self.rate

    @property
    def mean_log(self) -> Floats:
        return digamma(self.shape) - np.log(self.rate)

    def divergence(self, prior: "Gamma") -> float:
        terms = (self.shape - prior.shape) * digamma(self.shape)
        terms += gammaln(prior.shape) - gammaln(self.shape)
        terms += prior.shape * np.log(self.rate / prior.rate)
        return float(np.sum(terms + self.shape * (prior.rate / self.rate - 1)))


class Normal(NamedTuple):
    """The distribution of the class means."""

    mean: Floats
    variance: Floats

    def divergence(self, prior: "Normal") -> float:
        ratio = self.variance / prior.variance
        offset = (self.mean - prior.mean) ** 2 / prior.variance
        return float(np.sum(ratio - np.log(ratio) - 1 + offset) / 2)


class Dirichlet(NamedTuple):
    """The distribution of the class weights."""

    counts: Floats

    @property
    def mean_log(self) -> Floats:
        return digamma(self.counts) - digamma(self.counts.sum())

    @property
    def log_normaliser(self) -> float:
        return float(gammaln(self.counts).sum() - gammaln(self.counts.sum()))

    def divergence(self, prior: "Dirichlet") -> float:
        shift = float((self.counts - prior.counts) @ self.mean_log)
        return shift + prior.log_normaliser - self.log_normaliser


class HyperPosterior(NamedTuple):
    """q(θ), or the hyperprior p(θ)."""

    noise: Gamma
    means: Normal
    texture: Gamma
    weights: Dirichlet

    def divergence(self, prior: "HyperPosterior") -> float:
        return (
            self.noise.divergence(prior.noise)
            + self.means.divergence(prior.means)
            + self.texture.divergence(prior.texture)
            + self.weights.divergence(prior.weights)
        )
