"""A record made ready for fitting: scaled, cleared of wild values, and cut where it cannot be bridged."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from excite_solvers.estimation.wild import frozen_stretches, hidden_rounding, wild_values
from excite_solvers.record import Record, Run
from excite_solvers.results import Finding
from excite_solvers.schema import Bools, Floats, Ints

# After this many rows without any output, estimating the state afresh is cheaper than bridging.
LONG_GAP = 200
STEP_TEST_ROWS = 50  # In a shorter run, a random input can make a single move by chance.
# Noise is never taken to be below this share of a channel's spread, so exact data have a finite likelihood.
NOISE_FLOOR = 1e-7


class Scaling(NamedTuple):
    """``scaled = (value - center) / scale``, by channel."""

    u_center: Floats
    u_scale: Floats
    y_center: Floats
    y_scale: Floats

    @property
    def gain(self) -> Floats:
        """What turns a scaled response, (outputs, inputs), into the user's units."""
        return self.y_scale[:, None] / self.u_scale


@dataclass(frozen=True)
class Data:
    """All runs end to end, in scaled units. NaN is a missing value."""

    dt: float
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    scaling: Scaling
    applied: Floats  # The inputs as logged, before any shift by dead time.
    measured: Floats  # The outputs as logged, spikes included.
    spikes: Bools
    starts: Ints  # The first row of each logged run.
    weight: Floats  # By row, at most 1.
    delay: Ints
    frozen: tuple[Finding, ...] = ()  # Their rows are missing from ``measured``.

    @property
    def rows(self) -> int:
        return len(self.measured)

    @cached_property
    def y(self) -> Floats:
        return np.where(self.spikes, np.nan, self.measured) if self.spikes.any() else self.measured

    @cached_property
    def u(self) -> Floats:
        """The inputs as they reach the plant, after their dead time.

        What acted first is unknown, except in a step test. Were its first rows lost, too long a dead time
        could pass the whole response off as an initial state.
        """
        if not self.delay.any():
            return self.applied
        u = np.full_like(self.applied, np.nan)
        lengths = np.diff(self.starts, append=self.rows)
        age = np.arange(self.rows) - np.repeat(self.starts, lengths)
        before = np.where(self.stepped, self.applied[self.starts], np.nan)
        for channel, ticks in enumerate(self.delay):
            u[ticks:, channel] = self.applied[: max(self.rows - ticks, 0), channel]
            u[age < ticks, channel] = np.repeat(before[:, channel], np.minimum(lengths, ticks))
        return u

    @cached_property
    def stepped(self) -> Bools:
        """By run and input: whether it only makes a step or a pulse, and so had rested before the run."""
        moves = np.fmax(np.diff(self.applied, axis=0, prepend=0) ** 2, 0)
        moves[self.starts] = 0
        lone = np.maximum.reduceat(moves, self.starts) > 0.4 * np.add.reduceat(moves, self.starts)
        return np.asarray(lone & (np.diff(self.starts, append=self.rows) >= STEP_TEST_ROWS)[:, None])

    @cached_property
    def segments(self) -> Ints:
        """(first row, end row) of each stretch that one initial state explains.

        The input of a stretch's last row may be unknown: it acts on nothing that was measured.
        """
        driven, missing = ~any_by_row(np.isnan(self.u)), ~any_by_row(~np.isnan(self.y))
        usable = np.ones(self.rows, dtype=bool)
        gaps = stretches(missing)
        for first, end in gaps[gaps[:, 1] - gaps[:, 0] >= LONG_GAP]:
            usable[first:end] = False
        linked = driven[:-1] & usable[:-1] & usable[1:]
        linked[self.starts[1:] - 1] = False
        return stretches(linked) + np.array([0, 1])

    @cached_property
    def covered(self) -> Bools:
        """The rows that lie in a segment."""
        lengths = np.diff(self.segments.ravel(), prepend=0, append=self.rows)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)

    @cached_property
    def counts(self) -> Floats:
        """How many values of each output a fit sees, by weight."""
        weight, missing = self.weight * self.covered, np.isnan(self.y)
        return weight @ ~missing if missing.any() else np.full(len(self.outputs), weight.sum())

    @cached_property
    def floor(self) -> Floats:
        """The least noise variance of each output: rounding, by arithmetic or by a coarse, quiet sensor."""
        rounding = 4 * np.finfo(float).eps * np.abs(self.scaling.y_center) / self.scaling.y_scale
        return np.maximum(NOISE_FLOOR, rounding) ** 2 + [hidden_rounding(column) for column in self.y.T]

    @cached_property
    def runs(self) -> list[Run]:
        """The stretches whose inputs are all known."""
        known = ~any_by_row(np.isnan(self.u))
        spans = [(first, end - (not known[end - 1])) for first, end in self.segments]
        return [Run(self.u[first:end], self.y[first:end]) for first, end in spans]

    @property
    def findings(self) -> list[Finding]:
        """Frozen sensors, and the gaps and spikes counted."""
        return [*self.frozen, *fault_findings(self.outputs, self.faults())]

    def faults(self, end: int | None = None) -> Ints:
        """Missing values, the gaps that they form, and spikes, by output: (3, outputs)."""
        missing, spikes = np.isnan(self.measured[:end]), self.spikes[:end]
        if not (missing.any() or spikes.any()):
            return np.zeros((3, len(self.outputs)), dtype=np.int64)
        opens = missing[1:] & ~missing[:-1]
        return np.array([missing.sum(0), opens.sum(0) + missing[0], spikes.sum(0)])

    def delayed(self, delay: Ints) -> Data:
        return self if np.array_equal(delay, self.delay) else replace(self, delay=np.array(delay))

    def rounded(self) -> Data:
        """On a grid well below the noise floor, where the same data in other units agree to the last bit."""
        applied, measured = (np.rint(values * 2.0**26) / 2.0**26 for values in (self.applied, self.measured))
        return replace(self, applied=applied, measured=measured)

    def with_outputs(self, y: Floats) -> Data:
        return replace(self, measured=y, spikes=np.zeros_like(self.spikes))

    def part(self, first: int, end: int) -> Data:
        if first == 0 and end >= self.rows:
            return self
        inside = self.starts[(self.starts > first) & (self.starts < end)] - first
        rows = slice(first, end)
        return replace(
            self,
            applied=self.applied[rows],
            measured=self.measured[rows],
            spikes=self.spikes[rows],
            starts=np.append(0, inside),
            weight=self.weight[rows],
        )

    def liveliest(self, rows: int) -> Data:
        """The ``rows`` consecutive rows in which the least active input moves most; the latest if all do.

        Rows where an output has all but stopped answering, as at the end of a sweep, are passed over.
        """
        if rows >= self.rows:
            return self
        if rows not in self.memo:
            first = self._liveliest_start(rows)
            self.memo[rows] = self.part(first, first + rows)
        return cast(Data, self.memo[rows])

    def _liveliest_start(self, rows: int) -> int:
        thin, m = max(rows // 512, 1) | 1, len(self.inputs)
        latest = np.vstack([self.applied[-rows::thin].T, self.y[-rows::thin].T]).var(axis=1)
        if (latest > 0.7).all():  # Of 1, over the whole record.
            return self.rows - rows
        sample, width = np.vstack([self.applied[::thin].T, self.y[::thin].T]), max(rows // thin, 1)
        sample[np.isnan(sample)] = 0
        sums, squares = (np.cumsum(each, axis=1) for each in (sample, sample**2))
        firsts = np.append(np.arange(self.rows - rows, 0, -max(rows // 4, 1)), 0)
        begin, end = firsts // thin, np.minimum(firsts // thin + width, sample.shape[1] - 1)
        activity = squares[:, end] - squares[:, begin] - (sums[:, end] - sums[:, begin]) ** 2 / width
        driven, answer = activity[:m].min(axis=0, initial=np.inf), activity[m:].min(axis=0)
        answer[driven < 0.5 * driven.max()] = -np.inf
        return int(firsts[np.argmax(answer >= 0.05 * answer.max())])

    @cached_property
    def memo(self) -> dict[object, Any]:
        """What several checks need of the same rows."""
        return {}


def prepare(record: Record, scaling: Scaling | None = None, forgetting: float = 1.0) -> Data:
    """Centre and scale each channel, unless a ``scaling`` is given, and mark the grossest spikes."""
    u, y = (part[0] if len(part) == 1 else np.concatenate(part) for part in zip(*record.runs, strict=True))
    starts = np.cumsum([0] + [len(run.y) for run in record.runs[:-1]])
    frozen = []
    for channel, first, end in frozen_stretches(u, y, starts):
        name, y = record.outputs[channel], y.copy()
        y[first:end, channel] = np.nan
        message = f"{name} is stuck from sample {first:,} to {end - 1:,} and is left out there."
        frozen.append(Finding(code="frozen_sensor", channel=name, message=message))
    spikes = wild_values(u, y)
    if scaling is None:
        scaling = Scaling(*_spread(u), *_spread(np.where(spikes, np.nan, y) if spikes.any() else y))
    weight = np.ones(len(y)) if forgetting == 1 else forgetting ** np.arange(len(y) - 1.0, -1, -1)
    return Data(
        dt=record.dt,
        inputs=record.inputs,
        outputs=record.outputs,
        scaling=scaling,
        applied=_scaled(u, scaling.u_center, scaling.u_scale),
        measured=_scaled(y, scaling.y_center, scaling.y_scale),
        spikes=spikes,
        starts=starts,
        weight=weight,
        delay=np.zeros(u.shape[1], dtype=np.int64),
        frozen=tuple(frozen),
    )


def _scaled(values: Floats, center: Floats, scale: Floats) -> Floats:
    scaled = np.empty(values.shape)
    with np.errstate(over="ignore"):
        for channel in range(values.shape[1]):
            scaled[:, channel] = (values[:, channel] - center[channel]) / scale[channel]
    return np.clip(scaled, -1e30, 1e30, out=scaled)


def _spread(values: Floats) -> tuple[Floats, Floats]:
    center, scale = np.zeros(values.shape[1]), np.ones(values.shape[1])
    for channel, column in enumerate(values.T):
        column = column[~np.isnan(column)]
        if len(column):
            center[channel] = column[0] + (column - column[0]).mean()
            column -= center[channel]
            if (peak := np.abs(column).max()) > 1e-290:
                column /= peak
                scale[channel] = peak * np.sqrt(column @ column / len(column))
    return center, scale


def any_by_row(mask: Bools) -> Bools:
    """``mask.any(axis=1)``, which is slow for the usual mask: long, narrow and all alike."""
    if not mask.any() or mask.all():
        return np.full(len(mask), mask.any())
    return np.asarray(mask.any(axis=1))


def stretches(mask: Bools) -> Ints:
    """(first, end) of each unbroken stretch of True."""
    padded = np.concatenate(([False], mask, [False]))
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)


def interpolated(values: Floats) -> Floats:
    """Each NaN replaced along a straight line between its neighbours; zero in an empty channel."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    filled = np.where(missing, 0.0, values)
    for channel, lost in enumerate(missing.T):
        if lost.any() and not lost.all():
            known = np.flatnonzero(~lost)
            filled[lost, channel] = np.interp(np.flatnonzero(lost), known, values[known, channel])
    return filled


def fault_findings(outputs: tuple[str, ...], faults: Ints) -> list[Finding]:
    findings = []
    for name, (missing, gaps, spikes) in zip(outputs, faults.T, strict=True):
        if missing:
            message = f"{name} lacks {_counted(missing, 'value')}, in {_counted(gaps, 'gap')}."
            findings.append(Finding(code="gaps", channel=name, message=message))
        if spikes:
            message = f"{name} has {_counted(spikes, 'spike')}, left out of the fit."
            findings.append(Finding(code="spikes", channel=name, message=message))
    return findings


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
