"""The one place where input is checked. Every refusal is a sentence that names its cause."""

import logging
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import psutil
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from .arrays import Booleans, Floats, Integers, Shape, loaded

# napari's own rule for telling a colour image from a narrow stack.
SMALLEST_COLOUR_SIDE = 31
# Results are float32, and a variance is the square of an image's units.
LARGEST_VALUE = 1e18
MAX_ITERATIONS = 100_000
# Each channel takes as long as a grey image, and a longer axis is more likely a mistake.
MAX_CHANNELS = 64
# Noise takes a measured spectrum below 0 by no more than this share of its peak.
DEEPEST_DIP = 0.1
# Bright parts that are strewn evenly over a field have a deviation of 0.29 of its width. A PSF's
# are taken for a specimen's from half of that, and from this many pixels, which no camera shake
# or double image reaches.
SPECIMEN_SPREAD, WIDEST_PSF_SD = 0.15, 12


class InputError(ValueError):
    """The input cannot be processed, for a reason that the user can act on."""


class NothingObserved(InputError):
    """No pixel can enter the likelihood."""


def sentence_for(error: Exception) -> str:
    """What to tell the user. An error that is not the input's fault is also logged."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There was not enough memory. Crop or bin the image."
    logging.getLogger("napari_vbseg").error("The run failed", exc_info=error)
    return f"The run failed: {error} ({type(error).__name__})."


def check_memory(shape: Shape, bytes_per_pixel: float) -> None:
    """Refuse work that cannot fit, before anything is loaded or allocated."""
    needed = np.prod(shape, dtype=float) * bytes_per_pixel
    available = psutil.virtual_memory().available
    if needed > available:
        raise InputError(
            f"This needs about {needed / 1e9:.1f} GB of memory and {available / 1e9:.1f} GB is "
            "free. Crop or bin the image."
        )


def check_image_shape(shape: Shape) -> None:
    if 0 in shape:
        raise InputError(f"The image is empty: its shape is {shape}.")
    if len(shape) not in (2, 3):
        raise InputError(
            f"The image must be 2-D or 3-D, but it is {len(shape)}-D with shape {shape}."
            + (" Choose one channel and one time point." if len(shape) > 3 else "")
        )
    if len(shape) == 3 and shape[-1] in (3, 4) and min(shape[:2]) >= SMALLEST_COLOUR_SIDE:
        raise InputError(
            f"An image of shape {shape} looks like RGB or RGBA colour. Choose one channel, "
            "give segment channel_axis=-1, or put the planes of a stack on the first axis."
        )


def split_channels(image: Any, axis: int, most: int = MAX_CHANNELS) -> list[Any]:
    """A view of each channel. Those of a lazy image are lazy."""
    shape = tuple(image.shape)
    if len(shape) not in (3, 4):
        raise InputError(f"An image with channels has 3 or 4 axes, but its shape is {shape}.")
    check_whole("channel_axis", axis, -len(shape), len(shape) - 1)
    if not 0 < shape[axis] <= most:
        raise InputError(
            f"Axis {axis} of shape {shape} has {shape[axis]} channels, and 1 to {most} "
            "can be used together. Check channel_axis."
        )
    return [image[(slice(None),) * (axis % len(shape)) + (own,)] for own in range(shape[axis])]


def real_array(values: ArrayLike, name: str) -> NDArray[Any]:
    array = np.asarray(loaded(values))
    if array.dtype.kind not in "buif":
        raise InputError(f"The {name} must hold real numbers, not {array.dtype.name} values.")
    return array


def checked_image(image: ArrayLike) -> Floats:
    """A float64 (Z, Y, X) copy of the image. The hidden values of a masked array become NaN."""
    check_image_shape(np.shape(image))
    values = real_array(image, "image").astype(np.float64, order="C")
    values[np.ma.getmask(image)] = np.nan
    if np.isfinite(values[(values > LARGEST_VALUE) | (values < -LARGEST_VALUE)]).any():
        raise InputError(
            f"The image holds values beyond ±{LARGEST_VALUE:g}. If they mark missing data, "
            "replace them by NaN."
        )
    return as_volume(values)


def selected(mask: Any) -> Booleans:
    """Where a mask of any type is true. NaN is not."""
    return np.nan_to_num(mask) != 0


def without_spare_axes(array: Any, shape: Shape) -> Any:
    """A mask or strokes with an image's ``shape``, if they differ only by axes of length 1."""
    own = tuple(array.shape)
    if own == shape or [n for n in own if n != 1] != [n for n in shape if n != 1]:
        return array
    squeezed = array[tuple(0 if n == 1 else slice(None) for n in own)]
    return squeezed[tuple(None if n == 1 else slice(None) for n in shape)]


def checked_mask(mask: ArrayLike | None, shape: Shape) -> Booleans:
    if mask is None:
        return as_volume(np.ones(shape, bool))
    inside = without_spare_axes(real_array(mask, "mask"), shape)
    if inside.shape != shape:
        raise InputError(f"The mask has shape {inside.shape}, but the image has shape {shape}.")
    inside = selected(inside)
    if not inside.any():
        raise NothingObserved("The mask is empty: it selects no pixel.")
    return as_volume(inside)


