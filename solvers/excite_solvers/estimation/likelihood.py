"""The likelihood of a system on raw samples, and its maximisation by Levenberg-Marquardt.

Costs are -2 log likelihood, with the noise covariance and each segment's initial state at their best.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from excite_solvers.estimation.data import Data
from excite_solvers.estimation.dense import cholesky, inverse_root, lower_inverse, whitening
from excite_solvers.estimation.kernels import sweep
from excite_solvers.estimation.start_price import barrier, slopes, start_price
from excite_solvers.estimation.system import Chart, System
from excite_solvers.schema import Floats

# Multiplications for one Gauss-Newton matrix, beyond which it is estimated from a sample of the rows.
GRAM_BUDGET = 4e8


@dataclass(frozen=True)
class Fit:
    """A system, with what filtering the data through it gave."""

    system: System
    data: Data
    noise: Floats  # The covariance of the innovations.
    initial: Floats  # (segments, states)
    trace: Floats  # By row: state, prediction, its excess variance, whitened error.
    cost: float

    @property
    def states(self) -> Floats:
        return self.trace[:, : self.system.order]

    @property
    def prediction(self) -> Floats:
        return self._traced(0)

    @property
    def excess_variance(self) -> Floats:
        """What missing values before it add to the variance of a prediction's error."""
        return self._traced(1)

    @property
    def white(self) -> Floats:
        """The prediction errors at unit covariance, times the root of their weight; zero where missing."""
        return self._traced(2)

    def transformed(self, T: Floats, inverse: Floats) -> Fit:
        """The same fit with the state ``T x``."""
        trace = self.trace.copy()
        trace[:, : len(T)] = self.states @ T.T
        return replace(
            self, system=self.system.transformed(T, inverse), initial=self.initial @ T.T, trace=trace
        )

    def _traced(self, block: int) -> Floats:
        first = self.system.order + block * self.system.outputs
        return self.trace[:, first : first + self.system.outputs]


class Prior(NamedTuple):
    """What rows that are gone say: a cost of ``s' information s - 2 pull' s`` for the step ``s``."""

    origin: System
    chart: Chart
    information: Floats
    pull: Floats

    def step_to(self, system: System) -> Floats:
        return self.chart.components(system.theta - self.origin.theta)

    def cost(self, system: System) -> float:
        step = self.step_to(system)
        return float(step @ (self.information @ step - 2 * self.pull))

    def excess(self, system: System) -> float:
        """The cost beyond the least that it can be."""
        slope = self.information @ self.step_to(system) - self.pull
        return float(np.sum((slope @ inverse_root(self.information, 1e-10)) ** 2))


def steady_gains(system: System, noise: Floats) -> Floats:
    return np.vstack([system.K, whitening(noise), np.eye(len(noise))])


def _sweep(
    system: System,
    data: Data,
    noise: Floats,
    steady: Floats,
    chart: Chart | None,
    initial: Floats,
    trace: Floats,
) -> tuple[float, Floats]:
    n, p = system.order, system.outputs
    lead, size = (0, 0) if chart is None else (n, chart.size)
    directions, columns = np.zeros((n + p, lead + size)), np.zeros(lead + size, dtype=np.int64)
    if chart is not None:
        directions[:, n:], columns[n:] = chart
    rows = data.rows / len(data.segments) if len(data.segments) else 0
    stride = max(1, int(min(data.rows * p * size**2 / GRAM_BUDGET, rows * p / (12 * size + 1))))
    gram = np.zeros((size, size + 1))
    # One memory layout, or Numba compiles the kernels again.
    theta, noise, steady, u, y = map(np.ascontiguousarray, (system.theta, noise, steady, data.u, data.y))
    segments = np.ascontiguousarray(data.segments)
    logdet = sweep(
        theta, noise, steady, u, y, data.weight, segments, directions, columns, stride, initial, trace, gram
    )
    return logdet, gram


def evaluate(system: System, data: Data, noise: Floats, initial: Floats | None = None) -> Fit:
    """Filter the data. ``noise`` is a guess of the innovations' covariance; the fit holds a better one."""
    n, p = system.order, system.outputs
    trace, steady = np.zeros((data.rows, n + 3 * p)), steady_gains(system, noise)
    if initial is None:
        initial = np.zeros((len(data.segments), n))
        alone = Chart(np.zeros((n + p, 0)), np.zeros(0, dtype=np.int64))
        _sweep(system, data, noise, steady, alone, initial, trace)
    excess, _ = _sweep(system, data, noise, steady, None, initial, trace)
    return concluded(system, data, noise, initial, trace, excess)


