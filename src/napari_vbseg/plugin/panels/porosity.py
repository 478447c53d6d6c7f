"""The porosity of a part in words and by slice, and its report."""

from collections.abc import Callable

from magicgui.widgets import LineEdit

from ...measure.inspection.wording import UNKNOWN, percent, plain
from ...measure.porosity.result import Porosity
from ...measure.report.page import Report
from ..controls.fields import button, form, sentence_label, stack
from ..controls.plot import Plot
from .dock import Dock, save_as


def describe_porosity(found: Porosity) -> str:
    bounds = ""
    if found.interval:
        low, high = found.interval
        bounds = f" ({found.level:.0%} interval {100 * low:.3g} to {percent(high)})"
    closed, opened = (
        percent(x) if found.has_surface else UNKNOWN for x in (found.closed, found.open)
    )
    shares = found.phase_fractions.items()
    phases = ", ".join(f"{found.class_names[k]} {percent(share)}" for k, share in shares)
    lines = [f"Porosity {percent(found.total)}{bounds}: closed {closed}, open {opened}."]
    if found.detection_limit:
        least = f"{plain(found.detection_limit)} {found.pores.unit}"
        lines.append(f"Pores from {least} across are found nine times in ten.")
    return "\n".join([*lines, f"The part: {phases}."])


class PorosityPanel:
    """``report`` makes the report on the part in view from the keywords that the user has typed."""

    def __init__(self, dock: Dock, report: Callable[..., Report]) -> None:
        self._dock, self._report = dock, report
        self.figures, self.profile = sentence_label("The porosity of the part."), Plot()
        self.part_number = LineEdit(label="Part number", tooltip="For the report.")
        self.operator = LineEdit(label="Operator", tooltip="For the report.")
        self.report_button = button("Report…", "Save the report, for A4 paper.", self._save)
        self._record = form([self.part_number, self.operator])
        self.exports = stack(self._record, self.report_button)
        self._page = dock.room.page("Porosity by slice", self.profile)
        self.show(None)

    def show(self, found: Porosity | None, place: str = "") -> None:
        for own in (self.figures.native, self.exports):
            own.setVisible(found is not None)
        self._dock.room.offer(self._page, found is not None)
        if found:
            self.figures.value = f"At {place}: " * bool(place) + describe_porosity(found)
            names = f"Position along the first axis ({found.pores.unit})", "Porosity (%)"
            self.profile.show(found.profile["position"], 100 * found.profile["total"], names, None)

    def _save(self) -> None:
        with self._dock.reporting():
            report = self._report(part_number=self.part_number.value, operator=self.operator.value)
            save_as(self._dock, "Save the report", "HTML (*.html)", "report.html", report.save)
