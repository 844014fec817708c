"""A polynomial control law for every polynomial plant that agrees with the data, from a density."""

from __future__ import annotations

from contextlib import suppress
from itertools import product
from math import comb
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from excite_solvers.control.plant_set import NoiseBoundError
from excite_solvers.errors import InvalidInputError, NotIdentifiableError, SolverError
from excite_solvers.nonlinear.density import Certificate, DensityProgramme, loop_gain
from excite_solvers.nonlinear.plant_set import (
    RESOLUTION,
    Row,
    Samples,
    checked_terms,
    consistent_row,
    full_terms,
    least_bound,
)
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method, report_progress
from excite_solvers.results import Finding
from excite_solvers.results.nonlinear import DensityResult
from excite_solvers.schema import Floats, Ints, Strict
from excite_solvers.switched.signals import Signals

MOST_SAMPLES = 100_000
MOST_UNKNOWNS = 75
MOST_SIDE = 9  # Of a Gram matrix: three states to degree 3, or two to degree 5.
_CLEAR_MARGIN = 1e-6
_MOST_LOOP_GAIN = 1.01  # Per tick: 1, and the solver's tolerance.

_Bound = Annotated[float, Field(gt=0)]
_Terms = Annotated[list[list[Annotated[int, Field(ge=0, le=9)]]], Field(min_length=1)]


class DensityParams(Strict):
    noise_bound: _Bound | list[_Bound] | None = Field(
        default=None,
        description="Bound on the error of each state's derivative, in its units a second: one for all, or "
        "one each. Default: twice the least that the data allow.",
    )
    derivative: Literal["auto", "trapezoid", "forward", "measured"] = Field(
        default="auto",
        description="A difference of two samples is the derivative's mean over both (trapezoid) or its "
        "value at the first (forward); auto takes the better fit. With measured, the outputs are the states "
        "and then their derivatives.",
    )
    degree: int | None = Field(default=None, ge=1, le=9, description="Of f. Default: chosen, up to 3.")
    input_degree: int | None = Field(default=None, ge=0, le=4, description="Of g. Default: chosen, 0 or 1.")
    terms: list[_Terms] | None = Field(
        default=None,
        description="In place of the degrees: for each state, the exponents of (x, u) in each term.",
    )
    x_rest: list[float] | None = Field(
        default=None, description="The equilibrium to reach. Default: zero, or else the one nearest the data."
    )
    u_rest: list[float] | None = Field(
        default=None, description="The input that holds x_rest. Default: zero."
    )
    gain_limit: float | None = Field(
        default=None,
        gt=0,
        le=1e4,
        description="Largest coefficient of the law, with each channel at unit spread. Default: 10, raised "
        "to 100 and 1000 if need be.",
    )


