"""The depth of each voxel below a surface, fitted to the grey values.

A sharp surface is blurred and compared with the image. The grey levels on its two sides are
fitted locally, so cupping does not move it. The blur is fitted too: in a thin wall no voxel
reaches the material's level, and only the shape of the profile tells its thickness.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import ndimage
from scipy.special import ndtri

from ...core.arrays import Booleans, Floats, Integers, Shape
from ...core.statistics import clipped_sd, pixels_averaged
from ...operators.smoothing import local_max, local_min

# Standard deviations in voxels: of the smoothing that takes the stairs out of labels, and of one
# that averages over several stairs.
STAIR_SIGMA, STAIR_SCALE = 0.9, 1.5
# Depths are known up to this many voxels from the surface.
MAX_DEPTH = 2.0
# The grey levels are fitted in cells of this many voxels a side, and pooled by a Gaussian of so
# many cells: more in 2-D, where an outline has fewer voxels.
CELL, POOLING = 4, {2: 3.0, 3: 1.0}
# Prior standard deviations of a level and a gain, in contrasts, and of a shift in voxels.
PRIOR_SDS = np.array([0.3, 0.3, 0.5])
# The surface is smoothed until noise moves it by about this many voxels, within these scales.
TARGET_SD, SCALES = 0.03, (0.8, 3.0)
# In contrasts: the misfit that is assumed at first, the least that any model has, and the faintest
# edge that is still followed.
FIRST_NOISE, MIN_NOISE, MIN_GAIN = 0.05, 0.005, 0.25
# A narrower Gaussian has one sample. A given one's variance is right to about this share.
MIN_BLUR, GIVEN_BLUR_SD = 0.3, 0.05
# The blur keeps its shape along an axis that has under this share of the evidence.
SAME_SHAPE = 0.05
# Each iteration moves the surface by at most this many voxels.
MAX_SHIFT, ITERATIONS = 0.5, 8
# A twentieth of the usual stiffness. It holds the surface still where few voxels are known.
DAMPING = 0.005

_smoothed = partial(ndimage.gaussian_filter, mode="nearest", truncate=3.0)


def _shares(depth: Floats) -> Floats:
    return np.clip(depth + 0.5, 0, 1)


def _edge(depth: Floats) -> Floats:
    """The surface's area in each voxel."""
    return np.maximum(1 - np.abs(depth), 0)


def depth_of(shares: Floats) -> Floats:
    """In voxels, and negative outside. Sheets and rods that smoothing would erase are kept."""
    smooth = np.clip(_smoothed(shares, STAIR_SIGMA), 1e-3, 1 - 1e-3)
    depth = ndtri(smooth) * np.float32(np.sqrt(STAIR_SIGMA**2 + 1 / 12))
    is_lost = np.where(shares > 0.5, local_max(depth, 3) <= 0, local_min(depth, 3) >= 0)
    is_lost &= np.abs(smooth - 0.5) < 0.25
    depth = np.where(is_lost, shares - 0.5, depth)
    # Smoothing shrinks what is thin or curved, so the lost material is put back.
    missing, edge = (_smoothed(own, STAIR_SCALE) for own in (shares - _shares(depth), _edge(depth)))
    return np.clip(depth + missing / (edge + 0.01), -MAX_DEPTH, MAX_DEPTH)


