"""`find_spots` against `blob_log`, which is given the true width and its best threshold."""

import imageio.v3 as imageio
import numpy as np
from common import in_parallel, main, print_table, timed
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage.feature import blob_log

import napari_vbseg as vb
from napari_vbseg import phantoms

DRAWS = 3


def matches(found, truth, sigmas):
    """The pairs of spots that lie within two widths of each other."""
    distances = cdist(np.reshape(found, (-1, len(sigmas))) / sigmas, truth / sigmas)
    rows, columns = linear_sum_assignment(np.minimum(distances, 2))
    is_near = distances[rows, columns] < 2
    return rows[is_near], columns[is_near]


def f1(found, truth, sigmas):
    return 2 * len(matches(found, truth, sigmas)[0]) / (len(found) + len(truth))


def best_blob_log(image, truth, sigmas):
    seconds, blobs = timed(blob_log, image, sigmas, sigmas, 1, threshold=0.1 * image.std())
    peaks = blobs[:, : image.ndim].astype(int)
    heights = -ndimage.gaussian_laplace(image, sigmas)[tuple(peaks.T)]
    peaks = peaks[np.argsort(-heights)]
    return max(f1(peaks[:n], truth, sigmas) for n in range(1, 3 * len(truth), 2)), seconds


def backgrounds(options):
    """Name -> expected photons, the spots' widths, and a low and a high flux."""
    _, bodies, _ = phantoms.unequal_bodies(int(not options.tuning))
    nuclei = 5 + 40 * ndimage.gaussian_filter(np.kron(bodies > 0, np.ones((2, 2))), 1.3)
    scenes = {
        "even, 20 photons": (np.full((256, 256), 20.0), (1.3, 1.3), (90, 400)),
        "even, 0.5 photons": (np.full((256, 256), 0.5), (1.0, 1.0), (16, 80)),
        "wide spots": (np.full((256, 256), 20.0), (2.2, 2.2), (160, 700)),
        "in nuclei": (nuclei, (1.3, 1.3), (140, 600)),
        "3-D": (np.full((24, 96, 96), 10.0), (1.8, 1.2, 1.2), (170, 700)),
    }
    if options.data:
        name = "02903040" if options.tuning else "b4de1e3e"
        real = imageio.imread(options.data / f"nuclei-dsb2018/{name}_img.png").astype(float)
        scenes["in real nuclei"] = (
            5 + 60 * ndimage.gaussian_filter(real, 1) / real.max(),
            (1.3, 1.3),
            (160, 700),
        )
    return scenes


def case(background, sigmas, flux, seed):
    rates, truth, fluxes = phantoms.with_spots(background, 80, flux, sigmas, seed)
    rng = np.random.default_rng(seed)
    image, empty = (rng.poisson(own).astype(float) for own in (rates, background))
    seconds, spots = timed(vb.find_spots, image)
    (rows, columns), (theirs, their_seconds) = (
        matches(spots.points, truth, sigmas),
        best_blob_log(image, truth, sigmas),
    )
    table = spots.table.iloc[rows]
    errors = (
        (table["x"] - truth[columns, -1]) / table["x_sd"],
        (table["flux"] - fluxes[columns]) / table["flux_sd"],
    )
    return (
        theirs,
        f1(spots.points, truth, sigmas),
        np.median(table["flux"] / fluxes[columns]),
        *(np.mean(np.abs(own) < 1.96) for own in errors),
        len(vb.find_spots(empty).table),
        seconds / their_seconds,
    )


def spots(options):
    rows, first = [], 100 * (not options.tuning)
    for name, (background, sigmas, fluxes) in backgrounds(options).items():
        for flux in fluxes:
            cases = [(background, np.array(sigmas), flux, first + flux + n) for n in range(DRAWS)]
            rows.append((name, flux, *np.mean(in_parallel(case, cases), axis=0)))
    header = [
        "Background",
        "Flux",
        "F1: blob_log",
        "VBSeg",
        "Flux / true",
        "x covered",
        "Flux covered",
    ]
    print_table([*header, "Spots without any", "Time / blob_log's"], rows)


if __name__ == "__main__":
    main(__doc__, spots)
