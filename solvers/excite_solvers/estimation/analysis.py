"""The estimator's one entry: a record in; a model, its verdict and what to remember out."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.data import Data, fault_findings, prepare
from excite_solvers.estimation.diagnostics import change_point
from excite_solvers.estimation.estimate import Estimate
from excite_solvers.estimation.export import linear_model
from excite_solvers.estimation.identify import identify
from excite_solvers.estimation.likelihood import evaluate
from excite_solvers.estimation.memory import Memory, Past
from excite_solvers.estimation.predictor import Predictor
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.verdict import Assessment, assess, change_finding
from excite_solvers.record import Record
from excite_solvers.results import Finding, LinearModel, Verdict
from excite_solvers.schema import Bools

__all__ = ["Analysis", "Memory", "Predictor", "Question", "analyse"]

NEGLIGIBLE = 1e-10  # The weight below which a row is left out.


@dataclass(frozen=True)
class Analysis:
    model: LinearModel | None
    reason: str | None  # Why there is no model.
    verdict: Verdict
    accuracy: float | None
    findings: list[Finding]
    spikes: Bools  # (rows, outputs)
    memory: Memory
    predictor: Predictor | None


def analyse(record: Record, question: Question, memory: Memory | None = None, retire: int = 0) -> Analysis:
    """Identify the plant from a record, and from the ``memory`` that the last call returned.

    The next call's record must lack the first ``retire`` rows of this one; the new memory holds their
    evidence. The result depends on nothing but the arguments, and no data make this raise.
    """
    with np.errstate(all="ignore"):
        given = Past.unpacked(memory)
        past = given.faded(question.forgetting**record.samples)
        whole = prepare(record, past.scaling if past.has_evidence else None, question.forgetting)
        past = past.rescaled(whole.scaling)
        try:
            return _analysed(whole, question, past, retire)
        except NotIdentifiableError as error:
            reason = error.detail
        except np.linalg.LinAlgError:
            reason = "No linear model explains these data. Look for wild or repeated channels."
        findings = fault_findings(whole.outputs, past.faults + whole.faults())
        findings.append(Finding(code="not_identifiable", message=reason))
        kept = given.faded(question.forgetting**retire) if past.has_evidence else past
        memory = _retired(kept, whole, retire).packed()
        return Analysis(None, reason, "insufficient", None, findings, whole.spikes, memory, None)


def _analysed(whole: Data, question: Question, past: Past, retire: int) -> Analysis:
    first = int(np.searchsorted(whole.weight, NEGLIGIBLE))
    estimate, past = identify(whole.part(first, whole.rows), question, past)
    fit, samples = estimate.fit, past.rows + whole.rows
    whole = replace(whole, spikes=np.vstack([whole.spikes[:first], fit.data.spikes]), delay=fit.data.delay)
    assessment = assess(estimate, question.band_hz)
    blended, changed_at = assessment.changed_at is not None, _changed_at(estimate, assessment, whole, first)
    tick = past.changed_at if changed_at is None else past.rows + changed_at
    findings = [
        *whole.frozen,
        *fault_findings(whole.outputs, past.faults + whole.faults()),
        *assessment.findings,
    ]
    if tick >= 0:
        findings.append(change_finding(tick, blended))
    model, reason, accuracy = None, None, assessment.accuracy
    if question.kind == "io" and np.minimum(accuracy.parametric, accuracy.excited).min() > 1.5:
        reason = "The inputs' effect is still unknown. Record longer, with a larger or richer input."
        findings.append(Finding(code="not_identifiable", message=reason))
    else:
        fields = {"samples": samples, "verdict": assessment.verdict, "findings": findings}
        model = linear_model(assessment.system, whole, assessment.accuracy, question, estimate.std, **fields)
    if retire or estimate.changed:
        past = replace(past, changed_at=tick)
    if blended:
        past = past.forgotten()
    elif retire > first and question.forgetting ** (whole.rows - retire) > 1e-6:
        past = past.with_rows(estimate, retire - first, question.forgetting)
    elif past.has_evidence:
        past = past.faded(question.forgetting ** (retire - whole.rows))
    chart = estimate.chart.only(estimate.chart.columns != fit.system.constant)
    band = (accuracy.grid, accuracy.weights, float(accuracy.unseen.max() / accuracy.parametric.max()) ** 2)
    return Analysis(
        model=model,
        reason=reason,
        verdict=assessment.verdict if model else "insufficient",
        accuracy=model.accuracy if model else None,
        findings=findings,
        spikes=whole.spikes,
        memory=_retired(past, whole, retire).packed(),
        predictor=Predictor(fit.system, chart, fit.noise, whole.scaling, whole.delay, estimate.plain, *band),
    )


def _changed_at(estimate: Estimate, assessment: Assessment, whole: Data, first: int) -> int | None:
    """The row of the window near which the plant changed, even if forgetting has since made up for it."""
    if assessment.changed_at is not None:
        return first + assessment.changed_at
    if estimate.changed:
        return 0
    if whole.weight[0] > 0.1 or assessment.verdict != "trusted":
        return None
    fit = estimate.fit
    unweighted = evaluate(fit.system, replace(whole, weight=np.ones(whole.rows)), fit.noise)
    return change_point(unweighted) if np.isfinite(unweighted.cost) else None


def _retired(past: Past, whole: Data, retire: int) -> Past:
    if not retire:
        return past
    return replace(past, rows=past.rows + retire, faults=past.faults + whole.faults(retire))
