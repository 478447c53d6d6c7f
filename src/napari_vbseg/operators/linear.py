"""What inference needs to know of the operator H in g = H f + ε (equation 1)."""

from typing import Protocol

from ..core.arrays import Booleans, Floats
from .grid import Grid


class Gram(Protocol):
    """HᵀWH, for weights W on the data. Its fields lie on the grid of the unknown."""

    @property
    def diagonal(self) -> Floats:
        """d: how much the data say about each pixel alone."""

    @property
    def majorant(self) -> Floats:
        """A diagonal matrix that exceeds HᵀWH. It keeps the steps of equation 10 safe."""

    @property
    def coverage(self) -> Floats:
        """The weight of the data that each pixel contributes to."""

    @property
    def support(self) -> Booleans:
        """The pixels that are observed."""

    def bound(self, field: Floats) -> Floats:
        """|HᵀWH| times a ``field`` that is nowhere negative (equation 9).

        It is exact for an even field, and may be approximate otherwise: falling short only costs a
        rejected step.
        """


class LinearOperator(Protocol):
    """Maps float32 fields on ``domain``, the unknown's grid, to ``codomain``, the data's."""

    @property
    def domain(self) -> Grid: ...

    @property
    def codomain(self) -> Grid: ...

    def forward(self, field: Floats) -> Floats: ...

    def adjoint(self, data: Floats) -> Floats: ...

    def gram(self, weight: Floats) -> Gram: ...
