"""An image as the solvers see it: checked, in units of its own range, with its gaps marked."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from skimage.morphology import convex_hull_image

from ..backend import pixelwise
from ..core.arrays import Booleans, Floats, Shape
from ..core.statistics import extremes_of, median, sample, white_noise_sd
from ..core.validation import NothingObserved, checked_image, checked_mask, checked_spacing
from ..models.observation import NOISE_FLOOR, Normalization, Observation
from . import defects

# A computed image with no noise at all is given this much. With less, the solvers take hundreds of
# iterations to fill the margin, and borders ring meanwhile.
NOISELESS = 3e-3
# Flat areas at an extreme value are padding or saturation, unless they are most of the image:
# then they are its background. A frame round a rectangle, or round the circle of a CT slice, is
# padding however wide it is.
MAX_BLANK, FILLS_ITS_FRAME = 0.5, 0.95
# Nor are they if this many more pixels of that value lie scattered, as in a dark photon count.
SCATTERED = 0.25
# With more flat pixels than this, an image is a drawing.
ALL_FLAT = 0.95


def filled(values: Floats, known: Booleans) -> Floats:
    """``values``, with each pixel that is not ``known`` copied from the nearest one that is."""
    if known.all():
        return values
    # The nearest pixel borders on a gap, so rows and columns that are far from any can be left out.
    whole = (known.all(axis=tuple(np.delete(range(known.ndim), a))) for a in range(known.ndim))
    near = np.ix_(*(ndimage.binary_dilation(~own) for own in whole))
    gaps, values = ~known[near], values.copy()
    nearest = ndimage.distance_transform_edt(gaps, return_distances=False, return_indices=True)
    values[near] = values[near][tuple(nearest)]
    return values


def _normalised(source: Floats, present: Booleans, offset: float, scale: float) -> Floats:
    """In float32, with NaN for what is not ``present``."""

    def normalised(values: Floats, kept: Booleans) -> Floats:
        return np.where(kept, (values - offset) / scale, np.nan).astype(np.float32)

    return pixelwise(normalised, source, present)


def _grey_step(values: Floats) -> float:
    """The smallest difference between values: one grey level in a quantised image."""
    steps = np.diff(np.unique(values))
    return float(steps.min()) if steps.size else 0.0


def _is_convex(region: Booleans) -> bool:
    outline = region.max(axis=0)
    return bool(outline[convex_hull_image(outline)].mean() >= FILLS_ITS_FRAME)


def _blank(source: Floats, present: Booleans, flat: Booleans, noise_sd: float) -> Booleans:
    blank = np.zeros_like(flat)
    if not flat.any() or noise_sd == 0:
        return blank
    for extreme in (np.min, np.max):
        at_extreme = present & (source == extreme(source[present]))
        if np.count_nonzero(at_extreme & ~flat) < SCATTERED * np.count_nonzero(at_extreme & flat):
            blank |= defects.flooded(flat, at_extreme)
    # In a noiseless image the other levels are flat too, and all flat areas are real.
    rest = present & ~blank
    if not (rest.any() and blank.any()) or flat[rest].mean() > ALL_FLAT:
        return np.zeros_like(blank)
    is_box = rest[ndimage.find_objects(rest, 1)[0]].mean() >= FILLS_ITS_FRAME
    # Quantisation makes a real background flat in places too, but leaves no gap in the values.
    gap = np.abs(source[rest] - source[blank][0]).min() / np.ptp(source[present])
    is_noisy = flat[rest].mean() < MAX_BLANK
    is_cut_off = gap > defects.SPIKE_SDS * noise_sd
    if (is_box and (is_noisy or is_cut_off)) or (is_noisy and is_cut_off and _is_convex(rest)):
        return blank
    return blank & (is_noisy and blank.sum() < MAX_BLANK * present.sum())


def coupling_of(spacing: Floats, shape: Shape, by_plane: bool) -> Floats:
    sizes = np.concatenate([np.ones(3 - len(spacing)), spacing])
    linked = np.array(shape) > 1
    linked[0] &= not by_plane
    linked[2] |= not linked.any()
    return np.where(linked, sizes[linked].min() / sizes, 0.0)


def _observe_by(
    normalization: Normalization,
    source: Floats,
    inside: Booleans,
    psf: Floats | None,
    coupling: Floats,
    shape: Shape,
) -> Observation:
    offset, scale, noise_sd = normalization.offset, normalization.scale, normalization.noise_sd
    step, blank_values = normalization.grey_step, normalization.blank_values
    present = inside & np.isfinite(source)
    values = _normalised(source, present, offset, scale)
    flat = defects.flat_areas(values)
    blank = defects.flooded(flat, present & np.isin(source, blank_values))
    grain = max(noise_sd, step, NOISE_FLOOR)
    observed = present & ~blank & ~defects.spikes(filled(values, present), grain, psf)
    if not observed.any():
        raise NothingObserved("The image is all padding.")
    noisy = observed & ~flat
    arrays = source, inside, blank, observed, noisy if noisy.any() else observed
    return Observation(
        filled(values, observed), *arrays, offset, scale, noise_sd, step, coupling, shape
    )


def observe(
    image: ArrayLike,
    psf: Floats | None,
    *,
    spacing: float | Sequence[float] | None = None,
    mask: ArrayLike | None = None,
    by_plane: bool = False,
    normalization: Normalization | None = None,
) -> Observation:
    """Check an image and prepare it. The ``psf``, if known, tells points from hot pixels."""
    source, shape = checked_image(image), np.shape(image)
    coupling = coupling_of(checked_spacing(spacing, len(shape)), source.shape, by_plane)
    inside = checked_mask(mask, shape)
    present = inside & np.isfinite(source)
    if not present.any():
        where = "" if mask is None else " inside the mask"
        raise NothingObserved(f"The image has no finite value{where}.")
    if normalization is not None:
        return _observe_by(normalization, source, inside, psf, coupling, shape)

    # The pedestal is removed in float64, where a large one does not yet hide the signal.
    offset = median(sample(source, present))
    unit = max(abs(end - offset) for end in extremes_of(source, present)) or abs(offset) or 1.0
    values = _normalised(source, present, offset, unit)
    flat = defects.flat_areas(values)
    noise_sd = white_noise_sd(values, ~flat)
    step = _grey_step(sample(values, present))
    blank = _blank(source, present, flat, noise_sd)
    grain = max(noise_sd, step, NOISE_FLOOR)
    observed = present & ~blank
    observed &= ~defects.spikes(filled(values, present), grain, psf)
    if not observed.any():
        observed = present

    scale = float(np.ptp(extremes_of(source, observed))) or unit
    noisy = observed & ~flat
    is_noiseless = noise_sd * unit < NOISE_FLOOR * scale / 10 or not noisy.any()
    return Observation(
        values=filled(_normalised(source, present, offset, scale), observed),
        source=source,
        inside=inside,
        blank=blank,
        observed=observed,
        noisy=observed if is_noiseless else noisy,
        offset=offset,
        scale=scale,
        noise_sd=NOISELESS if is_noiseless else noise_sd * unit / scale,
        grey_step=step * unit / scale,
        coupling=coupling,
        shape=shape,
    )
