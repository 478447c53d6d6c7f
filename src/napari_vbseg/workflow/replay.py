"""Running a recipe on a picture, frame by frame. Nothing is blurred across channels."""

import math
from collections.abc import Generator, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial, reduce
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ..api import solver_steps
from ..core.arrays import Integers, Region, loaded
from ..core.memory import affordable_pixels
from ..core.steps import Step, finish
from ..core.validation import InputError, NothingObserved
from ..estimate.crops import places_of
from ..files.lazy import sliceable
from ..files.picture import UNKNOWN, Picture, with_named_axes
from ..files.reading import read_picture
from ..methods.solver import Data, Results
from ..tiling.stores import Destination
from .annotations import aligned, annotation_frame, shared_mask
from .frames import Frame, frame_name, frame_spacing, frame_view, reconstructed, settled
from .recipe import Recipe, for_each
from .recipe_file import recipe_to_json
from .series import Series, shares_labels

# What the results of all frames hold, and a stacked copy of a few of their fields.
BYTES_KEPT_PER_PIXEL = 50
MAX_SPAN_PIXELS = 1_000_000
# Classes are learnt on the best of the most varied time point, the last and the first.
PROBES = 3
# A tile whose sides the user gave spans this many time points, if they are solved together.
FRAMES_IN_TILE = 32


def _for_picture(recipe: Recipe, picture: Picture) -> Recipe:
    """With an entry for each channel, whose PSF's voxel size is in the picture's unit."""
    channels = list(recipe.for_voxel(picture.stated_spacing, picture.unit).channels)
    for n, channel in enumerate(channels):
        # Unless both distances between planes are known, they are taken to be the same.
        if picture.spacing and (picture.depth_assumed or None in (channel.psf_spacing or ())):
            channels[n] = channel.with_psf_depth(picture.spacing[0])
    return replace(recipe, channels=for_each(channels, picture.size("C")))


