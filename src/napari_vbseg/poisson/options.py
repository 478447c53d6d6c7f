"""The options of Poisson denoising, and the only home of their defaults."""

from dataclasses import dataclass
from typing import Literal, get_args

from ..imaging.validation import check_choice, check_number, unbox_scalars

Prior = Literal["edges", "icar"]
Integration = Literal["mode", "ccd", "grid"]


@dataclass(frozen=True)
class PoissonOptions:
    """See `denoise_poisson` for the meaning of each."""

    gain: float | None = None
    offset: float | None = None
    read_noise: float | None = None
    prior: Prior = "edges"
    integration: Integration = "mode"

    def __post_init__(self) -> None:
        unbox_scalars(self)
        check_choice("prior", self.prior, get_args(Prior))
        check_choice("integration", self.integration, get_args(Integration))
        if self.gain is not None:
            check_number("The gain", self.gain, positive=True)
        if self.offset is not None:
            check_number("The offset", self.offset, signed=True)
        if self.read_noise is not None:
            check_number("The read noise", self.read_noise)
