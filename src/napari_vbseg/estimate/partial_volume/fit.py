"""Each class's share of each voxel, fitted in turn with all that it depends on.

A voxel on a border holds two materials, and the labels can give it only one. What the labels leave
unexplained tells how much of the other one it holds.
"""

import numpy as np

from ...core.arrays import Booleans, Floats, Integers, which_largest
from .levels import depths, local_level, noise_power, rim_profile
from .pore_walls import PoreWalls, fitted_walls
from .rings import Axis, Rings, find_axis
from .scan import Scan
from .shares import BORDER_SIGMA, Mixing, mixed, pick, sharpened, softened, wall_sigma
from .thin_features import Detector, features, specks, suspects

ROUNDS = 5
# A voxel is plain if no more than this share of its light comes from other classes.
PLAIN = 0.02
# Other voxels count this little towards a class's level: only where there are no plain ones.
BORDER_WEIGHT = 0.02
# Under hardening, the grey in a pore follows about this share of the shading of the solid.
FOLLOWS = 0.5
# Where the contrast fades below this share of the usual, dividing by it would magnify noise.
MIN_CONTRAST = 0.3


class PartialVolume:
    """The fit to a scan of two or more classes. Classes count from 0 here, and 0 is the void.

    Attributes
    ----------
    shares, levels
        (K, Z, Y, X): each class's share of each voxel, and its local grey level.
    plain, searched
        Where no border or thin feature is near, and where thin features were sought.
    dense
        The specks that are far brighter than their class.
    contrast, walls
        The step from a pore to the solid at each voxel, and how well the pores showed it.
    power, window
        The noise's variance in a sum over many voxels, for each of them, and the weight of each
        voxel's grey in the volumes.
    """

    plain: Booleans
    searched: Booleans
    contrast: Floats
    detector: Detector
    window: Floats
    power = 0.0

    def __init__(self, scan: Scan) -> None:
        self.scan, self._grey, self._own = scan, scan.grey, scan.labels - 1
        self._classes = np.arange(len(scan.means)).reshape(-1, 1, 1, 1)
        drawn = (self._own == self._classes).astype(np.float32)
        self.shares = np.array([softened(scan, own) for own in drawn])
        self.levels = np.ones_like(drawn) * scan.means.reshape(self._classes.shape)
        self.walls, self._first_sigmas = PoreWalls(0, 0, scan.sigmas), scan.sigmas
        self._air = (self._own == 0) & ~scan.pores
        self._near_air = scan.grown(self._air, 2) & ~scan.pores
        self._depth = depths(scan, self._air)
        self._darker, self._brighter, self.dense = np.zeros((3, *drawn.shape[1:]), bool)
        self._modelled = scan.known
        self._axis: Axis | None = None
        self._rings: Rings | None = None
        for round_ in range(ROUNDS):
            self._round(round_)
        # With no grey values to go by, a border stays where it was labelled.
        self.shares = np.where(scan.blurred(scan.known) > 0.5, self.shares, drawn)

    def residual(self, image: Floats | None = None) -> Floats:
        image = mixed(self.shares, self.levels) if image is None else image
        return self.scan.known * (self._grey - self.scan.blurred(image))

    @property
    def crowding(self) -> float:
        """The share of the labelled solid that thin pores keep from showing its level."""
        solid = self._own > 0
        return np.count_nonzero(self.scan.grown(self._darker) & solid) / max(solid.sum(), 1)

    def _round(self, number: int) -> None:
        thin = self._darker | self._brighter
        unresolved = self.scan.grown(thin) | (which_largest(self.shares) != self._own)
        sigma = wall_sigma(self.power**0.5)
        rough, self.shares = (
            sharpened(self.scan, self.shares, unresolved, own)
            for own in (sigma, max(sigma, BORDER_SIGMA))
        )
        scan, top = self.scan, which_largest(self.shares)
        bodies = [
            (softened(scan, own) > 0.5) | (self._own == k) for k, own in enumerate(self.shares)
        ]
        present = np.array([scan.grown(own) for own in bodies])
        borders = present.sum(axis=0) > 1
        self.plain = self._modelled & ~borders & ~scan.grown(thin)
        self.plain &= scan.blurred(1 - self.shares.max(axis=0)) < PLAIN
        self.plain &= ~suspects(scan, self.residual(), self.plain & (top > 0))
        self._fit_levels(top)
        self._fit_pores(top, rough)
        # The first round only puts the labelled borders in place.
        if number:
            self._search(self._without_rings(find=number == 1), borders & ~scan.grown(thin))
        for side, region in ((-1, self._darker), (1, self._brighter)):
            present |= (self._classes == self._own + side) & scan.grown(region)
        self._fit_shares(present)

    def _fit_levels(self, top: Integers) -> None:
        scan, values = self.scan, pick(self.levels, top) + self.residual()
        weights = np.where(self.plain, np.float32(1), np.float32(BORDER_WEIGHT) * self._modelled)
        for k in range(len(self.levels)):
            own = weights * (top == k) * (self._near_air | (k > 0))
            if own.any():
                depth = self._depth if k else None
                self.levels[k] = local_level(scan, values, own, depth, self.power)
        # Read before the levels, the shading would pass for noise and keep them from following it.
        solid, residual = self.plain & (top > 0), values - pick(self.levels, top)
        self.power = noise_power(scan, residual, solid if solid.any() else scan.known)

    def _fit_pores(self, top: Integers, shares: Floats) -> None:
        """Pores have a level of their own, which need not be that of the air."""
        scan, solid = self.scan, top > 0
        nearest = 1 + which_largest([scan.grown(own > 0.5, 2) for own in self.shares[1:]])
        nearest = np.where(solid, top, nearest)
        level, means = pick(self.levels, nearest), scan.means.copy()
        for k in np.unique(top[solid]):
            means[k] = self.levels[k][top == k].mean()
        shading, lining = level - means[nearest], self._air & scan.grown(solid, 3)
        base = self.levels[0][lining].mean() if lining.any() else means[0]
        step = max(means[1] - base, np.float32(MIN_CONTRAST) * scan.means[1])
        cupping = np.ptp(np.percentile(shading[solid], (5, 95))) / step if solid.any() else 0

        def lift_pores() -> None:
            pores = base + np.float32(self.walls.lift) * step + np.float32(FOLLOWS) * shading
            self.contrast = np.maximum(level - pores, np.float32(MIN_CONTRAST) * step)
            self.levels[0] = np.where(self._near_air, self.levels[0], level - self.contrast)

        lift_pores()
        deficit = -self.residual(mixed(shares, self.levels)) / self.contrast
        void = shares[0] * ~self._near_air
        usable = self._modelled & ~scan.grown(self._near_air)
        known_air = float(cupping) if lining.any() else None
        noise = self.power / step**2
        self.walls = fitted_walls(
            scan, void, deficit, usable, noise, known_air, self.walls.lift, self._first_sigmas
        )
        self.scan = scan.with_sigmas(self.walls.sigmas)
        lift_pores()

    def _without_rings(self, find: bool) -> Floats:
        """Take any rings out of the grey values, and return the residual."""
        scan, self._grey = self.scan, self.scan.grey
        residual = self.residual()
        if find:
            self._axis = find_axis(residual, self.plain, scan.middle)
        if self._axis:
            self._rings = Rings.about(self._axis, residual, self.plain)
            self._grey = scan.grey - self._rings.pattern
            residual -= scan.known * self._rings.pattern
        return residual

    def _search(self, residual: Floats, borders: Booleans) -> None:
        """Find the thin features afresh, against the residual that they would leave if dropped."""
        scan, own, last = self.scan, self._own, len(self.levels) - 1
        self.detector = Detector.of(scan, residual, self.plain, self._rings)
        self.searched = scan.known & ~borders
        thin = scan.grown(self._darker | self._brighter) & ~borders
        drawn = mixed(self.shares, self.levels) - pick(self.levels, own)
        responses = self.detector.responses(residual + scan.blurred(drawn * thin))
        gaps = np.maximum(np.diff(self.levels, axis=0), np.float32(1e-3))
        down, up = pick(gaps, np.maximum(own - 1, 0)), pick(gaps, np.minimum(own, last - 1))
        darkness, brightness = self.detector.strengths(responses, down, up)
        self._darker = features(scan, darkness, self.searched & (own > 0), self.power**0.5)
        self._brighter = features(scan, brightness, self.searched & (own < last), self.power**0.5)
        self.dense = specks(
            scan, self.detector, responses, self.contrast, self.searched & (own > 0)
        )
        # No class explains their light, so it must move neither a level nor a wall.
        self._modelled = scan.known & ~scan.grown(self.dense, 2 * scan.widths)

    def _fit_shares(self, allowed: Booleans) -> None:
        scan = self.scan
        mixing = Mixing(scan, self.shares, self.levels, allowed)
        mixing.deconvolve(self._grey, self.power**0.5)
        residual = self.residual(mixing.image)
        # What the whole surface has left is the brightest edge of the rim, and no pore's.
        quiet = self._modelled & ~self._air & ~scan.grown(scan.pores | self._darker, 2)
        if self._depth is not None and quiet.any():
            residual -= scan.known * rim_profile(residual, quiet, self._depth, 0)
        self.window = scan.known * mixing.absorb(self._modelled * residual)
        self.shares = mixing.shares()
