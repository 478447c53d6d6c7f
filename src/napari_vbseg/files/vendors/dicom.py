"""DICOM. A slice stands for the whole series that it forms with the files beside it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.validation import InputError
from ..lazy import reading
from ..picture import UNKNOWN, Picture
from ..stored import StoredImage
from ..units import Measure
from .planes import SAMPLES, Place, library, planar_images

DICOM_ENDINGS = (".dcm", ".dicom", ".diconde", ".ima")
# Steps between slices that differ by less than this share differ only by rounding.
SAME_STEP = 0.1


class _Frame(NamedTuple):
    """A plane: where it is stored, how deep it lies in mm, and the scale of its values."""

    path: Path
    number: int
    depth: float | None
    slope: float
    intercept: float


def is_dicom(path: Path) -> bool:
    """By its ending, or by its mark, since scanners often write files without one."""
    if path.suffix[1:].isalpha() or path.name == "DICOMDIR" or not path.is_file():
        return path.suffix.lower() in DICOM_ENDINGS
    with suppress(OSError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False


def _stated(header: Any, frame: int, keyword: str) -> Any:
    """A field of a frame, which a file of many frames keeps in one of its functional groups."""
    own = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    groups = (*own, *header.get("SharedFunctionalGroupsSequence", []))
    found = (x.value for group in groups for x in group.iterall() if x.keyword == keyword)
    return next(found, header.get(keyword))


def _frame(path: Path, header: Any, number: int) -> _Frame:
    stated = partial(_stated, header, number)
    position, turn = stated("ImagePositionPatient"), stated("ImageOrientationPatient")
    normal = np.cross(turn[:3], turn[3:]) if turn else (0, 0, 1)
    depth = float(np.dot(normal, np.array(position, float))) if position else None
    scale = float(stated("RescaleSlope") or 1), float(stated("RescaleIntercept") or 0)
    return _Frame(path, number, depth, *scale)


def _planes(frames: Sequence[_Frame], places: Sequence[Place]) -> list[Any]:
    planes = []
    for own in (frames[sum(place.values())] for place in places):
        with reading(own.path):
            try:
                values = library("pydicom.pixels", own.path).pixel_array(own.path, index=own.number)
            except RuntimeError as error:
                raise InputError(
                    f"{own.path.name} cannot be decompressed. Install a further decoder, such as "
                    "the package python-gdcm, or export it uncompressed."
                ) from error
        planes.append(values * own.slope + own.intercept)
    return planes


def _step(frames: Sequence[_Frame]) -> float:
    steps = np.diff([own.depth or 0.0 for own in frames])
    usual = np.quantile(steps, 0.5, method="lower")
    for place in np.flatnonzero(np.abs(steps - usual) >= SAME_STEP * usual)[:1]:
        raise InputError(
            f"The slices are not evenly spaced: {frames[place + 1].path.name} lies "
            f"{steps[place]:.4g} mm from {frames[place].path.name}. Slices are missing, or the "
            "series holds several volumes."
        )
    return float(f"{steps.mean():.9g}")


def _read(header: Any, frames: Sequence[_Frame], axis: str, pixels: bool) -> Picture:
    sizes = {axis: len(frames), "Y": header.Rows, "X": header.Columns}
    sizes |= {SAMPLES: 3} if header.SamplesPerPixel == 3 else {}
    is_scaled = any((own.slope, own.intercept) != (1, 0) for own in frames)
    dtype = library("pydicom.pixels.utils", frames[0].path).pixel_dtype
    stored = np.float32 if is_scaled or "PixelRepresentation" not in header else dtype(header)
    steps = dict(zip("YX", _stated(header, 0, "PixelSpacing") or (), strict=False))
    steps["Z"] = _step(frames) if axis == "Z" else _stated(header, 0, "SpacingBetweenSlices") or 0
    measures: dict[str, Measure] = {role: (float(own), "mm") for role, own in steps.items()}
    (image,) = planar_images(frames[0].path, sizes, stored, partial(_planes, frames), measures)
    return image.read(pixels)


def _image(headers: dict[Path, Any]) -> StoredImage:
    frames = [
        _frame(path, header, number)
        for path, header in headers.items()
        for number in range(int(header.get("NumberOfFrames") or 1))
    ]
    is_volume = len({own.depth for own in frames}) > 1
    frames.sort(key=lambda own: own.depth or 0)
    header, files = headers[frames[0].path], tuple(dict.fromkeys(own.path for own in frames))
    image = StoredImage(files, partial(_read, header, frames, "Z" if is_volume else UNKNOWN))
    return replace(image, name=str(header.get("SeriesDescription") or ""))


def _header(path: Path) -> Any:
    with reading(path):
        header = library("pydicom", path).dcmread(path, stop_before_pixels=True)
    if "Rows" not in header:
        raise InputError(f"{path.name} is a DICOM file without an image.")
    return header


def _series_of(header: Any) -> tuple[Any, ...] | None:
    """What the slices of one volume share; None for a file that is no slice."""
    if not header.get("ImagePositionPatient") or int(header.get("NumberOfFrames") or 1) > 1:
        return None
    turn = np.round(np.array(header.get("ImageOrientationPatient") or (), float), 3)
    return header.get("SeriesInstanceUID"), header.Rows, header.Columns, *turn


@lru_cache(maxsize=2)
def _volumes_in(folder: Path, changed: int) -> dict[Any, StoredImage]:
    """Kept until the folder has ``changed``, since each of its files asks for them."""
    groups = defaultdict[Any, dict[Path, Any]](dict)
    for path in filter(is_dicom, sorted(folder.iterdir())):
        # A damaged file is reported when it is read itself, or as a gap in its series.
        with suppress(InputError), reading(path):
            if series := _series_of(header := _header(path)):
                groups[series][path] = header
    places = {
        key: {str(x.ImagePositionPatient) for x in own.values()} for key, own in groups.items()
    }
    return {key: _image(own) for key, own in groups.items() if len(places[key]) > 1}


def dicom_images(path: Path) -> list[StoredImage]:
    header = _header(path)
    series = _series_of(header)
    volume = series and _volumes_in(path.parent, path.parent.stat().st_mtime_ns).get(series)
    return [volume or _image({path: header})]
