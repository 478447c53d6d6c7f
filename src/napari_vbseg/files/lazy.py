"""Arrays that stay in their files, and one sentence for whatever goes wrong in reading them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.arrays import Shape, is_dask, is_lazy, loaded, unwrapped
from ..core.validation import InputError

# A file is loaded at once up to this size, and larger ones are handled in pieces of this size.
PIECE_BYTES = 2**26


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the many errors of parsers and codecs into an `InputError` that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path.name} could not be read: {error.strerror}.") from error
        cause = str(error).rstrip(".") or type(error).__name__
        raise InputError(
            f"{path.name} is damaged, cut short or not of the kind that its ending says ({cause})."
        ) from error


def cut_short(path: Path) -> InputError:
    return InputError(
        f"{path.name} is cut short (truncated): it ends after {path.stat().st_size:,} bytes, "
        "before its image does. Copy or export it again."
    )


def placeholder(shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that take no memory, to stand for pixels that were not read."""
    return np.broadcast_to(np.zeros((), dtype), shape)


class _Stored:
    """An array in a file. It has no ``copy``, with which dask would load a whole memory map."""

    def __init__(self, array: Any, path: Path) -> None:
        self._array, self._path = array, path
        self.shape, self.ndim = tuple(array.shape), len(array.shape)
        self.dtype = np.dtype(array.dtype).newbyteorder("=")

    def __getitem__(self, index: Any) -> NDArray[Any]:
        with reading(self._path):
            return np.asarray(self._array[index], self.dtype)


def lazy_array(array: Any, path: Path, chunks: Shape) -> Any:
    """A dask array, in native byte order, over a Zarr array or a memory map of ``path``."""
    import dask.array as da

    stored = _Stored(array, path)
    return da.from_array(stored, chunks, name=False, fancy=False, meta=np.empty(0, stored.dtype))


def slabs(data: Any, multiple: int = 1) -> Iterator[tuple[tuple[Any, ...], NDArray[Any]]]:
    """The index and the values of runs of planes, a ``multiple`` of them at a time, in order."""
    if data.ndim == 2:
        yield (...,), loaded(data)
        return
    *outer, depth, height, width = data.shape
    step = multiple * max(1, PIECE_BYTES // (multiple * height * width * data.dtype.itemsize))
    for place in np.ndindex(*outer):
        for start in range(0, depth, step):
            index = (*place, slice(start, start + step))
            yield index, loaded(data[index])


def as_dask(array: Any) -> Any:
    if is_dask(array):
        return array
    chunks = getattr(array, "chunks", None) or ((1,) * array.ndim + (16, 256, 256))[-array.ndim :]
    return lazy_array(array, Path("The image"), chunks)


def sliceable(array: Any) -> Any:
    """An array whose parts can be taken, and transposed, without reading them."""
    array = unwrapped(array)
    if hasattr(array, "transpose"):
        return array
    return as_dask(array) if is_lazy(array) else np.asarray(array)
