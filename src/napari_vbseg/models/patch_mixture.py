"""A Gaussian mixture on patches that are seen through white noise of variance 1 (equation 34)."""

import math
from dataclasses import dataclass

import numpy as np

from ..backend import Scratch, bare_kernel, beside, cached_property, columns, launch
from ..core.arrays import Floats, Integers

# A class with fewer patches than this is dropped.
MIN_MEMBERS = 8
# So many patches are scored against all classes before the next.
AT_ONCE = 512


def _signal(values: Floats, aspect: float) -> Floats:
    """The signal's variance along sample eigenvectors with these eigenvalues (equation 35).

    ``aspect`` is the number of coefficients over that of independent patches.
    """
    excess = values - 1 - aspect
    spike = (excess + np.sqrt(np.maximum(excess**2 - 4 * aspect, 0))) / 2
    return np.maximum(spike - aspect / spike, 0) / (1 + aspect / spike)


@bare_kernel
def _likeliest(
    first: int,
    last: int,
    along: Floats,
    constants: Floats,
    bounds: Integers,
    scratch: Floats,
    labels: Integers,
) -> None:
    """A row of this kernel is as many patches as the ``scratch`` is wide."""
    score, best = scratch[0], scratch[1]
    for row in range(first, last):
        start = row * len(score)
        count, own = min(len(score), len(labels) - start), labels[start:]
        for i in columns(count):
            best[i], own[i] = -1e30, 0
        for label in range(len(constants)):
            linear, constant = along[bounds[-1] + label, start:], constants[label]
            for i in columns(count):
                score[i] = linear[i] + constant
            for direction in range(bounds[label], bounds[label + 1]):
                amounts = along[direction, start:]
                for i in columns(count):
                    score[i] += np.float32(0.5) * amounts[i] * amounts[i]
            for i in columns(count):
                own[i] += np.int32(score[i] > best[i]) * (np.int32(label) - own[i])
                best[i] = max(score[i], best[i])


@bare_kernel
def _means(
    first: int,
    last: int,
    along: Floats,
    rows: Floats,
    bounds: Integers,
    labels: Integers,
    means: Floats,
) -> None:
    for i in range(first, last):
        label = labels[i]
        linear = np.uint64(bounds[-1] + label)
        for j in columns(rows.shape[1]):
            means[i, j] = rows[linear, j]
        for row in range(np.uint64(bounds[label]), np.uint64(bounds[label + 1])):
            amount = along[row, i]
            for j in columns(rows.shape[1]):
                means[i, j] += amount * rows[row, j]


@dataclass(frozen=True)
class PatchMixture:
    """Each class's log weight and mean, and its covariance by eigenvectors and their variances.

    The columns of ``directions`` from ``bounds[k]`` to ``bounds[k + 1]`` are those of class k.
    """

    log_weights: Floats
    means: Floats
    directions: Floats
    variances: Floats
    bounds: Integers

    @classmethod
    def fitted(cls, patches: Floats, labels: Integers, redundancy: float = 1.0) -> "PatchMixture":
        """From each patch's class. So many overlapping patches are worth one independent one."""
        classes, sizes = np.unique(labels, return_counts=True)
        kept = sizes >= min(MIN_MEMBERS, sizes.max())
        means, directions, variances = [], [], []
        for label in classes[kept]:
            members = patches[labels == label]
            means.append(members.mean(axis=0))
            spread, aspect = members - means[-1], redundancy * members.shape[1] / len(members)
            values, vectors = np.linalg.eigh(spread.T @ spread / len(members))
            # Noise alone gives eigenvalues up to the Marchenko-Pastur edge.
            real = values > (1 + np.sqrt(aspect)) ** 2
            directions.append(vectors[:, real])
            variances.append(_signal(values[real], aspect))
        return cls(
            np.log(sizes[kept] / sizes[kept].sum()).astype(np.float32),
            np.array(means),
            np.hstack(directions),
            np.concatenate(variances),
            np.cumsum([0, *map(len, variances)]),
        )

    @cached_property
    def _projection(self) -> tuple[Floats, Floats, Floats]:
        """Rows S and b, each class's constant c, and the trace of its posterior covariance.

        Up to a term of the patch x alone, ln p(class, x) is ½ |S x|² + b x + c, and the posterior
        mean is SᵀS x + b.
        """
        gains = self.variances / (1 + self.variances)
        scaled = self.directions.T * np.sqrt(gains)[:, None]
        owns = np.repeat(np.eye(len(self.means)), np.diff(self.bounds), axis=1)
        linear = self.means - (owns * (self.means @ scaled.T.astype(float))) @ scaled
        spread = np.sum(linear * self.means, axis=1) + owns @ np.log1p(self.variances)
        parts = np.vstack([scaled, linear]), self.log_weights - spread / 2, owns @ gains
        rows, constants, traces = (np.ascontiguousarray(own, self.means.dtype) for own in parts)
        return rows, constants, traces

    def posterior(self, patches: Floats) -> tuple[Floats, Floats]:
        """Each patch's mean under its likeliest class, and the trace of its covariance."""
        rows, constants, traces = self._projection
        along, means = beside(rows, patches) @ patches.T, np.empty_like(patches)
        labels, scratch = np.empty_like(patches, np.int32, shape=len(patches)), Scratch(2, AT_ONCE)
        shape = math.ceil(len(patches) / AT_ONCE), 0
        launch(_likeliest, shape, along, constants, self.bounds, scratch, labels)
        launch(_means, (len(patches), 0), along, rows, self.bounds, labels, means)
        return means, beside(traces, labels)[labels]
