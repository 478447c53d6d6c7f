"""The base of every widget: Run and Stop, a progress bar, a status line, and one job."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from magicgui.widgets import Container, ProgressBar, PushButton, Widget
from napari.components import ViewerModel
from psygnal import Signal
from qtpy.QtWidgets import QWidget

from ...core.validation import sentence_for
from ..controls.fields import button, column, form, row, scrolling, sentence_label
from ..job import Ending, Job, Report
from ..task import Task

MIN_WIDTH = 320


class JobWidget(Container[Widget]):
    """A subclass makes its own controls, calls `arrange`, and defines `launch` and `finish`."""

    # Sent when a run starts or ends, and after its result has been shown.
    busy, finished = Signal(), Signal()
    # What to do after a run, for the status line.
    next_step = ""

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__(labels=False)
        self.viewer = viewer
        self.run_button = button("Run", "Start. The viewer stays usable.", self.run)
        self.stop_button = button("Stop", "Stop and keep the current estimate.", self.stop)
        self.buttons: list[PushButton] = [self.run_button]
        self.progress = ProgressBar(min=0, max=100, value=0, tooltip="Progress of this stage.")
        self.status = sentence_label("What the last run found.")
        self.details = sentence_label("What the last run fitted and assumed.")
        # What stays in view under the buttons.
        self.pinned: list[Widget] = []
        self.is_closed = False
        self._job: Job | None = None

    def launch(self) -> None:
        """Read the controls and call `start`."""
        raise NotImplementedError

    def advance(self, report: Report) -> None:
        """Called with an estimate while the run goes on."""

    def finish(self, report: Report) -> None:
        """Called with the result of a run that has ended."""
        raise NotImplementedError

    def arrange(self, main: Sequence[Widget], below: Sequence[QWidget] = ()) -> None:
        """Lay the dock out: ``main`` above the buttons, and the rest under the status line."""
        self.main = form(main)
        self.run_row = column([row(*self.buttons, self.stop_button), self.progress])
        self.extend([self.main, self.run_row, *self.pinned])
        # Everything below the buttons scrolls, so that Run stays in view on a small screen.
        self.native.layout().addWidget(scrolling([self.status.native, *below]), 1)
        self.native.setMinimumWidth(MIN_WIDTH)
        self._set_job(None)
        # Closing the dock does not destroy the widget, but only removes its parent.
        self.native_parent_changed.connect(self.follow_dock)

    def say(self, sentence: str) -> None:
        self.status.value = sentence

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Put any error into the status line."""
        try:
            yield
        except Exception as error:
            self.status.value = sentence_for(error)

    @property
    def running(self) -> bool:
        return self._job is not None

    def run(self) -> None:
        if not self.running:
            with self.reporting():
                self.launch()

    def start(self, task: Task[Any]) -> None:
        job = Job(self.native, task)
        job.progressed.connect(self._progressed)
        job.ended.connect(self._ended)
        self._set_job(job)
        self._progressed(Report("Starting (the very first run also compiles code)", 0))
        job.worker.start()

    def stop(self) -> None:
        if self._job is not None:
            self._job.stop.set()

    def follow_dock(self, parent: object) -> None:
        self.is_closed = parent is None
        if self.is_closed:
            self.stop()

    def _set_job(self, job: Job | None) -> None:
        if self._job is not None:
            self._job.deleteLater()
        self._job = job
        for own in self.buttons:
            own.enabled = not self.running
        self.stop_button.enabled = self.progress.visible = self.running
        self.busy.emit()

    def _progressed(self, report: Report) -> None:
        self.progress.value = round(100 * report.progress)
        self.status.value = f"{report.notice} {report.stage}…".strip()
        if report.result is not None:
            with self.reporting():
                self.advance(report)

    def _ended(self, ending: Ending) -> None:
        self._set_job(None)
        self.status.value = ending.message
        if ending.report is not None:
            self.status.value = f"{ending.message} {self.next_step}".strip()
            self.details.value = ending.details
            with self.reporting():
                self.finish(ending.report)
                self.finished.emit()
