"""One node's parents: screened by Frank-Wolfe, pruned, and refitted on measured values alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.graphs.frank_wolfe import frank_wolfe
from excite_solvers.graphs.lagged import FEWEST_ROWS, Lagged
from excite_solvers.graphs.pruning import Regression, used
from excite_solvers.graphs.steps import NO_CUTS, find_steps, levels, likely_steps, step_price, without_levels
from excite_solvers.schema import Floats, Ints

SCREENING_ROUNDS = 8
CLEAN = 1e-4  # Of a node's variance, left unexplained.
SHORT_STARTS = 3


class NodeFit(NamedTuple):
    """In the units of ``Lagged.series``."""

    coefficients: Floats  # (blocks, lags)
    strengths: Floats  # (blocks,)
    rows: Ints
    residuals: Floats
    noise_std: float
    cuts: Ints  # Positions in rows.
    levels: Floats  # The equation's constant before the first cut, and after each.


def fit_node(lagged: Lagged, node: int, tau: float, prices: Floats, suspects: Ints | None) -> NodeFit:
    """``suspects`` are rows at which an outside input may step, or None if the node has no such input."""
    start = _screen(lagged, node, tau)
    # Interpolated values weaken true edges and suggest false ones. So they only nominate, and leniently,
    # unless that nominates so many columns that few rows are complete in all of them.
    for strictness in (0.6, 1, 2, 4, 16) if lagged.filled else (1,):
        orders, cuts = _nominate(lagged, node, start, strictness * prices, suspects)
        table, rows = lagged.complete_table(node, orders)
        if len(rows) >= max(FEWEST_ROWS, 1.5 * table.shape[1], len(lagged.rows) / 10):
            return _settle(lagged, node, orders, lagged.rows[cuts], prices)
    raise NotIdentifiableError(
        f"Only {len(rows)} samples hold {lagged.names[node]} together with the past of its likely parents. "
        "Lower lags, or leave out the channels with the most missing values."
    )


def _cuts_at(rows: Ints, step_rows: Ints) -> Ints:
    return np.setdiff1d(np.searchsorted(rows, step_rows), [0, len(rows)])


def _screen(lagged: Lagged, node: int, tau: float) -> Ints:
    """The support of the convex solution, cut down to what a refit can carry."""
    whole, width = lagged.regression(node, NO_CUTS), lagged.channels * lagged.lags
    solution = frank_wolfe(
        whole.gram[:width, :width],
        whole.cross[: lagged.channels],
        whole.energy,
        tau,
        tolerance=2 / whole.freedom,  # Within one sample's noise of the optimum is as good a start.
        rounds=SCREENING_ROUNDS,
    )
    sizes = np.abs(solution.coefficients).max(axis=1)
    sizes[np.argsort(-sizes)[whole.freedom // (3 * lagged.lags) :]] = 0
    return lagged.with_drift(np.where(sizes > 0, lagged.lags, 0), 0)


class _Guess(NamedTuple):
    score: float
    orders: Ints
    cuts: Ints


def _nominate(
    lagged: Lagged, node: int, start: Ints, prices: Floats, suspects: Ints | None
) -> tuple[Ints, Ints]:
    """The lags of each block and the steps of the outside input, each found given the other.

    Nodes that feel the same outside input stand in for it, and so hide it. The search therefore also starts
    from fits with far too much room for that input, which frees the edges from the job.
    """
    rows = len(lagged.rows)

    def guess(orders: Ints, cuts: Ints) -> _Guess:
        regression = lagged.regression(node, cuts)
        orders = regression.select(orders, prices)
        return _Guess(regression.score(orders, prices, rows) + step_price(rows) * len(cuts), orders, cuts)

    def descend(orders: Ints, cuts: Ints) -> Iterator[_Guess]:
        for _ in range(4):
            found = find_steps(lagged.table(node, orders), cuts)
            if np.array_equal(found, cuts):
                return
            _, orders, cuts = latest = guess(orders, found)
            yield latest

    guesses = [guess(start, NO_CUTS)]
    # On clean data a long block can mimic a short edge so well that no single move gains. Start short too.
    if lagged.regression(node, NO_CUTS).unexplained(guesses[0].orders) < CLEAN:
        for lags in range(1, min(lagged.lags, SHORT_STARTS, rows // (3 * lagged.channels)) + 1):
            guesses.append(guess(lagged.with_drift(np.full(lagged.channels, lags), 0), NO_CUTS))
        guesses = [min(guesses, key=lambda each: each.score)]
    if suspects is None:
        return guesses[0][1:]
    flexible = lagged.with_drift(guesses[0].orders, lagged.degree)
    freed = lagged.regression(node, NO_CUTS).select(flexible, prices, movable=lagged.channels)
    guesses.append(guess(freed, NO_CUTS))
    if guesses[-1].orders[lagged.channels :].any():
        guesses += descend(guesses[-1].orders, NO_CUTS)
    freed = lagged.with_drift(freed, 0)
    too_many = np.union1d(likely_steps(lagged.table(node, freed)), _cuts_at(lagged.rows, suspects))
    if 0 < len(too_many) <= rows / 4:
        guesses.append(guess(freed, too_many))
        guesses += descend(lagged.with_drift(guesses[-1].orders, 0), too_many)
    return min(guesses, key=lambda each: each.score)[1:]


def _settle(lagged: Lagged, node: int, orders: Ints, step_rows: Ints, prices: Floats) -> NodeFit:
    """Prune and refit on the rows that are complete in the chosen columns, which grow as columns go."""
    while True:
        table, rows = lagged.complete_table(node, orders)
        cuts = _cuts_at(rows, step_rows)
        if lagged.filled and len(cuts):
            cuts = find_steps(table, cuts)
        within = without_levels(table, cuts)
        active = np.flatnonzero(orders)
        regression = _regression(within, orders[active], lagged.lags, len(rows) - len(cuts) - 1)
        kept = regression.select(orders[active], prices) if lagged.filled and len(active) else orders[active]
        if not len(shorter := np.flatnonzero(kept < orders[active])):
            break
        weakest = shorter[regression.strengths(orders[active])[shorter].argmin()]
        orders = orders.copy()
        orders[active[weakest]] = kept[weakest]

    weights = np.linalg.lstsq(within[:, :-1], within[:, -1])[0]
    coefficients, strengths = np.zeros((len(orders), lagged.lags)), np.zeros(len(orders))
    coefficients[used(orders, lagged.lags)] = weights
    if len(active):
        strengths[active] = regression.strengths(orders[active])
    equation = np.append(-weights, 1)
    residuals = within @ equation
    noise_std = float(np.sqrt(residuals @ residuals / max(regression.freedom - len(weights), 1)))
    return NodeFit(
        coefficients, strengths, rows, residuals, noise_std, cuts, levels(table, cuts)[0] @ equation
    )


def _regression(table: Floats, orders: Ints, lags: int, freedom: int) -> Regression:
    """The regression on a table's columns, with zeros for the lags that it lacks."""
    columns = np.append(np.flatnonzero(used(orders, lags)), len(orders) * lags)
    gram = np.zeros((columns[-1] + 1,) * 2)
    gram[columns[:, None], columns] = table.T @ table
    return Regression(gram[:-1, :-1], gram[-1, :-1].reshape(-1, lags), gram[-1, -1], freedom)
