"""How well a frequency response simulates rows that it was not estimated from."""

from __future__ import annotations

import numpy as np
from scipy import fft

from excite_solvers.estimation.data import Data, interpolated
from excite_solvers.estimation.simulate import Validation, horizon_for, scored
from excite_solvers.estimation.system import System
from excite_solvers.schema import Complexes, Floats, Ints

_FEWEST_ROWS = 8


def validate_response(taps: Floats, missed: Complexes, data: Data, split: int) -> Validation | None:
    """Run ``A(q) y = (B(q) + missed) u + c`` over the rows from ``split``, each run from its measured past.

    ``taps`` holds ``[-B, A]`` as (outputs, lags + 1, channels), oldest first. ``missed`` is given at evenly
    spaced frequencies up to Nyquist's, without zero. The offset ``c`` comes from the rows before the split.
    """
    p, m, lags = len(taps), len(data.inputs), taps.shape[1] - 1
    y, drive = interpolated(data.y), _drive(taps[..., :m], missed, np.nan_to_num(data.u))
    feedback = -taps[:, :-1, m:].reshape(p, lags * p)
    companion = np.vstack([np.eye(lags * p)[p:], feedback])[: lags * p]
    horizon = horizon_for(System.of(companion, np.zeros((lags * p, m)), feedback), data.rows - split)

    def past(rows: Ints) -> Floats:
        return y[rows[:, None] + np.arange(-lags, 0)].reshape(len(rows), lags * p)

    rows = np.concatenate([np.arange(first + lags, end) for first, end in data.segments])
    before = rows[rows < split]
    if min(len(before), len(rows) - len(before)) < _FEWEST_ROWS:
        return None
    means = np.concatenate([y[before - lag].mean(axis=0) for lag in range(lags, -1, -1)])
    drive += means[-p:] - feedback @ means[:-p] - drive[before].mean(axis=0)
    outputs = np.full(y.shape, np.nan)
    for first, end in data.segments[data.segments[:, 1] > split]:
        first = max(first + lags, split)
        starts = np.arange(first, end - horizon + 1) if horizon else np.array([first])[: max(end - first, 0)]
        state = past(starts)
        for tick in range(horizon or end - first):
            outputs[starts + tick] = newest = state @ feedback.T + drive[starts + tick]
            state = np.hstack([state, newest])[:, p:]
    measured = np.where(np.isnan(outputs), np.nan, data.y)
    return scored(data.u[split:], measured[split:], outputs[split:], horizon)


def _drive(taps: Floats, missed: Complexes, u: Floats) -> Floats:
    """``(B(q) + missed) u``. The impulse response of ``missed`` reaches both ways in time."""
    lags, half = taps.shape[1] - 1, len(missed)
    kernel = np.zeros((half + max(half, lags + 1), *missed.shape[1:]))
    kernel[: 2 * half] = fft.fftshift(fft.irfft(np.concatenate([missed[:1], missed]), axis=0), axes=0)
    kernel[half : half + lags + 1] -= taps[:, ::-1].transpose(1, 0, 2)
    size = fft.next_fast_len(len(u) + len(kernel), real=True)
    spectrum = fft.rfft(u, size, axis=0)
    by_output = [np.sum(fft.rfft(row, size, axis=0) * spectrum, axis=1) for row in kernel.transpose(1, 0, 2)]
    return np.asarray(fft.irfft(by_output, size).T[half : half + len(u)])
