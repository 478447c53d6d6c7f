"""Segmentation of real images with defaults, beside the simple pipeline that a user would try.

Two thirds of each set are for tuning (--tuning). The figures come from the other third.
"""

import imageio.v3 as imageio
import numpy as np
import tifffile
from common import in_parallel, main, print_table, psnr, timed
from scipy import ndimage, sparse
from skimage import data
from skimage.feature import multiscale_basic_features, peak_local_max
from skimage.filters import threshold_otsu
from skimage.segmentation import watershed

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


def stained_paths(options):
    paths = sorted((options.data / "nuclei-dsb2018-stained").glob("*_img.png"))
    return [path for path in paths if (path in paths[2::3]) != options.tuning]


def tiff_paths(options, folder):
    paths = sorted((options.data / folder).glob("*[0-9].tif"))
    return [path for path in paths if (path.stem in UNSEEN.split()) != options.tuning]


def with_truth(path):
    truth = path.name.replace("_img", "_labels").replace(".tif", "_truth.tif")
    read = tifffile.imread if path.suffix == ".tif" else imageio.imread
    return read(path), read(path.with_name(truth))


def dice(found, truth):
    return 2 * np.sum(found & truth) / (found.sum() + truth.sum())


def object_f1(found, truth):
    """Objects match if their intersection over union exceeds a half."""
    found, truth = (np.unique(own, return_inverse=True)[1].ravel() for own in (found, truth))
    shared = sparse.coo_array((np.ones(found.size), (found, truth))).toarray()
    unions = shared.sum(axis=0) + shared.sum(axis=1)[:, None] - shared
    return 2 * np.sum((shared > unions / 2)[1:, 1:]) / (found.max() + truth.max())


def is_colour(image):
    return image.ndim == 3 and image.shape[-1] <= 4


def segmented(image):
    if is_colour(image):
        return vb.segment(image, channel_axis=-1)
    return vb.segment(image, spacing=(0.284, 0.127, 0.127) if image.ndim == 3 else None)


def otsu_and_watershed(image):
    """Untuned: a Gaussian of 1 pixel, Otsu, holes filled, and peaks of the depth 5 pixels apart."""
    grey = -image[..., :3].mean(axis=-1) if is_colour(image) else image.astype(float)
    smooth = ndimage.gaussian_filter(grey, 1)
    inside = smooth > threshold_otsu(smooth)
    filled, seeds = ndimage.binary_fill_holes(inside), np.zeros(inside.shape, int)
    depth = ndimage.distance_transform_edt(filled)
    peaks = peak_local_max(depth, 5, labels=ndimage.label(filled)[0], exclude_border=False)
    seeds[tuple(peaks.T)] = np.arange(len(peaks)) + 1
    return inside, watershed(-depth, seeds, mask=filled)


def nuclei_case(path, wall):
    image, truth = with_truth(path)
    if wall:
        _, y, x = np.indices(image.shape)
        sheet = ndimage.gaussian_filter(1.0 * (np.abs(x - 8 - 0.1 * y) < 1.5), 1)
        image = image + wall * sheet * (np.median(image[truth > 0]) - np.median(image[truth == 0]))
    (inside, theirs), result = otsu_and_watershed(image), segmented(image)
    dices = (
        dice(own, truth > 0) for own in (inside, np.isin(result.labels, result.object_classes))
    )
    return *dices, object_f1(theirs, truth), object_f1(vb.measure_objects(result).labels, truth)


def nuclei(options):
    rows = []
    for name, paths in {
        "fluorescence": nuclei_paths(options),
        "stained": stained_paths(options),
    }.items():
        figures = in_parallel(nuclei_case, [(path, 0) for path in paths])
        rows += [
            (f"{len(paths)} {name} images, {f.__name__}", *f(figures, 0)) for f in (np.mean, np.min)
        ]
        print(f"Least lead over the watershed, {name}: {min(x[3] - x[2] for x in figures):.3f}")
    # There is one volume, which serves for both.
    volume = options.data / "nuclei3d-gonuclear/1135.tif"
    cases = [(path, 0) for path in (*tiff_paths(options, "nuclei2d-ctc"), volume)] + [(volume, 8)]
    for (path, wall), own in zip(cases, in_parallel(nuclei_case, cases), strict=True):
        rows.append((path.stem + " beside a bright wall" * bool(wall), *own))
    print_table(["Nuclei", "Dice: Otsu", "VBSeg", "Object F1: watershed", "VBSeg"], rows)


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
    parts = nuclei, restoration, artefacts, strokes
    main(__doc__, *parts, need_data=parts)
