"""The next stretch of input for a rig with no live link: one round of the poster's Algorithm 1."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from excite_solvers.config import MAX_DELAY, Input, ModelConfig, Output, SessionConfig, Size
from excite_solvers.errors import InvalidInputError, NotIdentifiableError
from excite_solvers.estimation.data import interpolated, prepare
from excite_solvers.estimation.finish import linear_limit
from excite_solvers.estimation.identify import identify
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.verdict import Assessment, assess
from excite_solvers.linear.planners import gradient_plan, tople_plan
from excite_solvers.linear.realisation import Order
from excite_solvers.linear.stable_fit import surely_unstable
from excite_solvers.linear.stretch import Room, Stretch
from excite_solvers.online.experiment import Experiment
from excite_solvers.online.messages import MAX_BLOCK_ROWS
from excite_solvers.record import Record
from excite_solvers.registry import batch_method, report_progress
from excite_solvers.results import Finding
from excite_solvers.results.design import DesignResult
from excite_solvers.schema import Floats, Strict

Channel = TypeVar("Channel", Input, Output)

_REPLAYED_ROWS = 50_000
_BLIND_SHARE = 0.05
_MOST_GROWTH = 100.0
# A session's fits take effect after a fixed span of rig time. With ticks this long, that is the next tick.
_LONG_TICK = 1e6


class Params(Strict):
    """Parameters of ``design``."""

    samples: int = Field(default=500, ge=2, le=MAX_BLOCK_ROWS, description="The length of the stretch.")
    planner: Literal["lookahead", "gradient", "tople"] = "lookahead"
    inputs: list[Input] = Field(
        default_factory=list, description="Limits, as in a session. Default: the range in the record."
    )
    outputs: list[Output] = Field(default_factory=list, description="Limits, as in a session.")
    model: ModelConfig = Field(default_factory=ModelConfig)
    order: Order = None
    criterion: Literal["D", "A", "response"] = "D"
    band_hz: tuple[Annotated[float, Field(ge=0)], Size] | None = Field(
        default=None, description="The band that criterion response covers."
    )
    max_norm: Size | None = Field(default=None, description="Keeps |u - center| within this at every tick.")
    rms_norm: Size | None = Field(
        default=None,
        description="The poster's gamma: keeps the root mean square of |u - center| within this.",
    )
    continues: bool = Field(
        default=False,
        description="The stretch follows the record's last row at once. By default it starts from a rig "
        "that has settled at rest, and ends one tick from rest.",
    )
    seed: int = Field(default=0, ge=0, lt=2**63)

    @model_validator(mode="after")
    def _check_criterion(self) -> Self:
        if (self.criterion == "response" or self.band_hz) and self.planner != "lookahead":
            raise ValueError('criterion "response" and band_hz need planner "lookahead"')
        return self


@batch_method("design", params=Params, limit=linear_limit)
def design(record: Record, params: Params) -> DesignResult:
    """The most informative next stretch of input, inside the rig's limits.

    Fits a model to the record, then chooses ``u``, (samples, inputs), to make the most of the expected
    information matrix ``sum z z'``, where ``z`` holds the state and the input (Blanke and Lelarge, Greedy
    identification of linear dynamical systems, Algorithm 1). ``lookahead`` is a session's planner, fed the
    record; ``gradient`` descends on the whole sequence; ``tople`` is the periodic design of Wagenmaker,
    Simchowitz and Jamieson. Play the stretch, add its log to the record, and ask again.

    Input limits always hold. Output limits hold as far as the model does, with a margin of four standard
    deviations: nothing watches the rig, and a plant that is nonlinear beyond the record's range may exceed
    them. While the record gives no model, the input is random, and small if an output has limits.
    """
    config = _session(record, params)
    rng, rest = np.random.default_rng(params.seed), np.array([each.rest for each in config.inputs])
    room = Room(config, interpolated(record.runs[-1].u)[-1] if params.continues else rest, params.rms_norm)
    center, findings = room.limits.center, []
    fallback = room.ramp(room.previous, params.samples)
    wanted = room.middle + room.swing * rng.choice([-1.0, 1.0], (params.samples, len(rest)))
    stretch, share = None, 1.0
    try:
        stretch, assessment = _stretch(record, config, params)
    except NotIdentifiableError as error:
        message = f"The record gives no model yet, so the input is random. {error.detail}"
        if any(each.min is not None or each.max is not None for each in config.outputs):
            share = _BLIND_SHARE
            message += f" The output limits cannot be checked, so the input has {share:.0%} of its range."
        findings.append(Finding(code="no_model", message=message))
    else:
        findings += [*stretch.data.findings, *assessment.findings]
        if assessment.verdict == "insufficient" and stretch.limited.any():
            share = _earned(record, room.swing)
        report_progress(0.4)
        wanted = _planned(record, params, stretch, room, wanted, fallback - center, rng)
    u = room.inputs(wanted)
    u = u if params.continues else room.ending_at_rest(u)
    report_progress(0.8)
    if stretch and (share := min(share, stretch.safe_share(fallback - center, u - center))) < 0.5:
        message = f"To keep the outputs inside their limits, the input is cut to {share:.0%} of the plan."
        findings.append(Finding(code="input_reduced", message=message))
    if share < 1:
        u = np.clip(fallback + share * (u - fallback), room.limits.low, room.limits.high)
        if np.linalg.norm(rest - center) > room.limits.max_norm < np.linalg.norm(u - center, axis=1).max():
            raise InvalidInputError(
                "The output limits need inputs nearer to rest than max_norm allows. Move center toward rest."
            )
    return DesignResult(
        dt=record.dt,
        inputs=list(record.inputs),
        outputs=list(record.outputs),
        planner=params.planner if stretch else "random",
        u=u,
        y=stretch.outputs(u - center) if stretch else None,
        findings=findings,
    )


def _session(record: Record, params: Params) -> SessionConfig:
    if not record.inputs:
        raise InvalidInputError("design needs at least one input. Name the columns that drive the plant.")
    logged = np.concatenate([run.u for run in record.runs])
    given, inputs = _by_name(params.inputs, record.inputs, "inputs"), []
    for name, values in zip(record.inputs, logged.T, strict=True):
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if name not in given and not low < high:
            raise InvalidInputError(
                f"Input {name!r} never moves in the record, so give its min and max in inputs."
            )
        seen = {"name": name, "min": low, "max": high, "rest": 0 if low <= 0 <= high else (low + high) / 2}
        inputs.append(given.get(name, seen))
    watched = _by_name(params.outputs, record.outputs, "outputs")
    norms = [
        norm for norm in (params.max_norm, params.rms_norm if params.planner == "lookahead" else None) if norm
    ]
    planner = {"criterion": params.criterion, "band_hz": params.band_hz, "max_norm": min(norms, default=None)}
    return SessionConfig.parse(
        {
            "dt": record.dt,
            "inputs": inputs,
            "outputs": [watched.get(name, {"name": name}) for name in record.outputs],
            "model": params.model,
            "planner": planner,
            "stop": {},
            "seed": params.seed,
        }
    )


def _by_name(channels: list[Channel], names: tuple[str, ...], key: str) -> dict[str, Channel]:
    """Match limits to the record's channels: by name or, if all are given under other names, in order."""
    found = {channel.name: channel for channel in channels}
    if len(found) == len(channels) and set(found) <= set(names):
        return found
    if len(channels) == len(names) and not set(found) & set(names):
        return dict(zip(names, channels, strict=True))
    raise InvalidInputError(
        f"{key} names {', '.join(each.name for each in channels)}, but the record has {', '.join(names)}. "
        "Give each at most once, under the record's name."
    )


