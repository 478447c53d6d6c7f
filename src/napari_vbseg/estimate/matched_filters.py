"""Dark spots, patches and lines in grain, each outlined under the filter that suits it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy import fft, ndimage

from ..core.arrays import Booleans, Floats, Integers, Shape
from ..core.statistics import clipped_sd
from ..operators.smoothing import local_max

Filter = tuple[float, float]

# Gaussians' standard deviations across and along, in pixels, from the sharpest to the widest.
FILTERS = ((1, 1), (1, 4), (1.8, 1.8), (1.3, 9), (3, 3), (3, 16), (5, 5), (9, 9))
ORIENTATIONS, REACH = 12, 48
# Over this many pixels and more, grain averages out no faster than white noise does.
GRAIN_SIGMA = 3
# In deviations of the filtered grain: what is plain enough to be outlined under a sharper filter
# than its best, and how far an indication can extend.
PLAIN_SDS, EXTENT_SDS = 9.0, 1.5
# A line is measured against flanks this many times as wide, so a broad shadow makes none.
SURROUND = 6
# A line must stand out this much more under its own filter than under any round one.
LINE_GAIN = 1.1
# An outline lies at this share of its indication's depth: under a half, as a pore thins at its rim.
OUTLINE, DEPTH_QUANTILE = 0.45, 0.75
# An indication darkens this many pixels beyond its outline, and half its radius more.
SKIRT = 3
# Within half this many pixels of it, another must be half as deep to be more than its shadow.
NEAR = 25
# A zone's own deviation is halved if it rests on this many independent samples.
ZONE_DOUBT = 10
# The largest log odds.
SURE = 10.0


def _transfers(shape: Shape, across: float, along: float) -> Iterator[Floats]:
    y = (2 * np.pi * fft.fftfreq(shape[0])[:, None]).astype(np.float32)
    x = (2 * np.pi * fft.rfftfreq(shape[1])).astype(np.float32)
    for turn in range(ORIENTATIONS if along > across else 1):
        angle = turn * math.pi / ORIENTATIONS
        lengthwise = (x * math.cos(angle) + y * math.sin(angle)) ** 2
        crosswise = across**2 * (x**2 + y**2 - lengthwise)
        band = 1 - np.exp(-(SURROUND**2) * crosswise / 2) if along > across else 1
        yield band * np.exp(-(crosswise + along**2 * lengthwise) / 2)


@dataclass(frozen=True)
class Clutter:
    """What an indication competes with: the ``sound`` pixels, and the background's ``error``.

    Numbered ``zones`` may be rougher than the rest, as a rippled bead is beside its plate.
    """

    sound: Booleans
    zones: Integers
    error: Floats | float = 0.0

    def deviations(self, filtered: Floats, sigmas: Filter, least: float) -> Floats:
        """For each zone."""
        sound = self.sound[::3, ::3]
        values, zones = filtered[::3, ::3][sound], self.zones[::3, ::3][sound]
        sds = np.full(self.zones.max() + 1, max(clipped_sd(values), least, 1e-9), np.float32)
        for zone in range(len(sds)):
            own = values[zones == zone]
            # A small zone has few independent samples, and may be mostly an indication.
            samples = 9 * max(len(own), 1) / (4 * math.pi * math.prod(sigmas))
            sds[zone] = max(sds[zone], clipped_sd(own) / (1 + ZONE_DOUBT / samples))
        return sds


def _response(
    loss: Floats, clutter: Clutter, grain: float, sigmas: Filter
) -> tuple[Floats, Floats]:
    """At each pixel's best orientation, the filtered ``loss`` and its significance."""
    padded = tuple(fft.next_fast_len(size + REACH, real=True) for size in loss.shape)
    spectrum, depth = fft.rfft2(loss, padded), np.zeros_like(loss)
    best = np.zeros_like(loss)
    # The background takes up coarse grain, but not where an indication is hidden from it.
    least = grain * GRAIN_SIGMA / math.sqrt(math.prod(sigmas)) * (sigmas[0] >= GRAIN_SIGMA)
    for transfer in _transfers(padded, *sigmas):
        mean = fft.irfft2(spectrum * transfer, padded)[: loss.shape[0], : loss.shape[1]]
        sd = clutter.deviations(mean, sigmas, least)[clutter.zones]
        # A wide filter averages the background's error as it does the grain.
        scores = mean / (sd * np.sqrt(1 + (clutter.error / np.maximum(sd, grain)) ** 2))
        np.copyto(depth, mean, where=scores > best)
        best = np.maximum(best, scores)
    return depth, best


def _outline(
    depth: Floats, scores: Floats, cores: Booleans, logits: Floats, levels: Floats
) -> None:
    """Add the log odds of the indications round some ``cores``, and their outlines' ``levels``."""
    pieces, _ = ndimage.label(scores > EXTENT_SDS)
    boxes = ndimage.find_objects(pieces)
    skirts = local_max(levels, NEAR) / 2
    for number in np.unique(pieces[cores]):
        box = boxes[number - 1]
        own, deep = pieces[box] == number, depth[box]
        level = OUTLINE * np.quantile(deep[own & cores[box]], DEPTH_QUANTILE)
        level = np.maximum(level, skirts[box])
        below = own & (deep > level)
        if not (body := ndimage.binary_propagation(below & cores[box], mask=below)).any():
            continue
        radius = ndimage.distance_transform_edt(body).max()
        own &= ndimage.distance_transform_edt(~body) <= SKIRT + radius / 2
        odds = np.minimum((1 - level[own] / deep[own]) * scores[box][own] ** 2 / 2, SURE)
        logits[box][own] = np.maximum(logits[box][own], odds)
        levels[box] = np.maximum(levels[box], level * local_max(own, 3))


def dark_features(
    loss: Floats, known: Booleans, clutter: Clutter, least: float
) -> tuple[Floats, Booleans]:
    """The log odds of what reaches ``least`` deviations, and the pixels that it darkens.

    What one filter has outlined is hidden from the next, which would only blur it.
    """
    sound = clutter.sound
    loss = (loss * known).astype(np.float32)
    logits, levels = np.full_like(loss, -SURE), np.zeros_like(loss)
    grain = clipped_sd(ndimage.gaussian_filter(loss * sound, GRAIN_SIGMA)[sound])
    response = cache(partial(_response, loss, clutter, grain))
    for threshold in (PLAIN_SDS, least):
        for across, along in FILTERS:
            depth, scores = response((across, along))
            cores = known & (scores > threshold) & (levels == 0)
            if along > across and cores.any():
                as_round = np.max([response(own)[1] for own in FILTERS if own[0] == own[1]], axis=0)
                cores &= scores > LINE_GAIN * local_max(as_round, 5)
            if cores.any():
                share = np.maximum(
                    ndimage.gaussian_filter(known * 1.0, across, mode="constant"), 0.1
                )
                _outline(depth / share, scores * known, cores, logits, levels)
                response = cache(partial(_response, loss * (levels == 0), clutter, grain))
    return logits, levels > 0
