"""What every format is read into: named columns, whose values are loaded only when chosen."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from excite_solvers.errors import InvalidInputError, TooLargeError
from excite_solvers.results import Finding
from excite_solvers.schema import Floats

MAX_FILE_BYTES = 2**31
MAX_UNPACKED_BYTES = 2**31
MAX_VALUES = 10**8  # In the chosen columns together, lost rows included.
MAX_COLUMNS = 10_000


class UnreadableFileError(InvalidInputError):
    """A file that is damaged, ambiguous, or not of the type that its name says."""

    code = "unreadable_file"


class MissingReaderError(InvalidInputError):
    """The format needs a package that is not installed."""

    code = "missing_reader"


class Signal(NamedTuple):
    """A column's values, with NaN where one is missing. Dates and times of day come as seconds."""

    values: Floats
    stamps: Floats | None = None  # Seconds, in formats where each channel has its own clock.
    dt: float | None = None  # In formats where each channel states its own.
    findings: tuple[Finding, ...] = ()
    doubt: str | None = None  # Why a time column does not settle the sample time.


@dataclass(frozen=True)
class Column:
    name: str
    rows: int
    load: Callable[[], Signal]
    unit: str = ""
    kind: Literal["number", "time", "text"] = "number"  # time: dates or times of day.
    aliases: tuple[str, ...] = ()
    matrix: str | None = None  # The array that this is one column of; naming that chooses them all.


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    dt: float | None = None  # As stated by a header.
    restarts: Sequence[int] = ()  # Rows at which the file says that a new run begins.
    findings: list[Finding] = field(default_factory=list)

    def choose(self, keys: Sequence[str | int]) -> list[Column]:
        """Columns by name or zero-based number. ``"#3"`` is a number even where a column is named 3."""
        chosen = []
        for key in keys:
            found = self._find(key)
            if not found and isinstance(key, str) and "," in key:
                found = self.choose([part for part in key.split(",") if part.strip()])
            if not found:
                raise InvalidInputError(f"There is no column {key!r}. The columns are {self._listing()}.")
            chosen += found
        return chosen

    def _find(self, key: str | int) -> list[Column]:
        if not isinstance(key, str):
            return [self.columns[key]] if 0 <= key < len(self.columns) else []
        wanted = folded(key)
        number = wanted.removeprefix("#")
        numbered = self._find(int(number)) if number.isdecimal() and len(number) < 10 else []
        if numbered and wanted.startswith("#"):
            return numbered
        tests: list[Callable[[Column], bool]] = [
            lambda column: column.name == key.strip(),
            lambda column: column.matrix == key.strip(),
            lambda column: folded(column.name) == wanted,
            lambda column: folded(column.matrix or "") == wanted,
            lambda column: wanted in map(folded, column.aliases),
        ]
        for test in tests if wanted else []:
            found = [column for column in self.columns if test(column)]
            if found and numbered and found[0] is not numbered[0]:
                raise InvalidInputError(
                    f"{key!r} is the name of one column and the number of another. Write # before a "
                    f"number: the columns are {self._listing()}."
                )
            whole_matrix = len({column.matrix for column in found}) == 1 and found[0].matrix
            if len(found) > 1 and not whole_matrix:
                raise InvalidInputError(
                    f"{len(found)} columns answer to {key!r}. Choose by number: {self._listing()}."
                )
            if found:
                return found
        return numbered

    def _listing(self) -> str:
        shown = [f"{number} {column.name[:60]!r}" for number, column in enumerate(self.columns[:40])]
        more = len(self.columns) - len(shown)
        return ", ".join(shown) + (f" and {more} more" if more else "")


@lru_cache(4 * MAX_COLUMNS)
def folded(name: str) -> str:
    """A name without its letter case, spacing and choice of Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def check_size(count: float, limit: int, what: str) -> None:
    if count > limit:
        raise TooLargeError(
            f"This comes to {count:,.0f} {what}, and the limit is {limit:,}. "
            "Save fewer channels or a shorter stretch."
        )
