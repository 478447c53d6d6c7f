"""Whether a PSF of no known shape, such as camera shake, explains an image best."""

from collections.abc import Generator
from typing import Any

import numpy as np
from scipy import ndimage

from ..core.arrays import Floats
from ..core.steps import Step
from ..models.observation import Observation
from ..operators.grid import Grid, near_origin
from .crops import informative_crops
from .measured_psf import resampled
from .psf_pyramid import RATIO, Pyramid, reduced
from .psf_score import PsfScorer

# A long blur needs one large crop: too much of a small one is blurred in from outside.
WINDOW = (1, (1, 256, 256))
# The finer levels take four fifths of the time. They are run only if the PSF leads at this one,
# which has half the size, by these nats a pixel. Where a known shape is right, it trails.
TRIAL_LEVEL, TRIAL_LEAD = 2, 0.02
# A known shape is as wide as the blur and the softness of the image's own edges together. To be
# scored on equal terms, the free form is softened by this many pixels.
SOFTNESS = 0.55
# So many weights can also fit a texture's spectrum. Only edges tell the phase, so the PSF must beat
# a twin with the same power spectrum by these nats a pixel.
PHASE_LEAD = 0.03
# A fit to texture spreads a haze over the support. That of a blur holds under this share.
HAZE_SHARE = 0.1


def _without_phase(psf: Floats, grid: Grid) -> Floats:
    """The symmetric filter that passes as much of each frequency."""
    modulus = np.abs(grid.transfer_of(psf)).astype(np.complex64)
    twin = near_origin(grid.to_field(modulus), psf.shape)
    return twin / twin.sum()


def _scorer(observation: Observation, *psfs: Floats) -> PsfScorer:
    return PsfScorer(observation, tuple(np.max([psf.shape for psf in psfs], axis=0)))


def irregular_psf(
    observation: Observation, rival: Floats
) -> Generator[Step[Any], None, Floats | None]:
    """A free-form PSF for a flat observation, if it is clearly better than the ``rival``."""
    window = informative_crops(observation, WINDOW)
    pyramid, zoom = Pyramid(window), RATIO**-TRIAL_LEVEL
    if pyramid.coarsest <= TRIAL_LEVEL:
        return None
    coarse = yield from pyramid.descend(range(pyramid.coarsest, TRIAL_LEVEL - 1, -1))
    small_rival = resampled(rival, np.array([1, zoom, zoom]), np.zeros(3))
    scorer = _scorer(reduced(window, zoom), coarse, small_rival)
    if scorer.score(coarse) < scorer.score(small_rival) + TRIAL_LEAD:
        return None

    psf = yield from pyramid.descend(range(TRIAL_LEVEL - 1, -1, -1), coarse)
    soft = ndimage.gaussian_filter(psf, (0, SOFTNESS, SOFTNESS))
    if np.median(soft) * soft.size > HAZE_SHARE:
        return None
    scorer = _scorer(window, psf, rival)
    twins = soft[:, ::-1, ::-1], _without_phase(soft, scorer.grid)
    others = max(scorer.score(rival), min(map(scorer.score, twins)) + PHASE_LEAD)
    return psf if scorer.score(soft) > others else None
