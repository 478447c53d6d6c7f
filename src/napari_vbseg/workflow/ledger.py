"""What a batch has written to a folder, and with which settings: how it resumes."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from ..core.records import digest, read_record, write_record
from ..core.saving import new_file
from ..core.validation import InputError
from ..files.folders import natural_order
from ..measure.tables import read_csv, write_csv
from .inputs import Input, content_of, file_state

FOLDER, SUMMARY, INPUT = ".vbseg", "summary", "input"
POOLED = {"objects": "all-objects", "spots": "all-spots"}
INPUT_COLUMNS = ("input", "series", "series_name")

Row = dict[str, Any]
Settings = dict[str, list[str]]


def _relative(path: Path, folder: Path) -> str | None:
    """The way from a folder to a path, which stays the same when both are moved together."""
    if path.anchor != folder.resolve().anchor:
        return None
    return Path(os.path.relpath(path, folder.resolve())).as_posix()


def _product(name: str) -> str:
    """A file's name, less the ending that only chooses an image's format."""
    return name.removesuffix(".ome.tif").removesuffix(".ome.zarr")


def _is_copy(kept: Mapping[str, Any], files: Sequence[Path]) -> bool:
    sizes = ([size for _, size, _ in own] for own in (kept["state"], file_state(files)))
    return next(sizes) == next(sizes) and kept["content"] == content_of(files)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink() and path.suffix == ".zarr":
        # Swapped for an empty folder first, so that no half of it is ever left.
        with new_file(path, overwrite=True) as empty:
            empty.mkdir()
        path.rmdir()
    path.unlink(missing_ok=True)


class Entry:
    """One input's outputs. Each file's settings are recorded before it is written.

    Settings are a pair of digests: of the run, and of what else the file depends on.
    """

    def __init__(self, folder: Path, stem: str, source: Input) -> None:
        self.folder, self._path = folder, _record_path(folder, stem)
        self._content = read_record(self._path) or {
            "stem": stem,
            "files": {},
            "finished": {},
            "rows": [],
        }
        self._content |= {
            "source": str(source.path),
            "relative": _relative(source.path, folder),
            "series": source.series,
        }

    def state_of(self, role: str, files: Sequence[Path]) -> list[Any]:
        """Changes when the files do. A copy has other times, but keeps the state of its bytes."""
        state, kept = file_state(files), self._content.get("read", {}).get(role)
        is_copy = kept and digest(kept["state"]) != digest(state) and _is_copy(kept, files)
        return kept["state"] if is_copy else state

    def remember(self, role: str, files: Sequence[Path], state: list[Any]) -> None:
        """Unless the files have changed again since they were read in this ``state``."""
        if digest(state) == digest(file_state(files)):
            kept = {"state": state, "content": content_of(files)}
            self._content["read"] = self._content.get("read", {}) | {role: kept}

    @property
    def scratch(self) -> Path:
        """A folder for the tiles of a large input, until its files are written."""
        return self._path.absolute().with_suffix(".tiles")

    def _save(self, **changes: Any) -> None:
        self._content |= changes
        write_record(self._path, self._content)

    def run_among(self, runs: Sequence[str]) -> str:
        """Of the digests of equivalent runs, the one that wrote the files, or else the first."""
        written = {run for run, _ in self._content["files"].values()}
        return next((run for run in runs if run in written), runs[0])

    def stale(self, wanted: Settings) -> list[str]:
        """Files from other settings, which would pass for part of the ``wanted`` ones."""
        (run,) = {run for run, _ in wanted.values()}
        products = {_product(name): own for name, own in wanted.items()}
        return [
            name
            for name, own in self._content["files"].items()
            if (own[0] != run or products.get(_product(name), own) != own)
            and os.path.lexists(self.folder / name)
        ]

    def pending(self, wanted: Settings, overwrite: bool) -> list[str]:
        """Which of the ``wanted`` files are to be written."""
        present = [name for name in wanted if os.path.lexists(self.folder / name)]
        foreign = [name for name in present if name not in self._content["files"]]
        if (foreign := foreign + self.stale(wanted)) and not overwrite:
            raise InputError(
                f"{foreign[0]} already exists, from another input or other settings. Choose "
                "another folder, or replace it with --overwrite."
            )
        return [name for name in wanted if overwrite or name not in present]

    def remove(self, names: Collection[str]) -> None:
        for name in names:
            _remove(self.folder / name)
        kept = {
            key: {name: own for name, own in self._content[key].items() if name not in names}
            for key in ("files", "finished")
        }
        self._save(**kept)

    def write(self, name: str, settings: list[str], writer: Callable[[Path], None]) -> None:
        """Write a pending file. An old one goes first, or a kill could leave it marked as new."""
        _remove(self.folder / name)
        self._save(files=self._content["files"] | {name: settings})
        writer(self.folder / name)

    def is_finished(self, wanted: Settings) -> bool:
        """Whether the input was finished with at least these files."""
        return all(self._content["finished"].get(name) == own for name, own in wanted.items())

    def was_finished_with(self, name: str) -> bool:
        return name in self._content["finished"]

    def finish(self, wanted: Settings, rows: list[Row]) -> None:
        """Further files of the same run add their columns to its rows."""
        finished, earlier = self._content["finished"], self._content["rows"]
        if {run for run, _ in finished.values()} == {run for run, _ in wanted.values()}:
            rows = [old | new for old, new in zip(earlier, rows, strict=True)]
            wanted = finished | wanted
        files = self._content["files"] | wanted
        self._save(files=files, finished=wanted, rows=rows, failure=None)

    def confirm(self, head: Row) -> list[Row]:
        """The rows of an input that was finished earlier, under the name that it has now."""
        self._save(rows=[row | head for row in self._content["rows"]], failure=None)
        return self._content["rows"]

    def record_failure(self, row: Row) -> None:
        # The results of an earlier run stay, and the two rows are seen to be of one input.
        earlier = {"output": self._content["stem"]} if self._content["rows"] else {}
        self._save(failure=row | earlier)


def _record_path(folder: Path, stem: str) -> Path:
    return folder / FOLDER / f"{digest(stem)[:24]}.json"


def _entries(folder: Path) -> Iterator[dict[str, Any]]:
    for path in sorted((folder / FOLDER).glob("*.json")):
        if path.stem not in (SUMMARY, *POOLED.values()) and (content := read_record(path)):
            yield content


def written_files(folder: Path) -> set[Path]:
    """All that batches have put into a folder."""
    names = [name for entry in _entries(folder) for name in entry["files"]]
    kinds = (SUMMARY, *POOLED.values()) if (folder / FOLDER).is_dir() else ()
    tables = [path for kind in kinds for path in folder.glob(f"{kind}*.csv")]
    return {own.resolve() for own in (*(folder / name for name in (*names, FOLDER)), *tables)}


def _was_at(entry: dict[str, Any], source: Input, folder: Path) -> bool:
    return Path(entry["source"]) == source.path


def _moved_with_results(entry: dict[str, Any], source: Input, folder: Path) -> bool:
    relative, old = _relative(source.path, folder), Path(entry["source"])
    if "relative" in entry or relative is None:
        return relative is not None and entry["relative"] == relative
    # The first release recorded only the full path, whose end is then all there is to go by.
    tail = tuple(part for part in Path(relative).parts if part != "..")
    is_other = old.is_file() and not filecmp.cmp(old, source.path, shallow=False)
    return old.parts[-len(tail) :] == tail and not is_other


def _copied(entry: dict[str, Any], source: Input, folder: Path) -> bool:
    kept = entry.get("read", {}).get(INPUT)
    return bool(kept and source.image) and _is_copy(kept, source.files)


def known_stems(folder: Path, inputs: Sequence[Input]) -> tuple[dict[int, str], list[str]]:
    """The stems of the inputs that were run into a folder before, by their places; and all stems.

    An input is known again after it, or the folder that holds it and its results, was moved or
    copied. Under another name it is known only if the original is gone.
    """
    entries, known = list(_entries(folder)), dict[int, str]()
    namesakes = defaultdict[str, list[dict[str, Any]]](list)
    for entry in entries:
        namesakes[Path(entry["source"]).name].append(entry)
    gone, claimed = [own for own in entries if not Path(own["source"]).exists()], set[str]()
    tests = [(_was_at, False), (_moved_with_results, False), (_copied, False), (_copied, True)]
    for (is_same, renamed), (place, source) in product(tests, enumerate(inputs)):
        for entry in gone if renamed else namesakes[source.path.name]:
            is_free = place not in known and entry["stem"] not in claimed
            if is_free and entry.get("series") == source.series and is_same(entry, source, folder):
                known[place] = entry["stem"]
                claimed.add(entry["stem"])
    return known, [entry["stem"] for entry in entries]


def retire_superseded(
    folder: Path, stems: Mapping[str, Input], may_remove: Callable[[str], bool]
) -> None:
    """Drop the results of files that are now known to be part of these inputs, or to be several."""
    members = {(own, source.series is None) for source in stems.values() for own in source.sources}
    for entry in _entries(folder):
        path, is_whole = Path(entry["source"]), entry.get("series") is None
        is_part = (path, not is_whole) in members or (is_whole and (path, True) in members)
        if is_part and entry["stem"] not in stems:
            for name in list(filter(may_remove, entry["files"])):
                _remove(folder / name)
                del entry["files"][name]
            emptied: dict[str, Any] = entry | {"rows": [], "finished": {}, "failure": None}
            write_record(_record_path(folder, entry["stem"]), emptied)


def _in_order(folder: Path) -> list[dict[str, Any]]:
    def order(entry: dict[str, Any]) -> Any:
        return natural_order(Path(entry["source"])), entry["source"], entry.get("series") or 0

    return sorted(_entries(folder), key=order)


def _write_own_table(folder: Path, name: str, table: pd.DataFrame) -> Path:
    """It replaces only a table that is still as it was written."""
    record, number = folder / FOLDER / f"{name}.json", 1
    own, path = (read_record(record) or {}).get("content"), folder / f"{name}.csv"
    while path.is_dir() or (path.exists() and digest(path.read_bytes()) != own):
        number += 1
        path = folder / f"{name}-{number}.csv"
    write_csv(table, path, overwrite=True)
    write_record(record, {"content": digest(path.read_bytes())})
    return path


def write_summary(folder: Path) -> Path:
    """One table for all the inputs that were run into a folder."""
    entries = _in_order(folder)
    rows = [row for entry in entries for row in (*entry["rows"], entry.get("failure")) if row]
    table = pd.DataFrame(rows, dtype=object)
    first = [name for name in INPUT_COLUMNS if name in table]
    last = [name for name in ("notes", "message") if name in table]
    table = table[[*first, *table.columns.drop([*first, *last]), *last]]
    return _write_own_table(folder, SUMMARY, table)


def write_pooled(folder: Path) -> None:
    """One table of all the inputs' objects, and one of their spots."""
    entries = _in_order(folder)
    for kind, pooled in POOLED.items():
        tables = []
        for entry in entries:
            name = f"{entry['stem']}_{kind}.csv"
            if name in entry["finished"] and entry["rows"] and (folder / name).is_file():
                table, row = read_csv(folder / name), entry["rows"][0]
                head = {column: row[column] for column in INPUT_COLUMNS if column in row}
                tables.append(
                    pd.concat([pd.DataFrame(head, table.index, dtype=object), table], axis=1)
                )
        if tables or (folder / FOLDER / f"{pooled}.json").exists():
            _write_own_table(
                folder, pooled, pd.concat(tables or [pd.DataFrame()], ignore_index=True)
            )
