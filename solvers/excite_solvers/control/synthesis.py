"""Robust LQR by system-level synthesis, for a static gain and for a finite impulse response."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg import eigvals, solve_discrete_lyapunov

from excite_solvers import convex
from excite_solvers.control.algebra import (
    spectral_radius,
)
from excite_solvers.errors import SolverError
from excite_solvers.schema import Floats

Answer = TypeVar("Answer")

LOOSEST_GAMMA = 0.999


class RobustProblem(NamedTuple):
    """Plants ``theta + noise_root @ delta @ doubt`` with ``|delta| <= 1``, and a cost ``W`` on ``[x; u]``.

    The noise has the covariance ``noise_root @ noise_root'``. For unit noise and errors in ``A`` and ``B`` of
    spectral norms ``eA`` and ``eB``, ``doubt`` is ``sqrt(2) diag(eA I, eB I)``.
    """

    theta: Floats  # (n, n + m)
    noise_root: Floats  # (n, n)
    doubt: Floats  # (n + m, n + m)
    W: Floats  # (n + m, n + m)

    def cost_root(self) -> Floats:
        values, vectors = np.linalg.eigh(self.W)
        return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T


def static_gain(problem: RobustProblem, gamma: float) -> tuple[Floats, float] | None:
    """The cheapest gain whose loop through the uncertainty stays within ``gamma``, and its cost bound."""
    import cvxpy as cp

    n, size = problem.theta.shape
    moments = cp.Variable((size, size), symmetric=True)  # [[X, Z'], [Z, W]]
    X, V = moments[:n, :n], moments[:, :n]
    moved, doubt = problem.theta @ V, problem.doubt @ V / gamma
    robust = cp.bmat(
        [
            [X - problem.noise_root @ problem.noise_root.T, moved, np.zeros((n, size))],
            [moved.T, X, doubt.T],
            [np.zeros((size, n)), doubt, np.eye(size)],
        ]
    )
    unit = np.trace(problem.W)
    program = cp.Problem(cp.Minimize(cp.trace(problem.W / unit @ moments)), [moments >> 0, robust >> 0])
    try:
        cost = unit * convex.solve(program, "The robust LQR problem")
        K = np.linalg.solve(np.asarray(X.value), np.asarray(V.value)[n:].T).T
    except (SolverError, np.linalg.LinAlgError):
        return None
    return K, cost / (1 - gamma) ** 2


def static_cost_bound(problem: RobustProblem, K: Floats) -> float | None:
    """The cost that ``K`` cannot exceed on any plant of the set, computed without the SDP.

    It is the nominal cost over ``(1 - g)^2``, with ``g`` the peak gain of the loop through the doubt.
    """
    loop = np.vstack([np.eye(K.shape[1]), K])
    closed, noise = problem.theta @ loop, problem.noise_root @ problem.noise_root.T
    if spectral_radius(closed) >= 1:
        return None
    gain = _peak_gain(closed, problem.noise_root, problem.doubt @ loop)
    nominal = np.trace(loop.T @ problem.W @ loop @ solve_discrete_lyapunov(closed, noise))
    return float(nominal / (1 - gain) ** 2) if gain < 1 else None


def _peak_gain(A: Floats, B: Floats, C: Floats) -> float:
    """Just above the H-infinity norm of ``C inv(z I - A) B``, by the level-set iteration."""
    eye, zero = np.eye(len(A)), np.zeros_like(A)
    size = np.linalg.norm(B) / np.linalg.norm(C)
    B, C = B / np.sqrt(size), C * np.sqrt(size)
    angles, level = np.concatenate([[0, np.pi], np.angle(np.linalg.eigvals(A))]), 0.0
    while True:
        responses = C @ np.linalg.inv(np.exp(1j * angles)[:, None, None] * eye - A) @ B
        peak = float(np.linalg.norm(responses, 2, axis=(1, 2)).max())
        if peak <= level:
            return level
        level = peak * (1 + 1e-7)
        # The response crosses the level only at angles of this pencil's eigenvalues; look between them.
        pencil = (
            np.block([[A, B @ B.T / level], [zero, eye]]),
            np.block([[eye, zero], [C.T @ C / level, A.T]]),
        )
        roots = eigvals(*pencil)
        crossings = np.sort(np.append(np.abs(np.angle(roots[np.isfinite(roots)])), [0, np.pi]))
        angles = (crossings[1:] + crossings[:-1]) / 2


def fir_response(problem: RobustProblem, horizon: int, gamma: float) -> tuple[Floats, float] | None:
    """The cheapest taps ``[Px; Pu]``, (horizon, n + m, n), with loop gain plus tail within ``gamma``.

    The cost bound beside them is recomputed from the taps. The noise must be white of unit covariance.
    """
    import cvxpy as cp

    n, size = problem.theta.shape
    taps, gram = cp.Variable((size, n * horizon)), cp.Variable((n * horizon, n * horizon), symmetric=True)
    peak, moved, doubt = cp.Variable(), problem.theta @ taps, problem.doubt @ taps
    constraints = [
        taps[:n] == cp.hstack([np.eye(n), moved[:, :-n]]),
        cp.bmat([[gram, doubt.T], [doubt, peak * np.eye(size)]]) >> 0,
        peak + cp.sigma_max(moved[:, -n:]) <= gamma,
    ]
    for shift in range(horizon):  # Together these make the Gram matrix's polynomial the constant `peak`.
        blocks = [
            gram[k * n : (k + 1) * n, (k + shift) * n : (k + shift + 1) * n] for k in range(horizon - shift)
        ]
        constraints.append(sum(blocks) == (peak * np.eye(n) if shift == 0 else 0))
    root = problem.cost_root()
    try:
        cost = cp.norm(root / np.linalg.norm(root) @ taps, "fro")
        convex.solve(cp.Problem(cp.Minimize(cost), constraints), "The FIR robust LQR problem")
    except SolverError:
        return None

    found = np.asarray(taps.value).reshape(size, horizon, n).transpose(1, 0, 2).copy()
    tail = np.eye(n)
    for tap in found:  # Make the recursion exact, whatever the solver's tolerance.
        tap[:n] = tail
        tail = problem.theta @ tap
    grid = 256 * horizon  # Between its points, the response exceeds their peak by at most the secant below.
    sampled = np.linalg.norm(np.fft.rfft(problem.doubt @ found, grid, axis=0), 2, axis=(1, 2)).max()
    loop_gain = sampled / np.cos(np.pi * horizon / grid) + np.linalg.norm(tail, 2)
    return (found, float(np.sum((root @ found) ** 2) / (1 - loop_gain) ** 2)) if loop_gain < 1 else None


def search_gamma(solve: Callable[[float], tuple[Answer, float] | None]) -> tuple[Answer, float] | None:
    """The answer with the least cost bound, by golden section. Where there is none, gamma is too small."""
    answers = [solve(LOOSEST_GAMMA)]
    if answers[0] is None:
        return None

    def bound(gamma: float) -> float:
        answers.append(answer := solve(gamma))
        return np.inf if answer is None else answer[1]

    ratio = (np.sqrt(5) - 1) / 2
    low, left, right, high = 0.0, 1 - ratio, ratio, 1.0
    at_left, at_right = bound(left), bound(right)
    for _ in range(9):
        if at_left < at_right:
            high, right, at_right = right, left, at_left
            at_left = bound(left := high - ratio * (high - low))
        else:
            low, left, at_left = left, right, at_right
            at_right = bound(right := low + ratio * (high - low))
    return min((answer for answer in answers if answer), key=lambda answer: answer[1])
