"""The walls of a part: their histogram and thinnest places, and its surface."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Surface as Mesh

from ...measure.inspection.wording import plain
from ...measure.surfaces.mesh import Surface
from ...measure.surfaces.thickness import Thickness
from ...measure.tables import write_csv
from ..controls.fields import button, row, sentence_label, stack, tick
from ..controls.plot import Plot
from ..controls.table_view import TableView
from .dock import CSV_FILES, Dock, save_as


class ThicknessPanel:
    def __init__(self, dock: Dock) -> None:
        self._dock = dock
        self.figures, self.plot = sentence_label("The thinnest wall."), Plot()
        self.table = TableView(self._go_to)
        self.csv_button = button("Export thinnest places…", "Save this table.", self._export)
        self.page = dock.room.page("Thinnest walls", self.table, self.plot)
        self.show(None)

    def show(self, found: Thickness | None) -> None:
        self._found = found
        self.figures.visible = self.csv_button.visible = found is not None
        self._dock.room.offer(self.page, found is not None)
        if found is None:
            return
        low, high = map(plain, found.interval)
        least = f"{plain(found.least)} {found.unit} ({found.level:.0%} interval {low} to {high})"
        self.figures.value = f"Least wall: {'unknown' if np.isnan(found.least) else least}."
        self.table.show(found.thinnest, dict.fromkeys(found.thinnest, found.unit))
        bins, names = found.histogram, (f"Wall thickness ({found.unit})", "Material (%)")
        self.plot.show_counts(np.append(0, bins["high"]), 100 * bins["share"], names)

    def _go_to(self, place: Mapping[str, Any]) -> None:
        centroid = {f"centroid_{axis}": place[axis] for axis in "zyx" if axis in place}
        self._dock.go_to(centroid | {"length": place["thickness"]})

    def _export(self) -> None:
        if found := self._found:
            write = partial(write_csv, found.thinnest.assign(unit=found.unit))
            save_as(self._dock, "Export the thinnest places", CSV_FILES, "thinnest.csv", write)


class SurfacePanel:
    remembered = None

    def __init__(self, dock: Dock) -> None:
        self._dock, self._hidden = dock, list[Any]()
        self.alone = tick("Show it alone, in 3-D", "Volumes cover a surface that lies in them.")
        self.alone.changed.connect(self._show_alone)
        self.figures = sentence_label("The size of the surface.")
        self.stl_button, self.ply_button = (
            button(f"Export {kind}…", "Save the mesh, as x, y and z.", partial(self._export, kind))
            for kind in ("STL", "PLY")
        )
        self.exports = row(self.stl_button, self.ply_button)
        self.native = stack(self.figures, self.alone)
        self.show(None)

    def show(self, found: Surface | None) -> None:
        self._found = found
        self.native.setVisible(found is not None)
        self.exports.visible = found is not None
        self.alone.value &= found is not None
        if found:
            self.figures.value = (
                f"The surface has {len(found.faces):,} triangles and an area of "
                f"{plain(found.area)} {found.unit}², and encloses "
                f"{plain(found.volume)} {found.unit}³."
            )

    def _show_alone(self) -> None:
        viewer, hidden = self._dock.viewer, self._hidden
        if self.alone.value:
            # Before the switch, which would load each visible volume whole.
            hidden += [own for own in viewer.layers if own.visible and not isinstance(own, Mesh)]
            for layer in hidden:
                layer.visible = False
        viewer.dims.ndisplay = 3 if self.alone.value else 2
        while hidden and not self.alone.value:
            hidden.pop().visible = True

    def _export(self, kind: str) -> None:
        if found := self._found:
            suffix = f".{kind.lower()}"
            save_as(
                self._dock,
                "Export the surface",
                f"{kind} (*{suffix})",
                f"surface{suffix}",
                found.save,
            )
