"""One run of a solver on a layer, ready to be run at once or in the background."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

from ..core.steps import Step, StopReason, T, finish
from .layers import LayerData


@dataclass(frozen=True)
class Task(Generic[T]):
    """A solver's ``steps``, and the layers that show a result: in ``preview`` and in ``full``.

    A run that is too short for previews has none. ``describe`` gives a few sentences on a result.
    """

    steps: Iterator[Step[T]]
    preview: Callable[[T], list[LayerData]] | None
    full: Callable[[T], list[LayerData]]
    describe: Callable[[T], str | Sequence[str]]
    stop_reason: Callable[[T], StopReason] = lambda _: StopReason.CONVERGED

    def run(self) -> list[LayerData]:
        return self.full(finish(self.steps))


def one_step(stage: str, work: Callable[[], T]) -> Iterator[Step[T]]:
    """The steps of ``work`` that has no progress to report."""
    yield Step(stage, 0.0)
    result = work()
    yield Step(stage, 1.0, lambda: result)
