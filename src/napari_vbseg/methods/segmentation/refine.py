"""The last stage of a run: under a fixed model, raise the free energy or sample."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...core.steps import Step, StopReason
from ...inference.elbo import VariationalState, iterates
from ...inference.gibbs import BURN_IN, Tally, sample
from ...inference.mean_field import Fit
from ...inference.summary import Summary
from ..solver import Results
from .assembly import segmentations_of
from .result import Checkpoint, Run


def variational_results(
    state: VariationalState,
    runs: Sequence[Run],
    checkpoint: Checkpoint | None = None,
    free_energy: tuple[float, ...] = (),
    stop_reason: StopReason = StopReason.INTERRUPTED,
) -> Results:
    channels = list(zip(map(Summary.of, state.fits), runs, strict=True))
    return segmentations_of(channels, checkpoint, free_energy, stop_reason)


def _sampled_results(
    tally: Tally, start: Fit, run: Run, checkpoint: Checkpoint | None, stop_reason: StopReason
) -> Results:
    return segmentations_of([(tally.summary(start), run)], checkpoint, (), stop_reason)


def sampled(fit: Fit, run: Run, checkpoint: Checkpoint | None) -> Iterator[Step[Results]]:
    sweeps, midway = run.options.sweeps, None
    for done, tally in enumerate(sample(fit, sweeps, run.options.seed), start=1):
        if done == round((1 + BURN_IN) / 2 * sweeps):
            midway = tally
        converged = done == sweeps and midway is not None and tally.agrees_with(midway)
        reason = StopReason.of(converged, done == sweeps)
        estimate = partial(_sampled_results, tally, fit, run, checkpoint, reason)
        yield Step("Sampling", done / sweeps, estimate)


def refined(
    state: VariationalState, runs: Sequence[Run], checkpoint: Checkpoint | None, tolerance: float
) -> Generator[Step[Results], None, tuple[VariationalState, Checkpoint | None]]:
    """Without strokes, each step becomes the ``checkpoint``."""
    most = runs[0].options.max_iterations
    steps = iterates(state, tolerance, most)
    del state
    for latest, energies, reason in steps:
        if checkpoint and runs[0].strokes is None:
            posterior = latest.fits[0].posterior
            checkpoint = replace(
                checkpoint, posterior=posterior, free_energy=energies, stop_reason=reason
            )
        estimate = partial(variational_results, latest, runs, checkpoint, energies, reason)
        yield Step("Refining", len(energies) / most, estimate)
    return latest, checkpoint
