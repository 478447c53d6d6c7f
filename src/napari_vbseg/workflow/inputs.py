"""The images that a batch is given, each once, and the names of their results."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ..core.validation import InputError
from ..files.folders import files_within, find_inputs
from ..files.raw import RawLayout
from ..files.reading import chosen_series, stored_images
from ..files.stored import StoredImage
from ..files.zarrs import is_zarr


def real_path(path: Path) -> Path:
    """A link to a file keeps its own name, which names the results."""
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def file_state(files: Sequence[Path]) -> list[Any]:
    """Changes when any of the files is replaced."""
    return [(own.name, own.stat().st_size, own.stat().st_mtime_ns) for own in files]


@dataclass(frozen=True)
class Input:
    """One image of a batch, or else the ``error`` that keeps its file from being opened.

    ``results`` are what a batch has written, which is no part of an input that is a folder.
    """

    path: Path
    image: StoredImage | None = None
    error: InputError | None = None
    results: Collection[Path] = ()

    @property
    def series(self) -> int | None:
        return self.image.number if self.image else None

    @property
    def title(self) -> str:
        return self.path.name + f", series {self.series}" * (self.series is not None)

    @property
    def sources(self) -> tuple[Path, ...]:
        """The files and folders that it is read from."""
        if self.image is None:
            return (self.path,)
        return (*self.image.files, *filter(None, [self.image.companion]))

    @cached_property
    def files(self) -> list[Path]:
        return [own for source in self.sources for own in files_within(source, self.results)]


def content_of(files: Sequence[Path]) -> str:
    """A digest of the files' bytes, by which they are known again when moved or copied."""
    return _content(tuple(files), tuple(file_state(files)))


@lru_cache(maxsize=4)
def _content(files: tuple[Path, ...], state: tuple[Any, ...]) -> str:
    """Kept while the files are in this ``state``, since each series of a file asks for it."""
    whole = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


@dataclass(frozen=True)
class InputOptions:
    """How files and folders are taken.

    Attributes
    ----------
    slices
        Whether a folder is one volume, rather than so many inputs.
    series
        The numbers or names of the images to take from each file; none for all.
    """

    raw: RawLayout | None = None
    slices: bool = False
    series: Sequence[int | str] = ()

    def is_collection(self, path: Path) -> bool:
        return path.is_dir() and not self.slices and not is_zarr(path)

    def inputs_in(self, path: Path) -> Iterator[Input]:
        try:
            if self.is_collection(path):
                raise InputError(f"The folder {path.name} holds no image.")
            images = stored_images(path, self.raw)
            images = [chosen_series(path, images, own) for own in self.series] or images
        except InputError as error:
            yield Input(path, error=error)
        else:
            yield from (Input(real_path(image.files[0]), image) for image in images)


def listed_files(
    given: Sequence[Path], options: InputOptions, left_out: Collection[Path]
) -> tuple[list[Path], list[Path]]:
    """The files that are given or lie in a given folder, and the strays in those folders."""
    paths, strays = list[Path](), list[Path]()
    for path in given:
        found = [path]
        if options.is_collection(path):
            found, skipped = find_inputs(path)
            found = [own for own in found if own.resolve() not in left_out] or [path]
            strays += [own for own in skipped if own.resolve() not in left_out]
        paths += map(real_path, found)
    return list(dict.fromkeys(paths)), strays


def distinct_inputs(
    paths: Sequence[Path], options: InputOptions, results: Collection[Path]
) -> list[Input]:
    """Each image once, however many of its files are given."""
    found: dict[tuple[Path, int | None], Input] = {}
    for own in (own for path in paths for own in options.inputs_in(path)):
        earlier = found.get((own.path, own.series))
        if earlier is None or len(own.sources) > len(earlier.sources):
            found[own.path, own.series] = replace(own, results=results)
    # A plain TIFF does not know that a companion file makes it part of a larger image.
    described = {real_path(x) for own in found.values() if own.sources[1:] for x in own.sources}
    return [own for own in found.values() if own.sources[1:] or own.path not in described]


def stems_for(
    inputs: Sequence[Input], known: Mapping[int, str], taken: Collection[str]
) -> list[str]:
    """The start of each input's file names; longer where two would be alike, whatever the case.

    Inputs that are ``known`` from an earlier batch, by their places, keep theirs. No other gets a
    stem that is ``taken``.
    """
    plain = [
        (re.sub(r"(\.ome|\.nii)?\.[a-z]\w*$", "", own.path.name, flags=re.IGNORECASE) or "image")
        + f"_s{own.series}" * (own.series is not None)
        for own in inputs
    ]
    stems = [known.get(place, stem) for place, stem in enumerate(plain)]
    others = [stem.casefold() for stem in taken if stem not in known.values()]
    endings = {stem.casefold(): set[str]() for stem in plain}
    for own, stem in zip(inputs, plain, strict=True):
        endings[stem.casefold()].add(own.path.name)
    for pattern in ("{stem}_{ending}", "{folder}_{plain}", "{stem}_{number}"):
        counts = Counter([*others, *(stem.casefold() for stem in stems)])
        for place, own in enumerate(inputs):
            is_no_help = "ending" in pattern and len(endings[plain[place].casefold()]) == 1
            if place in known or counts[stems[place].casefold()] == 1 or is_no_help:
                continue
            parts = {"ending": own.path.suffix[1:], "folder": own.path.parent.name}
            number = len(taken) + place + 1
            stems[place] = pattern.format(
                stem=stems[place], plain=plain[place], number=number, **parts
            )
    return stems
