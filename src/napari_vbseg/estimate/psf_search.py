"""Finding a PSF: the free energy of a short restoration is raised over the PSF's shape and size.

The paper's Gaussian image prior sees only |H|² times the image's spectrum, and cannot tell blur
from smoothness. The edge-preserving prior can, wherever the image has edges.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, TypeVar

import numpy as np
from scipy import ndimage

from ..backend import mapped
from ..core.arrays import Booleans, Floats
from ..core.steps import Step, outcome
from ..inference.restoration import Restoration
from ..models.free_form_psf import FreeFormPsf
from ..models.gradient_prior import PRIORS, ImagePrior
from ..models.microscope_psf import MicroscopePsf
from ..models.observation import Observation
from ..models.options import DeconvolutionMethod
from ..models.parametric_psf import (
    HEIGHT,
    SHEAR,
    SQUARENESS,
    STEEPNESS,
    WIDTH,
    ParametricPsf,
    search_support,
    streak,
)
from ..models.psf_family import PsfFamily
from ..operators.psf import compact, effective_sigmas, on_support, psf_fwhm
from .measured_psf import resampled
from .nominal_optics import nominal_optics
from .psf_evidence import psf_evidence, set_psf
from .psf_score import SCORING_ITERATIONS, STEPS, PsfScorer
from .psf_spectrum import PowerSpectrum

STAGE = "Estimating the blur"
SIGMA_SCAN = (0.3, 0.6, 1.0, 1.5, 2.2, 3.2)
# A hard rim makes the free energy jagged in the radius, so radii are scanned, in units of the
# best Gaussian's width. A few iterations under a Gaussian prior pick three for a real test.
DISC_SCAN = 1.07 ** np.arange(-3, 15)
QUICK, QUICK_ITERATIONS = ImagePrior(first=1, second=0.35), 3
STREAK_ANGLES, STREAK_LENGTHS = np.radians(np.arange(0, 180, 15)), 3 * 1.12 ** np.arange(17)
GUESS_SCAN = (0.75, 0.87, 1.15, 1.33)
# The nats a pixel by which a shape must beat a round Gaussian, and a free form any shape. With
# less, the image's own grain is taken for the PSF's.
SHAPE_HANDICAP, STRETCH_HANDICAP, FREE_FORM_HANDICAP = 0.006, 0.02, 0.03
# In an image that varies by under this many deviations of its noise, no shape can gain so much.
FEATURELESS = 1.02
# A free form's weights are learnt as if the noise were this many times larger: the image is
# uncertain too.
FREE_FORM_CAUTION = 4.0
FREE_FORM_ITERATIONS, PAPER_ITERATIONS, WARM_UP = 20, 60, 5
SPARSE = ImagePrior(first=1, second=0, exponent=0)

# In a volume the widths start here and are moved boldly, since the depth converges slowly. The
# noise is assumed to fall between these shares of a typical difference, so that only strong edges
# steer. With the full variance, widths come out 15% too large.
DEEP_SIGMA, DEEP_ITERATIONS, DEEP_STEP_SIZE = 1.5, 60, 6.0
DEEP_NOISE, DEEP_VARIANCE_WEIGHT = (1.0, 0.15), 0.7
# There the free energy favours a PSF that is 15% too wide by up to this many nats a voxel. So the
# score never widens a guess. It is narrowed if the fitted widths are under this share of its own.
DEEP_HEAD_START, DEEP_TOO_WIDE = 0.03, 0.8
# A microscope's aberration first passes for a smaller aperture, and needs still bolder steps.
OPTICS_NOISE, OPTICS_ITERATIONS, OPTICS_STEP_SIZE = (0.6, 0.1), 70, 10.0
# A Gaussian that is half as wide again as a microscope's true PSF can lead it by 0.05, so optics
# have a longer head start. Refitting gains up to 0.005 on right optics, and 0.02 on wrong ones.
OPTICS_HEAD_START, REFIT_HANDICAP = 0.1, 0.012

# A blur of fewer pixels than this is the pixel's own size, or the objects' own outline.
SHARP = 0.7
# A texture without edges is the rival account of a soft image. The PSF must lead it by this share
# of what it gains over little blur, unless that gain is so small that noise hides any harm.
LEAD_OVER_TEXTURE, HARMLESS_GAIN = 0.045, 0.1
# Soft objects are the other. Refitted to the strongest edges alone, with the noise assumed at this
# many typical differences, a true blur stays as it is. Theirs spreads by more than this factor, and
# leaves no step of this share of the range.
STRONG_EDGES, STRONG_EDGE_ITERATIONS = 1.5, 22
SOFT_SPREAD, SOFT_STEP = 1.15, 0.33
# The image determines a width if the score falls by these nats a pixel when the PSF is narrowed or
# widened by this factor, which is a relative error of about 0.2. A volume's score peaks at 1.15
# times the true width, so it falls only as far again beyond that.
CLEAR_FALL, OTHER_WIDTH, DEEP_BIAS = 0.002, 4 / 3, 1.15


@dataclass(frozen=True)
class Candidate:
    """A PSF and its score. ``has_zeros`` if the image's spectrum shows those of the PSF."""

    psf: Floats
    score: float
    model: ParametricPsf | None = None
    has_zeros: bool = False

    def handicapped(self, handicap: float) -> "Candidate":
        return replace(self, score=self.score - handicap)


