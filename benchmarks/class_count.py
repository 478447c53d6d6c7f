"""Whether `segment`, given nothing, finds the number of materials in simulated parts and scenes."""

import numpy as np
from common import in_parallel, main, print_table
from ct_scans import make_part, scan

import napari_vbseg as vb
from napari_vbseg import phantoms

CT_SLICES, CT_VOLUMES, PHANTOMS = 40, 20, 40


def ct_image(seed, is_volume):
    rng = np.random.default_rng(seed)
    kind = rng.choice(["cylinder", "bracket", "two-material"])
    shape = (20, 80) if is_volume else (14, 160)
    part = make_part(kind, shape, rng.choice([0, 20, 40]), (1, 7), fine=2, seed=seed)
    if not is_volume:
        part = type(part)(part.fractions[:, 6:9], part.pores)
    image = scan(
        part,
        hardening=rng.random() < 0.5,
        photons=10 ** rng.uniform(3.7, 5.3),
        rings=0.01 * (rng.random() < 0.5),
        views=rng.choice([60, 200, 200]),
        seed=seed,
    ).image
    return image if is_volume else image[1], 2 + (kind == "two-material")


def phantom_image(seed):
    rng = np.random.default_rng(seed)
    classes, shape = rng.integers(2, 5), (160, 160)
    draw = rng.choice([phantoms.blobs, phantoms.mosaic])
    labels = draw(shape, classes, rng.uniform(4, 7), seed)
    if seed % 4 == 0:
        labels = phantoms.pores(shape, 0.04, 0.015 * (classes > 2), seed=seed)
    psf, classes = vb.gaussian_psf(rng.uniform(0.7, 1.8)), int(labels.max())
    noise = rng.uniform(0.03, 0.25) / (classes - 1)
    return phantoms.simulate(labels, psf, noise, seed=seed).image, classes


def image_of(kind, seed):
    return phantom_image(seed) if kind == "phantoms" else ct_image(seed, kind == "CT volumes")


def count_case(kind, seed):
    image, classes = image_of(kind, seed)
    return len(vb.segment(image).class_means) - classes


def counts(options):
    first, rows = 1000 * (not options.tuning), []
    for kind, cases in {
        "CT slices": CT_SLICES,
        "CT volumes": CT_VOLUMES,
        "phantoms": PHANTOMS,
    }.items():
        excess = np.array(in_parallel(count_case, [(kind, first + n) for n in range(cases)]))
        rows.append((kind, np.sum(excess == 0), np.sum(excess < 0), np.sum(excess > 0)))
    print_table(["Class count", "Right", "Too few", "Too many"], rows)


if __name__ == "__main__":
    main(__doc__, counts)
