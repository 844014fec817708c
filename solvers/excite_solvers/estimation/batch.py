"""The estimator as a batch method: fitted on all of a record, and validated on its last part."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.data import Data
from excite_solvers.estimation.disturbances import separated
from excite_solvers.estimation.estimate import Estimate
from excite_solvers.estimation.excitation import find_feedthrough, require_excitation, require_rows
from excite_solvers.estimation.export import linear_model
from excite_solvers.estimation.identify import estimate_of, identify, refitted
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.simulate import Validation, horizon_for, validate
from excite_solvers.estimation.state import fit_state
from excite_solvers.estimation.system import System
from excite_solvers.estimation.verdict import Assessment, assess, change_finding
from excite_solvers.registry import report_progress
from excite_solvers.results import Finding
from excite_solvers.results.linear import LinearResult
from excite_solvers.schema import Floats

HELD_OUT = 0.3
MOST_HELD_OUT = 4096  # Rows, or a 24th of the record if that is more.
MOST_TRAINING = 200_000  # Rows. More would not change the held-out fit.


def fit_batch(data: Data, question: Question) -> LinearResult:
    return reported(identify(data, question)[0], question)


def reported(estimate: Estimate, question: Question, findings: Sequence[Finding] = ()) -> LinearResult:
    report_progress(0.7)
    assessment, fit = assess(estimate, question.band_hz, keep_order=bool(question.order)), estimate.fit
    _, validation = held_out(estimate, question) or (None, None)
    return result(assessment.system, fit.data, assessment, validation, findings, question, estimate.std)


def held_out(estimate: Estimate, question: Question) -> tuple[System, Validation] | None:
    """The same structure fitted again without the last rows, and how it does on them."""
    data = estimate.fit.data
    split = split_of(data)
    try:
        system = _trained(estimate, question, data.part(max(split - MOST_TRAINING, 0), split))
    except NotIdentifiableError:
        return None
    return (system, validate(system, data, split)) if system else None


def _trained(estimate: Estimate, question: Question, training: Data) -> System | None:
    if question.kind == "state":
        require_rows(training)
        same = replace(question, delay=tuple(training.delay), noise_model=not estimate.plain)
        return fit_state(training, same).fit.system
    require_excitation(training, bool(estimate.fit.system.D.any()))
    fit = refitted(estimate.fit.system, estimate.fit.noise, training, tolerance=1.0)
    return separated(estimate_of(fit), wanted=not question.order).plant if fit else None


def split_of(data: Data) -> int:
    """The first held-out row: at the start of a run, if one is near."""
    end = int(data.segments[-1, 1]) if len(data.segments) else data.rows
    held_out = min(int(HELD_OUT * end), glance_of(data))
    start = int(data.starts[np.abs(data.starts - (end - held_out)).argmin()])
    return start if abs(end - held_out - start) < held_out / 3 else end - max(held_out, 1)


def glance_of(data: Data) -> int:
    return max(MOST_HELD_OUT, data.rows // 24)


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
