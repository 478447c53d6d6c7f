"""A folder of slices as one volume."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.notes import Note
from ..core.validation import InputError
from .colours import as_grey, as_shown, in_colours, is_grey
from .folders import find_inputs, name_parts
from .formats import file_images, largest, reader_of
from .lazy import lazy_array
from .picture import Picture
from .stored import StoredImage
from .units import in_unit

MAX_LISTED = 12
# Pixel sizes that differ by less than this share differ only by rounding.
SAME_SIZE = 0.005
SLICE_AXES = ("YX", "YXC", "CYX")


def _listed(names: Iterable[object]) -> str:
    names = list(names)
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(map(str, names[:MAX_LISTED])) + more


def _form(picture: Picture) -> str:
    shape = (*picture.data.shape, *[3] * (picture.palette is not None))
    return f"{' x '.join(map(str, shape))} of {picture.data.dtype.name}"


def _pattern(path: Path) -> tuple[tuple[str, ...], object]:
    """What the names of one series share. Names without a number all count as one series."""
    words, numbers = name_parts(path)
    unsigned = (*(re.sub(r"[-+]$", "", word) for word in words[:-1]), words[-1])
    return unsigned if numbers else (), reader_of(path)


def _numbers(paths: Sequence[Path]) -> dict[Path, tuple[int, ...]]:
    """The numbers in each name. A hyphen is a minus sign only if some of the names lack it."""
    parts = [name_parts(path) for path in paths]
    numbers = np.array([own for _, own in parts], object)
    hyphens = np.array([[word.endswith("-") for word in words[:-1]] for words, _ in parts], bool)
    signed = np.where(hyphens & ~hyphens.all(axis=0), -numbers, numbers)
    return dict(zip(paths, map(tuple, signed), strict=True))


def _main_series(folder: Path, headers: dict[Path, Picture]) -> list[Path]:
    """Of the runs of like-named files of one size, that with the most pixels."""
    groups = defaultdict(list)
    for path, header in headers.items():
        if header.axes in SLICE_AXES:
            groups[_pattern(path), _form(header)].append(path)
    runs = [paths for paths in groups.values() if len(paths) > 1]
    if not runs:
        raise InputError(
            f"{folder.name} holds no series of slices: two or more 2-D images of one size and "
            "type, whose names differ only in a number."
        )
    # Unnumbered files beside numbered ones are previews, dark fields and the like.
    runs = [paths for paths in runs if name_parts(paths[0])[1]] or runs
    main = max(runs, key=lambda paths: len(paths) * headers[paths[0]].data.size)
    for other in runs:
        same_form = _form(headers[other[0]]) == _form(headers[main[0]])
        if other is not main and same_form and 2 * len(other) >= len(main):
            raise _several_series(folder, main[0], other[0])
    return main


def _several_series(folder: Path, one: Path, other: Path) -> InputError:
    return InputError(
        f"{folder.name} holds more than one series of slices, as {one.name} and {other.name} "
        "show. Put each series in a folder of its own."
    )


def _check_numbering(folder: Path, paths: Sequence[Path]) -> list[Note]:
    """Refuse numbers that repeat or leave a gap; return notes on any others but 1, 2, 3."""
    columns = list(zip(*_numbers(paths).values(), strict=True))
    if not columns:
        return [
            Note(
                "slices-unnumbered",
                "The slices are not numbered: they are taken in the order of their names.",
            )
        ]
    # The first number that changes sets the order; later ones may be positions or times.
    numbers = next((column for column in columns if len(set(column)) > 1), columns[0])
    steps = [after - before for before, after in pairwise(numbers)]
    step = min(steps)
    if step == 0:
        raise _several_series(folder, *paths[steps.index(0) :][:2])
    gaps = [
        f"{before.name} and {after.name}"
        for (before, after), jump in zip(pairwise(paths), steps, strict=True)
        if jump != step
    ]
    if gaps:
        raise InputError(
            f"Slices are missing from {folder.name}: the numbering has a gap between "
            f"{_listed(gaps)}. Restore them, or keep only an unbroken run in the folder."
        )
    return [Note("slice-step", f"The slices are numbered in steps of {step}.")] if step > 1 else []


def _find_slices(
    folder: Path, images: Mapping[Path, StoredImage], errors: dict[Path, InputError]
) -> tuple[list[Path], list[Note]]:
    headers = {}
    for path, image in images.items():
        try:
            headers[path] = image.read(False)
        except InputError as error:
            errors[path] = error
    if errors and len(headers) < 2:
        raise next(iter(errors.values()))
    paths = _main_series(folder, headers)
    paths.sort(key=_numbers(paths).__getitem__)
    pattern, first = _pattern(paths[0]), headers[paths[0]]
    for path, failure in errors.items():
        if _pattern(path) == pattern:
            raise InputError(f"A slice of {folder.name} cannot be read. {failure}")
    for path, header in headers.items():
        if pattern[0] and _pattern(path) == pattern and _form(header) != _form(first):
            raise InputError(
                f"{path.name} is named like the slices of {folder.name}, but it is "
                f"{_form(header)} and they are {_form(first)}. Replace it or move it away."
            )
    for path in paths:
        own = in_unit(headers[path].spacing, headers[path].unit, first.unit)
        if own and first.spacing and not np.allclose(own[1:], first.spacing[1:], SAME_SIZE, 0):
            raise InputError(f"{path.name} has another pixel size than {paths[0].name}.")
    notes = [Note("slice-range", f"The slices run from {paths[0].name} to {paths[-1].name}.")]
    notes += _check_numbering(folder, paths)
    return paths, notes


class _Slices:
    """An array whose first axis runs over files, each of which is read when it is asked for."""

    def __init__(self, paths: Sequence[Path], model: Picture, grey: bool) -> None:
        self._paths, self._form, self._grey = paths, _form(model), grey
        self.shape, self.dtype = (len(paths), *model.data.shape), model.data.dtype

    def _read(self, path: Path) -> NDArray[Any]:
        picture = largest(file_images(path)).read(True)
        picture = as_shown(picture) if self._grey else in_colours(picture)
        if _form(picture) != self._form:
            raise InputError(f"The slice {path.name} is {_form(picture)}, not {self._form}.")
        return np.asarray(picture.data)

    def __getitem__(self, index: tuple[Any, ...]) -> NDArray[Any]:
        which, within = index[0], index[1:]
        if isinstance(which, slice):
            planes = [self._read(path) for path in self._paths[which]]
            return np.reshape(planes, (-1, *self.shape[1:]))[:, *within]
        return self._read(self._paths[which])[within]


def _read_slices(
    folder: Path, images: Mapping[Path, StoredImage], notes: Sequence[Note], pixels: bool
) -> Picture:
    """A lazy volume, for which three slices are read."""
    paths = list(images)
    samples = [in_colours(images[paths[n]].read(True)) for n in (0, len(paths) // 2, -1)]
    grey = all(sample.rgb and is_grey(sample) for sample in samples)
    model = as_grey(samples[0]) if grey else samples[0]
    data = lazy_array(_Slices(paths, model, grey), folder, (1, *model.data.shape))
    return replace(model, notes=(*notes, *model.notes)).with_axes(f"Z{model.axes}", data)


def folder_images(folder: Path) -> list[StoredImage]:
    """A folder's slices as one volume, or else the images that metadata spread over its files."""
    inputs, strays = find_inputs(folder)
    images, errors, spread = dict[Path, StoredImage](), {}, dict[Any, StoredImage]()
    for path in inputs:
        try:
            found = file_images(path) if reader_of(path) else []
        except InputError as error:
            errors[path] = error
            continue
        spread |= {own.identity: own for own in found if len(own.files) > 1}
        images |= {path: largest(found)} if found and path in largest(found).files else {}
    if spread:
        return list(spread.values())
    paths, notes = _find_slices(folder, images, errors)
    chosen = {path: images[path] for path in paths}
    if skipped := [path.name for path in (*inputs, *strays) if path not in chosen]:
        notes.append(
            Note("files-skipped", f"Skipped, as not part of the volume: {_listed(skipped)}.")
        )
    return [StoredImage((folder,), partial(_read_slices, folder, chosen, notes))]
