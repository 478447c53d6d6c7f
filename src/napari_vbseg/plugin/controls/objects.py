"""The controls for finding objects, and for what is measured in them."""

from typing import Any

from napari.components import ViewerModel
from napari.layers import Image, Layer

from ...workflow.counting import ObjectOptions, channel_names
from ..layers import SERIES_KEY, finest_data, is_on_grid, own_record
from .fields import Choice, NumberEdit, tick

AUTOMATIC, NO_SPOTS, EACH_CHANNEL = "Work it out", "None", "Each one"
SPLITTING = {
    AUTOMATIC: None,
    "Split": True,
    "Split more": "more",
    "Split less": "less",
    "Keep together": False,
}
HOLES = {AUTOMATIC: None, "Fill": True, "Keep": False}
NUMBERS = ("diameter", "min_size", "max_size", "ring")


def images_beside(viewer: ViewerModel, labels: Layer) -> dict[str, Any]:
    """The user's own images that lie exactly under some labels, by their names."""
    return {
        layer.name: finest_data(layer)
        for layer in viewer.layers
        if isinstance(layer, Image)
        and not layer.rgb
        and not _is_result(layer)
        and is_on_grid(layer, labels)
    }


def _is_result(layer: Layer) -> bool:
    return "output" in own_record(layer)


class ObjectControls:
    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer, self._names = viewer, (list[str](), list[str]())
        self.channel = Choice(
            "Channel",
            "The channel whose objects are measured.",
            lambda _: [EACH_CHANNEL, *self._names[0]],
        )
        tooltip = "By default, cells and grains are split, and pores and fibres are not."
        self.split = Choice("If touching", tooltip, list(SPLITTING))
        tooltip = "Find the spots of this image, and count them in each object."
        self.spots = Choice("Spots in", tooltip, lambda _: [NO_SPOTS, *self._names[1]])
        self.diameter = NumberEdit("Diameter", "That of a typical object.", blank="work it out")
        self.holes = Choice("Holes", "By default, those of cells are filled.", list(HOLES))
        self.min_size = NumberEdit(
            "Smallest", "The least area or volume to keep.", blank="no specks"
        )
        self.max_size = NumberEdit("Largest", "The largest area or volume to keep.", blank="any")
        self.border = tick("Leave out objects on the border", "They are cut, and so too small.")
        tooltip = "Also measure a ring this wide round each object, such as its cytoplasm."
        self.ring = NumberEdit("Ring", tooltip, blank="none")
        self.background = tick(
            "Subtract the background", "The median round each object and its ring."
        )
        self.main = [self.channel, self.split, self.spots]
        self.others = [
            self.diameter,
            self.holes,
            self.min_size,
            self.max_size,
            self.border,
            self.ring,
            self.background,
        ]

    @property
    def has_channels(self) -> bool:
        return bool(self._names[0])

    def offer(self, labels: Layer | None) -> None:
        """List the channels and the images that belong to these labels."""
        series = labels.metadata.get(SERIES_KEY) if labels else None
        channels = channel_names(series.picture) if series and series.picture.size("C") > 1 else []
        images = list(images_beside(self._viewer, labels)) if labels else []
        self._names = channels * (not series or not series.shares_labels), channels or images
        for choice in (self.channel, self.spots):
            choice.reset_choices()

    def show_unit(self, unit: str, power: str) -> None:
        self.diameter.label, self.ring.label = f"Diameter ({unit})", f"Ring ({unit})"
        self.min_size.label = f"Smallest ({unit}{power})"
        self.max_size.label = f"Largest ({unit}{power})"

    def options(self, **others: Any) -> ObjectOptions:
        chosen: dict[str, Any] = {
            "channel": None if self.channel.value == EACH_CHANNEL else self.channel.value,
            "spots": None if self.spots.value == NO_SPOTS else self.spots.value,
            "split": SPLITTING[self.split.value],
            "fill_holes": HOLES[self.holes.value],
            "exclude_border": self.border.value,
            "subtract_background": self.background.value,
        }
        numbers = {name: getattr(self, name).optional_number() for name in NUMBERS}
        return ObjectOptions(**chosen | numbers | others)

    def show(self, options: ObjectOptions) -> None:
        for choice, words, value in (
            (self.split, SPLITTING, options.split),
            (self.holes, HOLES, options.fill_holes),
        ):
            choice.value = next(word for word, own in words.items() if own == value)
        for choice, name in ((self.channel, options.channel), (self.spots, options.spots)):
            none, *names = choice.choices
            numbered = {str(number): own for number, own in enumerate(names)}
            choice.value = name if name in names else numbered.get(str(name), none)
        self.border.value, self.background.value = (
            options.exclude_border,
            options.subtract_background,
        )
        for name in NUMBERS:
            getattr(self, name).show_number(getattr(options, name))
