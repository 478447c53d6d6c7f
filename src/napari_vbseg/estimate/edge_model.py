"""The default model: a latent field whose links give way at edges."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from ..core.arrays import Floats
from ..core.steps import Step
from ..inference.inla import Model, Preview, settled
from ..inference.laplace import FINAL, PILOT, Laplace, rate_moments
from ..models.poisson import Counts, Field
from .edge_links import EdgeFinder, Tiles
from .flux import flux_gain

# With uneven links the prior's determinant is known only while d is negligible.
NEGLIGIBLE_PROPERNESS = 1e-7
ROUNDS = 3
# A field of first differences leaves a fine grain. Smoothing twice, each time with this share of
# the evidence's precision, adds a cost on curvature that removes it.
EACH_PASS = 0.75
# The variance is that of one field with this multiple, which smooths about as much.
BOTH_PASSES = 2.0
# The widths of the plain averages that may share in the result, in correlation lengths.
PLAIN_WIDTHS = (0.6, 0.85, 1.2, 1.7)
# The size of the change in the counts that measures how closely an estimate follows its noise.
PROBE_SDS = 0.5
# How far off the field's own variance typically is, and how far it may be corrected.
MISCALIBRATION, CALIBRATION_RANGE = 0.4, (0.4, 2.0)
# Errors are not quite normal; this much more variance than their mean square covers them.
HEAVY_TAILS = 1.25


def _smoothed_twice(field: Field, start: Floats) -> Floats:
    """The mode of η after both passes."""
    field = replace(field, precision=EACH_PASS * field.precision)
    mode, curvature = Laplace(field, start, 0, FINAL).mode, 4.0 * field.counts.seen
    both = replace(field.matrix, diagonal=field.matrix.diagonal + curvature)
    return mode - both.solve(field.matrix @ (mode - field.mean), 1e-3)


def _with_flux(rate: Floats, counts: Counts) -> Floats:
    """The counts fix the total far better than any approximation does."""
    light = rate[counts.seen].sum()
    return rate * (1 + flux_gain(counts.values.sum() - light, light))


def _plain_average(counts: Counts, sigma: float) -> Floats:
    sums, weights = (
        ndimage.gaussian_filter(part.reshape(counts.shape).astype(float), sigma * counts.coupling)
        for part in (counts.values, counts.seen)
    )
    return ((sums + 1e-9 * counts.mean) / (weights + 1e-9)).ravel()


def _replayed(
    finder: EdgeFinder,
    precisions: list[float],
    counts: Counts,
    links: Floats,
    eta: Floats,
    tolerance: float,
) -> tuple[Field, Floats]:
    """The field and η after a round of finding edges for each of ``precisions`` but the first."""
    field = Field(counts, links, np.sqrt(counts.mean), precisions[0], NEGLIGIBLE_PROPERNESS)
    for precision in precisions[1:]:
        eta = Laplace(field, eta, 0, tolerance).mode
        field = replace(field, links=finder.links(eta, counts) * (links > 0), precision=precision)
    return field, eta


@dataclass(frozen=True)
class _Rounds:
    """The precision that each round used, so that the rounds can be repeated on other counts."""

    finder: EdgeFinder
    tiles: Tiles
    precisions: list[float]

    def rate(self, counts: Counts, start: Floats) -> Floats:
        field, start = _replayed(
            self.finder, self.precisions, counts, self.tiles.links, start, FINAL
        )
        return _with_flux(_smoothed_twice(field, start) ** 2, counts)

    def plain_share(self, start: Floats) -> tuple[float, float, float]:
        """The least estimated error (equation 27), and the share and width of plain average for it.

        In texture, links that follow the noise do worse than even ones.
        """
        counts = self.tiles.counts
        values, seen = counts.values, counts.seen
        size = np.minimum(PROBE_SDS * np.sqrt(values), values / 2)
        probe = size * np.random.default_rng(1).choice([-1, 1], values.size)
        nudged = replace(counts, values=values + probe)
        lever = probe * values / np.maximum(size**2, 1e-30)
        edged = self.rate(counts, start)
        edged_change = self.rate(nudged, start) - edged
        risk = np.sum(((values - edged) ** 2 - values) * seen + 2 * lever * edged_change)
        choices = []
        for sigma in self.finder.length * np.array(PLAIN_WIDTHS):
            plain = _plain_average(counts, sigma)
            towards, change = (plain - edged) * seen, _plain_average(nudged, sigma) - plain
            slope = np.sum((values - edged) * towards + lever * (edged_change - change))
            distance = np.sum(towards**2) + 1e-30
            share = float(np.clip(slope / distance, 0, 1))
            error = (risk - share * (2 * slope - share * distance)) / seen.sum()
            choices.append((float(error), share, float(sigma)))
        return min(choices)


def _calibration(error: float, variance: Floats, counts: Counts) -> float:
    """The factor that takes the variance towards the estimated ``error``, as far as it is sure."""
    claimed, values = float(variance[counts.seen].mean()), counts.values[counts.seen]
    uncertainty = (
        np.mean(2 * values**2 + values) / values.size + (counts.gain_uncertainty * counts.mean) ** 2
    )
    trust = 1 / (1 + uncertainty / (MISCALIBRATION * claimed + 1e-30) ** 2)
    return float(
        np.clip(1 + trust * (HEAVY_TAILS * error / (claimed + 1e-30) - 1), *CALIBRATION_RANGE)
    )


def _moments(
    field: Field, eta: Floats, finder: EdgeFinder, share: float, plain: Floats
) -> tuple[Floats, Floats]:
    """The rate, blended with this ``share`` of a ``plain`` average, and its raw variance."""
    mode = _smoothed_twice(field, eta)
    single = replace(field, precision=BOTH_PASSES * field.precision)
    fit = Laplace(single, np.maximum(mode, eta / 2), single.reach(), PILOT)
    mean = mode + fit.shift
    rate = _with_flux((1 - share) * (mean**2 + fit.variance) + share * plain, field.counts)
    return rate, rate_moments(mean, finder.widened(fit))[1]


@dataclass(frozen=True)
class EdgeCalibration:
    """The model of a sample, for each tile of its image."""

    finder: EdgeFinder
    precisions: list[float]
    share: float
    sigma: float
    calibration: float

    def __call__(self, counts: Counts) -> tuple[Floats, Floats]:
        links, eta = counts.even_links(), counts.rough_field()
        field, eta = _replayed(self.finder, self.precisions, counts, links, eta, PILOT)
        plain = _plain_average(counts, self.sigma)
        rate, variance = _moments(field, eta, self.finder, self.share, plain)
        return rate, variance * self.calibration


def edge_model(counts: Counts, preview: Preview) -> Generator[Step[Any], None, Model]:
    """Find edges on the whole image, and the precision that suits them on a sample of tiles."""
    tiles, eta = Tiles.of(counts), counts.rough_field()
    small = Laplace.first(tiles.counts, tiles.links, NEGLIGIBLE_PROPERNESS, eta[tiles.index])
    small, converged = yield from settled(small, False, 0.1, "Learning the smoothness")
    rounds = _Rounds(EdgeFinder.of(small), tiles, [small.field.precision])
    field = replace(small.field, counts=counts, links=counts.even_links())
    for done in range(ROUNDS):
        pilot = Laplace(field, eta, small.reach, PILOT)
        yield Step("Finding edges", done / ROUNDS, partial(preview, pilot))
        eta = pilot.mode
        field = replace(field, links=rounds.finder.links(eta, counts))
        small = Laplace(tiles.part_of(field), eta[tiles.index], small.reach, FINAL)
        small, converged = yield from settled(small, False, 0.15, "Finding edges")
        field = replace(field, precision=small.field.precision)
        rounds.precisions.append(field.precision)
    error, share, sigma = rounds.plain_share(eta[tiles.index])
    plain = _plain_average(counts, sigma)

    calibrations = []

    def moments(at: Laplace) -> tuple[Floats, Floats]:
        own = replace(field, precision=at.field.precision)
        rate, variance = _moments(own, eta, rounds.finder, share, plain)
        calibrations.append(_calibration(error, variance[tiles.index], tiles.counts))
        return rate, variance * calibrations[-1]

    def held() -> EdgeCalibration:
        return EdgeCalibration(
            rounds.finder, rounds.precisions, share, sigma, float(np.median(calibrations))
        )

    return Model(small, converged, moments, held)
