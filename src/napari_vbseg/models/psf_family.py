"""What all PSFs with a few bounded parameters share: how they are fitted to an image."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..backend import cached_property
from ..core.arrays import Floats, Shape
from .psf_likelihood import PsfLikelihood

# The most that any parameter moves in one Gauss-Newton step.
LONGEST_STEP = 0.4


@dataclass(frozen=True)
class PsfFamily:
    """A PSF on an odd (Z, Y, X) ``support``, as a smooth function of its ``parameters``."""

    support: Shape
    parameters: Floats

    @cached_property
    def psf(self) -> Floats:
        raise NotImplementedError

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def within_bounds(self) -> Self:
        return replace(self, parameters=np.clip(self.parameters, *self.bounds))

    def improved(self, evidence: PsfLikelihood, held: tuple[int, ...] = ()) -> Self:
        """One Gauss-Newton step that lowers the cost, with the ``held`` parameters fixed."""
        step, count = 1e-3, len(self.parameters)
        nudged = (replace(self, parameters=self.parameters + step * unit) for unit in np.eye(count))
        jacobian = np.array([(model.psf - self.psf) / step for model in nudged])
        rows = jacobian.reshape(count, -1)
        slope = rows @ (evidence.target - evidence.times(self.psf)).ravel()
        curvature = rows @ evidence.times(jacobian).reshape(count, -1).T
        low, high = self.bounds
        free = ~np.where(slope > 0, self.parameters >= high, self.parameters <= low)
        free[list(held)] = False
        curvature, cost = curvature * np.outer(free, free), evidence.cost(self.psf)
        for caution in (1e-4, 1e-2, 1e-1, 1.0, 10.0):
            damping = caution * (np.diag(curvature) + 1e-2 * np.trace(curvature)) + 1e-30
            move = np.linalg.solve(curvature + np.diag(damping), slope * free)
            move /= max(1, np.abs(move).max() / LONGEST_STEP)
            candidate = replace(self, parameters=self.parameters + move).within_bounds()
            if evidence.cost(candidate.psf) < cost:
                return candidate
        return self
