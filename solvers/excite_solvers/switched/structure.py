"""Choosing the number of modes and the orders that the user left open."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from excite_solvers.schema import Ints
from excite_solvers.switched.likelihood import estimate
from excite_solvers.switched.points import Modes, Points, fit_groups
from excite_solvers.switched.refit import EXCERPT, clearly_shorter, improve, inliers, label_length, search
from excite_solvers.switched.signals import Signals

MOST_MODES = 4
MOST_LAGS = 4
_MOST_PARAMETERS = 100


class Structure(NamedTuple):
    modes: int
    na: int
    nb: int


class _Scored(NamedTuple):
    length: float
    structure: Structure
    labels: Ints


def choose_structure(
    signals: Signals, modes: int | None, na: int | None, nb: int | None, *, offset: bool
) -> Structure:
    """Fill in each ``None`` by least description length: errors, labels and parameters together.

    For each common order, modes are added while they clearly pay. With the best labels, the two orders
    are then lowered one at a time.
    """
    if modes is not None and na is not None and nb is not None:
        return Structure(modes, na, nb)
    inputs = len(signals.names) - 1

    def of_order(count: int, order: int) -> Structure:
        return Structure(count, order if na is None else na, order if nb is None else nb)

    @cache
    def rows(lags: int) -> int:
        return len(Points.of(signals, 0, 0, offset=offset, lags=lags))

    def affordable(structure: Structure, lags: int) -> bool:
        parameters = structure.modes * (structure.na + structure.nb * inputs + 1)
        return parameters <= _MOST_PARAMETERS and 5 * parameters <= rows(lags)

    most = max(n for n in range(1, MOST_LAGS + 1) if n == 1 or affordable(of_order(modes or 2, n), n))
    lags = max(of_order(1, most)[1:])

    @cache
    def points_at(na: int, nb: int) -> Points:
        return Points.of(signals, na, nb, offset=offset, lags=lags).excerpt(EXCERPT)

    def points_of(structure: Structure) -> Points:
        return points_at(structure.na, structure.nb)

    def searched(structure: Structure) -> _Scored:
        points = points_of(structure)
        return _score(points, improve(points, search(points, structure.modes), smooth=True).modes)

    if not affordable(of_order(modes or 1, 1), lags):
        return of_order(modes or 1, 1)
    candidates = []
    for smallest in sorted({of_order(modes or 1, order) for order in range(1, most + 1)}):
        best = searched(smallest)
        for count in range(2, MOST_MODES + 1 if modes is None else 0):
            larger = smallest._replace(modes=count)
            if affordable(larger, lags):
                scored = searched(larger)
                if clearly_shorter(scored.length, best.length, points_of(larger)):
                    best = scored
        candidates.append(best)
    best = min(candidates, key=lambda scored: scored.length)

    for name in [name for name, given in (("nb", nb), ("na", na)) if given is None]:
        while (order := getattr(best.structure, name)) > 1:
            points = points_of(best.structure._replace(**{name: order - 1}))
            groups = [points.r[best.labels == mode] for mode in range(best.structure.modes)]
            start = Modes(fit_groups(groups, 1), best.labels)
            scored = _score(points, improve(points, start, smooth=True).modes)
            if scored.length > best.length:
                break
            best = scored
    return best.structure


def _score(points: Points, modes: Modes) -> _Scored:
    found = estimate(points, modes)
    # An outlier is spelled out: its place, and its value at the spread of the output.
    outliers = np.count_nonzero(~inliers(points, modes))
    errors = (len(points) - outliers) * found.log_spread + outliers * np.log(len(points))
    parameters = modes.normals[:, 1:].size * np.log(len(points))
    length = float(errors + label_length(points, modes) + parameters)
    return _Scored(length, Structure(len(modes.normals), points.na, points.nb), modes.labels)
