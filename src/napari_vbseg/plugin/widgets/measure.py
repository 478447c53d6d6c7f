"""The Measure widget."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from magicgui.widgets import LineEdit
from napari.components import ViewerModel
from napari.layers import Labels, Shapes

from ...core.arrays import is_lazy
from ...core.validation import InputError
from ...files.picture import DEPTH_ASSUMED, Picture
from ...files.units import PIXEL_UNIT, unit_symbol
from ...workflow.counting import ObjectOptions
from ...workflow.frames import Frame, frame_name, spatial_axes
from ...workflow.recipe_file import load_recipe, save_recipe
from ...workflow.series import recipe_of
from ..controls.fields import (
    Choice,
    LayerChoice,
    ask_file,
    button,
    folded,
    form,
    row,
    sentence_label,
    tick,
)
from ..controls.objects import ObjectControls, images_beside
from ..controls.plot import Plot
from ..controls.table_view import TableView
from ..edits import EditWatch
from ..layers import SERIES_KEY, own_record
from ..measure_task import (
    Measured,
    cautions,
    describe_porosity,
    objects_task,
    porosity_task,
    series_behind,
)
from ..sources import Source
from ..view import current_index, frame_at, jump_to
from .pointing import EDITS_KEY, Pointing, edits_of
from .with_layer import LayerWidget
from .with_solver import RECIPE_FILES

OBJECTS, POROSITY = "Objects", "Porosity"
UNSTATED, CLASSES, NUMBERED = "Work it out", "Classes", "Single objects"
HOLDS_OBJECTS = {"labels": False, "contours": False, "part": False, "objects": True, "pores": True}
SIZE_BINS = 30
# After a jump to an object, the view is at least this many times as wide as the object.
SURROUNDINGS = 3


def _show_one_image(one: Labels, other: Labels) -> bool:
    series = [layer.metadata.get(SERIES_KEY) for layer in (one, other)]
    return all(series) and series[0].picture.data is series[1].picture.data


class MeasureWidget(LayerWidget):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        tooltip = (
            "The labels from Restore and segment, or the classes or objects from another tool."
        )
        super().__init__(napari_viewer, LayerChoice(napari_viewer, Labels, "Labels", tooltip))
        for layer in napari_viewer.layers:
            if SERIES_KEY in layer.metadata:
                self.input.choose(layer)
        tooltip = "Measure individual objects, or the porosity of a part."
        self.kind = Choice("Measure", tooltip, [OBJECTS, POROSITY])
        self.classes = LineEdit(label="Classes", tooltip="The class numbers, separated by spaces.")
        tooltip = "Whether a number stands for a class or, as in Cellpose's masks, for one object."
        self.meaning = Choice("Numbers are", tooltip, [UNSTATED, CLASSES, NUMBERED])
        self.objects = ObjectControls(napari_viewer)
        tooltip = "A mask of the part, including its pores. By default it is found automatically."
        self.part = LayerChoice(napari_viewer, (Labels, Shapes), "Part", tooltip, nothing="Find it")
        self.live = tick("Refresh after edits", "Measure again when the labels change.", True)
        self.figures = sentence_label("The porosity of the part.")
        self.table, self.profile = TableView(self._go_to), Plot()
        self.csv_button = button("Export CSV…", "Save the table.", self._export)
        self.report_button = button("Report…", "Save the porosity report.", self._report)
        self.spots_button = button("Export spots…", "Save the table of spots.", self._export_spots)
        self.load_button = button("Load…", "Set the controls from a recipe.", self._load_recipe)
        tooltip = "Save the segmentation's recipe with these settings, for a batch."
        self.save_button = button("Save…", tooltip, self._save_recipe)
        self.pointing = Pointing(
            napari_viewer, self._pointed_at, self._after_click, self._say, self._next_doubtful
        )
        self.result: Measured | None = None
        self._is_outdated, self._visited = False, set[tuple[Any, ...]]()
        # The last result before the user edited its objects or pores.
        self._found: Measured | None = None
        self._measured: Any = None
        self._in_place: Labels | None = None
        self._watches = [EditWatch(self.native, self._after_edit) for _ in range(2)]
        self._exports = row(self.csv_button, self.spots_button, self.report_button)
        self._advanced = form([self.meaning, *self.calibration.voxel_widgets, self.live])
        self.advanced = folded("Advanced", self._advanced.native)
        self._sizes, self._recipes = (
            form(self.objects.others),
            row(self.load_button, self.save_button),
        )
        self.sizes = folded("Sizes and intensities", self._sizes.native)
        self.recipes = folded("Recipe", self._recipes.native)
        for event in (
            napari_viewer.layers.events.inserted,
            napari_viewer.layers.events.removed,
            napari_viewer.layers.events.renamed,
        ):
            event.connect(self._offer_images)
        self.kind.changed.connect(self.show_relevant)
        napari_viewer.dims.events.point.connect(self._show_porosity)
        napari_viewer.layers.events.inserted.connect(self._follow_segmentation)
        self.figures.visible = False
        shown = (
            self.figures,
            self.pointing.controls,
            self._exports,
            self.table,
            self.plot,
            self.profile,
        )
        self.arrange(
            [self.kind, self.classes, *self.objects.main, self.part],
            [self.sizes, *(part.native for part in shown), self.advanced, self.recipes],
        )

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
        counts = self.kind.value == OBJECTS
        self._offer_images()
        for control in (*self.objects.main, self.pointing.controls):
            control.visible = counts
        self.objects.channel.visible = counts and self.objects.has_channels
        self.spots_button.visible = counts and bool(self.result and self.result.spots)
        for section in (self.sizes, self.recipes):
            section.setVisible(counts)
        self.part.visible = self.report_button.visible = not counts
        self.classes.label = "Classes" if counts else "Pore classes"
        self.classes.native.setPlaceholderText("all but the background" if counts else "1")
        if not counts:
            self.pointing.put_down()

    def calibration_changed(self, picture: Picture) -> None:
        unit = PIXEL_UNIT if DEPTH_ASSUMED in picture.notes else unit_symbol(picture)
        self.objects.show_unit(unit, "³" if "Z" in picture.axes else "²")

    def _chosen_classes(self) -> list[int] | None:
        try:
            return [int(part) for part in self.classes.value.replace(",", " ").split()] or None
        except ValueError:
            raise InputError(
                f"Classes must be numbers such as 2 3, not '{self.classes.value}'."
            ) from None

    def _holds_objects(self, layer: Labels) -> bool | None:
        """Whether the layer is an instance map, by the user's choice or else its metadata."""
        noted = HOLDS_OBJECTS.get(own_record(layer).get("output", "").partition(" ")[0])
        return {CLASSES: False, NUMBERED: True}.get(self.meaning.value, noted)

    def launch(self, numbered: Labels | None = None) -> None:
        """Measure the chosen layer, or the ``numbered`` objects or pores that the user edited."""
        layer, picture = self.read_input()
        # Copy the labels, as the user may keep painting. Lazy labels may not fit in memory.
        if not is_lazy(picture.data):
            picture = replace(picture, data=np.array(picture.data))
        source = Source.of(layer, picture, self.calibrated_recipe(picture))
        series, classes = series_behind(layer, source.picture), self._chosen_classes()
        painted = None if numbered is None else np.array(numbered.data)
        notes = cautions(layer, source.picture)
        if self.kind.value == POROSITY:
            part = source.annotation(self.part.layer, layer, "mask")
            chosen: dict[str, Any] = {"pore_classes": classes} if classes else {}
            edit = (painted, self._found) if painted is not None and self._found else None
            task = porosity_task(source, series, notes, part, edit, **chosen)
        else:
            options = self.objects.options(classes=classes, instances=self._holds_objects(layer))
            images = images_beside(self.viewer, layer)
            if numbered is None:
                task = objects_task(source, series, notes, options, images, edits=edits_of(layer))
            else:
                options = replace(
                    options, classes=None, min_size=None, max_size=None, exclude_border=False
                )
                task = objects_task(source, series, notes, options, images, painted)
        self._is_outdated = False
        self._measured, self._in_place = layer, numbered
        self._watches[0].watch(layer)
        self.start_for(
            layer.unique_id if numbered is None else None, task, [layer, self.part.layer]
        )

    @property
    def _is_open(self) -> bool:
        return any(layer.unique_id == self._measured.unique_id for layer in self.viewer.layers)

    def _objects_layer(self) -> Any:
        role = "pores" if self.result and self.result.porosity else "objects"
        return self.outputs.layer(self._measured.unique_id, role)

    def _after_edit(self) -> bool:
        if self.running:
            return False
        layer = self.input.layer
        if self.is_closed or not self.live.value:
            return True
        if layer is not None and layer.unique_id == self._measured.unique_id:
            role = "objects" if self.kind.value == OBJECTS else "pores"
            by_hand = self.outputs.is_edited(layer.unique_id, role)
            with self.reporting():
                self.launch(self.outputs.layer(layer.unique_id, role) if by_hand else None)
        return True

    def show_result(self, result: Measured) -> None:
        self.result, objects = result, result.objects
        if self._in_place is not None:
            self._in_place.features = objects.table.rename(columns={"label": "index"})
        else:
            self._found = result
            self._watches[1].watch(self._objects_layer())
        self.table.show(objects.table, objects.units)
        diameters = objects.table["equivalent_diameter"]
        counts, edges = np.histogram(diameters, SIZE_BINS)
        self.plot.show_counts(edges, counts, (f"Equivalent diameter ({objects.unit})", "Count"))
        self._show_porosity()
        self.show_relevant()
        if self._is_outdated:
            self._after_click()

    def _say(self, sentence: str) -> None:
        self.status.value = sentence

    def _pointed_at(self) -> tuple[Labels, str]:
        layer = self.input.layer
        if self.is_closed:
            self.pointing.put_down()
        if (
            self.is_closed
            or self.result is None
            or layer is None
            or layer.unique_id != self._measured.unique_id
        ):
            raise InputError("Press Run first, to find the objects.")
        if self.outputs.is_edited(layer.unique_id, "objects"):
            raise InputError(
                "These objects were painted by hand, so go on with the brush. Run finds them "
                "afresh in a new layer, which clicks can correct."
            )
        return layer, self.result.classes.axes

    def _after_click(self) -> None:
        self._is_outdated = True
        self.run()

    def _next_doubtful(self) -> None:
        table = self.result.objects.table if self.result else None
        if table is None or "confidence" not in table or table.empty:
            return self._say("Press Run first, on the labels from Restore and segment.")
        rows = table.sort_values("confidence", kind="stable")
        # Numbers change with a correction, and places do not.
        places = list(rows.filter(regex="^(time|channel$|centroid|plane)").itertuples(False, None))
        if self._visited.issuperset(places):
            self._visited.clear()
        rank = next(n for n, place in enumerate(places) if place not in self._visited)
        self._visited.add(places[rank])
        self._go_to(found := rows.iloc[rank].to_dict())
        return self._say(f"Object {found['label']} has a confidence of {found['confidence']:.0%}.")

    def _porosity_in_view(self) -> tuple[Frame, Any] | None:
        if not (self.result and self.result.porosity):
            return None
        frame = min(self.result.porosity)
        if self._is_open:
            shown = frame_at(current_index(self.viewer, self._measured), self.result.classes.axes)
            frame = shown if shown in self.result.porosity else frame
        return frame, self.result.porosity[frame]

    def _show_porosity(self, event: object = None) -> None:
        shown = self._porosity_in_view()
        self.figures.visible = shown is not None
        self.profile.native.setVisible(shown is not None)
        if shown and self.result:
            frame, found = shown
            place = frame_name(self.result.classes, frame)
            self.figures.value = f"At {place}: " * bool(place) + describe_porosity(found)
            names = f"Position along the first axis ({found.pores.unit})", "Porosity (%)"
            self.profile.show(found.profile["position"], 100 * found.profile["total"], names, None)

    def _go_to(self, measured: Mapping[str, Any]) -> None:
        if self.result is None or not self._is_open:
            return
        axes, spacing = self.result.classes.axes, self.result.objects.spacing
        where = {"T": measured.get("time", 0), "C": measured.get("channel", 0)}
        for role, step in zip(spatial_axes(axes), spacing, strict=True):
            where[role] = measured.get(f"centroid_{role.lower()}", measured.get("plane")) / step
        width = SURROUNDINGS * measured["largest_diameter"] / spacing[-1]
        jump_to(self.viewer, self._measured, [where[role] for role in axes], width)
        if (layer := self._objects_layer()) is not None:
            layer.selected_label = int(measured["label"])

    def _export(self) -> None:
        with self.reporting():
            if self.result is None:
                raise InputError("Press Run first.")
            if path := ask_file(self.native, "Export the table", "CSV (*.csv)", "objects.csv"):
                self.result.objects.to_csv(path, overwrite=True)
                self.status.value = f"Saved {path.name}."

    def _export_spots(self) -> None:
        with self.reporting():
            spots = self.result and self.result.spots
            if spots and (
                path := ask_file(self.native, "Export the spots", "CSV (*.csv)", "spots.csv")
            ):
                spots.to_csv(path, overwrite=True)
                self.status.value = f"Saved {path.name}."

    def _load_recipe(self) -> None:
        with self.reporting():
            if path := ask_file(self.native, "Load a recipe", RECIPE_FILES):
                options = load_recipe(path).objects or ObjectOptions()
                self.objects.show(options)
                self.classes.value = " ".join(map(str, np.atleast_1d(options.classes or ())))
                self.status.value = f"Loaded {path.name}."

    def _save_recipe(self) -> None:
        with self.reporting():
            if (series := self.input.required().metadata.get(SERIES_KEY)) is None:
                raise InputError("A recipe needs the labels from Restore and segment.")
            recipe = recipe_of(series, learnt=any(own.is_taught for own in series.references))
            recipe = replace(recipe, objects=self.objects.options(classes=self._chosen_classes()))
            if path := ask_file(self.native, "Save the recipe", RECIPE_FILES, "recipe.json"):
                save_recipe(recipe, path, overwrite=True)
                self.status.value = f"Saved {path.name}."

    def _report(self) -> None:
        with self.reporting():
            if (shown := self._porosity_in_view()) is None:
                raise InputError("Measure the porosity first.")
            if path := ask_file(self.native, "Save the report", "HTML (*.html)", "porosity.html"):
                shown[1].write_report(path, f"Porosity of {self._measured.name}", overwrite=True)
                self.status.value = f"Saved {path.name}."
