"""Where the rays of a CT scan run. Each row of the detector sees one plane.

At 0° the rays run up the image, and the detector's columns count from left to right. Source and
detector then turn anticlockwise. scikit-image's `radon` and the ASTRA toolbox count alike.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ..core.arrays import Floats, loaded
from ..core.validation import InputError, check_number, unbox_scalars

# With fewer, neither the axis nor any border can be placed.
MIN_VIEWS = 3
MAX_SIDE = 100_000


@dataclass(frozen=True)
class Beam:
    """What the two geometries share."""

    angles: Any
    _: KW_ONLY
    axis: float | None = None

    def __post_init__(self) -> None:
        unbox_scalars(self)
        try:
            angles = np.array(self.angles, float)
        except (TypeError, ValueError):
            angles = np.array(np.nan)
        if angles.ndim != 1 or len(angles) < MIN_VIEWS or not np.isfinite(angles).all():
            raise InputError(
                f"The angles must be {MIN_VIEWS} or more finite numbers, one for each view."
            )
        # One step more than a turn, since the last view may repeat the first.
        if (span := np.ptp(angles)) <= 2 * np.pi * (1 + 1 / len(angles)):
            raise InputError(
                f"The angles span only {span:.3g}°, so they look like radians. Give degrees."
            )
        if self.axis is not None:
            check_number("The column of the axis", self.axis)
        object.__setattr__(self, "angles", tuple(angles.tolist()))

    def __str__(self) -> str:
        stated = (f", {k} {v:g}" for k, v in vars(self).items() if k != "angles" and v is not None)
        views = f"{len(self.angles)} views from {self.angles[0]:g}° to {self.angles[-1]:g}°"
        return f"{type(self).__name__}: {views}{''.join(stated)}"

    @property
    def pitch_at_axis(self) -> float | None:
        """The distance between neighbouring rays where they pass the axis, if it is stated."""
        return None

    def focus(self, pixel: float) -> float:
        """The distance from the source to the axis, in pixels of this size."""
        return np.inf

    def rays(self, offsets: Floats, pixel: float) -> tuple[Floats, Floats]:
        """(2, views, columns): a point of each ray and its direction, as (y, x) from the axis.

        The rays cross the line through the axis at these ``offsets``, in pixels.
        """
        turn = np.radians(self.angles)[:, None]
        points = np.array([-np.sin(turn), np.cos(turn)]) * offsets
        return points, points / self.focus(pixel) - np.array([np.cos(turn), np.sin(turn)])


@dataclass(frozen=True)
class ParallelBeam(Beam):
    """Parallel rays, as at a synchrotron or a neutron source.

    Attributes
    ----------
    angles
        One for each view, in degrees.
    axis
        The detector's column, from 0, on which the rotation axis falls. None finds it.
    detector_pitch
        The distance between the detector's columns. None takes it to be the pixel size.
    """

    _: KW_ONLY
    detector_pitch: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.detector_pitch is not None:
            check_number("detector_pitch", self.detector_pitch, positive=True)

    @property
    def pitch_at_axis(self) -> float | None:
        return self.detector_pitch


@dataclass(frozen=True)
class FanBeam(Beam):
    """Rays from a point source to a flat detector. All lengths are in one unit, such as mm.

    Attributes
    ----------
    angles, axis
        As for `ParallelBeam`.
    source_to_axis, source_to_detector
        The distances from the source to the rotation axis, and to the detector.
    detector_pitch
        The distance between the detector's columns.
    """

    _: KW_ONLY
    source_to_axis: float
    source_to_detector: float
    detector_pitch: float

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("source_to_axis", "source_to_detector", "detector_pitch"):
            check_number(name, getattr(self, name), positive=True)
        if self.source_to_detector < self.source_to_axis:
            raise InputError(
                f"The detector ({self.source_to_detector:g}) is nearer to the source than the axis "
                f"is ({self.source_to_axis:g}). Measure both distances from the source."
            )

    @property
    def pitch_at_axis(self) -> float:
        return self.detector_pitch * self.source_to_axis / self.source_to_detector

    def focus(self, pixel: float) -> float:
        return self.source_to_axis / pixel


Geometry = ParallelBeam | FanBeam


def geometry_from(given: Any) -> Geometry:
    """A geometry, or the one whose fields a recipe lists."""
    if isinstance(given, Geometry):
        return given
    try:
        return (FanBeam if "source_to_axis" in given.keys() else ParallelBeam)(**given)  # noqa: SIM118
    except (AttributeError, TypeError) as error:
        raise InputError(
            "The geometry must be a ParallelBeam(angles), or a FanBeam(angles) with its "
            f"source_to_axis, source_to_detector and detector_pitch: not {given!r:.60}."
        ) from error


def frames_as_lists(frames: Any, name: str) -> Any:
    """Flats or darks as a recipe holds them. A stack of images is replaced by its mean."""
    if frames is None:
        return None
    values = loaded(frames)
    if values.dtype.kind not in "uif" or values.ndim > 3 or not values.size:
        raise InputError(f"The {name} must be one number, or frames of the detector.")
    return (values.mean(axis=0, dtype=float) if values.ndim == 3 else values).tolist()
