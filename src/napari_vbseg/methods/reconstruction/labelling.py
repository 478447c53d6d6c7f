"""From a reconstructed image to its materials, by the mean field that `segment` uses."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import ndimage

from ...core.arrays import Booleans, Floats
from ...core.steps import last
from ...estimate.empirical_bayes import Schedule, adapt, first_fit, smallest_gap
from ...estimate.initial_labels import Start, Starts
from ...estimate.known_classes import KnownClasses
from ...estimate.tomography.hardening import CLOSE
from ...inference.elbo import VariationalState, iterates
from ...inference.tomography import Estimate
from ...models.noise import NoiseModel
from ...models.observation import Observation
from ...models.options import MAX_CLASSES, SegmentOptions
from ...models.problem import Problem
from ...operators.psf import gaussian_psf
from ..inputs import Inputs, Setup
from ..segmentation.refine import variational_results
from ..segmentation.result import Run, Segmentation

# A reconstruction that is smoothed by the second figure, in pixels, is as blurred as by the first,
# or more. Undoing more blur than it has would draw false pores round dense inclusions.
SHARPNESS, LEAST_SMOOTHING = 0.7, 0.55
# It is taken to err by this share of the step between two materials.
ERROR = 0.2
# Noise makes borders ragged over this many pixels, times the root of the structure's radius and
# over the evidence. They are smoothed by as much, up to the second figure.
RAGGED, MOST_SMOOTHING = 0.7, 2.0
# In pixels, over which the middle half of a step between two materials may be spread.
WIDEST_BORDER = 2.0
# Of a number of classes that was asked for, those within this share of the range are one.
SAME_LEVEL = 0.04
# Streaks and fringes stay below this many times the densest common material.
DENSE = 1.75
# Only the Potts field is fitted: the errors are known, and the materials are even.
SCHEDULE = Schedule(12, 1, 12, 12, (), (4, 8), (4, 6, 8, 10), 0)
TOLERANCE, MAX_ITERATIONS = 1e-3, 20


def image_problem(image: Floats, coupling: Floats, known: Any = True) -> Problem:
    inside = np.broadcast_to(known, image.shape).copy()
    masks = inside, np.zeros_like(inside), inside, inside
    observation = Observation(image, image, *masks, 0.0, 1.0, ERROR, 0.0, coupling, image.shape)
    return Problem.of(observation, gaussian_psf((SHARPNESS * coupling + 1e-3).tolist()))


def _is_cupping(image: Floats, low: float, high: float) -> bool:
    """Whether two levels are close, and fade into each other where a material would step."""
    if low < CLOSE * high:
        return False
    place = (image - np.float32((low + high) / 2)) / np.float32(high - low)
    within = ndimage.maximum_filter(np.abs(place), (1, 5, 5)) < 1.5
    border = np.count_nonzero(within[..., 1:] & (np.diff(place > 0)))
    border += np.count_nonzero(within[:, 1:] & (np.diff(place > 0, axis=1)))
    return bool(np.count_nonzero(within & (np.abs(place) < 0.25)) > WIDEST_BORDER * border)


def _has_body(image: Floats, levels: Floats, k: int) -> bool:
    """Whether a level is more than the partly filled pixels between two others."""
    if k in (0, len(levels) - 1):
        return True
    is_near = np.abs(image - levels[k]) < np.diff(levels[k - 1 : k + 2]).min() / 4
    return bool(ndimage.minimum_filter(is_near, (1, 3, 3)).any())


def levels_of(problem: Problem, classes: int | None) -> Floats:
    """Rising: one for each peak of the histogram, or up to a given number."""
    starts, image = Starts(problem, problem.data), problem.observation.values
    candidates = starts.candidates(classes or max(starts.peaks, 2), False, None)
    levels = max(candidates, key=lambda own: own.tightness).levels
    if len(levels) > 2:
        if classes:
            steps: Any = np.diff(levels) > SAME_LEVEL * np.ptp(levels)
        else:
            steps = [not _is_cupping(image, *pair) for pair in pairwise(levels)]
        levels = np.array([own.mean() for own in np.split(levels, 1 + np.flatnonzero(steps))])
        levels = levels[[_has_body(image, levels, k) for k in range(len(levels))]]
    # A few dense inclusions make no peak.
    cores = ndimage.minimum_filter(
        (image > DENSE * levels[-1]) & problem.observation.inside, (1, 2, 2)
    )
    has_room = len(levels) < (classes or MAX_CLASSES)
    return np.append(levels, np.median(image[cores])) if has_room and cores.any() else levels


def labelled(
    estimate: Estimate, scale: float, inside: Booleans, setup: Setup, options: SegmentOptions
) -> Segmentation:
    """The classes of the image, whose unit is ``scale``. ``inside`` has the result's shape."""
    ragged = min(RAGGED * np.sqrt(estimate.radius) / estimate.evidence, MOST_SMOOTHING)
    sigmas = np.maximum(LEAST_SMOOTHING * estimate.coupling, (0, ragged, ragged))
    image = ndimage.gaussian_filter(estimate.image[estimate.projector.domain.interior], sigmas)
    problem = image_problem(image, estimate.coupling, inside)
    in_units = replace(problem.observation, source=image * scale, scale=scale, shape=inside.shape)
    problem = replace(problem, observation=in_units)
    known = setup.levels and KnownClasses.of(setup.levels, problem.observation)
    if known:
        start = known.start(problem.data, problem.support)
    else:
        start = Start(problem.data, levels_of(problem, options.n_classes))
    gap = np.float32(smallest_gap(start.levels))
    # A border between distant levels errs by as much more. Else it would be drawn as a dither.
    steps = ndimage.morphological_gradient(problem.observation.values, (1, 5, 5))
    error, precision = float(ERROR * gap), (gap / np.maximum(steps, gap)) ** 2
    problem = replace(problem, noise=NoiseModel(model_error_variance=error**2), precision=precision)
    state = VariationalState([first_fit(problem, options, start, error)])
    state, _ = last(adapt(state, options, None, SCHEDULE))
    state, energies, reason = last(iterates(state, TOLERANCE, MAX_ITERATIONS))
    classes = known.classes[known.nearest(start.levels)] if known else None
    inputs = Inputs(problem.observation, problem.blur.psf, (), setup)
    run = Run(inputs, options, options.model, {}, {}, classes)
    return variational_results(state, [run], None, energies, reason)[0]
