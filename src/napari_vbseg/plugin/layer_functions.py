"""Each solver as a plain function from an Image layer to layer data, for napari's console::

for data, options, kind in segment_layer(viewer.layers[0], n_classes=3):
    viewer.add_layer(napari.layers.Layer.create(data, options, kind))
"""

from typing import Any

from napari.layers import Image
from numpy.typing import ArrayLike

from .segment_task import segment_task
from .sources import LayerData


def segment_layer(
    layer: Image, psf: Image | ArrayLike | None = None, **options: Any
) -> list[LayerData]:
    """The restored image, the labels and the contours.

    Takes the keywords of `napari_vbseg.segment`; ``psf`` and ``mask`` may be layers, and the
    spacing defaults to the layer's. ``paths``, ``probabilities``, ``uncertainty`` and ``residual``
    each add layers when true.
    """
    return segment_task(layer, psf, **options).run()
