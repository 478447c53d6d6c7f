"""The arguments that every solver takes, checked and prepared in one place."""

from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, Region
from ..core.notes import Note
from ..core.validation import check_image_shape, check_memory, checked_psf, checked_spacing
from ..estimate.measured_psf import prepared, zoom_between
from ..estimate.preprocessing import observe
from ..models.observation import Normalization, Observation
from ..operators.grid import grid_shape
from ..operators.psf import Widths, compact

NO_BLUR: Floats = np.ones((1, 1, 1))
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

    psf: Floats | None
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
    psf: Floats
    notes: tuple[Note, ...]
    setup: Setup

    @property
    def shaped_psf(self) -> Floats:
        """The PSF with as many axes as the user's image."""
        return self.psf.reshape(self.psf.shape[-len(self.observation.shape) :]).astype(np.float32)


@dataclass(frozen=True)
class Reading:
    """How a sample was read, by which every tile of its image is read too."""

    normalization: Normalization
    psf: Floats
    setup: Setup
    by_plane: bool

    @classmethod
    def of(cls, inputs: Inputs) -> "Reading":
        observation = inputs.observation
        return cls(observation.normalization, inputs.psf, inputs.setup, not observation.coupling[0])

    def read(self, image: ArrayLike, mask: ArrayLike | None) -> Inputs:
        known = None if self.setup.psf is None else self.psf
        geometry: dict[str, Any] = {"spacing": self.setup.spacing, "by_plane": self.by_plane}
        observation = observe(image, known, mask=mask, normalization=self.normalization, **geometry)
        return Inputs(observation, self.psf, (), self.setup)


def read_inputs(
    image: ArrayLike,
    psf: ArrayLike | None,
    bytes_per_pixel: float,
    *,
    spacing: Widths | None = None,
    mask: ArrayLike | None = None,
    psf_spacing: Widths | None = None,
    by_plane: bool = False,
) -> Inputs:
    """Refuse what cannot be processed, before the image is loaded; then prepare the rest."""
    shape = np.shape(image)
    check_image_shape(shape)
    volume = (1, *shape)[-3:]
    kernel, notes = NO_BLUR, list[Note]()
    voxel = None if spacing is None else tuple(checked_spacing(spacing, len(shape)).tolist())
    setup = Setup(None, None, voxel, bool(by_plane))
    if psf is not None:
        kernel, ndim = checked_psf(psf, shape, by_plane), np.ndim(psf)
        own = None if psf_spacing is None else tuple(checked_spacing(psf_spacing, ndim).tolist())
        by_plane = by_plane or ndim < len(shape)
        setup = Setup(kernel.reshape(np.shape(psf)).copy(), own, voxel, bool(by_plane))
        kernel, notes = prepared(kernel, zoom_between(own, voxel, ndim))
        kernel = compact(kernel, volume)
    check_memory(grid_shape(volume, kernel.shape), bytes_per_pixel)

    known = None if psf is None else kernel
    observation = observe(image, known, spacing=spacing, mask=mask, by_plane=by_plane)
    return Inputs(observation, kernel, (*notes, *ignored_pixels(ignored_count(observation))), setup)


def ignored_count(observation: Observation, region: Region = ()) -> int:
    return int(np.count_nonzero((observation.inside & ~observation.observed)[region]))


def ignored_pixels(count: int) -> tuple[Note, ...]:
    text = f"Missing, hot, saturated or blank pixels were not used: {count:,}."
    return (Note(IGNORED, text),) * bool(count)
