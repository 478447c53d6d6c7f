"""A layer's axes and voxel size: filled from the layer or its file, and editable."""

from typing import Any

from magicgui.widgets import LineEdit

from ...files.picture import Picture
from ...files.units import LENGTHS
from ...workflow.frames import assumed_axes
from .fields import Choice, NumberEdit


class CalibrationControls:
    def __init__(self) -> None:
        self.axes = LineEdit(
            label="Axes",
            tooltip="One letter for each axis, in order: T time, C channel, Z depth, Y and X. "
            "Nothing is smoothed across time or channels.",
        )
        tooltip = "Read from the layer or its file. Correct it if it is missing or wrong."
        self.sizes = [NumberEdit("Voxel z", tooltip, blank="not known")]
        self.sizes += [NumberEdit(f"Voxel {axis}", tooltip, 1) for axis in "yx"]
        units = [("Not known", ""), *((symbol, name) for name, (_, symbol, _) in LENGTHS.items())]
        self.unit = Choice("Unit", "The unit of the voxel size.", units)
        self.voxel_widgets = [*self.sizes, self.unit]
        self._shown: object = None
        self.axes.changed.connect(self._show_relevant)

    def fill(self, identity: object, picture: Picture) -> bool:
        """Show a layer's calibration if it has changed, and return whether it has."""
        state = (identity, picture.data.shape, picture.axes, picture.stated_spacing, picture.unit)
        if state == self._shown:
            return False
        self._shown = state
        self.show(picture)
        return True

    def show(self, picture: Picture) -> None:
        self.axes.value, self.unit.value = assumed_axes(picture), picture.unit or ""
        self.axes.visible = len(picture.axes) > 2
        z, y, x = picture.stated_spacing or (None, 1, 1)
        depth = z if picture.may_have_depth else picture.slice_distance
        for edit, size in zip(self.sizes, (depth, y, x), strict=True):
            edit.show_number(size)
        self._show_relevant()

    def copy(self, other: "CalibrationControls") -> None:
        self.axes.value, self.unit.value = other.axes.value, other.unit.value
        for own, theirs in zip(self.sizes, other.sizes, strict=True):
            if own.value != theirs.value:
                own.value = theirs.value

    def _show_relevant(self) -> None:
        self.sizes[0].visible = self.has("Z")

    def has(self, role: str) -> bool:
        return role in self.axes.value.upper()

    @property
    def spacing(self) -> tuple[Any, ...]:
        """The voxel size, with None along z if that is left blank."""
        depth = [self.sizes[0].optional_number()] if self.has("Z") else []
        return (*depth, *(edit.number() for edit in self.sizes[1:]))

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments for `layer_recipe`."""
        return {"axes": self.axes.value, "spacing": self.spacing, "unit": self.unit.value or None}
