"""The one score by which PSFs are compared: the free energy of a short restoration."""

import numpy as np

from ..core.arrays import Floats, Shape
from ..core.statistics import detail_squares
from ..inference.restoration import Restoration
from ..models.gradient_prior import PRIORS, ImagePrior
from ..models.observation import Observation
from ..models.problem import Problem
from ..operators.convolution import Convolution
from ..operators.grid import Grid
from ..operators.smoothing import gaussian
from .noise import fit_curve

SCORING_ITERATIONS, STEPS = 10, 2


class PsfScorer:
    """Scores on one small observation, for PSFs of up to the ``widest`` shape."""

    def __init__(self, crops: Observation, widest: Shape) -> None:
        self.crops = crops
        self.widest = tuple(np.minimum(widest, 2 * np.array(crops.values.shape) - 1))
        # Scores can be compared only on one grid.
        self.grid = Grid.around(crops.values.shape, self.widest)
        # Shot noise in bright parts would otherwise pass for sharp detail.
        brightness = gaussian(crops.values, 2 * crops.coupling)
        curve = fit_curve(detail_squares(crops.values), brightness, crops.noisy)
        precision = None if curve is None else curve.precision(brightness)
        self._unblurred = Problem(
            crops, Convolution(self.grid, np.ones((1, 1, 1))), precision=precision
        )

    def problem(self, psf: Floats) -> Problem:
        return self._unblurred.with_psf(psf)

    def restored(self, psf: Floats, prior: ImagePrior, iterations: int) -> Restoration:
        state = Restoration(self.problem(psf), prior)
        for _ in range(iterations):
            state.advance(STEPS)
        return state

    def score(
        self, psf: Floats, prior: ImagePrior = PRIORS["edges"], iterations: int = SCORING_ITERATIONS
    ) -> float:
        """In nats a pixel."""
        state = self.restored(psf, prior, iterations)
        return state.free_energy / state.problem.count
