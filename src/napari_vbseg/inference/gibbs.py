"""The Gibbs sampler that the papers compare with, on the model that VB uses.

Each pixel's label and value are drawn together, against a residual that is kept up to date. The
noise precision, class means, class variances and weights are drawn after each sweep. What has no
conjugate prior (shading, Potts field, noise colour) stays as it was adapted.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ..backend import kernel
from ..core.arrays import Floats, Integers
from ..models.distributions import Gamma
from ..models.markov_field import REACH, MarkovField
from ..operators.convolution import Convolution
from ..operators.grid import SEAM, near_origin
from .mean_field import Fit
from .summary import Summary

# The share of the sweeps that is thrown away.
BURN_IN = 0.2
# The energy of a class that a stroke rules out: more than any data can pay.
BARRED = np.float32(1e9)

Links = tuple[Integers, Floats]


def _links(field: MarkovField | None, classes: int) -> Links:
    """Offsets (N, 3), and what class l at one adds to class k's context, (l, k, N)."""
    if field is None:
        return np.zeros((0, 3), np.int64), np.zeros((classes, classes, 0), np.float32)
    rings = np.array([reduce(np.multiply.outer, profiles) for profiles in field.rings])
    rings[:, REACH, REACH, REACH] = 0
    where = rings.any(axis=0)
    weights = rings[:, where] / rings.sum(axis=(1, 2, 3))[:, None]
    return np.argwhere(where) - REACH, np.einsum("jkl,jn->lkn", field.links, weights).astype("f4")


@kernel
def _tell(context: Floats, links: Links, site: tuple[int, int, int], k: int, amount: float) -> None:
    """Add what ``amount`` of class ``k`` at a site means for its neighbours."""
    offsets, weights = links
    classes, depth, height, width = context.shape
    for n in range(len(offsets)):
        z, y = (site[0] + offsets[n, 0]) % depth, (site[1] + offsets[n, 1]) % height
        x = (site[2] + offsets[n, 2]) % width
        for other in range(classes):
            context[other, z, y, x] += amount * weights[k, other, n]


@kernel
def _under_psf(
    weighted: Floats, weight: Floats, psf: Floats, site: tuple[int, int, int], change: np.float32
) -> np.float32:
    """With no ``change``, a site's share of HᵀW residual. Otherwise, apply it to the residual."""
    z, y, x = site[0] - psf.shape[0] // 2, site[1] - psf.shape[1] // 2, site[2] - psf.shape[2] // 2
    depth, height, width = weighted.shape
    left, right = max(-x, 0), min(psf.shape[2], width - x)
    total = np.float32(0)
    for i in range(max(-z, 0), min(psf.shape[0], depth - z)):
        for j in range(max(-y, 0), min(psf.shape[1], height - y)):
            taps, row = psf[i, j, left:right], weighted[z + i, y + j, x + left : x + right]
            if change == 0:
                for n in range(len(taps)):
                    total += taps[n] * row[n]
            else:
                seen = weight[z + i, y + j, x + left : x + right]
                for n in range(len(taps)):
                    row[n] -= change * taps[n] * seen[n]
    return total


@kernel
def _sweep(
    labels: Integers,
    offsets: Floats,
    levels: Floats,
    data: tuple[Floats, Floats, Floats, Floats],
    contexts: tuple[Floats, Floats],
    links: tuple[Links, Links],
    hyper: tuple[float, Floats, Floats],
    draws: tuple[Floats, Floats],
    probability: Floats,
) -> None:
    """Draw every site once from equation 14, and record the probabilities that it was drawn by."""
    weighted, weight, psf, gram_diagonal = data
    precision, variances, bias = hyper
    classes = len(levels)
    logit, centre = np.empty(classes), np.empty(classes)
    for z, y, x in np.ndindex(labels.shape):
        site, old = (z, y, x), int(labels[z, y, x])
        value, tau = levels[old, z, y, x] + offsets[z, y, x], precision * gram_diagonal[z, y, x]
        gradient = precision * _under_psf(weighted, weight, psf, site, np.float32(0))
        for k in range(classes):
            v, away = variances[k], levels[k, z, y, x] - value
            linear = gradient - tau * away + contexts[1][k, z, y, x] / v
            centre[k] = linear * v / (1 + v * tau)
            fit = away * (gradient - tau * away / 2) + (linear * centre[k] - np.log1p(v * tau)) / 2
            logit[k] = fit + bias[k] + contexts[0][k, z, y, x]
        top, total = logit.max(), 0.0
        for k in range(classes):
            logit[k] = np.exp(logit[k] - top)
            total += logit[k]
        new, left = 0, draws[0][z, y, x] * total
        for k in range(classes):
            probability[k, z, y, x] = logit[k] / total
            left -= logit[k]
            new += int(left > 0 and k < classes - 1)
        offset = centre[new] + draws[1][z, y, x] / np.sqrt(1 / variances[new] + tau)
        _under_psf(weighted, weight, psf, site, np.float32(levels[new, z, y, x] + offset - value))
        if new != old:
            _tell(contexts[0], links[0], site, old, -1.0)
            _tell(contexts[0], links[0], site, new, 1.0)
        _tell(contexts[1], links[1], site, old, -float(offsets[z, y, x]))
        _tell(contexts[1], links[1], site, new, offset)
        labels[z, y, x], offsets[z, y, x] = new, offset


