"""The default model: a latent field whose links give way at edges, blended with patch mixtures."""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..backend import device_named, mapped, on_host
from ..core.arrays import Floats, Shape
from ..core.steps import Step
from ..inference.inla import Model, Preview, settled
from ..inference.laplace import FINAL, PILOT, Laplace
from ..models.poisson import Counts, Field
from ..operators.smoothing import squared_slopes
from .blend import DIMMEST, KEPT, Blend, Estimates, risk, thinned
from .edge_links import EdgeFinder, Tiles
from .flux import flux_gain
from .texture_prior import TexturePrior, where_it_fits

# With uneven links the prior's determinant is known only while d is negligible.
NEGLIGIBLE_PROPERNESS = 1e-7
ROUNDS = 2
# A field of first differences leaves a fine grain. Smoothing twice, each time with this share of
# the evidence's precision, adds a cost on curvature that removes it.
EACH_PASS = 0.75
# The variance is that of one field with this multiple, which smooths about as much.
BOTH_PASSES = 2.0
# The sides of the patches of each mixture, in a plane whose correlation length is one pixel, and
# the power of that length by which they grow.
PATCH_SIDES, PATCH_GROWTH = (4.8, 9.5), 0.75
LARGEST_SIDE = 40
# A patch of a volume has this many times the voxels of a plane's.
DEEP_PATCH = 2.0
# The variance given the patches' labels leaves out that they may be wrong, and where an edge lies.
LABEL_UNCERTAINTY, EDGE_UNCERTAINTY = 1.6, 1.8
# An edge that rises by more noise deviations a pixel than this is in no greater doubt for it.
PLAIN_SLOPE = 0.58
# A class's mean is learnt from noisy patches, and is as uncertain as this share of a coefficient.
UNLEARNT = 0.15
# How far off that variance typically is, and how far it may be corrected.
MISCALIBRATION, CALIBRATION_RANGE = 0.3, (0.55, 2.0)
# Errors are not quite normal; this much more variance than their mean square covers them.
HEAVY_TAILS = 1.45


def _smoothed_twice(field: Field, start: Floats) -> Floats:
    """The mode of η after both passes."""
    field = replace(field, precision=EACH_PASS * field.precision)
    mode, curvature = Laplace(field, start, 0, PILOT).mode, 4.0 * field.counts.seen
    both = replace(field.matrix, diagonal=field.matrix.diagonal + curvature)
    return mode - both.solve(field.matrix @ (mode - field.mean), 1e-2)


def _with_flux(rate: Floats, counts: Counts) -> Floats:
    """The counts fix the total far better than any approximation does."""
    light = rate[counts.seen].sum()
    return rate * (1 + flux_gain(counts.values.sum() - light, light))


def _replayed(
    finder: EdgeFinder, precisions: list[float], counts: Counts, links: Floats
) -> tuple[Field, Floats]:
    """The field and η after a round of finding edges for each of ``precisions`` but the first."""
    field = Field(counts, links, np.sqrt(counts.mean), precisions[0], NEGLIGIBLE_PROPERNESS)
    eta = counts.rough_field()
    for precision in precisions[1:]:
        eta = Laplace(field, eta, 0, PILOT).mode
        field = replace(field, links=finder.links(eta, counts) * (links > 0), precision=precision)
    return field, eta


def _field_estimate(field: Field, start: Floats) -> tuple[Floats, Floats]:
    """The field's rate, and its variance in units of a count's."""
    variance = replace(field, precision=BOTH_PASSES * field.precision).local_variance()
    # The mean of η² exceeds the mode's square by the variance, and as much again by the skew.
    rate = _smoothed_twice(field, start) ** 2 + 2 * variance
    return _with_flux(rate, field.counts), 4 * variance


def _stabilised(counts: Counts, rate: Floats) -> tuple[Floats, Floats]:
    """2√counts, linearised about a ``rate`` so that its noise has variance 1; and 2√rate."""
    root = np.sqrt(np.maximum(rate, DIMMEST * counts.mean + 1e-12))
    values = np.where(counts.seen, counts.values, rate) / root + root
    noisy, pilot = (own.astype(np.float32).reshape(counts.shape) for own in (values, 2 * root))
    return noisy, pilot


def _patch_sizes(counts: Counts, length: float) -> list[Shape]:
    """Patches are as long as they are wide in physical units, and leave room to be shifted."""
    sides = np.minimum(np.multiply(PATCH_SIDES, length**PATCH_GROWTH), LARGEST_SIDE)
    if len(counts.axes) == 3:
        sides = np.minimum(sides, np.cbrt(DEEP_PATCH * sides**2 / counts.coupling.prod()))
    sizes = np.minimum(np.outer(sides, counts.coupling).round(), np.divide(counts.shape, 2))
    return [tuple(size) for size in sizes.clip(min=1).astype(int).tolist()]


def _learnt_textures(counts: Counts, rate: Floats, sizes: list[Shape]) -> list[TexturePrior]:
    noisy, pilot = _stabilised(counts, rate)
    return mapped(partial(TexturePrior.learnt, noisy, pilot, counts.seen), sizes)


