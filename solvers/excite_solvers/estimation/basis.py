"""A filter bank that sees the past on every time scale at once: plain lags, then ever slower lags."""

from __future__ import annotations

import numpy as np

from excite_solvers.estimation.kernels import filter_bank
from excite_solvers.schema import Complexes, Floats, Ints


def multiscale(sections: int, slowest: float, lag_share: float = 0.4) -> Floats:
    """The bank's poles, with time constants from one tick to ``slowest`` in equal ratios."""
    slow = min(int(sections * (1 - lag_share)), int(1.5 * np.log2(max(slowest, 1))))
    constants = max(slowest, 1) ** (np.arange(1, slow + 1) / (slow + 0.3))
    return np.concatenate([np.zeros(sections - slow), np.exp(-1 / constants)])


def filtered(poles: Floats, signals: Floats, segments: Ints | None = None) -> Floats:
    """(rows, sections * channels): each section's output, which depends on earlier rows only."""
    out = np.zeros((len(signals), len(poles) * signals.shape[1]))
    spans = np.array([[0, len(signals)]]) if segments is None else segments
    filter_bank(poles, np.ascontiguousarray(signals), np.ascontiguousarray(spans), out)
    return out


def frequency_response(poles: Floats, z: Complexes) -> Complexes:
    """(frequencies, sections)."""
    z = z[:, None]
    passed = np.cumprod((1 - poles * z) / (z - poles), axis=1)
    return np.sqrt(1 - poles**2) / (z - poles) * np.hstack([np.ones_like(z), passed[:, :-1]])


def state_space(poles: Floats) -> tuple[Floats, Floats]:
    """``F`` and ``g`` of ``s+ = F s + g z``, for one channel."""
    size = len(poles)
    step, passing = np.zeros((size, size + 1)), np.eye(size + 1)[size]
    for k, (pole, held) in enumerate(zip(poles, np.eye(size + 1), strict=False)):
        gain = np.sqrt(1 - pole**2)
        step[k] = pole * held + gain * passing
        passing = gain * held - pole * passing
    return step[:, :size], step[:, size]


def clipped(segments: Ints, first: int, end: int) -> Ints:
    """What lies of each segment between two rows, counted from the first."""
    spans = np.clip(segments, first, end) - first
    return spans[spans[:, 1] > spans[:, 0]]


def ages(segments: Ints, rows: int) -> Ints:
    """How far each row is into its segment; -1 outside all."""
    if len(segments) == 0:
        return np.full(rows, -1)
    index = np.arange(rows)
    first, end = segments[np.searchsorted(segments[:, 0], index, side="right") - 1].T
    return np.where((index >= first) & (index < end), index - first, -1)
