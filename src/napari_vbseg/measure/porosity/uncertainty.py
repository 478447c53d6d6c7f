"""The sources of error in a pore volume, and the interval that they add up to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from ...core.arrays import Booleans, Floats
from ..objects.shapes import surface_areas
from .pore_volume import SEARCH_SCALES, PoreFit, blur_widths

# The standard deviation that each source of error adds to a pore volume, in voxels.
Errors = dict[str, float]

NOISE = "Noise round the pores"
SOLID_LEVEL = "Grey level of the solid"
PORE_LEVEL = "Grey level of the pores"
WALLS = "Blur at pore walls"
SURFACE = "Position of the part's surface"
UNSETTLED = "Fit still moving"
MISSED = "Pores too small to see"
MOUTHS = "Mouths of open pores"
# These can only hide pores, so they widen the interval upwards alone.
ONE_SIDED = (MISSED, MOUTHS)
# These average out over unrelated images; the others repeat in each.
RANDOM = (NOISE, SOLID_LEVEL)
# A surface's error is local: it averages out over tiles as it does over pores.
RANDOM_OVER_TILES = (*RANDOM, SURFACE)

# The noise's power is read at finer scales than a window's, after a fit has taken some of it.
POWER_SHORTFALL = 1.4
# Walls are misplaced by about this share of the blur's width, as the blur is not quite Gaussian.
WALL_SD = 0.012
# The outer surface is misplaced locally by about this share of it.
SURFACE_SD = 0.1
# Blur rounds the lips of an open pore, so the envelope sags into it by about this many widths.
MOUTH_SD = 0.7
# A fit that is cut short would have gone on for about this many more steps like its last.
ROUNDS_TO_GO = 2.0
# Pores up to this many times the least visible volume say how many lie below it, and as many again
# are taken to be within two standard deviations.
NEAR_LIMIT = 2.5


def summed_errors(errors: Sequence[Errors], random: Collection[str]) -> Errors:
    """The ``random`` errors add in quadrature, and the others as they are."""
    pore_fit = [own for own in errors if own]
    return {
        name: float(np.linalg.norm([own[name] for own in pore_fit], 2 if name in random else 1))
        for name in (pore_fit[0] if pore_fit else ())
    }


@dataclass(frozen=True)
class Refined:
    """The refined ``porosity``, and each error's standard deviation in that."""

    porosity: float
    deviations: dict[str, float]

    @classmethod
    def of(cls, pores: int, errors: Sequence[Errors], size: int) -> "Refined":
        """From the voxels of the pores and of the part, and each unrelated image's errors."""
        summed = summed_errors(errors, RANDOM)
        return cls(pores / size, {name: sd / size for name, sd in summed.items()})

    def interval(self, level: float, total: float) -> tuple[float, float]:
        """Bounds on the true porosity, stretched if need be to hold the reported ``total``."""
        above = np.linalg.norm(list(self.deviations.values()))
        below = np.linalg.norm(
            [sd for name, sd in self.deviations.items() if name not in ONE_SIDED]
        )
        low, high = self.porosity + special.ndtri((1 + level) / 2) * np.array([-below, above])
        return float(np.clip(low, 0, total)), float(np.clip(high, total, 1))


def _least_visible(pore_fit: PoreFit) -> float:
    """The volume of the ball whose dip just reaches the limit of detection."""
    sigmas = pore_fit.deficit.sigmas
    widths, ndim = np.hypot(sigmas, SEARCH_SCALES[0] * blur_widths(sigmas)), len(sigmas)
    # The share of a Gaussian within a radius follows the chi-square distribution.
    radius = np.sqrt(special.chdtri(ndim, 1 - min(pore_fit.dip_limit, 0.95)))
    return float(np.pi ** (ndim / 2) / special.gamma(ndim / 2 + 1) * radius**ndim * widths.prod())


def _area(body: Booleans, facing: Booleans) -> float:
    return float(surface_areas(body.view(np.uint8), 1, np.ones(body.ndim), facing)[0])


def _level_error(pore_fit: PoreFit, sizes: Floats, core: Booleans) -> float:
    """One error for the whole part, and a local one that averages out over the pores."""
    deficit, part = pore_fit.deficit, pore_fit.scan.part
    window = pore_fit.window[part & deficit.known]
    pores = sizes.sum() ** 2 / (sizes @ sizes) if sizes.any() else 1
    overall = deficit.power / max(np.sum(1 - window, dtype=float), 0.05 * window.size, 1)
    solid = np.sum(pore_fit.window, where=core & part & ~pore_fit.pores, dtype=float)
    return float(solid * np.sqrt(POWER_SHORTFALL * (overall + deficit.level_sd**2 / pores)))


def volume_errors(pore_fit: PoreFit, dents: float, core: Booleans) -> Errors:
    """The errors within the ``core``, which is all of an image and the middle of a padded tile.

    ``dents`` is the volume of the hollows in the surface that were too shallow to count.
    """
    deficit, scan, pores = pore_fit.deficit, pore_fit.scan, pore_fit.pores
    width = float(blur_widths(deficit.sigmas).mean())
    regions = ndimage.label(pores)[0]
    whole_sizes = np.bincount(regions.ravel())[1:]
    sizes = np.bincount(regions[core], minlength=len(whole_sizes) + 1)[1:].astype(float)
    window = pore_fit.window * (deficit.known & core)
    # With no grey values to go by, a wall is known only as well as the segmentation drew it.
    blind = _area(pores, core & ~pores & ~deficit.known & scan.part)
    skin = scan.part & ~ndimage.binary_erosion(scan.part, border_value=1)
    limit, count = _least_visible(pore_fit), max(int(np.count_nonzero(sizes)), 1)
    return {
        NOISE: float(np.sqrt(POWER_SHORTFALL * deficit.power * np.sum(window**2, dtype=float))),
        SOLID_LEVEL: _level_error(pore_fit, sizes, core),
        PORE_LEVEL: pore_fit.contrast_sd * float(sizes.sum()),
        WALLS: width * (WALL_SD * _area(pores, core & scan.part & ~pores) + SURFACE_SD * blind),
        SURFACE: SURFACE_SD * width * float(window[skin].sum()) / count**0.5,
        UNSETTLED: ROUNDS_TO_GO * pore_fit.last_change * float(core.mean()),
        MISSED: float(np.hypot(limit, sizes[whole_sizes < NEAR_LIMIT * limit].sum())) / 2,
        MOUTHS: MOUTH_SD * width * _area(pores, core & ~scan.part) + dents / 2,
    }
