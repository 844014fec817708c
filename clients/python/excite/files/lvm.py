"""LabVIEW measurement files. ``lvm_read`` reads the headers, and Arrow the rows, many times faster."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import lvm_read
import numpy as np

from excite.files.cells import decimal_mark, read_numbers
from excite.files.formats import TextOptions
from excite.files.rows import split_rows
from excite.files.table import MAX_COLUMNS, Column, Signal, Table, UnreadableFileError, check_size
from excite_solvers.schema import Floats


@contextmanager
def open_table(path: Path, options: TextOptions) -> Iterator[Table]:
    text = options.decode(path)
    separator = "," if re.search(r"^Separator,", text[:2000], re.MULTILINE) else "\t"
    commas = re.search(r"^Decimal_Separator\t,", text[:2000], re.MULTILINE)
    segments, bodies, settings = _segments(text, separator)
    del text
    names = segments[0]["names"]
    check_size(len(names), MAX_COLUMNS, "columns")
    if any(segment["names"] != names for segment in segments):
        raise UnreadableFileError("Its segments hold different channels. Save each as a file of its own.")
    signals = [index for index, name in enumerate(names) if name not in ("X_Value", "Comment", "")]
    if not signals:
        raise UnreadableFileError("It holds no channel of numbers.")
    if not any(body.strip() for body in bodies):
        raise UnreadableFileError("It has a header but no rows.")
    rows = split_rows("".join(bodies).encode(), separator, signals[-1] + 1, signals[-1] + 1)
    mark = "."
    if separator != ",":  # Early versions do not state their decimal mark.
        mark = decimal_mark(re.split(r"[\t\n]", bodies[0][:5000])) or ("," if commas else ".")
    counts = [body.count("\n") for body in bodies]
    x_columns = settings.get("X_Columns", "One") != "No"

    @cache
    def numbers(index: int) -> Signal:
        return read_numbers(rows.cells[index], names[index], options.decimal or mark)

    def load(channel: int) -> Signal:
        index = signals[channel]
        signal = numbers(index)
        if x_columns:
            clock = max((other for other in range(index) if names[other] == "X_Value"), default=0)
            return signal._replace(stamps=numbers(clock).values)
        steps = {_stated(segment, "Delta_X", channel) for segment in segments}
        if len(segments) == 1:
            return signal._replace(dt=steps.pop() or None)
        return signal._replace(stamps=_stamps(segments, counts, channel))

    units = segments[0].get("Y_Unit_Label", []) + [""] * len(signals)
    columns = [
        Column(names[index], len(rows.cells), partial(load, channel), units[channel])
        for channel, index in enumerate(signals)
    ]
    yield Table(columns, findings=rows.damage())


def _segments(text: str, separator: str) -> tuple[list[dict[str, Any]], list[str], dict[str, Any]]:
    """The header and the rows of each segment, and the file's own header."""
    first, *pieces = re.split(r"\n(X_Value[^\n]*)", text)
    if not pieces:
        raise UnreadableFileError("It has no row of column names that starts with X_Value.")
    opening, _, header = first.partition("***End_of_Header***")
    lines = [line.rstrip(" ") + "\n" for line in opening.splitlines() if line.strip(f" {separator}")]
    lines.append("Decimal_Separator\t,\n")  # The library then takes either mark in a header.
    bodies = []
    for names, rest in zip(pieces[::2], pieces[1::2], strict=True):
        lines += [
            "\n",
            *(line.rstrip(" ") + "\n" for line in header.splitlines() if line.strip(f" {separator}")),
            names,
        ]
        end = re.search(r"\n(?!NaN|Inf)[A-Za-z*]", rest)
        body, header = (rest[: end.start()], rest[end.start() :]) if end else (rest, "")
        body = re.sub(rf"\n{separator}? *(?=\n)", "", body + "\n")
        bodies.append(body.partition("\n")[2])
    try:
        read = lvm_read.read_lines(lines, separator)
        segments = [read[index] for index in range(read["Segments"])]
        for segment, names in zip(segments, pieces[::2], strict=True):
            segment["names"] = [name.strip() for name in names.split(separator)]
    except (SyntaxError, ValueError, KeyError, TypeError):
        raise UnreadableFileError("A segment's header is damaged or incomplete.") from None
    return segments, bodies, read


def _stated(segment: dict[str, Any], key: str, channel: int) -> float:
    values = segment.get(key, [])
    value = values[channel] if channel < len(values) else 0
    return float(value) if isinstance(value, int | float) and abs(value) < 1e30 else 0.0


def _stamps(segments: list[dict[str, Any]], counts: list[int], channel: int) -> Floats:
    """Each segment starts at its own X0: one that does not follow on from the last is a run of its own."""
    return np.concatenate(
        [
            _stated(segment, "X0", channel) + _stated(segment, "Delta_X", channel) * np.arange(count)
            for segment, count in zip(segments, counts, strict=True)
        ]
    )
