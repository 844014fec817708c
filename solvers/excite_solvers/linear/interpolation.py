"""Control-oriented identification: a stable model that interpolates time and frequency data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from excite_solvers.errors import Error, InvalidInputError, NotIdentifiableError
from excite_solvers.estimation.batch import HELD_OUT
from excite_solvers.estimation.data import Data, prepare
from excite_solvers.estimation.export import described_poles
from excite_solvers.estimation.finish import Realisation, finish, linear_limit
from excite_solvers.estimation.likelihood import evaluate
from excite_solvers.estimation.simulate import Validation, scored
from excite_solvers.estimation.spectrum import Spectrum, energy, frequency_grid, trapezoid
from excite_solvers.estimation.system import System
from excite_solvers.estimation.verdict import LOOSEST_TRUSTED
from excite_solvers.linear.conditions import Conditions, Interpolated
from excite_solvers.linear.measurements import (
    estimated_conditions,
    impulse_sizes,
    no_conditions,
    raw_conditions,
)
from excite_solvers.linear.pick import frequency_bound, impulse_bound, is_real_point
from excite_solvers.linear.realisation import Order, balanced_truncations, finished
from excite_solvers.linear.stable_fit import reduced, stable_pilot
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method
from excite_solvers.results import Finding, LinearModel, Response, Verdict
from excite_solvers.results.interpolation import Interpolant, InterpolationResult
from excite_solvers.results.linear import LinearResult
from excite_solvers.schema import LARGEST_VALUE, Floats, Strict

MAX_SIZE = 64  # The solver's time grows with the sixth power: about 1 s an entry at 40, and 15 s at 64.
MAX_PAIRS = 16
_RAW_LAGS = 40
_FEWEST_HELD_OUT = 5
_ESTIMATED_LAGS = 8
_ESTIMATED_POINTS = 8

Bound = Annotated[float, Field(ge=0, le=LARGEST_VALUE)]
Values = list[float] | list[list[list[float]]]


class Params(Strict):
    """Parameters of ``interpolation``."""

    order: Order = None
    time_data: Literal["auto", "raw", "estimated", "none"] = Field(
        default="auto",
        description="raw: the first rows of each run, from rest at u = y = 0. estimated: Markov parameters "
        "and frequency points of the whole record, within three standard errors. none: only the response "
        f"given. auto: raw for impulse tests and for records from rest of up to {_RAW_LAGS} rows.",
    )
    lags: int | None = Field(default=None, ge=1, description="Markov parameters to interpolate.")
    noise_bound: Bound | None = Field(
        default=None, description="The largest error of a raw output sample. Default: estimated."
    )
    frequency_hz: list[Annotated[float, Field(ge=0)]] = Field(
        default_factory=list, description="Where the frequency response was measured."
    )
    response_real: Values = Field(
        default_factory=list, description="Its real part: a number, or an (outputs, inputs) matrix, at each."
    )
    response_imag: Values = Field(
        default_factory=list, description="Its imaginary part. A lag's is negative."
    )
    response_bound: Bound = Field(default=0.0, description="The largest modulus of its error.")
    rho: float | None = Field(default=None, ge=0.01, lt=1, description="Prior: no pole lies beyond this.")
    gain: float | None = Field(
        default=None,
        gt=0,
        le=LARGEST_VALUE,
        description="Prior: K, a bound on each entry of the response on the circle of radius rho.",
    )

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if not len(self.frequency_hz) == len(self.response_real) == len(self.response_imag):
            raise ValueError("frequency_hz, response_real and response_imag must be of one length")
        if len(set(self.frequency_hz)) < len(self.frequency_hz):
            raise ValueError("frequency_hz holds a frequency twice; average its measurements")
        if self.time_data == "none" and not self.frequency_hz:
            raise ValueError('time_data "none" needs frequency_hz, response_real and response_imag')
        if self.gain and not self.rho:
            raise ValueError("gain bounds the response on the circle of radius rho, so give rho too")
        return self


def _limit(shape: Shape, params: Params) -> str | None:
    points = len(params.frequency_hz) or (_ESTIMATED_POINTS if params.time_data != "raw" else 0)
    size = (0 if params.time_data == "none" else params.lags or 1) + 2 * points
    if shape.inputs * shape.outputs > MAX_PAIRS or size > MAX_SIZE:
        return (
            f"interpolation takes at most {MAX_PAIRS} pairs of an input and an output, and lags plus twice "
            f"the frequencies may be {MAX_SIZE}. Thin the data, or use atomic, which is also stable."
        )
    return linear_limit(shape, params)


@batch_method("interpolation", params=Params, limit=_limit)
def interpolation(record: Record, params: Params) -> InterpolationResult:
    """Stable model through time and frequency data within noise bounds, with a worst-case error.

    For each entry ``G`` of the (outputs, inputs) response, an SDP finds the least ``K`` such that ``G`` has
    no pole beyond ``rho``, ``|G| <= K`` on that circle, and every datum is met within its bound (Sznaier,
    Control oriented learning in the era of big data, equation 5). The central interpolant follows, and
    ``model`` is that reduced and refined. The SDP takes only tens of data, so a long record enters through
    estimates: see ``time_data``.

    ``error_bound`` needs an impulse test or frequency points round the circle, with ``rho``, ``gain`` and
    the noise bound all given. It is only as true as they are: the least ``K`` is no prior. Raw data are
    taken to start from rest, with no offset. An unstable plant is refused.
    """
    if not record.inputs:
        raise NotIdentifiableError(
            "This method needs at least one input. Name the columns that drive the plant."
        )
    m, p = len(record.inputs), len(record.outputs)
    given = _with_given_points(no_conditions(m, p), params, record.dt, np.ones((p, m)))
    mode = params.time_data if params.time_data != "auto" else "raw" if _suits_raw(record) else "estimated"
    if mode == "estimated":
        return _from_estimates(record, params)

    def solved(lags: int) -> tuple[Conditions, Interpolated, System]:
        conditions = given
        if lags:
            noise = None if params.noise_bound is None else np.full(p, params.noise_bound)
            conditions = raw_conditions(record, lags, noise)
            conditions = _with_given_points(conditions, params, record.dt, np.ones((p, m)))
        gain = None if params.gain is None else np.full((p, m), params.gain)
        found = conditions.interpolate(params.rho, gain)
        return conditions, found, conditions.simplest(found.system, params.order, params.rho or 1 - 1e-9)

    longest, room = max(len(run.y) for run in record.runs), _RAW_LAGS - 2 * len(given.angles)
    lags = min(params.lags or max(room, 1), longest) if mode == "raw" else 0
    conditions, found, system = solved(lags)
    bound = _worst_case(record, params, conditions)
    error = None if bound is None else bound + _distance(system, found.system)
    if lags:
        split = min(lags, longest - int(HELD_OUT * longest))
        validation = _from_rest(record, split, lambda: system if split == lags else solved(split)[2])
        result = _on_priors(record, system, error, mode, validation)
    else:
        result = _on_record(record, system) or _on_priors(record, system, error, mode, None)
    return _result(result, found, np.ones(m), np.ones(p), interpolant_bound=bound, error_bound=error)


def _suits_raw(record: Record) -> bool:
    if impulse_sizes(record) is not None:
        return True
    return record.samples <= _RAW_LAGS and all(
        np.all(np.abs(run.y[0]) <= 0.05 * np.abs(np.nan_to_num(run.y)).max(axis=0)) for run in record.runs
    )


def _with_given_points(conditions: Conditions, params: Params, dt: float, unit: Any) -> Conditions:
    """``unit`` turns the conditions' response into the user's."""
    if not params.frequency_hz:
        return conditions
    angles, shape = 2 * np.pi * dt * np.array(params.frequency_hz), conditions.markov.shape[1:]
    if angles.max() > np.pi * (1 + 1e-9):
        raise InvalidInputError(f"frequency_hz must stay at or below the Nyquist frequency, {0.5 / dt:g} Hz.")
    try:
        real, imag = (np.array(part, dtype=float) for part in (params.response_real, params.response_imag))
        if any(part.shape[1:] != shape and (part.ndim > 1 or shape != (1, 1)) for part in (real, imag)):
            raise ValueError
    except ValueError:
        raise InvalidInputError(
            f"At each frequency, response_real and response_imag need (outputs, inputs) = {shape} values."
        ) from None
    response = (real.reshape(-1, *shape) + 1j * imag.reshape(-1, *shape)) / unit
    response.imag[is_real_point(angles) & (params.response_bound == 0)] = 0
    noise = np.full(response.shape, params.response_bound) / np.abs(unit)
    return replace(conditions, angles=angles, response=response, response_noise=noise)


def _from_estimates(record: Record, params: Params) -> InterpolationResult:
    latest: list[tuple[Interpolated, Data]] = []

    def realise(data: Data) -> Realisation:
        survey, pilot = stable_pilot(data)
        lags = params.lags or min(_ESTIMATED_LAGS, MAX_SIZE - 2 * len(params.frequency_hz))
        conditions = estimated_conditions(data, pilot, lags, _ESTIMATED_POINTS)
        lag = np.exp(-2j * np.pi * data.dt * np.outer(params.frequency_hz, data.delay))[:, None]
        conditions = _with_given_points(conditions, params, data.dt, data.scaling.gain * lag)
        prior = (params.gain or 0) * (params.rho or 1) ** data.delay / data.scaling.gain
        found = conditions.interpolate(params.rho, prior if params.gain else None, min(1 / data.rows, 0.01))
        latest.append((found, data))
        central = found.system
        of_order, values = balanced_truncations(central.A, central.B, central.C, central.D * survey.direct)
        system = reduced(of_order, len(values), data, survey, params.order, params.rho)
        message = 'noise_bound was not used: it bounds raw samples, and time_data is "estimated".'
        unused = [] if params.noise_bound is None else [Finding(code="unused_parameter", message=message)]
        return Realisation(system.A, system.B, system.C, system.D, system.K, unused)

    result = finished(record, realise)
    found, data = latest[-1]
    return _result(result, found, data.scaling.u_scale, data.scaling.y_scale)


def _worst_case(record: Record, params: Params, conditions: Conditions) -> Floats | None:
    """The tighter of the survey's two bounds, where one applies."""
    if not (params.rho and params.gain):
        return None
    bounds, (lags, p, m) = [], conditions.markov.shape
    whole = all(len(run.y) >= lags and not np.isnan(run.y[:lags]).any() for run in record.runs)
    if lags and whole and params.noise_bound is not None and (sizes := impulse_sizes(record)) is not None:
        bounds.append(
            [impulse_bound(params.rho, params.gain, lags, params.noise_bound / size) for size in sizes]
        )
    if len(conditions.angles):
        circle = np.sort(np.concatenate([conditions.angles, -conditions.angles]))
        points = 2 * np.pi / np.diff(circle, append=circle[0] + 2 * np.pi).max()
        if points > 4:  # Unequal spacing counts by its widest gap.
            bounds.append([frequency_bound(params.rho, params.gain, points, params.response_bound)] * m)
    return np.tile(np.min(bounds, axis=0), (p, 1)) if bounds else None


