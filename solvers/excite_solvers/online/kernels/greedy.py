"""Algorithm 2 of Blanke and Lelarge: the input that most improves the criterion at this tick."""

from __future__ import annotations

import numpy as np

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.dynamics import drive, respond
from excite_solvers.online.kernels.quadratic import maximise, value_at
from excite_solvers.online.kernels.rls import absorb, assign, back_substitute, dot, finite, whiten
from excite_solvers.online.kernels.state import Model
from excite_solvers.schema import Floats


@kernel
def greedy(
    model: Model, R: Floats, w: Floats, low: Floats, high: Floats, radius: float, Q: Floats, b: Floats
) -> None:
    """Write the quadratic in x whose maximiser is best, where the command is that of ``w`` plus x.

    Adding z to M raises ``log det M`` with ``z'M^-1 z``. It lowers ``tr(L M^-1)`` by the ratio of
    ``z'M^-1 L M^-1 z`` to ``1 + z'M^-1 z``, which Dinkelbach's iteration makes a quadratic too.
    When B is given the input itself teaches nothing, and z is the next state.
    """
    m = len(b)
    n = model.u_at if model.known_B else model.nz
    if model.known_B:
        R = R.copy()
        present = np.zeros(len(R))
        assign(present[:n], w)
        absorb(R, present, 1.0)
    # z is affine in x: row i is its slope along input i, and the last row its value at x = 0.
    whitened, state = np.zeros((m + 1, n)), np.zeros(len(w))
    for i in range(m + 1):
        for j in range(len(w)):
            state[j] = w[j] if i == m else (1.0 if j == model.command_at + i else 0.0)
        drive(model, state)
        if model.known_B:
            respond(model, model.theta[0], state)
        assign(whitened[i], state)
        whiten(R, whitened[i], n)
    for i in range(m):
        b[i] = dot(whitened[i], whitened[m])
        for j in range(m):
            Q[i, j] = dot(whitened[i], whitened[j])
    if len(model.loss) == 0:
        return

    growth_Q, growth_b, growth = Q.copy(), b.copy(), 1 + dot(whitened[m], whitened[m])
    gained, weighted = np.zeros((m + 1, m + 1)), np.zeros(n)
    for i in range(m + 1):
        back_substitute(R, whitened[i])
        for j in range(n):
            weighted[j] = dot(whitened[i], model.loss[j])
        for j in range(i + 1):
            gained[i, j] = gained[j, i] = dot(weighted, whitened[j])
    x, ratio = np.zeros(m), 0.0
    for attempt in range(30):
        for i in range(m):
            b[i] = gained[m, i] - ratio * growth_b[i]
            for j in range(m):
                Q[i, j] = gained[i, j] - ratio * growth_Q[i, j]
        if not (finite(Q.ravel()) and finite(b)):
            return
        maximise(Q, b, low, high, radius, x)
        surplus = value_at(Q, b, x) + gained[m, m] - ratio * growth
        rise = surplus / (value_at(growth_Q, growth_b, x) + growth)
        if attempt > 0 and rise <= 1e-10 * ratio:
            return
        ratio += rise
