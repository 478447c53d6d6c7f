"""The state of a widget as plain values, and back.

It is the value of each public control, under its path of attributes, such as "blur.mode". A part
of a widget names any further attributes in ``remembered``, or sets that to None to be left out.
Its ``resume`` method is called once they are all back.
"""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FileEdit, Label, LineEdit

PLUGIN = __name__.rsplit(".", 2)[0]
CONTROLS = (CheckBox, ComboBox, LineEdit)
# Other labels show measurements, which are made again.
SENTENCES = ("status", "details")


def is_plugins(part: Any) -> bool:
    return type(part).__module__.startswith(PLUGIN)


def _parts(part: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """A part of a widget and all within it, each once."""
    if id(part) in seen or is_dataclass(part) or getattr(part, "remembered", ()) is None:
        return
    seen.add(id(part))
    yield path, part
    inner: Any = ()
    if isinstance(part, dict | list):
        inner = part.items() if isinstance(part, dict) else enumerate(part)
    elif is_plugins(part) or isinstance(part, FileEdit):
        inner = (own for own in getattr(part, "__dict__", {}).items() if own[0][0] != "_")
    for name, own in inner:
        yield from _parts(own, f"{path}.{name}".lstrip("."), seen)


def _is_control(path: str, part: Any) -> bool:
    return isinstance(part, CONTROLS) or (isinstance(part, Label) and path.endswith(SENTENCES))


def parts_of(widget: Any) -> dict[str, Any]:
    return dict(_parts(widget, "", set()))


def widget_record(widget: Any) -> dict[str, Any]:
    parts = parts_of(widget).items()
    return {
        "controls": {path: own.value for path, own in parts if _is_control(path, own)},
        "remembered": {
            path: {name: getattr(own, name) for name in own.remembered}
            for path, own in parts
            if hasattr(own, "remembered")
        },
    }


def _remember(parts: Mapping[str, Any], record: Mapping[str, Any]) -> None:
    for path, values in record["remembered"].items():
        for name in getattr(parts.get(path), "remembered", ()):
            if name in values:
                setattr(parts[path], name, values[name])


def _set(control: Any, value: Any) -> None:
    if isinstance(control, ComboBox):
        control.reset_choices()
    if control.value != value and value in getattr(control, "choices", [value]):
        control.value = value


def restore_widget(widget: Any, record: Mapping[str, Any]) -> None:
    """Controls that this release lacks are passed over."""
    parts = parts_of(widget)
    # One control resets others when it changes, so a second round sets those.
    for _ in range(2):
        _remember(parts, record)
        for path, value in record["controls"].items():
            if _is_control(path, parts.get(path)):
                _set(parts[path], value)
    for part in parts.values():
        if hasattr(part, "resume"):
            part.resume()
    _remember(parts, record)
