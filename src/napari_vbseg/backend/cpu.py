"""Compiled kernels and the threads that run them.

Kernels release the GIL and take a range of rows, so a plain thread pool runs them. numba's own
``parallel=True`` is avoided: its fallback threading layer aborts the process when two solvers run
at once. Sums are kept per row, so results do not depend on the number of threads.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar, cast

import numba
import numpy as np
from scipy import fft
from threadpoolctl import threadpool_limits

from ..core.arrays import Floats, Shape, Spectrum

Function = TypeVar("Function", bound=Callable[..., Any])

# Below this many pixels, waking a thread costs more than it saves.
PIXELS_PER_THREAD = 30_000
_LN2 = np.float32(math.log(2))
_MANTISSA_BITS = 23
_SETTINGS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}


def kernel(function: Function, **settings: Any) -> Function:
    """Compile ``function``, caching the machine code on disk between runs."""
    compiled = numba.njit(**_SETTINGS, **settings)(function)
    # Where no folder can be written, as in a read-only container, each process compiles anew.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def bare_kernel(function: Function) -> Function:
    """A `kernel` that allocates nothing. Its slices keep no reference counts, which saves a third
    of the time on short rows."""
    return kernel(function, _nrt=False)


def most_threads() -> int:
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def use_one_thread() -> None:
    """For a process that shares the cores with others like it."""
    numba.config.NUMBA_NUM_THREADS = 1  # type: ignore[attr-defined]
    threadpool_limits(1)


def thread_count(pixels: int) -> int:
    """Threads worth using on an array of this size. NUMBA_NUM_THREADS sets the most."""
    return max(1, min(most_threads(), pixels // PIXELS_PER_THREAD))


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool without its threads.
    return ThreadPoolExecutor(most_threads(), "vbseg")


def rfft(field: Floats, axes: Shape) -> Spectrum:
    return fft.rfftn(field, axes=axes, workers=thread_count(field.size))


def irfft(spectrum: Spectrum, shape: Shape, axes: Shape) -> Floats:
    """Invert `rfft` for a field of this ``shape``, using up ``spectrum``."""
    workers = thread_count(math.prod(shape))
    # irfftn would copy the spectrum before transforming the leading axes.
    spectrum = fft.ifftn(spectrum, axes=axes[:-1], workers=workers, overwrite_x=True)
    return fft.irfft(spectrum, shape[-1], workers=workers)


def launch(row_kernel: Callable[..., None], shape: Shape, *arguments: Any) -> None:
    """Call ``row_kernel(first, last, *arguments)`` on shares of the rows of a (Z, Y, X) grid."""
    count, threads = shape[0] * shape[1], thread_count(math.prod(shape))
    own, *others = pairwise(count * part // threads for part in range(threads + 1))
    pending = [_pool(os.getpid()).submit(row_kernel, *share, *arguments) for share in others]
    row_kernel(*own, *arguments)
    for future in pending:
        future.result()


rows = columns = range
scratch = np.empty


@bare_kernel
def store_sum(out: Floats, index: int, total: np.float32) -> None:
    out[index] = total


@kernel
def fast_exp(x: np.float32) -> np.float32:
    """Float32 exp on [-87, 87], to 3e-7. Unlike libm's, it vectorises inside a loop."""
    whole = np.floor(x / _LN2 + np.float32(0.5))
    r = x - whole * _LN2
    series = np.float32(1 / 120) + r * np.float32(1 / 720)
    series = np.float32(1 / 6) + r * (np.float32(1 / 24) + r * series)
    series = np.float32(1) + r * (np.float32(1) + r * (np.float32(0.5) + r * series))
    return series * np.int32((np.int32(whole) + 127) << _MANTISSA_BITS).view(np.float32)


@kernel
def fast_log(x: np.float32) -> np.float32:
    """Float32 log of a positive number, to 2e-7. It vectorises too."""
    bits = np.float32(x).view(np.int32)
    # Split x into 2**whole times a factor between sqrt(1/2) and sqrt(2).
    whole = np.int32(np.int32(bits - 0x3F3504F3) >> _MANTISSA_BITS)
    factor = np.int32(bits - np.int32(whole << _MANTISSA_BITS)).view(np.float32)
    s = (factor - np.float32(1)) / (factor + np.float32(1))
    series = np.float32(2 / 3) + s * s * (np.float32(2 / 5) + s * s * np.float32(2 / 7))
    return np.float32(whole) * _LN2 + s * (np.float32(2) + s * s * series)
