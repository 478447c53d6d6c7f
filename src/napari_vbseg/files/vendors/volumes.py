"""NIfTI and MRC. Their voxels stay in the file's order, and are not turned to an anatomical one."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..lazy import cut_short, placeholder
from ..picture import UNKNOWN, Picture
from ..stored import StoredImage, stored_picture
from ..units import Measure, calibrated
from .planes import library


def _decimal(size: Any) -> float:
    """The shortest number that gives this 32-bit one: 0.1, and not 0.100000001."""
    return float(str(np.float32(size)))


def _read_nifti(path: Path, pixels: bool) -> Picture:
    image = library("nibabel", path).load(path, mmap="r")
    stored, (length, time) = image.dataobj, image.header.get_xyzt_units()
    dtype = stored.dtype if (stored.slope, stored.inter) == (1, 0) else np.dtype(np.float32)
    if not pixels:
        data = placeholder(stored.shape, dtype)
    else:
        data = stored.get_unscaled() if dtype is stored.dtype else np.asarray(stored, dtype)
    # The first axis varies fastest, and axes of length 1 only keep the place of later ones.
    roles = zip("XYZTC".ljust(data.ndim, UNKNOWN), data.shape, strict=False)
    axes = "".join(role if size > 1 or role in "XY" else UNKNOWN for role, size in roles)
    units = [None if length == "unknown" else length] * 3 + [time]
    steps = zip("XYZT", map(_decimal, image.header.get_zooms()), units, strict=False)
    measures = {role: (step, unit) for role, step, unit in steps}
    return calibrated(stored_picture(path, data.T, axes[::-1]), measures)


def nifti_images(path: Path) -> list[StoredImage]:
    library("nibabel", path)
    return [StoredImage((path,), partial(_read_nifti, path))]


def mrc_images(path: Path) -> list[StoredImage]:
    """The planes of what the header calls a stack of images may or may not be depths."""
    mrcfile = library("mrcfile", path)

    def read(pixels: bool) -> Picture:
        with mrcfile.mmap(path, permissive=True) as file:
            data, header = file.data, file.header
            if data is None:
                raise cut_short(path)
            sizes = zip("XYZ", file.voxel_size.item(), strict=True)
            measures: dict[str, Measure] = {a: (_decimal(size), "angstrom") for a, size in sizes}
            axes = "".join(" XYZ"[header[name]] for name in ("maps", "mapr", "mapc"))
            axes = axes if set(axes) == set("XYZ") and data.ndim > 2 else "ZYX"
            axes = axes.replace("Z", UNKNOWN) if file.is_image_stack() else axes
        return calibrated(stored_picture(path, data, (UNKNOWN + axes)[-data.ndim :]), measures)

    return [StoredImage((path,), read)]
