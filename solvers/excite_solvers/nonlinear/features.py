"""Building blocks of dictionaries, and the stretches of a record on which they can be evaluated."""

from __future__ import annotations

from itertools import combinations_with_replacement

import numpy as np

from excite_solvers.schema import Bools, Complexes, Floats, Ints


def exponents_of(variables: int, lowest: int, highest: int) -> Ints:
    """The exponents of all monomials of these total degrees, (monomials, variables), by rising degree."""
    rows = [
        np.bincount(np.array(factors, dtype=np.int64), minlength=variables)
        for degree in range(lowest, highest + 1)
        for factors in combinations_with_replacement(range(variables), degree)
    ]
    return np.array(rows, dtype=np.int64).reshape(len(rows), variables)


def farthest_points(x: Floats, count: int) -> Ints:
    """Up to ``count`` distinct rows that cover ``x``: each is the farthest from those before it."""
    chosen = [int(np.sum((x - x.mean(axis=0)) ** 2, axis=1).argmin())]
    gaps = np.sum((x - x[chosen[0]]) ** 2, axis=1)
    while len(chosen) < count and gaps.max() > 1e-12:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.sum((x - x[chosen[-1]]) ** 2, axis=1))
    return np.array(chosen)


def streaks(complete: Bools, age: Ints) -> Ints:
    """For each sample, how many complete ones in a row end there, within its run."""
    samples = np.arange(len(complete))
    last_gap = np.maximum.accumulate(np.where(complete, -1, samples))
    return np.minimum(samples - last_gap, age + 1)


def fit_percent(errors: Floats, measured: Floats) -> Floats:
    """``100 (1 - |error| / |y - mean(y)|)`` for each output, from (rows, outputs)."""
    spread = np.linalg.norm(measured - measured.mean(axis=0), axis=0)
    return np.asarray(100 * (1 - np.linalg.norm(errors, axis=0) / np.maximum(spread, 1e-100)))


def sorted_eigenvalues(matrix: Floats) -> Complexes:
    values = np.linalg.eigvals(matrix).astype(np.complex128)
    return values[np.argsort(-np.abs(values), kind="stable")]
