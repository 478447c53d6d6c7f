"""The inputs that a folder holds."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from ..core.saving import PathLike
from .formats import reader_of
from .lazy import reading
from .raw import RAW_ENDINGS


def name_parts(path: Path) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The words round the numbers in a file's stem, in lower case, and those numbers."""
    parts = re.split(r"([0-9]+)", unicodedata.normalize("NFC", path.stem).casefold())
    return tuple(parts[::2]), tuple(map(int, parts[1::2]))


def natural_order(path: Path) -> tuple[list[tuple[str, int]], str]:
    words, numbers = name_parts(path)
    return list(zip(words, (*numbers, -1), strict=True)), path.name


def _is_input(path: Path) -> bool:
    if path.name.startswith("."):
        return False
    if path.is_dir():
        return path.suffix.lower() == ".zarr"
    return path.suffix.lower() in RAW_ENDINGS or reader_of(path) is not None


def find_inputs(folder: PathLike) -> tuple[list[Path], list[Path]]:
    """The images directly in a folder, and all else that is there, both in natural order.

    Files are told by their endings, so that a damaged image is reported when it is read rather
    than passed over here.
    """
    with reading(Path(folder)):
        entries = sorted(Path(folder).iterdir(), key=natural_order)
        return [p for p in entries if _is_input(p)], [p for p in entries if not _is_input(p)]


def files_within(path: Path, without: Collection[Path] = ()) -> list[Path]:
    """A file, or all files in a folder, ``without`` some of its files and subfolders."""
    if not path.is_dir():
        return [path]
    entries = (own for own in path.iterdir() if own not in without and own.exists())
    return sorted(file for own in entries for file in files_within(own, without))
