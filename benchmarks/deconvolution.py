"""Deconvolution with a known PSF against its peers, and with an estimated one against the truth."""

from collections import defaultdict
from itertools import product

import numpy as np
import tifffile
from common import Padded, in_parallel, main, print_table, psnr, steepest
from pictures import nuclei, pictures
from scipy import ndimage, optimize, signal
from skimage.io import imread
from skimage.restoration import unsupervised_wiener

import napari_vbseg as vb
from napari_vbseg import phantoms

SIDE = 180
SHAKE_BORDER = 15
BLURS = {
    "Gaussian 1.5": vb.gaussian_psf(1.5),
    "Gaussian 2.5": vb.gaussian_psf(2.5),
    "disc 7": vb.disc_psf(7),
}
KNOWN = [("Gaussian 1.5", 20), ("Gaussian 2.5", 30), ("disc 7", 40)]
MYOPIC = [*KNOWN, ("Gaussian 1.5", 40), ("disc 7", 25)]
# The pictures with edges; the others are smooth, textured or spotted.
EDGED = {"camera", "coins", "blobs", "nuclei", "astronaut", "coffee", "rocket", "phantom", "mosaic"}


def degraded(picture, psf, decibels):
    blurred, seen = phantoms.photograph(picture, psf)
    sd = blurred.std() * 10 ** (-decibels / 20)
    return blurred + sd * np.random.default_rng(0).standard_normal(blurred.shape), picture[seen], sd


def best_richardson_lucy(image, psf, truth):
    """With an unobserved margin, and stopped where it is nearest the truth."""
    grid, best = Padded(np.maximum(image, 0), psf), -np.inf
    estimate, back = np.maximum(grid.data, 1e-3), grid.transfer.conj()
    seen = grid.filtered(grid.seen, back) + 1e-3
    for _ in range(400):
        ratio = grid.seen * grid.data / (grid.filtered(estimate, grid.transfer) + 1e-6)
        estimate = estimate * (grid.filtered(ratio, back) + 1e-3) / seen
        best = max(best, psnr(estimate[grid.inner], truth))
    return best


def padded_wiener(image, psf):
    padded = np.pad(np.pad(image - image.mean(), 8, "edge"), 24, "linear_ramp") + image.mean()
    return unsupervised_wiener(padded, psf, clip=False, rng=0)[0][32:-32, 32:-32]


def known_case(picture, blur, decibels):
    psf = BLURS[blur]
    image, truth, sd = degraded(picture, psf, decibels)
    result = vb.deconvolve(image, psf)
    ours = psnr(result.image, truth)
    covered = np.abs(result.image - truth) <= 1.96 * np.sqrt(result.variance)
    hot = np.random.default_rng(1).random(image.shape) < 0.005
    salted = vb.deconvolve(np.where(hot, image.max() + np.ptp(image) / 2, image), psf)
    return (
        ours - psnr(image, truth),
        ours - best_richardson_lucy(image, psf, truth),
        ours - psnr(padded_wiener(image, psf), truth),
        ours - psnr(salted.image, truth),
        result.noise_sd / sd,
        covered.mean(),
        covered[steepest(truth)].mean(),
    )


def known(options):
    chosen = pictures(SIDE, options.tuning)
    cases = [(picture, *plan) for picture in chosen.values() for plan in KNOWN]
    figures = np.reshape(in_parallel(known_case, cases), (len(chosen), len(KNOWN), -1))
    rows = [(name, *own.mean(axis=0)) for name, own in zip(chosen, figures, strict=True)]
    rows += [(f"**{f.__name__}**", *f(figures, axis=(0, 1))) for f in (np.mean, np.min, np.max)]
    header = [
        "Picture",
        "Gain, dB",
        "Over best RL",
        "Over Wiener",
        "Lost to hot pixels",
        "Noise / true",
        "Covered",
        "At edges",
    ]
    print_table(header, rows)


