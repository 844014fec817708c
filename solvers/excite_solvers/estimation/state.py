"""``x+ = A x + B u`` when the outputs are the whole state, whether the sensors are clean or noisy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.data import Data, interpolated
from excite_solvers.estimation.dead_time import scan_dead_time
from excite_solvers.estimation.diagnostics import LEVEL, ErrorModel
from excite_solvers.estimation.estimate import Estimate, from_likelihood
from excite_solvers.estimation.likelihood import refine, started
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.regression import complete_pairs, regress, state_chart
from excite_solvers.estimation.structure import EFFORT, tolerance_for, work_per_row
from excite_solvers.schema import Floats

NOISE_LEVEL = 3e-3  # A false alarm costs only time, so this is laxer than the other tests.
MOST_PARAMETERS = 640  # Beyond this, instrumental variables stand in for maximum likelihood.


def known_entries(question: Question, data: Data) -> Floats:
    """``[A, B]`` in scaled units, NaN where unknown."""
    n, m, scaling = len(data.outputs), len(data.inputs), data.scaling
    A = np.full((n, n), np.nan) if question.known_A is None else question.known_A
    B = np.full((n, m), np.nan) if question.known_B is None else question.known_B
    return np.hstack([A * scaling.y_scale, B * scaling.u_scale]) / scaling.y_scale[:, None]


def fit_state(data: Data, question: Question) -> Estimate:
    known = known_entries(question, data)
    if question.delay is not None:
        return _fit(data.delayed(np.array(question.delay)), known, question.noise_model)
    best = _fit(data, known, question.noise_model)
    if not data.inputs or (_driven(best) and _independent(best)):
        return best

    def improved(delay: np.ndarray) -> bool:
        nonlocal best
        if delay.min() < 0 or data.delayed(delay).counts.sum() < data.counts.sum() / 2:
            return False
        try:
            other = _fit(data.delayed(delay), known, question.noise_model, _score(best, data))
        except NotIdentifiableError:
            return False
        better = _score(other, data) < _score(best, data)
        best = other if better else best
        return better

    scanned = scan_dead_time(data, np.zeros(1))
    if (scanned.any() and improved(scanned)) or (not _independent(best) and best.chart.size < 200):
        for unit in np.eye(len(scanned), dtype=np.int64):
            for sign in (-1, 1):
                for _ in range(16):
                    if not improved(best.fit.data.delay + sign * unit):
                        break
    return best


def _score(estimate: Estimate, whole: Data) -> float:
    fit, n = estimate.fit, estimate.fit.system.order
    # A dead time changes the shape of A, so it must win by more than two descents can differ.
    late = 20 + 3 * n + 0.005 * whole.counts.sum()
    penalty = 2.5 * n * n * (not estimate.plain) + late * np.count_nonzero(fit.data.delay)
    return float(fit.cost * whole.counts.sum() / fit.data.counts.sum() + penalty)


def _independent(estimate: Estimate) -> bool:
    return estimate.errors.independence > LEVEL


def _driven(estimate: Estimate) -> bool:
    """Whether every input clearly moves the state one tick later."""
    n = estimate.fit.system.order
    return bool((np.abs(estimate.fit.system.B) >= 6 * estimate.std[:, n:]).any(axis=0).all())


def looks_noisy(errors: ErrorModel) -> bool:
    return min(errors.jitter, errors.whiteness, errors.independence) < NOISE_LEVEL / 3


def _fit(data: Data, known: Floats, noisy: bool | None, must_beat: float = np.inf) -> Estimate:
    gappy = complete_pairs(data).sum() < data.covered.sum() / 8
    if not (noisy or gappy):
        plain = regress(data, known, plain=True)
        if noisy is False or not looks_noisy(plain.errors):
            return plain
    filled = data.with_outputs(interpolated(data.y)) if gappy else data
    try:
        rough = regress(filled, known, plain=False)
    except NotIdentifiableError:
        rough = regress(filled, known, plain=True)
    if rough.chart.size > MOST_PARAMETERS and not gappy:
        return rough
    system = rough.fit.system
    chart = state_chart(known, noise_model=True)
    starts = (system, system.with_gain(0), system.with_gain(system.A))
    fits = [fit for start in starts if (fit := started(start, data, rough.fit.noise, True))]
    if not fits or chart.size > min(4 * MOST_PARAMETERS, data.counts.sum() / 2):
        if gappy:
            raise NotIdentifiableError("Too few rows hold the whole state. Record longer, or use kind io.")
        return rough
    steps = int(np.clip(EFFORT / (work_per_row(system) * data.rows), 4, 50))
    fit = refine(
        min(fits, key=lambda fit: fit.cost),
        lambda fit: (fit, chart),
        steps=steps,
        tolerance=tolerance_for(system) / 4,
        must_beat=must_beat,
    )
    return replace(from_likelihood(fit, chart), measures_state=True)
