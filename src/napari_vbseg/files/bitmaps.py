"""Reading PNG, JPEG and BMP. Their dots per inch are for printing, and are no voxel size."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from ..core.validation import InputError
from .colours import with_palette, without_alpha
from .lazy import cut_short, placeholder
from .picture import Picture
from .stored import StoredImage, in_series

# Some programs append a little to a PNG file after its end mark.
PNG_TAIL_BYTES = 2**16


def _check_png_end(path: Path) -> None:
    with path.open("rb") as file:
        file.seek(-min(PNG_TAIL_BYTES, path.stat().st_size), os.SEEK_END)
        if b"\0\0\0\0IEND" not in file.read():
            raise cut_short(path)


def _as_stored(path: Path, image: ImageFile.ImageFile, pixels: bool) -> Picture:
    bands = len(image.getbands())
    if not pixels:
        shape = (image.height, image.width, bands)[: 2 if bands == 1 else 3]
        data = placeholder(shape, np.asarray(Image.new(image.mode, (1, 1))).dtype)
    elif image.format == "PNG" and bands > 1 and ";16" in str(image.tile[0].args):
        # Pillow would cut 16-bit colour to 8 bits.
        data = imagecodecs.png_decode(path.read_bytes())
    else:
        data = np.asarray(image)
    return Picture(data, "YXC"[: data.ndim])


def _open(path: Path) -> ImageFile.ImageFile:
    try:
        return Image.open(path, formats=("PNG", "JPEG", "BMP"))
    except Image.DecompressionBombError:
        raise InputError(f"{path.name} has too many pixels for its format. Use TIFF.") from None
    except UnidentifiedImageError:
        raise InputError(f"{path.name} is damaged, or is not a PNG, JPEG or BMP image.") from None


def _read_frame(path: Path, frame: int, pixels: bool) -> Picture:
    with _open(path) as image:
        if frame:
            image.seek(frame)
        picture = _as_stored(path, image, pixels)
        if image.mode == "P" and image.palette is not None:
            # Unlike `getpalette`, this decodes no pixels.
            swatch = Image.new("P", (1, 1))
            swatch.putpalette(image.palette.palette, image.palette.rawmode or "RGB")
            return with_palette(picture, np.array(swatch.getpalette(), np.uint8).reshape(-1, 3))
        if image.mode == "CMYK":
            return replace(picture, channel_names=("cyan", "magenta", "yellow", "black"))
    if picture.size("C") in (2, 4):
        picture = without_alpha(picture)
    return replace(picture, rgb=picture.size("C") == 3)


def bitmap_images(path: Path) -> list[StoredImage]:
    """Each frame of an animated PNG is an image. Further frames of a JPEG are previews."""
    with _open(path) as image:
        count = getattr(image, "n_frames", 1) if image.format == "PNG" else 1
        if image.format == "PNG":
            _check_png_end(path)
    return in_series([StoredImage((path,), partial(_read_frame, path, n)) for n in range(count)])
