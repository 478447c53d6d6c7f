"""Each solver's options, which are the only home of its defaults."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any, Literal, get_args

import numpy as np

from ..core.validation import (
    MAX_ITERATIONS,
    InputError,
    check_choice,
    check_number,
    check_whole,
    checked_spectra,
    unbox_scalars,
)
from .geometry import MAX_SIDE, Geometry, frames_as_lists, geometry_from

Model = Literal["msg", "msgm", "mgp", "mgmp", "auto"]
MODELS: tuple[Model, ...] = ("msg", "msgm", "mgp", "mgmp")
SegmentationMethod = Literal["vb", "gibbs"]

# More materials than this cannot be told apart by one grey value.
MAX_CLASSES = 16
# Time and memory grow with the square of the number of sources.
MAX_SOURCES = 16
# Reruns and tiles stop at this many times the tolerance. Going on takes four to six times as long,
# and changes a rerun's errors by a tenth at most, either way, and a tile's by under 1%.
LOOSE_TOLERANCE = 100.0
# The English paper's names for two of the French paper's models.
OTHER_NAMES = {"mig": "mgp", "mgm": "mgmp"}

DeconvolutionPrior = Literal["edges", "first-differences", "second-differences"]
DeconvolutionMethod = Literal["vb", "em", "jmap"]
Preset = Literal["edges", "paper"]

DeviceName = Literal["auto", "cpu", "cuda"]

PoissonPrior = Literal["edges", "icar"]
Integration = Literal["mode", "ccd", "grid"]


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


@dataclass(frozen=True)
class SegmentOptions:
    """See `segment` for the meaning of each."""

    n_classes: int | None = None
    model: Model = "mgp"
    method: SegmentationMethod = "vb"
    potts: float | None = None
    shading: bool = True
    max_iterations: int = 100
    tolerance: float = 1e-4
    sweeps: int = 500
    seed: int = 0
    names: Sequence[str] = ()
    merge: Sequence[Sequence[int]] = ()
    device: DeviceName = field(default="auto", kw_only=True)

    def __post_init__(self) -> None:
        unbox_scalars(self)
        if isinstance(self.model, str):
            name = self.model.lower()
            object.__setattr__(self, "model", OTHER_NAMES.get(name, name))
        check_choice("device", self.device, get_args(DeviceName))
        check_choice("model", self.model, get_args(Model))
        check_choice("method", self.method, get_args(SegmentationMethod))
        if (self.method, self.device) == ("gibbs", "cuda"):
            raise InputError('The Gibbs sampler runs only on the device "cpu".')
        if self.n_classes is not None:
            check_whole("n_classes", self.n_classes, 1, MAX_CLASSES)
        check_whole("max_iterations", self.max_iterations, 1, MAX_ITERATIONS)
        check_whole("sweeps", self.sweeps, 1, MAX_ITERATIONS)
        check_whole("seed", self.seed, 0, 2**63)
        check_number("tolerance", self.tolerance)
        if self.potts is not None:
            check_number("potts", self.potts)
        if not _is_list(self.names) or not all(isinstance(name, str) for name in self.names):
            raise InputError(f"names must be a list with a text for each class: not {self.names}.")
        if not _is_list(self.merge) or not all(map(_is_list, self.merge)):
            raise InputError(f"merge must list groups of classes, as [(2, 3)]: not {self.merge}.")
        for label in chain(*self.merge):
            check_whole("A class to merge", label, 1, self.n_classes or MAX_CLASSES)
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "merge", tuple(tuple(map(int, group)) for group in self.merge))

    @property
    def labels_interact(self) -> bool:
        """Whether the labels form a Potts field, as they do until "auto" has chosen."""
        return self.model not in ("msg", "msgm")

    @property
    def pixels_interact(self) -> bool:
        """Whether the pixels of a class form a Gauss-Markov field."""
        return self.model in ("msgm", "mgmp")


def with_loose_tolerance(options: SegmentOptions) -> SegmentOptions:
    """The options for a rerun or a tile, unless their tolerance is as loose already."""
    is_hasty = options.tolerance >= LOOSE_TOLERANCE * SegmentOptions.tolerance
    return options if is_hasty else replace(options, tolerance=LOOSE_TOLERANCE * options.tolerance)


@dataclass(frozen=True)
class DeconvolveOptions:
    """See `deconvolve` for the meaning of each."""

    prior: DeconvolutionPrior = "edges"
    method: DeconvolutionMethod = "vb"
    adaptive_noise: bool = True
    floor: bool = True
    max_iterations: int = 100
    tolerance: float = 2e-3
    device: DeviceName = field(default="auto", kw_only=True)

    def __post_init__(self) -> None:
        unbox_scalars(self)
        check_choice("device", self.device, get_args(DeviceName))
        check_choice("prior", self.prior, get_args(DeconvolutionPrior))
        check_choice("method", self.method, get_args(DeconvolutionMethod))
        check_whole("max_iterations", self.max_iterations, 1, MAX_ITERATIONS)
        check_number("tolerance", self.tolerance)


@dataclass(frozen=True)
class MyopicOptions(DeconvolveOptions):
    """See `deconvolve_myopic`."""

    preset: Preset = "edges"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("preset", self.preset, get_args(Preset))


@dataclass(frozen=True)
class PoissonOptions:
    """See `denoise_poisson` for the meaning of each."""

    gain: float | None = None
    offset: float | None = None
    read_noise: float | None = None
    prior: PoissonPrior = "edges"
    integration: Integration = "mode"
    device: DeviceName = field(default="auto", kw_only=True)

    def __post_init__(self) -> None:
        unbox_scalars(self)
        check_choice("device", self.device, get_args(DeviceName))
        check_choice("prior", self.prior, get_args(PoissonPrior))
        check_choice("integration", self.integration, get_args(Integration))
        if self.gain is not None:
            check_number("The gain", self.gain, positive=True)
        if self.offset is not None:
            check_number("The offset", self.offset, signed=True)
        if self.read_noise is not None:
            check_number("The read noise", self.read_noise)


@dataclass(frozen=True)
class UnmixOptions:
    """See `unmix` for the meaning of each."""

    spectra: Sequence[Sequence[float]] | None = None
    n_sources: int | None = None
    names: Sequence[str] = ()
    offset: float | Sequence[float] | None = None
    max_iterations: int = 60
    tolerance: float = 0.012
    device: DeviceName = field(default="auto", kw_only=True)

    def __post_init__(self) -> None:
        unbox_scalars(self)
        if self.device not in ("auto", "cpu"):
            raise InputError('Unmixing runs only on the device "cpu".')
        count = self.n_sources
        if count is not None:
            check_whole("n_sources", count, 1, MAX_SOURCES)
        if self.spectra is not None:
            spectra = checked_spectra(self.spectra)
            if count not in (None, len(spectra)):
                raise InputError(f"n_sources is {count}, but there are {len(spectra)} spectra.")
            object.__setattr__(self, "spectra", tuple(map(tuple, spectra.tolist())))
            count = len(spectra)
        if not _is_list(self.names) or not all(isinstance(name, str) for name in self.names):
            raise InputError(f"names must be a list with a text for each source: not {self.names}.")
        if self.names and not len(set(self.names)) == len(self.names) == count:
            raise InputError("Give a different name for each of the spectra, or of n_sources.")
        object.__setattr__(self, "names", tuple(self.names))
        if self.offset is not None:
            offsets = np.array(self.offset, object).ravel().tolist()
            for own in offsets:
                check_number("The offset", own, signed=True)
            offset = float(offsets[0]) if len(offsets) == 1 else tuple(map(float, offsets))
            object.__setattr__(self, "offset", offset)
        check_whole("max_iterations", self.max_iterations, 1, MAX_ITERATIONS)
        check_number("tolerance", self.tolerance)


@dataclass(frozen=True)
class ReconstructOptions:
    """See `reconstruct` for the meaning of each."""

    geometry: Any = None
    slice_shape: Sequence[int] | None = None
    n_classes: int | None = None
    flats: Any = field(default=None, repr=False)
    darks: Any = field(default=None, repr=False)
    rings: bool = True
    hardening: bool = True
    max_iterations: int = 300
    tolerance: float = 1e-3
    device: DeviceName = field(default="auto", kw_only=True)

    def __post_init__(self) -> None:
        unbox_scalars(self)
        if self.device not in ("auto", "cpu"):
            raise InputError('A reconstruction runs only on the device "cpu".')
        if self.geometry is not None:
            object.__setattr__(self, "geometry", geometry_from(self.geometry))
        if self.slice_shape is not None:
            if np.shape(self.slice_shape) not in ((2,), (3,)):
                raise InputError(f"shape must be a height and a width, not {self.slice_shape!r}.")
            for side in self.slice_shape:
                check_whole("A side of the shape", side, 1, MAX_SIDE)
            object.__setattr__(self, "slice_shape", tuple(map(int, self.slice_shape)))
        if self.n_classes is not None:
            check_whole("n_classes", self.n_classes, 1, MAX_CLASSES)
        if self.darks is not None and self.flats is None:
            raise InputError("Darks need flats too: images of the open beam, or its one value.")
        for name in ("flats", "darks"):
            object.__setattr__(self, name, frames_as_lists(getattr(self, name), name))
        check_whole("max_iterations", self.max_iterations, 1, MAX_ITERATIONS)
        check_number("tolerance", self.tolerance)

    @property
    def beam(self) -> Geometry:
        if self.geometry is None:
            raise InputError("A reconstruction needs the scan's geometry: at least its angles.")
        return self.geometry


Options = SegmentOptions | DeconvolveOptions | PoissonOptions | UnmixOptions | ReconstructOptions


def without_device(options: Options) -> dict[str, Any]:
    """What is stored of some options. The device belongs to the machine that they are run on."""
    return {name: value for name, value in asdict(options).items() if name != "device"}
