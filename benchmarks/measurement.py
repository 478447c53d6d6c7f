"""Porosity of simulated scans, closed forms, and the time for many objects."""

from dataclasses import replace

import numpy as np
from common import in_parallel, main, print_table, timed
from scipy import ndimage
from skimage.measure import label, regionprops_table
from skimage.segmentation import watershed

import napari_vbseg as vb
from napari_vbseg import phantoms

# Seeds below this were used for tuning.
FIRST_TEST_SEED = 200


def seeds(options, count):
    return np.arange(count) + (0 if options.tuning else FIRST_TEST_SEED)


def varied_scan(seed):
    """A cylinder whose size, pores, blur, noise and cupping are all drawn from the seed."""
    rng = np.random.default_rng([seed, 7])
    smallest = rng.uniform(1.5, 3)
    return {
        "shape": (int(rng.integers(48, 65)), *[int(rng.integers(64, 81))] * 2),
        "porosity": (0.005, 0.03, 0.015, 0.06)[seed % 4],
        "width": rng.uniform(0.65, 0.92),
        "height": rng.choice([None, 0.8]),
        "radii": (smallest, smallest + rng.uniform(1, 4)),
        "skin": rng.choice([3.0, 1.0, -2.0]),
        "blur": rng.uniform(0.8, 1.5),
        "noise_sd": rng.uniform(0.05, 0.15),
        "correlation": rng.uniform(0.5, 1.1),
        "cupping": rng.uniform(0.1, 0.3),
        "partial_volume": bool(rng.integers(2)),
        "cupped": rng.choice(["solid", "part", "all"]),
        "seed": seed,
    }


def scan_case(settings):
    scene = phantoms.cylinder_scene(**settings)
    result = vb.measure_porosity(vb.segment(scene.image, n_classes=2))
    return scene.porosity, result.labelled, result.total, *result.interval


def coverage(options):
    cases = [(varied_scan(seed),) for seed in seeds(options, 40)]
    asked = np.array([settings["porosity"] for (settings,) in cases])
    true, labelled, total, low, high = np.transpose(in_parallel(scan_case, cases))
    groups = {f"{100 * share:g}%": asked == share for share in np.unique(asked)}
    rows = [
        (
            name,
            f"{np.sum(((low <= true) & (true <= high))[own])} of {own.sum()}",
            np.median(((high - low) / 2 / np.maximum(total, 1e-9))[own]),
            np.median((labelled / true)[own]),
            np.median((total / true)[own]),
            np.sum((np.abs(total / true - 1) <= 0.1)[own]),
            np.abs(total / true - 1)[own].max(),
        )
        for name, own in {**groups, "**all**": asked > 0}.items()
    ]
    header = ["Porosity", "Covered", "Median half-width / total", "Median labels / true"]
    print_table([*header, "Median total / true", "Within 10%", "Worst error"], rows)


def shapes(options):
    rows, radius, sides = [], 12, np.array([12, 18, 30])
    for spacing in ((1, 1, 1), (1, 0.25, 0.25), (2, 0.5, 0.5), (1.5, 0.4, 1)):
        axes = np.ix_(*(np.arange(-14, 14, step) + 0.13 for step in spacing))
        ball = sum(axis**2 for axis in axes) < radius**2
        box = np.pad(np.ones(np.round(sides / spacing).astype(int), int), 1)
        for name, body, volume, area, diameter in (
            ("ball", ball, 4 / 3 * np.pi * radius**3, 4 * np.pi * radius**2, 2 * radius),
            ("box", box, sides.prod(), 2 * sides @ np.roll(sides, 1), np.linalg.norm(sides)),
        ):
            row = vb.measure_objects(body, spacing=spacing).table.iloc[0]
            found = row[["volume", "surface_area", "largest_diameter", "sphericity"]]
            exact = volume, area, diameter, np.cbrt(36 * np.pi * volume**2) / area
            rows.append((name, spacing, *(found / np.array(exact))))
    print_table(["Measured / exact", "Voxel", "Volume", "Surface", "Diameter", "Sphericity"], rows)


def speed(options):
    def peer(classes):
        wanted = ("area", "equivalent_diameter_area", "centroid", "intensity_mean")
        return regionprops_table(label(classes, connectivity=1), classes, wanted)

    rows, cell = [], np.pad(np.ones((3, 4, 3), np.uint8), (0, 2))
    vb.measure_objects(cell, split=True, image=cell)
    for planes in (1, 10, 40):
        classes, count = np.tile(cell, (planes, 50, 50)), 2500 * planes
        ours = timed(vb.measure_objects, classes, image=classes)[0]
        split = timed(vb.measure_objects, classes, image=classes, split=True)[0]
        theirs = timed(peer, classes)[0]
        rows.append((count, ours, 1e6 * ours / count, 1e6 * split / count, ours / theirs))
    header = ["Objects", "Seconds", "µs an object", "With split"]
    print_table([*header, "Time / regionprops_table's for four columns"], rows)


def cells(options):
    """Ten thousand cells with defaults, beside the pipeline that a user would write."""
    inside = np.linalg.norm(np.indices((160, 160)) % 16 - 7.5, axis=0) < 5.5
    noise = np.random.default_rng(0).normal(0, 0.05, inside.shape)
    small = vb.segment(ndimage.gaussian_filter(1.0 * inside, 1) + noise)
    names = "labels", "image", "source", "residual", "probabilities"
    large = replace(small, **{name: np.tile(getattr(small, name), (10, 10)) for name in names})

    def peer(inside):
        depth = ndimage.distance_transform_edt(ndimage.binary_fill_holes(inside))
        seeds = label(inside & (depth == ndimage.maximum_filter(depth, 11)))
        wanted = ("area", "equivalent_diameter_area", "centroid", "intensity_mean")
        return regionprops_table(watershed(-depth, seeds, mask=inside), large.source, wanted)

    vb.measure_objects(small)
    (ours, objects), theirs = timed(vb.measure_objects, large), timed(peer, large.labels == 2)[0]
    header = ["Cells", "Seconds", "Time / a watershed's with regionprops_table"]
    print_table(header, [(len(objects.table), ours, ours / theirs)])


if __name__ == "__main__":
    main(__doc__, coverage, shapes, speed, cells)
