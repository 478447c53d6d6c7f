"""The geometry of the report's charts. The template draws them."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Floats

# The plotting area of a chart, in the units of its SVG.
WIDTH, HEIGHT = 360, 170
MAX_TICKS = 5
MAX_BINS = 30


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


def steps(title: str, x_title: str, y_title: str, edges: Floats, heights: Floats) -> Chart:
    x = Axis(x_title, float(edges[0]), float(edges[-1]), WIDTH)
    y = Axis(y_title, 0, 1.05 * float(heights.max()) or 1, HEIGHT)
    corners = zip(y.place(heights), x.place(edges[1:]), strict=True)
    path = "M0 0" + "".join(f"V{top:g}H{right:g}" for top, right in corners) + "V0Z"
    return Chart(title, x, y, path, counts=heights.dtype.kind == "i")


def histogram(title: str, x_title: str, values: Floats) -> Chart | None:
    """The number of defects by ``values``, from zero up; None if no value is known."""
    values = values[np.isfinite(values)]
    if not values.size:
        return None
    bins = int(np.clip(2 * np.sqrt(values.size), 8, MAX_BINS))
    counts, edges = np.histogram(values, bins, (0, float(values.max()) or 1))
    return steps(title, x_title, "Defects", edges, counts)


def profile(x_title: str, step: float, shares: Floats) -> Chart:
    edges = step * (np.arange(len(shares) + 1) - 0.5)
    return steps("Porosity by slice", x_title, "Porosity, %", edges, 100 * np.nan_to_num(shares))
