"""Poisson denoising against tuned filters, its intervals' coverage, cameras, and real counts."""

import numpy as np
import tifffile
from common import in_parallel, main, print_table, psnr
from pictures import nuclei, pictures
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle

import napari_vbseg as vb

SIDE = 256
RANGES = (2, 25), (0.2, 2)
SIGMAS = 1.2 ** np.arange(-4, 15)


def best_gaussian(counts, truth):
    smoothed = (ndimage.gaussian_filter(counts.astype(float), sigma) for sigma in SIGMAS)
    return max(smoothed, key=lambda image: psnr(image, truth))


def _from_anscombe(values):
    """The closed form of the exact unbiased inverse, by Mäkitalo and Foi."""
    d, root = np.maximum(values, 2 * np.sqrt(3 / 8)), np.sqrt(1.5)
    return d**2 / 4 + root / (4 * d) - 11 / (8 * d**2) + 5 * root / (8 * d**3) - 1 / 8


def best_anscombe_tv(counts, truth):
    stable = 2 * np.sqrt(counts + 3 / 8)
    smoothed = (denoise_tv_chambolle(stable, w, 1e-5, 300) for w in 1.3 ** np.arange(-3, 6))
    return max(map(_from_anscombe, smoothed), key=lambda image: psnr(image, truth))


def photographed(picture, low, high):
    truth = low + (high - low) * (picture - picture.min()) / np.ptp(picture)
    return np.random.default_rng(0).poisson(truth), truth


def picture_case(name, picture, low, high):
    counts, truth = photographed(picture, low, high)
    result = vb.denoise_poisson(counts)
    ours, (lower, upper) = psnr(result.image, truth), result.interval(0.95)
    covered = (lower <= truth) & (truth <= upper)
    slope = ndimage.generic_gradient_magnitude(truth, ndimage.sobel)
    return (
        f"{name}, {low} to {high}",
        ours - psnr(best_gaussian(counts, truth), truth),
        ours - psnr(best_anscombe_tv(counts, truth), truth),
        covered.mean(),
        covered[slope >= np.quantile(slope, 0.9)].mean(),
        result.image.sum(dtype=float) / counts.sum(),
    )


def peers(options):
    chosen = pictures(SIDE, options.tuning) | {
        "3-D nuclei": nuclei((32, 64, 64), 1 - options.tuning)
    }
    rows = in_parallel(picture_case, [(*item, *span) for span in RANGES for item in chosen.items()])
    figures = np.array([row[1:] for row in rows])
    rows += [(f"**{f.__name__}**", *f(figures, axis=0)) for f in (np.mean, np.min, np.max)]
    print_table(
        ["Picture, photons", "Over Gaussian, dB", "Over TV, dB", "Covered", "At edges", "Flux"],
        rows,
    )


def camera_case(picture, gain, offset, read_noise, top):
    counts, truth = photographed(picture, 2, 25)
    noise = read_noise * np.random.default_rng(1).standard_normal(counts.shape)
    values = np.clip(np.round(gain * counts + offset + noise), 0, top)
    truth = np.minimum(gain * truth + offset, top)
    blind = vb.denoise_poisson(values)
    told = vb.denoise_poisson(values, gain=gain, offset=offset, read_noise=read_noise)
    return blind.gain / gain, psnr(told.image, truth) - psnr(blind.image, truth)


def cameras(options):
    plans = [(0.3, 10, 0.3, 255), (2.2, 100, 2.2, 65535), (8, 20, 4, 255), (20, 500, 30, 65535)]
    chosen = list(pictures(SIDE, options.tuning).values())[::2]
    figures = in_parallel(camera_case, [(picture, *plan) for plan in plans for picture in chosen])
    figures = np.reshape(figures, (len(plans), len(chosen), 2))
    rows = [
        (*map(str, plan), np.median(own[:, 0]), own[:, 1].mean(), own[:, 1].max())
        for plan, own in zip(plans, figures, strict=True)
    ]
    print_table(
        ["Gain", "Offset", "Read noise", "Clip", "Gain found / true", "dB lost, mean", "worst"],
        rows,
    )


def real(options):
    frames = tifffile.imread(options.data / "photon-counts-flim" / "hazelnut_5frames.tif")
    rows = []
    for index, frame in enumerate(frames):
        others = np.delete(frames, index, axis=0).mean(axis=0)
        result = vb.denoise_poisson(frame)
        estimates = frame, best_gaussian(frame, others), result.image
        rows.append(
            (
                index + 1,
                *(float(np.mean((image - others) ** 2)) for image in estimates),
                result.gain,
            )
        )
    print_table(["Frame", "Raw error", "Tuned Gaussian", "VBSeg", "Gain found"], rows)


if __name__ == "__main__":
    main(__doc__, peers, cameras, real, need_data=[real])
