"""What a recipe says about objects and spots."""

from dataclasses import dataclass, fields
from typing import Any

from ..core.validation import InputError
from ..files.picture import Picture
from ..measure.objects.selection import Selection

ChannelName = int | str


@dataclass(frozen=True)
class ObjectOptions(Selection):
    """The arguments of `measure_objects` that hold for every image, and two more.

    Attributes
    ----------
    channel
        The channel whose objects are measured, by its name or its number from 0. None takes each.
    spots
        The channel in which spots are found and counted for each object. None finds none.
    """

    channel: ChannelName | None = None
    spots: ChannelName | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for own in (self.channel, self.spots):
            if isinstance(own, bool) or not isinstance(own, ChannelName | None):
                raise InputError(f"A channel is given by its name or its number, not as {own!r}.")

    @property
    def selection(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(Selection)}


def channel_names(picture: Picture) -> list[str]:
    """Names that tell the channels apart: their own, if they do."""
    names = list(picture.channel_names)
    is_named = all(names) and len(set(names)) == picture.size("C")
    return names if is_named else [f"channel_{number}" for number in range(picture.size("C"))]


def channel_number(picture: Picture, channel: ChannelName) -> int:
    names = channel_names(picture)
    if channel in names:
        return names.index(str(channel))
    if str(channel).isdecimal() and int(channel) < len(names):
        return int(channel)
    listed = ", ".join(f"{number} ({name})" for number, name in enumerate(names))
    raise InputError(f"The image has no channel {channel!r}. Its channels are {listed}.")
