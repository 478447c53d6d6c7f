"""The second stage of deconvolution, whose prior is a patch mixture learnt from the first.

It alternates a step towards the data with the mixture's denoising (equation 39).
"""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Shape
from ..inference.restoration import Restoration
from .texture_prior import TexturePrior, where_it_fits

# A patch's size in a plane and in a volume, and the period at which patches are taken. Larger ones
# gain no more, and taking all of them gains 0.04 dB in twice the time.
FLAT_PATCHES, DEEP_PATCHES = ((1, 4, 4), 2), ((2, 3, 3), 3)
PATCHES_PER_CLASS = 550
# A third round gains 0.05 dB.
ROUNDS = 2
# The mixture removes noise of this many of the first stage's posterior deviations, and the step
# towards the data trusts its estimate by this share of what that noise implies.
DEVIATIONS, TRUST = 1.15, 0.7
# The errors of the two stages differ, so a little of the first is kept.
SHARE = 0.85


def _patches(state: Restoration) -> tuple[Shape, int]:
    observation = state.problem.observation
    size, period = DEEP_PATCHES if observation.coupling[0] > 0 else FLAT_PATCHES
    return tuple(map(min, size, state.problem.grid.shape)), period


def _step_to_data(state: Restoration, image: Floats, sd: float) -> Floats:
    """What the data add to an ``image`` that has white errors of this deviation."""
    problem = state.problem
    # A weight above 1 would overshoot, as the filter is that for a weight of 1.
    residual = np.minimum(state.weight, 1) * (problem.data - problem.operator.forward(image))
    blur, damping = problem.whitened_blur, np.float32(TRUST * state.noise_variance / sd**2)
    return problem.grid.filtered(residual, blur.conjugate / (blur.power + damping))


@dataclass(frozen=True)
class TextureStage:
    """A ``prior`` for the image in units of ``sd``, the deviation of the noise that it removes."""

    prior: TexturePrior
    sd: float

    @classmethod
    def learnt(cls, state: Restoration) -> "TextureStage":
        """From the finished first stage."""
        pilot, seen = state.solver.feasible, state.seen > 0
        sd = DEVIATIONS * float(np.sqrt(state.variance().mean(where=seen, dtype=float)))
        noisy, size = pilot + _step_to_data(state, pilot, sd), _patches(state)[0]
        return cls(TexturePrior.learnt(noisy / sd, pilot / sd, seen, size, PATCHES_PER_CLASS), sd)

    def __call__(self, state: Restoration) -> Floats:
        """The image on the grid of a finished first stage."""
        pilot, floor, sd = state.solver.feasible, state.solver.floor, self.sd
        image = start = pilot
        for phase in range(ROUNDS):
            noisy = (image + _step_to_data(state, start, sd)) / sd
            mean = self.prior.posterior(noisy, (_patches(state)[1], phase))[0]
            image = sd * where_it_fits(mean, noisy, pilot / sd)
            start = 2 * image - sd * noisy
        image = pilot + SHARE * (image - pilot)
        return image if floor is None else np.maximum(image, np.float32(floor))
