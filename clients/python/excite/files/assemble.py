"""From a table and a choice of columns to a record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from excite.files.clock import Clock, clock_of, guess_clock, step_from_column, unread_time
from excite.files.grid import Grid, Stretch, find_grid, resample
from excite.files.table import MAX_VALUES, Column, Signal, Table, UnreadableFileError, check_size
from excite_solvers.errors import InvalidInputError
from excite_solvers.record import Record
from excite_solvers.results import Finding
from excite_solvers.schema import Floats

# Instruments write 9.9e37 for a reading that is out of range.
_OVERLOAD = 9e37
# Sample times that differ by less than this share are the same.
_SAME_DT = 0.01
_FEW_COMPLETE_ROWS = 0.2

Key = str | int


def assemble(
    table: Table, inputs: Sequence[Key], outputs: Sequence[Key], dt: float | None, time: Key | None
) -> Record:
    chosen_inputs, chosen_outputs = table.choose(inputs), table.choose(outputs)
    chosen = chosen_outputs + chosen_inputs
    _check_choice(chosen, chosen_outputs)
    signals = [_load(column) for column in chosen]
    findings = [*table.findings, *(finding for signal in signals for finding in signal.findings)]
    clock = find_clock(table, chosen, signals[0], time)
    if clock and not table.restarts and _is_event_log(clock, signals):
        signals = [_own_rows(signal, clock.stamps) for signal in signals]
        clock = clock._replace(stamps=signals[0].stamps)  # type: ignore[arg-type]
    grid, found = find_timing(table, signals[0], clock, dt)
    if found is None and dt is None:
        unread_time(table)
    findings += _sample_time_findings(clock, found, dt) + grid.findings
    rows = sum(len(each.stamps) if each.ticks is None else each.ticks[-1] + 1 for each in grid.stretches)
    check_size(rows * len(chosen), MAX_VALUES, "values")

    held = [index >= len(chosen_outputs) for index in range(len(chosen))]
    channels = [
        _channel(grid, clock, signals[0], column, signal, is_held, findings)
        for column, signal, is_held in zip(chosen, signals, held, strict=True)
    ]
    runs = [run for run in zip(*channels, strict=True) if len(run[0]) >= max(2, len(chosen_outputs))]
    if not runs:
        raise UnreadableFileError("It has too few rows for a model.")
    if len(grid.stretches) > 1:
        message = (
            f"Time starts again or pauses for long, so the file was read as {len(runs):,} separate runs."
        )
        findings.append(Finding(code="several_runs", message=message))
    record = Record.of(
        [np.column_stack(run[len(chosen_outputs) :]) for run in runs] if chosen_inputs else None,
        [np.column_stack(run[: len(chosen_outputs)]) for run in runs],
        dt or found or 1.0,
        [column.name for column in chosen_inputs],
        [column.name for column in chosen_outputs],
    )
    return replace(record, findings=tuple(findings))


def _check_choice(chosen: list[Column], outputs: list[Column]) -> None:
    if not outputs:
        raise InvalidInputError("Choose at least one column as an output.")
    check_size(sum(column.rows for column in chosen), MAX_VALUES, "values")
    seen = set()
    for column in chosen:
        if id(column) in seen:
            raise InvalidInputError(f"Column {column.name!r} is chosen twice.")
        if column.kind == "time":
            raise InvalidInputError(f"Column {column.name!r} holds time stamps, not a signal.")
        seen.add(id(column))


def _load(column: Column) -> Signal:
    signal = column.load()
    beyond = np.abs(signal.values) > _OVERLOAD
    if beyond.any():
        message = f"Values of {column.name!r} that mark an overload count as missing: {beyond.sum():,}."
        finding = Finding(code="overload", channel=column.name, message=message)
        values = np.where(beyond, np.nan, signal.values)
        signal = signal._replace(values=values, findings=(*signal.findings, finding))
    if np.isnan(signal.values).all():
        raise UnreadableFileError(f"Column {column.name!r} holds no values.")
    return signal


def find_clock(table: Table, chosen: list[Column], leader: Signal, time: Key | None) -> Clock | None:
    """The stamps of the rows of ``leader``, the channel that sets the ticks."""
    rows = len(leader.values)
    if time == "none":
        return None
    if time is not None:
        column = table.choose([time])[0]
        if column.rows != rows:
            raise InvalidInputError(
                f"{column.name!r} has {column.rows:,} rows, but the signals have {rows:,}."
            )
        return clock_of(column)
    if leader.stamps is not None:
        return Clock("time", leader.stamps, 1.0)
    # LabVIEW writes a step of 1 where it was given none.
    if rows < 2 or leader.dt not in (None, 1.0):
        return None
    return guess_clock(table, chosen, rows)


def _is_event_log(clock: Clock, signals: list[Signal]) -> bool:
    """Whether a row holds only the channels that had news at its time, as a bus logger's export does."""
    if clock.tick or any(
        each.stamps is not None or len(each.values) != len(clock.stamps) for each in signals
    ):
        return False
    complete = np.logical_and.reduce([~np.isnan(signal.values) for signal in signals])
    return bool(complete.mean() < _FEW_COMPLETE_ROWS and (np.diff(clock.stamps) >= 0).all())


