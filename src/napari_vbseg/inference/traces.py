"""Traces of the posterior covariance, taking each pixel's surroundings to be like itself.

Where the data weight is w and the prior weight u, the covariance is that of a stationary field,
σ² / (w |H|² + u L). Its traces depend on ln(u / w) alone, so they are tabulated once for a blur.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ..backend import Scratch, bare_kernel, columns, fast_exp, fast_log, launch, store_sum
from ..core.arrays import Floats
from ..operators.convolution import Circulant

# The range of ln(u / w) that is tabulated, and the step.
LOWEST, HIGHEST, STEP = -18.0, 18.0, 0.25
LEVELS = np.arange(LOWEST, HIGHEST + STEP / 2, STEP)
_EXCESS = LEVELS - LEVELS[:, None]
_DETERMINED, _UNDETERMINED, _LOG_GAIN = expit(_EXCESS), expit(-_EXCESS), np.logaddexp(0, _EXCESS)
TINY, _TOP = np.float32(1e-12), np.float32(len(LEVELS) - 1.001)

# Columns of the sums that `reweigh` keeps for each row.
DETERMINED, LOG_DETERMINANT, PRIOR_ENERGY, SHAPED_ENERGY, LOG_SHAPE = range(5)


@dataclass(frozen=True)
class Traces:
    """Means over all frequencies, at each of the `LEVELS`.

    Attributes
    ----------
    determined
        w |H|² / (w |H|² + u L): the share of a pixel that the data determine.
    log_determinant
        ln(1 + w |H|² / (u L)).
    variance
        w / (w |H|² + u L).
    """

    determined: Floats
    log_determinant: Floats
    variance: Floats

    @classmethod
    def of(cls, blur: Circulant, prior_power: Floats) -> "Traces":
        power = np.maximum(prior_power, TINY)
        log_ratio = np.log(np.maximum(blur.power, TINY) / power)
        bins = (
            np.rint((np.clip(log_ratio, LOWEST, HIGHEST) - LOWEST) / STEP).astype(np.intp).ravel()
        )
        shares = np.broadcast_to(blur.domain.spectral_shares, power.shape).copy()
        # The prior says nothing about the mean, so the data alone determine it.
        free = prior_power <= 0
        mean_share, shares[free] = float(shares[free].sum()), 0
        counts = np.bincount(bins, shares.ravel(), len(LEVELS))
        inverse = np.bincount(bins, (shares / power).ravel(), len(LEVELS))
        variance = _UNDETERMINED @ inverse * np.exp(-LEVELS) + mean_share
        tables = _DETERMINED @ counts, _LOG_GAIN @ counts, variance
        return cls(*(table.astype(np.float32) for table in tables))

    def at(self, table: Floats, smoothing: Floats, coverage: Floats) -> Floats:
        """A ``table``'s value at each pixel of two (Z, Y, X) fields."""
        out = np.empty_like(smoothing)
        launch(_look_up, out.shape, table, smoothing, coverage, Scratch(1, out.shape[2]), out)
        return out


@bare_kernel
def _locate(position: Floats, smoothing: Floats, coverage: Floats) -> None:
    """Where each pixel of a row lies among the `LEVELS`."""
    for x in columns(len(smoothing)):
        level = fast_log(smoothing[x] / (coverage[x] + TINY)) - np.float32(LOWEST)
        position[x] = min(max(level / np.float32(STEP), np.float32(0)), _TOP)


@bare_kernel
def _between(table: Floats, position: np.float32) -> np.float32:
    i = np.uint32(position)
    return table[i] + (position - np.float32(i)) * (table[i + np.uint32(1)] - table[i])


@bare_kernel
def _look_up(
    first: int,
    last: int,
    table: Floats,
    smoothing: Floats,
    coverage: Floats,
    scratch: Floats,
    out: Floats,
) -> None:
    _, height, width = out.shape
    for row in range(first, last):
        z, y = divmod(row, height)
        _locate(scratch[0], smoothing[z, y], coverage[z, y])
        for x in columns(width):
            out[z, y, x] = _between(table, scratch[0, x])


@bare_kernel
def reweigh(
    first: int,
    last: int,
    energy: Floats,
    smoothing: Floats,
    coverage: Floats,
    seen: Floats,
    determined: Floats,
    log_determinant: Floats,
    scalars: tuple[np.float32, ...],
    scratch: Floats,
    shape: Floats,
    sums: Floats,
) -> None:
    """The next prior weights up to a factor, t^(p/2 − 1) (equation 17), and the sums for it."""
    exponent, variance_weight, least = scalars
    _, height, width = energy.shape
    one, position, share = np.float32(1), scratch[0], scratch[1]
    for row in range(first, last):
        z, y = divmod(row, height)
        e, u, out = energy[z, y], smoothing[z, y], shape[z, y]
        _locate(position, u, coverage[z, y])
        known = volume = prior = shaped = logs = np.float32(0)
        for x in columns(width):
            share[x] = _between(determined, position[x])
            volume += _between(log_determinant, position[x])
        for x in columns(width):
            log_t = fast_log(e[x] + variance_weight * (one - share[x]) / u[x] + least)
            out[x] = fast_exp(exponent * log_t)
            known += share[x]
            prior += u[x] * e[x]
            shaped += out[x] * e[x]
            logs += seen[z, y, x] * exponent * log_t
        for column, total in enumerate((known, volume, prior, shaped, logs)):
            store_sum(sums[row], column, total)
