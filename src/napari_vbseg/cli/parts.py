"""The arguments with which ``vbseg segment`` inspects a part."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from ..core.validation import InputError
from ..measure.inspection.limits import NUMBERS, SHARES, Limits
from ..workflow.inspecting import InspectionOptions
from .arguments import numbers, option

PART, LIMITS = "A part", "Its limits"


def _share(name: str, text: str) -> float:
    """The sign is required: 0.5, meant as a percentage, would pass a part that is half void."""
    flag = "--" + name.replace("_", "-")
    try:
        percentage = float(text.strip().removesuffix("%"))
    except ValueError:
        percentage = -1
    if not (text.strip().endswith("%") and 0 <= percentage < 100):
        raise InputError(f"{flag} must be a percentage under 100, such as 2%, not '{text}'.")
    return percentage / 100


@dataclass(frozen=True)
class Part:
    porosity: Annotated[bool, option("Measure the pores.", PART, "--porosity")] = False
    pore_classes: Annotated[str | None, option("The classes that are void, such as 1,2.", PART)] = (
        None
    )
    thickness: Annotated[bool, option("Measure the walls.", PART, "--thickness")] = False
    surface: Annotated[str | None, option("Write a mesh: stl or ply.", PART)] = None
    material: Annotated[str | None, option("The classes of the walls and the mesh.", PART)] = None
    report: Annotated[bool, option("Write the report.", PART, "--report")] = False
    part_number: Annotated[str, option("For the report and the summary.", PART)] = ""
    operator: Annotated[str, option("For the report.", PART)] = ""
    max_porosity: Annotated[str | None, option("In the whole part, such as 2%.", LIMITS)] = None
    max_window_porosity: Annotated[str | None, option("In the worst window.", LIMITS)] = None
    window: Annotated[float | None, option("The side of that cube or square.", LIMITS)] = None
    max_defect: Annotated[float | None, option("The length of a defect.", LIMITS)] = None
    min_distance: Annotated[float | None, option("From a defect to the surface.", LIMITS)] = None
    min_spacing: Annotated[float | None, option("From a defect to the next.", LIMITS)] = None
    ignore_below: Annotated[
        float | None, option("Shorter defects do not count for those two.", LIMITS)
    ] = None
    min_wall: Annotated[float | None, option("The thickness of a wall.", LIMITS)] = None
    limit_unit: Annotated[
        str | None, option("The unit of these lengths; the recipe's, or else the image's.", LIMITS)
    ] = None
    require_pass: Annotated[
        bool, option("Exit with 3 if a part fails, or 4 if undecided.", LIMITS, "--require-pass")
    ] = False

    @property
    def requests(self) -> dict[str, Any]:
        return {"report": self.report, "part_number": self.part_number, "operator": self.operator}

    def _limits(self, stored: Limits | None) -> Limits | None:
        given = {name: value for name in NUMBERS if (value := getattr(self, name)) is not None}
        given |= {name: _share(name, given[name]) for name in SHARES if name in given}
        if self.limit_unit is not None:
            stored = stored and stored.in_unit(self.limit_unit)
            given["unit"] = self.limit_unit
        return replace(stored, **given) if stored else Limits(**given) if given else None

    def applied_to(self, stored: InspectionOptions | None) -> InspectionOptions | None:
        """A recipe's options, with those that were given."""
        given: dict[str, Any] = {
            "porosity": self.porosity or self.report or bool(self.pore_classes),
            "pore_classes": self.pore_classes and numbers(self.pore_classes, "--pore-classes", int),
            "limits": self._limits(stored.limits if stored else None),
            "thickness": self.thickness,
            "surface": self.surface and self.surface.lower(),
            "material": self.material and numbers(self.material, "--material", int),
        }
        if self.require_pass and not given["limits"]:
            raise InputError("--require-pass needs a limit, here or in the recipe.")
        given = {name: value for name, value in given.items() if value}
        if not (stored or given):
            return None
        options = replace(stored or InspectionOptions(porosity=False), **given)
        if not (options.has_porosity or options.thickness or options.surface):
            raise InputError("--material needs --thickness or --surface.")
        return replace(options, porosity=options.has_porosity)
