"""Inputs, outputs and sample time, travelling together and checked on entry."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from excite_solvers.errors import InvalidInputError
from excite_solvers.results import Finding
from excite_solvers.schema import LARGEST_VALUE, Floats


class Run(NamedTuple):
    """Row ``k`` holds the ``y`` measured at tick ``k`` and the ``u`` that acted from then to the next.

    NaN is a missing value. A lost row is a row of NaN, never closed up.
    """

    u: Floats  # (samples, inputs); there may be no inputs
    y: Floats  # (samples, outputs)


@dataclass(frozen=True)
class Record:
    """One or more evenly sampled runs of one plant, in the user's units."""

    dt: float
    runs: tuple[Run, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    findings: tuple[Finding, ...] = ()  # What reading it turned up, such as a resampling.

    @property
    def samples(self) -> int:
        return sum(len(run.y) for run in self.runs)

    @classmethod
    def of(
        cls,
        u: Any,
        y: Any,
        dt: float = 1.0,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> Record:
        """Check time-first arrays, or lists of them for several runs. ``u`` may be ``None``."""
        if not 0 < dt < np.inf:
            raise InvalidInputError(f"dt is the sample time in seconds and must be positive, not {dt}.")
        ys = _runs("y", y)
        us = [np.empty((len(run), 0)) for run in ys] if u is None else _runs("u", u)
        if len(us) != len(ys):
            raise InvalidInputError(f"u holds {len(us)} runs and y holds {len(ys)}; give both for each run.")
        for run_u, run_y in zip(us, ys, strict=True):
            if len(run_u) != len(run_y) or run_y.shape[1] > len(run_y):
                raise InvalidInputError(
                    f"u has shape {run_u.shape} and y {run_y.shape}. Both must be time-first, "
                    "(samples, channels), with the same number of samples and more samples than channels."
                )
        if ys[0].shape[1] == 0:
            raise InvalidInputError("y has no channel; give at least one output.")
        return cls(float(dt), tuple(map(Run, us, ys)), _names("u", us, inputs), _names("y", ys, outputs))


def _runs(key: str, value: Any) -> list[Floats]:
    several = isinstance(value, list | tuple) and len(value) > 0 and _is_run(value[0])
    return [_table(key, run) for run in (value if several else [value])]


def _is_run(first: Any) -> bool:
    """Tell the first of several runs from the first row of one: an array, or a list of rows."""
    if isinstance(first, list | tuple):
        return len(first) > 0 and isinstance(first[0], list | tuple | np.ndarray)
    return np.ndim(first) > 0


def _table(key: str, value: Any) -> Floats:
    try:
        if np.iscomplexobj(value):
            raise TypeError
        table = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InvalidInputError(f"{key} must hold real numbers, in rows of equal length.") from None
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


def _names(key: str, runs: list[Floats], names: Sequence[str] | None) -> tuple[str, ...]:
    width = runs[0].shape[1]
    if any(run.shape[1] != width for run in runs):
        raise InvalidInputError(f"The runs of {key} differ in their number of channels.")
    if names is None:
        return tuple(f"{key}{index}" for index in range(width))
    if len(names) != width:
        raise InvalidInputError(f"{key} has {width} channels, but {len(names)} names were given.")
    return tuple(names)
