"""The outlier component: rare bodies, such as voids and inclusions, beyond every class's level.

The mixture cannot give them a class. They are too few to raise the evidence, and in a fine
structure a further level would also be taken by the darkest gaps or the brightest grains.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.arrays import Booleans, Floats
from ..core.statistics import MAD_PER_SD
from ..models.observation import Observation
from ..operators.smoothing import gaussian, local_max, local_min
from ..operators.stencil import face_links
from .candidates import CandidateFit

# In pixels. Fringes and grain are averaged out at this scale, and a body is not.
SMOOTHING = 1.5
# A body stands this many deviations beyond the nearest class, and this share of the step between
# classes beyond its level. Blur keeps a small body from reaching the half.
BODY_SDS, BODY_STEP = 4.0, 1 / 3
# Phase contrast lines a void with a bright fringe of up to this many pixels, and its dark rim has
# gaps of up to that many.
FRINGE, RIM_GAP = 6, 8
# The pixels that do so are at least this many, and at most this share of the image.
MIN_PIXELS, MAX_SHARE = 12, 0.05
# A matrix has at least this share of the pixels, and less than that share of it lies in regions
# that are this many pixels wide.
MATRIX_SHARE, WIDE = 0.2, 9


def _smoothed(observation: Observation) -> Floats:
    return gaussian(observation.values, SMOOTHING * observation.coupling)


@dataclass(frozen=True)
class OutlierBodies:
    """The class ``label``, from 0, of the dark bodies (``sign`` -1) or the bright ones (1).

    A body passes the grey value ``core`` somewhere, and ends at the ``outline``.
    """

    label: int
    sign: int
    level: float
    core: float
    outline: float

    def region(self, observation: Observation) -> Booleans:
        smooth, links = self.sign * _smoothed(observation), face_links(observation.coupling)
        cores = observation.observed & (smooth > self.sign * self.core)
        bodies = ndimage.binary_propagation(cores, links, smooth > self.sign * self.outline)
        # Phase contrast makes a void's rim darker than its middle, though not all the way round.
        window = np.where(observation.coupling > 0, RIM_GAP + 1, 1)
        closed = ndimage.binary_fill_holes(local_max(bodies, window), links)
        return local_min(closed, window) & observation.inside & ~observation.blank


def _is_matrix(darkest: Booleans, observation: Observation) -> bool:
    """Whether the darkest class is common and thin, as resin is. Air and pores are void already."""
    darkest = darkest & observation.observed
    wide = local_min(darkest, np.where(observation.coupling > 0, WIDE, 1))
    is_common = darkest.sum() > MATRIX_SHARE * observation.observed.sum()
    return bool(is_common and wide.sum() < MATRIX_SHARE * darkest.sum())


def outlier_bodies(trial: CandidateFit) -> tuple[OutlierBodies, ...]:
    """The bodies that a level one step beyond the ``trial``'s classes would describe better."""
    if trial.classes < 2:
        return ()
    problem, means = trial.fit.mixture.problem, trial.fit.class_moments[0]
    observation, labels = problem.observation, trial.fit.labels[problem.grid.interior]
    smooth, step = _smoothed(observation), np.ptp(means) / (trial.classes - 1)
    usable, found = observation.observed, list[OutlierBodies]()
    for sign, label in ((-1, 0), (1, trial.classes)):
        nearest = np.argmax(sign * means)
        values = sign * smooth[usable & (labels == nearest)]
        if not values.size or (sign < 0 and not _is_matrix(labels == nearest, observation)):
            continue
        typical = float(np.median(values))
        # Borders widen the other side of the class, so its spread is read on this side alone.
        spread = float(np.quantile(values, 0.75) - typical) / MAD_PER_SD
        core = float(max(sign * means[nearest] + BODY_STEP * step, typical + BODY_SDS * spread))
        beyond = values[values > core]
        if MIN_PIXELS <= beyond.size <= MAX_SHARE * usable.sum():
            level = float(np.median(beyond))
            greys = (sign * own for own in (level, core, min((level + typical) / 2, core)))
            found.append(OutlierBodies(label + len(found), sign, *greys))
            window = np.where(observation.coupling > 0, 2 * FRINGE + 1, 1)
            usable = usable & ~local_max(found[0].region(observation), window)
    return tuple(found)
