"""An image reduced to a few mean spectra, each of pixels with a like hue and with little noise."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from ...core.arrays import Floats, Integers
from ...core.validation import InputError
from ...models.bands import BandNoise, Bands
from ..blend import KEPT, kept_photons
from .offsets import from_neighbours

# There are at most so many groups, with so many pixels in each on average.
GROUPS, MEMBERS = 120, 20
# They are found among this many pixels, along this many principal components.
VOTERS, COMPONENTS = 12_000, 10
# A pixel's hue counts by half where its brightness is this many deviations of the noise.
DIM_SDS = 6.0
# The channels are weighted as if none were known better than this share of the mean brightness.
MODEL_ERROR = 0.03
# A pixel borrows from neighbours within about this distance.
SIGMA = 1.2


@dataclass(frozen=True)
class Hues:
    """Each group's mean spectrum, that mean's ``variances`` and the group's size in pixels.

    The spectra are in ``units`` that give all channels about the same error.
    """

    means: Floats
    variances: Floats
    sizes: Integers
    units: Floats

    @property
    def brightness(self) -> Floats:
        return np.linalg.norm(self.means, axis=1)


def _guide(bands: Bands, components: Floats) -> tuple[Floats, Floats]:
    """Components with noise of variance 1, smoothed as far as that helps; and the noise left."""
    around, kept = from_neighbours(bands, components, SIGMA)
    surprise = np.mean((components - around)[:, bands.like.observed.ravel()] ** 2, axis=1)
    own = np.clip(1 - 1 / np.maximum(surprise, 1), kept / (1 + kept), 1)[:, None]
    return around + own * (components - around), own**2 + kept * (1 - own) ** 2


def hues_of(bands: Bands, noise: BandNoise, offsets: Floats) -> Hues:
    # A fixed seed: the same image gives the same result.
    rng, whole = np.random.default_rng(0), bands.observed.all(axis=0)
    if not whole.any():
        raise InputError("No pixel was seen in every channel, so the spectra cannot be found.")
    local = bands.local
    variance, values = 1 / noise.precision(local), bands.values - offsets[:, None].astype("f4")
    light = np.maximum(local.sum(axis=0) - offsets.sum(), 1e-12)[whole].astype(float)
    # A dark background says nothing of the spectra, so the noise is that where the light is.
    typical = np.average(variance[:, whole], axis=1, weights=light)
    level = np.average(light, weights=light) / len(values)
    units = np.sqrt(typical + (MODEL_ERROR * level) ** 2).astype(np.float32)[:, None]
    values, variance, typical = values / units, variance / units**2, typical / units[:, 0] ** 2
    # Pixels that are chosen for their noise would have too pure a mean. So most of their photons
    # choose their group, and the others are averaged.
    gains, zeros = noise.cameras
    photons = np.maximum((bands.values - zeros) / gains, 0)
    chance = (gains * (kept_photons(photons) - KEPT * photons)).astype(np.float32) / units

    local = (local[:, whole] - offsets[:, None]) / units
    axes = np.linalg.eigh(local @ local.T)[1][:, ::-1][:, :COMPONENTS].T
    sds = np.sqrt(axes**2 @ typical / KEPT)[:, None]
    guide, left = _guide(bands, (axes / sds).astype(np.float32) @ (values + chance / KEPT))
    guide, left = (guide[:, whole] * sds).T, (left * sds**2)[:, 0]
    # Components that hold only noise would use up the groups.
    power = np.maximum(np.average(guide**2, axis=0, weights=light), left)
    guide *= np.sqrt(np.maximum(1 - left / power, 0.01))
    length = np.hypot(np.linalg.norm(guide, axis=1), DIM_SDS * np.sqrt(left.mean()))
    features = guide / length[:, None]

    # Half the voters are chosen by their light, so that a rare dye on a dark field has some.
    shares = (light / light.sum() + 1 / len(light)) / 2
    voters = features[rng.choice(len(light), VOTERS, p=shares)]
    count = min(GROUPS, len(np.unique(voters, axis=0)), max(len(light) // MEMBERS, len(values)))
    with warnings.catch_warnings(action="ignore"):  # of empty groups
        centres = kmeans2(voters, voters[_spread(voters, count, rng)], minit="matrix")[0]
    _, labels, sizes = np.unique(vq(features, centres)[0], return_inverse=True, return_counts=True)

    def means(rows: Floats) -> Floats:
        return np.transpose([np.bincount(labels, own[whole]) / sizes for own in rows])

    variances = means(variance) / (1 - KEPT) / sizes[:, None]
    return Hues(means(values - chance / (1 - KEPT)), variances, sizes, units[:, 0].astype(float))


def _spread(points: Floats, count: int, rng: np.random.Generator) -> list[int]:
    """The seeds of k-means++. SciPy's take a time that grows with the square of their ``count``."""
    chosen, distances = [0], np.full(len(points), np.inf)
    for _ in range(count - 1):
        distances = np.minimum(distances, np.sum((points - points[chosen[-1]]) ** 2, axis=1))
        chosen.append(int(rng.choice(len(points), p=distances / distances.sum())))
    return chosen
