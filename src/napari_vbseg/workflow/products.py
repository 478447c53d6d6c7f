"""The files and the summary rows that a batch makes of one input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import imageio.v3 as imageio
import numpy as np
import pandas as pd

from ..core.notes import without
from ..core.saving import new_file
from ..core.steps import outcome
from ..files.picture import Picture
from ..files.units import unit_symbol
from ..files.writing import OME_TIFF_ENDINGS, write_picture
from ..measure.measurements import porosity_work
from ..measure.objects.table import Objects
from ..measure.porosity.result import Porosity
from ..measure.tables import write_csv
from ..tiling.stores import STORED_IN
from .counting import ObjectOptions, channel_number
from .frames import Frame, frame_name, frame_spacing, frames_of, spatial_axes
from .ledger import Row
from .measurements import (
    Counted,
    frame_columns,
    joined_objects,
    joined_spots,
    measured_frames,
    objects_by_frame,
)
from .overlay import overlay
from .recipe import Recipe, estimates_of
from .recipe_file import recipe_to_json, save_recipe
from .series import Series, recipe_of, shares_labels

EMPTY_REPORT = "<!doctype html><title>No porosity</title><p>This frame is all masked or missing."


@dataclass(frozen=True)
class Requests:
    """What to write besides the usual files.

    ``porosity`` has the keywords of that measurement, or is None for none. Objects are measured if
    the recipe says how.
    """

    ending: str = OME_TIFF_ENDINGS[0]
    probabilities: bool = False
    learnt: bool = False
    porosity: Mapping[str, Any] | None = None
    report: bool = False


@dataclass(frozen=True)
class Product:
    """How to write a file, and the settings besides the recipe that its content depends on."""

    write: Callable[["Findings", Path], None]
    settings: Any = None


@dataclass(frozen=True)
class Findings:
    """A series, and its measurements as they are needed."""

    title: str
    series: Series
    requests: Requests = field(default_factory=Requests)

    @cached_property
    def classes(self) -> Picture:
        return self.series.stacked("labels")

    @cached_property
    def counted(self) -> Counted:
        if (options := self.series.recipe.objects) is None:
            return Counted({}, {})
        return outcome(objects_by_frame(self.classes, self.series, options))

    @property
    def objects(self) -> Mapping[Frame, Objects]:
        return self.counted.objects

    @cached_property
    def porosity(self) -> dict[Frame, Porosity]:
        if self.requests.porosity is None:
            return {}
        measure = partial(porosity_work, **self.requests.porosity)
        return outcome(measured_frames(self.classes, self.series, measure))

    def joined(self, found: Mapping[Frame, Objects]) -> Objects:
        return joined_objects(found, self.classes, self.series)

    def rows(self) -> list[Row]:
        picture = self.series.picture
        axes, sizes = spatial_axes(picture.axes).lower(), frame_spacing(picture)
        common: Row = {"axes": picture.axes, "unit": unit_symbol(picture)}
        common |= zip((f"voxel_{axis}" for axis in axes), sizes or (), strict=False)
        if picture.depth_assumed:
            common["voxel_z_assumed"] = True
        rows = []
        for frame, result in sorted(self.series.frames.items()):
            row: Row = frame_columns(picture, None, frame) | common
            row |= estimates_of(result, picture.depth_assumed)
            row |= zip((f"psf_fwhm_{axis}" for axis in axes), row.pop("psf_fwhm", ()), strict=False)
            classes = zip(row.pop("class_means", ()), row.pop("class_fractions", ()), strict=True)
            for label, (mean, fraction) in enumerate(classes, start=1):
                row[f"class_{label}_name"] = result.class_names[label - 1]
                row |= {f"class_{label}_mean": mean, f"class_{label}_fraction": fraction}
            notes = (*picture.notes, *result.notes)
            for name, counted in vars(self.counted).items():
                if frame in counted:
                    row[name] = len(counted[frame].table)
                    notes += counted[frame].notes
            if found := self.porosity.get(frame):
                row |= {
                    f"porosity_{kind}": getattr(found, kind) for kind in ("total", "closed", "open")
                }
                row |= zip(
                    ("porosity_low", "porosity_high"),
                    map(float, found.interval or ()),
                    strict=False,
                )
                notes += found.notes
            rows.append(row | {"notes": " ".join(without(dict.fromkeys(notes), STORED_IN))})
        return rows


def _picture(
    output: str, make: Callable[[Findings], Picture], labels: bool = False, settings: Any = None
) -> Product:
    def write(findings: Findings, path: Path) -> None:
        metadata = {"output": output, "recipe": recipe_to_json(recipe_of(findings.series))}
        write_picture(path, make(findings), labels=labels, metadata=metadata)

    return Product(write, settings)


def _probabilities(channel: int, findings: Findings) -> Picture:
    """The classes of one channel's labels, along C."""
    series = findings.series
    first = series.frames[Frame(series.reference[channel], channel)]
    pictures = [series.probability(k) for k in range(1, len(first.class_names) + 1)]
    axes, arrays = pictures[0].axes, [own.data for own in pictures]
    if "C" in axes:
        arrays = [np.take(array, channel, axes.index("C")) for array in arrays]
    axes = "C" + axes.replace("C", "")
    return replace(pictures[0], data=np.stack(arrays), axes=axes, channel_names=first.class_names)


