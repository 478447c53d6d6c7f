"""Segmentation of real images with defaults, beside the simple pipeline that a user would try.

Two thirds of each set are for tuning (--tuning). The figures come from the other third.
"""

import imageio.v3 as imageio
import numpy as np
import tifffile
from common import in_parallel, main, print_table, psnr, timed
from scipy import ndimage
from skimage import data
from skimage.feature import multiscale_basic_features
from skimage.filters import threshold_otsu

import napari_vbseg as vb

# The constants of the even-material model were set on these nuclei.
SEEN = (
    "00071198 003cee89 0280fa8f 0287e7ee 02903040 03398329 03b9306f 03f583ec 0402a81e 04acab76 "
    "07fb37aa 0b0d5771 0ea22171 10ba6cbe 220b37f4 9ebcfaf2 a6515d73"
)
UNSEEN = "N2DH-GOWT1_t21 uhcs0477 spot1_180d_6 070516_3_S2470003"
STROKE_LENGTH, STROKES_A_CLASS, DRAWS = 24, 3, 3


def nuclei_paths(options):
    paths = sorted((options.data / "nuclei-dsb2018").glob("*_img.png"))
    unseen = [path for path in paths if path.name[:8] not in SEEN][1::2][:20]
    return [path for path in paths if (path in unseen) != options.tuning]


def tiff_paths(options, folder):
    paths = sorted((options.data / folder).glob("*[0-9].tif"))
    return [path for path in paths if (path.stem in UNSEEN.split()) != options.tuning]


def with_truth(path):
    truth = path.name.replace("_img", "_labels").replace(".tif", "_truth.tif")
    read = tifffile.imread if path.suffix == ".tif" else imageio.imread
    return read(path), read(path.with_name(truth))


def dice(found, truth):
    return 2 * np.sum(found & truth) / (found.sum() + truth.sum())


def foreground_case(path):
    image, truth = with_truth(path)
    smooth = ndimage.gaussian_filter(image.astype(float), 1)
    ours = vb.segment(image, spacing=(0.284, 0.127, 0.127) if image.ndim == 3 else None).labels
    return dice(smooth > threshold_otsu(smooth), truth > 0), dice(ours > 1, truth > 0)


def foreground(options):
    # There is one volume, which serves for both.
    others = [*tiff_paths(options, "nuclei2d-ctc"), options.data / "nuclei3d-gonuclear/1135.tif"]
    figures = in_parallel(foreground_case, [(path,) for path in others + nuclei_paths(options)])
    nuclei = figures[len(others) :]
    rows = [
        (f"{len(nuclei)} nuclei images, {f.__name__}", *f(nuclei, 0)) for f in (np.mean, np.min)
    ]
    rows += [(path.stem, *own) for path, own in zip(others, figures, strict=False)]
    print_table(["Foreground Dice", "Smoothed Otsu", "VBSeg"], rows)


def restoration_case(name, sharp):
    psf, sharp = vb.gaussian_psf(1.5), sharp[:384, :384].astype(float)
    noise = np.random.default_rng(0).normal(0, 0.05 * sharp.std(), sharp.shape)
    image = ndimage.convolve(sharp, psf) + noise
    ours = psnr(vb.segment(image, psf).image, sharp)
    return name, ours - psnr(image, sharp), ours - psnr(vb.deconvolve(image, psf).image, sharp)


def restoration(options):
    frames = sorted((options.data / "camera-fmd").glob("*mean50.png"))
    frames = frames[:2] if options.tuning else frames[2:4]
    names = ("coins", "camera", "moon") if options.tuning else ("brick", "cell", "text")
    cases = [(name, getattr(data, name)()) for name in names]
    cases += [(path.stem.removesuffix("_1_mean50"), imageio.imread(path)) for path in frames]
    header = ["Restored image", "Over its input, dB", "Over `deconvolve`, dB"]
    print_table(header, in_parallel(restoration_case, cases))


