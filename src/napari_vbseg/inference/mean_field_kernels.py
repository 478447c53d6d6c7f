"""The per-pixel work of the variational updates, fused row by row in float32.

Fields of the classes are (K, Z, Y, X). Equation numbers are those of docs/model.md.
"""

import numpy as np

from ..backend import bare_kernel, columns, fast_exp, fast_log, kernel, rows, scratch, store_sum
from ..core.arrays import Floats
from ..models.mixture import LOGIT_FLOOR

ONE, HALF, ZERO = np.float32(1), np.float32(0.5), np.float32(0)
# The most that a class may gain on the others in one step. Beyond it, the damping that was
# computed for the old probabilities no longer holds.
LOGIT_STEP = np.float32(2)

# Columns of the sums that `moments` keeps for each row and class.
COUNT, NEGENTROPY, SQUARES, SPREAD, LOG_GAIN, SENSED = range(6)


@bare_kernel
def scaled(first: int, last: int, fields: Floats, factor: Floats, out: Floats) -> None:
    """Each class's field times one that they share."""
    classes, _, height, width = fields.shape
    for row in rows(first, last):
        z, y = divmod(row, height)
        for k in range(classes):
            for x in columns(width):
                out[k, z, y, x] = fields[k, z, y, x] * factor[z, y, x]


@bare_kernel
def weigh(
    first: int, last: int, data: Floats, weight: Floats, predicted: Floats, squares: Floats
) -> None:
    """Turn what is ``predicted`` into the weighted residual, and sum each row's ``squares``."""
    _, height, width = data.shape
    for row in rows(first, last):
        z, y = divmod(row, height)
        g, w, out, total = data[z, y], weight[z, y], predicted[z, y], ZERO
        for x in columns(width):
            residual = g[x] - out[x]
            out[x] = w[x] * residual
            total += out[x] * residual
        store_sum(squares, row, total)


@kernel
def moments(
    first: int,
    last: int,
    logits: Floats,
    offsets: Floats,
    levels: Floats,
    class_variance: Floats,
    gram_diagonal: Floats,
    sharpness: np.float32,
    probability: Floats,
    mean: Floats,
    variance: Floats,
    sums: Floats,
) -> None:
    """q(z), the mean and variance of f (6), and the sums that the free energy needs."""
    classes, _, height, width = logits.shape
    scale, log_total = scratch(width, np.float32), scratch(width, np.float32)
    for row in rows(first, last):
        z, y = divmod(row, height)
        d, f, spread_f = gram_diagonal[z, y], mean[z, y], variance[z, y]
        for x in columns(width):
            scale[x] = f[x] = spread_f[x] = ZERO
        for k in range(classes):
            q, logit = probability[k, z, y], logits[k, z, y]
            for x in columns(width):
                q[x] = fast_exp(logit[x])
                scale[x] += q[x]
        for x in columns(width):
            log_total[x] = fast_log(scale[x])
            scale[x] = ONE / scale[x]
        for k in range(classes):
            q, e, m = probability[k, z, y], offsets[k, z, y], levels[k, z, y]
            for x in columns(width):
                q[x] *= scale[x]
                f[x] += q[x] * (m[x] + e[x])
        for k in range(classes):
            q, e, m, v = probability[k, z, y], offsets[k, z, y], levels[k, z, y], class_variance[k]
            logit = logits[k, z, y]
            count = negentropy = squares = spread = log_gain = sensed = ZERO
            for x in columns(width):
                gain = ONE + v * sharpness * d[x]
                away = m[x] + e[x] - f[x]
                part = q[x] * (away * away + v / gain)
                spread_f[x] += part
                count += q[x]
                negentropy += q[x] * (logit[x] - log_total[x])
                squares += q[x] * e[x] * e[x]
                spread += q[x] * v / gain
                log_gain += q[x] * fast_log(gain)
                sensed += part * d[x]
            for column, total in enumerate((count, negentropy, squares, spread, log_gain, sensed)):
                store_sum(sums[row, k], column, total)


@kernel
def ascend(
    first: int,
    last: int,
    logits: Floats,
    offsets: Floats,
    levels: Floats,
    velocity: Floats,
    probability: Floats,
    label_context: Floats,
    texture_context: Floats,
    mean: Floats,
    variance: Floats,
    gradient: Floats,
    coupling_bound: Floats,
    gram_diagonal: Floats,
    class_variance: Floats,
    class_bias: Floats,
    scalars: tuple[np.float32, np.float32, np.float32, np.float32],
    new_logits: Floats,
    new_offsets: Floats,
    new_velocity: Floats,
    level_gradient: Floats,
) -> None:
    """Move every pixel towards its own optimum (7, 8), damped so that all can move at once (9)."""
    precision, sharpness, step_size, momentum = scalars
    classes, _, height, width = logits.shape
    change = scratch((classes, width), np.float32)
    damping, common = scratch(width, np.float32), scratch(width, np.float32)
    top = scratch(width, np.float32)
    for row in rows(first, last):
        z, y = divmod(row, height)
        d, f, slope = gram_diagonal[z, y], mean[z, y], gradient[z, y]
        for x in columns(width):
            others = precision * np.sqrt(variance[z, y, x]) * coupling_bound[z, y, x]
            own = sharpness * d[x] * variance[z, y, x]
            damping[x] = step_size / (ONE + max(others - own, ZERO))
            common[x], top[x] = ZERO, ZERO

        for k in range(classes):
            q, e, m, v = probability[k, z, y], offsets[k, z, y], levels[k, z, y], class_variance[k]
            around, moved, step = texture_context[k, z, y], new_offsets[k, z, y], change[k]
            towards_level, logit, bias = level_gradient[k, z, y], logits[k, z, y], class_bias[k]
            for x in columns(width):
                towards_level[x] = q[x] * (
                    precision * slope[x] - sharpness * d[x] * (m[x] + e[x] - f[x])
                )
            for x in columns(width):
                tau = sharpness * d[x]
                towards = precision * slope[x] - tau * (m[x] - f[x])
                best = (v * towards + around[x]) / (ONE + v * tau)
                moved[x] = e[x] + damping[x] * (best - e[x])
            for x in columns(width):
                tau, away = sharpness * d[x], m[x] + moved[x] - f[x]
                fit = away * (precision * slope[x] - HALF * tau * away)
                prior = moved[x] * (around[x] - HALF * moved[x]) / v
                step[x] = fit + prior - HALF * fast_log(ONE + v * tau) + bias - logit[x]
            for x in columns(width):
                step[x] += label_context[k, z, y, x]
                common[x] += q[x] * step[x]

        for k in range(classes):
            step = change[k]
            for x in columns(width):
                step[x] = damping[x] * (step[x] - common[x])
                top[x] = max(top[x], step[x])
        for x in columns(width):
            damping[x] = ONE / max(ONE, top[x] / (step_size * LOGIT_STEP))
            top[x] = np.float32(-1e30)
        for k in range(classes):
            step, logit, speed = change[k], logits[k, z, y], velocity[k, z, y]
            for x in columns(width):
                step[x] = logit[x] + damping[x] * step[x] + momentum * speed[x]
                top[x] = max(top[x], step[x])
        for k in range(classes):
            step, logit = change[k], logits[k, z, y]
            new, speed = new_logits[k, z, y], new_velocity[k, z, y]
            for x in columns(width):
                new[x] = max(step[x] - top[x], LOGIT_FLOOR)
                speed[x] = new[x] - logit[x]