def _write_overlay(findings: Findings, path: Path) -> None:
    with new_file(path) as temporary:
        imageio.imwrite(temporary, overlay(findings.series), extension=".png")


def _write_recipe(learnt: bool, findings: Findings, path: Path) -> None:
    save_recipe(recipe_of(findings.series, learnt), path)


def _write_pores(findings: Findings, path: Path) -> None:
    findings.joined({frame: own.pores for frame, own in findings.porosity.items()}).to_csv(path)


def _write_profile(findings: Findings, path: Path) -> None:
    tables = (
        own.profile.assign(
            **frame_columns(findings.classes, findings.series, frame), unit=own.pores.unit
        )
        for frame, own in findings.porosity.items()
    )
    write_csv(pd.concat(tables), path)


def _write_report(frame: Frame, findings: Findings, path: Path) -> None:
    title = f"Porosity of {findings.title} {frame_name(findings.classes, frame)}".strip()
    if frame in findings.porosity:
        findings.porosity[frame].write_report(path, title)
        return
    with new_file(path) as temporary:
        temporary.write_text(EMPTY_REPORT, encoding="utf-8")


def _write_spots(findings: Findings, path: Path) -> None:
    joined_spots(findings.counted, findings.classes, findings.series).to_csv(path)


def _measurement_products(
    frames: list[Frame], objects: ObjectOptions | None, requests: Requests
) -> dict[str, Product]:
    products = {}
    settings: Any
    if objects is not None:
        # A folder's records hold a digest of these, in which the first four keys always stand.
        settings = {"classes": None, "split": False, "min_size": None, "max_size": None}
        settings |= objects.given | ({"split": "never"} if objects.split is False else {})
        if objects.spots is not None:
            products["spots.csv"] = Product(_write_spots, settings)
        products[f"objects{requests.ending}"] = _picture(
            "objects",
            lambda own: replace(own.classes, data=own.joined(own.objects).labels),
            True,
            settings,
        )
        products["objects.csv"] = Product(
            lambda own, path: own.joined(own.objects).to_csv(path), settings
        )
    if (settings := requests.porosity) is not None:
        products["pores.csv"] = Product(_write_pores, settings)
        products["profile.csv"] = Product(_write_profile, settings)
        for frame in frames if requests.report else ():
            place = f"_t{frame.time}_c{frame.channel}" * (len(frames) > 1)
            products[f"report{place}.html"] = Product(partial(_write_report, frame), settings)
    return products


def products_of(picture: Picture, recipe: Recipe, requests: Requests) -> dict[str, Product]:
    """Each file that a run will give, by the end of its name. The recipe is the last."""
    ending = requests.ending
    # A channel that the image lacks is refused before it is solved.
    for channel in (recipe.objects.channel, recipe.objects.spots) if recipe.objects else ():
        if channel is not None:
            channel_number(picture, channel)
    products = {
        f"restored{ending}": _picture("restored", lambda own: own.series.stacked("image")),
        f"variance{ending}": _picture("variance", lambda own: own.series.stacked("variance")),
    }
    if recipe.estimates_psf:
        products[f"psf{ending}"] = _picture("PSF", lambda own: own.series.psf())
    if recipe.method.has_labels:
        products[f"labels{ending}"] = _picture("labels", lambda own: own.classes, labels=True)
        products[f"contours{ending}"] = _picture(
            "contours", lambda own: own.series.stacked("contours"), True
        )
        channels = 1 if shares_labels(picture, recipe) else picture.size("C")
        for channel in range(channels * requests.probabilities):
            name = "probabilities" + f"_c{channel}" * (channels > 1) + ending
            products[name] = _picture("probabilities", partial(_probabilities, channel))
        frames = [frame for frame in frames_of(picture) if frame.channel < channels]
        products |= _measurement_products(frames, recipe.objects, requests)
    products["overlay.png"] = Product(_write_overlay)
    if requests.learnt:
        products["learnt_recipe.json"] = Product(partial(_write_recipe, True))
    return products | {"recipe.json": Product(partial(_write_recipe, False))}
