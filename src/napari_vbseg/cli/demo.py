"""``vbseg demo``."""

from itertools import chain, count
from pathlib import Path
from typing import Annotated

import imageio.v3 as imageio
import numpy as np
import tifffile
import typer

from ..core.saving import make_folder
from ..core.validation import InputError
from ..measure.measurements import measure_objects
from ..models.options import SegmentOptions
from ..plugin.display import why_no_viewer
from ..plugin.samples import two_channels
from ..workflow.overlay import overlay
from ..workflow.recipe import Recipe
from ..workflow.replay import run_recipe
from ..workflow.series import Series


def _unused_folder(stem: str) -> Path:
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def _write_demo(folder: Path, series: Series) -> None:
    (result,) = series.references
    arrays = {
        "input": series.picture.data,
        "restored": result.image,
        "variance": result.variance,
        "labels": result.labels,
        "contours": result.contours.astype(np.uint8),
    }
    for name, array in arrays.items():
        tifffile.imwrite(folder / f"demo_{name}.ome.tif", array, metadata={"axes": "YX"})
    imageio.imwrite(folder / "demo.png", overlay(series))


def demo(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write to this new folder and open no viewer."),
    ] = None,
) -> None:
    """Count the nuclei of a real micrograph, in napari or, with no display, into files."""
    if output is None:
        reason = why_no_viewer()
        if reason is None:
            from ..plugin.demo import show_demo

            return show_demo()
        typer.echo(f"napari is not opened, because {reason}.")
        output = _unused_folder("vbseg-demo")
    try:
        make_folder(output)
    except InputError as error:
        raise typer.BadParameter(str(error), param_hint="--output") from None
    if any(output.glob("demo*")):
        raise typer.BadParameter(f"{output} already holds demo files.", param_hint="--output")
    _, (nuclei, _, _) = two_channels()
    series = run_recipe(Recipe(SegmentOptions()), nuclei)
    _write_demo(output, series)
    objects = measure_objects(*series.references)
    objects.to_csv(output / "demo_objects.csv")
    typer.echo(f"Found {len(objects.table)} nuclei in a micrograph of human cells (BBBC022).")
    typer.echo(f"Wrote the results and demo.png (input, restored, contours) to {output}")
