"""The calibration that ImageJ keeps in a TIFF's description, and that of plain TIFF."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import RESUNIT

from ..core.notes import Note
from .lazy import placeholder
from .picture import Picture
from .units import Measure, converted, length_unit

# Programs write these dots per inch when they know nothing of the specimen.
DEFAULT_DPI = (72, 96, 144, 150, 300, 600)
RESOLUTION_UNITS: dict[int, str] = {
    RESUNIT.INCH: "inch",
    RESUNIT.CENTIMETER: "centimeter",
    RESUNIT.MILLIMETER: "millimeter",
    RESUNIT.MICROMETER: "micrometer",
}
# ImageJ's number for the calibration function c0 + c1 x, and the line that makes 16 bits signed.
STRAIGHT_LINE, SIGNED_16_BIT = 0, (-32768, 1)


def resolution(page: Any, unit: str | None) -> dict[str, Measure]:
    tags = {role: page.tags.valueof(f"{role}Resolution", (0, 0)) for role in "YX"}
    sizes = {role: length / dots for role, (dots, length) in tags.items() if dots and length}
    if length_unit(unit) in ("inch", "centimeter") and "X" in sizes:
        dpi = 1 / converted(sizes["X"], str(length_unit(unit)), "inch")
        if sizes["X"] == 1 or any(math.isclose(dpi, d, rel_tol=1e-3) for d in DEFAULT_DPI):
            return {}
    return {role: (size, unit) for role, size in sizes.items()}


def imagej_measures(page: Any, entries: Mapping[str, Any]) -> dict[str, Measure]:
    unit = entries.get("unit", RESOLUTION_UNITS.get(page.tags.valueof("ResolutionUnit")))
    measures = resolution(page, unit)
    if "yunit" in entries and "Y" in measures:
        measures["Y"] = (measures["Y"][0], entries["yunit"])
    # In a calibrated stack, ImageJ leaves out a spacing of 1.
    is_stack = entries.get("slices", entries.get("images", 1)) > 1
    is_stack &= "slices" in entries or not {"frames", "channels"} & set(entries)
    if "spacing" in entries or (is_stack and "unit" in entries):
        measures["Z"] = (float(entries.get("spacing", 1)), entries.get("zunit", unit))
    if "finterval" in entries:
        measures["T"] = (float(entries["finterval"]), entries.get("tunit", "s"))
    return measures


def imagej_values(picture: Picture, entries: Mapping[str, Any], pixels: bool) -> Picture:
    """With the values that ImageJ shows, which stores signed and scaled ones as unsigned."""
    data = picture.data
    line = float(entries.get("c0", 0)), float(entries.get("c1", 1))
    if "cf" not in entries or data.dtype.kind != "u" or picture.rgb:
        return picture
    if entries["cf"] != STRAIGHT_LINE:
        note = Note(
            "calibration-ignored",
            "ImageJ's calibration of the grey values is not linear, so the stored ones are used.",
        )
        return replace(picture, notes=(*picture.notes, note))
    if line == (0, 1):
        return picture
    is_signed = line == SIGNED_16_BIT and data.dtype.itemsize == 2
    dtype = np.int16 if is_signed else np.float32
    if not pixels:
        return replace(picture, data=placeholder(data.shape, dtype))
    data = (line[0] + line[1] * data.astype(np.float64)).astype(dtype)
    note = Note(
        "calibration-applied",
        f"The values follow ImageJ's calibration: {line[0]:g} + {line[1]:g} times those stored.",
    )
    return replace(picture, data=data, notes=picture.notes + (note,) * (not is_signed))
