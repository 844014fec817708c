"""The linear algebra that the controller methods share."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from excite_solvers.schema import Floats

CHUNK = 4096  # Rows to reduce at a time.


def spectral_radius(matrix: Floats) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def stationary_covariance(A: Floats, noise: Floats) -> Floats:
    """``X = A X A' + noise`` for a stable ``A``, kept well enough conditioned to serve as coordinates."""
    X, power = noise, A
    for _ in range(30):  # Doubling sums positive terms, so unlike a linear solve it ignores the units.
        X, power = X + power @ X @ power.T, power @ power
    return (X + X.T) / 2 + 1e-8 * np.diag(np.diag(X))


def lower_root(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.cholesky(matrix))


def triangular_factor(chunks: Iterable[Floats]) -> Floats:
    """The ``R`` of the QR decomposition of the chunks, stacked, without holding them all at once."""
    factor: list[Floats] = []
    for chunk in chunks:
        factor = [np.asarray(np.linalg.qr(np.vstack([*factor, chunk]), mode="r"))]
    return factor[0]
