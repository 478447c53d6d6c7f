"""Each solver as a plain function from an Image layer to layer data, for napari's console::

for data, options, kind in segment_layer(viewer.layers[0], n_classes=3):
    viewer.add_layer(napari.layers.Layer.create(data, options, kind))
"""

from typing import Any

from napari.layers import Image
from numpy.typing import ArrayLike

from .deconvolve_task import deconvolve_task
from .denoise_task import denoise_task
from .segment_task import segment_task
from .sources import LayerData


def segment_layer(
    layer: Image, psf: Image | ArrayLike | None = None, **options: Any
) -> list[LayerData]:
    """The restored image, the labels and the contours.

    Takes the keywords of `napari_vbseg.segment`; ``psf`` and ``mask`` may be layers, and the
    spacing defaults to the layer's. ``paths``, ``probabilities``, ``uncertainty``, ``background``
    and ``residual`` each add layers when true. An estimated PSF is returned too.
    """
    return segment_task(layer, psf, **options).run()


def deconvolve_layer(
    layer: Image, psf: Image | ArrayLike | None = None, **options: Any
) -> list[LayerData]:
    """The restored image and, with no ``psf`` or with ``myopic=True``, the estimated PSF.

    Takes the keywords of `napari_vbseg.deconvolve` or `napari_vbseg.deconvolve_myopic`.
    ``uncertainty`` and ``residual`` each add a layer when true.
    """
    return deconvolve_task(layer, psf, **options).run()


def denoise_layer(layer: Image, **options: Any) -> list[LayerData]:
    """The posterior variance and mean.

    Takes the keywords of `napari_vbseg.denoise_poisson`. ``deviation`` and ``bounds`` add layers
    when true; ``level`` is the bounds' probability.
    """
    return denoise_task(layer, **options).run()
