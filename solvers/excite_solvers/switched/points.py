"""Regressors as points, on which each mode of a switched ARX model is a hyperplane."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from excite_solvers.schema import Bools, Floats, Ints
from excite_solvers.switched.signals import Signals

# In standard deviations of the output, a smaller equation error is rounding.
EXACT = 1e-8


class Modes(NamedTuple):
    """Point ``r`` of mode ``i`` has the equation error ``normals[i] @ r``. Each normal begins with 1."""

    normals: Floats  # (modes, dimension)
    labels: Ints  # (points,)


@dataclass(frozen=True)
class Points:
    """Rows ``(y[t], y[t-1], .., y[t-na], u[t-1], .., u[t-nb], 1)`` of the scaled channels."""

    r: Floats  # (points, dimension)
    ticks: Ints  # The t of each row, counted through all runs.
    fresh: Bools  # Whether a row is the first of its run.
    na: int
    nb: int
    offset: bool  # Without it the channels are not centred, and the rows end before the 1.

    @classmethod
    def of(cls, signals: Signals, na: int, nb: int, *, offset: bool, lags: int = 0) -> Points:
        """The complete rows; with ``lags``, only those that a model of that order could also use."""
        values = signals.standard() if offset else signals.values / signals.scale
        ticks = np.flatnonzero(signals.age >= max(na, nb, lags))
        missing = np.asarray(np.isnan(values).any(axis=1))
        for lag in range(1, lags + 1):
            ticks = ticks[~missing[ticks - lag]]
        columns = [values[ticks - lag, 0] for lag in range(na + 1)]
        columns += [u[ticks - lag] for u in values.T[1:] for lag in range(1, nb + 1)]
        r = np.column_stack(columns + [np.ones(len(ticks))] * offset)
        complete = np.asarray(np.isfinite(r).all(axis=1))
        # A row that repeats the one before, as at rest, tells nothing new and would pass for low noise.
        recent = np.arange(max(na, nb, lags) + 1)
        still = np.append(False, (values[1:] == values[:-1]).all(axis=1)) & (signals.age > 0)
        complete &= ~still[ticks[:, None] - recent].all(axis=1)
        r, ticks = r[complete], ticks[complete]
        return cls(r, ticks, np.diff(ticks - signals.age[ticks], prepend=-1) != 0, na, nb, offset)

    def __len__(self) -> int:
        return len(self.r)

    @property
    def dimension(self) -> int:
        return int(self.r.shape[1])

    @property
    def noisy(self) -> int:
        """How many leading columns carry the sensor's noise."""
        return self.na + 1

    def take(self, rows: Ints | Bools) -> Points:
        runs = np.cumsum(self.fresh)[rows]
        return replace(self, r=self.r[rows], ticks=self.ticks[rows], fresh=np.diff(runs, prepend=-1) != 0)

    def excerpt(self, size: int) -> Points:
        """At most ``size`` rows, in stretches spread over the record."""
        if len(self) <= size:
            return self
        length = size // 20
        starts = np.linspace(0, len(self) - length, 20).astype(np.int64)
        return self.take((starts[:, None] + np.arange(length)).ravel())

    def errors(self, modes: Modes) -> Floats:
        """The equation error of each point under its own mode."""
        return np.einsum("ij,ij->i", self.r, modes.normals[modes.labels])

    def nearest(self, normals: Floats) -> Modes:
        """Give each point to the nearest hyperplane."""
        return Modes(normals, distances(self.r, normals, self.noisy).argmin(axis=1))

    def whitener(self) -> Floats:
        """Lower-triangular ``T`` with which ``r @ T`` has the identity as its second moment."""
        ridge = EXACT * np.eye(self.dimension)
        upper = np.linalg.qr(np.vstack([self.r[:, ::-1] / np.sqrt(len(self)), ridge]), mode="r")
        return np.linalg.inv(upper * np.sign(np.diag(upper))[:, None])[::-1, ::-1]


def distances(r: Floats, normals: Floats, noisy: int) -> Floats:
    """How far the first ``noisy`` entries of each row must move to reach each hyperplane, (points, modes)."""
    return np.abs(r @ (normals / np.linalg.norm(normals[:, :noisy], axis=1, keepdims=True)).T)


def fit_planes(grams: Floats, noisy: int) -> tuple[Floats, Floats]:
    """Total least squares on the first ``noisy`` columns, which for one column is least squares.

    Takes the Gram matrices ``r' r`` of some groups of points, (groups, dimension, dimension).
    Returns each group's normal and its sum of squared distances.
    """
    exact = grams[:, noisy:, noisy:]
    ridge = 1e-15 * np.trace(grams, axis1=1, axis2=2)[:, None, None] + 1e-100
    projection = np.linalg.solve(exact + ridge * np.eye(exact.shape[1]), grams[:, noisy:, :noisy])
    values, vectors = np.linalg.eigh(grams[:, :noisy, :noisy] - grams[:, :noisy, noisy:] @ projection)
    head = vectors[:, :, :1]
    return leading_one(np.concatenate([head, -projection @ head], axis=1)[:, :, 0]), values[:, 0]


def fit_groups(groups: list[Floats], noisy: int) -> Floats:
    """The normal of each group of rows."""
    return fit_planes(np.array([group.T @ group for group in groups]), noisy)[0]


def leading_one(normals: Floats) -> Floats:
    first = normals[:, :1]
    scaled = normals / np.copysign(np.maximum(np.abs(first), 1e-12), first)
    scaled[:, 0] = 1.0
    return scaled


def spread(count: int, size: int) -> Ints:
    """At most ``size`` evenly spaced indices below ``count``."""
    return np.linspace(0, count - 1, min(count, size)).round().astype(np.int64)
