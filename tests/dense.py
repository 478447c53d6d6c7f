"""Dense matrices on tiny periodic grids, built entry by entry: the tests' independent truth."""

from functools import reduce
from itertools import accumulate, product

import numpy as np

from napari_vbseg.models.noise import NoiseCurve, NoiseModel, NoiseSpectrum


def convolution_matrix(kernel, shape):
    """Periodic convolution with an odd-sized (Z, Y, X) kernel."""
    matrix = np.zeros((np.prod(shape),) * 2)
    index = np.arange(len(matrix)).reshape(shape)
    for tap in np.ndindex(kernel.shape):
        shift = np.array(tap) - np.array(kernel.shape) // 2
        np.add.at(matrix, (index.ravel(), np.roll(index, shift, (0, 1, 2)).ravel()), kernel[tap])
    return matrix


def coupling_tensor(neighbourhood, shape):
    """(K, K, N, N): what class k at one pixel gains from class l at another."""
    total = 0
    for profiles, links in zip(neighbourhood.rings, neighbourhood.links, strict=True):
        ring = np.einsum("z,y,x->zyx", *profiles)
        ring[tuple(np.array(ring.shape) // 2)] = 0
        total = total + np.multiply.outer(links, convolution_matrix(ring / ring.sum(), shape))
    return total


def noise_covariance(spectrum, shape):
    """That of stationary noise, with unit power at zero frequency."""
    lags = spectrum.autocovariance
    kernel = np.pad(lags, [(size - 1, 0) for size in lags.shape], "reflect")
    return convolution_matrix(kernel / kernel.sum(), shape)


class Likelihood:
    """Equation 1 over the observed pixels, whitened and weighted so that its noise is even."""

    def __init__(self, problem):
        shape, observation = problem.grid.shape, problem.observation
        margins = [
            ((n - m) // 2,) * 2 for n, m in zip(shape, observation.values.shape, strict=True)
        ]
        relative = 1.0 if problem.precision is None else problem.precision.astype(float)
        self.weight = np.pad(observation.observed * relative, margins).ravel()
        self.seen = seen = self.weight > 0
        self.whitening, powers = np.eye(seen.size), np.ones(1)
        if problem.noise.spectrum:
            powers, modes = np.linalg.eigh(noise_covariance(problem.noise.spectrum, shape))
            self.whitening = modes / np.sqrt(powers) @ modes.T
        rows = np.sqrt(self.weight[seen, None]) * self.whitening[seen]
        self.instrument = convolution_matrix(problem.blur.psf, shape)
        self.blur = rows @ self.instrument
        self.data = rows @ np.pad(observation.values, margins, "symmetric").ravel()
        self.model_error = problem.noise.model_error_variance * np.sum(rows**2)
        self.log_jacobian = np.sum(np.log(self.weight[seen]) - np.log(powers).mean()) / 2

    def misfit(self, image):
        return np.sum((self.data - self.blur @ image.ravel()) ** 2) + self.model_error


def with_awkward_noise(problem, model_error_variance, along_y=0.6):
    """Noise that is correlated and grows with the brightness, and a model error."""
    spectrum = NoiseSpectrum.of_smoothed({(0.0, 0.0, 0.0): 0.8, (0.0, along_y, 0.7): 1.2})
    curve = NoiseCurve(np.array([-0.3, 0.3]), np.array([0.5, 2.0]))
    return problem.under(NoiseModel(spectrum, curve, model_error_variance), problem.data)


def knot_matrices(scales):
    """For each rung of a pyramid, (N, knots): linear interpolation, down through the finer ones."""

    def along(size, factor):
        count = -(-size // factor)
        knots = factor * (np.arange(count) - (count - 1) / 2) + (size - 1) / 2
        return np.array([np.interp(np.arange(size), knots, unit) for unit in np.eye(count)]).T

    steps = (reduce(np.kron, map(along, own.fine_shape, own.factors)) for own in scales)
    return list(accumulate(steps, np.matmul))


def difference_matrices(shape, coupling, first, second):
    """(J, N, N), whose squares add up to t = first |∇f|² + second |∇²f|² (equation 15)."""
    identity = np.eye(np.prod(shape))
    index = np.arange(len(identity)).reshape(shape)
    ahead = [
        coupling[axis] * (identity[np.roll(index, -1, axis).ravel()] - identity)
        for axis in np.flatnonzero(coupling)
    ]
    hessian = [a.T @ a if a is b else a @ b for a, b in product(ahead, repeat=2)]
    return np.concatenate([np.sqrt(first) * np.array(ahead), np.sqrt(second) * np.array(hessian)])
