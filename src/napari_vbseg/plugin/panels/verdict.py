"""The verdict on a part: a banner, each limit's outcome, and the critical defects."""

from collections.abc import Mapping

import pandas as pd

from ...measure.inspection.limits import CRITERIA, WHOLE_PART
from ...measure.inspection.verdict import FAIL, PASS, UNDECIDED, Verdict
from ...measure.inspection.wording import described
from ..controls.fields import sentence_label, stack
from ..controls.table_view import TableView
from .dock import Dock

# White text is readable on each, in any theme.
COLOURS = {PASS: "#00664a", UNDECIDED: "#8a6100", FAIL: "#b32400", None: "#55606a"}
OUTDATED = "The limits have changed. Press Judge."
# The dock is narrow, so names are short and the first columns say the most.
FIGURES = dict(
    zip(CRITERIA, ("Porosity", "Window", "Length", "To surface", "Spacing", "Wall"), strict=True)
)
DETAILS = {"allowed": "limit", "bounds": "interval"}
CHECKS = {"figure": "figure", "outcome": "outcome", "found": "found", **DETAILS, "reason": "reason"}
CRITICAL = {
    "name": "critical",
    "figure": "figure",
    "found": "found",
    "outcome": "outcome",
    **DETAILS,
}


def _show(view: TableView, table: pd.DataFrame, unit: str, titles: Mapping[str, str]) -> None:
    view.native.setVisible(not table.empty)
    if not table.empty:
        rows = pd.DataFrame(described(table, unit))
        places = (rows["region"] + ": ").where(rows["region"] != WHOLE_PART, "")
        view.show_columns(rows.assign(figure=places + rows["criterion"].map(FIGURES)), titles)


class VerdictPanel:
    """The ``banner`` is apart from the rest, so that a dock can keep it in view."""

    def __init__(self, dock: Dock) -> None:
        self.banner = sentence_label("Whether the part meets its limits.")
        self.checks, self.critical = (TableView(dock.go_to, is_sorted=False) for _ in range(2))
        self.native = stack(self.checks, self.critical)
        self.show(None)

    def _announce(self, text: str, outcome: str | None) -> None:
        self.banner.value, self.banner.visible = text, True
        self.banner.native.setStyleSheet(
            f"background: {COLOURS[outcome]}; color: white; font-weight: bold; padding: 6px"
        )

    def show(self, verdict: Verdict | None, name: str = "") -> None:
        self.native.setVisible(verdict is not None)
        self.banner.visible = verdict is not None
        if verdict:
            self._announce(f"{verdict.outcome.upper()}: {name}\n{verdict.summary}", verdict.outcome)
            _show(self.checks, verdict.table, verdict.unit, CHECKS)
            _show(self.critical, verdict.critical, verdict.unit, CRITICAL)

    def withdraw(self, reason: str) -> None:
        """A verdict must not stand beside limits or labels that it was not reached on."""
        self.native.hide()
        self._announce(reason, None)
