"""Date stamps, times of day and durations, as seconds."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from excite.files.arrow import cast, floats
from excite.files.clock import unit_seconds
from excite.files.table import Signal
from excite_solvers.schema import Floats

DAY = 86_400

_DATE = (
    r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2,4}|[0-9]{1,2}/[0-9]{1,2}/[0-9]"
    r"|[0-9]{1,2}[- /][A-Za-z]{3,9}[- /][0-9]{2,4}|[A-Za-z]{3,9} [0-9]{1,2},? [0-9]{4}"
)
_STAMP = (
    rf"^(?P<date>{_DATE})?[ T_,]*"
    r"(?:(?:(?P<hours>[0-9]{1,5}):)?(?P<minutes>[0-9]{1,2}):(?P<seconds>[0-9]{1,2})"
    r"(?:[.,:](?P<fraction>[0-9]{1,20}))? ?(?P<half>[AaPp][Mm])? ?(?:Z|UTC|GMT)?"
    r"(?P<zone>[+-][0-9]{2}(?::?[0-9]{2})?)?)?$"
)
_DURATION = (
    r"^(?P<count>-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?) ?(?P<unit>[a-zµμ]+)"
    r"(?:,? \+?(?P<hours>[0-9]+):(?P<minutes>[0-9]+):(?P<seconds>[0-9]+(?:\.[0-9]+)?))?$"
)
_FORMATS = [
    "%Y %m %d",
    *(
        f"{order} {year}"
        for year in ("%Y", "%y")
        for order in ("%d %m", "%m %d", "%d %b", "%d %B", "%b %d", "%B %d")
    ),
    "%y %m %d",
]


def is_stamp(cell: str) -> bool:
    match = re.match(_STAMP, cell.strip()[:80])
    return bool(match and (match["date"] or match["minutes"]))


def is_date_alone(cell: str) -> bool:
    return bool(re.fullmatch(_DATE, cell.strip()))


def is_duration(cell: str) -> bool:
    """Whether this is like MATLAB's "0.5 sec" or pandas' "0 days 00:00:00.5"."""
    match = re.match(_DURATION, cell[:80])
    return bool(match and unit_seconds(match["unit"]))


def read_durations(cells: pa.ChunkedArray) -> Signal:
    parts = pc.extract_regex(pc.ascii_trim_whitespace(cells), _DURATION)
    count, unit = pc.struct_field(parts, "count"), pc.struct_field(parts, "unit")
    (units,) = _look_up(unit, lambda names: [unit_seconds(name) or np.nan for name in names])
    clock = sum(
        seconds * floats(pc.utf8_replace_slice(pc.struct_field(parts, name), 0, 0, "0"))
        for name, seconds in (("hours", 3600), ("minutes", 60), ("seconds", 1))
    )
    return Signal(floats(count) * units + clock)


def read_stamps(cells: pa.ChunkedArray, dates: pa.ChunkedArray | None = None) -> Signal:
    """Seconds from some origin; NaN for other text. The dates may have a column of their own."""
    for zone in (None, "UTC") if dates is None else ():  # Arrow reads ISO 8601 itself, ten times as fast.
        if (stamps := cast(cells, pa.timestamp("ns", zone))) is not None:
            nanoseconds = pc.cast(stamps, pa.int64())
            elapsed = pc.subtract(nanoseconds, pc.min(nanoseconds))
            return Signal(floats(pc.cast(elapsed, pa.float64(), safe=False)) / 1e9)
    parts = pc.extract_regex(pc.ascii_trim_whitespace(cells), _STAMP)

    def part(name: str) -> pa.ChunkedArray:
        return pc.struct_field(parts, name)

    def number(name: str, prefix: str = "0") -> Floats:
        return floats(pc.utf8_replace_slice(part(name), 0, 0, prefix))

    def present(name: str) -> bool:
        return bool(pc.max(pc.binary_length(part(name))).as_py())

    hours, minutes, seconds = number("hours"), number("minutes"), number("seconds")
    days = part("date") if dates is None else pc.ascii_trim_whitespace(dates)
    dated = dates is not None or present("date")
    doubt, period = None, DAY
    if dated or present("half"):
        short = floats(pc.binary_length(part("hours"))) + floats(pc.binary_length(part("fraction"))) == 0
        hours, minutes = np.where(short, minutes, hours), np.where(short, seconds, minutes)
        seconds = np.where(short, 0, seconds)
    elif not present("hours"):
        period = 3600
        if not present("fraction"):
            doubt = "its stamps could be hours and minutes, or minutes and seconds"
    if present("half"):
        hours = hours % 12 + 12 * floats(pc.starts_with(part("half"), "p", ignore_case=True))
    clock = 3600 * hours + 60 * minutes + seconds + number("fraction", "0.")
    if present("zone"):
        clock -= _look_up(part("zone"), lambda zones: [_zone_seconds(zone) for zone in zones])[0]
    if not dated:
        known = np.isfinite(clock)
        wraps = np.diff(clock[known], prepend=clock[known][:1]) < -0.75 * period
        clock[known] += period * np.cumsum(wraps)
        return Signal(clock, doubt=doubt)
    return _with_dates(clock, days)


def _zone_seconds(zone: str) -> float:
    digits = zone[1:].replace(":", "").ljust(4, "0")
    return (-1 if zone.startswith("-") else 1) * (3600 * int(digits[:2]) + 60 * int(digits[2:]))


def _look_up(texts: pa.ChunkedArray, convert: Callable[[list[str]], ArrayLike]) -> Floats:
    """Convert each distinct text once. ``convert`` gives one or several rows, with a value for each."""
    distinct = pc.unique(texts)
    index = floats(pc.index_in(texts, distinct)).astype(np.intp)
    return np.atleast_2d(convert([text or "" for text in distinct.to_pylist()]))[:, index]


def _with_dates(clock: Floats, days: pa.ChunkedArray) -> Signal:
    """Day first or month first: whichever reads every date, and then makes the log the shorter."""
    readings = [(day - np.fmin.reduce(day)) * DAY + clock for day in _look_up(days, _day_numbers)]
    readings.sort(key=lambda stamps: np.abs(np.diff(stamps[np.isfinite(stamps)])).sum())
    differ = any(not np.array_equal(readings[0], other, equal_nan=True) for other in readings[1:])
    if differ and not np.nan_to_num(clock).any():
        return Signal(readings[0], doubt="its dates could have the day first, or the month")
    return Signal(readings[0])


def _day_numbers(texts: list[str]) -> Floats:
    """A row of day numbers for each format that reads the most dates."""
    days = np.full((len(_FORMATS), len(texts)), np.nan)
    words = [re.sub(r"[-/., ]+", " ", text) for text in texts]
    for row, layout in zip(days, _FORMATS, strict=True):
        failures = 0
        for index, text in enumerate(words):
            with contextlib.suppress(ValueError):
                row[index] = datetime.strptime(text, layout).toordinal()
            failures += np.isnan(row[index])
            if failures > 100:
                break
    read = np.isfinite(days).sum(axis=1)
    return days[read == read.max()] if read.any() else days[:1]
