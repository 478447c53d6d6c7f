"""The seam between the solvers and the hardware: the CPU's threads, or an NVIDIA GPU.

Nothing outside this package imports numba or CuPy. Work is done where its arrays lie, so a solver
moves its first arrays with `Device.put`, and reads what it needs back with `on_host`.

A row kernel takes a range of rows, and is run by `launch`. A `bare_kernel` runs on either device
if it loops over a row only by `columns`. These primitives are all that differs:

============ ====================================== ==========================================
`columns`    the pixels of a row                    on a GPU, shared among a block's threads
`barrier`    comes before a read of other columns   waits for those threads
`store_sum`  keeps a sum over `columns`             a reduction over the block, in fixed order
`accumulate` adds to what other rows add to as well an atomic add
============ ====================================== ==========================================
"""

from .blas import with_one_blas_thread
from .devices import (
    CPU,
    Device,
    Scratch,
    beside,
    device_named,
    device_of,
    irfft,
    launch,
    on_host,
    pixelwise,
    rfft,
    row_sums,
    totals,
)
from .kernels import (
    accumulate,
    bare_kernel,
    barrier,
    columns,
    fast_exp,
    fast_log,
    kernel,
    store_sum,
)
from .recycling import empty_like, recycling, zeros_like
from .threads import cached_property, mapped, most_threads, thread_count, use_one_thread

__all__ = [
    "CPU",
    "Device",
    "Scratch",
    "accumulate",
    "bare_kernel",
    "barrier",
    "beside",
    "cached_property",
    "columns",
    "device_named",
    "device_of",
    "empty_like",
    "fast_exp",
    "fast_log",
    "irfft",
    "kernel",
    "launch",
    "mapped",
    "most_threads",
    "on_host",
    "pixelwise",
    "recycling",
    "rfft",
    "row_sums",
    "store_sum",
    "thread_count",
    "totals",
    "use_one_thread",
    "with_one_blas_thread",
    "zeros_like",
]
