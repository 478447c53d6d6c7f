"""Whether a part meets its limits."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...core.saving import PathLike
from ...core.steps import Work, outcome
from ...core.validation import InputError
from ..porosity.result import FEATURELESS, TWO_MATERIALS, Porosity
from ..surfaces.thickness import Thickness
from ..tables import write_csv
from .limits import CRITERIA, WHOLE_PART, Criteria, Limits
from .readings import Gauge, Readings, centroid_columns, unknown
from .survey import Contents, surveyed

PASS, UNDECIDED, FAIL = "pass", "undecided", "fail"
# From the worst to the best.
OUTCOMES = (FAIL, UNDECIDED, PASS)
FIGURES = ["value", "low", "high"]
STRADDLES = "The interval holds the limit."
# A figure that lies on its limit meets it. This share allows for the rounding of floats.
ON_THE_LIMIT = 1e-6


def worst_of(outcomes: Iterable[str]) -> str:
    return min(outcomes, key=OUTCOMES.index, default=PASS)


@dataclass(frozen=True)
class Verdict:
    """How a part stands against its ``limits``. Lengths are in ``unit``.

    Attributes
    ----------
    table
        One row a limit: its ``region``, ``criterion``, ``outcome`` and ``limit``; the worst
        ``value``, with bounds ``low`` and ``high``; where that lies; and any ``reason`` for doubt.
    critical
        The same for every defect, window and wall that does not pass a limit, the worst first.
    """

    limits: Limits
    unit: str
    table: pd.DataFrame
    critical: pd.DataFrame

    @property
    def outcome(self) -> str:
        """It is "fail" if any limit fails, "pass" if all pass, and otherwise "undecided"."""
        return worst_of(self.table["outcome"])

    def named(self, kind: str) -> list[str]:
        """The limits that have this outcome, in words."""
        rows = self.table.loc[self.table["outcome"] == kind, ["criterion", "region"]].to_numpy()
        return [
            CRITERIA[name].lower() + f" in {region}" * (region != WHOLE_PART)
            for name, region in rows
        ]

    @property
    def summary(self) -> str:
        """Sentences that name the limits which did not pass."""
        kinds = (("Failed", self.named(FAIL)), ("Undecided", self.named(UNDECIDED)))
        sentences = [f"{word}: {'; '.join(names)}." for word, names in kinds if names]
        return " ".join(sentences) or "Every limit is met."

    def to_csv(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the table, with a last column that gives the unit of length."""
        write_csv(self.table.assign(unit=self.unit), path, overwrite)


def _judged(table: pd.DataFrame, criterion: str, limit: float) -> pd.DataFrame:
    """The readings with their outcomes, the worst first. An unknown one is undecided."""
    is_upper, slack = criterion.startswith("max"), ON_THE_LIMIT * limit
    under, over = table["high"], table["low"]
    if is_upper:
        passes, fails = under <= limit + slack, over > limit + slack
    else:
        passes, fails = over >= limit - slack, under < limit - slack
    table = table.assign(outcome=np.select([passes, fails], [PASS, FAIL], UNDECIDED))
    table = table.sort_values("value", ascending=not is_upper, kind="stable")
    return _worst_first(table)


def _worst_first(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("outcome", key=lambda own: own.map(OUTCOMES.index), kind="stable")


def _check(judged: pd.DataFrame, criterion: str, doubt: str) -> dict[str, Any]:
    """The row for a limit. Its bounds are those of the extreme of all its readings."""
    if criterion.startswith("max"):
        extremes = judged[FIGURES].max() if len(judged) else dict.fromkeys(FIGURES, 0.0)
    else:
        extremes = judged[FIGURES].min() if len(judged) else dict.fromkeys(FIGURES, np.inf)
    found = worst_of([*judged["outcome"], UNDECIDED if doubt else PASS])
    reason = (doubt or STRADDLES) if found == UNDECIDED else ""
    worst = judged.iloc[0].to_dict() if len(judged) else {}
    return worst | dict(extremes) | {"outcome": found, "reason": reason}


def _readings(gauge: Gauge, criterion: str, place: Criteria, contents: Contents) -> Work[Readings]:
    if not contents.part:
        return unknown("The region does not meet the part.")
    if FEATURELESS in gauge.porosity.notes:
        return unknown(FEATURELESS)
    if criterion == "max_porosity":
        return gauge.total(None if isinstance(place, Limits) else contents)
    if criterion == "max_window_porosity":
        return (yield from gauge.window(place))
    if criterion == "min_wall":
        return gauge.walls(place)
    read = {"max_defect": gauge.lengths, "min_distance": gauge.depths, "min_spacing": gauge.gaps}
    table, doubt = read[criterion](place, contents)
    return Readings(table, doubt or TWO_MATERIALS * (TWO_MATERIALS in gauge.porosity.notes))


def check_thickness(thickness: Thickness | None, porosity: Porosity) -> None:
    if not isinstance(thickness, Thickness):
        raise InputError("The walls must be given as thickness=vb.measure_thickness(...).")
    pores = porosity.pores
    is_alike = (thickness.map.shape, thickness.unit) == (porosity.part.shape, pores.unit)
    if not (is_alike and np.allclose(thickness.spacing, pores.spacing, atol=0)):
        raise InputError(
            "Measure the thickness on the same image as the porosity, with its spacing and unit."
        )


def verdict_work(
    porosity: Porosity, limits: Limits, thickness: Thickness | None = None
) -> Work[Verdict]:
    """`judge`, with its progress."""
    if not isinstance(porosity, Porosity) or not isinstance(limits, Limits):
        raise InputError("judge needs a result of measure_porosity, and then vb.Limits.")
    if limits.needs_thickness:
        check_thickness(thickness, porosity)
    limits = limits.in_unit(unit := porosity.pores.unit)
    contents, skins = yield from surveyed(porosity, limits.places)
    gauge, checks, critical = Gauge(porosity, skins, thickness), [], []
    for name, place in limits.places.items():
        for criterion in place.criteria:
            table, doubt = yield from _readings(gauge, criterion, place, contents[name])
            head = {"region": name, "criterion": criterion, "limit": getattr(place, criterion)}
            judged = _judged(table, criterion, head["limit"]).assign(**head)
            checks.append(head | _check(judged, criterion, doubt))
            if "kind" in judged:
                critical += judged[judged["outcome"] != PASS].to_dict("records")
    columns = ["region", "criterion", "outcome", "limit", *FIGURES, "kind", "label"]
    columns += [*centroid_columns(porosity), "length"]
    table = pd.DataFrame(checks, columns=[*columns, "reason"])
    worst = _worst_first(pd.DataFrame(critical, columns=columns)).reset_index(drop=True)
    return Verdict(limits, unit, *(own.astype({"label": "Int64"}) for own in (table, worst)))


def judge(porosity: Porosity, limits: Limits, *, thickness: Thickness | None = None) -> Verdict:
    """Hold a measured part against some limits.

    A limit passes if the whole interval of its figure meets it, and fails if none of it does.
    Otherwise it is undecided. The intervals have the ``level`` of the porosity's.

    Parameters
    ----------
    porosity
        A result of `measure_porosity`.
    thickness
        A result of `measure_thickness` for the same image, which a limit on the wall needs.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_vbseg import measure_porosity
    >>> porosity = measure_porosity(np.pad([[1]], 2, constant_values=2))
    >>> judge(porosity, Limits(max_porosity=0.02)).outcome
    'fail'
    """
    return outcome(verdict_work(porosity, limits, thickness))
