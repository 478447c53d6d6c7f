"""The arguments that the solvers' commands share, and the recipe and batch that they describe."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, is_dataclass, replace
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Protocol

import numpy as np
import typer

from ..backend import device_named
from ..core.validation import InputError, checked_spacing
from ..files.picture import Picture, Voxel, as_voxel
from ..files.raw import RAW_TYPES, RawLayout
from ..files.reading import read_metadata, read_psf
from ..files.units import MICROMETRE, in_unit, length_unit
from ..methods.registry import SOLVERS
from ..methods.result import Channel
from ..operators.psf import FWHM_PER_SIGMA, gaussian_psf
from ..operators.varying_psf import VaryingPsf
from ..workflow.frames import psf_channels, settled, spatial_axes, with_spectra
from ..workflow.inputs import InputOptions
from ..workflow.recipe import Recipe
from ..workflow.recipe_file import load_recipe

IMAGE, RAW, BLUR, LARGE = "The images", "CT volumes", "The blur", "Large images"


def option(text: str, panel: str | None = None, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


def numbers(text: str, name: str, kind: Callable[[str], Any] = float) -> list[Any]:
    try:
        return [kind(part) for part in text.lower().replace("x", ",").split(",")]
    except ValueError:
        raise InputError(f"{name} must be numbers with commas between, not '{text}'.") from None


@dataclass(frozen=True)
class Common:
    inputs: Annotated[list[Path], typer.Argument(help="Image files, OME-Zarrs and folders.")]
    output: Annotated[Path, option("The folder for the results.", None, "--output", "-o")]
    recipe: Annotated[Path | None, option("Replay this recipe. Other options change it.")] = None
    zarr: Annotated[bool, option("Write OME-Zarr, not OME-TIFF.", None, "--zarr")] = False
    learnt: Annotated[
        bool, option("Also save a recipe with the estimated PSF and classes.", None, "--learnt")
    ] = False
    overwrite: Annotated[bool, option("Replace existing results.", None, "--overwrite")] = False
    series: Annotated[
        list[str] | None,
        option("Process only this image of a file. Give its name, or its number from 0.", IMAGE),
    ] = None
    axes: Annotated[str | None, option("The role of each axis, such as TCYX.", IMAGE)] = None
    spacing: Annotated[str | None, option("The voxel size: z,y,x or y,x.", IMAGE)] = None
    unit: Annotated[str | None, option("The unit of --spacing; um by default.", IMAGE)] = None
    by_plane: Annotated[bool | None, option("Treat planes as separate images.", IMAGE)] = None
    mask: Annotated[Path | None, option("Use only where this image is not 0.", IMAGE)] = None
    slices: Annotated[bool, option("Take each folder as one volume.", RAW, "--slices")] = False
    raw_shape: Annotated[str | None, option("The size of a .raw or .vol file: z,y,x.", RAW)] = None
    raw_type: Annotated[str | None, option(f"Its value type: {', '.join(RAW_TYPES)}.", RAW)] = None
    byte_order: Annotated[str, option("little (the default) or big.", RAW)] = RawLayout.byte_order
    header: Annotated[int, option("How many bytes to skip at its start.", RAW)] = RawLayout.header
    tile_shape: Annotated[str | None, option("Solve tiles of z,y,x or y,x pixels.", LARGE)] = None
    scheduler: Annotated[str | None, option("The address of a dask scheduler.", LARGE)] = None
    device: Annotated[str | None, option("cpu, or cuda for an NVIDIA GPU.", LARGE)] = None

    def input_options(self) -> InputOptions:
        series: list[int | str] = []
        for text in self.series or ():
            is_numbers = all(part.strip().isdecimal() for part in text.split(","))
            series += numbers(text, "--series", int) if is_numbers else [text]
        return InputOptions(self._raw_layout(), self.slices, series)

    def _raw_layout(self) -> RawLayout | None:
        if self.raw_shape is None and self.raw_type is None:
            return None
        if self.raw_shape is None or self.raw_type is None:
            raise InputError("A raw volume needs both --raw-shape and --raw-type.")
        shape = tuple(numbers(self.raw_shape, "--raw-shape", int))
        return RawLayout(shape, self.raw_type, self.byte_order, self.header)

    def cluster(self) -> AbstractContextManager[Any]:
        """While it is open, tiles are solved on the scheduler's workers."""
        if self.scheduler is None:
            return nullcontext()
        if find_spec("distributed") is None:
            raise InputError("--scheduler needs the package distributed: pip install distributed")
        from distributed import Client

        try:
            return Client(self.scheduler)
        except (OSError, ValueError) as error:
            raise InputError(f"No scheduler answers at {self.scheduler}: {error}") from error

    def base_recipe(self, solver: str, options: Mapping[str, Any]) -> Recipe:
        """The recipe file, if there is one, with the ``options`` that were given."""
        recipe = load_recipe(self.recipe) if self.recipe else Recipe(SOLVERS[solver].options_type())
        if recipe.solver != solver:
            raise InputError(f"This recipe is for `vbseg {recipe.solver}`.")
        given = {name: value for name, value in options.items() if value is not None}
        if self.device is not None:
            given["device"] = self.device
            device_named(self.device)
        by_plane = recipe.by_plane if self.by_plane is None else self.by_plane
        recipe = replace(recipe, options=replace(recipe.options, **given), by_plane=by_plane)
        if self.tile_shape is not None:
            recipe = replace(recipe, tile_shape=numbers(self.tile_shape, "--tile-shape", int))
        if self.unit is not None and self.spacing is None:
            raise InputError("--unit needs --spacing.")
        # Check them now, rather than once for each file.
        self._voxel_size()
        replace(recipe, axes=self.axes)
        return recipe

    def _voxel_size(self) -> tuple[Voxel | None, str | None]:
        if self.spacing is None:
            return None, None
        sizes, unit = numbers(self.spacing, "--spacing"), length_unit(self.unit or MICROMETRE)
        if unit is None:
            raise InputError(f"--unit must be a length such as um or mm, not '{self.unit}'.")
        return as_voxel(checked_spacing([sizes[-1]] * (3 - len(sizes)) + sizes, 3).tolist()), unit

    def recipe_for(self, recipe: Recipe, picture: Picture) -> Recipe:
        """With --axes and --spacing, which replace what a file or the recipe says."""
        voxel, unit = self._voxel_size()
        if not voxel or len(numbers(self.spacing or "", "")) != 2:
            return recipe.corrected(picture, self.axes, voxel, unit)
        # Given only y and x, the depth that the file or the recipe states stands, if there is one.
        before = settled(picture, recipe.corrected(picture, self.axes, None, None))
        depth, _, _ = in_unit(before.stated_spacing, before.unit, unit) or voxel
        if "Z" in before.axes and before.unit is None:
            depth = None
        return recipe.corrected(picture, self.axes, (depth, *voxel[1:]), unit)


