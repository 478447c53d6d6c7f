"""Label errors against TV deconvolution and multi-Otsu, tuned on the truth."""

import numpy as np
from common import arguments, geometric_mean, in_parallel, print_table, tuned_tv_error
from scenes import labelled_scenes

import napari_vbseg as vb


def measure(name, scene, spacing):
    classes = int(scene.labels.max())
    result = vb.segment(scene.image, scene.psf, n_classes=classes, spacing=spacing)
    error, peer = np.mean(result.labels != scene.labels), tuned_tv_error(scene)
    return name, 100 * peer, 100 * error, error / peer, result.noise_sd / scene.noise_sd


if __name__ == "__main__":
    options = arguments(__doc__)
    scenes = labelled_scenes(options.data, options.tuning)
    rows = in_parallel(measure, [(name, *scene) for name, scene in scenes.items()])
    print_table(["Scene", "TV error, %", "VBSeg error, %", "Ratio", "Noise / true"], rows)
    print(f"Geometric mean of the ratios: {geometric_mean([row[3] for row in rows]):.3f}")
