"""The per-pixel work of the variational updates, fused row by row in float32.

Fields of the classes are (K, Z, Y, X), or (K, pixels) where a kernel works on strips. Their levels
come as the arguments of `blend_rows`. Equation numbers are those of docs/model.md.
"""

import math

import numpy as np

from ..backend import bare_kernel, barrier, columns, fast_exp, fast_log, store_sum
from ..core.arrays import Booleans, Floats, Integers
from ..models.mixture import LOGIT_FLOOR
from ..operators.pyramid import Rows, blend_rows
from ..operators.strips import Strips, strip_at

ONE, HALF, ZERO = np.float32(1), np.float32(0.5), np.float32(0)
# The most that a class may gain on the others in one step. Beyond it, the damping that was
# computed for the old probabilities no longer holds.
LOGIT_STEP = np.float32(2)

# Columns of the sums that `moments` keeps for each row and class.
COUNT, NEGENTROPY, SQUARES, SPREAD, LOG_GAIN, SENSED = range(6)
# The rows of scratch that `moments` and `ascend` need. Two more have one for each class.
WORKING_ROWS = 6
# The pixels of a strip. The scratch should fit in the first-level cache.
STRIP = 768


@bare_kernel
def _softmax(logits: Floats, start: int, shares: Floats, scale: Floats) -> None:
    """One strip's probabilities. ``scale`` is left with the inverse of their normaliser."""
    width = len(scale)
    for x in columns(width):
        scale[x] = ZERO
    for k in range(len(logits)):
        q, logit = shares[k], logits[k, start:]
        for x in columns(width):
            q[x] = fast_exp(logit[x])
            scale[x] += q[x]
    for x in columns(width):
        scale[x] = ONE / scale[x]
    for k in range(len(logits)):
        for x in columns(width):
            shares[k, x] *= scale[x]


