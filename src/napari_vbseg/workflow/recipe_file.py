"""Recipes as JSON. docs/recipes.md describes the format."""

import base64
import json
from collections import Counter
from collections.abc import Collection
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from ..core.records import not_default
from ..core.saving import PathLike, new_file
from ..core.validation import InputError, check_choice, check_whole
from ..measure.inspection.limits import Limits, RegionLimits
from ..methods.registry import SOLVERS
from ..methods.result import Channel
from ..models.options import without_device
from ..operators.varying_psf import Psf, VaryingPsf
from .counting import ObjectOptions
from .inspecting import InspectionOptions
from .recipe import Recipe

FORMAT, FORMAT_VERSION = "napari-vbseg recipe", 3


def _encoded(psf: Psf | None) -> dict[str, Any] | None:
    """Exact, and far shorter than the decimals of a 3-D PSF."""
    if psf is None:
        return None
    placed = {"positions": psf.positions.tolist()} if isinstance(psf, VaryingPsf) else {}
    array = np.asarray(psf.psfs if isinstance(psf, VaryingPsf) else psf, "<f8")
    values = base64.b64encode(array.tobytes()).decode()
    return {"shape": list(array.shape), **placed, "float64_base64": values}


def recipe_to_json(recipe: Recipe) -> dict[str, Any]:
    # Version 2 only adds null for an unknown distance between planes, and version 3 the keys
    # below. The lowest one that will do is written, so that an older release can use it.
    newer = ("objects", "inspection", "across_time")
    used = {name: value for name in newer if (value := getattr(recipe, name))}
    sizes = recipe.spacing, *(channel.psf_spacing for channel in recipe.channels)
    varies = any(isinstance(channel.psf, VaryingPsf) for channel in recipe.channels)
    is_newest = used or varies or recipe.method.mixes_channels or recipe.method.projects
    version = 3 if is_newest else 2 if any(own and None in own for own in sizes) else 1
    head = {"format": FORMAT, "format_version": version, "solver": recipe.solver}
    body = {name: own for name, own in vars(recipe).items() if name not in ("channels", *newer)}
    channels = [vars(channel) | {"psf": _encoded(channel.psf)} for channel in recipe.channels]
    body |= {"options": without_device(recipe.options), "channels": channels}
    return json.loads(json.dumps(head | body | used, default=not_default))


def _checked_keys(entries: Any, known: Collection[str], where: str) -> dict[str, Any]:
    if not isinstance(entries, dict):
        raise InputError(f"Expected keys and values in braces {where}, not {entries!r:.60}.")
    for key in entries:
        if key not in known:
            near = get_close_matches(key.lower(), known, 1)
            advice = f"Did you mean '{near[0]}'?" if near else f"The keys are {', '.join(known)}."
            raise InputError(f"Unknown key '{key}' {where}. {advice}")
    return dict(entries)


def _arguments(kind: type[Any], entries: Any, where: str) -> dict[str, Any]:
    """The keywords of a dataclass. Its switches must be true or false: "false" would be true."""
    known = {own.name: own.type for own in fields(kind)}
    arguments = _checked_keys(entries, known, where)
    for key, value in arguments.items():
        if known[key] in (bool, bool | None) and not isinstance(value, known[key]):  # type: ignore[arg-type]
            raise InputError(f"'{key}' {where} must be true or false, not {value!r}.")
    return arguments


def _decoded(psf: Any) -> Psf | None:
    if psf is None:
        return None
    stored = _checked_keys(psf, ("shape", "positions", "float64_base64"), "in a psf")
    try:
        values = np.frombuffer(base64.b64decode(stored["float64_base64"], validate=True), "<f8")
        values = values.reshape(stored["shape"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"A psf is damaged ({error}).") from error
    return VaryingPsf(values, stored["positions"]) if "positions" in stored else values


def _limits(entries: Any) -> Limits:
    arguments = _arguments(Limits, entries, "under limits")
    if not isinstance(listed := arguments.get("regions", []), list):
        raise InputError("regions must be a list, in square brackets.")
    regions = (_arguments(RegionLimits, own, "under regions") for own in listed)
    blank: dict[str, Any] = {"name": None, "outline": None}
    arguments["regions"] = [RegionLimits(**blank | own) for own in regions]
    return Limits(**arguments)


def _inspection(entries: Any) -> InspectionOptions:
    arguments = _arguments(InspectionOptions, entries, "under inspection")
    if arguments.get("limits") is not None:
        arguments["limits"] = _limits(arguments["limits"])
    return InspectionOptions(**arguments)


def recipe_from_json(content: Any) -> Recipe:
    if not isinstance(content, dict) or content.get("format", FORMAT) != FORMAT:
        raise InputError("This is not a recipe of napari-vbseg.")
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"The recipe has format version {version}. Upgrade napari-vbseg to use it."
        )
    head = ("format", "format_version", "solver")
    _checked_keys(content, (*head, *(own.name for own in fields(Recipe))), "in the recipe")
    check_whole("format_version", version, 1, FORMAT_VERSION)
    check_choice("solver", content.get("solver"), SOLVERS)
    kind = SOLVERS[content["solver"]].options_type
    body = _arguments(Recipe, {k: v for k, v in content.items() if k not in head}, "in the recipe")
    options = kind(**_arguments(kind, body.get("options", {}), "under options"))
    listed = body.get("channels", [{}])
    if not isinstance(listed, list):
        raise InputError("channels must be a list, in square brackets.")
    entries = [_arguments(Channel, channel, "under channels") for channel in listed]
    for entry in entries:
        entry["psf"] = _decoded(entry.get("psf"))
    body |= {"options": options, "channels": tuple(Channel(**entry) for entry in entries)}
    if body.get("objects") is not None:
        body["objects"] = ObjectOptions(
            **_arguments(ObjectOptions, body["objects"], "under objects")
        )
    if body.get("inspection") is not None:
        body["inspection"] = _inspection(body["inspection"])
    return Recipe(**body)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(f"The key '{key}' is given twice.")
    return dict(pairs)


def load_recipe(path: PathLike) -> Recipe:
    """Read a recipe. A misspelt key or a wrong value raises `InputError`, which names it."""
    path = Path(path)
    try:
        return recipe_from_json(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats))
    except OSError as error:
        raise InputError(f"{path.name} could not be read: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error
    except ValueError as error:
        raise InputError(f"{path.name} is not a valid JSON recipe: {error}.") from error


def save_recipe(recipe: Recipe, path: PathLike, overwrite: bool = False) -> None:
    text = json.dumps(recipe_to_json(recipe), indent=2, ensure_ascii=False)
    with new_file(path, overwrite) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")
