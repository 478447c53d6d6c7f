"""Variational Bayes for the four mixture models: q(f|z) q(z) q(θ), and its free energy.

Equation numbers are those of docs/model.md.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..backend import Scratch, cached_property, empty_like, launch, on_host, row_sums, totals
from ..core.arrays import Floats, Integers
from ..models.bias_field import BiasField
from ..models.distributions import Dirichlet, HyperPosterior, Normal
from ..models.mixture import Mixture
from ..operators.pointwise import weighted_residual
from ..operators.pyramid import Rows
from ..operators.strips import Strips, strips_of
from . import mean_field_kernels as kernels

# Borders creep slowly under damping; this share of the last step is added to the next.
MOMENTUM = 0.7


class LikelihoodMessage(NamedTuple):
    """What the data of other channels add to each label's logit (8) and to the damping (9)."""

    evidence: Floats
    coupling_bound: Floats


@dataclass(frozen=True)
class Posterior:
    """The parameters of q. Given z = k, f has the mean ``levels[k] + offsets[k]``.

    The logits and offsets may lie on a GPU.
    """

    logits: Floats
    offsets: Floats
    shading: BiasField
    hyper: HyperPosterior


class Moments(NamedTuple):
    """What a posterior says of each pixel, on the problem's device."""

    levels: Rows
    probability: Floats
    mean: Floats
    sd: Floats
    sums: Floats


# What `Fit.release` forgets.
_FIELDS = (
    *("moments", "_labels_around", "_texture_around", "_residual", "_data_fields", "message"),
    *("levels", "probability", "mean", "variance"),
)


def _flat(*fields: Floats) -> list[Floats]:
    """Views with one axis for all pixels."""
    return [own.reshape(*own.shape[:-3], -1) for own in fields]


def _texture_bias(hyper: HyperPosterior) -> Floats:
    texture = hyper.texture
    return (texture.mean_log - np.log(texture.mean) - texture.mean * hyper.means.variance) / 2


