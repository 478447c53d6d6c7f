"""The one way in which files are written: whole or not at all, and over nothing unasked."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .validation import InputError

PathLike = str | os.PathLike[str]


def _refuse_folder(path: Path) -> None:
    if path.is_dir() and path.suffix.lower() != ".zarr":
        raise InputError(f"{path} is a folder.")


def _refuse_existing(path: Path, overwrite: bool, check: Callable[[Path], None]) -> None:
    if os.path.lexists(path):
        if not overwrite:
            raise InputError(f"{path} already exists, and was left as it is.")
        check(path)


def _scratch_of(path: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    return path.with_name(f".vbseg-{digest}.partial")


def recover(path: Path) -> None:
    """Put back a folder that was moved aside for a new one, which then never took its place."""
    if os.path.lexists(replaced := _scratch_of(path) / "replaced") and not os.path.lexists(path):
        replaced.rename(path)


def flush(folder: Path) -> None:
    """Wait until a folder's files are on the disk, so that they outlast a power cut."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("r+b") as file:
            os.fsync(file.fileno())


@contextmanager
def new_file(
    path: PathLike, overwrite: bool = False, check: Callable[[Path], None] = _refuse_folder
) -> Iterator[Path]:
    """Yield a temporary path to write a file or a Zarr folder to, then move that to ``path``.

    It lies in a hidden folder beside ``path``. What a killed process left there is cleared by the
    next attempt at the same path. ``check`` raises if what is at ``path`` must not be replaced.
    """
    path = Path(path)
    recover(path)
    _refuse_existing(path, overwrite, check)
    scratch = _scratch_of(path)
    shutil.rmtree(scratch, ignore_errors=True)
    temporary = scratch / "unfinished"
    try:
        scratch.mkdir()
        yield temporary
        _refuse_existing(path, overwrite, check)
        if path.is_dir():
            path.rename(scratch / "replaced")
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"{path} could not be written: {error.strerror or error}.") from error
    finally:
        recover(path)
        shutil.rmtree(scratch, ignore_errors=True)


def make_folder(path: Path) -> None:
    """Make sure of a folder that can be written to."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise InputError(f"Nothing can be written to {path}: {error.strerror}.") from error
