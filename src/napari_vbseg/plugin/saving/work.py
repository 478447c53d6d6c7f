"""All the work in a viewer as one save: its layers, the plugin's widgets, and the view."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
from napari import Viewer
from napari.layers import Image, Labels

from ...core.saving import PathLike
from ...core.validation import InputError
from ...files.lazy import reading
from ...files.picture import ROLES, Picture
from ...files.saves import LABELS, MAIN, Save, new_save
from ...workflow.encoding import Decoder, Encoder
from ..layer_pictures import picture_of
from ..layers import METADATA_KEY, is_on_grid, own_record
from .layers import WORK_KINDS, finish_layer, layer_record, new_layer
from .widgets import is_plugins, parts_of, restore_widget, widget_record

WORK, PLUGIN_NAME = "workspace", "napari-vbseg"
# The entry of a layer that names the save which it was last written to or read from.
SAVE_KEY = "vbseg save"
LONGEST_NAME = 40
DIMS, CAMERA = ("ndisplay", "order", "point"), ("center", "zoom", "angles")


def _widgets(viewer: Viewer) -> dict[str, Any]:
    """The plugin's open widgets, by their names in the menu."""
    docks = viewer.window.dock_widgets if hasattr(viewer, "window") else {}
    named = ((title.rpartition(" (")[0], own) for title, own in docks.items())
    return {name: own for name, own in named if name and is_plugins(own)}


def _refuse_while_running(viewer: Viewer) -> None:
    parts = (own for widget in _widgets(viewer).values() for own in parts_of(widget).values())
    if any(getattr(own, "running", False) for own in parts):
        raise InputError("Wait for the present run to end, or stop it.")


def _images(viewer: Viewer, records: list[dict[str, Any]]) -> dict[str, tuple[Picture, bool]]:
    """The layers that other programs can open, by their places, and whether they are labels."""
    shown = []
    for layer, record in zip(viewer.layers, records, strict=True):
        if isinstance(layer, Image | Labels) and len((own := picture_of(layer)).axes) <= len(ROLES):
            # Labels are written from their copy.
            data = record["data"] if own.data is layer.data else own.data
            shown.append((layer, replace(own, data=data)))
    if not shown:
        raise InputError("There is nothing to save yet. Open an image first.")
    shown.sort(key=lambda own: (isinstance(own[0], Labels), "output" in own_record(own[0])))
    (main, whole), *others = shown
    images = {MAIN: (whole, isinstance(main, Labels))}
    for number, (layer, picture) in enumerate(others, start=1):
        name = f"{number}_" + re.sub(r"[^\w-]+", "_", layer.name)[:LONGEST_NAME]
        is_labels = isinstance(layer, Labels)
        is_over = picture.axes == whole.axes[: main.ndim] and is_on_grid(layer, main)
        images[f"{LABELS}/{name}" if is_labels and is_over else name] = picture, is_labels
    return images


@dataclass(frozen=True)
class Snapshot:
    """The work at one moment. It may be written in another thread while the work goes on."""

    content: dict[str, Any]
    images: Mapping[str, tuple[Picture, bool]]

    @classmethod
    def of(cls, viewer: Viewer) -> "Snapshot":
        _refuse_while_running(viewer)
        records = [layer_record(layer) for layer in viewer.layers]
        content = {
            "layers": records,
            "widgets": {name: widget_record(own) for name, own in _widgets(viewer).items()},
            "dims": {name: getattr(viewer.dims, name) for name in DIMS},
            "camera": {name: getattr(viewer.scene.camera, name) for name in CAMERA},
            "selected": [layer.unique_id for layer in viewer.layers.selection],
        }
        return cls(content, _images(viewer, records))

    def write(self, path: PathLike) -> list[str]:
        """Returns the entries of other programs in the layers' metadata that had to be left out."""
        lost, records = list[str](), []
        with new_save(path, WORK, overwrite=True) as save:
            for name, image in self.images.items():
                save.add_image(name, *image)
            encoder = Encoder(save, WORK_KINDS)
            for record in self.content["layers"]:
                metadata = record["metadata"]
                kept = {
                    k: v
                    for k, v in metadata.items()
                    if str(k).startswith(METADATA_KEY) or encoder.takes(v)
                }
                lost += [str(key) for key in metadata if key not in kept]
                records.append(record | {"metadata": kept})
            save.close(WORK, encoder.content(self.content | {"layers": records}))
        return sorted(set(lost))


def read_work(path: PathLike) -> dict[str, Any]:
    save = Save(path, WORK)
    with reading(save.path):
        return Decoder(save, WORK_KINDS).content()


def _with_ids(value: Any, ids: Mapping[UUID, Any]) -> Any:
    """With the ids that the layers have now."""
    if type(value) is dict:
        return {_with_ids(key, ids): _with_ids(own, ids) for key, own in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_with_ids(own, ids) for own in value)
    return ids.get(value, value) if isinstance(value, UUID) else value


def show_work(viewer: Viewer, work: Mapping[str, Any]) -> list[Any]:
    """Add the layers, and return them. Those that were open are only hidden."""
    _refuse_while_running(viewer)
    made = [(new_layer(record), record) for record in work["layers"]]
    for layer in viewer.layers:
        layer.visible = False
    # In 3-D view, each layer would be drawn whole as it is added.
    viewer.dims.ndisplay = 2
    for layer, record in made:
        finish_layer(viewer.add_layer(layer), record)
    layers = {record["id"]: layer for layer, record in made}
    ids = {saved: layer.unique_id for saved, layer in layers.items()}
    for name, record in work["widgets"].items():
        _, widget = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, name)
        restore_widget(widget, _with_ids(record, ids))
    viewer.layers.selection = [layers[own] for own in work["selected"]]
    if len(work["dims"]["point"]) == viewer.dims.ndim:
        for part, names, view in (
            (viewer.dims, DIMS, "dims"),
            (viewer.scene.camera, CAMERA, "camera"),
        ):
            for name in names:
                setattr(part, name, np.array(work[view][name]).tolist())
    return list(layers.values())


def last_save(viewer: Viewer) -> Path | None:
    """Where the topmost layer that has been saved was saved."""
    paths = [layer.metadata[SAVE_KEY] for layer in viewer.layers if SAVE_KEY in layer.metadata]
    return Path(paths[-1]) if paths else None
