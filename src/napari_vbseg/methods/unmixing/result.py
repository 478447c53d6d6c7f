"""What unmixing returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arrays import Floats
from ...models.options import UnmixOptions
from ..result import Channel, Result


@dataclass(frozen=True, kw_only=True)
class Unmixing(Result):
    """Separated sources, with the fields of `Result`.

    Attributes
    ----------
    image, variance
        (sources, ...): the amount of each source, which is never negative and is 0 outside the
        mask, and its variance if the spectra are right.
    spectra
        (sources, channels). Those that were found each sum to 1, so that an amount is the source's
        light in all channels together.
    offsets
        What each channel shows with no source. The input is ``spectra.T @ image`` plus these, plus
        noise.
    names
        One for each source.
    separable
        False for each source that cannot be told from the others. A note says why.
    """

    options: UnmixOptions
    spectra: Floats
    offsets: Floats
    names: tuple[str, ...]
    separable: tuple[bool, ...]

    def estimates(self) -> dict[str, Any]:
        found = {"sources": len(self.names), "separable": all(self.separable)}
        return super().estimates() | found | {"offset": float(self.offsets.mean())}

    def findings(self) -> tuple[str, ...]:
        count, (low, high) = len(self.names), (f"{f(self.offsets):.4g}" for f in (np.min, np.max))
        verb = "Found" if self.options.spectra is None else "Separated"
        offset = low if low == high else f"{low} to {high}"
        taken = (f"An offset of {offset} was taken off the channels.",) * bool(self.offsets.any())
        return f"{verb} {count} source{'s' * (count > 1)}.", *taken

    def learnt(self) -> Channel:
        """The spectra and offsets are held in the options."""
        return Channel()
