"""Segmentations in which no class is void: one solid, or the fibres and resin of a composite."""

from dataclasses import replace

import numpy as np
import scipy  # its slow submodules load on first use
from scipy import ndimage

from ...core.arrays import Booleans, Floats
from ...core.notes import Note
from ...methods.segmentation.result import Segmentation

# Resin makes up at least this share of a composite, and no void that is left in one does.
RESIN_SHARE = 0.2
# Fibres of one diameter have neighbours at one distance, where the autocorrelation rises again by
# 0.1 to 0.3. It rises by under 0.03 in sand, electrodes and steel.
PACKED = 0.06
# A fibre's radius is about this share of the distance to its neighbours.
RADIUS = 0.37
# In pixels, the side of the section that is read, and the furthest that neighbours are sought.
SECTION, FURTHEST = 512, 64
COMPOSITE = Note(
    "composite",
    "The image shows packed fibres, so the darkest class was taken for resin, and class 1 was "
    "added for any voids. If it is void itself, give it as the pore class.",
)


def _radial_autocorrelation(grey: Floats, seen: Booleans) -> Floats:
    sums, counts = (scipy.signal.correlate(own, own) for own in (grey, seen.astype(float)))
    y, x = np.ix_(*(np.arange(1 - side, side) for side in grey.shape))
    radius = np.round(np.hypot(y, x)).astype(int).ravel()
    profile = np.bincount(radius, sums.ravel()) / np.maximum(np.bincount(radius, counts.ravel()), 1)
    return profile[: min(FURTHEST, min(grey.shape) // 4)] / max(profile[0], 1e-30)


def _radial_symmetry(grey: Floats, radius: float) -> Floats:
    """Up to 1 in the middle of a bright disc of this radius, and down to -1 in a dark one."""
    slopes = np.tensordot([1, 1j], np.gradient(grey), 1)
    slopes /= np.maximum(np.abs(slopes), np.mean(np.abs(slopes)))
    offsets = np.arange(-int(radius) - 1, int(radius) + 2)
    y, x = np.ix_(offsets, offsets)
    ring = np.maximum(1 - np.abs(np.hypot(y, x) - radius), 0)
    return -scipy.signal.correlate(
        slopes, ring / ring.sum() * np.exp(1j * np.arctan2(x, y)), "same"
    ).real


def _shows_fibres(section: Floats, seen: Booleans) -> bool:
    """Whether a plane is packed with bright discs of one size."""
    if min(section.shape) < FURTHEST // 2 or not seen.any():
        return False
    grey = np.where(seen, section - section[seen].mean(dtype=float), 0)
    grey = ndimage.gaussian_filter(grey, 0.7)
    profile = _radial_autocorrelation(grey, seen)
    trough = int(np.argmax(np.diff(profile) > 0))
    pitch = trough + int(profile[trough : 2 * trough + 1].argmax())
    if not trough or profile[pitch] - profile[trough] < PACKED:
        return False
    # Evenly spaced holes rise too, but there the best discs are dark.
    dark, bright = np.quantile(_radial_symmetry(grey, RADIUS * pitch)[seen], (0.002, 0.998))
    return bool(bright > -dark)


def is_composite(run: Segmentation) -> bool:
    """Whether the darkest class is the resin between fibres."""
    run = run.sample or run
    if run.class_fractions[0] < RESIN_SHARE:
        return False
    shape, shown = run.labels.shape, []
    middle = [slice(max((side - SECTION) // 2, 0), (side + SECTION) // 2) for side in shape]
    for axis in range(3) if len(shape) == 3 else [None]:
        at = tuple(shape[n] // 2 if n == axis else own for n, own in enumerate(middle))
        section, residual = np.asarray(run.source[at]), np.asarray(run.residual[at])
        shown.append(_shows_fibres(section, np.isfinite(residual) & (residual != 0)))
    # Beads are packed in every section, and fibres only in those across them.
    return 0 < sum(shown) < 3


def with_void_class(run: Segmentation) -> Segmentation:
    """With an empty class 1 for pores, below the classes that were found."""
    darkest, is_one = float(np.nanmin((run.sample or run).source)), len(run.class_means) == 1
    return replace(
        run,
        # Padding round a scan is darker than anything in it, and stays air.
        labels=run.labels + (run.labels > (0 if is_one else run.residual == 0)),
        probabilities=np.concatenate([0 * run.probabilities[:1], run.probabilities]),
        class_names=("Pores", *(("Solid",) if is_one else ("Resin", *run.class_names[1:]))),
        class_levels=((), *run.class_levels),
        class_means=np.append(min(darkest, run.class_means[0]), run.class_means),
        class_variances=np.append(run.class_variances[0], run.class_variances),
        class_fractions=np.append(0, run.class_fractions),
        notes=run.notes if is_one else (COMPOSITE, *run.notes),
    )