def _stretch(record: Record, config: SessionConfig, params: Params) -> tuple[Stretch, Assessment]:
    model = config.model
    known_A, known_B = (None if each is None else np.array(each, dtype=float) for each in (model.A, model.B))
    if known_A is not None and known_B is not None and np.isfinite(np.hstack([known_A, known_B])).all():
        raise InvalidInputError(
            "model.A and model.B leave nothing to learn. Put null for each unknown entry."
        )
    question = Question(model.kind, known_A, known_B, forgetting=model.forgetting, order=params.order)
    estimate = identify(prepare(record, forgetting=model.forgetting), question)[0]
    assessment, radius = assess(estimate), estimate.fit.system.radius
    if radius > _MOST_GROWTH ** (1 / params.samples):
        if not surely_unstable(estimate):
            raise NotIdentifiableError("The best fit is unstable, which the record does not bear out.")
        raise InvalidInputError(
            f"The model has a pole of size {radius:.4g}, so {params.samples} samples without feedback would "
            "run away. If the plant is unstable, use a live session in dither mode; if not, record more, or "
            "ask for fewer samples."
        )
    return Stretch(estimate, config, params.samples, params.continues), assessment


def _earned(record: Record, swing: Floats) -> float:
    """The share of the ``swing`` that is at most twice what the rig has been seen to bear."""
    logged = np.concatenate([run.u for run in record.runs])
    seen = np.nan_to_num(np.fmax.reduce(logged) - np.fmin.reduce(logged)) / 2
    return float(np.clip(np.min(2 * seen / (swing + 1e-100)), _BLIND_SHARE, 1))


