"""A sample of an image that cannot miss a rare phase: every voxel is looked at to choose it."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..core.arrays import Booleans, Floats, Region, loaded
from ..core.steps import Step, Work
from ..core.validation import NothingObserved, as_volume, checked_image, selected
from ..estimate.crops import GAP, Cells, Find, Place, crops_at, fitted_crop, side_by_side
from ..operators.smoothing import local_max, local_min
from .executor import computed, piece, workers
from .grid import cores

# The blocks that are scanned, and the crops that are taken, in planes and in volumes. A crop has
# room for one of those on which a whole image's PSF and classes are selected.
FLAT_BLOCK, DEEP_BLOCK = (1, 1024, 1024), (64, 256, 256)
FLAT_CROP, DEEP_CROP = (1, 128, 128), (38, 46, 46)
# Crops with most edges, for grey values between the extremes, for strokes, and spread evenly to
# keep the sample typical.
BUSY, BETWEEN, PAINTED, SPREAD = 3, 2, 4, 3
# A block offers its flattest place in each of this many ranges of grey.
GREY_BINS = 16
# A place is flat if its surroundings vary by no more than this many times the block's median.
FLAT_ENOUGH = 1.5
# The steps of Roberts' low-discrepancy sequence in three dimensions.
EVEN_STEPS = (0.8191725134, 0.6710436067, 0.5497004779)


@dataclass
class _Scan:
    """Places in one block, each with its grey value or, if it is ``busy``, its amount of edges."""

    checksum: int
    extremes: list[Find] = field(default_factory=list)
    constants: list[Find] = field(default_factory=list)
    flats: list[Find] = field(default_factory=list)
    busy: list[Find] = field(default_factory=list)
    strokes: dict[int, Place] = field(default_factory=dict)


def _extremes(cells: Cells, grey: Floats, among: Booleans) -> list[Find]:
    """The darkest and the brightest."""
    return [cells.highest(sign * grey, among, grey) for sign in (-1, 1) if among.any()]


def _flats(cells: Cells, among: Booleans, darkest: float, brightest: float) -> list[Find]:
    variation = ndimage.morphological_gradient(cells.median, cells.window)
    is_flat = among & (variation <= FLAT_ENOUGH * np.median(variation[among]))
    bins = np.digitize(cells.smooth, np.linspace(darkest, brightest, GREY_BINS))
    ranges = (is_flat & (bins == own) for own in np.unique(bins[is_flat]))
    return [cells.highest(-variation, own, cells.smooth) for own in ranges]


def _scan(image: Any, mask: Any, strokes: Any, corner: Place, deep: bool) -> _Scan:
    # As one row, since a block at the image's end may have the shape of a colour picture.
    values = checked_image(image.reshape(1, -1)).astype(np.float32).reshape(as_volume(image).shape)
    if mask is not None:
        values[~as_volume(selected(mask))] = np.nan
    cells, scan = Cells(values, deep, corner), _Scan(checksum=0)
    for array in (image, mask, strokes):
        if array is not None:
            scan.checksum = zlib.crc32(np.ascontiguousarray(array).data, scan.checksum)
    is_constant = local_min(cells.is_even, cells.window)
    near_constant = local_max(is_constant, [2 * side - 1 for side in cells.window])
    is_varied = local_min(cells.is_usable, cells.window) & ~near_constant
    scan.constants = _extremes(cells, cells.median, is_constant)
    scan.extremes = _extremes(cells, cells.smooth, is_varied)
    if scan.extremes:
        (darkest, _), (brightest, _) = scan.extremes
        scan.flats = _flats(cells, is_varied, darkest, brightest)
        scan.busy = list(cells.spaced([cells.edges(is_varied)] * BUSY, is_varied))
    if strokes is not None:
        painted = as_volume(strokes)
        for label in np.unique(painted[painted > 0]).tolist():
            places = np.argwhere(painted == label)
            scan.strokes[label] = tuple((places[len(places) // 2] + corner).tolist())
    return scan


def _informative(scans: Sequence[_Scan]) -> list[Place]:
    extremes, constants, flats, busy = (
        [find for scan in scans for find in getattr(scan, kind)]
        for kind in ("extremes", "constants", "flats", "busy")
    )
    chosen = [pick(own) for own in (extremes, constants) if own for pick in (min, max)]
    for _ in range(BETWEEN if flats else 0):
        chosen.append(max(flats, key=lambda flat: min(abs(flat[0] - grey) for grey, _ in chosen)))
    # One stroke of each class comes before a second of any.
    labels = sorted({label for scan in scans for label in scan.strokes})
    painted = [[scan.strokes[label] for scan in scans if label in scan.strokes] for label in labels]
    ranked = sorted((rank, place) for own in painted for rank, place in enumerate(own))
    first = [place for _, place in ranked[: max(PAINTED, len(labels))]]
    return first + [place for _, place in (*sorted(busy)[-BUSY:], *chosen)]


def _spread(scans: Sequence[_Scan], blocks: Sequence[Region]) -> list[Place]:
    """Places in the blocks that have any usable pixel, as evenly as a low-discrepancy set."""
    used = [block for block, scan in zip(blocks, scans, strict=True) if scan.extremes] or blocks
    places = []
    for n in range(SPREAD):
        block = used[(2 * n + 1) * len(used) // (2 * SPREAD)]
        shares = [(0.5 + step * (n + 1)) % 1 for step in EVEN_STEPS]
        sides = zip(block, shares, strict=True)
        places.append(tuple(int(s.start + share * (s.stop - s.start)) for s, share in sides))
    return places


@dataclass(frozen=True)
class Sample:
    """Crops side by side, with masked gaps between; and a ``checksum`` of all the input."""

    images: list[NDArray[Any]]
    mask: NDArray[Any] | None
    strokes: NDArray[Any] | None
    checksum: int
    regions: list[Region]


def sample_of(images: Sequence[Any], mask: Any, strokes: Any, by_plane: bool) -> Work[Sample]:
    """The same crops of each of the channels in ``images``."""
    ndim, shape = images[0].ndim, (1, *images[0].shape)[-3:]
    deep = shape[0] > 1 and not by_plane
    blocks, scans = cores(shape, DEEP_BLOCK if deep else FLAT_BLOCK), []

    def arguments(task: tuple[Any, Region]) -> tuple[Any, ...]:
        image, block = task
        pieces = (piece(array, block[-ndim:]) for array in (image, mask, strokes))
        return *pieces, tuple(part.start for part in block), deep

    tasks = list(product(images, blocks))
    for _, scan in computed(_scan, tasks, arguments, workers()):
        scans.append(scan)
        yield Step("Looking through the image", len(scans) / len(tasks))
    checksum = zlib.crc32(np.array([scan.checksum for scan in scans], "<u4").data)

    size = fitted_crop(DEEP_CROP if deep else FLAT_CROP, shape)
    channels = [scans[first : first + len(blocks)] for first in range(0, len(scans), len(blocks))]
    places = [place for own in channels for place in _informative(own)]
    crops = crops_at([*places, *_spread(channels[0], blocks)], size, shape)
    if len(crops) * math.prod(size) * (1 + GAP / size[-1]) >= math.prod(shape):
        crops = [tuple(slice(0, length) for length in shape)]

    def joined(array: Any) -> Any:
        return side_by_side(np.ma.filled(loaded(array[crop[-ndim:]]), 0) for crop in crops)

    inside = joined(np.broadcast_to(True, images[0].shape) if mask is None else mask)
    for image in images:
        if isinstance(image, np.ma.MaskedArray):
            inside = selected(inside) & ~joined(np.ma.getmaskarray(image))
    if not selected(inside).any():
        raise NothingObserved("The mask is empty, or too thin to find a sample of the image in.")
    painted = None if strokes is None else joined(strokes)
    return Sample(list(map(joined, images)), inside, painted, checksum, crops)
