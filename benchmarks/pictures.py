"""Grey pictures from scikit-image and from seeds, as a set for tuning and a set for reporting."""

import numpy as np
from scipy import ndimage
from skimage import color, data, transform

from napari_vbseg import phantoms


def binned(image, factor=2):
    grey = color.rgb2gray(image) if image.ndim == 3 else image.astype(float)
    return transform.downscale_local_mean(grey, factor)


def nuclei(shape, seed):
    rng = np.random.default_rng(seed)
    bodies = phantoms.blobs(shape, 3, 5, seed) == 3
    return ndimage.gaussian_filter(bodies * (1 + 0.2 * phantoms.smooth_noise(shape, 1.5, rng)), 0.5)


def spots(shape, seed, density=0.004, size=0.8):
    rng = np.random.default_rng(seed)
    return ndimage.gaussian_filter((rng.random(shape) < density) * rng.uniform(0.3, 1, shape), size)


def pictures(side, tuning=False):
    """Name -> picture of ``side`` x ``side`` pixels, from 0 to 1."""
    shape = (side, side)
    if tuning:
        chosen = {
            "camera": binned(data.camera()),
            "coins": data.coins(),
            "blobs": phantoms.blobs(shape, seed=0),
            "nuclei": nuclei(shape, 0),
            "gravel": data.gravel(),
            "text": np.tile(data.text(), (2, 1)),
            "cell": binned(data.cell()),
            "stain": binned(data.immunohistochemistry(), 1),
            "spots": spots(shape, 0),
        }
    else:
        chosen = {
            "astronaut": binned(data.astronaut()),
            "coffee": binned(data.coffee(), 1),
            "rocket": binned(data.rocket(), 1),
            "phantom": data.shepp_logan_phantom()[::-1],
            "mosaic": phantoms.mosaic(shape, 4, 6, seed=1),
            "nuclei": nuclei(shape, 1),
            "hubble": binned(data.hubble_deep_field()),
            "brick": binned(data.brick()),
            "grass": data.grass(),
            "moon": binned(data.moon()),
            "retina": binned(data.retina(), 4),
            "spots": spots(shape, 1),
        }
    cropped = {}
    for name, picture in chosen.items():
        top, left = (np.array(picture.shape) - side) // 2
        crop = picture[top : top + side, left : left + side].astype(float)
        cropped[name] = (crop - crop.min()) / np.ptp(crop)
    return cropped
