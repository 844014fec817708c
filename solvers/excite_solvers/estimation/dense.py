"""Small dense linear algebra, straight from LAPACK: at these sizes NumPy's checks cost more than the work."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from excite_solvers.schema import Complexes, Floats, Ints


def cholesky(matrix: Floats) -> Floats:
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if failed:
        raise np.linalg.LinAlgError("a covariance is not positive definite")
    return np.asarray(factor)


def lower_inverse(factor: Floats) -> Floats:
    return np.asarray(lapack.dtrtri(factor, lower=True)[0])


def whitening(covariance: Floats) -> Floats:
    """The lower-triangular ``W`` with ``W covariance W' = I``."""
    return lower_inverse(cholesky(covariance))


def inverse_root(gram: Floats, ridge: float = 1e-13) -> Floats:
    """``R`` with ``R R' = gram^-1``. A direction without information gets a huge variance, not an error."""
    if len(gram) == 0:
        return gram
    scale = np.sqrt(np.maximum(gram.diagonal(), 1e-60))
    unit = gram / scale / scale[:, None]
    unit.flat[:: len(unit) + 1] += ridge
    try:
        root = whitening(unit).T
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(unit)
        root = vectors / np.sqrt(np.maximum(values, ridge))
    return root / scale[:, None]


def solve(gram: Floats, cross: Floats) -> Floats:
    """``cross gram^-1``: one row of least-squares coefficients for each row of ``cross``."""
    root = inverse_root(gram)
    return (cross @ root) @ root.T


def partial(gram: Floats, kept: Ints, given: Ints) -> Floats:
    """The Gram matrix of the columns ``kept``, less what the columns ``given`` explain."""
    rows = gram[kept]
    explained = rows[:, given] @ inverse_root(gram[given][:, given])
    return rows[:, kept] - explained @ explained.T


def eigenvalues(matrix: Floats) -> Complexes:
    if len(matrix) == 0:
        return np.zeros(0, dtype=complex)
    if not np.isfinite(matrix).all():
        raise np.linalg.LinAlgError("a matrix is not finite")
    real, imaginary, *_ = lapack.dgeev(matrix, compute_vl=False, compute_vr=False)
    return np.asarray(real + 1j * imaginary)


def complement(tall: Floats) -> Floats:
    """An orthonormal basis of what is at right angles to the columns."""
    rows, columns = tall.shape
    square = np.zeros((rows, rows), order="F")
    square[:, :columns], scales, *_ = lapack.dgeqrf(tall)
    return np.asarray(lapack.dorgqr(square, scales)[0][:, columns:])


def gramian(A: Floats, Q: Floats) -> Floats:
    """The sum of ``A'^k Q A^k`` for a stable ``A``, by doubling."""
    for _ in range(18):
        Q = Q + A.T @ Q @ A
        A = A @ A
        if not 1e-12 < np.vdot(A, A) < 1e60:  # Rounding can make the powers of a barely stable A grow.
            break
    return Q


def riccati(F: Floats, G: Floats, Q: Floats) -> Floats:
    """The stabilising solution of ``P = F P (I + G P)^-1 F' + Q``, by doubling."""
    A, unit = F.T, np.eye(len(F))
    for _ in range(30):
        inverse, failed = lapack.dgesv(unit + G @ Q, unit)[2:]
        if failed:
            raise np.linalg.LinAlgError("the Riccati equation has no solution")
        ahead = A @ inverse
        A, G, Q = ahead @ A, G + ahead @ G @ A.T, Q + A.T @ Q @ inverse @ A
        if not 1e-12 < np.vdot(A, A) < 1e100:
            break
    return (Q + Q.T) / 2
