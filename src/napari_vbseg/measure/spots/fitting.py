"""Each spot's position and flux, by least squares on a sloping background, with their errors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtr

from ...core.arrays import Floats, Integers
from ...core.statistics import pixels_averaged
from ...models.observation import Observation
from .detection import Candidates, smoothed_with_background

# A window reaches this many widths from its spot.
REACH = 3.5
ITERATIONS = 6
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

    def spot(self, shifts: Floats, sigmas: Floats | None = None) -> Floats:
        """(N, V), Gaussians of unit sum."""
        sigmas = self.sigmas if sigmas is None else sigmas
        # A width includes the voxel's own, over which the light is summed here.
        narrower = np.sqrt(np.maximum(sigmas**2 - 1 / 12, 1e-4))
        z, y, x = (
            np.diff(ndtr((np.append(along, along[-1] + 1) - 0.5 - shift[:, None]) / sigma))
            for along, shift, sigma in zip(self.offsets, shifts.T, narrower, strict=True)
        )
        return np.einsum("nz,ny,nx->nzyx", z, y, x).reshape(len(shifts), -1)

    def design(self, shifts: Floats, fluxes: Floats, with_widths: bool = False) -> Floats:
        """(N, P, V), the slopes by the flux, the shifts, the background and any log widths."""
        spot, step = self.spot(shifts), 1e-3
        columns = [
            spot,
            *(fluxes[:, None] * (self.spot(shifts + step * e) - spot) / step for e in np.eye(3)),
        ]
        grid = np.reshape(np.meshgrid(*self.offsets, indexing="ij"), (3, -1))
        columns += [np.broadcast_to(own, spot.shape) for own in (1.0, *grid)]
        for axes in ([1, 0, 0], [0, 1, 1]) if with_widths else ():
            wider = self.spot(shifts, self.sigmas * (1 + step * np.array(axes)))
            columns.append(fluxes[:, None] * (wider - spot) / step)
        return np.stack(columns, axis=1)

    def estimator(self, design: Floats) -> Floats:
        """(N, P, V), which turns a window's values into the parameters."""
        weighted = design * self.weights[:, None]
        normal = weighted @ design.swapaxes(1, 2)
        diagonal = np.einsum("npp->np", normal)
        diagonal += 1e-9 * diagonal + 1e-18
        return np.linalg.inv(normal) @ weighted


def _variances(squares: Floats, light: Floats, weights: Floats) -> Floats:
    """(N, V): that of each window's background, and photon noise that grows with the spots."""
    share = weights * (light < 0.1 * light.max(axis=1, keepdims=True))
    base = np.sum(squares * share, axis=1, keepdims=True) / np.maximum(
        share.sum(1, keepdims=True), 1
    )
    scale = weights / (base + 1e-12)
    gain = nnls((light * scale).reshape(-1, 1), ((squares - base) * scale).ravel())[0]
    return base + gain * light


def _fitted_group(
    observation: Observation, residual: Floats, places: Integers, noise: Floats, sigmas: Floats
) -> Fitted:
    """Takes the spots out of the flat ``residual``, so that neighbours do not count twice."""
    windows, count = _Windows.of(observation, places, sigmas), len(places)
    shifts, fluxes, light = np.zeros((count, 3)), np.zeros(count), np.zeros(windows.indices.shape)
    for iteration in range(ITERATIONS):
        values = residual[windows.indices] + light
        solution = np.einsum(
            "npv,nv->np", windows.estimator(windows.design(shifts, fluxes)), values
        )
        # Neighbours move at once, and full steps would overshoot.
        damping = 0.7 if iteration < ITERATIONS - 2 else 1.0
        fluxes = fluxes + damping * (solution[:, 0] - fluxes)
        moves = np.clip(solution[:, 1:4], -sigmas / 2, sigmas / 2) * (fluxes[:, None] > 0)
        shifts = np.clip(shifts + damping * moves, -MAX_SHIFT * sigmas, MAX_SHIFT * sigmas)
        before, light = light, fluxes[:, None] * windows.spot(shifts) * windows.weights
        np.subtract.at(residual, windows.indices.ravel(), (light - before).ravel())
    values, design = residual[windows.indices] + light, windows.design(shifts, fluxes, True)
    estimator = windows.estimator(design)
    wider, leverage = np.einsum("npv,nv->np", estimator, values), np.sum(estimator * design, axis=1)
    squares = (values - np.einsum("np,npv->nv", wider, design)) ** 2 / np.maximum(1 - leverage, 0.1)
    variances = _variances(squares, np.maximum(light, 0), windows.weights)
    # Correlated noise and texture are stronger at the spots' scale than from pixel to pixel.
    white = variances.min(axis=1) / pixels_averaged(sigmas)
    variances *= max(float(np.median(noise**2 / (white + 1e-30))), 1)
    sds = np.sqrt(np.einsum("npv,nv->np", windows.estimator(design[:, :8]) ** 2, variances))
    widths = sigmas[[0, 2]] * np.exp(np.clip(wider[:, 8:], -0.7, 0.7))
    return Fitted(places + shifts, sds[:, 1:4], fluxes, sds[:, 0], solution[:, 4], widths)


def fit_spots(observation: Observation, found: Candidates, sigmas: Floats) -> Fitted:
    """In the observation's units."""
    places, noise = found.places, found.noise
    if not len(places):
        return Fitted(*(np.zeros((0, *shape)) for shape in ((3,), (3,), (), (), (), (2,))))
    count = max(int(GROUP_VOXELS / np.prod(2 * np.ceil(REACH * sigmas) + 1)), 1)
    groups, background = (
        [slice(at, at + count) for at in range(0, len(places), count)],
        found.background,
    )
    # Beside an edge the first background keeps part of a spot, so it is found again without them.
    for is_first in (True, False):
        residual = (observation.values - background).astype(float).ravel()
        each = [
            _fitted_group(observation, residual, places[at], noise[at], sigmas) for at in groups
        ]
        if is_first:
            spotless = background + residual.reshape(background.shape).astype(np.float32)
            background = smoothed_with_background(observation, spotless, sigmas)[1]
    fitted = Fitted(*map(np.concatenate, zip(*each, strict=True)))
    return fitted._replace(backgrounds=fitted.backgrounds + background[tuple(places.T)])
