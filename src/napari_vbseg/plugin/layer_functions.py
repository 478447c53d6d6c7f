"""Each solver as a plain function from an Image layer to layer data, for napari's console::

for data, options, kind in segment_layer(viewer.layers[0], n_classes=3):
    viewer.add_layer(napari.layers.Layer.create(data, options, kind))
"""

from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Image, Layer
from numpy.typing import ArrayLike

from ..core.validation import checked_spacing
from ..files.picture import as_voxel
from ..methods.poisson.result import USUAL_LEVEL
from ..methods.registry import SOLVERS
from ..methods.result import Channel
from ..models.geometry import Geometry
from ..models.options import ReconstructOptions
from ..operators.varying_psf import VaryingPsf
from ..workflow.frames import spectral_axes
from ..workflow.recipe import Recipe
from .layer_pictures import picture_of
from .layers import LayerData
from .solver_task import solver_task
from .sources import Source, layer_psfs, layer_recipe


def recipe_layer(
    layer: Image,
    recipe: Recipe,
    *,
    mask: Layer | ArrayLike | None = None,
    scribbles: Layer | ArrayLike | None = None,
    level: float = USUAL_LEVEL,
    **extras: bool,
) -> list[LayerData]:
    """What a recipe gives for a layer. ``extras`` are the further layers of its solver."""
    if unknown := set(extras) - set(recipe.method.extras):
        raise TypeError(f"recipe_layer() got an unexpected keyword argument {min(unknown)!r}")
    source = Source.of(layer, picture_of(layer), recipe)
    return solver_task(
        source,
        recipe,
        [name for name, wanted in extras.items() if wanted],
        mask=source.annotation(mask, layer, "mask"),
        scribbles=source.annotation(scribbles, layer, "scribbles"),
        level=level,
    ).run()


def _solved(layer: Image, solver: str, psf: Any, keywords: dict[str, Any]) -> list[LayerData]:
    def taken(*names: str) -> dict[str, Any]:
        return {name: keywords.pop(name) for name in names if name in keywords}

    geometry = taken("axes", "spacing", "by_plane", "share_labels", "tile_shape")
    shown = taken("mask", "scribbles", "level", *SOLVERS[solver].extras)
    known, psf_spacing = Channel(**taken("levels")), keywords.pop("psf_spacing", None)
    recipe = layer_recipe(picture_of(layer), SOLVERS[solver].options_type(**keywords), **geometry)
    if isinstance(psf, Image):
        blurs = layer_psfs(psf, layer, recipe.unit)
    else:
        blurs = [Channel(psf if isinstance(psf, VaryingPsf | None) else np.asarray(psf))]
    if psf_spacing is not None:
        blurs = [replace(blur, psf_spacing=psf_spacing) for blur in blurs]
    return recipe_layer(layer, replace(recipe, channels=[known]).with_psfs(blurs), **shown)


def segment_layer(
    layer: Image, psf: Image | ArrayLike | VaryingPsf | None = None, **options: Any
) -> list[LayerData]:
    """The restored image, the labels and the contours.

    Takes the keywords of `napari_vbseg.segment` but ``store``. ``psf``, ``mask`` and ``scribbles``
    may be layers, and ``spacing`` and ``axes`` default to the layer's. ``share_labels`` segments
    the channels together. ``paths``, ``probabilities``, ``uncertainty``, ``background`` and
    ``residual`` each add layers when true. An estimated PSF is returned too.
    """
    return _solved(layer, "segment", psf, options)


def deconvolve_layer(
    layer: Image, psf: Image | ArrayLike | VaryingPsf | None = None, **options: Any
) -> list[LayerData]:
    """The restored image and, with no ``psf`` or with ``myopic=True``, the estimated PSF.

    Takes the keywords of `napari_vbseg.deconvolve` or `napari_vbseg.deconvolve_myopic`.
    ``uncertainty`` and ``residual`` each add a layer when true.
    """
    estimates = options.pop("myopic", False) or psf is None
    return _solved(layer, "myopic" if estimates else "deconvolve", psf, options)


def denoise_layer(layer: Image, **options: Any) -> list[LayerData]:
    """The posterior variance and mean.

    Takes the keywords of `napari_vbseg.denoise_poisson`. ``deviation`` and ``bounds`` add layers
    when true; ``level`` is the bounds' probability.
    """
    return _solved(layer, "denoise", None, options)


def unmix_layer(layer: Image, spectra: ArrayLike | None = None, **options: Any) -> list[LayerData]:
    """A layer for each source.

    Takes the keywords of `napari_vbseg.unmix`, with ``axes`` in place of ``channel_axis``.
    ``deviation`` adds a layer for each source when true.
    """
    axes = spectral_axes(picture_of(layer))
    return _solved(layer, "unmix", None, {"spectra": spectra, "axes": axes} | options)


def reconstruct_layer(layer: Image, geometry: Geometry, **options: Any) -> list[LayerData]:
    """The image and the labels of a sinogram.

    Takes the keywords of `napari_vbseg.reconstruct`, and the ``unit`` of its lengths.
    ``probabilities``, ``uncertainty`` and ``residual`` each add layers when true.
    """
    extras = {name: options.pop(name) for name in SOLVERS["reconstruct"].extras if name in options}
    settings = {name: options.pop(name) for name in ("unit", "by_plane") if name in options}
    spacing, known = options.pop("spacing", None), Channel(levels=options.pop("levels", None))
    voxel = None if spacing is None else as_voxel(checked_spacing(spacing, layer.ndim).tolist())
    chosen = ReconstructOptions(geometry, options.pop("shape", None), **options)
    return recipe_layer(layer, Recipe(chosen, [known], spacing=voxel, **settings), **extras)
