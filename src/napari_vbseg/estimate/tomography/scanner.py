"""The scanner's faults, refitted in turn with the image."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from ...core.arrays import Floats
from ...core.statistics import clipped_sd
from ...inference.tomography import Estimate
from ...models.options import ReconstructOptions
from .axis import axis_step, can_find_axis
from .gains import offsets_left
from .hardening import Hardening, fitted_hardening

# A lone ray that misses by this many deviations is a stray hit or a failing pixel.
OUTLIER_SDS = 8.0


@dataclass(frozen=True)
class Scanner:
    """``data`` are the measured values with the faults taken out.

    Attributes
    ----------
    axis
        The detector's column on which the rotation axis falls.
    offsets
        What each detector pixel's gain adds to its line integrals.
    """

    data: Floats
    axis: float
    offsets: Floats = field(default_factory=lambda: np.zeros((), np.float32))
    hardening: Hardening = field(default_factory=Hardening)

    def refitted(
        self, values: Floats, estimate: Estimate, levels: Floats | None, options: ReconstructOptions
    ) -> "Scanner":
        """The beam's hardening is fitted only if the ``levels`` of the materials are given."""
        projector, rays = estimate.projector, estimate.projector.codomain.interior
        predicted, precisions = self.data - estimate.residual[rays], estimate.precisions[rays]
        hardening, offsets, axis = self.hardening, self.offsets, self.axis
        if levels is not None:
            mended = values + self.data - hardening.undone(values)
            curve = fitted_hardening(
                mended, estimate.image, levels, lambda own: projector.forward(own)[rays]
            )
            # A curve that came and went would set the image swinging.
            hardening = curve or hardening
        if options.beam.axis is None and can_find_axis(options.beam):
            axis += axis_step(estimate.residual[rays], predicted, precisions, options.beam)
        if options.rings:
            offsets = offsets + offsets_left(estimate.residual[rays], predicted, precisions)
        data = hardening.undone(values) - offsets
        residual = data - predicted
        lone = residual - ndimage.median_filter(residual, (1, 1, 5))
        scaled = np.abs(lone) * np.sqrt(precisions)
        data -= lone * (scaled > OUTLIER_SDS * max(clipped_sd(scaled[precisions > 0]), 1))
        return replace(self, data=data, axis=axis, offsets=offsets, hardening=hardening)
