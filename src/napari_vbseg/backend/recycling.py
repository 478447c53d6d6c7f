"""Reuse of an iteration's large arrays. The system would zero each new one, page by page."""

import threading
import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from ..core.arrays import Floats

# The allocator reuses smaller arrays by itself.
LEAST_BYTES = 2**21


class Recycler:
    """Memory that nothing refers to, by its size."""

    def __init__(self) -> None:
        self.spare = defaultdict[int, list[Any]](list)


_by_thread = weakref.WeakValueDictionary[int, Recycler]()


def recycling() -> Recycler:
    """For as long as the caller holds on to this, its thread's `empty_like` reuses memory."""
    return _by_thread.setdefault(threading.get_ident(), Recycler())


def _give_back(owner: "weakref.ref[Recycler]", memory: Any) -> None:
    if recycler := owner():
        recycler.spare[len(memory)].append(memory)


def zeros_like(field: Floats, *stack: int) -> Floats:
    """One such array, or a ``stack``. On the CPU, the threads that first use them clear them."""
    shape = *stack, *field.shape
    is_on_host = isinstance(field, np.ndarray)
    return (
        np.zeros(shape, np.float32) if is_on_host else np.zeros_like(field, np.float32, shape=shape)
    )


def empty_like(field: Floats) -> Floats:
    """A float32 array of that shape, on the same device."""
    recycler, size = _by_thread.get(threading.get_ident()), 4 * field.size
    if recycler is None or size < LEAST_BYTES or not isinstance(field, np.ndarray):
        return np.empty_like(field, np.float32, "C")
    try:
        memory = recycler.spare[size].pop()
    except IndexError:
        memory = np.empty(size, np.uint8)
    # Every view of this array refers to it, so it outlives them all.
    flat = np.frombuffer(memory.data, np.float32)
    weakref.finalize(flat, _give_back, weakref.ref(recycler), memory)
    return flat.reshape(field.shape)
