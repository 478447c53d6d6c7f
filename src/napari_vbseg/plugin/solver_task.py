"""A recipe's run on a layer."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..core.notes import FITTED, Note
from ..core.validation import InputError, check_probability
from ..methods.poisson.result import USUAL_LEVEL
from ..operators.varying_psf import VaryingPsf
from ..tiling.stores import Destination
from ..workflow.frames import Frame
from ..workflow.recipe import Recipe
from ..workflow.replay import is_revisable, recipe_steps
from ..workflow.series import Series
from .layers import LayerData
from .result_layers import ResultLayers
from .sources import Source
from .task import Task

MAX_DESCRIBED = 3
# Labels hardly depend on the blur, so for a segmentation these are details.
UNSURE_BLUR = ("psf-unidentified", "psf-uncertain")


def _findings(source: Source, result: Any, has_labels: bool) -> list[str]:
    """The blur is what a deconvolution finds, but only a means to a segmentation."""
    blur = [source.describe_psf(result.psf)] if "psf_fwhm" in result.estimates() else []
    if isinstance(result.setup.psf, VaryingPsf):
        blur = [f"The blur varies, and is known at {len(result.setup.psf.psfs)} positions."]
    return [*result.findings(), *(Note(FITTED, own) if has_labels else own for own in blur)]


def _describe(source: Source, series: Series) -> list[str]:
    sentences, has_labels = list[str](), series.recipe.method.has_labels
    for channel, time in sorted(series.reference.items())[:MAX_DESCRIBED]:
        frame = Frame(time, channel)
        if frame not in series.distinct:
            continue
        place = series.place(frame)
        for own in _findings(source, series.frames[frame], has_labels):
            sentences.append(Note(getattr(own, "code", ""), f"At {place}: " * bool(place) + own))
    if not has_labels:
        return [*sentences, *series.notes]
    return [*sentences, *(Note(FITTED, x) if x.code in UNSURE_BLUR else x for x in series.notes)]


def solver_task(
    source: Source,
    recipe: Recipe,
    extras: Collection[str] = (),
    *,
    mask: Any = None,
    scribbles: Any = None,
    level: float = USUAL_LEVEL,
    previous: Series | None = None,
    folder: Path | None = None,
) -> Task[Series]:
    """``extras`` names further layers. The run starts from a ``previous`` result where it can.

    Results that are too large for memory go into ``folder``.
    """
    check_probability("The level", level)
    if "paths" in extras and "Z" in source.picture.axes:
        raise InputError("Outline paths need a 2-D image. The contour layer works for stacks.")

    def preview(series: Series) -> list[LayerData]:
        return ResultLayers(source.showing(series), series, level).main()

    is_brief = previous is not None and is_revisable(previous, source.picture, recipe)
    destination = Destination(within=folder)
    return Task(
        recipe_steps(source.picture, recipe, mask, scribbles, previous, destination, source.region),
        None if is_brief else preview,
        lambda series: ResultLayers(source.showing(series), series, level).all(extras),
        lambda series: _describe(source.showing(series), series),
        lambda series: series.stop_reason,
    )
