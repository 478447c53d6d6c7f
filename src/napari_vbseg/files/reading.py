"""Reading any input: a file, an OME-Zarr, a raw volume or a folder of slices."""

import os
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.notes import Note
from ..core.saving import PathLike
from ..core.validation import InputError
from .colours import as_shown
from .formats import TIFF_ENDINGS, file_images, largest
from .lazy import reading
from .picture import Picture
from .raw import RAW_ENDINGS, RawLayout, read_raw
from .raw_headers import PARSERS, described, header_of, volume_of
from .slices import folder_images
from .stored import Record, StoredImage
from .tiffs import tiff_record
from .zarrs import is_zarr, zarr_record


def _existing(path: PathLike) -> Path:
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on names that are too long)
        raise InputError(f"{os.fspath(path)} does not exist.")
    return Path(path).absolute()


def read_record(path: Path) -> Record:
    """What `write_picture` kept in a file beyond OME's own fields."""
    with reading(path):
        if is_zarr(path):
            return zarr_record(path)
        return tiff_record(path) if path.suffix.lower() in TIFF_ENDINGS else {}


def stored_images(path: PathLike, raw: RawLayout | None = None) -> list[StoredImage]:
    """The images of any input, of which no pixel is read yet."""
    path = _existing(path)
    header: Path | None
    with reading(path):
        if path.is_dir() and not is_zarr(path):
            return folder_images(path)
    if path.suffix.lower() in PARSERS:
        path, header = volume_of(path), path
    elif path.suffix.lower() in RAW_ENDINGS:
        header = header_of(path) if raw is None else None
    else:
        return file_images(path)

    def read(pixels: bool) -> Picture:
        with reading(path):
            return described(path, header)[1] if header else read_raw(path, raw)

    return [StoredImage((path,), read, companion=header)]


def chosen_series(path: Path, images: Sequence[StoredImage], series: int | str) -> StoredImage:
    """The image with this number, counted from 0, or this name."""
    for number, image in enumerate(images):
        if series == (image.name if isinstance(series, str) else number):
            return image
    listed = ", ".join(f"{n} ({own.name})" if own.name else str(n) for n, own in enumerate(images))
    raise InputError(
        f"{path.name} has no series {series!r}. It has {textwrap.shorten(listed, 300)}."
    )


def picture_from(image: StoredImage) -> Picture:
    picture = image.read(True)
    with reading(image.files[0]):
        # What `write_picture` was told is colour stays so, like the input that it came from.
        return picture if picture.rgb and read_record(image.files[0]) else as_shown(picture)


def list_series(path: PathLike) -> list[str]:
    """The name of each image in a file, such as a stage position or a well; "" if it has none."""
    return [image.name for image in stored_images(path)]


def read_picture(
    path: PathLike, *, raw: RawLayout | None = None, series: int | str | None = None
) -> Picture:
    """An image with the axes and voxel size that its file states.

    Parameters
    ----------
    path
        A TIFF, PNG, JPEG, BMP or NPY file, an OME-Zarr, a .raw or .vol volume, or a folder of
        slices, which is taken as one volume. With the extra "formats", also a CZI, ND2, LIF, DICOM,
        NIfTI or MRC file.
    raw
        The layout of a .raw or .vol volume, if no header file lies beside it. Other inputs
        ignore it.
    series
        Which of the file's images to read: its name in `list_series`, or its place there, from 0.
        Without it, the largest of a TIFF or the first of another file is read, with a note.

    Returns
    -------
    Picture
        Its data is a NumPy array, a read-only memory map or a dask array.

    Raises
    ------
    InputError
        If the input cannot be read. Lazy data raises it too, on meeting a damaged part.
    """
    images = stored_images(path, raw)
    if series is not None:
        return picture_from(chosen_series(Path(path), images, series))
    picture = picture_from(image := largest(images))
    if len(images) == 1:
        return picture
    note = Note(
        "several-series",
        f"The file holds {len(images)} images: number {images.index(image) + 1} is read. "
        f"Choose another with series=0 to {len(images) - 1}.",
    )
    return replace(picture, notes=(note, *picture.notes))


def _only_image(path: PathLike, name: str) -> StoredImage:
    image, *others = stored_images(path)
    if others:
        raise InputError(
            f"{Path(path).name} holds {len(others) + 1} images. Save the {name} alone."
        )
    return image


def read_frames(path: PathLike) -> Any:
    """The array of a detector's flats or darks."""
    return picture_from(_only_image(path, "frames")).data


def read_psf(path: PathLike) -> Picture:
    return picture_from(_only_image(path, "PSF"))


def _is_jpeg(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (".jpg", ".jpeg")


def read_mask(path: PathLike) -> Picture:
    """A picture that is 0 outside the mask: where it is black, transparent or a palette's first."""
    picture = _only_image(path, "mask").read(True)
    shown = as_shown(picture)
    if shown.rgb and picture.palette is not None:
        return replace(picture, palette=None)
    if shown.rgb:
        data, axes = shown.data.max(axis=shown.axes.index("C")), shown.axes.replace("C", "")
        shown = replace(shown, data=data, axes=axes, rgb=False, channel_names=())
    if _is_jpeg(path):
        # Compression leaves faint ripples on the black side of each edge.
        return replace(shown, data=shown.data > shown.data.max() / 2)
    if picture.alpha is not None and not picture.alpha.all():
        inside = (picture.alpha > 0) & (shown.data > 0)
        # A mask may also be painted in black on a transparent layer.
        return replace(shown, data=inside if inside.any() else picture.alpha > 0)
    return shown


def read_strokes(path: PathLike) -> Picture:
    """A picture of class numbers. A palette only shows them."""
    picture = as_shown(replace(_only_image(path, "strokes").read(True), palette=None))
    if picture.rgb or _is_jpeg(path):
        raise InputError(
            f"{Path(path).name} is a {'colour' if picture.rgb else 'JPEG'} image, but strokes must "
            "be exact class numbers. Save them as a grey or an indexed (palette) PNG or TIFF."
        )
    if picture.alpha is None:
        return picture
    return replace(picture, data=picture.data * (picture.alpha > 0))


def read_metadata(path: PathLike) -> dict[str, Any] | None:
    """The ``metadata`` that `write_picture` stored in a file; None if there is none."""
    return read_record(_existing(path)).get("metadata")
