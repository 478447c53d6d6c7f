"""The shares that explain the grey values, given the classes' levels (equation 30)."""

import numpy as np

from ...core.arrays import Booleans, Floats, Integers, which_largest
from ...operators.smoothing import gaussian
from .scan import Scan, smooth

# The standard deviation, in voxels, of the smoothing that turns stairs into a sloping border.
BORDER_SIGMA = 0.6
# A body is resolved if, so smoothed, it fills this share of a voxel.
RESOLVED = 0.6
# Roughness that a wall loses passes for blur, so its blur is fitted with no more smoothing than
# the noise demands: the first figure with none, and the second at the last share of the contrast.
WALL_SIGMAS, NOISY = (0.35, 0.95), 0.4
# Few steps of deconvolution are taken, since further ones would only fit the noise.
STEPS = 4
# Unexplained grey goes to the borders within about this many blur widths. It fades out where
# their smoothed density falls to the second figure, some three voxels from a wall.
WINDOW, FADED = 1.2, 3e-3


def pick(fields: Floats, classes: Integers) -> Floats:
    """At each voxel, the field of its class."""
    picked = fields[0].copy()
    for k in range(1, len(fields)):
        np.copyto(picked, fields[k], where=classes == k)
    return picked


def mixed(shares: Floats, levels: Floats) -> Floats:
    return np.einsum("kzyx,kzyx->zyx", shares, levels)


def softened(scan: Scan, share: Floats, sigma: float = BORDER_SIGMA) -> Floats:
    return gaussian(share, sigma * scan.coupling, truncate=3)


def slope(scan: Scan, field: Floats) -> Floats:
    axes = np.flatnonzero((scan.coupling > 0) & (np.array(field.shape) > 1)).tolist()
    return np.sqrt(sum((np.gradient(field, axis=axis) ** 2 for axis in axes), 0 * field))


def wall_sigma(noise: float) -> float:
    return float(np.interp(noise, (0, NOISY), WALL_SIGMAS))


def sharpened(scan: Scan, shares: Floats, thin: Booleans, sigma: float) -> Floats:
    """Resolved borders as smooth, sharp surfaces. Thin features keep the shares that they have."""
    soft = np.array([softened(scan, share, sigma) for share in shares])
    bodies = [softened(scan, share, max(sigma, BORDER_SIGMA)) > RESOLVED for share in shares]
    near, far = (np.sum([scan.grown(own, n) for own in bodies], axis=0) > 1 for n in (1, 3))
    is_border = near | far & ~thin
    # A plane at the signed distance d from a voxel's centre leaves it a share of about d + 1/2.
    distances = [(own - 0.5) / (slope(scan, own) + np.float32(1e-3)) for own in soft]
    sharp = np.clip(np.array(distances) + 0.5, 0, 1) + np.float32(1e-6) * soft
    return np.where(is_border, sharp / sharp.sum(axis=0), shares)


class Mixing:
    """The image before blur, which lies between the ``levels`` of the classes ``allowed`` there."""

    def __init__(self, scan: Scan, shares: Floats, levels: Floats, allowed: Booleans) -> None:
        self.scan, self._shares, self._levels, self._allowed = scan, shares, levels, allowed
        self._low = pick(levels, which_largest(allowed))
        self._high = pick(levels[::-1], which_largest(allowed[::-1]))
        self.image = self._bounded(mixed(shares, levels))

    def _bounded(self, image: Floats) -> Floats:
        return np.minimum(np.maximum(image, self._low), self._high)

    def deconvolve(self, grey: Floats, noise: float) -> None:
        """Accelerated projected gradient steps."""
        scan, ahead, gain = self.scan, self.image, np.float32(1 / (1 + (2 * noise / NOISY) ** 2))
        for step in range(STEPS):
            pull = scan.gathered(scan.known * (grey - scan.blurred(ahead)))
            self.image, last = self._bounded(ahead + gain * pull), self.image
            ahead = self.image + np.float32(step / (step + 3)) * (self.image - last)

    def absorb(self, residual: Floats) -> Floats:
        """Move the borders by the grey that is left near them, and return that window's weights.

        Blur moves grey about but loses none, so volumes come out right even if the PSF is not.
        """
        span = np.maximum(self._high - self._low, np.float32(1e-6))
        mobility = np.maximum((self.image - self._low) * (self._high - self.image), 0) / span**2
        sigmas = WINDOW * self.scan.widths
        density = smooth(mobility, sigmas) + np.float32(FADED)
        self.image = self._bounded(self.image + mobility * smooth(residual / density, sigmas))
        return 1 - np.float32(FADED) / density

    def shares(self) -> Floats:
        """The classes below and above the image's grey keep their proportions among themselves."""
        free = self._allowed.sum(axis=0) > 1
        levels, wanted = self._levels[:, free], self.image[free]
        weights = (self._shares[:, free] + np.float32(1e-3)) * self._allowed[:, free]
        sides = weights * (levels <= wanted), weights * (levels > wanted)
        below, above = (own / np.maximum(own.sum(axis=0), np.float32(1e-20)) for own in sides)
        under, over = np.sum(below * levels, axis=0), np.sum(above * levels, axis=0)
        is_between = below.any(axis=0) & above.any(axis=0)
        up = np.divide(wanted - under, over - under, out=above.sum(axis=0), where=is_between)
        shares = self._allowed.astype(np.float32)
        shares[:, free] = np.clip((1 - up) * below + up * above, 0, 1)
        return shares
