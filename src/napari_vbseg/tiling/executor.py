"""Tasks on an active client of dask, or else on this machine's threads."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from ..backend import mapped, most_threads
from ..core.arrays import Region, is_dask

Item = TypeVar("Item")


def piece(array: Any, region: Region) -> Any:
    """A region of an array, as a task's argument. That of a dask array is read by the worker."""
    if array is None:
        return None
    return array[region] if is_dask(array) else np.asanyarray(array[region])


def _client() -> Any:
    """Nobody can have made a client without importing its package."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_client()
    except ValueError:
        return None


def workers(most_here: float = np.inf) -> int:
    """How many tasks run at once. This machine's memory allows ``most_here``."""
    if (client := _client()) is not None:
        return max(sum(client.nthreads().values()), 1)
    return max(int(min(most_threads(), most_here)), 1)


def computed(
    function: Callable[..., Any],
    items: Sequence[Item],
    arguments: Callable[[Item], Sequence[Any]],
    at_once: int | None,
) -> Iterator[tuple[Item, Any]]:
    """Yield each item with ``function`` of its ``arguments``.

    Only ``at_once`` are started at a time, which bounds the memory and lets a run be stopped. With
    None, they are worked one by one in this thread.
    """
    if at_once is None:
        yield from ((item, function(*arguments(item))) for item in items)
        return

    import dask

    for first in range(0, len(items), at_once):
        wave = items[first : first + at_once]
        tasks = [dask.delayed(function)(*arguments(item)) for item in wave]  # type: ignore[attr-defined]
        # No callbacks, as in `loaded`.
        if _client() is None:
            results = mapped(lambda own: own.compute(scheduler="synchronous", callbacks=[]), tasks)
        else:
            results = dask.compute(*tasks, callbacks=[])  # type: ignore[attr-defined]
        yield from zip(wave, results, strict=True)
        del results
