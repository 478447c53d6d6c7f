"""Levels that drift: a background that all classes share, and a smooth field for each class.

Each is a sum of fields on the levels of a pyramid (equation 3). Every level has its own amplitude,
learnt from the image, so an evenly lit image of even materials gets none.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..backend import CPU, Device, device_of, kernel, on_host
from ..core.arrays import Floats, Shape
from ..operators.psf import effective_sigmas
from ..operators.pyramid import PyramidLevel, Rows, mixed

# Levels up to this many pixels between knots could imitate objects, so their amplitudes are capped.
FINE_PITCH = 16
# An amplitude never falls below this share of the variance with which the data measure a knot.
MIN_AMPLITUDE = 1e-3
# The most that an amplitude may change in one iteration.
AMPLITUDE_STEP = 4.0
# Pseudo-counts of knots with no drift. They keep a coarse level from growing on a single value.
PRIOR_KNOTS = 1.0
# Moving borders and the other levels absorb about this share of what the data say about a knot.
ABSORBED = 0.5
ONE = np.float32(1)


@dataclass(frozen=True)
class BiasField:
    """Knot values (K + 1, Z, Y, X) and prior variances (K + 1) by level; row K is shared."""

    scales: list[PyramidLevel]
    knots: list[Floats]
    amplitudes: list[Floats]
    visibility: list[float]
    ceiling: Floats

    @classmethod
    def flat(
        cls, scales: list[PyramidLevel], classes: int, psf: Floats, amplitude: float
    ) -> "BiasField":
        blur = effective_sigmas(psf)
        return cls(
            scales,
            [np.zeros((classes + 1, *scale.shape), np.float32) for scale in scales],
            [
                np.full((classes + 1, 1, 1, 1), 1e-12 if _is_fine(scale) else amplitude, np.float32)
                for scale in scales
            ],
            [_visibility(scale, blur) for scale in scales],
            np.full((classes + 1, 1, 1, 1), 1e-12, np.float32),
        )

    def _finest(self, means: Floats, shape: Shape) -> tuple[PyramidLevel, Floats]:
        """The finest level, and each class's level at its knots."""
        field = means.astype(np.float32).reshape(-1, 1, 1, 1)
        if not self.scales:
            return PyramidLevel(shape, shape, np.array(shape)), field
        for scale, knots in zip(self.scales[:0:-1], self.knots[:0:-1], strict=True):
            field = scale.refine(field + knots[:-1] + knots[-1])
        return self.scales[0], field + self.knots[0][:-1] + self.knots[0][-1]

    def levels(self, means: Floats, shape: Shape, device: Device = CPU) -> Floats:
        """Each class's level at every pixel."""
        scale, knots = self._finest(means, shape)
        return scale.refine(device.put(knots))

    def level_rows(self, means: Floats, shape: Shape, device: Device) -> Rows:
        """The same in far less memory, as the arguments of `blend_rows`."""
        scale, knots = self._finest(means, shape)
        return scale.widened(device.put(knots))

    def expected_level(self, means: Floats, probability: Floats) -> Floats:
        """At every pixel, if the classes have this ``probability``."""
        rows = self.level_rows(means, probability.shape[1:], device_of(probability))
        return mixed(rows, probability)

    def uncertainty(self, curvature_bound: list[Floats], probability: Floats) -> Floats:
        """The posterior variance of each pixel's level, over the classes' ``probability``."""
        scales = zip(self.amplitudes, self.visibility, curvature_bound[:-1], strict=True)
        spreads = [a / (1 + a * seen * _with_background(sums)) for a, seen, sums in scales]
        # Interpolating variances overstates them between knots, by about what is absorbed.
        halves = [(1 - ABSORBED) * spread for spread in spreads]
        return replace(self, knots=halves).expected_level(
            1 / (1 + curvature_bound[-1]), probability
        )

    def broad(self) -> "BiasField":
        """The shading without its fine levels."""
        pairs = zip(self.scales, self.knots, strict=True)
        return replace(self, knots=[knots * (not _is_fine(scale)) for scale, knots in pairs])

    def limited(self, deviations: Floats, reopen: bool) -> "BiasField":
        """Cap the fine levels of each class at its ``deviations``; ``reopen`` also raises them."""
        ceiling = np.append(deviations, deviations.min()).astype(np.float32).reshape(-1, 1, 1, 1)
        ceiling = ceiling**2 + np.float32(1e-12)
        amplitudes = list(self.amplitudes)
        for j in (j for j, scale in enumerate(self.scales) if _is_fine(scale)):
            amplitudes[j] = np.minimum(np.maximum(amplitudes[j], reopen * ceiling / 4), ceiling)
        return replace(self, amplitudes=amplitudes, ceiling=ceiling)

    def occam_factor(self, curvature_bound: list[Floats]) -> float:
        """What integrating over the knots, instead of fitting them, takes off the free energy."""
        scales = zip(self.amplitudes, self.visibility, curvature_bound[:-1], strict=True)
        gains = (a * seen / (1 - ABSORBED) * _with_background(sums) for a, seen, sums in scales)
        return sum(float(np.log1p(gain).sum(dtype=float)) for gain in gains) / 2

    @property
    def penalty(self) -> float:
        """Minus the log prior of the knots, up to a constant."""
        pairs = zip(self.knots, self.amplitudes, strict=True)
        return sum(float(np.sum(knots**2 / a, dtype=float)) for knots, a in pairs) / 2

    def gathered(self, fields: Floats, *factor: Floats) -> list[Floats]:
        """Sums of ``fields`` under the knots of each level, and last over the whole image.

        The fields may share a ``factor``.
        """
        if not self.scales:
            return [on_host(math.prod(factor, start=fields).sum(axis=(1, 2, 3), dtype=float))]
        sums = [on_host(self.scales[0].collect(fields, *factor))]
        for scale in self.scales[1:]:
            sums.append(scale.collect(sums[-1]))
        return [*sums, sums[-1].sum(axis=(1, 2, 3), dtype=float)]

    def advanced(
        self,
        gradients: list[Floats],
        curvature_bound: list[Floats],
        mean_shift: Floats,
        learn: bool,
    ) -> "BiasField":
        """One sweep from coarse to fine (10), after the class means moved by ``mean_shift``."""
        shift = mean_shift.astype(np.float32).reshape(-1, 1, 1, 1)
        knots, amplitudes = [own.copy() for own in self.knots], list(self.amplitudes)
        for j in reversed(range(len(self.scales))):
            fields = knots[j], gradients[j], curvature_bound[j], shift
            flat = tuple(own.reshape(len(own), -1) for own in fields)
            wanted, bound = _step(flat, amplitudes[j].ravel(), np.float32(self.visibility[j]))
            if learn:
                least = np.float32(MIN_AMPLITUDE / max(self.visibility[j] * bound.max(), 1))
                amplitudes[j] = np.maximum(wanted, least).reshape(-1, 1, 1, 1)
                if _is_fine(self.scales[j]):
                    amplitudes[j] = np.minimum(amplitudes[j], self.ceiling)
            if j:
                shift = self.scales[j].refine(shift)
        return replace(self, knots=knots, amplitudes=amplitudes)


