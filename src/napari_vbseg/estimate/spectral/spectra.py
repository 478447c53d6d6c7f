"""Spectra from the image alone: the corners of the cone that holds its hues (equation 52)."""

import numpy as np
from scipy.optimize import nnls

from ...core.arrays import Floats
from ...models.options import MAX_SOURCES
from .hues import Hues

# A dark material is to count, but its hue varies more than a bright one's. So a group's error is
# divided by this power of its brightness: the first to count the sources, the second to place them.
# With more, the variation of water would take the place of a rare material.
COUNTING_POWER, PLACING_POWER = 0.3, 0.1
# A singular value is real from this many times the noise's. Under this share of the first it must
# be this many times, and under this share it may be a material's own variation.
ABOVE_NOISE, STRONG, FAR_ABOVE_NOISE, VARIATION = 1.3, 0.05, 3.0, 0.02
# A group's hue is unknown below this many deviations of its noise.
UNKNOWN_SDS = 10.0
# So many of the likeliest groups are tried for each corner.
TRIED = 6
# A group is pure if the other spectra explain less of it than this many times the variance that
# none explains: about three deviations.
PURE = 8.0
# A source's variation is read from the groups of which it makes up more than this share. The pure
# ones alone would hide it, since they lie in the span of their own mean.
MOSTLY = 0.5
# Its noise variance may be this many times the corner's.
NOISIER = 4.0
ROUNDS = 6


def _weights(hues: Hues, power: float) -> Floats:
    """The factor on each group's error. One that is hardly above its noise has little say."""
    floor = UNKNOWN_SDS * np.sqrt(hues.variances.sum(axis=1))
    return np.sqrt(hues.sizes) / np.maximum(hues.brightness, floor) ** power


def source_count(hues: Hues) -> int:
    """How many singular values of the hues stand out from noise and from natural variation."""
    weights = _weights(hues, COUNTING_POWER)[:, None]
    noise = hues.variances * weights**2
    # Noise alone gives singular values up to about this edge.
    edge = np.sqrt(noise.sum(axis=0).max()) + np.sqrt(noise.sum(axis=1).max())
    values = np.linalg.svd(hues.means * weights, compute_uv=False)
    is_real, is_clear = values > ABOVE_NOISE * edge, values > FAR_ABOVE_NOISE * edge
    # Variation fades away gradually. A faint source has only noise after it.
    is_last = np.append(~is_real[1:], False)
    is_source = is_real & (values > STRONG * values[0])
    is_source |= is_clear & ((values > VARIATION * values[0]) | is_last)
    return min(1 + int(np.flatnonzero(is_source).max(initial=0)), MAX_SOURCES)


def _fits(spectra: Floats, points: Floats) -> tuple[Floats, Floats]:
    """Each point's amounts, and its squared distance from the cone."""
    amounts, distances = zip(*(nnls(spectra.T, own) for own in points), strict=True)
    return np.array(amounts), np.array(distances) ** 2


def _corners(hues: Hues, count: int) -> list[int]:
    """The groups whose cone fits all groups best, by adding and then exchanging them one by one."""
    points = hues.means * _weights(hues, PLACING_POWER)[:, None]
    directions = hues.means / np.maximum(hues.brightness, 1e-30)[:, None]

    def best_with(others: list[int], rival: list[int]) -> int:
        rest = points - (_fits(directions[others], points)[0] @ directions[others] if others else 0)
        new = rest / np.maximum(np.linalg.norm(rest, axis=1, keepdims=True), 1e-30)
        promise = np.sum(np.maximum(rest @ new.T, 0) ** 2, axis=0)
        outside = np.linalg.norm(rest, axis=1) / np.maximum(np.linalg.norm(points, axis=1), 1e-30)
        ranked = (np.argsort(-own)[:TRIED] for own in (promise, promise * outside**2))
        tried = dict.fromkeys([*rival, *np.concatenate(list(ranked)).tolist()])
        return min(tried, key=lambda own: _fits(directions[[*others, own]], points)[1].sum())

    chosen = list[int]()
    for _ in range(count):
        chosen.append(best_with(chosen, []))
    for _ in range(ROUNDS):
        before = chosen.copy()
        for k in range(count):
            chosen[k] = best_with(chosen[:k] + chosen[k + 1 :], [chosen[k]])
        if chosen == before:
            break
    return chosen


def purest_spectra(hues: Hues, count: int) -> Floats:
    """Each source's mean over the groups that hold no other, as far as can be told.

    A material varies, so the corners themselves are extremes, and not typical of it.
    """
    members = corners = np.eye(len(hues.sizes), dtype=bool)[_corners(hues, count)]
    brightness = np.maximum(hues.brightness, 1e-15)
    directions, light = hues.means / brightness[:, None], hues.sizes * brightness
    noise = hues.variances.mean(axis=1) / brightness**2
    for _ in range(ROUNDS):
        spectra = np.maximum((members * hues.sizes) @ hues.means, 1e-12)
        spectra /= np.linalg.norm(spectra, axis=1, keepdims=True)
        amounts, unexplained = _fits(spectra, directions)
        excess = 1 - np.maximum(spectra @ directions.T, 0) ** 2 - unexplained
        varied = 1 - np.sum((directions @ np.linalg.qr(spectra.T)[0]) ** 2, axis=1)
        varied -= noise * (hues.means.shape[1] - count)
        mostly = members | (MOSTLY * amounts.sum(axis=1) < amounts.T)
        allowed = PURE * np.maximum((mostly * light) @ varied / (mostly @ light), 0)[:, None]
        # A dim group would pass for anything.
        is_clear = noise <= allowed + NOISIER * (corners @ noise)[:, None]
        is_own = amounts.argmax(axis=1) == np.arange(count)[:, None]
        members = corners | (is_clear & is_own & (excess <= allowed + 2 * noise))
    spectra = np.maximum((members * hues.sizes) @ hues.means, 1e-12) * hues.units
    spectra /= spectra.sum(axis=1, keepdims=True)
    return spectra[np.argsort(spectra @ np.arange(spectra.shape[1]))]
