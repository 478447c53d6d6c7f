"""Results as JSON and back, without pickles: only the listed kinds of object are ever made.

A solver's state is made of internal records. Only the code that wrote them reads them back.
"""

import hashlib
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import is_lazy
from ..core.notes import Note
from ..core.steps import StopReason
from ..core.validation import InputError
from ..files.saves import NewSave, Save
from ..methods.result import STATE_OUTDATED

PACKAGE = "napari_vbseg"
# The packages whose records may be part of a solver's state.
SOLVER_LAYERS = ("operators", "models", "inference", "estimate", "methods")
# Arrays of up to this many real numbers are written into the JSON.
MAX_INLINE = 1024


class Kind(NamedTuple):
    """A type, with the ways from one of its objects to simpler ``parts``, and back."""

    type: type[Any]
    parts: Callable[[Any], Any]
    build: Callable[[Any], Any]


Kinds = Mapping[str, Kind]


def _fields_of(record: Any) -> dict[str, Any]:
    names = [own.name for own in fields(record)] if is_dataclass(record) else record._fields
    return {name: getattr(record, name) for name in names}


def records(*types: type[Any]) -> dict[str, Kind]:
    """Dataclasses and named tuples, by their names. Those names are part of the format."""
    return {own.__name__: Kind(own, _fields_of, lambda x, own=own: own(**x)) for own in types}  # type: ignore[misc]


BASIC_KINDS = {
    "tuple": Kind(tuple, list, tuple),
    "mapping": Kind(dict, lambda own: [*map(list, own.items())], dict),
    "float": Kind(float, repr, float),
    "Note": Kind(Note, lambda own: [own.code, str(own)], lambda parts: Note(*parts)),
    "StopReason": Kind(StopReason, str, StopReason),
}


@cache
def _code_digest() -> str:
    root = Path(__file__).parents[1]
    paths = sorted(path for layer in SOLVER_LAYERS for path in (root / layer).rglob("*.py"))
    return hashlib.sha256("".join(own.read_text("utf-8") for own in paths).encode()).hexdigest()


def _state_type(name: str) -> Any:
    """The record that a "module:class" names; None unless it is one of the solvers' own."""
    module, _, own = name.partition(":")
    found = getattr(sys.modules.get(f"{PACKAGE}.{module}"), own, None)
    is_record = isinstance(found, type) and (is_dataclass(found) or hasattr(found, "_fields"))
    is_own = is_record and found.__module__ == f"{PACKAGE}.{module}"
    return found if is_own and module.split(".")[0] in SOLVER_LAYERS else None


class Encoder:
    """Any object that is not plain JSON is listed once, and referred to by its place there."""

    def __init__(self, save: NewSave, kinds: Kinds) -> None:
        self._save, self._objects = save, list[Any]()
        self._kinds = {kind.type: (name, kind) for name, kind in {**BASIC_KINDS, **kinds}.items()}
        # The objects are held, so that no other takes their ids.
        self._places: dict[int, tuple[int, Any]] = {}

    def content(self, value: Any) -> dict[str, Any]:
        return {"value": self.encoded(value), "objects": self._objects, "code": _code_digest()}

    def takes(self, value: Any) -> bool:
        try:
            self.encoded(value)
        except (InputError, RecursionError):
            return False
        return True

    def encoded(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [*map(self.encoded, value)]
        if kind is dict and all(type(key) is str and key != "$" for key in value):
            return {key: self.encoded(own) for key, own in value.items()}
        if id(value) not in self._places:
            self._objects.append(self._entry(value))
            self._places[id(value)] = len(self._objects) - 1, value
        return {"$": self._places[id(value)][0]}

    def _entry(self, value: Any) -> list[Any]:
        own = type(value)
        if own in self._kinds:
            name, kind = self._kinds[own]
            return [name, self.encoded(kind.parts(value))]
        is_array = isinstance(value, np.ndarray | np.generic) or is_lazy(value)
        if is_array and value.dtype.kind in "buifc":
            return ["scalar" if isinstance(value, np.generic) else "array", self._array(value)]
        name = f"{own.__module__.removeprefix(f'{PACKAGE}.')}:{own.__name__}"
        if _state_type(name) is not own:
            raise InputError(f"Objects of the type {own.__name__} cannot be saved.")
        return [name, self.encoded(_fields_of(value))]

    def _array(self, array: Any) -> dict[str, Any]:
        layout = {"shape": list(array.shape), "dtype": array.dtype.str}
        if array.shape and (is_lazy(array) or array.size > MAX_INLINE):
            return layout | {"key": self._save.add_array(array)}
        values = np.ravel(array).tolist()
        is_plain = array.dtype.kind != "c" and np.isfinite(array).all()
        return layout | {"values": values if is_plain else [*map(str, values)]}


class _OutdatedError(Exception):
    """The state of a solver was written by other code."""


class Decoder:
    def __init__(self, save: Save, kinds: Kinds) -> None:
        self._save, self._kinds = save, {**BASIC_KINDS, **kinds}
        self._made: dict[int, Any] = {}

    def content(self) -> Any:
        return self._decoded(self._save.content["value"])

    def _decoded(self, node: Any) -> Any:
        if isinstance(node, list):
            return [*map(self._decoded, node)]
        if not isinstance(node, dict):
            return node
        if "$" not in node:
            return {key: self._decoded(own) for key, own in node.items()}
        if (place := node["$"]) not in self._made:
            self._made[place] = self._object(*self._save.content["objects"][place])
        return self._made[place]

    def _object(self, name: str, parts: Any) -> Any:
        if name in ("array", "scalar"):
            if "key" in parts:
                return self._save.array(**parts)
            array = np.array(parts["values"], parts["dtype"]).reshape(parts["shape"])
            return array[()] if name == "scalar" else array
        if ":" in name:
            return self._state(name, parts)
        if name not in self._kinds:
            raise InputError(f"The save holds a {name}, which this release does not know.")
        try:
            values = self._decoded(parts)
        except _OutdatedError:
            values = self._decoded(parts | {"checkpoint": None})
            values["notes"] += (STATE_OUTDATED,)
        return self._kinds[name].build(values)

    def _state(self, name: str, parts: Any) -> Any:
        if self._save.content["code"] != _code_digest():
            raise _OutdatedError
        if (kind := _state_type(name)) is None:
            raise InputError(f"The save holds a {name}, which is no part of a solver's state.")
        return kind(**self._decoded(parts))
