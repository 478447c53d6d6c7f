"""Reconstruction from few views, beside total variation, SIRT and filtered back-projection.

python benchmarks/tomography.py [--tuning] [--data FOLDER] [discs tooth neutrons parts]

The iterative peers use the product's projector, so that times compare methods and not kernels.
"""

import time

import ct_scans
import numpy as np
import tifffile
from common import main, print_table
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.transform import iradon

import napari_vbseg as vb
from napari_vbseg.operators.grid import Grid
from napari_vbseg.operators.projection import Projector

HTC = {"source_to_axis": 410.66, "source_to_detector": 553.74, "detector_pitch": 0.2}
HTC_PIXEL, TV_WEIGHTS = 0.14832, (0.005, 0.01, 0.02, 0.04)


def projector(beam, columns, axis, side, pixel=1.0):
    step = (beam.pitch_at_axis or pixel) / pixel
    points, directions = beam.rays((np.arange(columns) - axis) * step, pixel)
    return Projector(Grid(*[(1, side, side)] * 2), points + (side - 1) / 2, directions)


def cpu_seconds(function, *args, **kwargs):
    start = time.process_time()
    result = function(*args, **kwargs)
    return time.process_time() - start, result


def total_variation(rays, sinogram, weight, iterations=400):
    """Chambolle and Pock's method, with no negative values. The image is scaled to about 1."""
    image = ahead = np.zeros(rays.domain.shape, np.float32)
    norm = np.float32(3 / np.sqrt(rays.gram(np.ones_like(sinogram)).majorant.max()))
    data = sinogram * norm * np.float32(0.8 * image.shape[-1] / sinogram.max())
    flow, excess = np.zeros((2, *image.shape), np.float32), np.zeros_like(data)
    sigma = 3 * weight
    for _ in range(iterations):
        excess = (excess + sigma * (norm * rays.forward(ahead) - data)) / (1 + sigma)
        flow += sigma * np.array([np.roll(ahead, -1, axis) - ahead for axis in (1, 2)])
        flow /= np.maximum(np.sqrt(flow[0] ** 2 + flow[1] ** 2) / weight, 1)
        pull = np.roll(flow[0], 1, 1) - flow[0] + np.roll(flow[1], 1, 2) - flow[1]
        image, last = (
            np.maximum(image - (norm * rays.adjoint(excess) + pull) / (17 * sigma), 0),
            image,
        )
        ahead = 2 * image - last
    return image[0]


def sirt(rays, sinogram, iterations):
    """Every 25th iterate, with no negative values."""
    image = np.zeros(rays.domain.shape, np.float32)
    sums = rays.forward(image + 1), rays.adjoint(np.ones_like(sinogram))
    lengths, coverage = (np.maximum(own, 1e-3) for own in sums)
    for done in range(1, iterations + 1):
        image = np.maximum(
            image + rays.adjoint((sinogram - rays.forward(image)) / lengths) / coverage, 0
        )
        if done % 25 == 0:
            yield image


def discs(options):
    rows, folder = [], options.data / "ct-htc2022"
    for name in ("ta", "tb") if options.tuning else ("tc", "td"):
        scan = (tifffile.imread(folder / f"{name}_sino.tif").astype(np.float32) - 100) / 1000
        truth = tifffile.imread(folder / f"{name}_truth.tif") > 0
        for turn in (180, 360):
            views = np.arange(18) * turn // 9
            beam = vb.FanBeam(views / 2, **HTC)
            vb.reconstruct(scan[views], beam, spacing=8 * HTC_PIXEL)
            seconds, result = cpu_seconds(
                vb.reconstruct, scan[views], beam, shape=truth.shape, spacing=HTC_PIXEL
            )
            rays = projector(beam, 560, 279.5, 512, HTC_PIXEL)
            runs = [cpu_seconds(total_variation, rays, scan[None, views], w) for w in TV_WEIGHTS]
            peer = min(np.mean((image > threshold_otsu(image)) != truth) for _, image in runs)
            ratio = seconds / np.mean([own for own, _ in runs])
            rows.append([name, turn, 100 * peer, 100 * np.mean(result.labels != 1 + truth), ratio])
    print_table(["Scan", "Turn", "Tuned TV, % wrong", "VBSeg", "Time over TV's"], rows)


