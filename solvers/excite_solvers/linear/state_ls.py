"""``x+ = A x + B u`` from measured states."""

from __future__ import annotations

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from excite_solvers.config import MAX_DELAY, MAX_INPUTS, MAX_STATES, KnownEntries
from excite_solvers.errors import InvalidInputError
from excite_solvers.estimation.batch import fit_batch
from excite_solvers.estimation.data import prepare
from excite_solvers.estimation.finish import given_delay
from excite_solvers.estimation.question import Question
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method
from excite_solvers.results.linear import LinearResult
from excite_solvers.schema import Floats, Strict


class Params(Strict):
    order: int | None = Field(
        default=None, ge=1, description="The number of states: always that of the outputs."
    )
    A: KnownEntries | None = Field(default=None, description="Known entries of A; null where unknown.")
    B: KnownEntries | None = Field(default=None, description="Known entries of B; null where unknown.")
    delay: list[Annotated[int, Field(ge=0, le=MAX_DELAY)]] | None = Field(
        default=None, description="The dead time of each input, in ticks."
    )
    sensors: Literal["auto", "clean", "noisy"] = Field(
        default="auto",
        description="clean: plain least squares. noisy: maximum likelihood, unbiased by sensor noise.",
    )


def limit(shape: Shape, params: Params) -> str | None:
    if shape.inputs > MAX_INPUTS or shape.outputs > MAX_STATES:
        return f"state_ls takes at most {MAX_INPUTS} inputs and {MAX_STATES} states. Leave some channels out."
    return None


@batch_method("state_ls", params=Params, limit=limit)
def state_ls(record: Record, params: Params) -> LinearResult:
    """A and B, with standard errors, when the outputs are the whole state; unbiased by sensor noise."""
    n, m = len(record.outputs), len(record.inputs)
    if params.order not in (None, n):
        raise InvalidInputError(
            f"state_ls takes the {n} outputs as the state, so its order is {n}. Use pem for another order."
        )
    with np.errstate(all="ignore"):
        data = prepare(record)
        question = Question(
            "state",
            known_A=_known("A", params.A, n, n),
            known_B=_known("B", params.B, n, m),
            delay=given_delay(data, params.delay),
            noise_model={"auto": None, "clean": False, "noisy": True}[params.sensors],
        )
        return fit_batch(data, question)


def _known(name: str, entries: list[list[float | None]] | None, rows: int, columns: int) -> Floats | None:
    if entries is None:
        return None
    if len(entries) != rows or any(len(row) != columns for row in entries):
        raise InvalidInputError(f"{name} must have {rows} rows of {columns}, with null where unknown.")
    return np.array(entries, dtype=float)
