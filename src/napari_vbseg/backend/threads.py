"""The CPU's threads, for the rows of one kernel or for tasks that are independent.

Kernels release the GIL, so plain thread pools run them. numba's own ``parallel=True`` is avoided:
its fallback threading layer aborts the process when two solvers run at once. Sums are kept per
row, so results do not depend on the number of threads.
"""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import ContextVar, copy_context
from itertools import pairwise
from typing import Any, TypeVar

import numba
from threadpoolctl import threadpool_limits

T = TypeVar("T")

# Below this many pixels, waking a thread costs more than it saves.
PIXELS_PER_THREAD = 100_000
# Among how many tasks the threads are divided.
_TASKS = ContextVar("tasks", default=1)


class cached_property(functools.cached_property[T]):
    """Python 3.11's own makes all instances of a class wait for each other."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def most_threads() -> int:
    return max(numba.config.NUMBA_NUM_THREADS // _TASKS.get(), 1)  # type: ignore[attr-defined]


def use_one_thread() -> None:
    """For a process that shares the cores with others like it."""
    numba.config.NUMBA_NUM_THREADS = 1  # type: ignore[attr-defined]
    threadpool_limits(1)


def thread_count(pixels: int) -> int:
    """Threads worth using on an array of this size. NUMBA_NUM_THREADS sets the most."""
    return max(1, min(most_threads(), pixels // PIXELS_PER_THREAD))


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool without its threads.
    return ThreadPoolExecutor(os.cpu_count(), "vbseg")


def in_shares(work: Callable[[int, int], None], count: int, threads: int) -> None:
    """Call ``work(first, last)`` on a share of ``count`` rows in each thread."""
    if threads == 1:
        return work(0, count)
    own, *others = pairwise(count * part // threads for part in range(threads + 1))
    pending = [_pool(os.getpid()).submit(work, *share) for share in others]
    work(*own)
    for future in pending:
        future.result()


def mapped(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """``function`` of each item, of several at once if there are threads to spare."""
    items = list(items)
    workers = min(most_threads(), len(items))
    if workers <= 1:
        return list(map(function, items))
    context = copy_context()
    context.run(_TASKS.set, workers * _TASKS.get())
    waiting, results = deque(enumerate(items)), dict[int, T]()

    def work() -> None:
        try:
            while (job := _taken(waiting)) is not None:
                results[job[0]] = function(job[1])
        finally:
            # After an error or Ctrl+C, no thread starts another item.
            waiting.clear()

    # This thread works too, since every further one keeps the memory that it has freed.
    with ThreadPoolExecutor(workers - 1, "vbseg") as pool:
        others = [pool.submit(context.copy().run, work) for _ in range(workers - 1)]
        context.run(work)
        for future in others:
            future.result()
    return [results[index] for index in range(len(items))]


def _taken(waiting: deque[T]) -> T | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None
