"""Refitting part or all of a given model to the raw rows."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from excite_solvers.estimation.data import Data
from excite_solvers.estimation.dense import solve
from excite_solvers.estimation.likelihood import Fit, admissible, evaluate, linearise, refine, started
from excite_solvers.estimation.structure import Family
from excite_solvers.estimation.system import Chart, System
from excite_solvers.schema import Floats

PART_ROWS = 100_000


def fitted(system: System, data: Data, family: Family, first_column: int, must_beat: float = np.inf) -> Fit:
    """The most likely model that differs only in the columns of ``theta`` from ``first_column`` on."""
    noise = np.eye(system.outputs)

    def start() -> Fit:
        fit = started(system, data, noise, bool(family.noise_model))
        return fit or evaluate(system.with_gain(0), data, noise)

    def charted(fit: Fit) -> tuple[Fit, Chart]:
        fit, chart = family.charted(fit)
        return fit, chart.only(chart.columns >= first_column)

    linear = first_column and not family.noise_model
    # Passed unnamed, so that the first fit's rows are freed as the descent moves on.
    return refine(start(), charted, steps=3 if linear else 40, tolerance=0.1, must_beat=must_beat)


def residuals(fit: Fit) -> Floats:
    """What the fit leaves of each output; zero where it is missing."""
    return np.where(fit.data.covered[:, None], np.nan_to_num(fit.data.y - fit.prediction), 0)


def on_all_rows(fit: Fit, data: Data, family: Family, radius: float) -> System:
    """Gauss-Newton from a fit to some of the rows, with its poles kept within ``radius``.

    The rows pass in parts, each from its own initial state, so memory does not grow with the record.
    """
    fit, chart = family.charted(fit)
    edges = np.linspace(0, data.rows, data.rows // PART_ROWS + 2).astype(int)
    best, least, step = fit.system, np.inf, np.zeros(chart.size)
    for _ in range(10):
        system, cost = chart.moved(best, step), np.inf
        information, slope = np.zeros((chart.size, chart.size)), np.zeros(chart.size)
        if admissible(system, data.rows) and system.radius <= radius * (1 + 1e-12):
            cost = 0.0
            for part in (data.part(first, end) for first, end in pairwise(edges)):
                if part.counts.min() > 10 * system.order:
                    piece = evaluate(system, part, fit.noise)
                    more, pull = linearise(piece, chart)
                    cost, information, slope = cost + piece.cost, information + more, slope + pull
        if not cost < least:
            step = step / 4
            continue
        best, least, step = system, cost, solve(information, slope)
        if step @ slope < 0.5:
            break
    return best