@bare_kernel
def _level(out: Floats, levels: Rows, k: int, z: int, y: int) -> None:
    """One class's, on the strip that starts at (z, y)."""
    width = levels[0].shape[3]
    barrier()
    for row in range(len(out) // width):
        blend_rows(out[row * width :], levels[0][k], z, y + row, levels[1], levels[2])
    barrier()


@bare_kernel
def moments(
    first: int,
    last: int,
    strips: Strips,
    levels: Rows,
    logits: Floats,
    offsets: Floats,
    gram_diagonal: Floats,
    class_variance: Floats,
    sharpness: np.float32,
    scratch: Floats,
    level: Floats,
    shares: Floats,
    probability: Floats,
    mean: Floats,
    sd: Floats,
    sums: Floats,
) -> None:
    """q(z), the mean and deviation of f (6), and the sums that the free energy needs."""
    for number in range(first, last):
        z, y, start, stop = strip_at(number, strips)
        width, d, f, deviation = stop - start, gram_diagonal[start:], mean[start:], sd[start:]
        log_total, variance = scratch[0, :width], scratch[1]
        for x in columns(width):
            f[x] = variance[x] = ZERO
        _softmax(logits, start, shares, log_total)
        for x in columns(width):
            log_total[x] = -fast_log(log_total[x])
        for k in range(len(logits)):
            q, e, m = probability[k, start:], offsets[k, start:], level[k, :width]
            _level(m, levels, k, z, y)
            for x in columns(width):
                q[x] = shares[k, x]
                f[x] += q[x] * (m[x] + e[x])
        for k in range(len(logits)):
            q, e, m, v = shares[k], offsets[k, start:], level[k], class_variance[k]
            logit = logits[k, start:]
            count = negentropy = squares = spread = log_gain = sensed = ZERO
            for x in columns(width):
                gain = ONE + v * sharpness * d[x]
                away, own = m[x] + e[x] - f[x], v / gain
                part = q[x] * (away * away + own)
                variance[x] += part
                count += q[x]
                negentropy += q[x] * (logit[x] - log_total[x])
                squares += q[x] * e[x] * e[x]
                spread += q[x] * own
                log_gain += q[x] * fast_log(gain)
                sensed += part * d[x]
            for column, total in enumerate((count, negentropy, squares, spread, log_gain, sensed)):
                store_sum(sums[number, k], column, total)
        for x in columns(width):
            deviation[x] = math.sqrt(variance[x])


@bare_kernel
def member_sums(
    first: int,
    last: int,
    labels: Integers,
    observed: Booleans,
    offsets: Floats,
    levels: Rows,
    scratch: Floats,
    sums: Floats,
) -> None:
    """Over each class's observed pixels: their number, offsets, levels and squared levels."""
    classes, _, height, width = offsets.shape
    m = scratch[0]
    for row in range(first, last):
        z, y = divmod(row, height)
        for k in range(classes):
            blend_rows(m, levels[0][k], z, y, levels[1], levels[2])
            count = offset = level = squares = ZERO
            for x in columns(width):
                member = ONE if (labels[z, y, x] == k) & observed[z, y, x] else ZERO
                count += member
                offset += member * offsets[k, z, y, x]
                level += member * m[x]
                squares += member * m[x] * m[x]
            for column, total in enumerate((count, offset, level, squares)):
                store_sum(sums[row, k], column, total)


@bare_kernel
def ascend(
    first: int,
    last: int,
    strips: Strips,
    levels: Rows,
    logits: Floats,
    offsets: Floats,
    earlier_logits: Floats,
    label_context: Floats,
    texture_context: Floats,
    has_texture: bool,
    mean: Floats,
    sd: Floats,
    gradient: Floats,
    coupling_bound: Floats,
    gram_diagonal: Floats,
    class_variance: Floats,
    class_bias: Floats,
    scalars: tuple[np.float32, ...],
    scratch: Floats,
    change: Floats,
    probability: Floats,
    new_logits: Floats,
    new_offsets: Floats,
) -> None:
    """Move every pixel towards its own optimum (7, 8), damped so that all can move at once (9).

    The ``label_context`` is overwritten by the gradient in each class's level (10). Unless the
    model ``has_texture``, the ``texture_context`` is one strip of zeros.
    """
    precision, sharpness, step_size, momentum = scalars
    damping, common, top, tau, slope = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    classes = len(logits)
    for number in range(first, last):
        z, y, start, stop = strip_at(number, strips)
        width, f, deviation = stop - start, mean[start:], sd[start:]
        d, pull, bound = gram_diagonal[start:], gradient[start:], coupling_bound[start:]
        above = scratch[5, :width]
        for x in columns(width):
            tau[x], slope[x] = sharpness * d[x], precision * pull[x]
        for x in columns(width):
            excess = deviation[x] * (precision * bound[x] - tau[x] * deviation[x])
            damping[x] = step_size / (ONE + max(excess, ZERO))
        _softmax(logits, start, probability, common[:width])
        for x in columns(width):
            common[x] = top[x] = ZERO

        for k in range(classes):
            q, e, v, step = probability[k], offsets[k, start:], class_variance[k], change[k]
            around = texture_context[k, start if has_texture else 0 :]
            context, logit, bias = label_context[k, start:], logits[k, start:], class_bias[k]
            moved = new_offsets[k, start:]
            _level(above, levels, k, z, y)
            for x in columns(width):
                above[x] -= f[x]
                best = (v * (slope[x] - tau[x] * above[x]) + around[x]) / (ONE + v * tau[x])
                moved[x] = e[x] + damping[x] * (best - e[x])
            for x in columns(width):
                away = above[x] + moved[x]
                fit = away * (slope[x] - HALF * tau[x] * away)
                prior = moved[x] * (around[x] - HALF * moved[x]) / v
                step[x] = fit + prior - HALF * fast_log(ONE + v * tau[x]) + bias - logit[x]
            for x in columns(width):
                step[x] += context[x]
                common[x] += q[x] * step[x]
                context[x] = q[x] * (slope[x] - tau[x] * (above[x] + e[x]))

        for k in range(classes):
            step = change[k]
            for x in columns(width):
                step[x] = damping[x] * (step[x] - common[x])
                top[x] = max(top[x], step[x])
        for x in columns(width):
            damping[x] = ONE / max(ONE, top[x] / (step_size * LOGIT_STEP))
            top[x] = np.float32(-1e30)
        for k in range(classes):
            step, logit, earlier = change[k], logits[k, start:], earlier_logits[k, start:]
            for x in columns(width):
                step[x] = logit[x] + damping[x] * step[x] + momentum * (logit[x] - earlier[x])
                top[x] = max(top[x], step[x])
        for k in range(classes):
            step, new = change[k], new_logits[k, start:]
            for x in columns(width):
                new[x] = max(step[x] - top[x], LOGIT_FLOOR)
