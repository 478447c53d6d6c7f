"""``vbseg reconstruct``."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from ..core.validation import InputError, check_choice
from ..files.angles import HOW, angles_from
from ..files.picture import Picture
from ..files.reading import read_frames
from ..files.units import LENGTHS, length_unit
from ..workflow.frames import settled, view_count
from ..workflow.recipe import Recipe
from .arguments import Common, numbers, option, with_groups
from .parts import Part
from .solvers import MODEL, run_batch

SCAN = "The scan"
LENGTH_NAMES = ("source_to_axis", "source_to_detector", "detector_pitch")


def _frames(text: str | None) -> Any:
    try:
        return text and float(text)
    except ValueError:
        return read_frames(str(text))


@dataclass(frozen=True)
class Scan:
    angles: Annotated[str | None, option(f"Give {HOW}.", SCAN)] = None
    source_to_axis: Annotated[float | None, option("For a fan beam, in --unit.", SCAN)] = None
    source_to_detector: Annotated[float | None, option("For a fan beam, in --unit.", SCAN)] = None
    detector_pitch: Annotated[float | None, option("From one column to the next.", SCAN)] = None
    axis_column: Annotated[float | None, option("Where the rotation axis falls.", SCAN)] = None
    flats: Annotated[str | None, option("For raw counts: a file, or one number.", SCAN)] = None
    darks: Annotated[str | None, option("With the beam off: a file, or one number.", SCAN)] = None

    @property
    def files(self) -> list[Path]:
        return [Path(own) for own in (self.flats, self.darks) if own and Path(own).exists()]

    def applier(self) -> Callable[[Recipe, Picture], Recipe]:
        """What it returns puts the geometry into a sinogram's recipe."""
        given = {name: getattr(self, name) for name in LENGTH_NAMES} | {"axis": self.axis_column}
        given = {name: value for name, value in given.items() if value is not None}

        def apply(recipe: Recipe, picture: Picture) -> Recipe:
            stored = vars(recipe.options)["geometry"]
            geometry = (vars(stored) if stored else {}) | given
            if self.angles:
                geometry["angles"] = angles_from(self.angles, view_count(settled(picture, recipe)))
            changed: dict[str, Any] = {"geometry": geometry}
            return replace(recipe, options=replace(recipe.options, **changed))

        return apply


@with_groups
def reconstruct(
    common: Common,
    scan: Scan,
    part: Part,
    classes: Annotated[int | None, option("How many materials, air included.", MODEL)] = None,
    shape: Annotated[str | None, option("A slice's size in pixels: y,x.", MODEL)] = None,
    rings: Annotated[bool | None, option("Fit the detector's gains; the default.", MODEL)] = None,
    hardening: Annotated[bool | None, option("Fit beam hardening; the default.", MODEL)] = None,
    probabilities: Annotated[
        bool, option("Also write each class's probability.", MODEL, "--probabilities")
    ] = False,
) -> None:
    """Reconstruct CT sinograms and split them into materials. --spacing is that of the result."""
    options = {"n_classes": classes, "slice_shape": shape and numbers(shape, "--shape", int)}
    options |= {"rings": rings, "hardening": hardening}
    options |= {"flats": _frames(scan.flats), "darks": _frames(scan.darks)}
    # The geometry's lengths have a unit even if no voxel size is given.
    unit, common = common.unit, common if common.spacing else replace(common, unit=None)
    recipe = common.base_recipe("reconstruct", options)
    if not (scan.angles or vars(recipe.options)["geometry"]):
        raise InputError(f"Give --angles: {HOW}.")
    if scan.detector_pitch is not None and not (unit or recipe.unit):
        raise InputError("Give the unit of the scan's lengths with --unit, such as mm.")
    if unit:
        check_choice("--unit", length_unit(unit) or unit, LENGTHS)
        recipe = recipe.in_unit(length_unit(unit))
    run_batch(
        common,
        replace(recipe, inspection=part.applied_to(recipe.inspection)),
        scan,
        None,
        part.require_pass,
        probabilities=probabilities,
        **part.requests,
    )
