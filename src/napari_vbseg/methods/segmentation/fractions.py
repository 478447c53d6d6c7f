"""The partial-volume fractions of a result, whole or tile by tile."""

from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Floats, Integers, is_dask
from ...core.validation import as_volume, checked_spacing
from ...estimate.partial_volume import LEVEL_PITCH, class_fractions
from ...estimate.preprocessing import coupling_of
from ..inputs import Setup

# Larger arrays are worked through in blocks of this many voxels.
BLOCK_VOXELS = 2**21


def _of_block(means: Floats, psf: Floats, coupling: Floats, block: Floats) -> Floats:
    source, image, labels, residual, *probabilities = map(as_volume, block)
    # A run leaves no residual at a voxel that it ignored.
    known = (residual != 0) & (labels > 0)
    arrays = source, image, labels.astype(int), np.array(probabilities), known
    return class_fractions(*arrays, means, as_volume(psf), coupling).reshape(-1, *block.shape[1:])


def fractions_of(
    fields: tuple[Floats, Floats, Integers, Floats],
    probabilities: Floats,
    means: Floats,
    psf: Floats,
    setup: Setup,
) -> Floats:
    """``fields`` are a result's source, image, labels and residual. If lazy, so is the answer."""
    shape, is_lazy = fields[0].shape, is_dask(probabilities)
    spacing = checked_spacing(setup.spacing, len(shape))
    solve = partial(_of_block, means, psf, coupling_of(spacing, (1, *shape)[-3:], setup.by_plane))
    if not is_lazy and probabilities[0].size <= 4 * BLOCK_VOXELS:
        return solve(np.concatenate([np.array(fields, np.float32), probabilities]))
    import dask.array as da

    stack: Any = da.stack([*fields, *probabilities]).astype(np.float32)
    stack = stack.rechunk((-1, *[round(BLOCK_VOXELS ** (1 / len(shape)))] * len(shape)))
    depth = (0, *np.minimum(np.array(psf.shape) // 2 + 2 * int(LEVEL_PITCH), shape).tolist())
    padded = da.overlap.overlap(stack, depth, "none")
    solved = padded.map_blocks(solve, chunks=((len(means),), *padded.chunks[1:]), dtype=np.float32)
    fractions = da.overlap.trim_overlap(solved, depth, "none")
    return fractions if is_lazy else fractions.compute(callbacks=[])
