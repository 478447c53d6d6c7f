"""A sortable view of a table of any length: only the visible cells are formatted."""

import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtWidgets import QAbstractItemView, QTableView

from ...measure.inspection.wording import plain

ROW_HEIGHT, TITLE_LETTERS = 20, 16
# Columns are as wide as this many rows need. Measuring them all would freeze the viewer.
ROWS_MEASURED = 20
# What these columns say matters most, and what the classes say least.
LEADING = ("label", "kind", "length", "opening")


class TableModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.titles = pd.DataFrame(), list[str]()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.table)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.titles)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = self.table.iat[index.row(), index.column()]
        if not isinstance(value, float | np.floating):
            return str(value)
        return f"{value:.5g}" if abs(float(value)) < 1e4 else plain(value)

    def headerData(
        self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole
    ) -> Any:
        is_title = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return textwrap.fill(self.titles[section], TITLE_LETTERS) if is_title else None

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        if 0 <= column < len(self.titles):
            ascending = order == Qt.SortOrder.AscendingOrder
            by = self.table.columns[column]
            self.show(self.table.sort_values(by, ascending=ascending, kind="stable"), self.titles)

    def show(self, table: pd.DataFrame, titles: list[str]) -> None:
        self.beginResetModel()
        self.table, self.titles = table, titles
        self.endResetModel()


class TableView:
    """Calls ``chosen`` with the row that is clicked, or reached with the arrow keys.

    It ``is_sorted`` by its first column, or else shows the rows as they come.
    """

    def __init__(
        self,
        chosen: Callable[[Mapping[str, Any]], None],
        is_sorted: bool = True,
        model: TableModel | None = None,
        row_height: int = ROW_HEIGHT,
    ) -> None:
        self._chosen = chosen
        self.native, self.model = QTableView(), model or TableModel()
        self.native.setModel(self.model)
        self.native.setToolTip("Click a row to go to its place, or a heading to sort.")
        self.native.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.native.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        # napari's theme pads each cell, which would leave room for few rows.
        self.native.setStyleSheet("QTableView::item { padding: 0 4px }")
        self.native.setSortingEnabled(True)
        self.native.sortByColumn(0 if is_sorted else -1, Qt.SortOrder.AscendingOrder)
        numbers: Any = self.native.verticalHeader()
        numbers.hide()
        numbers.setMinimumSectionSize(row_height)
        numbers.setDefaultSectionSize(row_height)
        header: Any = self.native.horizontalHeader()
        self._header = header
        header.setResizeContentsPrecision(ROWS_MEASURED)
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        self.native.clicked.connect(self._choose)
        if selection := self.native.selectionModel():
            selection.currentRowChanged.connect(self._choose)

    def _choose(self, index: QModelIndex, *_: object) -> None:
        if index.isValid():
            self._chosen(self.model.table.iloc[index.row()])

    def show(self, table: pd.DataFrame, units: Mapping[str, str]) -> None:
        titles = {
            name: name.replace("_", " ") + (f" ({units[name]})" if name in units else "")
            for name in sorted(
                table, key=lambda name: (name not in LEADING, name.startswith("class"))
            )
        }
        self.show_columns(table, titles)

    def show_columns(self, table: pd.DataFrame, titles: Mapping[str, str]) -> None:
        """Only the columns that have ``titles``. A chosen row holds the others too."""
        self.model.show(table[[*titles, *table.columns.drop([*titles])]], [*titles.values()])
        self.model.sort(self._header.sortIndicatorSection(), self._header.sortIndicatorOrder())
        self.native.resizeColumnsToContents()
