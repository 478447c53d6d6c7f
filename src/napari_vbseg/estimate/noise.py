"""Fitting the noise model: the noise's spectrum, and how it changes with brightness."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy import fft
from scipy.optimize import nnls

from ..backend import kernel, pixelwise, thread_count
from ..core.arrays import Booleans, Floats
from ..core.statistics import clipped_sd, detail_squares, quantiles, sample, total
from ..models.noise import (
    HIGHEST,
    MAX_WHITENING,
    UNIFORM_RATIO,
    NoiseCurve,
    NoiseModel,
    NoiseSpectrum,
    cosines,
    smoothed_lags,
)
from ..models.observation import NOISE_FLOOR, Observation
from ..models.problem import Problem
from ..operators.smoothing import gaussian, local_mean
from ..operators.stencil import angular_frequencies
from .blocks import SMALL, Blocks, pooled

# The spectrum is a sum of white noise smoothed by Gaussians of these widths, in pixels. Each term
# falls from zero frequency, so high frequencies, where there is only noise, tell the low ones.
WIDTHS = (0.0, 0.45, 0.6, 0.8, 1.0)
# The nats by which wider terms must fit better to be believed.
SIGNIFICANT = 12.0
# The lowest frequency, in radians a pixel, that is taken for noise: in the residual of a fit, and
# in an image itself.
LOWEST_IN_RESIDUAL, LOWEST_IN_IMAGE = 1.0, 2.4
# The noise of real CT slices peaks near this frequency. That of a filter alone levels off lower.
HIGHEST_PLATEAU = 1.4
# The finer of two Gaussians whose difference picks out the band that labels are decided in.
PASSBAND_SIGMA = 1.2
# A fifth of a unit normal variable's sizes are below this. The ratio to it was 0.83 to 1.02 on weld
# radiographs, over 1.15 on fine electrodes, and under 0.8 on nuclei.
NORMAL_FIFTH = 0.253
NORMAL_FLATNESS = (0.82, 1.08)
# Grain levels off, while crowded objects grow stronger in the next coarser octave: by a factor of
# 2.2 to 2.5 on weld radiographs, and of 3.2 to 5 on nuclei.
GRAIN_RISE = 2.85
# Frequency bands along each axis, in radians a pixel; narrower where spectra change fastest.
BAND_EDGES = np.pi * np.linspace(0, 1, 13) ** 1.3
# A frequency of the finest detail, in radians a pixel along z, y and x.
FINE_FREQUENCY = (0.0, 1.8, 1.8)
# Normal noise passes this many deviations too rarely for a cut there to change its spectrum.
TYPICAL_SDS = 4.0
BRIGHTNESS_KNOTS = 6
# Pseudo-counts of pixels of average noise at each knot, which keep a sparse one from straying.
KNOT_PRIOR = 30.0


def _band_means(power: Floats) -> tuple[Floats, Floats, list[Floats]]:
    """Mean power and number of coefficients of each box of bands, and each axis's frequencies."""
    counts: Floats = np.ones(())
    centres: list[Floats] = []
    # The last axis is by far the quickest to sum along, so it is done while the array is large.
    for axis, size in reversed(list(enumerate(power.shape))):
        frequencies = np.pi * np.arange(size) / size
        starts = np.unique(np.searchsorted(frequencies, BAND_EDGES[:-1]).clip(max=size - 1))
        members = np.diff(starts, append=size)
        power = np.add.reduceat(power, starts, axis)
        counts = np.multiply.outer(members, counts)
        centres.insert(0, np.add.reduceat(frequencies, starts) / members)
    return power / counts, counts, centres


def fit_spectrum(noise: Floats, observation: Observation, lowest: float) -> NoiseSpectrum:
    """Whittle's fit to the frequencies above ``lowest``, in a field over an observation."""
    usable, share = observation.noisy, 1.0
    if not usable.all():
        # A hard edge would spread power over all frequencies.
        taper = pixelwise(lambda own: np.maximum(2 * own - 1, 0) ** 2, local_mean(usable, 5))
        noise, share = noise * taper, max(float(np.mean(taper**2)), 1e-6)
    coefficients = fft.dctn(noise, norm="ortho", workers=thread_count(noise.size))
    power, counts, centres = _band_means(np.square(coefficients, out=coefficients))
    frequencies = np.meshgrid(*centres, indexing="ij")
    # Planes that are separate images must not be whitened into each other.
    is_linked = observation.coupling[0] > 0
    chosen = np.linalg.norm(frequencies[not is_linked :], axis=0) >= lowest
    # Slices of a volume are taken to be isotropic, which keeps the terms few.
    pairs = [
        (a, b, b) if is_linked and len(noise) > 2 else (0.0, a, b)
        for a, b in product(WIDTHS, WIDTHS)
    ]
    terms = smoothed_terms(pairs, centres)[chosen]
    power, counts = power[chosen].astype(float) / share, counts[chosen]
    if not power.any():
        return NoiseSpectrum.of_smoothed({})
    amounts, best = whittle_fit(terms, power, counts)
    # A wide term is all but invisible at high frequencies, where chance could make it huge.
    for width in WIDTHS[:-1]:
        allowed = np.max(pairs, axis=1) <= width
        simpler, likelihood = whittle_fit(terms * allowed, power, counts)
        if likelihood > best - SIGNIFICANT:
            amounts = simpler
            break
    return NoiseSpectrum.of_smoothed({p: a for p, a in zip(pairs, amounts, strict=True) if a > 0})


