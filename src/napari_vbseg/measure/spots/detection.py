"""Candidate spots: the peaks of a matched filter, in deviations of the noise (equation 32)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ...core.arrays import Booleans, Floats, Integers
from ...core.statistics import clipped_sd, pixels_averaged
from ...models.observation import Observation
from ...operators.smoothing import gaussian, local_max
from .background import background_of
from .noise import as_normal, most_excess, pixel_noise, response_noise, skewness

# Lower peaks are no candidates: most of them are noise, however many spots there are.
LOWEST = 2.8
# Bodies with a radius of more than this many of the spots' widths are background.
BACKGROUND_REACH = 4.5
# Where the response is under this many deviations, the background has followed the image.
FOLLOWED = 0.02
# The background is smoothed over this many widths, by at most this many deviations.
SOFTENING, GIVEN_BACK = 1.2, 2.0
# A peak of this many deviations is no noise, however few the photons.
CERTAIN = 10.0
# A spot stands above most of a ring at this many of its widths by this share of its height. The
# side of an edge or of a filament does not.
RING, PROMINENCE = 3.0, 0.25
# Above any two opposite points of it, it stands by this share on average.
ACROSS = 0.4


@dataclass(frozen=True)
class Candidates:
    """Peaks at (N, 3) ``places``, with their ``scores`` and the ``noise`` of the smoothed image.

    ``resels`` is one voxel's volume, in units of the distance over which the noise changes.
    """

    places: Integers
    scores: Floats
    noise: Floats
    resels: float
    background: Floats

    def highest(self, count: int) -> "Candidates":
        kept = np.argsort(-self.scores)[:count]
        return replace(
            self, places=self.places[kept], scores=self.scores[kept], noise=self.noise[kept]
        )


def _are_prominent(smooth: Floats, places: Integers, heights: Floats, sigmas: Floats) -> Booleans:
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    ring = RING * sigmas[:, None] * [0 * angles, np.sin(angles), np.cos(angles)]
    points = places.T[..., None] + ring[:, None]
    around = ndimage.map_coordinates(smooth, points, order=1, mode="constant", cval=np.nan)
    falls = (smooth[tuple(places.T)][:, None] - around) / np.maximum(heights, 1e-12)[:, None]
    opposite = np.roll(falls, len(angles) // 2, axis=1)
    falls = np.nan_to_num(np.where(np.isnan(falls), opposite, falls), nan=1.0)
    # A neighbouring spot raises a short arc of the ring, an edge half, and a filament two sides.
    across = np.clip(falls, 0, 1).reshape(len(falls), 2, len(angles) // 2).mean(axis=1)
    return (np.mean(falls > PROMINENCE, axis=1) >= 2 / 3) & np.all(across > ACROSS, axis=1)


def smoothed_with_background(
    observation: Observation, values: Floats, sigmas: Floats
) -> tuple[Floats, Floats, Floats]:
    """``values`` under the matched filter, their background, and the filter's observed share."""
    weight = observation.observed.astype(np.float32)
    support = np.maximum(gaussian(weight, sigmas, border="constant"), 1e-6)
    smooth = gaussian(values * weight, sigmas, border="constant") / support
    smooth = np.where(support > 0.1, smooth, values)
    white = observation.noise_sd / np.sqrt(pixels_averaged(sigmas))
    return smooth, background_of(smooth, BACKGROUND_REACH * sigmas[1:].max(), white), support


def candidates(observation: Observation, sigmas: Floats) -> Candidates:
    """``sigmas`` are the spots' widths along z, y and x, and 0 along an axis without extent."""
    smooth, background, support = smoothed_with_background(observation, observation.values, sigmas)
    usable = observation.observed
    # Next to a border or a gap fewer pixels are averaged.
    squares = gaussian(usable.astype(np.float32), sigmas / np.sqrt(2), border="constant")
    response = usable * (smooth - background) * support / np.sqrt(np.maximum(squares, 1e-12))
    first = pixel_noise(observation, background) / np.float32(np.sqrt(pixels_averaged(sigmas)))
    # On a slope the background follows the noise, and leaves none to be measured.
    is_level = usable & ((np.abs(response) > FOLLOWED * first) | ~observation.noisy)
    most = first * most_excess(observation, (response / first)[is_level])
    first = np.minimum(first * max(clipped_sd((response / first)[is_level]), 1.0), most)
    # There it also takes up part of each spot, which smoothing it gives back. Twice over, the
    # smoothing hardly moves an edge, and what it would move is cut off.
    once = gaussian(background, SOFTENING * sigmas)
    taken = background - 2 * once + gaussian(once, SOFTENING * sigmas)
    response += usable * np.clip(taken, -GIVEN_BACK * first, GIVEN_BACK * first)
    noise = np.minimum(response_noise(response, background, is_level, first), most)
    is_spotless = ~local_max(response > CERTAIN * noise, 1 + 2 * np.ceil(2 * sigmas).astype(int))
    scores = as_normal(response / noise, skewness(observation, usable & is_spotless, sigmas))
    excess = max(clipped_sd(scores[is_level & is_spotless]), 1.0) if np.isinf(most).all() else 1.0
    scores, is_level = scores / excess, is_level & is_spotless
    steps = (np.diff(scores, axis=a)[np.delete(is_level, 0, a)] for a in np.flatnonzero(sigmas))
    slopes = list(map(clipped_sd, steps))
    window = np.where(sigmas > 0, 2 * np.maximum(np.round(sigmas), 1).astype(int) + 1, 1)
    places = np.argwhere((scores > LOWEST) & (scores == local_max(scores, window)))
    heights = (smooth - background)[tuple(places.T)]
    at = tuple(places[_are_prominent(smooth, places, heights, sigmas)].T)
    return Candidates(
        np.transpose(at), scores[at], noise[at] * excess, float(np.prod(slopes)), background
    )
