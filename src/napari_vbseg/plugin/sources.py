"""From napari's layers to pictures and recipes, and back to layer data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from napari.layers import Layer
from napari.utils.transforms import CompositeAffine
from numpy.typing import ArrayLike

from .. import __version__
from ..core.arrays import Floats, Region
from ..core.validation import InputError, checked_stated
from ..files.picture import Picture
from ..files.units import unit_symbol
from ..methods.result import Channel
from ..models.options import Options
from ..operators.psf import psf_fwhm
from ..operators.varying_psf import Psf, mean_psf, psfs_of
from ..workflow.frames import assumed_axes, psf_channels, psf_frames, settled
from ..workflow.recipe import Recipe
from ..workflow.series import Series
from .layer_pictures import picture_of
from .layers import LayerData, Origin, finest_data, geometry_of, is_psf, own_record
from .masks import drawn
from .picture_layers import geometry_for, metadata_for

COLOURS = ("red", "green", "blue")
CONTRAST = ("contrast_limits", "gamma")


def layer_recipe(
    picture: Picture,
    options: Options,
    axes: str | None = None,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    **settings: Any,
) -> Recipe:
    """A recipe for a layer's ``picture``, whose axes and voxel size those given replace."""
    axes = assumed_axes(picture) if axes is None else axes
    axes, unit = axes.strip().upper(), unit or picture.unit
    fits = len(axes) == len(picture.axes)
    stated = (picture.with_axes(axes) if fits else picture).stated_spacing
    if spacing is not None:
        count = 3 if "Z" in axes else 2
        sizes: Any = (*(stated or (1.0,))[:1], *checked_stated(spacing, count))
        z, y, x = sizes[-3:]
        is_plain = (z or 1, y, x) == (1, 1, 1) and unit is None and picture.spacing is None
        stated = None if is_plain else (z, y, x)
    return Recipe(options, **settings).corrected(picture, axes, stated, unit)


def layer_psfs(psf: Layer, image: Layer, unit: str | None) -> list[Channel]:
    """The PSFs in a layer, unless that is plainly the specimen."""
    if is_psf(image) and not is_psf(psf):
        raise InputError(
            f"'{image.name}' is a PSF. Choose the specimen as the image, and this as its PSF."
        )
    output = own_record(psf).get("output", "PSF")
    if finest_data(psf) is finest_data(image) or output != "PSF":
        kind = "the image itself" if output == "PSF" else "a result"
        raise InputError(
            f"'{psf.name}' is {kind}, not a PSF. Choose the image of one point, such as Make PSF "
            "gives."
        )
    return psf_channels(picture_of(psf), unit, own_record(psf).get("positions"))


