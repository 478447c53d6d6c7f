"""The solvers by name. A new one is listed here."""

from typing import Any

from ..models.options import Options
from .deconvolution.known import DeconvolutionSolver
from .deconvolution.myopic import MyopicSolver
from .deconvolution.result import Deconvolution
from .poisson.result import PoissonDenoising
from .poisson.solver import PoissonSolver
from .reconstruction.result import Reconstruction
from .reconstruction.solver import ReconstructionSolver
from .segmentation.channels import ColourSegmentation
from .segmentation.result import Segmentation
from .segmentation.solver import SegmentationSolver
from .solver import Solver
from .unmixing.result import Unmixing
from .unmixing.solver import UnmixingSolver

SOLVERS: dict[str, type[Solver[Any, Any]]] = {
    own.name: own
    for own in (
        SegmentationSolver,
        DeconvolutionSolver,
        MyopicSolver,
        PoissonSolver,
        UnmixingSolver,
        ReconstructionSolver,
    )
}
# What they return. A saved result names its type, so these names must stay.
RESULT_TYPES = (
    Segmentation,
    ColourSegmentation,
    Deconvolution,
    PoissonDenoising,
    Unmixing,
    Reconstruction,
)


def solver_for(options: Options) -> Solver[Any, Any]:
    return next(own for own in SOLVERS.values() if type(options) is own.options_type)(options)
