"""Unmixing with known spectra and blind, beside least squares and NMF of single pixels."""

import time
import warnings
from itertools import combinations

import numpy as np
import tifffile
from common import main, print_table
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from skimage import data
from sklearn.decomposition import NMF

import napari_vbseg as vb
from napari_vbseg import phantoms

APART = phantoms.emission_spectra((0.2, 0.4, 0.6), 8, 0.13)
CLOSE = phantoms.emission_spectra((0.3, 0.38, 0.46), 8, 0.13)
FILTERS = np.array([[0.7, 0.25, 0.05], [0.2, 0.6, 0.2], [0.05, 0.3, 0.65]])


def least_squares(image, spectra):
    """Non-negative, and exact: the best of the solutions on each subset of the sources."""
    pixels = image.reshape(len(image), -1).astype(float)
    best, amounts = np.sum(pixels**2, axis=0), np.zeros((len(spectra), pixels.shape[1]))
    for size in range(1, len(spectra) + 1):
        for chosen in map(list, combinations(range(len(spectra)), size)):
            own = np.zeros_like(amounts)
            own[chosen] = np.linalg.pinv(spectra[chosen].T) @ pixels
            error = np.sum((pixels - spectra.T @ own) ** 2, axis=0)
            better = (own >= 0).all(axis=0) & (error < best)
            best[better], amounts[:, better] = error[better], own[:, better]
    return amounts.reshape(-1, *image.shape[1:])


def nmf(image, count):
    with warnings.catch_warnings(action="ignore"):
        model = NMF(count, init="nndsvda", max_iter=400, random_state=0)
        return model.fit(np.maximum(image.reshape(len(image), -1).T, 0.0)).components_


def matched(found, true):
    """The angle in degrees from each true spectrum to its match."""
    found, true = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (found, true))
    degrees = np.degrees(np.arccos(np.clip(true @ found.T, -1, 1)))
    return degrees[linear_sum_assignment(degrees)]


def micrographs():
    """Three real pictures as the amounts of three dyes."""
    pictures = (
        data.cell()[280:472, 330:522],
        data.immunohistochemistry()[:192, :192, 2],
        data.grass(),
    )
    pictures = [own[:192, :192] - float(own[:192, :192].min()) for own in pictures]
    return np.array([own / own.max() for own in pictures])


def known(options):
    seed = 1 if options.tuning else 7
    speckle = np.random.default_rng(seed).random((3, 128, 128))
    cells, stack = (phantoms.stained_cells(own, seed) for own in ((192, 192), (32, 80, 80)))
    scenes = [
        ("Cells", cells, APART, 5),
        ("Cells", cells, APART, 20),
        ("Cells", cells, APART, 200),
        ("Cells, close spectra", cells, CLOSE, 20),
        ("Cells, three channels", cells, FILTERS, 20),
        ("Cells, a stack", stack, APART, 20),
        ("Pictures", micrographs(), APART, 20),
        ("Pictures", micrographs(), APART, 2000),
        ("No structure", speckle, APART, 200),
        ("No structure, three channels", speckle, FILTERS, 200),
    ]
    rows = []
    for name, shares, spectra, photons in scenes:
        truth = photons * shares
        counts = np.random.default_rng(seed).poisson(np.tensordot(spectra.T, truth, 1))
        result = vb.unmix(counts, spectra)
        widths = ((0, *[own] * (counts.ndim - 1)) for own in (0, 0.5, 0.7, 1, 1.4, 2, 3))
        peers = (least_squares(ndimage.gaussian_filter(counts * 1.0, w), spectra) for w in widths)
        plain, *smoothed = (np.mean((own - truth) ** 2) for own in peers)
        squares = (result.image - truth) ** 2
        covered = squares < 1.96**2 * result.variance
        flux = result.image.reshape(3, -1).sum(1) / truth.reshape(3, -1).sum(1) - 1
        ratios = min(plain, *smoothed) / plain, squares.mean() / plain
        coverage = covered.mean(), covered[shares > 0.1].mean()
        worst = f"{flux[np.abs(flux).argmax()]:+.0%}"
        rows.append([name, photons, *(f"{own:.2f}" for own in (*ratios, *coverage)), worst])
    header = ["Scene", "Photons", "Tuned smoothing", "VBSeg", "Coverage", "Where bright", "Total"]
    print_table(header, rows)


def blind_row(name, scenes):
    angles, right = [], 0
    for image, spectra in scenes:
        count = len(spectra)
        right += len(vb.unmix(image, max_iterations=1).spectra) == count
        found = nmf(image, count), vb.unmix(image, n_sources=count, max_iterations=1).spectra
        angles.append([matched(own, spectra).mean() for own in found])
    figures = (f"{own:.1f}°" for own in (*np.mean(angles, axis=0), np.max(angles, axis=0)[1]))
    return [name, *figures, f"{right} of {len(angles)}"]


BLIND = ["Scene", "NMF", "VBSeg", "Its worst scene", "Right count"]


def blind(options):
    seeds = range(5) if options.tuning else range(20, 25)
    rows = [
        blind_row(
            f"Landscape, spectra vary by {own:.0%}",
            (phantoms.landscape(variation=own, seed=seed)[::2] for seed in seeds),
        )
        for own in (0.05, 0.1, 0.14)
    ]
    for photons in (20, 200):
        scenes = (phantoms.dye_scene(photons=photons, seed=seed)[::2] for seed in seeds)
        rows.append(blind_row(f"Cells, {photons} photons", scenes))
    print_table(BLIND, rows)


def real(options):
    image = tifffile.imread(options.data / "spectral-remote" / "samson.tif")
    truth = np.load(options.data / "spectral-remote" / "samson_truth.npz")["endmembers"].T
    parts = [(image[::n], truth[:, ::n]) for n in (2, 4, 6)]
    rows = [blind_row("Samson", [(image, truth)]), blind_row("Its every 2nd, 4th, 6th band", parts)]
    print_table(BLIND, rows)

    image = tifffile.imread(options.data / "spectral-3dye" / "stack.tif")
    vb.unmix(image[:, :32, :32])
    start = time.process_time()
    result = vb.unmix(image)
    seconds = time.process_time() - start
    halves = np.split(image, 2, axis=2)
    ours = matched(*(vb.unmix(own, n_sources=3, max_iterations=1).spectra for own in halves))
    theirs = matched(*(nmf(own, 3) for own in halves))
    row = [len(result.names), f"{seconds:.1f}", f"{theirs.mean():.1f}°", f"{ours.mean():.1f}°"]
    print_table(["Sources", "CPU seconds", "Left against right half: NMF", "VBSeg"], [row])


if __name__ == "__main__":
    main(__doc__, known, blind, real, need_data=[real])
