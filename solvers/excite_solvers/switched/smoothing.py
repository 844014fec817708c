"""Labels that switch only where the data make it worth the price."""

from __future__ import annotations

import numpy as np
from numba import njit

from excite_solvers.schema import Bools, Floats, Ints


def switch_rate(labels: Ints, fresh: Bools, modes: int) -> float:
    """The chance of a switch at each point, at most that of labels drawn independently."""
    switched = (labels[1:] != labels[:-1])[~fresh[1:]]
    return float(min((switched.sum() + 0.5) / (len(switched) + 1), 1 - 1 / modes))


def switch_price(rate: float, modes: int) -> float:
    """The log-odds of staying against switching to one given mode: zero unless modes dwell."""
    return float(np.log((1 - rate) * (modes - 1) / rate)) if modes > 1 else 0.0


@njit(cache=True, nogil=True)
def cheapest_labels(costs: Floats, fresh: Bools, price: float) -> Ints:
    """Viterbi: minimise the sum of ``costs[t, label[t]]`` and ``price`` for each switch inside a run."""
    count, modes = costs.shape
    came_from = np.empty((count, modes), np.int8)
    total = np.zeros(modes)
    best = 0
    for t in range(count):
        switching = total[best] + (0.0 if fresh[t] else price)
        leader = best
        best = 0
        for mode in range(modes):
            came_from[t, mode] = mode if total[mode] <= switching else leader
            total[mode] = min(total[mode], switching) + costs[t, mode]
            if total[mode] < total[best]:
                best = mode
    labels = np.empty(count, np.int64)
    for t in range(count - 1, -1, -1):
        labels[t] = best
        best = came_from[t, best]
    return labels
