"""Reading the arrays and the sample time that a caller passes, in the forms that people have them."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

import numpy as np

from excite_solvers.errors import InvalidInputError
from excite_solvers.schema import LARGEST_VALUE, Floats

_LONGEST_DOUBTFUL_RUN = 4


def as_runs(u: Any, y: Any) -> tuple[list[Floats], list[Floats]]:
    """The time-first tables of each run. Without ``u``, its tables have no columns."""
    u, y = _unmasked(u), _unmasked(y)
    if _are_rows(u, y):
        u, y = (np.array(each) if _vector_length(each) else each for each in (u, y))
    ys = _runs("y", _uneven_runs(y))
    return [np.empty((len(run), 0)) for run in ys] if u is None else _runs("u", _uneven_runs(u)), ys


def as_seconds(dt: Any) -> float:
    """A sample time. One from a MAT file comes as a 1 by 1 matrix."""
    try:
        seconds = float(np.asarray(dt).item())
    except (TypeError, ValueError):
        seconds = np.nan
    if not 0 < seconds < np.inf:
        raise InvalidInputError(f"dt is the sample time in seconds and must be positive, not {dt!s:.40}.")
    return seconds


def _unmasked(values: Any) -> Any:
    """NumPy drops a mask silently, which would put the values that it hides back in."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], np.ndarray):
        return [_unmasked(each) for each in values]
    if np.ma.isMaskedArray(values) and values.dtype.kind in "biuf":
        return np.ma.filled(values.astype(np.float64), np.nan)
    return values


def _vector_length(values: Any) -> int | None:
    """The length of each item, for a list of several one-dimensional arrays that share one."""
    if not isinstance(values, list | tuple) or len(values) < 2:
        return None
    if not all(
        isinstance(each, np.ndarray) and each.ndim == 1 and each.shape == values[0].shape for each in values
    ):
        return None
    return len(values[0])


def _are_rows(u: Any, y: Any) -> bool:
    """Whether lists of vectors, as a loop collects them, hold one sample each and not one run each."""
    u_length, y_length = _vector_length(u), _vector_length(y)
    if u_length is None and y_length is None:
        return False
    if 1 in (u_length, y_length):
        return True
    if u is not None and u_length != y_length:
        other = u if u_length is None else y
        listed = isinstance(other, list | tuple) and len(other) > 0
        return bool(u_length and y_length) or not (listed and np.ndim(other[0]) > 0)
    if y_length and y_length <= _LONGEST_DOUBTFUL_RUN < len(y):
        raise InvalidInputError(
            f"y could be {len(y):,} samples of {y_length} channels, or as many runs of {y_length} samples. "
            "For samples, give np.array(y); for runs, [run[:, None] for run in y]. The same goes for u."
        )
    return False


def _uneven_runs(values: Any) -> Any:
    """Plain lists of different lengths, each too long for a row, are runs of one channel."""
    if isinstance(values, list | tuple) and all(isinstance(each, list | tuple) for each in values):
        lengths = {len(each) for each in values}
        if len(lengths) > 1 and min(lengths) > len(values) and not isinstance(values[0][0], Sized):
            return [[[value] for value in run] for run in values]
    return values


def _runs(key: str, value: Any) -> list[Floats]:
    several = isinstance(value, list | tuple) and len(value) > 0 and _is_run(value[0])
    return [_table(key, run) for run in (value if several else [value])]


def _is_run(first: Any) -> bool:
    """Tell the first of several runs from the first row of one: an array, or a list of rows."""
    if isinstance(first, list | tuple):
        return len(first) > 0 and isinstance(first[0], list | tuple | np.ndarray)
    return np.ndim(first) > 0


def real_numbers(key: str, value: Any) -> Floats:
    try:
        if np.iscomplexobj(value):
            raise TypeError
        return np.asarray(_unmasked(value), dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InvalidInputError(f"{key} must hold real numbers, in rows of equal length.") from None


def _table(key: str, value: Any) -> Floats:
    table = real_numbers(key, value)
    if table.ndim not in (1, 2) or len(table) == 0:
        raise InvalidInputError(
            f"{key} has shape {table.shape}. Give (samples,) or (samples, channels), "
            "or a list of such arrays for several runs."
        )
    if table.ndim == 1 or len(table) == 1:
        table = table.reshape(-1, 1)
    if (np.abs(table) > LARGEST_VALUE).any():
        raise InvalidInputError(
            f"{key} holds a value beyond {LARGEST_VALUE:g}. Mark a missing value with NaN (null in JSON)."
        )
    return np.ascontiguousarray(table)
