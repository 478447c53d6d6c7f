"""Lengths and times as files spell them, and the calibration that they give a picture."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..core.notes import Note
from .picture import Picture

# A number and the spelling of its unit, as found in a file.
Measure = tuple[float, str | None]

MICROMETRE = "micrometer"
# For each OME-Zarr name: its length in micrometres, its OME-XML symbol, and other spellings.
LENGTHS: dict[str, tuple[float, str, tuple[str, ...]]] = {
    "picometer": (1e-6, "pm", ()),
    "angstrom": (1e-4, "Å", ("\\u00c5", "\\u212b", "ångström")),
    "nanometer": (1e-3, "nm", ()),
    MICROMETRE: (1.0, "µm", ("um", "micron", "microns", "\\u00b5m", "\\u03bcm")),
    "millimeter": (1e3, "mm", ()),
    "centimeter": (1e4, "cm", ()),
    "inch": (25400.0, "in", ("inches",)),
    "meter": (1e6, "m", ()),
}
SECONDS = {
    spelling.casefold(): seconds
    for seconds, spellings in [
        (1e-9, "ns nanosecond"),
        (1e-6, "µs us \\u00b5s usec microsecond"),
        (1e-3, "ms msec millisecond"),
        (1.0, "s sec second seconds"),
        (60.0, "min minute minutes"),
        (3600.0, "h hr hour hours"),
        (86400.0, "d day days"),
    ]
    for spelling in spellings.split()
}
NO_UNIT = {"", "pixel", "pixels", "px", "reference frame"}

PIXEL_UNIT = "px"
# A voxel size that came without a unit.
UNNAMED_UNIT = "scale units"


def length_unit(spelling: str | None) -> str | None:
    """The OME-Zarr name of a length, or None if it is no known length."""
    wanted = str(spelling).strip().casefold().replace("metre", "meter")
    for name, (_, symbol, others) in LENGTHS.items():
        if wanted in (name, f"{name}s", symbol.casefold(), *others):
            return name
    return None


def converted(length: float, unit: str, to: str) -> float:
    """A length in another unit, rounded so that 0.29 µm is 290 nm and not 289.99999999999994."""
    return length if unit == to else float(f"{length * LENGTHS[unit][0] / LENGTHS[to][0]:.15g}")


def in_unit(sizes: Any, unit: str | None, to: str | None) -> Any:
    """Lengths in another unit, if both units are known. None stays None."""
    if not (sizes and unit and to):
        return sizes
    return tuple(size and converted(size, unit, to) for size in sizes)


def calibrated(picture: Picture, measures: Mapping[str, Measure]) -> Picture:
    """The picture with the step along each of T, Z, Y and X that its file states."""
    # A negative step only says that the axis runs the other way.
    given = {
        role: (abs(step), unit)
        for role, (step, unit) in measures.items()
        if math.isfinite(step) and step
    }
    if "T" in given and (seconds := SECONDS.get(str(given["T"][1]).casefold())):
        picture = replace(picture, interval=given["T"][0] * seconds)
    if "X" not in given:
        if "Z" in given and picture.may_have_depth and given["Z"][0] != 1:
            note = Note(
                "pixel-size-missing",
                "The distance between planes is given but not the pixel size, so it is not used.",
            )
            return replace(picture, notes=(*picture.notes, note))
        return picture

    spelling = given["X"][1]
    unit = length_unit(spelling)
    if unit is None and (spelling or "").casefold() not in NO_UNIT:
        note = Note("unit-unknown", f"The unit '{spelling}' is not a known length.")
        picture = replace(picture, notes=(*picture.notes, note))

    def size(role: str) -> float:
        length, own_spelling = given.get(role, given["X"])
        own = length_unit(own_spelling)
        return converted(length, own, unit) if own and unit else length

    depth = size("Z") if "Z" in given else None
    if not picture.may_have_depth:
        picture, depth = replace(picture, slice_distance=depth), None
    if unit is None and (depth or 1, size("Y"), size("X")) == (1, 1, 1):
        return picture
    return picture.with_spacing((depth, size("Y"), size("X")), unit)


def unit_symbol(picture: Picture) -> str:
    """A short name for the unit of a picture's voxel size."""
    if picture.unit is not None:
        return LENGTHS[picture.unit][1]
    return PIXEL_UNIT if picture.spacing is None else UNNAMED_UNIT
