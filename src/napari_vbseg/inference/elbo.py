"""Raising the free energy, or evidence lower bound, of channels that share their labels.

One channel is the case of one. Equation numbers are those of docs/model.md.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..backend import cached_property, recycling
from ..core.arrays import Floats
from ..core.steps import StopReason
from .mean_field import Fit, LikelihoodMessage, Posterior

# A step is halved until it raises the free energy, but to no less than this.
MIN_STEP_SIZE = 1 / 16
# The free energy's gain is judged over this many iterations, since momentum makes it uneven.
PATIENCE = 3
# The sums behind the free energy are float32, which leaves about this many nats a pixel to chance.
ROUNDING = 1e-5


@dataclass(frozen=True)
class VariationalState:
    """One fit for each channel, all with the same logits and the same prior on the labels."""

    fits: Sequence[Fit]

    @cached_property
    def free_energy(self) -> float:
        """Equation 5 summed over the channels, with the labels' own terms counted once."""
        first, *others = self.fits
        return first.free_energy + sum(fit.free_energy - fit.label_energy for fit in others)

    def _messages(self) -> Iterator[LikelihoodMessage | None]:
        """For each channel, what all the others say."""
        if len(self.fits) == 1:
            yield None
            return
        totals = [sum(parts) for parts in zip(*(fit.message for fit in self.fits), strict=True)]
        for fit in self.fits:
            yield LikelihoodMessage(*map(np.subtract, totals, fit.message))

    @property
    def logits(self) -> Floats:
        return self.fits[0].posterior.logits

    def advanced(
        self, earlier_logits: Floats | None, step_size: float = 1.0, learn_shading: bool = False
    ) -> list[Posterior]:
        """One update of all of q. The logits keep some of their speed since the earlier ones."""
        pairs = zip(self.fits, self._messages(), strict=True)
        steps = [fit.advanced(earlier_logits, step_size, learn_shading, own) for fit, own in pairs]
        return [replace(posterior, logits=steps[0].logits) for posterior in steps]

    def followed_by(self, posteriors: Sequence[Posterior]) -> "VariationalState":
        return VariationalState(list(map(Fit, (fit.mixture for fit in self.fits), posteriors)))


def maximize_elbo(state: VariationalState) -> Generator[VariationalState, None, float]:
    """Yield states of ever higher free energy, until no step can raise it.

    It returns the most that one of the last, rejected steps would have lost. At a fixed point
    that is nearly nothing.
    """
    step_size, earlier, loss, _recycler = 1.0, None, 0.0, recycling()
    while step_size >= MIN_STEP_SIZE:
        energy, had_momentum = state.free_energy, earlier is not None
        candidate, earlier = state.followed_by(state.advanced(earlier, step_size)), None
        if candidate.free_energy >= energy:
            state, earlier, loss = candidate, state.logits, 0.0
            step_size = min(1.0, 1.5 * step_size)
            yield state
        elif not had_momentum:
            loss = float(np.maximum(loss, energy - candidate.free_energy))
            step_size /= 2
        del candidate
    return loss


class Iterate(NamedTuple):
    """A ``state``, the ``free_energy`` of each iteration so far, and why it would be the last."""

    state: VariationalState
    free_energy: tuple[float, ...]
    stop_reason: StopReason


def iterates(state: VariationalState, tolerance: float, max_iterations: int) -> Iterator[Iterate]:
    """Raise the free energy until an iteration gains less than ``tolerance`` nats a pixel."""
    count = state.fits[0].mixture.problem.count
    energies: tuple[float, ...] = (state.free_energy,)
    states = maximize_elbo(state)
    while True:
        gain = energies[-1] - energies[-1 - PATIENCE] if len(energies) > PATIENCE else np.inf
        reason = StopReason.of(
            gain <= PATIENCE * tolerance * count, len(energies) >= max_iterations
        )
        yield Iterate(state, energies, reason)
        if reason != StopReason.INTERRUPTED:
            return
        try:
            state = next(states)
        except StopIteration as end:
            is_fixed = end.value <= max(tolerance, ROUNDING) * count
            yield Iterate(state, energies, StopReason.CONVERGED if is_fixed else StopReason.STALLED)
            return
        energies += (state.free_energy,)
