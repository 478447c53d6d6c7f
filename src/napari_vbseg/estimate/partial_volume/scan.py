"""An image with its labels, as the fractions are fitted to it. Arrays are (Z, Y, X)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...core.arrays import Booleans, Floats, Integers
from ...operators.convolution import Convolution
from ...operators.distances import distance_to
from ...operators.psf import compact, effective_sigmas, gaussian_psf
from ...operators.smoothing import gaussian, local_max
from ...operators.stencil import face_links, reaching

# A voxel is not used if this share of its light comes from where nothing is known.
UNSEEN = 0.01
# In voxels, the least deviation of a blur.
MIN_BLUR = 0.35
# The relative error of the blur's variance, by whether the PSF was given.
BLUR_SD = {True: 0.1, False: 0.5}


@dataclass(frozen=True)
class Scan:
    """The ``grey`` values where they are ``known``, and ``labels`` 1..K with their ``means``.

    Attributes
    ----------
    pores
        The voxels of class 1 that lie within the other classes, and not round them as air does.
    is_psf_given
        Whether the ``psf`` is known. An estimated one is checked against the pores' walls.
    middle
        The (y, x) of the whole image's middle in this array, where a CT scan has its axis.
    voxels
        The size of the whole image, by which the odds of a false find are judged.
    blur_sd
        The relative error of the blur's variance.
    """

    grey: Floats
    known: Booleans
    labels: Integers
    means: Floats
    psf: Floats
    coupling: Floats
    pores: Booleans
    is_psf_given: bool
    middle: tuple[float, float]
    voxels: int
    blur_sd: float

    @cached_property
    def sigmas(self) -> Floats:
        """The blur along each axis, in voxels."""
        return effective_sigmas(self.psf) * (self.coupling > 0)

    @property
    def widths(self) -> Floats:
        """The blur with the voxel's own width, below which no wall can be placed."""
        return np.hypot(self.sigmas, 0.5) * (self.coupling > 0)

    @cached_property
    def links(self) -> Booleans:
        return face_links(self.coupling)

    @cached_property
    def _blur(self) -> Convolution:
        return Convolution.of(compact(self.psf), self.grey.shape)

    def blurred(self, field: Floats | Booleans) -> Floats:
        grid = self._blur.domain
        return self._blur.forward(grid.extend(field.astype(np.float32)))[grid.interior]

    def gathered(self, residual: Floats) -> Floats:
        """The adjoint of the blur."""
        grid = self._blur.domain
        return self._blur.adjoint(grid.extend(residual))[grid.interior]

    def grown(self, region: NDArray[Any], reach: Floats | int = 1) -> NDArray[Any]:
        """A region with all within ``reach`` voxels of it along each axis."""
        sides = 2 * np.round(reach * (self.coupling > 0)).astype(int) + 1
        return local_max(region, sides)

    def with_sigmas(self, sigmas: Floats) -> "Scan":
        """With a Gaussian of this width in place of a PSF that was not given."""
        psf = gaussian_psf((sigmas * (self.coupling > 0) + 1e-3).tolist())
        return self if self.is_psf_given else replace(self, psf=psf)


def smooth(field: Floats | Booleans, sigmas: Floats) -> Floats:
    """A Gaussian mean in which the outside is zero, so that noise is no higher at the edge."""
    return gaussian(field, sigmas, truncate=3, border="constant")


def _with_surroundings(
    grey: Floats, observed: Booleans, labels: Integers, means: Floats, coupling: Floats
) -> Integers:
    """Give what lay outside a mask a class too, by its grey or its place, as its light blurs in."""
    if labels.all():
        return labels
    seen = (labels == 0) & observed
    local = smooth(grey * seen, coupling) / np.maximum(smooth(seen, coupling), np.float32(1e-6))
    labels = np.where(seen, 1 + np.digitize(local, (means[:-1] + means[1:]) / 2), labels)
    distances = [distance_to(labels == k + 1, np.ones(3)) for k in range(len(means))]
    return 1 + np.argmin(distances, axis=0)


def scan_of(
    source: Floats,
    observed: Booleans,
    labels: Integers,
    means: Floats,
    psf: Floats,
    coupling: Floats,
    is_psf_given: bool,
) -> Scan:
    """Of ``labels`` with rising ``means``. What the image's edge does not cut is a pore."""
    # In units of the contrast, since float32 would lose it on a large pedestal.
    unit = means[1] - means[0] or 1.0
    grey = np.where(observed, (source - means[0]) / unit, 0).astype(np.float32)
    means, unseen = ((means - means[0]) / unit).astype(np.float32), (labels == 0) & ~observed
    labels = _with_surroundings(grey, observed, labels, means, coupling).astype(np.intp)
    pores = (labels == 1) & ~reaching_the_sides(labels == 1, coupling)
    middle = float(grey.shape[1] // 2), float(grey.shape[2] // 2)
    facts = is_psf_given, middle, grey.size, BLUR_SD[is_psf_given]
    scan = Scan(grey, observed, labels, means, psf, coupling, pores, *facts)
    # The light of what was not seen cannot be predicted.
    return replace(scan, known=observed & (scan.blurred(unseen) < UNSEEN)) if unseen.any() else scan


def reaching_the_sides(region: Booleans, coupling: Floats) -> Booleans:
    """The bodies of a region that reach the edge of the planes."""
    bodies, sides = ndimage.label(region, face_links(coupling))[0], np.ones_like(region)
    sides[:, 1:-1, 1:-1] = False
    return reaching(bodies, sides)[bodies]
