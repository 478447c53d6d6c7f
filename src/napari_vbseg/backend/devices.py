"""Where arrays lie, and how kernels and FFTs are run on them."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import fft

from ..core.arrays import Floats, Shape, Spectrum
from .recycling import empty_like
from .threads import in_shares, thread_count

Array = TypeVar("Array")
# The pixels that `pixelwise` takes at once. With fewer, its threads would wait for the GIL.
SLAB = 2**16


class Scratch(NamedTuple):
    """As an argument of `launch`: working rows, which each share of the rows has to itself."""

    rows: int
    width: int


class Device:
    """The CPU. A GPU overrides all of this."""

    # So many values of a temporary array are made at once. Here they stay in the cache.
    batch_size = 2**15

    def put(self, array: Array) -> Array:
        """An array on this device. Neither it nor its original may be changed afterwards."""
        return array

    def get(self, array: Array) -> Array:
        return array

    def free_bytes(self) -> float:
        """Of the memory that it has besides the host's."""
        return math.inf

    def rfft(self, field: Floats, axes: Shape) -> Spectrum:
        return fft.rfftn(field, axes=axes, workers=thread_count(field.size))

    def irfft(self, spectrum: Spectrum, shape: Shape, axes: Shape) -> Floats:
        workers = thread_count(math.prod(shape))
        # irfftn would copy the spectrum before transforming the leading axes.
        spectrum = fft.ifftn(spectrum, axes=axes[:-1], workers=workers, overwrite_x=True)
        return fft.irfft(spectrum, shape[-1], workers=workers)

    def launch(self, row_kernel: Any, count: int, width: int, arguments: Sequence[Any]) -> None:
        def work(first: int, last: int) -> None:
            own = [np.empty(a, np.float32) if type(a) is Scratch else a for a in arguments]
            row_kernel(first, last, *own)

        in_shares(work, count, thread_count(count * width))


CPU = Device()


@cache
def _gpu() -> Device:
    from .cuda import connected

    return connected()


def device_named(name: str) -> Device:
    """The automatic choice is the CPU, as long as no real GPU has run this code."""
    return _gpu() if name == "cuda" else CPU


def device_of(*values: Any) -> Device:
    """The GPU if any of the values lies there."""
    for value in values:
        if type(value) is not np.ndarray and hasattr(value, "__cuda_array_interface__"):
            return _gpu()
    return CPU


def on_host(array: Array) -> Array:
    return device_of(array).get(array)


def beside(array: Array, other: Any) -> Array:
    """An array that does not change, on the device of an ``other``."""
    return device_of(other).put(array)


def rfft(field: Floats, axes: Shape) -> Spectrum:
    return device_of(field).rfft(field, axes)


def irfft(spectrum: Spectrum, shape: Shape, axes: Shape) -> Floats:
    """Invert `rfft` for a field of this ``shape``, using up ``spectrum``."""
    return device_of(spectrum).irfft(spectrum, shape, axes)


def launch(row_kernel: Callable[..., None], shape: Shape, *arguments: Any) -> None:
    """Call ``row_kernel(first, last, *arguments)`` on shares of the rows of a ``shape``.

    Its last entry is the work in a row; with 0, the CPU uses one thread. The kernel runs on the
    GPU if an argument lies there, and any NumPy arrays are then only for reading.
    """
    device_of(*arguments).launch(row_kernel, math.prod(shape[:-1]), shape[-1], arguments)


def pixelwise(function: Callable[..., Any], *fields: Any) -> Any:
    """``function`` of arrays of one shape, which it must treat pixel by pixel.

    The CPU does this a slab at a time, so that temporary arrays stay in the cache of each thread.
    """
    like = fields[0]
    if like.size <= 2 * SLAB or device_of(*fields) is not CPU:
        return function(*fields)
    axis = next(axis for axis, size in enumerate(like.shape) if size > 1)
    step = math.ceil(SLAB * like.shape[axis] / like.size)
    kind = function(*(own[(slice(1),) * own.ndim] for own in fields)).dtype
    out = empty_like(like) if kind == np.float32 else np.empty(like.shape, kind)
    errors = np.geterr()

    def work(first: int, last: int) -> None:
        with np.errstate(**errors):
            for start in range(first, last, step):
                slab = *(slice(None),) * axis, slice(start, min(start + step, last))
                out[slab] = function(*(own[slab] for own in fields))

    in_shares(work, like.shape[axis], thread_count(like.size))
    return out


def row_sums(like: Floats, work: Shape, *shape: int) -> Floats:
    """Room, beside an array, for what `store_sum` keeps of each row of a `launch` on ``work``."""
    return np.empty_like(like, np.float32, shape=(math.prod(work[:-1]), *shape))


def totals(sums: Floats) -> Floats:
    """Those of all rows, on the host."""
    return on_host(sums.sum(axis=0, dtype=float))
