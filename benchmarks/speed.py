"""Time and peak memory, beside 50 iterations of scikit-image's Richardson-Lucy in the same run."""

import tempfile
from functools import partial
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import tifffile
from common import PeakMemory, in_fresh_process, main, print_table, timed
from skimage.restoration import richardson_lucy, unsupervised_wiener

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.backend import device_named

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


def measured(name, folder):
    psf = np.load(folder / "psf.npy")
    image = np.load(folder / ("counts.npy" if "poisson" in name else "image.npy"))
    # A small run first, so that loading the compiled code is not timed.
    JOBS[name](image[(slice(24),) * image.ndim], psf)
    with PeakMemory() as memory:
        seconds, result = timed(JOBS[name], image, psf)
    wrong = np.mean(result.labels != np.load(folder / "labels.npy")) if "segment" in name else None
    return seconds, (memory.peak - memory.before) / image.size, wrong


def scene_of(shape, seed=0):
    psf = vb.gaussian_psf(2 if len(shape) == 2 else 1.3, ndim=len(shape)).astype(np.float32)
    labels = phantoms.blobs(tuple(np.add(shape, psf.shape) - 1), 3, 6, seed)
    return psf, phantoms.simulate(labels, psf, 0.05)


def figures(shape, names):
    psf, scene = scene_of(shape)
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
            round(size),
            100 * wrong if wrong else "",
        )
        for name, (seconds, size, wrong) in found.items()
    ]
    header = ["Seconds", "Ratio", "Peak bytes a pixel", "Errors, %"]
    print_table([" x ".join(map(str, shape)), *header], rows)


def plane(options):
    compare((1024, 1024), leave_out=("RedLionfish",))


def volume(options):
    compare((256, 256, 256), leave_out=("unsupervised_wiener", "deconvolve_myopic", "denoise"))


def scaling(options):
    names = [SEGMENT, "deconvolve", "denoise_poisson"]
    small, large = (figures((side, side), names) for side in (1024, 3238))
    rows = [(name, large[name][0] / small[name][0], round(large[name][1])) for name in names]
    print_table(["Ten times the pixels", "Times the time", "Peak bytes a pixel"], rows)


def gpu_richardson_lucy(image, psf):
    import cupy
    from cupyx.scipy.signal import fftconvolve

    image, psf = cupy.asarray(image), cupy.asarray(psf)
    estimate = cupy.full_like(image, 0.5)
    for _ in range(50):
        ratio = image / (fftconvolve(estimate, psf, "same") + 1e-12)
        estimate *= fftconvolve(ratio, cupy.flip(psf), "same")
    return estimate.get()


def gpu(options):
    try:
        device_named("cuda")
    except vb.InputError as error:
        return print(f"Skipping gpu. {error}")
    psf, scene = scene_of((512, 512, 512))
    image, corner, rows = scene.image + 0.3, (slice(80),) * 3, []
    gpu_richardson_lucy(image[corner], psf)
    reference, _ = timed(gpu_richardson_lucy, image, psf)
    for name in (SEGMENT, "deconvolve"):
        jobs = [partial(JOBS[name], device=device) for device in ("cpu", "cuda")]
        for job in jobs:
            job(image[corner], psf)
        (slow, expected), (fast, found) = (timed(job, image, psf) for job in jobs)
        difference = float(np.std(found.image - expected.image) / np.std(expected.image))
        alike = float(np.mean(found.labels == expected.labels)) if name == SEGMENT else ""
        rows.append((name, fast, slow / fast, fast / reference, difference, alike))
    header = ["Seconds", "Times the CPU's speed", "Ratio", "Image's difference", "Labels alike"]
    print_table(["512 x 512 x 512 on the GPU", *header], rows)


REAL = (
    "nuclei-dsb2018/003cee89_img.png",
    "nuclei-dsb2018-stained/0e21d7b3_img.png",
    "weld-riawelc/cr_01.png",
    "sem-superalloy/spot1_180d_6.tif",
    "nuclei2d-ctc/N2DH-GOWT1_t21.tif",
    "stack-cells3d/nuclei.tif",
    "ct-sand/sand.tif",
)


def real_case(path):
    image = tifffile.imread(path) if path.suffix == ".tif" else imageio.imread(path)
    is_colour = image.shape[-1] <= 4
    channels = np.moveaxis(image[..., :3], -1, 0) if is_colour else [image]
    segment = partial(vb.segment, channel_axis=-1 if is_colour else None)
    psf = vb.gaussian_psf(1.3, ndim=channels[0].ndim).astype(np.float32)
    segment(image[(slice(32),) * psf.ndim])
    peer = sum(timed(JOBS[REFERENCE], own.astype(np.float32), psf)[0] for own in channels)
    seconds, _ = timed(segment, image)
    return path.parent.name, " x ".join(map(str, image.shape)), seconds, seconds / peer


def real(options):
    rows = [in_fresh_process(real_case, options.data / name) for name in REAL]
    print_table(["segment, nothing given", "Shape", "Seconds", "Ratio"], rows)


if __name__ == "__main__":
    main(__doc__, plane, volume, scaling, real, gpu, need_data=[real])
