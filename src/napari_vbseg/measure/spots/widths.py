"""How wide the spots of an image are."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from ...core.arrays import Floats
from ...core.steps import Work
from ...core.validation import NothingObserved, as_volume
from ...estimate.crops import crops_at, fitted_crop
from ...estimate.preprocessing import observe
from ...models.observation import Observation
from ...operators.smoothing import local_mean
from ..passes import Patch, Tiling
from .detection import candidates
from .fitting import fit_spots
from .noise import with_spots_observed

# In pixels: the widths at which spots are first sought if there is no PSF, and their usual limits.
FIRST_SIGMAS, SIGMAS = (1.3, 2.2), (0.6, 3.5)
# Wider peaks are mostly texture or whole cells. They count, up to this width, if they are so clear.
WIDEST, VERY_CLEAR = 10.0, 15.0
# In planes and in volumes: the part of a large tile in which the widths are read.
SIZING_CROPS = (1, 384, 384), (32, 96, 96)
# In a microscope a point is this many times as long as it is wide.
AXIAL = 2.5
# The widths are read from up to this many of the highest peaks that pass this score.
GAUGED, CLEAR = 200, 4.5
SIZING_ROUNDS = 4
# So few peaks may be noise on some bright structure, and are taken to be no narrower than this.
FEW, USUAL_NARROWEST = 4, 1.0
# Spots count as wider than a given PSF only between these factors.
WIDER, MOST_WIDER = 1.1, 2.0


def observed(patch: Patch) -> Observation | None:
    mask = patch.arrays.get("mask")
    # As one plane of a volume, since a narrow tile could pass for a colour picture.
    try:
        image = as_volume(patch.image(patch.arrays["raw"]))
        inside = None if mask is None else as_volume(patch.image(mask))
        return with_spots_observed(observe(image, None, mask=inside))
    except NothingObserved:
        return None


def _round_brightest(observation: Observation) -> Observation:
    """A crop of a large tile, where it has most detail of a spot's size."""
    values, shape = observation.values, observation.values.shape
    size = fitted_crop(SIZING_CROPS[shape[0] > 1], shape)
    if 2 * np.prod(size) > values.size:
        return observation
    peaks = np.maximum(local_mean(values, (1, 3, 3)) - local_mean(values, (1, 7, 7)), 0)
    place = np.unravel_index(
        ndimage.uniform_filter((peaks**2) ** 2, size, mode="constant").argmax(), shape
    )
    (crop,) = crops_at([tuple(map(int, place))], size, shape)
    arrays: dict[str, Any] = {
        name: own[crop] for name, own in vars(observation).items() if np.ndim(own) == 3
    }
    return replace(observation, **arrays, shape=size)


def _gauged(patch: Patch, starts: list[Floats], widest: float) -> tuple[Floats, float]:
    """The widths of a tile's clearest spots, and the weight of the evidence for them."""
    if (observation := observed(patch)) is None:
        return starts[0], 0.0
    observation = _round_brightest(observation)
    for sigmas in starts:
        found = candidates(observation, sigmas)
        found = found.highest(min(GAUGED, int(np.sum(found.scores > CLEAR))))
        narrowest = SIGMAS[0] if len(found.scores) > FEW else min(USUAL_NARROWEST, starts[0][2])
        for _ in range(SIZING_ROUNDS * bool(len(found.scores))):
            widths = np.median(fit_spots(observation, found, sigmas).widths, axis=0)
            sigmas, before = np.clip(widths, narrowest, WIDEST)[[0, 1, 1]] * (sigmas > 0), sigmas
            if np.allclose(sigmas, before, rtol=WIDER - 1):
                break
        is_usual = sigmas[2] < max(SIGMAS[1], WIDER * starts[0][2])
        if len(found.scores) and (
            is_usual or (sigmas[2] < widest and found.scores.max() > VERY_CLEAR)
        ):
            return sigmas, float(np.sum(found.scores**2 - CLEAR**2))
    return starts[0], 0.0


def spot_sigmas(
    tiling: Tiling, arrays: dict[str, Any], known: Floats | None, widest: float
) -> Work[tuple[Floats, bool]]:
    """Along z, y and x, in voxels; and whether any spot was clear enough to tell."""
    outline = tiling.outline
    shape = np.array([AXIAL / outline.aspect[0] * outline.aspect[-1] * (outline.ndim == 3), 1, 1])
    starts = [np.clip(own * shape, *SIGMAS) * (shape > 0) for own in FIRST_SIGMAS]
    task = partial(_gauged, starts=starts if known is None else [known], widest=min(widest, WIDEST))
    widths, weights = zip(*(yield from tiling.run("Sizing the spots", task, arrays)), strict=True)
    sigmas = np.average(widths, axis=0, weights=np.add(weights, 1e-9))
    if known is not None:
        sigmas = np.where(sigmas > WIDER * known, np.minimum(sigmas, MOST_WIDER * known), known)
    return sigmas, any(weights)
