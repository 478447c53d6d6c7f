"""From a scanner's values to line integrals, with their noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from ...core.arrays import Booleans, Floats
from ...core.notes import Note
from ...core.statistics import clipped_sd, sample
from ...core.validation import InputError, NothingObserved, checked_image
from ..preprocessing import filled

# The air is read from this share of the columns at each end of the detector.
ENDS = 0.015
# Air varies by less than this share of the sinogram's range, or by no more than its noise.
EVEN_AIR, NOISE_SDS = 0.01, 3.0
# An object reaches past the detector if it casts this share of the deepest shadow on its last
# column, in the second share of the views. One that only grazes it is as good as whole.
CUT_OFF, CUT_VIEWS = 0.2, 0.05
# The noise is measured in this many groups of rays, from the brightest to the darkest.
GROUPS = 12
# No ray is trusted to better than this share of its path through one pixel of material. It is
# about what a grid of pixels can represent.
LEAST_NOISE = 0.1
# Nor is one trusted this many times more than another, which would set the solver swinging.
NOISE_RANGE = 2.0
TRUNCATED = Note(
    "scan-truncated",
    "The object is wider than the detector. Only the circle that the detector sees is labelled, "
    "and its grey values may be shifted.",
)


@dataclass(frozen=True)
class Sinogram:
    """(Z, views, columns) line integrals, 0 in air, and filled in where they were not ``seen``.

    ``attenuation`` is that of a typical material over the distance between two rays.
    """

    values: Floats
    seen: Booleans
    noise_sd: Floats
    attenuation: float
    is_truncated: bool


def _frame(frames: Any, name: str, shape: tuple[int, ...]) -> Floats:
    """The mean of a detector's frames, as (rows, 1, columns)."""
    frames, (rows, _, columns) = np.asarray(frames, float), shape
    if frames.ndim == 0:
        return frames
    if frames.shape[-1] != columns or (rows > 1 and frames.shape[-2:-1] != (rows,)):
        detector = f"{rows} rows of " * (rows > 1) + f"{columns} columns"
        raise InputError(f"The {name} have shape {frames.shape}, but the detector has {detector}.")
    return frames.reshape(-1, rows, 1, columns).mean(axis=0)


def _line_integrals(counts: Floats, flats: Any, darks: Any) -> Floats:
    """NaN where a count, or the open beam, is no higher than the dark."""
    dark = _frame(0 if darks is None else darks, "darks", counts.shape)
    light, beam = counts - dark, _frame(flats, "flats", counts.shape) - dark
    if np.mean(beam > 0) < 0.5:
        raise InputError("The flats are no brighter than the darks. They may have been swapped.")
    if np.nanmax(light) < np.median(beam) / 20:
        raise InputError(
            "The views are far darker than the flats, so they do not look like raw counts. "
            "Line integrals need no flats."
        )
    return np.log(np.where(beam > 0, beam, np.nan)) - np.log(np.where(light > 0, light, np.nan))


def _second_differences(values: Floats) -> Floats:
    return np.diff(values, 2) / np.sqrt(6)


def _air(values: Floats, are_counts: bool) -> tuple[float, bool]:
    """The value of a ray that meets nothing, and whether the object reaches past the detector."""
    width = max(round(ENDS * values.shape[2]), 2)
    ends = values[..., :width], values[..., -width:]
    low, high = np.quantile(ndimage.uniform_filter1d(values, 3), (0.001, 0.999))
    levels = [float(np.median(own)) for own in ends]
    if not are_counts and min(levels) > max((low + high) / 2, values.mean()):
        raise InputError(
            "The sinogram is brightest in the air at its ends, so it holds counts or transmissions,"
            " not line integrals. Give the flats: images of the open beam, or its one value."
        )
    noise = clipped_sd(np.concatenate([np.diff(own) for own in ends]).ravel()) / np.sqrt(2)
    tolerance = EVEN_AIR * (high - low) + NOISE_SDS * noise
    # An end that the object covers in a few views still shows the air in the others.
    is_air = [np.mean(np.abs(own - min(levels)) <= tolerance) for own in ends]
    # A cylinder that is wider than the detector is even at the ends too, but not level there.
    slopes = [abs(np.median(own[..., -1] - own[..., 0])) / (width - 1) for own in ends]
    is_level = min(slopes) * values.shape[2] < high - low or min(levels) < (high - low) / 4
    air = min(levels) if max(is_air) > 0.5 and is_level else 0.0
    is_cut = values[..., [0, -1]] - air > CUT_OFF * (high - air) + NOISE_SDS * noise
    return air, bool(is_cut.mean() > CUT_VIEWS)


def _noise_sd(values: Floats, seen: Booleans, least: float) -> Floats:
    """Fewer photons pass along a darker ray, so the noise's logarithm rises with the integral."""
    smooth = ndimage.uniform_filter1d(values, 3)
    detail = _second_differences(np.where(seen, values, np.nan))
    levels, detail = sample(smooth[..., 1:-1].ravel()), sample(detail.ravel())
    groups = np.array_split(np.argsort(levels), min(GROUPS, len(levels)))
    centres = np.array([np.median(levels[own]) for own in groups])
    logs = np.log([max(clipped_sd(detail[own]), least) for own in groups])
    rise = max(np.cov(centres, logs)[0, 1] / np.var(centres, ddof=1), 0) if np.ptp(centres) else 0
    sds = np.exp(logs.mean() + rise * (np.clip(smooth, centres[0], centres[-1]) - centres.mean()))
    return np.maximum(sds, sds.max() / NOISE_RANGE).astype(np.float32)


def read_sinogram(views: Any, flats: Any = None, darks: Any = None) -> Sinogram:
    """``views`` are (views, columns) or (views, rows, columns): counts if there are ``flats``."""
    values = checked_image(views)
    values = values if np.ndim(views) == 2 else values.swapaxes(0, 1)
    if flats is not None:
        values = _line_integrals(values, flats, darks)
    seen = np.isfinite(values)
    if not seen.any():
        raise NothingObserved("The sinogram has no finite value.")
    values = filled(values, seen)
    air, is_truncated = _air(values, flats is not None)
    values = values - air
    peaks, masses = ndimage.uniform_filter1d(values, 3).max(axis=2), values.sum(axis=2)
    if not masses.sum() > NOISE_SDS * np.linalg.norm(np.diff(values)) or masses.sum(0).min() <= 0:
        raise NothingObserved("The sinogram shows no object, in some or all of its views.")
    # That of the disc with the same mass and the same longest path.
    attenuation = float(np.pi / 4 * np.sum(peaks**2) / masses.sum())
    noise_sd = _noise_sd(values, seen, LEAST_NOISE * attenuation)
    values = np.ascontiguousarray(values, np.float32)
    return Sinogram(values, seen, noise_sd, attenuation, is_truncated)
