"""Walls and filaments that are far brighter than the objects beside them, and would hide those."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.arrays import Booleans, Floats
from ..core.statistics import quantiles, sample
from ..models.observation import Observation
from ..operators.distances import distance_to
from ..operators.smoothing import gaussian, local_max
from ..operators.stencil import face_links

# The brightest structure is cut at half the height of this quantile.
BRIGHTEST = 0.998
# A piece is thin if it is this many times as long as its pixels lie deep, on average. That is 9
# for a disc, and about 40 for a row of six.
ELONGATION = 60.0


def _smoothed(observation: Observation) -> Floats:
    return gaussian(observation.values, observation.coupling)


def _thin_pieces(bright: Booleans, coupling: Floats) -> tuple[Booleans, float]:
    """Those of the ``bright`` pixels, and their mean depth."""
    steps = 1 / np.maximum(coupling, 1 / max(bright.shape))
    pieces, count = ndimage.label(bright, face_links(coupling))
    boxes = [[own.stop - own.start - 1 for own in box] for box in ndimage.find_objects(pieces)]
    lengths = np.linalg.norm(np.reshape(boxes, (count, 3)) * steps, axis=1)
    if not np.any(lengths > ELONGATION) or bright.all():
        return np.zeros_like(bright), 0.0
    depth = distance_to(~bright, steps)
    depths = np.bincount(pieces[bright], depth[bright])[1:] / np.bincount(pieces[bright])[1:]
    thin = np.append(False, lengths > ELONGATION * np.maximum(depths - 0.5, 1))[pieces]
    return thin, float(depth[thin].mean()) if thin.any() else 0.0


@dataclass(frozen=True)
class ThinStructures:
    """The class ``label``, from 0, of thin pieces above the ``outline``.

    They stand ``height`` above the background, and their light spreads for ``reach`` pixels.
    """

    level: float
    height: float
    outline: float
    reach: float
    label: int = 2
    sign: int = 1

    @classmethod
    def of(cls, observation: Observation) -> "ThinStructures | None":
        """None unless most of what is brightest in the image is thin."""
        smooth = _smoothed(observation)
        low, high = quantiles(sample(smooth, observation.observed), (0.5, BRIGHTEST)).tolist()
        bright = observation.observed & (smooth > (low + high) / 2)
        thin, depth = _thin_pieces(bright, observation.coupling)
        if 2 * thin.sum() <= bright.sum():
            return None
        return cls(float(smooth[thin].mean()), high - low, (low + high) / 2, 2 * depth)

    def region(self, observation: Observation) -> Booleans:
        bright = observation.inside & (_smoothed(observation) > self.outline)
        return _thin_pieces(bright, observation.coupling)[0]

    def lit(self, observation: Observation) -> Booleans:
        """The region with its glow."""
        window = 2 * np.round(self.reach * observation.coupling).astype(int) + 1
        return local_max(self.region(observation), window)
