"""The small JSON files by which an interrupted run knows what it had done."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from .saving import make_folder, new_file
from .validation import InputError


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def not_default(options: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults."""
    values = ((own.name, getattr(options, own.name), own.default) for own in fields(options))
    return {
        name: value
        for name, value, usual in values
        if value != usual or type(value) is not type(usual)
    }


def read_record(path: Path) -> dict[str, Any] | None:
    try:
        return json.loads(path.read_bytes()) if path.exists() else None
    except (OSError, ValueError) as error:
        raise InputError(f"The record {path} cannot be read ({error}). Delete it.") from error


def write_record(path: Path, content: Mapping[str, Any]) -> None:
    if not path.parent.exists():
        make_folder(path.parent)
    with new_file(path, overwrite=True) as temporary:
        temporary.write_text(json.dumps(content), encoding="utf-8")
