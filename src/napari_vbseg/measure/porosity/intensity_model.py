"""The grey values that a class map predicts for a scan, and the void that it fails to explain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.polynomial import legendre
from scipy import ndimage

from ...core.arrays import Booleans, Floats, Integers
from ...core.statistics import median_sd
from ...core.validation import as_volume
from ...operators.convolution import Convolution
from ...operators.psf import compact
from ..distances import distance_to

# Cupping is close to a parabola; the fourth power follows its steeper rim.
CUPPING_DEGREE = 4
# A term of the cupping is fitted only if the image holds this many solid voxels for it.
VOXELS_PER_TERM = 400
FITTED_VOXELS = 40_000
# Voxels beside a pore count this little towards the solid's level: only where there are no others.
WALL_WEIGHT = 0.02
# The scales, in voxels, at which the noise's power and the drift that cupping leaves are read.
NOISE_SCALE, DRIFT_SCALE = 2.5, 6.0
# The variance of the blur may change by this factor a round, and stays above that of a voxel.
BLUR_STEP, MIN_BLUR = 2.0, 0.3
# Where the contrast fades below this share of its median, dividing by it would magnify noise.
MIN_CONTRAST = 0.3
# Air's level is read where the solid's light has faded to this.
FADED = 0.02
# Only this share of the air, the nearest to the part, is read: the rim of a scan often glows.
NEAR_AIR = 0.5
# The void takes up to this many times the solid's fitted cupping. That fit comes out too flat
# where the air is darkest next to the part, and the air then knows the bowl better.
MAX_VOID_CUPPING = 3.0


@dataclass(frozen=True)
class Overview:
    """What a tile cannot tell of its image, as it may hold no air and little of the cupping.

    That is the void's ``shading``, the depth of the ``cupping``, and the solid's number of voxels.
    """

    shading: Floats
    cupping: float
    voxels: int


@dataclass(frozen=True)
class Scan:
    """One 2-D or 3-D image, or a tile of one with the ``overview`` of the whole.

    ``levels`` is indexed by label, and ``psf`` is None if unknown.
    """

    grey: Floats
    observed: Booleans
    part: Booleans
    levels: Floats
    void_classes: tuple[int, ...]
    psf: Floats | None
    overview: Overview | None = None

    def blurred(self, field: Floats | Booleans, sigmas: Floats) -> Floats:
        field = field.astype(np.float32)
        if self.psf is None:
            return ndimage.gaussian_filter(field, sigmas, mode="nearest")
        blur, grid = self._blur, self._blur.domain
        return blur.forward(grid.extend(as_volume(field)))[grid.interior].reshape(field.shape)

    @cached_property
    def _blur(self) -> Convolution:
        assert self.psf is not None
        return Convolution.of(compact(as_volume(self.psf)), as_volume(self.grey).shape)


@dataclass(frozen=True)
class Deficit:
    """What a class map leaves unexplained, as a share of each voxel that is void beyond it.

    Attributes
    ----------
    values
        That share, blurred and noisy; 0 where it is not ``known``.
    contrast
        The local contrast over its median. Where it is low, the values are noisier.
    sigmas
        The blur that fits best, in voxels.
    power
        The noise's variance in a sum over many voxels, for each of them.
    level_sd
        The error of the solid's local level.
    cupping
        How far that level rises and falls over the part. Both are shares of the contrast.
    """

    values: Floats
    known: Booleans
    contrast: Floats
    sigmas: Floats
    power: float
    level_sd: float
    cupping: float


def smoothed(field: Floats, sigma: float | Floats) -> Floats:
    """A Gaussian mean in which the outside is zero, so that noise is no higher at the edge."""
    return ndimage.gaussian_filter(field, sigma, mode="constant")


def _energy(sigma: float, ndim: int) -> float:
    """The sum of the squares of a Gaussian kernel."""
    return float((2 * np.sqrt(np.pi) * sigma) ** -ndim)


def _cupping_terms(solid: Booleans) -> tuple[list[Floats], list[tuple[int, ...]]]:
    """Legendre polynomials along each axis of the solid's box, and the orders to multiply."""
    (box,) = ndimage.find_objects(solid.view(np.uint8))
    tables = [
        legendre.legvander(np.interp(np.arange(n), (s.start - 1, s.stop), (-1, 1)), CUPPING_DEGREE)
        for n, s in zip(solid.shape, box, strict=True)
    ]
    orders = list(product(range(CUPPING_DEGREE + 1), repeat=solid.ndim))
    for degree in range(CUPPING_DEGREE, -1, -2):
        orders = [order for order in orders if sum(order) <= degree]
        if len(orders) * VOXELS_PER_TERM <= np.count_nonzero(solid):
            break
    return tables, orders


