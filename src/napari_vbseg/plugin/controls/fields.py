"""Controls that several widgets share."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, Label, LineEdit, PushButton, Widget
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QFileDialog,
    QFrame,
    QLabel,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

from ...core.validation import InputError

LABEL_WIDTH, MIN_SCROLL_HEIGHT = 110, 60


def tick(text: str, tooltip: str, value: bool = False) -> CheckBox:
    return CheckBox(text=text, tooltip=tooltip, value=value)


def column(widgets: Sequence[Widget], layout: str = "vertical") -> Container[Widget]:
    container = Container(widgets=widgets, layout=layout, labels=False)
    container.margins = (0, 0, 0, 0)
    return container


def row(*widgets: Widget) -> Container[Widget]:
    return column(widgets, "horizontal")


def form(widgets: Sequence[Widget]) -> Container[Widget]:
    """Controls under each other, with their labels."""
    container = Container(widgets=widgets)
    container.margins = (0, 0, 0, 0)
    labels = container.native.findChildren(QLabel)

    # magicgui sizes labels for a smaller font than napari's, and resizes them on every change.
    def line_up() -> None:
        for label in labels:
            label.setMinimumWidth(LABEL_WIDTH)

    line_up()
    for widget in widgets:
        widget.label_changed.connect(line_up)
    return container


def stack(*parts: Any) -> QWidget:
    """Qt widgets, or the ``native`` ones of controls and plots, under each other."""
    content = QWidget()
    layout = QVBoxLayout(content)
    layout.setContentsMargins(0, 0, 0, 0)
    for part in parts:
        layout.addWidget(getattr(part, "native", part))
    return content


def scrolling(parts: Sequence[QWidget]) -> QScrollArea:
    content, area = QWidget(), QScrollArea()
    layout = QVBoxLayout(content)
    layout.setContentsMargins(0, 0, 0, 0)
    for part in parts:
        layout.addWidget(part)
    layout.addStretch()
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    content.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setMinimumHeight(MIN_SCROLL_HEIGHT)
    area.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
    return area


class NumberEdit(LineEdit):
    """A text field for a number of any magnitude. A spin box would round 1e-7 to 0."""

    remembered = ("_exact",)

    def __init__(
        self, label: str, tooltip: str, number: float | None = None, blank: str = ""
    ) -> None:
        super().__init__(label=label, tooltip=tooltip)
        self.native.setPlaceholderText(blank)
        self.native.setMinimumWidth(40)
        self.show_number(number)

    def show_number(self, number: float | None) -> None:
        self.value = "" if number is None else f"{number:.6g}"
        # Keep the exact value, so that rounding for display does not change a result.
        self._exact = {} if number is None else {self.value: float(number)}

    def parsed(self, text: str) -> float:
        try:
            return self._exact.get(text, float(text))
        except ValueError:
            message = f"{self.label} must be a number such as 1.5, not '{text}'."
            raise InputError(message) from None

    def number(self) -> float:
        return self.parsed(self.value)

    def numbers(self) -> list[float]:
        """One number, or several with spaces between, or as in 3x3 or 4, 1, 1."""
        parts = re.sub(r"[x×;]|,\s", " ", self.value).split()
        return [self.parsed(part) for part in parts or [""]]

    def optional_number(self) -> float | None:
        return self.number() if self.value.strip() else None


class Choice(ComboBox):
    """A combo box that a long entry cannot widen beyond the dock."""

    def __init__(self, label: str, tooltip: str, choices: Any, **options: Any) -> None:
        super().__init__(label=label, tooltip=tooltip, choices=choices, **options)
        self.native.setMinimumContentsLength(10)
        policy = self.native.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        self.native.setSizeAdjustPolicy(policy)


class LayerChoice(Choice):
    """The viewer's layers of one kind; ``nothing`` names the choice of none."""

    def __init__(
        self, viewer: ViewerModel, kind: Any, label: str, tooltip: str, nothing: str = ""
    ) -> None:
        def choices(_: object) -> list[tuple[str, Any]]:
            layers = [(x.name, x.unique_id) for x in viewer.layers if isinstance(x, kind)]
            return [(nothing, ""), *layers] if nothing else layers

        super().__init__(label, tooltip, choices)
        self._viewer = viewer
        events = viewer.layers.events
        for event in (events.inserted, events.removed, events.renamed):
            event.connect(self._refresh)

    def _refresh(self, event: object = None) -> None:
        self.reset_choices()

    @property
    def layer(self) -> Any:
        return next((x for x in self._viewer.layers if x.unique_id == self.value), None)

    def choose(self, layer: Layer | None) -> None:
        if layer is not None and layer.unique_id in self.choices:
            self.value = layer.unique_id

    def required(self) -> Any:
        if self.layer is None:
            raise InputError(f"Choose a layer for '{self.label}'. Open one first if there is none.")
        return self.layer


def button(text: str, tooltip: str, action: Callable[[], object]) -> PushButton:
    made = PushButton(text=text, tooltip=tooltip)
    made.changed.connect(lambda: action())
    return made


def sentence_label(tooltip: str) -> Label:
    """A plain-text label, because layer and class names in it must not be read as markup."""
    label = Label(tooltip=tooltip)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def heading(text: str) -> QLabel:
    label = QLabel(text)
    label.setStyleSheet("font-weight: bold")
    return label


def folded(title: str, *parts: QWidget) -> QCollapsible:
    section = QCollapsible(title)
    for part in parts:
        section.addWidget(part)
    for layout in (section.layout(), section.content().layout()):
        if layout is not None:
            layout.setContentsMargins(0, 0, 0, 0)
    return section


def ask_file(parent: QWidget, title: str, kinds: str, suggestion: str | None = None) -> Path | None:
    """A file to open or, with a ``suggestion``, to save; the dialog asks before replacing one."""
    dialog = QFileDialog.getOpenFileName if suggestion is None else QFileDialog.getSaveFileName
    name, _ = dialog(parent, title, suggestion or "", kinds)
    return Path(name) if name else None
