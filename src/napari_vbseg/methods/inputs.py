"""The arguments that every solver takes, checked and prepared in one place."""

from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, Integers, Region, Shape
from ..core.notes import Note
from ..core.validation import (
    InputError,
    as_volume,
    check_image_shape,
    check_memory,
    checked_psf,
    checked_spacing,
)
from ..estimate.measured_psf import prepared, zoom_between
from ..estimate.preprocessing import observe
from ..models.observation import Normalization, Observation
from ..operators.grid import grid_shape
from ..operators.psf import Widths, compact
from ..operators.varying_psf import (
    Psf,
    VaryingPsf,
    at_each_position,
    mean_psf,
    sharpest_psf,
    unpadded,
)

NO_BLUR: Floats = np.ones((1, 1, 1))
# Positions that span less of the image than this are more likely in another unit.
LEAST_REACH = 0.25
IGNORED = "ignored-pixels"


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("napari-vbseg", "numpy", "scipy", "numba")}


def versions() -> dict[str, str]:
    """The versions of the packages that compute a result."""
    return dict(_versions())


@dataclass(frozen=True)
class Setup:
    """What a run was given besides its image, mask and options; None for what it was not."""

    psf: Psf | None
    psf_spacing: tuple[float, ...] | None
    spacing: tuple[float, ...] | None
    by_plane: bool
    levels: tuple[tuple[float, ...], ...] | None = None
    tile_shape: tuple[int, ...] | None = None
    versions: dict[str, str] = field(default_factory=versions)


@dataclass(frozen=True)
class Inputs:
    """An image, its compact (Z, Y, X) PSF, and sentences on what was done to them."""

    observation: Observation
    psf: Psf
    notes: tuple[Note, ...]
    setup: Setup

    @property
    def shaped_psf(self) -> Floats:
        """The PSF with as many axes as the user's image. Of a varying one, the mean."""
        psf = mean_psf(self.psf)
        return psf.reshape(psf.shape[-len(self.observation.shape) :]).astype(np.float32)


@dataclass(frozen=True)
class Reading:
    """How a sample was read, by which every tile of its image is read too."""

    normalization: Normalization
    psf: Psf
    setup: Setup
    by_plane: bool

    @classmethod
    def of(cls, inputs: Inputs) -> "Reading":
        observation = inputs.observation
        return cls(observation.normalization, inputs.psf, inputs.setup, not observation.coupling[0])

    def read(
        self, image: ArrayLike, mask: ArrayLike | None, places: Integers | None = None
    ) -> Inputs:
        known = None if self.setup.psf is None else sharpest_psf(self.psf)
        geometry: dict[str, Any] = {"spacing": self.setup.spacing, "by_plane": self.by_plane}
        observation = observe(image, known, mask=mask, normalization=self.normalization, **geometry)
        return Inputs(replace(observation, places=places), self.psf, (), self.setup)


def _checked(psf: Any, shape: Shape, by_plane: bool) -> Psf:
    """A float64 copy of a PSF that suits an image of this ``shape``."""
    if isinstance(psf, VaryingPsf) and psf.spans[0] and len(shape) == 2:
        raise InputError("The PSF changes along z, but the image is 2-D. Give positions as (y, x).")
    return at_each_position(
        lambda own: checked_psf(own, shape, by_plane).reshape(np.shape(own)), psf
    )


def _prepared(given: Psf, zoom: Floats, shape: Shape) -> tuple[Psf, list[Note]]:
    """Ready for an image of this (Z, Y, X) ``shape``, with one sentence for each kind of change."""
    # Zeros round a smaller PSF would hide its camera offset.
    psfs = map(unpadded, given.psfs) if isinstance(given, VaryingPsf) else [given]
    ready, notes = zip(*(prepared(as_volume(own), zoom) for own in psfs), strict=True)
    kernels = [compact(own, shape) for own in ready]
    said = list({note.code: note for own in notes for note in own}.values())
    if isinstance(given, VaryingPsf):
        return VaryingPsf(kernels, given.positions * zoom), said
    return kernels[0], said


def _misplaced(psf: Psf, shape: Shape) -> list[Note]:
    """A note if a varying PSF's positions miss most of an image of this (Z, Y, X) ``shape``."""
    if not isinstance(psf, VaryingPsf):
        return []
    last = np.subtract(shape, 1)
    reach = np.ptp(np.clip(psf.positions, 0, last), axis=0)
    text = (
        f"The PSFs' positions span only {np.max(reach / last.clip(1)):.0%} of the image, and the "
        "blur is constant elsewhere. Check that they are in pixels, from the image's first."
    )
    return [Note("psf-positions", text)] * bool(np.all(reach <= LEAST_REACH * last))


def read_inputs(
    image: ArrayLike,
    psf: ArrayLike | VaryingPsf | None,
    bytes_per_pixel: float,
    *,
    spacing: Widths | None = None,
    mask: ArrayLike | None = None,
    psf_spacing: Widths | None = None,
    by_plane: bool = False,
    places: Integers | None = None,
) -> Inputs:
    """Refuse what cannot be processed, before the image is loaded; then prepare the rest."""
    shape = np.shape(image)
    check_image_shape(shape)
    volume = (1, *shape)[-3:]
    kernel: Psf = NO_BLUR
    notes = list[Note]()
    voxel = None if spacing is None else tuple(checked_spacing(spacing, len(shape)).tolist())
    setup = Setup(None, None, voxel, bool(by_plane))
    if psf is not None:
        given = _checked(psf, shape, by_plane)
        ndim = given.ndim
        own = None if psf_spacing is None else tuple(checked_spacing(psf_spacing, ndim).tolist())
        by_plane = by_plane or ndim < len(shape)
        setup = Setup(given, own, voxel, bool(by_plane))
        kernel, notes = _prepared(given, zoom_between(own, voxel, ndim), volume)
        notes += _misplaced(kernel, volume) if places is None else []
    check_memory(grid_shape(volume, kernel.shape), bytes_per_pixel)

    known = None if psf is None else sharpest_psf(kernel)
    observation = observe(image, known, spacing=spacing, mask=mask, by_plane=by_plane)
    observation = replace(observation, places=places)
    return Inputs(observation, kernel, (*notes, *ignored_pixels(ignored_count(observation))), setup)


def ignored_count(observation: Observation, region: Region = ()) -> int:
    return int(np.count_nonzero((observation.inside & ~observation.observed)[region]))


def ignored_pixels(count: int) -> tuple[Note, ...]:
    text = f"Missing, hot, saturated or blank pixels were not used: {count:,}."
    return (Note(IGNORED, text),) * bool(count)
