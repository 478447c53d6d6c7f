"""Segmentation of simulated scenes against tuned pipelines."""

from dataclasses import replace

import numpy as np
from common import (
    geometric_mean,
    in_parallel,
    main,
    multi_otsu_error,
    print_table,
    timed,
    tuned_tv_error,
)
from scenes import labelled_scenes
from scipy import ndimage

import napari_vbseg as vb
from napari_vbseg import phantoms

CONFIDENCE_BINS = np.array([0.3, 0.6, 0.7, 0.8, 0.9, 0.97, 0.995, 1.01])


def error(result, scene):
    return float(np.mean(result.labels != scene.labels))


def scene_case(name, scene, spacing):
    classes, peer = int(scene.labels.max()), tuned_tv_error(scene)
    vb.segment(scene.image[..., :30, :30], scene.psf, spacing=spacing)
    once, given = timed(vb.segment, scene.image, scene.psf, n_classes=classes, spacing=spacing)
    choosing, chosen = timed(vb.segment, scene.image, scene.psf, spacing=spacing)
    blind = vb.segment(scene.image, n_classes=classes, spacing=spacing)
    wrong, confidence = error(given, scene), given.probabilities.max(axis=0)
    row = (
        name,
        100 * peer,
        100 * wrong,
        wrong / peer,
        given.noise_sd / scene.noise_sd,
        (1 - confidence.mean(dtype=float)) / wrong,
        error(blind, scene) / wrong,
        "yes" if len(chosen.class_means) == classes else "no",
        choosing / once,
    )
    weights = None, confidence, given.labels == scene.labels
    return row, [
        np.histogram(confidence, CONFIDENCE_BINS, weights=w if w is None else w * 1.0)[0]
        for w in weights
    ]


def draw_reliability(histograms, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0.5, 1], [0.5, 1], ":", color="black")
    for (counts, claimed, right), style in [
        *((own, {"color": "0.75", "linewidth": 1}) for own in histograms),
        (np.sum(histograms, axis=0), {"marker": "o", "label": "all scenes"}),
    ]:
        enough = counts >= 50
        axes.plot(claimed[enough] / counts[enough], right[enough] / counts[enough], **style)
    axes.set(xlabel="Probability of the label", ylabel="Share of labels that are right")
    axes.legend()
    figure.savefig(path, dpi=100)


def scenes(options):
    chosen = labelled_scenes(options.data, options.tuning)
    rows, histograms = zip(
        *in_parallel(scene_case, [(name, *s) for name, s in chosen.items()]), strict=True
    )
    columns = list(zip(*rows, strict=True))
    means = [
        geometric_mean(c) if isinstance(c[0], float | np.floating) else "" for c in columns[1:]
    ]
    header = ["Scene", "TV error, %", "VBSeg error, %", "Ratio", "Noise / true"]
    header += [
        "Expected / actual errors",
        "Errors with no PSF / with",
        "Count found",
        "Its time / one fit",
    ]
    print_table(header, [*rows, ("**geometric mean**", *means)])
    draw_reliability(histograms, "reliability.png")


def ct_case(porosity, correlation, seed):
    scene = phantoms.ct_scene((80, 80, 80), porosity, correlation, seed)
    found, true = (np.mean(x.labels == 1) for x in (vb.segment(scene.image, n_classes=2), scene))
    return str(correlation), 100 * true, 100 * found, found / true if true else ""


def ct(options):
    seed = int(not options.tuning)
    cases = [(porosity, width, seed) for width in (0.5, 1.0) for porosity in (0, 0.005, 0.03, 0.1)]
    print_table(
        ["Correlation, voxels", "True porosity, %", "Found, %", "Ratio"],
        in_parallel(ct_case, cases),
    )
    if options.data:
        scene, _ = labelled_scenes(options.data, options.tuning)["real fuel-cell map"]
        blurred = ndimage.convolve(scene.truth, scene.psf)
        noise = phantoms.smooth_noise(blurred.shape, 0.8, np.random.default_rng(seed))
        scene = replace(scene, image=blurred + scene.noise_sd * noise)
        smoothed = (
            ndimage.gaussian_filter(scene.image, sigma) for sigma in np.arange(0, 2.1, 0.25)
        )
        errors = (
            min(multi_otsu_error(image, scene.labels) for image in smoothed),
            tuned_tv_error(replace(scene, noise_sd=2 * scene.noise_sd)),
            error(vb.segment(scene.image, n_classes=3), scene),
        )
        header = ["Fuel cell, correlated noise: smoothing, %", "TV, %", "VBSeg with no PSF, %"]
        print_table(header, [[100 * share for share in errors]])


def gibbs_case(name, scene, classes):
    vb.segment(scene.image[:30, :30], scene.psf, n_classes=classes, method="gibbs", sweeps=1)
    quick, variational = timed(vb.segment, scene.image, scene.psf, n_classes=classes)
    slow, sampled = timed(
        vb.segment, scene.image, scene.psf, n_classes=classes, method="gibbs", sweeps=1000
    )
    errors = [100 * error(result, scene) for result in (variational, sampled)]
    return name, *errors, errors[0] / errors[1], "yes" if sampled.converged else "no", slow / quick


def gibbs(options):
    chosen = labelled_scenes(None, options.tuning)
    names = [
        "2 classes, box 7, noise 0.1",
        "2 classes, blur 2, noise 0.4",
        "3 classes, blur 2, noise 0.05",
    ]
    cases = [(name, chosen[name][0], int(chosen[name][0].labels.max())) for name in names]
    cases.append(("the first, fitted with 3", cases[0][1], 3))
    header = ["Scene", "VB error, %", "Gibbs error, %", "Ratio", "Gibbs settled", "Gibbs time / VB"]
    print_table(header, in_parallel(gibbs_case, cases))


if __name__ == "__main__":
    main(__doc__, scenes, ct, gibbs)