def tooth(options):
    scan = np.load(options.data / "ct-tooth" / "row0.npz")
    counts, angles, dark = scan["counts"], scan["theta_deg"], scan["dark"].mean(axis=0)
    integrals = -np.log((counts - dark) / (scan["flat"].mean(axis=0) - dark))[None]
    used = np.arange(len(angles)) % 6 == 0
    beam, others = vb.ParallelBeam(angles[used]), vb.ParallelBeam(angles[~used])
    result = vb.reconstruct(counts[used], beam, flats=scan["flat"], darks=scan["dark"])

    def error(image, axis):
        predicted = projector(others, 640, axis, 640).forward(image)
        return float(np.sqrt(np.mean((predicted - integrals[:, ~used]) ** 2)))

    rows = []
    for axis in (295.5, result.axis):
        iterates = sirt(projector(beam, 640, axis, 640), integrals[:, used], 1000)
        errors = min(error(own, axis) for own in iterates), error(result.image[None], axis)
        rows.append([f"{axis:.2f}", *(f"{own:.4f}" for own in errors)])
    print_table(["Axis", "Tuned SIRT, RMS error of the unused views", "VBSeg"], rows)


def neutrons(options):
    counts = tifffile.imread(options.data / "ct-neutron-rings" / "sinogram_360.tif")
    angles = np.linspace(0, 360, len(counts))

    def stripes(image):
        """The RMS of what is fine and the same all round the axis."""
        radii = np.hypot(*(np.indices(image.shape) - (len(image) - 1) / 2)).round().astype(int)
        profile = ndimage.median(image, radii, np.arange(3, 240))
        return f"{1e6 * np.std(profile - ndimage.median_filter(profile, 9)):.1f}"

    rows = []
    for step in (9, 3):
        views, beam = counts[::step], vb.ParallelBeam(angles[::step])
        result = vb.reconstruct(views, beam, flats=47_000)
        integrals = np.log(47_000 / ndimage.grey_closing(views, (1, 2)).clip(1))
        centred = ndimage.shift(integrals, (0, 251 - result.axis), mode="nearest")
        plain = iradon(centred.T, angles[::step], filter_name="shepp-logan")
        rows.append([len(views), result.axis, stripes(plain), stripes(result.image)])
    print_table(["Views", "Axis", "Rings in 1e-6 a pixel: back-projection", "VBSeg"], rows)


def parts(options):
    rows, kinds = [], ("cylinder", "bracket", "two-material", "tube", "drilled oval")
    for seed, kind in enumerate(kinds, start=0 if options.tuning else 100):
        part = ct_scans.make_part(kind, (16, 96), 40, (1.5, 8), fine=3, seed=seed)
        # A tenth of the views, and of the dose.
        scan = ct_scans.scan(part, hardening=1, rings=0.01, views=20, photons=2e3, seed=seed)
        result = vb.reconstruct(scan.sinogram.transpose(2, 0, 1), vb.ParallelBeam(scan.angles))
        air, metal, insert, *voids = part.fractions
        truth = 1 + np.argmax([air + sum(voids), metal, insert], axis=0)
        row = [kind]
        for own in (vb.segment(scan.image, n_classes=int(truth.max())), result):
            found = vb.measure_porosity(own)
            covers = found.interval[0] <= part.porosity <= found.interval[1]
            error = f"{found.total / part.porosity - 1:+.1%}" + " (outside)" * (not covers)
            row += [100 * np.mean(own.labels != truth), error]
        rows.append(row)
    print_table(
        ["Part", "Back-projection: % wrong", "Porosity", "VBSeg: % wrong", "Porosity"], rows
    )


if __name__ == "__main__":
    main(__doc__, discs, tooth, neutrons, parts, need_data=(discs, tooth, neutrons))
