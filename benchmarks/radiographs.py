"""Defects planted in weld radiographs, beside a median background and a threshold.

python benchmarks/radiographs.py [--tuning] [--data FOLDER]
"""

import argparse
from itertools import product
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pandas as pd
from scipy import ndimage
from skimage.filters import rank
from skimage.morphology import remove_small_objects

import napari_vbseg as vb

KINDS = ("pores", "patch", "crack", "line", "none")
SHAPE = (240, 320)
# The real radiographs, and the rows and columns round their own defects (model-labelled), which
# are not scored.
REAL = {
    "nd_01": np.s_[:0, :0],
    "cr_01": np.s_[:, 160:],
    "po_01": np.s_[100:185, 70:165],
    "po_02": np.s_[130:, 125:],
    "po_04": np.s_[155:, :],
}


def simulated_weld(rng, ripple=0.0):
    """A bead that wanders and swells, on an unevenly exposed plate; and its frame."""
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]) + rng.normal(0, 0.03)
    along, across = frame(SHAPE, angle, np.array(SHAPE) / 2 + rng.uniform(-15, 15, 2))

    def wave(size):
        return size * np.sin(along / rng.uniform(50, 120) + rng.uniform(0, 7))

    cap = np.maximum(1 - ((across + wave(2)) / (rng.uniform(35, 80) + wave(2))) ** 2, 0)
    bead = ndimage.gaussian_filter(cap, rng.uniform(2, 5)) * rng.uniform(4, 20) * (1 + wave(0.06))
    grain = ndimage.gaussian_filter(rng.normal(size=SHAPE), rng.uniform(0.4, 1.4))
    plate = (rng.normal() * along + rng.normal() * across) / 150
    ripples = ndimage.gaussian_filter(rng.normal(size=SHAPE), 7)
    bead *= 1 + ripple * ripples / ripples.std()
    return np.round(90 + 5 * (bead + plate + grain / grain.std())), angle


def frame(shape, angle, centre):
    y, x = np.indices(shape) - np.reshape(centre, (2, 1, 1))
    return x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)


def planted(kind, shape, angle, rng):
    """The loss in grey, in deviations of the grain, and the true outline. One in three is cut."""
    loss, truth = np.zeros(shape), np.zeros(shape, bool)
    for _ in range({"pores": 4, "none": 0}.get(kind, 1)):
        centre, is_cut = rng.uniform(0.25, 0.75, 2) * shape, rng.random() < 1 / 3
        if kind == "line":
            centre = np.array(shape) / 2 + rng.uniform(-10, 10, 2)
        elif is_cut:
            centre[rng.integers(2)] = rng.uniform(0, 8)
        u, v = frame(shape, angle if kind == "line" else rng.uniform(0, np.pi), centre)
        if kind == "pores":
            own = np.sqrt(np.maximum(1 - (u**2 + v**2) / rng.uniform(4, 13) ** 2, 0))
        elif kind == "patch":
            own = np.hypot(u / rng.uniform(20, 40), v / rng.uniform(14, 24)) < 1
        elif kind == "crack":
            bent = v + 4 * np.sin(u / rng.uniform(12, 30))
            own = (abs(bent) < rng.uniform(1, 2)) & (abs(u) < rng.uniform(35, 70))
        else:
            own = (abs(v) < rng.uniform(2, 7)) & (is_cut | (abs(u) < rng.uniform(50, 100)))
        depth = {"patch": (1, 3), "crack": (2.5, 6), "line": (2, 4)}.get(kind, (3, 8))
        loss += rng.uniform(*depth) * ndimage.gaussian_filter(
            own * 1.0, 3 if kind == "patch" else 1
        )
        truth |= own > 0
    return loss, truth


def robust_sd(values):
    return 1.4826 * np.median(abs(values - np.median(values)))


def peer(image):
    grey = np.round(np.interp(image, (image.min(), image.max()), (0, 255))).astype(np.uint8)
    rest = ndimage.gaussian_filter(grey - rank.median(grey, np.ones((51, 51))).astype(float), 2)
    return remove_small_objects(rest < -3 * robust_sd(rest), max_size=20)


def cases(seeds, data):
    """Each case's source, kind, image, truth, and the pixels that are scored."""
    for (number, kind), seed in product(enumerate(KINDS), seeds):
        rng = np.random.default_rng([seed, number])
        source, ripple = ("rippled", 0.025) if seed % 2 else ("smooth", 0.0)
        backgrounds = [(source, *simulated_weld(rng, ripple), np.s_[:0])]
        if data:
            name = list(REAL)[seed % len(REAL)]
            real = imageio.imread(data / "weld-riawelc" / f"{name}.png").astype(float)
            backgrounds.append(("real", real, 0.0, REAL[name]))
        for source, image, angle, own in backgrounds:
            loss, truth = planted(kind, image.shape, angle, rng)
            scored = np.ones(image.shape, bool)
            scored[own] = False
            grain = robust_sd(image - ndimage.gaussian_filter(image, 6))
            if kind == "none" or 2 * np.sum(truth & scored) > truth.sum():
                yield source, kind, np.round(image - grain * loss), truth, scored


def score(found, truth):
    """Dice; for a sound weld, the percentage of it that is marked."""
    if not truth.any():
        return 100 * found.mean()
    return 2 * np.sum(found & truth) / (found.sum() + truth.sum())


def false_marks(found, truth, scored):
    pieces, count = ndimage.label(ndimage.binary_dilation(found, iterations=2))
    return count - np.count_nonzero(np.unique(pieces[truth | ~scored]))


def measured(image, truth, scored):
    porosity = vb.measure_porosity(vb.segment(image))
    row = {}
    for name, found in {"peer": peer(image), "vbseg": porosity.pores.labels > 0}.items():
        row[name] = score(found[scored], truth[scored])
        row[f"{name} false"] = false_marks(found, truth, scored)
    low, high = porosity.interval
    return row | {"covered": low <= truth.mean() <= high if scored.all() else np.nan}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--data", type=Path)
    given = parser.parse_args()
    rows = [
        {"source": source, "kind": kind} | measured(*case)
        for source, kind, *case in cases(range(10) if given.tuning else range(100, 110), given.data)
    ]
    groups = pd.DataFrame(rows).astype({"covered": float}).groupby(["source", "kind"])
    print(groups.mean().assign(images=groups.size()).round(2).to_string())
    for path in sorted((given.data / "weld-riawelc").glob("*.png")) if given.data else ():
        porosity = vb.measure_porosity(vb.segment(imageio.imread(path)))
        print(f"{path.stem}: {len(porosity.pores.table)} indications, {porosity.total:.1%}")


if __name__ == "__main__":
    main()
