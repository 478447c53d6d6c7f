"""Weighted sums over each pixel's neighbours: for the Potts field and for Gauss-Markov pixels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from ..backend import bare_kernel, kernel, launch
from ..core.arrays import Floats, Integers
from ..operators.separable import filter_row

# No neighbour is farther than this many pixels along an axis.
REACH = 4
# Smaller weights, relative to the centre's, are dropped.
NEGLIGIBLE = 0.1
MEAN_FIELD_STEPS = 4


def ring(coupling: Floats, sigma: float) -> Floats:
    """Gaussian weights along each axis, (3, 2 REACH + 1), with 1 in the middle.

    Along an axis of long voxels each step counts for less, in proportion to its face's area.
    """
    steps = np.abs(np.arange(-REACH, REACH + 1))
    profile = np.exp(-0.5 * (steps / sigma) ** 2)
    return (profile * (profile >= NEGLIGIBLE)) * coupling[:, None] ** (steps**2)


@dataclass(frozen=True)
class MarkovField:
    """Rings of neighbours, each with weights that sum to 1 and leave out the pixel itself.

    ``links[j, k, l]`` is what class k gains where all of ring j is of class l. If the fields
    are ``shares``, which add up to 1, the last need not be filtered.
    """

    rings: Floats
    links: Floats
    shares: bool = False

    def around(self, fields: Floats) -> tuple[Floats, Floats]:
        """What the neighbours' ``fields`` give each class, and each class's product with that."""
        classes, depth, height, _ = fields.shape
        totals = self.rings.sum(axis=2).prod(axis=1) - 1
        links, base = self.links, np.zeros(classes, np.float32)
        if self.shares:
            links, base = (
                links[..., :-1] - links[..., -1:],
                links[..., -1].sum(0).astype(np.float32),
            )
        links = (links / totals[:, None, None]).astype(np.float32)
        rings = self.rings.astype(np.float32), np.count_nonzero(self.rings, axis=2) // 2
        context = np.empty_like(fields)
        products = np.empty((depth * height, classes), np.float32)
        fields = np.ascontiguousarray(fields)
        launch(_neighbour_sums, fields.shape[1:], fields, *rings, links, base, context, products)
        return context, products.sum(axis=0, dtype=float)

    def marginals(self, logits: Floats) -> Floats:
        """The mean field of labels whose own log likelihoods are the ``logits``."""
        probability = softmax(logits, axis=0)
        for _ in range(MEAN_FIELD_STEPS):
            # All pixels move at once, and would oscillate in full steps.
            probability += softmax(logits + self.around(probability)[0], axis=0)
            probability /= 2
        return softmax(logits + self.around(probability)[0], axis=0)


@bare_kernel
def _add_neighbours(out: Floats, around: Floats, own: Floats, weight: np.float32) -> None:
    for x in range(len(out)):
        out[x] += weight * (around[x] - own[x])


@kernel
def _neighbour_sums(
    first: int,
    last: int,
    fields: Floats,
    rings: Floats,
    reaches: Integers,
    links: Floats,
    base: Floats,
    context: Floats,
    products: Floats,
) -> None:
    classes, depth, height, width = fields.shape
    span, flat, filtered = 2 * REACH + 1, fields.reshape(classes, -1), links.shape[2]
    recent = np.empty((filtered, len(rings), span * width), np.float32)
    line, around = np.empty(width + span, np.float32), np.empty(width, np.float32)
    starts = np.empty(span, np.int64)
    for row in range(first, last):
        z, y = divmod(row, height)
        site = z, y, row == first or y == 0
        for k in range(classes):
            context[k, z, y] = base[k]
        for j in range(len(rings)):
            across = rings[j, 0, REACH - reaches[j, 0] : REACH + reaches[j, 0] + 1]
            down = rings[j, 1, REACH - reaches[j, 1] : REACH + reaches[j, 1] + 1]
            along = rings[j, 2, REACH - reaches[j, 2] : REACH + reaches[j, 2] + 1]
            for other in range(filtered):
                scratch = recent[other, j], line, starts
                filter_row(
                    around,
                    flat[other],
                    (depth, height, width),
                    site,
                    (across, down, along),
                    scratch,
                )
                for k in range(classes):
                    if links[j, k, other] != 0:
                        _add_neighbours(
                            context[k, z, y], around, fields[other, z, y], links[j, k, other]
                        )
        for k in range(classes):
            here, given, total = fields[k, z, y], context[k, z, y], np.float32(0)
            for x in range(width):
                total += here[x] * given[x]
            products[row, k] = total