def _psf_file(path: str) -> Callable[[str | None], list[Channel]]:
    """Read the file. What it returns gives its PSFs for an image with a unit."""
    picture, positions = read_psf(path), (read_metadata(path) or {}).get("positions")
    return functools.partial(psf_channels, picture, positions=positions)


def _varying(given: list[list[Channel]], positions: list[list[float]]) -> list[Channel]:
    """A PSF for each channel, from those that are ``given`` at each position."""
    if any(isinstance(channel.psf, VaryingPsf) for own in given for channel in own):
        raise InputError("A PSF file holds its own positions already. Leave out --psf-at.")
    if len({tuple(channel.psf_spacing for channel in own) for own in given}) > 1:
        raise InputError("With --psf-at, the PSFs must have the same channels and voxel size.")
    return [
        replace(own[0], psf=VaryingPsf([channel.psf for channel in own], positions))
        for own in zip(*given, strict=True)
    ]


class Instrument(Protocol):
    """Arguments that describe how the images were made, and the ``files`` that they name."""

    @property
    def files(self) -> list[Path]: ...

    def applier(self) -> Callable[[Recipe, Picture], Recipe]: ...


@dataclass(frozen=True)
class Blur:
    psf: Annotated[
        list[str] | None,
        option("A PSF file, or 'none' for no blur. Repeat it for each channel.", BLUR),
    ] = None
    fwhm: Annotated[
        list[str] | None,
        option(
            "A Gaussian blur's FWHM in pixels: one number or z,y,x. Repeat it by channel.", BLUR
        ),
    ] = None
    psf_at: Annotated[
        list[str] | None,
        option("Where each --psf or --fwhm holds, in pixels: z, or y,x, or z,y,x.", BLUR),
    ] = None

    @property
    def files(self) -> list[Path]:
        return [Path(own) for own in self.psf or () if own.lower() != "none"]

    def applier(self) -> Callable[[Recipe, Picture], Recipe]:
        """Read the PSFs once. What it returns puts them into a picture's recipe."""
        if self.psf and self.fwhm:
            raise InputError("Give --psf or --fwhm, not both.")
        widths = [np.array(numbers(own, "--fwhm")) for own in self.fwhm or ()]
        files = [None if own.lower() == "none" else _psf_file(own) for own in self.psf or ()]
        positions = [numbers(own, "--psf-at") for own in self.psf_at or ()]
        if positions and not 2 <= len(positions) == len(widths) + len(files):
            raise InputError("Give two or more of --psf or --fwhm, and one --psf-at for each.")

        def apply(recipe: Recipe, picture: Picture) -> Recipe:
            picture = settled(picture, recipe)
            recipe = recipe.for_voxel(picture.stated_spacing, picture.unit)
            ndim = 2 if recipe.by_plane else len(spatial_axes(picture.axes))
            sigmas = (own[-ndim:].squeeze() / FWHM_PER_SIGMA for own in widths)
            given = [[Channel(gaussian_psf(own, ndim=ndim))] for own in sigmas]
            given += [
                file(picture.unit) if file else [Channel(np.ones((1,) * ndim))] for file in files
            ]
            blurs = _varying(given, positions) if positions else [*chain(*given)]
            return recipe.with_psfs(blurs) if blurs else recipe

        return apply


@dataclass(frozen=True)
class Spectra:
    spectra: Annotated[Path | None, option("A CSV file with each source's spectrum.")] = None

    @property
    def files(self) -> list[Path]:
        return [self.spectra] if self.spectra else []

    def applier(self) -> Callable[[Recipe, Picture], Recipe]:
        """What it returns puts the spectra into a picture's recipe."""
        if self.spectra and not self.spectra.is_file():
            raise InputError(f"There is no file {self.spectra}.")

        def apply(recipe: Recipe, picture: Picture) -> Recipe:
            return with_spectra(recipe, picture, self.spectra) if self.spectra else recipe

        return apply


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass such as `Common` as one parameter, and typer its fields."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    spread = [
        inner.replace(kind=inner.KEYWORD_ONLY)
        for p in own
        for inner in (
            inspect.signature(p.annotation).parameters.values() if p.name in groups else [p]
        )
    ]

    @functools.wraps(command)
    def flat(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        try:
            command(**values)
        except InputError as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(2) from None

    flat.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    flat.__annotations__ = {p.name: p.annotation for p in spread}
    return flat
