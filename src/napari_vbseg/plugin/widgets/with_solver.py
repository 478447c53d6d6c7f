"""What the solvers' widgets share: a mask, previews, recipes, and the read-out under the cursor."""

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, LineEdit, Widget
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Shapes

from ...core.validation import InputError
from ...files.picture import Picture
from ...methods.poisson.result import USUAL_LEVEL
from ...methods.result import Channel
from ...models.options import Options
from ...workflow.frames import Frame, settled, spatial_axes
from ...workflow.recipe import Recipe
from ...workflow.recipe_file import load_recipe, save_recipe
from ...workflow.series import Series, recipe_of
from ..controls.fields import (
    Choice,
    LayerChoice,
    NumberEdit,
    ask_file,
    button,
    column,
    folded,
    form,
    row,
    sentence_label,
    stack,
    tick,
)
from ..controls.plot import Plot
from ..controls.view_bar import ViewBar
from ..job import Report
from ..result_layers import ResultLayers
from ..solver_task import solver_task
from ..sources import Source
from ..view import current_index, frame_at, visible_region
from ..warm_up import warm_up
from .with_layer import LayerWidget

RECIPE_FILES = "Recipes (*.json)"


class SolverWidget(LayerWidget):
    """A subclass defines `chosen_options` and `show_recipe`, and names its ``solvers``."""

    solvers: tuple[str, ...]
    extras: Mapping[str, CheckBox]
    remembered = ("loaded", "series", "source", "_source_id", "_shown")
    next_step = "Press W to compare it with the raw image, or U to see its uncertainty."

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__(viewer, LayerChoice(viewer, Image, "Image", "The image to process."))
        warm_up()
        tooltip = "Only the pixels that are labelled, or inside the shapes, are used."
        self.mask = LayerChoice(viewer, (Labels, Shapes), "Mask", tooltip, nothing="Whole image")
        self.by_plane = tick("Planes are separate images", "Run a stack plane by plane.")
        tooltip = "The tile size in pixels, as y x or z y x. Large images are always tiled."
        self.tile_shape = NumberEdit("Tiles", tooltip, blank="as needed")
        tooltip = "Where the work is done. The GPU has been tested only in a simulator."
        self.device = Choice("Run on", tooltip, [("CPU", "auto"), ("NVIDIA GPU", "cuda")])
        tooltip = "Where to store results too large for memory. The default is your cache folder."
        self.folder = LineEdit(label="Folder", tooltip=tooltip)
        self.folder.native.setPlaceholderText("cache")
        self.preview_button = button("Preview", "Run only on what is in view.", self.preview)
        self.buttons.append(self.preview_button)
        self.under_cursor = sentence_label("The result under the cursor.")
        self.view = ViewBar(viewer, self.own_layers, self._wants_uncertainty, self.say)
        self.keep_learnt = tick(
            "Save what was learnt",
            "Include the estimated PSF, classes and camera settings, for use on other images.",
        )
        self.hold_learnt = tick(
            "Use what the recipe learnt",
            "Use the classes or camera settings in the recipe instead of estimating new ones.",
        )
        self.load_button = button("Load…", "Set the controls from a recipe.", self._ask_to_load)
        self.save_button = button("Save…", "Save the last run's recipe.", self._ask_to_save)
        self.series: Series | None = None
        self.source: Source | None = None
        self.loaded: Recipe | None = None
        self._started: tuple[Source, Hashable] | None = None
        self._source_id: Hashable = None
        self._shown: Hashable = None
        viewer.cursor.events.position.connect(self._hover)
        viewer.dims.events.point.connect(self._follow_sliders)
        self._frame: Frame | None = None

    def chosen_options(self) -> Options:
        """Read the controls. Raises `InputError` if they do not make sense."""
        raise NotImplementedError

    def show_recipe(self, recipe: Recipe) -> None:
        """Set the subclass's own controls."""
        raise NotImplementedError

    def completed(self, recipe: Recipe) -> Recipe:
        """Add the subclass's settings other than the options, such as the PSF, to a recipe."""
        return recipe

    def task_arguments(self, source: Source, layer: Layer) -> dict[str, Any]:
        return {}

    def read_layers(self) -> list[Any]:
        """The layers that the next run reads, besides the image and the mask."""
        return []

    def draw(self, result: Any) -> None:
        """Show one frame's result."""
        self.plot.show_free_energy(result.free_energy, (result.sample or result).image.size)

    def describe_pixel(self, result: Any, index: tuple[int, ...]) -> str:
        return f"{float(result.image[index]):.4g} ± {np.sqrt(float(result.variance[index])):.2g}"

    def lay_out(
        self,
        main: Sequence[Widget],
        advanced: Sequence[Widget],
        results: Sequence[Any] = (),
        diagnostics: Sequence[Plot] = (),
    ) -> None:
        self._advanced = form(
            [
                *advanced,
                self.mask,
                *self.calibration.voxel_widgets,
                self.by_plane,
                self.tile_shape,
                self.folder,
                self.device,
            ]
        )
        self._recipes = column([row(self.load_button, self.save_button), self.keep_learnt])
        self.advanced = folded("Advanced", self._advanced.native)
        self.recipes = folded("Recipe", self._recipes.native)
        self.diagnostics = folded("Details", stack(self.details, *diagnostics))
        self.results = stack(*results, self.under_cursor)
        self.under_cursor.visible = False
        self.pinned.append(self.view.controls)
        self.arrange(
            [*main, self.hold_learnt], [self.results, self.advanced, self.diagnostics, self.recipes]
        )

    def show_relevant(self) -> None:
        self.by_plane.enabled = self.calibration.has("Z")
        held = self.loaded.channels[0] if self.loaded else Channel()
        self.hold_learnt.visible = bool(held.levels or held.camera)

    def input_changed(self, picture: Picture) -> None:
        if self.loaded is not None:
            # If the recipe's axes do not fit this image, leave the controls as they are.
            with contextlib.suppress(InputError):
                self.calibration.show(settled(picture, self.loaded))

    def recipe(self) -> Recipe:
        """The recipe that the controls describe. Other settings come from any loaded recipe."""
        _, picture = self.read_input()
        by_plane = self.by_plane.value and self.calibration.has("Z")
        sides = (
            [round(side) for side in self.tile_shape.numbers()]
            if self.tile_shape.value.strip()
            else None
        )
        recipe = self.calibrated_recipe(
            picture,
            replace(self.chosen_options(), device=self.device.value),
            by_plane=by_plane,
            tile_shape=sides,
        )
        held = self.loaded.channels if self.loaded and self.hold_learnt.value else [Channel()]
        return self.completed(
            replace(recipe, channels=[Channel(camera=c.camera, levels=c.levels) for c in held])
        )

    def launch(self, is_preview: bool = False) -> None:
        recipe, (layer, picture) = self.recipe(), self.read_input()
        axes = settled(picture, recipe).axes
        region = visible_region(self.viewer, layer, axes, recipe.by_plane) if is_preview else None
        source, folder = Source.of(layer, picture, recipe, region), self.folder.value
        task = solver_task(
            source,
            recipe,
            [name for name, box in self.extras.items() if box.value and box.enabled],
            mask=source.annotation(self.mask.layer, layer, "mask"),
            previous=self.series,
            folder=Path(folder).expanduser().absolute() if folder else None,
            **self.task_arguments(source, layer),
        )
        self._started = source, layer.unique_id
        if not is_preview:
            self.outputs.show((layer.unique_id, True), [], complete=True)
        read = [layer, self.mask.layer, *self.read_layers()]
        self.start_for((layer.unique_id, is_preview), task, read)

    def preview(self) -> None:
        if not self.running:
            with self.reporting():
                self.launch(is_preview=True)

    def advance(self, report: Report) -> None:
        super().advance(report)
        *_, latest = report.result.frames.values()
        if latest.sample is None and len(energies := getattr(latest, "free_energy", ())):
            self.plot.show_free_energy(energies, latest.image.size)

    def show_result(self, result: Series) -> None:
        assert self._started is not None
        self.series, (self.source, self._source_id), self._frame = result, self._started, None
        self.under_cursor.visible = True
        self._shown = self._target
        self.view.take_over(result.recipe.method.has_labels)
        self._hover()
        self._follow_sliders()

    def resume(self) -> None:
        """Show the result of a save that was opened."""
        if self.series and self.source:
            self._started, self._target = (self.source, self._source_id), self._shown
            self.show_result(self.series)

    def own_layers(self, roles: tuple[str, ...]) -> list[Any]:
        """Those that show `series`."""
        return self.outputs.layers(self._shown, roles)

    def _wants_uncertainty(self, is_wanted: bool) -> None:
        """It is added without a new run. Later runs show it for as long as it is wanted."""
        name = "uncertainty" if "uncertainty" in self.extras else "deviation"
        self.extras[name].value = is_wanted
        if is_wanted and self.source and self.series and not self.view.layers("U"):
            with self.reporting():
                layers = ResultLayers(self.source, self.series, USUAL_LEVEL).extra(name)
                self.outputs.show(self._shown, layers, complete=False)

    @property
    def source_layer(self) -> Any:
        """The layer that `series` came from, if it is still open and of the same kind."""
        layer = next((x for x in self.viewer.layers if x.unique_id == self._source_id), None)
        return (
            layer if layer is not None and self.source and layer.ndim == self.source.ndim else None
        )

    @property
    def frame(self) -> Frame | None:
        """The frame of `series` that the sliders show, or else its first frame."""
        layer, series = self.source_layer, self.series
        if series is None:
            return None
        shown = layer and frame_at(current_index(self.viewer, layer), series.picture.axes)
        return shown if shown in series.frames else min(series.frames)

    @property
    def result(self) -> Any:
        """The solver's result for `frame`; None before the first run."""
        return self.series.frames[self.frame] if self.series and self.frame else None

    def _follow_sliders(self, event: object = None) -> None:
        if self.frame != self._frame:
            self._frame = self.frame
            self.draw(self.result)

    def locate(self, position: Sequence[float]) -> tuple[Frame, tuple[int, ...]] | None:
        """The frame, and the index in its result, at a world ``position``."""
        layer = self.source_layer
        if layer is None or not (self.source and self.series) or self.viewer.dims.ndisplay == 3:
            return None
        index = (
            self.source.index_of(layer.world_to_data(position))
            if len(position) >= layer.ndim
            else None
        )
        axes = self.series.picture.axes
        if index is None or (frame := frame_at(index, axes)) not in self.series.frames:
            return None
        return frame, tuple(index[axes.index(role)] for role in spatial_axes(axes))

    def _hover(self, event: object = None) -> None:
        found = self.locate(self.viewer.cursor.position)
        if found and self.series:
            self.under_cursor.value = self.describe_pixel(self.series.frames[found[0]], found[1])
        elif self.series:
            self.under_cursor.value = "Point at a pixel to read it."

    def load_recipe(self, path: Path) -> None:
        recipe = load_recipe(path)
        if recipe.solver not in self.solvers:
            raise InputError(f"{path.name} is a recipe for '{recipe.solver}', not for this widget.")
        self.calibration.show(settled(self.read_input()[1], recipe))
        self.loaded, self.by_plane.value = recipe, recipe.by_plane
        self.tile_shape.value = " ".join(map(str, recipe.tile_shape or ()))
        self.hold_learnt.value = True
        self.show_recipe(recipe)
        self.show_relevant()
        self.status.value = f"Loaded {path.name}."

    def _ask_to_load(self) -> None:
        with self.reporting():
            self.read_input()
            if path := ask_file(self.native, "Load a recipe", RECIPE_FILES):
                self.load_recipe(path)

    def last_recipe(self) -> Recipe:
        if self.series is None:
            raise InputError("Press Run first. A recipe records the settings of a run.")
        return recipe_of(self.series, self.keep_learnt.value)

    def _ask_to_save(self) -> None:
        with self.reporting():
            recipe = self.last_recipe()
            if path := ask_file(self.native, "Save the recipe", RECIPE_FILES, "recipe.json"):
                save_recipe(recipe, path, overwrite=True)
                self.status.value = f"Saved {path.name}."

    def options_from(self, kind: type[Any], **controlled: Any) -> Any:
        """Options of a ``kind``: the ``controlled`` ones, and the others from a loaded recipe."""
        held = vars(self.loaded.options) if self.loaded else {}
        return kind(
            **{name: value for name, value in held.items() if name in vars(kind())} | controlled
        )
