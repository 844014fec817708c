"""The worth of an input: what it teaches now, plus what the motion that it leaves behind will teach.

With W the gradient of the criterion at the information matrix M, and T the working model's transition,
that is ``w'Q w`` for ``Q = sum of g^k T'^k W T^k``. Only the command's rows of Q are needed: one impulse
response forward and one adjoint pass back, for each input.
"""

from __future__ import annotations

import numpy as np

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.dynamics import drive, pull_back, respond
from excite_solvers.online.kernels.rls import absorb, assign, dot, inverse_transposed
from excite_solvers.online.kernels.state import Model, Rig
from excite_solvers.schema import Floats

DISCOUNT_OVER_REACH = 0.28  # 0.99 a tick over 128 ticks.


@kernel
def group_information(model: Model, R: Floats, group: int) -> tuple[Floats, Floats]:
    """``B = R J`` for each of a group's outputs, stacked, and ``T^-T`` where ``T'T = B'B``."""
    jacobian = model.jacobian[group]
    outputs, nz, parameters = jacobian.shape
    stacked, factor = np.zeros((outputs * nz, parameters)), np.zeros((parameters, parameters))
    row = np.zeros(parameters)
    for o in range(outputs):
        for i in range(nz):
            for j in range(i, nz):
                entry = R[i, j]
                for k in range(parameters):
                    stacked[o * nz + i, k] += entry * jacobian[o, j, k]
            assign(row, stacked[o * nz + i])
            absorb(factor, row, 1.0)
    return stacked, inverse_transposed(factor, parameters)


@kernel
def _whitened_gradient(model: Model, R: Floats) -> Floats:
    """``R W R'``: in these coordinates M is the identity, so nothing is badly scaled."""
    nz = model.nz
    gradient = np.zeros((nz, nz))
    for group in range(len(model.jacobian)):
        stacked, root = group_information(model, R, group)
        basis = np.dot(stacked, root.T)
        weighted = basis if len(model.loss) == 0 else np.dot(basis, np.dot(np.dot(root, model.loss), root.T))
        rows = 0.0 if len(model.group_of) else 1.0
        for member in model.group_of:
            rows += member == group
        for first in range(0, len(basis), nz):
            share = np.dot(weighted[first : first + nz], basis[first : first + nz].T)
            for i in range(nz):
                for j in range(nz):
                    gradient[i, j] += rows * share[i, j]
    trace = 1e-300
    for i in range(nz):
        trace += gradient[i, i]
    for i in range(nz):
        for j in range(nz):
            gradient[i, j] *= (1 - model.explore) / trace
        gradient[i, i] += model.explore / nz
    return gradient


@kernel
def steer(rig: Rig, model: Model, R: Floats, gain: Floats) -> None:
    """Write the command's rows of Q into ``gain``, for the information in ``R``."""
    theta, nz, reach = model.theta[0], model.nz, model.reach
    m, size = gain.shape
    impulses = np.zeros((m * reach, nz))
    for i in range(m):
        w = np.zeros(size)
        w[model.command_at + i] = 1.0
        for k in range(reach):
            drive(model, w)
            for j in range(nz):
                impulses[i * reach + k, j] = w[j]
            respond(model, theta, w)
            w[model.command_at + i] *= model.decay[i]
    root = inverse_transposed(R, nz)
    whitened = np.dot(impulses, root.T)
    worth = np.dot(np.dot(whitened, _whitened_gradient(model, R)), root)

    # An estimate that is unstable is discounted by its own growth, so that the sum stays finite.
    early = late = 1e-300
    for n in range(m * reach):
        if n % reach < reach // 2:
            early += dot(whitened[n], whitened[n])
        else:
            late += dot(whitened[n], whitened[n])
    discount = (DISCOUNT_OVER_REACH / max(1.0, late / early) ** 2) ** (1 / reach)

    usual, on_z, on_y = np.zeros(m), np.zeros(nz), np.zeros(len(theta))
    for i in range(m):
        usual[i] = rig.actuators[i].mean - rig.rest[i]
    for i in range(m):
        a = gain[i]
        a.fill(0.0)
        weight = discount**reach
        for k in range(reach - 1, -1, -1):
            weight /= discount
            for j in range(nz):
                on_z[j] = weight * worth[i * reach + k, j]
            on_y.fill(0.0)
            pull_back(model, theta, usual, a, on_z, on_y)