def checked_labels(labels: ArrayLike, shape: Shape, name: str) -> Integers:
    """Whole numbers from 0, one for each pixel of an image of this ``shape``."""
    values = without_spare_axes(real_array(labels, name), shape)
    if values.shape != shape:
        raise InputError(f"The {name} have shape {values.shape}, but the image has shape {shape}.")
    is_whole = values.dtype.kind != "f" or np.all(np.isfinite(values) & (values == values.round()))
    if not is_whole or values.min() < 0:
        raise InputError(f"The {name} must be class numbers, with 0 where there is none.")
    return values if values.dtype.kind in "iu" else values.astype(np.int64)


def checked_spacing(spacing: ArrayLike | None, ndim: int) -> Floats:
    """The voxel size along each of ``ndim`` axes."""
    sizes = real_array(1.0 if spacing is None else spacing, "spacing").astype(float)
    if sizes.shape not in ((), (ndim,)):
        raise InputError(f"The spacing needs one value for each of {ndim} axes, not {sizes}.")
    if not np.all(np.isfinite(sizes) & (sizes > 0)):
        raise InputError(f"The spacing must be positive and finite, not {sizes}.")
    return np.broadcast_to(sizes, ndim).copy()


def _is_specimen(psf: Floats, image_shape: Shape) -> bool:
    plane = psf.max(axis=0)
    core = plane > (np.median(plane) + plane.max()) / 2
    if not core.any() or 0 in image_shape:
        return False
    least = np.maximum(SPECIMEN_SPREAD * np.array(image_shape[-2:]), WIDEST_PSF_SD)
    is_spread = np.all(np.argwhere(core).std(axis=0) > least)
    return bool(is_spread and ndimage.label(core, np.ones((3, 3)))[1] > 2)


def checked_psf(psf: ArrayLike, image_shape: Shape, by_plane: bool = False) -> Floats:
    """A float64 (Z, Y, X) copy of a PSF that suits the image."""
    values = real_array(psf, "PSF").astype(np.float64)
    if values.ndim not in (2, 3) or values.size == 0:
        raise InputError(f"The PSF must be a 2-D or 3-D array, but its shape is {values.shape}.")
    if values.ndim == 3 and len(values) > 1 and (by_plane or len(image_shape) == 2):
        raise InputError(
            f"The PSF is 3-D, with shape {values.shape}, but the image is 2-D or taken plane by "
            "plane. Give the PSF's plane of focus."
        )
    if not np.isfinite(values).all():
        raise InputError("The PSF holds NaN or infinite values.")
    if not values.any():
        raise InputError("The PSF is all zero.")
    if _is_specimen(as_volume(values), image_shape):
        raise InputError(
            "The PSF shows several objects all over the field, as a specimen does. A PSF is the "
            "image of one point: use Make PSF, or psf_from_beads for an image of beads."
        )
    return as_volume(values)


def check_unmixable(channels: int) -> None:
    if channels < 2:
        raise InputError(
            "Unmixing needs two channels or more, and the image has one. Name the axis of its "
            "channels C. In napari, join separate layers with Merge to Stack."
        )


def checked_spectra(spectra: Any) -> Floats:
    """A float64 (sources, channels) copy. A measured spectrum may dip a little below 0."""
    try:
        values = np.atleast_2d(real_array(spectra, "spectra")).astype(float)
    except ValueError:
        raise InputError("The spectra must be rows of numbers, all of one length.") from None
    if values.ndim != 2 or values.size == 0:
        raise InputError(f"The spectra must be (sources, channels), not of shape {values.shape}.")
    if not np.isfinite(values).all():
        raise InputError("The spectra hold NaN or infinite values.")
    for number, own in enumerate(values, start=1):
        if own.max() <= max(-own.min() / DEEPEST_DIP, 0):
            fault = "has negative values" if own.any() else "is all zero"
            raise InputError(f"Spectrum {number} {fault}. A source can only add to a channel.")
    return values


def unbox_scalars(options: Any) -> None:
    """Give a frozen dataclass Python numbers for NumPy's, which overflow and do not serialise."""
    for name, value in vars(options).items():
        if isinstance(value, np.generic):
            object.__setattr__(options, name, value.item())


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_whole(name: str, value: Any, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")


def check_number(name: str, value: Any, *, positive: bool = False, signed: bool = False) -> None:
    """Require a finite number: not negative, or else ``positive``, or else ``signed``."""
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    if not signed and (float(value) < 0 or (positive and value == 0)):
        raise InputError(f"{name} must be {'positive' if positive else '0 or more'}, not {value}.")


def check_probability(name: str, value: Any) -> None:
    check_number(name, value, positive=True)
    if value >= 1:
        raise InputError(f"{name} must be a probability below 1 (100%), not {value}.")


def as_volume(array: NDArray[Any]) -> NDArray[Any]:
    """A (Z, Y, X) view of a 2-D or 3-D array."""
    return array.reshape((1,) * (3 - array.ndim) + array.shape)


def checked_stated(sizes: Any, ndim: int) -> tuple[Any, ...]:
    """A voxel size along ``ndim`` axes, of which z may be None."""
    if ndim == 3 and np.shape(sizes) == (3,) and sizes[0] is None:
        return (None, *checked_spacing(list(sizes[1:]), 2).tolist())
    return tuple(checked_spacing(sizes, ndim).tolist())
