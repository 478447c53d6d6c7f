"""A Gaussian mixture on patches that are seen through white noise of variance 1 (equation 34)."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Integers

# A class with fewer patches than this is dropped.
MIN_MEMBERS = 8


def _signal(values: Floats, aspect: float) -> Floats:
    """The signal's variance along sample eigenvectors with these eigenvalues (equation 35).

    ``aspect`` is the number of coefficients over that of independent patches.
    """
    excess = values - 1 - aspect
    spike = (excess + np.sqrt(np.maximum(excess**2 - 4 * aspect, 0))) / 2
    return np.maximum(spike - aspect / spike, 0) / (1 + aspect / spike)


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

    def _parts(self) -> list[slice]:
        return list(map(slice, self.bounds[:-1], self.bounds[1:]))

    def log_joint(self, patches: Floats) -> Floats:
        """ln p(class, patch) for each class and patch, up to a term of the patch alone."""
        scaled = self.directions * np.sqrt(self.variances / (1 + self.variances))
        along, scores = scaled.T @ patches.T, self.means @ patches.T
        for score, weight, mean, own in zip(
            scores, self.log_weights, self.means, self._parts(), strict=True
        ):
            explained = along[own]
            explained -= (mean @ scaled[:, own])[:, None]
            score += np.einsum("ij,ij->j", explained, explained) / 2
            score += weight - (mean @ mean + np.log1p(self.variances[own]).sum()) / 2
        return scores

    def labels(self, patches: Floats) -> Integers:
        return self.log_joint(patches).argmax(axis=0)

    def posterior(self, patches: Floats) -> tuple[Floats, Floats]:
        """Each patch's mean under its likeliest class, and the trace of its covariance."""
        labels, gains = self.labels(patches), self.variances / (1 + self.variances)
        means, traces = np.empty_like(patches), np.empty(len(patches), np.float32)
        for label, (mean, own) in enumerate(zip(self.means, self._parts(), strict=True)):
            members, directions = np.flatnonzero(labels == label), self.directions[:, own]
            along = (patches.take(members, 0) - mean) @ (directions * gains[own])
            means[members], traces[members] = mean + along @ directions.T, gains[own].sum()
        return means, traces
