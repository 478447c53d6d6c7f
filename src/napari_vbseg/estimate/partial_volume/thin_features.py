"""Pores, cracks and specks that are too thin to have labels, told from noise by matched filters."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from ...core.arrays import Booleans, Floats
from ...core.statistics import CLIP, median_sd, sample
from ...operators.pyramid import smoothed
from .rings import Rings
from .scan import Scan, smooth

# Features are sought at these multiples of the blur's width. The wider one finds faint sheets.
SCALES = (0.7, 1.5)
# The highest of n normal values is near sqrt(2 ln n). This margin leaves about one sound scan in
# a hundred with a false pore.
FALSE_ALARM_MARGIN = 0.6
# A fainter dip, as a share of the contrast, is more likely texture than void, however significant.
FAINTEST = 0.1
# The same for a peak and an inclusion. Hardening brightens a part's corners by nearly as much.
FAINTEST_SPECK = 0.25
# A feature goes on for as long as it reaches this share of what it needs somewhere. Where
# the noise is this share of the contrast it would prolong every feature, and is left less room.
GOES_ON, NOISES = (0.55, 0.9), (0.17, 0.3)
# Noise and streaks vary over the part, so they are read over about twice this many voxels.
NOISE_PITCH = 12.0
# Within about this many voxels of the axis, a ring is too short to be told from a pore.
AXIS_REACH = 3.0
# A dip of this many deviations is left out of the level and the noise, with this many blur widths
# round it. Leaving some out shows others, so that is done this many times.
SUSPECT_SDS, SUSPECT_REACH, CLIPPINGS = 3.5, 1.5, 4
# Hardening leaves dark shadows of up to this share of the contrast, which belong to the level.
SUSPECT_DIP = 0.15
# Noise, texture and streaks do not give this many times more dips than peaks.
LOPSIDED = 5


def suspects(scan: Scan, residual: Floats, solid: Booleans) -> Booleans:
    """Round the dips in the ``solid`` that may be pores, if they far outnumber its peaks.

    Crowded pores pass for noise and lower the solid's level, and so hide each other. They can only
    darken, so the bright side shows the noise.
    """
    sigmas, near = SCALES[0] * scan.widths, np.zeros_like(solid)
    response = smooth(residual * solid, sigmas)
    for _ in range(CLIPPINGS):
        if not (rest := response[solid & ~near]).size:
            break
        level, upper = np.quantile(sample(rest), special.ndtr([0, 1]))
        reach = max(SUSPECT_SDS * (upper - level), SUSPECT_DIP)
        dips, peaks = (solid & (side * (response - level) > reach) for side in (-1, 1))
        if np.count_nonzero(dips) <= LOPSIDED * np.count_nonzero(peaks):
            break
        near = scan.grown(dips, SUSPECT_REACH * scan.widths)
    return near


def _noise_map(scan: Scan, response: Floats, clear: Booleans) -> Floats:
    """The deviation of a filter's response: that of each class, and more where it is rougher."""
    classes = range(len(scan.means) + 1)
    usual = np.array([median_sd(response[clear & (scan.labels == k)]) for k in classes], np.float32)
    usual = np.where(usual > 0, usual, max(usual.max(), np.float32(1e-6)))[scan.labels]
    squares = np.minimum((response / usual) ** 2, np.float32(2 * CLIP**2))
    return usual * np.sqrt(np.maximum(smoothed(squares, clear, scan.coupling, NOISE_PITCH, 1), 1))


def _axis_variance(rings: Rings, sigmas: Floats) -> Floats:
    """A ring's variance falls as its radius grows, so the outer ones foretell the innermost."""
    radius, squares = rings.radius, np.mean(smooth(rings.pattern, sigmas) ** 2, axis=0)
    outer = (radius > AXIS_REACH) & (radius < 5 * AXIS_REACH)
    strength = np.mean(squares[outer] * radius[outer]) if outer.any() else 0
    return (4 * strength / (radius + 0.3) * np.exp(-radius / AXIS_REACH)).astype(np.float32)


@dataclass(frozen=True)
class Detector:
    """Smoothing ``sigmas`` for each scale, and the response that ``noise`` alone hardly reaches."""

    sigmas: list[Floats]
    noise: list[Floats]

    @classmethod
    def of(cls, scan: Scan, residual: Floats, clear: Booleans, rings: Rings | None) -> "Detector":
        """From the ``residual`` where it is ``clear`` of borders and features."""
        threshold = np.sqrt(2 * np.log(scan.voxels + 2)) + FALSE_ALARM_MARGIN
        sigmas, noise = [scale * scan.widths for scale in SCALES], []
        for own in sigmas:
            variance = _noise_map(scan, smooth(residual, own), clear) ** 2
            variance += _axis_variance(rings, own) if rings else 0
            noise.append(np.float32(threshold) * np.sqrt(variance))
        return cls(sigmas, noise)

    def responses(self, excess: Floats) -> list[Floats]:
        return [smooth(excess, own) for own in self.sigmas]

    def strengths(self, responses: list[Floats], down: Floats, up: Floats) -> tuple[Floats, Floats]:
        """The `strength` of dips and of peaks in some `responses`, with these contrasts."""
        dips = [-response for response in responses]
        return strength(dips, self.noise, down), strength(responses, self.noise, up)


def strength(
    responses: list[Floats], noise: list[Floats], contrast: Floats, faintest: float = FAINTEST
) -> Floats:
    """A response over the least that counts, so that 1 or more is a find."""
    significance = np.max([r / own for r, own in zip(responses, noise, strict=True)], axis=0)
    return np.minimum(significance, responses[0] / (np.float32(faintest) * contrast))


def features(scan: Scan, strengths: Floats, searched: Booleans, noise: float) -> Booleans:
    """The regions round the finds of a `Detector`."""
    cores = searched & (strengths >= 1)
    if not cores.any():
        return cores
    regions = ndimage.label(searched & (strengths > np.interp(noise, NOISES, GOES_ON)), scan.links)[
        0
    ]
    return np.bincount(regions[cores], minlength=regions.max() + 1)[regions] > 0


def specks(
    scan: Scan, detector: Detector, responses: list[Floats], contrast: Floats, searched: Booleans
) -> Booleans:
    """The bodies that are denser than their class, outlined at half their height."""
    strengths = strength(responses, detector.noise, contrast, FAINTEST_SPECK)
    bodies, count = ndimage.label(features(scan, strengths, searched, 0), scan.links)
    peaks, inside = np.zeros(count + 1, np.float32), bodies > 0
    np.maximum.at(peaks, bodies[inside], responses[0][inside])
    return inside & (2 * responses[0] > peaks[bodies])
