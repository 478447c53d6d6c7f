"""Correcting objects by clicks in the viewer."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from ...core.validation import InputError
from ...measure.objects.edits import POINTS, Action, Edit
from ...workflow.frames import Frame, spatial_axes
from ..controls.fields import Choice, button, column, form, row
from ..layers import layer_shape
from ..measure_task import Measured
from ..panels.dock import Dock
from ..view import frame_at

# The entry of a layer of classes that lists the corrections of its objects, with their frames.
EDITS_KEY = "vbseg object edits"
# Each tool's action, and what the user is to do.
TOOLS: dict[str, tuple[Action | None, str]] = {
    "Nothing": (None, ""),
    "Merge": ("merge", "Click the two objects that are one."),
    "Split": ("split", "Click the middles of the two objects that you want."),
    "Add": ("add", "Click the middle of an object that was missed."),
    "Remove": ("remove", "Click an object to remove it."),
}
# A press that moves further than this many pixels of the screen pans the view.
STILL = 4


def edits_of(layer: Layer) -> list[tuple[Frame, Edit]]:
    return layer.metadata.get(EDITS_KEY, [])


class Pointing:
    """Keeps the edits with the measured layer, and calls ``changed`` after each.

    ``target`` gives that layer and what was measured in it, or refuses. ``result`` gives the last
    one, whatever has happened since.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        dock: Dock,
        target: Callable[[], tuple[Layer, Measured]],
        changed: Callable[[], None],
        result: Callable[[], Measured | None],
    ) -> None:
        self._viewer, self._dock, self._target, self._changed = viewer, dock, target, changed
        self._say, self._result = dock.say, result
        self._clicks: list[tuple[Frame, tuple[int, ...]]] = []
        self._visited = set[tuple[Any, ...]]()
        self.tool = Choice(
            "Click to", "What a click on the image does to the objects.", list(TOOLS)
        )
        self.undo_button = button("Undo", "Take back the last correction.", self.undo)
        tooltip = "Go through the objects, from the one that is most likely wrong."
        self.doubt_button = button("Next doubtful object", tooltip, self._next_doubtful)
        self.controls = column([form([self.tool]), row(self.undo_button, self.doubt_button)])
        self.tool.changed.connect(self._tool_changed)

    def _tool_changed(self) -> None:
        action, advice = TOOLS[self.tool.value]
        callbacks, self._clicks = self._viewer.mouse_drag_callbacks, []
        if self._on_press in callbacks:
            callbacks.remove(self._on_press)
        if action:
            callbacks.append(self._on_press)
            # A brush that is still in hand would paint with each click.
            if (active := self._viewer.layers.selection.active) is not None:
                active.mode = "pan_zoom"
            self._say(advice)

    def put_down(self) -> None:
        self.tool.value = next(iter(TOOLS))

    def _on_press(self, _: ViewerModel, event: Any) -> Iterator[None]:
        start, position, is_left = np.array(event.pos), event.position, event.button == 1
        yield
        while event.type == "mouse_move":
            yield
        active = self._viewer.layers.selection.active
        is_painting = active is not None and active.mode != "pan_zoom"
        if is_left and not is_painting and np.linalg.norm(event.pos - start) <= STILL:
            self.click(position)

    def click(self, position: Any) -> None:
        """Use the tool at a place in the world."""
        action, _ = TOOLS[self.tool.value]
        try:
            layer, result = self._target()
            if self._viewer.dims.ndisplay == 3:
                raise InputError("Switch to the 2-D view to correct objects by clicking.")
        except InputError as error:
            return self._say(str(error))
        axes, index = result.classes.axes, np.round(layer.world_to_data(position)).astype(int)
        if action is None or np.any((index < 0) | (index >= layer_shape(layer))):
            return None
        frame = frame_at(tuple(index.tolist()), axes)
        point = tuple(int(index[axes.index(role)]) for role in spatial_axes(axes))
        self._clicks = [*(own for own in self._clicks if own[0] == frame), (frame, point)]
        if len(self._clicks) < POINTS[action]:
            return self._say("Now click the second one.")
        edit, self._clicks = Edit(action, [point for _, point in self._clicks]), []
        layer.metadata[EDITS_KEY] = [*edits_of(layer), (frame, edit)]
        return self._changed()

    def undo(self) -> None:
        try:
            layer, _ = self._target()
        except InputError as error:
            return self._say(str(error))
        self._clicks = []
        if not edits_of(layer):
            return self._say("There is no correction to take back.")
        layer.metadata[EDITS_KEY] = edits_of(layer)[:-1]
        return self._changed()

    def _next_doubtful(self) -> None:
        result = self._result()
        table = result.objects.table if result and result.objects else None
        if table is None or "confidence" not in table or table.empty:
            return self._say("Press Run first, on the labels from Restore and segment.")
        rows = table.sort_values("confidence", kind="stable")
        # Numbers change with a correction, and places do not.
        places = list(rows.filter(regex="^(time|channel$|centroid|plane)").itertuples(False, None))
        if self._visited.issuperset(places):
            self._visited.clear()
        rank = next(n for n, place in enumerate(places) if place not in self._visited)
        self._visited.add(places[rank])
        self._dock.go_to(found := rows.iloc[rank].to_dict())
        return self._say(f"Object {found['label']} has a confidence of {found['confidence']:.0%}.")
