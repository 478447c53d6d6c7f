"""The classes of a segmentation: their histogram, and a table in which to name and merge them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QAbstractItemView,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

from ...core.arrays import Floats
from ...methods.segmentation.result import Segmentation
from ...workflow.overlay import CLASS_COLOURS
from .fields import button, row
from .plot import Plot

COLUMNS = ("Name", "Mean", "SD", "Share")
ROW_HEIGHT, WIDTHS = 24, (58, 54, 58)
BINS, MAX_SAMPLES = 80, 200_000
# A few hot pixels must not squeeze the rest into one bin.
RANGE = (0.0002, 0.9998)


def class_histograms(result: Segmentation) -> tuple[Floats, Floats]:
    """Bin edges, and each class's expected count of the input's values in each bin."""
    pixels = np.random.default_rng(0).integers(result.labels.size, size=MAX_SAMPLES)
    pixels = pixels if result.labels.size > MAX_SAMPLES else np.arange(result.labels.size)
    values = result.source.ravel()[pixels].astype(float)
    used = np.isfinite(values) & (result.labels.ravel()[pixels] > 0)
    values, pixels = (values[used], pixels[used]) if used.any() else (np.zeros(1), pixels[:1])
    low, high = np.quantile(values, RANGE)
    edges = np.histogram_bin_edges(values, BINS, (low, high))
    if np.all(values == values.round()):
        # Bins that hold unequal numbers of grey levels would look like a comb.
        step = np.ceil((high - low + 1) / BINS)
        edges = np.arange(np.floor(low) - 0.5, high + step, step)
    weights = result.probabilities.reshape(len(result.probabilities), -1)[:, pixels]
    return edges, np.array([np.histogram(values, edges, weights=own)[0] for own in weights])


def _rounded(value: float, span: float) -> str:
    """Round to about a thousandth of the image's range, which fits a narrow column."""
    return f"{round(value, 3 - math.ceil(math.log10(span))) + 0.0:.6g}"


class ClassTable:
    """Holds the ``names`` and ``merge`` options, and calls ``changed`` when the user edits them."""

    remembered = ("names", "merge")

    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self.names: Sequence[str] = ()
        self.merge: Sequence[Sequence[int]] = ()
        self.histogram, self.table = Plot(), QTableWidget(0, len(COLUMNS))
        self.table.setHorizontalHeaderLabels(COLUMNS)
        self.table.setToolTip("Double-click a name to change it. Select rows to merge them.")
        self.table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.table.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.table.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        header: Any = self.table.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        header.setFixedHeight(ROW_HEIGHT)
        header.setMinimumSectionSize(min(WIDTHS))
        for place, width in enumerate(WIDTHS, start=1):
            self.table.setColumnWidth(place, width)
        self.table.itemChanged.connect(self._rename)
        self.merge_button = button("Merge", "Report the selected classes as one.", self._merge)
        self.unmerge_button = button("Unmerge", "Undo all merging.", self._unmerge)
        self._buttons = row(self.merge_button, self.unmerge_button)
        self.native = QWidget()
        layout = QVBoxLayout(self.native)
        layout.setContentsMargins(0, 0, 0, 0)
        for part in (self.table, self._buttons.native, self.histogram.native):
            layout.addWidget(part)
        self.native.hide()

    def show(self, result: Segmentation) -> None:
        edges, counts = class_histograms(result.sample or result)
        # On a square-root scale, rare phases can be seen beside the bulk.
        parts = list(zip(np.sqrt(counts), CLASS_COLOURS, strict=False))
        self.histogram.show_counts(edges, np.sqrt(counts.sum(axis=0)), ("Value", "√ pixels"), parts)
        deviations, span = np.sqrt(result.class_variances), float(edges[-1] - edges[0])
        rows = zip(
            result.class_names, result.class_means, deviations, result.class_fractions, strict=True
        )
        self.table.blockSignals(True)
        self.table.setRowCount(len(counts))
        for k, (name, mean, sd, share) in enumerate(rows):
            cells = (
                (name, _rounded(mean, span), _rounded(sd, span), f"{100 * share:.3g}%")
                if share
                else (name, "", "", "empty")
            )
            for place, text in enumerate(cells):
                item = QTableWidgetItem(text)
                if place:
                    item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
                else:
                    item.setData(Qt.ItemDataRole.DecorationRole, QColor(CLASS_COLOURS[k]))
                self.table.setItem(k, place, item)
            self.table.setRowHeight(k, ROW_HEIGHT)
        self.table.blockSignals(False)
        self.table.setFixedHeight(ROW_HEIGHT + self.table.rowHeight(0) * len(counts) + 6)
        self.unmerge_button.enabled = bool(self.merge)
        self.native.show()

    def _rename(self, item: QTableWidgetItem) -> None:
        names = [*self.names, *[""] * (item.row() + 1 - len(self.names))]
        names[item.row()] = item.text().strip()
        self.names = tuple(names)
        self._changed()

    def _merge(self) -> None:
        group = sorted({index.row() + 1 for index in self.table.selectedIndexes()})
        if len(group) > 1:
            self.merge = (*self.merge, tuple(group))
            self._changed()

    def _unmerge(self) -> None:
        self.merge = ()
        self._changed()
