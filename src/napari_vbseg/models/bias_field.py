"""Levels that drift: a background that all classes share, and a smooth field for each class.

Each is a sum of fields on the levels of a pyramid (equation 3). Every level has its own amplitude,
learnt from the image, so an evenly lit image of even materials gets none.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Floats
from ..operators.psf import effective_sigmas
from ..operators.pyramid import PyramidLevel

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

    def levels(self, means: Floats, shape: tuple[int, ...]) -> Floats:
        """Each class's level at every pixel."""
        field = means.astype(np.float32).reshape(-1, 1, 1, 1)
        if not self.scales:
            return np.broadcast_to(field, (len(means), *shape)).copy()
        for scale, knots in zip(reversed(self.scales), reversed(self.knots), strict=True):
            field = scale.refine(field + knots[:-1] + knots[-1])
        return field

    def uncertainty(self, curvature_bound: list[Floats], shape: tuple[int, ...]) -> Floats:
        """The posterior variance of each class's level at every pixel."""
        scales = zip(self.amplitudes, self.visibility, curvature_bound[:-1], strict=True)
        spreads = [a / (1 + a * seen * _with_background(sums)) for a, seen, sums in scales]
        # Interpolating variances overstates them between knots, by about what is absorbed.
        halves = [(1 - ABSORBED) * spread for spread in spreads]
        return replace(self, knots=halves).levels(1 / (1 + curvature_bound[-1]), shape)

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

    def gathered(self, fields: Floats) -> list[Floats]:
        """Sums of ``fields`` under the knots of each level, and last over the whole image."""
        sums = []
        for scale in self.scales:
            fields = scale.collect(fields)
            sums.append(fields)
        return [*sums, fields.sum(axis=(1, 2, 3), dtype=float)]

    def advanced(
        self,
        gradients: list[Floats],
        curvature_bound: list[Floats],
        mean_shift: Floats,
        learn: bool,
    ) -> "BiasField":
        """One sweep from coarse to fine (10), after the class means moved by ``mean_shift``."""
        shift = mean_shift.astype(np.float32).reshape(-1, 1, 1, 1)
        all_knots, amplitudes = list(self.knots), list(self.amplitudes)
        for j in reversed(range(len(self.scales))):
            knots, amplitude = self.knots[j].copy(), self.amplitudes[j]
            settled = np.empty_like(knots)
            for rows, total in ((slice(-1, None), _over_classes), (slice(-1), np.asarray)):
                gradient = (
                    total(gradients[j] - curvature_bound[j] * shift) - knots[rows] / amplitude[rows]
                )
                bound = total(curvature_bound[j])
                # The bound makes steps safe but short; amplitudes are read where they would end.
                settled[rows] = knots[rows] + gradient / (
                    self.visibility[j] * bound + 1 / amplitude[rows]
                )
                step = gradient / (bound + 1 / amplitude[rows])
                knots[rows] += step
                shift = shift + step
            all_knots[j] = knots
            if learn:
                amplitudes[j] = _amplitudes(
                    settled, amplitude, self.visibility[j] * curvature_bound[j]
                )
                if _is_fine(self.scales[j]):
                    amplitudes[j] = np.minimum(amplitudes[j], self.ceiling)
            if j:
                shift = self.scales[j].refine(shift)
        return replace(self, knots=all_knots, amplitudes=amplitudes)


def _is_fine(scale: PyramidLevel) -> bool:
    return bool(scale.pitch.max() <= FINE_PITCH)


def _visibility(scale: PyramidLevel, blur: Floats) -> float:
    """A blurred knot's energy over its area, taking both for Gaussians."""
    spread = np.hypot(np.sqrt((scale.pitch**2 - 1) / 6), blur)
    return (1 - ABSORBED) * float(
        np.prod(np.minimum(scale.pitch / (2 * np.sqrt(np.pi) * spread), 1))
    )


def _over_classes(fields: Floats) -> Floats:
    return fields.sum(axis=0, keepdims=True)


def _amplitudes(knots: Floats, amplitude: Floats, curvature_bound: Floats) -> Floats:
    """MacKay's update (11): the knots' energy over the number that the data determine."""
    curvature_bound = _with_background(curvature_bound)
    space = (1, 2, 3)
    determined = np.sum(1 - 1 / (1 + amplitude * curvature_bound), space, keepdims=True)
    energy = np.sum(knots**2, space, keepdims=True)
    wanted = energy / (determined * (1 + PRIOR_KNOTS / knots[0].size) + 1e-9)
    limited = np.clip(wanted, amplitude / AMPLITUDE_STEP, amplitude * AMPLITUDE_STEP)
    return np.maximum(limited, np.float32(MIN_AMPLITUDE / max(curvature_bound.max(), 1)))


def _with_background(curvature_bound: Floats) -> Floats:
    return np.concatenate([curvature_bound, _over_classes(curvature_bound)])
