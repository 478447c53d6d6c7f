"""Seeded scenes with known truth, shared by the samples, the tests and the benchmarks.

Label maps here count from 1, as a segmentation's do.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy  # its slow submodules load on first use
from scipy import ndimage

from .core.arrays import Booleans, Floats, Integers, Shape
from .operators.optics import OIL_INDEX, Optics, optical_psf
from .operators.psf import Widths, box_psf, gaussian_psf


@dataclass(frozen=True)
class Scene:
    """An observed ``image``, and the ``truth``, ``labels``, ``psf`` and noise that made it."""

    image: Floats
    truth: Floats
    labels: Integers
    psf: Floats
    noise_sd: float


@dataclass(frozen=True)
class PartScene(Scene):
    """A scan of a ``part`` in air. Label 1 is air and pores; ``porosity`` is their share of it."""

    part: Booleans
    porosity: float


def smooth_noise(shape: Shape, size: Widths, rng: np.random.Generator) -> Floats:
    """Gaussian-filtered noise of unit variance."""
    field = ndimage.gaussian_filter(rng.standard_normal(shape), size, mode="wrap")
    return field / field.std()


def blobs(shape: Shape, classes: int = 2, size: Widths = 4, seed: int = 0) -> Integers:
    """Equal shares of one smooth field, so each class lies between its neighbours in grey."""
    field = smooth_noise(shape, size, np.random.default_rng(seed))
    return 1 + np.digitize(field, np.quantile(field, np.arange(1, classes) / classes))


def mosaic(shape: Shape, classes: int = 3, size: Widths = 5, seed: int = 0) -> Integers:
    """Smooth regions in which every class touches every other."""
    rng = np.random.default_rng(seed)
    return 1 + np.argmax([smooth_noise(shape, size, rng) for _ in range(classes)], axis=0)


def pores(
    shape: Shape,
    porosity: float,
    inclusions: float = 0.0,
    radii: tuple[float, float] = (1.5, 5.0),
    seed: int = 0,
) -> Integers:
    """Round pores (1) and bright inclusions (3) in a material (2), up to the given shares."""
    rng, labels = np.random.default_rng(seed), np.full(shape, 2)
    for label, share in ((1, porosity), (3, inclusions)):
        missing = share * labels.size
        while missing > 0:
            centre, radius = rng.uniform(0, shape), rng.uniform(*radii)
            box = tuple(
                slice(max(int(c - radius), 0), min(int(c + radius) + 1, size))
                for c, size in zip(centre, shape, strict=True)
            )
            distance = sum((x - c) ** 2 for x, c in zip(np.ogrid[box], centre, strict=True))
            ball = (distance < radius**2) & (labels[box] == 2)
            labels[box][ball] = label
            missing -= np.count_nonzero(ball)
    return labels


def rectangles(shape: Shape, seed: int = 0) -> Integers:
    """Overlapping rectangles of two materials, half of them turned: a test of corners."""
    rng, labels = np.random.default_rng(seed), np.ones(shape, int)
    rows, columns = np.indices(shape)
    for index in range(labels.size // 1000):
        (y, x), (height, width) = rng.uniform(0, shape), rng.uniform(3, 25, 2)
        turn = np.exp(1j * rng.uniform(0, np.pi) * (index % 2))
        local = (rows - y + 1j * (columns - x)) * turn
        labels[(np.abs(local.real) < height) & (np.abs(local.imag) < width)] = 2 + index // 2 % 2
    return labels


def photograph(truth: Floats, psf: Floats) -> tuple[Floats, tuple[slice, ...]]:
    """Blur ``truth`` without any border rule, and say which part of it the smaller result shows."""
    blurred = scipy.signal.fftconvolve(truth, psf, "valid")
    starts = [support - 1 - support // 2 for support in psf.shape]
    return blurred, tuple(slice(s, s + size) for s, size in zip(starts, blurred.shape, strict=True))


def simulate(
    labels: Integers, psf: Floats, noise_sd: float, *, texture: float = 0.0, seed: int = 0
) -> Scene:
    """Image a label map whose levels span 0 to 1. It loses half a PSF at each border."""
    rng = np.random.default_rng([seed, 1])
    truth = (labels - 1) / max(labels.max() - 1, 1)
    if texture:
        for label in np.unique(labels):
            truth += (labels == label) * texture * smooth_noise(labels.shape, 2, rng)
    blurred, seen = photograph(truth, psf)
    image = blurred + noise_sd * rng.standard_normal(blurred.shape)
    return Scene(image.astype(np.float32), truth[seen], labels[seen], psf, noise_sd)


def box_blur_scene(side: int = 256, seed: int = 0) -> Scene:
    """Two classes under a 7 x 7 box blur and white noise, as in the English paper's experiment."""
    return simulate(blobs((side + 6,) * 2, size=5, seed=seed), box_psf(7), 0.1, seed=seed)


