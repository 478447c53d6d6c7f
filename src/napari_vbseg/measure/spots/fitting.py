"""Each spot's position and flux, by least squares on a sloping background, with their errors."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtr

from ...backend import kernel, launch
from ...core.arrays import Floats, Integers
from ...core.statistics import pixels_averaged
from ...models.observation import Observation
from .detection import Candidates, smoothed_with_background

# A window reaches this many widths from its spot.
REACH = 3.5
ITERATIONS = 6
# Slopes are taken over this step, in pixels or in log widths.
STEP = 1e-3
# A spot stays within this many widths of its peak.
MAX_SHIFT = 1.5
# Spots are fitted in groups whose windows have this many voxels in all.
GROUP_VOXELS = 2**20


class Fitted(NamedTuple):
    """(N, 3) ``positions`` and their errors; ``fluxes`` and theirs; the level under each spot; and
    the widths, along z and within the plane, that would fit it better."""

    positions: Floats
    position_sds: Floats
    fluxes: Floats
    flux_sds: Floats
    backgrounds: Floats
    widths: Floats


@dataclass(frozen=True)
class _Windows:
    """The (N, V) flat indices and weights of the voxels at ``offsets`` from some peaks."""

    offsets: list[Integers]
    indices: Integers
    weights: Floats
    sigmas: Floats

    @classmethod
    def of(cls, observation: Observation, places: Integers, sigmas: Floats) -> "_Windows":
        offsets = [np.arange(-half, half + 1) for half in np.ceil(REACH * sigmas).astype(int)]
        grid = np.reshape(np.meshgrid(*offsets, indexing="ij"), (3, 1, -1))
        voxels, shape = places.T[..., None] + grid, observation.values.shape
        indices = np.ravel_multi_index(tuple(voxels), shape, "clip")
        inside = np.all((voxels >= 0) & (voxels < np.reshape(shape, (3, 1, 1))), axis=0)
        return cls(offsets, indices, 1.0 * (inside & observation.observed.flat[indices]), sigmas)

    def _profiles(self, shifts: Floats, sigmas: Floats) -> list[Floats]:
        # A width includes the voxel's own, over which the light is summed here.
        narrower = np.sqrt(np.maximum(sigmas**2 - 1 / 12, 1e-4))
        return [
            np.diff(ndtr((np.append(along, along[-1] + 1) - 0.5 - shift[:, None]) / sigma))
            for along, shift, sigma in zip(self.offsets, shifts.T, narrower, strict=True)
        ]

    def spot(self, shifts: Floats, sigmas: Floats | None = None) -> Floats:
        """(N, V), Gaussians of unit sum."""
        return _products(*self._profiles(shifts, self.sigmas if sigmas is None else sigmas))

    def _factors(self, shifts: Floats, fluxes: Floats) -> tuple[Floats, ...]:
        """The slopes by the flux, the shifts and the background, as (N, 8, side) for each axis."""
        here, moved = (self._profiles(own, self.sigmas) for own in (shifts, shifts + STEP))
        factors = []
        for axis, (own, along) in enumerate(zip(here, self.offsets, strict=True)):
            factors.append(np.stack([own] * 4 + [np.ones_like(own)] * 4, axis=1))
            factors[-1][:, 1 + axis] = fluxes[:, None] * (moved[axis] - own) / STEP
            factors[-1][:, 5 + axis] = along
        return tuple(factors)

    def design(self, shifts: Floats, fluxes: Floats) -> Floats:
        """(N, 10, V): those slopes, and the two by the log widths."""
        design = np.empty((len(shifts), 10, self.indices.shape[1]))
        design[:, :8] = _products(*self._factors(shifts, fluxes))
        for column, axes in ((8, [1, 0, 0]), (9, [0, 1, 1])):
            wider = self.spot(shifts, self.sigmas * (1 + STEP * np.array(axes)))
            design[:, column] = fluxes[:, None] * (wider - design[:, 0]) / STEP
        return design

    def solution(self, shifts: Floats, fluxes: Floats, values: Floats) -> Floats:
        """(N, 8), the least-squares fit of those slopes to the windows' ``values``."""
        system, factors = np.empty((len(values), 8, 9)), self._factors(shifts, fluxes)
        launch(_normal_equations, values.shape, factors, self.weights, values, system)
        return np.linalg.solve(_with_ridge(system[..., :8]), system[..., 8:])[..., 0]

    def estimator(self, design: Floats) -> Floats:
        """(N, P, V), which turns a window's values into the parameters."""
        weighted = design * self.weights[:, None]
        return np.linalg.inv(_with_ridge(weighted @ design.swapaxes(1, 2))) @ weighted


def _products(z: Floats, y: Floats, x: Floats) -> Floats:
    planes = z[..., :, None, None] * y[..., None, :, None]
    return (planes * x[..., None, None, :]).reshape(*z.shape[:-1], -1)


def _with_ridge(normal: Floats) -> Floats:
    return normal + np.eye(normal.shape[1]) * (1e-9 * normal + 1e-18)


