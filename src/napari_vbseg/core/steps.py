"""The one shape of a solver: a generator of steps. Progress, preview and stop follow from it."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")


class StopReason(StrEnum):
    """Why a run ended."""

    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration limit"
    # Every step was rejected although the estimate was not at a fixed point.
    STALLED = "stalled"
    # The result was taken before the run had ended.
    INTERRUPTED = "interrupted"

    @classmethod
    def worst(cls, reasons: Iterable["StopReason"]) -> "StopReason":
        """That of a whole, from those of its parts."""
        return max(reasons, key=list(cls).index, default=cls.CONVERGED)

    @classmethod
    def of(cls, converged: bool, at_limit: bool = True) -> "StopReason":
        return cls.CONVERGED if converged else cls.ITERATION_LIMIT if at_limit else cls.INTERRUPTED


@dataclass(frozen=True)
class Step(Generic[T]):
    """Where a solver stands.

    Attributes
    ----------
    stage
        What it is doing, in words for the user.
    progress
        The finished share of this stage, from 0 to 1.
    estimate
        Builds the result as of this step; None while there is none. The last step has one.
    notice
        A sentence to keep in view, such as how long the run will take.
    """

    stage: str
    progress: float
    estimate: Callable[[], T] | None = None
    notice: str = ""

    def then(self, change: Callable[[T], Any]) -> "Step[Any]":
        """The same step, with a ``change`` made to its estimate."""
        estimate = self.estimate
        changed = estimate and (lambda: change(estimate()))
        return Step(self.stage, self.progress, changed, self.notice)


# Work that reports its progress, and then returns something.
Work: TypeAlias = Generator[Step[Any], None, T]


def last(items: Iterable[T]) -> T:
    """The last item. The earlier ones are dropped as they come, which frees their memory."""
    return deque(items, maxlen=1)[0]


def finish(steps: Iterable[Step[T]]) -> T:
    """Run a solver to its end."""
    estimate = last(steps).estimate
    assert estimate is not None
    return estimate()


def relayed(work: Work[T], reword: Callable[[Step[Any]], Step[Any]]) -> Work[T]:
    """The same work, reporting other steps."""
    while True:
        try:
            step = next(work)
        except StopIteration as end:
            return end.value
        yield reword(step)


def as_substep(work: Work[T], suffix: str = "") -> Work[tuple[Any, T]]:
    """A solver's last estimate and what it returns. Only its progress is reported meanwhile."""
    estimates = deque[Any](maxlen=1)

    def reword(step: Step[Any]) -> Step[Any]:
        estimates.append(step.estimate)
        return Step(step.stage + suffix, step.progress)

    returned = yield from relayed(work, reword)
    return estimates.pop()(), returned


def outcome(work: Work[T], watch: Callable[[Step[Any]], object] = lambda _: None) -> T:
    """Do some work to its end, and show each step to ``watch``."""
    while True:
        try:
            watch(next(work))
        except StopIteration as end:
            return end.value
