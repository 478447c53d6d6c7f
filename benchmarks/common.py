"""What the benchmarks share: arguments, tables, and the peers that are not in scikit-image."""

import argparse
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from scipy import fft, ndimage
from skimage.filters import threshold_multiotsu

from napari_vbseg.backend import use_one_thread


def main(description, *parts, need_data=()):
    """Run the parts that the command line names. Those that ``need_data`` are skipped without."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(by_name)}; all by default")
    parser.add_argument("--data", type=Path, help="folder of real images (docs/benchmarks.md)")
    parser.add_argument("--tuning", action="store_true", help="use the scenes kept for tuning")
    options = parser.parse_args()
    for name in options.parts or by_name:
        if by_name[name] in need_data and not options.data:
            print(f"Skipping {name}, which needs --data.")
        else:
            by_name[name](options)


def in_parallel(function, cases):
    with ProcessPoolExecutor(initializer=use_one_thread) as pool:
        return list(pool.map(function, *zip(*cases, strict=True)))


def print_table(header, rows):
    def cell(value):
        return f"{value:.3f}" if isinstance(value, float | np.floating) else str(value)

    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(cell, row)) + " |")
    print(flush=True)


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def psnr(image, truth):
    return float(10 * np.log10(np.ptp(truth) ** 2 / np.mean((image - truth) ** 2)))


def steepest(truth):
    """The tenth of the pixels that count as edges."""
    slope = ndimage.generic_gradient_magnitude(truth, ndimage.sobel)
    return slope >= np.quantile(slope, 0.9)


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


class Padded:
    """An image on a grid with an unobserved margin, so that peers lose nothing at the borders."""

    def __init__(self, image, psf):
        sizes = zip(image.shape, psf.shape, strict=True)
        self.shape = tuple(fft.next_fast_len(n + k + 1, real=True) for n, k in sizes)
        extra = np.subtract(self.shape, image.shape)
        padding = list(zip(extra // 2, extra - extra // 2, strict=True))
        self.inner = tuple(slice(a, -b) for a, b in padding)
        self.data = np.pad(image, padding, "edge").astype(np.float32)
        self.seen = np.pad(np.ones(image.shape, np.float32), padding)
        kernel = np.zeros(self.shape, np.float32)
        kernel[np.ix_(*(np.arange(k) - k // 2 for k in psf.shape))] = psf
        self.transfer = fft.rfftn(kernel)

    def filtered(self, field, transfer):
        return fft.irfftn(fft.rfftn(field) * transfer, self.shape)


def tv_deconvolution(image, psf, weight, iterations=80):
    """Minimise ½|g − h * f|² + weight TV(f) by split Bregman. Shares no code with the product."""
    grid, axes = Padded(image, psf), range(image.ndim)
    cycles = [*map(fft.fftfreq, grid.shape[:-1]), fft.rfftfreq(grid.shape[-1])]
    laplacian = sum(2 - 2 * np.cos(2 * np.pi * c) for c in np.ix_(*cycles)).astype(np.float32)
    tie, penalty = 0.3, 8 * float(weight)
    system = tie * np.abs(grid.transfer) ** 2 + penalty * laplacian
    estimate, blurred = grid.data, grid.filtered(grid.data, grid.transfer)
    data_dual = slope_dual = 0
    for _ in range(iterations):
        fitted = (grid.seen * grid.data + tie * (blurred + data_dual)) / (grid.seen + tie)
        data_dual = blurred + data_dual - fitted
        slopes = np.stack([np.roll(estimate, -1, a) - estimate for a in axes]) + slope_dual
        shrunk = slopes * np.maximum(1 - 1 / (8 * np.linalg.norm(slopes, axis=0) + 1e-9), 0)
        slope_dual = slopes - shrunk
        flow = shrunk - slope_dual
        spectrum = tie * grid.transfer.conj() * fft.rfftn(fitted - data_dual)
        spectrum += penalty * fft.rfftn(sum(np.roll(flow[a], 1, a) - flow[a] for a in axes))
        spectrum /= system
        estimate = fft.irfftn(spectrum, grid.shape)
        blurred = fft.irfftn(spectrum * grid.transfer, grid.shape)
    return estimate[grid.inner]


def multi_otsu_error(image, labels):
    thresholds = threshold_multiotsu(image, int(labels.max()), nbins=128)
    return float(np.mean(1 + np.digitize(image, thresholds) != labels))


def tuned_tv_error(scene):
    """The label error of TV deconvolution and multi-Otsu, at the weight that is best."""
    weights = scene.noise_sd**2 * 2 ** np.arange(-2, 4.1, 0.5)
    restored = (tv_deconvolution(scene.image, scene.psf, weight) for weight in weights)
    return min(multi_otsu_error(image, scene.labels) for image in restored)


class PeakMemory:
    """The most resident memory of this process while it is open, and that when it opened."""

    def __enter__(self):
        self._process, self._done = psutil.Process(), threading.Event()
        self.before = self.peak = self._process.memory_info().rss
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def _watch(self):
        while not self._done.wait(0.01):
            self.peak = max(self.peak, self._process.memory_info().rss)

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