def _estimates(
    counts: Counts, field: tuple[Floats, Floats], textures: list[TexturePrior], pieces: int = 1
) -> Estimates:
    """The ``field``'s and each mixture's, for counts that are so many separate ``pieces``."""
    noisy, pilot = _stabilised(counts, field[0])
    rates, variances = [field[0]], []
    parts = list(map(device_named(counts.device_name).put, np.split(noisy, pieces)))
    for texture in textures:
        mean, variance = np.hstack([list(map(on_host, texture.posterior(own))) for own in parts])
        mean = where_it_fits(mean, noisy, pilot)
        rate = np.maximum(pilot * (mean - pilot / 2) / 2, 0).ravel()
        rates.append(np.where(counts.seen, rate, field[0]))
        variances.append(variance.ravel() + UNLEARNT / math.prod(texture.size))
    # Only the field knows how far a gap is from the data.
    variance = np.where(counts.seen, np.mean(variances, axis=0), field[1])
    return Estimates(counts, np.array(rates, np.float32), variance.astype(np.float32))


def _calibration(error: float, variance: Floats, counts: Counts) -> float:
    """The factor that takes the variance towards the estimated ``error``, as far as it is sure."""
    claimed, values = float(variance[counts.seen].mean()), counts.values[counts.seen]
    scatter = np.mean(2 * values**2 + values) / values.size
    uncertainty = scatter + (counts.gain_uncertainty * counts.mean) ** 2
    trust = 1 / (1 + uncertainty / (MISCALIBRATION * claimed + 1e-30) ** 2)
    return float(
        np.clip(1 + trust * (HEAVY_TAILS * error / (claimed + 1e-30) - 1), *CALIBRATION_RANGE)
    )


def _moments(estimates: Estimates, blend: Blend) -> tuple[Floats, Floats]:
    """The rate and its raw variance (equation 26)."""
    rate = _with_flux(blend(estimates), estimates.counts)
    counts, variance = estimates.counts, estimates.variance
    root = 2 * np.sqrt(rate, dtype=np.float32).reshape(counts.shape)
    slopes = squared_slopes(root, counts.coupling).ravel()
    faint = slopes / (1 + slopes / PLAIN_SLOPE**2)
    relative = LABEL_UNCERTAINTY * variance + EDGE_UNCERTAINTY * np.sqrt(faint * variance)
    # The second term keeps the variance of a square above 0 where its mean is 0.
    return rate, relative * (rate + relative / 8)


@dataclass(frozen=True)
class EdgeCalibration:
    """The model of a sample, for each tile of its image."""

    finder: EdgeFinder
    precisions: list[float]
    textures: list[TexturePrior]
    blend: Blend
    calibration: float

    def __call__(self, counts: Counts) -> tuple[Floats, Floats]:
        field = _field_estimate(
            *_replayed(self.finder, self.precisions, counts, counts.even_links())
        )
        rate, variance = _moments(_estimates(counts, field, self.textures), self.blend)
        return rate, variance * self.calibration


def edge_model(counts: Counts, preview: Preview) -> Generator[Step[Any], None, Model]:
    """Find edges on the whole image, and the precision that suits them on a sample of tiles."""
    tiles, eta = Tiles.of(counts), counts.rough_field()
    small = Laplace.first(tiles.counts, tiles.links, NEGLIGIBLE_PROPERNESS, eta[tiles.index])
    small, converged = yield from settled(small, False, 0.1, "Learning the smoothness")
    finder, precisions = EdgeFinder.of(small), [small.field.precision]
    field = replace(small.field, counts=counts, links=counts.even_links())
    for done in range(ROUNDS):
        pilot = Laplace(field, eta, small.reach, PILOT)
        yield Step("Finding edges", done / ROUNDS, partial(preview, pilot))
        eta = pilot.mode
        field = replace(field, links=finder.links(eta, counts))
        small = Laplace(tiles.part_of(field), eta[tiles.index], small.reach, FINAL)
        small, converged = yield from settled(small, False, 0.15, "Finding edges")
        field = replace(field, precision=small.field.precision)
        precisions.append(field.precision)
    yield Step("Learning the texture", 0.0)
    at_mode, sizes = _field_estimate(field, eta), _patch_sizes(counts, finder.length)
    textures = _learnt_textures(counts, at_mode[0], sizes)
    yield Step("Learning the texture", 0.3)
    whole = _estimates(counts, at_mode, textures)
    yield Step("Learning the texture", 0.7)

    # All that was learnt from the counts is learnt again from a part, and tested on the others.
    part, stiffer = thinned(tiles.counts), [precision / KEPT for precision in precisions]
    own = _field_estimate(*_replayed(finder, stiffer, part, tiles.links))
    trial = _estimates(part, own, _learnt_textures(part, own[0], sizes), tiles.pieces)
    blend = Blend.of_least_risk(trial, tiles.counts)
    error = risk(tiles.counts, blend(whole)[tiles.index], part, blend(trial))
    calibrations = []

    def moments(at: Laplace) -> tuple[Floats, Floats]:
        estimates = whole
        if at.field.precision != field.precision:
            own = _field_estimate(replace(field, precision=at.field.precision), eta)
            estimates = _estimates(counts, own, textures)
        rate, variance = _moments(estimates, blend)
        calibrations.append(_calibration(error, variance[tiles.index], tiles.counts))
        return rate, variance * calibrations[-1]

    def held() -> EdgeCalibration:
        return EdgeCalibration(finder, precisions, textures, blend, float(np.median(calibrations)))

    return Model(small, converged, moments, held)
