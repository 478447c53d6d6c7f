"""The sources of error in a pore volume, and the interval that they add up to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special

from ...core.arrays import Booleans, Floats
from ...core.statistics import pixels_averaged
from ...estimate.partial_volume.fit import PartialVolume
from ...operators.stencil import ball_volume
from ..objects.shapes import surface_areas
from ..objects.table import Objects
from .outlines import Voids

# The standard deviation that each source of error adds to a pore volume, in voxels.
Errors = dict[str, float]

NOISE = "Noise round the pores"
SOLID_LEVEL = "Grey level of the solid"
PORE_LEVEL = "Grey level of the pores"
WALLS = "Blur at pore walls"
SURFACE = "Position of the part's surface"
MISSED = "Pores too small to see"
MOUTHS = "Mouths of open pores"
OUTLINES = "Outlines of the indications"
RIMS = "Faint rims of the indications"
# These can only hide pores, so they widen the interval upwards alone.
ONE_SIDED = (MISSED, MOUTHS, RIMS)
# These average out over unrelated images; the others repeat in each.
RANDOM = (NOISE, SOLID_LEVEL)
# A surface's error is local: it averages out over tiles as it does over pores.
RANDOM_OVER_TILES = (*RANDOM, SURFACE)

# The noise's power is read at finer scales than a window's, after a fit has taken some of it.
POWER_SHORTFALL = 1.4
# Grey is summed to this many voxels from a pore, where the solid's level is off by about this
# share of the contrast.
WINDOW_REACH, LOCAL_LEVEL_SD = 3, 0.005
# Walls are misplaced by about this share of the blur's width, as the blur is not quite Gaussian.
WALL_SD = 0.008
# The outer surface is misplaced locally by about this share of it.
SURFACE_SD = 0.1
# Blur rounds the lips of an open pore, so the envelope sags into it by about this many widths.
MOUTH_SD = 0.7
# Pores up to this many times the least visible volume say how many lie below it, and as many again
# are taken to be within two standard deviations.
NEAR_LIMIT = 2.5
# In pixels, in a radiograph: how far grain moves an outline, and a pore's rim that is too thin to
# be drawn.
OUTLINE_SD, RIM_SD = 0.75, 1.25


def summed_errors(errors: Sequence[Errors], random: Collection[str]) -> Errors:
    """The ``random`` errors add in quadrature, and the others as they are."""
    known = [own for own in errors if own]
    return {
        name: float(np.linalg.norm([own[name] for own in known], 2 if name in random else 1))
        for name in (known[0] if known else ())
    }


@dataclass(frozen=True)
class Refined:
    """The ``void`` in a part of this ``size``, and the ``errors`` of it, all in voxels.

    ``detection_limit`` is in physical units.
    """

    void: float
    size: int
    errors: Errors
    detection_limit: float | None

    @classmethod
    def of(cls, void: float, errors: Sequence[Errors], size: int, limit: float | None) -> "Refined":
        """From each unrelated image's errors."""
        return cls(void, size, summed_errors(errors, RANDOM), limit)

    @property
    def deviations(self) -> dict[str, float]:
        """The errors of the porosity."""
        return {name: sd / self.size for name, sd in self.errors.items()}

    def _errors_of(self, void: Floats | float, size: float) -> dict[str, Floats | float]:
        """Those of some of the void, in some of the part."""
        share = void / self.void if self.void else 0 * void
        scales = dict.fromkeys(RANDOM_OVER_TILES, np.sqrt(share)) | {
            MISSED: np.sqrt(size / self.size)
        }
        return {name: sd * scales.get(name, share) for name, sd in self.errors.items()}

    def _summed(self, void: Floats | float, size: float, is_upper: bool) -> Floats:
        errors = self._errors_of(void, size).items()
        return np.sqrt(sum(sd**2 for name, sd in errors if is_upper or name not in ONE_SIDED))

    def relative_errors(self, voids: Floats) -> Floats:
        """Of single pores with these volumes."""
        return np.minimum(self._summed(voids, 0, is_upper=True) / np.maximum(voids, 1e-9), 1)

    def interval(self, level: float, void: float, size: float) -> tuple[float, float]:
        """Bounds on the true porosity of a region with this much void."""
        below, above = (self._summed(void, size, is_upper) for is_upper in (False, True))
        bounds = void + special.ndtri((1 + level) / 2) * np.array([-below, above])
        low, high = np.clip(bounds / size, 0, 1).tolist()
        return low, high


