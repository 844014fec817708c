"""The default batch method: maximum likelihood, challenged by the others on held-out data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np

from excite_solvers.errors import Error
from excite_solvers.estimation.batch import held_out, result, split_of
from excite_solvers.estimation.data import Data, prepare
from excite_solvers.estimation.estimate import Estimate
from excite_solvers.estimation.finish import adopted
from excite_solvers.estimation.identify import identify, refitted
from excite_solvers.estimation.likelihood import evaluate
from excite_solvers.estimation.simulate import Validation, horizon_for, validate
from excite_solvers.estimation.structure import Candidate as Subject
from excite_solvers.estimation.system import System
from excite_solvers.estimation.verdict import Assessment, assess
from excite_solvers.linear import atomic, kernel, subspace
from excite_solvers.linear.pem import Structure, limit
from excite_solvers.record import Record
from excite_solvers.registry import batch_method, report_progress
from excite_solvers.results import Finding
from excite_solvers.results.linear import Candidate, LinearResult

CHALLENGER_ROWS = 32_768
BLOCKS = 8  # Of held-out rows. Their spread says whether two fits really differ.
RECENT = 1 / 8  # The share of a drifting record that sets its offsets.

Fitter = Callable[[Data], System | None]


class Entry(NamedTuple):
    """A method, with the model that it made of the training rows and how that did on the rest."""

    method: str
    fitter: Fitter | None  # None for the estimate of the whole record, which exists already.
    order: int
    system: System
    validation: Validation


@batch_method("auto", params=Structure, limit=limit)
def auto(record: Record, params: Structure) -> LinearResult:
    """Tries the suitable methods, and returns the simplest model that is as good as the best.

    Maximum likelihood goes first. If its errors look like noise, it has used the data better than a held-out
    score can, and yields only to a clearly better one. Otherwise no linear model is right, and the held-out
    simulation decides.
    """
    with np.errstate(all="ignore"):
        data = prepare(record)
        question = params.question(data)
        estimate, _ = identify(data, question)
        assessment, data = (
            assess(estimate, question.band_hz, keep_order=bool(params.order)),
            estimate.fit.data,
        )
        report_progress(0.6)
        first = held_out(estimate, question)
        if first is None or first[1].fit is None:
            return result(assessment.system, data, assessment, None, question=question)
        unstable = _unstable(estimate, assessment)
        entries = _entries(
            Entry("pem", None, assessment.system.order, *first), estimate, assessment, params, unstable
        )
        chosen, system = next(_finalists(entries, estimate, assessment, unstable))
        if chosen.fitter:
            assessment = assess(
                estimate, question.band_hz, subject=Subject(system, data.delay, estimate.fit.noise)
            )
        comparison = [
            Candidate(method=each.method, order=each.order, fit=each.validation.fit, chosen=each is chosen)
            for each in entries
        ]
        validation, findings = chosen.validation, []
        coloured = estimate.fit.system.K.any() or assessment.system.order < estimate.fit.system.order
        if coloured and (drifting := _drifting(chosen, data)):
            system, validation = _rezeroed(system, data), drifting
            message = "The outputs drift during the record, so the offsets are those of its last part."
            findings.append(Finding(code="drift", message=message))
        return result(system, data, assessment, validation, findings, question, comparison=comparison)


def _entries(
    first: Entry, estimate: Estimate, assessment: Assessment, params: Structure, unstable: bool
) -> list[Entry]:
    data, entries = estimate.fit.data, [first]
    split = split_of(data)
    for method, fitter in _challengers(estimate, assessment, params, unstable):
        if system := _attempt(fitter, data.part(0, split)):
            entries.append(
                Entry(
                    method,
                    fitter,
                    system.order,
                    system,
                    validate(system, data, split, first.validation.horizon),
                )
            )
    if unstable or first.validation.horizon is None or len(entries) == 1:
        return entries
    # Nothing shows that the plant is unstable, so an unstable model gets no easier test than the others.
    return [each._replace(validation=validate(each.system, data, split, None)) for each in entries]


def _unstable(estimate: Estimate, assessment: Assessment) -> bool:
    """Whether the plant is. A model that fails its tests can be sure and wrong, so another must agree."""
    if not (assessment.accuracy.unstable and assessment.accuracy.excited.max() < 1):
        return False
    if assessment.adequate:
        return True
    other = _attempt(partial(_by, subspace, Structure()), estimate.fit.data)
    return other is not None and other.radius - 1 > (estimate.fit.system.radius - 1) / 2


def _by(method: ModuleType, params: Structure, data: Data) -> System | None:
    data = data.liveliest(CHALLENGER_ROWS)
    found = adopted(method.realise(data, method.Params(order=params.order)), data).system
    return found if params.feedthrough in (None, bool(found.D.any())) else None


def _challengers(
    estimate: Estimate, assessment: Assessment, params: Structure, unstable: bool
) -> Iterator[tuple[str, Fitter]]:
    system, rows = estimate.fit.system, min(estimate.fit.data.rows, CHALLENGER_ROWS)
    paths, stable = system.inputs * system.outputs, not unstable

    def by_output_error(data: Data) -> System | None:
        fit = refitted(system.stabilised(), estimate.fit.noise, data.liveliest(CHALLENGER_ROWS), tolerance=1)
        return fit.system if fit else None

    yield "subspace", partial(_by, subspace, params)
    if stable and paths <= 32:
        yield "kernel", partial(_by, kernel, params)
    if stable and assessment.verdict != "trusted":
        if paths <= 4:
            yield "atomic", partial(_by, atomic, params)
        if system.K.any() and 10 * system.order * (system.inputs + system.outputs) < rows:
            yield "pem, output error", by_output_error


def _attempt(fitter: Fitter, data: Data) -> System | None:
    try:
        return fitter(data)
    except (Error, np.linalg.LinAlgError):
        return None  # Not suited to this record.


def _finalists(
    entries: list[Entry], estimate: Estimate, assessment: Assessment, unstable: bool
) -> Iterator[tuple[Entry, System]]:
    """Entries in order of preference, each with its model of the whole record."""
    data, left = estimate.fit.data, list(entries)
    sound = assessment.adequate and assessment.verdict != "insufficient"
    sound = sound and all(finding.code != "unstable_estimate" for finding in assessment.findings)
    while left:
        best = max(left, key=_fit)
        if sound and left[0] is entries[0] and _behind(left[0].validation, best.validation) < 3:
            entry = left[0]
        else:
            level = [each for each in left if _behind(each.validation, best.validation) < 1]
            entry = min(level, key=lambda each: (each.order, -_fit(each)))
        left = [each for each in left if each is not entry]
        system = _attempt(entry.fitter, data) if entry.fitter else assessment.system
        if system and system.radius > 1 and not (unstable or (sound and entry is entries[0])):
            continue
        # Fitting again can end elsewhere. Having seen the held-out rows, it must not do much worse on them.
        if system and not (sound and entry is entries[0]):
            again = validate(system, data, split_of(data), entry.validation.horizon).fit
            if again is None or 100 - again > 1.5 * (100 - _fit(entry)) + 0.1:
                continue
        if system:
            yield entry, system
    yield entries[0], assessment.system


def _fit(entry: Entry) -> float:
    return -np.inf if entry.validation.fit is None else entry.validation.fit


def _behind(one: Validation, other: Validation) -> float:
    """By how many standard errors the first fit is worse than the second."""
    own, theirs = (np.nan_to_num(each.errors) ** 2 for each in (one, other))
    if own.mean() > 4 * theirs.mean() + 1e-6:
        return np.inf
    blocks = np.array([block.sum() for block in np.array_split(own - theirs, BLOCKS)])
    # A fifth of a point of fit is no difference to anyone.
    error = np.sqrt(BLOCKS) * blocks.std(ddof=1) + theirs.size * 0.002 * (2 * np.sqrt(theirs.mean()) + 0.002)
    return float(blocks.sum() / error)


def _drifting(entry: Entry, data: Data) -> Validation | None:
    """The validation with recent offsets, if those are better than the average ones."""
    split = split_of(data)
    if len(data.segments) > 1 + data.rows / 200 or horizon_for(entry.system, data.rows) is not None:
        return None
    recent = validate(_rezeroed(entry.system, data.part(0, split)), data, split, None)
    return recent if _behind(entry.validation, recent) > 1 else None


def _rezeroed(system: System, data: Data) -> System:
    data = data.part(max(data.rows - CHALLENGER_ROWS, 0), data.rows)
    errors = data.y - evaluate(system.with_gain(0), data, np.eye(system.outputs)).prediction
    weight = np.exp(np.arange(-data.rows, 0) / (RECENT * data.rows)) * data.covered
    moved = system.copy()
    moved.offsets[system.order :] += weight @ np.nan_to_num(errors) / (weight @ ~np.isnan(errors) + 1e-300)
    return moved
