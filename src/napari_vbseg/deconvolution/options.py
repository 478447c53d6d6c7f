"""The options of a deconvolution, and the only home of their defaults."""

from dataclasses import dataclass
from typing import Literal, get_args

from ..imaging.validation import (
    MOST_ITERATIONS,
    check_choice,
    check_number,
    check_whole,
    unbox_scalars,
)

Prior = Literal["edges", "first-differences", "second-differences"]
Method = Literal["vb", "em", "jmap"]
Preset = Literal["edges", "paper"]


@dataclass(frozen=True)
class DeconvolveOptions:
    """See `deconvolve` for the meaning of each."""

    prior: Prior = "edges"
    method: Method = "vb"
    adaptive_noise: bool = True
    floor: bool = True
    max_iterations: int = 100
    tolerance: float = 2e-3

    def __post_init__(self) -> None:
        unbox_scalars(self)
        check_choice("prior", self.prior, get_args(Prior))
        check_choice("method", self.method, get_args(Method))
        check_whole("max_iterations", self.max_iterations, 1, MOST_ITERATIONS)
        check_number("tolerance", self.tolerance)


@dataclass(frozen=True)
class MyopicOptions(DeconvolveOptions):
    """See `deconvolve_myopic`."""

    preset: Preset = "edges"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("preset", self.preset, get_args(Preset))
