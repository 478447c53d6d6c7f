"""Reading TIFF: plain, ImageJ and OME, of either byte order."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from ..core.notes import Note
from .colours import with_palette, without_alpha
from .imagej import RESOLUTION_UNITS, imagej_measures, imagej_values, resolution
from .lazy import PIECE_BYTES, lazy_array, placeholder
from .ome import OmeImage, companion_of, ome_images, record_in, xml_in
from .picture import UNKNOWN, Picture
from .stored import (
    Record,
    StoredImage,
    as_recorded,
    as_written,
    in_series,
    stored_picture,
    with_unit,
)
from .tiff_checks import check_planes, check_structure, lacks_planes
from .units import MICROMETRE, calibrated

# tifffile's letter for an axis of stage positions.
POSITIONS = "R"
UNLISTED = Note(
    "file-not-in-metadata",
    "Its OME metadata do not name this file, which may have been renamed. It is read without its "
    "axes and voxel size.",
)


@dataclass(frozen=True)
class _Series:
    """A series as an array. It holds no open file when pickled, so it can go to a cluster."""

    path: Path
    options: Mapping[str, Any]
    index: int = 0

    def open(self) -> Any:
        return tifffile.TiffFile(self.path, **self.options)

    @cached_property
    def array(self) -> Any:
        """A memory map if the pixels lie in one run, and else a Zarr array."""
        import zarr

        with self.open() as tiff:
            series = tiff.series[self.index]
            if series.dataoffset is None or series.is_multifile:
                return zarr.open_array(series.aszarr(level=0), mode="r")
            dtype = series.dtype.newbyteorder(tiff.byteorder)
            return np.memmap(self.path, dtype, "r", series.dataoffset, series.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Series, (self.path, self.options, self.index)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def __getitem__(self, index: Any) -> Any:
        return self.array[index]


def _values(source: _Series, tiff: Any, series: Any) -> Any:
    if series.nbytes <= PIECE_BYTES:
        return series.asarray()
    # Converting the values of a memory map would load them all.
    is_converted = tiff.is_imagej and "cf" in tiff.imagej_metadata
    if isinstance(source.array, np.memmap) and not is_converted:
        return source.array
    # Strips are often a single row, which is too little for a task.
    page = series.keyframe
    sides = {"Y": page.tilelength, "X": page.tilewidth} if page.is_tiled else {}
    chunks = [sides.get(axis, -1 if axis in "YXS" else 1) for axis in series.axes]
    return lazy_array(source, source.path, tuple(chunks))


def _axes(tiff: Any, series: Any) -> str:
    """The series' axes, with the samples of a pixel as channels."""
    # By default tifffile has stored any array of three or four planes as colour.
    unstated = series.kind == "shaped" and "axes" not in tiff.shaped_metadata[0]
    if "C" in series.axes or (unstated and "SYX" in series.axes):
        return series.axes.replace("S", UNKNOWN)
    return series.axes.replace("S", "C")


def _described(picture: Picture, tiff: Any, page: Any, ome: OmeImage | None) -> Picture:
    """The picture with the voxel size and channel names of its series."""
    if ome is not None:
        if any(ome.channel_names) and len(ome.channel_names) == picture.size("C"):
            picture = replace(picture, channel_names=ome.channel_names)
        return calibrated(picture, ome.measures)
    if tiff.is_imagej:
        return calibrated(picture, imagej_measures(page, tiff.imagej_metadata))
    unit = RESOLUTION_UNITS.get(page.resolutionunit)
    picture = calibrated(picture, resolution(page, unit) if unit else {})
    # Inches and centimetres are all that the tags offer, whatever the size of the specimen.
    return with_unit(picture, MICROMETRE)


def _coloured(picture: Picture, tiff: Any, series: Any) -> Picture:
    page = series.keyframe
    if "S" in series.axes and "C" not in series.axes and "C" in picture.axes:
        if page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)):
            picture = without_alpha(picture)
        is_colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
        return replace(picture, rgb=is_colour and picture.size("C") == 3)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        note = Note(
            "inverted-display",
            "The file asks for high values to be shown dark. Its values are used as stored.",
        )
        return replace(picture, notes=(*picture.notes, note))
    # Microscopy software uses a palette only to display measured values.
    is_measured = tiff.is_imagej or tiff.is_ome or page.bitspersample > 8 or "C" in picture.axes
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None or is_measured:
        return picture
    # The standard asks for 16-bit colours, and some programs write 8-bit ones.
    palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
    return with_palette(picture, palette.astype(np.uint8))


