"""Combining estimates of a rate by their risk, which is estimated from the counts alone."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.arrays import Floats
from ..models.poisson import Counts
from ..operators.smoothing import gaussian

# The share of the photons that is kept for estimating, while the others test the estimates.
KEPT = 0.8
ODDS = KEPT / (1 - KEPT)
# The estimates' disagreement is averaged over this many pixels.
NEARBY = 1.2
# Shares are linear in the logarithm of that disagreement, between these quantiles of it.
KNOTS = (0.2, 0.8, 0.99, 1.0)
# Before the counts are heard, all estimates have equal shares, give or take this much for the
# whole image and this much more at each knot.
SHARE_SD, KNOT_SD = 0.2, 0.3
SHARE_RANGE = (-0.25, 1.25)
# Rates below this share of the mean have the noise of that rate.
DIMMEST = 0.05


def kept_photons(values: Floats) -> Floats:
    """The `KEPT` share of some counts, with noise that is uncorrelated with that of the rest."""
    # A fixed seed: the same image gives the same result.
    rng = np.random.default_rng(1)
    # A camera's counts are not whole, so each pixel's photons are given one size that adds up.
    photons = np.maximum(np.round(values), 1)
    size = values / photons
    chance = rng.binomial(photons.astype(np.int64), KEPT) - KEPT * photons
    return np.maximum(KEPT * values + np.sqrt(size) * chance, 0)


def thinned(counts: Counts) -> Counts:
    return replace(counts, values=kept_photons(counts.values), whole_mean=KEPT * counts.mean)


def risk(counts: Counts, rate: Floats, part: Counts, of_part: Floats) -> float:
    """The mean squared error (27) of a ``rate``, by the same estimate of a thinned ``part``."""
    mean, chance = KEPT * counts.values, part.values - KEPT * counts.values
    # The rate does not depend on the thinning. Subtracting it only lowers the scatter.
    errors = (mean - of_part) ** 2 - KEPT * mean + 2 * ODDS * chance * (of_part - KEPT * rate)
    return float(errors[counts.seen].mean()) / KEPT


@dataclass(frozen=True)
class Estimates:
    """Rows of flattened ``rates`` for some ``counts``, with the field's first.

    Their ``variance`` is in units of one count's variance.
    """

    counts: Counts
    rates: Floats
    variance: Floats

    @cached_property
    def noise(self) -> Floats:
        """The variance of each count."""
        return np.maximum(self.rates.mean(axis=0), np.float32(DIMMEST * self.counts.mean + 1e-12))

    @cached_property
    def discord(self) -> Floats:
        """The log variance among the rates near each pixel, in units of one count's."""
        spread = (self.rates.var(axis=0) / self.noise).reshape(self.counts.shape)
        return np.log(gaussian(spread, NEARBY * self.counts.coupling).ravel() + 1e-9)

    def terms(self, knots: Floats) -> Floats:
        """What each share at each knot adds to the field's rate."""
        hats = np.array([np.interp(self.discord, knots, unit) for unit in np.eye(len(knots))])
        return ((self.rates[1:] - self.rates[0])[:, None] * hats).reshape(-1, hats.shape[1])


@dataclass(frozen=True)
class Blend:
    """The ``shares`` of all estimates but the field's, at some ``knots`` of their discord."""

    knots: Floats
    shares: Floats

    @classmethod
    def of_least_risk(cls, estimates: Estimates, counts: Counts) -> "Blend":
        """Equation 36, from the ``estimates`` of the `thinned` part of some ``counts``."""
        seen = counts.seen
        held_out = ODDS * (counts.values - estimates.counts.values)
        knots = np.quantile(estimates.discord[seen], KNOTS) + 1e-3 * np.arange(len(KNOTS))
        terms, residual = estimates.terms(knots) * seen, (held_out - estimates.rates[0]) * seen
        slope = terms @ residual
        gram, scatter = terms @ terms.T, ODDS * (terms * estimates.noise) @ terms.T
        # The slope is the Gram matrix times the best shares, plus an error with that covariance.
        count = len(estimates.rates)
        prior = np.kron(np.eye(count - 1), SHARE_SD**2 + KNOT_SD**2 * np.eye(len(knots)))
        shares = np.full(len(terms), 1 / count)
        total = gram @ prior @ gram + scatter
        scale = 1 / np.sqrt(total.diagonal() + 1e-30)
        surprise = np.linalg.lstsq(total * np.outer(scale, scale), scale * (slope - gram @ shares))
        shares = np.clip(shares + prior @ gram @ (scale * surprise[0]), *SHARE_RANGE)
        return cls(knots, shares.reshape(count - 1, -1))

    def __call__(self, estimates: Estimates) -> Floats:
        field, *others = estimates.rates
        rate = field.astype(float)
        for other, shares in zip(others, self.shares, strict=True):
            rate += np.interp(estimates.discord, self.knots, shares) * (other - field)
        return np.maximum(rate, 0)
