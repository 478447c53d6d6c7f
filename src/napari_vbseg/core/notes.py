"""Sentences for the user that a program can tell apart."""

from collections.abc import Iterable
from typing import TypeVar

# The code of a sentence that gives a fitted value, and asks for nothing.
FITTED = "fitted"


class Note(str):
    """A sentence, with a ``code`` that stays the same when its wording changes."""

    code: str

    def __new__(cls, code: str, text: str) -> "Note":
        note = super().__new__(cls, text)
        note.code = code
        return note

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, str(self)


Sentence = TypeVar("Sentence", bound=str)


def without(notes: Iterable[Sentence], *codes: str) -> tuple[Sentence, ...]:
    return tuple(note for note in notes if getattr(note, "code", None) not in codes)
