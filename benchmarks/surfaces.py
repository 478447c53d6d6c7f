"""Surfaces and wall thickness on simulated CT scans, beside the ISO-50 threshold.

python benchmarks/surfaces.py [--tuning]
"""

import sys

import ct_scans
import numpy as np
import pandas as pd
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.measure import marching_cubes

import napari_vbseg as vb

SHAPE, FINE, WALL = (24, 96, 96), 3, 3.0


def shapes(rng):
    """Each part's signed distance, negative inside, and the thickness of its thinnest wall."""
    centre = np.array(SHAPE) / 2 + rng.uniform(-0.5, 0.5, 3)
    normal = np.array([rng.uniform(0.2, 0.5), 1, rng.uniform(0.3, 1)])
    normal /= np.linalg.norm(normal)
    radius, shift = rng.uniform(26, 32), rng.uniform(3, 6)

    def rod(p, size=radius, offset=0.0):
        return np.hypot(*(p - centre - (0, 0, offset))[..., 1:].T).T - size

    def plate(direction):
        return lambda p: np.maximum(abs((p - centre) @ direction) - WALL / 2, rod(p))

    return {
        "rod": (rod, None),
        "flat wall": (plate(np.array([0, 1.0, 0])), WALL),
        "tilted wall": (plate(normal), WALL),
        "tube": (lambda p: abs(rod(p)) - WALL / 2, WALL),
        "eccentric bore": (
            lambda p: np.maximum(rod(p), -rod(p, radius - WALL - shift, shift)),
            WALL,
        ),
    }


def scanned(distance, hardening, seed):
    points = (np.moveaxis(np.indices(np.multiply(SHAPE, FINE)), 0, -1) + 0.5) / FINE - 0.5
    share = np.clip(0.5 - FINE * distance(points), 0, 1)
    share = share.reshape([n for size in SHAPE for n in (size, FINE)]).mean(axis=(1, 3, 5))
    fractions = np.stack([1 - share, share, *[0 * share] * 3])
    part = ct_scans.Part(fractions, np.zeros((0, 4)))
    return ct_scans.scan(part, hardening=hardening, seed=seed).image


def iso50(image):
    smooth = ndimage.gaussian_filter(image, 0.6)
    solid = smooth > threshold_otsu(smooth)
    return marching_cubes(smooth, (np.median(smooth[solid]) + np.median(smooth[~solid])) / 2)[0]


def errors(distance, vertices):
    """The mean and the root mean square, without the faces that close the mesh."""
    own = distance(vertices[(vertices[:, 0] > 0) & (vertices[:, 0] < SHAPE[0] - 1)])
    return own.mean(), np.sqrt(np.mean(own**2))


def measured(result, image, distance, wall):
    row = dict(zip(("bias", "rms"), errors(distance, vb.surface(result).vertices), strict=True))
    row["ISO-50 rms"] = errors(distance, iso50(image))[1]
    if wall:
        found = vb.measure_thickness(result)
        row |= {"least": found.least, "low": found.interval[0], "high": found.interval[1]}
        row["map p5"], row["map p50"] = np.percentile(found.map[found.map > 0], (5, 50))
    return row


def main():
    rows, seed = {}, 0 if "--tuning" in sys.argv else 1
    for hardening in (0, 1):
        for name, (distance, wall) in shapes(np.random.default_rng([seed, hardening])).items():
            image = scanned(distance, hardening, seed)
            rows[name, hardening] = measured(vb.segment(image), image, distance, wall)
    table = pd.DataFrame(rows).T.rename_axis(["part", "hardening"]).sort_index()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
