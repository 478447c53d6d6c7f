"""What a reconstruction returns."""

from dataclasses import dataclass
from typing import Any

from ...core.arrays import Floats
from ...core.notes import FITTED, Note
from ...models.options import ReconstructOptions
from ..result import Channel
from ..segmentation.result import Segmentation


@dataclass(frozen=True, kw_only=True)
class Reconstruction(Segmentation):
    """The `Segmentation` of a scan. Its ``image`` is the attenuation for a unit of length.

    Its ``source`` is that image plus the back-projection of all that it leaves unexplained. It is
    noisy, as an ordinary reconstruction is, but keeps what the prior flattened.

    Attributes
    ----------
    axis
        The detector's column, from 0, on which the rotation axis falls.
    hardening
        The share of the darkest ray's attenuation that beam hardening hid. It is 0 if none shows.
    offsets
        What each detector pixel's gain added to its line integrals: (columns,) or (rows, columns).
    misfit
        How far the sinogram lies from the image's projections, in deviations of its noise.
    """

    options: ReconstructOptions  # type: ignore[assignment]
    axis: float
    hardening: float
    offsets: Floats
    misfit: float

    def estimates(self) -> dict[str, Any]:
        own = {"axis": self.axis, "hardening": self.hardening, "misfit": self.misfit}
        return super().estimates() | own

    def findings(self) -> tuple[str, ...]:
        found = [super().findings()[0], f"The rotation axis is at column {self.axis:.2f}."]
        if self.hardening:
            found.append(f"Beam hardening of {self.hardening:.0%} was undone.")
        return (
            *found,
            Note(FITTED, f"The detector's gains added ±{self.offsets.std():.2g} to rays."),
        )

    def learnt(self) -> Channel:
        return Channel(levels=self.materials)
