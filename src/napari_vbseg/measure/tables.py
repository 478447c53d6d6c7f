"""Tables as files that a spreadsheet opens safely."""

import re
from decimal import Decimal
from typing import Any

import pandas as pd

from ..core.saving import PathLike, new_file

FORMULA_STARTS = ("=", "+", "-", "@")


def _as_text(cell: Any) -> Any:
    """Quote text that a spreadsheet would run as a formula. It skips leading blanks to find one."""
    if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS):
        return f"'{cell}"
    return cell


def _as_number(cell: str) -> Any:
    """Only a negative number, which would otherwise be quoted as a formula."""
    return Decimal(cell) if re.fullmatch(r"-\d+(\.\d*)?(e[-+]?\d+)?", cell) else cell


def write_csv(table: pd.DataFrame, path: PathLike, overwrite: bool = False) -> None:
    """Write ``table`` without its index. Text stays text, and numbers stay numbers."""
    safe = table.rename(columns=_as_text)
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = [_as_text(cell) for cell in table.iloc[:, position]]
            safe.isetitem(position, pd.Series(cells, index=table.index, dtype=object))
    with new_file(path, overwrite) as temporary:
        # Excel reads "µm" rightly only after a byte-order mark. With this line ending, a cell that
        # holds either of its characters is quoted.
        safe.to_csv(
            temporary, index=False, encoding="utf-8-sig", errors="replace", lineterminator="\r\n"
        )


def read_csv(path: PathLike) -> pd.DataFrame:
    """A table of `write_csv`, with its cells as they stand, to be written again."""
    table = pd.read_csv(
        path, encoding="utf-8-sig", dtype=str, keep_default_na=False, encoding_errors="replace"
    )
    return table.map(_as_number)
