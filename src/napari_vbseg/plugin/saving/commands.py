"""Save work and Open work: their dialogs, and their jobs in the background."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from magicgui.widgets import Container, Widget
from napari import Viewer
from napari.utils.notifications import show_info
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QFileDialog, QMessageBox

from ...core.saving import PathLike
from ...core.validation import InputError, sentence_for
from ...files.saves import save_record
from ...files.writing import OME_ZARR_ENDING
from ..controls.fields import ask_file, button, row
from ..job import Ending, Job
from ..task import Task, one_step
from .work import SAVE_KEY, Snapshot, last_save, read_work, show_work

BUSY = "vbseg saving"


def _mark(layers: Iterable[Any], path: PathLike) -> None:
    for layer in layers:
        layer.metadata[SAVE_KEY] = str(Path(path).absolute())


def save_work(viewer: Viewer, path: PathLike) -> None:
    """Save all layers and the state of the plugin's widgets. Only an earlier save is replaced."""
    Snapshot.of(viewer).write(path)
    _mark(viewer.layers, path)


def open_work(viewer: Viewer, path: PathLike) -> None:
    """Add the layers that `save_work` saved, and put the widgets back as they were."""
    _mark(show_work(viewer, read_work(path)), path)


def _in_background(
    stage: str, failure: str, work: Callable[[], Any], then: Callable[[Any], str]
) -> None:
    """``then`` takes the outcome of the ``work``, and gives a sentence for the user."""
    application: Any = QApplication.instance()
    if application.property(BUSY):
        raise InputError("Wait until the last save has been written or opened.")

    def ended(ending: Ending) -> None:
        application.setProperty(BUSY, False)
        job.deleteLater()
        if ending.report is None:
            _say_why_not(f"{failure} {ending.message}")
        else:
            _attempt(lambda: show_info(then(ending.report.result)))  # type: ignore[union-attr]

    job = Job(application, Task(one_step(stage, work), None, lambda _: [], lambda _: ""))
    job.ended.connect(ended)
    application.setProperty(BUSY, True)
    show_info(stage)
    job.worker.start()


def _box(sentence: str) -> QMessageBox:
    box = QMessageBox(QApplication.activeWindow())
    box.setWindowTitle("VBSeg")
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(sentence)
    return box


def _say_why_not(sentence: str) -> None:
    """In a window that stays, because a notice that work was not saved must not be missed."""
    _box(sentence).exec()


def _attempt(action: Callable[[], None]) -> None:
    try:
        action()
    except Exception as error:
        _say_why_not(sentence_for(error))


def _replaces(path: Path) -> bool | None:
    """Whether to replace a save, rather than choose another name; None to do neither."""
    box = _box(f"Replace the work in {path} with the present work?")
    replace = box.addButton("Replace", QMessageBox.ButtonRole.AcceptRole)
    other = box.addButton("Choose another name…", QMessageBox.ButtonRole.ActionRole)
    box.addButton(QMessageBox.StandardButton.Cancel)
    box.exec()
    return box.clickedButton() is replace if box.clickedButton() in (replace, other) else None


def _path_to_save(path: Path | None) -> Path | None:
    """A save is a folder, which a file dialog would enter instead of asking to replace it."""
    while True:
        if path and (answer := not save_record(path) or _replaces(path)) is not False:
            return path if answer else None
        suggestion = str((path.parent if path else Path()) / f"work{OME_ZARR_ENDING}")
        window: Any = QApplication.activeWindow()
        if not (path := ask_file(window, "Save the work", "OME-Zarr (*.zarr)", suggestion)):
            return None
        if path.suffix.lower() != ".zarr":
            path = path.with_name(path.name + OME_ZARR_ENDING)


def ask_to_save(viewer: Viewer) -> None:
    viewer = getattr(viewer, "__wrapped__", viewer)

    def save() -> None:
        snapshot, layers, last = Snapshot.of(viewer), list(viewer.layers), last_save(viewer)
        if not (path := _path_to_save(last if last and save_record(last) else None)):
            return

        def saved(lost: list[str]) -> str:
            _mark(layers, path)
            left = f" Other programs' metadata could not be kept: {', '.join(lost)}." * bool(lost)
            return f"Saved {path.name}.{left}"

        _in_background(
            f"Saving {path.name}…", "The work was not saved.", lambda: snapshot.write(path), saved
        )

    _attempt(save)


def ask_to_open(viewer: Viewer) -> None:
    viewer = getattr(viewer, "__wrapped__", viewer)
    title = "Choose the folder of a save, such as work.ome.zarr"
    if not (name := QFileDialog.getExistingDirectory(QApplication.activeWindow(), title)):
        return
    path = Path(name)

    def opened(work: dict[str, Any]) -> str:
        _mark(show_work(viewer, work), path)
        return f"Opened {path.name}."

    _attempt(
        lambda: _in_background(
            f"Opening {path.name}…", "The work was not opened.", lambda: read_work(path), opened
        )
    )


def work_buttons(viewer: Any) -> Container[Widget]:
    tooltip = "Save all layers, corrections and settings, to go on later."
    return row(
        button("Open work…", "Go on with work that you saved.", lambda: ask_to_open(viewer)),
        button("Save work…", tooltip, lambda: ask_to_save(viewer)),
    )
