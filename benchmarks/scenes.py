"""The labelled scenes. Constants were tuned on seed 0; figures are reported on seed 1."""

import tifffile

from napari_vbseg import box_psf, gaussian_psf
from napari_vbseg.phantoms import blobs, mosaic, pores, rectangles, simulate


def labelled_scenes(data, tuning=False):
    """Name -> (scene, spacing). The real label maps are left out without ``data``."""
    seed = 0 if tuning else 1
    square, stack, blur = (206, 206), (40, 72, 72), gaussian_psf
    plans = {
        "2 classes, box 7, noise 0.1": (blobs(square, 2, 4, seed), box_psf(7), 0.1),
        "2 classes, blur 2, noise 0.02": (blobs(square, 2, 4, seed + 10), blur(2), 0.02),
        "2 classes, blur 2, noise 0.4": (blobs(square, 2, 6, seed + 20), blur(2), 0.4),
        "3 classes, blur 2, noise 0.05": (blobs(square, 3, 5, seed + 30), blur(2), 0.05),
        "4 classes, blur 1.5, noise 0.1": (blobs(square, 4, 6, seed + 40), blur(1.5), 0.1),
        "pores and inclusions": (pores((266, 266), 0.03, 0.01, seed=seed), blur(1.5), 0.08),
        "3 textured classes": (blobs(square, 3, 5, seed + 50), blur(2), 0.05),
        "corners": (rectangles(square, seed), blur(2), 0.08),
        "3 classes that all touch": (mosaic(square, 3, 5, seed + 60), blur(2), 0.05),
        "3-D, 3 classes": (mosaic((52, 60, 60), 3, 3, seed), blur(1.3, ndim=3), 0.1),
        "3-D, long voxels": (blobs(stack, 2, (2, 4, 4), seed), blur((1, 1.5, 1.5)), 0.15),
    }
    if data:
        folder, corner = data / "labels-real-microstructure", slice(500 * seed, 500 * seed + 266)
        fuel_cell = 1 + tifffile.imread(folder / "SOFC_hr_input.tif")[corner, corner].astype(int)
        corner = slice(64 * seed, 64 * seed + 60)
        cathode = 1 + tifffile.imread(folder / "NMC_lr_input.tif")[corner, corner, corner].astype(
            int
        )
        plans["real fuel-cell map"] = fuel_cell, blur(1.5), 0.1
        plans["real cathode map, 3-D"] = cathode, blur(1.2, ndim=3), 0.1
    return {
        name: (
            simulate(*plan, texture=0.08 * ("textured" in name), seed=seed),
            (2, 1, 1) if "long voxels" in name else None,
        )
        for name, plan in plans.items()
    }
