"""How uneven each material is over short distances, beyond what noise explains.

The shading could itself imitate small objects and fine structure, so it is not used here. The
measure is taken from the data, in the parts of a class that no border's blur reaches.
"""

from functools import partial

import numpy as np

from ..backend import on_host
from ..core.arrays import Floats
from ..inference.mean_field import Fit

# A pixel is inside its class when this share of its light comes from that class.
PURE = 0.985
# The noise is allowed this many times its expected variance before the rest counts.
NOISE_ALLOWANCE = 1.3
# Pseudo-counts of pixels that are even, which keep a class with little inside from seeming uneven.
EVEN_PIXELS = 30.0
# The median of a squared unit normal variable.
MEDIAN_SQUARE = 0.455


def _excess_variance(fit: Fit, local_sums: Floats, robust: bool) -> float:
    """The variance of a departure's local means, less the noise's share.

    ``local_sums`` are those of the pixels, of their departures and of their noise variances.
    """
    problem, scale = fit.mixture.problem, fit.posterior.shading.scales[0]
    counts, sums, noise = local_sums
    used = counts > 0.1 * np.prod(scale.pitch)
    if not used.any():
        return 0.0
    counts, squares = counts[used], (sums[used] / counts[used]) ** 2
    white = max(
        1 / float(fit.posterior.hyper.noise.mean) - problem.noise.model_error_variance,
        problem.noise.grain,
    )
    # Tent weights average noise a little better than their sum suggests.
    floor = white * (2 / 3) ** np.count_nonzero(scale.pitch > 1) * noise[used] / counts**2
    if robust:
        seen = np.quantile(squares, 0.5, weights=counts, method="inverted_cdf") / MEDIAN_SQUARE
    else:
        seen = np.average(squares, weights=counts)
    excess = max(float(seen - NOISE_ALLOWANCE * np.average(floor, weights=counts)), 0.0)
    return excess * float(counts.sum() / (counts.sum() + EVEN_PIXELS))


def within_class_sd(fit: Fit, borders_too: bool = False) -> Floats:
    """Each class's deviation from a level that drifts only slowly.

    With ``borders_too`` it covers the whole class and its outliers: a measure of how badly even
    materials under this PSF describe the image.
    """
    problem, posterior = fit.mixture.problem, fit.posterior
    if not posterior.shading.scales:
        return np.zeros(len(fit.counts))
    probabilities, means = fit.moments.probability, posterior.hyper.means.mean
    even = posterior.shading.broad().expected_level(means, probabilities)
    departure = problem.device.put(problem.grid.pad(problem.residual(even)))
    del even
    noise = None if problem.precision is None else problem.grid.pad(1 / problem.precision)

    def variance(k: int) -> float:
        if borders_too:
            members = problem.device.put(fit.labels == k)
        else:
            members = problem.instrument.forward(probabilities[k]) > PURE
        members = (members & problem.device.put(problem.support)).astype(np.float32)[None]
        collect = partial(posterior.shading.scales[0].collect, members)
        counts = collect()
        sums = counts, collect(departure), counts if noise is None else collect(noise)
        return _excess_variance(fit, np.concatenate([*map(on_host, sums)]), not borders_too)

    return np.sqrt([variance(k) for k in range(len(means))])
