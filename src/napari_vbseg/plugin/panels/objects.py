"""The table of objects or defects, with the histogram of their sizes."""

import numpy as np

from ...measure.objects.table import Objects
from ...measure.spots.finding import Spots
from ..controls.fields import button, row
from ..controls.plot import Plot
from ..controls.table_view import TableView
from .dock import CSV_FILES, Dock, save_as

SIZE_BINS = 30


class ObjectsPanel:
    def __init__(self, dock: Dock) -> None:
        self._dock = dock
        self._objects: Objects | None = None
        self._spots: Spots | None = None
        self.table, self.plot = TableView(dock.go_to), Plot()
        self.csv_button = button("Export CSV…", "Save the table.", self._export)
        self.spots_button = button("Export spots…", "Save the table of spots.", self._export_spots)
        self.exports = row(self.csv_button, self.spots_button)
        self.exports.visible = False
        self.page = dock.room.page("Table", self.table, self.plot)

    def show(self, objects: Objects | None, spots: Spots | None) -> None:
        self._objects, self._spots = objects, spots
        self.exports.visible = objects is not None
        self._dock.room.offer(self.page, objects is not None)
        self.spots_button.visible = spots is not None
        if objects:
            self.table.show(objects.table, objects.units)
            counts, edges = np.histogram(objects.table["equivalent_diameter"], SIZE_BINS)
            self.plot.show_counts(edges, counts, (f"Diameter ({objects.unit})", "Count"))

    def _export(self) -> None:
        if self._objects:
            save_as(self._dock, "Export the table", CSV_FILES, "objects.csv", self._objects.to_csv)

    def _export_spots(self) -> None:
        if self._spots:
            save_as(self._dock, "Export the spots", CSV_FILES, "spots.csv", self._spots.to_csv)
