"""``vbseg segment``, ``deconvolve``, ``myopic``, ``denoise`` and ``unmix``."""

import io
import logging
import sys
from collections.abc import Generator, Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ..core.steps import Step, outcome
from ..core.validation import InputError
from ..files.picture import Picture
from ..files.reading import read_mask, read_strokes
from ..files.writing import OME_ZARR_ENDING
from ..measure.inspection.verdict import FAIL, OUTCOMES, UNDECIDED, worst_of
from ..workflow.counting import ObjectOptions
from ..workflow.findings import Requests
from ..workflow.ledger import Row, write_pooled, write_summary
from ..workflow.processes import spread_over_cores
from ..workflow.recipe import Recipe
from ..workflow.runner import FAILED, Batch
from .arguments import Blur, Common, Instrument, Spectra, numbers, option, with_groups
from .parts import Part

MODEL, MEASURE = "The model", "Measurements"
# With --require-pass. 1 and 2 say that an input, or an option, could not be used.
EXIT_STATUSES = {FAIL: 3, UNDECIDED: 4}
Prior = Annotated[str | None, option("edges, first-differences or second-differences.", MODEL)]
Method = Annotated[str | None, option("vb, em or jmap.", MODEL)]


def _followed(steps: Generator[Step[Any], None, Any], name: str, bars: Progress) -> Any:
    bar = bars.add_task(name, total=1)

    def show(step: Step[Any]) -> None:
        if step.notice:
            bars.console.print(f"{name}: {step.notice}")
        bars.update(bar, description=f"{name}: {step.stage}", completed=step.progress)

    try:
        return outcome(steps, show)
    finally:
        bars.remove_task(bar)


def _verdicts(rows: Iterable[Row]) -> list[str]:
    return [row["verdict"] for row in rows if "verdict" in row]


def _said(rows: list[Row], earlier: bool) -> str:
    """How an input went, with the worst verdict on its frames."""
    first, verdicts = rows[0], _verdicts(rows)
    judged = f" Verdict: {worst_of(verdicts).upper()}." * bool(verdicts)
    return (
        f"{first['status']}{' earlier' * earlier}.{judged} {first.get('message') or first['notes']}"
    )


def _process(batch: Batch, given: list[Path], require_pass: bool, device: str) -> None:
    # File names are text, not markup, and may hold what the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    batch, inputs, strays = batch.prepared(given)
    if strays:
        console.print("Skipped, as not images:", ", ".join(path.name for path in strays))
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    rows: dict[str, list[Row]] = {}
    try:
        with (
            spread_over_cores(batch, inputs, device) as work,
            Progress(*columns, TimeElapsedColumn(), console=console, transient=True) as bars,
        ):
            for stem, own in bars.track(inputs.items(), description="All inputs"):
                rows[stem], earlier = _followed(work[stem], own.title, bars)
                console.print(f"{own.title}: {_said(rows[stem], earlier)}")
    finally:
        summary = write_summary(batch.folder) if rows else None
    write_pooled(batch.folder)
    failed = sum(own[0]["status"] == FAILED for own in rows.values())
    console.print(f"{len(rows) - failed} done, {failed} failed. The summary is {summary}")
    if verdicts := _verdicts(chain(*rows.values())):
        console.print("Verdicts:", ", ".join(f"{verdicts.count(own)} {own}" for own in OUTCOMES))
    status = EXIT_STATUSES.get(worst_of(verdicts), 0) if require_pass else 0
    raise typer.Exit(1 if failed else status)


def run_batch(
    common: Common,
    recipe: Recipe,
    blur: Instrument | None = None,
    scribbles: Path | None = None,
    require_pass: bool = False,
    **requests: Any,
) -> None:
    # What it has to say of a damaged file is in that file's message.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    for path, read in ((common.mask, read_mask), (scribbles, read_strokes)):
        if path:
            read(path)
    blur = blur or Blur()
    with_blur = blur.applier()

    def recipe_for(picture: Picture) -> Recipe:
        return with_blur(common.recipe_for(recipe, picture), picture)

    batch = Batch(
        common.output,
        recipe_for,
        Requests(
            OME_ZARR_ENDING if common.zarr else Requests.ending, learnt=common.learnt, **requests
        ),
        common.input_options(),
        common.mask,
        scribbles,
        common.overwrite,
        [*blur.files, *filter(None, [common.recipe])],
    )
    with common.cluster():
        _process(batch, common.inputs, require_pass, recipe.options.device)


