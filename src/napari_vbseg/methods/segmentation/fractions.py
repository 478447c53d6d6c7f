"""The partial-volume fractions of a result, whole or tile by tile."""

from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Floats, Integers, is_dask
from ...core.validation import as_volume, checked_spacing
from ...estimate.partial_volume.fit import PartialVolume
from ...estimate.partial_volume.scan import scan_of
from ...estimate.preprocessing import coupling_of
from ...operators.psf import effective_sigmas, gaussian_psf
from ..inputs import Setup

# Larger arrays are worked through in blocks of this many voxels.
BLOCK_VOXELS = 2**21
# A block sees this many voxels beyond the blur's reach, for the classes' local levels.
HALO = 12
# Along each axis, an equally concentrated Gaussian peaks 1.41 times as high as a box.
FLAT_TOP = 1.3


def _is_flat_topped(psf: Floats) -> bool:
    """Whether an estimated PSF is a box or a disc, which no Gaussian should replace."""
    like = gaussian_psf(effective_sigmas(psf).tolist())
    return bool(like.max() > FLAT_TOP**psf.ndim * psf.max())


def _of_block(
    means: Floats, psf: Floats, coupling: Floats, is_psf_given: bool, block: Floats
) -> Floats:
    source, labels, residual = map(as_volume, block)
    numbers = np.arange(1, len(means) + 1)
    fractions = (labels == numbers.reshape(-1, 1, 1, 1)).astype(np.float32)
    present = np.array([k for k in np.argsort(means) if fractions[k].any()])
    # A run leaves no residual at a voxel that it ignored.
    observed = np.isfinite(source) & ((residual != 0) | (labels == 0))
    if len(present) > 1 and observed.any():
        ranks = np.zeros(len(means) + 1, int)
        ranks[present + 1] = numbers[: len(present)]
        arrays = source, observed, ranks[labels.astype(int)]
        scan = scan_of(*arrays, means[present], as_volume(psf), coupling, is_psf_given)
        fractions[present] = PartialVolume(scan).shares * (labels > 0)
    return fractions.reshape(-1, *block.shape[1:])


def fractions_of(
    fields: tuple[Floats, Integers, Floats],
    means: Floats,
    psf: Floats,
    setup: Setup,
) -> Floats:
    """``fields`` are a result's source, labels and residual. If lazy, so is the answer."""
    shape, is_lazy = fields[0].shape, is_dask(fields[1])
    spacing = checked_spacing(setup.spacing, len(shape))
    coupling = coupling_of(spacing, (1, *shape)[-3:], setup.by_plane)
    solve = partial(_of_block, means, psf, coupling, setup.psf is not None or _is_flat_topped(psf))
    if not is_lazy and fields[1].size <= 2 * BLOCK_VOXELS:
        return solve(np.array(fields, np.float32))
    import dask.array as da

    stack: Any = da.stack(list(fields)).astype(np.float32)
    stack = stack.rechunk((-1, *[round(BLOCK_VOXELS ** (1 / len(shape)))] * len(shape)))
    depth = (0, *np.minimum(np.array(psf.shape) // 2 + HALO, shape).tolist())
    padded = da.overlap.overlap(stack, depth, "none")
    solved = padded.map_blocks(solve, chunks=((len(means),), *padded.chunks[1:]), dtype=np.float32)
    fractions = da.overlap.trim_overlap(solved, depth, "none")
    return fractions if is_lazy else fractions.compute(callbacks=[])
