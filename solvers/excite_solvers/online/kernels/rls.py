"""Square-root recursive least squares, by Givens rotations on the triangular factor."""

from __future__ import annotations

import math

import numpy as np

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.state import Fit
from excite_solvers.schema import Floats

# Relative to each column's own spread, so that units do not matter.
RIDGE = 1e-7


@kernel
def dot(a: Floats, b: Floats) -> float:
    """The inner product over the length of ``a``."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def assign(target: Floats, source: Floats) -> None:
    """``target[:] = source[:len(target)]``, which Numba takes seconds to compile."""
    for i in range(len(target)):
        target[i] = source[i]


@kernel
def finite(values: Floats) -> bool:
    return dot(values, values) < math.inf


@kernel
def absorb(R: Floats, row: Floats, keep: float) -> None:
    """Make ``R'R`` into ``keep^2 R'R + row row'``. Overwrites ``row``."""
    n = np.uint64(len(R))  # Unsigned indices spare the check for negative ones, so the loop vectorises.
    for i in range(n):
        pivot = keep * R[i, i]
        size = math.sqrt(pivot * pivot + row[i] * row[i])
        c, s = (pivot / size, row[i] / size) if size > 0 else (1.0, 0.0)
        c_kept, s_kept = c * keep, s * keep
        for j in range(np.uint64(i), n):
            above, new = R[i, j], row[j]
            R[i, j] = c_kept * above + s * new
            row[j] = c * new - s_kept * above


@kernel
def whiten(R: Floats, row: Floats, n: int) -> float:
    """Turn ``row[:n]``, a regressor z, into ``R^-T z``, and subtract its prediction from ``row[n:]``.

    Returns the leverage ``z' M^-1 z``: infinite if z moves in a direction that no row has yet.
    """
    leverage = 0.0
    for i in range(n):
        if R[i, i] == 0:
            leverage += 0.0 if row[i] == 0 else math.inf
            row[i] = 0.0
            continue
        value = row[i] / R[i, i]
        row[i] = value
        leverage += value * value
        for j in range(np.uint64(i + 1), np.uint64(len(row))):
            row[j] -= value * R[i, j]
    return leverage


@kernel
def back_substitute(R: Floats, x: Floats) -> None:
    """Turn ``x`` into ``R^-1 x``, on the leading block of ``R``. Unseen directions get zero."""
    for i in range(len(x) - 1, -1, -1):
        total = x[i]
        for j in range(np.uint64(i + 1), np.uint64(len(x))):
            total -= R[i, j] * x[j]
        x[i] = total / R[i, i] if R[i, i] != 0 else 0.0


@kernel
def inverse_transposed(R: Floats, n: int) -> Floats:
    """``R^-T`` for the leading n x n block."""
    inverse = np.zeros((n, n))
    for i in range(n):
        inverse[i, i] = 1.0
        back_substitute(R, inverse[i, : i + 1])
    return inverse


@kernel
def solve(R: Floats, theta: Floats) -> None:
    """Write the least-squares coefficients of each target into a row of ``theta``."""
    targets, n = theta.shape
    for target in range(targets):
        for i in range(n):
            theta[target, i] = R[i, n + target]
        back_substitute(R, theta[target])


@kernel
def column_norm(R: Floats, column: int, first_row: int) -> float:
    total = 0.0
    for i in range(first_row, column + 1):
        total += R[i, column] ** 2
    return math.sqrt(total)


@kernel
def regularise(fit: Fit, rows: float) -> None:
    """Top up the ridge. It follows the largest spread seen, so forgetting cannot wind the gain up."""
    R, ridge, spread = fit
    for i in range(1, len(R)):
        # Row 0 belongs to the constant: leaving it out centres the column.
        spread[i] = max(spread[i], column_norm(R, i, min(i, 1)) / math.sqrt(max(rows, 1.0)))
        wanted = RIDGE * spread[i] * math.sqrt(rows)
        if i < len(ridge) and ridge[i] < wanted / 2:
            row = np.zeros(len(R))
            row[i] = math.sqrt(wanted**2 - ridge[i] ** 2)
            absorb(R, row, 1.0)
            ridge[i] = wanted


@kernel
def add_row(fit: Fit, row: Floats, keep: float) -> None:
    absorb(fit.R, row, keep)
    for i in range(len(fit.ridge)):
        fit.ridge[i] *= keep
