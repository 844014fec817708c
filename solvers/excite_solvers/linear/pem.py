"""Prediction-error (maximum-likelihood) fit of a state-space model."""

from __future__ import annotations

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from excite_solvers.config import MAX_DELAY, MAX_STATES
from excite_solvers.errors import InvalidInputError
from excite_solvers.estimation.batch import fit_batch
from excite_solvers.estimation.data import Data, prepare
from excite_solvers.estimation.finish import given_delay, linear_limit
from excite_solvers.estimation.question import Question
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method
from excite_solvers.results.linear import LinearResult
from excite_solvers.schema import Strict

MOST_PARAMETERS = 2600


class Structure(Strict):
    """What is known of the model's shape. Whatever is left out is found from the data."""

    order: int | None = Field(default=None, ge=1, le=MAX_STATES, description="States, without dead time.")
    delay: list[Annotated[int, Field(ge=0, le=MAX_DELAY)]] | None = Field(
        default=None, description="The dead time of each input, in ticks."
    )
    feedthrough: bool | None = Field(
        default=None, description="Whether an input acts on the outputs within the same tick (D is not zero)."
    )
    band_hz: tuple[Annotated[float, Field(ge=0)], Annotated[float, Field(gt=0)]] | None = Field(
        default=None, description="The band that accuracy covers."
    )

    def question(self, data: Data, noise_model: bool | None = None) -> Question:
        if self.band_hz and not self.band_hz[0] < min(self.band_hz[1], 0.5 / data.dt):
            raise InvalidInputError(f"band_hz must rise, and start below {0.5 / data.dt:g} Hz.")
        return Question(
            band_hz=self.band_hz,
            order=self.order,
            delay=given_delay(data, self.delay),
            feedthrough=self.feedthrough,
            noise_model=noise_model,
        )


class Params(Structure):
    focus: Literal["auto", "prediction", "simulation"] = Field(
        default="auto",
        description="prediction fits a noise model too; simulation fits none (output error), which needs "
        "a stable plant in open loop; auto lets the likelihood choose.",
    )


def limit(shape: Shape, params: Structure) -> str | None:
    width = shape.inputs + 2 * shape.outputs
    if params.order and params.order * width > MOST_PARAMETERS:
        return (
            f"With these channels the order can be at most {MOST_PARAMETERS // width}. "
            "Lower it, or use subspace."
        )
    return linear_limit(shape, params)


@batch_method("pem", params=Params, limit=limit)
def pem(record: Record, params: Params) -> LinearResult:
    """Maximum likelihood by prediction or output error, with error bands; right in closed loop too."""
    noise_model = {"auto": None, "prediction": True, "simulation": False}[params.focus]
    with np.errstate(all="ignore"):
        data = prepare(record)
        return fit_batch(data, params.question(data, noise_model))