def as_drawn(indications: Objects, size: int, steps: Floats) -> tuple[Objects, Refined]:
    """A radiograph's indications with their errors, in a part of ``size`` pixels."""
    table, side = indications.table, float(steps.mean())
    error = 2 * OUTLINE_SD * side
    length = float(table["perimeter"].sum()) / side
    errors = {OUTLINES: OUTLINE_SD * length, RIMS: RIM_SD * length}
    refined = Refined(float(table["area"].sum() / steps.prod()), size, errors, None)
    return replace(indications, table=table.assign(diameter_sd=error, length_sd=error)), refined


def _area(body: Booleans, facing: Booleans, is_flat: bool) -> float:
    steps = np.ones(2 if is_flat else 3)
    return float(surface_areas(body.view(np.uint8), 1, steps, facing)[0])


def volume_errors(
    fit: PartialVolume, voids: Voids, part: Booleans, core: Booleans, dents: float, planted: Floats
) -> Errors:
    """The errors within the ``core``, which is all of an image and the middle of a padded tile.

    ``dents`` is the volume of the hollows in the surface that were too shallow to count, and
    ``planted`` has the least diameters that were found.
    """
    scan, pores, is_flat = fit.scan, voids.outlines, not fit.scan.coupling[0]
    width, steps = scan.widths[scan.coupling > 0].mean(), 1 / scan.coupling[scan.coupling > 0]
    regions = scan.grown(ndimage.label(pores)[0])
    whole_sizes = np.bincount(regions.ravel(), voids.shares.ravel())[1:]
    sizes = np.bincount(regions[core], voids.shares[core], len(whole_sizes) + 1)[1:]
    # How much void a unit of grey in each voxel would add.
    window = fit.window * scan.grown(pores, WINDOW_REACH) * (part & core) / fit.contrast
    plain = np.count_nonzero(fit.plain & part) + 0.05 * np.count_nonzero(part)
    effective = sizes.sum() ** 2 / (sizes @ sizes) if sizes.any() else 1
    # Pores that are drawn from the noise take its dips with them, and leave the solid too bright.
    selection = fit.crowding**2 * fit.power / pixels_averaged(scan.widths)
    level_sd = np.sqrt(fit.power / plain + LOCAL_LEVEL_SD**2 / effective + selection)
    # With no grey values to go by, a wall is known only as well as the segmentation drew it.
    blind = _area(pores, core & part & ~pores & ~scan.known, is_flat)
    walls = _area(voids.shares > 0.5, core & part & (voids.shares <= 0.5), is_flat)
    skin = part & ~ndimage.binary_erosion(part, scan.links, border_value=1)
    limit = ball_volume(float(np.median(planted)) / 2, steps) if planted.size else 0
    errors = {
        NOISE: np.sqrt(POWER_SHORTFALL * fit.power * np.sum(window**2, dtype=float)),
        SOLID_LEVEL: level_sd * np.sum(window, where=~pores, dtype=float),
        PORE_LEVEL: fit.walls.lift_sd * sizes.sum(),
        WALLS: width * (WALL_SD * walls + SURFACE_SD * blind),
        SURFACE: SURFACE_SD * width * window[skin].sum() / np.sqrt(effective),
        MISSED: np.hypot(limit, sizes[whole_sizes < NEAR_LIMIT * limit].sum()) / 2,
        MOUTHS: MOUTH_SD * width * _area(pores, core & ~part, is_flat) + dents / 2,
    }
    return {name: float(sd) for name, sd in errors.items()}
