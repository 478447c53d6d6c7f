"""A PSF that varies, against the best single PSF. No scene is blurred by the product's operator."""

import time

import numpy as np
import tifffile
from common import main, print_table, psnr
from pictures import pictures, spots
from scipy import ndimage

import napari_vbseg as vb
from napari_vbseg import phantoms

MARGIN = 8
STACK = (64, 64, 64)
# Photons a voxel in the brightest structure, in dim and in bright images; and in the background.
DIM, BRIGHT, BACKGROUND = 300, 3000, 10
WIDEFIELD = phantoms.OIL_ON_CELLS | {"microscope": "widefield", "spacing": (0.3, 0.13, 0.13)}
HEADER = ["Scene", "Input, dB", "Best single PSF", "Varying", "Gain", "Time ratio", "Coverage"]


def cpu_timed(solve, *arguments, **keywords):
    start = time.process_time()
    result = solve(*arguments, **keywords)
    return time.process_time() - start, result


def counted(blurred):
    return np.random.default_rng(0).poisson(BACKGROUND + np.maximum(blurred, 0))


def deep_stack(sample, optics):
    """The sample goes on beside and beyond the stack."""
    seen = slice(-MARGIN), *[slice(MARGIN, -MARGIN)] * 2
    blurred = phantoms.deep_photograph(sample, optics)
    return counted(blurred[seen]), BACKGROUND + sample[seen]


def compared(name, image, truth, psf, singles, **keywords):
    runs = [cpu_timed(vb.deconvolve, image, own, **keywords) for own in singles]
    seconds, best = max(runs, key=lambda run: psnr(run[1].image, truth))
    ours, result = cpu_timed(vb.deconvolve, image, psf, **keywords)
    before, single, varying = (psnr(own, truth) for own in (image, best.image, result.image))
    covered = np.mean(np.abs(result.image - truth) <= 1.96 * np.sqrt(result.variance))
    return name, before, single, varying, varying - single, ours / seconds, covered


def single_psfs(psf):
    """Those at the inner depths, and the mean of all. The outer ones do worse."""
    return [*psf.psfs[2:-1], psf.psfs.mean(axis=0)]


def balls(shape, seed, radii=(3, 7)):
    larger = tuple(np.add(shape, (MARGIN, 2 * MARGIN, 2 * MARGIN)))
    return (phantoms.pores(larger, 0.1, radii=radii, seed=seed) == 1).astype(float)


def compiled():
    vb.segment(phantoms.porous_scene(16).image, vb.gaussian_psf(1, ndim=3))
    vb.deconvolve(phantoms.porous_scene(16).image, vb.gaussian_psf(1, ndim=3))


def depth(options):
    compiled()
    seed, optics = int(not options.tuning), phantoms.OIL_ON_CELLS
    bodies = balls(STACK, seed)
    points = spots(bodies.shape, seed, 0.002)
    samples = {
        "balls": bodies,
        "small balls": balls(STACK, seed, (2, 5)),
        "spots": points / points.max(),
    }
    if options.data:
        real = tifffile.imread(options.data / "stack-cells3d" / "nuclei.tif")[10:50]
        # Laid on their side, the nuclei of this one layer of cells lie at every depth.
        real = ndimage.gaussian_filter(real.astype(float), 0.7).transpose(1, 0, 2)
        real = real[100 * seed : 100 * seed + len(bodies), :, 60:200]
        samples["real nuclei"] = (real - real.min()) / np.ptp(real)
    psf = vb.depth_varying_psf(**optics, planes=STACK[0])
    rows = [
        compared(
            f"{name}, {photons}",
            *deep_stack(photons * own, optics),
            psf,
            single_psfs(psf),
            spacing=optics["spacing"],
        )
        for name, own in samples.items()
        for photons in (DIM, BRIGHT)
    ]
    print_table(HEADER, rows)


def widefield(options):
    """A specimen that lies within the stack, with dark surroundings."""
    compiled()
    specimen = np.pad(balls((32, 24, 24), int(not options.tuning)), [(0, 16), (20, 20), (20, 20)])
    image, truth = deep_stack(10 * BRIGHT * specimen, WIDEFIELD)
    psf = vb.depth_varying_psf(**WIDEFIELD, planes=len(image))
    row = compared("widefield", image, truth, psf, single_psfs(psf), spacing=WIDEFIELD["spacing"])
    print_table(HEADER, [row])


def labels(options):
    compiled()
    optics = phantoms.OIL_ON_CELLS
    image, truth = deep_stack(DIM * balls(STACK, int(not options.tuning)), optics)
    psf = vb.depth_varying_psf(**optics, planes=STACK[0])

    def run(given, **keywords):
        seconds, result = cpu_timed(vb.segment, image, given, spacing=optics["spacing"], **keywords)
        return 100 * np.mean((result.labels > 1) != (truth > BACKGROUND)), seconds

    runs = {
        "best single PSF": min(map(run, single_psfs(psf))),
        "estimated PSF": run(None),
        "varying": run(psf),
        "varying, in tiles": run(psf, tile_shape=(32, 64, 64)),
    }
    rows = [(name, wrong, own / runs["best single PSF"][1]) for name, (wrong, own) in runs.items()]
    print_table(["Blur", "Wrong voxels, %", "Time ratio"], rows)


def through_a_poor_lens(sharp):
    """Each pixel spreads by a Gaussian, which widens from 0.8 pixels to 3 in the corners."""
    y, x = np.ix_(*(np.linspace(-1, 1, size) for size in sharp.shape))
    sigmas = np.round(20 * (0.8 + 1.1 * (y**2 + x**2))) / 20
    parts = (ndimage.gaussian_filter(sharp * (sigmas == own), own) for own in np.unique(sigmas))
    return sum(parts)[2 * MARGIN : -2 * MARGIN, 2 * MARGIN : -2 * MARGIN]


def field(options):
    """The PSFs are measured from a simulated image of beads, which lie on a jittered grid."""
    compiled()
    side, rng = 256, np.random.default_rng(0)
    beads = np.zeros((side, side))
    places = 32 + 48 * np.indices((5, 5)).reshape(2, -1) + rng.integers(-3, 4, (2, 25))
    beads[tuple(places)] = 20 * BRIGHT
    bead_image = counted(through_a_poor_lens(beads))
    psf = vb.varying_psf_from_beads(bead_image, (5, 5))
    singles = [vb.psf_from_beads(bead_image), *map(vb.gaussian_psf, (0.8, 1.0, 1.3, 1.6))]
    chosen = {
        name: own
        for name, own in pictures(side, options.tuning).items()
        if own.shape == beads.shape
    }
    inner, rows = (slice(2 * MARGIN, -2 * MARGIN),) * 2, []
    for name, sharp in chosen.items():
        image, truth = counted(through_a_poor_lens(BRIGHT * sharp)), BACKGROUND + BRIGHT * sharp
        rows.append(compared(name, image, truth[inner], psf, singles))
    print_table(HEADER, [*rows, ("mean", *np.mean([row[1:] for row in rows], axis=0))])


if __name__ == "__main__":
    main(__doc__, depth, widefield, labels, field)
