"""The background of a radiograph: free to curve across a weld, and slow to change along it."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy import linalg, ndimage, sparse
from scipy.interpolate import BSpline

from ..core.arrays import Booleans, Floats, Integers, Shape
from ..core.statistics import clipped_sd

# The profile is fitted to the means of cells, of which the image's shorter side has about so many,
# up to this many pixels a side.
CELLS, MAX_CELL = 64, 8
# The knots' distances across the weld and along it, in cells.
PITCHES = (1.5, 12.0)
# The evidence chooses the stiffness across the weld and along it among these powers of ten.
POWERS = (range(-2, 6), range(-1, 5))
# Neighbouring cells share their grain, so about this many count as one observation.
CELLS_PER_SAMPLE = 3
# A cell counts half where the residual, smoothed over this many cells, has this many deviations.
OUTLIER_SIGMA, OUTLIER_SDS, ROUNDS = 1.5, 2.5, 3
RIDGE = 1e-7
# A long strip is fitted only in axes whose box holds at most this many times its area.
MAX_BOX = 3.5
# A dark line that runs along the whole weld is a valley of up to this many cells in the profile.
VALLEY = 29


def _basis(positions: Floats, pitch: float) -> sparse.csr_array:
    """Cubic B-splines."""
    positions = (positions - positions.min()) / pitch
    return BSpline.design_matrix(positions, np.arange(-3.0, np.floor(positions.max()) + 5), 3)


def _roughness(count: int, order: int) -> sparse.csr_array:
    differences = sparse.eye_array(count, format="csr")
    for _ in range(order):
        differences = differences[1:] - differences[:-1]
    return differences.T @ differences


def _spectrum(count: int) -> Floats:
    """The eigenvalues of the roughness by second differences."""
    matrix = _roughness(count, 2)
    return linalg.eigvals_banded([np.pad(matrix.diagonal(k), (0, k)) for k in range(3)], lower=True)


def _turned(places: Integers, angle: float) -> tuple[Floats, Floats]:
    """Positions across and along a direction."""
    (rows, columns), sine, cosine = places, np.sin(angle), np.cos(angle)
    return rows * cosine - columns * sine, rows * sine + columns * cosine


def _off_profile(means: Floats, places: Integers, angle: float) -> Floats:
    """The cells at some ``places``, less a profile across this direction and a slope along it."""
    across, along = _turned(places, angle)
    strips = np.rint(2 * (across - across.min())).astype(int)
    counts = np.maximum(np.bincount(strips), 1)
    rest, along = (own - (np.bincount(strips, own) / counts)[strips] for own in (means, along))
    return rest - along * (rest @ along) / (along @ along + 1e-9)


def _direction(means: Floats, known: Booleans) -> float:
    """The angle along which the cells vary least, outliers aside."""
    values, places = means[known], np.array(np.nonzero(known))

    def misfit(angle: float) -> float:
        aspect = len(means) / len(means.T)
        if 1 + (aspect + 1 / aspect) * abs(math.sin(2 * angle)) / 2 > MAX_BOX:
            return math.inf
        return float(np.mean(np.sqrt(np.abs(_off_profile(values, places, angle)))))

    best = min(np.radians([*range(0, 180, 4), 90]), key=misfit)
    return float(min(best + np.radians(np.arange(-3, 3.1, 0.5)), key=misfit))


class _Spline:
    """A tensor product of B-splines at some positions, with a roughness penalty along each axis."""

    def __init__(self, across: Floats, along: Floats) -> None:
        bases = [_basis(*own) for own in zip((across, along), PITCHES, strict=True)]
        counts = [own.shape[1] for own in bases]
        # The axis with fewer knots runs fastest, which keeps the equations' band narrow.
        order = 1 if counts[0] > counts[1] else -1
        slow, fast = bases[::order]
        columns = slow.indices.reshape(-1, 4, 1) * min(counts) + fast.indices.reshape(-1, 1, 4)
        weights = slow.data.reshape(-1, 4, 1) * fast.data.reshape(-1, 1, 4)
        entries = weights.ravel(), columns.ravel(), np.arange(0, weights.size + 1, 16)
        self.design = sparse.csr_array(entries, (len(across), math.prod(counts)))
        self.band = 3 * min(counts) + 3
        self.penalties = [
            self._banded(sparse.kron(*list(map(_roughness, counts, orders))[::order], "csr"))
            for orders in ((2, 0), (0, 2))
        ]
        self.spectra = np.ix_(*map(_spectrum, counts))

    def _banded(self, matrix: sparse.csr_array) -> Floats:
        lower = sparse.tril(matrix, format="coo")
        banded = np.zeros((self.band + 1, matrix.shape[0]))
        banded[lower.row - lower.col, lower.col] = lower.data
        return banded

    def fitted(self, values: Floats, weights: Floats, powers: Shape) -> tuple[Floats, Shape]:
        """The fit with the best evidence near the stiffnesses ``powers``, and its own."""
        weighted = self.design.T * weights
        gram, pull = self._banded(weighted @ self.design), weighted @ values
        gram[0] += RIDGE

        @cache
        def solved(powers: Shape) -> tuple[float, Floats]:
            a, b = 10.0 ** np.array(powers)
            factor = linalg.cholesky_banded(
                gram + a * self.penalties[0] + b * self.penalties[1], lower=True
            )
            knots = linalg.cho_solve_banded((factor, True), pull)
            energy = max(weights @ values**2 - knots @ pull, 1e-12)
            prior = np.log(a * self.spectra[0] + b * self.spectra[1] + RIDGE).sum()
            occam = 2 * np.log(factor[0]).sum() - prior
            return weights.sum() / CELLS_PER_SAMPLE * np.log(energy) + occam, knots

        while True:
            near = (own for own in product(*POWERS) if math.dist(own, powers) == 1)
            best = min([powers, *near], key=lambda own: solved(own)[0])
            if best == powers:
                return self.design @ solved(best)[1], best
            powers = best


@dataclass(frozen=True)
class WeldProfile:
    """A robust, penalised spline in the weld's own axes, over an image's ``values``."""

    values: Floats
    known: Booleans

    @property
    def cell(self) -> int:
        return int(np.clip(round(min(self.values.shape) / CELLS), 2, MAX_CELL))

    def _binned(self, used: Booleans) -> tuple[Floats, Floats]:
        """Each cell's mean, and the share of it that is ``used``."""
        sums, counts = self._cell_sums(self.values * used), self._cell_sums(used)
        return sums / np.maximum(counts, 1), counts / self.cell**2

    def _cell_sums(self, values: Floats | Booleans) -> Floats:
        for count in self._grid:
            sums = np.zeros((count, values.shape[1]), np.float32)
            for part in (values[first :: self.cell] for first in range(self.cell)):
                sums[: len(part)] += part
            values = sums.T
        return values.astype(float, order="C")

    @cached_property
    def _known_cells(self) -> Booleans:
        return self._cell_sums(self.known) > self.cell**2 / 2

    @cached_property
    def angle(self) -> float:
        return _direction(self._binned(self.known)[0], self._known_cells)

    @cached_property
    def _grid(self) -> Shape:
        return tuple(-(-size // self.cell) for size in self.values.shape)

    @cached_property
    def _spline(self) -> _Spline:
        return _Spline(*_turned(np.indices(self._grid).reshape(2, -1), self.angle))

    def fitted(self, sound: Booleans) -> Floats:
        """Each cell's background, from the ``sound`` pixels, without outliers of either sign."""
        means, shares = self._binned(sound)
        level = np.average(means, weights=shares)
        weights = shares
        powers: Shape = (1, 1)
        for _ in range(ROUNDS):
            fit, powers = self._spline.fitted((means - level).ravel(), weights.ravel(), powers)
            cells = level + fit.reshape(self._grid)
            rest = ndimage.gaussian_filter((means - cells) * shares, OUTLIER_SIGMA)
            weights = shares / (
                1 + (rest / (OUTLIER_SDS * clipped_sd(rest[shares > 0]) + 1e-9)) ** 4
            )
        return cells

    def levelled(self, cells: Floats) -> Floats:
        """A background less its best plane."""
        known = self._known_cells
        plane = np.dstack([*np.indices(self._grid), np.ones(self._grid)])
        return cells - plane @ np.linalg.lstsq(plane[known], cells[known], rcond=None)[0]

    def bead(self, cells: Floats) -> tuple[float, float]:
        """A background's span beyond a plane, and the share of that which one profile explains."""
        known = self._known_cells
        curved = self.levelled(cells)[known]
        rest = _off_profile(cells[known], np.argwhere(known).T, self.angle)
        return float(np.ptp(curved)), float(1 - rest.var() / (curved.var() + 1e-12))

    def enlarged(self, cells: Floats) -> Floats:
        """A value for each pixel. The outer half cells are extrapolated."""
        values: Floats = np.pad(cells, 1, "reflect", reflect_type="odd").astype(np.float32)
        for size in self.values.shape[::-1]:
            between, below = np.modf((np.arange(size, dtype=np.float32) + 0.5) / self.cell + 0.5)
            rows, below = np.ascontiguousarray(values.T), below.astype(int)
            values = rows[below] + between[:, None] * np.diff(rows, axis=0)[below]
        return values

    def valleys(self, cells: Floats) -> Floats:
        """How far a background lies below both of its sides, across the weld."""
        reach = np.linspace(-1, 1, 2 * VALLEY) * (VALLEY // 2)
        offsets = np.rint(np.outer((np.cos(self.angle), -np.sin(self.angle)), reach)).astype(int)
        line = np.zeros((VALLEY, VALLEY), bool)
        line[tuple(offsets + VALLEY // 2)] = True
        padded = np.pad(cells, VALLEY, constant_values=cells.min())
        closed = ndimage.grey_closing(padded, footprint=line)
        return closed[VALLEY:-VALLEY, VALLEY:-VALLEY] - cells
