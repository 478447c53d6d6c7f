"""The spots of an image of any size, and the objects that they lie in."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from skimage.filters import threshold_otsu

from ...core.arrays import Floats
from ...core.notes import Note
from ...core.saving import PathLike
from ...core.statistics import quantiles
from ...core.steps import Work
from ...core.validation import as_volume
from ...operators.psf import FWHM_PER_SIGMA
from ..objects.table import Objects
from ..passes import Patch, Tiling
from ..tables import write_csv
from .detection import BACKGROUND_REACH, candidates
from .fitting import REACH, fit_spots
from .significance import spot_probabilities, worth_reporting
from .widths import observed, spot_sigmas

# A peak whose standard deviation is this share of the objects' diameter is an object itself.
OF_OBJECT = 0.15
# A background that varies by less than this many deviations of the smoothed noise shows no cells.
EVEN = 4.0
# Levels of the background that stand for a tile, by which its area is shared out.
LEVELS = 64
COLUMNS = ["z", "y", "x", "z_sd", "y_sd", "x_sd", "flux", "flux_sd", "background", "parent"]


@dataclass(frozen=True)
class Spots:
    """Points of light.

    Attributes
    ----------
    table
        One row a spot. docs/measuring.md lists the columns.
    points
        (N, D), the positions as indices into the image, as napari's Points layers take them.
    fwhm
        The spots' full width at half maximum along each axis, in the ``unit``.
    objects
        The objects that were given as ``within``, with each one's count in the column ``spots``.
    """

    table: pd.DataFrame
    points: Floats
    fwhm: tuple[float, ...]
    unit: str
    objects: Objects | None = None
    notes: tuple[Note, ...] = ()

    @property
    def units(self) -> dict[str, str]:
        """The unit of each column that has a physical one."""
        return {name: self.unit for name in self.table if name.removesuffix("_sd") in set("zyx")}

    def to_csv(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the table, with a last column that gives the unit of length."""
        write_csv(self.table.assign(unit=self.unit), path, overwrite)


def _in_tile(patch: Patch, sigmas: Floats) -> tuple[pd.DataFrame, Floats]:
    """The candidates of a core, with positions as indices into the image.

    With them come rows of a level of the background and the resels that have it.
    """
    observation = observed(patch)
    if observation is None:
        return pd.DataFrame(), np.zeros((0, 2))
    found, core = candidates(observation, sigmas), as_volume(patch.in_core)
    fitted = fit_spots(observation, found, sigmas)
    nearest = np.clip(np.round(fitted.positions).astype(int), 0, np.subtract(core.shape, 1))
    columns = dict(
        zip("zyx", (fitted.positions + np.append(0, patch.tile.origin)[-3:]).T, strict=True)
    )
    columns |= dict(zip(("z_sd", "y_sd", "x_sd"), fitted.position_sds.T, strict=True))
    columns |= {
        "flux": fitted.fluxes * observation.scale,
        "flux_sd": fitted.flux_sds * observation.scale,
        "background": fitted.backgrounds * observation.scale + observation.offset,
        "score": found.scores,
        "level": found.background[tuple(found.places.T)].astype(float) * observation.scale
        + observation.offset,
        "noise": found.noise * observation.scale,
        "parent": as_volume(patch.volume.classes)[tuple(nearest.T)],
    }
    is_inside = np.all(np.abs(fitted.positions - nearest) <= 1, axis=1)
    is_kept = core[tuple(found.places.T)] & is_inside & (fitted.fluxes > fitted.flux_sds)
    searched = found.background[core & observation.observed]
    levels = (
        quantiles(searched, (np.arange(LEVELS) + 0.5) / LEVELS) if searched.size else np.zeros(0)
    )
    resels = np.full(len(levels), found.resels * searched.size / LEVELS)
    levels = levels.astype(float) * observation.scale + observation.offset
    return pd.DataFrame(columns)[is_kept], np.column_stack([levels, resels])


def _probabilities(table: pd.DataFrame, areas: Floats, ndim: int) -> Floats:
    """Spots are mostly commoner in cells than between them, so the two are judged apart."""
    scores, (levels, resels) = table["score"].to_numpy(), areas.T
    cut = threshold_otsu(levels)
    is_bright, probabilities = table["level"].to_numpy() > cut, np.zeros(len(scores))
    is_even = np.ptp(levels) < EVEN * table["noise"].median()
    parts = (
        [(scores > 0, resels.sum())]
        if is_even
        else [(is_bright, resels[levels > cut].sum()), (~is_bright, resels[levels <= cut].sum())]
    )
    for own, searched in parts:
        probabilities[own] = spot_probabilities(scores[own], searched, ndim, not is_even)
    return probabilities


def spots_of(tiling: Tiling, psf_sigmas: Floats | None, within: Objects | None) -> Work[Spots]:
    """The tiling's ``raw`` array is the image, and its classes are the parents' numbers."""
    outline, arrays = tiling.outline, tiling.only("raw", "mask")
    widest = np.inf
    if within is not None and len(within.table):
        widest = OF_OBJECT * within.table["equivalent_diameter"].median() / within.spacing[-1]
    sigmas, is_measured = yield from spot_sigmas(tiling, arrays, psf_sigmas, widest)
    halo = (BACKGROUND_REACH + 2 * REACH) * sigmas[-outline.ndim :]
    tiles = yield from tiling.run("Finding spots", partial(_in_tile, sigmas=sigmas), arrays, halo)
    table, areas = pd.concat([own for own, _ in tiles]), np.vstack([own for _, own in tiles])
    probabilities = _probabilities(table, areas, outline.ndim) if len(table) else np.zeros(0)
    table = table.reindex(columns=COLUMNS).astype(float).assign(probability=probabilities)
    axes = list("zyx"[-len(outline.spacing) :])
    table = table[worth_reporting(table["probability"].to_numpy())].sort_values(
        axes, ignore_index=True
    )
    points = table[axes].to_numpy(copy=True)
    for axis, step in zip(axes, outline.spacing, strict=True):
        table[[axis, f"{axis}_sd"]] *= step
    table = table.drop(columns=["z"] * (len(axes) == 2) + ["z_sd"] * outline.flat)
    table["parent"] = table.pop("parent").astype(np.int64)
    table.insert(0, "spot", np.arange(1, len(table) + 1))
    if within is not None:
        counts = within.table["label"].map(table["parent"].value_counts()).fillna(0).astype(int)
        within = replace(within, table=within.table.assign(spots=counts))
    fwhm = FWHM_PER_SIGMA * sigmas[-outline.ndim :] * outline.steps
    sizes = ", ".join(
        f"{axis} {width:.3g}" for axis, width in zip(axes[-len(fwhm) :], fwhm, strict=True)
    )
    verb = "are" if is_measured else "were taken to be"
    note = Note("spot-width", f"The spots {verb} {sizes} {outline.unit} wide at half their height.")
    return Spots(
        table, points, tuple(fwhm.tolist()), outline.unit, within, (note,) * bool(len(table))
    )
