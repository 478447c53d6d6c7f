"""What a recipe says about a part: its porosity, its limits, its walls and its surface."""

from dataclasses import dataclass, fields
from typing import Any

from ..core.records import not_default
from ..core.validation import InputError, check_choice, unbox_scalars
from ..measure.inspection.limits import Limits
from ..measure.label_volume import Classes, class_labels
from ..measure.porosity.result import PorosityOptions
from ..measure.surfaces.mesh import MESH_SUFFIXES

MESH_FORMATS = tuple(suffix.lstrip(".") for suffix in MESH_SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class InspectionOptions(PorosityOptions):
    """The arguments of `measure_porosity` that hold for every image, and what else is wanted.

    Attributes
    ----------
    porosity
        Whether it is measured. It always is if there are limits.
    limits
        What the part must meet.
    thickness
        Whether the walls are measured. They always are if a limit needs them.
    surface
        The format of a mesh, "stl" or "ply", or None for no mesh.
    material
        The classes of the walls and of the surface; by default all that are not void.
    """

    porosity: bool = True
    limits: Limits | None = None
    thickness: bool = False
    surface: str | None = None
    material: Classes | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        unbox_scalars(self)
        if not isinstance(self.limits, Limits | None):
            raise InputError(f"limits must be vb.Limits, not {self.limits!r:.60}.")
        if self.surface is not None:
            check_choice("surface", self.surface, MESH_FORMATS)
        for name in ("pore_classes", "material"):
            if (classes := getattr(self, name)) is not None:
                object.__setattr__(self, name, class_labels(name, classes))

    @property
    def has_porosity(self) -> bool:
        return self.porosity or self.limits is not None

    @property
    def has_thickness(self) -> bool:
        return self.thickness or bool(self.limits and self.limits.needs_thickness)

    @property
    def for_porosity(self) -> dict[str, Any]:
        """The arguments of `measure_porosity` that are not at their defaults."""
        given = not_default(self)
        return {own.name: given[own.name] for own in fields(PorosityOptions) if own.name in given}
