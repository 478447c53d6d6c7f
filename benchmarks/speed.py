"""Time and peak memory at 1024², beside 50 iterations of scikit-image's Richardson-Lucy."""

import tracemalloc

import numpy as np
from common import print_table, timed
from skimage.restoration import richardson_lucy

import napari_vbseg as vb
from napari_vbseg import phantoms


def jobs(side):
    psf = vb.gaussian_psf(2).astype(np.float32)
    image = phantoms.simulate(phantoms.blobs((side + 14,) * 2, 3, 6), psf, 0.05).image + 0.3
    counts, _ = phantoms.photon_scene(side)
    return {
        "Richardson-Lucy, 50 iterations": lambda: richardson_lucy(image, psf, 50),
        "segment, PSF and 3 classes given": lambda: vb.segment(image, psf, n_classes=3),
        "segment, nothing given": lambda: vb.segment(image),
        "deconvolve": lambda: vb.deconvolve(image, psf),
        "deconvolve_myopic": lambda: vb.deconvolve_myopic(image),
        "denoise_poisson": lambda: vb.denoise_poisson(counts),
    }


def peak_megabytes(job):
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return round(peak / 1e6)


if __name__ == "__main__":
    chosen = jobs(1024)
    # The traced run also compiles, so the timed one does not.
    figures = {name: (peak_megabytes(job), timed(job)[0]) for name, job in chosen.items()}
    _, reference = next(iter(figures.values()))
    rows = [(name, seconds, seconds / reference, peak) for name, (peak, seconds) in figures.items()]
    print_table(["Job", "Seconds", "Ratio", "Peak, MB"], rows)
