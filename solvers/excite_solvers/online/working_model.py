"""The layout of the working model, which the planner, the gate and the limits use at every tick.

Its regressor passes each signal through one cascade of all-pass sections, whose states are an orthonormal
(Takenaka-Malmquist) basis. Poles at zero make that a shift register, and the model a plain ARX; slow poles
reach hundreds of ticks back with a few numbers. A measured state needs no filter at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from excite_solvers.config import SessionConfig
from excite_solvers.limits import InputLimits
from excite_solvers.online.kernels.state import MODEL_NOW, Fit, Model
from excite_solvers.online.rig_state import limited_outputs
from excite_solvers.schema import Floats, Ints

SHORTEST_REACH = 128
MEMBERS = 9
# In order of need: a session with many channels takes only the first few.
GENERIC_POLES = (0, 0, 0.6, 0.9, 0, 0.8, 0.97, 0, 0.94, 0.3, 0.985)
STATE_POLES = (0, 0.8, 0.97)
GENERIC_SIZE = 64


@dataclass(frozen=True)
class Layout:
    """``poles`` holds one of each conjugate pair, and is empty if the state is the regressor."""

    poles: Sequence[complex] = ()
    dead_time: Sequence[int] = field(default=())
    reach: int = SHORTEST_REACH


def first_layout(config: SessionConfig) -> Layout:
    # Noisy sensors would bias the plain model, and output limits cannot wait for a review to notice.
    if config.model.kind == "state" and not len(limited_outputs(config)):
        return Layout()
    depth = max(2, GENERIC_SIZE // (len(config.inputs) + len(config.outputs)))
    poles = GENERIC_POLES if config.model.kind == "io" else STATE_POLES
    return Layout(poles=sorted(poles[:depth]))


def depth_of(poles: Sequence[complex]) -> int:
    return sum(2 if pole.imag else 1 for pole in poles)


class _Circuit:
    """Hands out the entries of w, and records the rotations that make one tick of the filters."""

    def __init__(self) -> None:
        self.size = 0
        self.pairs: list[tuple[int, int]] = []
        self.rotations: list[tuple[float, float, float, float]] = []

    def take(self, count: int) -> int:
        self.size += count
        return self.size - count

    def cascade(self, feed: int, first: int, poles: Sequence[complex]) -> None:
        """Filter the entry ``feed`` into the entries from ``first`` on."""
        for pole in poles:
            if pole.imag:
                q = abs(pole) ** 2
                c = 2 * pole.real / (1 + q)
                t, s = np.sqrt(1 - q**2), np.sqrt(1 - c**2)
                self.pairs += [(first + 1, feed), (first, first + 1)]
                self.rotations += [(q, -t, t, q), (c, -s, s, c)]
            else:
                s = np.sqrt(1 - pole.real**2)
                self.pairs.append((first, feed))
                self.rotations.append((pole.real, s, s, -pole.real))
            first += 2 if pole.imag else 1


def new_model(config: SessionConfig, layout: Layout) -> Model:
    """A working model that has seen no data, and plans for its own coefficients."""
    limits, limited = InputLimits(config), limited_outputs(config)
    m, p, dither, plain = len(config.inputs), len(config.outputs), config.mode == "dither", not layout.poles
    y_poles, dead_time = layout.poles or [0j], layout.dead_time or [0] * m
    y_depth, u_depth = depth_of(y_poles), depth_of(layout.poles)
    # Enough for a filtered PID controller, if the sensors are few.
    y_lags, own_lags = ((3, 2) if p <= 8 else (2, 1)) if dither else (0, 0)

    circuit = _Circuit()
    sizes = (1, p * y_depth, m * u_depth, m, int(dither), p * y_lags, m * own_lags, p, p * dither, m, m)
    _, past_y, past_u, u_at, nz, lagged_y, lagged_own, y_at, echo_at, feedback_at, command_at = map(
        circuit.take, sizes
    )
    for o in range(p):
        circuit.cascade(y_at + o, past_y + o * y_depth, y_poles)
        circuit.cascade(echo_at + o, lagged_y + o * y_lags, [0j] * y_lags)
    for i in range(m):
        circuit.cascade(u_at + i, circuit.take(dead_time[i]), [0j] * dead_time[i])
        circuit.cascade(u_at + i, past_u + i * u_depth, layout.poles)
        circuit.cascade(feedback_at + i, lagged_own + i * own_lags, [0j] * own_lags)
    nc, size = y_at - nz, circuit.size

    w, now = np.zeros(size), np.zeros(1, MODEL_NOW)
    w[0], w[nz] = 1, dither
    now["skip"] = 1 if plain else 3
    farthest = np.maximum(limits.high - limits.rest, limits.rest - limits.low)
    horizons = _horizons(dead_time, layout.reach) if len(limited) else np.zeros(0, np.int64)
    members = MEMBERS if len(limited) else 1
    jacobian, group_of, known = _prior(config, nz) if plain else _no_prior(p, nz)
    return Model(
        nz=nz,
        u_at=u_at,
        nc=nc,
        y_at=y_at,
        echo_at=echo_at,
        feedback_at=feedback_at,
        command_at=command_at,
        pairs=np.array(circuit.pairs, np.int64),
        rotations=np.array(circuit.rotations, np.float64),
        decay=np.maximum(0, 1 - limits.max_step / farthest),
        plain=plain,
        known_B=plain and len(group_of) > 0 and not jacobian[..., u_at:].any(),
        # However fast the user forgets, the working model keeps enough rows to be determined.
        keep=float(np.sqrt(max(config.model.forgetting, 1 - 1 / (4 * max(nz, nc) + 32)))),
        settle=1 if plain else min(2 * y_depth, 16),
        reach=layout.reach,
        horizons=horizons,
        jacobian=jacobian,
        group_of=group_of,
        known=known,
        loss=np.diag([0.0] + [1.0] * (nz - 1))
        if plain and config.planner.criterion == "A"
        else np.zeros((0, 0)),
        explore=0.0,
        broadband=0.0,
        draws=np.random.default_rng(config.seed).standard_normal((members - 1, nz, p)),
        now=now,
        origin=np.concatenate([np.full(m, np.nan) if dither else limits.rest, np.full(p, np.nan)]),
        held=np.zeros(p),
        w=w,
        fit=_empty_fit(nz, p),
        controller_fit=_empty_fit(nc, m),
        theta=np.zeros((members, p, nz)),
        feedback=np.zeros((m, nc)),
        gain=np.zeros((m, size)),
        outlook=np.zeros((len(horizons), len(limited), members, size)),
        noise=np.zeros((layout.reach, len(limited))),
        evident=np.zeros((len(limited), m), np.int64),
        shadow=np.zeros(size),
        shadow_theta=np.zeros((p, nz)),
        audit=np.zeros(size),
        audit_theta=np.zeros((p, nz)),
        row=np.zeros(max(nz + p, nc + m)),
    )


def _empty_fit(regressors: int, targets: int) -> Fit:
    size = regressors + targets
    return Fit(np.zeros((size, size)), np.zeros(regressors), np.zeros(size))


def _horizons(dead_time: Sequence[int], reach: int) -> Ints:
    """Every tick just after an input takes effect, and ever sparser beyond."""
    first = min(dead_time)
    sparse = first + np.geomspace(16, reach - first, 32).round()
    dense = [late + np.arange(1, 17) for late in dead_time]
    return np.unique(np.concatenate([sparse, *dense]).clip(1, reach)).astype(np.int64)


def known_entries(config: SessionConfig) -> tuple[Floats, Floats]:
    """The prior on A and on B, with NaN for each unknown entry."""
    m, p = len(config.inputs), len(config.outputs)
    A, B = config.model.A, config.model.B
    return np.array(A or [[None] * p] * p, np.float64), np.array(B or [[None] * m] * p, np.float64)


def _no_prior(p: int, nz: int) -> tuple[Floats, Ints, Floats]:
    return np.eye(nz)[None, None], np.zeros(0, np.int64), np.zeros((p, nz))


def _prior(config: SessionConfig, nz: int) -> tuple[Floats, Ints, Floats]:
    """Rows of ``[offset, A, B]`` with the same unknown entries share one least-squares problem."""
    p = len(config.outputs)
    known = np.hstack([np.full((p, 1), np.nan), *known_entries(config)])
    if np.isnan(known).all():
        return _no_prior(p, nz)
    unknown, group_of = np.unique(np.isnan(known), axis=0, return_inverse=True)
    return unknown[:, None, None, :] * np.eye(nz), group_of.ravel().astype(np.int64), np.nan_to_num(known)
