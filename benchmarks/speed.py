"""Time and peak memory, beside 50 iterations of scikit-image's Richardson-Lucy in the same run."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import PeakMemory, in_fresh_process, main, print_table, timed
from skimage.restoration import richardson_lucy, unsupervised_wiener

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.operators import convolution
from napari_vbseg.operators.grid import Grid

REFERENCE, SEGMENT = "Richardson-Lucy, 50 iterations", "segment, PSF and 3 classes given"


def red_lionfish(image, psf):
    from RedLionfishDeconv import doRLDeconvolutionFromNpArrays

    return doRLDeconvolutionFromNpArrays(image, psf, niter=50, method="cpu")


JOBS = {
    REFERENCE: partial(richardson_lucy, num_iter=50),
    "unsupervised_wiener": partial(unsupervised_wiener, rng=0),
    "RedLionfish on the CPU, 50 iterations": red_lionfish,
    SEGMENT: partial(vb.segment, n_classes=3),
    "segment, nothing given": lambda image, _: vb.segment(image),
    "deconvolve": vb.deconvolve,
    "deconvolve_myopic": lambda image, _: vb.deconvolve_myopic(image),
    "denoise_poisson": lambda image, _: vb.denoise_poisson(image),
}


def clock_filters():
    """Seconds spent in the solvers' FFTs and direct convolutions: their floor."""
    spent = [0.0]

    def clocked(function):
        def wrapper(*arguments):
            seconds, result = timed(function, *arguments)
            spent[0] += seconds
            return result

        return wrapper

    convolution.correlated = clocked(convolution.correlated)
    Grid.to_spectrum, Grid.to_field = map(clocked, (Grid.to_spectrum, Grid.to_field))
    return spent


def measured(name, folder):
    psf = np.load(folder / "psf.npy")
    image = np.load(folder / ("counts.npy" if "poisson" in name else "image.npy"))
    # A small run first, so that loading the compiled code is not timed.
    JOBS[name](image[(slice(24),) * image.ndim], psf)
    spent = clock_filters()
    with PeakMemory() as memory:
        seconds, result = timed(JOBS[name], image, psf)
    wrong = np.mean(result.labels != np.load(folder / "labels.npy")) if "segment" in name else None
    return seconds, spent[0], (memory.peak - memory.before) / image.size, wrong


def figures(shape, names):
    psf = vb.gaussian_psf(2 if len(shape) == 2 else 1.3, ndim=len(shape)).astype(np.float32)
    scene = phantoms.simulate(phantoms.blobs(tuple(np.add(shape, psf.shape) - 1), 3, 6), psf, 0.05)
    counts = np.random.default_rng(0).poisson(5 * np.maximum(scene.image + 0.1, 0)).astype("u2")
    if len(shape) == 2:
        counts, _ = phantoms.photon_scene(shape[0])
    arrays = {"psf": psf, "image": scene.image + 0.3, "labels": scene.labels, "counts": counts}
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.save(Path(folder) / name, array)
        return {name: in_fresh_process(measured, name, Path(folder)) for name in names}


def compare(shape, leave_out):
    found = figures(shape, [name for name in JOBS if not name.startswith(leave_out)])
    reference = found[REFERENCE][0]
    rows = [
        (
            name,
            seconds,
            seconds / reference,
            floor / reference or "",
            round(size),
            100 * wrong if wrong else "",
        )
        for name, (seconds, floor, size, wrong) in found.items()
    ]
    header = ["Seconds", "Ratio", "Filters alone", "Peak bytes a pixel", "Errors, %"]
    print_table([" x ".join(map(str, shape)), *header], rows)


def plane(options):
    compare((1024, 1024), leave_out=("RedLionfish",))


def volume(options):
    compare((256, 256, 256), leave_out=("unsupervised_wiener", "deconvolve_myopic", "denoise"))


def scaling(options):
    names = [SEGMENT, "deconvolve", "denoise_poisson"]
    small, large = (figures((side, side), names) for side in (1024, 3238))
    rows = [(name, large[name][0] / small[name][0], round(large[name][2])) for name in names]
    print_table(["Ten times the pixels", "Times the time", "Peak bytes a pixel"], rows)


def opening(name):
    import napari

    viewer = napari.Viewer()
    viewer.add_image(np.zeros((64, 64)))
    start = time.perf_counter()
    viewer.window.add_plugin_dock_widget("napari-vbseg", name)
    seconds = time.perf_counter() - start
    viewer.close()
    return seconds


def widgets(options):
    names = ["Restore and segment", "Deconvolve", "Denoise (Poisson)", "Measure"]
    rows = [(name, in_fresh_process(opening, name)) for name in names]
    print_table(["First widget of a viewer", "Seconds to open"], rows)


if __name__ == "__main__":
    main(__doc__, plane, volume, scaling, widgets)
