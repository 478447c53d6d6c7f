"""The controls for the limits of a part, and of regions that are drawn as shapes."""

import json
from collections.abc import Callable
from typing import Any

from magicgui.widgets import LineEdit
from napari.components import ViewerModel
from napari.layers import Layer, Shapes

from ...files.picture import Picture
from ...measure.inspection.limits import SHARES, WHOLE_PART, Criteria, Limits, RegionLimits
from ...workflow.measurements import measuring_scale
from ..regions import region_geometry, region_layer
from .fields import Choice, LayerChoice, NumberEdit, form

# The feature of a Shapes layer that holds what was typed for each shape, so that it stays with
# the shape when others are deleted.
FEATURE = "vbseg limits"
WHOLE = -1
FIELDS = {
    "max_porosity": ("Porosity ≤", "The share of void."),
    "max_window_porosity": ("Window ≤", "The porosity of the worst cube or square."),
    "window": ("Its side", "The side of that cube or square."),
    "max_defect": ("Defects ≤", "The length of the longest pore, crack or inclusion."),
    "min_distance": ("Surface ≥", "The material between a defect and the surface."),
    "min_spacing": ("Spacing ≥", "The material between two defects."),
    "ignore_below": ("Ignore <", "Shorter defects do not count for the two limits above."),
    "min_wall": ("Wall ≥", "The thickness of the thinnest wall, with its pores filled."),
}

# What was typed in each field.
Texts = dict[str, str]


def _texts_of(place: Criteria) -> Texts:
    numbers = place.numbers.items()
    texts = {name: f"{value * (100 if name in SHARES else 1):.12g}" for name, value in numbers}
    if isinstance(place, RegionLimits):
        texts |= {"name": place.name, "depth": " ".join(f"{x:.12g}" for x in place.depth or ())}
    return texts


