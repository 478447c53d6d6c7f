"""Correcting a segmentation: painting strokes, rerunning, and finding uncertain regions."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from napari.layers import Labels, Layer
from skimage.measure import block_reduce

from ...core.arrays import Floats, is_lazy
from ...core.validation import InputError, check_memory
from ...workflow.recipe import Recipe
from ...workflow.replay import is_revisable
from ...workflow.series import Series
from ..controls.fields import LayerChoice, button, column, form, row, tick
from ..edits import EditWatch
from ..layers import geometry_of, is_on_grid, layer_shape
from ..result_layers import label_colours, label_uncertainty
from ..sources import Source
from ..view import current_index, jump_to
from .with_solver import SolverWidget

BRUSH = 5
PAINTING = "Paint with the number of the right class. The keys - and = change that number."
# One byte for the layer, and one for the copy that a run reads.
BYTES_PER_STROKE_PIXEL = 2
# Uncertainty is summed over blocks of shape BLOCK. Each new region to visit is more than APART
# blocks from the earlier ones.
BLOCK, APART = np.array([1, 16, 16]), np.array([4, 1, 1])


def least_certain(uncertainty: Floats, visited: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """The most uncertain pixel of the most uncertain block, away from ``visited`` pixels."""
    # Squared, so that a very uncertain patch outweighs a long, slightly uncertain border.
    totals = block_reduce(uncertainty**2, tuple(BLOCK), np.sum)
    for block in (place // BLOCK for place in visited):
        totals[tuple(map(slice, np.maximum(block - APART, 0), block + APART + 1))] -= BLOCK.prod()
    corner = BLOCK * np.unravel_index(totals.argmax(), totals.shape)
    inside = uncertainty[tuple(map(slice, corner, corner + BLOCK))]
    return tuple((corner + np.unravel_index(inside.argmax(), inside.shape)).tolist())


def _is_quick(last: Series, source: Source, recipe: Recipe) -> bool:
    """Whether a rerun is fast: it continues from ``last``, or is one untiled colour image."""
    is_one_run = last.shares_labels and last.picture.size("T") == 1
    is_whole = all(own.sample is None for own in last.frames.values())
    return (is_one_run and is_whole) or is_revisable(last, source.picture, recipe)


class Corrections:
    remembered = ("_strokes_of", "_found")

    def __init__(self, widget: SolverWidget) -> None:
        self._widget = widget
        tooltip = "Painted pixels keep the class you paint, and serve as examples of it."
        self.strokes = LayerChoice(widget.viewer, Labels, "Strokes", tooltip, nothing="None")
        self.paint_button = button(
            "Paint",
            "Add a layer for your corrections. Edits that you made to the labels are copied to it.",
            self.paint,
        )
        self.uncertain_button = button(
            "Go to least certain",
            "Move to the region with the least certain labels. Press again for the next one.",
            self.go_to_uncertain,
        )
        self.live = tick(
            "Rerun after each stroke", "Does not apply to time series or tiled runs.", True
        )
        self._controls = column(
            [form([self.strokes]), row(self.paint_button, self.uncertain_button), self.live]
        )
        self.native = self._controls.native
        self._watch = EditWatch(self.native, self._after_stroke)
        self._visited: dict[Any, list[tuple[int, ...]]] = {}
        self._image: Hashable = None
        self._strokes_of: dict[Hashable, Any] = {}
        self._found: tuple[Hashable, Any, int] | None = None
        self.strokes.changed.connect(self._follow_strokes)

    def _follow_strokes(self) -> None:
        self._watch.watch(self.strokes.layer)

    def follow_image(self) -> None:
        """Select the strokes layer that belongs to the chosen image."""
        image = self._widget.input.value
        if image != self._image:
            self._strokes_of[self._image], self._image = self.strokes.value, image
            own = self._strokes_of.get(image)
            self.strokes.value = own if own in self.strokes.choices else ""

    def _strokes_layer(self) -> Labels:
        image, layer = self._widget.input.required(), self.strokes.layer
        shape = layer_shape(image)
        if layer is None:
            check_memory(shape, BYTES_PER_STROKE_PIXEL)
            style = {"name": f"{image.name} strokes", "opacity": 1, "colormap": label_colours()}
            made = Layer.create(np.zeros(shape, np.uint8), style | geometry_of(image), "labels")
            layer = self._widget.viewer.add_layer(made)
            layer.brush_size, layer.selected_label = BRUSH, 2
            self.strokes.choose(layer)
        return layer

    def take_hand_edits(self, may_add_layer: bool = False) -> None:
        """Copy edits of the last full run's labels into the strokes, so that reruns keep them."""
        if self._found is None or (self.strokes.layer is None and not may_add_layer):
            return
        (image, found, classes), outputs = self._found, self._widget.outputs
        key = (image, False), "labels"
        if image != self._widget.input.value or not outputs.is_edited(*key):
            return
        painted = outputs.layer(*key).data
        if painted.shape != found.shape or outputs.layer(*key).unique_id == self.strokes.value:
            return
        edited = painted != found
        usable = edited & (painted > 0) & (painted <= classes)
        if usable.any():
            strokes = self._strokes_layer()
            if not is_on_grid(strokes, outputs.layer(*key)):
                return
            strokes.data_setitem(np.nonzero(usable), painted[usable])
            self._watch.watch(strokes)
        self._found = image, np.where(usable, painted, found), classes
        if np.array_equal(usable, edited):
            outputs.accept_edits(*key)

    def paint(self) -> None:
        with self._widget.reporting():
            layer = self._strokes_layer()
            self.take_hand_edits()
            for labels in self._widget.own_layers(("labels",)):
                labels.visible = True
            self._select(layer)
            layer.mode = "paint"
            self._widget.say(PAINTING)

    def _select(self, layer: Layer) -> None:
        layers = self._widget.viewer.layers
        layers.move(layers.index(layer.name), len(layers))
        layers.selection.active = layers[layer.name]

    def rerun(self) -> bool:
        """Run again if that is fast, and return whether a run was started."""
        widget, ready = self._widget, False
        with widget.reporting():
            if widget.series and widget.source and not (widget.running or widget.is_closed):
                recipe, (layer, picture) = widget.recipe(), widget.read_input()
                if layer.unique_id != getattr(widget.source_layer, "unique_id", None):
                    return False
                if ready := widget.source.region is not None:
                    widget.preview()
                elif ready := _is_quick(widget.series, Source.of(layer, picture, recipe), recipe):
                    self.take_hand_edits(may_add_layer=True)
                    widget.run()
        return ready

    def _after_stroke(self) -> bool:
        if self._widget.running:
            return False
        before = self._widget.status.value
        has_run = self.live.value and self.rerun()
        if not has_run and self._widget.status.value == before:
            self._widget.status.value = "Press Run to apply the strokes."
        return True

    def follow_result(self) -> None:
        """Remember the new labels, and reselect the strokes layer: napari selects new layers."""
        self._visited.clear()
        widget, image = self._widget, self._widget.source_layer
        if image is not None and widget.series and widget.source and widget.source.region is None:
            labels = widget.outputs.layer((image.unique_id, False), "labels")
            is_editable = labels is not None and not is_lazy(labels.data)
            found = (
                (image.unique_id, labels.data.copy(), widget.series.class_count)
                if is_editable
                else None
            )
            self._found = found
        if (layer := self.strokes.layer) is not None:
            self._select(layer)

    def go_to_uncertain(self) -> None:
        widget = self._widget
        with widget.reporting():
            layer, frame, source = widget.source_layer, widget.frame, widget.source
            if layer is None or frame is None or source is None:
                raise InputError("Press Run first, and keep the image open.")
            axes, uncertainty = source.picture.axes, label_uncertainty(widget.result)
            uncertainty, first = uncertainty[(None,) * (3 - uncertainty.ndim)], 0
            if is_lazy(uncertainty) and "Z" in axes:
                # Reading a whole volume from disk is too slow, so search the current plane.
                first = current_index(widget.viewer, layer)[axes.index("Z")]
                uncertainty = uncertainty[first : first + 1]
            seen = self._visited.setdefault((frame, first), [])
            z, y, x = least_certain(np.asarray(uncertainty), seen)
            seen.append((z, y, x))
            where = dict(zip("TCZYX", (*frame, first + z, y, x), strict=True))
            corner = [part.start for part in source.region] if source.region else 0
            jump_to(
                widget.viewer, layer, np.add([where[role] for role in axes[: source.ndim]], corner)
            )