def _read_series(
    source: _Series,
    pixels: bool,
    *,
    position: int | None = None,
    ome: OmeImage | None = None,
    notes: tuple[Note, ...] = (),
) -> Picture:
    path, record = source.path, record_in(ome.root) if ome else {}
    with source.open() as tiff:
        series = tiff.series[source.index]
        check_planes(path, tiff, series)
        # Where tifffile cannot follow the XML, it offers all of the file's pages instead.
        if ome and series.kind != "ome":
            if ome.number is not None or len(ome.files) > 1:
                raise lacks_planes(path)
            ome = None
        data = _values(source, tiff, series) if pixels else placeholder(series.shape, series.dtype)
        axes = _axes(tiff, series)
        if position is not None:
            data = data[(slice(None),) * axes.index(POSITIONS) + (position,)]
            axes = axes.replace(POSITIONS, "")
        picture = stored_picture(path, *as_written(data, axes, record, pixels))
        picture = _described(replace(picture, notes=notes), tiff, series.keyframe, ome)
        picture = _coloured(picture, tiff, series)
        if tiff.is_imagej:
            picture = imagej_values(picture, tiff.imagej_metadata, pixels)
    return as_recorded(picture, record)


def _read_ome(path: Path, image: OmeImage, pixels: bool) -> Picture:
    if missing := [file for file in image.files if not file.exists()]:
        raise lacks_planes(path, missing)
    # A file's own idea of its series must not take the place of the XML.
    options = {"omexml": image.xml, "is_shaped": False, "is_mmstack": False}
    return _read_series(_Series(image.files[0], options), pixels, ome=image)


def _stored_ome(path: Path, holder: Path, images: list[OmeImage]) -> list[StoredImage]:
    """Those of the ``images`` in the XML of ``holder`` that have a plane at ``path``."""
    first = next((own for own in images if any(file.exists() for file in own.files)), None)
    return [
        StoredImage(
            own.files,
            partial(_read_ome, path, own),
            own.element.get("Name", ""),
            math.prod(int(own.pixels.attrib[f"Size{role}"]) for role in "TCZYX"),
            own.key,
            own.number,
            own is first or holder != path,
            None if holder in own.files else holder,
        )
        for own in images
        if path in own.files
    ]


def _plain_images(path: Path, tiff: Any, notes: tuple[Note, ...]) -> list[StoredImage]:
    # A stack that was written a plane at a time is marked as one image for each plane.
    is_stack = (
        tiff.is_shaped
        and not tiff.is_ome
        and len(tiff.series) > 1
        and len({(series.shape, series.dtype) for series in tiff.series}) == 1
        and len(tiff.series[0]) == 1
    )
    # tifffile would follow OME-XML that does not describe this file into other files.
    source = _Series(path, {"is_ome": False} | ({"is_shaped": False} if is_stack else {}))
    with source.open() as whole:
        found = list(enumerate(whole.series))
        # Thumbnails are marked as reduced.
        found = [(n, series) for n, series in found if not series.keyframe.is_reduced] or found
    images = []
    for index, series in found:
        count = series.sizes.get(tifffile.TIFF.AXES_NAMES[POSITIONS])
        for position in [None] if count is None else range(count):
            read = partial(
                _read_series, replace(source, index=index), position=position, notes=notes
            )
            images.append(StoredImage((path,), read, series.name, series.size // (count or 1)))
    return in_series(images)


def tiff_images(path: Path) -> list[StoredImage]:
    """The images that have a plane in this file, each at its finest level."""
    notes: tuple[Note, ...] = ()
    # tifffile would extrapolate the pages of a ScanImage file, and not look for the last one.
    with tifffile.TiffFile(path, is_scanimage=False) as tiff:
        check_structure(path, tiff)
        if tiff.ome_metadata:
            root = ElementTree.fromstring(tiff.ome_metadata)
            holder = companion_of(path, root) or path
            whole = root if holder == path else xml_in(holder) if holder.exists() else None
            if whole is None:
                notes = (
                    Note(
                        "companion-missing",
                        f"Its axes and voxel size are in {holder.name}, which is missing.",
                    ),
                )
            elif own := _stored_ome(
                path, holder, ome_images(path, whole, root.get("UUID"), holder)
            ):
                return own
            else:
                notes = (UNLISTED,)
        return _plain_images(path, tiff, notes)


def companion_images(path: Path) -> list[StoredImage]:
    """The images that a companion file describes."""
    images = ome_images(path, ElementTree.parse(path).getroot(), None, path)
    return [own for image in images for own in _stored_ome(image.files[0], path, [image])]


def tiff_record(path: Path) -> Record:
    root = xml_in(path)
    return {} if root is None else record_in(root)
