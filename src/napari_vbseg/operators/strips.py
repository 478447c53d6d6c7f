"""Strips: a few whole rows of one plane, which a kernel takes as one long row.

On the short rows of a volume, starting a vectorised loop would cost more than the loop.
"""

import math

from ..backend import bare_kernel
from ..core.arrays import Shape

# A field's depth, height and width, and the rows in a strip. A plane's last strip may have fewer.
Strips = tuple[int, int, int, int]


def strips_of(shape: Shape, pixels: int, least_rows: int = 1) -> tuple[Strips, tuple[int, int]]:
    """Strips of about so many ``pixels``, and the shape with which to `launch` a kernel on them."""
    depth, height, width = shape
    rows = max(min(pixels // width, height), least_rows, 1)
    return (depth, height, width, rows), (depth * math.ceil(height / rows), rows * width)


@bare_kernel
def strip_at(number: int, strips: Strips) -> tuple[int, int, int, int]:
    """A strip's z and first y, and where it starts and stops in the flattened field."""
    _, height, width, rows = strips
    z, index = divmod(number, (height + rows - 1) // rows)
    y = index * rows
    return z, y, (z * height + y) * width, (z * height + min(y + rows, height)) * width