def psf_error(found, true):
    shape = np.maximum(found.shape, true.shape)
    found, true = (np.pad(h, [(gap // 2,) * 2 for gap in shape - h.shape]) for h in (found, true))
    return np.linalg.norm(found - true) / np.linalg.norm(true)


def myopic_case(picture, psf, decibels):
    image, truth, _ = degraded(picture, psf, decibels)
    blind, told = vb.deconvolve_myopic(image), vb.deconvolve(image, psf)
    ours = psnr(blind.image, truth)
    lost = psnr(told.image, truth) - ours
    return psf_error(blind.psf, psf), lost, ours - psnr(image, truth), blind.psf_identified


def myopic(options):
    chosen, groups = pictures(SIDE, options.tuning), defaultdict(list)
    plans = [(name, blur, decibels) for name in chosen for blur, decibels in MYOPIC]
    results = in_parallel(myopic_case, [(chosen[n], BLURS[b], d) for n, b, d in plans])
    for (name, _, decibels), figures in zip(plans, results, strict=True):
        for group in (name, "**with edges**" if name in EDGED else "**without**"):
            groups[group].append((*figures, decibels))
    rows = []
    for name in sorted(groups, key=lambda name: name.startswith("*")):
        error, lost, gain, told, decibels = np.array(groups[name]).T
        noisy = lost[decibels <= 30]
        told = f"{told.sum():.0f} of {len(told)}", f"{error[told > 0].max(initial=0):.3f}"
        rows.append(
            (name, np.median(error), error.max(), noisy.mean(), noisy.max(), gain.min(), *told)
        )
    header = ["Picture", "PSF error, median", "worst", "dB lost at 20-30 dB, mean", "worst"]
    print_table([*header, "Least gain, dB", "Identified", "Their worst error"], rows)


def shifted_psnr(image, truth):
    """At the shift that is best, without the border, for grey values from 0 to 1."""
    inner = (slice(SHAKE_BORDER, -SHAKE_BORDER),) * 2
    target = truth[inner]
    squares = signal.correlate(image**2, np.ones(target.shape), "valid")
    misfits = squares - 2 * signal.correlate(image, target, "valid")
    start = SHAKE_BORDER - np.array(np.unravel_index(misfits.argmin(), misfits.shape))

    def error(shift):
        return np.mean((ndimage.shift(image, shift, mode="nearest")[inner] - target) ** 2)

    settings = {"initial_simplex": start + 0.4 * np.eye(3, 2, -1), "maxfev": 25}
    return -10 * np.log10(
        optimize.minimize(error, start, method="Nelder-Mead", options=settings).fun
    )


def shake_case(folder, photograph, kernel):
    names = f"{photograph}_kernel{kernel}_img", f"{photograph}_truth", f"kernels/kernel{kernel}"
    image, truth, psf = (imread(folder / f"{name}.png") / 255 for name in names)
    before, blind = shifted_psnr(image, truth), vb.deconvolve_myopic(image)
    # Some of the kernels are stored turned by 180 degrees.
    told = (vb.deconvolve(image, own).image.astype(float) for own in (psf, psf[::-1, ::-1]))
    return (
        max(shifted_psnr(own, truth) for own in told) - before,
        shifted_psnr(blind.image.astype(float), truth) - before,
    )


def shake(options):
    folder, photograph = options.data / "blur-levin", "im1" if options.tuning else "im2"
    gains = in_parallel(shake_case, [(folder, photograph, kernel) for kernel in range(1, 9)])
    named = [*enumerate(gains, start=1), ("**mean**", np.mean(gains, axis=0))]
    rows = [(name, told, blind, blind / told) for name, (told, blind) in named]
    print_table(["Kernel", "Gain with the measured PSF, dB", "Myopic gain, dB", "Share"], rows)


def volumes(options):
    seed, shape, psf = int(not options.tuning), (50, 68, 68), vb.gaussian_psf((2.5, 1.3, 1.3))
    truths = {"blobs": phantoms.blobs(shape, seed=seed) - 1.0, "nuclei": nuclei(shape, seed)}
    results = in_parallel(myopic_case, [(truth, psf, 30) for truth in truths.values()])
    rows = [(name, *figures[:3]) for name, figures in zip(truths, results, strict=True)]
    print_table(["Volume", "PSF error", "dB lost", "Gain, dB"], rows)


def optics_case(truth, psf, guess):
    image, truth, _ = degraded(truth, psf, 30)
    blind = vb.deconvolve_myopic(image, guess)
    images = vb.deconvolve(image, guess).image, blind.image, vb.deconvolve(image, psf).image
    gains = (psnr(own, truth) - psnr(image, truth) for own in images)
    return psf_error(guess, psf), psf_error(blind.psf, psf), *gains, blind.psf_identified


def optics(options):
    """The guess has the nominal NA of 1.3, and no aberration."""
    microscopes = {
        "widefield": {"spacing": (0.2, 0.1, 0.1), "shape": (25, 41, 41)},
        "confocal": {"spacing": (0.12, 0.06, 0.06), "shape": (25, 21, 21)},
    }
    faults = {
        "none": {},
        "NA 1.1": {"na": 1.1},
        "8 µm in cells": {"sample_index": 1.38, "depth": 8},
    }
    names, cases = [], []
    for (microscope, grid), fault in product(microscopes.items(), faults):
        nominal = {"na": 1.3, "wavelength": 0.52, "microscope": microscope, **grid}
        truth = nuclei(tuple(np.add((32, 56, 56), grid["shape"]) - 1), int(not options.tuning))
        names.append((microscope, fault))
        cases.append((truth, vb.optical_psf(**nominal | faults[fault]), vb.optical_psf(**nominal)))
    rows = [(*name, *own) for name, own in zip(names, in_parallel(optics_case, cases), strict=True)]
    header = ["Microscope", "Fault", "Error of the guess", "of the estimate"]
    print_table([*header, "Gain with the guess, dB", "myopic", "true PSF", "Identified"], rows)


def bead(options):
    path = options.data / "beads-measured" / "widefield_wl520nm_z300nm_x130nm_na0.85_n1.0.tif"
    spacing = (0.3, 0.13, 0.13)
    image = tifffile.imread(path)
    psfs = {
        "measured bead": vb.psf_from_beads(image),
        "less a bead of 0.2 µm": vb.psf_from_beads(image, diameter=0.2, spacing=spacing),
        "from its optics": vb.optical_psf(0.85, 0.52, spacing, refractive_index=1.0),
        "with an NA of 0.75": vb.optical_psf(0.75, 0.52, spacing, refractive_index=1.0),
    }
    print_table(
        ["FWHM, µm", *"zyx"], [(name, *vb.psf_fwhm(psf, spacing)) for name, psf in psfs.items()]
    )


if __name__ == "__main__":
    main(__doc__, known, myopic, shake, volumes, optics, bead, need_data=[shake, bead])
