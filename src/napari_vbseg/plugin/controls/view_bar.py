"""Switches for judging a result, each with a key: restored or raw, outlines, and uncertainty."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from napari.components import ViewerModel
from napari.layers import Labels, Layer
from napari.utils.key_bindings import coerce_keybinding

from ..layers import METADATA_KEY, SERIES_KEY, own_record, role_of
from ..outputs import OUTLINED, outline
from ..result_layers import DEVIATION, DOUBT
from .fields import button, column, row, tick

RESTORED = ("restored", "deconvolved", "denoised", "unmixed")
KEPT_COLOUR = "#00e5ff"


def _press(bar: "weakref.ref[ViewBar]", key: str, viewer: ViewerModel) -> None:
    if (own := bar()) is not None and own.controls.enabled:
        own.switches[key].value = not own.switches[key].value


def _kept_copy(layer: Layer) -> Layer:
    data, state, kind = layer.as_layer_data_tuple()
    record = own_record(layer)
    metadata = {name: own for name, own in layer.metadata.items() if name != SERIES_KEY}
    metadata[METADATA_KEY] = record | {"output": f"{record['output']} kept"}
    state |= {"name": f"{layer.name} kept", "metadata": metadata}
    if isinstance(layer, Labels):
        clear = dict.fromkeys((0, *record.get("background", ())), "transparent")
        data = data.copy()
        state |= {"colormap": {None: KEPT_COLOUR, **clear}, "visible": True}
    outline(kept := Layer.create(data, state, kind))
    return kept


class ViewBar:
    """``own`` gives the last run's layers by their roles. ``wants_uncertainty`` adds to them."""

    # The switches follow the layers.
    remembered = None

    def __init__(
        self,
        viewer: ViewerModel,
        own: Callable[[tuple[str, ...]], list[Layer]],
        wants_uncertainty: Callable[[bool], None],
        say: Callable[[str], None],
    ) -> None:
        self._viewer, self._own, self._wants, self._say = viewer, own, wants_uncertainty, say
        self._hidden = set[Any]()
        self.restored = tick("Restored (W)", "Switch between the restored and the raw image.")
        self.outlines = tick("Outlines (H)", "Hide the outlines to see what lies under them.")
        self.uncertainty = tick("Uncertainty (U)", "Show where the result is least sure.")
        self.switches = {"W": self.restored, "H": self.outlines, "U": self.uncertainty}
        tooltip = "Copy this result, to compare it with that of the next run."
        self.keep_button = button("Keep this run", tooltip, self._keep)
        rows = row(self.restored, self.outlines), row(self.uncertainty, self.keep_button)
        self.controls = column(rows)
        self.controls.enabled = False
        for key, switch in self.switches.items():
            switch.changed.connect(partial(self._switch, key))
        viewer.layers.events.connect(self._follow)

    def take_over(self, has_labels: bool) -> None:
        """After a run. The keys go to the latest result, unless the user has bound them."""
        self.controls.enabled, self.outlines.enabled = True, has_labels
        for key in self.switches:
            bound = self._viewer.keymap.get(coerce_keybinding(key))
            if bound is None or getattr(bound, "func", None) is _press:
                self._viewer.bind_key(key, partial(_press, weakref.ref(self), key), overwrite=True)
        self._follow()

    def layers(self, key: str) -> list[Layer]:
        """Those that a key switches."""
        if key == "H":
            return [own for own in self._viewer.layers if role_of(own) in OUTLINED]
        return self._own(RESTORED) if key == "W" else self._own((DOUBT,)) or self._own((DEVIATION,))

    def _follow(self, event: Any = None) -> None:
        if self.controls.enabled and (event is None or event.type in ("visible", "removed")):
            for key, switch in self.switches.items():
                with switch.changed.blocked():
                    switch.value = any(own.visible for own in self.layers(key))

    def _switch(self, key: str, is_on: bool) -> None:
        if key == "U":
            # The user may be painting.
            active = self._viewer.layers.selection.active
            self._wants(is_on)
            self._viewer.layers.selection.active = active
        layers = self.layers(key)
        if key == "H" and is_on:
            layers = [own for own in layers if own.unique_id in self._hidden]
            layers = layers or self._own(("labels",))
        elif key == "H":
            self._hidden = {own.unique_id for own in layers if own.visible}
        for layer in layers:
            layer.visible = is_on
            if own_record(layer)["output"].startswith(DEVIATION):
                layer.colorbar.visible = True
        self._follow()

    def _keep(self) -> None:
        layers = self._viewer.layers
        active, kept = layers.selection.active, self._own((*RESTORED, "labels"))
        for layer in kept:
            layers.insert(layers.index(layer.name), _kept_copy(layer))
        layers.selection.active = active
        how = "Its outlines are light blue." if self.outlines.enabled else "W then switches to it."
        if kept:
            self._say(f"This run is kept. Change a setting and run again. {how}")
