"""``vbseg demo``."""

from itertools import chain, count
from pathlib import Path
from typing import Annotated

import imageio.v3 as imageio
import numpy as np
import tifffile
import typer
from skimage.color import gray2rgb

from .. import phantoms
from ..api import segment
from ..core.saving import make_folder
from ..core.validation import InputError
from ..methods.segmentation.result import Segmentation
from ..plugin.display import why_no_viewer


def _unused_folder(stem: str) -> Path:
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def _write_demo(folder: Path, scene: phantoms.Scene, result: Segmentation) -> None:
    arrays = {
        "input": scene.image,
        "restored": result.image,
        "variance": result.variance,
        "labels": result.labels,
        "contours": result.contours.astype(np.uint8),
    }
    for name, array in arrays.items():
        tifffile.imwrite(folder / f"demo_{name}.ome.tif", array, metadata={"axes": "YX"})
    panels = [gray2rgb(0.2 + 0.6 * image) for image in (scene.image, result.image, scene.image)]
    panels[-1][result.contours] = (1, 1, 0)
    picture = np.round(255 * np.clip(np.hstack(panels), 0, 1)).astype(np.uint8)
    imageio.imwrite(folder / "demo.png", picture)


def demo(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write to this new folder and open no viewer."),
    ] = None,
) -> None:
    """Restore and segment a sample in napari or, with no display, into files."""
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
    scene = phantoms.box_blur_scene()
    result = segment(scene.image, scene.psf, n_classes=2)
    _write_demo(output, scene, result)
    wrong, plain = result.labels != scene.labels, 1 + (scene.image > 0.5) != scene.labels
    typer.echo(f"Wrong labels: {wrong.mean():.1%}, against {plain.mean():.1%} for a threshold.")
    typer.echo(f"Wrote the results and demo.png (input, restored, contours) to {output}")
