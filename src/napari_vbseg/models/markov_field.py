"""Weighted sums over each pixel's neighbours: for the Potts field and for Gauss-Markov pixels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from ..backend import (
    Scratch,
    bare_kernel,
    cached_property,
    columns,
    empty_like,
    launch,
    row_sums,
    store_sum,
    totals,
)
from ..core.arrays import Floats, Integers
from ..operators.separable import filter_plan, filter_strip
from ..operators.strips import Strips, strip_at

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

    @cached_property
    def _terms(self) -> tuple[Floats, Integers, Floats, Floats]:
        sums = self.rings.sum(axis=2).prod(axis=1) - 1
        links, base = self.links, np.zeros_like(self.links[0, 0])
        if self.shares:
            links, base = links[..., :-1] - links[..., -1:], links[..., -1].sum(0)
        rings, links, base = (
            own.astype(np.float32) for own in (self.rings, links / sums[:, None, None], base)
        )
        return rings, np.count_nonzero(rings, axis=2) // 2, links, base

    def around(self, fields: Floats) -> tuple[Floats, Floats]:
        """What the neighbours' ``fields`` give each class, and each class's product with that."""
        classes, (rings, reaches, *links) = len(fields), self._terms
        strips, work, width = filter_plan(fields.shape[1:], (2 * reaches.max(axis=0) + 1).tolist())
        context, products = empty_like(fields), row_sums(fields, work, classes)
        flat, out = (own.ravel().reshape(classes, -1) for own in (fields, context))
        scratch = Scratch(3 + len(rings) * classes, width)
        launch(_neighbour_sums, work, flat, strips, rings, reaches, *links, scratch, out, products)
        return context, totals(products)

    def marginals(self, logits: Floats) -> Floats:
        """The mean field of labels whose own log likelihoods are the ``logits``."""
        probability = softmax(logits, axis=0)
        for _ in range(MEAN_FIELD_STEPS):
            # All pixels move at once, and would oscillate in full steps.
            probability += softmax(logits + self.around(probability)[0], axis=0)
            probability /= 2
        return softmax(logits + self.around(probability)[0], axis=0)


@bare_kernel
def _neighbour_sums(
    first: int,
    last: int,
    fields: Floats,
    strips: Strips,
    rings: Floats,
    reaches: Integers,
    links: Floats,
    base: Floats,
    scratch: Floats,
    context: Floats,
    products: Floats,
) -> None:
    """Each class's field is flat. The ``scratch`` has three rows, and one for each filter."""
    classes, filtered = len(context), links.shape[2]
    for number in range(first, last):
        z, y, start, stop = strip_at(number, strips)
        site, width = (z, y, number == first or y == 0), stop - start
        around = scratch[2, :width]
        for k in range(classes):
            given = context[k, start:]
            for x in columns(width):
                given[x] = base[k]
        for j in range(len(rings)):
            taps = (
                rings[j, 0, REACH - reaches[j, 0] : REACH + reaches[j, 0] + 1],
                rings[j, 1, REACH - reaches[j, 1] : REACH + reaches[j, 1] + 1],
                rings[j, 2, REACH - reaches[j, 2] : REACH + reaches[j, 2] + 1],
            )
            for other in range(filtered):
                recent, own = scratch[3 + j * filtered + other], fields[other, start:]
                filter_strip(around, fields[other], strips, site, taps, recent, scratch)
                for k in range(classes):
                    given, link = context[k, start:], links[j, k, other]
                    if link != 0:
                        for x in columns(width):
                            given[x] += link * (around[x] - own[x])
        for k in range(classes):
            own, given, total = fields[k, start:], context[k, start:], np.float32(0)
            for x in columns(width):
                total += own[x] * given[x]
            store_sum(products[number], k, total)
