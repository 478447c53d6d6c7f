"""The small plot in a dock."""

import numpy as np
import pyqtgraph
from numpy.typing import ArrayLike

HEIGHT = 130
# Fewer whole numbers than this each get a dot and a tick.
FEW = 10
# Readable on napari's dark and light themes alike.
INK, LINE, MARK = "#868e93", "#3a9ad9", "#e69f00"


class Plot:
    """A curve, with an optional vertical mark. It is hidden until it has something to show."""

    def __init__(self) -> None:
        self.native = pyqtgraph.PlotWidget(background=None, enableMenu=False)
        self.native.setFixedHeight(HEIGHT)
        self.native.setMouseEnabled(False, False)
        self.native.hideButtons()
        self.curve = self.native.plot(
            pen=pyqtgraph.mkPen(LINE, width=2), antialias=True, symbolSize=6, symbolBrush=LINE
        )
        self.mark = pyqtgraph.InfiniteLine(pen=pyqtgraph.mkPen(MARK, width=2))
        self.native.addItem(self.mark)
        for side in ("left", "bottom"):
            axis = self.native.getAxis(side)
            axis.setPen(INK)
            axis.setTextPen(INK)
            axis.enableAutoSIPrefix(False)
        self.native.hide()

    def show(self, x: ArrayLike, y: ArrayLike, names: tuple[str, str], mark: float | None) -> None:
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

    def show_free_energy(self, values: ArrayLike, pixels: int) -> None:
        energy = np.asarray(values) / pixels
        if energy.size > 1:
            self.show(1 + np.arange(energy.size), energy, ("Iteration", "Free energy"), None)