def artefact_case(path):
    image = imageio.imread(path).astype(float) + 100
    clean, top, figures = vb.segment(image).labels > 1, image.max(), {}
    for name, (where, value) in {
        "a row of zeros": (np.s_[0], 0),
        "a hot column": (np.s_[:, 50], image[:, 50] + 10 * top),
        "a scale bar": (np.s_[-20:-14, 10:70], 4 * top),
    }.items():
        spoilt, kept = image.copy(), np.ones(image.shape, bool)
        spoilt[where], kept[where] = value, False
        figures[name] = dice(vb.segment(spoilt).labels[kept] > 1, clean[kept])
    inner, half = np.s_[100:-100, 100:-100], np.s_[: 2 * len(image) // 3]
    figures["wide zero padding"] = dice(vb.segment(np.pad(image, 100)).labels[inner] > 1, clean)
    clipped = np.minimum(image, np.median(image[clean]))
    figures["half of the objects' area clipped"] = dice(vb.segment(clipped).labels > 1, clean)
    figures["a crop of two thirds"] = dice(vb.segment(image[half]).labels > 1, clean[half])
    return figures


def artefacts(options):
    paths = nuclei_paths(options)
    figures = in_parallel(artefact_case, [(path,) for path in paths[:: len(paths) // 6][:6]])
    columns = {name: [own[name] for own in figures] for name in figures[0]}
    rows = [(name, np.mean(own), np.min(own)) for name, own in columns.items()]
    print_table(["Dice against the clean run, 6 images", "Mean", "Worst"], rows)


def random_strokes(truth, seed):
    rng, strokes = np.random.default_rng(seed), np.zeros(truth.shape, np.uint8)
    along = np.linspace(-0.5, 0.5, 2 * STROKE_LENGTH)[:, None] * STROKE_LENGTH
    for label in np.unique(truth):
        depth = ndimage.distance_transform_edt(truth == label)
        for centre in rng.choice(np.argwhere(depth >= min(3, depth.max() / 2)), STROKES_A_CLASS):
            angle, line = rng.uniform(0, np.pi), np.zeros(truth.shape, bool)
            points = np.round(centre + along * [np.sin(angle), np.cos(angle)]).astype(int)
            line[tuple(np.clip(points, 0, np.subtract(truth.shape, 1)).T)] = True
            strokes[ndimage.binary_dilation(line) & (truth == label)] = label + 1
    return strokes


def mean_iou(labels, truth):
    pairs = ((labels == own + 1, truth == own) for own in np.unique(truth))
    return np.mean([np.sum(a & b) / np.sum(a | b) for a, b in pairs])


def stroke_case(path):
    from sklearn.ensemble import RandomForestClassifier

    (image, truth), figures = with_truth(path), []
    features, first = multiscale_basic_features(image, sigma_max=16), vb.segment(image)
    for seed in range(DRAWS):
        strokes = random_strokes(truth, seed)
        forest = RandomForestClassifier(50, random_state=0)
        forest.fit(features[strokes > 0], strokes[strokes > 0])
        theirs = forest.predict(features.reshape(image.size, -1)).reshape(image.shape)
        seconds, ours = timed(vb.revise, first, strokes)
        figures.append((mean_iou(theirs, truth), mean_iou(ours.labels, truth), seconds))
    return path.stem, *np.mean(figures, axis=0)


def strokes(options):
    folders = ("sem-steel-uhcs", "sem-superalloy", "sem-coating-cracks")
    paths = [path for folder in folders for path in tiff_paths(options, folder)]
    rows = in_parallel(stroke_case, [(path,) for path in paths])
    rows.append(("**mean**", *np.mean([row[1:] for row in rows], axis=0)))
    print_table(["Three strokes a class, mean IoU", "Random forest", "VBSeg", "Seconds"], rows)


if __name__ == "__main__":
    parts = foreground, restoration, artefacts, strokes
    main(__doc__, *parts, need_data=parts)
