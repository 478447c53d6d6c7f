"""The table of a batch: a thumbnail and the main figures of each image."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from qtpy.QtCore import QModelIndex, QSize, Qt
from qtpy.QtGui import QColor, QPixmap

from ...measure.inspection.verdict import PASS
from ...workflow.ledger import Row
from ...workflow.outliers import unlike_the_rest
from ..controls.table_view import TableModel, TableView
from .room import TableRoom

SIDE = 48
# Amber, faint enough for the text of either theme.
MARK = QColor(230, 159, 0, 90)
TITLES = {
    "title": "image",
    "verdict": "verdict",
    "objects": "objects",
    "spots": "spots",
    "percent": "porosity (%)",
    "time": "time",
    "channel": "channel",
    "unlike": "unlike the rest",
    "message": "failed",
}


class _Model(TableModel):
    def __init__(self) -> None:
        super().__init__()
        self.thumbnails: dict[tuple[Path, int], QPixmap] = {}

    def _thumbnail(self, path: Path, panels: int) -> QPixmap:
        """The last panel of an overlay. Only those that come into view are read."""
        if (path, panels) not in self.thumbnails:
            whole = QPixmap(str(path))
            width = whole.width() // panels
            last = whole.copy(whole.width() - width, 0, width, whole.height())
            modes = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
            self.thumbnails[path, panels] = last.scaled(SIDE, SIDE, *modes) if width else last
        return self.thumbnails[path, panels]

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        column, row = self.table.__getitem__, index.row()
        if role == Qt.ItemDataRole.DecorationRole and index.column() == 0:
            return self._thumbnail(column("overlay").iat[row], int(column("panels").iat[row]))
        if role == Qt.ItemDataRole.BackgroundRole:
            return MARK if column("marked").iat[row] else None
        return super().data(index, role)


def folder_table(rows: Sequence[Row]) -> pd.DataFrame:
    """The rows of a summary, ``marked`` if they failed, did not pass or are ``unlike`` the rest."""
    table = pd.DataFrame(rows)
    table["unlike"], table["marked"] = unlike_the_rest(table), False
    if "porosity_total" in table:
        table["percent"] = 100 * table["porosity_total"]
    for name, usual in (("unlike", ""), ("message", ""), ("verdict", PASS)):
        if name in table:
            table[name] = table[name].fillna("")
            table["marked"] |= ~table[name].isin([usual, ""])
    return table


class FolderPanel:
    def __init__(self, room: TableRoom, chosen: Callable[[Mapping[str, Any]], None]) -> None:
        self._room, self._model = room, _Model()
        self.table = TableView(lambda _: None, is_sorted=False, model=self._model, row_height=SIDE)
        view = self.table.native
        view.setToolTip("Click a row to open that image, or a heading to sort.")
        view.setIconSize(QSize(SIDE, SIDE))
        view.clicked.connect(lambda index: chosen(self._model.table.iloc[index.row()]))
        self._page = room.page("Folder", self.table)

    def clear(self) -> None:
        self._model.thumbnails.clear()
        self._room.offer(self._page, False)

    def show(self, table: pd.DataFrame, is_first: bool) -> None:
        self.table.show_columns(table, {name: own for name, own in TITLES.items() if name in table})
        if is_first:
            self._room.turn_to(self._page)
