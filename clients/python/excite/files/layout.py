"""Finding the table in a text file: its separator, its first row, its column names and its sample time."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from excite.files.cells import decimal_mark, is_missing, is_number
from excite.files.clock import stated_step
from excite.files.dates import is_stamp
from excite.files.table import MAX_COLUMNS, UnreadableFileError, check_size

SPACES = " "
HEAD_LINES = 1000
MOST_LINES_IN_CELL = 10
# Where spaces separate, a date and its time of day are still one cell.
DATE_THEN_TIME = r"([0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2,4}) +([0-9]{1,2}:)", r"\1T\2"

_HEAD_CHARACTERS = 2**20
_SAMPLE_CELLS = 600
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[/%°^].*|-*|[nuµμmckM]?(?:[smghlVAWNKCFJ]|Hz|Pa|Nm|bar|rad|Ohm)|min|rpm|RPM|psi|ppm|dB"
    r"|(?i:(?:milli|micro)?(?:sec(?:ond)?|volt|amp(?:ere)?|watt|newton|count)s?|deg.*|sequence)"
)

CellKind = Literal["number", "time", "missing", "text"]


class Heading(NamedTuple):
    name: str
    unit: str
    aliases: tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    separator: str
    offset: int  # Characters before the first row of data.
    headings: list[Heading]
    kinds: list[CellKind]
    header: list[list[str]]  # The rows that the headings came from.
    mark: str | None
    dt: float | None


@lru_cache(4096)
def kind_of(cell: str) -> CellKind:
    if is_missing(cell):
        return "missing"
    return "number" if is_number(cell) else "time" if is_stamp(cell) else "text"


def _is_data(cell: str) -> bool:
    return kind_of(cell) in ("number", "time")


def split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        line = " ".join(re.sub(*DATE_THEN_TIME, line).split())
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def find_layout(text: str, decimal: str | None = None) -> Layout:
    lines = list(islice(io.StringIO(text[:_HEAD_CHARACTERS]), HEAD_LINES))
    if len(lines) > 1 and not lines[-1].endswith("\n") and len(text) > _HEAD_CHARACTERS:
        lines.pop()
    lines = _joined(lines)
    sample = _sample(lines)
    separator = _separator(sample, decimal)
    body = [row for row in (split(line, separator) for line in sample) if any(map(_is_data, row))]
    if not body:
        raise UnreadableFileError(
            f"No rows of numbers were found in the first {HEAD_LINES:,} lines. Save the log as a table with "
            "one row for each sample, and plain numbers in its cells."
        )
    width = Counter(map(len, body)).most_common(1)[0][0]
    check_size(max(map(len, body)), MAX_COLUMNS, "columns")
    kinds = [_column_kind([row[index] for row in body if index < len(row)]) for index in range(width)]
    data = [index for index, kind in enumerate(kinds) if kind in ("number", "time")]
    if not data:
        raise UnreadableFileError("No column holds mostly numbers. Save the log as a table of plain numbers.")
    start = _first_data_line(lines, separator, data)
    above = [line for line in lines[:start] if line.strip(f" \t\n{separator}")]
    header = _header_rows(above, separator, data, width)
    if not header and above and separator == ",":
        _refuse_split_numbers(split(above[-1], separator), body, data)
    width = max([width, *map(len, header)])
    header = [row + [""] * (width - len(row)) for row in header]
    first = [split(line, separator) for line in lines[start : start + 20]]
    mark = decimal_mark(cell for row in body + first[:2] for cell in row)
    return Layout(
        separator=separator,
        offset=sum(map(len, lines[:start])),
        headings=_headings(header, width),
        kinds=kinds + ["missing"] * (width - len(kinds)),
        header=header,
        mark=mark or ("." if separator == "," and not any("," in c for row in body for c in row) else None),
        dt=_stated_dt(above, first, header, separator),
    )


def _joined(lines: list[str]) -> list[str]:
    """Lines as rows: a spreadsheet saves a wrapped heading as a quoted cell that spans several."""
    rows, start = [], 0
    while start < len(lines):
        end = start + 1
        if lines[start].count('"') % 2 and re.search(r'(?:^|[,;\t])"[^"]*$', lines[start]):
            following = range(end, min(end + MOST_LINES_IN_CELL, len(lines)))
            end = next((number + 1 for number in following if lines[number].count('"') % 2), end)
        rows.append("".join(lines[start:end])[:-1].replace("\n", " ") + lines[end - 1][-1])
        start = end
    return rows


def _sample(lines: list[str]) -> list[str]:
    """Lines with digits from the later half, which is past any title and mostly before any footer."""
    lines = [line for line in lines if re.search(r"\d", line)]
    lines = lines[len(lines) // 2 :] if len(lines) > 10 else lines
    count = max(3, min(30, 10 * _SAMPLE_CELLS * len(lines) // max(1, sum(map(len, lines)))))
    return lines[:: max(1, len(lines) // count)]


def _separator(sample: list[str], decimal: str | None) -> str:
    """The one that leaves the most digits inside cells that are numbers or stamps."""

    def score(separator: str) -> float:
        rows = [split(line, separator)[:_SAMPLE_CELLS] for line in sample]
        cells = [cell for row in rows if len(row) > 1 for cell in row if _is_data(cell)]
        digits = sum(character.isdigit() for cell in cells for character in cell)
        # Commas and spaces also occur inside numbers and notes.
        return digits * {",": 0.8, SPACES: 0.7}.get(separator, 1)

    # Decimal commas can only lie between separating commas if they are quoted.
    commas = decimal != "," or any('"' in line for line in sample)
    best = max(["\t", ";", "|", *[","] * commas, SPACES], key=score)
    return "," if commas and not score(best) and any("," in line for line in sample) else best


def _column_kind(cells: list[str]) -> CellKind:
    counts = Counter(kind for kind in map(kind_of, cells) if kind != "missing")
    if counts.total() < min(2, len(cells) - 1) or not counts:
        return "missing"
    return max(counts, key=lambda kind: (counts[kind], kind != "text"))


def _first_data_line(lines: list[str], separator: str, data: list[int]) -> int:
    """The start of the first long stretch of data rows: details above a header may hold numbers too."""
    stretches: list[list[int]] = [[]]
    for number, line in enumerate(lines):
        row = split(line, separator)
        cells = [row[index] if index < len(row) else "" for index in data[:_SAMPLE_CELLS]]
        values = sum(map(_is_data, cells))
        words = [cell for cell in cells if kind_of(cell) == "text"]
        if not any(stretches) and len(cells) > 1 and _numbers_channels(row, lines[:number]):
            continue
        whole = len(row) > data[-1]
        if whole and words and not values:
            stretches.append([])
        # A row with some text in it starts the data only below a header; otherwise it is one.
        elif values and (stretches[-1] or (whole and (not words or len(stretches) > 1))):
            stretches[-1].append(number)
        if len(stretches[-1]) >= 20:
            return stretches[-1][0]
    # A short table. Its first stretch counts unless a much longer one follows.
    longest = max(map(len, stretches))
    return next((rows[0] for rows in stretches if rows and 3 * len(rows) > longest), 0)


def _numbers_channels(row: list[str], above: list[str]) -> bool:
    """Whether this is the header 0, 1, 2... that pandas gives to columns without names."""
    names = row[1:] if row[:1] == [""] else row
    return not above and len(names) > 2 - (names != row) and names == list(map(str, range(len(names))))


def _header_rows(above: list[str], separator: str, data: list[int], width: int) -> list[list[str]]:
    """The rows just above the data that speak of its columns, with the names first."""
    rows: list[list[str]] = []
    for line in reversed(above[-3:]):
        line = re.sub(r"^\s*(?:#|%|//)+ *(?=[^\s,;])", "", line)
        row = split(line, separator)
        if separator == SPACES:
            with_units = re.findall(r"\S+(?:\s[\[(][^\])]{0,40}[\])])?", line)
            choices = (row, re.split(r"\s{2,}|\t", line.strip()), with_units, split(line, ","))
            row = next((cells for cells in choices if len(cells) == width), [])
        filled = sum(bool(row[index]) for index in data if index < len(row))
        if len(row) > data[-1] and filled >= max(1, len(data) - 1, 2 * (len(data) > 1 and bool(row[0]))):
            rows.append(row)
        elif rows:
            break
    if len(rows) > 1 and _is_units(rows[0], data) and not any(kind_of(rows[1][i]) == "time" for i in data):
        return [rows[1], rows[0], *rows[2:]]
    return [rows[0], [], *rows[1:]] if rows else []


def _is_units(row: list[str], data: list[int]) -> bool:
    units = sum(bool(_UNIT.fullmatch(row[index])) for index in data)
    return 2 * units > len(data) or 2 * units == len(data) > 2


def _refuse_split_numbers(names: list[str], body: list[list[str]], data: list[int]) -> None:
    whole = all(re.fullmatch(r"[+-]?\d+", row[index]) for row in body for index in data if index < len(row))
    if whole and 0 < len(names) <= data[-1] <= 2 * len(names) and not any(map(_is_data, names)):
        raise UnreadableFileError(
            f"The header has {len(names)} names but the rows have {data[-1] + 1} cells, so commas seem to "
            "be both the separator and the decimal mark. Save the file with semicolons or decimal points; "
            "for a single column, give --decimal ,"
        )


def _headings(header: list[list[str]], width: int) -> list[Heading]:
    headings = []
    for index in range(width):
        name, unit, *groups = [row[index] for row in header] or ["", ""]
        # An apostrophe keeps a spreadsheet from running a name as a formula.
        name = re.sub(r"^'(?=\s*[=+@-])", "", name)
        aliases = [unit, *groups]
        if bracketed := re.fullmatch(r"(.*\S)\s*[\[(]([^\[(]*)[\])]", name[:200]):
            aliases.append(bracketed[1])
            unit = bracketed[2]
        unit = "" if is_missing(unit) else unit.strip("[]()")
        headings.append(Heading(name or f"#{index}", unit, tuple(filter(None, aliases))))
    return headings


def _stated_dt(above: list[str], first: list[list[str]], header: list[list[str]], sep: str) -> float | None:
    """A sample time or rate given above the table, beside it, or under a heading in place of a unit."""
    cells = [split(line, sep) for line in above] + first
    phrases = [" ".join(row[index : index + 3]) for row in cells for index in range(min(len(row), 8))]
    if header:
        phrases += [f"{name} {value}" for name, value in zip(header[0], header[1], strict=True)]
    return next(filter(None, map(stated_step, [*above, *phrases])), None)
