"""The one quantity that a colour image varies by, if there is one: a stain, or a single dye."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Booleans, Floats
from ..core.statistics import sample
from ..models.observation import Observation
from ..operators.smoothing import gaussian
from .object_levels import FIRST_SIGMA, separation

# Rare colours count down to this share of the pixels.
RARE = 1e-3
# Colours lie on one line if they stray from it by less than this share of its length.
OFF_LINE = 0.2
# A stain darkens red, green and blue together: they correlate by more than this.
TOGETHER = 0.5
# Its background has this share of its strongest colour in each of them, and somewhere the colours
# differ by that share.
PALE, COLOURED = 0.3, 0.05
# The darker or the brighter half of the range is no background if it has under this share.
MINORITY = 0.3
# Stray light, as a share of white. It keeps the density of black finite.
STRAY_LIGHT = 0.02
# Hues are read where the optical density is above this, and between these quantiles (Macenko).
STAINED, EXTREME_HUES = 0.15, (0.01, 0.99)
# Stains whose hues are closer than this many radians cannot be unmixed.
DISTINCT_HUES = 0.25


@dataclass(frozen=True)
class ColourAxis:
    """A weighted sum of the channels, or of their optical densities if there is a ``white``."""

    weights: Floats
    white: Floats | None = None

    @property
    def is_stain(self) -> bool:
        return self.white is not None

    def along(self, colours: Floats) -> Floats:
        """``colours`` has the channels on its last axis."""
        return (colours if self.white is None else _densities(colours, self.white)) @ self.weights


def _densities(colours: Floats, white: Floats) -> Floats:
    """Beer and Lambert's law, under which stains add up."""
    return -np.log((np.maximum(colours, 0) / white + STRAY_LIGHT) / (1 + STRAY_LIGHT))


def _is_stained(colours: Floats) -> bool:
    """A stain takes light of all colours from a bright background. A dye adds it to a dark one."""
    if colours.shape[1] != 3 or colours.min() < 0 or np.corrcoef(colours.T).min() <= TOGETHER:
        return False
    light, chroma = colours.sum(axis=1), np.ptp(colours, axis=1)
    is_bright = light > np.mean(np.quantile(light, (RARE, 1 - RARE)))
    bright = colours[is_bright].mean(axis=0) if is_bright.any() else np.zeros(3)
    if bright.min() <= PALE * bright.max() or chroma.max() < COLOURED * bright.max():
        return False
    # Where the two are about as common, the stained one is the more coloured.
    share = is_bright.mean()
    return bool(share > 1 - MINORITY or (share > MINORITY and np.cov(light, chroma)[0, 1] < 0))


def _nuclear_weights(densities: Floats) -> Floats | None:
    """Those that unmix the bluer of two stains, such as haematoxylin; None if there is one."""
    stained = densities[np.linalg.norm(densities, axis=1) > STAINED]
    if len(stained) < 3:
        return None
    plane = np.linalg.svd(stained.T @ stained)[2][:2]
    plane *= np.sign(plane[0].sum())
    along, across = plane @ stained.T
    hues = np.quantile(np.arctan2(across, along), EXTREME_HUES)
    if np.ptp(hues) < DISTINCT_HUES:
        return None
    stains = np.column_stack([np.cos(hues), np.sin(hues)]) @ plane
    return np.linalg.pinv(stains)[:, stains[:, 0].argmax()]


def _stain_axis(colours: Floats, varied: Booleans) -> ColourAxis:
    """All stains together, unless the counterstain hides the objects that the other one shows."""
    white, weights = np.ones(len(varied)), np.zeros(len(varied))
    white[varied] = np.maximum(np.quantile(colours, 1 - RARE, axis=0), colours.mean(axis=0))
    densities = _densities(colours, white[varied])
    rivals = [own for own in (np.ones(3), _nuclear_weights(densities)) if own is not None]
    weights[varied] = max(rivals, key=lambda own: separation(densities @ own))
    return ColourAxis(weights, white)


def colour_axis(channels: Sequence[Observation]) -> ColourAxis | None:
    """None if the channels vary independently, as several dyes or materials do."""
    seen = np.all([own.observed | own.blank for own in channels], axis=0)
    if np.count_nonzero(seen) < 2 * len(channels):
        return None
    smooth = (gaussian(own.values, FIRST_SIGMA * own.coupling) for own in channels)
    values = np.column_stack([sample(own[seen]) for own in smooth]).astype(float)
    scales, offsets, noise = np.transpose([(c.scale, c.offset, c.noise_sd) for c in channels])
    # An alpha channel is constant.
    varied = np.ptp(values, axis=0) > 0
    if _is_stained(colours := (values * scales + offsets)[:, varied]):
        return _stain_axis(colours, varied)
    centred = (values - values.mean(axis=0)) / noise
    line = np.linalg.svd(centred.T @ centred)[2][0]
    along = centred @ line
    astray = np.linalg.norm(centred - np.outer(along, line), axis=1)
    if np.quantile(astray, 1 - RARE) >= OFF_LINE * np.quantile(np.abs(along), 1 - RARE):
        return None
    return ColourAxis(line * np.sign(line.sum()) / (noise * scales))
