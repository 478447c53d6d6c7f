"""A PSF that changes from place to place, known at a few positions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from ..core.arrays import Floats, Shape
from ..core.validation import InputError, real_array
from .psf import effective_sigmas

# Each PSF has a share at every pixel, which takes memory.
MAX_PSFS = 64


def centred_on(psf: Floats, support: Shape) -> Floats:
    """A PSF on a larger ``support``, with its centre at ``support // 2``."""
    before = np.floor_divide(support, 2) - np.floor_divide(psf.shape, 2)
    return np.pad(psf, np.transpose([before, np.subtract(support, psf.shape) - before]))


def unpadded(psf: Floats) -> Floats:
    """A PSF without the zeros that `centred_on` puts round it."""
    used, centre = np.argwhere(psf), np.floor_divide(psf.shape, 2)
    before, after = centre - used.min(axis=0), used.max(axis=0) - centre
    before = np.maximum(before, after)
    return psf[tuple(map(slice, centre - before, centre + np.maximum(before, after + 1)))]


def _checked_psfs(psfs: Sequence[ArrayLike] | Floats) -> Floats:
    if not hasattr(psfs, "__len__") or not 2 <= len(psfs) <= MAX_PSFS:
        raise InputError(f"A varying PSF needs a list of 2 to {MAX_PSFS} PSFs.")
    arrays = [real_array(psf, "PSF") for psf in psfs]
    if {psf.ndim for psf in arrays} not in ({2}, {3}):
        shapes = sorted({psf.shape for psf in arrays})
        raise InputError(f"The PSFs must be all 2-D or all 3-D, but their shapes are {shapes}.")
    support = np.max([psf.shape for psf in arrays], axis=0)
    return np.array([centred_on(psf, support) for psf in arrays], float)


def _checked_positions(positions: ArrayLike, count: int) -> Floats:
    advice = f"Each of the {count} PSFs needs a position: all as z, as (y, x) or as (z, y, x)."
    try:
        places = np.array(positions, float)
    except (TypeError, ValueError):
        raise InputError(advice) from None
    if places.shape not in ((count,), (count, 1), (count, 2), (count, 3)):
        raise InputError(advice)
    if not np.isfinite(places).all():
        raise InputError("The PSFs' positions hold NaN or infinite values.")
    if len(np.unique(places, axis=0)) < count:
        raise InputError("Two of the PSFs have the same position.")
    places = places.reshape(count, -1)
    return np.pad(places, [(0, 0), {1: (0, 2), 2: (1, 0), 3: (0, 0)}[places.shape[1]]])


@dataclass(frozen=True, eq=False, init=False)
class VaryingPsf:
    """A blur that changes with depth or across the field, as the ``psf`` of a solver.

    Between the positions the PSFs are blended, and beyond them the blur stays as it is there.

    Parameters
    ----------
    psfs
        Two or more PSFs, all 2-D or all 3-D, each with its centre at ``shape // 2``.
    positions
        Where in the image each one holds: its plane z, or (y, x), or (z, y, x). They count pixels
        from the image's first. If the PSFs have a ``psf_spacing``, they count pixels of that size.
    """

    psfs: Floats
    positions: Floats

    def __init__(self, psfs: Sequence[ArrayLike] | Floats, positions: ArrayLike) -> None:
        object.__setattr__(self, "psfs", _checked_psfs(psfs))
        object.__setattr__(self, "positions", _checked_positions(positions, len(psfs)))

    @property
    def shape(self) -> Shape:
        """That of each PSF."""
        return self.psfs.shape[1:]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def spans(self) -> Floats:
        """How far the positions reach along z, y and x. Where that is 0, the blur is the same."""
        return np.ptp(self.positions, axis=0)

    def shares(self, coordinates: Sequence[Floats]) -> Floats:
        """Each PSF's share at the points with these z, y and x, which broadcast (equation 44)."""
        axes, count = np.flatnonzero(self.spans).tolist(), len(self.psfs)
        # Positions that differ by less than the PSF's own size are nearly the same.
        units = np.maximum(self.spans, (1, *self.shape)[-3:])[axes]
        nodes = self.positions[:, axes] / units
        points = [
            np.clip(coordinates[axis] / unit, own.min(), own.max()).astype(np.float32)
            for axis, unit, own in zip(axes, units, nodes.T, strict=True)
        ]
        # Interpolation by distances, which along one axis is linear between neighbours.
        system = np.pad(cdist(nodes, nodes), (0, 1), constant_values=1)
        system[-1, -1] = 0
        fields = np.ones((count + 1, *np.broadcast_shapes(*map(np.shape, points))), np.float32)
        for distances, node in zip(fields, nodes.tolist(), strict=False):
            distances[:] = np.sqrt(sum((x - at) ** 2 for x, at in zip(points, node, strict=True)))
        shares = np.tensordot(np.linalg.inv(system)[:count].astype(np.float32), fields, 1)
        np.maximum(shares, 0, out=shares)
        return np.divide(shares, shares.sum(axis=0), out=shares)


Psf = Floats | VaryingPsf


def psfs_of(psf: Psf) -> Floats:
    """Those of a varying PSF, or else the only one."""
    return psf.psfs if isinstance(psf, VaryingPsf) else psf[None]


def at_each_position(change: Callable[[Floats], Floats], psf: Psf) -> Psf:
    """With the same ``change`` to the PSF at every position."""
    if isinstance(psf, VaryingPsf):
        return VaryingPsf([*map(change, psf.psfs)], psf.positions)
    return change(psf)


def mean_psf(psf: Psf) -> Floats:
    return psfs_of(psf).mean(axis=0)


def sharpest_psf(psf: Psf) -> Floats:
    return max(psfs_of(psf), key=np.max)


def widest_sigmas(psf: Psf) -> Floats:
    """The greatest of the `effective_sigmas` along each axis."""
    return np.max([*map(effective_sigmas, psfs_of(psf))], axis=0)
