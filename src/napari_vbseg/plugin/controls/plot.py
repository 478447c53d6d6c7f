"""The small plot in a dock."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyqtgraph
from numpy.typing import ArrayLike

from ...core.arrays import Floats

HEIGHT = 140
# With fewer integer x values than this, each gets a dot and a tick.
FEW = 10
# Readable on napari's dark and light themes alike.
INK, LINE, MARK = "#868e93", "#3a9ad9", "#e69f00"


class Plot:
    """A curve, with an optional vertical mark. It is hidden until it has something to show."""

    def __init__(self) -> None:
        self.native = pyqtgraph.PlotWidget(background=None, enableMenu=False)
        self.native.setFixedHeight(HEIGHT)
        # Otherwise it keeps the colour of the theme in which it was first drawn.
        self.native.setStyleSheet("background: transparent")
        # The axes' names stick out of the layout.
        self.native.getPlotItem().setContentsMargins(5, 2, 5, 6)
        self.native.setMouseEnabled(False, False)
        self.native.hideButtons()
        self.curve = self.native.plot(
            pen=pyqtgraph.mkPen(LINE, width=2), antialias=True, symbolSize=6, symbolBrush=LINE
        )
        self.mark = pyqtgraph.InfiniteLine(pen=pyqtgraph.mkPen(MARK, width=2))
        self.native.addItem(self.mark)
        for side in ("left", "bottom"):
            axis = self.native.getAxis(side)
            axis.setTickDensity(0.6)
            axis.setPen(INK)
            axis.setTextPen(INK)
            axis.enableAutoSIPrefix(False)
        self._others: list[pyqtgraph.PlotDataItem] = []
        self.native.hide()

    def show(self, x: ArrayLike, y: ArrayLike, names: tuple[str, str], mark: float | None) -> None:
        while self._others:
            self.native.removeItem(self._others.pop())
        self.curve.setData(np.asarray(x, float), np.asarray(y, float))
        whole = np.issubdtype(np.asarray(x).dtype, np.integer) and np.size(x) < FEW
        self.curve.setSymbol("o" if whole else None)
        self.native.getAxis("bottom").setTicks(
            [[(n, str(n)) for n in np.ravel(x)]] if whole else None
        )
        self.native.setLabel("bottom", names[0], color=INK)
        self.native.setLabel("left", names[1], color=INK)
        self.mark.setVisible(mark is not None)
        self.mark.setValue(mark or 0)
        self.native.show()

    def show_named(self, values: Mapping[str, float], names: tuple[str, str], chosen: str) -> None:
        self.show(np.arange(len(values)), list(values.values()), names, list(values).index(chosen))
        self.native.getAxis("bottom").setTicks([list(enumerate(values))])

    def show_counts(
        self,
        edges: Floats,
        counts: ArrayLike,
        names: tuple[str, str],
        parts: Sequence[tuple[ArrayLike, str]] = (),
    ) -> None:
        """A histogram, and the ``parts`` that make it up, each in its colour."""
        x = np.repeat(edges, 2)

        def outline(heights: ArrayLike) -> Floats:
            return np.pad(np.repeat(np.asarray(heights, float), 2), 1)

        self.show(x, outline(counts), names, None)
        self.curve.setPen(INK, width=1)
        for heights, colour in parts or [(counts, LINE)]:
            filled = self.native.plot(
                x, outline(heights), pen=colour, fillLevel=0, brush=f"{colour}70"
            )
            self._others.append(filled)

    def show_curves(self, curves: Floats, names: tuple[str, str], colours: Sequence[str]) -> None:
        """A row of ``curves`` in each colour."""
        x = np.arange(curves.shape[1])
        self.show(x, curves[0], names, None)
        self.curve.setData([], [])
        for own, colour in zip(curves, colours, strict=True):
            pen = pyqtgraph.mkPen(colour, width=2)
            self._others.append(self.native.plot(x, own, pen=pen, antialias=True))

    def show_free_energy(self, values: ArrayLike, pixels: int) -> None:
        energy = np.asarray(values) / pixels
        if energy.size > 1:
            self.show(1 + np.arange(energy.size), energy, ("Iteration", "Free energy"), None)