@dataclass(frozen=True)
class Source:
    """All that a run needs of its input layer, read at once: the layer may change or go.

    Attributes
    ----------
    picture
        With the axes and voxel size that the run uses; only the ``region`` of it in a preview.
    ndim
        The layer's axes are the first this many of the picture's; an RGB layer has none for C.
    """

    name: str
    picture: Picture
    ndim: int
    geometry: Mapping[str, Any]
    colormap: Any
    contrast: Mapping[str, Any]
    origin: Origin
    region: Region | None = None

    @classmethod
    def of(
        cls, layer: Layer, picture: Picture, recipe: Recipe, region: Region | None = None
    ) -> "Source":
        picture, geometry, name = settled(picture, recipe), geometry_of(layer), layer.name
        if picture.axes[layer.ndim :] not in ("", "C"):
            raise InputError(f"'{name}' is a colour image, so its last axis must be C.")
        if region is not None:
            picture, name = replace(picture, data=picture.data[region]), f"{name} preview"
            corner = layer.data_to_world([part.start for part in region])
            geometry["translate"] = np.array(layer.affine.inverse(corner))
        colormap = getattr(layer.colormap, "name", None)
        contrast = {own: getattr(layer, own) for own in CONTRAST if hasattr(layer, own)}
        return cls(
            name, picture, layer.ndim, geometry, colormap, contrast, Origin.of(layer), region
        )

    def without_channels(self) -> "Source":
        """For layers with no C axis, if that comes first. napari aligns the last axes."""
        picture, geometry = self.picture, dict(self.geometry)
        if not picture.axes.startswith("C"):
            return self
        turned = CompositeAffine(
            *(geometry.pop(name) for name in ("scale", "translate")),
            **{name: geometry.pop(name) for name in ("rotate", "shear")},
        ).set_slice(range(1, self.ndim))
        geometry = {name: geometry[name][1:] for name in ("units", "axis_labels")}
        geometry |= {
            name: getattr(turned, name) for name in ("scale", "translate", "rotate", "shear")
        }
        geometry["affine"] = self.geometry["affine"][1:, 1:]
        picture = replace(picture, data=picture.data[0], axes=picture.axes[1:], channel_names=())
        return replace(self, picture=picture, ndim=self.ndim - 1, geometry=geometry)

    def showing(self, series: Series) -> "Source":
        """What a result lies over: this, unless it was reconstructed on a grid of its own."""
        if not series.recipe.method.projects:
            return self
        geometry = geometry_for(series.picture, self.ndim) | {"affine": np.eye(self.ndim + 1)}
        return replace(self, picture=series.picture, geometry=geometry, contrast={})

    def annotation(self, given: Layer | ArrayLike | None, layer: Layer, name: str) -> Any:
        """A mask or strokes over ``layer``, for this picture."""
        if given is None or self.region is None:
            return drawn(given, layer, self.picture, name)
        values = drawn(given, layer, replace(self.picture, data=picture_of(layer).data), name)
        parts = zip(self.region, values.shape, strict=False)
        return values[tuple(part if size > 1 else slice(None) for part, size in parts)]

    def index_of(self, place: ArrayLike) -> tuple[int, ...] | None:
        """Where a point of the whole layer lies in the picture; None if outside."""
        index = np.round(np.asarray(place)).astype(int) - [
            part.start for part in self.region or [slice(0, None)]
        ]
        inside = np.all((index >= 0) & (index < self.picture.data.shape[: self.ndim]))
        return tuple(index.tolist()) if inside else None

    def output(
        self, role: str, picture: Picture, kind: str, record: Mapping[str, Any], **style: Any
    ) -> LayerData:
        """Layer data that lies exactly over the input."""
        record = {"output": role, "version": __version__, **record}
        if kind == "image":
            style = {"rgb": False, "colormap": self.colormap, **style}
        metadata = metadata_for(picture, self.geometry, record) | style.pop("metadata", {})
        return (
            picture.data,
            {"name": f"{self.name} {role}", "metadata": metadata, **self.geometry, **style},
            kind,
        )

    def outputs(
        self, role: str, picture: Picture, kind: str, record: Mapping[str, Any], **style: Any
    ) -> list[LayerData]:
        """`output`, with the layer's axes: repeated along its C, or split if it has none."""
        axes = self.picture.axes[: self.ndim]
        if "C" in axes and "C" not in picture.axes:
            data = np.expand_dims(picture.data, axes.index("C"))
            data = data.repeat(self.picture.size("C"), axes.index("C"))
            picture = replace(picture, data=data, axes=axes)
        if picture.axes == axes or style.get("rgb"):
            return [self.output(role, picture, kind, record, **style)]
        return [
            self.output(
                f"{role} {colour}",
                replace(picture, data=picture.data[..., index], axes=axes, channel_names=()),
                kind,
                {**record, "channel": index},
                **style,
            )
            for index, colour in enumerate(COLOURS)
        ]

    def psf_output(self, psf: Picture, record: Mapping[str, Any], **style: Any) -> LayerData:
        """PSFs, at the voxel size that the run used, for other widgets to read."""
        first = mean_psf(psf_frames(psf, record.get("positions"))[0])
        record = {"output": "PSF", "version": __version__, "fwhm": self.fwhm(first), **record}
        geometry = geometry_for(psf, len(psf.axes))
        metadata = metadata_for(psf, geometry, record)
        named = {"name": f"{self.name} PSF", "metadata": metadata, "rgb": False}
        return psf.data, {**named, **geometry, "colormap": "inferno", **style}, "image"

    def fwhm(self, psf: Floats) -> dict[str, float]:
        """The full width at half maximum along each axis of known size, in the picture's unit."""
        widths = psf_fwhm(psf, (self.picture.spacing or (1, 1, 1))[-psf.ndim :])
        found = dict(zip("zyx"[-psf.ndim :], map(float, widths), strict=True))
        return {
            a: width for a, width in found.items() if a != "z" or not self.picture.depth_assumed
        }

    def describe_psf(self, psf: Psf) -> str:
        each = [self.fwhm(own) for own in psfs_of(psf)]

        def span(axis: str) -> str:
            ends = (f"{end(own[axis] for own in each):.3g}" for end in (min, max))
            return " to ".join(dict.fromkeys(ends))

        widths = ", ".join(f"{axis} {span(axis)}" for axis in each[0])
        is_deep = self.picture.depth_assumed and psf.ndim == 3
        depth = f", and {psf_fwhm(mean_psf(psf))[0]:.3g} planes" if is_deep else ""
        return f"Blur (FWHM): {widths} {unit_symbol(self.picture)}{depth}."
