"""Variational Bayes for the four mixture models: q(f|z) q(z) q(θ), and its free energy.

Equation numbers are those of docs/model.md.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..backend import launch
from ..core.arrays import Floats, Integers
from ..models.bias_field import BiasField
from ..models.distributions import Dirichlet, HyperPosterior, Normal
from ..models.mixture import Mixture
from . import mean_field_kernels as kernels

# Borders creep slowly under damping; this share of the last step is added to the next.
MOMENTUM = 0.7


class LikelihoodMessage(NamedTuple):
    """What the data of other channels add to each label's logit (8) and to the damping (9)."""

    evidence: Floats
    coupling_bound: Floats


@dataclass(frozen=True)
class Posterior:
    """The parameters of q. Given z = k, f has the mean ``levels[k] + offsets[k]``."""

    logits: Floats
    offsets: Floats
    shading: BiasField
    hyper: HyperPosterior


def _texture_bias(hyper: HyperPosterior) -> Floats:
    texture = hyper.texture
    return (texture.mean_log - np.log(texture.mean) - texture.mean * hyper.means.variance) / 2


class Fit:
    """One channel's posterior, with all that follows from it. Nothing in it is overwritten."""

    def __init__(self, mixture: Mixture, posterior: Posterior) -> None:
        self.mixture, self.posterior = mixture, posterior
        problem, hyper = mixture.problem, posterior.hyper
        shape, classes = problem.grid.shape, len(posterior.logits)
        self.levels = posterior.shading.levels(hyper.means.mean, shape)
        self.probability = np.empty_like(posterior.logits)
        self.mean, self.variance = np.empty(shape, np.float32), np.empty(shape, np.float32)
        sums = np.empty((shape[0] * shape[1], classes, 6), np.float32)
        launch(
            kernels.moments,
            shape,
            posterior.logits,
            posterior.offsets,
            self.levels,
            (1 / hyper.texture.mean).astype(np.float32),
            problem.gram.diagonal,
            np.float32(mixture.variance_weight * hyper.noise.mean),
            self.probability,
            self.mean,
            self.variance,
            sums,
        )
        self._sums = sums.sum(axis=0, dtype=float).T
        self.counts: Floats = self._sums[kernels.COUNT]
        unlinked: tuple[Floats, Floats] = (
            np.zeros(posterior.logits.shape, np.float32),
            np.zeros(classes),
        )
        self.label_context, self._label_products = (
            mixture.potts.around(self.probability) if mixture.potts else unlinked
        )
        self.texture_context, self._texture_products = (
            mixture.markov.around(self.probability * posterior.offsets)
            if mixture.markov
            else unlinked
        )
        self.weighted_residual = residual = problem.operator.forward(self.mean)
        squares = np.empty(residual.shape[0] * residual.shape[1], np.float32)
        launch(kernels.weigh, residual.shape, problem.data, problem.weight, residual, squares)
        self.misfit = float(squares.sum(dtype=float))

    @cached_property
    def labels(self) -> Integers:
        """The likeliest class at each pixel of the grid, from 0."""
        labels = np.zeros(self.mean.shape, np.uint8)
        for k, logits in enumerate(self.posterior.logits[1:], start=1):
            # The likeliest class's logit is exactly 0.
            labels[logits == 0] = k
        return labels

    @cached_property
    def class_moments(self) -> tuple[Floats, Floats, Floats]:
        """Each class's mean, variance and size over the observed pixels, shading included."""
        hyper, observed = self.posterior.hyper, self.mixture.problem.support
        means, variances = hyper.means.mean.copy(), 1 / hyper.texture.mean
        sizes = np.zeros_like(means)
        for k, (levels, offsets) in enumerate(
            zip(self.levels, self.posterior.offsets, strict=True)
        ):
            members = observed & (self.labels == k)
            sizes[k] = np.count_nonzero(members)
            if sizes[k]:
                means[k] = np.mean(levels[members] + offsets[members], dtype=float)
                variances[k] += np.var(levels[members], dtype=float)
        return means, variances, sizes

    def curvature_bound(self, precision: float) -> list[Floats]:
        """A bound on the likelihood's curvature in each knot and each class mean."""
        covered, coverage = np.empty_like(self.probability), self.mixture.problem.gram.majorant
        launch(kernels.scaled, coverage.shape, self.probability, coverage, covered)
        return [precision * sums for sums in self.posterior.shading.gathered(covered)]

    def level_variance(self) -> Floats:
        """What the levels' own uncertainty adds to the variance of f."""
        curvature_bound = self.curvature_bound(float(self.posterior.hyper.noise.mean))
        by_class = self.posterior.shading.uncertainty(curvature_bound, self.mean.shape)
        return np.einsum("kzyx,kzyx->zyx", by_class, self.probability)

    @cached_property
    def _noise_squares(self) -> float:
        uncertainty = self.mixture.variance_weight * float(self._sums[kernels.SENSED].sum())
        return self.misfit + uncertainty + self.mixture.problem.model_error_misfit

    def _texture_squares(self, mean_variance: Floats) -> Floats:
        squares = self._sums[kernels.SQUARES] + self._sums[kernels.SPREAD]
        return squares - self._texture_products + mean_variance * self.counts

    @cached_property
    def free_energy(self) -> float:
        """Equation 5. Higher is better."""
        mixture, hyper, sums = self.mixture, self.posterior.hyper, self._sums
        noise, texture = hyper.noise, hyper.texture
        data = mixture.problem.count * (noise.mean_log - np.log(2 * np.pi))
        data += 2 * mixture.problem.log_jacobian - noise.mean * self._noise_squares
        pixels = self.counts * (1 + texture.mean_log - np.log(texture.mean))
        pixels -= sums[kernels.LOG_GAIN] + texture.mean * self._texture_squares(
            hyper.means.variance
        )
        priors = hyper._replace(weights=mixture.prior.weights).divergence(mixture.prior)
        priors += self.posterior.shading.penalty
        return float(data / 2 + pixels.sum() / 2 + self.label_energy - priors)

    @property
    def label_energy(self) -> float:
        """The terms of the free energy that hold only the labels and their weights."""
        mixture, weights = self.mixture, self.posterior.hyper.weights
        if mixture.potts is None:
            prior = self.counts @ weights.mean_log - weights.divergence(mixture.prior.weights)
        else:
            prior = self.counts @ mixture.unary_potentials + self._label_products.sum() / 2
        return float(prior - self._sums[kernels.NEGENTROPY].sum())

    @cached_property
    def next_hyper(self) -> HyperPosterior:
        """The conjugate updates (12). The class means' centres move with the shading instead."""
        prior, hyper = self.mixture.prior, self.posterior.hyper
        texture = prior.texture.given(self.counts, self._texture_squares(hyper.means.variance))
        spread = 1 / (1 / prior.means.variance + texture.mean * self.counts)
        independent = self.mixture.potts is None
        return HyperPosterior(
            noise=prior.noise.given(self.mixture.problem.count, self._noise_squares),
            means=Normal(hyper.means.mean, spread),
            texture=texture,
            weights=Dirichlet(prior.weights.counts + self.counts) if independent else prior.weights,
        )

    @cached_property
    def _data_fields(self) -> tuple[Floats, Floats]:
        """HᵀW(g − H f̄), which is G over ⟨θ⟩ in equation 7, and |HᵀWH| √V of equation 9."""
        problem = self.mixture.problem
        gradient = problem.operator.adjoint(self.weighted_residual)
        return gradient, problem.gram.bound(np.sqrt(self.variance))

    def _class_bias(self, hyper: HyperPosterior) -> Floats:
        """The terms of equation 8 that are the same at every pixel."""
        share = self.mixture.unary_potentials if self.mixture.potts else hyper.weights.mean_log
        return (_texture_bias(hyper) + share).astype(np.float32)

    @cached_property
    def message(self) -> LikelihoodMessage:
        """What this channel's data say about the labels, for other channels that share them."""
        hyper, (gradient, coupling_bound), offsets = (
            self.next_hyper,
            self._data_fields,
            self.posterior.offsets,
        )
        precision = float(hyper.noise.mean)
        tau = self.mixture.variance_weight * precision * self.mixture.problem.gram.diagonal
        variances, bias = (
            x.astype(np.float32).reshape(-1, 1, 1, 1)
            for x in (1 / hyper.texture.mean, _texture_bias(hyper))
        )
        away = self.levels + offsets - self.mean
        evidence = away * (precision * gradient - tau * away / 2) - np.log1p(variances * tau) / 2
        evidence += offsets * (self.texture_context - offsets / 2) / variances + bias
        excess = precision * np.sqrt(self.variance) * coupling_bound - tau * self.variance
        return LikelihoodMessage(evidence, np.maximum(excess, 0))

    def advanced(
        self,
        velocity: Floats | None,
        step_size: float = 1.0,
        learn_shading: bool = False,
        others: LikelihoodMessage | None = None,
    ) -> tuple[Posterior, Floats]:
        """One update of all of q, and the change of its logits: the next step's ``velocity``."""
        mixture, old, hyper = self.mixture, self.posterior, self.next_hyper
        precision, context, (gradient, coupling_bound) = (
            float(hyper.noise.mean),
            self.label_context,
            self._data_fields,
        )
        if others is not None:
            context = context + others.evidence
            coupling_bound = coupling_bound + others.coupling_bound / (
                precision * np.sqrt(self.variance)
            )
        momentum = 0 if velocity is None else MOMENTUM
        scalars = precision, mixture.variance_weight * precision, step_size, momentum
        logits, offsets, new_velocity, level_gradient = (
            np.empty_like(old.logits) for _ in range(4)
        )
        launch(
            kernels.ascend,
            mixture.problem.grid.shape,
            *(old.logits, old.offsets, self.levels, old.logits if velocity is None else velocity),
            *(self.probability, context, self.texture_context, self.mean, self.variance),
            *(gradient, coupling_bound),
            mixture.problem.gram.diagonal,
            (1 / hyper.texture.mean).astype(np.float32),
            self._class_bias(hyper),
            tuple(map(np.float32, scalars)),
            *(logits, offsets, new_velocity, level_gradient),
        )
        if mixture.constraints:
            mixture.constraints.hold(logits)

        gradients = old.shading.gathered(level_gradient)
        del level_gradient
        curvature_bound = self.curvature_bound(precision / step_size)
        means, prior = hyper.means, mixture.prior.means
        gradient = gradients[-1] - (means.mean - prior.mean) / prior.variance
        shift = gradient / (curvature_bound[-1] + 1 / (step_size * prior.variance))
        shading = old.shading.advanced(gradients, curvature_bound, shift, learn_shading)
        hyper = hyper._replace(means=Normal(means.mean + shift, means.variance))
        return Posterior(logits, offsets, shading, hyper), new_velocity
