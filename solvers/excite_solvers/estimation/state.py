"""``x+ = A x + B u`` when the outputs are the whole state, whether the sensors are clean or noisy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation import basis
from excite_solvers.estimation.data import Data, any_by_row, interpolated
from excite_solvers.estimation.dead_time import scan_dead_time
from excite_solvers.estimation.dense import inverse_root, solve
from excite_solvers.estimation.diagnostics import CHANGE_LEVEL, LEVEL, ErrorModel, p_value
from excite_solvers.estimation.estimate import Estimate, from_likelihood, noise_correction, sketch
from excite_solvers.estimation.likelihood import Fit, concluded, evaluate, refine, started
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.structure import EFFORT, tolerance_for, work_per_row
from excite_solvers.estimation.system import Chart, System, entry_chart
from excite_solvers.schema import Bools, Floats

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
    if not data.inputs or (best.plain and _driven(best) and _independent(best)):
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
    penalty = 2.5 * n * n * (not estimate.plain) + 20 * np.count_nonzero(fit.data.delay)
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
    gappy = _pairs(data).sum() < data.covered.sum() / 8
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
    chart = _chart(known, noise_model=True)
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


def _chart(known: Floats, noise_model: bool) -> Chart:
    n = len(known)
    free = np.hstack([np.isnan(known), np.ones((n, 1), dtype=bool), np.full((n, n), noise_model)])
    return entry_chart(np.vstack([free, np.zeros_like(free)]))


def _pairs(data: Data) -> Bools:
    """The rows whose state, input and next state are all known."""
    whole = data.covered & ~any_by_row(np.isnan(data.y))
    pairs = whole[:-1] & whole[1:]
    pairs[data.segments[data.segments[:, 1] < data.rows, 1] - 1] = False
    return pairs


def moments(data: Data, plain: bool, end: int | None = None, power: int = 1) -> Floats:
    """The Gram matrix of ``[y, u, 1, next y]``. Unless ``plain``, estimated innovations precede the last.

    With them, least squares is an instrumental-variable estimate, which sensor noise does not bias.
    """
    weight = (data.weight[1:] ** power * _pairs(data))[:end]
    rows = slice(0, len(weight))
    extra = [] if plain else [_innovations(data)[rows]]
    columns = np.hstack([data.y[rows], data.u[rows], np.ones((len(weight), 1)), *extra, data.y[1:][rows]])
    columns[weight == 0] = 0
    columns *= np.sqrt(weight)[:, None]
    return columns.T @ columns


def _innovations(data: Data) -> Floats:
    """What a long ARX model cannot predict of each row."""
    width = len(data.inputs) + len(data.outputs)
    sections = int(np.clip(min(320 / width, data.counts.min() / (3 * width)), 1, 10))
    latest = np.maximum.accumulate(np.where(np.isnan(data.y), 0, np.arange(data.rows)[:, None]), axis=0)
    signals = np.hstack([data.u, np.take_along_axis(data.y, latest, axis=0)])
    poles = basis.multiscale(sections, min(3.0**sections / 3, 60), 0.2)
    seen = np.sqrt(data.weight) * (data.covered & ~any_by_row(np.isnan(data.y)))

    def blocks() -> Iterator[tuple[slice, Floats]]:
        for first in range(0, data.rows, 32768):
            rows = slice(first, first + 32768)
            spans = basis.clipped(data.segments, first, min(rows.stop, data.rows))
            yield rows, np.column_stack([basis.filtered(poles, signals[rows], spans), seen[rows] > 0])

    size = len(poles) * width + 1
    gram, cross = np.zeros((size, size)), np.zeros((len(data.outputs), size))
    for rows, past in blocks():
        past *= seen[rows, None]
        gram, cross = gram + past.T @ past, cross + (np.nan_to_num(data.y[rows]).T * seen[rows]) @ past
    arx = solve(gram, cross)
    return data.y - np.vstack([past @ arx.T for _, past in blocks()])


def regress(data: Data, known: Floats, plain: bool, recalled: Floats | None = None) -> Estimate:
    """Least squares, row by row. ``recalled`` holds the ``moments`` of rows that are gone."""
    n, constant = known.shape
    own = moments(data, plain)
    gram = own if recalled is None else own + recalled
    fixed = np.hstack([known, np.full((n, len(gram) - n - constant), np.nan)])
    if gram[constant, constant] < np.isnan(fixed).sum(axis=1).max() + 3:
        needed = np.isnan(fixed).sum(axis=1).max() + 4
        raise NotIdentifiableError(
            f"A model of this state needs at least {needed} complete samples in a row."
        )
    theta, groups = _solved(gram, fixed)
    for _, free, root in groups:
        dependence = (np.diag(gram)[free] * np.sum(root**2, axis=1))[free < constant]
        if dependence.max(initial=0) > 1e12:
            name = (*data.outputs, *data.inputs)[free[dependence.argmax()]]
            raise NotIdentifiableError(
                f"{name} is constant, or moves in step with other channels, so its effect cannot be found. "
                "Add independent excitation, or leave out a channel that repeats others."
            )
    A = theta[:, :n]
    system = System.of(A, theta[:, n:constant], np.eye(n), K=A if plain else A + theta[:, constant + 1 :])
    system.offsets[:n] = theta[:, constant]
    fit = _plain_fit(system, data) if plain else started(system, data, np.eye(n), True)
    if fit is None or not np.isfinite(fit.cost):
        raise NotIdentifiableError(
            "No model of the state explains these data. Record longer, or use kind io."
        )
    chart = _chart(known, noise_model=not plain)
    if plain and _pairs(data).sum() == data.covered.sum() - len(data.segments):
        noise = fit.noise
    else:
        errors = np.hstack([-theta, np.eye(n)])
        noise = errors @ gram @ errors.T / gram[constant, constant]
        noise = fit.noise if np.linalg.eigvalsh(noise)[0] < 1e-11 else noise
    squared = gram
    if data.weight[0] < 1:
        squared = moments(data, plain, power=2) + (0 if recalled is None else data.weight[0] * recalled)
    draws, std = _spread(squared[:-n, :-n], groups, noise * noise_correction(fit, chart.size) ** 2, constant)
    if recalled is not None and _contradict(own, recalled, theta, fixed, noise):
        return replace(regress(data, known, plain), changed=True)
    return Estimate(
        fit, chart, draws, std, moments=recalled, measures_state=True, regressed=True, plain=plain
    )


Group = tuple[np.ndarray, np.ndarray, Floats]  # Rows that share their unknowns, those, and a root of M^-1.


def _solved(gram: Floats, fixed: Floats) -> tuple[Floats, list[Group]]:
    n, theta, groups = len(fixed), np.nan_to_num(fixed), []
    patterns: dict[bytes, list[int]] = {}
    for row, unknown in enumerate(np.isnan(fixed)):
        patterns.setdefault(unknown.tobytes(), []).append(row)
    for members in patterns.values():
        rows, free = np.array(members), np.flatnonzero(np.isnan(fixed[members[0]]))
        root = inverse_root(gram[free][:, free], 1e-14)
        for _ in range(2):  # The second round takes back what the ridge cost.
            cross = gram[-n:][rows][:, free] - theta[rows] @ gram[:-n, free]
            theta[rows[:, None], free] += cross @ root @ root.T
        groups.append((rows, free, root))
    return theta, groups


def _spread(squared: Floats, groups: list[Group], noise: Floats, constant: int) -> tuple[Floats, Floats]:
    n, width = len(noise), len(squared)
    half = np.linalg.inv(inverse_root(squared, 1e-14)).T
    signs = sketch(n * width, 96 if n <= 16 else 32).reshape(n, -1)
    shocks = (np.linalg.cholesky(noise) @ signs).reshape(n, width, -1)
    draws, std = np.zeros((2 * n, width, shocks.shape[2])), np.zeros((n, width))
    for rows, free, root in groups:
        gain = root @ (root.T @ half[free])
        draws[rows[:, None], free] = gain @ shocks[rows]
        std[rows[:, None], free] = np.sqrt(np.outer(np.diag(noise)[rows], np.sum(gain**2, axis=1)))
    return np.ascontiguousarray(draws[:, :constant].transpose(2, 0, 1)), std[:, :constant]


def _contradict(own: Floats, recalled: Floats, theta: Floats, fixed: Floats, noise: Floats) -> bool:
    """Whether two sets of rows each fit far worse for sharing one model."""
    n, statistic = len(theta), 0.0
    for gram in (own, recalled):
        change = _solved(gram, fixed)[0] - theta
        statistic += np.sum((change @ gram[:-n, :-n]) * change, axis=1) @ (1 / np.diag(noise))
    # Correlated noise widens this statistic's spread by up to the number of rows.
    correlation = noise / np.sqrt(np.outer(np.diag(noise), np.diag(noise)))
    shared = np.vdot(correlation, correlation) / n
    return p_value(statistic / shared, np.isnan(fixed).sum() / shared) < CHANGE_LEVEL


def _plain_fit(system: System, data: Data) -> Fit:
    """With ``K = A`` each prediction follows from the row before, so complete data need no filter."""
    n, first = system.order, data.segments[:, 0]
    if np.isnan(data.y[data.covered]).any():
        return evaluate(system, data, evaluate(system, data, np.eye(n)).noise)
    trace = np.zeros((data.rows, 4 * n))
    state = trace[:, :n]
    state[1:] = data.y[:-1] @ system.A.T + data.u[:-1] @ system.B.T + system.offsets[:n]
    state[first] = data.y[first]
    state[~data.covered] = 0
    trace[:, n : 2 * n] = state
    trace[:, 3 * n :] = (data.y - state) * np.sqrt(data.weight)[:, None]
    trace[~data.covered] = 0
    return concluded(system, data, np.eye(n), data.y[first], trace)
