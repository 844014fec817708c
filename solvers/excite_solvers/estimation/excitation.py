"""Whether the inputs can reveal a plant at all, judged before any model is fitted."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.basis import ages, filtered
from excite_solvers.estimation.data import Data, interpolated
from excite_solvers.estimation.dense import partial
from excite_solvers.schema import Bools, Floats, Ints

EXACT = 1e-4  # The share of an input's variance below which what is left of it is taken for rounding.
THIN = 0.05  # Of a white input's power.
GLANCE = 2048  # Rows that are enough to clear a well excited record.


class _Lagged(NamedTuple):
    """The Gram matrix of a constant, the present and the past, with the columns of each."""

    gram: Floats
    rows: float
    u: Ints
    y: Ints
    past_u: Ints  # The constant too.
    past_y: Ints

    def left(self, kept: Ints, *given: Ints) -> Floats:
        return partial(self.gram, kept, np.concatenate(given)) / self.rows


class Feedthrough(NamedTuple):
    """The inputs that seem to act on the outputs within a tick, and whether feedback could look the same."""

    inputs: Bools
    ambiguous: bool = False


def require_excitation(data: Data, feedthrough: bool | None = None) -> None:
    """Raise ``NotIdentifiableError`` if no amount of fitting could find the plant.

    ``feedthrough`` says whether an input may act on an output in the same tick; None if that is unknown.
    """
    require_rows(data)
    if not data.inputs:
        raise NotIdentifiableError(
            "This method needs at least one input. Name the columns that drive the plant."
        )
    if _fault(data.liveliest(GLANCE), feedthrough) and (fault := _fault(data, feedthrough)):
        raise NotIdentifiableError(fault)


def require_rows(data: Data) -> None:
    needed = len(data.inputs) + 7
    if (seen := data.counts.min()) < needed:
        scarce = data.outputs[int(data.counts.argmin())]
        raise NotIdentifiableError(
            f"Only {seen:.0f} usable samples of {scarce} count so far; the simplest model needs {needed}. "
            "Record more, with the inputs known."
        )


def _fault(data: Data, feedthrough: bool | None) -> str | None:
    for name, values in zip(data.inputs, data.applied.T, strict=True):
        if _still(values[:-1]):
            return f"Input {name} never moves, so its effect cannot be found. Excite it, or leave it out."
        if _one_sine(values[1:-1]):
            return (
                f"Input {name} is a single sine, ramp or decay, which many plants answer alike. "
                "Use steps, a binary sequence or several frequencies."
            )
    for name, values in zip(data.outputs, data.y.T, strict=True):
        if _still(values):
            return f"Output {name} never moves. Check its sensor, raise the input, or leave it out."
    if (lagged := _lagged(data)) is None:
        return None
    constant = lagged.past_u[:1]
    spread = lagged.left(lagged.u, constant)
    for name, share in zip(data.inputs[::-1], _own_shares(spread, spread)[::-1], strict=True):
        if share < 1e-8:
            return f"Input {name} moves in step with the other inputs. Excite each one independently."
    surprise = lagged.left(lagged.u, lagged.past_u)
    static = _own_shares(lagged.left(lagged.u, constant, lagged.y), spread)
    dynamic = _own_shares(lagged.left(lagged.u, lagged.past_u, lagged.past_y, lagged.y), spread)
    fresh = _own_shares(surprise, spread)
    governed = (dynamic < EXACT * fresh) & (fresh > EXACT)
    if feedthrough is None and governed.any():
        # Exact data from a plant with feedthrough also tie the input to the output.
        governed &= (static < EXACT) | ~_external(data, lagged)
    if governed.any() and not feedthrough:
        return (
            f"Input {data.inputs[int(governed.argmax())]} follows from the outputs alone, as under "
            "feedback with no excitation, so the data show only the controller. Add a dither or move the "
            "set point."
        )
    return None


def find_feedthrough(data: Data) -> Feedthrough:
    """Tell an input that drives the same tick's output from one that answers it, as feedback does.

    Feedback also makes the input depend on earlier outputs, about as strongly.
    """
    data = data.liveliest(GLANCE)
    direct = np.zeros(len(data.inputs), dtype=bool)
    if (lagged := _lagged(data)) is None:
        return Feedthrough(direct)
    past, dof = np.concatenate([lagged.past_u, lagged.past_y]), lagged.rows - len(lagged.gram)
    present = lagged.left(np.concatenate([lagged.u, lagged.y]), past)
    own, inputs = np.diag(lagged.left(lagged.u, lagged.past_u)), np.arange(len(direct))
    outputs = np.arange(len(direct), len(present))
    whole = _logdet(partial(present, outputs, inputs))
    for j in inputs:
        together = dof * (_logdet(partial(present, outputs, np.delete(inputs, j))) - whole)
        feedback = dof * np.log((abs(own[j]) + 1e-9) / (abs(present[j, j]) + 1e-9)) - len(lagged.past_y)
        direct[j] = together > 15 + 3 * len(outputs) + 10 * max(feedback, 0)
    return Feedthrough(direct, bool(direct.any() and (direct & ~_external(data, lagged)).any()))


def all_prompt(data: Data) -> bool:
    """Whether every input plainly moves the outputs one tick later, and so has no dead time."""
    lagged, m = _lagged(data.liveliest(GLANCE)), len(data.inputs)
    if lagged is None or len(lagged.past_u) < 1 + 3 * m:
        return False
    latest, given = (
        lagged.past_u[1 : 1 + m],
        np.concatenate([lagged.u, np.delete(lagged.past_u, np.s_[1 : 1 + m]), lagged.past_y]),
    )
    left = lagged.left(np.concatenate([latest, lagged.y]), given)
    inputs, outputs = np.arange(m), np.arange(m, len(left))
    whole = _logdet(partial(left, outputs, inputs))
    gains = [_logdet(partial(left, outputs, np.delete(inputs, j))) - whole for j in inputs]
    return min(gains) * (lagged.rows - len(lagged.gram)) > 60 + 3 * len(outputs)


def thinly_excited(data: Data) -> bool:
    """Whether an input all but skips some band for a long stretch, as steps, sweeps and a few sines do.

    Regressions on lags are ill-posed then, and the estimates that start from them need a second look.
    """
    for values in data.liveliest(GLANCE).applied.T:
        values = values[~np.isnan(values)]
        late = values[-min(max(len(values) // 4, 96), len(values) // 2) :]
        if lags := min(len(late) // 6, 16):
            windows = np.lib.stride_tricks.sliding_window_view(late - late.mean(), lags)
            if np.linalg.eigvalsh(windows.T @ windows)[0] < THIN * len(windows) * values.var():
                return True
    return False


def _logdet(covariance: Floats) -> float:
    return float(np.log(np.maximum(np.linalg.eigvalsh(covariance), 0) + 1e-9).sum())


def _external(data: Data, lagged: _Lagged) -> Bools:
    """The inputs that no linear controller made: they are white, or take only a few values."""
    past = np.concatenate([lagged.past_u, lagged.past_y])
    spread, surprise = (np.abs(np.diag(lagged.left(lagged.u, given))) + 1e-30 for given in (past[:1], past))
    white = (lagged.rows - len(past)) * np.log(spread / surprise) < len(past) + 5 * np.sqrt(2 * len(past))
    return np.asarray(white | np.array([len(np.unique(values)) <= 5 for values in data.applied.T]))


def _own_shares(left: Floats, spread: Floats) -> Floats:
    """The share of each input's variance that remains in ``left`` once the other inputs are known too."""
    scale = np.sqrt(np.maximum(np.diag(spread), 1e-30))
    values, vectors = np.linalg.eigh(left / scale / scale[:, None])
    return 1 / (vectors**2 @ (1 / np.maximum(values, 1e-14)))