def _distance(one: System, other: System) -> Floats:
    """A bound on the H-infinity norm of each entry of the difference."""
    A = np.block([[one.A, np.zeros((one.order, other.order))], [np.zeros((other.order, one.order)), other.A]])
    B, C, distance = np.vstack([one.B, other.B]), np.hstack([one.C, -other.C]), np.abs(one.D - other.D)
    for i, j in np.ndindex(distance.shape):
        distance[i, j] += 2 * balanced_truncations(A, B[:, [j]], C[[i]], np.zeros((1, 1)))[1].sum()
    return distance


def _on_record(record: Record, system: System) -> LinearResult | None:
    """Judge by the record a model that was not fitted to it, if the record can."""
    scaling = prepare(record).scaling
    scaled = Realisation(
        system.A, system.B * scaling.u_scale, system.C / scaling.y_scale[:, None], system.D / scaling.gain
    )
    try:
        return finish(record, lambda data: scaled, delay=[0] * system.inputs)
    except NotIdentifiableError:
        return None


def _from_rest(record: Record, split: int, trained: Callable[[], System]) -> Validation | None:
    """How a model of each run's first ``split`` rows simulates the rest, if those hold a response."""
    data = prepare(record)
    scaling, runs = data.scaling, np.split(np.arange(data.rows), data.starts[1:])
    # An unknown input spoils all that follows it.
    rows = np.concatenate([run[np.isfinite(data.u[run].cumsum(axis=0)).all(axis=1)][split:] for run in runs])
    u, y = data.u[rows], data.measured[rows]
    if len(rows) < _FEWEST_HELD_OUT or scored(u, y, y, None).fit is None:
        return None
    try:
        system = trained()
    except Error:
        return None
    logged = replace(data, applied=np.nan_to_num(np.concatenate([run.u for run in record.runs])))
    logged = logged.with_outputs(np.zeros_like(data.y))
    rest = np.zeros((len(logged.segments), system.order))
    outputs = evaluate(system, logged, np.eye(system.outputs), rest).prediction[rows]
    return scored(u, y, (outputs - scaling.y_center) / scaling.y_scale, None)


