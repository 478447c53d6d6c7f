"""What a panel needs of the dock that holds it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from napari.components import ViewerModel
from qtpy.QtWidgets import QWidget

from ..controls.fields import ask_file
from .room import TableRoom

CSV_FILES = "CSV (*.csv)"


class Speaker(Protocol):
    @property
    def native(self) -> QWidget: ...

    def say(self, sentence: str) -> None:
        """Show a sentence in the status line."""

    def reporting(self) -> AbstractContextManager[None]:
        """Show any error there."""


class Dock(Speaker, Protocol):
    viewer: ViewerModel
    room: TableRoom

    def go_to(self, row: Mapping[str, Any]) -> None:
        """Show the place that a table's row gives by its centroid."""


def save_as(dock: Speaker, title: str, kinds: str, name: str, write: Callable[..., None]) -> None:
    """Ask for a path, and ``write`` there. The dialog has asked before it replaces a file."""
    with dock.reporting():
        path: Path | None = ask_file(dock.native, title, kinds, name)
        if path:
            write(path, overwrite=True)
            dock.say(f"Saved {path.name}.")
