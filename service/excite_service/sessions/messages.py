"""What rigs send and get, over REST and WebSocket alike."""

from __future__ import annotations

from typing import Annotated, Any

import orjson
from pydantic import ConfigDict, Field

from excite.status import State, Summary
from excite_solvers.config import MAX_STATES
from excite_solvers.errors import InvalidInputError
from excite_solvers.schema import Document, Strict

Row = Annotated[list[float | None], Field(max_length=MAX_STATES, fail_fast=True)]
Rows = Annotated[list[Row], Field(fail_fast=True)]
Seq = Annotated[int, Field(ge=0, le=2**53, description="Ticks since the start, not messages.")]
Writer = Annotated[str | None, Field(max_length=100, description="The first name seen owns the session.")]


class _Message(Strict):
    model_config = ConfigDict(strict=True, defer_build=False)


class Step(_Message):
    """One tick."""

    seq: Seq
    y: Row = Field(description="Measured at this tick; null where missing.")
    applied: Row | None = Field(default=None, description="What really acted since the tick before.")
    writer: Writer = None


class Block(_Message):
    """Row i holds the y measured at tick seq + i, and the u that acted from then to the next."""

    seq: Seq
    y: Rows = Field(default_factory=list)
    u: Rows = Field(default_factory=list)
    next: int = Field(ge=0, description="How many more ticks of input to plan.")
    writer: Writer = None


class Stop(_Message):
    reason: str = Field(default="stopped on request", min_length=1, max_length=200)
    abandoned: bool = Field(default=False, description="From the writer: its rig has come to rest by itself.")
    writer: Writer = None


class TakeOver(_Message):
    writer: Writer = None


class StepReply(Document):
    seq: int
    u: list[float] = Field(description="To apply from tick seq + delay, for one tick.")
    state: State


class BlockReply(Document):
    seq: int
    start: int = Field(description="The tick of the first row.")
    u: list[list[float]]
    state: State


class SessionPage(Document):
    items: list[Summary]
    next: str | None


class SamplePage(Document):
    """One row for each stored tick. A lost tick has none."""

    seq: list[int]
    u: list[list[float | None]] = Field(description="What acted from this tick to the next.")
    y: list[list[float | None]]
    reply: list[list[float | None]] = Field(description="What this tick's step was answered.")
    next: str | None


def from_json(text: str | bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InvalidInputError(f"This is not JSON: {error}. A missing value is null, never NaN.") from None


def parse_frame(text: str | bytes) -> Step | Block:
    message = from_json(text)
    is_block = isinstance(message, dict) and ("next" in message or "u" in message)
    return Block.parse(message) if is_block else Step.parse(message)