class _Replay:
    """Runs groups of channels: each alone, or all together if they share their labels."""

    def __init__(
        self, picture: Picture, recipe: Recipe, mask: Any, scribbles: Any, destination: Destination
    ) -> None:
        self.destination = destination
        self.picture, self.scribbles = picture, scribbles
        self.mask = shared_mask(mask, picture.axes)
        self.recipe = _for_picture(recipe, picture)
        self.series = Series(
            picture, recipe.for_voxel(picture.stated_spacing, picture.unit), {}, {}
        )
        self.earlier: dict[Frame, Any] = {}
        self.places: Integers | None = None
        self._empty = ""

    def _image(self, frame: Frame) -> Any:
        return frame_view(self.picture.data, self.picture.axes, frame)

    def _strokes(self, time: int, group: Sequence[int]) -> Any:
        frames = (Frame(time, channel) for channel in group)
        painted = [annotation_frame(self.scribbles, self.picture, own) for own in frames]
        return None if self.scribbles is None else reduce(np.maximum, painted)  # type: ignore[arg-type]

    def _solver(self, recipe: Recipe, time: int, group: Sequence[int]) -> Iterator[Step[Results]]:
        frame, solver = Frame(time, group[0]), recipe.method
        data = Data(
            [self._image(Frame(time, own)) for own in group],
            recipe.channels,
            frame_spacing(self.picture),
            annotation_frame(self.mask, self.picture, frame),
            self._strokes(time, group),
            recipe.by_plane,
            self.places,
        )
        steps = solver.continued(self.earlier[frame], data) if frame in self.earlier else None
        return steps or solver_steps(solver, data, recipe.tile_shape, self.destination)

    def _with(self, time: int, group: Sequence[int], results: Results) -> Series:
        if self.picture.size("T") > 1:
            # The solver's state is several times the size of a result.
            results = tuple(result.without_state() for result in results)
        frames = {Frame(time, own): result for own, result in zip(group, results, strict=True)}
        frames = {**self.series.frames, **frames}
        projects = self.recipe.method.projects
        return replace(
            self.series,
            picture=reconstructed(self.picture, frames) if projects else self.picture,
            frames=frames,
            reference={**dict.fromkeys(group, time), **self.series.reference},
        )

    def _solve(
        self, recipe: Recipe, time: int, group: Sequence[int]
    ) -> Generator[Step[Series], None, Results]:
        """No results if the frame is one of several time points and has nothing to solve."""
        place = frame_name(self.picture, Frame(time, group[0]))
        place = f"time {time}" * (self.picture.size("T") > 1) if len(group) > 1 else place

        # Later frames must not show up in an estimate that is built later.
        so_far = partial(copy(self)._with, time, group)
        try:
            for step in self._solver(recipe, time, group):
                stage = f"{step.stage} ({place})" if place else step.stage
                yield replace(step.then(so_far), stage=stage)
        except InputError as error:
            if isinstance(error, NothingObserved) and self.picture.size("T") > 1:
                self._empty = f"At {place}: {error}"
                return ()
            raise InputError(f"At {place}: {error}" if place else str(error)) from error
        assert step.estimate is not None
        return step.estimate()

    def _probes(self, group: Sequence[int]) -> tuple[list[int], int]:
        """The time points in the order in which to learn from them, and how many are painted."""
        times = range(self.picture.size("T"))
        if len(times) == 1:
            return [0], 0
        painted = (
            []
            if self.scribbles is None
            else [t for t in times if loaded(self._strokes(t, group)).any()]
        )
        spans = [_span(self._image(Frame(time, group[0]))) for time in times]
        return list(dict.fromkeys([*painted, int(np.argmax(spans)), times[-1], *times])), len(
            painted
        )

    def _learn(
        self, recipe: Recipe, group: Sequence[int]
    ) -> Generator[Step[Series], None, tuple[int, Results]]:
        """Of a few time points, one whose strokes teach or else that shows most materials."""
        (probes, painted), tried = self._probes(group), dict[int, Results]()
        for time in probes:
            if not (results := (yield from self._solve(recipe, time, group))):
                continue
            tried[time] = results
            if len(tried) >= (
                painted or (1 if recipe.method.is_conclusive(results[0]) else PROBES)
            ):
                break
        if not tried:
            raise InputError(self._empty)
        best = max(
            tried, key=lambda t: (tried[t][0].is_taught, sum(map(len, tried[t][0].materials)))
        )
        return best, tried[best]

    def _across_time(self, recipe: Recipe, channel: int) -> Iterator[Step[Series]]:
        """Solve a channel's frames as the planes of one volume, a pixel's width apart."""
        picture, before = self.picture, self.series
        frames = [Frame(time, channel) for time in range(picture.size("T"))]
        if picture.size("Z") > 1:
            raise InputError(
                "Neighbouring time points can be used only in a series of 2-D images. "
                "Turn that option off for a series of stacks."
            )
        shape, spacing = self._image(frames[0]).shape, frame_spacing(picture)

        def volume(planes: Sequence[Any]) -> Any:
            return np.stack([plane[(0,) * (len(shape) - 2)] for plane in planes])

        def series(results: Results) -> Series:
            (whole,) = results
            setup = replace(whole.setup, spacing=spacing, tile_shape=recipe.tile_shape)
            found = {
                frame: replace(
                    whole,
                    setup=setup,
                    **{n: getattr(whole, n)[frame.time].reshape(shape) for n in solver.fields},
                )
                for frame in frames
            }
            reference = {**before.reference, channel: 0}
            return replace(before, frames={**before.frames, **found}, reference=reference)

        masks = [annotation_frame(self.mask, picture, frame) for frame in frames]
        data = Data(
            [volume([self._image(frame) for frame in frames])],
            recipe.channels,
            spacing and (min(spacing[-2:]), *spacing[-2:]),
            None if self.mask is None else volume(masks),
        )
        solver, sides = recipe.method, recipe.tile_shape
        tile_shape = sides and (FRAMES_IN_TILE, *sides[-2:])
        for step in solver_steps(solver, data, tile_shape, self.destination):
            yield step.then(series)
        assert step.estimate is not None
        self.series = series(step.estimate())

    def group_steps(self, group: Sequence[int]) -> Iterator[Step[Series]]:
        """Learn on one time point, and hold what was learnt for the others."""
        recipe = replace(self.recipe, channels=[self.recipe.channels[own] for own in group])
        if recipe.across_time and self.picture.size("T") > 1:
            yield from self._across_time(recipe, *group)
            return
        reference, best = yield from self._learn(recipe, group)
        self.series = self._with(reference, group, best)
        recipe = recipe.having_learnt(best)
        for time in (time for time in range(self.picture.size("T")) if time != reference):
            if results := (yield from self._solve(recipe, time, group)):
                self.series = self._with(time, group, results)
            else:
                empty = (*self.series.empty, *(Frame(time, own) for own in group))
                self.series = replace(self.series, empty=empty)


