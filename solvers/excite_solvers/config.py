"""The configuration of a session, checked as a whole."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from excite_solvers.errors import InvalidInputError
from excite_solvers.schema import LARGEST_VALUE, Strict

MAX_INPUTS = 16
MAX_OUTPUTS = 32
MAX_STATES = 64
MAX_DELAY = 1000

Value = Annotated[float, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
Size = Annotated[float, Field(gt=0, le=LARGEST_VALUE)]
Name = Annotated[str, Field(min_length=1, max_length=100)]
Unit = Annotated[str, Field(max_length=40)]


def _unknown_as_none(matrix: Any) -> Any:
    """Let Python callers give an array, with NaN for each unknown entry."""
    rows = matrix.tolist() if isinstance(matrix, np.ndarray) else matrix
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        return rows
    return [[None if entry != entry else entry for entry in row] for row in rows]


KnownEntries = Annotated[list[list[Value | None]], BeforeValidator(_unknown_as_none)]


class _Settings(Strict):
    @field_validator("*", mode="before")
    @classmethod
    def _refuse_switches(cls, value: Any) -> Any:
        """``"max": false`` means no limit to its writer, and would be read as a limit of 0."""
        if isinstance(value, bool):
            raise ValueError("cannot be true or false; leave it out for the default")
        return value


class Input(_Settings):
    """An actuator and its limits. In ``dither`` mode they bound the dither alone."""

    name: Name
    unit: Unit = ""
    min: Value
    max: Value
    rest: Value = Field(default=0.0, description="The safe value. Required if 0 is out of range.")
    center: Value = Field(default=0.0, description="The operating point. Default: the middle of the range.")
    max_step: Size | None = Field(default=None, description="The largest change in one tick.")

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if not self.min < self.max:
            raise ValueError(f"min must be below max for input {self.name!r}")
        if "center" not in self.model_fields_set:
            object.__setattr__(self, "center", (self.min + self.max) / 2)
        if "rest" not in self.model_fields_set and not self.min <= 0 <= self.max:
            raise ValueError(f"give rest, the safe value of input {self.name!r}: 0 is out of its range")
        for key in ("rest", "center"):
            if not self.min <= getattr(self, key) <= self.max:
                raise ValueError(f"{key} of input {self.name!r} must lie between its min and max")
        return self


class Output(_Settings):
    """A sensor, and the limits that the rig must stay inside."""

    name: Name
    unit: Unit = ""
    min: Value | None = None
    max: Value | None = None
    trip_samples: int = Field(
        default=1, ge=1, le=1_000_000, description="This many samples in a row beyond a limit abort the run."
    )

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min is not None and self.max is not None and not self.min < self.max:
            raise ValueError(f"min must be below max for output {self.name!r}")
        return self


class ModelConfig(_Settings):
    """The kind of model, and what is known of it."""

    kind: Literal["io", "state"] = Field(
        default="io", description="io: any sensors. state: the outputs are the whole state."
    )
    A: KnownEntries | None = Field(default=None, description="Known entries of A; null where unknown.")
    B: KnownEntries | None = Field(default=None, description="Known entries of B; null where unknown.")
    forgetting: float = Field(
        default=1.0, gt=0, le=1, description="The factor by which old information shrinks at each tick."
    )


class PlannerConfig(_Settings):
    """How the inputs are chosen."""

    kind: Literal["lookahead", "greedy", "random", "prbs", "multisine", "chirp"] = "lookahead"
    criterion: Literal["D", "A", "response"] = "D"
    band_hz: tuple[Annotated[float, Field(ge=0)], Size] | None = Field(
        default=None, description="The band that accuracy, response, multisine and chirp cover."
    )
    hold: int = Field(default=1, ge=1, le=1_000_000, description="Ticks that prbs holds each bit.")
    max_norm: Size | None = Field(default=None, description="Keeps |u - center| within this at every tick.")


class StopRules(_Settings):
    """The run finishes when the first of the rules given is met."""

    accuracy: float | None = Field(
        default=None, gt=0, lt=1, description="Relative H2 error of the worst output, at 95 % confidence."
    )
    max_samples: int | None = Field(default=None, ge=1, le=2**53)


class SessionConfig(_Settings):
    """A rig, its limits, and what to learn about it."""

    name: str = Field(default="", max_length=200)
    dt: float = Field(ge=1e-9, le=1e9, description="Seconds per tick.")
    inputs: list[Input] = Field(min_length=1, max_length=MAX_INPUTS)
    outputs: list[Output] = Field(min_length=1, max_length=MAX_STATES)
    model: ModelConfig = Field(default_factory=ModelConfig)
    planner: PlannerConfig = Field(default_factory=PlannerConfig)
    mode: Literal["direct", "dither"] = Field(
        default="direct", description="dither: the rig adds u to its own controller's command."
    )
    delay: int = Field(default=0, ge=0, le=MAX_DELAY, description="Ticks before the rig applies a reply.")
    max_missed: int = Field(
        default=5,
        ge=1,
        le=1_000_000,
        description="Ticks in a row without a reply, or without a limited output, that abort.",
    )
    stop: StopRules = Field(default_factory=lambda: StopRules(accuracy=0.02, max_samples=1_000_000))
    seed: int = Field(default=0, ge=0, lt=2**63)

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InvalidInputError.from_validation(error.errors()) from None

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        names = [channel.name for channel in self.inputs] + [channel.name for channel in self.outputs]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two channels are named {name!r}; give each its own name")
        if self.model.kind == "io" and len(self.outputs) > MAX_OUTPUTS:
            raise ValueError(f"an io model takes at most {MAX_OUTPUTS} outputs, a state model {MAX_STATES}")
        for channel in self.inputs:
            if self.mode == "dither" and channel.rest != 0:
                raise ValueError(f"in dither mode the rest of input {channel.name!r} is 0: no dither")
        return self

    @model_validator(mode="after")
    def _check_prior(self) -> Self:
        n = len(self.outputs)
        for key, known, columns in (("A", self.model.A, n), ("B", self.model.B, len(self.inputs))):
            if known is None:
                continue
            if self.model.kind != "state":
                raise ValueError(f'model.{key} needs model.kind "state", where its entries have a meaning')
            if len(known) != n or any(len(row) != columns for row in known):
                raise ValueError(f"model.{key} must have {n} rows of {columns}, with null where unknown")
        return self

    @model_validator(mode="after")
    def _check_planner(self) -> Self:
        planner = self.planner
        if planner.criterion == "A" and self.model.kind != "state":
            raise ValueError('criterion "A" needs model.kind "state"; use "D" or "response"')
        if planner.hold != 1 and planner.kind != "prbs":
            raise ValueError('planner.hold needs planner.kind "prbs"')
        nyquist = 0.5 / self.dt
        if planner.band_hz and not planner.band_hz[0] < planner.band_hz[1] <= nyquist * (1 + 1e-9):
            raise ValueError(f"planner.band_hz must rise, and end at or below {nyquist:g} Hz")
        if planner.max_norm is not None:
            beyond = [max(0.0, abs(c.rest - c.center) - (c.max_step or np.inf)) for c in self.inputs]
            if np.linalg.norm(beyond) > planner.max_norm:
                raise ValueError(
                    "max_norm cannot be kept: within max_step, the first input cannot get from rest to "
                    "within max_norm of center. Move center toward rest, or raise one of the two limits"
                )
        return self