@with_groups
def segment(
    common: Common,
    blur: Blur,
    part: Part,
    classes: Annotated[
        int | None, option("How many materials, background included.", MODEL)
    ] = None,
    model: Annotated[str | None, option("The prior: mgp, mgmp, msg, msgm or auto.", MODEL)] = None,
    method: Annotated[str | None, option("vb, or the much slower gibbs sampler.", MODEL)] = None,
    share_labels: Annotated[
        bool | None, option("Segment the channels together; the default for colour.", MODEL)
    ] = None,
    name: Annotated[list[str] | None, option("A class's name. Repeat it for each.", MODEL)] = None,
    scribbles: Annotated[
        Path | None, option("An image of strokes, as class numbers.", MODEL)
    ] = None,
    probabilities: Annotated[
        bool, option("Also write each class's probability.", MODEL, "--probabilities")
    ] = False,
    objects: Annotated[bool, option("Number and measure objects.", MEASURE, "--objects")] = False,
    object_channel: Annotated[
        str | None, option("The channel of the objects: its name, or its number from 0.", MEASURE)
    ] = None,
    object_classes: Annotated[
        str | None,
        option(
            "The classes of the objects, such as 2,3; all but the background by default.", MEASURE
        ),
    ] = None,
    split: Annotated[
        bool | None, option("Split touching objects; cells are by default.", MEASURE)
    ] = None,
    splitting: Annotated[str | None, option("Split 'more' or 'less' than usual.", MEASURE)] = None,
    diameter: Annotated[float | None, option("That of a typical cell or grain.", MEASURE)] = None,
    fill_holes: Annotated[
        bool | None, option("Fill holes; those of cells are by default.", MEASURE)
    ] = None,
    exclude_border: Annotated[
        bool | None, option("Leave out objects on the border.", MEASURE)
    ] = None,
    ring: Annotated[
        float | None, option("Also measure a ring this wide round each.", MEASURE)
    ] = None,
    subtract_background: Annotated[
        bool | None, option("Subtract the background round each object.", MEASURE)
    ] = None,
    spots: Annotated[
        str | None, option("Find and count the spots of this channel.", MEASURE)
    ] = None,
    min_size: Annotated[float | None, option("Leave out smaller objects.", MEASURE)] = None,
    max_size: Annotated[float | None, option("Leave out larger objects.", MEASURE)] = None,
) -> None:
    """Restore images and split them into materials. The blur is estimated unless it is given."""
    options = {"n_classes": classes, "model": model, "method": method, "names": name or None}
    recipe = common.base_recipe("segment", options)
    if share_labels is not None:
        recipe = replace(recipe, share_labels=share_labels)
    chosen = numbers(object_classes, "--object-classes", int) if object_classes else None
    settings = {
        "channel": object_channel,
        "classes": chosen,
        "split": splitting or split,
        "diameter": diameter,
        "fill_holes": fill_holes,
        "exclude_border": exclude_border,
        "ring": ring,
        "subtract_background": subtract_background,
        "spots": spots,
        "min_size": min_size,
        "max_size": max_size,
    }
    given: dict[str, Any] = {name: own for name, own in settings.items() if own is not None}
    if objects or given:
        recipe = replace(recipe, objects=replace(recipe.objects or ObjectOptions(), **given))
    run_batch(
        common,
        replace(recipe, inspection=part.applied_to(recipe.inspection)),
        blur,
        scribbles,
        part.require_pass,
        probabilities=probabilities,
        **part.requests,
    )


@with_groups
def deconvolve(common: Common, blur: Blur, prior: Prior = None, method: Method = None) -> None:
    """Undo a known blur."""
    recipe = common.base_recipe("deconvolve", {"prior": prior, "method": method})
    if not (blur.psf or blur.fwhm) and any(channel.psf is None for channel in recipe.channels):
        raise InputError("Give the blur with --psf or --fwhm, or estimate it with `vbseg myopic`.")
    run_batch(common, recipe, blur)


@with_groups
def myopic(common: Common, blur: Blur, prior: Prior = None, method: Method = None) -> None:
    """Estimate the blur and undo it. A blur that is given is a first guess."""
    run_batch(common, common.base_recipe("myopic", {"prior": prior, "method": method}), blur)


@with_groups
def denoise(
    common: Common,
    gain: Annotated[float | None, option("Grey values for one photon.", MODEL)] = None,
    offset: Annotated[float | None, option("The grey value with no light.", MODEL)] = None,
    read_noise: Annotated[
        float | None, option("The noise with no light, in grey values.", MODEL)
    ] = None,
    prior: Annotated[str | None, option("edges or icar.", MODEL)] = None,
    across_time: Annotated[
        bool | None, option("Use the neighbouring frames of a 2-D time series.", MODEL)
    ] = None,
) -> None:
    """Remove photon noise. The camera is estimated unless it is given."""
    options = {"gain": gain, "offset": offset, "read_noise": read_noise, "prior": prior}
    recipe = common.base_recipe("denoise", options)
    run_batch(common, recipe if across_time is None else replace(recipe, across_time=across_time))


@with_groups
def unmix(
    common: Common,
    spectra: Spectra,
    sources: Annotated[int | None, option("How many spectra to find.", MODEL)] = None,
    offset: Annotated[
        str | None, option("The value with no light: one, or one for each channel.", MODEL)
    ] = None,
) -> None:
    """Separate dyes or materials. Their spectra are found unless they are given."""
    options = {"n_sources": sources, "offset": numbers(offset, "--offset") if offset else None}
    run_batch(common, common.base_recipe("unmix", options), spectra)