@kernel
def _step_row(
    knots: Floats, gradient: Floats, bound: Floats, amplitude: np.float32, visibility: np.float32
) -> np.float32:
    """Move one row's knots, leave the step in its ``gradient``, and give its next amplitude."""
    precision, energy, determined = ONE / amplitude, np.float32(0), np.float32(0)
    for i in range(len(knots)):
        slope, seen = gradient[i] - knots[i] * precision, visibility * bound[i]
        # The bound makes steps safe but short; amplitudes are read where they would end.
        share = ONE / (seen + precision)
        settled = knots[i] + slope * share
        energy += settled * settled
        determined += seen * share
        gradient[i] = slope / (bound[i] + precision)
        knots[i] += gradient[i]
    # MacKay's update (11): the knots' energy over the number that the data determine.
    wanted = energy / (determined * (1 + PRIOR_KNOTS / len(knots)) + 1e-9)
    return min(max(wanted, amplitude / AMPLITUDE_STEP), amplitude * AMPLITUDE_STEP)


@kernel
def _step(
    fields: tuple[Floats, ...], amplitudes: Floats, visibility: np.float32
) -> tuple[Floats, Floats]:
    """Move a level's shared ``knots`` and then each class's, and add both to the ``shift``.

    It returns the next amplitudes, and the bound on the shared knots' curvature.
    """
    knots, gradients, bounds, shift = fields
    classes, count = gradients.shape
    shared, bound = np.zeros(count, np.float32), np.zeros(count, np.float32)
    own, wanted = np.empty(count, np.float32), np.empty_like(amplitudes)
    for k in range(classes):
        for i in range(count):
            shared[i] += gradients[k, i] - bounds[k, i] * shift[k, i]
            bound[i] += bounds[k, i]
    wanted[-1] = _step_row(knots[-1], shared, bound, amplitudes[-1], visibility)
    for k in range(classes):
        for i in range(count):
            own[i] = gradients[k, i] - bounds[k, i] * (shift[k, i] + shared[i])
        wanted[k] = _step_row(knots[k], own, bounds[k], amplitudes[k], visibility)
        for i in range(count):
            shift[k, i] += shared[i] + own[i]
    return wanted, bound


def _is_fine(scale: PyramidLevel) -> bool:
    return max(scale.pitch.tolist()) <= FINE_PITCH


def _visibility(scale: PyramidLevel, blur: Floats) -> float:
    """A blurred knot's energy over its area, taking both for Gaussians."""
    spread = np.hypot(np.sqrt((scale.pitch**2 - 1) / 6), blur)
    return (1 - ABSORBED) * float(
        np.prod(np.minimum(scale.pitch / (2 * np.sqrt(np.pi) * spread), 1))
    )


def _with_background(curvature_bound: Floats) -> Floats:
    return np.concatenate([curvature_bound, curvature_bound.sum(axis=0, keepdims=True)])
