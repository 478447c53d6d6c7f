"""One result for an image with a channel axis."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from ...core.arrays import Floats
from .result import Segmentation

# The fields that have a value for each channel and pixel.
IMAGES = ("source", "image", "variance", "residual", "background")


def _mean(arrays: Sequence[Any]) -> Any:
    return sum(arrays[1:], arrays[0]) / np.float32(len(arrays))


def channel_mean(channels: Sequence[Segmentation]) -> Segmentation:
    """Channels that share their labels, as the one grey image in which shapes are measured."""
    first, count = channels[0], len(channels)
    if count == 1:
        return first
    averaged = *IMAGES, "class_means", "class_variances"
    means = {name: _mean([getattr(own, name) for own in channels]) for name in averaged}
    sample = first.sample and channel_mean([own.sample or own for own in channels])
    return replace(
        first,
        **means,
        noise_sd=float(np.linalg.norm([own.noise_sd for own in channels])) / count,
        psf=max(channels, key=lambda own: np.ptp(own.class_means)).psf,
        notes=tuple(dict.fromkeys(note for own in channels for note in own.notes)),
        sample=sample,
    )


@dataclass(frozen=True, kw_only=True)
class ColourSegmentation(Segmentation):
    """The `Segmentation` of an image with a ``channel_axis``.

    ``source``, ``image``, ``variance``, ``residual`` and ``background`` have the input's shape.
    The labels and all that follows from them have no channel axis. ``class_means`` and
    ``noise_sd`` are those of the channels' mean, and ``class_levels`` has an entry for each
    channel. Each of the ``channels`` has its own PSF, noise and levels.
    """

    @classmethod
    def of(cls, channels: Sequence[Segmentation], axis: int) -> Self:
        grey = channel_mean(channels)
        values = {own.name: getattr(grey, own.name) for own in fields(grey)}
        values |= {
            name: np.stack([getattr(own, name) for own in channels], axis) for name in IMAGES
        }
        values["class_levels"] = tuple(own.class_levels for own in channels)
        values |= {"channel_axis": axis, "channels": tuple(channels)}
        return cls(**values)

    @property
    def class_colours(self) -> Floats:
        """(K, C), each class's level in each channel."""
        return np.transpose([own.class_means for own in self.channels])

    def in_grey(self) -> Segmentation:
        return channel_mean(self.channels)