# An oil objective over living cells, with lengths in micrometres.
OIL_ON_CELLS: dict[str, Any] = {
    "na": 1.4,
    "wavelength": 0.52,
    "spacing": (0.25, 0.1, 0.1),
    "sample_index": 1.35,
    "microscope": "confocal",
}
# The sample goes on for this many voxels beside and beyond such a stack.
DEEP_MARGIN = 8


def deep_photograph(truth: Floats, optics: Mapping[str, Any] = OIL_ON_CELLS) -> Floats:
    """Blur each plane by the `optical_psf` of its own depth. The first lies on the cover glass."""
    index, step = optics.get("refractive_index", OIL_INDEX), optics["spacing"][0]
    lens = optics["na"], optics["wavelength"], index, optics["sample_index"]
    tried = np.linspace(0, 1.5 * step * len(truth), 30)
    depths = np.interp(
        step * np.arange(len(truth)), [Optics(*lens, d).focus[0] for d in tried], tried
    )
    reach, blurred = len(truth) - 1, np.zeros(truth.shape)
    length, *sides = optical_psf(**optics, depth=depths[-1]).shape
    half = min(length // 2, reach)
    for z, depth in enumerate(depths):
        psf = optical_psf(**optics, depth=depth, shape=(2 * half + 1, *sides))
        psf = psf[max(half - z, 0) : half + len(truth) - z]
        plane = np.broadcast_to(truth[z], (len(psf), *truth.shape[1:]))
        lit = slice(max(z - half, 0), z + half + 1)
        blurred[lit] += scipy.signal.fftconvolve(plane, psf, "same", axes=(1, 2))
    return blurred


def deep_scene(shape: Shape = (64, 64, 64), seed: int = 0) -> tuple[Floats, Floats]:
    """Photon counts from bright balls in a stack through `OIL_ON_CELLS`, and their true rates."""
    larger = np.add(shape, (DEEP_MARGIN, 2 * DEEP_MARGIN, 2 * DEEP_MARGIN))
    balls = 300.0 * (pores(tuple(larger), 0.1, radii=(3, 7), seed=seed) == 1)
    seen = slice(-DEEP_MARGIN), *[slice(DEEP_MARGIN, -DEEP_MARGIN)] * 2
    image = np.random.default_rng(seed).poisson(10 + deep_photograph(balls)[seen])
    return image.astype(np.uint16), 10 + balls[seen]


def porous_scene(side: int = 64, seed: int = 0) -> Scene:
    """A simulated CT volume: pores and dense inclusions in a solid."""
    psf = gaussian_psf(1.2, ndim=3)
    labels = pores((side + len(psf) - 1,) * 3, 0.04, 0.01, (2, 6), seed)
    return simulate(labels, psf, 0.1, seed=seed)


def ct_scene(shape: Shape, porosity: float, correlation: float, seed: int = 0) -> Scene:
    """A porous solid with 20% cupping, under noise that is smoothed over ``correlation`` pixels."""
    psf, noise_sd = gaussian_psf(1.2, ndim=len(shape)), 0.1
    labels = pores(tuple(size + len(psf) - 1 for size in shape), porosity, radii=(2, 5), seed=seed)
    y, x = np.ix_(*(np.linspace(-1, 1, size) for size in labels.shape[-2:]))
    truth = (labels - 1) * (0.8 + 0.1 * (y**2 + x**2))
    blurred, seen = photograph(truth, psf)
    noise = noise_sd * smooth_noise(shape, correlation, np.random.default_rng([seed, 2]))
    return Scene((blurred + noise).astype(np.float32), truth[seen], labels[seen], psf, noise_sd)


def _filled(depth: Floats, partial_volume: bool) -> Floats:
    """The share of each voxel that is inside a body, from the depth of its centre."""
    return np.clip(depth + 0.5, 0, 1) if partial_volume else (depth > 0).astype(float)


def cylinder_scene(
    shape: Shape = (64, 64, 64),
    porosity: float = 0.03,
    *,
    width: float = 0.8,
    height: float | None = None,
    radii: tuple[float, float] = (2.0, 5.0),
    skin: float = 2.0,
    blur: float = 1.2,
    noise_sd: float = 0.1,
    correlation: float = 0.8,
    cupping: float = 0.2,
    cupped: Literal["solid", "part", "all"] = "solid",
    partial_volume: bool = False,
    seed: int = 0,
) -> PartScene:
    """A simulated CT scan of a porous, cupped cylinder in air, under correlated noise.

    ``width`` and ``height`` are shares of the volume; with no height the cylinder runs through the
    stack. Pores keep ``skin`` voxels from the surface, and may break it if that is negative.
    ``cupped`` says what the cupping darkens: the solid, its pores as well, or the air too.
    """
    psf, rng = gaussian_psf(blur, ndim=3), np.random.default_rng([seed, 3])
    axes = [np.arange(size + len(psf) - 1) - (size + len(psf)) / 2 + 1 for size in shape]
    z, y, x = np.ix_(*(axis + rng.uniform(-0.5, 0.5) for axis in axes))
    radius, from_axis = width * min(shape[1:]) / 2, np.hypot(y, x)
    depth = np.minimum(radius - from_axis, (height or np.inf) * shape[0] / 2 - np.abs(z))
    part, voids = _filled(depth, partial_volume), np.zeros(depth.shape)
    seen = tuple(slice(len(psf) // 2, len(psf) // 2 + size) for size in shape)
    sites = np.argwhere(depth > max(radii[0] + skin, 0))
    while voids[seen].sum() < porosity * part[seen].sum():
        site, size = rng.choice(sites), rng.uniform(*radii)
        if depth[tuple(site)] > size + skin:
            box = tuple(
                slice(max(int(c - size - 1), 0), min(int(c + size + 3), end))
                for c, end in zip(site, part.shape, strict=True)
            )
            offsets = zip(np.ogrid[box], site + rng.uniform(-0.5, 0.5, 3), strict=True)
            distance = np.sqrt(sum((index - centre) ** 2 for index, centre in offsets))
            ball = np.minimum(_filled(size - distance, partial_volume), part[box])
            voids[box] = np.maximum(voids[box], ball)
    darkened = {"solid": part - voids, "part": part, "all": np.ones_like(part)}[cupped]
    truth = part - voids - darkened * cupping * (1 - (from_axis / radius) ** 2)
    noise = noise_sd * smooth_noise(shape, correlation, rng)
    image = (photograph(truth, psf)[0] + noise).astype(np.float32)
    labels, share = 1 + ((part - voids)[seen] >= 0.5), voids[seen].sum() / part[seen].sum()
    return PartScene(image, truth[seen], labels, psf, noise_sd, part[seen] >= 0.5, float(share))


def photon_scene(side: int = 256, seed: int = 0) -> tuple[Integers, Floats]:
    """Counts of 0.5 to about 8 photons from textured bodies, and their true rates."""
    rng, shape = np.random.default_rng(seed), (side, side)
    bodies = ndimage.gaussian_filter((blobs(shape, 3, 9, seed) == 3).astype(float), 1)
    rates = 0.5 + 5 * bodies * np.exp(0.25 * smooth_noise(shape, 5, rng))
    return rng.poisson(rates).astype(np.uint16), rates


def unequal_bodies(seed: int = 0) -> tuple[Floats, Integers, Booleans]:
    """An image of round bodies, some in pairs and some dim; their numbers; and the dim ones."""
    rng, shape, pitch = np.random.default_rng(seed), (160, 200), 40
    rows, columns = np.indices(shape)
    numbers, truth = np.zeros(shape, int), np.zeros(shape)
    for cell, corner in enumerate(np.ndindex(shape[0] // pitch, shape[1] // pitch)):
        centre, radius = pitch * (np.array(corner) + 0.5) + rng.uniform(-3, 3, 2), rng.uniform(7, 9)
        turn = rng.uniform(0, np.pi)
        for side in (-0.9, 0.9) if cell % 7 == 3 else (0,):
            y, x = centre + side * radius * np.array([np.sin(turn), np.cos(turn)])
            body = np.hypot(rows - y, columns - x) < radius
            numbers[body], truth[body] = numbers.max() + 1, 0.2 if cell % 3 == 2 else 1
    image = ndimage.gaussian_filter(truth, 1.2) + rng.normal(0, 0.05, shape)
    return (100 + 500 * image).astype(np.float32), numbers, (truth > 0) & (truth < 1)


def with_spots(
    background: Floats, count: int, flux: float, sigmas: Widths, seed: int = 0
) -> tuple[Floats, Floats, Floats]:
    """Expected photons with Gaussian spots added; the spots' positions; and their fluxes.

    The spots fall where the background is brighter than its mean, or anywhere if it is even.
    """
    rng, widths = np.random.default_rng([seed, 4]), np.broadcast_to(sigmas, background.ndim)
    sites = np.argwhere(background >= background.mean() - 1e-9)
    positions = rng.choice(sites, count, replace=False) + rng.uniform(
        -0.5, 0.5, (count, len(widths))
    )
    fluxes, rates = flux * rng.lognormal(0, 0.2, count), background.astype(float)
    for position, own in zip(positions, fluxes, strict=True):
        axes = zip(np.ogrid[tuple(map(slice, rates.shape))], position, widths, strict=True)
        rates += own * math.prod(
            scipy.stats.norm.pdf(x, centre, sigma) for x, centre, sigma in axes
        )
    return rates, positions, fluxes


def emission_spectra(peaks: Sequence[float], channels: int, width: float = 0.1) -> Floats:
    """Dyes with a tail towards the red, whose ``peaks`` lie from 0 to 1. Each sums to 1."""
    beyond = (np.linspace(0, 1, channels) - np.array(peaks)[:, None]) / width
    spectra = np.exp(-beyond - np.exp(-beyond))
    return spectra / spectra.sum(axis=1, keepdims=True)


def stained_cells(shape: Shape = (192, 192), seed: int = 0) -> Floats:
    """Nuclei, filaments and vesicles, each with a brightness of up to about 1."""
    rng = np.random.default_rng(seed)
    bodies, threads, grain = (smooth_noise(shape, size, rng) for size in (11, 3.5, 1.5))
    nuclei = (bodies > 1.1) * (0.7 + 0.1 * grain)
    filaments = (
        (bodies > -0.5) * (0.1 + np.exp(-((threads / 0.25) ** 2))) * (1 - 0.7 * (nuclei > 0))
    )
    points = (rng.random(shape) < 0.006) * (abs(bodies - 0.2) < 0.9)
    vesicles = ndimage.gaussian_filter(points * rng.uniform(0.5, 1, shape), 1.2)
    sources = ndimage.gaussian_filter([nuclei, filaments, vesicles], (0, *[0.8] * len(shape)))
    return np.array([own / (own.max() or 1) for own in sources])


def dye_scene(
    shape: Shape = (192, 192), photons: float = 40, channels: int = 8, seed: int = 0
) -> tuple[Integers, Floats, Floats]:
    """The photon counts of three dyes that bleed into each other, their amounts and spectra."""
    sources = photons * stained_cells(shape, seed)
    spectra = emission_spectra((0.2, 0.4, 0.6), channels, 0.13)
    counts = np.random.default_rng(seed).poisson(np.tensordot(spectra.T, sources, 1))
    return counts.astype(np.uint16), sources, spectra


def landscape(
    side: int = 100, channels: int = 50, variation: float = 0.05, seed: int = 0
) -> tuple[Floats, Floats, Floats]:
    """Trees, dark water, soil and a thin road from the air; their shares and spectra.

    The light varies from pixel to pixel, and so does each spectrum, by about ``variation``.
    """
    rng, shape = np.random.default_rng(seed), (side, side)
    microns = (0.4, 0.55, 0.68, 0.76, 1.1, 1.45, 1.65, 2.0, 2.2, 2.45)
    percent = [
        (1, 6, 3, 40, 48, 12, 23, 6, 10, 4),
        (4, 12, 8, 3, 2, 1.8, 1.8, 1.5, 1.5, 1),
        (2, 10, 15, 26, 44, 38, 50, 33, 35, 22),
        (14, 29, 32, 34, 39, 40, 45, 40, 41, 31),
    ]
    spectra = np.array([np.interp(np.linspace(0.4, 2.45, channels), microns, x) for x in percent])
    wet, wooded, route = (smooth_noise(shape, size, rng) for size in (12, 4, 16))
    water = ndimage.gaussian_filter((wet > np.quantile(wet, 0.7)) * 1.0, 1)
    distance = ndimage.distance_transform_edt(abs(route - np.median(route)) > 0.03)
    road = np.clip(1.3 - 0.5 * distance, 0, 1) * (1 - water)
    trees = np.clip(0.55 + 0.4 * wooded + 0.15 * smooth_noise(shape, 0.7, rng), 0, 1)
    rest = 1 - water - road
    shares = np.array([rest * trees, water, rest * (1 - trees), road])
    image = np.zeros((channels, *shape))
    for share, spectrum, more in zip(shares, spectra, (1, 2.5, 1, 0.6), strict=True):
        drift = smooth_noise((2 * channels, *shape), (channels / 8, 2, 2), rng)[:channels]
        image += share * spectrum[:, None, None] * np.exp(more * variation * drift)
    image *= np.exp(0.2 * (1 - 0.7 * water) * smooth_noise(shape, 0.8, rng))
    return image + rng.normal(0, 0.3, image.shape), shares, spectra


def scan_scene(
    side: int = 192, views: int = 24, photons: float = 2e4, hardening: float = 0.3, seed: int = 0
) -> PartScene:
    """A parallel-beam sinogram, over 180°, of a plate with bores and pores. It is exact: the plate
    is a disc less other discs, whose chords are known. ``hardening`` is 0 for one energy."""
    rng = np.random.default_rng(seed)
    discs = [(0.0, 0.03, 0.42), (0.16, -0.1, 0.09), (-0.12, 0.2, 0.06)]
    while len(discs) < 18:
        y, x, radius = *rng.uniform(-0.38, 0.38, 2), rng.uniform(0.012, 0.035)
        plate, *gaps = (np.hypot(y - v, x - u) - own for v, u, own in discs)
        if min(-plate, *gaps) > radius + 0.02:
            discs.append((y, x, radius))
    places = (np.arange(side) - (side - 1) / 2) / side
    turn, signs = np.pi * np.arange(views)[:, None] / views, [1] + [-1] * (len(discs) - 1)
    paths, shares = np.zeros((views, side)), []
    for (y, x, radius), sign in zip(discs, signs, strict=True):
        # Each column of the detector averages three rays.
        rays = places + np.array([-1, 0, 1]).reshape(3, 1, 1) / (3 * side)
        away = rays - x * np.cos(turn) + y * np.sin(turn)
        paths += sign * 2 * np.sqrt(np.maximum(radius**2 - away**2, 0)).mean(axis=0)
        depth = side * (radius - np.hypot(places[:, None] - y, places - x))
        shares.append(sign * np.clip(depth + 0.5, 0, 1))
    light = (np.exp(-2.5 * paths * (1 + hardening)) + np.exp(-2.5 * paths * (1 - hardening))) / 2
    sinogram = np.log(photons / rng.poisson(photons * light).clip(1)).astype(np.float32)
    solid, porosity = np.sum(shares, axis=0), float(-np.sum(shares[1:]) / shares[0].sum())
    truth, labels = 2.5 / side * solid, 1 + (solid > 0.5)
    return PartScene(
        sinogram, truth, labels, np.ones((1, 1)), photons**-0.5, shares[0] > 0.5, porosity
    )
