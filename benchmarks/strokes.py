"""Corrections by strokes: what they mend, and the time of the rerun."""

import imageio.v3 as imageio
import numpy as np
from common import main, print_table, timed
from scipy import ndimage

import napari_vbseg as vb
from napari_vbseg import phantoms

SIDE = 512
PSF = vb.gaussian_psf(1.5)


def imaged(materials, greys, noise, seed):
    blurred, seen = phantoms.photograph(np.array(greys)[materials - 1], PSF)
    return blurred + np.random.default_rng(seed).normal(0, noise, blurred.shape), materials[seen]


def misleading_scenes(seed):
    """Name -> (image, true labels, the number of classes that is given)."""
    shape = (SIDE + len(PSF) - 1,) * 2
    bodies, count = ndimage.label(phantoms.pores(shape, 0.15, radii=(6, 10), seed=seed) == 1)
    kinds = np.append(1, np.random.default_rng(seed).integers(2, 4, count))[bodies]
    three, four = (phantoms.mosaic(shape, classes, 9, seed) for classes in (3, 4))
    plans = {
        "dim objects are missed": (kinds, (0, 0.25, 1), 0.05, (1, 2, 2), 2),
        "debris is taken for objects": (kinds, (0, 0.65, 1), 0.05, (1, 1, 2), 2),
        "a faint phase is not counted": (three, (0, 0.12, 1), 0.15, (1, 2, 3), None),
        "the wrong two phases share a class": (four, (0, 0.4, 0.8, 1), 0.05, (1, 1, 2, 3), 3),
    }
    for name, (materials, greys, noise, classes, given) in plans.items():
        image, materials = imaged(materials, greys, noise, seed)
        yield name, image, np.array(classes)[materials - 1], given


def corrections(truth, found, seed, dabs=6):
    """A user's dabs of 5 x 5 pixels, each well inside a patch that is wrong."""
    rng, strokes = np.random.default_rng(seed), np.zeros_like(truth)
    for label in np.unique(truth):
        room = ndimage.binary_erosion(truth == label, np.ones((7, 7)))
        room &= ndimage.uniform_filter(1.0 * (found != label), 5) > 0.7
        for y, x in rng.permutation(np.argwhere(room))[:dabs]:
            strokes[y - 2 : y + 3, x - 2 : x + 3] = label
    return strokes


def case(image, truth, psf, classes, seed):
    cold, checkpoint = timed(vb.segment, image, psf, n_classes=classes)
    strokes = corrections(truth, checkpoint.labels, seed)
    warm, revised = timed(vb.revise, checkpoint, strokes)
    before, after = (np.mean(result.labels != truth) for result in (checkpoint, revised))
    return 100 * np.mean(strokes > 0), 100 * before, 100 * after, warm / cold


def scenes(options):
    seed, rows = int(not options.tuning), []
    vb.segment(phantoms.box_blur_scene(64).image)
    for name, image, truth, classes in misleading_scenes(seed):
        given = case(image, truth, PSF, classes, seed)[-1]
        rows.append((name, *case(image, truth, None, classes, seed), given))
    header = ["Scene", "Painted, %", "Errors before, %", "After, %", "Rerun / cold run"]
    print_table([*header, "The same, PSF given"], rows)


def nuclei(options):
    rows = []
    for path in sorted((options.data / "nuclei-dsb2018").glob("*_img.png")):
        truth = 1 + (imageio.imread(str(path).replace("_img", "_labels")) > 0)
        figures = case(imageio.imread(path), truth, None, 2, 0)
        if figures[0]:
            rows.append((path.name[:8], *figures[:3]))
    print_table(["Real nuclei", "Painted, %", "Errors before, %", "After, %"], rows)


if __name__ == "__main__":
    main(__doc__, scenes, nuclei, need_data=[nuclei])
