"""Spectra from a table of text, however a spreadsheet, ImageJ or NumPy saved it."""

import codecs
import csv
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core.arrays import Floats
from ..core.saving import PathLike
from ..core.validation import InputError, check_unmixable, checked_spectra

# The heading of a column that only numbers the channels, and the name of a channel.
AXIS = re.compile(
    r"(|x|#|nm|µm|λ.*|(wave|lambda|channel|band|slice|index|detector).*|ch|(dye|name|source)s?)",
    re.I,
)
CHANNEL = re.compile(r"(c|ch|channel|band|detector|pmt|hyd)?[\W_]*\d[\d\W]*(nm|µm)?", re.I)
# A row of these under the headings gives their units.
UNIT = re.compile(r"[-–%#]?|nm|µm|a\.? ?u\.?|counts?|[(\[].*[)\]]", re.I)
# With no heading, a rising column is taken for wavelengths if it lies in this range, in nm.
WAVELENGTHS = (200, 3000)
# Their steps differ by less than this share.
EVEN = 0.2
LARGEST_FILE = 10**7

Cells = list[list[str]]


def _text(path: Path) -> str:
    if path.stat().st_size > LARGEST_FILE:
        raise InputError("It is too large to be a table of spectra.")
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    if b"\0" in content:
        raise InputError("It is not a text file. Save the table as CSV.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def _number(cell: str) -> float | None:
    try:
        return float(unicodedata.normalize("NFKC", cell).replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def _cells(text: str) -> Cells:
    """The table's rows, without any lines of prose above it or empty columns."""
    lines = [line for line in text.splitlines() if line.strip(" \t,;-") and line[:3] != "```"]
    # NumPy writes its heading as a comment.
    lines = [line.lstrip("#") for line in lines if not line.startswith("sep=")]
    mark = next((own for own in "\t;," if lines and own in lines[-1]), " ")
    lines = [line.strip() for line in lines] if mark == " " else lines
    rows = [
        [x.strip() for x in row] for row in csv.reader(lines, delimiter=mark, skipinitialspace=True)
    ]
    is_data = [any(_number(x) is not None for x in row[1:] or row) for row in rows]
    if not any(is_data):
        raise InputError("It holds no numbers.")
    first = is_data.index(True)
    width = max(map(len, rows[first:]))
    while first > 1 and all(map(UNIT.fullmatch, rows[first - 1])):
        del rows[first := first - 1]
    has_heading = first > 0 and sum(map(bool, rows[first - 1])) > (width > 2)
    rows = rows[first - has_heading :]
    if has_heading and len(rows[0]) == width - 1 and all(row[-1] for row in rows[1:]):
        # R leaves out the heading of its row names.
        rows[0].insert(0, "")
    columns = zip(*((row + [""] * width)[:width] for row in rows), strict=True)
    return [list(row) for row in zip(*(own for own in columns if any(own)), strict=True)]


def _is_axis(cells: Sequence[str], beside: Sequence[str]) -> bool:
    """Whether a column, with its heading if it has one, names or numbers the channels."""
    heading = cells[0] if _number(cells[0]) is None else None
    body = cells[heading is not None :]
    if None in (numbers := [_number(own or "0") for own in body]):
        # Among numbers, one such cell is a slip in a dye's column.
        return set(numbers) == {None} and all(map(CHANNEL.fullmatch, body))
    values, steps = np.array(numbers, float), np.diff(np.array(numbers, float))
    if len(values) < 2 or not np.all(steps > 0):
        return False
    if heading is not None:
        return bool(AXIS.fullmatch(heading))
    is_count = values[0] in (0, 1) and np.all(steps == 1)
    # A dye's mean grey values may rise within that range too, but unevenly, and beside their like.
    is_apart = np.ptp(steps) < EVEN * steps.min() or all((_number(x) or 0) <= 100 for x in beside)
    is_light = is_apart and WAVELENGTHS[0] < values[0] < values[-1] < WAVELENGTHS[1]
    return bool(len(values) > 2 and (is_count or is_light))


def _is_aside(cells: Sequence[str]) -> bool:
    """Whether a last column has a heading, and under it remarks or the channels' numbers."""
    heading, *body = cells
    is_remark = any(body) and not re.search(r"\d", "".join(body))
    return bool(heading) and _number(heading) is None and (is_remark or _is_axis(cells, ()))


def _by_columns(rows: Cells) -> tuple[Floats, tuple[str, ...], bool] | None:
    """A spectrum from each column, their names, and whether the channels were labelled."""
    columns, is_labelled = list(zip(*rows, strict=True)), False
    while len(columns) > 1 and _is_axis(*columns[:2]):
        columns, is_labelled = columns[1:], True
    while len(columns) > 1 and _is_aside(columns[-1]):
        columns = columns[:-1]
    if len(columns) > 1 and all(_number(own) is None for own in columns[0]):
        columns = columns[1:]
    has_names = all(_number(own[0]) is None for own in columns) or (
        is_labelled and _number(rows[0][0]) is None and not CHANNEL.fullmatch(rows[0][0])
    )
    values = [[_number(cell or "0") for cell in own[has_names:]] for own in columns]
    if any(None in own for own in values):
        return None
    names = tuple(own[0].removeprefix("'") for own in columns) if has_names else ()
    if names == tuple(map(str, range(len(names)))):
        names = ()
    return (
        np.array(values, float),
        names if len(set(names) - {""}) == len(names) else (),
        is_labelled,
    )


def _not_a_number(rows: Cells) -> InputError:
    texts = (x for row in rows[1:] for x in row[1:] if _number(x or "0") is None)
    return InputError(f"It has text among its numbers, such as {next(texts, rows[-1][0])!r}.")


def parse_spectra(text: str, channels: int) -> tuple[Floats, tuple[str, ...]]:
    """(sources, channels) for an image with so many ``channels``, and the sources' names if any.

    A source may be a column or a row. If both fit, labelled channels decide, then names; a square
    of bare numbers has a source in each row, as the array has.
    """
    rows = _cells(text)
    turned = [list(own) for own in zip(*rows, strict=True)]
    readings = [own for own in map(_by_columns, (turned, rows)) if own]
    if not readings:
        raise _not_a_number(rows)
    fitting = [own for own in readings if own[0].shape[1] == channels]
    if not fitting:
        length = max(own[0].shape[1] for own in readings)
        raise InputError(
            f"Its spectra have {length} values, but the image has {channels} channels. Give "
            "one value for each channel, such as the mean of a sample with only that dye."
        )
    spectra, names, _ = max(fitting, key=lambda own: (own[2], bool(own[1])))
    return checked_spectra(spectra), names


def read_spectra(path: PathLike, channels: int) -> tuple[Floats, tuple[str, ...]]:
    """Those of a file, as `parse_spectra` reads them."""
    check_unmixable(channels)
    path = Path(path)
    try:
        return parse_spectra(_text(path), channels)
    except OSError as error:
        raise InputError(f"{path.name} could not be read: {error.strerror}.") from error
    except (InputError, csv.Error) as error:
        raise InputError(f"{path.name}: {error}") from error
