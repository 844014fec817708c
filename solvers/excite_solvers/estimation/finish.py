"""What every batch method for linear models shares: dead time, held-out fit, offsets, verdict and units."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from excite_solvers.config import MAX_INPUTS, MAX_OUTPUTS
from excite_solvers.errors import InvalidInputError, NotIdentifiableError, SolverError
from excite_solvers.estimation.data import Data, prepare
from excite_solvers.estimation.dead_time import scan_dead_time
from excite_solvers.estimation.dense import solve
from excite_solvers.estimation.estimate import Estimate
from excite_solvers.estimation.excitation import all_prompt, find_feedthrough, require_excitation
from excite_solvers.estimation.export import linear_model
from excite_solvers.estimation.identify import estimate_of, identify, refitted
from excite_solvers.estimation.likelihood import Fit, evaluate, linearise
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.simulate import Validation, horizon_for, tracking, validate
from excite_solvers.estimation.structure import Candidate
from excite_solvers.estimation.system import System, minimal_chart
from excite_solvers.estimation.verdict import Assessment, assess, change_finding
from excite_solvers.record import Record
from excite_solvers.registry import Shape
from excite_solvers.results import Finding
from excite_solvers.results.linear import LinearResult
from excite_solvers.schema import Floats

HELD_OUT = 0.3
MOST_HELD_OUT = 4096  # Rows, or a 24th of the record if that is more.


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
    record: Record, routine: Callable[[Data], Realisation], *, delay: Sequence[int] | None = None
) -> LinearResult:
    """Run a method's ``routine`` on the prepared record, and judge what it returns.

    The accuracy is that of a maximum-likelihood reference on part of the record, plus the distance to it.
    """
    with np.errstate(all="ignore"):
        data = prepare(record)
        require_excitation(data, None)
        data, reference = _with_dead_time(data, delay)
        split, validation = split_of(data), None
        try:
            answer = routine(training := data.part(0, split))
            fit = adopted(answer, training)
            validation = validate(fit.system, data, split)
        except NotIdentifiableError:
            pass  # The whole record may yet be enough.
        if validation is None or split < 0.9 * data.rows:
            fit = adopted(answer := routine(data), data)
        subject = Candidate(fit.system, data.delay, fit.noise)
        assessment = _judged(subject, data, reference)
        return result(fit.system, data, assessment, validation, answer.findings, details=dict(answer.details))


def given_delay(data: Data, delay: Sequence[int] | None) -> tuple[int, ...] | None:
    if delay is not None and len(delay) != len(data.inputs):
        raise InvalidInputError(f"delay needs one number of ticks for each of the {len(data.inputs)} inputs.")
    return None if delay is None else tuple(delay)


def split_of(data: Data) -> int:
    """The first held-out row: at the start of a run, if one is near."""
    end = int(data.segments[-1, 1]) if len(data.segments) else data.rows
    held_out = min(int(HELD_OUT * end), _glance(data))
    start = int(data.starts[np.abs(data.starts - (end - held_out)).argmin()])
    return start if abs(end - held_out - start) < held_out / 3 else end - max(held_out, 1)


def _glance(data: Data) -> int:
    return max(MOST_HELD_OUT, data.rows // 24)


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
        return identify(data.liveliest(_glance(data)), question)[0]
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
    data, K = data.part(max(data.rows - _glance(data), 0), data.rows), system.K
    if horizon_for(system, data.rows) is None and not (K.any() and system.radius > 1 - 20 / data.rows):
        fit = evaluate(system.with_gain(0), data, np.eye(system.outputs))
    else:
        fit = tracking(system, data)
        K = fit.system.K
    if not np.isfinite(fit.cost):
        raise SolverError(
            "The method ended with a model that explodes on these data. Try a lower order, or pem."
        )
    chart = minimal_chart(fit.system, False, np.zeros(system.inputs, dtype=bool))
    chart = chart.only(chart.columns == system.constant)
    return replace(fit, system=chart.moved(fit.system, solve(*linearise(fit, chart))).with_gain(K))


def _judged(subject: Candidate, data: Data, reference: Estimate | None) -> Assessment:
    rows, system = float(np.diff(data.starts, append=data.rows).max()), subject.system
    size = system.order * (system.inputs + 2 * system.outputs)
    if reference is None and size <= 150 and system.order <= 12:
        glance = data.liveliest(_glance(data))
        nearby = refitted(system, subject.noise, glance, steps=1 if glance.rows < data.rows else 10)
        if nearby and (assessment := assess(estimate_of(nearby), None, rows, subject)).verdict == "trusted":
            return assessment
    assessment = assess(reference or _searched(data), None, rows, subject)
    if assessment.verdict != "trusted" and assessment.adequate and data.rows > _glance(data):
        return assess(
            identify(data.delayed(0 * data.delay), Question(feedthrough=None))[0], None, rows, subject
        )
    return assessment


def result(
    system: System,
    data: Data,
    assessment: Assessment,
    validation: Validation | None,
    findings: Sequence[Finding] = (),
    question: Question | None = None,
    std: Floats | None = None,
    **fields: Any,
) -> LinearResult:
    """Put a judged system into the user's units. ``fields`` are further ones of the result."""
    verdict, findings = assessment.verdict, [*data.findings, *assessment.findings, *findings]
    if assessment.changed_at is not None:
        findings.append(change_finding(assessment.changed_at, blended=True))
    if (
        (question is None or question.feedthrough is None)
        and system.D.any()
        and find_feedthrough(data).ambiguous
    ):
        message = (
            "The model lets an input act within the same tick. Feedback would look the same: "
            "if a controller was running, fit with pem and feedthrough=false."
        )
        findings.append(Finding(code="feedthrough", message=message))
        verdict = "doubtful" if verdict == "trusted" else verdict
    if validation is None or validation.fit is None:
        message = "The fit could not be measured: the record has too little excitation to hold a part out."
        findings.append(Finding(code="not_validated", message=message))
    model = linear_model(
        system,
        data,
        assessment.accuracy,
        question,
        std,
        samples=data.rows,
        verdict=verdict,
        findings=findings,
    )
    return LinearResult(
        model=model,
        fit=validation.fit if validation else None,
        output_fit=validation.output_fit if validation else np.full(system.outputs, np.nan),
        horizon=validation.horizon if validation else horizon_for(system, data.rows),
        verdict=verdict,
        accuracy=model.accuracy,
        residual_tests=assessment.tests,
        findings=findings,
        **fields,
    )
