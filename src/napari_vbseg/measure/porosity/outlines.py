"""Which void is a pore's, and its outline. A crack thinner than a voxel has one too."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...core.arrays import Booleans, Floats, Integers
from ...estimate.outlier_bodies import FRINGE as PHASE_FRINGE
from ...estimate.outlier_bodies import WIDE
from ...estimate.partial_volume.fit import PartialVolume
from ...estimate.partial_volume.scan import Scan
from ...estimate.partial_volume.shares import softened
from ...operators.distances import distance_to
from ...operators.smoothing import local_max
from ...operators.stencil import extents_of, reaching

# Shares are kept in this many steps, so that they pack as small whole numbers.
SHARE_STEPS = 255
# A ridge ends at half the height of the share next to it, and holds at least this share.
LEAST_SHARE = 0.04
# A ridge of this many blur widths is a sheet, and is outlined whole although it is not all void.
SHEET_WIDTHS = 7
# A pore that is drawn stays while its dip reaches this share of what a new one needs.
KEPT = 0.8
# All of a pore's void lies within this many voxels of its outline.
FRINGE = 2
# Refining moves a wall by less than this many voxels, so what it adds further off is another pore.
WALL_REACH = 3.0


@dataclass(frozen=True)
class Voids:
    outlines: Booleans
    shares: Floats

    def with_edits(self, scan: Scan, given: Booleans, edited: Booleans) -> "Voids":
        """Edits overrule the grey values, and an erased pore takes with it what it had grown by."""
        if not edited.any():
            return self
        to_erased = distance_to(edited & ~given, np.ones(3))
        orphaned = (to_erased <= WALL_REACH) & (to_erased < distance_to(given, np.ones(3)))
        outlines = np.where(edited | orphaned, given, self.outlines)
        shares = np.where(edited | orphaned, given, self.shares)
        return Voids(outlines, shares * scan.grown(outlines, FRINGE))


def zones_round(numbered: Integers, linked: Booleans) -> Integers:
    """Pores' numbers, spread along the ``linked`` axes over the rest of their void."""
    for _ in range(FRINGE):
        grown = local_max(numbered, np.where(linked, 3, 1))
        numbered = np.where(numbered > 0, numbered, grown)
    return numbered


def _finds(fit: PartialVolume, shares: Floats) -> Booleans:
    """The middles of the voids that the noise, the streaks and the rings cannot explain."""
    scan = fit.scan
    responses = fit.detector.responses(fit.residual() - scan.blurred(shares * fit.contrast))
    strengths = fit.detector.strengths(responses, fit.contrast, fit.contrast)[0]
    # On the flank of a larger pore, the dip is that pore's.
    dip = -responses[0]
    deepest = scan.grown((strengths >= KEPT) & (dip == scan.grown(dip)))
    # Texture can drown the dip of a wide pore, which is beyond doubt all the same.
    is_wide = ~scan.grown(~scan.pores, 2 * scan.widths)
    # So can its own edges, if they are sharper than the PSF. It then shows at its wall.
    has_wall = scan.pores & scan.grown(strengths >= 1)
    return deepest | is_wide | has_wall | (scan.blurred(scan.known) < 0.5)


def _holding(scan: Scan, region: Booleans, finds: Booleans) -> Booleans:
    pieces = ndimage.label(region, scan.links)[0]
    return reaching(pieces, finds)[pieces]


def _fullest(zones: Integers, shares: Floats, soft: Floats, room: Booleans) -> Booleans:
    """In each zone, as many of the emptiest voxels as it has void, and at least one."""
    counts = np.maximum(np.bincount(zones.ravel(), shares.ravel()), 1)
    voxels = np.flatnonzero((zones > 0) & room)
    voxels = voxels[np.lexsort((-(soft + shares).flat[voxels], zones.flat[voxels]))]
    own = zones.flat[voxels]
    rank = np.arange(len(own)) - np.searchsorted(own, own)
    chosen = np.zeros(zones.shape, bool)
    chosen.flat[voxels[rank + 0.5 < counts[own]]] = True
    return chosen


def _sheets(scan: Scan, ridges: Booleans, soft: Floats) -> Booleans:
    """The long ridges that are nowhere half void, with their links to any pore."""
    regions = ndimage.label(ridges & ~scan.grown(soft > 0.5), scan.links)[0]
    is_long = extents_of(regions).max(axis=1, initial=0) >= SHEET_WIDTHS * scan.widths.max()
    sheets = np.append(False, is_long)[regions]
    return ndimage.binary_dilation(sheets, scan.links, FRINGE + 1, mask=ridges)


def specks_of(fit: PartialVolume) -> Booleans:
    """The dense specks, but for the bright fringe with which phase contrast lines a wide pore."""
    scan = fit.scan
    wide = ~scan.grown(~scan.pores, WIDE // 2)
    return _holding(scan, fit.dense, ~scan.grown(wide, WIDE // 2 + PHASE_FRINGE))


def voids_of(fit: PartialVolume, part: Booleans) -> Voids:
    """The pores of a ``part``, all of which a fit has seen."""
    scan = fit.scan
    # The void in the outermost voxels is the air's, except where a pore was labelled.
    air = (scan.labels == 1) & ~scan.pores
    room = ndimage.binary_erosion(part & ~air, scan.links, border_value=1) | scan.pores
    shares = fit.shares[0] * (part & (~scan.grown(air) | scan.grown(scan.pores)))
    soft = softened(scan, shares)
    ridges = room & (soft > np.maximum(scan.grown(soft) / 2, LEAST_SHARE))
    finds = _finds(fit, shares)
    ridges = _holding(scan, ridges | room & (shares > 0.5), finds)
    zones = zones_round(ndimage.label(ridges, scan.links)[0], scan.coupling > 0)
    outlines = _fullest(zones, shares * room, soft, room) | _sheets(scan, ridges, soft)
    outlines = _holding(scan, outlines, finds)
    return Voids(outlines, shares * room * scan.grown(outlines, FRINGE))
