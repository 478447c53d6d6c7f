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
from .zarrs import is_zarr, zarr_images

TIFF_ENDINGS = (".tif", ".tiff", ".btf", ".tf2", ".tf8")


def _npy_images(path: Path) -> list[StoredImage]:
    def read(pixels: bool) -> Picture:
        return stored_picture(path, np.lib.format.open_memmap(path, mode="r"))

    return [StoredImage((path,), read)]


READERS: dict[str, Callable[[Path], list[StoredImage]]] = {
    **dict.fromkeys(TIFF_ENDINGS, tiff_images),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp"), bitmap_images),
    COMPANION_ENDING: companion_images,
    ".npy": _npy_images,
}


def _read(path: Path, image: StoredImage, pixels: bool) -> Picture:
    with reading(path):
        return image.read(pixels)


def file_images(path: Path) -> list[StoredImage]:
    """The images of one file or Zarr folder. There is at least one."""
    with reading(path):
        reader = zarr_images if is_zarr(path) else READERS.get(path.suffix.lower())
        if reader is None:
            raise InputError(
                f"{path.name} is not of a kind that can be read: TIFF, OME-Zarr, PNG, JPEG, BMP, "
                "NPY, or a .raw or .vol volume. Export it as OME-TIFF."
            )
        if path.is_file() and not path.stat().st_size:
            raise InputError(f"{path.name} is empty: it has 0 bytes.")
        return [replace(image, read=partial(_read, path, image)) for image in reader(path)]


def largest(images: list[StoredImage]) -> StoredImage:
    return max(images, key=lambda image: image.size)
