"""Mixed time and frequency interpolation of one transfer function, in a real, well-scaled form.

The class is: ``G`` analytic in ``|z| > rho``, with ``|G| <= K`` on ``|z| = rho``. The survey's matrix ``M0``
is the Gramian of the interpolation conditions, and too ill-conditioned to invert. A cascade of all-pass
sections gives an orthonormal basis of the same space, in which that Gramian is the identity.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from excite_solvers.schema import Complexes, Floats


class PickBasis:
    """Coordinates ``v`` for the first ``lags`` Markov parameters and the response at distinct ``angles``.

    ``markov @ v`` is ``h_0, h_1, ...`` and ``response @ v`` is ``G(exp(1j * angles))``. A member of the
    class takes those values if and only if ``gain(v) <= K``.
    """

    def __init__(self, rho: float, lags: int, angles: Floats) -> None:
        self.rho = rho
        delay = np.array([[0.0, 1.0], [1.0, 0.0]])
        self.A, self.B, C = _cascade([delay] * lags + [_section(rho, angle) for angle in angles])
        self.size = n = len(self.A)
        self.markov = np.zeros((lags, n))
        self.markov[np.arange(lags), np.arange(lags)] = rho ** np.arange(lags)
        shifts = np.eye(n) - rho * np.exp(-1j * angles)[:, None, None] * self.A
        self.response: Complexes = np.linalg.solve(shifts, self.B[None, :, None])[..., 0]
        # X(v) solves X - A X A' = v B'. Turned by the cross Gramian, which is orthogonal, it is symmetric:
        # its norm then needs two cones of size n, not one of size 2 n.
        self._stein = _stein(np.eye(n)[:, :, None] * self.B, self.A, self.A.T)
        turned = self._stein @ _stein(np.outer(self.B, C), self.A, self.A)
        self._symmetric = ((turned + turned.transpose(0, 2, 1)) / 2).reshape(n, n * n).T
        self._symmetric[np.abs(self._symmetric) < 1e-13] = 0

    def gain(self, v: Floats) -> float:
        """The least ``K`` for which the class holds these values."""
        return float(np.linalg.norm(np.tensordot(v, self._stein, 1), 2))

    def bounded(self, v: Any, gain: Any) -> list[Any]:
        """``gain(v) <= gain`` as cvxpy constraints."""
        X = (self._symmetric @ v).reshape((self.size, self.size), order="C")
        return [gain * np.eye(self.size) - X >> 0, gain * np.eye(self.size) + X >> 0]

    def central_interpolant(self, v: Floats, gain: float) -> tuple[Floats, Floats, Floats, Floats]:
        """``A``, ``B``, ``C``, ``D`` of the member with ``Q = 0``, for ``gain >= self.gain(v) > 0``.

        They are scaled blocks of a contraction, so the bounds on poles and gain hold by construction.
        """
        X = np.tensordot(v, self._stein, 1) / gain
        values, vectors = np.linalg.eigh(np.eye(self.size) - X @ X.T)
        L = vectors[:, values > 1e-10] * np.sqrt(values[values > 1e-10])
        V = np.linalg.pinv(np.column_stack([self.A @ L, self.B])) @ np.column_stack([L, v / gain])
        return self.rho * V[:-1, :-1], self.rho * V[:-1, -1:], gain * V[-1:, :-1], gain * V[-1:, -1:]


def impulse_bound(rho: float, gain: float, lags: int, noise: float) -> float:
    """The worst H-infinity error after a unit impulse. ``gain`` must bound the true plant."""
    return 2 * (lags * noise + gain * rho**lags / (1 - rho))


def frequency_bound(rho: float, gain: float, points: int, noise: float) -> float:
    """The worst H-infinity error from ``points`` equally spaced round the whole unit circle."""
    return 2 * (noise + 2 * gain * rho * np.pi / (points * (1 - rho**2)))


def is_real_point(angles: Floats | float) -> Any:
    return np.abs(np.sin(angles)) < 1e-9


def _section(rho: float, angle: float) -> Floats:
    """An orthogonal ``[[A, B], [C, D]]`` with its poles at ``rho exp(+-1j angle)``."""
    q = rho * rho
    if is_real_point(angle):
        p, s = rho * np.sign(np.cos(angle)), np.sqrt(1 - q)
        return np.array([[p, s], [s, -p]])
    c = 2 * rho * np.cos(angle) / (1 + q)
    s, t = np.sqrt(1 - c * c), np.sqrt(1 - q * q)
    return np.array([[c, -q * s, t * s], [s, q * c, -t * c], [0, t, q]])


def _cascade(sections: list[Floats]) -> tuple[Floats, Floats, Floats]:
    A, B, C, D = np.empty((0, 0)), np.empty(0), np.empty(0), 1.0
    for section in sections:
        a, b, c, d = section[:-1, :-1], section[:-1, -1], section[-1, :-1], section[-1, -1]
        A = np.block([[A, np.zeros((len(A), len(a)))], [np.outer(b, C), a]])
        B, C, D = np.concatenate([B, b * D]), np.concatenate([d * C, c]), d * D
    return A, B, C


def _stein(term: Floats, left: Floats, right: Floats) -> Floats:
    """The sum of ``left^k term right^k``, by doubling."""
    while np.abs(left).max() > 1e-17:
        term = term + left @ term @ right
        left, right = left @ left, right @ right
    return term
