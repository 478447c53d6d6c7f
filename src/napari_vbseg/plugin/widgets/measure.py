"""The Measure widget. Its controls and panels do the work, and it joins them to one layer."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from magicgui.widgets import LineEdit
from napari.components import ViewerModel
from napari.layers import Labels, Layer

from ...core.arrays import is_lazy
from ...core.validation import InputError
from ...files.picture import Picture
from ...workflow.counting import ObjectOptions
from ...workflow.frames import Frame
from ...workflow.inspecting import InspectionOptions
from ...workflow.measurements import measuring_scale
from ...workflow.recipe import Recipe
from ...workflow.recipe_file import load_recipe, save_recipe
from ...workflow.series import recipe_of
from ..controls.fields import Choice, LayerChoice, ask_file, button, folded, form, row, stack, tick
from ..controls.objects import ObjectControls, images_beside
from ..controls.part import POROSITY, SURFACE, THICKNESS, PartControls
from ..edits import EditWatch
from ..job import Report
from ..layers import SERIES_KEY, fingerprint, own_record, role_of
from ..measure_task import Measured, cautions, objects_task, series_behind
from ..panels.dock import save_as
from ..panels.objects import ObjectsPanel
from ..panels.part import PartPanels
from ..panels.room import TableRoom
from ..part_task import Inspector
from ..sources import Source
from ..task import Task
from ..view import current_index, frame_at, jump_to_row
from .pointing import EDITS_KEY, Pointing, edits_of
from .with_layer import LayerWidget
from .with_solver import RECIPE_FILES

OBJECTS = "Objects"
UNSTATED, CLASSES, NUMBERED = "Work it out", "Classes", "Single objects"
HOLDS_OBJECTS = dict.fromkeys(("labels", "contours", "part"), False)
HOLDS_OBJECTS |= dict.fromkeys(("objects", "pores", "inclusions"), True)


def _show_one_image(one: Labels, other: Labels) -> bool:
    series = [layer.metadata.get(SERIES_KEY) for layer in (one, other)]
    return all(series) and series[0].picture.data is series[1].picture.data


class MeasureWidget(LayerWidget):
    next_step = "Click a row of a table to go there."
    remembered = ("_has_measured",)

    def __init__(self, napari_viewer: ViewerModel) -> None:
        tooltip = (
            "The labels from Restore and segment, or the classes or objects from another tool."
        )
        super().__init__(napari_viewer, LayerChoice(napari_viewer, Labels, "Labels", tooltip))
        for layer in napari_viewer.layers:
            if SERIES_KEY in layer.metadata:
                self.input.choose(layer)
        tooltip = "Measure individual objects, or the pores, the walls or the surface of a part."
        self.kind = Choice("Measure", tooltip, [OBJECTS, POROSITY, THICKNESS, SURFACE])
        self.classes = LineEdit(label="Classes", tooltip="The class numbers, separated by spaces.")
        tooltip = "Whether a number stands for a class or, as in Cellpose's masks, for one object."
        self.meaning = Choice("Numbers are", tooltip, [UNSTATED, CLASSES, NUMBERED])
        self.room = TableRoom(napari_viewer)
        self.objects, self.listing = ObjectControls(napari_viewer), ObjectsPanel(self)
        self.panels = PartPanels(self)
        self.part = PartControls(napari_viewer, self._draw_region, self.judge, self._limits_changed)
        self.live = tick("Refresh after edits", "Measure again when the labels change.", True)
        self.load_button = button("Load…", "Set the controls from a recipe.", self._load_recipe)
        tooltip = "Save the segmentation's recipe with these settings, for a batch."
        self.save_button = button("Save…", tooltip, self._save_recipe)
        self.pointing = Pointing(
            napari_viewer, self, self._pointed_at, self._after_click, lambda: self.result
        )
        self.result: Measured | None = None
        # The last result before the user edited its objects or pores.
        self._found: Measured | None = None
        self._inspector: Inspector | None = None
        self._measured: Any = None
        self._has_measured = self._is_resuming = False
        # The `_state` of the last inspection that was started, and of the one that is shown.
        self._started: Any = None
        self._finished: Any = None
        self._is_outdated = self._keeps_layers = self._has_new_limits = False
        # While the labels are still being solved, their changes are not followed.
        self.is_held = False
        self._watches = [EditWatch(self.native, self._after_edit) for _ in range(2)]
        layers = napari_viewer.layers.events
        for event in (layers.inserted, layers.removed, layers.renamed):
            event.connect(self._offer_images)
        layers.inserted.connect(self._follow_segmentation)
        self.kind.changed.connect(self.show_relevant)
        napari_viewer.dims.events.point.connect(self._follow_sliders)
        self._lay_out()

    def _lay_out(self) -> None:
        self._advanced = form([self.meaning, *self.calibration.voxel_widgets, self.live])
        self._sizes = form(self.objects.others)
        self._recipes = row(self.load_button, self.save_button)
        self.advanced = folded("Advanced", self._advanced.native)
        self.sizes = folded("Sizes and intensities", self._sizes.native)
        self.recipes = folded("Recipe", self._recipes.native)
        self.diagnostics = folded("Details", self.details.native)
        self.settings = stack(self.sizes, self.part.section, self.panels.figures)
        self.exports = stack(self.listing.exports, self.panels.exports)
        self.pinned.append(self.panels.verdict.banner)
        shown = self.settings, self.pointing.controls.native, self.exports, self.room.native
        self.arrange(
            [self.kind, self.classes, *self.objects.main, self.part.mask, self.part.extras],
            [*shown, self.advanced, self.diagnostics, self.recipes],
        )

    def follow_dock(self, parent: object) -> None:
        super().follow_dock(parent)
        if self.is_closed:
            self.room.close()

    def _follow_segmentation(self, event: Any) -> None:
        """Switch to a new layer of labels, which a rerun adds if the old one was edited."""
        new, old = event.value, self.input.layer
        is_preview = (
            old is not None and SERIES_KEY in old.metadata and own_record(new).get("preview")
        )
        if SERIES_KEY in new.metadata and not (self.is_closed or is_preview):
            if old is not None and _show_one_image(old, new):
                new.metadata[EDITS_KEY] = edits_of(old)
            self.input.reset_choices()
            self.input.choose(new)

    def _offer_images(self, event: object = None) -> None:
        self.objects.offer(self.input.layer)

    def show_relevant(self) -> None:
        counts, is_porosity = self.kind.value == OBJECTS, self.kind.value == POROSITY
        self._offer_images()
        for control in (*self.objects.main, self.pointing.controls):
            control.visible = counts
        self.objects.channel.visible = counts and self.objects.has_channels
        self.sizes.setVisible(counts)
        self.part.mask.visible = self.part.extras.visible = is_porosity
        self.part.section.setVisible(is_porosity)
        self.classes.label = "Pore classes" if is_porosity else "Classes"
        self.classes.native.setPlaceholderText("1" if is_porosity else "all but the background")
        if not counts:
            self.pointing.put_down()

    def calibration_changed(self, picture: Picture) -> None:
        unit = measuring_scale(picture)["unit"]
        self.objects.show_unit(unit, "³" if "Z" in picture.axes else "²")
        self.part.limits.show_unit(unit)

    def _chosen_classes(self) -> list[int] | None:
        try:
            return [int(part) for part in self.classes.value.replace(",", " ").split()] or None
        except ValueError:
            raise InputError(
                f"Classes must be numbers such as 2 3, not '{self.classes.value}'."
            ) from None

    def _holds_objects(self, layer: Labels) -> bool | None:
        """Whether the layer is an instance map, by the user's choice or else its metadata."""
        noted = HOLDS_OBJECTS.get(role_of(layer))
        return {CLASSES: False, NUMBERED: True}.get(self.meaning.value, noted)

    def _source(self) -> tuple[Labels, Source]:
        layer, picture = self.read_input()
        return layer, Source.of(layer, picture, self.calibrated_recipe(picture))

    def _inspection(self, layer: Labels, source: Source) -> InspectionOptions:
        options = self.part.options(self.kind.value, self._chosen_classes(), layer, source.picture)
        if options.limits and own_record(layer).get("preview"):
            raise InputError("A preview covers only some of the part. Segment all of it first.")
        return options

    def _objects_task(self, layer: Labels, source: Source, painted: Any) -> Task[Measured]:
        series, notes = series_behind(layer, source.picture), cautions(layer, source.picture)
        chosen = {"classes": self._chosen_classes(), "instances": self._holds_objects(layer)}
        options, images = self.objects.options(**chosen), images_beside(self.viewer, layer)
        if painted is None:
            return objects_task(source, series, notes, options, images, edits=edits_of(layer))
        options = replace(options, classes=None, min_size=None, max_size=None, exclude_border=False)
        return objects_task(source, series, notes, options, images, painted)

    def launch(self, numbered: Labels | None = None) -> None:
        """Measure the chosen layer, or the ``numbered`` objects or pores that the user edited."""
        layer, source = self._source()
        # Copy the labels, as the user may keep painting. Lazy labels may not fit in memory.
        if not is_lazy(data := source.picture.data):
            source = replace(source, picture=replace(source.picture, data=np.array(data)))
        painted = None if numbered is None else np.array(numbered.data)
        if self.kind.value == OBJECTS:
            task, self._inspector = self._objects_task(layer, source, painted), None
        else:
            options = self._inspection(layer, source)
            mask = self.part.mask.layer if options.has_porosity else None
            self._inspector = Inspector.of(layer, source, mask)
            self._started = self._state(source, options)
            task = self._inspector.task(options, None if painted is None else self._found, painted)
        self._is_outdated = self._is_resuming = False
        self._keeps_layers = numbered is not None
        self._measured, self._finished = layer, None
        self._watches[0].watch(layer)
        self.start_for(layer.unique_id, task, [layer, self.part.mask.layer])

    def _state(self, source: Source, options: InspectionOptions) -> Any:
        """All that a measurement depends on, besides its limits and any edits of the labels."""
        mask, picture = self.part.mask.layer, source.picture
        calibration = picture.axes, picture.stated_spacing, picture.unit
        drawn = None if mask is None else fingerprint(mask)
        return self.input.value, calibration, drawn, replace(options, limits=None)

    def judge(self) -> None:
        """Apply the limits to the last result if that still holds, or else measure afresh."""
        if self.running:
            return
        with self.reporting():
            layer, source = self._source()
            options, inspector = self._inspection(layer, source), self._inspector
            if not (inspector and self._state(source, options) == self._finished):
                return self._refresh()
            self._keeps_layers = True
            self.start(inspector.task(options, self.result))

    def _limits_changed(self) -> None:
        self._has_new_limits = True
        self.panels.withdraw_verdict()

    def start(self, task: Task[Any]) -> None:
        self._has_new_limits = False
        self.panels.withdraw_verdict("There is no verdict until a run has ended.")
        super().start(task)

    def _draw_region(self) -> None:
        with self.reporting():
            layer, source = self._source()
            self.part.limits.draw(layer, source.picture)
            self.say("Draw a shape, and enter its limits below.")

    @property
    def _is_open(self) -> bool:
        return any(layer.unique_id == self._measured.unique_id for layer in self.viewer.layers)

    def _output(self, role: str) -> Any:
        return self.outputs.layer(self._measured.unique_id, role)

    def _numbered_layer(self) -> Any:
        return self._output("pores" if self.result and self.result.inspected else "objects")

    def _after_edit(self) -> bool:
        if self.running or self.is_held:
            return False
        self._inspector = None
        self.panels.withdraw_verdict("The labels were edited. Press Judge.")
        if not self.is_closed and self.live.value and self._is_measured(self.input.layer):
            with self.reporting():
                self._refresh()
        return True

    def _is_measured(self, layer: Labels | None) -> bool:
        return layer is not None and layer.unique_id == getattr(self._measured, "unique_id", None)

    def take(self, layer: Labels) -> None:
        """Measure these new labels, once any run has ended."""
        self.input.choose(layer)
        if not self.running:
            with self.reporting():
                self._refresh()
        elif not self._is_measured(layer):
            self._is_outdated = True

    def _refresh(self) -> None:
        """Measure again, but keep the objects or pores that the user has painted."""
        role = {OBJECTS: "objects", POROSITY: "pores"}.get(self.kind.value, "")
        is_own = self._is_measured(self.input.layer)
        by_hand = is_own and self.outputs.is_edited(self._measured.unique_id, role)
        self.launch(self._output(role) if by_hand else None)

    def resume(self) -> None:
        """A save holds no tables. They are measured again, first without what was painted."""
        if self._has_measured:
            self.run()
            self._is_resuming = self.running

    def finish(self, report: Report) -> None:
        identity, is_resuming = self._measured.unique_id, self._is_resuming
        self._has_measured, self._is_resuming = True, False
        if is_resuming and any(self.outputs.is_edited(identity, x) for x in ("objects", "pores")):
            self.show_result(report.result)
            return self._refresh()
        had_outlines = bool(self.outputs.layers(identity, ("objects", "pores")))
        self.outputs.show(identity, report.layers, complete=not self._keeps_layers)
        # Two outlines round each object would bury a small one.
        if report.result.objects and SERIES_KEY in self._measured.metadata and not had_outlines:
            self._measured.visible = False
        self.show_result(report.result)

    def show_result(self, result: Measured) -> None:
        self.result, self._finished = result, self._started
        if not self._keeps_layers:
            self._found = result
            self._watches[1].watch(self._numbered_layer())
        elif (layer := self._numbered_layer()) is not None:
            layer.features = result.features
        if (layer := self._output("thickness")) is not None:
            layer.colorbar.visible = True
        self.listing.show(result.objects, result.spots)
        self.panels.show(result, self._measured.name, self._frame_in_view())
        if self._has_new_limits:
            self.panels.withdraw_verdict()
        if self._is_outdated:
            self._after_click()

    def forget(self) -> None:
        """Show no result, until the next run."""
        self.result, self._finished, self._has_measured = None, None, False
        self.listing.show(None, None)
        self.panels.show(None, "", Frame(0, 0))
        self.say("")

    def _frame_in_view(self) -> Frame:
        if not (self.result and self._is_open):
            return Frame(0, 0)
        return frame_at(current_index(self.viewer, self._measured), self.result.classes.axes)

    def _follow_sliders(self, event: object = None) -> None:
        self.panels.turn_to(self._frame_in_view())

    def _pointed_at(self) -> tuple[Labels, Measured]:
        layer = self.input.layer
        if self.is_closed:
            self.pointing.put_down()
        if self.is_closed or self.result is None or not self._is_measured(layer):
            raise InputError("Press Run first, to find the objects.")
        if self.outputs.is_edited(layer.unique_id, "objects"):
            raise InputError(
                "These objects were painted by hand, so go on with the brush. Run finds them "
                "afresh in a new layer, which clicks can correct."
            )
        return layer, self.result

    def _after_click(self) -> None:
        self._is_outdated = True
        self.run()

    def go_to(self, row: Mapping[str, Any]) -> None:
        if self.result is None or not self._is_open:
            return
        jump_to_row(self.viewer, self._measured, self.result.classes, row)
        is_dense = row.get("kind") == "inclusion"
        layer = self._output("inclusions") if is_dense else self._numbered_layer()
        if layer is not None and pd.notna(row.get("label")):
            layer.selected_label = int(row["label"])

    def show_recipe(self, recipe: Recipe, layer: Layer, picture: Picture) -> None:
        """Any regions are drawn over a ``layer``, which shows this calibrated ``picture``."""
        objects, part = recipe.objects or ObjectOptions(), recipe.inspection
        self.objects.show(objects)
        kind = self.part.show(part or InspectionOptions(), layer, picture)
        if part and not (recipe.objects and self.kind.value == OBJECTS):
            self.kind.value = kind
            classes = part.pore_classes if kind == POROSITY else part.material
        else:
            self.kind.value, classes = OBJECTS, objects.classes
        self.classes.value = " ".join(map(str, np.atleast_1d(classes or ())))

    def last_recipe(self) -> Recipe:
        """That of the segmentation, with what the controls ask to be measured."""
        layer, source = self._source()
        if (series := layer.metadata.get(SERIES_KEY)) is None:
            raise InputError("A recipe needs the labels from Restore and segment.")
        recipe = recipe_of(series, learnt=any(own.is_taught for own in series.references))
        if self.kind.value == OBJECTS:
            return replace(recipe, objects=self.objects.options(classes=self._chosen_classes()))
        return replace(recipe, inspection=self._inspection(layer, source))

    def _load_recipe(self) -> None:
        with self.reporting():
            if path := ask_file(self.native, "Load a recipe", RECIPE_FILES):
                layer, source = self._source()
                self.show_recipe(load_recipe(path), layer, source.picture)
                self.say(f"Loaded {path.name}.")

    def _save_recipe(self) -> None:
        with self.reporting():
            write = partial(save_recipe, self.last_recipe())
            save_as(self, "Save the recipe", RECIPE_FILES, "recipe.json", write)
