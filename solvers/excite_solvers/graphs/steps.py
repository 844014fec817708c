"""An unknown outside input, taken as constant between a few steps.

``cuts`` are the rows at which a new level starts.
"""

from __future__ import annotations

import numpy as np

from excite_solvers.schema import Floats, Ints

MOST_CANDIDATES = 2000
FIRST_LENGTH = 25
NO_CUTS = np.zeros(0, dtype=np.int64)


def levels(table: Floats, cuts: Ints) -> tuple[Floats, Ints]:
    """The mean of the rows of each segment, and the segments' lengths."""
    edges = np.concatenate([[0], cuts, [len(table)]])
    lengths = edges[1:] - edges[:-1]
    return np.add.reduceat(table, edges[:-1]) / lengths[:, None], lengths


def without_levels(table: Floats, cuts: Ints) -> Floats:
    means, lengths = levels(table, cuts)
    return table - np.repeat(means, lengths, axis=0)


def step_price(rows: int) -> float:
    """In doubled log-likelihood. A step's place is fitted too, so BIC's price would be too low."""
    return 3 * np.log(rows)


def find_steps(table: Floats, cuts: Ints, discount: float = 1.0) -> Ints:
    """From ``cuts``, fit in turn ``table``'s last column on the others, and the steps of what remains."""
    rows, products = len(table), table.T @ table
    for _ in range(4):
        means, lengths = levels(table, cuts)
        within = products - means.T * lengths @ means + 1e-12 * rows * np.eye(len(products))
        weights = np.append(-np.linalg.solve(within[:-1, :-1], within[:-1, -1]), 1)
        variance = weights @ within @ weights / max(rows - len(cuts) - len(weights), 1) + 1e-9
        found = partition(table @ weights, discount * step_price(rows) * variance)
        if len(found) > rows / 4:
            return NO_CUTS
        if np.array_equal(found, cuts):
            break
        cuts = found
    return cuts


def likely_steps(table: Floats) -> Ints:
    """More steps than are real.

    A fit that ignores the steps explains them by a slow pole, which hides them from its residual. So this
    starts from a fit within short segments, and at half the price.
    """
    return find_steps(table, np.arange(FIRST_LENGTH, len(table) - FIRST_LENGTH // 2, FIRST_LENGTH), 0.5)


def partition(values: Floats, price: float) -> Ints:
    """The cuts that minimise the squared error about the segments' means plus ``price`` for each cut.

    Dynamic programming is exact over the candidates, and each cut then moves to its best row.
    """
    sums = np.concatenate([[0], np.cumsum(values - values.mean())])
    points = np.concatenate([[0], _candidates(sums, price / 2), [len(values)]])
    worth, before, at = np.zeros(len(points)), np.zeros(len(points), dtype=np.int64), sums[points]
    for end in range(1, len(points)):
        options = worth[:end] + (at[end] - at[:end]) ** 2 / (points[end] - points[:end])
        before[end] = options.argmax()
        worth[end] = options[before[end]] - price
    path = [len(points) - 1]
    while path[-1]:
        path.append(int(before[path[-1]]))
    edges = points[path[::-1]]
    for index in range(1, len(edges) - 1):
        low, high = edges[index - 1], edges[index + 1]
        rows = np.arange(low + 1, high)
        fits = (sums[rows] - sums[low]) ** 2 / (rows - low) + (sums[high] - sums[rows]) ** 2 / (high - rows)
        edges[index] = rows[fits.argmax()]
    return edges[1:-1]


def _candidates(sums: Floats, least: float) -> Ints:
    """The rows where the means of the windows on either side differ most, at every width."""
    count = len(sums) - 1
    scores = np.zeros(count + 1)
    for width in 2 ** np.arange(int(np.log2(count))):
        contrast = (sums[2 * width :] - 2 * sums[width:-width] + sums[: -2 * width]) ** 2 / (2 * width)
        if contrast.max() > least:
            stretches = np.append(contrast, np.zeros(-len(contrast) % width)).reshape(-1, width)
            strong = np.unique(np.flatnonzero(contrast > least) // width)
            peaks = strong * width + stretches[strong].argmax(axis=1)
            scores[peaks + width] = np.maximum(scores[peaks + width], contrast[peaks])
    rows = np.flatnonzero(scores)
    return np.sort(rows[np.argsort(-scores[rows])[:MOST_CANDIDATES]])
