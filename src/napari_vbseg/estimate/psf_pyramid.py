"""A PSF of any shape, such as camera shake, found from coarse to fine.

In a reduced image any blur is nearly a point, so each level starts near its answer. At each, the
image and the PSF are updated in turn while the assumed noise falls: strong edges steer first.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from ..core.arrays import Booleans, Floats
from ..core.steps import Step
from ..inference.restoration import Restoration
from ..models.gradient_prior import ImagePrior
from ..models.observation import Observation
from ..models.pixel_psf import PixelPsf
from ..models.problem import Problem
from ..operators.convolution import Convolution
from ..operators.differences import Differences
from ..operators.grid import Grid
from ..operators.psf import gaussian_psf, on_support
from .measured_psf import centroid_offset, resampled
from .psf_evidence import psf_evidence, set_psf

STAGE = "Tracing the blur"
# The PSF reaches this many pixels from its centre, and at most this share of the image's side.
REACH, REACH_SHARE = 16, 1 / 8
# Levels differ in size by this factor. At the coarsest, the PSF reaches about this many pixels, and
# starts as a Gaussian of this width.
RATIO, COARSEST_REACH, FIRST_SIGMA = np.sqrt(2), 3, 0.6
IMAGE_STEPS, WARM_UP = 3, 3


@dataclass(frozen=True)
class Schedule:
    """One run of updates. Noise levels are in units of the level's typical difference.

    Attributes
    ----------
    noise
        The first and the last noise level that the image is restored with.
    psf_noise
        The one that the PSF is fitted with. It is larger, because the image's errors are
        correlated. The larger it is, the more faint parts of the PSF are pruned.
    variance_weight, step_size
        As in `psf_evidence`. With no variance the PSF collapses to a point, and with all of it
        the PSF is a wide blob.
    """

    prior: ImagePrior
    iterations: int
    noise: tuple[float, float]
    psf_noise: float
    variance_weight: float
    step_size: float


# A reduced image has sharp edges. At full size they are soft, and without more weight on second
# differences that softness would go into the PSF.
CRISP = ImagePrior(first=1, second=0.1, exponent=0, variance_weight=0.2)
SOFT = ImagePrior(first=1, second=0.6, exponent=0, variance_weight=0.5)
# The first finds the PSF's path from the strongest edges, since texture would lead it astray. The
# second thins it at full size. Both are empirical: see benchmarks/deconvolution.py.
FINDING = Schedule(CRISP, 15, (1.3, 0.5), 0.3, 0.15, 1.0)
THINNING = Schedule(SOFT, 70, (0.6, 0.025), 0.5, 0.25, 2.5)

Tracing = Generator[Step[Any], None, Floats]


def reduced(observation: Observation, zoom: float) -> Observation:
    """The observation with ``zoom`` times as many pixels along y and x."""
    if zoom == 1:
        return observation
    sigma = (1 / zoom - 1) / 2

    def shrunk(field: Floats | Booleans) -> Floats:
        smooth = ndimage.gaussian_filter(field.astype(np.float32), (0, sigma, sigma))
        return ndimage.zoom(smooth, (1, zoom, zoom), order=1, mode="nearest", grid_mode=True)

    values, observed = shrunk(observation.values), shrunk(observation.observed) > 0.5
    return replace(
        observation,
        values=values,
        source=values * observation.scale + observation.offset,
        inside=observed,
        blank=np.zeros_like(observed),
        observed=observed,
        noisy=observed,
        noise_sd=zoom * observation.noise_sd,
        shape=values.shape,
    )


class Pyramid:
    """The levels of a flat observation, of which level 0 has the full size."""

    def __init__(self, observation: Observation) -> None:
        self.observation = observation
        self.reach = min(REACH, int(REACH_SHARE * min(observation.values.shape[1:])))
        self.coarsest = round(np.log(max(self.reach / COARSEST_REACH, 1)) / np.log(RATIO))

    def _enlarged(self, psf: Floats | None, level: int) -> Floats:
        side = 2 * int(np.ceil(self.reach / RATIO**level - 1e-6)) + 1
        if psf is None:
            psf = gaussian_psf(FIRST_SIGMA)[None]
        else:
            psf = resampled(psf, np.array([1, RATIO, RATIO]), centroid_offset(psf))
        return on_support(psf, (1, side, side))

    def descend(self, levels: range, coarser: Floats | None = None) -> Tracing:
        """The PSF at the last of the ``levels``, from that of the level before the first."""
        for level in levels:
            coarser = yield from self._fitted(
                self._enlarged(coarser, level), level, FINDING if level else THINNING
            )
        assert coarser is not None
        return coarser

    def _fitted(self, psf: Floats, level: int, schedule: Schedule) -> Tracing:
        observation = reduced(self.observation, RATIO**-level)
        # The PSF may grow to fill its support, and then needs the seam besides.
        blur = Convolution(Grid.around(observation.values.shape, psf.shape), psf)
        state, model = Restoration(Problem(observation, blur), schedule.prior), PixelPsf(psf)
        gradients = Differences(observation.coupling, 1, 0).power(blur.domain.shape)
        for iteration, noise in enumerate(np.geomspace(*schedule.noise, schedule.iterations)):
            variance = max(noise**2 * state.roughness, observation.noise_sd**2)
            state.advance(IMAGE_STEPS, float(variance))
            if iteration >= WARM_UP:
                evidence = psf_evidence(
                    state, gradients, schedule.step_size, schedule.variance_weight
                )
                model = model.improved(evidence, schedule.psf_noise**2 * state.roughness)
                set_psf(state, model.psf)
            done = self.coarsest - level + iteration / schedule.iterations
            yield Step(STAGE, done / (self.coarsest + 1))
        return model.psf