def _planned(
    record: Record,
    params: Params,
    stretch: Stretch,
    room: Room,
    start: Floats,
    at_rest: Floats,
    rng: np.random.Generator,
) -> Floats:
    """The planner's deviation from center. Of several plans, the best once each is cut to be safe."""
    criterion = stretch.criterion("A" if params.criterion == "A" else "D")

    def made_safe(u: Floats) -> Floats:
        return at_rest + max(stretch.safe_share(at_rest, u), 1e-3) * (u - at_rest)

    def cost(u: Floats) -> float:
        return criterion.after(stretch.regressors(made_safe(u)))

    if params.planner == "lookahead":
        # So far ahead, a session's own margins can be wider than a fit of the whole record needs.
        blocks = [
            _lookahead(record, params, stretch, watch) for watch in {False, bool(stretch.limited.any())}
        ]
        return min((u - room.limits.center for u in blocks), key=cost)
    # A limit on the norm treats all inputs alike. Otherwise each counts by its own range.
    units = np.full_like(room.swing, room.swing.min()) if params.max_norm or params.rms_norm else room.swing
    norm = min(room.rms_norm or np.inf, room.limits.max_norm)
    power = min(np.sum((room.swing / units) ** 2) / 2, (norm / units[0]) ** 2)
    wave = tople_plan(stretch.regressors, criterion, power, rng, units=units, with_mean=False)
    # TOPLE limits power, not peaks. Under a limit on peaks, clipping them can buy more than it bends.
    periodic = min((room.allowed(room.filled(wave, drive)) for drive in (1, 1.5, 2.5, 5, 20)), key=cost)
    if params.planner == "tople":
        return periodic
    usage = stretch.usage(at_rest)
    plans = (
        gradient_plan(stretch.regressors, criterion, made_safe(u), room.allowed, units=units, limited=usage)
        for u in (room.allowed(start), periodic)
    )
    return min(plans, key=cost)


def _lookahead(record: Record, params: Params, stretch: Stretch, watch_outputs: bool) -> Floats:
    """Feed the record to a session's state machine, and ask it for the next block."""
    config, m, p = stretch.config, len(record.inputs), len(record.outputs)
    rows = np.vstack([part for run in record.runs for part in (np.full((1, m + p), np.nan), np.hstack(run))])
    rows, changes = rows[1:][-_REPLAYED_ROWS:], dict[str, Any](dt=_LONG_TICK, max_missed=1_000_000)
    if not params.continues:
        # A session that has long been idle starts softly again. It need not know of the record's idle end.
        moving = np.flatnonzero((rows[1:, :m] != rows[:-1, :m]).any(axis=1))
        if watch_outputs and len(moving):
            rows = rows[: moving[-1] + 50]
        # The planner predicts through its delay with the last input held, and so finds the rig at rest.
        rows = np.vstack([rows, np.append(stretch.limits.rest, np.full(p, np.nan))])
        changes["delay"] = int(
            min(MAX_DELAY, 5 / max(1 - stretch.fit.system.radius, 1e-3) + stretch.data.delay.max())
        )
    band = config.planner.band_hz and tuple(edge * record.dt / _LONG_TICK for edge in config.planner.band_hz)
    changes["planner"] = config.planner.model_copy(update={"band_hz": band})
    lenient = {"trip_samples": 1_000_000} if watch_outputs else {"min": None, "max": None}
    changes["outputs"] = [each.model_copy(update=lenient) for each in config.outputs]
    experiment, seq = Experiment(config.model_copy(update=changes)), 0
    # The last rows go alone, so that the fit of those before them is due when the inputs are asked for.
    for block in *np.array_split(rows[:-2], len(rows) // MAX_BLOCK_ROWS + 1), rows[-2:]:
        experiment.block(seq, block[:, m:], block[:, :m], next=0)
        seq += len(block)
    reply = experiment.block(seq, None, None, next=params.samples)
    if reply.state != "running":
        raise InvalidInputError(f"A session would have ended on this record: {experiment.reason}.")
    return reply.u
