"""The angles of a scan's views, as a user types them or a scanner lists them."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core.arrays import Floats
from ..core.validation import InputError

HOW = (
    "the turn in degrees that the views divide evenly, such as 180; or the first and the last "
    "angle, as 0:179.5; or a list; or a text file of them"
)


def _numbers(text: str) -> Floats:
    return np.array(re.split(r"[\s,;]+", text.strip(" \t\r\n,;")), float)


def angles_from(text: str, views: int) -> Floats:
    try:
        if ends := re.fullmatch(r"([-+.\de\s]+):([-+.\de\s]+)", text):
            return np.linspace(float(ends[1]), float(ends[2]), views)
        if not re.fullmatch(r"[-+.\de\s,;]*", text):
            return _numbers(Path(text).expanduser().read_text("utf-8-sig"))
        listed = _numbers(text)
    except (OSError, ValueError) as error:
        raise InputError(f"'{text:.60}' gives no angles. Give {HOW}.") from error
    return listed[0] * np.arange(views) / views if len(listed) == 1 else listed


def angles_as_text(angles: Sequence[float]) -> str:
    """Text that `angles_from` reads back exactly."""
    turn = (angles[1] - angles[0]) * len(angles)
    for text in (f"{turn:g}", f"{angles[0]:g}:{angles[-1]:g}"):
        if np.array_equal(angles_from(text, len(angles)), angles):
            return text
    return ", ".join(map(repr, angles))