class Fit:
    """One channel's posterior, with all that follows from it. The posterior is never overwritten.

    The updates stay on the problem's device. The fields for the rules that read a fit, from
    `probability` to `labels`, are on the host.
    """

    def __init__(self, mixture: Mixture, posterior: Posterior) -> None:
        self.mixture, self.posterior = mixture, posterior
        self._device = mixture.problem.device
        self._logits, self._offsets = map(self._device.put, (posterior.logits, posterior.offsets))

    def release(self) -> None:
        """Free the fields that follow from the posterior, until they are read again."""
        for name in _FIELDS:
            vars(self).pop(name, None)

    @property
    def _strips(self) -> tuple[Strips, tuple[int, int]]:
        return strips_of(self._logits.shape[1:], kernels.STRIP)

    @property
    def _scratch(self) -> tuple[Scratch, ...]:
        classes, width = len(self._logits), self._strips[1][1]
        return Scratch(kernels.WORKING_ROWS, width), *[Scratch(classes, width)] * 2

    @cached_property
    def moments(self) -> Moments:
        problem, hyper, logits = self.mixture.problem, self.posterior.hyper, self._logits
        levels = self.posterior.shading.level_rows(hyper.means.mean, logits.shape[1:], self._device)
        probability, mean, sd = map(empty_like, (logits, logits[0], logits[0]))
        strips, work = self._strips
        sums = row_sums(mean, work, len(logits), 6)
        launch(
            kernels.moments,
            work,
            *(strips, levels, *_flat(logits, self._offsets, problem.gram.diagonal)),
            (1 / hyper.texture.mean).astype(np.float32),
            np.float32(self.mixture.variance_weight * hyper.noise.mean),
            *(*self._scratch, *_flat(probability, mean, sd), sums),
        )
        return Moments(levels, probability, mean, sd, totals(sums).T)

    @cached_property
    def _sums(self) -> Floats:
        return self.moments.sums

    @property
    def counts(self) -> Floats:
        return self._sums[kernels.COUNT]

    @cached_property
    def _labels_around(self) -> tuple[Floats, Floats]:
        if self.mixture.potts is None:
            return np.zeros_like(self._logits), np.zeros(len(self._logits))
        return self.mixture.potts.around(self.moments.probability)

    @cached_property
    def _texture_around(self) -> tuple[Floats, Floats]:
        if self.mixture.markov is None:
            classes, width = len(self._logits), self._strips[1][1]
            return np.zeros_like(self._logits, shape=(classes, 1, 1, width)), np.zeros(classes)
        return self.mixture.markov.around(self.moments.probability * self._offsets)

    @cached_property
    def _residual(self) -> tuple[Floats, float]:
        problem = self.mixture.problem
        predicted = problem.operator.forward(self.moments.mean)
        return weighted_residual(problem.data, problem.weight, predicted)

    @cached_property
    def misfit(self) -> float:
        return self._residual[1]

    @cached_property
    def probability(self) -> Floats:
        return on_host(self.moments.probability)

    @cached_property
    def mean(self) -> Floats:
        return on_host(self.moments.mean)

    @cached_property
    def variance(self) -> Floats:
        return on_host(self.moments.sd**2)

    @cached_property
    def levels(self) -> Floats:
        return self.posterior.shading.levels(self.posterior.hyper.means.mean, self.mean.shape)

    @property
    def label_context(self) -> Floats:
        """What the neighbours give each class. `advanced` overwrites this array."""
        return on_host(self._labels_around[0])

    @property
    def weighted_residual(self) -> Floats:
        return on_host(self._residual[0])

    @cached_property
    def labels(self) -> Integers:
        """The likeliest class at each pixel of the grid, from 0."""
        labels = np.zeros_like(self._logits[0], np.uint8)
        for k in range(1, len(self._logits)):
            # The likeliest class's logit is exactly 0.
            np.maximum(labels, (self._logits[k] == 0) * np.uint8(k), out=labels)
        return on_host(labels)

    @cached_property
    def class_moments(self) -> tuple[Floats, Floats, Floats]:
        """Each class's mean, variance and size over the observed pixels, shading included."""
        hyper, problem = self.posterior.hyper, self.mixture.problem
        shape, classes = problem.grid.shape, len(self._logits)
        drift = self.posterior.shading.level_rows(np.zeros(classes), shape, self._device)
        sums, fields = row_sums(self._logits, shape, classes, 4), (self._offsets, drift)
        launch(
            kernels.member_sums,
            shape,
            self.labels,
            problem.support,
            *fields,
            Scratch(1, shape[2]),
            sums,
        )
        sizes, *others = totals(sums).T
        offset, level, square = others / np.maximum(sizes, 1)
        variances = 1 / hyper.texture.mean + np.maximum(square - level**2, 0)
        return hyper.means.mean + level + offset, variances, sizes

    @cached_property
    def _coverage(self) -> list[Floats]:
        majorant = self.mixture.problem.gram.majorant
        return self.posterior.shading.gathered(self.moments.probability, majorant)

    def curvature_bound(self, precision: float) -> list[Floats]:
        """A bound on the likelihood's curvature in each knot and each class mean."""
        return [precision * sums for sums in self._coverage]

    def level_variance(self) -> Floats:
        """What the levels' own uncertainty adds to the variance of f."""
        curvature_bound = self.curvature_bound(float(self.posterior.hyper.noise.mean))
        return on_host(
            self.posterior.shading.uncertainty(curvature_bound, self.moments.probability)
        )

    @cached_property
    def _noise_squares(self) -> float:
        uncertainty = self.mixture.variance_weight * float(self._sums[kernels.SENSED].sum())
        return self.misfit + uncertainty + self.mixture.problem.model_error_misfit

    def _texture_squares(self, mean_variance: Floats) -> Floats:
        squares = self._sums[kernels.SQUARES] + self._sums[kernels.SPREAD]
        return squares - self._texture_around[1] + mean_variance * self.counts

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
            prior = self.counts @ mixture.unary_potentials + self._labels_around[1].sum() / 2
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
        gradient, self.misfit = problem.operator.adjoint(self._residual[0]), self._residual[1]
        vars(self).pop("_residual", None)
        return gradient, problem.gram.bound(self.moments.sd)

    def _class_bias(self, hyper: HyperPosterior) -> Floats:
        """The terms of equation 8 that are the same at every pixel."""
        share = self.mixture.unary_potentials if self.mixture.potts else hyper.weights.mean_log
        return (_texture_bias(hyper) + share).astype(np.float32)

    @cached_property
    def message(self) -> LikelihoodMessage:
        """What this channel's data say about the labels, for other channels that share them."""
        hyper, (gradient, coupling_bound) = self.next_hyper, self._data_fields
        precision, offsets, (_, _, mean, sd, _) = (
            float(hyper.noise.mean),
            self._offsets,
            self.moments,
        )
        tau = self.mixture.variance_weight * precision * self.mixture.problem.gram.diagonal
        variances, bias = (
            self._device.put(x.astype(np.float32).reshape(-1, 1, 1, 1))
            for x in (1 / hyper.texture.mean, _texture_bias(hyper))
        )
        levels = self.posterior.shading.levels(hyper.means.mean, mean.shape, self._device)
        away = levels + offsets - mean
        evidence = away * (precision * gradient - tau * away / 2) - np.log1p(variances * tau) / 2
        around = self._texture_around[0] if self.mixture.markov else 0
        evidence += offsets * (around - offsets / 2) / variances + bias
        return LikelihoodMessage(
            evidence, np.maximum(sd * (precision * coupling_bound - tau * sd), 0)
        )

    def advanced(
        self,
        earlier_logits: Floats | None,
        step_size: float = 1.0,
        learn_shading: bool = False,
        others: LikelihoodMessage | None = None,
    ) -> Posterior:
        """One update of all of q. The logits keep some of their speed since the earlier ones.

        It `release`s the fit on the way, so that the new fields take the memory of the old.
        """
        mixture, old, hyper = self.mixture, self.posterior, self.next_hyper
        precision, (gradient, coupling_bound) = float(hyper.noise.mean), self._data_fields
        curvature_bound = self.curvature_bound(precision / step_size)
        levels, mean, sd = self.moments.levels, self.moments.mean, self.moments.sd
        context, texture_context = self._labels_around[0], self._texture_around[0]
        self.release()
        if others is not None:
            context += others.evidence
            coupling_bound = coupling_bound + others.coupling_bound / (precision * sd)
        scalars = precision, mixture.variance_weight * precision, step_size, MOMENTUM
        logits, offsets = empty_like(self._logits), empty_like(self._logits)
        earlier = self._logits if earlier_logits is None else earlier_logits
        strips, work = self._strips
        launch(
            kernels.ascend,
            work,
            *(strips, levels, *_flat(self._logits, self._offsets, earlier, context)),
            *(*_flat(texture_context), mixture.markov is not None),
            *_flat(mean, sd, gradient, coupling_bound, mixture.problem.gram.diagonal),
            (1 / hyper.texture.mean).astype(np.float32),
            self._class_bias(hyper),
            tuple(map(np.float32, scalars)),
            *(*self._scratch, *_flat(logits, offsets)),
        )
        if mixture.constraints:
            mixture.constraints.hold(logits)

        gradients = old.shading.gathered(context)
        means, prior = hyper.means, mixture.prior.means
        gradient = gradients[-1] - (means.mean - prior.mean) / prior.variance
        shift = gradient / (curvature_bound[-1] + 1 / (step_size * prior.variance))
        shading = old.shading.advanced(gradients, curvature_bound, shift, learn_shading)
        hyper = hyper._replace(means=Normal(means.mean + shift, means.variance))
        return Posterior(logits, offsets, shading, hyper)
