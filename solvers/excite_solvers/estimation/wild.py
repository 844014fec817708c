"""Sensor faults so gross that they must go before anything is scaled or fitted. No model is needed."""

from __future__ import annotations

import numpy as np

from excite_solvers.schema import Bools, Floats, Ints

WINDOW = 33  # Finds bursts of up to a quarter of this.
JUMP = 6.0  # In usual steps from one sample to the next.
DISTANCE = 8.0  # In spreads of the surrounding samples.
FROZEN_ROWS = 100
RESTING_ROWS = 20
ECHO = 8  # Rows after a lone input pulse in which a lone output pulse is its answer.


def wild_values(u: Floats, y: Floats) -> Bools:
    """The outputs that stand far from their neighbours, unless an input has just done the same."""
    wild = _outlying(y)
    if wild.any():
        for row in np.flatnonzero(_outlying(u).any(axis=1)):
            wild[row + 1 : row + 1 + ECHO] = False
    return wild


def frozen_stretches(u: Floats, y: Floats, starts: Ints) -> list[tuple[int, int, int]]:
    """(output, first row, end row) of each sensor that sticks while the inputs go on as before.

    It must stick far longer than it ever rests otherwise, so that a coarse sensor does not count. A wait at
    the start of a run may be dead time.
    """
    frozen = []
    for channel, column in enumerate(y.T):
        same = column[1:] == column[:-1]
        if np.count_nonzero(same) < FROZEN_ROWS:
            continue
        edges = np.concatenate([[0], np.flatnonzero(~same) + 1, [len(column)]])
        lengths = np.diff(edges)
        longest = int(lengths.argmax())
        first, end = int(edges[longest]) + 1, int(edges[longest + 1])
        if first - 1 in starts or end - first < FROZEN_ROWS + 5 * np.delete(lengths, longest).max(initial=0):
            continue
        during, before = (
            np.nansum(np.abs(np.diff(part, axis=0)), axis=0) / len(part) for part in (u[first:end], u[:first])
        )
        changes = np.count_nonzero(np.abs(np.diff(u[first:end], axis=0)) > 0)
        if changes >= 10 and (during >= before / 2).all():
            frozen.append((channel, first, end))
    return frozen


def hidden_rounding(values: Floats) -> float:
    """The variance of a coarse sensor's rounding, in the share of rows where it rests on one level.

    An offset fits those rows exactly, and beside them the stairs of a transient would look like dynamics.
    """
    changes = values[1:] != values[:-1]
    if np.count_nonzero(changes) >= 0.7 * len(changes):
        return 0.0
    lengths = np.diff(np.flatnonzero(changes), prepend=-1, append=len(changes))
    resting = lengths[lengths >= RESTING_ROWS].sum() / len(values)
    gaps = np.diff(np.unique(values[~np.isnan(values)]))
    return float(resting * gaps.min() ** 2 / 12) if resting > 0.3 and len(gaps) >= 8 else 0.0


def _outlying(values: Floats) -> Bools:
    outlying = np.zeros(values.shape, dtype=bool)
    for channel, column in enumerate(values.T):
        known = ~np.isnan(column)
        if known.all():
            outlying[:, channel] = _far_from_neighbours(column)
        else:
            outlying[known, channel] = _far_from_neighbours(column[known])
    return outlying


def _far_from_neighbours(values: Floats) -> Bools:
    far = np.zeros(len(values), dtype=bool)
    if len(values) < 8:
        return far
    steps = np.abs(values[1:] - values[:-1])
    sample = steps[:: len(steps) // 2048 | 1]
    rank = min(int(0.8 * len(sample)), len(sample) - 3)
    usual = np.partition(sample, rank)[rank]
    if steps.max() <= JUMP * usual:
        return far
    if usual == 0 and np.count_nonzero(steps) > 8:
        usual = steps[steps > 0].min()  # A coarse sensor's flicker is no spike.
    width = min(WINDOW, len(values))
    near_jump = np.convolve(steps > JUMP * usual, np.ones(width // 2, dtype=bool))
    suspects = np.flatnonzero(near_jump[width // 4 - 1 :][: len(values)])
    windows = np.lib.stride_tricks.sliding_window_view(values, width)
    for rows in np.array_split(suspects, len(suspects) // 16384 + 1):
        around = windows[np.clip(rows - width // 2, 0, len(windows) - 1)]
        middle = np.median(around, axis=1)
        spread = np.sort(np.abs(around - middle[:, None]), axis=1)[:, 3 * width // 4 - 1]
        far[rows] = np.abs(values[rows] - middle) > np.maximum(DISTANCE * spread, JUMP * usual)
    return far
