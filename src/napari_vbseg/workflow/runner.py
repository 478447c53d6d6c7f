"""One recipe over many files. A bad one does not stop the rest, and a rerun resumes."""

import shutil
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..core.records import digest
from ..core.saving import make_folder
from ..core.steps import Step
from ..core.validation import InputError, sentence_for
from ..files.folders import files_within
from ..files.picture import Picture
from ..files.reading import picture_from, read_mask, read_strokes
from ..tiling.stores import Destination
from .findings import Findings, Requests
from .frames import settled
from .inputs import (
    Input,
    InputOptions,
    distinct_inputs,
    listed_files,
    stems_for,
)
from .ledger import (
    FOLDER,
    INPUT,
    Entry,
    Row,
    Settings,
    known_stems,
    retire_superseded,
    written_files,
)
from .products import products_of
from .recipe import Recipe
from .recipe_file import load_recipe, recipe_to_json
from .replay import recipe_steps
from .series import shares_labels

DONE, FAILED = "done", "failed"

Outcome = Generator[Step[Any], None, tuple[list[Row], bool]]


def _decisive(recipe: Recipe) -> dict[str, Any]:
    bare = replace(recipe, objects=None, inspection=None)
    return recipe_to_json(bare) | {"estimates": None, "versions": None}


def _equivalents(picture: Picture, recipe: Recipe) -> list[Recipe]:
    """A recipe, and the same without what a saved one repeats of the picture."""

    def facts(own: Recipe) -> tuple[Any, ...] | None:
        with suppress(InputError):
            seen = settled(picture, own)
            return seen.axes, seen.stated_spacing, seen.unit, shares_labels(seen, own)
        return None

    bare = [recipe, replace(recipe, axes=None)]
    bare += [replace(own, spacing=None, unit=None) for own in bare]
    bare += [replace(own, share_labels=None) for own in bare]
    return [own for own in bare if facts(own) == facts(recipe)]


@dataclass(frozen=True)
class Batch:
    """How each input is treated.

    Attributes
    ----------
    recipe_for
        The recipe for a picture, since a PSF that is given by its width depends on the axes.
    mask, scribbles
        Files that serve every input.
    read
        The other files that the batch reads, such as PSFs. None of these is replaced or removed.
    """

    folder: Path
    recipe_for: Callable[[Picture], Recipe]
    requests: Requests = field(default_factory=Requests)
    options: InputOptions = field(default_factory=InputOptions)
    mask: Path | None = None
    scribbles: Path | None = None
    overwrite: bool = False
    read: Collection[Path] = frozenset()

    def prepared(self, given: Sequence[Path]) -> tuple["Batch", dict[str, Input], list[Path]]:
        """A batch that spares its inputs; those inputs by their stems; and the strays."""
        make_folder(self.folder)
        make_folder(self.folder / FOLDER)
        read = {own.resolve() for own in (*self.read, self.mask, self.scribbles) if own}
        # Results are no inputs, even if they are written into the folder of the inputs.
        results = set[Path]().union(*map(written_files, {self.folder, *filter(Path.is_dir, given)}))
        results.add(self.folder.resolve())
        paths, strays = listed_files(given, self.options, read | results)
        inputs = distinct_inputs(paths, self.options, results)
        stems = dict(zip(stems_for(inputs, *known_stems(self.folder, inputs)), inputs, strict=True))
        batch = replace(self, read=read | {x.resolve() for own in inputs for x in own.sources})
        opened = {stem: own for stem, own in stems.items() if own.image}
        retire_superseded(self.folder, opened, batch._may_remove)
        return batch, stems, strays

    def process(self, stem: str, source: Input) -> Outcome:
        """The summary's rows for one input, and whether it had been finished before."""
        entry, head = Entry(self.folder, stem, source), dict[str, Any](input=source.path.name)
        if source.image and source.series is not None:
            head |= {"series": source.series, "series_name": source.image.name}
        if self.requests.part_number:
            head["part_number"] = self.requests.part_number
        try:
            return (yield from self._process(entry, stem, source, head))
        except Exception as error:
            row = head | {"status": FAILED, "message": sentence_for(error)}
            entry.record_failure(row)
            return [row], False

    def _is_read(self, name: str) -> bool:
        return (self.folder / name).resolve() in self.read

    def _may_remove(self, name: str) -> bool:
        return self.overwrite and not self._is_read(name)

    def _pending(self, entry: Entry, wanted: Settings, recipe: Recipe) -> list[str]:
        pending = entry.pending(wanted, self.overwrite)
        for name in filter(self._is_read, [*pending, *entry.stale(wanted)]):
            # A recipe that is being replayed as it stands already says what would be written.
            is_replayed = name.endswith("recipe.json") and (
                _decisive(load_recipe(self.folder / name)) == _decisive(recipe)
            )
            if not is_replayed:
                raise InputError(
                    f"{name} is one of the files that this run reads, so it cannot be replaced by "
                    "a result. Move it, or choose another folder."
                )
        return [name for name in pending if not self._is_read(name)]

    def _process(self, entry: Entry, stem: str, source: Input, head: Row) -> Outcome:
        if source.image is None:
            raise source.error or AssertionError
        picture = picture_from(source.image)
        recipe = self.recipe_for(picture)
        products = products_of(settled(picture, recipe), recipe, self.requests)
        annotations = {"mask": self.mask, "scribbles": self.scribbles}
        read = {INPUT: source.files} | {k: files_within(x) for k, x in annotations.items() if x}
        states = [entry.state_of(role, own) for role, own in read.items()]
        rest = self.options.raw, states, *filter(None, [source.image.key])
        run = entry.run_among([digest(_decisive(x), *rest) for x in _equivalents(picture, recipe)])
        files = {f"{stem}_{name}": product for name, product in products.items()}
        # The first release measured pores and no inclusions. Solving its inputs again for those
        # would put new figures in the summary, beside the old tables.
        pores, inclusions = f"{stem}_pores.csv", f"{stem}_inclusions.csv"
        is_older = entry.was_finished_with(pores) and not entry.was_finished_with(inclusions)
        if is_older and not self.overwrite:
            files.pop(inclusions, None)
        wanted = {name: [run, digest(product.settings)] for name, product in files.items()}
        pending = self._pending(entry, wanted, recipe)
        if entry.is_finished(wanted) and not pending:
            return entry.confirm(head), True

        mask = read_mask(self.mask) if self.mask else None
        scribbles = read_strokes(self.scribbles) if self.scribbles else None
        tiles = Destination(within=entry.scratch)
        for step in recipe_steps(picture, recipe, mask, scribbles, None, tiles):
            yield step
        assert step.estimate is not None
        given = {role: path.name for role, path in annotations.items() if path}
        findings = Findings(source, step.estimate(), self.requests, given)
        yield Step("Measuring", 0.0)
        rows = [head | {"status": DONE, "output": stem} | row for row in findings.rows()]
        for (role, own), state in zip(read.items(), states, strict=True):
            entry.remember(role, own, state)
        stale = list(filter(self._may_remove, entry.stale(wanted)))
        if removed := ", ".join(name for name in stale if name not in wanted):
            yield Step("Writing", 0.0, notice=f"Results of other settings are removed: {removed}.")
        entry.remove(stale)
        for done, name in enumerate(pending):
            yield Step("Writing", done / len(pending))
            entry.write(name, wanted[name], partial(files[name].write, findings))
        entry.finish(wanted, rows)
        shutil.rmtree(entry.scratch, ignore_errors=True)
        return rows, False
