"""The parameters and size limits that the controller methods share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from excite_solvers.errors import InvalidInputError
from excite_solvers.registry import Shape
from excite_solvers.schema import LARGEST_VALUE, Floats, Strict

MOST_SAMPLES = 5_000_000

_FromNumpy = BeforeValidator(lambda value: value.tolist() if isinstance(value, np.ndarray) else value)
_Size = Annotated[float, Field(ge=0, le=LARGEST_VALUE)]
_Entry = Annotated[float, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
PerChannel = Annotated[_Size | list[_Size] | None, _FromNumpy]
Matrix = Annotated[_Entry | list[_Entry] | list[list[_Entry]] | None, _FromNumpy]

NoiseSource = Literal["process", "sensor", "both"]
SOURCE_HELP = (
    "Which noise is bounded. process: w in x+ = A x + B u + c + w, with x as recorded. "
    "sensor: the error of each recorded state, with no w. both: each of the two."
)


class ControlParams(Strict):
    noise_bound: PerChannel = Field(
        default=None,
        description="A bound on the noise that noise_source names, in the units of the states: one number "
        "or one per state.",
    )
    noise_source: NoiseSource = Field(default="process", description=SOURCE_HELP)
    noise_norm: Literal["peak", "rms"] = Field(
        default="peak", description="Whether noise_bound holds at every tick or for the root mean square."
    )
    offset: bool = Field(
        default=True,
        description="Allow an unknown constant c, as around an operating point. False asserts that "
        "x = 0, u = 0 is an equilibrium.",
    )


class CostParams(ControlParams):
    Q: Matrix = Field(
        default=None,
        description="The cost of the state: a number, a diagonal or a matrix. By default, one over each "
        "state's variance in the record.",
    )
    R: Matrix = Field(default=None, description="The cost of the input, given like Q.")

    def costs(self, spread: Floats, states: int) -> tuple[Floats, Floats]:
        """``Q`` and ``R`` as matrices. ``spread`` is the standard deviation of each state, then input."""
        return _cost("Q", self.Q, spread[:states]), _cost("R", self.R, spread[states:])


def per_state(name: str, value: float | list[float], states: int) -> Floats:
    if isinstance(value, list) and len(value) != states:
        raise InvalidInputError(f"{name} holds {len(value)} numbers; give one, or one per state ({states}).")
    return np.full(states, value, dtype=np.float64)


def _cost(name: str, value: Any, spread: Floats) -> Floats:
    size = len(spread)
    if value is None:
        return np.diag(spread**-2.0)
    rows = value if isinstance(value, list) else [value] * size
    if len(rows) != size or any(isinstance(row, list) and len(row) != size for row in rows):
        raise InvalidInputError(f"{name} must be a number, {size} numbers, or a {size} by {size} matrix.")
    cost = np.array(rows) if isinstance(rows[0], list) else np.diag(rows)
    scale = np.sqrt(np.abs(np.diag(cost)))
    scale[scale == 0] = 1
    balanced = cost / np.outer(scale, scale)
    least, kind = (1e-12, "definite") if name == "R" else (-1e-9, "semidefinite and not zero")
    if not (np.allclose(balanced, balanced.T) and np.linalg.eigvalsh(balanced)[0] >= least and cost.any()):
        raise InvalidInputError(f"{name} must be symmetric, positive {kind}.")
    return (cost + cost.T) / 2


def size_limit(name: str, *, states: int, inputs: int) -> Callable[[Shape, Any], str | None]:
    def limit(shape: Shape, params: Any) -> str | None:
        if shape.outputs > states or shape.inputs > inputs:
            return (
                f"{name} takes at most {states} states and {inputs} inputs, and this record has "
                f"{shape.outputs} and {shape.inputs}. Fit a model with state_ls and design on that."
            )
        if shape.samples > MOST_SAMPLES:
            return f"{name} takes at most {MOST_SAMPLES:,} samples. Use a part of the record."
        return None

    return limit
