"""The controls for what is measured of a part, and for its limits."""

from collections.abc import Callable
from dataclasses import replace

from napari.components import ViewerModel
from napari.layers import Labels, Layer, Shapes

from ...files.picture import Picture
from ...workflow.inspecting import MESH_FORMATS, InspectionOptions
from .fields import LayerChoice, button, folded, row, tick
from .limits import LimitControls

POROSITY, THICKNESS, SURFACE = "Porosity", "Wall thickness", "Surface"


class PartControls:
    """``draw`` and ``judge`` are the buttons' actions, and ``changed`` follows a new limit."""

    remembered = ("_loaded",)

    def __init__(
        self,
        viewer: ViewerModel,
        draw: Callable[[], None],
        judge: Callable[[], None],
        changed: Callable[[], None],
    ) -> None:
        tooltip = "A mask of the part, including its pores. By default it is found automatically."
        self.mask = LayerChoice(viewer, (Labels, Shapes), "Part", tooltip, nothing="Find it")
        self.thickness = tick("Walls", "Also measure the wall thickness, with the pores filled.")
        self.surface = tick("Surface", "Also make a mesh of the surface.")
        self.extras = row(self.thickness, self.surface)
        self.extras.label = "Also"
        self.limits = LimitControls(viewer, changed)
        self.draw_button = button("Draw a region", "Draw a shape that gets its own limits.", draw)
        self.judge_button = button("Judge", "Apply these limits to what was measured.", judge)
        self._buttons = row(self.draw_button, self.judge_button)
        self.section = folded("Limits", self._buttons.native, self.limits.form.native)
        # It holds the options that have no control.
        self._loaded = InspectionOptions()

    def options(
        self, kind: str, classes: list[int] | None, layer: Layer, picture: Picture
    ) -> InspectionOptions:
        """For a kind of measurement. The ``classes`` are those of pores, or else of material."""
        mesh = self._loaded.surface or MESH_FORMATS[0]
        if kind != POROSITY:
            surface = mesh if kind == SURFACE else None
            return InspectionOptions(
                porosity=False, thickness=kind == THICKNESS, surface=surface, material=classes
            )
        return replace(
            self._loaded,
            porosity=True,
            pore_classes=classes,
            limits=self.limits.limits(layer, picture),
            thickness=self.thickness.value,
            surface=mesh if self.surface.value else None,
        )

    def show(self, options: InspectionOptions, layer: Layer, picture: Picture) -> str:
        """Set the controls, and return the kind of measurement."""
        self.limits.show(options.limits, layer, picture)
        self._loaded = options
        self.thickness.value, self.surface.value = options.thickness, bool(options.surface)
        return POROSITY if options.has_porosity else THICKNESS if options.thickness else SURFACE