def _span(image: Any) -> float:
    """The range of a frame without its hot pixels and most of its noise."""
    step = max(2, round(math.sqrt(math.prod(image.shape) / MAX_SPAN_PIXELS)))
    values = np.nan_to_num(
        loaded(image[..., ::step, ::step]).astype(np.float32), posinf=0, neginf=0
    )
    return float(np.ptp(ndimage.median_filter(values, 3, axes=(-2, -1))))


def is_revisable(previous: Series, picture: Picture, recipe: Recipe) -> bool:
    """Whether a rerun can start from the state of a ``previous`` one: only labelling differs."""

    def decisive(picture: Picture, recipe: Recipe) -> Any:
        bare = Recipe(
            recipe.method.decisive_options(),
            _for_picture(recipe, picture).channels,
            by_plane=recipe.by_plane,
            tile_shape=recipe.tile_shape,
        )
        return recipe_to_json(bare), picture.axes, picture.spacing, shares_labels(picture, recipe)

    return (
        recipe.solver == previous.recipe.solver
        and all(map(recipe.method.can_continue, previous.frames.values()))
        and tuple(picture.data.shape) == tuple(previous.picture.data.shape)
        and decisive(picture, recipe) == decisive(previous.picture, previous.recipe)
    )


def recipe_steps(
    picture: Picture,
    recipe: Recipe,
    mask: Picture | ArrayLike | None = None,
    scribbles: Picture | ArrayLike | None = None,
    previous: Series | None = None,
    destination: Destination | None = None,
    region: Region | None = None,
) -> Iterator[Step[Series]]:
    """`run_recipe`, step by step. It starts from a ``previous`` result where it can.

    If the picture is a ``region`` of a larger one, a PSF's positions are those in the larger.
    """
    stored_axes, picture = picture.axes, settled(picture, recipe)
    if scribbles is not None and not recipe.method.has_labels:
        raise InputError("Only a segmentation takes scribbles.")
    mask = aligned(mask, picture, "mask", stored_axes)
    scribbles = aligned(scribbles, picture, "scribbles", stored_axes)
    calibration: dict[str, Any] = {"unit": picture.unit, "depth_assumed": picture.depth_assumed}
    destination = replace(destination or Destination(), **calibration)
    if math.prod(picture.data.shape) > affordable_pixels(BYTES_KEPT_PER_PIXEL):
        destination = replace(destination, always=True)
    if destination.always:
        needed = recipe.method.result_bytes(tuple(picture.data.shape))
        destination.check_room(needed, picture.size("T") * picture.size("C"))
    replay = _Replay(picture, recipe, mask, scribbles, destination)
    if region is not None:
        parts = dict(zip(picture.axes, region, strict=False))
        replay.places = places_of([tuple(parts.get(role, slice(0, 1)) for role in "ZYX")])
    channels = range(picture.size("C"))
    if previous and is_revisable(previous, picture, recipe):
        replay.earlier = dict(previous.frames)
    is_joint = shares_labels(picture, recipe) or recipe.method.mixes_channels
    for group in [channels] if is_joint else [[own] for own in channels]:
        yield from replay.group_steps(group)
    yield Step("Done", 1.0, lambda: replay.series)


def run_recipe(
    recipe: Recipe,
    image: Picture | ArrayLike | str | PathLike[str],
    *,
    mask: Picture | ArrayLike | None = None,
    scribbles: Picture | ArrayLike | None = None,
    store: str | PathLike[str] | None = None,
) -> Series:
    """Apply a recipe to an array, a `Picture` or a file, with any of the axes T, C, Z, Y and X.

    Each channel has its own PSF. Over time, the PSF, classes and camera are learnt once, so class
    numbers mean the same in every frame. ``mask`` and ``scribbles`` have the image's shape, and may
    lack the axes along which they are the same; a `Picture` or an xarray is matched by the names of
    its axes. With a ``store``, each frame's results go into a folder within it, as for `segment`.
    """
    if isinstance(image, str | PathLike):
        image = read_picture(image)
    image, mask, scribbles = map(with_named_axes, (image, mask, scribbles))
    if not isinstance(image, Picture):
        data = sliceable(image)
        stated = recipe.axes if len(recipe.axes or "") == data.ndim else None
        image = Picture(data, stated or UNKNOWN * (data.ndim - 2) + "YX")
    destination = None if store is None else Destination(always=True, within=Path(store).absolute())
    return finish(recipe_steps(image, recipe, mask, scribbles, None, destination))