def _excess(states: int, degree: int, unknowns: int) -> str | None:
    if comb(states + (degree + 2) // 2, states) - 1 > MOST_SIDE or unknowns > MOST_UNKNOWNS:
        return (
            f"{states} states at degree {degree}, with {unknowns} unknowns, are past the limit: two states "
            f"to degree 5, three to degree 3, {MOST_UNKNOWNS} unknowns. Lower degree, or use s_lemma."
        )
    return None


def _unknowns(states: int, inputs: int, degree: int, input_degree: int) -> int:
    return states * (comb(states + degree, degree) - 1 + inputs * comb(states + input_degree, input_degree))


def _limit(shape: Shape, params: DensityParams) -> str | None:
    if shape.samples > MOST_SAMPLES:
        return f"density_control takes up to {MOST_SAMPLES:,} samples. Use a part of the record."
    states = shape.outputs // 2 if params.derivative == "measured" else shape.outputs
    if params.terms:
        terms = [term for row in params.terms for term in row]
        return _excess(states, max(map(sum, terms)), len(terms))
    degree, input_degree = params.degree or 1, params.input_degree or 0
    return _excess(
        states, max(degree, input_degree + 1), _unknowns(states, shape.inputs, degree, input_degree)
    )


@batch_method("density_control", params=DensityParams, limit=_limit)
def density_control(record: Record, params: DensityParams) -> DensityResult:
    """Polynomial state feedback for a small nonlinear plant, by sums of squares (provisional).

    The plant is ``xdot = f(x) + g(x) u`` with unknown polynomial coefficients, which the samples confine
    to a polytope through ``|xdot - f - g u| <= noise_bound``. We seek ``u = c(x)`` and a density
    ``rho = (x' P x)^-alpha`` with ``div(rho (f + g c)) > 0`` on all of it, so that almost every state
    converges (a reconstruction of [1]_). Takes the whole state as ``y`` (samples, states), and ``u``
    (samples, inputs).

    The certificate is only as true as the terms, the equilibrium and the bound. It is for continuous
    time and unlimited inputs. Without one, the plant may still be stabilisable.

    References
    ----------
    .. [1] Sznaier, Control Oriented Learning in the Era of Big Data, sec. IV, after Dai and Sznaier.
    """
    if not record.inputs:
        raise InvalidInputError("density_control designs a feedback, and needs at least one input.")
    if params.derivative == "measured" and len(record.outputs) % 2:
        raise InvalidInputError(
            "With measured derivatives, the outputs are the states and then one for each."
        )
    signals = Signals.of(record)
    samples, terms, rest, columns, bounds, findings = _first_unrefuted(signals, record.dt, params)
    states = samples.states

    # Time is counted so that the derivatives are of order one.
    pace = float(np.sqrt(np.mean(samples.rates**2)))
    rows = [
        consistent_row(terms[state], columns[state], samples.rates[:, state] / pace, bounds[state] / pace)
        for state in range(states)
    ]
    programme = DensityProgramme(rows)
    # Measured derivatives need not come from ticks at all.
    pulls = None if samples.rule == "measured" else programme.pulls(samples.outermost(rest), record.dt * pace)
    margin, certificate = _search(programme, params.gain_limit, pulls)
    if margin <= _CLEAR_MARGIN:
        message = (
            "No certificate was found: do not apply this law. More data, a lower noise_bound or fewer terms "
            "may give one."
        )
        findings.append(Finding(code="not_certified", message=message))
    elif pulls is not None and (gain := loop_gain(certificate.law, pulls)) > _MOST_LOOP_GAIN:
        message = (
            f"The law is too stiff for a loop at the record's {record.dt:g} s, and no gentler one was "
            f"certified. Update the input at least every {record.dt / gain:.2g} s."
        )
        findings.append(Finding(code="needs_faster_loop", message=message))
    x_scale, u_scale = np.split(samples.scale, [states])
    return DensityResult(
        inputs=list(record.inputs),
        states=list(record.outputs[:states]),
        x_rest=rest[:states],
        u_rest=rest[states:],
        exponents=programme.law_exponents,
        coefficients=u_scale[:, None] * certificate.law / np.prod(x_scale**programme.law_exponents, axis=1),
        P=certificate.P / np.outer(x_scale, x_scale),
        alpha=certificate.alpha,
        certified=margin > _CLEAR_MARGIN,
        margin=margin,
        noise_bound=bounds * x_scale,
        derivative=samples.rule,
        terms=terms,
        theta=[
            row.theta * pace * unit / np.prod(samples.scale**row.terms, axis=1)
            for row, unit in zip(rows, x_scale, strict=True)
        ],
        findings=[*signals.findings, *findings],
    )


class _Assumptions(NamedTuple):
    samples: Samples
    terms: list[Ints]
    rest: Floats
    columns: list[Floats]
    bounds: Floats
    findings: list[Finding]


def _first_unrefuted(signals: Signals, dt: float, params: DensityParams) -> _Assumptions:
    """A term too small for least squares to ask for can still be needed to meet the bound."""
    refusals = []
    for samples, degrees in _structures(signals, dt, params):
        try:
            return _assume(samples, degrees, signals.names, params)
        except (NoiseBoundError, NotIdentifiableError) as refusal:
            refusals.append(refusal)
        if not isinstance(refusals[0], NoiseBoundError):
            break
    raise refusals[0]


def _assume(
    samples: Samples, degrees: tuple[int, int], names: tuple[str, ...], params: DensityParams
) -> _Assumptions:
    states, inputs = samples.states, len(samples.center) - samples.states
    terms, findings = [full_terms(states, inputs, *degrees)] * states, []
    if params.terms is not None:
        terms = checked_terms(params.terms, states, inputs)
    elif None in (params.degree, params.input_degree):
        message = (
            f"The record suggests degree {degrees[0]} and input_degree {degrees[1]}. The certificate does "
            "not cover higher terms, which may rule outside the range of the data."
        )
        findings.append(Finding(code="estimated_degree", message=message))
    rest = _rest(samples, np.unique(np.vstack(terms), axis=0), params, findings)
    columns = [samples.columns(row, (rest - samples.center) / samples.scale) for row in terms]
    return _Assumptions(
        samples, terms, rest, columns, _bounds(samples, columns, names, params, findings), findings
    )


def _structures(signals: Signals, dt: float, params: DensityParams) -> list[tuple[Samples, tuple[int, int]]]:
    """Rules for derivatives with the two degrees, the briefest description of the record first."""
    rules = ("trapezoid", "forward") if params.derivative == "auto" else (params.derivative,)
    readings = [Samples.of(signals, dt, rule) for rule in rules]
    equations, variables = readings[0].nodes.shape[1:]
    states, inputs = readings[0].states, variables - readings[0].states
    if equations < 2 * (variables + 1):
        raise NotIdentifiableError(f"{equations} complete steps are too few. Record longer.")
    choices = list(
        product(
            [params.degree] if params.degree else [1, 2, 3],
            [0, 1] if params.input_degree is None else [params.input_degree],
        )
    )
    choices[1:] = [
        (degree, gain)
        for degree, gain in choices[1:]
        if not _excess(states, max(degree, gain + 1), unknowns := _unknowns(states, inputs, degree, gain))
        and equations >= 2 * unknowns / states
    ]
    return sorted(
        product(readings, choices),
        key=lambda pair: pair[0].misfit(
            full_terms(states, inputs, *pair[1], constant=True), np.zeros(variables)
        ),
    )


def _rest(samples: Samples, terms: Ints, params: DensityParams, findings: list[Finding]) -> Floats:
    """The equilibrium ``(x, u)``, in the user's units."""
    states, zero = samples.states, np.zeros(len(samples.center))
    if params.x_rest is not None or params.u_rest is not None:
        x_rest = zero[:states] if params.x_rest is None else params.x_rest
        u_rest = zero[states:] if params.u_rest is None else params.u_rest
        if (len(x_rest), len(u_rest)) != (states, len(zero) - states):
            raise InvalidInputError(f"x_rest needs {states} values, and u_rest {len(zero) - states}.")
        return np.append(x_rest, u_rest)
    origin, free = -samples.center / samples.scale, np.vstack([zero.astype(np.int64), terms])
    # The user's own terms are powers of the raw values, and say that zero is at rest.
    if params.terms or (
        np.abs(origin).max() < 4 and samples.misfit(terms, origin) <= samples.misfit(free, origin) + 3
    ):
        return zero
    rest = samples.center + samples.scale * samples.nearest_rest(free)
    message = (
        "Zero is no equilibrium near the data, so the law aims at the nearest one of the fitted plant. The "
        "certificate takes it as exact; give x_rest and u_rest if you know them."
    )
    findings.append(Finding(code="estimated_rest", message=message))
    return rest


def _bounds(
    samples: Samples,
    columns: list[Floats],
    names: tuple[str, ...],
    params: DensityParams,
    findings: list[Finding],
) -> Floats:
    """The scaled bound on each derivative's error."""
    units = samples.scale[: samples.states]
    least = np.array([least_bound(*each) for each in zip(columns, samples.rates.T, names, strict=False)])
    if params.noise_bound is None:
        message = "No noise_bound was given. The certificate assumes twice the least that the data allow."
        findings.append(Finding(code="estimated_bound", message=message))
        return np.maximum(2 * least, RESOLUTION * samples.rates.std(axis=0))
    if np.size(params.noise_bound) not in (1, samples.states):
        raise InvalidInputError(
            f"noise_bound needs one value, or one for each of the {samples.states} states."
        )
    bounds = np.asarray(params.noise_bound) / units
    if (refuted := least >= bounds).any():
        state = refuted.argmax()
        raise NoiseBoundError(
            f"The data refute noise_bound: no plant of these terms, at rest at this point, explains the "
            f"derivative of {names[state]} to better than {least[state] * units[state]:.3g}. Raise "
            "noise_bound or degree, or check x_rest and u_rest."
        )
    return np.asarray(bounds)


def _search(
    programme: DensityProgramme, gain_limit: float | None, pulls: Floats | None
) -> tuple[float, Certificate]:
    """The first certificate with a law gentle enough to sample; else the first, or the closest to one."""
    # Each attempt is a limit on the gain, alpha over its least value, and the input's price in finding P.
    attempts = [
        *product([10.0], [1.5, 4.0], [1.0, 0.1, 10.0]),
        *product([100.0, 1000.0], [20.0], [1.0, 1e-3]),
    ]
    tried = []
    for number, (gain, steepness, price) in enumerate(attempts):
        report_progress((number + 1) / (len(attempts) + 1))
        density = _quadratic(programme.rows, price), steepness * programme.least_alpha
        with suppress(SolverError):
            certificate = programme.solve(*density, gain_limit or gain)
            tried.append((programme.recheck(certificate), certificate))
            if tried[-1][0] <= _CLEAR_MARGIN:
                continue
            if pulls is None or loop_gain(certificate.law, pulls) <= _MOST_LOOP_GAIN:
                return tried[-1]
            gentle = programme.solve(*density, gain_limit or gain, pulls)
            if (margin := programme.recheck(gentle)) > _CLEAR_MARGIN:
                return margin, gentle
    if not tried:
        raise SolverError("The density programme broke down. Record over a wider range, or lower degree.")
    return next((each for each in tried if each[0] > _CLEAR_MARGIN), max(tried, key=lambda each: each[0]))


def _quadratic(rows: list[Row], price: float) -> Floats:
    """The Riccati solution for the fitted linearisation, or the identity if there is none."""
    from scipy.linalg import solve_continuous_are

    linear = np.array([(row.theta * (row.terms.sum(axis=1) == 1)) @ row.terms for row in rows])
    A, B = np.split(linear, [len(rows)], axis=1)
    with suppress(np.linalg.LinAlgError, ValueError):
        P = solve_continuous_are(A, B, np.eye(len(A)), price * np.eye(B.shape[1]))
        if np.linalg.eigvalsh(P)[0] > 0:
            return np.asarray(P / np.linalg.norm(P, 2))
    return np.eye(len(A))
