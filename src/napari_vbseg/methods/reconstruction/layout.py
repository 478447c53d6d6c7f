"""The grid of a reconstruction, and where the rays cross it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from ...core.arrays import Booleans, Floats, Shape
from ...core.validation import InputError, checked_spacing
from ...estimate.tomography.sinogram import Sinogram
from ...models.geometry import Geometry, ParallelBeam
from ...models.options import ReconstructOptions
from ...operators.grid import Grid, grid_shape
from ...operators.projection import Projector

# A column is in the object's shadow if it reaches this share of the darkest, and of its noise.
SHADOW, SHADOW_SDS = 0.02, 4.0
# An object that is wider than the detector is given this many times its width.
OVERHANG = 1.4
# A pixel may be from the first to the second of these times the distance between rays.
PIXEL_RANGE = (1 / 3, 30)
# An axis within this many columns of ``columns // 2`` is that of scikit-image's `radon`.
ON_COLUMN = 0.2


def voxel_of(beam: Geometry, given: Any, ndim: int) -> tuple[Floats, float]:
    """The voxel size along z, y and x, and the distance between rays in pixels."""
    pitch = beam.pitch_at_axis
    sizes = checked_spacing(pitch if given is None else given, ndim if np.size(given) > 2 else 2)
    pixel = sizes[-1]
    if not np.allclose(sizes[-2:], pixel):
        raise InputError(f"The pixels of a slice must be square, not {sizes[-2]} by {pixel}.")
    pitch = pitch or pixel
    if not PIXEL_RANGE[0] <= pixel / pitch <= PIXEL_RANGE[1]:
        raise InputError(
            f"The pixel size is {pixel:g}, but the rays pass the axis {pitch:.3g} apart. Give the "
            "pixel size and the geometry's lengths in one unit."
        )
    return np.array([sizes[0] if len(sizes) == 3 else pitch, pixel, pixel]), float(pitch / pixel)


def _shadow(sinogram: Sinogram, axis: float) -> float:
    """How many columns from the axis the object reaches."""
    away = np.abs(np.arange(sinogram.values.shape[2]) - axis)
    if sinogram.is_truncated:
        return float(OVERHANG * away.max())
    least = np.maximum(SHADOW * sinogram.values.max(), SHADOW_SDS * sinogram.noise_sd)
    is_dark = ndimage.minimum_filter1d(sinogram.values > least, 2).any(axis=(0, 1))
    return float(away[is_dark].max(initial=0))


@dataclass(frozen=True)
class Layout:
    """A ``grid`` whose interior is the result. Its margin holds what else the rays cross."""

    beam: Geometry
    grid: Grid
    columns: int
    pixel: float
    step: float

    @classmethod
    def of(
        cls,
        sinogram: Sinogram,
        options: ReconstructOptions,
        axis: float,
        sizes: tuple[float, float],
        linked: bool,
    ) -> "Layout":
        """``sizes`` are that of a pixel, and the distance between rays in pixels."""
        (rows, _, columns), (pixel, step) = sinogram.values.shape, sizes
        shape: Shape = tuple(options.slice_shape or (round(columns * step),) * 2)
        if len(shape) == 3 and shape[0] != rows:
            raise InputError(f"The shape has {shape[0]} slices, but the detector has {rows} rows.")
        if max(axis, columns - axis) * step >= options.beam.focus(pixel):
            raise InputError(
                "The fan would be 90° wide or more. Give the detector's pitch in the same unit as "
                "the distances from the source."
            )
        needed = int(2 * step * _shadow(sinogram, axis))
        plane = grid_shape(shape[-2:], tuple(max(needed - side, 0) + 2 for side in shape[-2:]))
        return cls(
            options.beam, Grid((rows + 2 * linked, *plane), (rows, *shape[-2:])), columns, *sizes
        )

    def projector(self, axis: float) -> Projector:
        """The axis lies in the image's middle, or where scikit-image's `iradon` would put it."""
        points, directions = self.beam.rays(
            (np.arange(self.columns) - axis) * self.step, self.pixel
        )
        middle = (np.array(self.grid.shape[1:]) - 1) / 2
        is_on_column = self.columns % 2 == 0 and abs(axis - self.columns // 2) < ON_COLUMN
        if is_on_column and isinstance(self.beam, ParallelBeam):
            middle = np.ceil(middle)
        return Projector(self.grid, points + middle[:, None, None], directions)

    def field_of_view(self, axis: float) -> Booleans:
        """The pixels of a slice that the detector's longer side reaches."""
        y, x = np.ix_(*(np.arange(side) - (side - 1) / 2 for side in self.grid.image_shape[1:]))
        return np.hypot(y, x) <= max(axis + 0.5, self.columns - 0.5 - axis) * self.step
