"""A widget's own layers: updated by a rerun, unless the user has changed them."""

import warnings
from collections.abc import Collection, Hashable, Sequence
from typing import Any

from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from ..core.arrays import is_lazy
from .layers import GEOMETRY, METADATA_KEY, LayerData, fingerprint, own_record, role_of

# Filled, these would hide the image that they are to be judged by.
# Each has its opacity. In the 3-D view they are solid, so a part must be faint.
OUTLINED = {"labels": 0.8, "objects": 1.0, "pores": 1.0, "inclusions": 1.0, "part": 0.3}


def outline(layer: Layer) -> None:
    """napari has no keyword for this, so it is set once a layer exists."""
    if isinstance(layer, Labels) and role_of(layer) in OUTLINED:
        layer.contour, layer.opacity = 1, OUTLINED[role_of(layer)]
        # The solid shapes are wanted, and napari would pop this up at every switch.
        warnings.filterwarnings("ignore", "Contours are not displayed during 3D")


def _role(layer: LayerData) -> str:
    return layer[1]["metadata"][METADATA_KEY]["output"]


def _takes(layer: Layer, data: Any, style: dict[str, Any]) -> bool:
    is_colour = style.get("rgb", False)
    return getattr(layer, "rgb", False) == is_colour and layer.ndim + is_colour == data.ndim


def _contrast_of(layer: Layer) -> tuple[float, ...]:
    return tuple(getattr(layer, "contrast_limits", ()))


def _update(layer: Layer, data: Any, style: dict[str, Any], keeps_contrast: bool) -> None:
    layer.data = data
    for name in (*GEOMETRY, "affine"):
        if name in style:
            setattr(layer, name, style[name])
    if own_record(layer).get("background") != style["metadata"][METADATA_KEY].get("background"):
        layer.colormap = style["colormap"]
    layer.metadata = {**layer.metadata, **style["metadata"]}
    if isinstance(layer, Labels) and "features" in style:
        layer.features = style["features"]
    # Assigning data keeps the old limits, which suit neither a variance nor a PSF.
    if isinstance(layer, Image) and not keeps_contrast:
        low, high = style.get("contrast_limits") or (float(data.min()), float(data.max()))
        if high > low:
            layer.contrast_limits_range = layer.contrast_limits = (low, high)


class Outputs:
    """Remembers, for each input layer and kind of output, which layer shows it."""

    remembered = ("claims", "_contrast")

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._written: dict[tuple[Hashable, str], tuple[Hashable, int]] = {}
        self._contrast: dict[tuple[Hashable, str], Any] = {}

    @property
    def claims(self) -> dict[tuple[Hashable, str], tuple[Hashable, bool]]:
        """Each output's layer, and whether it was edited. Fingerprints do not outlast a save."""
        return {
            k: (own[0], self.is_edited(*k))
            for k, own in self._written.items()
            if self.layer(*k) is not None
        }

    @claims.setter
    def claims(self, claims: dict[tuple[Hashable, str], tuple[Hashable, bool]]) -> None:
        for key, (identity, is_edited) in claims.items():
            self._written[key] = identity, -1
            if not is_edited:
                self.accept_edits(*key)

    def release(self, inputs: Collection[Hashable]) -> None:
        """Give up the layers that a run reads: an input is never overwritten."""
        self._written = {key: own for key, own in self._written.items() if own[0] not in inputs}

    def show(self, source: Hashable, layers: Sequence[LayerData], complete: bool) -> None:
        """Add or update ``layers``. A ``complete`` set also removes what an earlier run left."""
        # The variance goes on top, or the image would cover it when it is switched on.
        layers = sorted(layers, key=lambda own: _role(own) == "variance")
        keys = [(source, _role(own)) for own in layers]
        for key, (data, style, kind) in zip(keys, layers, strict=True):
            # Labels are painted in place, which must not reach the result they came from.
            data = data.copy() if kind == "labels" and not is_lazy(data) else data
            layer = self._untouched(key)
            is_adjusted = False
            if (
                layer is not None
                and kind not in ("shapes", "points", "surface")
                and _takes(layer, data, style)
            ):
                is_adjusted = _contrast_of(layer) != self._contrast[key]
                _update(layer, data, style, keeps_contrast=is_adjusted)
            else:
                self._remove(key)
                # Added with features, a layer can break napari's status bar in 3-D view.
                bare = {name: value for name, value in style.items() if name != "features"}
                layer = self._add(Layer.create(data, bare, kind))
                if "features" in style:
                    layer.features = style["features"]
            self._written[key] = layer.unique_id, fingerprint(layer)
            if not is_adjusted:
                self._contrast[key] = _contrast_of(layer)
        if complete:
            for key in [key for key in self._written if key[0] == source and key not in keys]:
                self._remove(key)

    def _add(self, layer: Layer) -> Layer:
        """A hidden layer does not take the selection, which napari gives to each new one."""
        outline(layer)
        selection = self._viewer.layers.selection
        before, layer = selection.active, self._viewer.add_layer(layer)
        if before is not None and not layer.visible:
            selection.active = before
        return layer

    def layers(self, source: Hashable, roles: tuple[str, ...]) -> list[Any]:
        """Those whose roles start with any of these."""
        keys = [key for key in self._written if key[0] == source and key[1].startswith(roles)]
        return [layer for key in keys if (layer := self.layer(*key)) is not None]

    def layer(self, source: Hashable, role: str) -> Any:
        """The layer that shows an output, edited or not; None if there is none."""
        identity, _ = self._written.get((source, role), (None, 0))
        return next((layer for layer in self._viewer.layers if layer.unique_id == identity), None)

    def is_edited(self, source: Hashable, role: str) -> bool:
        layer = self.layer(source, role)
        return layer is not None and fingerprint(layer) != self._written[source, role][1]

    def accept_edits(self, source: Hashable, role: str) -> None:
        """Let a rerun update a layer whose edits are now kept elsewhere."""
        layer = self.layer(source, role)
        self._written[source, role] = layer.unique_id, fingerprint(layer)

    def _untouched(self, key: tuple[Hashable, str]) -> Layer | None:
        return None if self.is_edited(*key) else self.layer(*key)

    def _remove(self, key: tuple[Hashable, str]) -> None:
        layer = self._untouched(key)
        if layer is not None:
            self._viewer.layers.remove(layer.name)
        self._written.pop(key, None)
