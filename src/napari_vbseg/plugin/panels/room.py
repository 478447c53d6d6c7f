"""The room for tables: a dock of its own under the image, with a tab for each."""

from typing import Any

from napari.components import ViewerModel
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QHBoxLayout, QTabWidget, QWidget

from ..view import fit_visible, shows_all

HEIGHT, PLOT_WIDTH = 230, 230
# The canvas has its new size by then.
LAYOUT_MS = 100


class TableRoom:
    """It is docked once it has something to show, unless the viewer has no window."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer, self.native = viewer, QTabWidget()
        self.native.hide()
        self._is_closed = False
        self._later = QTimer(self.native)
        self._later.setSingleShot(True)
        self._later.timeout.connect(lambda: fit_visible(viewer))

    def page(self, title: str, main: Any, plot: Any = None) -> int:
        """Add a hidden tab for a table or a plot, and return its number."""
        layout = QHBoxLayout(page := QWidget())
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(main.native, 1)
        if plot is not None:
            plot.native.setFixedWidth(PLOT_WIDTH)
            layout.addWidget(plot.native)
        self.native.setTabVisible(number := self.native.addTab(page, title), False)
        return number

    def offer(self, page: int, is_filled: bool) -> None:
        self.native.setTabVisible(page, is_filled)
        if is_filled and not self._is_closed:
            self._open()
        elif not any(map(self.native.isTabVisible, range(self.native.count()))):
            (self._dock or self.native).hide()

    def turn_to(self, page: int) -> None:
        self.offer(page, True)
        self.native.setCurrentIndex(page)

    @property
    def _dock(self) -> QDockWidget | None:
        return parent if isinstance(parent := self.native.parent(), QDockWidget) else None

    def _open(self) -> None:
        if self._dock is None and (window := getattr(self._viewer, "window", None)):
            # The canvas is about to shrink.
            if shows_all(self._viewer):
                self._later.start(LAYOUT_MS)
            window.add_dock_widget(self.native, name="Tables", area="bottom")
            dock: Any = self._dock
            # The docks at the sides keep their full height, which a small screen needs.
            main, corners, areas = dock.parent(), Qt.Corner, Qt.DockWidgetArea
            main.setCorner(corners.BottomLeftCorner, areas.LeftDockWidgetArea)
            main.setCorner(corners.BottomRightCorner, areas.RightDockWidgetArea)
            main.resizeDocks([dock], [HEIGHT], Qt.Orientation.Vertical)
        for own in filter(None, (self._dock, self.native)):
            own.show()

    def close(self) -> None:
        self._is_closed = True
        if self._dock is not None:
            self._viewer.window.remove_dock_widget(self._dock)
