"""Between a system in scaled units and the ``LinearModel`` that users see."""

from __future__ import annotations

from typing import Any

import numpy as np

from excite_solvers.estimation.accuracy import Accuracy
from excite_solvers.estimation.data import Data, Scaling
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.system import System
from excite_solvers.results import LinearModel, Pole, Response
from excite_solvers.schema import Complexes, Floats


def linear_model(
    system: System,
    data: Data,
    accuracy: Accuracy,
    question: Question | None = None,
    std: Floats | None = None,
    **fields: Any,
) -> LinearModel:
    """``fields`` are the rest: ``samples``, ``verdict`` and ``findings``."""
    scaling, n, m = data.scaling, system.order, system.inputs
    A, B, C = system.A.copy(), system.B / scaling.u_scale, scaling.y_scale[:, None] * system.C
    D = system.D * scaling.gain
    x_offset = system.offsets[:n] - B @ scaling.u_center
    y_offset = scaling.y_center + scaling.y_scale * system.offsets[n:] - D @ scaling.u_center
    if question is not None and question.kind == "state":
        assert std is not None
        ratio = scaling.y_scale[:, None] / scaling.y_scale
        A, B = _keeping(A * ratio, question.known_A), _keeping(system.B * scaling.gain, question.known_B)
        x_offset = scaling.y_scale * x_offset + scaling.y_center - A @ scaling.y_center
        C, y_offset = np.eye(n), np.zeros(n)
        fields |= {"A_std": std[:, :n] * ratio, "B_std": std[:, n:] * scaling.gain}
    extra = int(data.delay.sum())
    if extra:
        core, first = B, n
        A, B, C = np.pad(A, (0, extra)), np.pad(B, ((0, extra), (0, 0))), np.pad(C, ((0, 0), (0, extra)))
        x_offset = np.pad(x_offset, (0, extra))
        for j in np.flatnonzero(data.delay):
            line = first + np.arange(data.delay[j])
            A[:n, line[-1]], A[line[1:], line[:-1]] = core[:, j], 1
            B[:n, j], B[first, j] = 0, 1
            first += len(line)
        if "A_std" in fields:
            fields["A_std"], fields["B_std"] = _delayed_std(fields["A_std"], fields["B_std"], data)
    response = Response(
        frequency_hz=accuracy.grid / (2 * np.pi * data.dt),
        value=accuracy.response * scaling.gain,
        error=accuracy.radius * scaling.gain,
    )
    return LinearModel(
        dt=data.dt,
        inputs=list(data.inputs),
        outputs=list(data.outputs),
        A=A,
        B=B,
        C=C,
        D=D,
        x_offset=x_offset,
        y_offset=y_offset,
        order=n,
        delay=data.delay.tolist(),
        poles=described_poles(system.poles, data.dt),
        gain=_gain(system, accuracy) * scaling.gain,
        response=response if m else None,
        accuracy=float(accuracy.stated.max()) if m else None,
        **fields,
    )


def _keeping(matrix: Floats, known: Floats | None) -> Floats:
    return matrix if known is None else np.where(np.isnan(known), matrix, known)


def _delayed_std(A_std: Floats, B_std: Floats, data: Data) -> tuple[Floats, Floats]:
    n, extra, late = len(A_std), int(data.delay.sum()), data.delay > 0
    A_std = np.pad(A_std, (0, extra))
    A_std[:n, n + np.cumsum(data.delay)[late] - 1] = B_std[:, late]
    return A_std, np.pad(B_std * ~late, ((0, extra), (0, 0)))


def _gain(system: System, accuracy: Accuracy) -> Floats:
    """NaN for the entries that an integrator reaches: those that keep rising as the frequency falls."""

    def at(z: float) -> Floats:
        return system.C @ np.linalg.solve(z * np.eye(system.order) - system.A, system.B) + system.D

    if not accuracy.integrates:
        return at(1 + 1e-14)
    near = 1 + 4 * np.abs(1 - system.poles).min() + accuracy.grid[0]
    gain = at(near)
    return np.where(np.abs(gain) > 1.3 * np.abs(at(2 * near - 1)), np.nan, gain)


def described_poles(poles: Complexes, dt: float) -> list[Pole]:
    """Slowest first."""
    described = []
    for pole in poles[np.lexsort((-poles.imag, -np.abs(poles)))]:
        s = np.log(pole) if pole else 0j
        described.append(
            Pole(
                real=pole.real,
                imag=pole.imag,
                frequency_hz=abs(s) / (2 * np.pi * dt) if pole else None,
                damping=-s.real / abs(s) if s else 1.0,
            )
        )
    return described


def scaled_system(model: LinearModel, scaling: Scaling) -> System:
    """The model without its dead-time states, for data in this scaling."""
    n, delay = model.order, np.array(model.delay, dtype=np.int64)
    B = model.B[:n].copy()
    B[:, delay > 0] = model.A[:n, n + np.cumsum(delay)[delay > 0] - 1]
    C = model.C[:, :n] / scaling.y_scale[:, None]
    system = System.of(model.A[:n, :n], B * scaling.u_scale, C, model.D / scaling.gain)
    system.offsets[:n] = model.x_offset[:n] + B @ scaling.u_center
    system.offsets[n:] = (model.y_offset + model.D @ scaling.u_center - scaling.y_center) / scaling.y_scale
    return system
