"""What every widget has: an image, Run and Stop, progress, a plot, and folded advanced controls."""

import logging
from collections.abc import Hashable, Sequence
from typing import Any

from magicgui.widgets import Container, Label, ProgressBar, PushButton, Widget
from napari.components import ViewerModel
from napari.layers import Image, Labels
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QScrollArea, QSizePolicy, QVBoxLayout, QWidget
from superqt import QCollapsible

from ..imaging.validation import InputError
from .controls import LayerChoice, VoxelSize, column, tick
from .job import Ending, Job, Report
from .outputs import Outputs
from .plot import Plot
from .task import Task

LEAST_WIDTH = 290
LEAST_SCROLL_HEIGHT = 60


def _sentence(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There was not enough memory. Crop or bin the image."
    logging.getLogger(__name__).error("The run failed", exc_info=error)
    return f"The run failed: {error} ({type(error).__name__})."


class SolverWidget(Container[Widget]):
    """A subclass makes its own controls, calls `arrange`, and defines `task`."""

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__(labels=False)
        self.viewer = viewer
        self.image = LayerChoice(viewer, Image, "Image", "The 2-D image or 3-D stack to process.")
        # The selected image, else the topmost; a hidden one is likely to be a PSF.
        for layer in (*viewer.layers, viewer.layers.selection.active):
            if layer is not None and layer.visible:
                self.image.choose(layer)
        self.mask = LayerChoice(
            viewer, Labels, "Mask", "Only the labelled pixels are used.", nothing="Whole image"
        )
        self.voxel = VoxelSize()
        self.by_plane = tick(
            "Planes are separate images", "For a time series, or channels, or unrelated slices."
        )
        self.run_button = PushButton(text="Run", tooltip="Start. The viewer stays usable.")
        self.stop_button = PushButton(
            text="Stop", tooltip="Stop and keep the current estimate.", enabled=False
        )
        self.progress = ProgressBar(min=0, max=100, value=0, tooltip="Progress of this stage.")
        self.status = Label(tooltip="What the last run found.")
        self.plot = Plot()
        self.result: Any = None
        self._outputs = Outputs(viewer)
        self._job: Job | None = None
        self._source: Hashable = None
        self._result_source: Hashable = None

    def task(self) -> Task[Any]:
        """Read the controls. Raises `InputError` if they do not make sense."""
        raise NotImplementedError

    def draw(self, result: Any) -> None:
        self.plot.show_free_energy(result.free_energy, result.image.size)

    def image_changed(self, layer: Image) -> None:
        """Called when the image, or its calibration, is new."""

    def read_layers(self) -> list[Any]:
        """The layers that the next run reads, besides the image and the mask."""
        return []

    def geometry(self) -> dict[str, Any]:
        """The arguments that every task takes."""
        by_plane = self.by_plane.value and self.image.required().ndim > 2
        return {"mask": self.mask.layer, "spacing": self.voxel.spacing, "by_plane": by_plane}

    def arrange(
        self, main: Sequence[Widget], advanced: Sequence[Widget] | None, *plots: Plot
    ) -> None:
        """Lay the dock out. With no ``advanced`` section, the mask and voxel size are left out."""
        buttons = column([self.run_button, self.stop_button], layout="horizontal", labels=False)
        self.extend([column([self.image, *main]), buttons, self.progress])
        self.progress.visible = False
        # Layer names appear in messages, and must not be read as markup.
        self.status.native.setTextFormat(Qt.TextFormat.PlainText)
        self.status.native.setWordWrap(True)
        self.status.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self._plots = [self.plot, *plots]
        parts: list[QWidget] = [plot.native for plot in self._plots]
        if advanced is not None:
            self._advanced = column([*advanced, self.mask, *self.voxel.edits, self.by_plane])
            self.advanced = QCollapsible("Advanced")
            self.advanced.addWidget(self._advanced.native)
            if layout := self.advanced.layout():
                layout.setContentsMargins(0, 0, 0, 0)
            parts.append(self.advanced)
        self.native.layout().addWidget(self._scrolling(*parts), 1)
        self.native.setMinimumWidth(LEAST_WIDTH)

        self.image.changed.connect(self._follow_image)
        self.run_button.changed.connect(self.run)
        self.stop_button.changed.connect(self.stop)
        # Removing the dock destroys nothing; it only takes the parent away.
        self.native_parent_changed.connect(self._stop_if_undocked)
        self._follow_image()

    def _scrolling(self, *parts: QWidget) -> QScrollArea:
        """All below the buttons scrolls, so that Run stays in view on a small screen."""
        content, area = QWidget(), QScrollArea()
        layout = QVBoxLayout(content)
        layout.setContentsMargins(0, 0, 0, 0)
        for part in (self.status.native, *parts):
            layout.addWidget(part)
        layout.addStretch()
        area.setWidget(content)
        area.setWidgetResizable(True)
        area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        content.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        area.setFrameShape(QFrame.Shape.NoFrame)
        area.setMinimumHeight(LEAST_SCROLL_HEIGHT)
        area.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        return area

    def _follow_image(self) -> None:
        layer = self.image.layer
        if layer is not None and self.voxel.fill(layer):
            self.by_plane.enabled = layer.ndim > 2
            self.image_changed(layer)

    def _stop_if_undocked(self, parent: object) -> None:
        if parent is None:
            self.stop()

    @property
    def running(self) -> bool:
        return self._job is not None

    @property
    def result_source(self) -> Any:
        """The layer that `result` came from, if it is still open."""
        return next((x for x in self.viewer.layers if x.unique_id == self._result_source), None)

    def run(self) -> None:
        if self.running:
            return
        try:
            self._source = self.image.required().unique_id
            self._follow_image()
            task = self.task()
        except Exception as error:
            self.status.value = _sentence(error)
            return
        read = [self.image.layer, self.mask.layer, *self.read_layers()]
        self._outputs.release([layer.unique_id for layer in read if layer is not None])
        job = Job(self.native, task)
        job.progressed.connect(self._progressed)
        job.ended.connect(self._ended)
        self._set_job(job)
        for plot in self._plots:
            plot.native.hide()
        self._progressed(Report("Starting (the first run ever also compiles)", 0))
        job.worker.start()

    def stop(self) -> None:
        if self._job is not None:
            self._job.stop.set()

    def _set_job(self, job: Job | None) -> None:
        if self._job is not None:
            self._job.deleteLater()
        self._job = job
        self.run_button.enabled = not self.running
        self.stop_button.enabled = self.progress.visible = self.running

    def _progressed(self, report: Report, complete: bool = False) -> None:
        self.progress.value = round(100 * report.progress)
        self.status.value = f"{report.stage}…"
        if report.result is not None:
            self._outputs.show(self._source, report.layers, complete)
            self.draw(report.result)

    def _ended(self, ending: Ending) -> None:
        self._set_job(None)
        if ending.error is not None:
            self.status.value = _sentence(ending.error)
        elif ending.report is None:
            self.status.value = "Stopped before there was an estimate."
        else:
            self.result = result = ending.report.result
            self._result_source = self._source
            self._progressed(ending.report, complete=True)
            unsettled = "Stopped early." if ending.stopped else "Ended at the iteration limit."
            verdict = "Done." if result.converged else unsettled
            self.status.value = " ".join([verdict, ending.report.description, *result.notes])