class Chain:
    """One state of the sampler, started from a variational ``fit``."""

    def __init__(self, fit: Fit, seed: int) -> None:
        self.mixture, hyper, problem = fit.mixture, fit.posterior.hyper, fit.mixture.problem
        self.rng, self.classes = np.random.default_rng(seed), len(fit.counts)
        # A whitened PSF has faint ripples without end; they are cut at the edge of the margin.
        rippled = np.add(problem.blur.psf.shape, 2 * SEAM * (problem.whitening is not None))
        support = np.minimum(rippled, np.subtract(problem.grid.shape, problem.grid.image_shape) + 1)
        psf = near_origin(problem.whitened_blur.taps, tuple(support))
        self.blur = Convolution(problem.grid, np.ascontiguousarray(psf, np.float32))
        self._gram_diagonal = self.blur.gram(problem.weight).diagonal
        self._links = (
            _links(self.mixture.potts, self.classes),
            _links(self.mixture.markov, self.classes),
        )
        self.labels, self.levels = fit.labels.copy(), fit.levels.copy()
        self.offsets = np.take_along_axis(fit.posterior.offsets, self.labels[None], 0)[0]
        self.means, self.variances = hyper.means.mean, 1 / hyper.texture.mean
        self.precision = float(hyper.noise.mean)
        self.bias = self.mixture.unary_potentials if self.mixture.potts else hyper.weights.mean_log
        self.probability = np.empty_like(fit.probability)

    @property
    def image(self) -> Floats:
        return np.take_along_axis(self.levels, self.labels[None], 0)[0] + self.offsets

    def _members(self) -> Floats:
        return (self.labels == np.arange(self.classes).reshape(-1, 1, 1, 1)).astype(np.float32)

    def _residual(self) -> Floats:
        return self.mixture.problem.data - self.blur.forward(self.image)

    def draw_pixels(self) -> None:
        mixture, members, shape = self.mixture, self._members(), self.labels.shape
        fields = (mixture.potts, members), (mixture.markov, members * self.offsets)
        potts, markov = (link.around(x)[0] if link else np.zeros_like(x) for link, x in fields)
        if mixture.constraints:
            potts.reshape(self.classes, -1)[:, mixture.constraints.pixels] -= (
                BARRED * ~mixture.constraints.allowed
            )
        weight = mixture.problem.weight
        _sweep(
            *(self.labels, self.offsets, self.levels),
            (weight * self._residual(), weight, self.blur.psf, self._gram_diagonal),
            (potts, markov),
            self._links,
            (self.precision, self.variances, self.bias),
            (self.rng.random(shape, np.float32), self.rng.standard_normal(shape, np.float32)),
            self.probability,
        )

    def _draw(self, distribution: Gamma) -> Floats:
        return self.rng.gamma(distribution.shape, 1 / distribution.rate)

    def draw_hyperparameters(self) -> None:
        mixture, prior, problem = self.mixture, self.mixture.prior, self.mixture.problem
        members, root = self._members(), np.sqrt(problem.weight)
        residual = (root * self._residual()).ravel().astype(float)
        squares = float(np.sum(residual**2)) + problem.model_error_misfit
        self.precision = float(self._draw(prior.noise.given(problem.count, squares)))

        # The means move with the offsets held, which mixes well however small the offsets are.
        design = np.array([(root * self.blur.forward(m)).ravel() for m in members], float)
        curvature = self.precision * np.einsum("kn,ln->kl", design, design)
        curvature += np.diag(1 / prior.means.variance)
        slope = self.precision * np.einsum("kn,n->k", design, residual)
        slope -= (self.means - prior.means.mean) / prior.means.variance
        noise = np.linalg.cholesky(curvature) @ self.rng.standard_normal(self.classes)
        shift = np.linalg.solve(curvature, slope + noise)
        self.means = self.means + shift
        self.levels += shift.astype(np.float32).reshape(-1, 1, 1, 1)

        counts, texture = members.sum(axis=(1, 2, 3), dtype=float), members * self.offsets
        energy = np.sum(texture**2, axis=(1, 2, 3), dtype=float)
        if mixture.markov:
            energy -= mixture.markov.around(texture)[1]
        self.variances = 1 / self._draw(prior.texture.given(counts, energy))
        if mixture.potts is None:
            self.bias = np.log(self.rng.dirichlet(prior.weights.counts + counts))


@dataclass(frozen=True)
class Tally:
    """Sums over the sweeps that are kept."""

    sweeps: int
    probability: Floats
    image: Floats
    squares: Floats
    means: Floats
    precision: float

    @classmethod
    def of(cls, chain: Chain) -> "Tally":
        image, probability = chain.image.astype(float), chain.probability.astype(float)
        return cls(1, probability, image, image**2, chain.means, chain.precision)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def summary(self, start: Fit) -> Summary:
        """The posterior's moments; the class variances are those of the fit it started from."""
        first, mean = Summary.of(start), self.image / self.sweeps
        probability = self.probability / self.probability.sum(axis=0)
        return replace(
            first,
            image=mean.astype(np.float32),
            variance=np.maximum(self.squares / self.sweeps - mean**2, 0) + start.level_variance(),
            probability=probability.astype(np.float32),
            class_means=first.class_means
            + self.means / self.sweeps
            - start.posterior.hyper.means.mean,
            precision=self.precision / self.sweeps,
        )

    def agrees_with(self, earlier: "Tally") -> bool:
        """Whether the later sweeps changed fewer labels than are expected to be wrong anyway."""
        changed = np.mean(self.probability.argmax(axis=0) != earlier.probability.argmax(axis=0))
        return bool(changed <= 0.5 * (1 - self.probability.max(axis=0).mean() / self.sweeps) + 1e-9)


def sample(fit: Fit, sweeps: int, seed: int) -> Iterator[Tally]:
    """Yield the tally after each sweep. It starts afresh until the burn-in is over."""
    chain, tally = Chain(fit, seed), None
    for sweep in range(sweeps):
        chain.draw_pixels()
        chain.draw_hyperparameters()
        latest = Tally.of(chain)
        tally = tally + latest if tally and sweep > BURN_IN * sweeps else latest
        yield tally
