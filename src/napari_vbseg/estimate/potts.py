"""The Potts field, fitted to the fineness of the structure and to which classes touch."""

from functools import reduce

import numpy as np

from ..backend import pixelwise
from ..core.arrays import Booleans, Floats, Integers
from ..models.markov_field import MarkovField, ring

# Each pair is the value for the finest and for the coarsest structure. They were chosen on the
# tuning scenes of benchmarks/segmentation.py, where a fixed middle value costs up to a third
# more errors on fine or on coarse structure.
# The log odds that two touching pixels share a class: regions about 5 and 35 pixels across.
ODDS = (1.6, 3.6)
# The energy of a pixel whose neighbours are all of another class.
STRENGTH = (3.5, 8.0)
NEAR_SIGMA = (0.7, 1.15)
# A field strong enough to keep regions pure also shrinks small ones. Repulsion from a wider ring
# cancels most of that surface tension, and leaves a cost on rough borders.
REPULSION = (0.3, 0.7)
FAR_SIGMA = 3.0

# Before any labels are known.
FIRST_COARSENESS = 0.4
# Correlated noise has spots of its own, which a weaker field would keep as specks.
STREAKY_COARSENESS = 0.5
# Two classes that touch less often than this share of chance are held apart.
RARE_CONTACT = 0.7
# From twice the usual cost on, a border gives way to a layer of a third class.
MAX_AVERSION = 3.0
# Neighbours that give no class this probability leave a pixel undecided.
CERTAIN = 0.95
# Pseudo-counts of border pixels that need no bonus, so that a handful of real ones cannot set it.
FEW_PIXELS = 10.0
# With more, a class would bubble up wherever the data say little.
MAX_BONUS = 0.8


def contacts(labels: Integers, inside: Booleans, coupling: Floats, classes: int) -> Floats:
    """(K, K), how often each pair of classes shares a face."""
    counts = np.zeros(classes**2)
    for axis in np.flatnonzero(coupling):
        along, kept = np.moveaxis(labels, axis, 0), np.moveaxis(inside, axis, 0)
        one, other, kept = along[1:], along[:-1], kept[1:] & kept[:-1]
        # Most pairs are alike, and are counted faster than they are gathered.
        unlike = kept & (one != other)
        pairs = np.bincount(one[unlike] * np.int16(classes) + other[unlike], minlength=classes**2)
        kept ^= unlike
        pairs[:: classes + 1] = [np.count_nonzero(kept & (one == k)) for k in range(classes)]
        counts += coupling[axis] * pairs
    table = counts.reshape(classes, classes)
    return table + table.T


def potts_field(
    coupling: Floats,
    classes: int,
    table: Floats | None = None,
    strength: float | None = None,
    streaky: bool = False,
) -> MarkovField:
    """The field (equation 4) for a ``table`` of `contacts`. A given ``strength`` is kept.

    ``streaky`` noise is strongly correlated.
    """
    unlike = 1 - np.eye(classes)
    coarseness, aversion = FIRST_COARSENESS, unlike
    if table is not None:
        borders = table * unlike + 0.01
        partners = max(np.count_nonzero(table.sum(axis=1)) - 1, 1)
        odds = np.log(partners * (np.trace(table) + 1) / borders.sum())
        coarseness = float(np.interp(odds, ODDS, (0, 1)))
        coarseness = max(coarseness, STREAKY_COARSENESS * streaky)
        share = borders / borders.sum(axis=1, keepdims=True)
        rarity = np.log(RARE_CONTACT / (partners * np.maximum(share, share.T)))
        aversion = unlike * np.clip(1 + rarity, 1, MAX_AVERSION)
    usual, sigma, repulsion = (
        float(np.interp(coarseness, (0, 1), ends)) for ends in (STRENGTH, NEAR_SIGMA, REPULSION)
    )
    links = np.array([-(aversion + repulsion * unlike), repulsion * unlike])
    rings = np.array([ring(coupling, sigma), ring(coupling, FAR_SIGMA)])
    return MarkovField(rings, links * (usual if strength is None else strength), shares=True)


def fitted_unary_potentials(probability: Floats, context: Floats, inside: Booleans) -> Floats:
    """A bonus for each class, with which the field neither grows nor shrinks it along borders.

    Surface tension alone makes small objects smaller and their levels more extreme. This is the
    pseudo-likelihood estimate of the unary potentials, where the neighbours do not decide.
    """

    def is_undecided(*own: Floats) -> Booleans:
        top = reduce(np.maximum, own)
        return np.greater(sum(np.exp(each - top) for each in own), 1 / CERTAIN)

    border = np.flatnonzero(inside & pixelwise(is_undecided, *context))
    odds = context.reshape(len(context), -1).take(border, axis=1)
    odds = np.exp(odds - odds.max(axis=0))
    wanted = probability.reshape(len(odds), -1).take(border, axis=1).sum(axis=1, dtype=float)
    factors = np.ones(len(odds))
    for _ in range(12):
        totals = np.einsum("k,kn->n", factors.astype(odds.dtype), odds)
        expected = factors * (odds / totals).sum(axis=1)
        factors *= (wanted + FEW_PIXELS) / (expected + FEW_PIXELS)
    bonus = np.log(factors)
    commonest = np.argmax(probability.sum(axis=(1, 2, 3)))
    return np.clip(bonus - bonus[commonest], -MAX_BONUS, MAX_BONUS)
