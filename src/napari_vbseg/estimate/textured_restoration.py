"""The second stage of deconvolution, whose prior is a patch mixture learnt from the first.

It alternates a step towards the data with the mixture's denoising (equation 39).
"""

from dataclasses import dataclass

import numpy as np

from ..backend import beside, on_host
from ..core.arrays import Floats, Shape
from ..inference.restoration import Restoration
from ..operators.pointwise import weighted_residual
from .texture_prior import TexturePrior, where_it_fits

# A patch's size in a plane and in a volume, and the period at which patches are taken. Larger ones
# gain no more, and taking all of them gains 0.04 dB in twice the time.
FLAT_PATCHES, DEEP_PATCHES = ((1, 4, 4), 2), ((2, 3, 3), 3)
# The first stage leaves little noise, so there can be more classes, with fewer patches in each.
CLASSES = (64, 300)
# A third round gains 0.05 dB.
ROUNDS = 2
# The step towards the data trusts the mixture by this share of what its noise implies, times this
# power of the first stage's prior spectrum, since finer detail has smaller errors.
TRUST, COLOUR, LEAST_POWER = 0.7, 0.15, 0.05
# The errors of the two stages differ, so a little of the first is kept.
SHARE = 0.85


def _patches(state: Restoration) -> tuple[Shape, int]:
    observation = state.problem.observation
    size, period = DEEP_PATCHES if observation.coupling[0] > 0 else FLAT_PATCHES
    return tuple(map(min, size, state.problem.grid.shape)), period


def _correction(state: Restoration, residual: Floats, sd: float) -> Floats:
    """What a ``residual`` asks of an image with errors of ``sd``."""
    grid, colour = state.problem.grid, (state.solver.prior_power + LEAST_POWER) ** COLOUR
    spectrum = grid.to_spectrum(residual)
    trust = np.float32(TRUST * state.noise_variance / sd**2) * colour
    return state.problem.locally(
        lambda blur: grid.to_field(
            spectrum * beside(blur.conjugate / (blur.power + trust), spectrum)
        )
    )


def _residual(state: Restoration, image: Floats) -> Floats:
    # A weight above 1 would overshoot, as the filter is that for a weight of 1.
    weight, problem = np.minimum(state.weight, 1), state.problem
    return weighted_residual(problem.data, weight, problem.operator.forward(image))[0]


@dataclass(frozen=True)
class TextureStage:
    """A ``prior`` for the image in units of ``sd``, the deviation of the noise that it removes."""

    prior: TexturePrior
    sd: float

    @classmethod
    def learnt(cls, state: Restoration) -> "TextureStage":
        """From the finished first stage."""
        seen = on_host(state.seen > 0)
        sd = float(np.sqrt(state.variance().mean(where=seen, dtype=float)))
        # Whatever varies by less than the first stage's own error is taken for that error.
        pilot = on_host(state.solver.feasible / sd)
        return cls(TexturePrior.learnt(pilot, pilot, seen, _patches(state)[0], CLASSES), sd)

    def __call__(self, state: Restoration) -> Floats:
        """The image on the grid of a finished first stage."""
        pilot, floor, sd = state.solver.feasible, state.solver.floor, self.sd
        image = start = pilot
        for phase in range(ROUNDS):
            noisy = (image + _correction(state, _residual(state, start), sd)) / sd
            mean = self.prior.posterior(noisy, (_patches(state)[1], phase))[0]
            image = sd * where_it_fits(mean, noisy, pilot / sd)
            start = 2 * image - sd * noisy
        image = pilot + SHARE * (image - pilot)
        return image if floor is None else np.maximum(image, np.float32(floor))
