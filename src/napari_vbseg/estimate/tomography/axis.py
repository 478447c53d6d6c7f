"""The detector's column on which the rotation axis falls."""

import numpy as np
import scipy  # its slow submodules load on first use

from ...core.arrays import Floats
from ...core.validation import InputError
from ...models.geometry import Geometry
from .sinogram import Sinogram

# In degrees. Over less, a shifted axis cannot be told from a shifted object.
LEAST_SPAN = 120.0
# Two views within this many degrees of opposite are nearly mirror images.
OPPOSITE = 12.0
# In scans with the right angles, the views' centres stray from their sine by under 0.02 of the
# object's radius of gyration. Perspective adds up to that radius over the source's distance.
MAX_STRAY = 0.08
# In columns. The slopes of the views foretell no longer a step.
MAX_STEP = 1.0


def widest_gap(geometry: Geometry, period: float) -> float:
    """Between neighbouring angles, if those that are a ``period`` apart count as one."""
    turned = np.sort(np.mod(geometry.angles, period))
    return float(np.diff(turned, append=turned[0] + period).max())


def can_find_axis(geometry: Geometry) -> bool:
    return 360 - widest_gap(geometry, 360) >= LEAST_SPAN


def _harmonics(geometry: Geometry) -> Floats:
    """(views, 3): how the views move with the axis, and with the object along x and y."""
    turn = np.radians(geometry.angles)
    return np.column_stack([np.ones_like(turn), np.cos(turn), np.sin(turn)])


def _by_centres(views: Floats, geometry: Geometry) -> float:
    """The centre of mass circles the axis, so in the views it draws a sine about it."""
    columns, masses = np.arange(views.shape[1]), np.maximum(views.sum(axis=1), 1e-30)
    centres, harmonics = views @ columns / masses, _harmonics(geometry)
    sine = np.linalg.lstsq(harmonics, centres)[0]
    radius = np.sqrt(abs(np.sum(views * (columns - centres[:, None]) ** 2)) / masses.sum())
    stray = np.median(np.abs(centres - harmonics @ sine))
    perspective = radius / geometry.focus(geometry.pitch_at_axis or 1.0)
    if stray > max(1, radius * (MAX_STRAY + perspective)):
        raise InputError(
            f"The angles do not match the views: the object strays {stray:.0f} columns from the "
            "circle that it should turn on. Check their range (180° or 360°) and their order."
        )
    return float(sine[0])


def _by_mirroring(views: Floats, geometry: Geometry) -> float | None:
    angles = np.array(geometry.angles)
    gaps = np.abs((angles[:, None] - angles) % 360 - 180)
    if gaps.min() > OPPOSITE:
        return None
    slopes = np.diff(scipy.ndimage.gaussian_filter1d(views, 2))
    first, second = np.nonzero(gaps <= gaps.min() + 0.5)
    # A mirror turns each slope over, so the convolution is least at twice the axis.
    overlap = scipy.signal.fftconvolve(slopes[first], slopes[second], axes=1).sum(axis=0)
    return float(overlap.argmin() + 1) / 2


def first_axis(sinogram: Sinogram, geometry: Geometry) -> float | None:
    """To within a column or two, or None if the views cannot tell. It checks the angles too."""
    views = sinogram.values.mean(axis=0, dtype=float)
    found = (_by_mirroring if sinogram.is_truncated else _by_centres)(views, geometry)
    return found if can_find_axis(geometry) else None


def axis_step(residual: Floats, predicted: Floats, precisions: Floats, geometry: Geometry) -> float:
    """A Gauss-Newton step, in columns. The object is free to move as well."""
    slopes, harmonics = np.gradient(predicted, axis=2), _harmonics(geometry)
    pull, stiffness = (np.sum(precisions * slopes * x, (0, 2), float) for x in (residual, slopes))
    moves = np.linalg.lstsq(harmonics.T * stiffness @ harmonics, pull @ harmonics)[0]
    return float(np.clip(-moves[0], -MAX_STEP, MAX_STEP))
