"""A microscope's PSF, with its effective aperture and its spherical aberration left free."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.arrays import Floats
from ..operators.optics import Optics
from .psf_family import PsfFamily

# The parameters: the logarithm of the share of the nominal aperture that is used, and the
# aberration in units of this many radians at the rim, which change the PSF about as much.
APERTURE, ABERRATION = range(2)
RADIANS = 20.0
# An objective can fall short of its aperture, but cannot exceed it.
APERTURE_RANGE, MAX_ABERRATION = (0.5, 1.0), 1.5


@dataclass(frozen=True)
class MicroscopePsf(PsfFamily):
    """A departure from the ``nominal`` optics, at a ``voxel`` size in the same unit."""

    nominal: Optics
    voxel: Floats

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        low, high = np.log(APERTURE_RANGE)
        return np.array([low, -MAX_ABERRATION]), np.array([high, MAX_ABERRATION])

    @cached_property
    def psf(self) -> Floats:
        share, pinhole = np.exp(self.parameters[APERTURE]), self.nominal.pinhole
        optics = replace(
            self.nominal,
            na=share * self.nominal.na,
            # The pinhole keeps its size while the Airy unit grows.
            pinhole=pinhole and share * pinhole,
            aberration=RADIANS * self.parameters[ABERRATION],
        )
        return optics.psf(self.voxel, np.array(self.support) // 2)
