"""Modes that no input drives, such as hum, drift or a sensor's filter. They are noise, not the plant."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from excite_solvers.estimation.diagnostics import p_value
from excite_solvers.estimation.estimate import MOST_DRAWS, Estimate
from excite_solvers.estimation.likelihood import started
from excite_solvers.estimation.system import System
from excite_solvers.schema import Bools, Complexes, Floats

UNDRIVEN_LEVEL = 0.01
SLIGHT = 0.02  # Of the energy of an output's response. Close poles have large parts that cancel.


class Separated(NamedTuple):
    """An estimate, given that some of its modes are undriven."""

    system: System
    draws: Floats
    plant: System  # Without those modes.
    undriven: Complexes


def separated(estimate: Estimate, wanted: bool) -> Separated:
    system, draws, n = estimate.fit.system, estimate.draws, estimate.fit.system.order
    whole = Separated(system, draws, system, np.zeros(0, dtype=complex))
    if not wanted or estimate.measures_state or n == 1 or len(draws) >= MOST_DRAWS:
        return whole
    poles, right = np.linalg.eig(system.A)
    if np.linalg.cond(right) > 1e6:
        return whole
    left = np.linalg.inv(right)
    drive, apart = (left @ system.B).astype(complex), poles[:, None] - poles
    coupling = left @ draws[:, :n, :n] @ right / np.where(apart == 0, np.inf, apart)
    changes = left @ draws[:, :n, n:] + coupling @ drive
    energy = np.abs(system.C @ right) ** 2 * np.sum(np.abs(drive) ** 2, axis=1)
    energy /= np.maximum(np.abs(1 - np.abs(poles) ** 2), 0.1)
    slight = (energy < SLIGHT * np.minimum(energy.sum(axis=1), 10 * _energy(system))[:, None]).all(axis=0)
    undriven = np.zeros(n, dtype=bool)
    for k in np.flatnonzero(slight & (poles.imag >= 0)):
        step, rank = _to_zero(drive[[k]], changes[:, [k]])[::2]
        if p_value(float(step @ step), rank) > UNDRIVEN_LEVEL:
            undriven |= (poles == poles[k]) | (poles == poles[k].conjugate())
    if not undriven.any() or undriven.all():
        return whole
    step, fixed, rank = _to_zero(drive[undriven], changes[:, undriven])
    moved = system.copy()
    moved.theta[:, : system.constant] += np.tensordot(step, draws, 1)
    data = estimate.fit.data
    mean = (data.weight * data.covered) @ estimate.fit.states / (data.weight @ data.covered)
    moved.offsets[:] -= (moved.theta - system.theta)[:, :n] @ mean
    # The test above is linearised. The likelihood has the last word.
    check = started(moved, data, estimate.fit.noise, bool(system.K.any()))
    if check is None or p_value(check.cost - estimate.fit.cost, rank) < UNDRIVEN_LEVEL**2:
        return whole
    plant = _without(moved, poles[undriven], mean)
    if plant is None:
        return whole
    return Separated(moved, np.tensordot(np.eye(len(draws)) - fixed, draws, 1), plant, poles[undriven])


def _energy(system: System) -> Floats:
    """Of each output's response over the first ticks."""
    total, state = np.zeros(system.outputs), system.B
    for _ in range(20):
        total, state = total + np.sum((system.C @ state) ** 2, axis=1), system.A @ state
    return total


def _to_zero(values: Complexes, changes: Complexes) -> tuple[Floats, Floats, int]:
    """The least mix of the draws that zeroes ``values``, the projector that it lies in, and its rank."""
    flat = changes.reshape(len(changes), -1)
    left, sizes, right = np.linalg.svd(np.hstack([flat.real, flat.imag]), full_matrices=False)
    kept: Bools = sizes > 1e-8 * sizes[0]
    target = np.concatenate([values.real.ravel(), values.imag.ravel()])
    return (
        -left[:, kept] @ (right[kept] @ target / sizes[kept]),
        left[:, kept] @ left[:, kept].T,
        int(kept.sum()),
    )


def _without(system: System, undriven: Complexes, mean: Floats) -> System | None:
    """Modal truncation. What the dropped states added on average becomes an offset."""
    n, (poles, right) = system.order, np.linalg.eig(system.A)
    dropped = np.zeros(n, dtype=bool)
    dropped[np.abs(poles - undriven[:, None]).argmin(axis=1)] = True
    projector = right[:, ~dropped] @ np.linalg.pinv(right)[~dropped]
    if dropped.sum() != len(undriven) or np.abs(projector.imag).max() > 1e-6:
        return None
    basis = np.linalg.svd(projector.real)[0][:, : n - len(undriven)]
    T = basis.T @ projector.real
    plant = System.of(T @ system.A @ basis, T @ system.B, system.C @ basis, system.D)
    plant.offsets[:] = np.append(
        T @ system.offsets[:n], system.offsets[n:] + system.C @ (mean - basis @ T @ mean)
    )
    return plant
