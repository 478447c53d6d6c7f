"""The layers that show each solver's results."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from napari.utils import Colormap

from ..core.arrays import is_lazy
from ..files.picture import Picture
from ..measure.contours import contour_paths
from ..methods.segmentation.result import Segmentation
from ..workflow.frames import frames_of, stacked
from ..workflow.overlay import CLASS_COLOURS
from ..workflow.recipe_file import recipe_to_json
from ..workflow.series import Series, recipe_of
from .layers import ON_TOP, ORIGIN_KEY, SERIES_KEY, LayerData
from .sources import Source

DEVIATION, DOUBT = "standard deviation", "label doubt"
CONTOUR_COLOUR = "#ffff00"
SOURCE_COLOURS = ("#0096ff", "#00e000", "#ff30c0", "#ffb000", "#00e5e5", "#ff3030", "#c0c0c0")
# Sure pixels are clear, so that the image shows through, and a slight doubt is already visible.
DOUBT_STYLE: dict[str, Any] = {
    "colormap": Colormap([(1, 0, 1, 0), (1, 0, 1, 1)], name="doubt"),
    "contrast_limits": (0, 0.5),
    "gamma": 0.4,
    "blending": ON_TOP,
}


def label_colours(
    colours: Sequence[str] = CLASS_COLOURS, clear: Iterable[int] = ()
) -> dict[int | None, str]:
    named: dict[int | None, str] = {None: "white", **dict(enumerate(colours, start=1))}
    return named | dict.fromkeys((0, *clear), "transparent")


def label_style(role: str, record: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of a Labels layer with this role, and this `own_record`."""
    if role == "contours":
        return {"colormap": label_colours([CONTOUR_COLOUR])}
    colours = label_colours(clear=record.get("background", ()))
    return {"opacity": 0.35, "colormap": colours, "blending": ON_TOP} if role == "labels" else {}


def source_colour(number: int) -> str:
    return SOURCE_COLOURS[number % len(SOURCE_COLOURS)]


def label_uncertainty(result: Segmentation) -> Any:
    return (1 - result.probabilities.max(axis=0)) * (result.labels > 0)


