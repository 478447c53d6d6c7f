"""The folder of a save: OME-Zarr images, further arrays, and the JSON that refers to them.

docs/saving.md describes the format.
"""

import hashlib
import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Region, is_dask, is_lazy, loaded
from ..core.saving import PathLike, flush, new_file, recover
from ..core.validation import InputError
from .lazy import as_dask, reading, slabs
from .picture import Picture
from .stored import RECORD_KEY, rearranged, stand_in_roles
from .writing import as_stored, write_zarr

FORMAT, FORMAT_VERSION = "napari-vbseg save", 1
# Where a save has its main image, the label images of that, and the arrays that are no images.
MAIN, LABELS, ARRAYS = ".", "labels", "arrays"
CONTENT = "content.json"
CHUNKS = (16, 256, 256)
LAZY_KEY = "lazy-"
# What file managers leave in any folder, besides hidden files.
LITTER = ("Thumbs.db", "desktop.ini")


def save_record(path: Path) -> dict[str, Any]:
    """The kind, the version and the arrays of a save. It is empty for anything else."""
    try:
        record = json.loads((path / "zarr.json").read_bytes())["attributes"][RECORD_KEY]["save"]
        return record if record["format"] == FORMAT else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _entries(path: Path) -> list[str]:
    found = (own for own in (*path.iterdir(), *path.glob(f"{LABELS}/*")) if own.name[0] != ".")
    return sorted(own.relative_to(path).as_posix() for own in found if own.name not in LITTER)


def _check_replaceable(path: Path, kind: str) -> None:
    if path.is_dir() and not any(path.iterdir()):
        return
    record = save_record(path)
    if record.get("kind") != kind or record["version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} exists and is not a saved {kind} that this release can open, so it was left "
            "as it is. Choose another name."
        )
    if added := sorted(set(_entries(path)) - set(record["entries"])):
        raise InputError(f"{added[0]} was added to {path}, and would be lost. Choose another name.")


