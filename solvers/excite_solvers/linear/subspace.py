"""Predictor-based subspace identification, from one Cholesky factor of the windows' sums."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from pydantic import Field
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtrtri

from excite_solvers.errors import InvalidInputError
from excite_solvers.estimation.data import Data
from excite_solvers.estimation.finish import Realisation, linear_limit
from excite_solvers.estimation.system import System
from excite_solvers.linear.realisation import (
    HIGHEST_SIMULATED_ORDER,
    RegressionParams,
    best_in_simulation,
    best_in_windows,
    finished,
)
from excite_solvers.linear.windows import Survey, Windows, regress, root
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method
from excite_solvers.results.linear import LinearResult
from excite_solvers.schema import Bools, Floats

MAX_COLUMNS = 2000
_USUAL_COLUMNS = 256


class Params(RegressionParams):
    """Parameters of ``subspace``."""

    horizon: int | None = Field(
        default=None, ge=2, description="Ticks of past, and of future, in a window. Default: chosen."
    )


def realisations(windows: Windows, future: int, direct: Bools) -> Callable[[int], tuple[System, Floats]]:
    """The model and its innovations' covariance, as a function of the order.

    The inverse Cholesky factor of the windows' sums regresses each output on all that came before it in
    the window. With the future inputs and innovations set to zero, those regressions give the free
    response of the state. No future input is taken to be independent of the noise, so feedback is no
    harm; and the regressions grow along the window as a Kalman filter's would, so a short past is none.
    """
    m, p, q = windows.inputs, windows.outputs, windows.channels
    depth, early = windows.lags + 1, int(direct.sum())
    in_tick = np.concatenate([np.flatnonzero(direct), m + np.arange(p), np.flatnonzero(~direct)])
    gram = windows.block(np.add.outer(q * np.arange(depth), in_tick).ravel()) / windows.rows
    factor, past = root(gram), (depth - future) * q
    outputs = np.add.outer(past + q * np.arange(future), early + np.arange(p)).ravel()
    whiten = dtrtri(factor, lower=True)[0][outputs]
    left, values, right = np.linalg.svd(-whiten[:, :past] @ factor[:past, :past], full_matrices=False)
    sight = solve_triangular(whiten[:, outputs], left * values, lower=True)
    # All that follows acts on the whitened past and present tick, where a product of rows is a covariance.
    known = factor[: past + q, : past + q]
    states, present = np.pad(right, ((0, 0), (0, q))), known[past + np.argsort(in_tick)]
    next_sight, next_free = whiten[p:, outputs[p:]] @ sight[:-p], -whiten[p:, : past + q] @ known

    def of_order(order: int) -> tuple[System, Floats]:
        state, u, y = states[:order], present[:m], present[m:]
        scale = np.linalg.norm(next_sight[:, :order], axis=0) + 1e-100
        following = np.linalg.lstsq(next_sight[:, :order] / scale, next_free)[0] / scale[:, None]
        rows = np.vstack([state, u[direct], y])
        output, noise = regress(rows @ rows.T, order + early)
        innovation = y - output @ rows[:-p]
        rows = np.vstack([state, u, np.linalg.solve(noise, innovation), following])
        A, B, gain = np.split(regress(rows @ rows.T, order + q)[0], [order, order + m], axis=1)
        system = System.of(
            A, B, output[:, :order], K=solve_triangular(noise, gain.T, lower=True, trans="T").T
        )
        system.D[:, direct] = output[:, order:]
        return system, noise @ noise.T

    return of_order


def identify(survey: Survey, params: Params) -> tuple[System, dict[str, float]]:
    """The model, with a stable predictor, and the figures to report."""
    p, depth = survey.longest.outputs, survey.longest.lags + 1
    least = -(-(params.order or 1) // p)
    past = params.horizon or max(min(max(survey.memory, 2 * least, 8), depth // 2), least)
    future = params.horizon or max(past, least + 1)

    def of_every_horizon() -> Iterator[System]:
        """A narrow-band input excites only a short window, and how short depends on the plant."""
        for ticks in [past] if params.horizon else sorted({past, 3, 5, 8, 14, 24}):
            if least < ticks <= depth // 2:
                of_order = realisations(survey.windows(2 * ticks - 1), ticks, survey.direct)
                highest = min((ticks - 1) * p, HIGHEST_SIMULATED_ORDER)
                yield from (
                    of_order(n)[0] for n in ([params.order] if params.order else range(1, highest + 1))
                )

    if simulated := best_in_simulation(of_every_horizon(), survey):
        return simulated, {}
    both = realisations(survey.windows(past + future - 1), future, survey.direct)
    scoring = survey.windows(min(depth - 1, max(survey.memory, past)))
    order = params.order or best_in_windows(lambda n: both(n)[0], (future - 1) * p, scoring).order
    system, noise = both(order)
    if np.abs(system.predictor_poles).max() >= 1:
        system = system.with_stable_predictor(noise)
    return system, {"horizon": past}


def survey_for(data: Data, params: Params) -> Survey:
    least = -(-(params.order or 1) // len(data.outputs))
    if params.horizon and params.horizon <= least:
        raise InvalidInputError(f"Order {params.order} needs a horizon of at least {least + 1}.")
    return Survey.of(data, _USUAL_COLUMNS, 2 * params.horizon - 1 if params.horizon else 2 * least)


def realise(data: Data, params: Params) -> Realisation:
    system, details = identify(survey_for(data, params), params)
    return Realisation(system.A, system.B, system.C, system.D, system.K, details=details)


def _limit(shape: Shape, params: Params) -> str | None:
    most = MAX_COLUMNS // (2 * (shape.inputs + shape.outputs))
    if (params.horizon or 0) > most:
        return f"With these channels, horizon is at most {most}. For a slow plant use atomic or pem."
    return linear_limit(shape, params)


@batch_method("subspace", params=Params, limit=_limit)
def subspace(record: Record, params: Params) -> LinearResult:
    """State-space model without iteration; right in closed loop and for unstable plants too.

    Fits ``x+ = A x + B u + K e``, ``y = C x + D u + e``. The states are the combinations of the past
    ``horizon`` samples that best predict the next ``horizon`` outputs, and the matrices follow by least
    squares: Chiuso's predictor-based method (PBSID), computed from correlations in one pass over the rows.

    It is less accurate than ``pem`` when the slowest mode far outlasts the horizon, and stability is not
    enforced. Under feedback ``D`` is taken to be zero.
    """
    return finished(record, lambda data: realise(data, params), params, quick=True)