@kernel
def _normal_equations(
    first: int, last: int, factors: tuple[Floats, ...], weights: Floats, values: Floats, out: Floats
) -> None:
    """Each window's matrix, with its right-hand side as a last column."""
    (z, y, x), slopes = factors, np.empty((9, values.shape[1]))
    for n in range(first, last):
        for p in range(8):
            for i in range(z.shape[2]):
                for j in range(y.shape[2]):
                    row, factor = (
                        slopes[p, (i * y.shape[2] + j) * x.shape[2] :],
                        z[n, p, i] * y[n, p, j],
                    )
                    for k in range(x.shape[2]):
                        row[k] = factor * x[n, p, k]
        for v in range(values.shape[1]):
            slopes[8, v] = values[n, v]
        for p in range(8):
            for q in range(p, 9):
                total = 0.0
                for v in range(values.shape[1]):
                    total += weights[n, v] * slopes[p, v] * slopes[q, v]
                out[n, p, q] = total
                if q < 8:
                    out[n, q, p] = total


def _variances(squares: Floats, light: Floats, weights: Floats) -> Floats:
    """(N, V): that of each window's background, and photon noise that grows with the spots."""
    share = weights * (light < 0.1 * light.max(axis=1, keepdims=True))
    base = np.sum(squares * share, axis=1, keepdims=True) / np.maximum(
        share.sum(1, keepdims=True), 1
    )
    scale = weights / (base + 1e-12)
    gain = nnls((light * scale).reshape(-1, 1), ((squares - base) * scale).ravel())[0]
    return base + gain * light


def _taken_out(windows: _Windows, residual: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Take the spots out of the flat ``residual``, so that neighbours do not count twice.

    It gives their shifts, fluxes, light and backgrounds.
    """
    sigmas, count = windows.sigmas, len(windows.indices)
    shifts, fluxes, light = np.zeros((count, 3)), np.zeros(count), np.zeros(windows.indices.shape)
    for iteration in range(ITERATIONS):
        values = residual[windows.indices] + light
        solution = windows.solution(shifts, fluxes, values)
        # Neighbours move at once, and full steps would overshoot.
        damping = 0.7 if iteration < ITERATIONS - 2 else 1.0
        fluxes = fluxes + damping * (solution[:, 0] - fluxes)
        moves = np.clip(solution[:, 1:4], -sigmas / 2, sigmas / 2) * (fluxes[:, None] > 0)
        shifts = np.clip(shifts + damping * moves, -MAX_SHIFT * sigmas, MAX_SHIFT * sigmas)
        before, light = light, fluxes[:, None] * windows.spot(shifts) * windows.weights
        np.subtract.at(residual, windows.indices.ravel(), (light - before).ravel())
    return shifts, fluxes, light, solution[:, 4]


def _fitted_group(windows: _Windows, residual: Floats, places: Integers, noise: Floats) -> Fitted:
    (shifts, fluxes, light, backgrounds), sigmas = _taken_out(windows, residual), windows.sigmas
    values, design = residual[windows.indices] + light, windows.design(shifts, fluxes)
    estimator = windows.estimator(design)
    wider, leverage = np.einsum("npv,nv->np", estimator, values), np.sum(estimator * design, axis=1)
    squares = (values - np.einsum("np,npv->nv", wider, design)) ** 2 / np.maximum(1 - leverage, 0.1)
    variances = _variances(squares, np.maximum(light, 0), windows.weights)
    # Correlated noise and texture are stronger at the spots' scale than from pixel to pixel.
    white = variances.min(axis=1) / pixels_averaged(sigmas)
    variances *= max(float(np.median(noise**2 / (white + 1e-30))), 1)
    sds = np.sqrt(np.einsum("npv,nv->np", windows.estimator(design[:, :8]) ** 2, variances))
    widths = sigmas[[0, 2]] * np.exp(np.clip(wider[:, 8:], -0.7, 0.7))
    return Fitted(places + shifts, sds[:, 1:4], fluxes, sds[:, 0], backgrounds, widths)


def fit_spots(observation: Observation, found: Candidates, sigmas: Floats) -> Fitted:
    """In the observation's units."""
    places, noise = found.places, found.noise
    if not len(places):
        return Fitted(*(np.zeros((0, *shape)) for shape in ((3,), (3,), (), (), (), (2,))))
    count = max(int(GROUP_VOXELS / np.prod(2 * np.ceil(REACH * sigmas) + 1)), 1)
    groups = [slice(at, at + count) for at in range(0, len(places), count)]
    windows = partial(_Windows.of, observation, sigmas=sigmas)
    residual = (observation.values - found.background).astype(float).ravel()
    for at in groups:
        _taken_out(windows(places[at]), residual)
    # Beside an edge the first background keeps part of a spot, so it is found again without them.
    spotless = found.background + residual.reshape(found.background.shape).astype(np.float32)
    background = smoothed_with_background(observation, spotless, sigmas)[1]
    residual = (observation.values - background).astype(float).ravel()
    each = [_fitted_group(windows(places[at]), residual, places[at], noise[at]) for at in groups]
    fitted = Fitted(*map(np.concatenate, zip(*each, strict=True)))
    return fitted._replace(backgrounds=fitted.backgrounds + background[tuple(places.T)])
