"""The controls that choose a widget's PSF."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image

from ...core.validation import InputError
from ...files.picture import Picture, StatedVoxel
from ...files.units import unit_symbol
from ...methods.result import Channel
from ...operators.psf import FWHM_PER_SIGMA, gaussian_psf
from ...workflow.recipe import Recipe
from ..layers import is_psf
from ..sources import layer_psfs
from .fields import Choice, LayerChoice, NumberEdit

# The full width at half maximum of a well-sampled microscope, in pixels.
USUAL_FWHM = 2.5
ESTIMATE, FROM_LAYER, GAUSSIAN, NO_BLUR = "Estimate it", "From a layer", "Gaussian", "None"
FROM_RECIPE = "From the recipe"


def steps_of(spacing: StatedVoxel | None) -> tuple[float, ...]:
    """The voxel size in which widths are entered. An unknown size counts as 1."""
    return tuple(size or 1.0 for size in spacing or (1, 1, 1))


class WidthEdits:
    """A PSF's width in and across planes: one for all channels, or one for each."""

    def __init__(self) -> None:
        tooltip = (
            "The full width at half maximum {}. "
            "For several channels, separate the values with spaces."
        )
        self.width = NumberEdit("Width", tooltip.format("within a plane"), USUAL_FWHM)
        self.depth = NumberEdit("Depth", tooltip.format("across planes"), USUAL_FWHM)
        self._spacing: Sequence[float] = (1, 1, 1)

    def follow(self, picture: Picture) -> None:
        """Show a picture's unit, and reset the widths if its voxel size has changed."""
        spacing = steps_of(picture.stated_spacing)
        for edit, name, axis in ((self.width, "Width", 2), (self.depth, "Depth", 0)):
            unit = "planes" if axis == 0 and picture.depth_assumed else unit_symbol(picture)
            edit.label = f"{name} ({unit})"
            if spacing[axis] != self._spacing[axis]:
                edit.show_number(USUAL_FWHM * spacing[axis])
        self._spacing = spacing

    def widths(self, ndim: int) -> list[tuple[float, ...]]:
        """For each channel, the width along each of ``ndim`` axes."""
        given = [edit.numbers() for edit in (self.depth, self.width, self.width)[-ndim:]]
        if len({len(own) for own in given} - {1}) > 1:
            raise InputError("Give as many depths as widths, or one for all channels.")
        return list(zip(*(own.tolist() for own in np.broadcast_arrays(*given)), strict=True))


class BlurControls(WidthEdits):
    remembered = ("_held",)

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__()
        self._held: Recipe | None = None
        modes = [ESTIMATE, FROM_LAYER, GAUSSIAN, NO_BLUR]
        self.mode = Choice(
            "Blur",
            "The blur (point spread function) to undo. It is estimated for each channel.",
            lambda _: modes + [FROM_RECIPE] * (self._held is not None),
        )
        tooltip = (
            "An image of a point source, or one per channel. It is cleaned, centred and resampled."
        )
        self.layer = LayerChoice(viewer, Image, "PSF", tooltip, nothing="Choose…")
        for layer in filter(is_psf, viewer.layers):
            self.layer.choose(layer)
        viewer.layers.events.inserted.connect(self._offer)
        self.widgets = [self.mode, self.layer, self.width, self.depth]

    def _offer(self, event: Any) -> None:
        if is_psf(event.value) and self.layer.layer is None:
            self.layer.reset_choices()
            self.layer.choose(event.value)

    def show_relevant(self, is_stack: bool) -> None:
        self.layer.visible = self.mode.value == FROM_LAYER
        self.width.visible = self.mode.value == GAUSSIAN
        self.depth.visible = self.mode.value == GAUSSIAN and is_stack

    def show_recipe(self, recipe: Recipe) -> None:
        self._held = recipe if any(own.psf is not None for own in recipe.channels) else None
        self.mode.reset_choices()
        self.mode.value = FROM_RECIPE if self._held else ESTIMATE

    @property
    def awaits_layer(self) -> bool:
        return self.mode.value == FROM_LAYER and self.layer.layer is None

    @property
    def chosen_layer(self) -> Image | None:
        return self.layer.layer if self.mode.value == FROM_LAYER else None

    def applied_to(self, recipe: Recipe, image: Image) -> Recipe:
        """A recipe with the PSF that was chosen."""
        mode, ndim = self.mode.value, 3 if "Z" in (recipe.axes or "") and not recipe.by_plane else 2
        if mode == FROM_RECIPE and self._held:
            return recipe.with_psfs(self._held.for_voxel(recipe.spacing, recipe.unit).channels)
        if mode == FROM_LAYER:
            return recipe.with_psfs(layer_psfs(self.layer.required(), image, recipe.unit))
        if mode == GAUSSIAN:
            spacing = steps_of(recipe.spacing)[-ndim:]
            sigmas = np.divide(self.widths(ndim), FWHM_PER_SIGMA).tolist()
            return recipe.with_psfs([Channel(gaussian_psf(own, spacing=spacing)) for own in sigmas])
        return recipe.with_psfs([Channel(None if mode == ESTIMATE else np.ones((1,) * ndim))])