def _within_quiet_power(spectrum: NoiseSpectrum, observation: Observation) -> NoiseSpectrum:
    """An extrapolated ``spectrum``, cut down to what the image's quietest blocks hold.

    Noise is everywhere, so their power bounds it at every frequency. That of a CT slice falls
    steeply at the finest detail, but levels off or falls again towards the coarse.
    """
    is_white = spectrum.level <= UNIFORM_RATIO * spectrum.at(HIGHEST)
    if is_white or (blocks := Blocks.of(observation, SMALL)) is None:
        return spectrum
    power, quiet = spectrum.in_planes(SMALL + 1), blocks.quiet_power()
    # The first coefficient is the block's mean, and tells nothing of the noise.
    quiet[0, 0] = (quiet[0, 1] + quiet[1, 0]) / 2
    ratio, radius = pooled(quiet) / power[0], np.pad(blocks.radius, (0, 1), "edge")
    # Quiet blocks may be dark ones, with less noise than the rest, so only the shape is bounded.
    ratio /= min(float(np.median(ratio[radius > LOWEST_IN_IMAGE])), 1)
    rings = np.round(radius * SMALL / np.pi)
    shares = [np.median(ratio[rings == ring]) for ring in range(SMALL)]
    # Objects start to show where the bound stops tightening. Below that they hide the noise,
    # which is taken to rise no further.
    ring = round(HIGHEST_PLATEAU * SMALL / np.pi)
    while ring > 1 and shares[ring - 1] < shares[ring]:
        ring -= 1
    if shares[ring] >= 1:
        return spectrum
    plateau = shares[ring] * power[0][rings == ring].max()
    return NoiseSpectrum.of_power(power * np.minimum(ratio, plateau / power[0]).clip(max=1))


def smoothed_terms(widths: Sequence[tuple[float, ...]], frequencies: Sequence[Floats]) -> Floats:
    """Along a last axis, the power of white noise that is smoothed by each of these ``widths``."""
    factors = []
    for own, along in zip(zip(*widths, strict=True), frequencies, strict=True):
        lags = {width: smoothed_lags(width) for width in own}
        powers = {width: each @ cosines(len(each), along) for width, each in lags.items()}
        factors.append(np.array([powers[width] for width in own]))
    z, y, x = map(np.transpose, factors)
    return z[:, None, None] * y[:, None] * x


def whittle_fit(terms: Floats, power: Floats, counts: Floats) -> tuple[Floats, float]:
    """Each term's amount, and the log likelihood."""
    expected, least = np.full_like(power, power.mean()), 1e-3 * power.mean() / MAX_WHITENING
    used, amounts = terms.any(axis=0), np.zeros(terms.shape[1])
    for _ in range(6):
        weight = np.sqrt(counts) / expected
        amounts[used] = nnls(terms[:, used] * weight[:, None], power * weight, maxiter=2000)[0]
        expected = terms @ amounts + least
    return amounts, -float(counts @ (np.log(expected) + power / expected)) / 2


def _passband(observation: Observation, sigma: float = PASSBAND_SIGMA) -> Floats:
    """Samples of the band that labels are decided in, scaled to keep white noise's variance."""
    sigmas = sigma * (observation.coupling > 0)

    def band(field: Floats) -> Floats:
        return gaussian(field, sigmas) - gaussian(field, 2 * sigmas)

    point = np.pad(np.ones((1, 1, 1)), [(round(8.4 * width),) * 2 for width in sigmas])
    return band(observation.values)[observation.noisy] / np.linalg.norm(band(point))


def passband_noise_sd(observation: Observation) -> float:
    """The white noise that hides as much as an image's own, which may be correlated.

    Sharp edges inflate the extrapolated spectrum, and dense structure a robust measure of the
    band itself; the smaller of the two is rarely far too large.
    """
    spectrum = fit_spectrum(observation.values, observation, LOWEST_IN_IMAGE)
    extrapolated = float(np.sqrt(spectrum.level))
    if extrapolated < np.sqrt(UNIFORM_RATIO) * observation.noise_sd:
        return observation.noise_sd
    return max(observation.noise_sd, min(extrapolated, clipped_sd(_passband(observation))))


