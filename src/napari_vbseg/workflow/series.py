"""The results for all the time points and channels of one picture."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.notes import Note
from ..core.steps import StopReason
from ..files.picture import Picture
from ..methods.result import Result
from ..operators.varying_psf import Psf, centred_on, psfs_of
from .frames import Frame, frame_name, frames_of, stacked, stacked_sources
from .recipe import Recipe, estimates_of, recipe_of_result

# More sentences than this, from many frames, would bury the first ones.
MAX_NOTES = 8


@dataclass(frozen=True)
class Series:
    """What a recipe gave for a picture.

    Attributes
    ----------
    picture
        The input, with the axes and voxel size that were used. Of a sinogram, its reconstruction.
    frames
        The solver's result for each (time, channel). A stopped run lacks some.
    reference
        The time point on which each channel's PSF, classes and camera were learnt.
    empty
        The frames that have no result because they are all masked or missing.
    """

    picture: Picture
    recipe: Recipe
    frames: Mapping[Frame, Any]
    reference: Mapping[int, int]
    empty: tuple[Frame, ...] = ()

    @property
    def shares_labels(self) -> bool:
        return shares_labels(self.picture, self.recipe)

    @property
    def distinct(self) -> dict[Frame, Any]:
        """The `frames`, but only the first channel's if all channels have one result."""
        is_one = self.recipe.method.mixes_channels
        return {own: x for own, x in self.frames.items() if not (is_one and own.channel)}

    def place(self, frame: Frame) -> str:
        """Words for one of the `distinct` frames."""
        if self.recipe.method.mixes_channels:
            return f"time {frame.time}" * (self.picture.size("T") > 1)
        return frame_name(self.picture, frame)

    @property
    def unreached(self) -> int:
        """How many frames a stopped run did not get to."""
        return len(frames_of(self.picture)) - len(self.frames) - len(self.empty)

    @property
    def stop_reason(self) -> StopReason:
        reasons = [result.stop_reason for result in self.frames.values()]
        return StopReason.worst([*reasons, *[StopReason.INTERRUPTED] * bool(self.unreached)])

    @property
    def converged(self) -> bool:
        return self.stop_reason == StopReason.CONVERGED

    @property
    def notes(self) -> tuple[Note, ...]:
        """Each sentence once, with its frame unless all have it."""
        where: dict[Note, list[Frame]] = {}
        for frame, result in sorted(self.distinct.items()):
            for note in result.notes:
                where.setdefault(note, []).append(frame)
        notes = []
        for note, (first, *others) in list(where.items())[:MAX_NOTES]:
            place = self.place(first) + f" and {len(others)} more" * bool(others)
            is_common = len(others) + 1 == len(self.distinct)
            notes.append(note if is_common else Note(note.code, f"At {place}: {note}"))
        lacking = self.unreached
        unfinished = [
            Note("frames-unreached", f"Frames that were not reached, and are 0: {lacking}.")
        ] * bool(lacking)
        if self.empty:
            unfinished.append(
                Note(
                    "frames-empty",
                    f"Frames that are all masked or missing, and are 0: {len(self.empty)}.",
                )
            )
        return (*self.picture.notes, *unfinished, *notes)

    @property
    def references(self) -> list[Any]:
        """The result that each channel's settings were learnt from."""
        return [self.frames[Frame(time, own)] for own, time in sorted(self.reference.items())]

    def stacked(self, field: str | Callable[[Any], NDArray[Any]], shared: bool = False) -> Picture:
        """A field of every frame, such as "image", with the input's axes and voxel size.

        Labels, contours and any ``shared`` field have no C axis if the channels share them. Sources
        take the place of the channels that they were unmixed from.
        """
        shared = self.shares_labels and (shared or field in ("labels", "contours"))
        read = attrgetter(field) if isinstance(field, str) else field
        arrays = {frame: read(result) for frame, result in self.distinct.items()}
        if self.recipe.method.mixes_channels:
            return stacked_sources(arrays, self.picture, self.references[0].names)
        return stacked(arrays, self.picture, channels=not shared)

    @property
    def image(self) -> NDArray[Any]:
        return self.stacked("image").data

    @property
    def variance(self) -> NDArray[Any]:
        return self.stacked("variance").data

    @property
    def labels(self) -> NDArray[Any]:
        return self.stacked("labels").data

    @property
    def class_count(self) -> int:
        return max(len(result.class_means) for result in self.frames.values())

    def probability(self, label: int) -> Picture:
        def read(result: Any) -> NDArray[Any]:
            has = label <= len(result.probabilities)
            return result.probabilities[label - 1] if has else np.zeros_like(result.image)

        return self.stacked(read, shared=True)

    def psf(self) -> Picture:
        """The PSF of each channel, as (C,) (Z,) Y, X."""
        return psf_picture(
            [result.psf for result in self.references], self.picture, self.recipe.by_plane
        )


def shares_labels(picture: Picture, recipe: Recipe) -> bool:
    wanted = picture.rgb if recipe.share_labels is None else recipe.share_labels
    return wanted and recipe.method.has_labels and picture.size("C") > 1


def psf_picture(psfs: Sequence[Psf], like: Picture, by_plane: bool = False) -> Picture:
    """PSFs for the channels of a picture, on one support. Those that vary lie along T."""
    stacks = [*map(psfs_of, psfs)]
    support = np.max([psf.shape for psf in psfs], axis=0)
    data = np.zeros((max(map(len, stacks)), len(psfs), *support), np.float32)
    for channel, own in enumerate(stacks):
        data[: len(own), channel] = [centred_on(psf, support) for psf in own]
    # A flat PSF that serves a whole stack stays 3-D, or it would ask for plane by plane.
    data = data[:, :, 0] if by_plane and data.ndim == 5 else data
    axes = "T" * (len(data) > 1) + "C" * (len(psfs) > 1) + "ZYX"[2 - data.ndim :]
    data = data.squeeze(tuple(axis for axis in (0, 1) if data.shape[axis] == 1))
    names = like.channel_names[: len(psfs)] if "C" in axes else ()
    return Picture(data, axes, channel_names=names).with_spacing(like.stated_spacing, like.unit)


def recipe_of(result: Result | Series, learnt: bool = False) -> Recipe:
    """The recipe that repeats a result. A mask and strokes belong to one image and are not in it.

    With ``learnt``, it holds the PSF, classes and camera that were found, so that the next image
    is treated alike.
    """
    if isinstance(result, Result) and result.channel_axis is not None:
        axes = list("ZYX"[1 - result.image.ndim :])
        axes.insert(result.channel_axis % result.image.ndim, "C")
        each = [recipe_of_result(own, learnt) for own in result.channels or (result,)]
        channels, estimates = [own.channels[0] for own in each], [own.estimates[0] for own in each]
        recipe = replace(each[0], channels=channels, estimates=estimates)
        return replace(recipe, axes="".join(axes), share_labels=bool(result.channels) or None)
    if not isinstance(result, Series):
        return recipe_of_result(result, learnt)
    picture, references = result.picture, result.references
    recipe = replace(
        result.recipe,
        axes=picture.axes,
        spacing=picture.stated_spacing,
        unit=picture.unit,
        share_labels=result.shares_labels if picture.size("C") > 1 else result.recipe.share_labels,
        estimates=tuple(estimates_of(own, picture.depth_assumed) for own in references),
        versions=references[0].setup.versions,
    )
    if learnt:
        recipe = recipe.having_learnt(references)
    if learnt and picture.depth_assumed:
        recipe = replace(recipe, channels=[own.with_psf_depth(None) for own in recipe.channels])
    return recipe