@dataclass(frozen=True)
class _Band:
    """The voxels that the surface's blur reaches, and local regressions on them."""

    where: Booleans

    @cached_property
    def cells(self) -> tuple[Shape, Integers]:
        grid = tuple(-(-size // CELL) for size in self.where.shape)
        return grid, np.ravel_multi_index([own // CELL for own in np.nonzero(self.where)], grid)

    def fitted(self, regressors: Floats, targets: Floats, ridge: Floats) -> Floats:
        """For each of the ``targets``, the regressors' coefficients at each voxel."""
        (grid, cells), count = self.cells, len(regressors)
        width = np.full(len(grid), POOLING[len(grid)])
        used, numbers = np.unique(cells, return_inverse=True)

        def pooled(values: Floats) -> Floats:
            sums = np.bincount(cells, values, np.prod(grid)).reshape(grid)
            return _smoothed(sums, width).ravel()[used] * pixels_averaged(width)

        sums = np.array([[pooled(a * b) for b in (*regressors, *targets)] for a in regressors])
        sums = np.moveaxis(sums, 2, 0)
        solved = np.linalg.solve(sums[..., :count] + np.diag(ridge), sums[..., count:])
        return solved.T.astype(np.float32)[..., numbers]

    def spread(self, values: Floats) -> Floats:
        field = np.zeros(self.where.shape, np.float32)
        field[self.where] = values
        return field


def _side_levels(levels: Floats, side: Booleans) -> Floats:
    """Near the surface, the level of the classes on one side of it."""
    usual = levels[side].mean()
    if not np.ptp(levels[side]):
        return np.full(levels.shape, usual, np.float32)
    weights = _smoothed(side.astype(np.float32), 1.0)
    return usual + _smoothed(side * (levels - usual), 1.0) / np.maximum(weights, 1e-4)


@dataclass(frozen=True)
class Blur:
    """A Gaussian's ``sigmas`` in voxels, and the ``first`` guess of them, which may be given."""

    sigmas: Floats
    first: Floats
    is_given: bool

    @classmethod
    def of(cls, sigmas: Floats, is_given: bool) -> "Blur":
        """No edge shows the blur along a prism, so only an estimate's narrowest axis is trusted."""
        first = np.maximum(sigmas if is_given else np.full_like(sigmas, sigmas.min()), MIN_BLUR)
        return cls(first, first, is_given)

    def __call__(self, field: Floats) -> Floats:
        return _smoothed(field, self.sigmas)

    @property
    def reach(self) -> Integers:
        return np.ceil(2.5 * self.sigmas + 0.5).astype(int)

    def fitted(self, misfit: Floats, slopes: Floats, noise: float) -> "Blur":
        """A Gauss-Newton step in the log variances, from the image's ``slopes`` by those."""
        slopes = slopes * self.sigmas[:, None] ** 2
        gram, same = slopes @ slopes.T, np.eye(len(slopes))
        prior = SAME_SHAPE * np.trace(gram) * (same - 1 / len(slopes))
        prior += same * (noise / (GIVEN_BLUR_SD if self.is_given else 1)) ** 2
        pull = slopes @ misfit - prior @ (2 * np.log(self.sigmas / self.first))
        change = np.clip(np.linalg.solve(gram + prior, pull), -0.5, 0.5)
        return replace(self, sigmas=np.maximum(self.sigmas * np.exp(change / 2), MIN_BLUR))


def _smoothing(noise: float, blur: Blur) -> float:
    """The scale over which noise averages to `TARGET_SD`, along a surface or an outline."""
    width = 2 * np.sqrt(np.pi)
    area = (noise / TARGET_SD) ** 2 * width * blur.sigmas.mean()
    return float(np.clip(area ** (1 / (len(blur.sigmas) - 1)) / width, *SCALES))


@dataclass(frozen=True)
class _Scene:
    """The ``grey`` values in a band, the level outside the surface, and the step up to inside."""

    band: _Band
    grey: Floats
    outer: Floats
    step: Floats

    def improved(self, depth: Floats, blur: Blur, noise: float) -> tuple[Floats, Blur, float]:
        band, at = self.band, self.band.where
        edge = _edge(depth) * self.step
        expected, moved = blur(self.outer + self.step * _shares(depth)), blur(edge)[at]
        # The image's derivatives by the blur's variances, as the heat equation gives them.
        widened = [
            ndimage.correlate1d(expected, [0.5, -1, 0.5], axis, mode="nearest")[at]
            for axis in range(depth.ndim)
        ]
        regressors = np.array([np.ones_like(moved), expected[at], moved])
        targets = np.array([self.grey - expected[at], *widened])
        local = band.fitted(regressors, targets, (noise / PRIOR_SDS) ** 2)
        rest = targets - np.einsum("trn,rn->tn", local, regressors)
        better = blur.fitted(rest[0], rest[1:], noise)
        mix = np.append(1, blur.sigmas**2 - better.sigmas**2).astype(np.float32)
        (_, gain, shift), misfit = np.tensordot(mix, local, 1), mix @ rest
        noise = max(clipped_sd(misfit), MIN_NOISE)
        # Now each part of the surface moves by itself, with the levels held.
        wanted = (misfit + shift * moved) / np.maximum(1 + gain, MIN_GAIN)
        pull, stiffness = (
            _smoothed(edge * blur(band.spread(own)), _smoothing(noise, blur))
            for own in (wanted, moved)
        )
        return depth + np.clip(pull / (stiffness + DAMPING), -MAX_SHIFT, MAX_SHIFT), better, noise


def fitted_depth(
    inside: Booleans, levels: Floats, source: Floats, known: Booleans, blur: Blur
) -> Floats:
    """``levels`` are those of each voxel's class, and the ``blur`` is a first guess."""
    depth, window = depth_of(inside.astype(np.float32)), 2 * blur.reach + 1
    at = known & local_max(inside, window) & local_max(~inside, window)
    if not at.any():
        return depth
    inner, outer = _side_levels(levels, inside), _side_levels(levels, ~inside)
    origin, unit = outer[at].mean(), np.abs(inner - outer)[at].mean() or 1.0
    grey, outer, inner = ((own - origin) / unit for own in (source[at], outer, inner))
    scene, noise = _Scene(_Band(at), grey, outer, inner - outer), FIRST_NOISE
    for _ in range(ITERATIONS):
        depth, blur, noise = scene.improved(depth_of(_shares(depth)), blur, noise)
    return depth
