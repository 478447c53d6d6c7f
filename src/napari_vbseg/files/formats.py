"""Which reader takes which file."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..core.validation import InputError
from .bitmaps import bitmap_images
from .lazy import reading
from .ome import COMPANION_ENDING
from .picture import Picture
from .stored import StoredImage, stored_picture
from .tiffs import companion_images, tiff_images
from .vendors.dicom import dicom_images, is_dicom
from .vendors.microscopes import czi_images, lif_images, nd2_images
from .vendors.volumes import mrc_images, nifti_images
from .zarrs import is_zarr, zarr_images

TIFF_ENDINGS = (".tif", ".tiff", ".btf", ".tf2", ".tf8")


def _npy_images(path: Path) -> list[StoredImage]:
    def read(pixels: bool) -> Picture:
        return stored_picture(path, np.lib.format.open_memmap(path, mode="r"))

    return [StoredImage((path,), read)]


Reader = Callable[[Path], list[StoredImage]]
READERS: dict[str, Reader] = {
    **dict.fromkeys(TIFF_ENDINGS, tiff_images),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp"), bitmap_images),
    COMPANION_ENDING: companion_images,
    ".npy": _npy_images,
    ".czi": czi_images,
    ".nd2": nd2_images,
    ".lif": lif_images,
    **dict.fromkeys((".nii", ".nii.gz"), nifti_images),
    **dict.fromkeys((".mrc", ".mrcs"), mrc_images),
}


def reader_of(path: Path) -> Reader | None:
    """Of a single file."""
    endings = path.suffix, "".join(path.suffixes[-2:])
    known = (READERS[own] for own in map(str.lower, endings) if own in READERS)
    return next(known, None) or (dicom_images if is_dicom(path) else None)


def _read(path: Path, image: StoredImage, pixels: bool) -> Picture:
    with reading(path):
        return image.read(pixels)


def file_images(path: Path) -> list[StoredImage]:
    """The images of one file or Zarr folder. There is at least one."""
    with reading(path):
        reader = zarr_images if is_zarr(path) else reader_of(path)
        if reader is None:
            raise InputError(
                f"{path.name} is not of a kind that can be read: TIFF, OME-Zarr, PNG, JPEG, BMP, "
                "NPY, CZI, ND2, LIF, DICOM, NIfTI, MRC, or a .raw or .vol volume. Export it as "
                "OME-TIFF."
            )
        if path.is_file() and not path.stat().st_size:
            raise InputError(f"{path.name} is empty: it has 0 bytes.")
        return [replace(image, read=partial(_read, path, image)) for image in reader(path)]


def largest(images: list[StoredImage]) -> StoredImage:
    return max(images, key=lambda image: image.size)
