"""The files that a batch makes of one input."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import imageio.v3 as imageio
import numpy as np
import pandas as pd

from ..core.records import not_default
from ..core.saving import new_file
from ..files.picture import Picture
from ..measure.tables import write_csv
from .counting import ObjectOptions, channel_number
from .findings import Findings, Product, Requests, picture_product
from .frames import Frame, frames_of
from .measurements import (
    joined_spots,
)
from .overlay import overlay
from .part_products import part_products
from .recipe import Recipe
from .recipe_file import save_recipe
from .series import Series, recipe_of, shares_labels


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


def _write_spots(findings: Findings, path: Path) -> None:
    joined_spots(findings.counted, findings.classes, findings.series).to_csv(path)


def write_spectra(series: Series, path: Path, overwrite: bool = False) -> None:
    """A column for each source, as `read_spectra` takes it."""
    result = series.references[0]
    table = pd.DataFrame(result.spectra.T, columns=result.names)
    table.insert(0, "channel", table.index, allow_duplicates=True)
    write_csv(table, path, overwrite)


def _object_products(objects: ObjectOptions, ending: str) -> dict[str, Product]:
    # A folder's records hold a digest of these, in which the first four keys always stand.
    settings: dict[str, Any] = {"classes": None, "split": False, "min_size": None, "max_size": None}
    settings |= not_default(objects) | ({"split": "never"} if objects.split is False else {})
    products = {} if objects.spots is None else {"spots.csv": Product(_write_spots, settings)}
    products[f"objects{ending}"] = picture_product(
        "objects",
        lambda own: replace(own.classes, data=own.joined(own.objects).labels),
        True,
        settings,
    )
    products["objects.csv"] = Product(
        lambda own, path: own.joined(own.objects).to_csv(path), settings
    )
    return products


def products_of(picture: Picture, recipe: Recipe, requests: Requests) -> dict[str, Product]:
    """Each file that a run will give, by the end of its name. The recipe is the last."""
    ending = requests.ending
    # A channel that the image lacks is refused before it is solved.
    for channel in (recipe.objects.channel, recipe.objects.spots) if recipe.objects else ():
        if channel is not None:
            channel_number(picture, channel)
    main = "sources" if recipe.method.mixes_channels else "restored"
    products = {
        f"{main}{ending}": picture_product(main, lambda own: own.series.stacked("image")),
        f"variance{ending}": picture_product(
            "variance", lambda own: own.series.stacked("variance")
        ),
    }
    if recipe.method.mixes_channels:
        products["spectra.csv"] = Product(lambda own, path: write_spectra(own.series, path))
    if recipe.estimates_psf:
        products[f"psf{ending}"] = picture_product("PSF", lambda own: own.series.psf())
    if recipe.method.has_labels:
        products[f"labels{ending}"] = picture_product(
            "labels", lambda own: own.classes, labels=True
        )
        products[f"contours{ending}"] = picture_product(
            "contours", lambda own: own.series.stacked("contours"), True
        )
        channels = 1 if shares_labels(picture, recipe) else picture.size("C")
        for channel in range(channels * requests.probabilities):
            name = "probabilities" + f"_c{channel}" * (channels > 1) + ending
            products[name] = picture_product("probabilities", partial(_probabilities, channel))
        frames = [frame for frame in frames_of(picture) if frame.channel < channels]
        if recipe.objects:
            products |= _object_products(recipe.objects, ending)
        if recipe.inspection:
            products |= part_products(picture, frames, recipe.inspection, requests)
    for name in requests.left_out:
        products.pop(f"{name}{ending}", None)
    products["overlay.png"] = Product(_write_overlay)
    if requests.learnt:
        products["learnt_recipe.json"] = Product(partial(_write_recipe, True))
    return products | {"recipe.json": Product(partial(_write_recipe, False))}
