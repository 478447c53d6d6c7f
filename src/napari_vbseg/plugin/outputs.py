"""A widget's own layers: updated by a rerun, unless the user has changed them."""

import zlib
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer, Shapes

from .sources import GEOMETRY, METADATA_KEY, LayerData


def _fingerprint(layer: Layer) -> int:
    """Changes with any edit of the data: brush, fill, undo or an assignment in the console."""
    checksum = 0
    for part in layer.data if isinstance(layer, Shapes) else [layer.data]:
        checksum = zlib.crc32(np.ascontiguousarray(part).data, checksum)
    return checksum


def _update(layer: Layer, data: Any, style: dict[str, Any]) -> None:
    layer.data = data
    for name in (*GEOMETRY, "affine"):
        if name in style:
            setattr(layer, name, style[name])
    layer.metadata = {**layer.metadata, **style["metadata"]}
    if isinstance(layer, Image):
        # Assigning data keeps the old limits, which suit neither a variance nor a PSF.
        low, high = style.get("contrast_limits") or (float(data.min()), float(data.max()))
        if high > low:
            layer.contrast_limits_range = layer.contrast_limits = (low, high)


class Outputs:
    """Remembers, for each input layer and kind of output, which layer shows it."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._written: dict[tuple[Hashable, str], tuple[Hashable, int]] = {}

    def release(self, inputs: Collection[Hashable]) -> None:
        """Give up the layers that a run reads: an input is never overwritten."""
        self._written = {key: own for key, own in self._written.items() if own[0] not in inputs}

    def show(self, source: Hashable, layers: Sequence[LayerData], complete: bool) -> None:
        """Add or update ``layers``. A ``complete`` set also removes what an earlier run left."""
        keys = [(source, style["metadata"][METADATA_KEY]["output"]) for _, style, _ in layers]
        for key, (data, style, kind) in zip(keys, layers, strict=True):
            # Labels are painted in place, which must not reach the result they came from.
            data = data.copy() if kind == "labels" else data
            layer = self._untouched(key)
            if layer is not None and kind != "shapes" and layer.ndim == data.ndim:
                _update(layer, data, style)
            else:
                self._remove(key)
                layer = self._viewer.add_layer(Layer.create(data, style, kind))
            self._written[key] = layer.unique_id, _fingerprint(layer)
        if complete:
            for key in [key for key in self._written if key[0] == source and key not in keys]:
                self._remove(key)

    def _untouched(self, key: tuple[Hashable, str]) -> Layer | None:
        identity, fingerprint = self._written.get(key, (None, 0))
        layer = next((layer for layer in self._viewer.layers if layer.unique_id == identity), None)
        return layer if layer is not None and _fingerprint(layer) == fingerprint else None

    def _remove(self, key: tuple[Hashable, str]) -> None:
        layer = self._untouched(key)
        if layer is not None:
            self._viewer.layers.remove(layer.name)
        self._written.pop(key, None)
