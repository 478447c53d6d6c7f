"""Apply to a folder: a whole recipe on many images, in the background."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import FileEdit, LineEdit
from napari.components import ViewerModel

from ...core.steps import Step, StopReason, relayed
from ...core.validation import InputError
from ...measure.inspection.wording import counted
from ...workflow.findings import Requests
from ...workflow.inputs import Input
from ...workflow.ledger import Row, write_pooled, write_summary
from ...workflow.processes import spread_over_cores
from ...workflow.recipe import Recipe
from ...workflow.runner import FAILED, Batch
from ..controls.fields import sentence_label, stack, tick
from ..job import Report
from ..layers import LayerData
from ..panels.folder import FolderPanel, folder_table
from ..panels.room import TableRoom
from ..task import Task
from .with_job import JobWidget

USUAL_RESULTS = "results"
RESTORED, REPLACE = "Restored image", "Replace earlier results"
# What each tick writes, besides the tables, a small picture and the recipe.
IMAGES = {
    "Labels and objects": ("labels", "objects"),
    RESTORED: ("restored",),
    "All other images": ("variance", "psf", "contours", "thickness"),
}


def _folder_field(label: str, tooltip: str, blank: str = "") -> FileEdit:
    field = FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY, label=label, tooltip=tooltip)
    field.choose_btn.text = "…"
    field.line_edit.native.setPlaceholderText(blank)
    return field


def _typed(field: FileEdit) -> Path | None:
    text = field.line_edit.value.strip()
    return Path(text).expanduser().absolute() if text else None


def _folder_task(batch: Batch, images: Path, panels: int, device: str) -> Task[list[Row]]:
    """Its result is the summary's rows so far, each with its ``source`` and its files."""
    rows: list[Row] = []
    left: dict[str, Input] = {}

    def reworded(title: str, done: int, total: int, step: Step[Any]) -> Step[list[Row]]:
        return Step(f"{done + 1} of {total}, {title}: {step.stage}", done / total, rows.copy)

    def steps() -> Iterator[Step[list[Row]]]:
        yield Step("Listing the images", 0.0)
        prepared, inputs, _ = batch.prepared([images])
        left.update(inputs)
        with spread_over_cores(prepared, inputs, device) as work:
            for done, (stem, source) in enumerate(inputs.items()):
                reword = partial(reworded, source.title, done, len(inputs))
                yield reword(Step("Opening", 0.0))
                found, _ = yield from relayed(work[stem], reword)
                files = {"overlay": f"{stem}_overlay.png", "recipe": f"{stem}_recipe.json"}
                own: Row = {name: batch.folder / file for name, file in files.items()}
                own |= {"title": source.title, "source": source, "panels": panels}
                if message := found[0].get("message"):
                    own["message"] = message.replace("with --overwrite", f"by ticking '{REPLACE}'")
                rows.extend(row | own for row in found)
                del left[stem]
        yield Step("Summing up", 1.0, rows.copy)

    def summed_up(found: list[Row]) -> list[LayerData]:
        if found:
            write_summary(batch.folder)
            write_pooled(batch.folder)
        return []

    def described(found: list[Row]) -> str:
        failed = sum(row["status"] == FAILED for row in found)
        done = len({row["overlay"] for row in found}) - failed
        odd = (folder_table(found)["unlike"] != "").sum() if found else 0
        return (
            f"{counted(done, 'image')} done, {failed} failed, {odd} unlike the rest. "
            + f"Press Apply to go on with the other {len(left)}. " * bool(left)
            + f"The results are in {batch.folder}."
        )

    def reason(_: list[Row]) -> StopReason:
        return StopReason.INTERRUPTED if left else StopReason.CONVERGED

    return Task(steps(), lambda _: [], summed_up, described, reason)


class FolderWidget(JobWidget):
    """``recipe`` gives what is applied. ``open_image`` takes an input and its recipe file."""

    next_step = "Click a row to open that image."

    def __init__(
        self,
        viewer: ViewerModel,
        room: TableRoom,
        recipe: Callable[[], Recipe],
        open_image: Callable[[Input, Path], None],
        operator: LineEdit,
    ) -> None:
        super().__init__(viewer)
        self._recipe, self._open_image, self._operator = recipe, open_image, operator
        self.run_button.text, self.run_button.tooltip = "Apply", "Finished images are skipped."
        self.stop_button.tooltip = "Stop. The images that are finished are kept."
        self.images = _folder_field("Images", "The folder of the images.")
        tooltip = "Where the results go. The default is a folder within that of the images."
        self.results = _folder_field("Results", tooltip, USUAL_RESULTS)
        tooltip = "For images with several channels: that of the objects, by name or number from 0."
        self.channel = LineEdit(label="Channel", tooltip=tooltip)
        self.channel.native.setPlaceholderText("as under Measure")
        self.about = sentence_label("What is applied, and what is written.")
        self.about.value = (
            "The settings of the last run are applied, with its measurements. Each image gets its "
            "tables, a small picture and its recipe, and also:"
        )
        self.ticks = {name: tick(name, f"Write {', '.join(own)}.") for name, own in IMAGES.items()}
        self.report = tick("Report", "Write each part's report.", True)
        self.overwrite = tick(REPLACE, "Do every image afresh, and replace its files.")
        self.panel, self._count = FolderPanel(room, self._open), 0
        self.choices = stack(self.about, *self.ticks.values(), self.report, self.overwrite)
        self.arrange([self.images, self.results, self.channel], [self.choices])

    def show_relevant(self, has_labels: bool, counts: bool) -> None:
        self.ticks["Labels and objects"].visible = has_labels
        self.channel.visible, self.report.visible = counts, has_labels and not counts
        self.ticks[RESTORED].value, self.ticks[RESTORED].enabled = not has_labels, has_labels

    def launch(self) -> None:
        recipe, images = self._recipe(), _typed(self.images)
        if images is None or not images.is_dir():
            raise InputError("Choose the folder of the images.")
        if recipe.objects and (channel := self.channel.value.strip()):
            recipe = replace(recipe, objects=replace(recipe.objects, channel=channel))
        requests = Requests(
            report=self.report.value and bool(recipe.inspection and recipe.inspection.has_porosity),
            operator=self._operator.value,
            left_out=[x for name, own in IMAGES.items() if not self.ticks[name].value for x in own],
        )
        folder = _typed(self.results) or images / USUAL_RESULTS
        batch = Batch(folder, lambda _: recipe, requests, overwrite=self.overwrite.value)
        self._count = 0
        self.panel.clear()
        panels = 2 + recipe.method.has_labels
        self.start(_folder_task(batch, images, panels, recipe.options.device))

    def advance(self, report: Report) -> None:
        if len(rows := report.result) != self._count:
            self.panel.show(folder_table(rows), is_first=not self._count)
            self._count = len(rows)

    def finish(self, report: Report) -> None:
        self.advance(report)

    def _open(self, row: Mapping[str, Any]) -> None:
        with self.reporting():
            if row["status"] == FAILED:
                raise InputError(f"{row['title']}: {row['message']}")
            self._open_image(row["source"], row["recipe"])
