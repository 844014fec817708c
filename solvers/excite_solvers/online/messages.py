"""Checking what a rig sends, before anything changes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from excite_solvers.arguments import real_numbers
from excite_solvers.config import Input, Output
from excite_solvers.errors import InvalidInputError, TooLargeError
from excite_solvers.schema import LARGEST_VALUE, Floats

MAX_SEQ = 2**53
MAX_BLOCK_ROWS = 10_000
MAX_QUEUED = 50_000


def checked_count(key: str, value: Any, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 0:
        raise InvalidInputError(f"{key} must be a whole number, 0 or more.")
    if value > most:
        raise TooLargeError(f"{key} may be at most {most:,}.")
    return operator.index(value)


def checked_row(key: str, value: Any, channels: Sequence[Input | Output]) -> Floats:
    row = np.atleast_1d(_numbers(key, value))
    if row.shape != (len(channels),):
        raise InvalidInputError(f"{key} must hold {_each(channels)}; it has shape {row.shape}.")
    return _in_range(key, row, channels)


def checked_rows(key: str, value: Any, channels: Sequence[Input | Output]) -> Floats:
    rows = _numbers(key, value)
    if rows.ndim == 1 and (len(channels) == 1 or len(rows) == 0):
        rows = rows.reshape(len(rows), len(channels))
    if rows.ndim != 2 or rows.shape[1] != len(channels):
        raise InvalidInputError(
            f"{key} must be time-first: a row for each tick, with {_each(channels)}. "
            f"It has shape {rows.shape}."
        )
    if len(rows) > MAX_BLOCK_ROWS:
        raise TooLargeError(f"A block holds at most {MAX_BLOCK_ROWS:,} rows; send this one in parts.")
    return _in_range(key, rows, channels)


def _numbers(key: str, value: Any) -> Floats:
    return real_numbers(key, [] if value is None else value).copy()


def _each(channels: Sequence[Input | Output]) -> str:
    return f"one value for each of {', '.join(repr(channel.name) for channel in channels)}"


def _in_range(key: str, values: Floats, channels: Sequence[Input | Output]) -> Floats:
    wild = np.abs(values) > LARGEST_VALUE
    if wild.any():
        name = channels[np.nonzero(wild)[-1][0]].name
        raise InvalidInputError(
            f"{key} of {name!r} is infinite or beyond {LARGEST_VALUE:g}. "
            "Mark a missing value with null (NaN in Python)."
        )
    return values
