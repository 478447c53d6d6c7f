"""The verdict on a part: a banner, each limit's outcome, and the critical defects."""

from collections.abc import Mapping

import pandas as pd

from ...measure.inspection.limits import WHOLE_PART
from ...measure.inspection.verdict import FAIL, PASS, UNDECIDED, Verdict
from ...measure.inspection.wording import described
from ..controls.fields import sentence_label
from ..controls.table_view import TableView
from .dock import Dock

# White text is readable on each, in any theme.
COLOURS = {PASS: "#00664a", UNDECIDED: "#8a6100", FAIL: "#b32400", None: "#55606a"}
OUTDATED = "The limits have changed. Press Judge."
FIGURES = {"found": "found", "allowed": "limit", "bounds": "interval"}
CHECKS = {"what": "figure", "outcome": "outcome", **FIGURES, "reason": "reason"}
CRITICAL = {"name": "where", "what": "figure", "outcome": "outcome", **FIGURES}


def _show(view: TableView, table: pd.DataFrame, unit: str, titles: Mapping[str, str]) -> None:
    if not table.empty:
        rows = pd.DataFrame(described(table, unit))
        places = (" in " + rows["region"]).where(rows["region"] != WHOLE_PART, "")
        view.show_columns(rows.assign(what=rows["what"] + places), titles)


class VerdictPanel:
    """The ``banner`` is apart from the rest, so that a dock can keep it in view."""

    def __init__(self, dock: Dock) -> None:
        self.banner = sentence_label("Whether the part meets its limits.")
        self.checks, self.critical = (TableView(dock.go_to, is_sorted=False) for _ in range(2))
        self._room = dock.room
        self._pages = (
            dock.room.page("Limits", self.checks),
            dock.room.page("Critical", self.critical),
        )
        self.show(None)

    def _announce(self, text: str, outcome: str | None) -> None:
        self.banner.value, self.banner.visible = text, True
        self.banner.native.setStyleSheet(
            f"background: {COLOURS[outcome]}; color: white; font-weight: bold; padding: 6px"
        )

    def show(self, verdict: Verdict | None, name: str = "") -> None:
        self._room.offer(self._pages[0], verdict is not None)
        self._room.offer(self._pages[1], verdict is not None and not verdict.critical.empty)
        self.banner.visible = verdict is not None
        if verdict:
            self._announce(f"{verdict.outcome.upper()}: {name}\n{verdict.summary}", verdict.outcome)
            _show(self.checks, verdict.table, verdict.unit, CHECKS)
            _show(self.critical, verdict.critical, verdict.unit, CRITICAL)
            self._room.turn_to(self._pages[0])

    def withdraw(self, reason: str) -> None:
        """A verdict must not stand beside limits or labels that it was not reached on."""
        self.show(None)
        self._announce(reason, None)
