"""From prepared data to an estimate: excitation, structure, spikes, and the evidence of earlier rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.data import Data
from excite_solvers.estimation.diagnostics import CHANGE_LEVEL, LEVEL, p_value
from excite_solvers.estimation.estimate import Estimate, from_likelihood
from excite_solvers.estimation.excitation import find_feedthrough, require_excitation, require_rows
from excite_solvers.estimation.likelihood import Fit, refine, started
from excite_solvers.estimation.memory import Past
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.regression import regress
from excite_solvers.estimation.search import Search
from excite_solvers.estimation.spikes import screened
from excite_solvers.estimation.state import fit_state, known_entries, looks_noisy
from excite_solvers.estimation.structure import EFFORT, Candidate, Family, tolerance_for, work_per_row
from excite_solvers.estimation.system import System
from excite_solvers.registry import report_progress
from excite_solvers.schema import Floats

SEARCH_ROWS = 33_000


def identify(data: Data, question: Question, past: Past | None = None) -> tuple[Estimate, Past]:
    """The best estimate, and what of the ``past`` still holds. Raises ``NotIdentifiableError``."""
    past = past or Past()
    if question.kind == "io":
        # Fits of too high an order amplify rounding, which must not decide the path of the search.
        data = data.rounded()
        if past.seed and not past.has_evidence:
            system, noise = past.seed.system, past.seed.noise.astype(np.float32).astype(float)
            system = System(np.rint(system.theta * 2.0**30) / 2.0**30, system.order)
            past = replace(
                past, seed=Candidate(system, past.seed.delay, noise + 1e-6 * np.diag(np.diag(noise)))
            )
    for round_ in range(4):
        estimate, kept = _estimate(data, question, past)
        spikes = screened(estimate.fit) if round_ < 3 else data.spikes
        if np.array_equal(spikes, data.spikes):
            break
        data, question = replace(data, spikes=spikes), replace(question, effort=question.effort / 2)
        if not past.has_evidence:
            past = replace(past, seed=seed_of(estimate.fit))
    return estimate, replace(kept, seed=seed_of(estimate.fit))


def seed_of(fit: Fit) -> Candidate:
    return Candidate(fit.system, fit.data.delay, fit.noise)


def _estimate(data: Data, question: Question, past: Past) -> tuple[Estimate, Past]:
    changed = False
    if past.has_evidence:
        require_rows(data)
        joint, past, changed = _with_evidence(data, question, past)
        if joint:
            return joint, past
    if question.kind == "state":
        unaided = np.isnan(known_entries(question, data)).all()
        if unaided and data.inputs:
            require_excitation(data, False)
        else:
            require_rows(data)
        estimate = fit_state(data, replace(question, noise_model=True) if past.noisy else question)
    else:
        require_excitation(data, question.feedthrough)
        estimate = _fit_io(data, question, past)
    return replace(estimate, changed=changed), past


def family_of(data: Data, question: Question, least_order: int = 1) -> Family:
    direct = np.full(len(data.inputs), bool(question.feedthrough))
    if question.feedthrough is None:
        direct = find_feedthrough(data).inputs
    delay = None if question.delay is None else np.array(question.delay, dtype=np.int64)
    return Family(direct, question.order, delay, question.noise_model, least_order, question.effort * EFFORT)


def _fit_io(data: Data, question: Question, past: Past) -> Estimate:
    family = family_of(data, question, past.least_order)
    m, p = len(data.inputs), len(data.outputs)
    rows = int(np.clip(4e6 / (p * (m + 2 * p)) ** 1.3, 2048, SEARCH_ROWS))
    search = Search(data.liveliest(rows), family).run(past.seed)
    if question.feedthrough is None and family.direct.any():
        without = Search(search.data, family._replace(direct=np.zeros(m, dtype=bool))).run(
            seed_of(search.best)
        )
        if without.bic.score(without.best) < search.bic.score(search.best) + 15 + 3 * p * family.direct.sum():
            search, family = without, without.family
    if search.data is data:
        return estimate_of(search.best, search.rivals)
    report_progress(0.3)
    best = search.best
    if (fit := refitted(best.system, best.noise, data.delayed(best.data.delay))) is None:
        raise NotIdentifiableError("No one model explains all of this record. Fit its parts separately.")
    estimate = estimate_of(fit)
    if estimate.errors.independence < LEVEL and work_per_row(estimate.fit.system) * data.rows < EFFORT / 3:
        # All the rows show a mode that those searched did not.
        search = Search(data, family).run(seed_of(estimate.fit))
        estimate = estimate_of(search.best, search.rivals)
    return estimate


def refitted(
    system: System, noise: Floats, data: Data, tolerance: float = 0.0, steps: int = 30
) -> Fit | None:
    """The maximum of the likelihood nearest a system, without a change of structure."""
    fit = started(system, data, noise, bool(system.K.any()))
    steps = min(steps, max(3, int(EFFORT / (work_per_row(system) * data.rows))))
    if fit is None:
        return None
    return refine(
        fit, Family(system.direct).charted, steps=steps, tolerance=max(tolerance, tolerance_for(system))
    )


def estimate_of(fit: Fit, rivals: Sequence[Candidate] = ()) -> Estimate:
    return replace(from_likelihood(*Family(fit.system.direct).charted(fit)), rivals=rivals)


def _with_evidence(data: Data, question: Question, past: Past) -> tuple[Estimate | None, Past, bool]:
    """The estimate from all rows. Without one, the evidence is dropped; the flag blames a changed plant."""
    assert past.seed is not None
    seed, state = past.seed, question.kind == "state"
    shifted = data.delayed(seed.delay)
    if past.moments is not None:
        plain = len(past.moments) == seed.system.theta.shape[1]
        joint = regress(shifted, known_entries(question, data), plain, past.moments)
        if joint.changed:
            return None, replace(past.forgotten(), least_order=1), True
    else:
        assert past.prior is not None
        prior = past.prior
        if (fit := started(seed.system, shifted, seed.noise, bool(seed.system.K.any()))) is None:
            return None, past.forgotten(), False
        steps = int(np.clip(EFFORT / 4 / (work_per_row(seed.system) * data.rows), 2, 20))
        fit = refine(fit, lambda fit: (fit, prior.chart), prior=prior, steps=steps)
        alone = refine(fit, lambda fit: (fit, prior.chart), steps=min(steps, 4), tolerance=2)
        if p_value(fit.cost - alone.cost + prior.excess(fit.system), prior.chart.size) < CHANGE_LEVEL:
            return None, replace(past.forgotten(), least_order=1), True
        if not state and _outgrown(alone, data, question, past):
            return None, past.forgotten(), False
        joint = replace(from_likelihood(fit, prior.chart, prior), measures_state=state)
    window, joint = joint, replace(joint, recalled_errors=past.errors)
    # All the rows together can show what no window does. Then start again with a model that has room for it.
    if (
        joint.plain
        and question.noise_model is None
        and joint.errors.jitter < LEVEL
        and looks_noisy(joint.errors)
    ):
        return None, replace(past.forgotten(), noisy=True), False
    if (
        not state
        and joint.errors.independence < LEVEL < window.errors.independence
        and seed.system.order < 12
    ):
        return None, replace(past.forgotten(), least_order=seed.system.order + 1), False
    return joint, past, False


def _outgrown(fit: Fit, data: Data, question: Question, past: Past) -> bool:
    """Whether this window alone clearly asks for a larger model, or for another dead time."""
    search = Search(data, family_of(data, question, past.least_order)).run(seed_of(fit))
    return (
        search.bic.score(search.best) < search.bic.score(fit) - 10
        and search.bic.cost(search.best) < search.bic.cost(fit) - 20
    )
