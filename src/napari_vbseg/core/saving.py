"""The one way in which files are written: whole or not at all, and over nothing unasked."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .validation import InputError

PathLike = str | os.PathLike[str]


def _refuse_existing(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists, and was left as it is.")
    if path.is_dir() and path.suffix.lower() != ".zarr":
        raise InputError(f"{path} is a folder.")


@contextmanager
def new_file(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write a file or a Zarr folder to, then move that to ``path``.

    It lies in a hidden folder beside ``path``. What a killed process left there is cleared by the
    next attempt at the same path.
    """
    path = Path(path)
    _refuse_existing(path, overwrite)
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    scratch = path.with_name(f".vbseg-{digest}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    temporary = scratch / "unfinished"
    try:
        scratch.mkdir()
        yield temporary
        _refuse_existing(path, overwrite)
        if path.is_dir():
            path.rename(scratch / "replaced")
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"{path} could not be written: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def make_folder(path: Path) -> None:
    """Make sure of a folder that can be written to."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise InputError(f"Nothing can be written to {path}: {error.strerror}.") from error