def _polynomial(tables: list[Floats], orders: list[tuple[int, ...]], factors: Floats) -> Floats:
    field = np.zeros((CUPPING_DEGREE + 1,) * len(tables), np.float32)
    field[tuple(np.transpose(orders))] = factors
    for table in tables:
        field = np.tensordot(field, table.astype(np.float32), (0, 1))
    return field


def _curvatures(field: Floats) -> list[Floats]:
    """How a blurred field changes with the variance of its blur along each axis."""
    stencil = [0.5, -1, 0.5]
    return [ndimage.correlate1d(field, stencil, axis, mode="nearest") for axis in range(field.ndim)]


def _least_squares(columns: list[Floats], values: Floats, weights: Floats) -> Floats:
    design = np.stack(columns).astype(float)
    weighted = design * weights
    return np.linalg.lstsq(weighted @ design.T, weighted @ values, rcond=1e-10)[0]


def _fitted_blur(misfit: Floats, expected: Floats, known: Booleans, sigmas: Floats) -> Floats:
    """One Gauss-Newton step. An axis with no borders across it follows the others."""
    slopes = [known * slope for slope in _curvatures(expected)]
    normal = np.array([[np.sum(a * b, dtype=float) for a in slopes] for b in slopes])
    gradient = np.array([np.sum(slope * misfit, dtype=float) for slope in slopes])
    tie = 1e-3 * np.trace(normal) * (np.eye(len(sigmas)) - 1 / len(sigmas))
    step = np.linalg.lstsq(normal + tie, gradient - tie @ sigmas**2, rcond=1e-10)[0]
    variances = np.clip(sigmas**2 + step, sigmas**2 / BLUR_STEP, sigmas**2 * BLUR_STEP)
    return np.maximum(np.sqrt(variances), MIN_BLUR)


def _drift(misfit: Floats, weights: Floats, power: float) -> tuple[Floats, float]:
    """The slow part of the misfit, shrunk by how far it stands above noise, and its error."""
    support = np.maximum(smoothed(weights, DRIFT_SCALE), 1e-6)
    local = smoothed(misfit * weights, DRIFT_SCALE) / support
    noise = power * _energy(DRIFT_SCALE, misfit.ndim) / support
    excess = max(float(np.average(local**2 - noise, weights=weights)), 0)
    gain = excess / (excess + noise + 1e-30)
    return gain * local, float(np.sqrt(np.average(gain * noise, weights=weights)))


def _some(where: Booleans) -> tuple[Integers, ...]:
    """The indices of enough of the voxels to fit a few terms to."""
    chosen = np.flatnonzero(where)
    if len(chosen) > FITTED_VOXELS:
        chosen = np.random.default_rng(0).choice(chosen, FITTED_VOXELS, replace=False)
    return np.unravel_index(chosen, where.shape)


def _solid_fit(
    misfit: Floats, weights: Floats, solid: Booleans, body: Floats, fields: list[Floats]
) -> tuple[Floats, Floats, int]:
    """The cupping of the blurred solid ``body``, the best sum of ``fields``, and the terms used."""
    (tables, orders), at = _cupping_terms(solid), _some(weights > 0)
    along = [table[indices] for table, indices in zip(tables, at, strict=True)]
    columns = [field[at] for field in fields] + [
        body[at] * np.prod([own[:, k] for own, k in zip(along, order, strict=True)], axis=0)
        for order in orders
    ]
    factors = _least_squares(columns, misfit[at], weights[at]).astype(np.float32)
    rest = sum((f * field for f, field in zip(factors, fields, strict=False)), np.zeros_like(body))
    return _polynomial(tables, orders, factors[len(fields) :]), rest, len(orders)


def _void_shading(misfit: Floats, air: Booleans, solid: Booleans, cupping: Floats) -> Floats:
    """The void's level: that of the air, and as much of the solid's cupping as the air shows."""
    if np.count_nonzero(air) < 2 * VOXELS_PER_TERM:
        return np.zeros_like(misfit)
    distance = distance_to(solid, np.ones(solid.ndim))
    air = air & (distance <= np.quantile(distance[air], NEAR_AIR))
    axes = np.ix_(*(np.linspace(-1, 1, size, dtype=np.float32) for size in air.shape))
    terms = [np.broadcast_to(axis**power, air.shape) for axis in axes for power in (0, 1, 2)]
    at = _some(solid)
    factors = _least_squares([term[at] for term in terms], cupping[at], np.ones(1))
    bowl = sum((np.float32(f) * x for f, x in zip(factors, terms, strict=True)), 0 * misfit)
    bowl -= bowl[air].mean()
    share = np.sum(bowl * misfit, where=air) / (np.sum(bowl**2, where=air) or 1)
    return misfit[air].mean() + np.clip(share, 0, MAX_VOID_CUPPING) * bowl