def _still(values: Floats) -> bool:
    return not np.fmax.reduce(values, initial=-np.inf) - np.fmin.reduce(values, initial=np.inf) > 1e-12


def _one_sine(values: Floats) -> bool:
    """Whether ``u[t - lag] + u[t + lag]`` is an affine function of ``u[t]`` at every lag."""
    lag, tested = 1, False
    while 4 * lag < len(values):
        middle, around = values[lag:-lag], values[: -2 * lag] + values[2 * lag :]
        known = ~np.isnan(middle + around)
        if known.sum() > 4:
            middle, around = middle[known] - middle[known].mean(), around[known] - around[known].mean()
            energy = middle @ middle
            if energy == 0 or around @ around - (around @ middle) ** 2 / energy > 10 * EXACT * energy:
                return False
            tested = True
        lag = 2 * lag + 1
    return tested


def _lagged(data: Data) -> _Lagged | None:
    if _Lagged not in data.memo:
        data.memo[_Lagged] = _summed(data)
    return cast(_Lagged | None, data.memo[_Lagged])


def _summed(data: Data) -> _Lagged | None:
    m, width = len(data.inputs), len(data.inputs) + len(data.outputs)
    signals = np.hstack([data.u, interpolated(data.y)])
    age = np.where(
        np.isnan(data.y).any(axis=1) | np.isnan(data.u).any(axis=1), -1, ages(data.segments, data.rows)
    )
    for lags in range(min(6, max(100 // width, 1)), -1, -1):
        weight = data.weight * (age >= lags)
        if weight.sum() >= 2 * width * (lags + 1) + 6:
            break
    else:
        return None
    gram = np.zeros((1 + width * (lags + 1),) * 2)
    for first in range(0, data.rows, 16384):
        rows = slice(max(first - lags, 0), first + 16384)
        present = np.nan_to_num(signals[rows])
        block = np.hstack([np.ones((len(present), 1)), present, filtered(np.zeros(lags), present)])
        block = block[first - rows.start :] * np.sqrt(weight[first : rows.stop, None])
        gram += block.T @ block
    index = np.arange(1, len(gram)).reshape(-1, width)
    past_u = np.append(0, index[1:, :m])
    return _Lagged(gram, weight.sum(), index[0, :m], index[0, m:], past_u, index[1:, m:].ravel())
