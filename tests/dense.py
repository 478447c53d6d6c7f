"""Dense matrices on tiny periodic grids, built entry by entry: the tests' independent truth."""

import numpy as np


def convolution_matrix(kernel, shape):
    """Periodic convolution with an odd-sized (Z, Y, X) kernel."""
    matrix = np.zeros((np.prod(shape),) * 2)
    index = np.arange(len(matrix)).reshape(shape)
    for tap in np.ndindex(kernel.shape):
        shift = np.array(tap) - np.array(kernel.shape) // 2
        np.add.at(matrix, (index.ravel(), np.roll(index, shift, (0, 1, 2)).ravel()), kernel[tap])
    return matrix


def coupling_tensor(neighbourhood, shape):
    """(K, K, N, N): what class k at one pixel gains from class l at another."""
    total = 0
    for profiles, links in zip(neighbourhood.rings, neighbourhood.links, strict=True):
        ring = np.einsum("z,y,x->zyx", *profiles)
        ring[tuple(np.array(ring.shape) // 2)] = 0
        total = total + np.multiply.outer(links, convolution_matrix(ring / ring.sum(), shape))
    return total
