"""Named arrays as columns, for the formats that store variables rather than a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from excite.files.clock import stated_step
from excite.files.table import MAX_COLUMNS, MAX_VALUES, Column, Signal, Table, UnreadableFileError, check_size
from excite_solvers.schema import Floats


class Variable(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Any]

    @classmethod
    def of(cls, name: str, array: Any) -> Variable:
        return cls(name, array.shape, array.dtype, lambda: array)


def as_floats(values: Any, name: str) -> Floats:
    """Real numbers as they are, and dates and durations as seconds."""
    array = np.asarray(values)
    if array.dtype.kind == "M":
        array = array - np.fmin.reduce(array, axis=None)
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    if array.dtype.kind not in "biuf" or array.ndim != 1:
        raise UnreadableFileError(f"{name!r} does not hold one real number for each sample.")
    with np.errstate(invalid="ignore", over="ignore"):
        return array.astype(np.float64)


def table_of(variables: Iterable[Variable]) -> Table:
    """Vectors and matrices become columns, with time along the longer side. A scalar may state ``dt``."""
    columns: list[Column] = []
    steps = []
    for name, shape, dtype, read in variables:
        sides, last_name = [side for side in shape if side != 1], name.rpartition(".")[2]
        if dtype.kind not in "biufcmM" or len(sides) > 2 or 0 in sides:
            continue
        if not sides:
            if dtype.kind in "iuf":
                steps.append(stated_step(f"{last_name} {np.ravel(read())[0].item()!r}"))
            continue
        width = math.prod(sides) // max(sides)
        check_size(len(columns) + width, MAX_COLUMNS, "columns")
        matrix = cache(partial(_time_first, read, sides, first=sides[0] >= sides[-1]))
        for index in range(width):
            label = name if width == 1 and name else f"{name}[{index}]" if name else f"#{index}"
            columns.append(
                Column(
                    label,
                    max(sides),
                    partial(_load, matrix, index, label),
                    kind="time" if dtype.kind in "mM" else "number",
                    aliases=(label.rpartition(".")[2],),
                    matrix=name if width > 1 else None,
                )
            )
    return Table(columns, next(filter(None, steps), None))


def _time_first(read: Callable[[], Any], sides: list[int], first: bool) -> Any:
    check_size(math.prod(sides), 2 * MAX_VALUES, "values in one array")
    matrix = np.reshape(read(), (sides[0], -1))
    return matrix if first else matrix.T


def _load(matrix: Callable[[], Any], index: int, name: str) -> Signal:
    return Signal(as_floats(matrix()[:, index], name))
