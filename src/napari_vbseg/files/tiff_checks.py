"""Truncation that tifffile passes over."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.validation import InputError
from .lazy import cut_short

DESCRIPTION_TAG = 270


def _check_last_page(path: Path, tiff: Any) -> None:
    """tifffile stops at a page that it cannot reach, and offers the pages before it."""
    if not len(tiff.pages):
        raise cut_short(path)
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if len(link) < tiff.tiff.offsetsize or struct.unpack(tiff.tiff.offsetformat, link)[0]:
        raise cut_short(path)


def _check_description(path: Path, tiff: Any) -> None:
    """OME-XML comes last in a file. Where it is cut, tifffile drops it, and the axes with it."""
    layout, start = tiff.tiff, tiff.pages.first.offset
    tiff.filehandle.seek(start)
    (count,) = struct.unpack(layout.tagnoformat, tiff.filehandle.read(layout.tagnosize))
    entries = tiff.filehandle.read(count * layout.tagsize)
    for code, _, length, place in struct.iter_unpack(layout.tagheaderformat, entries):
        is_elsewhere = code == DESCRIPTION_TAG and length > layout.offsetsize
        (offset,) = struct.unpack(layout.offsetformat, place)
        if is_elsewhere and offset + length > tiff.filehandle.size:
            raise cut_short(path)


def check_structure(path: Path, tiff: Any) -> None:
    _check_last_page(path, tiff)
    _check_description(path, tiff)


def lacks_planes(path: Path, missing: Sequence[Path] = ()) -> InputError:
    advice = "If they are in other files, put those beside it."
    if missing:
        more = f" and {len(missing) - 1} more" * (len(missing) > 1)
        advice = f"They are in {missing[0].name}{more}, which must lie beside it under that name."
    return InputError(f"{path.name} lacks some of the planes that it lists. {advice}")


def check_planes(path: Path, tiff: Any, series: Any) -> None:
    """tifffile fills missing planes with zeros."""
    planes = max(len(tiff.pages), series.size // series.keyframe.size)
    if tiff.is_imagej and series.kind != "ome" and tiff.imagej_metadata.get("images", 1) > planes:
        raise cut_short(path)
    if series.dataoffset is not None:
        if series.dataoffset + series.nbytes > series.parent.filehandle.size:
            raise cut_short(path)
        return
    for page in series:
        if page is None:
            raise lacks_planes(path)
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > page.parent.filehandle.size:
            raise cut_short(Path(page.parent.filehandle.path))