def _on_priors(
    record: Record, system: System, error: Floats | None, mode: str, validation: Validation | None
) -> LinearResult:
    """The result where the data are too few to test the model: only a worst-case bound can earn it trust."""
    grid, delay = frequency_grid([system.poles], 1e6, 64), np.zeros(system.inputs, dtype=np.int64)
    response, accuracy = Spectrum(system, delay, grid).response, None
    if error is not None:
        size, miss = (
            np.sqrt(energy(response, trapezoid(grid, 0, np.pi) / np.pi)),
            np.linalg.norm(error, axis=1),
        )
        accuracy = float(np.max(miss / (size - miss))) if np.all(size > miss) else None
    verdict: Verdict = "trusted" if accuracy is not None and accuracy <= LOOSEST_TRUSTED else "doubtful"
    message = "No data were held out, so the model rests on the priors rho and gain and on the noise bounds."
    findings = [] if validation else [Finding(code="not_validated", message=message)]
    if mode == "raw":
        message = "Only the first rows of each run were used, as a response from rest with no offset."
        findings.append(Finding(code="from_rest", message=message))
    radii = None if error is None else np.broadcast_to(error, response.shape)
    model = LinearModel(
        dt=record.dt,
        inputs=list(record.inputs),
        outputs=list(record.outputs),
        A=system.A,
        B=system.B,
        C=system.C,
        D=system.D,
        x_offset=np.zeros(system.order),
        y_offset=np.zeros(system.outputs),
        order=system.order,
        delay=delay.tolist(),
        poles=described_poles(system.poles, record.dt),
        gain=Spectrum(system, delay, np.zeros(1)).response[0].real,
        response=Response(frequency_hz=grid / (2 * np.pi * record.dt), value=response, error=radii),
        samples=record.samples,
        accuracy=accuracy,
        verdict=verdict,
        findings=findings,
    )
    return LinearResult(
        model=model,
        fit=validation.fit if validation else None,
        output_fit=validation.output_fit if validation else np.full(system.outputs, np.nan),
        verdict=verdict,
        accuracy=accuracy,
        findings=findings,
    )


def _result(
    result: LinearResult, found: Interpolated, u_scale: Floats, y_scale: Floats, **bounds: Floats | None
) -> InterpolationResult:
    central, unit = found.system, y_scale[:, None] / u_scale
    return InterpolationResult(
        **{key: value for key, value in result if key != "kind"},
        interpolant=Interpolant(
            A=central.A, B=central.B / u_scale, C=central.C * y_scale[:, None], D=central.D * unit
        ),
        rho=found.rho,
        gain=found.gain * unit,
        least_gain=found.least_gain * unit,
        **bounds,
    )
