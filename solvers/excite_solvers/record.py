"""Inputs, outputs and sample time, travelling together and checked on entry."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from excite_solvers.arguments import as_runs, as_seconds
from excite_solvers.errors import InvalidInputError
from excite_solvers.results import Finding
from excite_solvers.schema import Floats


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
        dt = as_seconds(dt)
        us, ys = as_runs(u, y)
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
        return cls(dt, tuple(map(Run, us, ys)), _names("u", us, inputs), _names("y", ys, outputs))


def _names(key: str, runs: list[Floats], names: Sequence[str] | None) -> tuple[str, ...]:
    width = runs[0].shape[1]
    if any(run.shape[1] != width for run in runs):
        raise InvalidInputError(f"The runs of {key} differ in their number of channels.")
    if names is None:
        return tuple(f"{key}{index}" for index in range(width))
    if len(names) != width:
        raise InvalidInputError(f"{key} has {width} channels, but {len(names)} names were given.")
    return tuple(names)