def concluded(
    system: System, data: Data, noise: Floats, initial: Floats, trace: Floats, excess: float = 0
) -> Fit:
    """The fit for a trace whose errors were whitened by the guess ``noise``."""
    n, p = system.order, system.outputs
    white, guess = trace[:, n + 2 * p :], cholesky(noise)
    W = lower_inverse(guess)
    counts = np.maximum(data.counts, 1e-9)
    # Each initial state that was fitted has absorbed as many errors as it has entries.
    lengths = data.segments[:, 1] - data.segments[:, 0]
    absorbed = data.weight[data.segments[:, 0]] @ np.minimum(n / p, lengths)
    root = np.sqrt(np.maximum(counts - absorbed * counts / counts.max(), 0.02 * counts))
    ratio = white.T @ white / root / root[:, None] + (W * data.floor) @ W.T
    ratio.flat[:: p + 1] *= 1 + 1e-12
    if not np.trace(ratio) < 1e100:
        return Fit(system, data, noise, initial, trace, np.inf)
    change = cholesky(ratio)
    factor = guess @ change
    white[:] = white @ lower_inverse(change).T
    cost = 2 * counts @ np.log(np.diag(factor)) + excess + start_price(system, data)
    noise = factor @ factor.T
    noise.flat[:: p + 1] *= 1 + 1e-13
    return Fit(system, data, noise, initial, trace, float(cost))


def linearise(fit: Fit, chart: Chart) -> tuple[Floats, Floats]:
    """The information ``J' J`` and the slope ``J' e``, with the initial states eliminated."""
    steady = steady_gains(fit.system, fit.noise)
    _, gram = _sweep(fit.system, fit.data, fit.noise, steady, chart, fit.initial, np.empty_like(fit.trace))
    return gram[:, :-1], gram[:, -1]


def admissible(system: System, rows: int) -> bool:
    """Whether the predictor forgets. Without a noise model, an integrator's may only just fail to."""
    if not np.isfinite(system.theta).all():
        return False
    limit = 1.0 if system.K.any() else 1 + min(3 / rows, 0.02)
    return bool(np.abs(system.predictor_poles).max(initial=0) < limit)


def started(system: System, data: Data, noise: Floats, noise_model: bool) -> Fit | None:
    """Evaluate a system, with its noise model removed, or added and stabilised."""
    try:
        if not noise_model:
            system = system.with_gain(0)
        elif not (system.K.any() and admissible(system, data.rows)):
            system = system.with_stable_predictor(noise, 0.0 if system.K.any() else 1e-3)
    except np.linalg.LinAlgError:
        return None
    return attempted(system, data, noise)


def attempted(system: System, data: Data, noise: Floats) -> Fit | None:
    try:
        fit = evaluate(system, data, noise) if admissible(system, data.rows) else None
    except np.linalg.LinAlgError:
        return None
    return fit if fit and np.isfinite(fit.cost) else None


def refine(
    fit: Fit,
    charted: Callable[[Fit], tuple[Fit, Chart]],
    *,
    prior: Prior | None = None,
    steps: int = 30,
    tolerance: float = 0.02,
    must_beat: float = np.inf,
) -> Fit:
    """Descend until a step gains less than ``tolerance``, or a cost of ``must_beat`` is out of reach."""
    damping, has_gain = 1e-7, bool(fit.system.K.any())

    def objective(candidate: Fit) -> float:
        wall = barrier(candidate.system) if has_gain else 0.0
        return candidate.cost + wall + (prior.cost(candidate.system) if prior else 0.0)

    if not np.isfinite(fit.cost):
        return fit
    value = objective(fit)
    for taken in range(steps):
        fit, chart = charted(fit)
        information, slope = linearise(fit, chart)
        if prior:
            slope = slope + prior.pull - prior.information @ prior.step_to(fit.system)
            information = information + prior.information
        if has_gain:
            wall, price = (chart.components(each) for each in slopes(fit.system, fit.data))
            slope, information = slope - (wall + price) / 2, information + np.outer(wall, wall) / 4
        scale = np.sqrt(np.maximum(np.diag(information), 1e-12))
        information, slope = information / scale / scale[:, None], slope / scale
        reach = np.inf
        for _ in range(10):
            _, step, failed = dposv(information + damping * np.eye(chart.size), slope)
            step *= min(1.0, reach / (np.linalg.norm(step) + 1e-300))
            promised = step @ (2 * slope - information @ step)
            if not failed and promised < tolerance:
                return fit
            trial = None if failed else attempted(chart.moved(fit.system, step / scale), fit.data, fit.noise)
            if trial and (reached := objective(trial)) < value:
                break
            damping, reach = max(damping * 8, 1e-9), np.inf if failed else 0.4 * np.linalg.norm(step)
        else:
            return fit
        gained, fit, value = value - reached, trial, reached
        damping = max(
            damping * (0.03 if gained > 0.6 * promised else 0.3 if gained > 0.25 * promised else 2), 1e-13
        )
        if gained < tolerance or (taken >= 2 and fit.cost - 12 * gained > must_beat):
            break
    return fit
