"""The Import CT volume widget."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.types import FileDialogMode
from magicgui.widgets import FileEdit
from napari.components import ViewerModel

from ...core.notes import Note
from ...core.validation import InputError, check_number
from ...files.lazy import lazy_array, reading
from ...files.picture import Picture
from ...files.raw import RAW_TYPES, RawLayout, read_raw
from ...files.raw_headers import described, header_of
from ...files.slices import folder_images
from ...files.units import LENGTHS, MICROMETRE, in_unit
from ..controls.fields import Choice, NumberEdit
from ..job import Report
from ..layers import PATH_KEY, LayerData
from ..picture_layers import geometry_for, metadata_for
from ..task import Task, one_step
from .with_job import JobWidget

RAW_FILE, FOLDER = "Raw file (.raw, .vol)", "Folder of slices"
KIND_OF_NUMBER = {"u": "unsigned", "i": "signed", "f": "float"}
UNITS = (MICROMETRE, "millimeter", "nanometer")


def _type_name(name: str) -> str:
    return f"{8 * np.dtype(name).itemsize}-bit {KIND_OF_NUMBER[np.dtype(name).kind]}"


def _whole(edit: NumberEdit, least: int = 1) -> int:
    text = edit.value.strip()
    if not text.isdecimal() or int(text) < least:
        raise InputError(f"{edit.label} must be a whole number, {least} or more, not '{text}'.")
    return int(text)


def _length(edit: NumberEdit) -> float | None:
    length = edit.optional_number()
    if length is not None:
        check_number(edit.label, length, positive=True)
    return length


def _read(path: Path, layout: RawLayout | None) -> Picture:
    with reading(path):
        if layout is not None:
            volume = read_raw(path, layout)
            return replace(volume, data=lazy_array(volume.data, path, (1, *layout.shape[1:])))
        image, *others = folder_images(path)
    volume = image.read(True)
    if others or volume.axes.replace("C", "") != "ZYX":
        raise InputError(
            f"{path.name} holds more than one volume. Open one of its files with the VBSeg reader."
        )
    return volume


def _with_voxels(volume: Picture, pixel: float | None, depth: float | None, unit: str) -> Picture:
    """The volume with the entered voxel sizes. Sizes left blank come from its files."""
    stated: Any = volume.unit and in_unit(volume.stated_spacing, volume.unit, unit)
    z, y, x = stated or (None,) * 3
    if pixel or x:
        sizes: Any = depth or z, pixel or y, pixel or x
        return volume.with_spacing(sizes, unit)
    if depth is not None:
        raise InputError("Enter the pixel size as well as the slice distance.")
    volume = volume.with_spacing(None, None)
    return replace(
        volume,
        notes=(
            *volume.notes,
            Note("pixel-size-missing", "No pixel size was given, so lengths are in pixels."),
        ),
    )


def _layer(path: Path, name: str, volume: Picture) -> LayerData:
    data = volume.data
    if "C" in volume.axes:
        data = np.moveaxis(data, volume.axes.index("C"), -1)
    # Unless the volume is RGB, each channel gets its own layer.
    shown = replace(volume, data=data, axes="ZYXC"[: data.ndim])
    if data.ndim == 4 and not volume.rgb:
        shown = replace(shown, data=data[..., 0], axes="ZYX", channel_names=())
    state = geometry_for(shown, 3)
    state |= {"name": name, "rgb": volume.rgb, "metadata": metadata_for(shown, state, {})}
    state["metadata"][PATH_KEY] = str(path)
    if data.ndim > shown.data.ndim:
        state["channel_axis"] = 3
    # The first and last slices of a scan are often air.
    middle = np.asarray(data[len(data) // 2])
    finite = middle[np.isfinite(middle)]
    if finite.size and finite.min() < finite.max() and "C" not in volume.axes:
        state["contrast_limits"] = (float(finite.min()), float(finite.max()))
    return data, state, "image"


def _describe(volume: Picture) -> str:
    slices, height, width = map(volume.size, "ZYX")
    return " ".join([f"Imported {slices} slices, {width} wide and {height} high.", *volume.notes])


class ImportWidget(JobWidget):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.kind = Choice("From", "How the scanner exported the volume.", [RAW_FILE, FOLDER])
        self.file = FileEdit(
            label="File",
            tooltip="The raw volume. The file is not modified.",
            filter="*.raw *.vol;;*",
        )
        self.folder = FileEdit(
            label="Folder",
            tooltip="A folder of numbered TIFF, PNG, JPEG or BMP slices, or a DICOM series.",
            mode=FileDialogMode("d"),
        )
        log = "You can find it in the scanner's log file."
        self.columns = NumberEdit("Width", f"The number of pixels in a row (x). {log}")
        self.rows = NumberEdit("Height", f"The number of rows in a slice (y). {log}")
        self.slices = NumberEdit("Slices", f"The number of slices (z). {log}")
        types = [(_type_name(name), name) for name in RAW_TYPES]
        self.dtype = Choice("Type", "The data type of the voxels.", types, value="uint16")
        self.byte_order = Choice(
            "Byte order",
            "Nearly always little-endian. Try the other if the slices look like noise.",
            [("Little-endian", "little"), ("Big-endian", "big")],
        )
        self.header = NumberEdit(
            "Header (bytes)", "The number of bytes before the first voxel.", RawLayout.header
        )
        self.pixel = NumberEdit(
            "Pixel size",
            "The width of a voxel. Leave it blank to read it from the slices.",
            blank="optional",
        )
        self.depth = NumberEdit(
            "Slice distance",
            "The distance between the centres of neighbouring slices. In CT it usually equals the "
            "pixel size. Leave it blank to read it from the slices.",
            blank="optional",
        )
        units = [(LENGTHS[unit][1], unit) for unit in UNITS]
        self.unit = Choice("Unit", "The unit of the two sizes above.", units)
        self.run_button.text = "Import"
        self.run_button.tooltip = "Slices are read only as they are needed."
        for edit in (self.file, self.folder):
            edit.choose_btn.text = "…"
            edit.line_edit.min_width = 40
        self._raw_only = [self.file, self.columns, self.rows, self.slices]
        self._raw_only += [self.dtype, self.byte_order, self.header]
        self.arrange([self.kind, self.folder, *self._raw_only, self.pixel, self.depth, self.unit])
        self.kind.changed.connect(self._show_relevant)
        self.file.changed.connect(self._fill_from_header)
        self._show_relevant()

    def _show_relevant(self) -> None:
        self.folder.visible = self.kind.value == FOLDER
        for control in self._raw_only:
            control.visible = self.kind.value == RAW_FILE

    def _fill_from_header(self) -> None:
        with self.reporting():
            path = Path(self.file.line_edit.value).expanduser()
            if not (path.is_file() and (header := header_of(path))):
                return
            layout, volume = described(path, header)
            numbers = *(1, *layout.shape)[-3:], layout.header
            edits = self.slices, self.rows, self.columns, self.header
            for edit, number in zip(edits, numbers, strict=True):
                edit.value = str(number)
            self.dtype.value, self.byte_order.value = layout.dtype, layout.byte_order
            self.unit.value = unit = volume.unit if volume.unit in UNITS else self.unit.value
            z, y, x = in_unit(volume.stated_spacing, volume.unit, unit) or (None,) * 3
            self.pixel.show_number(x if x == y else None)
            self.depth.show_number(z if x == y else None)
            check = " Check the voxel size and its unit." * (x != y or volume.unit is None)
            self.say(f"Filled in from {header.name}.{check}")

    def _source(self) -> tuple[Path, RawLayout | None]:
        is_raw = self.kind.value == RAW_FILE
        text = (self.file if is_raw else self.folder).line_edit.value
        if not text.strip():
            raise InputError(f"Choose a {'file' if is_raw else 'folder'} to import.")
        path = Path(text).expanduser().absolute()
        if not is_raw:
            return path, None
        width, height, slices = map(_whole, (self.columns, self.rows, self.slices))
        stored_as = self.dtype.value, self.byte_order.value, _whole(self.header, 0)
        return path, RawLayout((slices, height, width), *stored_as)

    def launch(self) -> None:
        path, layout = self._source()
        voxels = _length(self.pixel), _length(self.depth), self.unit.value
        name = path.stem if layout else path.name
        steps = one_step("Reading", lambda: _with_voxels(_read(path, layout), *voxels))
        self.start(Task(steps, None, lambda volume: [_layer(path, name, volume)], _describe))

    def finish(self, report: Report) -> None:
        ((data, state, _),) = report.layers
        self.viewer.add_image(data, **state)
