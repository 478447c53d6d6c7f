"""What every solver is told of a channel, and what every result has."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..core.arrays import Floats
from ..core.notes import FITTED, Note
from ..core.steps import StopReason
from ..core.validation import InputError, checked_stated
from ..estimate.known_classes import checked_levels
from ..models.options import Options, PoissonOptions
from ..operators.psf import psf_fwhm
from .inputs import Setup

STATE_OUTDATED = Note(
    "saved-by-other-release",
    "This result was saved by another release, so its first revision fits the image again.",
)


@dataclass(frozen=True, eq=False)
class Channel:
    """What is known of one channel: the arguments of `segment` with these names, and its camera.

    ``camera`` is the gain and offset for Poisson denoising, where the options leave them open.
    If ``psf_spacing`` has None along z, the PSF's planes are as far apart as the image's.
    """

    psf: Any = None
    psf_spacing: Any = None
    levels: Any = None
    camera: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.levels is not None:
            object.__setattr__(self, "levels", checked_levels(self.levels, None))
        if np.ndim(self.psf) in (2, 3) and self.psf_spacing is not None:
            sizes = checked_stated(self.psf_spacing, np.ndim(self.psf))
            object.__setattr__(self, "psf_spacing", sizes)
        if self.camera is not None:
            if np.shape(self.camera) != (2,):
                raise InputError(f"A camera is its gain and its offset, not {self.camera!r}.")
            PoissonOptions(*self.camera)

    def with_psf_depth(self, depth: float | None) -> "Channel":
        """With another distance between the planes of a 3-D PSF."""
        sizes = self.psf_spacing or ()
        return replace(self, psf_spacing=(depth, *sizes[1:])) if len(sizes) == 3 else self


@dataclass(frozen=True, kw_only=True)
class Result:
    """A restored image. Values are in the input's units.

    Attributes
    ----------
    image, variance
        The posterior mean and variance: float32, the input's shape.
    stop_reason
        Why the run ended. `converged` says whether that was because it had settled.
    options, setup
        What the run was given, and the versions that it ran with.
    notes
        Sentences on anything that was changed, left out or found missing. Each has a ``code``.
    sample
        Of a tiled run: the result for the crops that its model was learnt on.
    complete
        False if a tiled run was stopped, so that part of the image has no result.
    channel_axis, channels
        If the image has channels: their axis, and the result of each.
    """

    image: Floats
    variance: Floats
    stop_reason: StopReason
    options: Options
    setup: Setup
    notes: tuple[Note, ...]
    sample: Self | None = field(default=None, repr=False)
    complete: bool = True
    channel_axis: int | None = None
    channels: tuple[Any, ...] = field(default=(), repr=False)

    @property
    def converged(self) -> bool:
        return self.stop_reason == StopReason.CONVERGED

    @property
    def materials(self) -> tuple[tuple[float, ...], ...]:
        """The grey levels in each class, if there are classes."""
        return ()

    @property
    def is_taught(self) -> bool:
        """Whether the user's strokes changed the classes."""
        return any(note.code in ("strokes-taught", "strokes-texture") for note in self.notes)

    def estimates(self) -> dict[str, Any]:
        """What the run found, as plain numbers."""
        return {"converged": self.converged}

    def findings(self) -> tuple[str, ...]:
        """The same in a sentence or two, the blur aside."""
        raise NotImplementedError

    def learnt(self) -> Channel:
        """What to hold so that another image is treated alike."""
        raise NotImplementedError

    def without_state(self) -> Self:
        """Without anything that only a rerun needs."""
        return self


@dataclass(frozen=True, kw_only=True)
class DeblurredResult(Result):
    """The result of a solver that undoes a blur.

    Attributes
    ----------
    residual
        The input less the blurred restoration; 0 where nothing was observed.
    psf
        The PSF that was given or estimated.
    noise_sd
        The noise's standard deviation.
    free_energy
        One value an iteration, in nats; higher is better. Empty for the Gibbs sampler.
    """

    residual: Floats
    psf: Floats
    noise_sd: float
    free_energy: Floats

    @property
    def psf_is_given(self) -> bool:
        return self.setup.psf is not None

    def estimates(self) -> dict[str, Any]:
        widths = psf_fwhm(self.psf, self.setup.spacing).tolist()
        return super().estimates() | {"noise_sd": float(self.noise_sd), "psf_fwhm": widths}

    def findings(self) -> tuple[str, ...]:
        return (Note(FITTED, f"The noise has a standard deviation of {self.noise_sd:.3g}."),)

    def learnt(self) -> Channel:
        if self.psf_is_given:
            return Channel(self.setup.psf, self.setup.psf_spacing, self.materials or None)
        return Channel(self.psf.astype(float), self.setup.spacing, self.materials or None)