@dataclass(frozen=True)
class ResultLayers:
    """``level`` is the probability of a Poisson interval."""

    source: Source
    series: Series
    level: float

    @cached_property
    def _record(self) -> dict[str, Any]:
        recipe = recipe_of(self.series)
        results = self.series.frames.values()
        return {
            "options": asdict(recipe.options),
            "recipe": recipe_to_json(recipe),
            "preview": self.source.region is not None,
            "converged": all(own.converged for own in results),
            "unreached_frames": self.series.unreached,
            "unreached_tiles": not all(own.complete for own in results),
        }

    def _layers(
        self, role: str, picture: Picture, kind: str = "image", **style: Any
    ) -> list[LayerData]:
        return self.source.outputs(role, picture, kind, self._record, **style)

    def _image(self, role: str, field: str | Callable[[Any], Any], **style: Any) -> list[LayerData]:
        picture = self.series.stacked(field)
        if is_lazy(picture.data):
            style = {"contrast_limits": self._sample_range(field), **style}
        return self._layers(role, picture, **style)

    def _sample_range(self, field: str | Callable[[Any], Any]) -> tuple[float, float]:
        """Limits for a lazy layer, which would otherwise be read from end to end to find them."""
        read = attrgetter(field) if isinstance(field, str) else field
        samples = [read(own.sample or own) for own in self.series.references]
        low, high = (
            min(float(own.min()) for own in samples),
            max(float(own.max()) for own in samples),
        )
        return low, high if high > low else low + 1

    def _restored(self, role: str) -> list[LayerData]:
        # Outlines are to be judged against the raw image.
        method = self.series.recipe.method
        style: dict[str, Any] = {"visible": method.projects or not method.has_labels}
        if len(self.series.picture.axes) != self.source.ndim:
            low, high = self._sample_range("image")
            style |= {"rgb": True, "contrast_limits": (min(low, 0), high)}
        elif role != "deconvolved":
            # Alike, for a fair comparison; but a deconvolved spot would be far off that scale.
            style |= self.source.contrast
        return self._image(role, "image", **style)

    def main(self) -> list[LayerData]:
        """The layers that are also shown while the solver runs."""
        makers = {"labels": self._labels, "variance": self._variance, "sources": self._sources}
        return [
            layer
            for role in self.series.recipe.method.outputs
            for layer in (makers[role]() if role in makers else self._restored(role))
        ]

    def _variance(self) -> list[LayerData]:
        return self._image("variance", "variance", colormap="magma", visible=False)

    def _each_source(self, role: str, read: Callable[[Any], Any]) -> list[LayerData]:
        series, source, layers = self.series, self.source.without_channels(), []
        first = series.references[0]
        for k, name in enumerate(first.names):
            arrays = {frame: read(own)[k] for frame, own in series.distinct.items()}
            picture = stacked(arrays, series.picture, channels=False)
            top = float(read(first.sample or first)[k].max()) or 1.0
            style: dict[str, Any] = {"colormap": source_colour(k), "contrast_limits": (0, top)}
            # The lowest hides what lies under it, which would wash out the colours.
            style["blending"] = "additive" if k else "translucent_no_depth"
            layers += source.outputs(f"{role} {name}", picture, "image", self._record, **style)
        return layers

    def _sources(self) -> list[LayerData]:
        return self._each_source("unmixed", attrgetter("image"))

    def _labels(self) -> list[LayerData]:
        series = self.series
        names = max((result.class_names for result in series.references), key=len)
        outlined = {label for result in series.references for label in result.object_classes}
        background = [k for k in range(1, len(names) + 1) if k not in outlined]
        record = self._record | {"background": background}
        return self.source.outputs(
            "labels",
            series.stacked("labels"),
            "labels",
            record,
            features=pd.DataFrame({"index": np.arange(1, len(names) + 1), "class": names}),
            metadata={SERIES_KEY: series, ORIGIN_KEY: self.source.origin},
            **label_style("labels", record),
        )

    def all(self, extras: Collection[str]) -> list[LayerData]:
        layers, recipe = self.main(), self.series.recipe
        if recipe.estimates_psf and self.source.region is None:
            layers.append(self.source.psf_output(self.series.psf(), self._record, visible=False))
        if recipe.method.has_labels:
            contours = self.series.stacked(lambda own: own.contours.astype(np.uint8), shared=True)
            style = label_style("contours", {})
            layers += self._layers("contours", contours, "labels", visible=False, **style)
        for extra in recipe.method.extras:
            layers += self.extra(extra) if extra in extras else []
        return layers

    def extra(self, name: str) -> list[LayerData]:
        return getattr(self, f"_{name}")()

    def _probabilities(self) -> list[LayerData]:
        style: dict[str, Any] = {"colormap": "viridis", "contrast_limits": (0, 1)}
        return [
            layer
            for k in range(1, self.series.class_count + 1)
            for layer in self._layers(
                f"probability of class {k}", self.series.probability(k), **style
            )
        ]

    def _deviation(self, visible: bool = True) -> list[LayerData]:
        if self.series.recipe.method.mixes_channels:
            return self._each_source(DEVIATION, lambda own: np.sqrt(own.variance))
        return self._image(
            DEVIATION, lambda own: np.sqrt(own.variance), colormap="magma", visible=visible
        )

    def _uncertainty(self) -> list[LayerData]:
        if not self.series.recipe.method.has_labels:
            return self._deviation()
        uncertainty = self.series.stacked(label_uncertainty, shared=True)
        return self._deviation(visible=False) + self._layers(DOUBT, uncertainty, **DOUBT_STYLE)

    def _background(self) -> list[LayerData]:
        return self._image("background", "background")

    def _residual(self) -> list[LayerData]:
        reach = 4 * max(result.noise_sd for result in self.series.references)
        return self._image(
            "residual", "residual", colormap="twilight_shifted", contrast_limits=(-reach, reach)
        )

    def _bounds(self) -> list[LayerData]:
        lower = self._image("lower bound", lambda own: own.interval(self.level)[0])
        return lower + self._image("upper bound", lambda own: own.interval(self.level)[1])

    def _paths(self) -> list[LayerData]:
        axes, paths = self.series.picture.axes[: self.source.ndim], []
        for frame in frames_of(self.series.picture):
            if frame not in self.series.frames or ("C" not in axes and frame.channel):
                continue
            for outlines in contour_paths(self.series.frames[frame]).values():
                for path in outlines:
                    columns = dict(
                        zip("TCYX", (*np.outer(frame, np.ones(len(path))), *path.T), strict=True)
                    )
                    paths.append(np.column_stack([columns[role] for role in axes]))
        style = {"shape_type": "path", "edge_color": CONTOUR_COLOUR, "edge_width": 0.4}
        _, keywords, kind = self.source.output(
            "outlines", self.series.picture, "shapes", self._record, ndim=len(axes), **style
        )
        return [(paths, keywords, kind)]
