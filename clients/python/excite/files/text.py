"""CSV and other text tables."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np

from excite.files.cells import read_numbers
from excite.files.dates import is_date_alone, is_duration, read_durations, read_stamps
from excite.files.formats import TextOptions
from excite.files.layout import Layout, find_layout
from excite.files.rows import Rows, sift, split_rows
from excite.files.table import Column, Signal, Table, UnreadableFileError

_FEWEST_ROWS = 10


@contextmanager
def open_table(path: Path, options: TextOptions) -> Iterator[Table]:
    text = options.decode(path)
    layout = find_layout(text, options.decimal)
    body = text[layout.offset :].encode()
    del text
    data = [index for index, kind in enumerate(layout.kinds) if kind in ("number", "time")]
    rows = split_rows(body, layout.separator, len(layout.kinds), data[-1])
    del body
    rows, restarts, findings = sift(rows, data, layout.header)
    if len(rows.cells) < _FEWEST_ROWS and len(data) >= 4 * _FEWEST_ROWS:
        raise UnreadableFileError(
            f"It has {len(rows.cells)} rows of {len(data):,} numbers, so time seems to run across. Save it "
            "with one row for each sample, and one column for each channel."
        )
    columns = [
        Column(
            heading.name,
            len(rows.cells),
            cache(partial(_load, rows, index, layout, options.decimal or layout.mark)),
            heading.unit,
            "time" if _holds_durations(rows, index, layout) else "number" if kind == "missing" else kind,
            heading.aliases,
        )
        for index, (heading, kind) in enumerate(zip(layout.headings, layout.kinds, strict=True))
    ]
    while layout.kinds[len(columns) - 1] == "missing" and columns[-1].name == f"#{len(columns) - 1}":
        columns.pop()  # Only a separator at the end of each row.
    yield Table(columns, layout.dt, restarts, findings)


def _holds_durations(rows: Rows, index: int, layout: Layout) -> bool:
    if layout.kinds[index] != "text" or not len(rows.cells):
        return False
    return is_duration((rows.cells[index][len(rows.cells) // 2].as_py() or "").strip())


def _load(rows: Rows, index: int, layout: Layout, mark: str | None) -> Signal:
    if layout.kinds[index] == "time":
        signal = _load_stamps(rows, index, layout)
    elif _holds_durations(rows, index, layout):
        signal = read_durations(rows.cells[index])
    else:
        signal = read_numbers(rows.cells[index], layout.headings[index].name, mark)
    signal.values[rows.damaged] = np.nan
    return signal


def _load_stamps(rows: Rows, index: int, layout: Layout) -> Signal:
    """A column of dates and one of times of day are read together, whichever is asked for."""
    stamped = [number for number, kind in enumerate(layout.kinds) if kind == "time"]
    (middle,) = rows.texts([len(rows.cells) // 2])
    dates = [number for number in stamped if is_date_alone(middle[number])]
    clocks = [number for number in stamped if number not in dates]
    if dates and clocks:
        return read_stamps(rows.cells[index if index in clocks else clocks[0]], rows.cells[dates[0]])
    return read_stamps(rows.cells[index])
