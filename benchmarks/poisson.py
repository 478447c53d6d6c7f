"""Poisson denoising against tuned filters, its intervals' coverage, cameras, and real counts."""

import numpy as np
import tifffile
from common import in_parallel, main, print_table, psnr, steepest
from pictures import nuclei, pictures
from PIL import Image
from scipy import ndimage, signal
from skimage.restoration import denoise_tv_chambolle

import napari_vbseg as vb

SIDE = 256
RANGES = (2, 25), (0.3, 4)
SIGMAS = 1.2 ** np.arange(-4, 17)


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
    return (
        f"{name}, {low} to {high}",
        ours - psnr(best_gaussian(counts, truth), truth),
        ours - psnr(best_anscombe_tv(counts, truth), truth),
        covered.mean(),
        covered[steepest(truth)].mean(),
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


def demosaiced(image):
    """The grey value of a Bayer sensor's colours, each interpolated linearly."""
    y, x = np.indices(image.shape) % 2
    square, cross = np.outer([1, 2, 1], [1, 2, 1]), [[0, 1, 0], [1, 4, 1], [0, 1, 0]]
    colours = (0.3, y + x == 0, square), (0.59, y != x, cross), (0.11, y + x == 2, square)
    return sum(w * ndimage.convolve(image * at, taps, mode="mirror") / 4 for w, at, taps in colours)


FILTERS = {
    "demosaiced": demosaiced,
    "shifted": lambda image: ndimage.shift(image, (0.5, 0.35), order=1, mode="mirror"),
    "enlarged": lambda image: ndimage.zoom(image[64:192, 64:192], 2, mode="mirror"),
    "line scan": lambda image: signal.lfilter([0.45], [1, -0.55], image, zi=0.55 * image[:, :1])[0],
    "smoothed": lambda image: ndimage.gaussian_filter(image, 0.7),
}


def against_gaussian(image, truth):
    """The lead in dB, the intervals' coverage, and whether the noise was found to be correlated."""
    result = vb.denoise_poisson(image)
    lower, upper = result.interval(0.95)
    return (
        psnr(result.image, truth) - psnr(best_gaussian(image, truth), truth),
        np.mean((lower <= truth) & (truth <= upper)),
        any(note.code == "correlated-noise" for note in result.notes),
    )


def filtered_case(picture, name):
    counts, truth = photographed(picture, 2, 25)
    image = 4 * counts + 100 + np.random.default_rng(1).normal(0, 2, counts.shape)
    return against_gaussian(np.round(FILTERS[name](image)), FILTERS[name](4 * truth + 100))


def correlated(options):
    rows, chosen = [], pictures(SIDE, options.tuning).values()
    for name in FILTERS:
        lead, covered, found = np.transpose(in_parallel(filtered_case, [(p, name) for p in chosen]))
        found = f"{found.sum():.0f} of {len(found)}"
        rows.append((name, lead.mean(), lead.min(), covered.mean(), found))
    print_table(["Filter", "Over Gaussian, dB", "worst", "Covered", "Recognised"], rows)


def frames(options):
    rows = []
    for path in sorted((options.data / "camera-fmd").glob("*_raw.png")):
        pair = (path, path.with_name(path.name.replace("raw", "mean50")))
        lead, _, found = against_gaussian(*(np.array(Image.open(own), float) for own in pair))
        rows.append((path.stem.removesuffix("_1_raw"), lead, "yes" if found else "no"))
    print_table(["Frame", "Over Gaussian, dB", "Correlated"], rows)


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
    main(__doc__, peers, cameras, correlated, frames, real, need_data=[frames, real])
