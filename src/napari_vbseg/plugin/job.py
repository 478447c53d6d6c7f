"""The one background job, which every widget uses."""

import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, Signal  # type: ignore[attr-defined]

from ..core.notes import FITTED, without
from ..core.steps import StopReason
from ..core.validation import sentence_for
from ..methods.inputs import IGNORED
from .layers import LayerData
from .task import Task

SECONDS_BETWEEN_REPORTS = 0.1
SECONDS_BETWEEN_PREVIEWS = 0.5
# Previews may take at most about one part in this many of a run's time.
PREVIEW_THRIFT = 10
VERDICTS = {
    StopReason.CONVERGED: "Done.",
    StopReason.ITERATION_LIMIT: "Ended at the iteration limit.",
    StopReason.STALLED: "Ended because no step improved the estimate, which may be unfinished.",
    StopReason.INTERRUPTED: "Stopped early.",
}
# Notes that say what was done and ask nothing of the user. They go under Details.
ROUTINE = (
    *(FITTED, IGNORED, "local-levels", "psf-centred", "psf-cleaned", "psf-resampled"),
    *("objects-split", "holes-filled", "classes-joined", "specks-dropped", "spot-width"),
    *("envelope-automatic", "pores-refined"),
)


@dataclass(frozen=True)
class Report:
    """What the worker tells the widget. Only some reports carry a result and its layers."""

    stage: str
    progress: float
    result: Any = None
    layers: tuple[LayerData, ...] = ()
    notice: str = ""


@dataclass(frozen=True)
class Ending:
    """How a run ended. Errors travel in it too: a generator worker swallows RuntimeError."""

    message: str
    report: Report | None = None
    details: str = ""


def _ending(task: Task[Any], result: Any) -> Ending:
    report, said = Report("Done", 1.0, result, tuple(task.full(result))), task.describe(result)
    sentences = [said] if isinstance(said, str) else said
    plain = without(sentences, *ROUTINE)
    details = " ".join(own for own in sentences if own not in plain)
    return Ending(" ".join([VERDICTS[task.stop_reason(result)], *plain]), report, details)


def _drive(task: Task[Any], stop: threading.Event) -> Generator[Report, None, Ending]:
    estimate: Callable[[], Any] | None = None
    next_report = next_preview = 0.0
    notice = ""
    try:
        for step in task.steps:
            estimate, now = step.estimate or estimate, time.monotonic()
            notice = step.notice or notice
            if stop.is_set():
                break
            if step.estimate and task.preview and now >= next_preview:
                result = step.estimate()
                cost = time.monotonic() - now
                next_preview = now + max(SECONDS_BETWEEN_PREVIEWS, PREVIEW_THRIFT * cost)
                yield Report(
                    step.stage, step.progress, result, tuple(task.preview(result)), notice=notice
                )
            elif now >= next_report or step.notice:
                next_report = now + SECONDS_BETWEEN_REPORTS
                yield Report(step.stage, step.progress, notice=notice)
        # Other processes that work for it end here, and not only once it is forgotten.
        if isinstance(task.steps, Generator):
            task.steps.close()
        if estimate is None:
            return Ending("Stopped before there was an estimate.")
        return _ending(task, estimate())
    except Exception as error:
        return Ending(sentence_for(error))


class Job(QObject):
    """One run. It dies with its widget, so that no signal reaches a deleted control."""

    progressed = Signal(object)
    ended = Signal(object)

    def __init__(self, parent: QObject, task: Task[Any]) -> None:
        super().__init__(parent)
        self.stop = stop = threading.Event()
        self.destroyed.connect(lambda: stop.set())
        self.worker = create_worker(_drive, task, stop, _start_thread=False)
        self.worker.yielded.connect(self.progressed)
        self.worker.returned.connect(self.ended)
