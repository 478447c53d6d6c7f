"""Linear indications, joined across the stretches where a crack closes or tilts from the rays."""

from collections.abc import Iterator

import numpy as np
import scipy  # its slow submodules load on first use
from scipy import ndimage
from skimage.draw import line
from skimage.measure import regionprops

from ..core.arrays import Booleans, Integers

# An indication is linear if it is this many times as long as it is wide.
LINEAR = 3.0
# It reaches over a gap of this share of its length, by a bridge of this many pixels' width.
GAP, BRIDGE = 0.5, 5


def _ways(pieces: Integers) -> Iterator[tuple[Integers, Integers]]:
    """The shortest line from each linear piece to each piece within its reach."""
    for piece in regionprops(pieces):
        if piece.axis_major_length < LINEAR * piece.axis_minor_length:
            continue
        reach = int(GAP * piece.axis_major_length)
        y, x = (slice(max(own.start - reach, 0), own.stop + reach) for own in piece.slice)
        near = pieces[y, x]
        gaps, nearest = ndimage.distance_transform_edt(near != piece.label, return_indices=True)
        others = np.unique(near[(near > 0) & (gaps > 0) & (gaps <= reach)])
        for end in ndimage.minimum_position(gaps, near, others) if others.size else ():
            rows, columns = line(*end, *nearest[:, *end])
            yield rows + y.start, columns + x.start


def bridges(found: Booleans, dark: Booleans) -> Booleans:
    """The shortest ways that join the pieces of linear indications and are ``dark`` throughout."""
    (pieces, count), drawn = ndimage.label(found), np.zeros_like(found)
    joined = scipy.cluster.hierarchy.DisjointSet(range(count + 1))
    for way in sorted(_ways(pieces), key=lambda own: len(own[0])):
        drawn[way] |= dark[way].all() and joined.merge(*pieces[way][[0, -1]].tolist())
    return ndimage.maximum_filter(drawn, BRIDGE)
