"""The loops over samples, compiled.

``theta = [[A, B, x_offset, K], [C, D, y_offset, 0]]`` acts on ``v = [x, u, 1, e]``, where ``e`` is the
innovation. Parameter ``j`` moves column ``columns[j]`` of theta along ``directions[:, j]``.
"""

from __future__ import annotations

import numpy as np
from numba import njit

from excite_solvers.schema import Floats, Ints

# No reassociation and no "finite only": NaN marks a missing value.
compiled = njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")

CHUNK = 128


@compiled
def _cholesky(matrix: Floats, size: int, ridge: float) -> None:
    """Factor the leading block in place. A column that depends on earlier ones gets an infinite pivot."""
    for j in range(size):
        least = ridge * matrix[j, j]
        for i in range(j, size):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            if i > j:
                matrix[i, j] = total / matrix[j, j]
            else:
                matrix[j, j] = np.sqrt(total) if total > least else np.inf


@compiled
def _product(out: Floats, left: Floats, right: Floats) -> None:
    """``out = left right'``, over as many columns as ``right`` has."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = 0.0
            for k in range(right.shape[1]):
                total += left[i, k] * right[j, k]
            out[i, j] = total


@compiled
def _kalman_step(
    theta: Floats, noise: Floats, y: Floats, P: Floats, work: Floats, joint: Floats, gains: Floats
) -> float:
    """One step of the exact filter while missing outputs leave the state uncertain, by covariance ``P``.

    The rows of ``gains`` become, each acting on the prediction error: the gain of the state, the
    whitening, and the estimate of ``e``. Returns the log determinant of the error's covariance.
    """
    n, p = len(P), len(noise)
    e = theta.shape[1] - p
    # The joint covariance of the next state's error and the output's, then its factor over the outputs seen.
    _product(work, theta, P)
    _product(joint, theta, work)
    factor, cross = np.empty((p, p)), np.empty((n + p, p))
    for j in range(p):
        for i in range(n):
            total = 0.0
            for k in range(p):
                total += theta[i, e + k] * noise[k, j]
            cross[i, j] = total
        for i in range(p):
            cross[n + i, j] = noise[i, j]
            factor[i, j] = joint[n + i, n + j] + noise[i, j] if y[i] == y[i] and y[j] == y[j] else 0.0
    for i in range(n):
        for j in range(n):
            total = joint[i, j]
            for k in range(p):
                total += cross[i, k] * theta[j, e + k]
            P[i, j] = total
    _cholesky(factor, p, 1e-15)
    logdet = 0.0
    for i in range(p):
        if factor[i, i] < np.inf:
            logdet += 2 * np.log(factor[i, i])
        for j in range(p):
            total = 1.0 if i == j else 0.0
            for k in range(i):
                total -= factor[i, k] * gains[n + k, j]
            gains[n + i, j] = total / factor[i, i]
    for i in range(n + p):
        for j in range(p - 1, -1, -1):
            total = 0.0
            for k in range(j + 1):
                total += (cross[i, k] + (joint[i, n + k] if i < n else 0.0)) * gains[n + j, k]
            cross[i, j] = total
        for j in range(p):
            total = 0.0
            for k in range(p):
                total += cross[i, k] * gains[n + k, j]
            gains[i if i < n else i + p, j] = total
    for i in range(n):
        for j in range(i + 1):
            total = P[i, j]
            for k in range(p):
                total -= cross[i, k] * cross[j, k]
            P[i, j] = P[j, i] = total
    return logdet


@compiled
def advance(
    theta: Floats,
    noise: Floats,
    steady: Floats,
    u: Floats,
    y: Floats,
    weight: Floats,
    directions: Floats,
    columns: Ints,
    x: Floats,
    dx: Floats,
    P: Floats,
    trace: Floats,
    jacobian: Floats,
) -> float:
    """Run the filter and its sensitivities ``dx`` over some rows, updating ``x``, ``dx`` and ``P``.

    ``steady`` holds the gains of ``_kalman_step`` for ``P = 0``. Each row of ``trace`` receives the state,
    the prediction, its excess variance and the whitened error; ``jacobian`` receives the derivatives of the
    whitened prediction, one row per output. Returns the weighted log determinants beyond the steady one.
    """
    n, p, m, width = len(x), y.shape[1], u.shape[1], dx.shape[1]
    e = n + m + 1
    v, ahead, error = np.ones(e + p), np.empty(n + p), np.empty(p)
    moved, picked = np.empty((n + p, width)), np.empty(width)
    work, joint, gains = np.empty((n + p, n)), np.empty((n + p, n + p)), steady.copy()
    usual, logdet, has_gain, unsettled = 0.0, 0.0, False, False
    for i in range(p):
        usual -= 2 * np.log(steady[n + i, i])
    for i in range(n):
        unsettled |= P[i, i] != 0
        for j in range(p):
            has_gain |= theta[i, e + j] != 0
    exact = False
    for t in range(len(y)):
        for i in range(n):
            v[i] = trace[t, i] = x[i]
        for i in range(m):
            v[n + i] = u[t, i] if u[t, i] == u[t, i] else 0.0
        for i in range(n + p):
            total = 0.0
            for k in range(e):
                total += theta[i, k] * v[k]
            ahead[i] = total
        lost = False
        for i in range(p):
            seen = y[t, i] == y[t, i]
            lost |= not seen
            error[i] = y[t, i] - ahead[n + i] if seen else 0.0
            trace[t, n + i] = ahead[n + i]
            trace[t, n + p + i] = 0.0
        if lost or unsettled:
            excess = _kalman_step(theta, noise, y[t], P, work, joint, gains) - usual
            exact, unsettled = True, lost and has_gain
            for i in range(p):
                trace[t, n + p + i] = joint[n + i, n + i]
                unsettled |= joint[n + i, n + i] > 1e-4 * noise[i, i]
                if y[t, i] != y[t, i]:
                    excess -= 2 * np.log(steady[n + i, i])
            logdet += weight[t] * excess
            if not unsettled:
                P.fill(0.0)
        elif exact:
            exact = False
            for i in range(n + 2 * p):
                for j in range(p):
                    gains[i, j] = steady[i, j]
        root = np.sqrt(weight[t])
        for i in range(n + 2 * p):
            total = 0.0
            for k in range(p):
                total += gains[i, k] * error[k]
            if i < n:
                x[i] = ahead[i] + total
            elif i < n + p:
                trace[t, 2 * p + i] = root * total
            else:
                v[e + i - n - p] = total
        if width == 0:
            continue
        for j in range(width):
            picked[j] = v[columns[j]]
        for i in range(n + p):
            for j in range(width):
                moved[i, j] = directions[i, j] * picked[j]
            for k in range(0, n - 1, 2):
                a, b = theta[i, k], theta[i, k + 1]
                for j in range(width):
                    moved[i, j] += a * dx[k, j] + b * dx[k + 1, j]
            if n % 2:
                a = theta[i, n - 1]
                for j in range(width):
                    moved[i, j] += a * dx[n - 1, j]
        for i in range(n):
            a = gains[i, 0]
            for j in range(width):
                dx[i, j] = moved[i, j] - a * moved[n, j]
            for k in range(1, p if has_gain else 0):
                a = gains[i, k]
                for j in range(width):
                    dx[i, j] -= a * moved[n + k, j]
        for i in range(p):
            a = root * gains[n + i, 0]
            for j in range(width):
                jacobian[t * p + i, j] = a * moved[n, j]
            for k in range(1, i + 1):
                a = root * gains[n + i, k]
                for j in range(width):
                    jacobian[t * p + i, j] += a * moved[n + k, j]
    return logdet


@compiled
def _eliminate(gram: Floats, size: int) -> None:
    """Gaussian elimination of the first ``size`` unknowns, skipping any that the data do not determine."""
    width = gram.shape[1]
    least = 0.0
    for k in range(size):
        least = max(least, 1e-14 * gram[k, k])
    for k in range(size):
        if not gram[k, k] > least:
            gram[k, k] = np.inf
        for i in range(k + 1, len(gram)):
            share = gram[i, k] / gram[k, k]
            for j in range(k + 1, width):
                gram[i, j] -= share * gram[k, j]


@compiled
def sweep(
    theta: Floats,
    noise: Floats,
    steady: Floats,
    u: Floats,
    y: Floats,
    weight: Floats,
    segments: Ints,
    directions: Floats,
    columns: Ints,
    stride: int,
    initial: Floats,
    trace: Floats,
    gram: Floats,
) -> float:
    """Filter each segment from its row of ``initial``, and sum ``J' [J, error]`` into ``gram``.

    The first ``n`` parameters stand for the initial state. If there are no others, ``initial`` is
    replaced by its least-squares estimate. Otherwise it is eliminated from ``gram``, segment by segment,
    whose ``J' J`` is estimated from one row in ``stride``. With no parameters at all, this only filters.
    """
    n, p, width = initial.shape[1], y.shape[1], len(columns)
    jacobian, kept = np.empty((CHUNK * p, width)), np.empty((CHUNK * p, width))
    x, dx, P = np.empty(n), np.empty((n, width)), np.empty((n, n))
    local, block = np.empty((width, width + 1)), np.empty((width, width))
    slope = np.empty(width)
    logdet = 0.0
    for s in range(len(segments)):
        first, last = segments[s, 0], segments[s, 1]
        dx.fill(0.0)
        P.fill(0.0)
        local.fill(0.0)
        slope.fill(0.0)
        for i in range(n):
            x[i] = initial[s, i]
            if width:
                dx[i, i] = 1.0
        held = 0
        for a in range(first, last, CHUNK):
            b = min(a + CHUNK, last)
            logdet += advance(
                theta, noise, steady, u[a:b], y[a:b], weight[a:b], directions, columns,
                x, dx, P, trace[a:b], jacobian,
            )  # fmt: skip
            if width == 0:
                continue
            memory = 0.0
            for i in range(n):
                for j in range(n):
                    memory = max(memory, abs(dx[i, j]))
                    if abs(dx[i, j]) < 1e-30:  # Subnormal numbers are slow.
                        dx[i, j] = 0.0
            done = b == last or (width == n and memory < 1e-10)
            for t in range(a, b):
                # The golden ratio spreads the rows kept evenly, in step with no periodic input.
                keep = stride == 1 or (t * 0.6180339887498949) % 1.0 * stride < 1.0
                for i in range(p):
                    row, error = (t - a) * p + i, trace[t, n + 2 * p + i]
                    for j in range(width):
                        slope[j] += jacobian[row, j] * error
                    if keep:
                        for j in range(width):
                            kept[held, j] = jacobian[row, j]
                        held += 1
                if held == len(kept) or (held and done and t == b - 1):
                    np.dot(kept[:held].T, kept[:held], block)
                    held = 0
                    for i in range(width):
                        for j in range(width):
                            local[i, j] += stride * block[i, j]
            if done:
                break
        if width == 0:
            continue
        for j in range(width):
            local[j, width] = slope[j]
        _eliminate(local, n)
        if width == n:
            for i in range(n - 1, -1, -1):
                total = local[i, n]
                for k in range(i + 1, n):
                    total -= local[i, k] * slope[k]
                slope[i] = total / local[i, i]
                initial[s, i] += slope[i]
        for i in range(n, width):
            for j in range(n, width + 1):
                gram[i - n, j - n] += local[i, j]
    return logdet


@compiled
def filter_bank(poles: Floats, signals: Floats, segments: Ints, out: Floats) -> None:
    """Pass the past of each signal through a chain of all-pass sections, from rest in each segment.

    ``out[t, k * channels + c]`` is the state of section ``k``. The sections' impulse responses are
    orthonormal, and a pole at zero is a plain lag. NaN counts as zero.
    """
    channels = signals.shape[1]
    state, passing = np.empty((len(poles), channels)), np.empty(channels)
    gains = np.empty(len(poles))
    for k in range(len(poles)):
        gains[k] = np.sqrt(1 - poles[k] ** 2)
    for s in range(len(segments)):
        state.fill(0.0)
        for t in range(segments[s, 0], segments[s, 1]):
            for c in range(channels):
                passing[c] = signals[t, c] if signals[t, c] == signals[t, c] else 0.0
            for k in range(len(poles)):
                for c in range(channels):
                    held = state[k, c] if abs(state[k, c]) > 1e-100 else 0.0
                    out[t, k * channels + c] = held
                    state[k, c] = poles[k] * held + gains[k] * passing[c]
                    passing[c] = gains[k] * held - poles[k] * passing[c]
