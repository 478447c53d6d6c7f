"""The report's pictures: one whole slice, and sections through single defects."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import imageio.v3 as imageio
import numpy as np
from numpy.typing import NDArray
from skimage.segmentation import find_boundaries

from ...core.arrays import Booleans, Floats, loaded
from ..inspection.readings import WALL, WINDOW, centroid_columns
from ..inspection.survey import defect_key, keys_in
from ..porosity.result import Porosity

# Pictures are thinned to this many pixels a side, so that a report can be sent by mail.
LARGEST_PICTURE = 800
SECTION_PIXELS = 240
# A section is this many times as wide as its defect is long, and at least this many voxels.
SURROUNDINGS, LEAST_FIELD = 2.0, 24
# Okabe and Ito's colours, which colour-blind readers can tell apart.
VERMILION, YELLOW, GREEN, BLUE = (213, 94, 0), (240, 228, 66), (0, 158, 115), (0, 114, 178)
BEYOND_IMAGE = (241, 244, 246)

Colour = tuple[int, int, int]
Block = tuple[slice | int, ...]


class Section(NamedTuple):
    """A PNG data address, and the ``position`` along the ``axis`` that it cuts, if it cuts one."""

    picture: str
    axis: str = ""
    position: float = 0.0


def _data_address(pixels: Floats) -> str:
    png = imageio.imwrite("<bytes>", pixels.astype(np.uint8), extension=".png")
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _grey(porosity: Porosity, block: Block) -> Floats:
    if porosity.picture is not None:
        return loaded(porosity.picture[block]).astype(float)
    return (loaded(porosity.part[block]) & (loaded(porosity.pores.labels[block]) == 0)) * 1.0


@dataclass(frozen=True)
class Pictures:
    """All have the ``contrast`` of the slice ``index``, which is None for a 2-D image."""

    porosity: Porosity
    index: int | None
    contrast: tuple[float, float]

    @classmethod
    def of(cls, porosity: Porosity) -> "Pictures":
        """For the slice that holds the most pore, or else the most part."""
        index = None
        if porosity.part.ndim == 3:
            sizes, shares = porosity.profile["part_size"], porosity.profile["total"]
            index = int((sizes * shares if porosity.total else sizes).idxmax())
        grey = _grey(porosity, cls(porosity, index, (0, 1))._slice)
        known = grey[np.isfinite(grey)]
        low, high = np.percentile(known, (0.1, 99.9)) if known.size else (0, 0)
        return cls(porosity, index, (low, high) if high > low else (high - 1, high))

    @property
    def _slice(self) -> Block:
        # Thinned before it is read, as a lazy 2-D image may not fit in memory.
        step = -(-max(self.porosity.part.shape[-2:]) // LARGEST_PICTURE)
        thinned = (slice(None, None, step),) * 2
        return thinned if self.index is None else (self.index, *thinned)

    def _shaded(self, grey: Floats) -> Floats:
        low, high = self.contrast
        shade = np.clip((np.where(np.isfinite(grey), grey, low) - low) / (high - low), 0, 1)
        return np.repeat(255 * shade[..., None], 3, axis=2)

    def overview(self) -> tuple[list[str], dict[str, Colour]]:
        """The slice as it is and with its defects coloured, and what the colours mean."""
        porosity, at = self.porosity, self._slice
        pores, table = loaded(porosity.pores.labels[at]), porosity.pores.table
        marks: dict[str, tuple[Booleans, Colour]] = {
            "Outside the part": (~loaded(porosity.part[at]), BLUE),
            "Closed pore" if porosity.has_surface else "Pore": (pores > 0, VERMILION),
            "Open pore": (np.isin(pores, table["label"][table["open"]]), YELLOW),
            "Inclusion": (loaded(porosity.inclusions.labels[at]) > 0, GREEN),
        }
        plain = self._shaded(_grey(porosity, at))
        marked = plain.copy()
        for where, colour in marks.values():
            marked[where] = 0.2 * plain[where] + 0.8 * np.array(colour)
        key = {name: colour for name, (where, colour) in marks.items() if where.any()}
        return [_data_address(plain), _data_address(marked)], key

    def sections(self, item: Mapping[str, Any]) -> tuple[list[Section], float]:
        """One across each axis through a defect, a window or a wall, and their common width."""
        porosity = self.porosity
        centre = np.array([item[name] for name in centroid_columns(porosity)], float)
        width = max(SURROUNDINGS * item["length"], LEAST_FIELD * min(porosity.pores.spacing[-2:]))
        if len(centre) == 2:
            return [Section(self._section(item, centre, width, None))], width
        cuts = [0] if porosity.pores.size_column == "area" else range(3)
        return [
            Section(self._section(item, centre, width, axis), "zyx"[axis], centre[axis])
            for axis in cuts
        ], width

    def _section(
        self, item: Mapping[str, Any], centre: Floats, width: float, cut: int | None
    ) -> str:
        """With square pixels, whatever the voxel's shape, and with the item outlined."""
        porosity, block, picks, seen = self.porosity, list[slice | int](), [], []
        offsets = ((np.arange(SECTION_PIXELS) + 0.5) / SECTION_PIXELS - 0.5) * width
        for axis, (size, step) in enumerate(
            zip(porosity.part.shape, porosity.pores.spacing, strict=True)
        ):
            if axis == cut:
                block.append(int(np.clip(round(centre[axis] / step), 0, size - 1)))
                continue
            indices = np.round((centre[axis] + offsets) / step).astype(int)
            within, stride = np.clip(indices, 0, size - 1), int(width / step / SECTION_PIXELS) or 1
            block.append(slice(within[0], within[-1] + 1, stride))
            picks.append((within - within[0]) // stride)
            seen.append(indices == within)

        def enlarged(values: NDArray[Any]) -> NDArray[Any]:
            return values[np.ix_(*picks)]

        if item["kind"] in (WINDOW, WALL):
            reach = (np.maximum if item["kind"] == WINDOW else np.hypot).outer(*[abs(offsets)] * 2)
            inside = reach <= item["length"] / 2
        else:
            inside = enlarged(keys_in(porosity, tuple(block))) == defect_key(item)
        pixels = self._shaded(enlarged(_grey(porosity, tuple(block))))
        pixels[find_boundaries(inside, connectivity=2)] = VERMILION
        pixels[~np.outer(*seen)] = BEYOND_IMAGE
        return _data_address(pixels)