Family = TypeVar("Family", bound=PsfFamily)
Seeking = Generator[Step[Any], None, Candidate]


def _best(*candidates: Candidate) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.score)


class Search(PsfScorer):
    """The search on one small observation, perhaps from a ``guess``."""

    def __init__(self, crops: Observation, guess: Floats | None) -> None:
        self.support, self.guess = search_support(crops), guess
        widest = self.support if guess is None else np.maximum(self.support, guess.shape)
        super().__init__(crops, tuple(widest))
        self._scored = 0
        self.spectrum = PowerSpectrum(crops, self.support)

    def _progress(self) -> Step[Any]:
        return Step(STAGE, 1 - 0.97**self._scored)

    def _try(self, *shapes: Floats | ParametricPsf) -> Generator[Step[Any], None, list[Candidate]]:
        def scored(shape: Floats | ParametricPsf) -> Candidate:
            model, psf = (shape, shape.psf) if isinstance(shape, ParametricPsf) else (None, shape)
            return Candidate(psf, self.score(psf), model)

        candidates = mapped(scored, shapes)
        self._scored += len(shapes)
        yield self._progress()
        return candidates

    def _quick_scores(self, psfs: Iterable[Floats]) -> Floats:
        return np.array(mapped(lambda psf: self.score(psf, QUICK, QUICK_ITERATIONS), psfs))

    def _along(self, start: Candidate, parameters: Sequence[int], step: float) -> Seeking:
        """The best of a step each way in some ``parameters`` together, and the parabola's top."""
        model = start.model
        assert model is not None

        def moved(distance: float) -> ParametricPsf:
            return model.changed({p: model.parameters[p] + distance for p in parameters})

        below, above = yield from self._try(moved(-step), moved(step))
        bend, slope = 2 * start.score - below.score - above.score, above.score - below.score
        top = np.clip(slope / (2 * bend), -2, 2) if bend > 0 else 2 * np.sign(slope)
        return _best(start, below, above, *(yield from self._try(moved(top * step))))

    def _flat_gaussian(self) -> Seeking:
        coupling = self.crops.coupling
        shapes = (ParametricPsf.gaussian(self.support, sigma * coupling) for sigma in SIGMA_SCAN)
        best = _best(*(yield from self._try(*shapes)))
        return (yield from self._along(best, (HEIGHT, WIDTH), 0.15))

    def _alternated(
        self,
        model: Family,
        variance_weight: float,
        noise: Floats,
        held: tuple[int, ...],
        step_size: float,
    ) -> Generator[Step[Any], None, Family]:
        """Fit a shape with the image, assuming each ``noise`` in turn, in typical differences."""
        # No score is taken here, so the grid need not hold a wide guess.
        problem = PsfScorer(self.crops, model.support).problem(model.psf)
        state = Restoration(problem, replace(SPARSE, variance_weight=variance_weight))
        variances = np.maximum(noise**2 * state.roughness, state.noise_variance)
        for iteration, variance in enumerate(variances):
            state.advance(STEPS + (self.support[0] == 1), float(variance))
            if iteration >= WARM_UP:
                evidence = psf_evidence(state, state.solver.prior_power, step_size)
                model = model.improved(evidence, held).improved(evidence, held)
                set_psf(state, model.psf)
            yield Step(STAGE, iteration / len(noise))
        return model

    def _deep_gaussian(self) -> Seeking:
        """In a volume the free energy would make the widths too large."""
        first = ParametricPsf.gaussian(self.support, np.full(3, DEEP_SIGMA))
        noise, held = (
            np.geomspace(DEEP_NOISE[0], DEEP_NOISE[1], DEEP_ITERATIONS),
            (SHEAR, STEEPNESS, SQUARENESS),
        )
        model = yield from self._alternated(
            first, DEEP_VARIANCE_WEIGHT, noise, held, DEEP_STEP_SIZE
        )
        return (yield from self._try(model))[0]

    def _refocused(self, guess: Floats, nominal: MicroscopePsf) -> Seeking:
        """A guess made from optics, with the aperture and the aberration that suit the image."""
        noise = np.geomspace(*OPTICS_NOISE, OPTICS_ITERATIONS)
        model = yield from self._alternated(
            nominal, DEEP_VARIANCE_WEIGHT, noise, (), OPTICS_STEP_SIZE
        )
        given, refitted = yield from self._try(guess, replace(model, support=guess.shape).psf)
        return _best(given, refitted.handicapped(REFIT_HANDICAP))

    def _hard_edged(self, gaussian: ParametricPsf) -> Seeking:
        """Defocus, or a box."""
        discs = [gaussian.changed({STEEPNESS: np.inf}).widened(factor) for factor in DISC_SCAN]
        shapes = discs + [disc.changed({SQUARENESS: np.inf}) for disc in discs[:-3]]
        order = np.argsort(self._quick_scores(shape.psf for shape in shapes), kind="stable")
        best = _best(*(yield from self._try(*(shapes[i] for i in order[-3:]))))
        return (yield from self._along(best, (HEIGHT, WIDTH), 0.025))

    def _streak(self) -> Seeking:
        """Motion along a line: its direction, then its length, then both more finely."""

        def best_of(lengths: Iterable[float], angles: Iterable[float]) -> tuple[float, float]:
            pairs = list(product(lengths, angles))
            return pairs[self._quick_scores(streak(self.support, *own) for own in pairs).argmax()]

        _, angle = best_of((5, 9), STREAK_ANGLES)
        length, _ = best_of(STREAK_LENGTHS, [angle])
        _, angle = best_of([length], angle + np.radians([-8, -4, 0, 4, 8]))
        streaks = (streak(self.support, length * factor, angle) for factor in (0.96, 1, 1.04))
        return _best(*(yield from self._try(*streaks)))

    def _stretched(self, best: Candidate) -> Seeking:
        """Astigmatism, or heavy tails."""
        for step in (0.25, 0.2, 0.1):
            before = best.score
            for parameter in (HEIGHT, WIDTH, SHEAR, STEEPNESS):
                best = yield from self._along(best, (parameter,), step * (1 + (parameter >= SHEAR)))
            if best.score < before + STRETCH_HANDICAP / 2:
                break
        return best

    def _free_form(self, start: Floats) -> Seeking:
        """h = Φw with ARD, estimated with the image under a prior of sparse differences."""
        model, variance = (
            FreeFormPsf.near(on_support(start, self.support)),
            self.restored(start, PRIORS["edges"], SCORING_ITERATIONS).noise_variance,
        )
        state = Restoration(self.problem(model.psf), SPARSE)
        for iteration in range(FREE_FORM_ITERATIONS):
            state.advance(STEPS + 1, variance)
            if iteration >= WARM_UP:
                # Fitting differences instead of values converges several times faster.
                evidence = psf_evidence(state, state.solver.prior_power)
                model = model.improved(evidence, FREE_FORM_CAUTION * variance)
                set_psf(state, model.psf)
            yield Step("Refining the blur", iteration / FREE_FORM_ITERATIONS)
        return (yield from self._try(model.psf))[0]

    def _from_guess(self, guess: Floats, rival: Candidate) -> Seeking:
        """The guess, at the size that suits the image, with a head start on its ``rival``."""

        def zoomed(zoom: float) -> Floats:
            return compact(resampled(guess, np.full(3, zoom), np.zeros(3)))

        if self.support[0] > 1:
            if nominal := nominal_optics(guess):
                given = yield from self._refocused(guess, nominal)
                guess = given.psf
            zoom = float(np.cbrt(np.prod(psf_fwhm(rival.psf) / psf_fwhm(guess))))
            if zoom < DEEP_TOO_WIDE or not nominal:
                (given,) = yield from self._try(zoomed(zoom) if zoom < DEEP_TOO_WIDE else guess)
            return given.handicapped(-(OPTICS_HEAD_START if nominal else DEEP_HEAD_START))
        given, *others = yield from self._try(guess, *map(zoomed, GUESS_SCAN))
        resized = (other.handicapped(STRETCH_HANDICAP) for other in others)
        return _best(given.handicapped(-SHAPE_HANDICAP), *resized)

    def _any_shape(self, gaussian: Candidate) -> Seeking:
        assert gaussian.model is not None
        # Whole searches side by side keep the threads busier than their few candidates can.
        searches = self._hard_edged(gaussian.model), self._streak(), self._stretched(gaussian)
        hard, line, stretched, rim = mapped(outcome, [*searches, self._by_zeros(gaussian)])
        yield self._progress()
        others = (other.handicapped(STRETCH_HANDICAP) for other in (line, stretched))
        return _best(gaussian, hard.handicapped(SHAPE_HANDICAP), *others, rim)

    def _by_zeros(self, otherwise: Candidate) -> Seeking:
        """Defocused points look like sharp discs, and only the zeros tell them apart."""
        if not (rim := self.spectrum.hard_rim()):
            return otherwise
        (found,) = yield from self._try(rim[0])
        return replace(found.handicapped(-rim[1]), has_zeros=True)

    @property
    def shows_shape(self) -> bool:
        """Whether there is enough in the image to tell one shape of PSF from another."""
        spread = self.crops.values.std() / self.crops.noise_sd
        return self.spectrum.is_ample and bool(spread > FEATURELESS)

    def best(self) -> Seeking:
        if self.support[0] > 1:
            best = yield from self._deep_gaussian()
        else:
            best = yield from self._flat_gaussian()
            if self.shows_shape:
                best = yield from self._any_shape(best)
        if self.guess is not None:
            best = _best(best, (yield from self._from_guess(self.guess, best)))
        if self.shows_shape and np.all(np.array(best.psf.shape) <= self.support):
            free = yield from self._free_form(best.psf)
            best = _best(best, free.handicapped(FREE_FORM_HANDICAP))
        return best

    def can_tell(self, psf: Floats) -> Generator[Step[Any], None, bool]:
        """Whether the image has the edges that it takes to tell ``psf`` from its own softness."""
        if self.spectrum.is_pattern(psf):
            return False
        state = self.restored(psf, PRIORS["edges"], SCORING_ITERATIONS)
        score = state.free_energy / state.problem.count
        gain = score - self.score(ParametricPsf.gaussian(self.support, np.full(3, SHARP)).psf)
        if gain > HARMLESS_GAIN and score - self.score(psf, QUICK) < LEAD_OVER_TEXTURE * gain:
            return False
        image = state.solver.image
        slopes = sum(np.gradient(image, axis=a) ** 2 for a in np.flatnonzero(self.crops.coupling))
        if np.quantile(np.sqrt(slopes)[state.seen > 0], 0.999) > SOFT_STEP:
            return True
        first = ParametricPsf.gaussian(self.support, effective_sigmas(psf))
        noise = np.full(STRONG_EDGE_ITERATIONS, STRONG_EDGES)
        refitted = yield from self._alternated(first, 0.5, noise, (SQUARENESS,), DEEP_STEP_SIZE / 2)
        change = refitted.parameters - first.parameters
        spread = change[[HEIGHT, WIDTH]].mean() + max(-change[STEEPNESS], 0) / 2
        return bool(spread < np.log(SOFT_SPREAD))

    def determined_axes(self, psf: Floats) -> Generator[Step[Any], None, Booleans]:
        """Whether the score has a clear peak at the width of ``psf``, along z, y and x."""
        wider = OTHER_WIDTH * (DEEP_BIAS**2 if self.support[0] > 1 else 1)
        limit, determined = self.score(psf) - CLEAR_FALL, np.ones(3, bool)
        for axis in np.flatnonzero(np.array(self.support) > 1):
            along = np.arange(3) == axis
            if effective_sigmas(psf)[axis] < SHARP:
                # A single pixel cannot be narrowed, and hardly changes when it is stretched.
                rivals = [ndimage.gaussian_filter(on_support(psf, self.widest), SHARP * along)]
            else:
                zooms = (own**along for own in (1 / OTHER_WIDTH, wider))
                rivals = [resampled(psf, zoom, np.zeros(3)) for zoom in zooms]
            others = (on_support(rival, self.widest) for rival in rivals)
            determined[axis] = _best(*(yield from self._try(*others))).score < limit
        return determined

    def as_in_the_paper(self, first: Floats, method: DeconvolutionMethod) -> Iterator[FreeFormPsf]:
        """A Gaussian image prior, a learnt noise, and signed weights with ARD. Yields each PSF."""
        model = FreeFormPsf.near(on_support(first, self.support), signed=True)
        state = Restoration(self.problem(model.psf), PRIORS["first-differences"], method)
        for iteration in range(PAPER_ITERATIONS):
            state.advance(STEPS + 1)
            if iteration >= WARM_UP:
                model = model.improved(psf_evidence(state, 1.0), state.noise_variance)
                if method == "vb":
                    state.solver.psf_variance = state.problem.grid.transfer_of(
                        model.autocovariance
                    ).real
                set_psf(state, model.psf)
            yield model