def _own_rows(signal: Signal, stamps: Floats) -> Signal:
    present = ~np.isnan(signal.values)
    return signal._replace(values=signal.values[present], stamps=stamps[present])


def find_timing(
    table: Table, leader: Signal, clock: Clock | None, dt: float | None
) -> tuple[Grid, float | None]:
    """The ticks, and the sample time that the file itself gives."""
    rows = len(leader.values)
    if clock is not None:
        if clock.doubt and dt is None:
            raise UnreadableFileError(
                f"Column {clock.name!r} does not settle the sample time: {clock.doubt}. Give it with --dt."
            )
        grid = _grid_of(clock, leader, table.restarts, dt)
        if clock.unit is not None:
            seconds = grid.step if clock.unit == 1 else float(f"{grid.step * clock.unit:.12g}")
            return grid, None if clock.doubt else seconds
    else:
        edges = pairwise(sorted({0, *table.restarts, rows}))
        ticks = [(slice(start, end), np.arange(end - start)) for start, end in edges]
        grid = Grid(1.0, [Stretch(part, counted.astype(float), counted) for part, counted in ticks])
    return grid, leader.dt or table.dt or step_from_column(table)


def _grid_of(clock: Clock, leader: Signal, restarts: Sequence[int], dt: float | None) -> Grid:
    """A row with neither a stamp nor a value is a spacer: the stamps around it tell if one is lost."""
    wanted = clock.unit and dt and dt / clock.unit
    if not (spacers := np.isnan(clock.stamps) & np.isnan(leader.values)).any():
        return find_grid(clock.stamps, list(restarts), wanted, clock.tick)
    rows = np.flatnonzero(~spacers)
    grid = find_grid(clock.stamps[rows], np.searchsorted(rows, restarts).tolist(), wanted, clock.tick)
    return replace(grid, stretches=[replace(each, rows=rows[each.rows]) for each in grid.stretches])


def _sample_time_findings(clock: Clock | None, found: float | None, dt: float | None) -> list[Finding]:
    if dt is None and found is None:
        message = "The file gives no sample time, so 1 s was taken. Give dt for true times and frequencies."
        return [Finding(code="no_sample_time", message=message)]
    if dt is None:
        return list(clock.findings) if clock else []
    if found and abs(dt / found - 1) > _SAME_DT:
        message = f"The file gives {found:g} s between rows, but {dt:g} s was taken, as asked."
        return [Finding(code="sample_time_overridden", message=message)]
    return []


def _channel(
    grid: Grid,
    clock: Clock | None,
    leader: Signal,
    column: Column,
    signal: Signal,
    held: bool,
    findings: list[Finding],
) -> list[Floats]:
    """A channel at the ticks of each run. One on another clock than the leader's is resampled."""
    same_stamps = signal.stamps is leader.stamps or (
        signal.stamps is not None
        and leader.stamps is not None
        and np.array_equal(signal.stamps, leader.stamps, equal_nan=True)
    )
    if same_stamps and signal.dt == leader.dt and len(signal.values) == len(leader.values):
        return [grid.place(stretch, signal.values, held) for stretch in grid.stretches]
    if clock is not None and signal.stamps is not None and leader.stamps is clock.stamps:
        known = np.isfinite(signal.stamps)
        stamps, values = signal.stamps[known], signal.values[known]
    elif clock is None and signal.dt and leader.dt:
        stamps, values = (
            np.arange(len(signal.values), dtype=np.float64) * signal.dt / leader.dt,
            signal.values,
        )
    else:
        raise InvalidInputError(
            f"{column.name!r} has {len(signal.values):,} samples and the first output has "
            f"{len(leader.values):,}, with no time stamps to align them by. Choose channels logged together."
        )
    if not len(stamps) or (np.diff(stamps) < 0).any():
        raise UnreadableFileError(f"The time stamps of {column.name!r} go backwards.")
    if signal.dt is None or signal.dt != leader.dt:
        message = f"{column.name!r} has its own clock, and was resampled at the times of the first output."
        findings.append(Finding(code="resampled", channel=column.name, message=message))
    # A command that is logged only when it changes stays in force until its next entry.
    on_change = held and signal.dt is None
    times = [grid.times(stretch) for stretch in grid.stretches]
    values = resample(stamps, values, np.concatenate(times), grid.step, held, not on_change)
    if np.isnan(values).all():
        raise UnreadableFileError(f"{column.name!r} and the first output were logged at different times.")
    return np.split(values, np.cumsum([len(each) for each in times])[:-1])


def join(records: list[Record], names: list[str]) -> Record:
    """Several files' records as the runs of one."""
    first = records[0]
    if len(records) == 1:
        return first
    findings = []
    for record, name in zip(records, names, strict=True):
        if abs(record.dt / first.dt - 1) > _SAME_DT:
            raise InvalidInputError(
                f"{names[0]} has a sample time of {first.dt:g} s, and {name} of {record.dt:g} s. "
                "The runs of one fit need the same."
            )
        if (len(record.inputs), len(record.outputs)) != (len(first.inputs), len(first.outputs)):
            raise InvalidInputError(f"{names[0]} and {name} differ in their number of channels.")
        findings += [
            each.model_copy(update={"message": f"{name}: {each.message}"}) for each in record.findings
        ]
    runs = tuple(run for record in records for run in record.runs)
    return replace(first, runs=runs, findings=tuple(findings))
