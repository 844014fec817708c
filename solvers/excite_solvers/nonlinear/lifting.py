"""The regression behind EDMD: a record lifted through one dictionary, and judged by simulation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from excite_solvers.nonlinear.features import exponents_of, farthest_points, streaks
from excite_solvers.results.nonlinear import Dictionary, delayed
from excite_solvers.schema import Floats, Ints
from excite_solvers.switched.points import spread
from excite_solvers.switched.signals import Signals

FOLDS = 5
HORIZON = 256
_WINDOWS = 60
_DIVERGED = 1e3  # Standard deviations.


class Design(NamedTuple):
    dictionary: str
    delays: int
    depth: int = 1  # How many of the delays the nonlinear terms see.
    size: int = 0  # The degree of a polynomial, or the number of bumps.
    terms: tuple[tuple[int, ...], ...] = ()


class Series:
    """The scaled record. Row ``k`` is the step from tick ``k`` to the next.

    An output that rests on one of ``stops`` (lowest and highest, NaN for none) says nothing of the
    dynamics, so it is missing from ``y``. Simulations are still held against it, as ``measured``.
    """

    def __init__(self, signals: Signals, stops: Floats) -> None:
        self.signals, self.stops = signals, stops
        outputs = slice(signals.outputs)
        standard = signals.standard()
        self.measured = standard[:, outputs].copy()
        self.y, self.u = standard[:, outputs], standard[:, signals.outputs :]
        self.y[(signals.values[:, outputs] == stops[:, None]).any(axis=0)] = np.nan
        self._streaks = streaks(np.asarray(np.isfinite(standard).all(axis=1)), signals.age)
        self._continues = np.append(np.isfinite(self.y[1:]).all(axis=1) & (signals.age[1:] > 0), False)
        self.run_end = np.append(np.flatnonzero(signals.age == 0), len(standard))[np.cumsum(signals.age == 0)]

    def rows(self, delays: int) -> Ints:
        """The steps for which a state of this many delays, the input and the next output are known."""
        return np.flatnonzero((self._streaks >= delays) & self._continues)

    def layout(self, delays: int) -> tuple[Ints, Ints]:
        """The channel and the lag of each entry of ``(xi, u)``."""
        outputs, inputs = np.split(np.arange(len(self.signals.names)), [self.signals.outputs])
        entries = [(channel, lag) for lag in range(delays) for channel in outputs]
        entries += [(channel, lag) for lag in [*range(1, delays), 0] for channel in inputs]
        channels, lags = np.array(entries).T
        return channels, lags

    def variables(self, rows: Ints, delays: int) -> Floats:
        """``(xi, u)`` at these rows."""
        past = [delayed(self.y, rows, range(delays)), delayed(self.u, rows, range(1, delays))]
        return np.hstack([*past, self.u[rows]])


@dataclass(frozen=True)
class Lifting:
    """The columns ``(xi, u, 1, input terms, observables)`` of one design, on scaled variables."""

    series: Series
    design: Design
    terms: Dictionary  # The monomials that hold the input come first.
    input_terms: int

    @classmethod
    def of(cls, series: Series, design: Design, rows: Ints) -> Lifting:
        signals = series.signals
        channels, lags = series.layout(design.delays)
        seen = (lags < design.depth) & signals.varies[channels]
        present = (lags == 0) & (channels >= signals.outputs)
        sample = series.variables(rows[spread(len(rows), 4000)], design.delays)
        if design.dictionary == "custom":
            # The user's powers are of the raw values.
            center, axes = -(signals.center / signals.scale)[channels], np.eye(len(lags))
            exponents, driving = np.array(design.terms), present
        else:
            seen &= ~present | (design.dictionary == "polynomial")
            center, axes = sample.mean(axis=0), np.zeros((len(lags), seen.sum()))
            axes[seen] = _whitener((sample - center)[:, seen])
            degree = design.size if design.dictionary == "polynomial" else 1
            exponents, driving = exponents_of(axes.shape[1], 2, degree), present[seen]
        bumps = None
        if design.dictionary == "rbf":
            bumps = (sample - center) @ axes
            bumps = bumps[farthest_points(bumps, design.size)]
            gaps = np.sort(np.linalg.norm(bumps[:, None] - bumps, axis=2))[:, min(1, len(bumps) - 1)]
            width = 2 * np.median(gaps) + 1e-6
            axes, bumps = axes / width, bumps / width
        driven = exponents[:, driving].any(axis=1)
        # Far from the data a polynomial means nothing, and its growth would throw a simulation off.
        reached = (series.variables(rows, design.delays) - center) @ axes
        margin = 0.1 * np.ptp(reached, axis=0)
        terms = Dictionary(
            center=center,
            axes=axes,
            exponents=np.vstack([exponents[driven], exponents[~driven]]),
            low=reached.min(axis=0) - margin,
            high=reached.max(axis=0) + margin,
            bumps=bumps,
        )
        return cls(series, design, terms, int(driven.sum()))

    @property
    def linear(self) -> int:
        """The number of columns before the nonlinear ones."""
        return len(self.terms.center) + 1

    @property
    def width(self) -> int:
        return self.linear + self.terms.size

    def columns(self, variables: Floats) -> Floats:
        return np.concatenate(
            [variables, np.ones((*variables.shape[:-1], 1)), self.terms(variables)], axis=-1
        )

    def root(self, rows: Ints, *, observables: bool = False) -> Floats:
        """The triangular factor of the columns and their targets: the next outputs, then observables."""
        root = None
        for block in np.array_split(rows, len(rows) // 4096 + 1):
            parts = [self.columns(self.series.variables(block, self.design.delays)), self.series.y[block + 1]]
            if observables:
                following = np.nan_to_num(self.series.variables(block + 1, self.design.delays))
                parts.append(self.terms(following)[:, self.input_terms :])
            table = np.hstack(parts)
            root = np.linalg.qr(table if root is None else np.vstack([root, table]), mode="r")
        return np.asarray(root)

    def solve(self, root: Floats, ridge: float, *, input_terms: bool = True) -> Floats:
        """Least squares, (columns, targets). ``ridge`` weighs the nonlinear columns against their size."""
        from scipy.linalg import lstsq

        columns, targets = root[:, : self.width], root[:, self.width :]
        sizes = np.linalg.norm(columns, axis=0)
        sizes[sizes < 1e-9 * sizes.max()] = np.inf
        if not input_terms:
            sizes[self.linear : self.linear + self.input_terms] = np.inf
        # The least ridge still prefers the linear terms where several models fit exactly.
        penalty = np.sqrt(ridge + 1e-20) * np.eye(self.width)[self.linear :]
        padded = np.vstack([targets, np.zeros((len(penalty), targets.shape[1]))])
        weights = lstsq(np.vstack([columns / sizes, penalty]), padded, cond=1e-12, lapack_driver="gelsy")[0]
        return np.asarray(weights / sizes[:, None])


def _whitener(variables: Floats) -> Floats:
    """Upper-triangular axes on which the variables are uncorrelated, so that only the last hold the input.

    Successive outputs are nearly equal, and it is their small difference that tells of hidden states.
    """
    floor = 1e-3 * np.eye(variables.shape[1])
    return np.linalg.inv(np.linalg.qr(np.vstack([variables / np.sqrt(len(variables)), floor]), mode="r"))


class Trial(NamedTuple):
    """Held-out simulations of one design, for each ridge and over horizons that double."""

    design: Design
    width: int
    ridges: tuple[float, ...]
    horizons: Ints
    mean_squares: Floats  # (ridges, horizons), in variances of an output
    fits: Floats  # (ridges, horizons, outputs), in percent

    def losses(self, count: int) -> Floats:
        """For each ridge, the mean logarithm of the error over the first ``count`` horizons."""
        return np.asarray(np.log(self.mean_squares[:, :count] + 1e-16).mean(axis=1) / 2)


def cross_validate(lifting: Lifting, rows: Ints, ridges: tuple[float, ...], *, stops: bool = True) -> Trial:
    """Simulate each stretch of ``rows`` with a model fitted to the others."""
    series, delays, outputs = lifting.series, lifting.design.delays, lifting.series.y.shape[1]
    folds = np.array_split(rows, FOLDS)
    roots = [lifting.root(fold) for fold in folds]
    others = [
        np.asarray(np.linalg.qr(np.vstack(roots[:fold] + roots[fold + 1 :]), mode="r"))
        for fold in range(FOLDS)
    ]
    weights = np.array([[lifting.solve(root, ridge) for root in others] for ridge in ridges])

    starts = np.array(
        [np.resize(fold[spread(len(fold), _WINDOWS // FOLDS)], _WINDOWS // FOLDS) for fold in folds]
    )
    last = np.minimum(series.run_end[starts] - 2, np.array([[fold[-1]] for fold in folds]))
    horizon = min(HORIZON, int((last - starts).max()) + 1)
    steps = starts + np.arange(horizon)[:, None, None]  # (horizon, folds, windows)
    inside, steps = steps <= last, np.minimum(steps, last)
    inside &= np.logical_and.accumulate(np.isfinite(series.u[steps]).all(axis=-1))
    u, measured = np.nan_to_num(series.u[steps]), series.measured[steps + 1]
    inside &= np.isfinite(measured).all(axis=-1)

    state = series.variables(starts.ravel(), delays).reshape(*starts.shape, -1)
    state = np.repeat(state[None], len(ridges), axis=0)
    inputs, past = u.shape[-1], outputs * delays
    present = state.shape[-1] - inputs
    limits = (series.stops - series.signals.center[:outputs]) / series.signals.scale[:outputs]
    low, high = np.where(np.isfinite(limits) & stops, limits, [[-_DIVERGED], [_DIVERGED]])
    simulated = np.empty((len(ridges), *measured.shape))
    for step in range(horizon):
        state[..., present:] = u[step]
        simulated[:, step] = np.clip(lifting.columns(state) @ weights, low, high)
        state[..., outputs:past] = state[..., : past - outputs]
        state[..., :outputs] = simulated[:, step]
        if delays > 1:
            state[..., past + inputs : present] = state[..., past : present - inputs]
            state[..., past : past + inputs] = u[step]

    horizons = np.unique(np.minimum(2 ** np.arange(HORIZON.bit_length()), horizon))
    counts = np.cumsum(inside.sum(axis=(1, 2)))[horizons - 1, None]
    squares = np.where(inside[..., None], simulated - measured, 0.0) ** 2
    squares = np.cumsum(squares.sum(axis=(2, 3)), axis=1)[:, horizons - 1] / counts
    fits = 100 * (1 - np.sqrt(squares / np.nanvar(series.measured, axis=0)))
    return Trial(lifting.design, lifting.width, ridges, horizons, squares.mean(axis=2), fits)
