"""The moments of a posterior, however it was computed."""

from dataclasses import dataclass

from ..backend import on_host
from ..core.arrays import Floats
from ..models.problem import Problem
from .evidence import score
from .mean_field import Fit


@dataclass(frozen=True)
class Summary:
    """Fields on the solver's grid, in its units and its order of classes."""

    problem: Problem
    image: Floats
    variance: Floats
    probability: Floats
    drift: Floats
    class_means: Floats
    class_variances: Floats
    precision: float
    score: float

    @classmethod
    def of(cls, fit: Fit) -> "Summary":
        means, variances, _ = fit.class_moments
        departures = fit.posterior.hyper.means.mean - means
        summary = cls(
            fit.mixture.problem,
            fit.mean,
            fit.variance + fit.level_variance(),
            fit.probability,
            on_host(fit.posterior.shading.expected_level(departures, fit.moments.probability)),
            means,
            variances,
            float(fit.posterior.hyper.noise.mean),
            score(fit),
        )
        fit.release()
        return summary
