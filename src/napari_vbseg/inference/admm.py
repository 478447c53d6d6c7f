"""The one solver of weighted least squares, by the alternating direction method of multipliers.

It minimises, for weights W and u that may change between steps,

    ½ Σ W (g − H f)² + ½ Σ u Σ_j (D_j f)²,   optionally with f ≥ floor.

Splitting off H f, the differences and the floor leaves a system without the weights, which an
`ImageUpdate` solves. Each split keeps one array, the point before its proximal map.
"""

from copy import copy
from typing import Self

import numpy as np

from ..backend import Scratch, empty_like, launch, zeros_like
from ..core.arrays import Floats
from ..operators.differences import Differences
from ..operators.linear import LinearOperator
from . import admm_kernels as kernels
from .admm_kernels import ONE, RELAXATION, ZERO
from .image_updates import ImageUpdate, Regulariser, update_for

# The penalty on the splits besides the data's, relative to a typical prior weight; 0.3 to 1 does as
# well.
PRIOR_PENALTY = 0.5


class ADMM:
    """The state of one minimisation, on the device of its ``start``.

    Attributes
    ----------
    energy
        Σ_j (D_j f)² at each pixel, from which an edge-preserving prior sets its next weights.
    floor_penalty
        The penalty on the floor's split, relative to that on the differences'.
    psf_variance
        The power spectrum of an uncertain PSF's error, which penalises the image's own.
    """

    def __init__(
        self,
        operator: LinearOperator,
        differences: Differences,
        start: Floats,
        floor: float | None = None,
        update: type[ImageUpdate] | None = None,
    ) -> None:
        self.differences, self.floor = differences, floor
        self._update = (update or update_for(operator))(operator, start)
        self.psf_variance: Floats | None = None
        self.floor_penalty = 1.0
        self.energy = empty_like(start)
        self.prior_power = differences.power(start.shape)
        # One large block goes back to the system when it is freed, and leaves no holes in the heap.
        state = zeros_like(start, 1 + len(differences))
        self._kept, self._points = state[0], state[1:]
        self._data_point, self._data_split = splits = zeros_like(self.predicted, 2)
        splits += self.predicted
        self._floor_point = start
        self._penalty = ZERO
        self._shrink(zeros_like(start), ONE, ZERO, ONE)

    @property
    def image(self) -> Floats:
        """f. Each step replaces it, and never writes into it."""
        return self._update.image

    @property
    def predicted(self) -> Floats:
        """H f."""
        return self._update.predicted

    def set_operator(self, operator: LinearOperator) -> None:
        """Go on with another of the same kind."""
        if operator is not self._update.operator:
            self._update.set_operator(operator)

    def snapshot(self) -> Self:
        """The image as it stands, whatever steps follow. It cannot be advanced itself."""
        frozen = copy(self)
        frozen._update = copy(self._update)
        # Steps write into these, so they are of no use here, and may be freed with the solver.
        del frozen._points, frozen._kept, frozen._data_point, frozen._data_split
        return frozen

    @property
    def feasible(self) -> Floats:
        """The image, on or above the floor even before the steps have converged."""
        if self.floor is None:
            return self.image
        # Merely cutting off the troughs of ripples would leave their crests as false light.
        floor = np.float32(self.floor)
        return np.maximum(self.image + np.minimum(self._floor_point - floor, 0), floor)

    def step(self, data: Floats, weight: Floats, smoothing: Floats, typical: float) -> None:
        """One step with data weights W and prior weights u, of which ``typical`` is a middle."""
        differences, penalty = self.differences, np.float32(PRIOR_PENALTY * typical)
        dual_scale, self._penalty = self._penalty / penalty, penalty
        self._shrink(smoothing, penalty, dual_scale, RELAXATION)
        from_data = empty_like(self.predicted)
        splits = self._data_point, self._data_split
        launch(kernels.advance_data, data.shape, self.predicted, data, weight, *splits, from_data)
        pulled = self._update.pulled(from_data)
        side = empty_like(self.image) if pulled is None else pulled
        launch(
            kernels.gather_differences,
            side.shape,
            *(self._points, self._kept, differences.by_shift, penalty, pulled is None),
            *(Scratch(1, side.shape[2] + 2), side),
        )
        firm = np.float32(0 if self.floor is None else penalty * self.floor_penalty)
        if self.floor is not None:
            scalars, moved = (np.float32(self.floor), dual_scale, firm), empty_like(side)
            fields = self.image, self._floor_point
            launch(kernels.advance_floor, side.shape, *fields, scalars, moved, side)
            self._floor_point = moved
        power = self.prior_power
        if self.psf_variance is not None:
            power = power + self.psf_variance / penalty
        self._update.solve(Regulariser(power, penalty, firm), side, from_data)

    def _shrink(self, smoothing: Floats, *scalars: np.float32) -> None:
        taps, shape = self.differences.by_difference, self.image.shape
        launch(
            kernels.advance_differences,
            shape,
            *(self.image, taps, smoothing, scalars, Scratch(len(taps[0]), shape[2] + 2)),
            *(self._points, self._kept, self.energy),
        )
