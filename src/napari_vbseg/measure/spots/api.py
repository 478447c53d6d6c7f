"""`find_spots`, and its arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Floats, Shape
from ...core.steps import Work, outcome
from ...core.validation import InputError, check_image_shape, checked_psf
from ...estimate.measured_psf import prepared
from ...files.lazy import sliceable
from ...files.units import PIXEL_UNIT, UNNAMED_UNIT
from ...operators.psf import FWHM_PER_SIGMA, psf_fwhm
from ...operators.varying_psf import VaryingPsf, mean_psf
from ..label_volume import outline_volume, unread_reals
from ..measurements import tiling_for
from ..objects.table import Objects
from .finding import Spots, spots_of
from .widths import SIGMAS

BYTES_PER_VOXEL = 90


def _psf_sigmas(psf: ArrayLike | VaryingPsf, shape: Shape, is_flat: bool) -> Floats:
    psf = mean_psf(psf) if isinstance(psf, VaryingPsf) else psf
    kernel, _ = prepared(checked_psf(psf, shape, is_flat), np.ones(3))
    return np.maximum(psf_fwhm(kernel) / FWHM_PER_SIGMA, SIGMAS[0]) * [not is_flat, 1, 1]


def spot_work(
    image: Any,
    psf: ArrayLike | None = None,
    *,
    within: Objects | ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    mask: ArrayLike | None = None,
    by_plane: bool = False,
    tile_shape: Sequence[int] | None = None,
) -> Work[Spots]:
    """`find_spots`, with its progress."""
    image = sliceable(image)
    check_image_shape(shape := tuple(image.shape))
    objects = within if isinstance(within, Objects) else None
    parents: Any = within.labels if isinstance(within, Objects) else within
    if parents is None:
        parents = np.broadcast_to(np.uint8(0), shape)
    elif not np.ndim(parents):
        raise InputError("within must be the result of measure_objects, or an array of objects.")
    elif np.shape(parents) != shape:
        raise InputError(f"The objects have shape {np.shape(parents)}, but the image has {shape}.")
    if objects and spacing is None:
        is_named = objects.unit not in (PIXEL_UNIT, UNNAMED_UNIT)
        spacing, unit = objects.spacing, unit or (objects.unit if is_named else None)
    by_plane = by_plane or (psf is not None and np.ndim(psf) < len(shape))
    outline, arrays = outline_volume(parents, None, spacing, unit, image, by_plane)
    if mask is not None:
        arrays["mask"] = unread_reals(mask, "mask", shape)
    sigmas = None if psf is None else _psf_sigmas(psf, shape, outline.flat)
    tiling = tiling_for(outline, arrays, tile_shape, BYTES_PER_VOXEL)
    return (yield from spots_of(tiling, sigmas, objects))


def find_spots(
    image: ArrayLike,
    psf: ArrayLike | None = None,
    *,
    within: Objects | ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    mask: ArrayLike | None = None,
    by_plane: bool = False,
    tile_shape: Sequence[int] | None = None,
) -> Spots:
    """Find and locate bright spots, such as foci or single molecules, with no threshold to choose.

    Parameters
    ----------
    image
        2-D or 3-D, as it was recorded: not denoised or deconvolved.
    psf
        The blur, which no spot is narrower than. The spots' width is measured in any case.
    within
        The result of `measure_objects`, or an array of numbered objects. Each spot then has its
        object's number as its ``parent``, or 0 if it lies in none.
    spacing, unit
        The voxel size, by default that of ``within``, and the name of its unit.
    mask
        Only pixels where this is true are searched.
    by_plane, tile_shape
        As for `measure_objects`.
    """
    given: dict[str, Any] = {"within": within, "spacing": spacing, "unit": unit, "mask": mask}
    return outcome(spot_work(image, psf, **given, by_plane=by_plane, tile_shape=tile_shape))
