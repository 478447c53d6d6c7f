"""The guided dock: the other widgets' parts, on one page for each step of the work."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from magicgui.widgets import Container, Widget
from napari.components import ViewerModel
from napari.layers import Image, Layer
from qtpy.QtWidgets import QTabWidget, QWidget

from ...core.steps import StopReason
from ...core.validation import InputError
from ...workflow.frames import settled
from ...workflow.inputs import Input
from ...workflow.recipe import Recipe
from ...workflow.recipe_file import load_recipe, save_recipe
from ..controls.fields import Choice, ask_file, button, form, heading, row, scrolling, stack
from ..controls.part import POROSITY
from ..controls.view_bar import RESTORED
from ..layers import PATH_KEY, LayerData, own_record
from ..panels.dock import save_as
from ..reader import image_layer, read_layers
from ..saving.commands import work_buttons
from ..view import fit_visible
from ..writer import write_layer
from .deconvolve import DeconvolveWidget
from .denoise import DenoiseWidget
from .folder import FolderWidget
from .measure import OBJECTS, MeasureWidget
from .segment import SegmentWidget
from .with_job import JobWidget
from .with_solver import RECIPE_FILES, SolverWidget

WIDTH, STATUS_HEIGHT = 350, 112
COUNT, INSPECT, SHARPEN, DENOISE = "Count cells", "Inspect a part", "Sharpen", "Denoise"
START, CORRECT, MEASURE, EXPORT, FOLDER = STEPS = "Start", "Correct", "Measure", "Export", "Folder"
OPENED = "Choose what to do, and press Run."
WELCOME = "Open an image or try a sample, choose what to do, and press Run."


class Goal(NamedTuple):
    """The widget that solves it, a sample to try, and any ``kind`` of measurement."""

    solver: SolverWidget
    sample: str
    kind: str | None = None


class Guide(Container[Widget]):
    remembered = ("step",)

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(labels=False)
        self.viewer = viewer = napari_viewer
        self.segment, self.measure = SegmentWidget(viewer), MeasureWidget(viewer)
        self.deconvolve, self.denoise = DeconvolveWidget(viewer), DenoiseWidget(viewer)
        operator = self.measure.panels.porosity.operator
        self.folder = FolderWidget(viewer, self.measure.room, self.recipe, self._correct, operator)
        self._solvers = self.segment, self.deconvolve, self.denoise
        self._widgets: tuple[JobWidget, ...] = (*self._solvers, self.measure, self.folder)
        self._goals = {
            COUNT: Goal(self.segment, "two_channels", OBJECTS),
            INSPECT: Goal(self.segment, "cylinder", POROSITY),
            SHARPEN: Goal(self.deconvolve, "box_blur"),
            DENOISE: Goal(self.denoise, "two_channels"),
        }
        self.solver: SolverWidget = self.segment
        self.goal = Choice("What to do", "Run does this, with nothing to tune.", list(self._goals))
        self._make_buttons()
        # Each borrowed part with the widget that it belongs to, and is shown with.
        self._parts: list[tuple[JobWidget, QWidget]] = []
        self._lay_out()
        self.segment.next_step, self.measure.run_button.text = "", "Measure"
        self.measure.next_step = "Mend any wrong outlines under Correct, then go on to Export."
        for widget in self._widgets:
            widget.native.setParent(self.native)
            widget.native.hide()
            widget.busy.connect(self._show_relevant)
            self.native_parent_changed.connect(widget.follow_dock)
        self.segment.finished.connect(self._measure_labels)
        self.goal.changed.connect(self._goal_changed)
        self.steps.currentChanged.connect(lambda _: self._show_relevant())
        viewer.layers.events.inserted.connect(self._offer)
        self._goal_changed()

    def _make_buttons(self) -> None:
        self.open_button = button("Open image…", "Open an image file.", self._ask_for_image)
        self.sample_button = button(
            "Try a sample", "Open one that suits the task.", self.try_sample
        )
        tooltip = "Save it as OME-TIFF, with its voxel size."
        self.image_button = button("Export restored…", tooltip, partial(self._export, RESTORED))
        self.labels_button = button("Export labels…", tooltip, partial(self._export, ("labels",)))
        self.load_button = button("Load recipe…", "Set all the controls.", self._ask_for_recipe)
        tooltip = "Save the settings of the last run and of its measurements."
        self.save_button = button("Save recipe…", tooltip, self._save_recipe)

    def _borrowed(self, name: str, owners: Iterable[JobWidget] = ()) -> list[QWidget]:
        """The part with this name of some widgets, or else of each solver."""
        parts = [(own, stack(getattr(own, name))) for own in owners or self._solvers]
        self._parts += parts
        return [part for _, part in parts]

    def _lay_out(self) -> None:
        take, measure, folder = self._borrowed, self.measure, self.folder
        opening, goal, images, recipes = self._rows = (
            row(self.open_button, self.sample_button),
            form([self.goal]),
            row(self.image_button, self.labels_button),
            row(self.load_button, self.save_button),
        )
        settings = *take("main"), *take("results", self._solvers[1:]), *take("advanced")
        pages = (
            [opening, *take("head"), goal, *settings, *take("diagnostics")],
            [measure.pointing.controls, heading("Classes"), self.segment.results],
            [measure.main, measure.settings, measure.diagnostics],
            [*take("exports", [measure]), images, heading("Settings"), recipes],
            [folder.main, folder.choices],
        )
        self.steps = QTabWidget()
        for name, parts in zip(STEPS, pages, strict=True):
            self.steps.addTab(scrolling([stack(*parts)]), name)
        self.steps.setUsesScrollButtons(False)
        self.steps.setStyleSheet("QTabBar::tab { min-width: 0; padding: 4px 8px }")
        self._rows_of = {own: stack(own.run_row) for own in self._widgets}
        views = [(own, stack(own.view.controls)) for own in self._solvers]
        self._parts += [*views, (measure, banner := stack(measure.panels.verdict.banner))]
        self._folder_status = stack(folder.status)
        self._status = stack(*take("status"), *take("status", [measure]))
        (status := scrolling([self._status, self._folder_status])).setFixedHeight(STATUS_HEIGHT)
        layout = self.native.layout()
        self.work = work_buttons(self.viewer)
        layout.addWidget(self.work.native)
        layout.addWidget(self.steps, 1)
        for part in (banner, status, *(own for _, own in views), *self._rows_of.values()):
            layout.addWidget(part)
        self.native.setMinimumWidth(WIDTH)

    @property
    def running(self) -> bool:
        return any(own.running for own in self._widgets)

    def turn_to(self, step: str) -> None:
        self.steps.setCurrentIndex(STEPS.index(step))

    step = property(lambda self: STEPS[self.steps.currentIndex()], turn_to)

    def _show_relevant(self) -> None:
        measures, step = self.solver is self.segment, self.step
        for owner, part in self._parts:
            part.setVisible(owner is self.solver or (owner is self.measure and measures))
        for name in (CORRECT, MEASURE):
            self.steps.setTabVisible(STEPS.index(name), measures)
        self.labels_button.visible = measures
        self._status.setVisible(step != FOLDER)
        self._folder_status.setVisible(step == FOLDER)
        if step != CORRECT:
            self.measure.pointing.put_down()
        # One row of buttons is this step's, and whatever is running keeps its Stop in view.
        own = {MEASURE: self.measure, FOLDER: self.folder}.get(step, self.solver)
        for widget, buttons in self._rows_of.items():
            buttons.setVisible(widget is own or widget.running)
        self.measure.is_held = self.segment.running
        if self.segment.running:
            self.measure.say("")
        self.measure.status.visible = bool(self.measure.status.value) or self.measure.running

    def _goal_changed(self) -> None:
        before, (self.solver, _, kind) = self.solver, self._goals[self.goal.value]
        if before is not self.solver:
            self.solver.input.choose(before.input.layer)
            self.solver.calibration.copy(before.calibration)
        if kind:
            self.measure.kind.value = kind
        if self.solver.series is None:
            self.solver.say(WELCOME if self.solver.input.layer is None else OPENED)
        self.folder.show_relevant(kind is not None, kind == OBJECTS)
        self._show_relevant()

    def _offer(self, event: Any) -> None:
        """A newly opened image is the next one to work on, unless a PSF is awaited."""
        layer, blur = event.value, getattr(self.solver, "blur", None)
        is_input = isinstance(layer, Image) and layer.visible and "output" not in own_record(layer)
        if is_input and not (blur and blur.awaits_layer):
            self.solver.input.reset_choices()
            self.solver.input.choose(layer)

    def _measure_labels(self) -> None:
        """Unless they are a preview, or the user has stopped the run."""
        source, series = self.segment.source, self.segment.series
        if not (source and series) or source.region or series.stop_reason == StopReason.INTERRUPTED:
            return
        if labels := self.segment.own_layers(("labels",)):
            self.measure.take(labels[0])

    def recipe(self) -> Recipe:
        """Of the last run, with its measurements."""
        recipe = self.solver.last_recipe()
        return self.measure.last_recipe() if recipe.method.has_labels else recipe

    def load_recipe(self, path: Path) -> None:
        recipe = load_recipe(path)
        goal = next(
            name for name, own in self._goals.items() if recipe.solver in own.solver.solvers
        )
        self.goal.value = INSPECT if recipe.inspection else goal
        self.solver.load_recipe(path)
        if recipe.method.has_labels:
            layer, picture = self.solver.read_input()
            self.measure.show_recipe(recipe, layer, settled(picture, recipe))

    def _ask_for_recipe(self) -> None:
        with self.solver.reporting():
            self.solver.read_input()
            if path := ask_file(self.native, "Load a recipe", RECIPE_FILES):
                self.load_recipe(path)

    def _save_recipe(self) -> None:
        with self.solver.reporting():
            write = partial(save_recipe, self.recipe())
            save_as(self.solver, "Save the recipe", RECIPE_FILES, "recipe.json", write)

    def _export(self, roles: tuple[str, ...]) -> None:
        with self.solver.reporting():
            if not (layers := self.solver.own_layers(roles)):
                raise InputError("Press Run first.")
            write, name = partial(write_layer, layer=layers[0]), f"{layers[0].name}.ome.tif"
            save_as(self.solver, "Export", "OME-TIFF (*.ome.tif)", name, write)

    def _put_away(self) -> None:
        """The layers and figures of one image must not be taken for those of the next."""
        self.measure.forget()
        self.solver.say(OPENED)
        for layer in self.viewer.layers:
            layer.visible = False

    def _show(self, layers: Iterable[LayerData], path: Path) -> None:
        self._put_away()
        for data, state, kind in layers:
            state["metadata"][PATH_KEY] = str(path)
            self.solver.input.choose(self.viewer.add_layer(Layer.create(data, state, kind)))
        fit_visible(self.viewer)

    def _ask_for_image(self) -> None:
        with self.solver.reporting():
            if path := ask_file(self.native, "Open an image", "All files (*)"):
                self._show(read_layers(str(path)), path)

    def try_sample(self) -> None:
        self._put_away()
        self.viewer.open_sample("napari-vbseg", self._goals[self.goal.value].sample)
        fit_visible(self.viewer)

    def _correct(self, source: Input, recipe: Path) -> None:
        """Open an image of a batch, and run it as the batch did."""
        if self.solver.running:
            raise InputError("Wait for the present run to end, or stop it.")
        assert source.image is not None
        self._show([image_layer(source.image)], source.path)
        self.load_recipe(recipe)
        self.solver.run()
        self.turn_to(CORRECT if self.solver is self.segment else START)
