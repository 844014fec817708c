"""What every batch method for linear models shares: dead time, held-out fit, offsets, verdict and units."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from excite_solvers.config import MAX_INPUTS, MAX_OUTPUTS
from excite_solvers.errors import InvalidInputError, NotIdentifiableError, SolverError
from excite_solvers.estimation.batch import glance_of, reported, result, split_of
from excite_solvers.estimation.data import Data, prepare
from excite_solvers.estimation.dead_time import scan_dead_time
from excite_solvers.estimation.dense import solve
from excite_solvers.estimation.disturbances import separated
from excite_solvers.estimation.estimate import Estimate, from_likelihood
from excite_solvers.estimation.excitation import all_prompt, require_excitation, thinly_excited
from excite_solvers.estimation.identify import estimate_of, identify, refitted, seed_of
from excite_solvers.estimation.likelihood import Fit, attempted, evaluate, linearise, started
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.simulate import Validation, horizon_for, tracking, validate
from excite_solvers.estimation.structure import Candidate, Criterion, Family, work_per_row
from excite_solvers.estimation.system import System, minimal_chart
from excite_solvers.estimation.verdict import Assessment, assess
from excite_solvers.record import Record
from excite_solvers.registry import Shape
from excite_solvers.results import Finding
from excite_solvers.results.linear import LinearResult
from excite_solvers.schema import Floats

REFERENCE_ROWS = 131_072
REFERENCE_WORK = 1e9  # Multiplications in one step of its fit.
_FELL_BACK = Finding(
    code="fallback",
    message="The input has little power in some band, as steps and sweeps have, and that misled this method. "
    "The model is pem's, which fits the record clearly better. Set fallback=false for the method's own.",
)


class Realisation(NamedTuple):
    """A method's answer, in the scaled units of its data. ``K`` is the gain of the innovations."""

    A: Floats
    B: Floats
    C: Floats
    D: Floats | None = None
    K: Floats | None = None
    findings: Sequence[Finding] = ()
    details: Mapping[str, float] = {}


def linear_limit(shape: Shape, params: Any) -> str | None:
    if shape.inputs > MAX_INPUTS or shape.outputs > MAX_OUTPUTS:
        return (
            f"This method takes at most {MAX_INPUTS} inputs and {MAX_OUTPUTS} outputs. Fit the outputs in "
            "groups, or use state_ls if they are the whole state."
        )
    return None


def finish(
    record: Record,
    routine: Callable[[Data], Realisation],
    *,
    delay: Sequence[int] | None = None,
    fallback: Question | None = None,
    quick: bool = False,
) -> LinearResult:
    """Run a method's ``routine`` on the prepared record, and judge what it returns.

    The accuracy is that of a maximum-likelihood reference, plus the distance to it. A ``quick`` reference
    sees only a glance at a long record, so its figure is looser.
    Where a thin input has misled the routine, the likelihood's answer to ``fallback`` takes its place.
    """
    with np.errstate(all="ignore"):
        data = prepare(record)
        require_excitation(data, None)
        data, reference = _with_dead_time(data, delay)
        try:
            answer, fit, validation = _validated(routine, data)
        except SolverError:
            if not (fallback and thinly_excited(data)):
                raise
            return reported(_likeliest(data, fallback), fallback, [_FELL_BACK])
        subject = Candidate(fit.system, data.delay, fit.noise)
        assessment, reference = _judged(subject, data, reference, quick)
        if fallback and thinly_excited(data) and _outdone(fit, reference):
            estimate = _likeliest(data, fallback)
            if _outdone(fit, estimate, keep_order=bool(fallback.order)):
                return reported(estimate, fallback, [_FELL_BACK])
        return result(fit.system, data, assessment, validation, answer.findings, details=dict(answer.details))


def _validated(
    routine: Callable[[Data], Realisation], data: Data
) -> tuple[Realisation, Fit, Validation | None]:
    split, validation = split_of(data), None
    try:
        answer = routine(training := data.part(0, split))
        fit = adopted(answer, training)
        validation = validate(fit.system, data, split)
    except NotIdentifiableError:
        pass  # The whole record may yet be enough.
    if validation is None or split < 0.9 * data.rows:
        fit = adopted(answer := routine(data), data)
    return answer, fit, validation


def _likeliest(data: Data, question: Question) -> Estimate:
    return identify(data.delayed(0 * data.delay), question)[0]


def _outdone(fit: Fit, estimate: Estimate, keep_order: bool = False) -> bool:
    """Whether the estimate's plant explains its rows better by more than chance, or with fewer states."""
    plant, data = separated(estimate, wanted=not keep_order).plant, estimate.fit.data
    bic = Criterion(data.counts.sum(), len(data.segments))
    unstable = horizon_for(plant, data.rows) is not None

    def score(system: System, data: Data) -> float:
        fit = _with_offsets(tracking(system, data) if unstable else _simulated(system, data))
        return bic.score(evaluate(fit.system, data, fit.noise))

    if not unstable and horizon_for(fit.system, data.rows) is not None:
        return True
    chance = estimate.chart.size + 4 * np.sqrt(2 * estimate.chart.size)
    return not score(fit.system, data.delayed(fit.data.delay)) < score(plant, data) + chance