def grain_sd(observation: Observation) -> float:
    """The passband's strength if its values are normal, as grain's are; else 0.

    Sparse objects make them more peaked, and a dense two-phase structure flatter. Crowded objects
    can look normal, but are far stronger at a coarser scale.
    """
    band = _passband(observation)
    sd = clipped_sd(band)
    if sd == 0:
        return 0.0
    flatness = quantiles(np.abs(sample(band)), 0.2) / (sd * NORMAL_FIFTH)
    if not NORMAL_FLATNESS[0] < flatness < NORMAL_FLATNESS[1]:
        return 0.0
    return sd if clipped_sd(_passband(observation, 2 * PASSBAND_SIGMA)) < GRAIN_RISE * sd else 0.0


@kernel
def _sums_at_knots(values: Floats, positions: Floats) -> Floats:
    """The counts and sums of ``values``, each of which is shared between the two knots round it."""
    sums = np.zeros((2, BRIGHTNESS_KNOTS))
    for i in range(len(values)):
        lower = min(int(positions[i]), BRIGHTNESS_KNOTS - 2)
        above = positions[i] - lower
        for knot, share in ((lower, 1.0 - above), (lower + 1, 0.0 + above)):
            sums[0, knot] += share
            sums[1, knot] += share * values[i]
    return sums


def fit_curve(squares: Floats, brightness: Floats, usable: Booleans) -> NoiseCurve | None:
    """How squared residuals change with ``brightness``. None if the noise is even."""
    squares, level = sample(squares, usable), sample(brightness, usable)
    if not squares.any() or np.ptp(level) == 0:
        return None
    darkest, brightest = quantiles(level, (0.001, 0.999)).tolist()
    knots = np.linspace(darkest, brightest, BRIGHTNESS_KNOTS)
    position = np.clip((level - darkest) / float(knots[1] - darkest or 1), 0, BRIGHTNESS_KNOTS - 1)
    values = (own.astype(np.float32, copy=False) for own in (squares / squares.mean(), position))
    counts, sums = _sums_at_knots(*values) + KNOT_PRIOR
    variance = sums / counts
    return None if variance.max() < UNIFORM_RATIO * variance.min() else NoiseCurve(knots, variance)


def _outweighs_signal(problem: Problem, noise: NoiseSpectrum) -> bool:
    """Whether, in the finest detail, it is more than the blur can have let through."""
    band = sum(w**2 for w in angular_frequencies(problem.grid.shape)) > LOWEST_IN_IMAGE**2
    passed = np.mean(problem.blur.power * band) / max(float(np.mean(band)), 1e-9)
    return bool(noise.at(FINE_FREQUENCY) > passed * problem.observation.values.var())


def refitted_noise(
    problem: Problem, image: Floats, model_error: float = 0.0, *, free_form: bool = False
) -> tuple[Problem, float]:
    """The problem with the noise that an estimated ``image`` leaves, and that noise's variance
    once whitened and weighted. ``model_error`` is the least model-error variance.

    A ``free_form`` image, unlike one of a few classes, takes up coarse noise, and until it has
    converged it leaves coarse signal. Then only the finest detail is read.
    """
    observation, residual, grain = problem.observation, problem.residual(image), problem.noise.grain
    if free_form:
        # A few bright spots would otherwise decide the spectrum, by chance or by their misfit.
        most = TYPICAL_SDS * clipped_sd(sample(residual, observation.observed))
        spectrum = fit_spectrum(np.clip(residual, -most, most), observation, LOWEST_IN_IMAGE)
        spectrum = _within_quiet_power(spectrum, observation)
    else:
        spectrum = fit_spectrum(residual, observation, LOWEST_IN_RESIDUAL)
    model_error = max(model_error, spectrum.shortfall, grain)
    noise = NoiseModel(spectrum.plus_white(model_error), None, model_error, grain)
    problem = problem.with_noise(noise, problem.precision)
    if free_form and not (problem.whitening and _outweighs_signal(problem, spectrum)):
        noise, squares = NoiseModel(grain=grain), detail_squares(residual)
    else:
        white = residual
        if problem.whitening:
            white = problem.whitened(residual)[problem.data_grid.interior]
        least = np.float32(problem.whitened_model_error + NOISE_FLOOR**2)
        squares = pixelwise(lambda own: own**2 + least, white)
    brightness = observation.values - residual
    curve = fit_curve(squares, brightness, observation.noisy)
    precision = None if curve is None else curve.precision(brightness)
    weighted = squares if precision is None else squares * precision
    variance = total(weighted, observation.observed) / problem.count
    return problem.with_noise(replace(noise, curve=curve), precision), variance
