"""Whether the numbers of a label image name classes, or the objects of an instance map."""

import math
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from itertools import chain
from typing import Any

import numpy as np
from scipy.ndimage import find_objects
from skimage.measure import label

from ...core.arrays import Integers, is_dask, loaded
from ...models.options import MAX_CLASSES

BLOCK_VOXELS = 2**18
# The pieces of a larger image are found on every second, third, ... voxel.
MAX_VOXELS = 8_000_000
# An object lies in one piece, and a class in many. This mean share of a label in its largest piece
# still allows one object in two to be cut in half.
IN_ONE_PIECE = 0.75
BINARY_VALUES = (1, 255)


class LabelKind(Enum):
    # The lowest label is the background, and 0 is outside a mask.
    CLASSES = auto()
    # The same, where the labels could also be objects that lie in a row.
    LAYERS = auto()
    # 0 is the background.
    CLASSES_ON_ZERO = auto()
    INSTANCES = auto()


def _blocks(labels: Any) -> Iterator[Integers]:
    if is_dask(labels):
        yield from (loaded(labels.blocks[at]) for at in np.ndindex(labels.numblocks))
        return
    step = max(BLOCK_VOXELS // math.prod(labels.shape[1:]), 2)
    yield from (loaded(labels[at : at + step]) for at in range(0, labels.shape[0], step))


def _borders(labels: Any) -> Counter[tuple[int, int]]:
    """Each pair of labels that touch, with the number of their faces within the planes.

    Some tools number each plane anew, so faces between planes say nothing about a background.
    Counting ends once there are more labels than there can be classes.
    """
    faces = Counter[tuple[int, int]]()
    for block in _blocks(labels):
        faces[(int(block.flat[0]),) * 2] += 0
        for axis in range(block.ndim):
            values = np.moveaxis(block, axis, 0)
            differ = values[1:] != values[:-1]
            pairs = np.sort([values[1:][differ], values[:-1][differ]], axis=0)
            present, ranks = np.unique(pairs, return_inverse=True)
            if len(present) > MAX_CLASSES + 1:
                return Counter({(own, own): 0 for own in present.tolist()})
            counts = np.bincount(np.ravel_multi_index(tuple(ranks), (len(present) or 1,) * 2))
            for code in np.flatnonzero(counts):
                low, high = present[list(divmod(code, len(present)))].tolist()
                faces[int(low), int(high)] += int(counts[code]) * (axis >= block.ndim - 2)
    return faces


def fullest(images: Any) -> Any:
    """Of several label images, that with the most labels."""
    first, *others = images
    if not others:
        return first
    return max(first, *others, key=lambda image: len(set(chain(*_borders(image)))))


def _thinned(image: Any) -> Integers:
    step = math.ceil(math.sqrt(math.prod(image.shape) / MAX_VOXELS))
    return np.asarray(loaded(image[..., ::step, ::step]))


def _share_in_one_piece(labels: Integers) -> float:
    """The share of a label's voxels that its largest piece holds, on average."""
    pieces = label(labels, connectivity=labels.ndim)
    sizes = np.bincount(pieces.ravel())
    numbers = np.zeros(len(sizes), labels.dtype)
    numbers[pieces] = labels
    by_label = [sizes[1:][numbers[1:] == own] for own in np.unique(numbers[1:])]
    return float(np.mean([own.max() / own.sum() for own in by_label] or 0))


def _surrounds(labels: Integers, lowest: int) -> bool:
    """Whether a label reaches as far as all others do, on every side, as a background would."""
    return find_objects(labels == lowest, 1) == find_objects(labels > 0, 1)


def kind_of(image: Any) -> LabelKind:
    faces = _borders(image)
    labels = set(chain(*faces))
    present = sorted(own for own in labels if own > 0)
    if len(present) > MAX_CLASSES:
        return LabelKind.INSTANCES
    if len(present) < 2:
        is_numbered = len(labels) == 2 and not labels & set(BINARY_VALUES)
        is_alone = is_numbered and _share_in_one_piece(_thinned(image)) == 1
        return LabelKind.INSTANCES if is_alone else LabelKind.CLASSES
    lowest, *others = present
    zero_others, lowest_others = (sum(faces[own, x] for x in others) for own in (0, lowest))
    thinned = _thinned(image)
    # A background borders on the other labels more than 0 does.
    if (0 not in labels or lowest_others > zero_others) and _surrounds(thinned, lowest):
        return LabelKind.CLASSES
    if _share_in_one_piece(thinned) >= IN_ONE_PIECE:
        # In a sheet of cells three meet at a corner. A layer meets only the next.
        is_layered = 0 not in labels and all(high - low <= 1 for low, high in faces)
        return LabelKind.LAYERS if is_layered else LabelKind.INSTANCES
    is_on_zero = lowest_others < min(faces[0, lowest], zero_others)
    return LabelKind.CLASSES_ON_ZERO if is_on_zero else LabelKind.CLASSES
