"""What an image's power spectrum says about its blur, where edges say little.

The spectrum is |H|² times the objects', plus noise. That of scattered points is
flat, so they show |H|² itself. No smooth spectrum has zeros, so those show a hard-rimmed blur.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import fft, ndimage
from scipy.optimize import minimize, minimize_scalar, nnls

from ..backend import mapped
from ..core.arrays import Floats, Shape
from ..models.observation import Observation
from ..models.parametric_psf import DEPTH, HEIGHT, SHEAR, WIDTH, ParametricPsf
from ..operators.grid import spectrum_of
from ..operators.psf import box_psf, disc_psf
from ..operators.stencil import angular_frequencies

# The image fades out over this many pixels, or its borders would fill the zeros.
TAPER = 11
# Lower frequencies, in radians a pixel, hold the background. Of the others, fewer than the least
# leave the fit to chance, and the most are enough.
LOWEST, MIN_FREQUENCIES, MAX_FREQUENCIES = 0.25, 400, 6000
# A pattern's peaks stand far above a smooth spectrum, so each power's distribution has a tail
# with this many degrees of freedom.
FREEDOM, FITTING_PASSES = 4.0, 4
# Objects are a mixture of spots of these widths, in pixels, and of these powers of the frequency.
OBJECT_SIGMAS, OBJECT_POWERS = (0.0, 0.7, 1.1, 1.6, 2.3, 3.3), (-2, -4)
# The widths, in pixels, of the discs and boxes that are tried; zeros move little between two.
RIM_SCAN = 3 * 1.05 ** np.arange(38)
SOFT_SCAN = (0.3, 1.0, 2.0)
# The nats a frequency by which zeros must explain the spectrum better than none; chance gives 0.01.
CLEAR_ZEROS = 0.015
# Objects may also run along any of so many directions, each with this von Mises concentration.
# Otherwise the corners of a box would pass for their grain.
DIRECTIONS, CONCENTRATION = 8, 10.0
# A peak is this many times the smooth spectrum. Peaks hold over this share of the squared slopes of
# stripes and weaves; 0.5 to 0.7 of a wall's or a grid's, whose blur can still be told.
PEAK, PATTERN = 20.0, 0.8
# Nothing tells a spot's own width from the blur's. Taking it for a true point would shrink larger
# ones to spikes, so it is taken to be this many pixels. Smaller ones stay a little blurred.
SPOT_SIGMA = 0.75
# The widths that are tried under a known blur, beside that of a background, which would widen them.
SPOT_SCAN, BACKGROUND_SIGMA = np.arange(0, 3, 0.1), 6.0


class PowerSpectrum:
    """A sample of the periodogram of some ``crops``, for PSFs on a ``support``."""

    def __init__(self, crops: Observation, support: Shape) -> None:
        self.support, self._shape = support, crops.values.shape
        self._linked = np.array(support) > 1
        window, size = crops.inside & ~crops.blank, np.where(self._linked, TAPER // 2 | 1, 1)
        taper = ndimage.minimum_filter(window, 2 * size - 1, mode="constant").astype(float)
        for _ in range(2):
            taper = ndimage.uniform_filter(taper, size, mode="constant")
        # Planes that are separate images each have a spectrum, and these are averaged.
        self._axes = (0, 1, 2) if self._linked[0] else (1, 2)
        centred = crops.values - np.average(crops.values, weights=taper + 1e-9)
        power = np.abs(fft.rfftn(taper * centred, axes=self._axes)) ** 2
        if not self._linked[0]:
            power = power.mean(axis=0, keepdims=True)
        frequencies = angular_frequencies((len(power), *self._shape[1:]))
        z, y, x = (c * w for c, w in zip(crops.coupling, frequencies, strict=True))
        squares = (z**2 + y**2 + x**2).ravel()
        chosen = np.flatnonzero(squares > LOWEST**2)
        if chosen.size > MAX_FREQUENCIES:
            # Noise alone fills most high frequencies, so low ones are drawn more often.
            odds, rng = 1 / (1 + squares[chosen]), np.random.default_rng(0)
            chosen = rng.choice(chosen, MAX_FREQUENCIES, False, odds / odds.sum())
        self._chosen, self._squares = chosen, squares[chosen].astype(float)
        power = power / (power.mean() + 1e-30) + 1e-12
        self._power = power.ravel()[chosen]
        self._angles = np.broadcast_to(np.arctan2(y, x), power.shape).ravel()[chosen]
        self._smooth = np.exp(ndimage.uniform_filter(np.log(2 * power), 5)).ravel()[chosen]

    def _objects(self, sigmas: Sequence[float], powers: Sequence[int]) -> Floats:
        """One row for each kind of object."""
        spots = [np.exp(-(sigma**2) * self._squares) for sigma in sigmas]
        return np.array(spots + [self._squares ** (power / 2) for power in powers])

    def _fit(self, psf: Floats, objects: Floats) -> tuple[float, Floats]:
        """The log likelihood a frequency, and the expected powers."""
        transfer = spectrum_of(psf, self._shape if self._linked[0] else (1, *self._shape[1:]))
        passed = np.abs(transfer.ravel()[self._chosen]) ** 2
        terms = np.vstack([passed * objects, np.ones_like(passed)])
        expected = self._smooth
        for _ in range(FITTING_PASSES):
            target = self._power * (FREEDOM + 1) / (FREEDOM * expected + self._power)
            weighted = terms * (1 / expected)
            # The normal equations are as good here, and far smaller.
            gram = weighted @ weighted.T
            sizes = np.sqrt(gram.diagonal()) + 1e-30
            root = np.linalg.cholesky(gram / np.outer(sizes, sizes) + 1e-10 * np.eye(len(sizes)))
            pull = np.linalg.solve(root, weighted @ target / sizes)
            expected = nnls(root.T, pull, maxiter=500)[0] / sizes @ terms + 1e-12
        surprise = (FREEDOM + 1) * np.log1p(self._power / (FREEDOM * expected))
        return -float(np.mean(np.log(expected) + surprise)), expected

    def hard_rim(self) -> tuple[Floats, float] | None:
        """The disc or box whose zeros the spectrum has, if any, and by how many nats it leads."""
        widths = RIM_SCAN[min(self.support[1:]) - 2 > RIM_SCAN]
        if self._linked[0] or not (self.is_ample and widths.size):
            return None
        turns = 2 * (self._angles - np.pi * np.arange(DIRECTIONS)[:, None] / DIRECTIONS)
        lines = np.exp(CONCENTRATION * (np.cos(turns) - 1)) / self._squares
        objects = np.vstack([self._objects(OBJECT_SIGMAS, OBJECT_POWERS), lines])

        def sized(shape: Callable[[float], Floats]) -> tuple[float, Floats]:
            def cost(width: float) -> float:
                return -self._fit(shape(width)[None], objects)[0]

            bounds = min(widths, key=cost) * (RIM_SCAN[1] / RIM_SCAN[0]) ** np.array([-1, 1])
            found = minimize_scalar(cost, bounds=bounds, options={"xatol": 0.01})
            return -found.fun, shape(found.x)[None]

        best, psf = max(mapped(sized, (disc_psf, box_psf)), key=lambda fit: fit[0])
        soft = (ParametricPsf.gaussian(self.support, np.full(3, s)).psf for s in SOFT_SCAN)
        lead = best - max(self._fit(rival, objects)[0] for rival in soft)
        return (psf, lead) if lead > CLEAR_ZEROS else None

    def is_pattern(self, psf: Floats) -> bool:
        """Whether the detail lies in a few peaks, between which the blur cannot be seen."""
        if not self.is_ample:
            return False
        expected = self._fit(psf, self._objects(OBJECT_SIGMAS, OBJECT_POWERS))[1]
        slopes = self._power * self._squares
        return bool(slopes[self._power > PEAK * expected].sum() > PATTERN * slopes.sum())

    @property
    def is_ample(self) -> bool:
        return self._power.size >= MIN_FREQUENCIES

    def spot_sigma(self, psf: Floats) -> float:
        """The standard deviation, in pixels, of the spots that a known ``psf`` has blurred."""

        def cost(sigma: float) -> float:
            return -self._fit(psf, self._objects([sigma, BACKGROUND_SIGMA], ()))[0]

        return float(min(SPOT_SCAN, key=cost))

    def of_spots(self, sigmas: Floats) -> Floats:
        """The Gaussian that blurs an image of spots, sought from these ``sigmas``."""
        first = ParametricPsf.gaussian(self.support, sigmas)
        objects = self._objects([SPOT_SIGMA], OBJECT_POWERS[-1:])
        free = [DEPTH if self._linked[0] else SHEAR, HEIGHT, WIDTH]

        def model(values: Floats) -> ParametricPsf:
            return first.changed(dict(zip(free, values, strict=True)))

        start = first.parameters[free]
        simplex = start + 0.15 * np.vstack([np.zeros(3), np.eye(3)])
        found = minimize(
            lambda values: -self._fit(model(values).psf, objects)[0],
            start,
            method="Nelder-Mead",
            options={"initial_simplex": simplex, "xatol": 0.005, "maxfev": 120},
        )
        return model(found.x).psf
