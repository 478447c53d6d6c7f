"""What stands in for a GPU: arrays as strict as CuPy's, and numba's simulator for the kernels.

Run as a script, it takes a file of recorded launches, and simulates them or compiles them for CUDA.
"""

import copy
import pickle
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy import fft

# CuPy has each of these under the same name, and takes the keywords that the solvers pass.
FUNCTIONS = {
    *(np.clip, np.empty_like, np.full_like, np.moveaxis, np.ones_like, np.pad, np.sum, np.vdot),
    *(np.where, np.zeros_like),
}
METHODS = {"astype", "conj", "copy", "max", "mean", "min", "ravel", "reshape", "sum", "view"}
ATTRIBUTES = {"T", "dtype", "ndim", "real", "shape", "size"}
# Of each launch, so many rows are simulated.
ROWS = 5


def _within(value):
    if isinstance(value, np.ndarray):
        raise TypeError("An array on the host was mixed with one on the device.")
    if isinstance(value, tuple | list):
        return type(value)(map(_within, value))
    return value.values if isinstance(value, DeviceArray) else value


def _called(function, arguments, keywords):
    result = function(*_within(arguments), **{k: _within(v) for k, v in keywords.items()})
    return DeviceArray(np.asarray(result))


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """It is never copied to the host unasked, and does not mix with NumPy's arrays."""

    __cuda_array_interface__ = None

    def __init__(self, values):
        self.values = values

    def __array__(self, *_, **__):
        raise TypeError("An array on the device was silently copied to the host.")

    def __array_ufunc__(self, ufunc, method, *arguments, **keywords):
        assert method == "__call__"
        return _called(ufunc, arguments, keywords)

    def __array_function__(self, function, _, arguments, keywords):
        assert function in FUNCTIONS, function
        return _called(function, arguments, keywords)

    def __getattr__(self, name):
        if name in METHODS:
            return lambda *given, **keywords: _called(getattr(self.values, name), given, keywords)
        if name not in ATTRIBUTES:
            raise AttributeError(name)
        value = getattr(self.values, name)
        return DeviceArray(value) if isinstance(value, np.ndarray) else value

    def __getitem__(self, index):
        return _called(self.values.__getitem__, (index,), {})

    def __setitem__(self, index, value):
        self.values[_within(index)] = _within(value)

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __float__(self):
        return float(self.values)

    def __bool__(self):
        return bool(self.values)


class Library:
    """In place of CuPy. It counts the bytes that are copied, and keeps the kernels' launches."""

    def __init__(self, free_bytes=2**34):
        self.copied, self.launches = Counter(), {}
        self.cuda = SimpleNamespace(runtime=SimpleNamespace(memGetInfo=lambda: (free_bytes, 0)))
        self.fft = SimpleNamespace(
            rfftn=lambda *given, **keywords: _called(fft.rfftn, given, keywords),
            irfftn=lambda *given: _called(fft.irfftn, given, {}),
        )

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=lambda: 0)

    def empty(self, shape, dtype):
        return DeviceArray(np.empty(shape, dtype))

    def asarray(self, array, order):
        self.copied["to the device"] += array.nbytes
        return DeviceArray(np.array(array, order=order))

    def ascontiguousarray(self, array):
        return DeviceArray(np.ascontiguousarray(array.values))

    def asnumpy(self, array):
        self.copied["to the host"] += array.values.nbytes
        return array.values.copy()

    def compiled(self, row_kernel, is_scratch):
        """In place of a CUDA kernel, the CPU's."""

        def entry(count, *arguments):
            pairs = zip(arguments, is_scratch, strict=True)
            own = [value[0] if flag else value for value, flag in pairs]
            name = row_kernel.py_func.__module__, row_kernel.py_func.__name__
            key = name, tuple(getattr(value, "shape", ())[-3:-2] == (1,) for value in own)
            if key not in self.launches:
                self.launches[key] = name, is_scratch, min(count, ROWS), copy.deepcopy(own)
            row_kernel(0, count, *own)

        return type("Kernel", (), {"__getitem__": lambda *_: entry})()


def _arrays(values):
    for value in values:
        if isinstance(value, tuple):
            yield from _arrays(value)
        elif isinstance(value, np.ndarray):
            yield value


def simulate(kernel, entry, is_scratch, count, arguments):
    """Two blocks of four threads must write what one thread of the CPU does."""
    from napari_vbseg.backend import cuda

    cuda.THREADS, expected = 4, copy.deepcopy(arguments)
    kernel(0, count, *expected)
    pairs = list(zip(arguments, is_scratch, strict=True))
    given = [np.full((2, *own.shape), np.nan, "f4") if flag else own for own, flag in pairs]
    before = copy.deepcopy(given)
    with np.errstate(all="ignore"):
        entry[2, 4](count, *given)
    kept = (
        [x for x, flag in zip(own, is_scratch, strict=True) if not flag]
        for own in (given, expected, before)
    )
    is_changed = False
    for found, wanted, old in zip(*map(_arrays, kept), strict=True):
        written = ~np.isclose(wanted, old, 0, 0, equal_nan=True)
        tolerance = 1e-4 * np.abs(wanted[written].astype(float)).max(initial=0)
        np.testing.assert_allclose(found, wanted, 1e-4, tolerance, err_msg=kernel.__name__)
        is_changed |= written.any()
    return is_changed


def compile_for_cuda(kernel, entry, is_scratch, count, arguments):
    """NVIDIA's own compiler must accept it, which needs no GPU."""
    from numba import cuda
    from numba.cuda.typing.typeof import typeof

    # The one thing that numba asks of a GPU when it compiles a device function.
    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
    pairs = zip(arguments, is_scratch, strict=True)
    types = tuple(map(typeof, (count, *(own[None] if flag else own for own, flag in pairs))))
    ptx, _ = cuda.compile(entry.py_func, types, device=False, abi="numba", fastmath=True, cc=(8, 0))
    return ".entry" in ptx


if __name__ == "__main__":
    from napari_vbseg.backend.cuda import compiled

    check, passed = globals()[sys.argv[1]], set()
    for (module, name), is_scratch, *launch in pickle.loads(Path(sys.argv[2]).read_bytes()):
        kernel = getattr(import_module(module), name)
        if check is simulate or name not in passed:
            passed |= (
                {name}
                if check(kernel, compiled(kernel, is_scratch), is_scratch, *launch)
                else set()
            )
    print(*passed)
