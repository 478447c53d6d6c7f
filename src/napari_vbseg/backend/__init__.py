"""The seam between the solvers and the hardware. Only the CPU is behind it so far.

Nothing outside this package imports numba or starts a thread for a kernel. A row kernel takes a
range of rows, and is run by `launch`. One in which every pixel touches only its own column is
written with four primitives, which are all that differs on a GPU:

=========== ============================== ===============================================
`rows`      the rows of this call          on a GPU, one block for each
`columns`   the pixels of a row            one thread for each
`scratch`   working rows                   shared memory
`store_sum` keeps a sum over ``columns``   a reduction over the block
=========== ============================== ===============================================
"""

from .cpu import (
    bare_kernel,
    columns,
    fast_exp,
    fast_log,
    irfft,
    kernel,
    launch,
    most_threads,
    rfft,
    rows,
    scratch,
    store_sum,
    thread_count,
    use_one_thread,
)

__all__ = [
    "bare_kernel",
    "columns",
    "fast_exp",
    "fast_log",
    "irfft",
    "kernel",
    "launch",
    "most_threads",
    "rfft",
    "rows",
    "scratch",
    "store_sum",
    "thread_count",
    "use_one_thread",
]
