"""The posterior of θ = (ln τ, ln d): its mode, and points to integrate over."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..core.steps import Step
from ..models.options import Integration
from ..models.poisson import Field
from .laplace import FINAL, Laplace

# A flat image would send τ to infinity, and a smooth one d to 0.
BOUNDS = np.log([[1e-4, 1e-9], [1e5, 1e2]])
LONGEST_STEP, MAX_STEPS = 1.5, 30
# Nats a pixel at which Newton's method stops: in a search, and where evidences are compared.
ROUGH, EXACT = 1e-4, 1e-9
DIFFERENCE_STEP = 0.05
# The design's radius in units of √2 deviations, as in R-INLA, and the grid's reach in deviations.
DESIGN_RADIUS, GRID_REACH = 1.1, 3
# No direction of θ is taken to be wider than this, in case the evidence is flat along it.
WIDEST = 2.0


Preview = Callable[[Laplace], Any]


@dataclass(frozen=True)
class Model:
    """The fit at θ's mode, and the whole image's rate and its variance given a fit at any θ.

    ``held`` gives what computes those for other counts, with all that was learnt from these.
    """

    mode: Laplace
    converged: bool
    moments: Callable[[Laplace], tuple[Floats, Floats]]
    held: Callable[[], Any]


def _theta(field: Field) -> Floats:
    return np.log([field.precision, field.properness])


def _at(fit: Laplace, theta: Floats, tolerance: float) -> Laplace:
    precision, properness = np.exp(np.clip(theta, *BOUNDS))
    field = replace(fit.field, precision=float(precision), properness=float(properness))
    return Laplace(field, fit.mode, fit.reach, tolerance)


def _imbalance(fit: Laplace, both: bool) -> Floats:
    """ln(a / b), which has the slope's sign and is nearly linear in θ."""
    gains, losses = fit.balance(both).T
    # The paper's prior, flat in σ² and d, is e^(−ln τ + ln d) in θ.
    gains, losses = gains + np.array([0, 2])[: 1 + both], losses + np.array([2, 0])[: 1 + both]
    return np.log(np.maximum(gains, 1e-9) / np.maximum(losses, 1e-9))


def _find_mode(
    fit: Laplace, both: bool, precision: float, stage: str
) -> Generator[Step[Any], None, tuple[Laplace, bool]]:
    """Broyden's method on ln τ, or on ``both``; and whether it came within ``precision``."""
    first_guess = -np.diag([0.5, 1.0][: 1 + both])
    jacobian, imbalance = first_guess, _imbalance(fit, both)
    for count in range(MAX_STEPS):
        step = -np.linalg.lstsq(jacobian, imbalance)[0]
        if step @ imbalance <= 0:
            jacobian, step = first_guess, -np.linalg.solve(first_guess, imbalance)
        step /= max(1, np.abs(step).max() / LONGEST_STEP)
        theta = _theta(fit.field)
        step = np.clip(theta + np.pad(step, (0, 1 - both)), *BOUNDS) - theta
        if np.abs(step).max() < precision:
            return fit, True
        fit, step = _at(fit, theta + step, ROUGH * precision), step[: 1 + both]
        imbalance, before = _imbalance(fit, both), imbalance
        jacobian = jacobian + np.outer(imbalance - before - jacobian @ step, step) / (step @ step)
        yield Step(stage, 1 - 0.7 ** (count + 1))
    return fit, False


def settled(
    fit: Laplace, both: bool, precision: float, stage: str
) -> Generator[Step[Any], None, tuple[Laplace, bool]]:
    """The mode, sought again if it needs more fill than the search had: too little biases τ low."""
    while True:
        fit, converged = yield from _find_mode(fit, both, precision, stage)
        if fit.field.reach() <= fit.reach:
            return fit, converged
        fit = Laplace(fit.field, fit.mode, fit.field.reach(), FINAL)


def covariance_at(fit: Laplace, both: bool) -> Floats:
    """The covariance of θ's Gaussian approximation, from differences of the slope."""
    theta, free = _theta(fit.field), 1 + both

    def slope(change: Floats) -> Floats:
        return _at(fit, theta + change, EXACT).balance(both) @ [0.5, -0.5]

    here = slope(np.zeros(2))
    curvature = np.array([here - slope(DIFFERENCE_STEP * unit) for unit in np.eye(2)[:free]])
    values, vectors = np.linalg.eigh((curvature + curvature.T) / (2 * DIFFERENCE_STEP))
    return (vectors / np.maximum(values, WIDEST**-2)) @ vectors.T


def design(integration: Integration, dimensions: int) -> tuple[Floats, Floats]:
    """Points in deviations from the mode, and the volume that each stands for."""
    if integration == "grid":
        points = np.array(
            list(product(range(-GRID_REACH, GRID_REACH + 1), repeat=dimensions)), float
        )
        return points, np.ones(len(points))
    angles = np.linspace(0, 2 * np.pi, 8 if dimensions == 2 else 2, endpoint=False)
    radius = DESIGN_RADIUS * np.sqrt(dimensions)
    shell = radius * np.column_stack([np.cos(angles), np.sin(angles)])[:, :dimensions]
    # With this volume, the design integrates 1 and z² exactly under a normal distribution.
    volume = np.exp(radius**2 / 2) / (len(shell) * (DESIGN_RADIUS**2 - 1))
    return np.vstack([np.zeros(dimensions), shell]), np.append(1, np.full(len(shell), volume))


def integration_points(
    fit: Laplace, covariance: Floats, integration: Integration
) -> Iterator[tuple[Laplace, float, float]]:
    """Each point's Laplace approximation, its log weight, and the share of the work done."""
    dimensions, theta = len(covariance), _theta(fit.field)
    points, volumes = design(integration, dimensions)
    root = np.linalg.cholesky(covariance)
    for done, (point, volume) in enumerate(zip(points, volumes, strict=True), start=1):
        there = _at(fit, theta + np.pad(root @ point, (0, 2 - dimensions)), EXACT)
        log_prior = _theta(there.field) @ [-1, 1]
        yield there, there.log_evidence + float(log_prior + np.log(volume)), done / len(points)
