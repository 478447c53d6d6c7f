"""A result as an OME-Zarr, from which the work can go on."""

from typing import Any

from ..core.saving import PathLike
from ..core.validation import InputError
from ..files.lazy import reading
from ..files.picture import Picture, StatedOptics, as_voxel
from ..files.saves import LABELS, MAIN, Save, new_save
from ..methods.inputs import Setup
from ..methods.registry import RESULT_TYPES, SOLVERS
from ..methods.result import Result
from ..models.geometry import FanBeam, ParallelBeam
from ..operators.varying_psf import VaryingPsf
from .encoding import Decoder, Encoder, Kind, records
from .frames import Frame
from .recipe import Recipe
from .recipe_file import recipe_from_json, recipe_to_json
from .series import Series, recipe_of

RESULT = "result"
RESULT_KINDS = {
    **records(*RESULT_TYPES, *(solver.options_type for solver in SOLVERS.values())),
    **records(Setup, Series, Frame, Picture, StatedOptics, VaryingPsf, ParallelBeam, FanBeam),
    "Recipe": Kind(Recipe, recipe_to_json, recipe_from_json),
}


def _picture(result: Result | Series, field: str) -> Picture:
    if isinstance(result, Series):
        return result.stacked(field)
    data, axes = getattr(result, field), recipe_of(result).axes or ""
    if recipe_of(result).method.mixes_channels:
        axes = "C" + "ZYX"[1 - data.ndim :]
    axes = axes if data.ndim == len(axes) else axes.replace("C", "")
    return Picture(data, axes, as_voxel(result.setup.spacing))


def save_result(path: PathLike, result: Result | Series, *, overwrite: bool = False) -> None:
    """Save all of a result, so that `load_result` gives it back and it can still be revised.

    Parameters
    ----------
    path
        A folder to make, best named *.ome.zarr. Other programs open it as the restored image with
        its labels. It appears only when it is whole, so a crash leaves an earlier save as it was.
    result
        What a solver or `run_recipe` returned.
    overwrite
        Whether to replace a result that was saved at ``path``. Nothing else is ever replaced.
    """
    if not isinstance(result, Result | Series):
        raise InputError(
            "save_result takes a path, and then the result of a solver or of run_recipe, not a "
            f"{type(result).__name__}."
        )
    with new_save(path, RESULT, overwrite) as save:
        save.add_image(MAIN, _picture(result, "image"))
        save.add_image("variance", _picture(result, "variance"))
        if recipe_of(result).method.has_labels:
            save.add_image(f"{LABELS}/classes", _picture(result, "labels"), labels=True)
        save.close(RESULT, Encoder(save, RESULT_KINDS).content(result))


def load_result(path: PathLike) -> Any:
    """The result that `save_result` saved. Arrays that were lazy are read from ``path`` as needed.

    Raises
    ------
    InputError
        If ``path`` is no saved result, is damaged, or is of a later format.
    """
    save = Save(path, RESULT)
    with reading(save.path):
        return Decoder(save, RESULT_KINDS).content()
