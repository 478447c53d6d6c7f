"""Everything that decides a result besides the image: to repeat a run, or to apply it to others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core.validation import InputError, check_choice, checked_stated
from ..files.picture import Picture, StatedVoxel, as_voxel, axes_agree, check_axes
from ..files.units import LENGTHS, in_unit
from ..methods.inputs import versions
from ..methods.registry import solver_for
from ..methods.result import Channel, Result
from ..methods.solver import Solver
from ..models.options import Options
from .counting import ObjectOptions
from .inspecting import InspectionOptions


@dataclass(frozen=True, eq=False)
class Recipe:
    """A solver's options, and how to apply it to an image with any axes.

    Attributes
    ----------
    options
        Their type chooses the solver.
    channels
        One for all of the image's channels, or one for each.
    axes, spacing, unit
        The roles of the axes and the voxel size along z, y and x, for an image that does not
        state them. With ``override_axes`` or ``override_spacing`` they replace what it states.
        The size along z is None if it is not known.
    by_plane
        Treat the planes of a stack as separate images.
    share_labels
        Whether the channels are segmented together. None does so for colour images.
    tile_shape
        As for `segment`, along the frames' (z,) y and x.
    objects
        How `measure_series` and the command measure objects. With None, the command measures none.
    inspection
        What `inspect_series` and the command measure of a part, and the limits that it must meet.
    across_time
        Denoise each frame of a 2-D time series with the help of its neighbours.
    estimates, versions
        A record of the run that the recipe came from. They do not affect a replay.
    """

    options: Options
    channels: Sequence[Channel] = (Channel(),)
    axes: str | None = None
    spacing: StatedVoxel | None = None
    unit: str | None = None
    override_axes: bool = False
    override_spacing: bool = False
    by_plane: bool = False
    share_labels: bool | None = None
    tile_shape: Sequence[int] | None = None
    estimates: Sequence[Mapping[str, Any]] = ()
    versions: Mapping[str, str] = field(default_factory=versions)
    objects: ObjectOptions | None = None
    across_time: bool = False
    inspection: InspectionOptions | None = None

    def __post_init__(self) -> None:
        if self.axes is not None:
            if not isinstance(self.axes, str):
                raise InputError(f"The axes must be letters such as 'ZYX', not {self.axes!r}.")
            object.__setattr__(self, "axes", self.axes.strip().upper())
            check_axes(self.axes, (1,) * len(self.axes))
        if self.spacing is not None:
            object.__setattr__(self, "spacing", checked_stated(self.spacing, 3))
        if self.unit is not None:
            check_choice("The unit", self.unit, LENGTHS)
        if self.tile_shape is not None:
            if np.ndim(self.tile_shape) != 1:
                raise InputError(f"tile_shape needs a length for each axis: not {self.tile_shape}.")
            object.__setattr__(self, "tile_shape", tuple(np.array(self.tile_shape).tolist()))
        if self.objects is not None and not self.method.has_labels:
            raise InputError("Only a recipe that segments can measure objects.")
        if self.inspection is not None and not self.method.has_labels:
            raise InputError("Only a recipe that segments can inspect a part.")
        if self.across_time and not self.method.links_frames:
            raise InputError("Only a recipe that denoises can use neighbouring time points.")
        if not self.channels:
            raise InputError("A recipe needs one entry under channels, or one for each channel.")

    @property
    def method(self) -> Solver[Any, Any]:
        return solver_for(self.options)

    @property
    def solver(self) -> str:
        """The name of its method."""
        return self.method.name

    @property
    def estimates_psf(self) -> bool:
        return self.method.estimates_psf(self.channels)

    def corrected(
        self, picture: Picture, axes: str | None, spacing: StatedVoxel | None, unit: str | None
    ) -> "Recipe":
        """With the axes and the voxel size that a user gives for a picture, or None for either.

        They replace those of other images only if they contradict this one.
        """
        recipe = self
        if axes is not None:
            axes = axes.strip().upper()
            agrees = axes_agree(picture.suited_to(axes).axes, axes)
            recipe = replace(recipe, axes=axes, override_axes=not agrees)
        if spacing is not None:
            if axes is not None and len(axes) == len(picture.axes):
                picture = picture.with_axes(axes)
            differs = (spacing, unit) != (picture.stated_spacing, picture.unit)
            recipe = replace(recipe.in_unit(unit), spacing=spacing, unit=unit)
            recipe = replace(recipe, override_spacing=differs and picture.spacing is not None)
        return recipe

    def for_voxel(self, theirs: StatedVoxel | None, unit: str | None) -> "Recipe":
        """With the PSFs' voxel sizes in the unit of an image that has this voxel size."""
        own = self.spacing
        if self.unit and unit:
            return self.in_unit(unit)

        # With no common unit, a PSF keeps its size in pixels.
        def sizes(given: Any) -> Any:
            if not (given and theirs):
                return None
            along = zip(given, theirs[-len(given) :], (own or theirs)[-len(given) :], strict=True)
            return tuple(size and new and old and size * (new / old) for size, new, old in along)

        channels = [replace(c, psf_spacing=sizes(c.psf_spacing)) for c in self.channels]
        return replace(self, channels=channels, spacing=theirs, unit=unit)

    def in_unit(self, unit: str | None) -> "Recipe":
        """With the voxel sizes of the image and the PSFs in another unit, if both are known."""
        own = self.unit
        if own is None or unit is None:
            return replace(self, unit=own or unit)
        channels = [
            replace(c, psf_spacing=in_unit(c.psf_spacing, own, unit)) for c in self.channels
        ]
        return replace(self, channels=channels, spacing=in_unit(self.spacing, own, unit), unit=unit)

    def with_psfs(self, blurs: Sequence[Channel]) -> "Recipe":
        """With the PSFs of other channels: one for all, or one for each."""
        count = max(len(blurs), len(self.channels))
        pairs = zip(for_each(self.channels, count), for_each(blurs, count), strict=True)
        channels = [replace(own, psf=new.psf, psf_spacing=new.psf_spacing) for own, new in pairs]
        return replace(self, channels=channels)

    def having_learnt(self, results: Sequence[Result]) -> "Recipe":
        """With the PSF, classes and camera that each channel's result found, held for the next."""
        options, channels = self.method.holding(results[0]), tuple(own.learnt() for own in results)
        by_plane = all(result.setup.by_plane for result in results)
        return replace(self, options=options, channels=channels, by_plane=by_plane)


def for_each(channels: Sequence[Channel], count: int) -> list[Channel]:
    """An entry for each of ``count`` channels."""
    if len(channels) not in (1, count):
        raise InputError(
            f"PSFs or classes are given for {len(channels)} channels, not for {count}."
        )
    return [*channels] * (count // len(channels))


def estimates_of(result: Result, depth_assumed: bool = False) -> dict[str, Any]:
    """What a run found, as plain numbers. Without a known depth, the blur has no width along z."""
    found = result.estimates()
    if depth_assumed and "psf_fwhm" in found:
        found["psf_fwhm"][0] = None
    return found


def recipe_of_result(result: Result, learnt: bool) -> Recipe:
    setup, ndim = result.setup, result.image.ndim
    recipe = Recipe(
        result.options,
        (Channel(setup.psf, setup.psf_spacing, setup.levels),),
        axes="ZYX"[-ndim:],
        spacing=as_voxel(setup.spacing),
        tile_shape=setup.tile_shape,
        by_plane=setup.by_plane,
        estimates=(estimates_of(result),),
        versions=setup.versions,
    )
    return recipe.having_learnt([result]) if learnt else recipe
