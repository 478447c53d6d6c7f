"""An NVIDIA GPU. CuPy holds the arrays, and numba compiles the kernels' own source for it.

A block of threads takes the place of a CPU's thread: it works through a share of the rows.
"""

import inspect
import math
import warnings
import weakref
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import FunctionType
from typing import Any

import numpy as np
from numba import float32
from numba.extending import is_jitted

from ..core.arrays import Floats, Shape, Spectrum
from ..core.validation import InputError
from . import kernels
from .devices import Device, Scratch

# Its names are made at run time, which no type checker can follow.
cuda: Any = import_module("numba.cuda")

# The threads of a block, a power of two, and enough blocks to fill the largest GPU.
THREADS, BLOCKS = 128, 2048
# A block's scratch rows are taken from the GPU's main memory, to no more than this many values.
MAX_SCRATCH = 2**26


def _store_sum(out: Floats, index: int, total: np.float32) -> None:
    parts, own = cuda.shared.array(THREADS, float32), cuda.threadIdx.x
    parts[own], half = total, THREADS // 2
    while half:
        cuda.syncthreads()
        if own < half:
            parts[own] += parts[own + half]
        half //= 2
    if own == 0:
        out[index] = parts[0]
    cuda.syncthreads()


_PRIMITIVES = {
    kernels.columns: lambda width: range(cuda.threadIdx.x, width, THREADS),
    kernels.barrier: lambda: cuda.syncthreads(),
    kernels.store_sum: _store_sum,
    kernels.accumulate: lambda out, index, value: cuda.atomic.add(out, index, value),
    kernels.fast_exp: lambda x: math.exp(x),
    kernels.fast_log: lambda x: math.log(x),
}


@cache
def _device_function(function: Any) -> Any:
    """A kernel's source, with the GPU's version of each primitive and kernel that it calls."""
    if function in _PRIMITIVES:
        return cuda.jit(_PRIMITIVES[function], device=True, fastmath=True)
    source = function.py_func
    names = dict(source.__globals__)
    for name in source.__code__.co_names:
        if name == "columns" or (name in names and is_jitted(names[name])):
            names[name] = _device_function(names[name])
    return cuda.jit(FunctionType(source.__code__, names), device=True, fastmath=True)


@cache
def compiled(row_kernel: Any, is_scratch: tuple[bool, ...]) -> Any:
    """A kernel whose first argument is the number of rows, and whose scratch has a block axis."""
    names = list(inspect.signature(row_kernel.py_func).parameters)[2:]
    passed = (
        f"{name}[_block]" if own else name for name, own in zip(names, is_scratch, strict=True)
    )
    # A CUDA kernel cannot take *arguments, so its signature has to be written out.
    source = f"""def entry_to(body):
        def entry(_rows, {", ".join(names)}):
            _block, _blocks = cuda.blockIdx.x, cuda.gridDim.x
            body(_rows * _block // _blocks, _rows * (_block + 1) // _blocks, {", ".join(passed)})
        return entry"""
    made: dict[str, Any] = {}
    exec(source, globals(), made)
    return cuda.jit(made["entry_to"](_device_function(row_kernel)), fastmath=True)


class Gpu(Device):
    batch_size = 2**22

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._copies = cupy, dict[int, Any]()

    def put(self, array: Any) -> Any:
        """The copy lives as long as its original, so that constants are sent only once."""
        if not isinstance(array, np.ndarray):
            return array
        if id(array) not in self._copies:
            self._copies[id(array)] = self._cupy.asarray(array, order="C")
            weakref.finalize(array, self._copies.pop, id(array), None)
        return self._copies[id(array)]

    def get(self, array: Any) -> Any:
        return self._cupy.asnumpy(array)

    def free_bytes(self) -> float:
        """What CuPy's pool keeps for reuse is free too."""
        free, _ = self._cupy.cuda.runtime.memGetInfo()
        return free + self._cupy.get_default_memory_pool().free_bytes()

    def rfft(self, field: Floats, axes: Shape) -> Spectrum:
        return self._cupy.ascontiguousarray(self._cupy.fft.rfftn(field, axes=axes))

    def irfft(self, spectrum: Spectrum, shape: Shape, axes: Shape) -> Floats:
        sides = tuple(shape[axis] for axis in axes)
        return self._cupy.ascontiguousarray(self._cupy.fft.irfftn(spectrum, sides, axes))

    def _argument(self, value: Any, blocks: int) -> Any:
        if type(value) is Scratch:
            value = self._cupy.empty((blocks, *value), np.float32)
        if isinstance(value, tuple):
            return tuple(self._argument(own, blocks) for own in value)
        value = self.put(value)
        is_array = hasattr(value, "__cuda_array_interface__")
        # Both libraries use the default stream, so neither has to wait for the other.
        return cuda.as_cuda_array(value, sync=False) if is_array else value

    def launch(self, row_kernel: Any, count: int, width: int, arguments: Sequence[Any]) -> None:
        is_scratch = tuple(type(own) is Scratch for own in arguments)
        scratch = sum(math.prod(own) for own in arguments if type(own) is Scratch)
        blocks = max(min(count, BLOCKS, MAX_SCRATCH // max(scratch, 1)), 1)
        on_device = [self._argument(own, blocks) for own in arguments]
        compiled(row_kernel, is_scratch)[blocks, THREADS](count, *on_device)


def connected() -> Gpu:
    instead = 'Use the device "cpu" instead.'
    try:
        import cupy
    except ImportError as error:
        raise InputError(
            f'A GPU needs the "cuda" extra of napari-vbseg, which is not installed. {instead}'
        ) from error
    if not cuda.is_available():
        raise InputError(f"No NVIDIA GPU with a working CUDA driver was found. {instead}")
    # Small grids are launched on purpose, for coarse levels.
    warnings.filterwarnings("ignore", ".*Grid size .* low occupancy")
    return Gpu(cupy)
