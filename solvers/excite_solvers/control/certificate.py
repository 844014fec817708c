"""One quadratic Lyapunov function for a whole set of plants: found by an SDP, then checked without it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize_scalar

from excite_solvers import convex
from excite_solvers.control.algebra import (
    lower_root,
    spectral_radius,
    stationary_covariance,
)
from excite_solvers.control.plant_set import PlantSet
from excite_solvers.errors import SolverError
from excite_solvers.schema import Floats

# Far above the rounding of a recheck, and far below any rate that is of use.
LARGEST_RATE = 1 - 1e-8


class Certificate(NamedTuple):
    """A norm of the state, quadratic or weighted peak, that shrinks by ``decay_rate`` at every tick."""

    decay_rate: float
    lyapunov: Floats | None = None
    weights: Floats | None = None


class Candidate(NamedTuple):
    """A solver's answer, not yet checked. The norm is ``|inv(root) x|``; ``shares`` are multipliers."""

    K: Floats
    root: Floats
    shares: Floats
    beta: float


def solve_s_lemma(plants: PlantSet, basis: Floats, K: Floats | None = None) -> Candidate | None:
    """Maximise ``beta`` with ``P - (A + B K) P (A + B K)' >= beta I`` for all plants, and ``P <= I``.

    ``I`` is meant in the coordinates ``x = basis @ x'``. ``K`` is sought too, unless it is given.
    """
    import cvxpy as cp

    scaled, input_scale = plants.in_coordinates(basis)
    n, size = scaled.theta.shape
    lengths = np.linalg.norm(scaled.left, axis=0)
    directions = scaled.left / lengths

    P, beta = cp.Variable((n, n), symmetric=True), cp.Variable()
    a, d = cp.Variable(), cp.Variable(n)
    L = cp.Variable((size - n, n)) if K is None else (K @ basis / input_scale[:, None]) @ P
    V = cp.vstack([P, L])
    moved, doubt = scaled.theta @ V, scaled.right @ V
    decrease = cp.bmat(
        [
            [P - beta * np.eye(n) - directions @ cp.diag(d) @ directions.T, moved, np.zeros((n, size))],
            [moved.T, P, doubt.T],
            [np.zeros((size, n)), doubt, a * np.eye(size)],
        ]
    )
    # Each row of [A B] has its own multiplier; together they must cover the one on the right.
    constraints = [decrease >> 0, cp.diag(d) >> a * np.outer(lengths, lengths), P << np.eye(n)]
    try:
        best = convex.solve(cp.Problem(cp.Maximize(beta), constraints), "The S-lemma inequality")
        root = lower_root(np.asarray(P.value))
    except (SolverError, np.linalg.LinAlgError):
        return None
    if best <= 1e-9:  # P = 0 is always feasible: this is how failure shows.
        return None
    if K is None:
        K = input_scale[:, None] * np.linalg.solve((basis @ np.asarray(P.value)).T, np.asarray(L.value).T).T
    return Candidate(K, basis @ root, lengths**2 / np.maximum(np.asarray(d.value), 1e-14), best)


def recheck(plants: PlantSet, candidate: Candidate) -> Certificate | None:
    """The decay that a candidate's norm proves for every plant of the set, by plain linear algebra.

    In that norm the loop is ``M + F delta G`` with ``|delta| <= 1``, for any positive shares that sum to 1.
    By the S-lemma its gain is at most ``|[M inv(I - G'G / t^2)^(1/2), t F]|`` for any ``t > |G|``.
    """
    K, root = candidate.K, candidate.root
    loop = np.vstack([root, K @ root])
    M = solve_triangular(root, plants.theta @ loop, lower=True)
    F = solve_triangular(root, plants.left, lower=True) / np.sqrt(candidate.shares / candidate.shares.sum())
    _, values, right = np.linalg.svd(plants.right @ loop, full_matrices=False)
    M, F, values = M @ right.T, F * values[0], values / values[0]

    def gain(log_excess: float) -> float:
        t = 1 + np.exp(log_excess)
        return float(np.linalg.norm(np.hstack([M / np.sqrt(1 - (values / t) ** 2), t * F]), 2))

    rate = gain(minimize_scalar(gain, bounds=(-18, 25), method="bounded").x)
    if not rate < LARGEST_RATE:
        return None
    inverse = solve_triangular(root, np.eye(len(root)), lower=True)
    return Certificate(rate, lyapunov=inverse.T @ inverse)


def certify(plants: PlantSet, K: Floats, reach: Floats) -> Certificate | None:
    """A rechecked proof that ``K`` stabilises every plant of the set. ``reach`` only scales the problem."""
    closed = plants.theta @ np.vstack([np.eye(K.shape[1]), K])
    if spectral_radius(closed) >= LARGEST_RATE:
        return None
    for push in (reach, plants.left @ plants.left.T):
        try:
            candidate = solve_s_lemma(plants, lower_root(stationary_covariance(closed, push)), K)
        except np.linalg.LinAlgError:
            continue
        if candidate and (certificate := recheck(plants, candidate)):
            return certificate
    return None
