"""How often the interval behind each limit holds the truth, on simulated scans of a porous tube."""

import numpy as np
from common import in_parallel, main, print_table
from scipy import signal
from scipy.spatial.distance import pdist

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.measure.inspection.limits import CRITERIA, SHARES

SHAPE, WINDOW, PORES, SCANS = (32, 64, 64), 16, 8, 24
# The half of the scan that is judged as a region.
HALF = [(-1, -1), (-1, 64), (31.5, 64), (31.5, -1)]


def scan_of(seed):
    """The image, and the true figure for each row of the verdict."""
    rng = np.random.default_rng([seed, 7])
    psf = vb.gaussian_psf(rng.uniform(0.7, 1.2), ndim=3)
    margin = len(psf) // 2
    seen = (slice(margin, -margin),) * 3
    places = np.stack(np.indices(np.add(SHAPE, 2 * margin)), axis=-1) - margin
    axis, outer, inner = rng.uniform(31, 32, 2), rng.uniform(26, 28), rng.uniform(9, 11)

    def depth(points):
        radii = np.linalg.norm(points[..., 1:] - axis, axis=-1)
        return np.minimum(outer - radii, radii - inner)

    centres, radii = np.zeros((0, 3)), np.zeros(0)
    while len(radii) < PORES:
        centre, radius = rng.uniform((6, 0, 0), np.subtract(SHAPE, (7, 1, 1))), rng.uniform(2, 4.5)
        gaps = np.linalg.norm(centres - centre, axis=1) - radii - radius
        if min(depth(centre) - radius, gaps.min(initial=9)) > 2:
            centres, radii = np.vstack([centres, centre]), np.append(radii, radius)
    part = np.clip(0.5 + depth(places), 0, 1)
    balls = zip(centres, radii, strict=True)
    void = sum(np.clip(0.5 + r - np.linalg.norm(places - c, axis=-1), 0, 1) for c, r in balls)
    truth = (part - void) * (1 - rng.uniform(0, 0.2) * depth(places) / depth(places).max())
    noise = rng.uniform(0.03, 0.1) * phantoms.smooth_noise(SHAPE, 0.8, rng)
    part, void = part[seen], void[seen]
    in_void, in_part = (
        signal.fftconvolve(x, np.ones((WINDOW,) * 3), "valid") for x in (void, part)
    )
    counts = in_part >= in_part.max() / 2
    pairs = np.triu_indices(PORES, 1)
    return phantoms.photograph(truth, psf)[0] + noise, [
        void.sum() / part.sum(),
        np.max(in_void[counts] / in_part[counts]),
        2 * radii.max(),
        np.min(depth(centres) - radii),
        np.min(pdist(centres) - radii[pairs[0]] - radii[pairs[1]]),
        outer - inner,
        void[:, :32].sum() / part[:, :32].sum(),
    ]


def judged(seed):
    """Rows of the truth, the value and its bounds. They do not depend on the limits."""
    image, truths = scan_of(seed)
    numbers = {name: 0.5 if name in SHARES else 1 for name in CRITERIA}
    half = vb.RegionLimits("half", HALF, max_porosity=0.5)
    options = vb.InspectionOptions(limits=vb.Limits(**numbers, window=WINDOW, regions=[half]))
    series = vb.run_recipe(vb.Recipe(vb.SegmentOptions(2), inspection=options), image)
    (part,) = vb.inspect_series(series).values()
    return np.column_stack([truths, part.verdict.table[["value", "low", "high"]]])


def coverage(options):
    first = 0 if options.tuning else 100
    found = np.array(in_parallel(judged, [(first + n,) for n in range(SCANS)]))
    rows = []
    for n, name in enumerate([*CRITERIA.values(), "Porosity in a region"]):
        truth, value, low, high = found[:, n].T
        scale, unit = (100 / truth, "%") if "Porosity" in name else (1, " voxel")
        error, width = (np.median(scale * own) for own in (value - truth, (high - low) / 2))
        covered = np.count_nonzero((low <= truth) & (truth <= high))
        rows.append((name, f"{covered} of {SCANS}", f"{error:+.2f}{unit}", f"{width:.2f}{unit}"))
    print_table(["Figure", "Covered", "Median error", "Median half-width"], rows)


if __name__ == "__main__":
    main(__doc__, coverage)
