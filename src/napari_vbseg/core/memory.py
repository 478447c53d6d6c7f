"""How much of an image can be worked on at once."""

import math

import psutil

# Up to this many pixels an image is solved whole, so that strokes can continue from its state.
# Beyond, tiles keep a segmentation to a quarter of the memory, and a lazy image out of it.
MAX_WHOLE_PIXELS = 8_000_000
# A tile may take this share of the free memory.
MEMORY_SHARE = 0.5


def affordable_pixels(bytes_per_pixel: float, device_bytes: float = math.inf) -> float:
    return MEMORY_SHARE * min(psutil.virtual_memory().available, device_bytes) / bytes_per_pixel
