"""From the convex solution to a graph: refit, then shorten or lengthen each block while the evidence asks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.special import chdtri

from excite_solvers.schema import Bools, Floats, Ints

# Added to the Gram matrix of columns of unit mean square, per row, so that it is never singular.
RIDGE = 1e-12


def edge_prices(lags: int, chance: float) -> Floats:
    """For 0 to ``lags`` lags, a doubled log-likelihood ratio. Noise beats any with about this chance."""
    independent_tries = lags**0.7  # The nested tests overlap; a test holds this to simulation.
    return np.append(0, chdtri(np.arange(1, lags + 1), chance / independent_tries))


def used(orders: Ints, lags: int) -> Bools:
    """(blocks, lags): the coefficients that are free when block ``i`` has its first ``orders[i]`` lags."""
    return np.arange(lags) < orders[:, None]


@dataclass(frozen=True)
class Regression:
    """One node's least squares, as the products ``H'H``, ``H'x`` (blocks, lags) and ``x'x``."""

    gram: Floats
    cross: Floats
    energy: float
    freedom: int  # The rows, less the means that were taken out.

    def select(self, orders: Ints, prices: Floats, movable: int | None = None) -> Ints:
        """The number of lags that each block keeps, 0 for no edge, by stepwise search from ``orders``.

        With ``movable``, only that many of the first blocks change.
        """
        orders = orders.copy()
        for _ in range(20 * len(orders) + 50):
            fit = _Fit(self, orders)
            profits = fit.shortenings(prices)[:movable]
            if profits.max() <= 0:
                profits = fit.lengthenings(prices)[:movable]
            best = profits.max(axis=1)
            if best.max() <= 0:
                break
            # Far from the end, the clearest of many moves need not wait for each other.
            shorter = profits.argmax(axis=1) < orders[:movable]
            movers = np.argsort(-best)[: max(1, np.count_nonzero(shorter & (best > 0)) // 4)]
            orders[movers] = profits[movers].argmax(axis=1)
        return orders

    def score(self, orders: Ints, prices: Floats, rows: int) -> float:
        """What the search minimises, on a scale common to all regressions over the same ``rows``."""
        return float(rows * np.log(_Fit(self, orders).squares) + prices[orders].sum())

    def unexplained(self, orders: Ints) -> float:
        """The share of the energy that the refit leaves."""
        squares = _Fit(self, orders).squares
        return squares / max(self.energy, squares)

    def strengths(self, orders: Ints) -> Floats:
        """For each block, the share of the squared error without it that it removes."""
        fit = _Fit(self, orders)
        loss = fit.losses()[:, 0]
        return loss / (loss + fit.squares)


class _Fit:
    """The refit on one support. A move's profit is its log-likelihood ratio, doubled, less its price."""

    def __init__(self, regression: Regression, orders: Ints) -> None:
        self.regression, self.orders = regression, orders
        self.blocks, self.lags = regression.cross.shape
        self.used = used(orders, self.lags)
        self.columns = np.flatnonzero(self.used)
        self.ridge = RIDGE * regression.freedom
        self.whitener = np.zeros((0, 0))
        if len(self.columns):
            gram = regression.gram[self.columns[:, None], self.columns] + self.ridge * np.eye(
                len(self.columns)
            )
            self.whitener = dtrtri(dpotrf(gram, lower=True)[0], lower=True)[0]
        self.explained = self.whitener @ regression.cross.ravel()[self.columns]
        # Below the floor, a better fit is an artefact of the ridge or of rounding.
        self.floor = self.ridge * max(regression.freedom, 1000)
        self.squares = max(float(regression.energy - self.explained @ self.explained), 0.0) + self.floor
        self.change = np.arange(self.lags + 1) - orders[:, None]

    def losses(self) -> Floats:
        """(blocks, lags + 1): the rise in squared error if a block keeps only that many lags."""
        spread = np.zeros((self.blocks * self.lags, len(self.columns)))
        spread[self.columns] = self.whitener.T
        active = np.flatnonzero(self.orders)
        backwards = spread.reshape(self.blocks, self.lags, -1)[active, ::-1]
        losses = np.zeros((self.blocks, self.lags + 1))
        covariances = backwards @ backwards.transpose(0, 2, 1)
        losses[active, :-1] = _nested_gains(covariances, backwards @ self.explained, 1e-300)[:, ::-1]
        return losses

    def shortenings(self, prices: Floats) -> Floats:
        ratio = -np.log1p(self.losses() / self.squares)
        return np.where(self.change < 0, self._profits(ratio, prices), 0)

    def lengthenings(self, prices: Floats) -> Floats:
        gram, each = self.regression.gram, np.arange(self.blocks)
        overlap = (gram[:, self.columns] @ self.whitener.T).reshape(self.blocks, self.lags, -1)
        own = gram.reshape(self.blocks, self.lags, self.blocks, self.lags)[each, :, each]
        free = ~self.used
        fresh = (own - overlap @ overlap.transpose(0, 2, 1)) * free[:, None] * free[:, :, None]
        pull = (self.regression.cross - overlap @ self.explained) * free
        gains = np.zeros((self.blocks, self.lags + 1))
        gains[:, 1:] = _nested_gains(fresh, pull, self.ridge)
        ratio = np.log(self.squares / np.maximum(self.squares - gains, self.floor))
        room = len(self.columns) + self.change <= self.regression.freedom / 2
        return np.where((self.change > 0) & room, self._profits(ratio, prices), 0)

    def _profits(self, log_ratio: Floats, prices: Floats) -> Floats:
        rows = self.regression.freedom - len(self.columns) - self.change / 2 - 1  # Bartlett's correction.
        return rows * log_ratio - (prices - prices[self.orders, None])


def _nested_gains(matrices: Floats, vectors: Floats, ridge: float) -> Floats:
    """``v[:k]' inv(M[:k, :k]) v[:k]`` for every ``k`` and every pair, by one elimination. Zero rows add 0."""
    work = np.concatenate([matrices, vectors[:, :, None]], axis=2)
    gains = np.empty_like(vectors)
    for k in range(vectors.shape[1]):
        row = work[:, k]
        scaled = row / (np.maximum(row[:, k, None], 0) + ridge)
        gains[:, k] = row[:, -1] * scaled[:, -1]
        work[:, k + 1 :] -= row[:, k + 1 : -1, None] * scaled[:, None]
    return gains.cumsum(axis=1)
