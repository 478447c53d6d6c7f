"""Names for the array types in signatures, and the loading of lazy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Booleans = NDArray[np.bool_]
Spectrum = NDArray[np.complexfloating[Any, Any]]
Shape = tuple[int, ...]
Region = tuple[slice, ...]


def which_largest(fields: Any) -> Integers:
    """``argmax(axis=0)`` of a few fields. NumPy's own would first transpose them."""
    which, best = np.zeros(fields[0].shape, np.int8), fields[0]
    for number in range(1, len(fields)):
        np.maximum(which, (fields[number] > best) * np.int8(number), out=which)
        best = np.maximum(best, fields[number])
    return which


def is_dask(array: Any) -> bool:
    return hasattr(array, "__dask_graph__")


def loaded(array: Any) -> NDArray[Any]:
    """An array in memory.

    While napari draws a dask layer it registers a cache with dask for all threads, which fails if
    another one computes meanwhile. So no callbacks are used.
    """
    return np.asanyarray(array.compute(callbacks=[]) if is_dask(array) else array)


def unwrapped(array: Any, like: Any = None) -> Any:
    """The NumPy or dask array within an xarray, with its axes in the order of the one ``like``."""
    if not (hasattr(array, "dims") and hasattr(array, "coords")):
        return array
    order = [name for name in getattr(like, "dims", ()) if name in array.dims]
    return (array.transpose(*order) if len(order) == array.ndim else array).data


def is_lazy(array: Any) -> bool:
    """Whether an array is memory-mapped, or in chunks as dask's and Zarr's are."""
    return isinstance(array, np.memmap) or (hasattr(array, "chunks") and hasattr(array, "shape"))
