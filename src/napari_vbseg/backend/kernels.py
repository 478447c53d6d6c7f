"""The compiling of kernels, and the primitives that they are written with."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np

from ..core.arrays import Floats

Function = TypeVar("Function", bound=Callable[..., Any])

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


columns = range


@bare_kernel
def barrier() -> None:
    """One thread works through a whole row here, so there is none to wait for."""


@bare_kernel
def accumulate(out: Floats, index: int, value: np.float32) -> None:
    out[index] += value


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
