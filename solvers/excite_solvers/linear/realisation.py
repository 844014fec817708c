"""From an impulse response or a large model to a small state-space model, and the choice of its order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from excite_solvers.config import MAX_STATES
from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.data import Data
from excite_solvers.estimation.finish import Realisation, finish
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.structure import Family
from excite_solvers.estimation.system import System
from excite_solvers.linear.refit import fitted
from excite_solvers.linear.windows import Survey, Windows
from excite_solvers.record import Record
from excite_solvers.registry import report_progress
from excite_solvers.results.linear import LinearResult
from excite_solvers.schema import Floats, Strict

Order = Annotated[
    int | None, Field(ge=1, le=MAX_STATES, description="States, not counting dead time. Default: chosen.")
]
Candidate = TypeVar("Candidate")

HIGHEST_CHOSEN_ORDER = 40
HIGHEST_SIMULATED_ORDER = 16
NARROW_BAND_PRICE = 0.1  # The share of the simulation error's variance that a state must remove.
_PATIENCE = 4


class RegressionParams(Strict):
    """What the methods that regress on lags share."""

    order: Order = None
    fallback: bool = Field(
        default=True,
        description="Return pem's model where steps, a sweep or another thin input mislead this method.",
    )


def finished(
    record: Record,
    routine: Callable[[Data], Realisation],
    params: RegressionParams | None = None,
    quick: bool = False,
) -> LinearResult:
    """``finish``, reporting progress around each of its one or two calls of the routine."""
    marks = iter([0.3, 0.6, 0.6, 0.9])

    def reporting(data: Data) -> Realisation:
        report_progress(next(marks, 0.9))
        answer = routine(data)
        report_progress(next(marks, 0.9))
        return answer

    fallback = Question(order=params.order, feedthrough=None) if params and params.fallback else None
    return finish(record, reporting, fallback=fallback, quick=quick)


def markov_parameters(system: System, count: int) -> Floats:
    """``D, C B, C A B, ...``: (count, outputs, inputs)."""
    states, power = system.B[None], system.A
    with np.errstate(over="ignore", invalid="ignore"):
        while len(states) < count - 1:
            states, power = np.concatenate([states, power @ states]), power @ power
        return np.concatenate([system.D[None], system.C @ states[: count - 1]])


def ho_realisations(markov: Floats, weight: Callable[[int], Floats] | None = None) -> Callable[[int], System]:
    """Ho's realisation of ``markov``, (count, outputs, inputs) from ``D`` on, as a function of the order.

    ``weight(columns)`` multiplies the Hankel matrix from the right. It changes nothing for exact data.
    """
    count, p, m = markov[1:].shape
    rows = int(np.clip(round(count * m / (m + p)), 1, max(count - 1, 1)))
    lag = np.add.outer(np.arange(rows + 1), np.arange(count - rows))
    hankel = markov[1:][lag].transpose(0, 2, 1, 3).reshape((rows + 1) * p, -1)
    weighted = hankel if weight is None else hankel @ weight(count - rows)
    left, values, right = np.linalg.svd(weighted[:-p], full_matrices=False)
    roots = np.sqrt(np.maximum(values, 1e-14 * values[0] + 1e-200))
    A = left.T @ weighted[p:] @ right.T / roots / roots[:, None]
    B, C = left.T @ hankel[:-p, :m] / roots[:, None], left[:p] * roots
    return lambda order: _leading(A, B, C, markov[0], order)


def balanced_truncations(A: Any, B: Floats, C: Floats, D: Floats) -> tuple[Callable[[int], System], Floats]:
    """The truncations of a stable model as a function of the order, and its Hankel singular values.

    ``A`` may be sparse. Every truncation is stable, and its H-infinity error is at most twice the sum of
    the values left out.
    """
    reach, sight = _gramian_root(A, B), _gramian_root(A.T, C.T)
    left, values, right = np.linalg.svd(sight.T @ reach, full_matrices=False)
    size = int(np.sum(values > 1e-11 * values.max(initial=0)))
    roots = np.sqrt(values[:size])
    into, back = (sight @ left[:, :size] / roots).T, reach @ right[:size].T / roots
    balanced = into @ (A @ back), into @ B, C @ back
    return lambda order: _leading(*balanced, D, order), values[:size]


def _leading(A: Floats, B: Floats, C: Floats, D: Floats, order: int) -> System:
    """The first ``order`` states. Any beyond those that exist are faint, fast and decoupled."""
    spare = max(order - len(A), 0)
    if spare:
        A = np.pad(A, (0, spare)) + np.diag(np.append(np.zeros(len(A)), np.linspace(0.1, -0.1, spare)))
        B, C = np.pad(B, ((0, spare), (0, 0))), np.pad(C, ((0, 0), (0, spare)), constant_values=1e-3)
    return System.of(A[:order, :order], B[:order], C[:, :order], D)


def _gramian_root(A: Any, B: Floats) -> Floats:
    """``Z`` with ``Z Z'`` the sum of ``A^k B B' A'^k``, by doubling, with no more columns than its rank."""
    for _ in range(40):
        further = A @ B
        if np.linalg.norm(further) <= 1e-13 * np.linalg.norm(B):
            break
        left, values, _ = np.linalg.svd(np.hstack([B, further]), full_matrices=False)
        B, A = (left * values)[:, values > 1e-12 * values[0]], A @ A
    return B


def simplest(scored: Iterable[tuple[Candidate, float]], rows: float, channels: int) -> Candidate:
    """The best of candidates of order 1, 2, ..., each with its -2 log likelihood, after a price per state.

    The price is twice BIC's, and at least a thousandth of the noise variance. These estimates are not
    the likelihood's maximum, and a cheaper state would be spent on mending the others' errors.
    """
    price = max(2 * channels * np.log(rows), 1e-3 * rows)
    best, least, best_order = None, np.inf, 0
    for order, (candidate, cost) in enumerate(scored, 1):
        if cost + price * order < least:
            best, least, best_order = candidate, cost + price * order, order
        if order >= best_order + _PATIENCE:
            break
    if best is None:
        raise NotIdentifiableError("No model of any order fits this record. Record a longer, richer input.")
    return best


def best_in_windows(of_order: Callable[[int], System], highest: int, windows: Windows) -> System:
    """The order that explains the windows at the least price."""

    def scored() -> Iterator[tuple[System, float]]:
        for order in range(1, min(highest, HIGHEST_CHOSEN_ORDER, windows.lags * windows.outputs) + 1):
            system = of_order(order)
            yield system, windows.misfit(markov_parameters(system, windows.lags + 1))

    return simplest(scored(), windows.rows, windows.channels)


def best_in_simulation(systems: Iterable[System], survey: Survey) -> System | None:
    """For a narrow-band input, the stable model that simulates best once its ``B`` is fitted afresh.

    The windows cannot choose then: their autoregression predicts such an input, and any error in the
    response with it. None if this does not apply, or if no model explains most of the outputs.
    """
    if not survey.narrow_band or survey.feedback:
        return None
    data, family = survey.data.liveliest(2048), Family(survey.direct, noise_model=False)
    best, least = None, np.inf
    for system in systems:
        if system.radius < 1:
            fit = fitted(system, data, family, system.order)
            left = np.diag(fit.noise) + 1e-9
            if (
                left.mean() < 0.3
                and (score := np.log(left).mean() + NARROW_BAND_PRICE * system.order) < least
            ):
                best, least = fit.system.with_gain(0), score
    return best
