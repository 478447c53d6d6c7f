"""The latent field, and the Laplace approximation of its posterior for given hyperparameters.

Counts are Poisson with rate η², and η is Gaussian with precision τ (L + d I) about a mean, where L
is a weighted Laplacian. Equation numbers are those of docs/model.md.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..backend import kernel
from ..core.arrays import Floats
from ..models.poisson import Counts, Field
from ..operators.grid_matrix import GridMatrix, dot

MAX_NEWTON_STEPS = 60
# Nats a pixel at which Newton's method stops, for a pilot and for a result.
PILOT, FINAL = 2e-3, 1e-5
FIRST_PRECISION = 8.0


@kernel
def _reciprocal_where_lit(counts: Floats, eta: Floats) -> Floats:
    out = np.empty_like(eta)
    for i in range(len(out)):
        out[i] = 1 / eta[i] if counts[i] > 0 else 0.0
    return out


class Laplace:
    """The Gaussian at the mode of p(η | counts), with the first correction of its mean."""

    def __init__(self, field: Field, start: Floats, reach: int, tolerance: float) -> None:
        """Newton's method stops when a step gains under ``tolerance`` nats a pixel."""
        self.field, self.reach = field, reach
        self._lit = field.counts.values > 0
        self.mode, self._height = start, self._log_joint(start)
        for _ in range(MAX_NEWTON_STEPS):
            if self._newton_step() < tolerance * start.size:
                break

    @classmethod
    def first(cls, counts: Counts, links: Floats, properness: float, start: Floats) -> "Laplace":
        """Where the search for the hyperparameters starts."""
        field = Field(counts, links, float(np.sqrt(counts.mean)), FIRST_PRECISION, properness)
        return cls(field, start, field.reach(), PILOT)

    def _log_joint(self, eta: Floats) -> float:
        counts, lit, away = self.field.counts, self._lit, eta - self.field.mean
        if np.any(lit & (eta <= 0)):
            return -np.inf
        likelihood = 2 * dot(counts.values, np.log(np.where(lit, eta, 1))) - dot(
            counts.seen * eta, eta
        )
        return likelihood - dot(away, self.field.matrix @ away) / 2

    def _over_mode(self) -> Floats:
        """1/η where there are counts, and 0 elsewhere."""
        return _reciprocal_where_lit(self.field.counts.values, self.mode)

    def curvature(self) -> Floats:
        return 2 * (self.field.counts.values * self._over_mode() ** 2 + self.field.counts.seen)

    def hessian(self) -> GridMatrix:
        return replace(self.field.matrix, diagonal=self.field.matrix.diagonal + self.curvature())

    def _newton_step(self) -> float:
        counts, eta = self.field.counts, self.mode
        slope = 2 * (counts.values * self._over_mode() - counts.seen * eta)
        slope -= self.field.matrix @ (eta - self.field.mean)
        step = self.hessian().solve(slope, 0.03)
        # No pixel with counts may lose more than this much at once, so the rest need not wait.
        step = np.where(self._lit, np.maximum(step, -0.8 * eta), step)
        for length in 0.5 ** np.arange(20):
            moved = eta + length * step
            height = self._log_joint(moved)
            if height >= self._height:
                gain, self.mode, self._height = height - self._height, moved, height
                return gain
        return 0.0

    @cached_property
    def _inverse(self) -> tuple[Floats, float]:
        return self.hessian().variances(self.reach)

    @property
    def variance(self) -> Floats:
        return self._inverse[0]

    @cached_property
    def shift(self) -> Floats:
        """From the mode to the mean (equation 24). Without it the flux is off by up to 3%."""
        skew = 4 * self.field.counts.values * self._over_mode() ** 3
        # The expansion holds within η of the mode, which a small fraction of a count would leave.
        return self.hessian().solve(skew * np.minimum(self.variance, self.mode**2) / 2, 1e-3)

    @property
    def log_evidence(self) -> float:
        """ln p(counts | τ, d) up to a constant (equation 23), for even links."""
        field = self.field
        prior = np.log(field.precision * (field.counts.eigenvalues + field.properness)).sum()
        return self._height + (float(prior) - self._inverse[1]) / 2

    def balance(self, with_properness: bool) -> Floats:
        """Rows (a, b) for ln τ and perhaps ln d: the log evidence's slope is (a − b) / 2."""
        field, away = self.field, self.mode - self.field.mean
        spread = away + 2 * self.shift
        rows = [(dot(self.curvature(), self.variance), dot(spread, field.matrix @ away))]
        if with_properness:
            d, pull = field.properness, field.precision * field.properness
            prior = np.sum(d / (field.counts.eigenvalues + d))
            rows.append((float(prior - pull * self.variance.sum()), pull * dot(spread, away)))
        return np.array(rows)


def rate_moments(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of η²."""
    return mean**2 + variance, variance * (4 * mean**2 + 2 * variance)
