"""Checksums, by which a report names what was measured."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import loaded
from ...core.validation import InputError
from ..porosity.result import Porosity

READ_BYTES = 2**24
# A lazy image is read in slabs of about this many voxels.
SLAB_VOXELS = 2**26


def file_checksum(files: Sequence[Path]) -> str | None:
    """The SHA-256 of the files' bytes, one after another: for one file, what `sha256sum` gives."""
    digest = hashlib.sha256()
    for path in files:
        try:
            with path.open("rb") as file:
                while block := file.read(READ_BYTES):
                    digest.update(block)
        except OSError as error:
            raise InputError(f"{path.name} could not be read: {error.strerror}.") from error
    return digest.hexdigest() if files else None


def _values_checksum(array: Any) -> str:
    """The SHA-256 of the values, as little-endian float32 in row-major order."""
    digest, step = hashlib.sha256(), max(SLAB_VOXELS // math.prod(array.shape[1:]), 1)
    for start in range(0, array.shape[0], step):
        digest.update(np.ascontiguousarray(loaded(array[start : start + step]), "<f4").data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Provenance:
    """An input's ``name``, and the checksums of its ``values`` and of any ``files``."""

    name: str
    files: str | None
    values: str

    @classmethod
    def of(cls, porosity: Porosity, name: str = "", files: str | None = None) -> "Provenance":
        measured = porosity.labels if porosity.picture is None else porosity.picture
        return cls(name, files, _values_checksum(measured))