class LimitControls:
    """One set of fields, which shows the limits of the whole part or of one region.

    ``changed`` is called when a limit or a region has.
    """

    remembered = ("_whole",)

    def __init__(self, viewer: ViewerModel, changed: Callable[[], None]) -> None:
        self._viewer, self._changed = viewer, changed
        self._whole, self._is_filling = Texts(), False
        self._followed: Shapes | None = None
        tooltip = "Each shape of this layer is a region with limits of its own."
        self.regions = LayerChoice(viewer, Shapes, "Regions", tooltip, nothing="None")
        tooltip = "The limits of the whole part hold in its regions too."
        self.place = Choice("Limits for", tooltip, lambda _: self._places())
        self.name = LineEdit(label="Name", tooltip="The region's name in the report.")
        tooltip = "From where to where the shape is drawn out across its plane: two numbers."
        self.depth = NumberEdit("Depth", tooltip, blank="all the way")
        self.numbers = {
            name: NumberEdit(label, tooltip, blank="no limit" * name.startswith("m"))
            for name, (label, tooltip) in FIELDS.items()
        }
        self._fields: dict[str, LineEdit] = {"name": self.name, "depth": self.depth, **self.numbers}
        self.form = form([self.regions, self.place, *self._fields.values()])
        self.regions.changed.connect(self._follow)
        self.place.changed.connect(self._fill)
        for field in self._fields.values():
            field.changed.connect(self._keep)
        self._fill()

    def show_unit(self, unit: str) -> None:
        self.depth.label = f"Depth ({unit})"
        for name, field in self.numbers.items():
            field.label = f"{FIELDS[name][0]} ({'%' if name in SHARES else unit})"

    def _stored(self) -> list[Texts]:
        """For each shape. Names may repeat, as a new shape copies the selected one's features."""
        if not hasattr(self, "regions") or (layer := self.regions.layer) is None:
            return []
        cells = layer.features.get(FEATURE, [""] * len(layer.data))
        stored: list[Texts] = [
            json.loads(own) if isinstance(own, str) and own else {} for own in cells
        ]
        taken = {WHOLE_PART}
        for number, texts in enumerate(stored, start=1):
            name = texts.get("name", "").strip() or f"Region {number}"
            while name in taken:
                name += f" ({number})"
            texts["shown as"] = name
            taken.add(name)
        return stored

    def _store(self, layer: Shapes, stored: list[Texts]) -> None:
        layer.features = layer.features.assign(**{FEATURE: list(map(json.dumps, stored))})
        layer.feature_defaults = layer.feature_defaults.assign(**{FEATURE: ""})

    def _places(self) -> list[tuple[str, int]]:
        named = ((texts["shown as"], number) for number, texts in enumerate(self._stored()))
        return [(WHOLE_PART, WHOLE), *named]

    def _follow(self) -> None:
        if self._followed is not None:
            self._followed.events.data.disconnect(self._shapes_changed)
        self._followed = self.regions.layer
        if self._followed is not None:
            self._followed.events.data.connect(self._shapes_changed)
        self._shapes_changed()

    def _shapes_changed(self, event: Any = None) -> None:
        self.place.reset_choices()
        if getattr(event, "action", None) == "added":
            self.place.value = self.place.choices[-1]
        self._fill()
        self._changed()

    def _fill(self) -> None:
        stored = dict(enumerate(self._stored()))
        texts = stored.get(self.place.value, self._whole)
        self._is_filling = True
        for name, field in self._fields.items():
            field.value = texts.get(name, "")
        self._is_filling = False
        self.place.visible = bool(stored)
        self.name.visible = self.depth.visible = self.place.value in stored

    def _keep(self) -> None:
        if self._is_filling:
            return
        texts = {name: field.value for name, field in self._fields.items()}
        if self.place.value == WHOLE:
            self._whole = texts
        else:
            stored = self._stored()
            stored[self.place.value] = texts
            self._store(self.regions.layer, stored)
            self.place.native.setItemText(
                self.place.value + 1, self._places()[self.place.value + 1][0]
            )
        self._changed()

    def _parsed(self, texts: Texts) -> dict[str, Any]:
        typed = {name: text for name in FIELDS if (text := texts.get(name, "").strip())}
        return {
            name: self.numbers[name].parsed(text.removesuffix("%")) / 100
            if name in SHARES
            else self.numbers[name].parsed(text)
            for name, text in typed.items()
        }

    def limits(self, layer: Layer, picture: Picture) -> Limits | None:
        """For a layer and its calibrated ``picture``; None if there are none."""
        regions = [
            RegionLimits(
                texts["shown as"],
                depth=[self.depth.parsed(own) for own in texts.get("depth", "").split()] or None,
                **region_geometry(self.regions.layer, number, layer, picture),
                **self._parsed(texts),
            )
            for number, texts in enumerate(self._stored())
        ]
        if not (numbers := self._parsed(self._whole)) and not regions:
            return None
        return Limits(**numbers, regions=regions, unit=measuring_scale(picture)["unit"])

    def draw(self, layer: Layer, picture: Picture) -> None:
        """Hand the user the tool to draw a region over a layer."""
        if (shapes := self.regions.layer) is None:
            shapes = self._viewer.add_layer(region_layer([], layer, picture))
            self.regions.choose(shapes)
        self._viewer.layers.selection.active = self.regions.layer
        shapes.mode = "add_rectangle"

    def show(self, limits: Limits | None, layer: Layer, picture: Picture) -> None:
        """Any regions are drawn in a new layer."""
        limits = limits and limits.in_unit(measuring_scale(picture)["unit"])
        shapes = None
        if limits and limits.regions:
            shapes = region_layer(limits.regions, layer, picture)
            self._store(shapes, [_texts_of(own) for own in limits.regions])
            self._viewer.add_layer(shapes)
        self._whole, self.regions.value = _texts_of(limits) if limits else {}, ""
        self.regions.choose(shapes)
        self._follow()