def given_delay(data: Data, delay: Sequence[int] | None) -> tuple[int, ...] | None:
    if delay is not None and len(delay) != len(data.inputs):
        raise InvalidInputError(f"delay needs one number of ticks for each of the {len(data.inputs)} inputs.")
    return None if delay is None else tuple(delay)


def _with_dead_time(data: Data, delay: Sequence[int] | None) -> tuple[Data, Estimate | None]:
    """Only the likelihood tells dead time from a slow rise, so a hint of one calls for the full search."""
    if (given := given_delay(data, delay)) is not None:
        return data.delayed(np.array(given, dtype=np.int64)), None
    if all_prompt(data) or not scan_dead_time(data, np.zeros(1)).any():
        return data, None
    reference = _searched(data)
    if reference.fit.data.rows == data.rows:
        data = replace(data, spikes=reference.fit.data.spikes)
    return data.delayed(reference.fit.data.delay), reference


def _searched(data: Data) -> Estimate:
    data, question = data.delayed(0 * data.delay), Question(feedthrough=None, effort=0.25)
    try:
        return identify(data.liveliest(glance_of(data)), question)[0]
    except NotIdentifiableError:
        return identify(data, question)[0]


def adopted(answer: Realisation, data: Data) -> Fit:
    """The answer with the offsets that fit best."""
    system = System.of(*answer[:5])
    if not np.isfinite(system.theta).all():
        raise SolverError("The method ended with a model that is not finite. Try another order, or pem.")
    if system.order == 0:
        system = System.of(
            np.zeros((1, 1)), np.zeros((1, system.inputs)), np.eye(system.outputs, 1), system.D
        )
    data, K = data.part(max(data.rows - glance_of(data), 0), data.rows), system.K
    if horizon_for(system, data.rows) is None and not (K.any() and system.radius > 1 - 20 / data.rows):
        fit = _simulated(system, data)
    else:
        fit = tracking(system, data)
        K = fit.system.K
    if not np.isfinite(fit.cost):
        raise SolverError(
            "The method ended with a model that explodes on these data. Try a lower order, or pem."
        )
    return replace(fit, system=_with_offsets(fit).system.with_gain(K))


def _simulated(system: System, data: Data) -> Fit:
    return evaluate(system.with_gain(0), data, np.eye(system.outputs))


def _with_offsets(fit: Fit) -> Fit:
    chart = minimal_chart(fit.system, False, np.zeros(fit.system.inputs, dtype=bool))
    chart = chart.only(chart.columns == fit.system.constant)
    return replace(fit, system=chart.moved(fit.system, solve(*linearise(fit, chart))))


def _judged(
    subject: Candidate, data: Data, reference: Estimate | None, quick: bool
) -> tuple[Assessment, Estimate]:
    """By the cheapest reference that will do, which is returned too."""
    rows = float(np.diff(data.starts, append=data.rows).max())
    affordable = 0 if quick else min(REFERENCE_ROWS, int(REFERENCE_WORK / work_per_row(subject.system)))
    part = data.liveliest(max(glance_of(data), affordable))

    def trusted_near(start: Candidate) -> tuple[Assessment, Estimate] | None:
        system = start.system
        small = system.order <= 12 and system.order * (system.inputs + 2 * system.outputs) <= 150
        if not (small and (nearby := _nearby(start, part.delayed(start.delay), data.rows))):
            return None
        assessment = assess(nearby, None, rows, subject)
        return (assessment, nearby) if assessment.verdict == "trusted" else None

    if reference is None and (judged := trusted_near(subject)):
        return judged
    assessment = assess(reference := reference or _searched(data), None, rows, subject)
    if assessment.verdict == "trusted" and part.rows > 2 * reference.fit.data.rows:
        return trusted_near(seed_of(reference.fit)) or (assessment, reference)
    if assessment.verdict != "trusted" and assessment.adequate and data.rows > glance_of(data):
        assessment = assess(reference := _likeliest(data, Question(feedthrough=None)), None, rows, subject)
    return assessment, reference


def _nearby(subject: Candidate, glance: Data, rows: int) -> Estimate | None:
    """The maximum of the likelihood next to the subject, on some of a record of that many ``rows``."""
    system = subject.system
    if glance.rows < rows and (fit := started(system, glance, subject.noise, bool(system.K.any()))):
        # A sound model of many more rows is one short step away, over which the information does not change.
        fit, chart = Family(system.direct).charted(fit)
        information, slope = linearise(fit, chart)
        step = solve(information, slope)
        moved = attempted(chart.moved(fit.system, step), glance, fit.noise)
        if moved and abs(fit.cost - moved.cost - step @ slope) < 0.2 * step @ slope:
            return from_likelihood(moved, chart, information=information)
    fit = refitted(system, subject.noise, glance, steps=10)
    return estimate_of(fit) if fit else None
