"""What the readers of the optional formats share: their import, and images made of planes."""

import importlib
import itertools
import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...core.validation import InputError
from ..lazy import PIECE_BYTES, placeholder, reading
from ..picture import ROLES, UNKNOWN, Picture, StatedOptics
from ..stored import StoredImage, stored_picture
from ..units import Measure, calibrated

# The axis of a pixel's red, green and blue.
SAMPLES = "S"
# A large image is read in blocks of this size, for each of which its file is opened.
BLOCK_BYTES = PIECE_BYTES // 4

# A plane's index along each of the other axes.
Place = Mapping[str, int]
PlaneReader = Callable[[Sequence[Place]], Sequence[NDArray[Any]]]


def library(name: str, path: Path) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"Reading {path.name} needs the package {name.split('.')[0]}. Install it with the "
            'extra "formats": run pip install ".[formats]" in the folder of napari-vbseg.'
        ) from error


def _block(
    path: Path, read: PlaneReader, fixed: Place, spans: Mapping[str, range], dtype: DTypeLike
) -> NDArray[Any]:
    indices = itertools.product(*spans.values())
    with reading(path):
        planes = np.array(
            read([{**fixed, **dict(zip(spans, own, strict=True))} for own in indices])
        )
    return planes.reshape(*map(len, spans.values()), *planes.shape[1:]).astype(dtype, copy=False)


def _stack(block: Callable[..., Any], outer: Place, like: NDArray[Any]) -> Any:
    """An array ``like`` this one: loaded if it is small, and otherwise lazy."""
    if like.nbytes <= PIECE_BYTES or not outer:
        return block({axis: range(size) for axis, size in outer.items()}).reshape(like.shape)
    import dask.array as da

    run = max(BLOCK_BYTES * math.prod(outer.values()) // like.nbytes, 1)
    sides = (*[1] * (len(outer) - 1), run, *like.shape[len(outer) :])
    chunks, name, tasks = da.core.normalize_chunks(sides, like.shape), uuid.uuid4().hex, {}
    regions = da.core.slices_from_chunks(chunks)
    for place, region in zip(np.ndindex(*map(len, chunks)), regions, strict=True):
        spans = {axis: range(own.start, own.stop) for axis, own in zip(outer, region, strict=False)}
        tasks[name, *place] = (partial(block, spans),)
    return da.Array(tasks, name, chunks, like.dtype)


def planar_images(
    path: Path,
    sizes: Mapping[str, int],
    dtype: DTypeLike,
    read: PlaneReader,
    measures: Mapping[str, Measure],
    names: Sequence[str] = (),
    optics: StatedOptics | None = None,
    name: str = "",
) -> list[StoredImage]:
    """An image for each place along the axes that a picture has no role for, such as positions.

    ``sizes`` has the length of each axis. Those of a plane come last: two, and any `SAMPLES`.
    """
    is_rgb = SAMPLES in sizes
    inner = list(sizes)[-2 - is_rgb :]
    roles = {*ROLES, UNKNOWN} - {"C" * is_rgb}
    outer = {a: n for a, n in sizes.items() if a not in inner and a in roles and n > 1}
    apart = {a: n for a, n in sizes.items() if a not in inner and a not in roles and n > 1}
    like = placeholder((*outer.values(), *(sizes[axis] for axis in inner)), dtype)
    axes = "".join([*outer, *inner]).replace(SAMPLES, "C")

    def picture_at(fixed: Place, pixels: bool) -> Picture:
        block = partial(_block, path, read, fixed, dtype=dtype)
        picture = stored_picture(path, _stack(block, outer, like) if pixels else like, axes)
        is_named = any(names) and len(names) == picture.size("C") and not is_rgb
        picture = replace(picture, channel_names=tuple(names) * is_named, rgb=is_rgb, optics=optics)
        return calibrated(picture, measures)

    images = []
    for index in np.ndindex(*apart.values()):
        fixed = dict(zip(apart, index, strict=True))
        title = " ".join([name, *(f"{axis}{n}" for axis, n in fixed.items())]).strip()
        images.append(StoredImage((path,), partial(picture_at, fixed), title))
    return images
