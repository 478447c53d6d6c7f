"""Radiographs: one material of varying thickness, whose defects are locally darker."""

from dataclasses import replace

import numpy as np
from skimage.morphology import convex_hull_image

from ...core.arrays import Floats
from ...core.notes import Note
from ...core.statistics import quantiles, sample
from ...core.steps import Step, Work
from ...estimate.candidates import CandidateFit
from ...estimate.indications import Indications, Radiograph, radiographs_in
from ...estimate.matched_filters import NEAR, PLAIN_SDS, Clutter, dark_features
from ...operators.smoothing import local_max
from ..solver import Results
from .result import AnyCheckpoint, Run
from .uneven import classified_results, is_uneven, is_usual, with_potts

# In pixels: the smoothing under which the rules below measure the grain.
SIGMA = 2
# What is left of the grain at twice that smoothing, over what would be left of white noise: 1.0 to
# 1.36 in radiographs, under 0.9 in CT slices and packed fibres, and over 1.44 in micrographs.
GRAIN_GROWTH = (0.9, 1.42)
# Beyond this many deviations, a radiograph has less that is bright than dark, or under that much.
TAIL_SDS, LITTLE = 4.0, 0.02
# A background takes at least this many cells to rise. A border between materials takes about 3.
SOFT = 4.5
# It is shaded if it spans this many deviations, and this share of the indications' depth.
SHADED_SDS, SHADED_DEPTH = 5.0, 0.25
# A weld's bead is as high, and one profile explains this share of it.
STRAIGHT = 0.9
# A bowl is curved along every direction by at least this share of the most, and a quadratic
# explains that share of it.
ROUND, BOWL = 0.3, 0.8
# Grain varies by less than this factor over a radiograph, and photon noise on a dark field by more.
MAX_UNEVENNESS = 2.5
# More than this share of an image is a phase, or air.
MAX_SHARE = 0.3
INDICATIONS = Note(
    "indications",
    "The image was taken for a radiograph. Class 1 is whatever is darker than its surroundings, so "
    "its share is that of the area, not of the volume.",
)


def _span(own: Radiograph) -> float:
    return float(np.ptp(quantiles(sample(own.background, own.profile.known), (0.02, 0.98))))


def _is_shaded(own: Radiograph) -> bool:
    steepest = np.quantile(np.hypot(*np.gradient(own.cells)), 0.99)
    return bool(_span(own) > max(SHADED_SDS * own.grain(SIGMA), SOFT * steepest))


def _is_cupped(own: Radiograph) -> bool:
    """Whether the background is a round bowl, as beam hardening makes it in a CT slice."""
    known = own.profile.known
    y, x = (sample(axis) / max(known.shape) for axis in np.nonzero(known))
    terms, heights = np.column_stack([y**2, y * x, x**2, y, x, x**0]), sample(own.background[known])
    factors = np.linalg.lstsq(terms, heights)[0]
    least, most = np.linalg.eigvalsh([[factors[0], factors[1] / 2], [factors[1] / 2, factors[2]]])
    return bool(least > ROUND * most > 0 and np.var(terms @ factors) > BOWL * heights.var())


def _is_weld(own: Radiograph) -> bool:
    height, share = own.profile.bead(own.cells)
    return share > STRAIGHT and height > SHADED_SDS * own.grain(SIGMA) and _is_shaded(own)


def _may_be_radiograph(own: Radiograph, is_grainy: bool, is_mixed: bool) -> bool:
    """``is_mixed`` says that a mixture found several classes, and that they are uneven."""
    if not (is_grainy or is_mixed or _is_weld(own)):
        return False
    grain = own.grain(SIGMA)
    scores, growth = own.smooth_loss(SIGMA) / grain, own.grain(2 * SIGMA) / grain
    dark, bright = (np.maximum(sign * scores - TAIL_SDS, 0).mean() for sign in (1, -1))
    if bright > max(dark, LITTLE) or 2 * growth < GRAIN_GROWTH[0]:
        return False
    is_grain = 2 * growth < GRAIN_GROWTH[1]
    if is_grain and is_grainy:
        return True
    return ((is_grain and _is_shaded(own)) or _is_weld(own)) and own.unevenness < MAX_UNEVENNESS


def _explains_classes(own: Radiograph, is_grainy: bool) -> bool:
    """Whether the classes that a mixture found are only the background and the indications."""
    dark, known, loss = own.logits > 0, own.profile.known, own.loss
    rest = known & ~local_max(dark, NEAR)
    bright = dark_features(-loss, rest, Clutter(known & ~dark, own.zones), PLAIN_SDS)[0] > 0
    if not dark.any():
        return _is_weld(own) and not bright.any()
    if is_grainy or _is_weld(own):
        return bool(bright.sum() < dark.sum())
    # With neither plain grain nor a bead to go by, a micrograph's dark phase is the likelier.
    is_shaded = _span(own) > SHADED_DEPTH * np.median(loss[dark])
    is_sparse = not bright.any() and dark[known].mean() < MAX_SHARE / 2
    return bool(is_shaded and is_sparse and not _is_cupped(own))


def _most(votes: list[bool]) -> bool:
    return 2 * sum(votes) > len(votes)


def indication_steps(run: Run, trial: CandidateFit) -> Work[Indications | None]:
    """The indications, if the image is a radiograph that the ``trial`` does not describe."""
    observation, options = run.inputs.observation, run.options
    is_open = options.n_classes in (None, 2) and len(run.inputs.setup.levels or ()) <= 2
    if len(observation.values) > 1 or not is_open or not is_usual(options):
        return None
    is_one, is_even = trial.classes == 1, not is_uneven(run, trial)
    # Even materials in grain, such as the pores of a CT slice, are the mixture's own case.
    is_grainy = trial.fit.mixture.problem.noise.grain > 0 and (is_one or not is_even)
    parts = radiographs_in(observation)
    if not _most([_may_be_radiograph(own, is_grainy, not (is_one or is_even)) for own in parts]):
        return None
    yield Step("Looking for indications", 0.0)
    parts = [own.searched() for own in parts]
    found = Indications.of(observation, parts)
    share = np.mean(found.logits[observation.observed] > 0)
    if is_one:
        is_explained = share > 0 or _most([_is_weld(own) for own in parts])
    else:
        is_explained = _most([_explains_classes(own, is_grainy) for own in parts])
    return found if is_explained and share < MAX_SHARE else None


def indication_probabilities(run: Run, found: Indications) -> Floats:
    return with_potts(run, np.array([found.logits, np.zeros_like(found.logits)]))


def _without_padding(run: Run) -> Run:
    """Black padding is no indication, as a clipped patch amid the metal is. It gets no class."""
    seen = run.inputs.observation
    if not seen.blank.any():
        return run
    padding = seen.blank & ~convex_hull_image(seen.observed[0])
    seen = replace(seen, inside=seen.inside & ~padding, blank=seen.blank & ~padding)
    return replace(run, inputs=replace(run.inputs, observation=seen))


def indication_results(
    run: Run, found: Indications, checkpoint: AnyCheckpoint | None = None
) -> Results:
    probability = indication_probabilities(run, found)
    return classified_results([_without_padding(run)], probability, checkpoint, found.drift)
