"""The background of spots, by total variation with an L1 misfit (Chan and Esedoglu, 2005).

That removes every body narrower than a given radius, however bright, and keeps wider ones with
their edges. A mean or a median would leave a rim round each nucleus, which passes for spots.
"""

import numpy as np

from ...backend import bare_kernel, launch
from ...core.arrays import Floats
from ...core.statistics import clipped_sd, median
from ...operators.separable import opened

ITERATIONS = 60
# The primal step starts at this many deviations of the noise a pixel, and ends at the second.
STEPS = (6.0, 0.1)


@bare_kernel
def _ascend(first: int, last: int, image: Floats, flow: Floats, step: np.float32) -> None:
    _, rows, columns = image.shape
    for row in range(first, last):
        z, y = divmod(row, rows)
        own, below = image[z, y], image[z, min(y + 1, rows - 1)]
        down, right = flow[0, z, y], flow[1, z, y]
        for x in range(columns - 1):
            a, b = down[x] + step * (below[x] - own[x]), right[x] + step * (own[x + 1] - own[x])
            length = max(np.sqrt(a * a + b * b), np.float32(1))
            down[x], right[x] = a / length, b / length
        down[-1] = min(max(down[-1] + step * (below[-1] - own[-1]), -1), 1)


@bare_kernel
def _descend(
    first: int, last: int, arrays: Floats, flow: Floats, step: np.float32, pull: np.float32
) -> None:
    _, _, rows, columns = arrays.shape
    for row in range(first, last):
        z, y = divmod(row, rows)
        data, image, ahead = arrays[0, z, y], arrays[1, z, y], arrays[2, z, y]
        # The flow out of the last row is 0, and stands for that into the first.
        down, above, right = flow[0, z, y], flow[0, z, y - 1], flow[1, z, y]
        # The flow from the left is shifted first, so that the main loop vectorises.
        ahead[0] = 0
        for x in range(columns - 1):
            ahead[x + 1] = right[x]
        for x in range(columns):
            gap = image[x] + step * (down[x] - above[x] + right[x] - ahead[x]) - data[x]
            moved = data[x] + gap - min(max(gap, -pull), pull)
            image[x], ahead[x] = moved, 2 * moved - image[x]


def background_of(smooth: Floats, radius: float, noise_sd: float) -> Floats:
    """Each plane without its bodies, bright or dark, of less than this ``radius``."""
    # Bright spots would take many steps to sink, so the start has none.
    side = 2 * round(radius * 0.7) + 1
    start = opened(smooth, side)
    start += median(smooth - start)
    noise_sd = max(noise_sd, clipped_sd((smooth - start).ravel()))
    arrays, flow = (
        np.array([smooth, start, start], np.float32),
        np.zeros((2, *smooth.shape), np.float32),
    )
    for step in (noise_sd * np.geomspace(*STEPS, ITERATIONS)).astype(np.float32):
        launch(_ascend, smooth.shape, arrays[2], flow, np.float32(1 / (8 * step)))
        launch(_descend, smooth.shape, arrays, flow, step, np.float32(2 * step / radius))
    return arrays[1]
