"""The text files that describe a raw volume: VGStudio's .vgi, MetaImage's .mhd and NRRD's .nhdr."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from ..core.validation import InputError
from .lazy import reading
from .picture import Picture
from .raw import RAW_ENDINGS, RawLayout, read_raw
from .units import calibrated

# The types of C by which MetaImage and NRRD name their voxels.
C_TYPES = {"char": "int8", "short": "int16", "int": "int32", "long": "int32"}
C_TYPES |= {"float": "float32", "double": "float64"}
LONGEST_HEADER = 2**20


class RawHeader(NamedTuple):
    """A volume as its header gives it, with ``shape`` and ``steps`` in the order x, y, z.

    ``skipped`` is the number of bytes before the voxels, or -1 if they are the file's last.
    """

    file: str
    shape: Sequence[float]
    dtype: str
    is_big_endian: bool
    skipped: int
    steps: Sequence[float]
    unit: str | None


def _fields(text: str, separator: str) -> dict[str, str]:
    pairs = (line.partition(separator) for line in text.splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def _numbers(text: str) -> list[float]:
    return [float(own) for own in re.split(r"[\s,]+", text.strip()) if own]


def _c_type(name: str) -> str:
    name = re.sub(r"^met_|^signed |_t$|(?<=short) int", "", name.lower()).replace("unsigned ", "u")
    sign = "u" * name.startswith("u")
    return sign + C_TYPES.get(name.removeprefix("u"), name.removeprefix("u"))


def _vgi(text: str) -> RawHeader:
    parts = re.split(r"^\s*[\[{]\s*(\w+)\s*[\]}]", text, flags=re.MULTILINE)
    sections = {a.lower(): _fields(b, "=") for a, b in zip(parts[1::2], parts[2::2], strict=True)}
    # The representation is how the volume is shown, which may be another type than the file's.
    own = sections.get("representation", {}) | sections["file1"]
    kind, geometry = own["datatype"].lower(), sections.get("geometry", {})
    prefix = "float" if "float" in kind else "int" if kind.startswith("signed") else "uint"
    return RawHeader(
        own.get("name", ""),
        _numbers(own["size"]),
        prefix + own["bitsperelement"],
        "big" in own.get("endian", "").lower(),
        int(own.get("skipheader", 0)),
        _numbers(geometry.get("resolution", "")),
        geometry.get("unit"),
    )


def _mhd(text: str) -> RawHeader:
    """MetaImage has no unit. Programs that write it mean millimetres."""
    own = _fields(text, "=")
    if own.get("compresseddata", "").lower() == "true":
        raise InputError("its voxels are compressed")
    order = own.get("binarydatabyteordermsb") or own.get("elementbyteordermsb", "")
    steps = _numbers(own.get("elementspacing") or own.get("elementsize", ""))
    return RawHeader(
        own["elementdatafile"],
        _numbers(own["dimsize"]),
        _c_type(own["elementtype"]),
        order.lower() == "true",
        int(own.get("headersize", 0)),
        steps,
        "mm" if set(steps) != {1} else None,
    )


def _nhdr(text: str) -> RawHeader:
    own = _fields(text, ":")
    if own["encoding"] != "raw":
        raise InputError("its voxels are compressed or are text")
    vectors = re.findall(r"\((.*?)\)", own.get("space directions", ""))
    units = re.findall(r'"(.*?)"', own.get("space units") or own.get("units", ""))
    lengths = [float(f"{np.linalg.norm(_numbers(vector)):.9g}") for vector in vectors]
    return RawHeader(
        own.get("data file") or own["datafile"],
        _numbers(own["sizes"]),
        _c_type(own["type"]),
        own.get("endian") == "big",
        int(own.get("byte skip") or own.get("byteskip", "0")),
        lengths or _numbers(own.get("spacings", "")),
        units[0] if len(set(units)) == 1 else None,
    )


PARSERS: dict[str, Callable[[str], RawHeader]] = {".vgi": _vgi, ".mhd": _mhd, ".nhdr": _nhdr}


def _beside(path: Path, endings: Sequence[str]) -> Path | None:
    stems = path.stem, path.name
    names = (stem + own for stem in stems for end in endings for own in (end, end.upper()))
    return next(filter(Path.is_file, map(path.with_name, names)), None)


def header_of(volume: Path) -> Path | None:
    """The header that lies beside a raw volume, under the same name."""
    return _beside(volume, list(PARSERS))


def _parsed(header: Path) -> RawHeader:
    with reading(header), header.open("rb") as file:
        text = file.read(LONGEST_HEADER)
    try:
        # Scanners' programs write the µ of a unit in either encoding.
        decoded = text.replace("µ".encode(), b"u").decode("latin-1")
        return PARSERS[header.suffix.lower()](decoded)
    except (KeyError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"The header {header.name} cannot be used: {cause}.") from error


def volume_of(header: Path) -> Path:
    """The file that a header describes. It is only looked for in the header's folder."""
    named = header.parent / PureWindowsPath(_parsed(header).file).name
    if found := named if named.is_file() else _beside(header, RAW_ENDINGS):
        return found
    raise InputError(f"The volume that {header.name} describes is not in its folder.")


def described(volume: Path, header: Path) -> tuple[RawLayout, Picture]:
    """The layout that a header gives, and the volume with its voxel size."""
    own = _parsed(header)
    try:
        stored = (
            tuple(map(int, own.shape[::-1])),
            own.dtype,
            "big" if own.is_big_endian else "little",
        )
        spare = max(volume.stat().st_size - RawLayout(*stored).file_size, 0)
        layout = RawLayout(*stored, spare if own.skipped == -1 else own.skipped)
        picture = read_raw(volume, layout)
    except InputError as error:
        raise InputError(f"The header {header.name} does not fit. {error}") from error
    steps = zip("XYZ", own.steps, strict=False)
    return layout, calibrated(picture, {role: (step, own.unit) for role, step in steps})
