"""Least squares on a measured state, and its instrumental-variable form for noisy sensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation import basis
from excite_solvers.estimation.data import Data, any_by_row
from excite_solvers.estimation.dense import inverse_root, partial, solve
from excite_solvers.estimation.diagnostics import CHANGE_LEVEL, p_value
from excite_solvers.estimation.estimate import Estimate, noise_correction, sketch
from excite_solvers.estimation.likelihood import Fit, concluded, evaluate, started
from excite_solvers.estimation.system import Chart, System, entry_chart
from excite_solvers.schema import Bools, Floats


def state_chart(known: Floats, noise_model: bool) -> Chart:
    n = len(known)
    free = np.hstack([np.isnan(known), np.ones((n, 1), dtype=bool), np.full((n, n), noise_model)])
    return entry_chart(np.vstack([free, np.zeros_like(free)]))


def complete_pairs(data: Data) -> Bools:
    """The rows whose state, input and next state are all known."""
    whole = data.covered & ~any_by_row(np.isnan(data.y))
    pairs = whole[:-1] & whole[1:]
    pairs[data.segments[data.segments[:, 1] < data.rows, 1] - 1] = False
    return pairs


def moments(data: Data, plain: bool, end: int | None = None, power: int = 1) -> Floats:
    """The Gram matrix of ``[y, u, 1, next y]``. Unless ``plain``, estimated innovations precede the last.

    With them, least squares is an instrumental-variable estimate, which sensor noise does not bias.
    """
    weight = (data.weight[1:] ** power * complete_pairs(data))[:end]
    rows = slice(0, len(weight))
    innovations = data.y[:, :0] if plain else _innovations(data)
    present = [data.y[rows], data.u[rows], np.ones((len(weight), 1))]
    columns = np.hstack([*present, innovations[rows], data.y[1:][rows]])
    columns[weight == 0] = 0
    columns *= np.sqrt(weight)[:, None]
    return columns.T @ columns


def _innovations(data: Data) -> Floats:
    """What a long ARX model cannot predict of each row."""
    width = len(data.inputs) + len(data.outputs)
    # The share of the noise that the ARX model fits brings back that share of the bias, so keep it small.
    per_section = data.counts.min() / width
    sections = int(np.clip(min(320 / width, max(per_section / 40, min(per_section / 3, 2))), 1, 10))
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
    chart = state_chart(known, noise_model=not plain)
    if plain and complete_pairs(data).sum() == data.covered.sum() - len(data.segments):
        noise = fit.noise
    else:
        errors = np.hstack([-theta, np.eye(n)])
        noise = errors @ gram @ errors.T / gram[constant, constant]
        noise = fit.noise if np.linalg.eigvalsh(noise)[0] < 1e-11 else noise
    squared = gram
    if data.weight[0] < 1:
        squared = moments(data, plain, power=2) + (0 if recalled is None else data.weight[0] * recalled)
    squared, corrected = squared[:-n, :-n], noise * noise_correction(fit, chart.size) ** 2
    if not plain:
        # The instruments are what the innovations leave of the other regressors.
        squared = partial(squared, np.arange(constant + 1), np.arange(constant + 1, len(squared)))
        groups = [(rows, free[:-n], root[:-n]) for rows, free, root in groups]
    draws, std = _spread(squared, groups, corrected, None if plain else fit)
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


def _spread(squared: Floats, groups: list[Group], noise: Floats, noisy: Fit | None) -> tuple[Floats, Floats]:
    """Draws of the error of ``[A, B]``, and its standard deviations.

    With ``noisy`` sensors the equation error is ``e[t + 1] - F e[t]``, so the error also depends on how alike
    the regressors of successive rows are.
    """
    n, width, count = len(noise), len(squared), 96 if len(noise) <= 16 else 32
    half, factor = np.linalg.inv(inverse_root(squared, 1e-14)).T, np.linalg.cholesky(noise)
    signs = sketch(n * width * (2 if noisy else 1), count)
    shocks, *others = (factor @ signs.reshape(2 if noisy else 1, n, -1)).reshape(-1, n, width, signs.shape[1])
    level, shared, alike = np.diag(noise), np.zeros(n), np.zeros((width, width))
    if noisy:
        F, data = noisy.system.F, noisy.data
        z = np.column_stack([noisy.states, np.nan_to_num(data.u), np.ones(data.rows)])
        z *= np.sqrt(data.weight * data.covered)[:, None]
        root = inverse_root(z.T @ z, 1e-14)
        left, values, right = np.linalg.svd(root.T @ (z[:-1].T @ z[1:]) @ root)
        alike, unlike = (left * values) @ right, left * np.sqrt(np.maximum(1 - values**2, 0))
        shocks = alike @ shocks + unlike @ others[0] - np.tensordot(F, shocks, 1)
        level, shared = level + np.diag(F @ noise @ F.T), 2 * np.diag(F @ noise)
    draws, std = np.zeros((2 * n, width, signs.shape[1])), np.zeros((n, width))
    for rows, free, root in groups:
        gain = root @ (root.T @ half[free])
        draws[rows[:, None], free] = gain @ shocks[rows]
        variance = np.outer(level[rows], np.sum(gain**2, axis=1))
        variance -= np.outer(shared[rows], np.sum((gain @ alike) * gain, axis=1))
        std[rows[:, None], free] = np.sqrt(np.abs(variance))
    return np.ascontiguousarray(draws[:, :-1].transpose(2, 0, 1)), std[:, :-1]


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
