"""The one interface of the solvers. Tiling, recipes, widgets and commands know no other."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..backend import device_named
from ..core.arrays import Floats, Integers, Shape, is_lazy, unwrapped
from ..core.memory import MAX_WHOLE_PIXELS, affordable_pixels
from ..core.steps import Step, Work, as_substep
from ..core.validation import InputError
from ..models.options import Options
from ..operators.psf import Widths
from ..operators.varying_blur import extra_bytes
from .inputs import Inputs, Reading, read_inputs
from .result import Channel, Result

# One result for each channel.
Results = tuple[Any, ...]
# The shape and type of each array of a result, and those arrays.
Layout = Mapping[str, tuple[Shape, Any]]
Fields = Mapping[str, NDArray[Any]]
# What is kept of a tile besides its arrays.
Tally = dict[str, Any]

# Of the memory that a tile may take, an image that is solved whole may take more, as nothing is
# kept beside it.
WHOLE_OVER_TILE = 1.5


@dataclass(frozen=True)
class Data:
    """What a solver is given: an image for each channel, and the arguments of `segment`.

    A part of a larger image has the ``places`` of `Observation`.
    """

    images: Sequence[Any]
    channels: Sequence[Channel]
    spacing: Widths | None = None
    mask: Any = None
    scribbles: Any = None
    by_plane: bool = False
    places: Integers | None = None

    def __post_init__(self) -> None:
        first = self.images[0]
        object.__setattr__(self, "images", [unwrapped(image, first) for image in self.images])
        for name in ("mask", "scribbles"):
            object.__setattr__(self, name, unwrapped(getattr(self, name), first))
        shapes = sorted({np.shape(image) for image in self.images})
        if len(shapes) != 1:
            raise InputError(f"The channels must have one shape, not {shapes}.")

    @property
    def shape(self) -> Shape:
        return np.shape(self.images[0])

    def memory(self, bytes_per_pixel: float) -> float:
        """That of all channels for a pixel, if one with an even blur takes ``bytes_per_pixel``."""
        return sum(bytes_per_pixel + extra_bytes(own.psf) for own in self.channels)

    def inputs(self, bytes_per_pixel: float) -> list[Inputs]:
        """Each channel, checked and prepared."""
        geometry: dict[str, Any] = {"spacing": self.spacing, "by_plane": self.by_plane}
        geometry["places"] = self.places
        memory = self.memory(bytes_per_pixel)
        return [
            read_inputs(
                image, own.psf, memory, mask=self.mask, psf_spacing=own.psf_spacing, **geometry
            )
            for image, own in zip(self.images, self.channels, strict=True)
        ]


class Calibration(Protocol):
    """The model that was learnt on a sample of an image, to be held fixed for each of its tiles.

    It is a tree of frozen dataclasses that hold only arrays and numbers, so it can be saved.
    """

    @property
    def readings(self) -> Sequence[Reading]:
        """How each channel is normalised, and its PSF."""

    @property
    def halo(self) -> Floats:
        """How many pixels a tile's edge disturbs, along z, y and x."""


OwnOptions = TypeVar("OwnOptions", bound=Options)
OwnCalibration = TypeVar("OwnCalibration", bound=Calibration)


@dataclass(frozen=True)
class Solver(ABC, Generic[OwnOptions, OwnCalibration]):
    """A method with its ``options``.

    Attributes
    ----------
    name
        As in recipes and on the command line.
    fields
        The float32 arrays that each channel's result has.
    outputs, extras
        The images that show a result: always, and on request.
    has_labels
        Whether it gives classes. It then takes scribbles, and channels that share their labels.
    mixes_channels
        Whether all channels have one result, whose images have a first axis of sources.
    projects
        Whether its input is a sinogram. A voxel size is then that of the result.
    links_frames
        Whether it may take the frames of a time series as the planes of one volume.
    """

    name: ClassVar[str]
    options_type: ClassVar[type[Any]]
    fields: ClassVar[tuple[str, ...]]
    outputs: ClassVar[tuple[str, ...]]
    extras: ClassVar[tuple[str, ...]]
    has_labels: ClassVar[bool] = False
    mixes_channels: ClassVar[bool] = False
    links_frames: ClassVar[bool] = False
    projects: ClassVar[bool] = False

    options: OwnOptions

    @abstractmethod
    def steps(self, data: Data) -> Generator[Step[Results], None, OwnCalibration]:
        """Solve an image in one piece."""

    @abstractmethod
    def solve(
        self, calibration: OwnCalibration, inputs: Mapping[int, Inputs], scribbles: Any
    ) -> Sequence[Result]:
        """Solve the channels of one tile that have ``inputs``, with the model held."""

    @property
    @abstractmethod
    def bytes_per_pixel(self) -> float:
        """The peak memory of one channel on the padded grid."""

    def calibrate(self, sample: Data) -> Work[tuple[Results, OwnCalibration]]:
        """The results for a sample, and the model. Its steps have no estimate of the image."""
        results, calibration = yield from as_substep(self.steps(sample), " on a sample")
        return tuple(own.without_state() for own in results), calibration

    @property
    def affordable_pixels(self) -> float:
        """How many fit in the memory of both the host and the device."""
        device = device_named(self.options.device)
        return affordable_pixels(self.bytes_per_pixel, device.free_bytes())

    def is_whole(self, data: Data) -> bool:
        """Whether an image is best solved in one piece."""
        pixels = len(data.images) * math.prod(data.shape)
        if pixels > MAX_WHOLE_PIXELS and (self.has_labels or is_lazy(data.images[0])):
            return False
        needed = math.prod(data.shape) * data.memory(self.bytes_per_pixel)
        return needed <= WHOLE_OVER_TILE * self.affordable_pixels * self.bytes_per_pixel

    def layout(
        self, shape: Shape, channels: int = 1, calibration: OwnCalibration | None = None
    ) -> Layout:
        """The arrays of an image's results. Without a ``calibration``, their sizes are a guess."""
        own = (channels, *shape) if channels > 1 else shape
        return dict.fromkeys(self.fields, (own, np.float32))

    def result_bytes(self, shape: Shape, channels: int = 1) -> int:
        arrays = self.layout(shape, channels).values()
        return sum(math.prod(own) * np.dtype(dtype).itemsize for own, dtype in arrays)

    def shared_fields(
        self, calibration: OwnCalibration, channels: Sequence[Fields], tile: Data
    ) -> Fields:
        """The arrays of a tile that its ``channels`` have in common."""
        return {}

    def tally(self, fields: Fields) -> Tally:
        """What `totals` needs to know of a tile's core."""
        return {}

    def totals(self, result: Any, tallies: Sequence[Tally], image: Any) -> Any:
        """A tiled ``result``, with the figures of the whole ``image`` in place of the sample's."""
        return result

    def estimates_psf(self, channels: Sequence[Channel]) -> bool:
        return False

    def holding(self, result: Any) -> Options:
        """The options with which what a ``result`` has `learnt` is held for another image."""
        return self.options

    def can_continue(self, result: Any) -> bool:
        """Whether a rerun of the same image can start from the state of this ``result``."""
        return False

    def continued(self, result: Any, data: Data) -> Iterator[Step[Results]] | None:
        """The steps of such a rerun; None if the ``data`` are no longer those of the result."""
        return None

    def decisive_options(self) -> Options:
        """The options, less those that a continued run may change."""
        return self.options

    def is_conclusive(self, result: Any) -> bool:
        """Whether a time point has shown all that there is to learn, so that no other is tried."""
        return True


def alone(result: Result) -> Results:
    """The results of one channel."""
    return (result,)
