"""All that was found of the part in view."""

from typing import Any

from ...core.validation import InputError
from ...measure.report.page import Report
from ...workflow.frames import Frame, frame_name
from ...workflow.inspection import Inspection
from ..controls.fields import stack
from ..measure_task import Measured
from .dock import Dock
from .porosity import PorosityPanel
from .verdict import OUTDATED, VerdictPanel
from .walls import SurfacePanel, ThicknessPanel


class PartPanels:
    """The panels for one frame of a result. A dock lays them out."""

    def __init__(self, dock: Dock) -> None:
        self.verdict, self.porosity = VerdictPanel(dock), PorosityPanel(dock, self._report)
        self.thickness, self.surface = ThicknessPanel(dock), SurfacePanel(dock)
        porosity, thickness, surface = self.porosity, self.thickness, self.surface
        self.figures = stack(porosity.figures, thickness.figures, surface)
        self.exports = stack(thickness.csv_button, surface.exports, porosity.exports)
        self._result: Measured | None = None
        self._frame: Frame | None = None
        self._name = self._withdrawn = ""

    def show(self, result: Measured | None, name: str, frame: Frame) -> None:
        """A new result for the layer of this ``name``."""
        self._result, self._name, self._frame, self._withdrawn = result, name, None, ""
        for panel in (self.verdict, self.porosity, self.thickness, self.surface) * (not result):
            panel.show(None)
        self.turn_to(frame)

    @property
    def _title(self) -> str:
        assert self._result is not None and self._frame is not None
        return f"{self._name} {frame_name(self._result.classes, self._frame)}".strip()

    def turn_to(self, frame: Frame) -> None:
        """Show this frame, or the first if it has no result."""
        if self._result is None:
            return
        inspected = self._result.inspected
        frame = frame if frame in inspected else min(inspected, default=frame)
        if frame == self._frame:
            return
        self._frame, found = frame, inspected.get(frame, Inspection())
        place = frame_name(self._result.classes, frame)
        if not self._withdrawn:
            self.verdict.show(found.verdict, self._title)
        self.porosity.show(found.porosity, place)
        self.thickness.show(found.thickness)
        self.surface.show(found.surface)

    def withdraw_verdict(self, reason: str = OUTDATED) -> None:
        if self._result and any(own.verdict for own in self._result.inspected.values()):
            self._withdrawn = reason
            self.verdict.withdraw(reason)

    def _report(self, **record: Any) -> Report:
        result, frame = self._result, self._frame
        assert result is not None and frame is not None
        if self._withdrawn:
            raise InputError(self._withdrawn)
        found = result.inspected[frame]
        return found.report(
            title=f"{'Inspection' if found.verdict else 'Porosity'} of {self._title}",
            input=result.provenance[frame],
            notes=result.notes,
            **record,
        )