def overview_of(sums: Sequence[Floats], step: float) -> Overview:
    """From the cells of a coarse copy, and the ``step`` from the void's level to the solid's.

    ``sums`` has each cell's summed misfit and number of voxels, for plain solid and then for air.
    """
    misfit, weights, air_misfit, air_weights = sums
    solid, air = weights > 0, air_weights > 0
    if not solid.any():
        return Overview(np.zeros_like(misfit), 0, 0)
    means = misfit / np.maximum(weights, 1)
    cupping = _solid_fit(means, weights, solid, np.ones_like(means), [])[0]
    shading = _void_shading(air_misfit / np.maximum(air_weights, 1), air, solid, cupping)
    contrast = step * np.maximum(1 + (cupping - shading) / step, MIN_CONTRAST)
    return Overview(shading, _depth(cupping / contrast, solid), int(weights.sum(dtype=float)))


def _depth(cupping: Floats, solid: Booleans) -> float:
    return float(np.ptp(np.percentile(cupping[solid], (5, 95))))


def _noise_power(values: Floats, weights: Floats) -> float:
    support = smoothed(weights**2, NOISE_SCALE / np.sqrt(2))
    sample = support >= np.median(support[weights > 0])
    noise = smoothed(values * weights, NOISE_SCALE)[sample] / np.sqrt(support[sample])
    return median_sd(noise) ** 2 / _energy(NOISE_SCALE, values.ndim)


def _contrast(steps: Floats, solid: Booleans, sigmas: Floats, shading: Floats) -> Floats:
    """The step from void to the solid nearby, which ``steps`` gives in the solid alone."""
    typical, trace = np.median(steps[solid]) or np.float32(1), np.float32(1e-3)
    lit = ndimage.gaussian_filter(steps * solid, 2 * sigmas) + trace * typical
    share = ndimage.gaussian_filter(solid.astype(np.float32), 2 * sigmas) + trace
    return typical * np.maximum((lit / share + shading) / typical, MIN_CONTRAST)


def find_deficit(
    scan: Scan, classes: Integers, near_pores: Floats, sigmas: Floats, darkening: float
) -> Deficit:
    """Compare the scan with its blurred classes, after fitting their levels away from the pores.

    Pores are taken to be darker than air by the share ``darkening`` of the contrast.
    """
    void = np.isin(classes, scan.void_classes)
    solid = ~void & (classes > 0)
    body, holes = scan.blurred(solid, sigmas), scan.blurred(void & scan.part, sigmas)
    # What lay outside a mask has no class, so its light cannot be predicted.
    known = scan.observed & (scan.blurred(classes == 0, sigmas) < FADED / 2)
    weights = np.where(known & (body > FADED), np.maximum(1 - near_pores, WALL_WEIGHT), 0)
    if not weights.any():
        nothing = np.zeros_like(body)
        return Deficit(nothing, nothing > 0, nothing + 1, sigmas, 0, 0, 0)
    expected = scan.blurred(scan.levels[classes], sigmas)
    misfit = np.where(known, scan.grey - expected, 0)

    # Besides the levels, the outer surface may be a little misplaced, and more or less sharp.
    outline = body + holes
    rim = outline * (1 - outline)
    fields: list[Floats] = [rim, rim * (2 * outline - 1)]
    fields += [scan.blurred(classes == kind, sigmas) for kind in np.unique(classes[solid])[1:]]
    cupping = _solid_fit(misfit, weights, solid, body, fields)[0]
    air, whole = known & (outline < FADED), scan.overview
    shading = whole.shading if whole else _void_shading(misfit, air, solid, cupping)
    steps = scan.levels[classes] - scan.levels[list(scan.void_classes)].mean()
    contrast = _contrast(steps, solid, sigmas, cupping - shading)
    voids = shading * (1 - body) - darkening * contrast * holes
    cupping, rest, terms = _solid_fit(misfit - voids, weights, solid, body, fields)
    misfit = known * (misfit - voids - cupping * body)
    if scan.psf is None:
        sigmas = _fitted_blur(misfit, expected + voids + cupping * body, known, sigmas)

    values, inner = (known * rest - misfit) / (contrast * (1 + darkening)), weights * body
    power = _noise_power(values, inner)
    drift, drift_sd = _drift(values, inner, power)
    level_sd = np.sqrt(power * terms / np.sum(inner, dtype=float) + drift_sd**2)
    values = (values - known * body * drift).astype(np.float32)
    depth = whole.cupping if whole else _depth(cupping / contrast, solid)
    contrast /= np.median(contrast[solid])
    return Deficit(values, known, contrast, sigmas, power, float(level_sd), depth)
