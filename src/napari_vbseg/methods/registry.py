"""The solvers by name. A new one is listed here."""

from typing import Any

from ..models.options import Options
from .deconvolution.known import DeconvolutionSolver
from .deconvolution.myopic import MyopicSolver
from .poisson.solver import PoissonSolver
from .segmentation.solver import SegmentationSolver
from .solver import Solver

SOLVERS: dict[str, type[Solver[Any, Any]]] = {
    own.name: own for own in (SegmentationSolver, DeconvolutionSolver, MyopicSolver, PoissonSolver)
}


def solver_for(options: Options) -> Solver[Any, Any]:
    return next(own for own in SOLVERS.values() if type(options) is own.options_type)(options)
