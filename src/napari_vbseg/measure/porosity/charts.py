"""The geometry of the report's charts, and its pictures. The template draws them."""

import base64
from dataclasses import dataclass

import imageio.v3 as imageio
import numpy as np

from ...core.arrays import Booleans, Floats

# The plotting area of a chart, in the units of its SVG.
WIDTH, HEIGHT = 360, 170
MAX_TICKS = 5
MAX_BINS = 30
# Pictures are thinned to this many pixels a side, so that a report can be sent by mail.
LARGEST_PICTURE = 800
# Okabe and Ito's colours, which colour-blind readers can tell apart.
CLOSED_COLOUR, OPEN_COLOUR, AIR_COLOUR = (213, 94, 0), (240, 228, 66), (0, 114, 178)


@dataclass(frozen=True)
class Axis:
    """A linear scale from ``low`` to ``high`` over ``length`` units of the drawing."""

    title: str
    low: float
    high: float
    length: float

    def place(self, values: Floats) -> Floats:
        return np.round((values - self.low) / ((self.high - self.low) or 1) * self.length, 1)

    def ticks(self, least_step: float = 0) -> list[tuple[float, str]]:
        """Where round values lie, and their text."""
        rough = max(((self.high - self.low) or 1) / MAX_TICKS, least_step)
        steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
        step = steps[steps >= rough][0]
        values = step * np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1)
        return [(float(x), f"{v:zg}") for x, v in zip(self.place(values), values, strict=True)]


@dataclass(frozen=True)
class Chart:
    """Axes, and the SVG path of a filled outline whose y points up."""

    title: str
    x: Axis
    y: Axis
    path: str
    counts: bool


def _steps(title: str, x_title: str, y_title: str, edges: Floats, heights: Floats) -> Chart:
    x = Axis(x_title, float(edges[0]), float(edges[-1]), WIDTH)
    y = Axis(y_title, 0, 1.05 * float(heights.max()) or 1, HEIGHT)
    corners = zip(y.place(heights), x.place(edges[1:]), strict=True)
    path = "M0 0" + "".join(f"V{top:g}H{right:g}" for top, right in corners) + "V0Z"
    return Chart(title, x, y, path, counts=heights.dtype.kind == "i")


def histogram(title: str, x_title: str, values: Floats) -> Chart | None:
    """The number of pores by ``values``, from zero up; None if no value is known."""
    values = values[np.isfinite(values)]
    if not values.size:
        return None
    bins = int(np.clip(2 * np.sqrt(values.size), 8, MAX_BINS))
    counts, edges = np.histogram(values, bins, (0, float(values.max()) or 1))
    return _steps(title, x_title, "Pores", edges, counts)


def profile(x_title: str, step: float, shares: Floats) -> Chart:
    edges = step * (np.arange(len(shares) + 1) - 0.5)
    return _steps("Porosity by slice", x_title, "Porosity, %", edges, 100 * np.nan_to_num(shares))


def _data_address(pixels: Floats) -> str:
    png = imageio.imwrite("<bytes>", pixels.astype(np.uint8), extension=".png")
    return "data:image/png;base64," + base64.b64encode(png).decode()


def slice_pictures(grey: Floats, part: Booleans, pores: Booleans, opened: Booleans) -> list[str]:
    """A slice as it is, and with the air and the pores coloured, as PNG data addresses."""
    grey = grey.astype(float)
    known = np.isfinite(grey)
    low, high = np.percentile(grey[known], (0.1, 99.9)) if known.any() else (0, 1)
    shade = np.clip((np.where(known, grey, low) - low) / ((high - low) or 1), 0, 1)
    plain = np.repeat(255 * shade[..., None], 3, axis=2)
    marked = plain.copy()
    for where, colour in ((~part, AIR_COLOUR), (pores, CLOSED_COLOUR), (opened, OPEN_COLOUR)):
        marked[where] = 0.2 * plain[where] + 0.8 * np.array(colour)
    return [_data_address(plain), _data_address(marked)]
