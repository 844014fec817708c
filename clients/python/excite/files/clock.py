"""What a file says about time: which column holds it, in what unit, and any sample time that it states."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from excite.files.grid import counted_step
from excite.files.table import Column, Table, UnreadableFileError, folded
from excite_solvers.results import Finding
from excite_solvers.schema import Floats

_SECONDS = {
    r"s|sec(?:ond)?s?|sek(?:unden)?": 1.0,
    r"ms(?:ecs?)?|millis(?:ec(?:ond)?s?)?": 1e-3,
    r"[uμ]s(?:ecs?)?|micros(?:ec(?:ond)?s?)?": 1e-6,
    r"ns(?:ecs?)?|nanos(?:ec(?:ond)?s?)?": 1e-9,
    r"min(?:ute)?s?": 60.0,
    r"h|hrs?|hours?": 3600.0,
    r"d|days?": 86_400.0,
}
_HERTZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_HERTZ |= {
    f"{prefix}{unit}": _HERTZ[f"{prefix}hz"] for prefix in ("", "k", "m", "g") for unit in ("s/s", "sa/s")
}

_STEP_NAME = r"dt|ts|delta[ _]?[tx]|x?increment|(?:sampl(?:e|ing)|time)[ _]?(?:interval|period|step)"
_STEP_NAME += r"|sampl(?:e|ing)[ _]?time"
_RATE_NAME = r"fs|sampl(?:e|ing)[ _]?(?:rate|freq(?:uency)?)"
_STATEMENT = re.compile(
    rf"[#%/\s\"]*(?:(?P<step>{_STEP_NAME})|{_RATE_NAME})(?:[\s_\[(]+(?P<before>[^\W\d][\w/]*)[\])]?)?"
    r"[\s:=,;\"]+(?P<value>[0-9]*[.,]?[0-9]+(?:e[-+]?[0-9]+)?)(?![0-9.:/-])[\s,;\"]*(?P<after>[^\W\d][\w/]*)?"
)

_TIME_WORDS = {
    "time",
    "t",
    "timestamp",
    "timestamps",
    "times",
    "tout",
    "datetime",
    "date",
    "stamp",
    "elapsed",
}
_TIME_WORDS |= {"zeit", "zeitstempel", "temps", "tiempo", "tempo", "tijd", "tid", "czas", "время", "时间"}
_TIME_WORDS |= {"epoch", "unix", "uptime", "runtime", "clock", "ts"}
_QUALIFIERS = {"rel", "relative", "abs", "absolute", "sim", "simulation", "test", "total", "log", "system"}
_QUALIFIERS |= {"in", "utc", "local", "run", "sample", "header"}
_AXES = {"x", "x-axis", "x_value"}
_COUNTERS = {"seq", "sequence", "tick", "sample", "index", "k", "scan"}

# Spreadsheets count days from 1900 and MATLAB from year 0; these are the years 1980 to 2100.
_DAY_NUMBERS = ((29_221, 73_051), (723_181, 767_011))
# Unix time in milliseconds, microseconds and nanoseconds starts at about these.
_EPOCHS = ((3e17, 1e-9), (3e14, 1e-6), (3e11, 1e-3))


class Clock(NamedTuple):
    """Stamps for the rows of a table, in units of ``unit`` seconds."""

    name: str
    stamps: Floats
    unit: float | None  # None for a counter of samples.
    doubt: str | None = None  # Why ``unit`` cannot be relied on.
    findings: tuple[Finding, ...] = ()
    tick: float | None = None  # The spacing of the stamps, where a counter of samples settles it.


def unit_seconds(unit: str) -> float | None:
    return next((value for names, value in _SECONDS.items() if re.fullmatch(names, folded(unit))), None)


def stated_step(phrase: str) -> float | None:
    """The seconds between samples in a phrase like "Sample interval: 2 ms" or "fs,1000"."""
    match = _STATEMENT.match(folded(phrase[:200]))
    if not match or not 0 < (value := float(match["value"].replace(",", "."))) < np.inf:
        return None
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", match["value"]):
        return None  # Its comma could be either mark.
    unit = match["before"] or match["after"] or ""
    if match["step"]:
        scale = unit_seconds(unit) or (None if match["before"] else 1.0)
        return scale and value * scale
    scale = _HERTZ.get(unit) or (None if match["before"] else 1.0)
    return scale and 1 / (value * scale)


def step_from_column(table: Table) -> float | None:
    """The sample time in a column such as Ts, which holds that one value."""
    for column in table.columns:
        if column.kind == "number" and stated_step(f"{column.name} 1"):
            values = column.load().values
            distinct = np.unique(values[np.isfinite(values)])
            if len(distinct) == 1 and distinct[0] > 0:
                return stated_step(f"{column.name} {distinct[0].item()!r}")
    return None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def _unit_of(column: Column) -> float | None:
    return next(filter(None, map(unit_seconds, [column.unit, *reversed(_words(column.name))])), None)


def _names_time(column: Column, first: bool) -> bool:
    if (first or folded(column.name) in _AXES) and unit_seconds(column.unit):
        return True
    if first and {"time", "timestamp"} & {*_words(column.name)}:
        return True
    for name in (column.name, *column.aliases):
        words = _words(name.rpartition(".")[2] or name)
        others = [word for word in words if word not in _TIME_WORDS | _QUALIFIERS]
        if not all(map(unit_seconds, others)):
            continue
        if name.strip() == "T":  # Just as often a temperature.
            return bool(unit_seconds(column.unit)) or (first and not column.unit)
        if _TIME_WORDS & {*words} or (name == column.name and others and len(others[0]) > 3):
            return True
    return first and column.name.strip() in ("s", "ms", "us", "sec", "secs")


def _rises(stamps: Floats) -> bool:
    """Whether stamps move one way, but for the odd restart."""
    steps = np.diff(stamps[np.isfinite(stamps)])
    up, down = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(max(up, down) > 0 and min(up, down) <= 0.2 * max(up, down))


def guess_clock(table: Table, chosen: list[Column], rows: int) -> Clock | None:
    """The column that tells the time of ``rows`` rows, by its name or its dates; or else a counter."""
    free = [
        column
        for column in table.columns
        if column.rows == rows and column.kind != "text" and not any(column is other for other in chosen)
    ]
    named = [c for c in free if c.kind == "number" and _names_time(c, c is table.columns[0])]
    # Date stamps are often coarser than a column of elapsed seconds beside them.
    timing = [c for c in named if _unit_of(c)] + [c for c in free if c.kind == "time"] + named
    clock = next((clock_of(column) for column in timing if _rises(column.load().values)), None)
    counter = next(filter(_counts_samples, free), None)
    if counter is None:
        return clock
    counts = counter.load().values
    clock = clock or Clock(counter.name, counts, None)
    return clock._replace(tick=counted_step(clock.stamps, counts))


def _counts_samples(column: Column) -> bool:
    if column.kind != "number" or not {folded(column.name).rstrip("_"), folded(column.unit)} & _COUNTERS:
        return False
    values = column.load().values
    values = values[np.isfinite(values)]
    return bool((np.diff(values) > 0).mean() > 0.8 and (values == np.round(values)).all())


def unread_time(table: Table) -> None:
    """Refuse a column that is named as time but holds text, rather than take one second for each row."""
    for column in table.columns:
        if column.kind == "text" and _names_time(column, False):
            raise UnreadableFileError(
                f"The stamps in column {column.name!r} are in no known form. Save them as seconds or like "
                "2024-01-31 12:00:00.250, or give the sample time with --dt."
            )


def clock_of(column: Column) -> Clock:
    signal = column.load()
    stamps = np.where(np.isfinite(signal.values), signal.values, np.nan)
    if column.kind == "time":
        return Clock(column.name, stamps, 1.0, signal.doubt)
    if unit := _unit_of(column):
        return Clock(column.name, stamps, unit)
    known = stamps[np.isfinite(stamps)]
    steps = np.abs(np.diff(known[:10_000]))
    if not steps.any():
        return Clock(column.name, stamps, 1.0)
    start, step = known[0], float(np.median(steps[steps > 0]))
    for least, unit in _EPOCHS:
        if start > least:
            return Clock(column.name, stamps, unit)
    if any(low < start < high for low, high in _DAY_NUMBERS) and step < 0.5:
        if "date" in folded(column.name):
            return Clock(column.name, stamps, 86_400.0)
        if step < 1e-4 or (_is_round(step * 86_400) and not _is_round(step)):
            return Clock(column.name, stamps, 1.0, "its stamps could be seconds, or a spreadsheet's days")
    if step >= 5 and (known == np.round(known)).all():
        message = (
            f"Column {column.name!r} names no unit, so its steps of {step:g} were taken as seconds. "
            "If they are not, give dt, or name the column like time_ms."
        )
        return Clock(column.name, stamps, 1.0, None, (Finding(code="time_unit_assumed", message=message),))
    return Clock(column.name, stamps, 1.0)


def _is_round(value: float) -> bool:
    return abs(float(f"{value:.2g}") / value - 1) < 1e-3
