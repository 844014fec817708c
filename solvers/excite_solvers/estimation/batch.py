"""The estimator as a batch method: fitted on all of a record, and validated on its last part."""

from __future__ import annotations

from dataclasses import replace

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.data import Data
from excite_solvers.estimation.disturbances import separated
from excite_solvers.estimation.estimate import Estimate
from excite_solvers.estimation.excitation import require_excitation, require_rows
from excite_solvers.estimation.finish import result, split_of
from excite_solvers.estimation.identify import estimate_of, identify, refitted
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.simulate import Validation, validate
from excite_solvers.estimation.state import fit_state
from excite_solvers.estimation.system import System
from excite_solvers.estimation.verdict import assess
from excite_solvers.registry import report_progress
from excite_solvers.results.linear import LinearResult

MOST_TRAINING = 200_000  # Rows. More would not change the held-out fit.


def fit_batch(data: Data, question: Question) -> LinearResult:
    estimate, _ = identify(data, question)
    report_progress(0.7)
    assessment, fit = assess(estimate, question.band_hz, keep_order=bool(question.order)), estimate.fit
    _, validation = held_out(estimate, question) or (None, None)
    return result(assessment.system, fit.data, assessment, validation, question=question, std=estimate.std)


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