class NewSave:
    """A save that is being written. Arrays with the same values are stored once."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._main_axes = folder, ""
        self._arrays: dict[str, dict[str, Any]] = {}
        # Each lazy array's key. The array is held, so that no other takes its id.
        self._lazy: dict[Any, tuple[str, Any]] = {}

    def _key(self, array: Any) -> str:
        if not is_lazy(array):
            values = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            return array.dtype.str + hashlib.sha256(values.data).hexdigest()[:32]
        name = array.name if is_dask(array) else str(id(array))
        key = name if name.startswith(LAZY_KEY) else LAZY_KEY + uuid.uuid4().hex
        return self._lazy.setdefault(name, (key, array))[0]

    def _enter(self, key: str, name: str, axes: Sequence[int], stored: Any) -> None:
        entry = {"path": name, "axes": list(axes), "chunks": stored.nchunks_initialized}
        self._arrays.setdefault(key, entry)

    def add_image(self, name: str, picture: Picture, labels: bool = False) -> None:
        """Write an OME-Zarr image. `MAIN` comes first; its label images lie under `LABELS`."""
        import zarr

        key, roles = self._key(picture.data), stand_in_roles(picture.axes)
        picture, is_attached = replace(picture, axes=roles), name.startswith(f"{LABELS}/")
        if is_attached:
            data = rearranged(picture.data, roles, self._main_axes)
            picture = replace(picture, data=data, axes=self._main_axes)
        stored, record = as_stored(picture, self._folder, labels)
        self._main_axes = self._main_axes or stored.axes
        array = write_zarr(self._folder / name, stored, record)
        self._enter(key, Path(name, "0").as_posix(), [*map(stored.axes.index, roles)], array)
        if is_attached:
            image, group = (zarr.open_group(self._folder / own) for own in (name, LABELS))
            image.attrs["ome"] = {**image.attrs["ome"], "image-label": {}}  # type: ignore[dict-item]
            known: Any = group.attrs.get("ome", {"version": "0.5", LABELS: []})
            group.attrs["ome"] = known | {LABELS: [*known[LABELS], Path(name).name]}

    def add_array(self, array: Any) -> str:
        """Write an array unless it is there already, and return its key."""
        import zarr
        from zarr.codecs import BloscCodec

        if (key := self._key(array)) not in self._arrays:
            name, sides = str(len(self._arrays)), ((1,) * array.ndim + CHUNKS)[-array.ndim :]
            in_parts = is_lazy(array) and array.ndim > 1
            stored = zarr.open_group(self._folder / ARRAYS).create_array(
                name,
                shape=array.shape,
                dtype=array.dtype,
                chunks=np.minimum(sides, array.shape).tolist() if in_parts else "auto",
                compressors=BloscCodec(clevel=3),
            )
            parts = slabs(as_dask(array), CHUNKS[0]) if in_parts else [((...,), loaded(array))]
            for index, values in parts:
                stored[index] = values
            self._enter(key, f"{ARRAYS}/{name}", range(array.ndim), stored)
        return key

    def close(self, kind: str, content: Any) -> None:
        import zarr

        (self._folder / CONTENT).write_text(json.dumps(content, allow_nan=False), "utf-8")
        group = zarr.open_group(self._folder)
        record = {"format": FORMAT, "version": FORMAT_VERSION, "kind": kind}
        record |= {"entries": _entries(self._folder), "arrays": self._arrays}
        group.attrs[RECORD_KEY] = {**group.attrs[RECORD_KEY], "save": record}  # type: ignore[dict-item]
        flush(self._folder)


@contextmanager
def new_save(path: PathLike, kind: str, overwrite: bool) -> Iterator[NewSave]:
    """The save appears at ``path`` when it is whole. It replaces only a save of the same kind."""
    check = partial(_check_replaceable, kind=kind)
    with new_file(Path(path).resolve(), overwrite, check) as temporary:
        yield NewSave(temporary)


class Save:
    """A save that is being read."""

    def __init__(self, path: PathLike, kind: str) -> None:
        self.path = Path(path).resolve()
        with reading(self.path):
            recover(self.path)
            if not self.path.exists():
                raise InputError(f"{path} does not exist.")
            record = save_record(self.path)
            if record.get("kind") != kind:
                found = f", but a saved {record['kind']}" if record else ", or is damaged"
                raise InputError(f"{self.path.name} is not a saved {kind}{found}.")
            if record["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{self.path.name} has format version {record['version']}. Upgrade "
                    "napari-vbseg to open it."
                )
            self.content = json.loads((self.path / CONTENT).read_bytes())

    def _opened(self, key: str) -> tuple[Any, dict[str, Any]]:
        """It is looked up each time, because a lazy array outlives the next save to this path."""
        import zarr

        if not (entry := save_record(self.path).get("arrays", {}).get(key)):
            raise InputError(f"{self.path.name} was moved or replaced. Open it again.")
        return zarr.open_array(self.path, path=entry["path"], mode="r"), entry

    def _part(self, key: str, dtype: str, region: Region = ()) -> NDArray[Any]:
        with reading(self.path):
            stored, entry = self._opened(key)
            axes = entry["axes"]
            along = dict.fromkeys(axes, slice(None)) | dict(zip(axes, region, strict=False))
            values = stored[tuple(along.get(axis, 0) for axis in range(stored.ndim))]
            return values.transpose([*map(sorted(axes).index, axes)]).astype(dtype, "C")

    def array(self, key: str, shape: Sequence[int], dtype: str) -> Any:
        """The array with this key. It is lazy if it was so when it was saved."""
        stored, entry = self._opened(key)
        # Zarr would fill the place of a missing chunk with zeros.
        if stored.nchunks_initialized < entry["chunks"]:
            raise InputError(f"Files are missing from {self.path.name}. Copy it again.")
        if not key.startswith(LAZY_KEY):
            return self._part(key, dtype).reshape(shape)
        import dask.array as da

        sides = tuple(stored.chunks[axis] for axis in entry["axes"])
        chunks = da.core.normalize_chunks(sides, tuple(shape))
        places = np.ndindex(*map(len, chunks))
        tasks = {
            (key, *place): (partial(self._part, key, dtype, region),)
            for place, region in zip(places, da.core.slices_from_chunks(chunks), strict=True)
        }
        return da.Array(tasks, key, chunks, dtype)
