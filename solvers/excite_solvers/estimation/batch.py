"""The estimator as a batch method: fitted on all of a record, and validated on its last part."""

from __future__ import annotations

from dataclasses import replace

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.data import Data
from excite_solvers.estimation.estimate import Estimate
from excite_solvers.estimation.excitation import require_excitation, require_rows
from excite_solvers.estimation.finish import result, split_of
from excite_solvers.estimation.identify import identify, refitted
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.simulate import Validation, validate
from excite_solvers.estimation.state import fit_state
from excite_solvers.estimation.system import System
from excite_solvers.estimation.verdict import assess
from excite_solvers.registry import report_progress
from excite_solvers.results.linear import LinearResult


def fit_batch(data: Data, question: Question) -> LinearResult:
    estimate, _ = identify(data, question)
    report_progress(0.7)
    assessment = assess(estimate, question.band_hz)
    fit = estimate.fit
    return result(
        fit.system, fit.data, assessment, held_out(estimate, question), question=question, std=estimate.std
    )


def held_out(estimate: Estimate, question: Question) -> Validation | None:
    """Fit the same structure again without the last rows, and try it on them."""
    data = estimate.fit.data
    try:
        system = _trained(estimate, question, data.part(0, split_of(data)))
    except NotIdentifiableError:
        return None
    return system and validate(system, data, split_of(data))


def _trained(estimate: Estimate, question: Question, training: Data) -> System | None:
    if question.kind == "state":
        require_rows(training)
        same = replace(question, delay=tuple(training.delay), noise_model=not estimate.plain)
        return fit_state(training, same).fit.system
    require_excitation(training, bool(estimate.fit.system.D.any()))
    fit = refitted(estimate.fit.system, estimate.fit.noise, training, tolerance=1.0)
    return fit and fit.system
