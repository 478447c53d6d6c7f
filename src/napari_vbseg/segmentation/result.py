"""What a segmentation returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..imaging.arrays import Booleans, Floats, Integers
from ..imaging.inputs import Inputs
from ..imaging.observation import Observation
from .options import SegmentOptions
from .variational import Fit


@dataclass(frozen=True)
class Segmentation:
    """A restored and segmented image. Values are in the input's units.

    Attributes
    ----------
    image, variance
        The posterior mean and variance: float32, the input's shape.
    labels
        1..K from dark to bright, and 0 outside the mask.
    probabilities
        (K, ...), each class's probability at each pixel; 0 outside the mask.
    contours
        True where a pixel shares a face with another class.
    class_means, class_variances, class_fractions
        Each class's level, the variance of the restored image about it, and its share of the
        labelled pixels.
    residual
        The input less the blurred restoration; 0 where nothing was observed.
    psf
        The PSF that was used.
    noise_sd
        The noise's standard deviation.
    free_energy
        One value an iteration, in nats; higher is better.
    converged
        Whether the free energy settled.
    notes
        Sentences on anything that was changed, left out or found missing.
    """

    image: Floats
    variance: Floats
    labels: Integers
    probabilities: Floats
    contours: Booleans
    class_means: Floats
    class_variances: Floats
    class_fractions: Floats
    residual: Floats
    psf: Floats
    noise_sd: float
    free_energy: Floats
    converged: bool
    options: SegmentOptions
    notes: tuple[str, ...]

    @property
    def empty_classes(self) -> tuple[int, ...]:
        """The labels that no pixel has."""
        return tuple(int(k) + 1 for k in np.flatnonzero(self.class_fractions == 0))


def contours_of(labels: Integers, coupling: Floats) -> Booleans:
    """The papers' c(r). The edge of the mask is no contour."""
    contours = np.zeros(labels.shape, bool)
    for axis in np.flatnonzero(coupling):
        along, marked = np.moveaxis(labels, axis, 0), np.moveaxis(contours, axis, 0)
        change = (along[1:] != along[:-1]) & (along[1:] > 0) & (along[:-1] > 0)
        marked[1:] |= change
        marked[:-1] |= change
    return contours


def _class_moments(fit: Fit) -> tuple[Floats, Floats]:
    """The mean and variance of each class over the observed pixels, shading included."""
    laws, observed = fit.posterior.laws, fit.mixture.problem.weight > 0
    means, variances = laws.means.mean.copy(), 1 / laws.texture.mean
    for k in range(len(means)):
        members = observed & (fit.labels == k)
        if members.any():
            means[k] = np.mean(
                fit.levels[k][members] + fit.posterior.offsets[k][members], dtype=float
            )
            variances[k] += np.var(fit.levels[k][members], dtype=float)
    return means, variances


def _label_blank(probabilities: Floats, observation: Observation, means: Floats) -> None:
    """Padding and saturation go to the class whose level is nearest."""
    grey = (observation.source[observation.blank] - observation.offset) / observation.scale
    nearest = np.digitize(grey, (means[1:] + means[:-1]) / 2)
    probabilities[:, observation.blank] = nearest == np.arange(len(means))[:, None]


def segmentation_of(
    fit: Fit,
    inputs: Inputs,
    options: SegmentOptions,
    free_energy: Sequence[float] = (),
    converged: bool = False,
) -> Segmentation:
    observation, problem = inputs.observation, fit.mixture.problem
    interior, scale = problem.blur.interior, observation.scale
    means, variances = _class_moments(fit)
    order = np.argsort(means)
    means, variances = means[order], variances[order]
    probabilities = np.ascontiguousarray(fit.probability[(order, *interior)])
    _label_blank(probabilities, observation, means)
    labels = (probabilities.argmax(axis=0) + 1).astype(np.uint8) * observation.inside
    probabilities *= observation.inside
    counts = np.bincount(labels.ravel(), minlength=len(means) + 1)[1:]
    notes = inputs.notes + tuple(f"Class {k + 1} is empty." for k in np.flatnonzero(counts == 0))
    residual = fit.residual[interior] * observation.observed * np.float32(scale)
    return Segmentation(
        image=observation.restored(fit.mean[interior]),
        variance=observation.variance((fit.variance + fit.level_variance())[interior]),
        labels=observation.shaped(labels),
        probabilities=probabilities.reshape(-1, *observation.shape),
        contours=observation.shaped(contours_of(labels, observation.coupling)),
        class_means=means * scale + observation.offset,
        class_variances=variances * scale**2,
        class_fractions=counts / counts.sum(),
        residual=observation.shaped(residual),
        psf=inputs.shaped_psf,
        noise_sd=scale / float(np.sqrt(fit.posterior.laws.noise.mean)),
        # The solver's values are densities of the normalised image.
        free_energy=np.array(free_energy, float) - problem.count * np.log(scale),
        converged=converged,
        options=options,
        notes=notes,
    )
