"""The Unmix widget."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from magicgui.widgets import FileEdit, Widget
from napari.components import ViewerModel

from ...files.picture import Picture
from ...methods.unmixing.result import Unmixing
from ...models.options import MAX_SOURCES, UnmixOptions
from ...workflow.frames import assumed_axes, spectral_axes, with_spectra
from ...workflow.products import write_spectra
from ...workflow.recipe import Recipe
from ..controls.fields import Choice, NumberEdit, ask_file, button, tick
from ..result_layers import source_colour
from .with_solver import SolverWidget

TABLES = "Tables (*.csv *.tsv *.txt)"


class UnmixWidget(SolverWidget):
    solvers = ("unmix",)

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        tooltip = (
            "A CSV file with a column for each dye and a row for each channel. "
            "Without one, the spectra are found in the image."
        )
        self.spectra = FileEdit(label="Spectra", tooltip=tooltip, filter=TABLES)
        self.spectra.choose_btn.text = "…"
        self.spectra.line_edit.native.setPlaceholderText("from the image")
        counts = [("Automatic", 0), *((str(n), n) for n in range(1, MAX_SOURCES + 1))]
        self.n_sources = Choice("Sources", "How many dyes or materials there are.", counts)
        tooltip = "The grey value with no light: one number, or one for each channel."
        self.offset = NumberEdit("Offset", tooltip, blank="estimated")
        tooltip = "Add a layer with the standard deviation of each source."
        self.extras = {"deviation": tick("Standard deviation", tooltip)}
        self.hold_learnt.text = "Use the recipe's spectra"
        self.hold_learnt.tooltip = "Use the spectra and offsets that the loaded recipe holds."
        tooltip = "Save the spectra as a CSV file, to use them for other images."
        self.export_button = button("Save spectra…", tooltip, self._ask_to_export)
        self.export_button.visible = False
        for control in (self.spectra.line_edit, self.hold_learnt):
            control.changed.connect(self.show_relevant)
        advanced: list[Widget] = [*self.extras.values(), self.offset]
        self.lay_out([self.spectra, self.n_sources], advanced, [self.plot, self.export_button])
        self.device.visible = False

    @property
    def _file(self) -> Path | None:
        text = self.spectra.line_edit.value.strip()
        return Path(text).expanduser() if text else None

    @property
    def _held(self) -> UnmixOptions | None:
        """The options of a loaded recipe that has spectra, unless a file replaces those."""
        options = self.loaded.options if self.loaded and not self._file else None
        return options if isinstance(options, UnmixOptions) and options.spectra else None

    def show_relevant(self) -> None:
        super().show_relevant()
        self.hold_learnt.visible = self._held is not None
        self.n_sources.enabled = not (self._file or (self._held and self.hold_learnt.value))

    def input_changed(self, picture: Picture) -> None:
        self.calibration.axes.value = assumed_axes(picture.with_axes(spectral_axes(picture)))
        super().input_changed(picture)

    def chosen_options(self) -> UnmixOptions:
        offset = self.offset.numbers() if self.offset.value.strip() else None
        if self._held and self.hold_learnt.value:
            return replace(self._held, offset=offset or self._held.offset)
        count = None if self._file else self.n_sources.value or None
        names = getattr(self.loaded and self.loaded.options, "names", ())
        names = names if len(names) == count else ()
        return self.options_from(
            UnmixOptions, spectra=None, n_sources=count, names=names, offset=offset
        )

    def completed(self, recipe: Recipe) -> Recipe:
        return with_spectra(recipe, self.read_input()[1], self._file) if self._file else recipe

    def show_recipe(self, recipe: Recipe) -> None:
        options = vars(recipe.options)
        self.spectra.line_edit.value, self.n_sources.value = "", options["n_sources"] or 0
        is_shown = options["offset"] is not None and not options["spectra"]
        self.offset.value = " ".join(map(str, np.ravel(options["offset"]))) if is_shown else ""

    def draw(self, result: Unmixing) -> None:
        """Each spectrum in its layer's colour, with its peak at 1."""
        colours = [source_colour(k) for k in range(len(result.names))]
        spectra = result.spectra / result.spectra.max(axis=1, keepdims=True)
        self.plot.show_curves(spectra, ("Channel", "Spectrum"), colours)
        self.export_button.visible = True

    def describe_pixel(self, result: Unmixing, index: tuple[int, ...]) -> str:
        describe = super().describe_pixel
        return "\n".join(
            f"{name}: {describe(result, (k, *index))}" for k, name in enumerate(result.names)
        )

    def _ask_to_export(self) -> None:
        with self.reporting():
            path = ask_file(self.native, "Save the spectra", TABLES, "spectra.csv")
            if path and self.series:
                write_spectra(self.series, path, overwrite=True)
                self.status.value = f"Saved {path.name}."
