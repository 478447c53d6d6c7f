"""The user's cache, where large results lie for as long as something refers to them."""

import os
import shutil
import tempfile
import time
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

import psutil
from platformdirs import user_cache_path

NAME = "napari-vbseg"
UNFINISHED, IN_USE = "unfinished-", "in-use-"
# A stopped run can be resumed for a week. What a killed process left goes after a day, which is
# a margin for processes on other machines that share the home folder.
UNFINISHED_SECONDS, ORPHAN_SECONDS = 7 * 86400, 86400


def cache_folder() -> Path:
    """In the system's temporary folder, if the user's cache cannot be written."""
    with suppress(OSError):
        folder = user_cache_path(NAME, ensure_exists=True)
        if os.access(folder, os.W_OK):
            return folder
    return Path(tempfile.gettempdir())


def prune(cache: Path) -> None:
    for folder in cache.glob(f"{NAME}-*"):
        name = folder.name.removeprefix(f"{NAME}-")
        with suppress(OSError, ValueError):
            age = time.time() - max(own.stat().st_mtime for own in (folder, *folder.iterdir()))
            if name.startswith(IN_USE):
                process = int(name.removeprefix(IN_USE).partition("-")[0])
                is_stale = age > ORPHAN_SECONDS and not psutil.pid_exists(process)
            else:
                is_stale = name.startswith(UNFINISHED) and age > UNFINISHED_SECONDS
            if is_stale:
                shutil.rmtree(folder)


def unfinished_folder(cache: Path, signature: str) -> Path:
    return cache / f"{NAME}-{UNFINISHED}{signature}"


def _remove(folder: Path, process: int) -> None:
    # A forked child must not remove what its parent still uses.
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)


class Lease:
    """Takes a finished folder for this process, and removes it when it is itself dropped."""

    def __init__(self, folder: Path) -> None:
        name = f"{NAME}-{IN_USE}{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self.folder = folder.rename(folder.with_name(name))
        weakref.finalize(self, _remove, self.folder, os.getpid())
